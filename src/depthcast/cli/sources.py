"""From CAPTURE|SCENE and flags to fitted scenes."""

import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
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
from depthcast.mapping.upright import named, up_of
from depthcast.methods.table import DEFAULT, method_named
from depthcast.scene.fitting import fit, load_scene
from depthcast.scene.scene import Scene, views_of
from depthcast.support.errors import InputError
from depthcast.support.guard import reading


def is_scene_file(path: Path) -> bool:
    """One that is named as a scene counts even if it is damaged, so that it is reported as one."""
    suffix = path.suffix.lower()
    if not os.path.isfile(path) or suffix in ARCHIVE_SUFFIXES:  # noqa: PTH113 (never raises)
        return False
    return suffix == ".depthcast" or zipfile.is_zipfile(path)


def open_scene(path: Path, settings: dict[str, Any], unused: dict[str, Any]) -> Scene:
    """A scene is fitted already, so flags that would shape a fit are refused, not ignored."""
    for name, value in (settings | unused).items():
        if name not in ("device", "method") and value is not None:
            complaint = f"it has no effect on {path}, which is fitted already. Pass the capture instead."
            raise typer.BadParameter(complaint, param_hint=flag_of(name))
    reading(path)
    scene = load_scene(path, device=settings.get("device", "cpu"))
    if settings.get("method", method := scene.info["settings"]["method"]) != method:
        raise typer.BadParameter(f"{path} was fitted with {method}. Pass the capture instead.", param_hint="--method")
    return scene


def named_inputs(capture: Capture, spans: list[range]) -> list[int]:
    inputs = checked_indices(spans, "--inputs", len(capture), capture.path)
    if not capture.has_depth[inputs].any():
        raise InputError(f"None of the --inputs has depth in {capture.path}. `depthcast check` lists those that do.")
    return inputs


@dataclass
class LazySource:
    """CAPTURE|SCENE with its flags. Each part is made once, when first asked for, and prints progress and warnings."""

    path: Path
    inputs: str | None
    input_count: int | None
    settings: dict[str, Any]
    reader: dict[str, Any]
    refines_poses: bool = False  # unless --poses is given
    spare_settings: set[str] = field(default_factory=set)  # that an output uses, so a scene file does not refuse them
    _said: set[str] = field(default_factory=set)

    @cached_property
    def capture(self) -> Capture | None:
        """None for a scene file."""
        if is_scene_file(self.path):
            return None
        parse_inputs(self.inputs, self.input_count)  # a slip is better told before poses are refined
        capture = open_capture(self.path, ({"poses": "refined"} if self.refines_poses else {}) | self.reader)
        self._warn(capture_warnings(capture))
        return capture

    @cached_property
    def chosen(self) -> list[int] | None:
        """The capture's frames that --inputs or --input-count pick, if either was given."""
        if self.capture is None:
            return None
        if spans := parse_inputs(self.inputs, self.input_count):
            return named_inputs(self.capture, spans)
        return choose_for_capture(self.capture, self.input_count) if self.input_count else None

    @cached_property
    def scene(self) -> Scene:
        """The scene file's, or the capture fitted as the flags say."""
        if self.capture is None:
            unused = self.reader | {"inputs": self.inputs, "input_count": self.input_count}
            settings = {name: value for name, value in self.settings.items() if name not in self.spare_settings}
            return open_scene(self.path, settings, unused)
        return self.fitted(self.settings)

    def indices(self, settings: dict[str, Any]) -> list[int]:
        """The capture's frames that a fit with these settings takes."""
        assert self.capture is not None
        if not self.chosen and method_named(settings.get("method", DEFAULT)).max_frames:
            return choose_for_capture(self.capture, INPUTS_A_SCENE)
        return self.chosen or list(range(len(self.capture)))

    def fitted(self, settings: dict[str, Any]) -> Scene:
        """A new fit of the capture."""
        assert self.capture is not None
        frames = self.capture._part(self.indices(settings))
        with progress_bar() as report:
            report(doing := f"Fitting {counted(len(frames), 'frame')}", 0)
            scene = fit(frames, **settings, progress=lambda done, total: report(doing, done / total))
        self._warn(scene.warnings)
        return scene

    def say_up(self) -> None:
        if "up" not in self._said:
            self._said.add("up")
            print(f"Up seems to be {named(up_of(views_of(self.scene)))}. Programs differ on that: see docs/export.md.")

    def _warn(self, messages: Sequence[str]) -> None:
        warn(*(message for message in messages if message not in self._said))
        self._said.update(messages)
