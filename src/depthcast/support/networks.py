"""Networks as ONNX files, each with a JSON record of what it takes and how it was trained."""

import ctypes
import hashlib
import io
import json
import os
import warnings
import weakref
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from depthcast.support.errors import InputError, LimitError, require_known_format
from depthcast.support.threads import thread_count

RECORD_KEY = "depthcast"
MAX_MODEL_BYTES = 64 * 2**20
_SESSIONS: weakref.WeakSet[Any] = weakref.WeakSet()


def _abandon_sessions() -> None:
    """A forked child would wait for ever on a session's threads if it closed one, so it never does."""
    for session in _SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)


class OnnxModel:
    """A model file that has been checked. A subclass says of which kind, and how its inputs are made."""

    kind: ClassVar[str]  # as `depthcast train` calls it
    shipped: ClassVar[Path]
    format_version: ClassVar[int]
    known_features: ClassVar[Mapping[str, Collection[str]]]  # by the keys under which a record lists them
    first_record: ClassVar[Mapping[str, Any]] = {}  # what a record of format 1 leaves unsaid
    most_threads: ClassVar[int] = 1

    def __init__(self, file: bytes, name: str) -> None:
        self.file, self.sha256 = file, hashlib.sha256(file).hexdigest()
        try:
            record = json.loads(self._session().get_modelmeta().custom_metadata_map[RECORD_KEY])
            version = int(record["format_version"])
            self.record: dict[str, Any] = {**self.first_record, **record}
            unknown = {str(n) for key, known in self.known_features.items() for n in self.record[key] if n not in known}
        except Exception as error:  # ONNX Runtime's errors share no base
            raise InputError(f"{name} is truncated, or is not a model for `{self.kind}`. {self._cure()}") from error
        require_known_format(name, version, self.format_version)
        if unknown:
            raise InputError(f"{name} takes the feature {min(unknown)!r}, which is unknown here. Upgrade depthcast.")

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        """From `path`, or the file that DEPTHCAST_AUTO or its like names, or else the shipped weights."""
        path = path or Path(os.environ.get(f"DEPTHCAST_{cls.kind.upper()}") or cls.shipped)
        try:
            if path.stat().st_size > MAX_MODEL_BYTES:
                raise LimitError(f"{path} is past the limit of {MAX_MODEL_BYTES >> 20} MiB for a model. {cls._cure()}")
            return cls(path.read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. {cls._cure()}") from error

    def run(self, *images: np.ndarray) -> list[np.ndarray]:
        """From (channels, H, W) inputs to such outputs, both in the graph's order."""
        session = self._session()
        inputs = {each.name: image[None] for each, image in zip(session.get_inputs(), images, strict=True)}
        return [output[0] for output in session.run(None, inputs)]

    def _session(self) -> Any:
        return _session(self.file, min(thread_count(), self.most_threads), os.getpid())

    @classmethod
    def _cure(cls) -> str:
        variable = f"DEPTHCAST_{cls.kind.upper()}"
        return f"Use a file that `depthcast train {cls.kind}` wrote, or unset {variable} for the shipped model."


@lru_cache(maxsize=4)
def _session(file: bytes, threads: int, process: int) -> Any:
    """Keyed by process, because a forked child has none of a session's threads."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # its thread also hangs a forked child at exit
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # older wheels for Windows ignore the variable
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # our kernels want those cores
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    _SESSIONS.add(session)
    return session


def model_file(network: Any, inputs: Mapping[str, Any], outputs: Sequence[str], record: Mapping[str, Any]) -> bytes:
    """A PyTorch network as a graph for any image size, with its weights in float16. `inputs` are examples, by name."""
    import onnx
    import torch

    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but its successor needs more packages
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            buffer,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {2: f"{name}_height", 3: f"{name}_width"} for name in (*inputs, *outputs)},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    for tensor in model.graph.initializer:
        name = tensor.name
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype(np.float16), f"{name}.f16")
        )
        model.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    onnx.helper.set_model_props(model, {RECORD_KEY: json.dumps(record)})
    return model.SerializeToString()
