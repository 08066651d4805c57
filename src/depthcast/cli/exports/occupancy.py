"""depthcast export --occupancy."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

import typer

from depthcast.cli.exports.output import Output
from depthcast.cli.terminal import progress_bar

if TYPE_CHECKING:
    from depthcast.cli.sources import LazySource

_ARGUMENTS = {"heights": "heights_m", "up": "up", "cell": "cell_m"}


def _parse_heights(text: str, flag: str) -> tuple[float, float]:
    try:
        low_m, high_m = map(float, text.split(","))
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a band. Write LOW,HIGH, as in 0.2,1.5.", param_hint=flag) from None
    return low_m, high_m


class OccupancyOutput(Output):
    name = "occupancy"
    help = "Write free space as a ROS map: a description, and an image beside it."
    suffixes = (".yaml", ".yml", ".pgm")
    flags: ClassVar = {
        "heights": (str, "LOW,HIGH", "The map's band, as coordinates along up.  [default: just above the floor]"),
        "up": (Literal["x", "y", "z", "-x", "-y", "-z"], None, "Which way is up.  [default: found]"),
        "cell": (float, "METRES", "The side of a cell.  [default: 0.05]"),
    }
    parsers: ClassVar = {"heights": _parse_heights}

    def files(self) -> list[Path]:
        from depthcast.export.occupancy import occupancy_files

        return list(occupancy_files(self.path))

    def write(self, source: "LazySource") -> None:
        from depthcast.export.occupancy import write_occupancy_map

        scene, arguments = source.scene, {_ARGUMENTS[name]: value for name, value in self.options.items()}
        with progress_bar() as report:
            report("Mapping the floor", 0)
            summary = write_occupancy_map(scene, self.path, overwrite=True, **arguments)
        print(summary)
