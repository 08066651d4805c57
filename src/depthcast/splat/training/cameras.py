"""What each photo's stored camera leaves out: a small error of its pose, its rolling shutter and its exposure; and for
all of a sensor's photos, how the colour camera differs from the one that was stated.

The depth images keep the stored poses, so these fits cannot move the splat out of the world's frame.
"""

import numpy as np

from depthcast.geometry.camera import Camera, pixel_rays, resized_camera
from depthcast.geometry.view import resized_depth
from depthcast.splat.training.album import SMALL_SIDE_PX, Album, Page
from depthcast.splat.training.lesson import DRAWN_COLOR, PHOTO_COLOR, WARP_VALUES, Feedback

_GRID = (12, 9)  # of the points at which a warp's effect on the image is measured
_DAMPING = 3e-3  # keeps a motion that the image hardly shows from growing large
_KEEP1, _KEEP2 = 0.6, 0.9
_PRIOR, _SHARED_PRIOR = 5, 20  # a warp of the inverse of this, in radians, is pulled back as hard as any photo pulls
_SHUTTER = 0.5  # a rolling shutter is less likely than an error of the pose
_SHARED_PACE = 0.1
_GAIN_PACE, _GAIN_PRIOR, _MOST_GAIN = 0.5, 0.05, 4.0


def _generators() -> tuple[np.ndarray, np.ndarray]:
    """Warps in the camera's frame, for a scene at depth 1: those of one photo, and those of a sensor."""
    rigid, lens = np.zeros((6, 4, 3)), np.zeros((4, 4, 3))
    rigid[:3, 3], rigid[3:, :3] = np.eye(3), np.cross(np.eye(3)[:, None], np.eye(3))
    lens[range(4), [0, 1, 2, 2], [0, 1, 0, 1]] = 1  # fx, fy, cx, cy
    own, shared = np.zeros((12, 2, 4, 3)), np.zeros((10, 2, 4, 3))
    own[:6, 0], own[6:, 1], shared[:, 0] = rigid, rigid, np.concatenate([rigid, lens])
    own[6:] *= _SHUTTER
    return own, shared


def _flow(generators: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(generators, points, 2): how each moves each point's x/z and y/z."""
    slopes = points[:, :2] / points[:, 2:]
    still, rolling = np.moveaxis(np.c_[points, np.ones(len(points))] @ generators, 1, 0)
    moves = still + slopes[:, 1:] * rolling
    return (moves[..., :2] - slopes * moves[..., 2:]) / points[:, 2:]


class _Descent:
    """Adam on a few warps, mixed so that each moves the image as far as any other, and in a way of its own."""

    def __init__(self, flow: np.ndarray) -> None:
        flat = flow.reshape(len(flow), -1)
        values, vectors = np.linalg.eigh(flat @ flat.T / flow.shape[1] + _DAMPING * np.eye(len(flow)))
        self._mix = vectors / np.sqrt(values) @ vectors.T
        self._first, self._second, self._age = np.zeros(len(flow)), 0.0, 0.0
        self.amounts = np.zeros(len(flow))

    def step(self, gradient: np.ndarray, size_rad: float, prior: float) -> None:
        gradient = self._mix @ gradient
        self._first += (1 - _KEEP1) * (gradient - self._first)
        self._second += (1 - _KEEP2) * (gradient @ gradient - self._second)
        self._age += (1 - _KEEP2) * (1 - self._age)
        self.amounts -= size_rad * self._mix @ self._first / np.sqrt(self._second / self._age + 1e-30)
        # In the same measure as the step, or else what the images hardly show would be held least.
        self.amounts = np.linalg.solve(np.eye(len(gradient)) + size_rad * prior * self._mix, self.amounts)


class PhotoFit:
    """Of one photo. `sensors` holds the fits that photos share.

    Attributes:
        gain: (3,) the photo's colours over the splat's.
    """

    def __init__(self, page: Page, scale_m: float, gain: np.ndarray, sensors: dict[str | None, _Descent]) -> None:
        depth_m = resized_depth(page.depth[..., 0], _GRID[::-1]).ravel()
        depth_m = np.where(depth_m > 0, depth_m, np.median(depth_m[depth_m > 0]) if depth_m.any() else scale_m)
        rays = pixel_rays(resized_camera(page.camera, *_GRID)).reshape(-1, 3)
        own, shared = _generators()
        own[:, :, 3] *= np.median(depth_m)
        shared[:, :, 3] *= scale_m
        generators = np.concatenate([own, shared])
        flow = _flow(generators, rays * depth_m[:, None])
        self._own = _Descent(flow[: len(own)])
        self._shared = sensors.setdefault(page.sensor, _Descent(flow[len(own) :]))
        self._affine_flow = np.linalg.pinv(rays) @ flow
        turn = np.eye(4)
        turn[:3, :3] = page.camera.world_from_camera[:3, :3]
        self._in_world = (turn @ generators @ turn[:3, :3].T).reshape(-1, WARP_VALUES)
        self.gain = gain

    def warp(self) -> np.ndarray:
        return (self._amounts() @ self._in_world).reshape(2, 4, 3)

    def transfer(self, stated: Camera, fitted: Camera) -> np.ndarray:
        """The 2×3 map that undoes the warp best, from pixels of the photo to those of an image at the stated pose."""
        undone = np.eye(3)
        undone[:2] -= np.einsum("k,kij->ji", self._amounts(), self._affine_flow)
        return (stated.K @ undone @ np.linalg.inv(fitted.K))[:2]

    def step(self, feedback: Feedback, size_rad: float) -> None:
        gradient, own = self._in_world @ feedback.v_warp.ravel(), len(self._own.amounts)
        self._own.step(gradient[:own], size_rad, _PRIOR)
        self._shared.step(gradient[own:], _SHARED_PACE * size_rad, _SHARED_PRIOR)
        drawn, photo = (feedback.sums[first : first + 3] + 1 for first in (DRAWN_COLOR, PHOTO_COLOR))
        self.gain = np.clip(self.gain ** (1 - _GAIN_PRIOR) * (photo / drawn) ** _GAIN_PACE, 1 / _MOST_GAIN, _MOST_GAIN)

    def _amounts(self) -> np.ndarray:
        return np.concatenate([self._own.amounts, self._shared.amounts])


def photo_fits(album: Album, gains: np.ndarray) -> list[PhotoFit]:
    sensors: dict[str | None, _Descent] = {}
    pages = album.pages(SMALL_SIDE_PX)
    return [PhotoFit(page, album.median_depth_m, gain, sensors) for page, gain in zip(pages, gains, strict=True)]


def level_gains(fits: list[PhotoFit]) -> None:
    """So that the splat shows the typical exposure."""
    typical = np.median([fit.gain for fit in fits], 0)
    for fit in fits:
        fit.gain = fit.gain / typical
