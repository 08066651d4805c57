"""The tf tree of the last few seconds."""

from bisect import bisect_left, insort
from typing import Any

import numpy as np

from depthcast.captures.io.bags.tf import Tree, frame_name, pose_values, trajectory_of
from depthcast.captures.poses import SAME_TIME_S
from depthcast.geometry.rigid import invert_pose

_HISTORY_S = 10.0  # as in tf2


class LiveTree(Tree):
    def __init__(self, source: str, max_lag_s: float) -> None:
        super().__init__(source)
        self._kept_s = _HISTORY_S + max_lag_s
        self._static: set[tuple[str, str]] = set()

    def put(self, parent: str, child: str, time_s: float, transform: Any, *, static: bool = False) -> None:
        """`transform` is a Transform or a Pose."""
        link, sample = (frame_name(parent), frame_name(child)), (time_s, *pose_values(transform))
        if link[0] == link[1] or not np.isfinite(sample).all() or abs(np.linalg.norm(sample[4:]) - 1) > 0.01:
            return  # as tf2 does
        samples, self._parents[link[1]] = self._samples[link], link[0]
        (self._static.add if static else self._static.discard)(link)
        if static or (samples and time_s < samples[-1][0] - self._kept_s):  # the clock was set back
            samples.clear()
        insort(samples, sample)
        del samples[: max(bisect_left(samples, (samples[-1][0] - self._kept_s,)) - 1, 0)]

    def forget_motion(self) -> None:
        for link in self._samples.keys() - self._static:
            self._samples[link].clear()

    def at(self, target: str, source: str, time_s: float) -> np.ndarray | None:
        """target_from_source, unless a link is missing, or has not been published on both sides of that time."""
        if not self.connects(target, source):
            return None
        pose = np.eye(4)
        for parent, child, backwards in self._path(target, source):
            samples = self._samples[parent, child]
            wanted_s = samples[0][0] if (parent, child) in self._static else time_s
            if not samples or not samples[0][0] - SAME_TIME_S <= wanted_s <= samples[-1][0] + SAME_TIME_S:
                return None
            after = bisect_left(samples, (wanted_s,))
            around = trajectory_of(samples[max(after - 1, 0) : after + 1], self._source)
            [link], _ = around.at(np.array([wanted_s]), np.inf)
            pose = pose @ (invert_pose(link) if backwards else link)
        return pose
