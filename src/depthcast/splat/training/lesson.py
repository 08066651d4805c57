"""What the trainer and a back end hand each other."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.splat import layout
from depthcast.splat.gaussians import Gaussians

# Rows of the tallies: Adam's age; the sum over the steps of what fading the Gaussian would do to the loss; the same
# for shifting it by its own size; and the inverse of its least depth.
AGE, USE, PULL, NEARNESS, TALLIES = range(5)
# A target's row. The window's corner in the photo; the factor from each channel's bytes to colour; the background; a
# 2×3 map from the window's pixels to the depth image's; and the loss's weights for each pixel, with the colour's knee.
LEFT, TOP, GAIN, BACKGROUND, TO_DEPTH, COLOR_WEIGHT, SSIM_WEIGHT, DEPTH_WEIGHT, KNEE = 0, 1, 2, 5, 8, 14, 15, 16, 17
# What each tile sums: the loss, each channel as drawn, and each channel of the photo times alpha.
LOSS, DRAWN_COLOR, PHOTO_COLOR, TILE_SUMS = 0, 1, 4, 8
WARP_VALUES = 24


class Cloud(NamedTuple):
    """Gaussians in training. Each array is float32, with a column for each Gaussian."""

    parameters: np.ndarray  # as in splat/layout.py
    quats: np.ndarray
    moments: np.ndarray  # Adam's first and second in turn, for each parameter and then for each turn
    tallies: np.ndarray

    @property
    def size(self) -> int:
        return self.quats.shape[1]

    def subset(self, indices: np.ndarray) -> "Cloud":
        return Cloud(*(rows.take(indices, axis=1) for rows in self))


def cloud_of(gaussians: Gaussians, origin_m: np.ndarray) -> Cloud:
    parameters, count = layout.parameter_rows(gaussians, origin_m), len(gaussians)
    moments, tallies = (np.zeros((rows, count), np.float32) for rows in (2 * (len(parameters) + 3), TALLIES))
    return Cloud(parameters, np.ascontiguousarray(gaussians.quats_wxyz.T), moments, tallies)


def gaussians_of(cloud: Cloud, origin_m: np.ndarray) -> Gaussians:
    means_m, log_scales, logits, sh = np.split(cloud.parameters.T, [layout.LOG_SCALE, layout.LOGIT, layout.SH], axis=1)
    sh = sh.reshape(cloud.size, sh.shape[1] // 3, 3)
    return Gaussians(means_m + origin_m, cloud.quats.T.copy(), log_scales.copy(), logits[:, 0].copy(), sh.copy())


class Target(NamedTuple):
    photo: np.ndarray  # (H, W, 3) uint8
    depth: np.ndarray  # (h, w, 2) float32: planar metres in the photo's camera, and 1/σ, which is 0 where there is none
    row: np.ndarray


@dataclass(frozen=True, eq=False)
class Lesson:
    """One step, on a window of one photo."""

    camera: Camera  # of the window, whose sides are whole blocks
    # (2, 4, 3). A mean at `offset` from the camera is drawn as if it were moved by (offset, 1) @ (warp[0] + t·warp[1]),
    # where t is its y/z. That holds a small error of the pose or the lens, and a rolling shutter.
    warp: np.ndarray
    target: Target
    # A step size, a least and a most value for each parameter and then each turn. A mean's step is in its own sizes.
    rules: np.ndarray


class Feedback(NamedTuple):
    sums: np.ndarray  # (TILE_SUMS,)
    v_warp: np.ndarray  # (2, 4, 3)


class Learner(Protocol):
    def hold(self, cloud: Cloud) -> None:
        """Train these Gaussians from now on."""

    def step(self, lesson: Lesson) -> Feedback: ...

    def cloud(self) -> Cloud: ...
