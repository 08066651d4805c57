"""Which pixels of which photos become seeds, at what depth and exposure."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from depthcast.geometry.camera import Camera, centre, resized_camera, world_points
from depthcast.geometry.fill import nearest_of
from depthcast.geometry.rigid import invert_pose, separation
from depthcast.geometry.view import resized_color, resized_depth
from depthcast.sensing.sight import SEES_THROUGH, SIGMAS, sights
from depthcast.splat.devices import Renderer
from depthcast.splat.training.overlap import Thumbnails, compare, mismatch
from depthcast.support.threads import parallel_map

_PARTNERS, _GUESS_PARTNERS = 96, 12
_BLUR_POWER = 0.3  # of a photo's weight, in how fine it counts as
_GAIN_PRIOR = 0.12  # towards 1, so that a dark corner stays about as bright as its photos are
_DARK = 0.02
_BARE_ALPHA = 0.6
_GUESSES = 1.22 ** np.arange(-2, 11)  # of a hole's depth, over its rim's
_GUESS_PRIOR, _GUESS_SIGMA, _GUESS_PATCH = 0.012, 0.04, (7, 7)
_CLEAR = 0.25  # no guess lies this near the camera's way, in median depths


class Picture(NamedTuple):
    camera: Camera
    color: np.ndarray  # uint8
    depth_m: np.ndarray  # with what the sensor gave past its reach
    sigma_m: np.ndarray  # infinite there


class Survey:
    """Pictures of one size against one another, at half that size.

    Attributes:
        owned: (photos, h, w) bool: the pixels to lift. At first they are of measured depth.
        gains: (photos, 3) that make the photos agree best.
    """

    def __init__(self, pictures: Sequence[Picture], weights: np.ndarray, scale_m: float) -> None:
        shape, self._scale_m = (pictures[0].camera.height // 2, pictures[0].camera.width // 2), scale_m
        self._cameras = [resized_camera(each.camera, *shape[::-1]) for each in pictures]
        self._Ks = np.array([camera.K for camera in self._cameras])
        self._poses = np.array([camera.world_from_camera for camera in self._cameras])
        centres_m = self._poses[:, :3, 3]
        self._way = KDTree(np.r_[centres_m, (centres_m[1:] + centres_m[:-1]) / 2])
        self._readings_m = np.array([resized_depth(each.depth_m, shape) for each in pictures])
        sigmas_m = np.array([each.sigma_m[1::2, 1::2] for each in pictures])
        colors = np.array([resized_color(each.color, shape) for each in pictures])
        # The last factor breaks the ties of a camera that stands still.
        coarseness = weights**-_BLUR_POWER / self._Ks[:, 0, 0] * (1 + 1e-5 * np.arange(len(pictures)))
        depths_m = self._readings_m * np.isfinite(sigmas_m)
        self._small = Thumbnails(depths_m, sigmas_m, colors, depths_m > 0, coarseness)
        self.gains = _gains(self._share_out(), depths_m[0].size)
        colors /= self.gains[:, None, None]

    def second_round(self, seeds: Renderer) -> np.ndarray:
        """Share out the pixels that show no seed, or one behind their depth. Returns the depths, with guesses."""
        drawn_m = np.zeros_like(self._readings_m)
        for own, drawn in enumerate(map(seeds.render, self._cameras)):
            drawn_m[own] = (drawn.alpha > _BARE_ALPHA) * drawn.raw_depth_m / np.maximum(drawn.alpha, _BARE_ALPHA)
        depths_m, sigmas_m = self._small.depths_m, self._small.sigmas_m
        missed = sights(drawn_m, depths_m, 2 * SIGMAS * np.minimum(sigmas_m, depths_m)) == SEES_THROUGH
        self._small.offers[:] = (drawn_m == 0) | ((depths_m > 0) & missed)
        guesses_m = np.array(parallel_map(lambda own: self._guess(own, drawn_m[own]), range(len(drawn_m))))
        depths_m += guesses_m
        np.copyto(sigmas_m, _GUESS_SIGMA * guesses_m, where=guesses_m > 0)
        self._share_out()
        return depths_m

    def _partners(self, own: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The nearest other photos, and `pixel_transfer` to each."""
        others = np.argsort(separation(self._poses, self._poses[own], self._scale_m), kind="stable")
        others = others[others != own][:count]
        transfers = self._Ks[others] @ (invert_pose(self._poses[others]) @ self._poses[own])[:, :3]
        transfers[..., :3] = transfers[..., :3] @ np.linalg.inv(self._Ks[own])
        return others, transfers

    def _share_out(self) -> np.ndarray:
        """Returns what `compare` sums, for each pair of photos."""
        count = len(self._cameras)
        self.owned, shared = np.zeros_like(self._small.offers), np.zeros((count, count, 7))

        def work(own: int) -> None:
            others, transfers = self._partners(own, _PARTNERS)
            self.owned[own], shared[own, others] = compare(self._small, own, others, transfers)

        parallel_map(work, range(count))
        return shared

    def _guess(self, own: int, drawn_m: np.ndarray) -> np.ndarray:
        """Where nothing is drawn or measured, the depth at which the other photos agree best."""
        bare = (drawn_m == 0) & (self._small.depths_m[own] == 0)
        if not bare.any():
            return np.zeros_like(drawn_m)
        known_m = np.where(self._readings_m[own] > 0, self._readings_m[own], drawn_m)
        known_m = known_m if known_m.any() else np.full_like(known_m, self._scale_m)
        # The far side of the rim, since a guess that is too near would hide what other photos see.
        rim_m = bare * cv2.dilate(known_m, np.ones((3, 3))).ravel()[nearest_of(known_m > 0)[1]]
        camera, partners, costs = self._cameras[own], self._partners(own, _GUESS_PARTNERS), []
        offsets_m = world_points(camera, rim_m)[bare] - centre(camera)
        for factor in _GUESSES:
            cost = mismatch(self._small, own, *partners, rim_m * factor)
            gap_m = self._way.query(centre(camera) + factor * offsets_m, distance_upper_bound=_CLEAR * self._scale_m)[0]
            cost[bare] += _GUESS_PRIOR * abs(np.log(factor)) + np.isfinite(gap_m)
            costs.append(cv2.blur(cost, _GUESS_PATCH))
        return (rim_m * _GUESSES[np.argmin(costs, 0)]).astype(np.float32)


def _gains(shared: np.ndarray, pixels: int) -> np.ndarray:
    """By least squares on the logs of the pairs' ratios, each weighted by its overlap."""
    counts, own, other = np.split(shared, [1, 4], axis=2)
    pulls = counts / pixels * np.log((own + _DARK * counts + 1e-9) / (other + _DARK * counts + 1e-9))
    weights = (counts[..., 0] + counts[..., 0].T) / pixels
    logs = np.linalg.solve(np.diag((1 + _GAIN_PRIOR) * weights.sum(1) + 1e-3) - weights, pulls.sum(1) - pulls.sum(0))
    return np.exp(logs - np.median(logs, 0))
