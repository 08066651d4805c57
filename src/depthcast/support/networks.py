"""Networks as ONNX files, each with a JSON record of what it takes and how it was trained."""

import ctypes
import io
import json
import os
import warnings
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depthcast.support.errors import InputError, LimitError

RECORD_KEY = "depthcast"
MAX_MODEL_BYTES = 64 * 2**20
_SESSIONS: weakref.WeakSet[Any] = weakref.WeakSet()


def _abandon_sessions() -> None:
    """A forked child would wait for ever on a session's threads if it closed one, so it never does."""
    for session in _SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)


def read_model_file(path: Path, cure: str) -> bytes:
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise LimitError(f"{path} is past the limit of {MAX_MODEL_BYTES >> 20} MiB for a model. {cure}")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {cure}") from error


def open_session(file: bytes, threads: int) -> tuple[Any, dict[str, Any]]:
    """An ONNX Runtime session, and the file's record. What a damaged file raises shares no base but Exception."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # its thread also hangs a forked child at exit
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # our kernels want those cores
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    _SESSIONS.add(session)
    return session, json.loads(session.get_modelmeta().custom_metadata_map[RECORD_KEY])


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
