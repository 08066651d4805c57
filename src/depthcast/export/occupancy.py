"""Floor maps in the YAML and PGM files that ROS's map server reads, each with a picture."""

import json
import math
from pathlib import Path

import cv2
import numpy as np

from depthcast.mapping.floor_map import FloorMap, Robot, band_map, floor_maps
from depthcast.mapping.map import FREE, OCCUPIED
from depthcast.mapping.upright import AXES, named
from depthcast.scene.scene import Scene, upright_of
from depthcast.support.atomic import write_bytes
from depthcast.support.errors import InputError
from depthcast.support.guard import claim

_GREYS = (254, 0, 205)  # free, blocked and unknown
_COLORS_BGR = np.array([(255, 255, 255), (40, 40, 40), (200, 190, 185)], np.uint8)
_WAY_BGR = (30, 120, 235)
_PICTURE_PX = 900
_NAV2 = """# Nav2's settings for this map. Merge them into your own: by default it plans through unknown cells.
map_server:
  ros__parameters:
    yaml_filename: {name}
planner_server:
  ros__parameters:
    GridBased:
      allow_unknown: false
global_costmap:
  global_costmap:
    ros__parameters:
      resolution: {cell_m:.6f}
      track_unknown_space: true
"""


def occupancy_files(path: Path) -> tuple[Path, Path, Path, Path]:
    """The description, the image, the picture and Nav2's settings."""
    if path.suffix.lower() not in (".yaml", ".yml", ".pgm"):
        raise InputError(f"{path} is no name for a ROS map. End it in .yaml; the .pgm image goes beside it.")
    if not path.name.isprintable():
        raise InputError(
            f"{str(path)!a} is not valid Unicode, so a YAML file cannot name its image. Choose another name."
        )
    description, image = (
        (path.with_suffix(".yaml"), path) if path.suffix.lower() == ".pgm" else (path, path.with_suffix(".pgm"))
    )
    return description, image, path.with_name(f"{path.stem}-picture.png"), path.with_name(f"{path.stem}-nav2.yaml")


def write_occupancy_maps(
    scene: Scene, path: Path, robot: Robot, heights_m: tuple[float, float] | None, up: str | None, overwrite: bool
) -> list[str]:
    """The lowest storey goes to `path`, which has been claimed, and the next to NAME-2. Returns a line on each."""
    upright = upright_of(scene, robot.step_m, AXES[up] if up else None)
    if heights_m is None:
        if not upright.floors:
            raise InputError(
                f"The scene shows no floor that faces {named(upright.axes[2])}. Give --heights, and check --up."
            )
        plans = floor_maps(upright, robot)
    else:
        _require_band(*heights_m, upright.points_m[:, 2], named(upright.axes[2]))
        plans = [band_map(upright, *heights_m, robot)]
    files = [occupancy_files(path.with_stem(f"{path.stem}-{number}")) for number in range(2, len(plans) + 1)]
    for file in (file for own in files for file in own):
        claim(file, overwrite)
    way_m = upright.way_m @ upright.axes
    ways_m = [way_m] if heights_m else [way_m[floor.cameras] for floor in upright.floors]
    return [_write(*each, heights_m) for each in zip(plans, ways_m, [occupancy_files(path), *files], strict=True)]


def floor_picture(plan: FloorMap, way_m: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8 BGR, as seen from above, with the camera's places and a bar of one metre."""
    zoom = max(_PICTURE_PX // max(plan.states.shape), 1)
    picture = _COLORS_BGR[_kinds(plan)].repeat(zoom, 0).repeat(zoom, 1)
    places = ((way_m - plan.world_from_map[:3, 3]) @ plan.world_from_map[:3, :2] * zoom / plan.cell).astype(int)
    for x, y in places.tolist():
        cv2.circle(picture, (x, y), 2, _WAY_BGR, -1)
    picture, bar_px = np.pad(picture[::-1], ((0, 28), (0, 0), (0, 0)), constant_values=255), round(zoom / plan.cell)
    cv2.line(picture, (8, len(picture) - 14), (8 + bar_px, len(picture) - 14), (0, 0, 0), 2)
    cv2.putText(
        picture, "1 m", (16 + bar_px, len(picture) - 9), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA
    )
    return picture


def _kinds(plan: FloorMap) -> np.ndarray:
    return np.select([plan.states == FREE, plan.states == OCCUPIED], [0, 1], 2)


def _require_band(low_m: float, high_m: float, heights_m: np.ndarray, up: str) -> None:
    if not -math.inf < low_m <= high_m < math.inf:
        raise InputError(f"The heights {low_m:g},{high_m:g} are no band. Give the lower first, in metres.")
    least_m, most_m = heights_m.min(initial=math.inf), heights_m.max(initial=-math.inf)
    if high_m < least_m or low_m > most_m or high_m - low_m > 100 * (most_m - least_m + 1):
        raise InputError(
            f"The heights {low_m:g} to {high_m:g} m miss the scene, which spans {least_m:.2f} to {most_m:.2f} m "
            f"along {up}. They count from the world's origin, not from the floor."
        )


def _write(plan: FloorMap, way_m: np.ndarray, files: tuple[Path, ...], heights_m: tuple[float, float] | None) -> str:
    description, image, picture, nav2 = files
    (x, y, z), (height, width) = plan.world_from_map[:3, :3].T, plan.states.shape
    corner_m = plan.world_from_map[:3, 3] @ plan.world_from_map[:3, :3]
    what = "heights {:.2f} to {:.2f} m".format(*heights_m) if heights_m else f"the floor at {corner_m[2]:.2f} m"
    what, axes = f"{what} along {named(z)}", f"The map's x is the world's {named(x)}, and its y is {named(y)}"
    text = (
        f"# Format 1, by depthcast: {what}. {axes}.\n"
        f"image: {json.dumps(image.name, ensure_ascii=False)}\nmode: trinary\nresolution: {plan.cell:.9f}\n"
        f"origin: [{corner_m[0]:.6f}, {corner_m[1]:.6f}, 0.0]\n"
        "negate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.196\n"  # any higher, and the grey of unknown reads as free
    )
    greys = np.array(_GREYS, np.uint8)[_kinds(plan)][::-1]  # the top row comes first
    write_bytes(image, b"P5\n%d %d\n255\n" % (width, height) + greys.tobytes(), overwrite=True)
    write_bytes(description, text.encode(), overwrite=True)
    write_bytes(picture, cv2.imencode(".png", floor_picture(plan, way_m))[1].tobytes(), overwrite=True)
    settings = _NAV2.format(name=json.dumps(description.name, ensure_ascii=False), cell_m=plan.cell)
    write_bytes(nav2, settings.encode(), overwrite=True)
    free_m2, blocked_m2 = (np.count_nonzero(plan.states == state) * plan.cell**2 for state in (FREE, OCCUPIED))
    return (
        f"Wrote a map of {width}×{height} cells to {description}, for {what}: {free_m2:.1f} m² free and "
        f"{blocked_m2:.1f} m² blocked. {axes}. Beside it are {image.name}, {picture.name} and {nav2.name}."
    )
