"""A view made ready for alignment: at each resolution, an image to look up and points to warp."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, pixel_rays, resized_camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.sampling import even_sample
from depthcast.geometry.view import View, capped_size, resized_view, view_of
from depthcast.sensing.noise import Noise
from depthcast.support.compiling import lean_kernel
from depthcast.support.vector import LANES, load, spread, store
from depthcast.tracking.features import Features, features_of

_WORKING_PIXELS, _SKETCH_PIXELS, _COARSEST_PIXELS = 256 * 192, 80 * 60, 500
_FINE_POINTS, _COARSE_POINTS, _FEWEST_POINTS = 3000, 1000, 48
_EDGE = 0.02  # a patch whose depth is this far from a plane holds two surfaces
_SMOOTHED = 0.15  # the share of a reading's variance that is left on the plane through its neighbours
_IGNORED = -1000  # in place of "has depth". It stays negative in any blend with its neighbours
_BINOMIAL = np.array([1, 4, 6, 4, 1], np.float32) / 16
_LOG_BRIGHTNESS = np.log(np.arange(256, dtype=np.float32) / 255 + 0.1)  # a change of exposure only adds to it
_AROUND = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Image:
    """All that alignment needs of a view, in four bytes a pixel."""

    camera: Camera
    depth_m: np.ndarray  # float16; 0 is missing
    grey: np.ndarray | None  # uint8
    confidence: np.ndarray | None  # uint8
    ignored: np.ndarray | None = None  # on the sketch's grid: what has no say in a pose


@dataclass(frozen=True, eq=False)
class Level:
    """Slopes are per pixel, and gradients per metre. The variance is that of depth as a share, with its roughness."""

    lens: np.ndarray  # fx, skew, cx, fy, cy
    texels: np.ndarray  # (H, W, 8): inverse depth, its two slopes, variance; contrast, its two slopes; has depth
    points: np.ndarray  # (12, N): position; depth ratio, its gradient, variance; contrast, its gradient
    pixels: np.ndarray  # (N,) flat indices of the points

    def without(self, mask: np.ndarray) -> "Level":
        shrunk = cv2.resize(mask.astype(np.float32), self.texels.shape[1::-1])
        ignored, texels = shrunk > 0, self.texels.copy()
        texels[ignored, 7] = _IGNORED
        kept = _whole_vectors(np.flatnonzero(~ignored.ravel()[self.pixels]))
        return Level(self.lens, texels, self.points.take(kept, 1), self.pixels[kept])


class Sketch(NamedTuple):
    """A few thousand of the readings that the sensor is sure of."""

    camera: Camera  # at the origin
    depth_m: np.ndarray
    nearest_m: np.ndarray  # of each pixel and its neighbours
    points_m: np.ndarray  # (H, W, 3) in the camera's frame


@dataclass(frozen=True, eq=False)
class Pyramid:
    image: Image
    levels: list[Level]  # from fine to coarse
    scale_m: float  # the median depth, or less where sky or distance fills the view
    camera: Camera  # of the finest level
    sketch: Sketch

    @property
    def noise(self) -> Noise:
        """Only its shape matters, since each alignment finds its size."""
        return Noise.prior(self.scale_m)

    @property
    def is_usable(self) -> bool:
        return len(self.levels[0].pixels) >= _FEWEST_POINTS

    @cached_property
    def features(self) -> Features:
        finest, grey = self.levels[0].texels, self.image.grey
        grey = None if grey is None else cv2.resize(grey, (self.camera.width, self.camera.height))
        return features_of(grey, finest[..., 0] * (finest[..., 7] > 0), self.camera)

    def without(self, mask: np.ndarray) -> "Pyramid":
        """With more of it ignored."""
        earlier = False if self.image.ignored is None else self.image.ignored
        if not (mask > earlier).any():
            return self
        mask = mask | earlier
        wider = cv2.dilate(mask.view(np.uint8), _AROUND)
        levels = [level.without(wider) for level in self.levels]
        depths_m = levels[0].points[2]
        scale_m = _scale_of(depths_m) if len(depths_m) else self.scale_m
        return replace(self, image=replace(self.image, ignored=mask), levels=levels, scale_m=scale_m)


def working_view(frame: Frame) -> View:
    return view_of(frame, capped_size(frame.camera, _WORKING_PIXELS))


def image_of(view: View) -> Image:
    view = resized_view(view, capped_size(view.camera, _WORKING_PIXELS))
    grey = None if view.color is None else cv2.cvtColor(view.color, cv2.COLOR_RGB2GRAY)
    depth_m = np.minimum(view.depth_m, np.finfo(np.float16).max).astype(np.float16)
    return Image(view.camera, depth_m, *(_bytes_of(each) for each in (grey, view.confidence)))


def _bytes_of(shares: np.ndarray | None) -> np.ndarray | None:
    return None if shares is None else cv2.convertScaleAbs(shares, alpha=255)


def pyramid_of(image: Image) -> Pyramid | None:
    """None if the image has too little depth to align."""
    camera, depth_m = image.camera, image.depth_m.astype(np.float32)
    measured = depth_m > 1e-6
    if measured.sum() < _FEWEST_POINTS or min(measured.shape) < LANES:
        return None
    scale_m = _scale_of(depth_m[measured])
    noise, inverse = Noise.prior(scale_m), measured / np.maximum(depth_m, 1e-6)
    confidence = None if image.confidence is None else image.confidence / np.float32(255)
    brightness = np.zeros_like(inverse) if image.grey is None else cv2.LUT(image.grey, _LOG_BRIGHTNESS)
    variance = (noise.sigma_m(depth_m, confidence=confidence) * inverse) ** 2 * _SMOOTHED
    scales = [(camera, inverse, variance, brightness)]
    while camera.width * camera.height >= 4 * _COARSEST_PIXELS and min(inverse.shape) >= 2 * LANES:
        camera = resized_camera(camera, camera.width // 2, camera.height // 2)
        share, inverse, variance, brightness = (
            cv2.resize(each, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
            for each in ((inverse > 0).astype(np.float32), inverse, variance, brightness)
        )
        inverse, variance = (each / np.maximum(share, 1e-6) for each in (inverse, variance))
        scales.append((camera, inverse, variance, brightness))
    levels = [_level(*scale, _FINE_POINTS if rank < 2 else _COARSE_POINTS) for rank, scale in enumerate(scales)]
    # Sparse depth makes surfaces only once it is shrunk.
    filled = [level.texels[::2, ::2, 7].mean() for level in levels]
    finest = next(rank for rank, each in enumerate(filled) if each >= 0.3 * max(filled))
    sketch = _sketch(image.camera, depth_m if confidence is None else depth_m * (confidence > 0))
    whole = Pyramid(replace(image, ignored=None), levels[finest:], scale_m, scales[finest][0], sketch)
    if not whole.is_usable:
        return None
    return whole if image.ignored is None else whole.without(image.ignored)


def _scale_of(depths_m: np.ndarray) -> float:
    depths_m = np.sort(even_sample(depths_m, _COARSE_POINTS))
    return float(min(depths_m[len(depths_m) // 2], 3 * depths_m[len(depths_m) // 7]))


@lru_cache(8)
def _grid(K: bytes, size: tuple[int, int], new_size: tuple[int, int]) -> tuple[Camera, np.ndarray]:
    """A resized camera at the origin, and its rays. Frame after frame has the same."""
    whole = Camera(K=np.frombuffer(K).reshape(3, 3), world_from_camera=np.eye(4), width=size[0], height=size[1])
    camera = resized_camera(whole, *new_size)
    return camera, pixel_rays(camera).astype(np.float32)


def _sketch(camera: Camera, depth_m: np.ndarray) -> Sketch:
    size = capped_size(camera, _SKETCH_PIXELS)
    camera, rays = _grid(camera.K.tobytes(), (camera.width, camera.height), size)
    depth_m = cv2.resize(depth_m, size, interpolation=cv2.INTER_NEAREST_EXACT)
    nearest_m = cv2.erode(np.where(depth_m > 0, depth_m, np.inf), _AROUND)
    return Sketch(camera, depth_m, np.where(depth_m > 0, nearest_m, 0), rays * depth_m[..., None])


def _level(
    camera: Camera, inverse: np.ndarray, variance: np.ndarray, brightness: np.ndarray, point_count: int
) -> Level:
    height, width = inverse.shape
    fx, skew, cx, fy, cy = lens = lens_of(camera.K)
    padded = cv2.copyMakeBorder(inverse, 2, 2, 2, 2 + -width % LANES, cv2.BORDER_CONSTANT)
    planes = np.empty((4, height, padded.shape[1] - 4), np.float32)
    _fit_planes(padded, planes)
    fitted, by_u, by_v, roughness = planes[..., :width]
    # Local contrast leaves out exposure, vignetting and broad highlights, which move with the camera.
    contrast = cv2.GaussianBlur(brightness, (3, 3), 0) - cv2.blur(brightness, (13, 13))
    right, down = (cv2.Sobel(contrast, -1, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
    has_depth = (fitted > 0).astype(np.float32)
    variance = roughness + cv2.dilate(variance, _AROUND) + np.float32(1e-8)
    texels = cv2.merge([fitted, by_u, by_v, variance, contrast, right, down, has_depth])

    rows, columns = _strongest(has_depth * (right * right + down * down + np.float32(1e-12)), point_count)
    fitted, by_u, by_v, variance, contrast, right, down, _ = texels[rows, columns].T
    by_x, by_y, right, down = fx * by_u, skew * by_u + fy * by_v, fx * right, skew * right + fy * down
    # An outline moves with the nearer of its two surfaces.
    nearest = cv2.dilate(inverse, np.ones((5, 5), np.uint8))[rows, columns]
    z = 1 / np.where(roughness[rows, columns] > _EDGE**2, nearest, fitted)
    y = (rows.astype(np.float32) - cy) / fy
    x = (columns.astype(np.float32) - cx - skew * y) / fx
    depth_terms = (fitted * z, by_x, by_y, fitted - by_x * x - by_y * y, variance)
    contrast_terms = (contrast, right / z, down / z, -(right * x + down * y) / z)
    points = np.stack([x * z, y * z, z, *depth_terms, *contrast_terms])
    return Level(lens, texels, points, rows * width + columns)


def lens_of(K: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(K[..., (0, 0, 0, 1, 1), (0, 1, 2, 1, 2)], np.float32)


def _strongest(strength: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the strongest pixel in each of about `count` cells, in whole vectors. Zero is never taken."""
    side = max(round(math.sqrt(strength.size / count)), 1)
    high, wide = strength.shape[0] // side, strength.shape[1] // side
    cells = strength[: high * side, : wide * side].reshape(high, side, wide, side).swapaxes(1, 2)
    down, across = np.divmod(cells.reshape(high, wide, -1).argmax(-1), side)
    rows, columns = (down + side * np.arange(high)[:, None]).ravel(), (across + side * np.arange(wide)).ravel()
    kept = _whole_vectors(np.flatnonzero(strength[rows, columns]))
    return rows[kept], columns[kept]


def _whole_vectors(indices: np.ndarray) -> np.ndarray:
    return indices[len(indices) % LANES :]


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
