"""depthcast export --occupancy."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

import typer

from depthcast.cli.exports.output import Output
from depthcast.cli.terminal import progress_bar

if TYPE_CHECKING:
    from depthcast.cli.sources import LazySource
    from depthcast.mapping.floor_map import Robot


def _parse_heights(text: str, flag: str) -> tuple[float, float]:
    try:
        low_m, high_m = map(float, text.split(","))
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a band. Write LOW,HIGH, as in 0.2,1.5.", param_hint=flag) from None
    return low_m, high_m


class OccupancyOutput(Output):
    name = "occupancy"
    help = "Write where a robot can drive as a ROS map, one a storey, with a picture and Nav2's settings."
    suffixes = (".yaml", ".yml", ".pgm")
    flags: ClassVar = {
        "robot_height": (float, "METRES", "Anything lower blocks.  [default: 1.8]"),
        "step": (float, "METRES", "The highest edge that the robot can cross.  [default: 0.05]"),
        "heights": (str, "LOW,HIGH", "Map a plain band instead, between these coordinates along up."),
        "up": (Literal["x", "y", "z", "-x", "-y", "-z"], None, "Which way is up.  [default: found]"),
        "cell": (float, "METRES", "The side of a cell.  [default: 0.05]"),
    }
    parsers: ClassVar = {"heights": _parse_heights}

    def files(self) -> list[Path]:
        from depthcast.export.occupancy import occupancy_files

        self._robot()  # so that a slip is told before the fit
        return list(occupancy_files(self.path))

    def write(self, source: "LazySource") -> None:
        from depthcast.export.occupancy import write_occupancy_maps

        scene, heights_m, up = source.scene, self.options.get("heights"), self.options.get("up")
        with progress_bar() as report:
            report("Mapping the floor", 0)
            summaries = write_occupancy_maps(scene, self.path, self._robot(), heights_m, up, self.overwrite)
        print(*summaries, sep="\n")

    def _robot(self) -> "Robot":
        from depthcast.mapping.floor_map import Robot

        if "heights" in self.options and "robot_height" in self.options:
            raise typer.BadParameter(
                "a band of --heights has its own top. Give one of them.", param_hint="--robot-height"
            )
        return Robot(self.options.get("robot_height"), self.options.get("step", 0.05), self.options.get("cell", 0.05))
