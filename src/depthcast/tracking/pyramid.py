"""A view made ready for alignment: at each resolution, an image to look up and points to warp."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, resized_camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View, capped_size, resized_view, view_of
from depthcast.support.compiling import lean_kernel
from depthcast.support.vector import LANES, load, spread, store
from depthcast.tracking.features import Features, features_of

_WORKING_PIXELS = 256 * 192
_COARSEST_PIXELS = 500
_FEWEST_POINTS = 48
_EDGE = 0.02  # a patch whose depth is this far from a plane holds two surfaces
_BINOMIAL = np.array([1, 4, 6, 4, 1], np.float32) / 16
_LOG_BRIGHTNESS = np.log(np.arange(256, dtype=np.float32) / 255 + 0.1)  # a change of exposure only adds to it


@dataclass(frozen=True, eq=False)
class Image:
    """All that alignment needs of a view, in three bytes a pixel."""

    camera: Camera
    depth_m: np.ndarray  # float16; 0 is missing
    grey: np.ndarray | None  # uint8


@dataclass(frozen=True, eq=False)
class Level:
    """Slopes are per unit of x/z and y/z. Roughness is the variance of depth about its local plane, as a share."""

    lens: np.ndarray  # fx, skew, cx, fy, cy
    texels: np.ndarray  # (H, W, 8): inverse depth, its two slopes, roughness; contrast, its two slopes; has depth
    points: np.ndarray  # (12, N): position; depth ratio, its gradient, roughness; contrast, its gradient


@dataclass(frozen=True, eq=False)
class Pyramid:
    image: Image
    levels: list[Level]  # from fine to coarse
    scale_m: float  # the median depth, or less where sky or distance fills the view
    camera: Camera  # of the finest level
    grey: np.ndarray | None  # uint8

    @cached_property
    def features(self) -> Features:
        return features_of(self.grey, self.levels[0].texels[..., 0], self.camera)


def working_view(frame: Frame) -> View:
    return view_of(frame, capped_size(frame.camera, _WORKING_PIXELS))


def image_of(view: View) -> Image:
    view = resized_view(view, capped_size(view.camera, _WORKING_PIXELS))
    grey = None if view.color is None else cv2.convertScaleAbs(cv2.cvtColor(view.color, cv2.COLOR_RGB2GRAY), alpha=255)
    return Image(view.camera, np.minimum(view.depth_m, np.finfo(np.float16).max).astype(np.float16), grey)


def pyramid_of(image: Image) -> Pyramid | None:
    """None if the image has too little depth to align."""
    camera, depth_m, grey = image.camera, image.depth_m.astype(np.float32), image.grey
    measured = depth_m > 1e-6
    if measured.sum() < _FEWEST_POINTS or min(measured.shape) < LANES:
        return None
    inverse = measured / np.maximum(depth_m, 1e-6)
    brightness = np.zeros_like(inverse) if grey is None else cv2.LUT(grey, _LOG_BRIGHTNESS)
    scales = [(camera, inverse, brightness)]
    while camera.width * camera.height >= 4 * _COARSEST_PIXELS and min(inverse.shape) >= 2 * LANES:
        camera = resized_camera(camera, camera.width // 2, camera.height // 2)
        total, share, brightness = (
            cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
            for image in (inverse, (inverse > 0).astype(np.float32), brightness)
        )
        inverse = total / np.maximum(share, 1e-6)
        scales.append((camera, inverse, brightness))
    levels = [_level(*scale, 3000 if rank < 2 else 1000) for rank, scale in enumerate(scales)]
    # Sparse depth makes surfaces only once it is shrunk.
    filled = [level.texels[::2, ::2, 7].mean() for level in levels]
    finest = next(rank for rank, each in enumerate(filled) if each >= 0.3 * max(filled))
    if levels[finest].points.shape[1] < _FEWEST_POINTS:
        return None
    camera = scales[finest][0]
    if grey is not None:
        grey = cv2.resize(grey, (camera.width, camera.height))
    near_m, median_m = np.percentile(levels[finest].points[2], (15, 50))
    return Pyramid(image, levels[finest:], float(min(median_m, 3 * near_m)), camera, grey)


def _level(camera: Camera, inverse: np.ndarray, brightness: np.ndarray, point_count: int) -> Level:
    height, width = inverse.shape
    (fx, skew, cx), (_, fy, cy), _ = camera.K.astype(np.float32)
    padded = cv2.copyMakeBorder(inverse, 2, 2, 2, 2 + -width % LANES, cv2.BORDER_CONSTANT)
    planes = np.empty((4, height, padded.shape[1] - 4), np.float32)
    _fit_planes(padded, planes)
    fitted, by_u, by_v, roughness = planes[..., :width]
    # Local contrast leaves out exposure, vignetting and broad highlights, which move with the camera.
    contrast = cv2.GaussianBlur(brightness, (3, 3), 0) - cv2.blur(brightness, (13, 13))
    right, down = (cv2.Sobel(contrast, -1, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
    has_depth = (fitted > 0).astype(np.float32)
    depth_slopes, contrast_slopes = ((fx * u, skew * u + fy * v) for u, v in ((by_u, by_v), (right, down)))
    texels = cv2.merge([fitted, *depth_slopes, roughness, contrast, *contrast_slopes, has_depth])

    rows, columns = _strongest(has_depth * (right * right + down * down + np.float32(1e-12)), point_count)
    fitted, by_x, by_y, roughness, contrast, right, down, _ = texels[rows, columns].T
    # An outline moves with the nearer of its two surfaces.
    z = 1 / np.where(roughness > _EDGE**2, cv2.dilate(inverse, np.ones((5, 5), np.uint8))[rows, columns], fitted)
    y = (rows.astype(np.float32) - cy) / fy
    x = (columns.astype(np.float32) - cx - skew * y) / fx
    depth_terms = (fitted * z, by_x, by_y, fitted - by_x * x - by_y * y, roughness)
    contrast_terms = (contrast, right / z, down / z, -(right * x + down * y) / z)
    points = np.stack([x * z, y * z, z, *depth_terms, *contrast_terms])
    return Level(np.array([fx, skew, cx, fy, cy]), texels, points)


def _strongest(strength: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the strongest pixel in each of about `count` cells, in whole vectors. Zero is never taken."""
    side = max(round(math.sqrt(strength.size / count)), 1)
    high, wide = strength.shape[0] // side, strength.shape[1] // side
    cells = strength[: high * side, : wide * side].reshape(high, side, wide, side).swapaxes(1, 2)
    down, across = np.divmod(cells.reshape(high, wide, -1).argmax(-1), side)
    rows, columns = (down + side * np.arange(high)[:, None]).ravel(), (across + side * np.arange(wide)).ravel()
    kept = np.flatnonzero(strength[rows, columns])
    kept = kept[len(kept) % LANES :]
    return rows[kept], columns[kept]


@lean_kernel
def _fit_planes(padded: np.ndarray, planes: np.ndarray) -> None:
    """A plane through the inverse depths around each pixel: its value, its slopes, and the roughness about it.

    This smooths noise and closes pinholes. All four are 0 where too few neighbours have depth.
    """
    _, height, width = planes.shape
    zero, one, ridge = np.float32(0), np.float32(1), np.float32(0.01)
    for row in range(height):
        for column in range(0, width, LANES):
            n = u = v = d = uu = uv = vv = ud = vd = dd = spread(zero)
            for i in range(5):
                for j in range(5):
                    value = load(padded, (row + i) * (width + 4) + column + j)
                    weight = (value > zero) * (_BINOMIAL[i] * _BINOMIAL[j])
                    du, dv = np.float32(j - 2), np.float32(i - 2)
                    wu, wv, wd = weight * du, weight * dv, weight * value
                    n, u, v, d = n + weight, u + wu, v + wv, d + wd
                    uu, uv, vv = uu + wu * du, uv + wu * dv, vv + wv * dv
                    ud, vd, dd = ud + wd * du, vd + wd * dv, dd + wd * value
            share = one / n
            u, v, d = u * share, v * share, d * share
            uu, uv, vv = uu * share - u * u + ridge, uv * share - u * v, vv * share - v * v + ridge
            ud, vd, dd = ud * share - u * d, vd * share - v * d, dd * share - d * d
            determinant = uu * vv - uv * uv
            by_u, by_v = (vv * ud - uv * vd) / determinant, (uu * vd - uv * ud) / determinant
            fitted = d - by_u * u - by_v * v
            known = (n > np.float32(0.3)) & (determinant > np.float32(0.1)) & (fitted > d * np.float32(0.5))
            at, plane = row * width + column, height * width
            store(planes, at, known * fitted)
            store(planes, at + plane, known * by_u)
            store(planes, at + 2 * plane, known * by_v)
            store(planes, at + 3 * plane, known * (max(dd - by_u * ud - by_v * vd, zero) / (d * d)))
