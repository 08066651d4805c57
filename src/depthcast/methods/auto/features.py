"""The network's inputs, by name. A model file lists those that it takes, so users' own models need them to stay."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np

from depthcast.geometry.fill import nearest_of
from depthcast.methods.auto import consensus as vote
from depthcast.methods.auto.candidates import CANDIDATES, Candidates
from depthcast.methods.auto.surfels import smoothed
from depthcast.methods.auto.unseen import DEEPEST, HIDDEN, STRETCHES, UNSEEN, UnseenSpace
from depthcast.sensing.noise import STEEPEST
from depthcast.support.threads import parallel_map, thread_count


class Features:
    """Those of one query, each worked out once."""

    def __init__(self, at: Candidates) -> None:
        self.at, self.sources, self.noise = at, at.views.sources, at.views.noise
        self._known, self._shared = dict[str, np.ndarray](), dict[str, Any]()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._known:
            self._written(name, np.empty_like(self.at.base))
        return self._known[name]

    def stacked(self, names: Sequence[str], multiple_px: int = 1) -> np.ndarray:
        """(names, H, W), with the last row and column repeated up to a multiple."""
        height, width = self.at.base.shape
        stack = np.empty((len(names), height + -height % multiple_px, width + -width % multiple_px), np.float32)
        planes = dict(zip(names, stack[:, :height, :width], strict=True))
        # Neighbours in the table share work, so each thread takes a run of them.
        runs = np.array_split(np.array(names), min(thread_count(), 4))
        parallel_map(lambda run: [self._written(name, planes[name]) for name in run.tolist()], runs)
        stack[:, height:, :width] = stack[:, height - 1, None, :width]
        stack[:, :, width:] = stack[:, :, width - 1, None]
        return stack

    def _written(self, name: str, plane: np.ndarray) -> np.ndarray:
        plane[:] = self._known[name] if name in self._known else FEATURES[name](self)
        self._known[name] = plane
        return plane

    @property
    def nearest_observed(self) -> tuple[np.ndarray, np.ndarray]:
        return self._once("nearest", lambda: nearest_of(self.at.observed))

    @property
    def unseen(self) -> UnseenSpace:
        return self._once("unseen", lambda: UnseenSpace.of(self.at.views, self.at.base))

    @property
    def plural(self) -> np.ndarray:
        """Where views can be compared."""
        return self._once("plural", lambda: self.at.votes[vote.AGREEING] > 1)

    def shares(self, candidate: str) -> np.ndarray:
        """In the holes, the root of the share of views that see through it, have it hidden, and measured nothing."""
        inverse = self.at.others.get(candidate, self.at.base)
        return self._once(candidate, lambda: np.sqrt(self.at.views.visibility_shares(inverse, ~self.at.observed)))

    def _once(self, key: str, make: Callable[[], Any]) -> Any:
        """Python 3.11's `cached_property` has one lock for all instances, so queries would wait for one another."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]


def _offset(candidate: str, f: Features) -> np.ndarray:
    """The candidate's log depth less the base's."""
    return np.log(f.at.base / f.at.others[candidate])


def _unseen(first: int, count: int, f: Features) -> np.ndarray:
    return f.unseen.at_full_size(f.unseen.planes[first : first + count].sum(0) / count)


def _log1p(x: np.ndarray) -> np.ndarray:
    """NumPy has vector code for log, but on most CPUs none for this or for asinh."""
    return np.log(1 + x)


def _asinh(x: np.ndarray) -> np.ndarray:
    return np.copysign(np.log(np.abs(x) + np.sqrt(x * x + 1)), x)


def _mean_where_plural(image: np.ndarray, f: Features, otherwise: float) -> float:
    return cv2.mean(image, f.plural.view(np.uint8))[0] if f.plural.any() else otherwise


def _range_m(f: Features) -> np.ndarray:
    """The depth at the query, or in the view that measured it, if that is greater."""
    return np.maximum(f.at.votes[vote.RANGE], 1) / f.at.base


def _sigma(f: Features) -> np.ndarray:
    steps = (cv2.blur(cv2.Sobel(f["log_depth"], -1, dx, 1 - dx, ksize=1), (3, 3)) for dx in (0, 1))
    slope = np.minimum(cv2.magnitude(*steps) * np.float32(f.at.views.query.K[0, 0] / 2), STEEPEST)
    return np.log(100 * f.noise.sigma_m(_range_m(f), slope) * f.at.base)


def _disputed_share(f: Features) -> float:
    """Where views propose several surfaces. It tells how well their outlines fall together."""
    disputed = f.at.votes[vote.FRONT] > 1.06 * f.at.votes[vote.BACK]
    return np.log(10 * _mean_where_plural(disputed.view(np.uint8), f, 0.1) + 0.1)


# What the sensor and its poses are worth. Only these know the scene's scale.
OF_SENSOR: dict[str, Callable[[Features], np.ndarray | float]] = {
    "sigma": _sigma,
    "sigma_on_slopes": lambda f: np.log(100 * f.noise.sigma_m(f.sources.typical_m, 2) / f.sources.typical_m),
    "past_reach": lambda f: np.clip(_range_m(f) * np.float32(2 / f.noise.reach_m) - 1, 0, 3),
    "spread_around": lambda f: _log1p(300 * np.abs(smoothed(f.at.votes[vote.SPREAD], f.plural, 41))) - 0.7,
    "disputed_share": _disputed_share,
    "plural_share": lambda f: 1.5 - 2 * np.count_nonzero(f.plural) / f.plural.size,
    "stride": lambda f: np.log(10 * f.sources.stride + 0.2),
    "missing_share": lambda f: 2 * np.sqrt(f.sources.missing_share) - 0.5,
}
FEATURES: dict[str, Callable[[Features], np.ndarray | float]] = {
    **{name: partial(_offset, name) for name in CANDIDATES},
    "log_depth": lambda f: -np.log(f.at.base * np.float32(f.sources.typical_m)),
    "slope_down": lambda f: _asinh(50 * cv2.Sobel(f["log_depth"], -1, 0, 1, ksize=1)),
    "slope_across": lambda f: _asinh(50 * cv2.Sobel(f["log_depth"], -1, 1, 0, ksize=1)),
    "ray_down": lambda f: np.abs(f.at.rays[1]),
    "ray_across": lambda f: np.abs(f.at.rays[0]),
    "curvature": lambda f: _asinh(200 * (f["log_depth"] - cv2.blur(f["log_depth"], (3, 3)))),
    "observed": lambda f: f.at.observed,
    "gap": lambda f: _log1p(f.nearest_observed[0]) / 2,
    "agreeing": lambda f: _log1p(f.at.votes[vote.AGREEING]),
    "proposing": lambda f: _log1p(f.at.votes[vote.PROPOSING]),
    "spread": lambda f: _log1p(300 * f.at.votes[vote.SPREAD]),
    "closeness": lambda f: _log1p(300 * f.at.votes[vote.CLOSENESS]) / 3,
    "quality": lambda f: f.at.votes[vote.QUALITY],
    "range": lambda f: np.log(f.at.votes[vote.RANGE] + (f.at.votes[vote.AGREED] <= 0)),
    "against": lambda f: f.at.votes[vote.AGAINST],
    "against_front": lambda f: f.at.votes[vote.FRONT_AGAINST],
    "base_seen_through": lambda f: f.shares("base")[0],
    "base_hidden": lambda f: f.shares("base")[1],
    "base_unmeasured": lambda f: f.shares("base")[2],
    "harmonic_seen_through": lambda f: f.shares("harmonic")[0],
    "hull_seen_through": lambda f: f.shares("hull")[0],
    "corner_seen_through": lambda f: f.shares("corner")[0],
    "on_plane": lambda f: f.at.on_plane,
    "plane_gap": lambda f: _log1p(f.at.plane_gap_px) / 2,
    "enclosed": lambda f: f.at.enclosed,
    "room_to_farthest": lambda f: np.log(f.at.base * np.float32(f.sources.farthest_m)),
    "nearest_view": lambda f: np.arcsinh(3 * f.at.views.distances.min()),
    "noise": lambda f: np.arcsinh(300 * _mean_where_plural(f.at.votes[vote.SPREAD], f, -0.01)),
    **{f"unseen_{stretch}": partial(_unseen, UNSEEN + stretch, 1) for stretch in range(STRETCHES)},
    "hidden_near": partial(_unseen, HIDDEN + 1, 3),
    "hidden_before": partial(_unseen, HIDDEN + 4, 2),
    "hidden_behind": partial(_unseen, HIDDEN + 6, 1),
    "deepest_seen": lambda f: f.unseen.at_full_size(np.log(f.unseen.planes[DEEPEST] + 0.1)),
    "room_to_nearest": lambda f: np.log(f.at.base * np.float32(f.sources.nearest_m)) + 0.7,
    "unobserved_share": lambda f: np.sqrt(1 - np.count_nonzero(f.at.observed) / f.at.observed.size),
    "clutter": lambda f: 2 - 4 * f.sources.planes.shares @ f.sources.planes.bounding,
    "few_views": lambda f: 2 / len(f.sources.cameras),
    **OF_SENSOR,
}
