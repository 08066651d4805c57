"""The network behind `auto`, as an ONNX file."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

import numpy as np

from depthcast.methods.auto.features import FEATURES, FIRST_FEATURES, Features
from depthcast.support.errors import InputError, require_known_format
from depthcast.support.networks import open_session, read_model_file
from depthcast.support.threads import thread_count

FORMAT_VERSION = 2  # 1 did not list its features
LEVELS = (0.5, 0.8, 0.9, 0.98)
MULTIPLE_PX = 32
SHIPPED = Path(__file__).parent / "weights" / "auto.onnx"
_CURE = "Use a file that `depthcast train auto` wrote, or unset DEPTHCAST_AUTO for the shipped model."


class AutoModel:
    def __init__(self, file: bytes, name: str, threads: int) -> None:
        try:
            self._session, self.record = open_session(file, threads)
            version = int(self.record["format_version"])
            self.features = tuple(map(str, self.record["features"] if version > 1 else FIRST_FEATURES))
        except Exception as error:  # ONNX Runtime's errors share no base
            raise InputError(f"{name} is truncated, or is not a model for `auto`. {_CURE}") from error
        require_known_format(name, version, FORMAT_VERSION)
        if unknown := set(self.features) - set(FEATURES):
            raise InputError(f"{name} takes the feature {min(unknown)!r}, which is unknown here. Upgrade depthcast.")
        self.file, self.sha256 = file, hashlib.sha256(file).hexdigest()

    @property
    def venues(self) -> list[str]:
        """Those that it was trained or monitored on."""
        first, count = self.record["generated_seeds"]
        return [*self.record["captures"], *(f"generated-{seed}" for seed in range(first, first + count))]

    def __call__(self, features: Features) -> np.ndarray:
        """(2 + 2·levels, H, W), as `AutoNetwork.forward` describes them."""
        stack, (height, width) = features.stacked(self.features, MULTIPLE_PX), features.at.base.shape
        return self._session.run(None, {self._session.get_inputs()[0].name: stack[None]})[0][0, :, :height, :width]


@lru_cache(maxsize=2)
def _model_of(file: bytes, name: str, threads: int, process: int) -> AutoModel:
    """Keyed by process, because a forked child has none of the session's threads."""
    return AutoModel(file, name, threads)


def auto_model_from(file: bytes, name: str) -> AutoModel:
    return _model_of(file, name, min(thread_count(), 8), os.getpid())


def load_auto_model(path: Path | None = None) -> AutoModel:
    """From `path`, or DEPTHCAST_AUTO, or else the shipped weights."""
    path = path or Path(os.environ.get("DEPTHCAST_AUTO") or SHIPPED)
    return auto_model_from(read_model_file(path, _CURE), str(path))
