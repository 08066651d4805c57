import cv2
import numpy as np

FINE_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 98, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]


def save(path, image):
    """OpenCV encodes here, where the readers decode with Pillow."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if image.ndim == 3:
        image = as_bytes(image)[..., ::-1]
    jpeg = FINE_JPEG if path.suffix.lower() == ".jpg" else []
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


def quaternion(pose):
    """x y z w, by way of OpenCV's axis and angle, where the readers use SciPy."""
    vector = cv2.Rodrigues(np.ascontiguousarray(pose[:3, :3]))[0].ravel()
    angle = np.linalg.norm(vector)
    return [*(vector / (angle or 1) * np.sin(angle / 2)), np.cos(angle / 2)]


def tum_line(time, pose, separator=" "):
    return f"{time}{separator}{words([*pose[:3, 3], *quaternion(pose)], separator)}"


def matrix_lines(matrix, separator=" "):
    return [words(row, separator) for row in matrix]


def scaled_intrinsics(camera, scale):
    """fx, fy, cx, cy of the same view on a grid `scale` times as fine."""
    (fx, _, cx), (_, fy, cy), _ = camera.K.tolist()
    return fx * scale, fy * scale, (cx + 0.5) * scale - 0.5, (cy + 0.5) * scale - 0.5


def color_intrinsics(frame):
    return scaled_intrinsics(frame.camera, frame.color.shape[1] / frame.camera.width)


def matrix_of(fx, fy, cx, cy):
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def levels(frame):
    return np.rint(frame.confidence * 2).astype(np.uint8)
