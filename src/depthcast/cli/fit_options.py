"""The flags of every command that fits a scene: one for each setting of `depthcast.fit`."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.parsing import parse_size
from depthcast.methods.table import DEFAULT, NAMES
from depthcast.support.limits import MAX_FIT_FRAMES

INPUTS_A_SCENE = 16
SceneInputCount = Annotated[
    int | None,
    typer.Option(
        min=1, max=MAX_FIT_FRAMES, metavar="N", help=f"How many frames to choose.  [default: {INPUTS_A_SCENE}]"
    ),
]


def _one_of(*names: str) -> Any:
    """The type from which Typer makes a choice."""
    return StrEnum("Choice", {name: name for name in names})  # type: ignore[misc]


def _flag(kind: Any, help: str, *names: str, **options: Any) -> Any:
    return Annotated[kind | None, typer.Option(*names, help=help, show_default=False, **options)]


# A flag that is not given is not passed on, so the defaults live in `depthcast.fit` alone.
_FLAGS: dict[str, Any] = {
    "method": _flag(_one_of(*NAMES), f"How to predict.  [default: {DEFAULT}]"),
    "device": _flag(_one_of("cpu", "cuda"), "Where Gaussians are trained and rendered.  [default: cpu]"),
    "steps": _flag(int, "Steps of test-time training.", metavar="N"),
    "resolution": _flag(str, "Resample the frames to this size before fitting.", metavar="WxH"),
    "lift_scale": _flag(int, "Lift Gaussians at 1 or 2 times that size.", metavar="1|2"),
    "sh_degree": _flag(int, "The degree of the Gaussians' spherical harmonics.", metavar="0-3"),
    "near_px": _flag(float, "How far from a hit the NEAR7 mask reaches.", metavar="PIXELS"),
    "no_hit_m": _flag(float, "The ray distance where a query sees nothing at all.", metavar="METRES"),
    "encoder": _flag(_one_of("lift", "depthsplat"), "What makes the starting Gaussians.  [default: lift]"),
    "gaussians": _flag(Path, "Start from the Gaussians in this .ply or .npz file.", metavar="FILE"),
    "preset": _flag(_one_of("published"), "Use the CAJU-3D reports' crop, sizes, harmonics and encoder."),
    "fusion": _flag(Path, "Fuse R7 and F7 by the tables that a study fitted.", metavar="FILE"),
    "fusion_arm": _flag(str, "Which of those tables.  [default: KF_BASE]", metavar="ARM"),
    "gate": _flag(bool, "Leave the pixels that surprise H-JEPA most out of training.", "--gate"),
    "memory_budget_mb": _flag(float, "The most memory that the scene's frames and Gaussians may take.", metavar="MB"),
}


def with_fit_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to a Typer command. Those that were given arrive as `settings`, for `fit(frames, **settings)`."""
    signature = inspect.signature(command, eval_str=True)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "settings"]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag)
        for name, flag in _FLAGS.items()
    ]

    @functools.wraps(command)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        given = {name: value for name in _FLAGS if (value := keywords.pop(name)) is not None}
        settings = {name: value.value if isinstance(value, StrEnum) else value for name, value in given.items()}
        if "resolution" in settings:
            settings["resolution"] = parse_size(settings["resolution"], "--resolution")
        return command(*arguments, settings=settings, **keywords)

    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
