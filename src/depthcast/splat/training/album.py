"""The photos that a splat is trained on: chosen from a capture of any length, and read again when they are needed."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, pixel_transfer, resized_camera, world_points
from depthcast.geometry.frame import Frame
from depthcast.geometry.photos import photo_camera
from depthcast.geometry.rigid import separation
from depthcast.geometry.sampling import evenly
from depthcast.geometry.view import View, capped_size, median_depth_m, view_of
from depthcast.geometry.warp import z_buffer
from depthcast.sensing.fitting import fit_noises
from depthcast.sensing.noise import Noise, sigma_image_m
from depthcast.splat.ttt import Progress
from depthcast.support.errors import InputError
from depthcast.support.threads import parallel_map

SMALL_SIDE_PX, MOST_SIDE_PX = 320, 2048
_LEAST_PHOTOS, _MOST_PHOTOS = 128, 500
_SPACING = 0.12  # between photos, in scene depths and radians
_DEPTH_PIXELS, _GLANCE_PIXELS = 256 * 192, 128 * 96
_CACHE_BYTES = 1e9
_CANDIDATES_A_PHOTO, _BATCH = 3, 32
_SHARPNESS_SIDE_PX = 640
_NEIGHBOURS = 3  # on each side. Sharpness is judged against theirs, since they show much the same.
_PLAIN_LEVELS = 1.5  # of 255: about a sensor's noise
_LEAST_SIGMA = 0.007  # of the depth. A splat is drawn at its centre's depth, so it cannot match a surface better.
_COARSER = 0.7  # depth that is carried to a separate colour camera gets larger pixels, so that none stays empty


@dataclass(frozen=True, eq=False)
class Page:
    camera: Camera  # the photo's
    photo: np.ndarray  # (H, W, 3) uint8
    depth: np.ndarray  # as a lesson's target holds it
    sensor: str | None

    @property
    def depth_camera(self) -> Camera:
        return resized_camera(self.camera, *self.depth.shape[1::-1])


@dataclass(frozen=True, eq=False)
class _Glance:
    index: int
    view: View  # small, and with no colour
    sharpness: float  # NaN with no photo
    detail_px: float


class Album:
    """Photos spread evenly over the camera's way, each the sharpest of its stretch. A short capture gives all.

    Attributes:
        indices: Their places among the frames.
        weights: How often each should be trained on, at most 1.
        details_px: How many of its pixels are not plain.
    """

    def __init__(self, frames: Sequence[Frame], count: int | None = None, progress: Progress | None = None) -> None:
        """With no `count`, the length of the way sets it."""
        self._frames, most = frames, max(_MOST_PHOTOS if count is None else count, _LEAST_PHOTOS)
        candidates, glances = evenly(np.arange(len(frames)), _CANDIDATES_A_PHOTO * most), []
        for first in range(0, len(candidates), _BATCH):
            glances += parallel_map(self._glance, candidates[first : first + _BATCH])
            if progress:
                progress(len(glances), len(candidates))
        if not (measured := [glance.view for glance in glances if glance.view.depth_m.any()]):
            raise InputError(
                "No frame has any depth, which a splat starts from. Check the depth images and their unit."
            )
        self.median_depth_m, self._noises = median_depth_m(measured), fit_noises(measured)
        glances = [glance for glance in glances if glance.sharpness >= 0] or glances
        weights = _weights(np.nan_to_num([glance.sharpness for glance in glances]))
        poses = np.array([glance.view.camera.world_from_camera for glance in glances])
        moves = separation(poses[1:], poses[:-1], self.median_depth_m)
        chosen = _spread(moves, weights, int(np.clip(moves.sum() / _SPACING, _LEAST_PHOTOS, most)))
        self.indices, self.weights = [glances[at].index for at in chosen], weights[chosen] / weights[chosen].max()
        self.details_px = np.array([glances[at].detail_px for at in chosen])
        self._pages: OrderedDict[tuple[int, float], Page] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.indices)

    def page(self, number: int, side_px: float = MOST_SIDE_PX) -> Page:
        """With the photo's longer side at most this."""
        key, whole_key = (number, side_px), (number, MOST_SIDE_PX)
        if (page := self._pages.get(key)) is None:
            whole = self._pages.get(whole_key) or self._read(number)
            camera = _fitted(whole.camera, side_px)
            page = replace(whole, camera=camera, photo=_resized(whole.photo, camera))
            with self._lock:
                self._pages.setdefault(whole_key, whole)
                self._pages.move_to_end(whole_key, last=False)  # the first to go, unless it is what was asked for
                self._pages[key] = page
                self._pages.move_to_end(key)
                while sum(each.photo.nbytes + each.depth.nbytes for each in self._pages.values()) > _CACHE_BYTES:
                    self._pages.popitem(last=False)
        return page

    def pages(self, side_px: float) -> list[Page]:
        return parallel_map(lambda number: self.page(number, side_px), range(len(self)))

    def _glance(self, index: int) -> _Glance:
        frame = self._frames[index]
        view = replace(view_of(frame, capped_size(frame.camera, _GLANCE_PIXELS)), color=None)
        if frame.color is None:
            return _Glance(index, view, np.nan, 0)
        camera = _fitted(photo_camera(frame), MOST_SIDE_PX)
        sharpness, detail = _sharpness_and_detail(_photo_of(frame, _fitted(camera, _SHARPNESS_SIDE_PX)))
        return _Glance(index, view, sharpness, detail * camera.width * camera.height)

    def _read(self, number: int) -> Page:
        frame = self._frames[self.indices[number]]
        camera = _fitted(photo_camera(frame), MOST_SIDE_PX)
        noise = self._noises.get(frame.sensor) or Noise.prior(self.median_depth_m)
        return Page(camera, _photo_of(frame, camera), _depth_target(frame, noise), frame.sensor)


class _Keyframes(Sequence[Frame]):
    def __init__(self, views: Sequence[View]) -> None:
        self._views = views

    def __len__(self) -> int:
        return len(self._views)

    def __getitem__(self, index: int) -> Frame:  # type: ignore[override]
        view = self._views[index]
        color, camera = (view.photo.pixels(), view.photo.camera) if view.photo else (view.color, None)
        depth = {"camera": view.camera, "depth": view.depth_m, "confidence": view.confidence}
        return Frame(**depth, color=color, color_camera=camera, sensor=view.sensor)  # type: ignore[arg-type]


def frames_of(views: Sequence[View]) -> Sequence[Frame]:
    """A scene's views with their photos at full size, each decoded when it is asked for."""
    return _Keyframes(views)


def _fitted(camera: Camera, side_px: float) -> Camera:
    shrink = min(side_px / max(camera.width, camera.height), 1)
    return resized_camera(camera, max(round(camera.width * shrink), 1), max(round(camera.height * shrink), 1))


def _resized(photo: np.ndarray, camera: Camera) -> np.ndarray:
    return cv2.resize(photo, (camera.width, camera.height), interpolation=cv2.INTER_AREA)


def _photo_of(frame: Frame, camera: Camera) -> np.ndarray:
    if frame.color is None:
        return np.full((camera.height, camera.width, 3), 128, np.uint8)
    photo = _resized(frame.color, camera)
    return photo if photo.dtype == np.uint8 else np.rint(255 * photo).astype(np.uint8)


def _sharpness_and_detail(photo: np.ndarray) -> tuple[float, float]:
    """How far blur flattens the slopes, in the direction where that is least; and the share that is not plain."""
    grey = cv2.GaussianBlur(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY).astype(np.float32), (3, 3), 0.7)
    blurred, ways = cv2.blur(grey, (5, 5)), ((1, 0), (0, 1))
    ratios = [cv2.norm(cv2.Sobel(grey, -1, *way)) / (cv2.norm(cv2.Sobel(blurred, -1, *way)) + 1) for way in ways]
    return min(ratios), float(np.mean(cv2.blur(np.abs(grey - blurred), (5, 5)) > _PLAIN_LEVELS))


def _weights(sharpness: np.ndarray) -> np.ndarray:
    excess = np.maximum(sharpness - 1, 1e-3)
    around = [np.quantile(excess[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS + 1], 0.7) for at in range(len(excess))]
    return np.clip(excess / around, 0.1, 1)


def _spread(moves: np.ndarray, weights: np.ndarray, most: int) -> np.ndarray:
    if len(weights) <= most:
        return np.arange(len(weights))
    way = np.r_[0, (np.minimum(moves, moves.sum() / most) + 1e-9).cumsum()]
    stretches = np.minimum(most * way / way[-1], most - 1).astype(int)
    order = np.lexsort((-weights, stretches))
    return order[np.unique(stretches[order], return_index=True)[1]]


def _depth_target(frame: Frame, noise: Noise) -> np.ndarray:
    """Depth and 1/σ in the photo's field of view. At an outline σ is the jump, as the photo may place it elsewhere."""
    view = view_of(frame, capped_size(frame.camera, _DEPTH_PIXELS))
    depth_m, around = view.depth_m, np.ones((3, 3))
    jump_m = cv2.dilate(depth_m, around) - cv2.erode(np.where(depth_m > 0, depth_m, np.inf), around)
    sigma_m = np.hypot(np.hypot(sigma_image_m(view, noise), _LEAST_SIGMA * depth_m), np.maximum(jump_m, 0) / 2)
    trusted = (depth_m > 0) & (depth_m < noise.reach_m)
    precision = trusted / np.maximum(sigma_m, 1e-9)
    photo = photo_camera(frame)
    if not np.allclose(
        pixel_transfer(resized_camera(photo, *depth_m.shape[::-1]), view.camera), np.eye(3, 4), atol=1e-4
    ):
        camera = _fitted(photo, max(photo.width, photo.height) * view.camera.K[0, 0] / photo.K[0, 0] * _COARSER)
        depth_m, sources = z_buffer(camera, world_points(view.camera, depth_m)[depth_m > 0])
        depth_m, precision = np.where(sources < 0, 0, depth_m), np.append(precision[view.depth_m > 0], 0)[sources]
    return np.dstack([depth_m, precision]).astype(np.float32)
