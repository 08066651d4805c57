"""From CAPTURE|SCENE and flags to fitted scenes."""

import os
from pathlib import Path
from typing import Any

import typer

from depthcast.captures.capture import Capture
from depthcast.captures.choose import choose_for_capture
from depthcast.captures.io.entries import ARCHIVE_SUFFIXES
from depthcast.cli.fit_options import INPUTS_A_SCENE
from depthcast.cli.parsing import checked_indices, flag_of, parse_inputs
from depthcast.cli.reader_options import open_capture
from depthcast.cli.terminal import counted, progress_bar, warn
from depthcast.scene.scene import Scene, fit, load_scene
from depthcast.support.errors import InputError

_CAPTURE_SUFFIXES = (*ARCHIVE_SUFFIXES, ".json", ".bag", ".mcap", ".db3")


def is_scene_file(path: Path) -> bool:
    """Told by name, so that a damaged scene is still reported as one."""
    return os.path.isfile(path) and path.suffix.lower() not in _CAPTURE_SUFFIXES  # noqa: PTH113 (never raises)


def open_scene(path: Path, settings: dict[str, Any], unused: dict[str, Any]) -> Scene:
    """A scene is fitted already, so flags that would shape a fit are refused, not ignored."""
    for name, value in (settings | unused).items():
        if name not in ("device", "method") and value is not None:
            complaint = f"it has no effect on {path}, which is fitted already. Pass the capture instead."
            raise typer.BadParameter(complaint, param_hint=flag_of(name))
    scene = load_scene(path, device=settings.get("device", "cpu"))
    if settings.get("method", method := scene.info["settings"]["method"]) != method:
        raise typer.BadParameter(f"{path} was fitted with {method}. Pass the capture instead.", param_hint="--method")
    return scene


def named_inputs(capture: Capture, spans: list[range]) -> list[int]:
    inputs = checked_indices(spans, "--inputs", len(capture), capture.path)
    if not capture.has_depth[inputs].any():
        raise InputError(f"None of the --inputs has depth in {capture.path}. `depthcast check` lists those that do.")
    return inputs


def scene_of(
    path: Path, inputs: str | None, input_count: int | None, settings: dict[str, Any], reader: dict[str, Any]
) -> tuple[Scene, Capture | None]:
    """A scene file's scene; or a capture's, and the capture."""
    if is_scene_file(path):
        return open_scene(path, settings, reader | {"inputs": inputs, "input_count": input_count}), None
    spans, capture = parse_inputs(inputs, input_count), open_capture(path, reader)
    return fit_capture(capture, spans, input_count, settings)[0], capture


def fit_capture(
    capture: Capture, spans: list[range] | None, count: int | None, settings: dict[str, Any]
) -> tuple[Scene, list[int]]:
    """One scene for a whole capture, and the indices of its frames. Prints progress and warnings."""
    warn(*capture.warnings)
    with progress_bar() as report:
        inputs = named_inputs(capture, spans) if spans else choose_for_capture(capture, count or INPUTS_A_SCENE)
        report(doing := f"Fitting {counted(len(inputs), 'frame')}", 0)
        frames = (capture[index] for index in inputs)
        scene = fit(frames, **settings, progress=lambda done, total: report(doing, done / total))
    warn(*scene.warnings)
    return scene, inputs
