"""The network behind `clean`, as an ONNX file."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

import numpy as np

from depthcast.methods.clean.features import CELL_FEATURES, PIXEL_FEATURES, Tile, cell_features
from depthcast.methods.clean.guidance import Guidance
from depthcast.support.errors import InputError, require_known_format
from depthcast.support.networks import open_session, read_model_file
from depthcast.support.threads import parallel_map

FORMAT_VERSION = 1
MULTIPLE_PX = 16
SHIPPED = Path(__file__).parent / "weights" / "clean.onnx"
_TILE_PX, _MARGIN_PX = 480, 32
_CURE = "Use a file that `depthcast train clean` wrote, or unset DEPTHCAST_CLEAN for the shipped model."


class CleanModel:
    def __init__(self, file: bytes, name: str) -> None:
        damaged = InputError(f"{name} is truncated, or is not a model for `clean`. {_CURE}")
        try:
            self._session, self.record = open_session(file, threads=1)  # tiles run side by side instead
            version = int(self.record["format_version"])
            self._of_pixels, self._of_cells = (list(map(str, self.record[f"{k}_features"])) for k in ("pixel", "cell"))
        except Exception as error:
            raise damaged from error
        require_known_format(name, version, FORMAT_VERSION)
        if unknown := (set(self._of_pixels) - set(PIXEL_FEATURES)) | (set(self._of_cells) - set(CELL_FEATURES)):
            raise InputError(f"{name} takes the feature {min(unknown)!r}, which is unknown here. Upgrade depthcast.")
        self.sha256 = hashlib.sha256(file).hexdigest()

    def __call__(self, guidance: Guidance) -> tuple[np.ndarray, np.ndarray]:
        """As `CleanNetwork.forward`, but the surfaces are whole log depths. The photo's sides must be even."""
        height, width = guidance.photo.shape[:2]
        cells = cell_features(guidance, self._of_cells)
        surfaces, log_odds = np.empty((4, height // 2, width // 2), np.float32), np.empty((height, width), np.float32)

        def run(corner: tuple[int, int]) -> None:
            (top, left), (above, before) = corner, (min(at, _MARGIN_PX) for at in corner)
            reach = _TILE_PX + _MARGIN_PX
            tile = Tile(guidance, slice(top - above, top + reach), slice(left - before, left + reach))
            two, odds = self._on_tile(tile, cells)
            two[:2] += tile.at_half_size(guidance.log_depth[None])
            log_odds[_square(top, left, 1)] = odds[_square(above, before, 1)]
            surfaces[_square(top, left, 2)] = two[_square(above, before, 2)]

        parallel_map(run, [(top, left) for top in range(0, height, _TILE_PX) for left in range(0, width, _TILE_PX)])
        return surfaces, log_odds

    def _on_tile(self, tile: Tile, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pixels = tile.stacked(self._of_pixels)
        inputs = {"pixels": _padded(pixels, MULTIPLE_PX), "cells": _padded(tile.at_half_size(cells), MULTIPLE_PX // 2)}
        surfaces, log_odds = self._session.run(None, inputs)
        height, width = pixels.shape[1:]
        return surfaces[0, :, : height // 2, : width // 2], log_odds[0, 0, :height, :width]


def _square(top: int, left: int, shrink: int) -> tuple:
    return np.s_[..., top // shrink : (top + _TILE_PX) // shrink, left // shrink : (left + _TILE_PX) // shrink]


def _padded(planes: np.ndarray, multiple: int) -> np.ndarray:
    extra = [(0, 0), *((0, -side % multiple) for side in planes.shape[1:])]
    return (np.pad(planes, extra, "edge") if np.any(extra) else planes)[None]


_model_of = lru_cache(maxsize=2)(CleanModel)  # a session with no threads of its own outlives a fork


def load_clean_model() -> CleanModel:
    """From DEPTHCAST_CLEAN, or else the shipped weights."""
    path = Path(os.environ.get("DEPTHCAST_CLEAN") or SHIPPED)
    return _model_of(read_model_file(path, _CURE), str(path))
