"""Intrinsics as files give them, and the removal of lens distortion."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval

from depthcast.geometry.camera import Camera, ray_lengths
from depthcast.support.errors import InputError

_WIDEST_RAD = np.radians(75)  # from the axis to an edge. A pinhole's image grows without bound towards 90°.
_KEPT_SHARE = 0.95  # of the stored pixels. If a lens's own K keeps this much, it stays.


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
    depth_scale: float | None = field(default=None, compare=False)  # where its file states one, as it does

    @property
    def K(self) -> np.ndarray:
        return np.array([[self.fx, self.skew, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def distorts(self) -> bool:
        return self.fisheye or any(self.distortion)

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
        return self.scaled(sx, sy, size)

    def scaled(self, sx: float, sy: float, size: tuple[int, int]) -> "Lens":
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return replace(self, fx=self.fx * sx, fy=self.fy * sy, cx=cx, cy=cy, skew=self.skew * sx, size=size)

    def sized_as_one_of(self, *sizes: tuple[int, int]) -> "Lens":
        """For files that omit the size: the one whose centre the principal point is near, if there is one."""
        near = (size for size in sizes if max(abs(2 * self.cx / size[0] - 1), abs(2 * self.cy / size[1] - 1)) < 0.12)
        return replace(self, size=next(near, None))

    def camera(self, world_from_camera: np.ndarray) -> Camera:
        if self.size is None:
            raise InputError("The image size is unknown. Give the width and height with the intrinsics.")
        camera = Camera(K=self.K, world_from_camera=world_from_camera, width=self.size[0], height=self.size[1])
        return replace(camera, K=pinhole_of(self).K) if self.distorts else camera

    def undistorted(self, image: np.ndarray, *, is_color: bool = False) -> np.ndarray:
        """The image of `camera`. Depth is never blended across pixels, and is 0 where unseen."""
        if not self.distorts:
            return image
        import cv2

        columns, rows = _distorted_positions(self)
        if is_color:
            return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return cv2.remap(image.astype(np.float32), columns, rows, cv2.INTER_NEAREST)


UNKNOWN_LENS = Lens(0, 0, 0, 0)  # of a frame that is listed before its intrinsics are found
PRIMESENSE = Lens(525, 525, 319.5, 239.5, (640, 480))  # what Kinect-era tools assume


@dataclass(frozen=True)
class Pinhole:
    """What stands in for a lens that distorts, on an image of the same size."""

    K: np.ndarray
    reach: float  # the tangent of the angle past which the model folds back, and means nothing
    kept_share: float  # of the stored pixels


def _model(lens: Lens) -> tuple[Any, np.ndarray]:
    import cv2

    if not (np.abs(lens.distortion) < 1e9).all():
        raise InputError(f"The distortion {lens.distortion} is not finite. Mend the calibration.")
    model, count = (cv2.fisheye, 4) if lens.fisheye else (cv2, 8)
    return model, np.array((*lens.distortion, *[0.0] * count)[:count], float)


@lru_cache(maxsize=64)
def pinhole_of(lens: Lens) -> Pinhole:
    """It has the lens's own K or, where that would cut off more than a rim, a shorter focal length that shows all."""
    size, angles_rad = np.array(lens.size), np.radians(np.linspace(0, 89, 891))
    k = _model(lens)[1]
    with np.errstate(all="ignore"):
        if lens.fisheye:
            radii = angles_rad * polyval(angles_rad**2, [1, *k])
        else:
            squares = np.tan(angles_rad) ** 2
            radii = np.tan(angles_rad) * polyval(squares, [1, *k[[0, 1, 4]]]) / polyval(squares, [1, *k[5:]])
        growing = np.append(np.diff(radii) > 0, False).argmin() + 1
    # The rays of a grid of stored pixels, from edge to edge. Tangential terms are too small to matter here.
    focal, centre = np.array([lens.fx, lens.fy]), np.array([lens.cx, lens.cy]) + 0.5
    cells = np.dstack(np.meshgrid(*[np.r_[0, (np.arange(48) + 0.5) / 48, 1]] * 2))
    stored = (cells * size - centre) / focal
    radius = np.maximum(np.linalg.norm(stored, axis=2, keepdims=True), 1e-12)
    rays = stored / radius * np.tan(np.interp(radius, radii[:growing], angles_rad[:growing]))

    def kept_share() -> float:
        positions = (rays * focal + centre) / size
        return float(((positions >= 0) & (positions <= 1) & (radius <= radii[growing - 1])).all(2)[1:-1, 1:-1].mean())

    K, modelled = lens.K, (radius <= radii[growing - 1])[1:-1, 1:-1].mean()
    if kept_share() < _KEPT_SHARE * modelled:
        bounded = rays.reshape(-1, 2).clip(-np.tan(_WIDEST_RAD), np.tan(_WIDEST_RAD))
        low, high = bounded.min(0), bounded.max(0)
        zoom = min(1.0, *(size / focal / np.maximum(high - low, 1e-12)))
        focal = focal * zoom
        centre = size / 2 - focal * (low + high) / 2
        K = Lens(focal[0], focal[1], centre[0] - 0.5, centre[1] - 0.5, skew=lens.skew * zoom).K
    return Pinhole(K, float(np.tan(angles_rad[growing - 1])), kept_share())


@lru_cache(maxsize=4)
def _distorted_positions(lens: Lens) -> tuple[np.ndarray, np.ndarray]:
    import cv2

    (model, coefficients), pinhole = _model(lens), pinhole_of(lens)
    columns, rows = model.initUndistortRectifyMap(lens.K, coefficients, np.eye(3), pinhole.K, lens.size, cv2.CV_32FC1)
    folded = ray_lengths(lens.camera(np.eye(4))) > np.hypot(pinhole.reach, 1)
    return np.where(folded, np.float32(-9), columns), np.where(folded, np.float32(-9), rows)


def lens_of_matrix(values: np.ndarray, where: object, size: tuple[int, int] | None = None) -> Lens:
    """From the 9, 12 or 16 values of K. The place of the principal point tells rows from columns."""
    K = values.reshape(-1, 3 if values.size == 9 else 4)[:3, :3]
    K = K.T if K[2, :2].any() and not K[:2, 2].any() else K
    if not np.isfinite(K).all() or np.abs([K[1, 0], K[2, 0], K[2, 1], K[2, 2] - 1]).max() > 1e-4:
        raise InputError(
            f"{where}: the intrinsics {K.ravel().tolist()} are not of the form fx 0 cx, 0 fy cy, 0 0 1. "
            "Mend them, or pass --intrinsics fx,fy,cx,cy."
        )
    (fx, skew, cx), (_, fy, cy), _ = K.tolist()
    return Lens(fx, fy, cx, cy, size, skew)


def with_distortion(lens: Lens, model: str, coefficients: Sequence[float], where: object) -> Lens:
    """By the names that ROS, Kalibr, RealSense, OpenCV and COLMAP give their models."""
    name = re.sub(r"[^a-z]|^(rs2_)?distortion", "", model.lower())
    if re.search("fisheye|equi(distant)?$|kannala", name) and not any(coefficients[4:]):
        return replace(lens, distortion=tuple(coefficients[:4]), fisheye=True)
    if re.search("^$|plumbbob|rational|brown|radtan|radial|opencv|pinhole", name) and not any(coefficients[8:]):
        return replace(lens, distortion=tuple(coefficients[:8]))
    if any(coefficients):
        raise InputError(
            f"{where}: the distortion model {model!r:.60} with {len(coefficients)} values is not supported. "
            "Undistort the images, and pass --intrinsics."
        )
    return lens


def whole_size(width: float, height: float, where: object) -> tuple[int, int]:
    if not all(1 <= side < 1e9 and side == int(side) for side in (width, height)):
        raise InputError(f"{where}: the image size {width:g}×{height:g} is not in whole pixels. Mend it.")
    return int(width), int(height)
