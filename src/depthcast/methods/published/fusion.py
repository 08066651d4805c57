"""Kalman-style fusion of the two read-outs: R7^(1−w) · F7^w on covered pixels, with w from a fitted table."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from depthcast.methods.published.exact import COVERED_ALPHA
from depthcast.support.errors import InputError, LimitError, require_known_format

TABLES_VERSION = 1
MAX_TABLES_BYTES = 2**20
FEATURE_BINS = {"DIS": 8, "ALPHA": 4, "LOGP": 4, "NEAR": 2}
FusionArm = Literal["CORE_B", "GEO_U", "KF_DIS", "KF_BASE", "KF_JEPA", "KF_FULL", "KALMAN"]
ARM_FEATURES: dict[str, tuple[str, ...]] = {
    "CORE_B": (),
    "GEO_U": (),
    "KF_DIS": ("DIS",),
    "KF_BASE": ("DIS", "ALPHA", "NEAR"),
    "KF_JEPA": ("DIS", "LOGP", "NEAR"),
    "KF_FULL": ("DIS", "ALPHA", "LOGP", "NEAR"),
    "KALMAN": (),
}
LOG_P_ARMS = ("KF_JEPA", "KF_FULL", "KALMAN")


@dataclass(frozen=True, eq=False)
class CoveredPixels:
    """What fusion knows of one query. The flat arrays have an entry for each true pixel of `mask`."""

    mask: np.ndarray  # (H, W)
    r7_m: np.ndarray  # (H, W)
    log_ratio: np.ndarray  # flat: log F7 − log R7
    features: dict[str, np.ndarray]  # flat, float32; NEAR is 0 or 1


def covered_pixels(
    r7_m: np.ndarray, f7_m: np.ndarray, alpha: np.ndarray, near: np.ndarray, log_p: np.ndarray | None = None
) -> CoveredPixels:
    mask = alpha >= COVERED_ALPHA
    log_ratio = np.log(np.maximum(f7_m[mask], 1e-6).astype(np.float64) / np.maximum(r7_m[mask], 1e-6))
    features = {"DIS": np.abs(log_ratio), "ALPHA": alpha[mask], "NEAR": near[mask]}
    if log_p is not None:
        features["LOGP"] = log_p[mask]
    return CoveredPixels(mask, r7_m, log_ratio, {name: each.astype(np.float32) for name, each in features.items()})


def bin_indices(pixels: CoveredPixels, features: tuple[str, ...], edges: dict[str, list[float]]) -> np.ndarray:
    """Each covered pixel's place in a table over `features`, the last varying fastest. A value on an edge goes up."""
    indices = np.zeros(len(pixels.log_ratio), np.int16)
    for name in features:
        indices *= FEATURE_BINS[name]
        for edge in [0.5] if name == "NEAR" else edges[name]:
            indices += pixels.features[name].astype(np.float64) >= edge
    return indices


class FusionTable(BaseModel):
    """One arm's fitted weights."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    version: int = TABLES_VERSION
    arm: FusionArm
    edges: dict[str, list[float]] = {}
    weights: list[Annotated[float, Field(ge=0, le=1)]] = []  # in the order of `bin_indices`
    log_r: Annotated[float, Field(ge=-50, le=50)] | None = None  # KALMAN's measurement noise
    jepa_sha256: str | None = None  # of the model whose log P the table was fitted on

    @model_validator(mode="after")
    def _check_sizes(self) -> "FusionTable":
        if self.arm == "KALMAN":
            if self.log_r is None:
                raise ValueError("KALMAN needs log_r")
            return self
        features = ARM_FEATURES[self.arm]
        if len(self.weights) != (bins := math.prod(FEATURE_BINS[name] for name in features)):
            raise ValueError(f"{self.arm} needs {bins} weights, not {len(self.weights)}")
        for name in features:
            edges = self.edges.get(name, [])
            if name != "NEAR" and (len(edges) != FEATURE_BINS[name] - 1 or edges != sorted(edges)):
                raise ValueError(f"{name} needs {FEATURE_BINS[name] - 1} edges in rising order")
        return self

    @property
    def needs_log_p(self) -> bool:
        return self.arm in LOG_P_ARMS

    def apply(
        self, r7_m: np.ndarray, f7_m: np.ndarray, alpha: np.ndarray, near: np.ndarray, log_p: np.ndarray | None = None
    ) -> np.ndarray:
        """(H, W) float32 fused depth. Uncovered pixels keep R7."""
        return self.fuse(covered_pixels(r7_m, f7_m, alpha, near, log_p))

    def fuse(self, pixels: CoveredPixels) -> np.ndarray:
        """`apply`, for callers that put one query through several tables."""
        if self.needs_log_p and "LOGP" not in pixels.features:
            raise InputError(f"The fusion arm {self.arm} needs H-JEPA's log P. Pass it, or choose KF_BASE.")
        if self.arm == "KALMAN":
            # w = 1 − M, for the Kalman mask M = P / (P + R).
            weights = 1 / (1 + np.exp(pixels.features["LOGP"].astype(np.float64) - (self.log_r or 0)))
        else:
            weights = np.array(self.weights)[bin_indices(pixels, ARM_FEATURES[self.arm], self.edges)]
        depth_m = pixels.r7_m.astype(np.float32)
        depth_m[pixels.mask] = np.maximum(depth_m[pixels.mask], 1e-6) * np.exp(weights * pixels.log_ratio)
        return depth_m

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump()

    @classmethod
    def from_dict(cls, stored: Any, source: str = "The fusion table") -> "FusionTable":
        _require_version(stored, source)
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "table"
            raise InputError(f"{source} is damaged ({place}: {first['msg']}). Fit it again in a study.") from None


def _require_version(stored: Any, source: str) -> None:
    if not isinstance(stored, dict) or not isinstance(stored.get("version"), int):
        raise InputError(f"{source} is not a fusion table. Pass the fusion_tables.json that a study wrote.")
    require_known_format(source, stored["version"], TABLES_VERSION)


def load_tables(path: str | os.PathLike[str]) -> dict[str, FusionTable]:
    """Every table of a fusion_tables.json, by arm."""
    path = Path(path)
    try:
        if path.stat().st_size > MAX_TABLES_BYTES:
            raise LimitError(f"{path} is past the limit of 1 MiB for fusion tables. Pass a study's fusion_tables.json.")
        stored = json.loads(path.read_bytes())
    except LimitError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not JSON"
        raise InputError(f"{path} cannot be read: {cause}. Pass the fusion_tables.json that a study wrote.") from None
    _require_version(stored, str(path))
    if not isinstance(stored.get("tables"), list):
        raise InputError(f"{path} holds no list of tables. Pass the fusion_tables.json that a study wrote.")
    return {table.arm: table for table in (FusionTable.from_dict(each, str(path)) for each in stored["tables"])}


def load_table(path: str | os.PathLike[str], arm: str = "KF_BASE") -> FusionTable:
    tables = load_tables(path)
    if arm not in tables:
        raise InputError(f"{path} has no table for the arm {arm!r}. Choose one that it has: {', '.join(tables)}.")
    return tables[arm]
