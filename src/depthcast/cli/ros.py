"""depthcast ros."""

import time
from pathlib import Path
from typing import Annotated

import typer

from depthcast.cli.parsing import Overwrite, claim_output
from depthcast.support.errors import UnavailableError


def ros(
    ros_arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[--ros-args ...]", help="Remappings and parameters, as for any node.")
    ] = None,
    *,
    scene: Annotated[Path | None, typer.Option("--scene", metavar="SCENE", help="A saved scene to go on with.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="SCENE", help="Where to save.  [default: map-DATE-TIME.depthcast]")
    ] = None,
    overwrite: Overwrite = False,
    share: Annotated[
        bool, typer.Option("--share", help="Print the folder of the launch file and of Nav2's settings.")
    ] = False,
) -> None:
    """Track and map live, as a ROS 2 node. Ctrl-C saves the scene.

    \b
    Example:
      depthcast ros --out floor.depthcast --ros-args -r depth/image:=/camera/depth/image_rect_raw
    """
    if share:
        print(Path(__file__).parents[1] / "ros" / "share")
        return
    if ros_arguments and ros_arguments[0] != "--ros-args":
        raise typer.BadParameter(f"{ros_arguments[0]} is not known. ROS's own arguments go after --ros-args.")
    out = out or Path(time.strftime("map-%Y%m%d-%H%M%S.depthcast"))
    claim_output(out, "--out", (".depthcast", ".scene", ""), overwrite)
    try:
        from depthcast.ros.node import run
    except ImportError as error:
        raise UnavailableError(
            f"The node needs ROS 2, which cannot be imported ({error}). Source its setup.bash, and install depthcast "
            "for the same Python: see docs/ros.md."
        ) from None
    from depthcast.scene.fitting import load_scene
    from depthcast.support.locks import locked

    with locked(out):
        run(ros_arguments or [], load_scene(scene) if scene else None, out, overwrite)
