"""The flags of every command that fits a scene: one for each setting of `depthcast.fit`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from depthcast.cli.parsing import Flag, flag_group, parse_size
from depthcast.methods.table import DEFAULT, NAMES

INPUTS_A_SCENE = 16
_HOW_MANY = f"How many frames to choose.  [default: all, or {INPUTS_A_SCENE} for a method with a limit]"
SceneInputCount = Annotated[int | None, typer.Option(min=1, metavar="N", help=_HOW_MANY)]

_FLAGS: dict[str, Flag] = {
    "method": (Literal[NAMES], None, f"How to predict.  [default: {DEFAULT}]"),
    "device": (Literal["cpu", "cuda"], None, "Where Gaussians are trained and rendered.  [default: cpu]"),
    "steps": (int, "N", "Steps of training."),
    "resolution": (str, "WxH", "Resample the frames to this size before fitting."),
    "lift_scale": (int, "1|2", "Make Gaussians at 1 or 2 times the frames' size."),
    "sh_degree": (int, "0-3", "The degree of the Gaussians' spherical harmonics."),
    "max_gaussians": (int, "N", "The most Gaussians in a splat."),
    "near_px": (float, "PIXELS", "How far from a reprojected point a pixel counts as near one."),
    "no_hit_m": (float, "METRES", "The ray distance where a query sees nothing at all."),
    "encoder": (Literal["lift", "depthsplat"], None, "What makes the starting Gaussians.  [default: lift]"),
    "gaussians": (Path, "FILE", "Start from the Gaussians in this .ply or .npz file."),
    "preset": (Literal["published"], None, "Use the published crop, sizes, harmonics and encoder."),
    "fusion": (Path, "FILE", "Fuse the two depths by the tables that a study fitted."),
    "fusion_arm": (str, "ARM", "Which of those tables. See docs/kfuse.md."),
    "gate": (bool, None, "Leave the pixels that surprise H-JEPA most out of training."),
    "memory_budget_mb": (float, "MB", "The most memory that the scene's frames, map and Gaussians may take."),
}
_HEADINGS = dict.fromkeys(("method", "resolution", "memory_budget_mb"), "Fitting")
_HEADINGS |= dict.fromkeys(("device", "steps", "sh_degree", "max_gaussians"), "Training Gaussians")
with_fit_options = flag_group(
    "settings", _FLAGS, lambda name: _HEADINGS.get(name, "The published methods"), resolution=parse_size
)
