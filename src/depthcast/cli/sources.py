"""From CAPTURE|SCENE and flags to fitted scenes."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from depthcast.captures import load
from depthcast.captures.capture import Capture
from depthcast.captures.choose import choose_for_capture
from depthcast.captures.io.entries import ARCHIVE_SUFFIXES
from depthcast.cli.parsing import checked_indices
from depthcast.cli.terminal import counted, progress_bar, warn
from depthcast.scene.scene import Scene, fit, load_scene
from depthcast.support.errors import InputError, LimitError
from depthcast.support.limits import MAX_FIT_FRAMES

_CAPTURE_SUFFIXES = (*ARCHIVE_SUFFIXES, ".json", ".bag", ".mcap", ".db3")


def is_scene_file(path: Path) -> bool:
    """Told by name, so that a damaged scene is still reported as one."""
    return os.path.isfile(path) and path.suffix.lower() not in _CAPTURE_SUFFIXES  # noqa: PTH113 (never raises)


def open_scene(path: Path, settings: dict[str, Any], unused: dict[str, Any]) -> Scene:
    """A scene is fitted already, so flags that would shape a fit are refused, not ignored."""
    for name, value in (settings | unused).items():
        if name not in ("device", "method") and value is not None:
            raise typer.BadParameter(
                f"it has no effect on {path}, which is fitted already. Pass the capture instead.",
                param_hint=f"--{name.replace('_', '-')}",
            )
    scene = load_scene(path, device=settings.get("device", "cpu"))
    if settings.get("method", method := scene.info["settings"]["method"]) != method:
        raise typer.BadParameter(f"{path} was fitted with {method}. Pass the capture instead.", param_hint="--method")
    return scene


def named_inputs(capture: Capture, spans: list[range], path: Path) -> list[int]:
    inputs = checked_indices(spans, "--inputs", len(capture), path)
    if len(inputs) > MAX_FIT_FRAMES:
        raise LimitError(f"--inputs names {len(inputs):,} frames, past the limit of {MAX_FIT_FRAMES}. Name fewer.")
    if not capture.has_depth[inputs].any():
        raise InputError(f"None of the --inputs has depth in {path}. `depthcast check` lists the frames that do.")
    return inputs


def fit_inputs(
    capture: Capture, settings: dict[str, Any], inputs: list[int], on_share: Callable[[float], None]
) -> Scene:
    on_share(0)
    frames = (capture[index] for index in inputs)  # full-size colour is held for one frame at a time
    return fit(frames, **settings, progress=lambda done, total: on_share(done / total))


def fit_capture(
    path: Path, spans: list[range] | None, count: int, settings: dict[str, Any], reader: dict[str, Any]
) -> tuple[Scene, list[int]]:
    """One scene for a whole capture, and the indices of its frames. Prints progress and warnings."""
    capture = load(path, **reader)
    for message in capture.warnings:
        warn(message)
    with progress_bar() as report:
        inputs = choose_for_capture(capture, count) if spans is None else named_inputs(capture, spans, path)
        doing = f"Fitting {counted(len(inputs), 'frame')}"
        scene = fit_inputs(capture, settings, inputs, lambda share: report(doing, share))
    for message in scene.warnings:
        warn(message)
    return scene, inputs
