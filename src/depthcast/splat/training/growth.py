"""Between rounds of training: drop the Gaussians that do nothing, and split those that the photos pull at most."""

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit, logit

from depthcast.splat.layout import LOG_SCALE, LOGIT, MEAN
from depthcast.splat.training.lesson import NEARNESS, PULL, USE, VISITS, Cloud

_LEAST_OPACITY = 0.03
_LEAST_USE = 0.02  # of the median
_LEAST_SPLIT_PX = 0.8
_MOST_SPLIT = 0.6
_OFFSET = 0.65  # of each half from the middle, in σ. The halves keep the whole's variance.
_NARROW = 0.9
_OPACITY_POWER = 0.75
_SIZE_POWER = 0.0


def useful(cloud: Cloud) -> np.ndarray:
    """Every photo must have had its turn since the tallies were cleared."""
    use = cloud.tallies[USE]
    return (cloud.parameters[LOGIT] > logit(_LEAST_OPACITY)) & (use >= _LEAST_USE * np.median(use))


def grown(cloud: Cloud, count: int, focal_px: float) -> Cloud:
    """Towards `count` Gaussians, none split much below a pixel of the nearest photo. The tallies are cleared."""
    kept = np.flatnonzero(useful(cloud))
    longest_px = np.exp(cloud.parameters[LOG_SCALE:LOGIT].max(0)) * cloud.tallies[NEARNESS] * focal_px
    large = kept[longest_px[kept] > _LEAST_SPLIT_PX]
    order = np.argsort(-cloud.tallies[PULL, large] * longest_px[large] ** _SIZE_POWER, kind="stable")
    split = large[order[: np.clip(count - len(kept), 0, int(_MOST_SPLIT * len(large)))]]
    # Each second half comes right after the first, which keeps neighbours together.
    sources = np.sort(np.concatenate([kept, split]))
    cloud = cloud.subset(sources)
    cloud.tallies[VISITS:] = 0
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
