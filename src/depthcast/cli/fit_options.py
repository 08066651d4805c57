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
    "steps": (int, "N", "Steps of test-time training."),
    "resolution": (str, "WxH", "Resample the frames to this size before fitting."),
    "lift_scale": (int, "1|2", "Lift Gaussians at 1 or 2 times that size."),
    "sh_degree": (int, "0-3", "The degree of the Gaussians' spherical harmonics."),
    "near_px": (float, "PIXELS", "How far from a hit the NEAR7 mask reaches."),
    "no_hit_m": (float, "METRES", "The ray distance where a query sees nothing at all."),
    "encoder": (Literal["lift", "depthsplat"], None, "What makes the starting Gaussians.  [default: lift]"),
    "gaussians": (Path, "FILE", "Start from the Gaussians in this .ply or .npz file."),
    "preset": (Literal["published"], None, "Use the CAJU-3D reports' crop, sizes, harmonics and encoder."),
    "fusion": (Path, "FILE", "Fuse R7 and F7 by the tables that a study fitted."),
    "fusion_arm": (str, "ARM", "Which of those tables.  [default: KF_BASE]"),
    "gate": (bool, None, "Leave the pixels that surprise H-JEPA most out of training."),
    "memory_budget_mb": (float, "MB", "The most memory that the scene's frames and Gaussians may take."),
}
with_fit_options = flag_group("settings", _FLAGS, "Fitting", resolution=parse_size)
