"""From CAPTURE|SCENE and flags to fitted scenes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from depthcast.captures.capture import Capture
from depthcast.captures.choose import choose_for_capture
from depthcast.captures.io.entries import ARCHIVE_SUFFIXES
from depthcast.check.quick import capture_warnings
from depthcast.cli.fit_options import INPUTS_A_SCENE
from depthcast.cli.parsing import checked_indices, flag_of, parse_inputs
from depthcast.cli.reader_options import open_capture
from depthcast.cli.terminal import counted, progress_bar, warn
from depthcast.methods.table import DEFAULT, method_named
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


@dataclass(frozen=True)
class Fitted:
    scene: Scene
    capture: Capture | None = None  # None for a scene file
    inputs: Sequence[int] = ()


def scene_of(
    path: Path, inputs: str | None, input_count: int | None, settings: dict[str, Any], reader: dict[str, Any]
) -> Fitted:
    if is_scene_file(path):
        return Fitted(open_scene(path, settings, reader | {"inputs": inputs, "input_count": input_count}))
    return fit_capture(path, inputs, input_count, settings, reader)


def fit_capture(
    path: Path, inputs: str | None, input_count: int | None, settings: dict[str, Any], reader: dict[str, Any]
) -> Fitted:
    """One scene for a whole capture. Prints progress and warnings."""
    spans, capture = parse_inputs(inputs, input_count), open_capture(path, reader)
    warn(*(said := capture_warnings(capture)))
    with progress_bar() as report:
        if spans:
            indices = named_inputs(capture, spans)
        elif input_count or method_named(settings.get("method", DEFAULT)).max_frames:
            indices = choose_for_capture(capture, input_count or INPUTS_A_SCENE)
        else:
            indices = list(range(len(capture)))
        report(doing := f"Fitting {counted(len(indices), 'frame')}", 0)
        scene = fit(capture._part(indices), **settings, progress=lambda done, total: report(doing, done / total))
    warn(*(message for message in scene.warnings if message not in said))
    return Fitted(scene, capture, indices)
