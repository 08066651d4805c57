"""Intrinsics as files give them, and the removal of lens distortion."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.support.errors import InputError


@dataclass(frozen=True, slots=True)
class Lens:
    """Pixel centres are at integers."""

    fx: float
    fy: float
    cx: float
    cy: float
    size: tuple[int, int] | None = None  # the image size that the numbers describe; None: that of the image at hand
    skew: float = 0
    distortion: tuple[float, ...] = ()  # OpenCV's order: k1 k2 p1 p2 [k3 [k4 k5 k6]], or k1 k2 k3 k4 for a fisheye
    fisheye: bool = False

    @property
    def K(self) -> np.ndarray:
        return np.array([[self.fx, self.skew, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    def fitted(self, size: tuple[int, int]) -> "Lens":
        """The same field of view on an image of this size."""
        if self.size is None or self.size == size:
            return replace(self, size=size)
        sx, sy = size[0] / self.size[0], size[1] / self.size[1]
        if abs(np.log(sx / sy)) > 0.1:
            raise InputError(
                f"It is {size[0]}×{size[1]}, but its intrinsics describe {self.size[0]}×{self.size[1]}, which is "
                "another shape. Give its own as fx,fy,cx,cy, with --intrinsics or, for colour, --color-intrinsics."
            )
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy, skew=self.skew * sx, size=size)

    def sized_as_one_of(self, *sizes: tuple[int, int]) -> "Lens":
        """For files that omit the size: the one whose centre the principal point is near, if there is one."""
        near = (size for size in sizes if max(abs(2 * self.cx / size[0] - 1), abs(2 * self.cy / size[1] - 1)) < 0.12)
        return replace(self, size=next(near, None))

    def camera(self, world_from_camera: np.ndarray) -> Camera:
        if self.size is None:
            raise InputError("The image size is unknown. Give the width and height with the intrinsics.")
        return Camera(K=self.K, world_from_camera=world_from_camera, width=self.size[0], height=self.size[1])

    def undistorted(self, image: np.ndarray, *, is_color: bool = False) -> np.ndarray:
        """The image of the pinhole with the same K. Depth is never blended across pixels, and is 0 where unseen."""
        if not self.fisheye and not any(self.distortion):
            return image
        import cv2

        columns, rows = _distorted_positions(self)
        if is_color:
            return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return cv2.remap(image.astype(np.float32), columns, rows, cv2.INTER_NEAREST)


PRIMESENSE = Lens(525, 525, 319.5, 239.5, (640, 480))  # what Kinect-era tools assume


@lru_cache(maxsize=4)
def _distorted_positions(lens: Lens) -> tuple[np.ndarray, np.ndarray]:
    import cv2

    if not np.isfinite(lens.distortion).all():
        raise InputError(f"The distortion {lens.distortion} is not finite. Mend the calibration.")
    model, count = (cv2.fisheye, 4) if lens.fisheye else (cv2, 8)
    coefficients = np.array((*lens.distortion, *[0.0] * count)[:count])
    return model.initUndistortRectifyMap(lens.K, coefficients, np.eye(3), lens.K, lens.size, cv2.CV_32FC1)


def lens_of_matrix(values: np.ndarray, where: object, size: tuple[int, int] | None = None) -> Lens:
    """From the 9 or 16 values of K, row by row."""
    side = 3 if values.size == 9 else 4
    K = values.reshape(side, side)[:3, :3]
    if not np.isfinite(K).all() or np.abs([K[1, 0], K[2, 0], K[2, 1], K[2, 2] - 1]).max() > 1e-4:
        raise InputError(
            f"{where}: the intrinsics {K.ravel().tolist()} are not of the form fx 0 cx, 0 fy cy, 0 0 1. "
            "Mend them, or pass --intrinsics fx,fy,cx,cy."
        )
    (fx, skew, cx), (_, fy, cy), _ = K.tolist()
    return Lens(fx, fy, cx, cy, size, skew)


def whole_size(width: float, height: float, where: object) -> tuple[int, int]:
    if not all(1 <= side < 1e9 and side == int(side) for side in (width, height)):
        raise InputError(f"{where}: the image size {width:g}×{height:g} is not in whole pixels. Mend it.")
    return int(width), int(height)
