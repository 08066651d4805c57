"""The network's inputs, by name. None depends on the scene's scale or place.

A model file lists the features that it takes. So a released feature never changes: a better one gets a new name.
"""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np

from depthcast.methods.auto import consensus as vote
from depthcast.methods.auto.candidates import CANDIDATES, Candidates


class Features:
    """Those of one query, each worked out once."""

    def __init__(self, at: Candidates) -> None:
        self.at, self._known, self._shares = at, dict[str, np.ndarray](), dict[str, np.ndarray]()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._known:
            self._known[name] = np.broadcast_to(np.asarray(FEATURES[name](self), np.float32), self.at.base.shape)
        return self._known[name]

    def stacked(self, names: Sequence[str]) -> np.ndarray:
        return np.stack([self[name] for name in names])

    def shares(self, candidate: str) -> np.ndarray:
        """In the holes, the root of the share of views that see through it, have it hidden, and measured nothing."""
        if candidate not in self._shares:
            inverse = self.at.others.get(candidate, self.at.base)
            self._shares[candidate] = np.sqrt(self.at.views.visibility_shares(inverse, ~self.at.observed))
        return self._shares[candidate]


def _offset(candidate: str, f: Features) -> np.ndarray:
    """The candidate's log depth less the base's."""
    return np.log(f.at.base / f.at.others[candidate])


def _noise(f: Features) -> float:
    plural = f.at.votes[vote.AGREEING] > 1
    return np.arcsinh(3 * (f.at.votes[vote.SPREAD][plural].mean() * 100 if plural.any() else -1))


FEATURES: dict[str, Callable[[Features], np.ndarray | float]] = {
    **{name: partial(_offset, name) for name in CANDIDATES},
    "log_depth": lambda f: -np.log(f.at.base * np.float32(f.at.typical_m[1])),
    "slope_down": lambda f: np.arcsinh(50 * cv2.Sobel(f["log_depth"], -1, 0, 1, ksize=1)),
    "slope_across": lambda f: np.arcsinh(50 * cv2.Sobel(f["log_depth"], -1, 1, 0, ksize=1)),
    "ray_down": lambda f: np.abs(f.at.rays[..., 1]),
    "ray_across": lambda f: np.abs(f.at.rays[..., 0]),
    "curvature": lambda f: np.arcsinh(200 * (f["log_depth"] - cv2.blur(f["log_depth"], (3, 3)))),
    "observed": lambda f: f.at.observed,
    "gap": lambda f: np.log1p(f.at.gap_px) / 2,
    "agreeing": lambda f: np.log1p(f.at.votes[vote.AGREEING]),
    "proposing": lambda f: np.log1p(f.at.votes[vote.PROPOSING]),
    "spread": lambda f: np.log1p(300 * f.at.votes[vote.SPREAD]),
    "closeness": lambda f: np.log1p(300 * f.at.votes[vote.TRUST]) / 3,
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
    "plane_gap": lambda f: np.log1p(f.at.plane_gap_px) / 2,
    "enclosed": lambda f: f.at.enclosed,
    "room_to_farthest": lambda f: np.log(f.at.base * np.float32(f.at.typical_m[2])),
    "nearest_view": lambda f: np.arcsinh(3 * f.at.views.nearest_distance),
    "noise": _noise,
}
FIRST_FEATURES = tuple(FEATURES)[:40]  # what a model of format 1 takes
