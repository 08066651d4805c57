"""The network behind `auto`, as an ONNX file."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from depthcast.methods.auto.features import FEATURES, FIRST_FEATURES, Features
from depthcast.support.errors import InputError, LimitError, require_known_format
from depthcast.support.threads import thread_count

FORMAT_VERSION = 2  # 1 did not list its features
RECORD_KEY = "depthcast"
LEVELS = (0.5, 0.8, 0.9, 0.98)
MULTIPLE_PX = 32
SHIPPED = Path(__file__).parent / "weights" / "auto.onnx"
MAX_MODEL_BYTES = 64 * 2**20
_CURE = "Use a file that `depthcast train auto` wrote, or unset DEPTHCAST_AUTO for the shipped model."


class AutoModel:
    def __init__(self, file: bytes, name: str, threads: int) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # its thread also hangs a forked child at exit
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # our kernels want those cores
        try:
            self._session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
            self.record: dict[str, Any] = json.loads(self._session.get_modelmeta().custom_metadata_map[RECORD_KEY])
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
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise LimitError(f"{path} is past the limit of {MAX_MODEL_BYTES >> 20} MiB for a model. {_CURE}")
        return auto_model_from(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {_CURE}") from error
