"""A band of heights as a 2D map, in the YAML and PGM files that ROS's map server reads."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from depthcast.geometry.camera import centre
from depthcast.mapping.sketch import Sketch, Z
from depthcast.mapping.space import FREE, OCCUPIED, range_m
from depthcast.mapping.upright import AXES, floor_height_m, named, up_of
from depthcast.scene.scene import Scene, keyframes_of
from depthcast.support.atomic import atomic_file
from depthcast.support.errors import InputError, LimitError
from depthcast.support.limits import MAX_MAP_VOXELS

ABOVE_FLOOR_M = (0.3, 0.7)  # any lower, and the margin from the floor leaves little free
_FREE_GREY, _OCCUPIED_GREY, _UNKNOWN_GREY = 254, 0, 205
_BATCH = 1 << 20


def occupancy_files(path: Path) -> tuple[Path, Path]:
    """The description and the image."""
    if path.suffix.lower() not in (".yaml", ".yml", ".pgm"):
        raise InputError(f"{path} is no name for a ROS map. End it in .yaml; the .pgm image goes beside it.")
    return (path.with_suffix(".yaml"), path) if path.suffix.lower() == ".pgm" else (path, path.with_suffix(".pgm"))


def write_occupancy_map(
    scene: Scene,
    path: Path,
    *,
    heights_m: tuple[float, float] | None = None,
    up: str | None = None,
    cell_m: float = 0.05,
    overwrite: bool = False,
) -> str:
    """A cell is occupied if any of its column in the band is, and free only if all of it is. Returns a summary."""
    description, image = occupancy_files(path)
    if not 1e-4 <= cell_m < math.inf:
        raise InputError(f"The map's cells cannot be {cell_m:g} m wide. Give a size in metres, such as 0.05.")
    if up is not None and up not in AXES:
        raise InputError(f"{up!r} is no axis. Say which is up as one of {', '.join(AXES)}.")
    keyframes = keyframes_of(scene)
    upward = AXES[up] if up else up_of(keyframes.views)
    if heights_m is None:
        if (floor_m := floor_height_m(keyframes.views, upward)) is None:
            raise InputError(f"The scene shows no floor that faces {named(upward)}. Give --heights, and check --up.")
        heights_m = floor_m + ABOVE_FLOOR_M[0], floor_m + ABOVE_FLOOR_M[1]
    low_m, high_m = heights_m
    if not -math.inf < low_m <= high_m < math.inf:
        raise InputError(f"The heights {low_m:g},{high_m:g} are no band. Give the lower first, in metres.")

    map_from_world = _map_axes(upward)
    least_m, most_m = _bounds_m([frame.sketch for frame in keyframes.frames], map_from_world)
    if high_m < least_m[2] or low_m > most_m[2]:
        raise InputError(
            f"The heights {low_m:g} to {high_m:g} m miss the scene, which spans {least_m[2]:.2f} to {most_m[2]:.2f} m "
            f"along {named(upward)}. They count from the world's origin, not from the floor."
        )
    corner_m = (np.floor(least_m[:2] / cell_m) - 1) * cell_m
    (width, height), layers = np.ceil((most_m[:2] - corner_m) / cell_m) + 1, max(np.ceil((high_m - low_m) / cell_m), 1)
    if width * height * layers > MAX_MAP_VOXELS:
        raise LimitError(
            f"The map would take {width:,.0f}×{height:,.0f} cells in {layers:,.0f} layers, past the limit of "
            f"{MAX_MAP_VOXELS:,} in all. Give a larger --cell, or a narrower band of --heights."
        )
    levels_m = low_m + (np.arange(layers) + 0.5) * (high_m - low_m) / layers
    greys = _greys(scene, map_from_world, corner_m, (int(height), int(width)), levels_m, cell_m)

    remark = f"heights {low_m:.2f} to {high_m:.2f} m along {named(upward)}"
    axes = f"The map's x is the world's {named(map_from_world[0])}, and its y is {named(map_from_world[1])}"
    text = (
        f"# Format 1, by depthcast: {remark}. {axes}.\n"
        f"image: {json.dumps(image.name, ensure_ascii=False)}\nmode: trinary\nresolution: {cell_m:.9f}\n"
        f"origin: [{corner_m[0]:.6f}, {corner_m[1]:.6f}, 0.0]\n"
        "negate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.196\n"  # any higher, and the grey of unknown reads as free
    )
    with atomic_file(description, overwrite=overwrite) as yaml, atomic_file(image, overwrite=overwrite) as pgm:
        yaml.write(text.encode())
        pgm.write(b"P5\n%d %d\n255\n" % (width, height) + greys[::-1].tobytes())  # the top row comes first
    free_m2, occupied_m2 = (np.count_nonzero(greys == grey) * cell_m**2 for grey in (_FREE_GREY, _OCCUPIED_GREY))
    return (
        f"Wrote a map of {width:.0f}×{height:.0f} cells to {description} and {image.name}, for {remark}: "
        f"{free_m2:.1f} m² free and {occupied_m2:.1f} m² occupied. {axes}."
    )


def _map_axes(upward: np.ndarray) -> np.ndarray:
    """Rows x, y and z: right-handed, so that the map is as seen from above."""
    ahead = AXES["x" if abs(upward[0]) < 0.8 else "y"]
    left = np.cross(upward, ahead) / np.linalg.norm(np.cross(upward, ahead))
    return np.array([np.cross(left, upward), left, upward])


def _bounds_m(sketches: Sequence[Sketch], map_from_world: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the cameras and all that they can vouch for."""
    corners = []
    for sketch in sketches:
        points_m = sketch.planes[: Z + 1].reshape(3, -1)  # a cell with no depth stands at the camera
        points_m = np.c_[points_m * np.minimum(range_m(sketch) / np.maximum(points_m[Z], 1e-9), 1), np.zeros(3)]
        in_map = (points_m.T @ sketch.camera.world_from_camera[:3, :3].T + centre(sketch.camera)) @ map_from_world.T
        corners += [in_map.min(0), in_map.max(0)]
    return np.min(corners, 0), np.max(corners, 0)


def _greys(
    scene: Scene,
    map_from_world: np.ndarray,
    corner_m: np.ndarray,
    shape: tuple[int, int],
    levels_m: np.ndarray,
    cell_m: float,
) -> np.ndarray:
    """Each cube of a column is tested as the ball around it."""
    greys, step = np.empty(math.prod(shape), np.uint8), max(_BATCH // len(levels_m), 1)
    for start in range(0, len(greys), step):
        rows, columns = np.divmod(np.arange(start, min(start + step, len(greys))), shape[1])
        feet_m = (corner_m + (np.c_[columns, rows] + 0.5) * cell_m) @ map_from_world[:2]
        points_m = feet_m[:, None] + levels_m[:, None] * map_from_world[2]
        states = scene.occupancy(points_m.reshape(-1, 3), cell_m * 3**0.5 / 2).reshape(len(feet_m), -1)
        found = [(states == OCCUPIED).any(1), (states == FREE).all(1)]
        greys[start : start + step] = np.select(found, [_OCCUPIED_GREY, _FREE_GREY], _UNKNOWN_GREY)
    return greys.reshape(shape)
