"""One cleaned frame as files: photo, depth, mask, error bars and normals, and its share of the seed cloud."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from depthcast.export.clean_folder import NORMALS
from depthcast.export.dataset import write_frame
from depthcast.export.images import as_bytes, png_bytes
from depthcast.geometry.camera import Camera, centre, pixel_rays, resized_camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.normals import normals_of, steps_of
from depthcast.geometry.photos import deskewed, photo_camera, without_skew
from depthcast.geometry.sampling import even_sample
from depthcast.geometry.view import capped_size
from depthcast.scene.scene import Scene
from depthcast.support.atomic import write_bytes
from depthcast.support.threads import parallel_map

ERROR_UNIT = 1e-4
_NORMAL_PIXELS = 256 * 192  # differences between finer pixels would be mostly noise


def write_cleaned(
    out: Path, number: int, scene: Scene, frame: Frame, photo_file: bytes | None, max_error: float, seed_points: int
) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """Returns the frame's entry in transforms.json, and its points in the world with their colours."""
    assert frame.color is not None
    camera, photo, name = photo_camera(frame), as_bytes(frame.color), f"{number:06d}.png"
    if camera.K[0, 1]:
        camera, photo, photo_file = without_skew(camera), deskewed(photo, camera), None
        frame = replace(frame, color=photo, color_camera=camera)
    clean = scene.clean(frame)
    error = clean.uncertainty
    assert error is not None
    depth_m = np.where(error <= max_error, clean.depth, np.float32(0))
    mask = clean.observed & (depth_m > 0)
    # nerfstudio's own mask_path would take those pixels of the photo out of the training too.
    entry = {"depth_mask_path": f"masks/{name}", "depth_error_path": f"errors/{name}"}
    entry |= {"normal_file_path": f"{NORMALS}/{name}", "source_name": frame.name or ""}
    writes: tuple[Callable[[], Any], ...] = (
        lambda: write_bytes(out / NORMALS / name, png_bytes(_normal_map(clean.depth, camera))),
        lambda: write_frame(out, number, camera, photo_file or photo, depth_m),
        lambda: write_bytes(out / "errors" / name, png_bytes(np.ceil(error / ERROR_UNIT).clip(1, 65535).astype("u2"))),
        lambda: write_bytes(out / "masks" / name, png_bytes(np.uint8(255) * mask)),
    )
    entry = parallel_map(lambda write: write(), writes)[1] | entry

    sure = np.flatnonzero(mask & (error < 3 * np.median(error[::4, ::4])))
    rows, columns = np.divmod(even_sample(sure, min(seed_points, len(sure))), camera.width)
    rays = np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(camera.K).T
    points_m = (rays * depth_m[rows, columns, None]) @ camera.world_from_camera[:3, :3].T + centre(camera)
    return entry, points_m, photo[rows, columns]


def _normal_map(depth_m: np.ndarray, camera: Camera) -> np.ndarray:
    """uint8, in the camera's OpenCV axes and facing it, as Omnidata writes them."""
    small = resized_camera(camera, *capped_size(camera, _NORMAL_PIXELS))
    inverse = cv2.resize(1 / depth_m, (small.width, small.height), interpolation=cv2.INTER_LINEAR)
    slopes = []
    for axis in (1, 0):
        before, after = (np.nan_to_num(steps / inverse, nan=1) for steps in steps_of(inverse, axis))
        # The mean of the two steps, or beside a jump the smaller one.
        smaller = np.where(np.abs(before) < np.abs(after), before, after)
        slopes.append(np.where(np.abs(before - after) < 0.01, (before + after) / 2, smaller))
    facing = -normals_of(small, pixel_rays(small), *slopes)
    return cv2.resize(as_bytes((facing + 1) / 2), (camera.width, camera.height))
