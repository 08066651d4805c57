"""The tf tree: where each frame is in another, over time."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from depthcast.captures.io.bags.corrections import carried_back
from depthcast.captures.poses import Trajectory, is_tracked
from depthcast.geometry.rigid import invert_pose, pose_of_values, values_of_pose
from depthcast.support.errors import InputError


def frame_name(frame_id: str) -> str:
    return frame_id.lstrip("/")


def pose_values(transform: Any) -> tuple[float, ...]:
    """x y z qx qy qz qw of a Transform or a Pose."""
    if hasattr(transform, "position"):
        position, rotation = transform.position, transform.orientation
    else:
        position, rotation = transform.translation, transform.rotation
    return position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w


def trajectory_of(samples: list[tuple[float, ...]], source: str) -> Trajectory:
    """From rows of time x y z qx qy qz qw."""
    table = np.array(samples)
    return Trajectory(table[:, 0], pose_of_values(table[:, 1:]), source)


def stamp_s(header: Any, logged_ns: int) -> float:
    """Some drivers leave the header's time at zero."""
    return header.stamp.sec + header.stamp.nanosec / 1e9 or logged_ns / 1e9


@dataclass(frozen=True, eq=False)
class Link:
    parent: str
    child: str
    poses: Trajectory  # parent_from_child
    backwards: bool  # as the path takes it

    @property
    def moves(self) -> bool:
        """ROS 1 republishes fixed links on /tf."""
        return bool(np.ptp(self.poses.poses, axis=0).max() > 1e-9)

    @property
    def is_correction(self) -> bool:
        """Whether it is named as a localiser's, such as map→odom."""
        child = self.child.rpartition("/")[2]
        is_under_map = self.parent.endswith("map") and not re.search("base|body|link", child)
        return not self.backwards and ("odom" in child or is_under_map)

    def at(self, times_s: np.ndarray, max_gap_s: float) -> np.ndarray:
        poses = self.poses.poses[:1]
        if self.moves:
            # A link that is published only now and then has no gaps for that.
            poses, _ = self.poses.at(times_s, max(max_gap_s, 3 * float(np.median(np.diff(self.poses.times_s)))))
        return invert_pose(poses) if self.backwards else poses


class Tree:
    def __init__(self, source: str) -> None:
        self._source = source
        self._samples: dict[tuple[str, str], list[tuple[float, ...]]] = defaultdict(list)
        self._parents: dict[str, str] = {}

    def add(self, message: Any, logged_ns: int, *, static: bool) -> None:
        for link in message.transforms:
            parent, child = frame_name(link.header.frame_id), frame_name(link.child_frame_id)
            if static:
                self._samples[parent, child].clear()  # the latest replaces the others
            self._samples[parent, child].append((stamp_s(link.header, logged_ns), *pose_values(link.transform)))
            self._parents[child] = parent

    def extend(self, other: "Tree") -> None:
        self._samples |= other._samples
        self._parents |= other._parents

    def with_link(self, parent: str, child: str, samples: list[tuple[float, ...]]) -> "Tree":
        """The child hangs from another parent. What was fixed above it now hangs from it."""
        tree, root = Tree(self._source), self.root_of(child)
        tree.extend(self)
        if root != child and not self.connects(parent, child) and (fixed := self.fixed(child, root)) is not None:
            tree._samples[child, root], tree._parents[root] = [(0.0, *values_of_pose(fixed))], child
        tree._samples[parent, child], tree._parents[child] = samples, parent
        return tree

    def children(self) -> set[str]:
        return set(self._parents)

    def frames(self) -> list[str]:
        return sorted({*self._parents, *self._parents.values()})

    def root_of(self, frame: str) -> str:
        return self.ancestry(frame)[-1]

    def connects(self, target: str, source: str) -> bool:
        return self.root_of(target) == self.root_of(source)

    def fixed(self, target: str, source: str) -> np.ndarray | None:
        """target_from_source, if the tree has it and it never changes."""
        if not self.connects(target, source):
            return None
        links = self._links(target, source)
        if any(link.moves for link in links):
            return None
        return _composed([link.at(np.zeros(1), 0) for link in links], 1)[0]

    def trajectory(self, target: str, source: str, max_gap_s: float, warnings: list[str]) -> Trajectory:
        """target_from_source at the times of the link that is published most often."""
        links = self._links(target, source)
        moving = [link for link in links if link.moves]
        correction = moving.pop(0) if len(moving) > 1 and moving[0].is_correction else None
        times_s = max((link.poses.times_s for link in moving or links), key=len, default=np.zeros(1))
        poses = [link.at(times_s, max_gap_s) for link in links]
        if correction is not None:
            at = links.index(correction)
            odom_from_body = _composed(poses[at + 1 : links.index(moving[0]) + 1], len(times_s))
            if (known := is_tracked(odom_from_body)).any():
                carried = carried_back(correction.poses, times_s[known], odom_from_body[known])
                poses[at][known] = carried.map_from_odom
                if carried.jumps_m:
                    warnings.append(
                        f"The robot jumps where {correction.parent}→{correction.child} changes: by up to "
                        f"{100 * max(carried.jumps_m):.0f} cm, in {len(carried.jumps_m)} places. Each correction was "
                        "carried back along the way. --poses refined aligns the frames themselves."
                    )
        return Trajectory(times_s, _composed(poses, len(times_s)), f"{self._source} ({target} to {source})")

    def ancestry(self, frame: str) -> list[str]:
        chain = [frame]
        while (parent := self._parents.get(chain[-1])) is not None:
            if parent in chain:
                raise InputError(f"{self._source}: the tf frames {', '.join(chain)} form a loop. Mend the tree.")
            chain.append(parent)
        return chain

    def _path(self, target: str, source: str) -> list[tuple[str, str, bool]]:
        """Parent, child and whether it is taken backwards: up to the common ancestor, and down to the source."""
        up, down = self.ancestry(target), self.ancestry(source)
        path = [(self._parents[frame], frame, True) for frame in up if frame not in down]
        return path + [(self._parents[frame], frame, False) for frame in reversed(down) if frame not in up]

    def _links(self, target: str, source: str) -> list[Link]:
        links = []
        for parent, child, backwards in self._path(target, source):
            name = f"{self._source} ({parent} to {child})"
            poses = trajectory_of(self._samples[parent, child], name).cleaned()
            if not len(poses.poses):
                raise InputError(f"{name} holds no finite pose. Name another --pose-topic, or pass --trajectory.")
            links.append(Link(parent, child, poses, backwards))
        return links


def _composed(poses: list[np.ndarray], count: int) -> np.ndarray:
    return reduce(np.matmul, poses, np.tile(np.eye(4), (count, 1, 1)))
