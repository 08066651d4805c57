"""One cleaned frame as files: photo, depth, mask, error bars and normals, and its share of the seed cloud."""

from dataclasses import dataclass, replace

import numpy as np

from depthcast.export.dataset import Entry, Files, frame_files
from depthcast.export.images import as_bytes, png_bytes
from depthcast.geometry.camera import centre
from depthcast.geometry.frame import Frame
from depthcast.geometry.photos import deskewed, photo_camera, without_skew
from depthcast.geometry.sampling import even_sample
from depthcast.methods.clean.normals import normal_map
from depthcast.scene.scene import Scene
from depthcast.support.threads import side_by_side

NORMALS = "normals_from_pretrain"  # DN-Splatter looks for this name
ERROR_UNIT = 1e-4


@dataclass(frozen=True)
class CleanedFrame:
    entry: Entry
    files: Files
    points_m: np.ndarray  # in the world
    colors: np.ndarray


def cleaned_frame(
    number: int, scene: Scene, frame: Frame, photo_file: bytes | None, max_error: float, seed_points: int, masks: str
) -> CleanedFrame:
    """`masks` names their folder."""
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
    (entry, files), normals_png, error_png, mask_png = side_by_side(
        lambda: frame_files(number, camera, photo_file or photo, depth_m),
        lambda: png_bytes(as_bytes((normal_map(clean.depth, camera) + 1) / 2)),
        lambda: png_bytes(np.ceil(error / ERROR_UNIT).clip(1, 65535).astype(np.uint16)),
        lambda: png_bytes(np.uint8(255) * mask),
    )
    for key, folder, data in (
        ("depth_mask_path", masks, mask_png),  # nerfstudio's own mask_path would take pixels out of the photo too
        ("depth_error_path", "errors", error_png),
        ("normal_file_path", NORMALS, normals_png),
    ):
        entry[key], files[f"{folder}/{name}"] = f"{folder}/{name}", data
    entry["source_name"] = frame.name or ""

    sure = np.flatnonzero(mask & (error < 3 * np.median(error[::4, ::4])))
    rows, columns = np.divmod(even_sample(sure, min(seed_points, len(sure))), camera.width)
    rays = np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(camera.K).T
    points_m = (rays * depth_m[rows, columns, None]) @ camera.world_from_camera[:3, :3].T + centre(camera)
    return CleanedFrame(entry, files, points_m, photo[rows, columns])
