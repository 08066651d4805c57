"""Between rounds of training: drop the Gaussians that do nothing, and split those that the photos pull at most."""

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit, logit

from depthcast.splat.gaussians import spatial_order
from depthcast.splat.layout import LOG_SCALE, LOGIT, MEAN
from depthcast.splat.training.lesson import NEARNESS, PULL, USE, Cloud

_LEAST_OPACITY = 0.03
_LEAST_USE = 0.02  # of the median
_USE_KEPT = 0.5  # from round to round, since a round's windows may miss a part of a large photo
_LEAST_SPLIT_PX, _MOST_SPLIT = 0.8, 0.6  # the longest σ in the nearest photo; the share of those that are longer
_OFFSET = 0.65  # of each half from the middle, in σ
_NARROW, _OPACITY_POWER = 0.9, 0.75  # keep the halves together about as wide and as opaque as the whole


def grown(cloud: Cloud, count: int, focal_px: float) -> Cloud:
    """Towards `count` Gaussians. Every photo must have had its turn since the last round."""
    use = cloud.tallies[USE]
    kept = np.flatnonzero((cloud.parameters[LOGIT] > logit(_LEAST_OPACITY)) & (use >= _LEAST_USE * np.median(use)))
    if not len(kept):
        return cloud
    longest_px = np.exp(cloud.parameters[LOG_SCALE:LOGIT].max(0)) * cloud.tallies[NEARNESS] * focal_px
    large = kept[longest_px[kept] > _LEAST_SPLIT_PX]
    order = np.argsort(-cloud.tallies[PULL, large], kind="stable")
    split = large[order[: np.clip(count - len(kept), 0, int(_MOST_SPLIT * len(large)))]]
    # Each second half comes right after the first, and neighbours in space stay together.
    order = kept[spatial_order(cloud.parameters[MEAN:LOG_SCALE, kept].T)]
    sources = order.repeat(1 + np.isin(order, split))
    cloud = cloud.subset(sources)
    cloud.tallies[USE] *= _USE_KEPT
    cloud.tallies[PULL] = 0
    if len(split):
        _halve(cloud, np.flatnonzero(sources[1:] == sources[:-1]))
    return cloud


def _halve(cloud: Cloud, firsts: np.ndarray) -> None:
    """Across the longest axis. Each of `firsts` is followed by its copy."""
    rows, each = cloud.parameters[: LOGIT + 1, firsts], np.arange(len(firsts))
    longest = rows[LOG_SCALE:LOGIT].argmax(0)
    offset = np.eye(3)[longest] * _OFFSET * np.exp(rows[LOG_SCALE + longest, each])[:, None]
    offset = Rotation.from_quat(cloud.quats[:, firsts].T[:, [1, 2, 3, 0]]).apply(offset).T
    rows[LOG_SCALE:LOGIT] += np.log(_NARROW)
    rows[LOG_SCALE + longest, each] += 0.5 * np.log(1 - _OFFSET**2)
    rows[LOGIT] = logit(1 - expit(-rows[LOGIT]) ** _OPACITY_POWER)
    for half, sign in enumerate((1, -1)):
        cloud.parameters[: LOGIT + 1, firsts + half] = rows
        cloud.parameters[MEAN:LOG_SCALE, firsts + half] += sign * offset
