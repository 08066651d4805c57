import cv2
import numpy as np


def save(path, image):
    """OpenCV encodes here, where the readers decode with Pillow."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if image.ndim == 3:
        image = as_bytes(image)[..., ::-1]
    jpeg = [cv2.IMWRITE_JPEG_QUALITY, 98] if path.suffix.lower() == ".jpg" else []
    path.write_bytes(cv2.imencode(path.suffix.lower(), image, jpeg)[1].tobytes())


def save_text(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def as_bytes(color):
    return color if color.dtype == np.uint8 else np.rint(color * 255).astype(np.uint8)


def as_units(depth_m, per_metre=1000):
    units = np.rint(depth_m.astype(np.float64) * per_metre)
    return np.where(units < 65535, units, 0).astype(np.uint16)


def opengl_pose(camera):
    pose = camera.world_from_camera.copy()
    pose[:3, 1:3] *= -1
    return pose


def words(values, separator=" "):
    return separator.join(repr(float(value)) for value in np.ravel(values))
