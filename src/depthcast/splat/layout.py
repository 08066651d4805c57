"""The flat float32 arrays that both back ends work on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depthcast.geometry.camera import Camera, centre
from depthcast.geometry.view import View, median_depth_m
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.maths import ADAM_EPS, BETA1, BETA2

# Rows of the parameters. SH term k of channel c is row SH + 3k + c.
MEAN, LOG_SCALE, LOGIT, SH = 0, 3, 6, 7
# Rows of the shapes, which follow from the parameters.
COVARIANCE, LOG_OPACITY, SHAPE_ROWS = 0, 6, 7
# Rows of the gradients that are summed over the views.
V_MEAN, V_COVARIANCE, V_LOG_OPACITY, V_SH = 0, 3, 9, 10
MOST_SH_VALUES = 48
# Planes of a target: colour is 0 to 2.
TARGET_DEPTH, DEPTH_WEIGHT, COLOR_WEIGHT, TARGET_PLANES = 3, 4, 5, 6
# Planes of an image: colour is 0 to 2.
IMAGE_DEPTH, IMAGE_ALPHA, IMAGE_PLANES = 3, 4, 5

COLOR_LOSS_WEIGHT = 0.5


def origin_of(gaussians: Gaussians) -> np.ndarray:
    """A point amid the Gaussians. Positions are taken from it before they are rounded to float32."""
    sample = gaussians.means_m[:: len(gaussians) // 1024 + 1]
    sample = sample[np.isfinite(sample).all(1)]
    return np.median(sample, 0) if len(sample) else np.zeros(3)


def parameter_rows(gaussians: Gaussians, origin_m: np.ndarray) -> np.ndarray:
    """(7 + 3·terms, N)."""
    rows = np.empty((SH + 3 * gaussians.sh.shape[1], len(gaussians)), np.float32)
    rows[MEAN:LOG_SCALE] = (gaussians.means_m - origin_m).T
    rows[LOG_SCALE:LOGIT] = gaussians.log_scales.T
    rows[LOGIT] = gaussians.opacity_logits
    rows[SH:] = gaussians.sh.reshape(len(gaussians), len(rows) - SH).T
    return rows


def with_parameters(start: Gaussians, origin_m: np.ndarray, rows: np.ndarray) -> Gaussians:
    """`start` with the increments that `rows` hold."""
    moved_m = rows[MEAN:LOG_SCALE].T - (start.means_m - origin_m).astype(np.float32)
    return Gaussians(
        means_m=start.means_m + moved_m,
        quats_wxyz=start.quats_wxyz,
        log_scales=rows[LOG_SCALE:LOGIT].T.copy(),
        opacity_logits=rows[LOGIT].copy(),
        sh=rows[SH:].T.reshape(start.sh.shape).copy(),
    )


def camera_row(camera: Camera, origin_m: np.ndarray) -> np.ndarray:
    """What `maths.read_camera` unpacks."""
    (fx, skew, cx), (_, fy, cy), _ = camera.K
    limits = []
    for focal, middle, size in ((fx, cx + 0.5, camera.width), (fy, cy + 0.5, camera.height)):
        limits += [(-middle - 0.15 * size) / focal, (1.15 * size - middle) / focal]
    pose = [*camera.world_from_camera[:3, :3].T.ravel(), *(centre(camera) - origin_m)]
    return np.array([*pose, fx, skew, fy, cx, cy, *limits, camera.width - 1, camera.height - 1], np.float32)


@dataclass(frozen=True, eq=False)
class Objective:
    """The loss is the sum of weight × |rendered − target| over these views' pixels."""

    cameras: list[Camera]
    targets: list[np.ndarray]  # each (TARGET_PLANES, H, W)
    median_depth_m: float


def objective_of(views: Sequence[View], depth_masks: Sequence[np.ndarray] | None = None) -> Objective:
    """`depth_masks` are true where a pixel stays in the depth term. A view with no colour has no colour term."""
    used = [view.depth_m > 0 for view in views]
    if depth_masks is not None:
        used = [valid & mask for valid, mask in zip(used, depth_masks, strict=True)]
    depth_pixels = sum(int(mask.sum()) for mask in used)
    color_values = sum(view.color.size for view in views if view.color is not None)
    targets = []
    for view, mask in zip(views, used, strict=True):
        target = np.zeros((TARGET_PLANES, *mask.shape), np.float32)
        target[TARGET_DEPTH] = view.depth_m
        target[DEPTH_WEIGHT][mask] = 1 / (view.depth_m[mask].astype(np.float64) * depth_pixels)
        if view.color is not None:
            target[:3] = view.color.transpose(2, 0, 1)
            target[COLOR_WEIGHT] = COLOR_LOSS_WEIGHT / color_values
        targets.append(target)
    return Objective([view.camera for view in views], targets, median_depth_m(views))


def learning_rates(sh_terms: int, median_depth_m: float) -> np.ndarray:
    """One for each parameter row."""
    return np.repeat([1.6e-4 * median_depth_m, 5e-3, 2.5e-2, 2.5e-3, 1.25e-4], [3, 3, 1, 3, 3 * (sh_terms - 1)])


def adam_schedule(rates: np.ndarray, step: int) -> np.ndarray:
    """Each row's step size, then eps, with the bias corrections of `step` (from 1) folded in."""
    root = np.sqrt(1 - BETA2**step)
    return np.append(rates * root / (1 - BETA1**step), ADAM_EPS * root).astype(np.float32)
