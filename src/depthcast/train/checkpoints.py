"""A training run's files, and checkpoints that resume exactly."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from depthcast.support.errors import InputError
from depthcast.support.tensor_files import TensorFormat

_FORMAT = TensorFormat("training checkpoint", 1, 4 * 2**30, "Start again with --overwrite, or choose another --out.")


@dataclass(frozen=True)
class Run:
    """Where a training run writes, and when it stops."""

    out: Path
    resume: bool = False
    stop: Callable[[], bool] = lambda: False
    report: Callable[[str], None] = lambda _: None

    @property
    def checkpoint(self) -> Path:
        return self.out.with_name(f"{self.out.name}.checkpoint")


def save_checkpoint(path: Path, model: Any, optimiser: Any, step: int, settings: Mapping[str, Any]) -> None:
    """Write atomically. `settings` is JSON-able, and holds whatever a resumed run must have in common with this."""
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in state.items()}
    _FORMAT.write(path, tensors, {"step": step, "settings": settings})


def load_checkpoint(path: Path, model: Any, optimiser: Any, settings: Mapping[str, Any]) -> int:
    """Restore the model and the optimiser's state, and return the steps taken. Learning rates are the caller's."""
    tensors, record, _ = _FORMAT.read(path)
    saved, step = record.get("settings"), record.get("step")
    if not isinstance(saved, dict) or not isinstance(step, int) or step < 0:
        raise _FORMAT.damaged(path)
    wanted = json.loads(json.dumps(settings))
    if differing := sorted(key for key in saved.keys() | wanted.keys() if saved.get(key) != wanted.get(key)):
        raise InputError(
            f"{path} comes from a run that differs in: {', '.join(differing)}. "
            "Resume with that run's options, or start again with --overwrite."
        )
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    weights: dict[str, Any] = {}
    state: dict[int, dict[str, Any]] = {}
    try:
        for key, tensor in tensors.items():
            owner, name = key.split("/", 1)
            if owner == "model":
                weights[name] = tensor
                continue
            index, name = name.split("/")
            if tensor.ndim:  # fused optimisers need their state laid out in memory as its parameter is
                tensor = parameters[int(index)].detach().clone().copy_(tensor)
            state.setdefault(int(index), {})[name] = tensor
        model.load_state_dict(weights)
        optimiser.load_state_dict({"state": state, "param_groups": optimiser.state_dict()["param_groups"]})
    except (IndexError, KeyError, ValueError, RuntimeError) as error:
        raise _FORMAT.damaged(path) from error
    return step
