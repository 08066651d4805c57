"""The tf tree: where each frame is in another, over time."""

from collections import defaultdict
from typing import Any

import numpy as np

from depthcast.captures.poses import Trajectory
from depthcast.geometry.rigid import invert_pose, pose_of_values, values_of_pose
from depthcast.support.errors import InputError

Link = tuple[Trajectory, bool]  # parent_from_child, and whether the path takes it backwards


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

    def replace(self, parent: str, child: str, samples: list[tuple[float, ...]]) -> None:
        """Hang the child from another parent. What was fixed above it now hangs from it."""
        root = self.root_of(child)
        if (
            root != child
            and not self.connects(parent, child)
            and (child_from_root := self.fixed(child, root)) is not None
        ):
            self._samples[child, root], self._parents[root] = [(0.0, *values_of_pose(child_from_root))], child
        self._samples[parent, child], self._parents[child] = samples, parent

    def frames(self) -> list[str]:
        return sorted({*self._parents, *self._parents.values()})

    def root_of(self, frame: str) -> str:
        return self._ancestry(frame)[-1]

    def connects(self, target: str, source: str) -> bool:
        return self.root_of(target) == self.root_of(source)

    def fixed(self, target: str, source: str) -> np.ndarray | None:
        """target_from_source, if the tree has it and it never changes."""
        if not self.connects(target, source):
            return None
        links = self._links(target, source)
        return None if any(_moves(link) for link, _ in links) else _composed(links, np.zeros(1), 0)[0]

    def trajectory(self, target: str, source: str, max_gap_s: float) -> Trajectory:
        """target_from_source at the times of the link that is published most often."""
        links = self._links(target, source)
        moving = [link for link, _ in links if _moves(link)] or [link for link, _ in links]
        times_s = max((link.times_s for link in moving), key=len, default=np.zeros(1))
        return Trajectory(times_s, _composed(links, times_s, max_gap_s), f"{self._source} ({target} to {source})")

    def _ancestry(self, frame: str) -> list[str]:
        chain = [frame]
        while (parent := self._parents.get(chain[-1])) is not None:
            if parent in chain:
                raise InputError(f"{self._source}: the tf frames {', '.join(chain)} form a loop. Mend the tree.")
            chain.append(parent)
        return chain

    def _links(self, target: str, source: str) -> list[Link]:
        """From the target up to the common ancestor, and down to the source."""
        up, down = self._ancestry(target), self._ancestry(source)
        path = [(frame, True) for frame in up if frame not in down]
        path += [(frame, False) for frame in reversed(down) if frame not in up]
        links = []
        for child, backwards in path:
            name = f"{self._source} ({self._parents[child]} to {child})"
            link = trajectory_of(self._samples[self._parents[child], child], name).cleaned()
            if not len(link.poses):
                raise InputError(f"{name} holds no finite pose. Name another --pose-topic, or pass --trajectory.")
            links.append((link, backwards))
        return links


def _moves(link: Trajectory) -> bool:
    """ROS 1 republishes fixed links on /tf."""
    return bool(np.ptp(link.poses, axis=0).max() > 1e-9)


def _composed(links: list[Link], times_s: np.ndarray, max_gap_s: float) -> np.ndarray:
    result = np.tile(np.eye(4), (len(times_s), 1, 1))
    for link, backwards in links:
        poses = link.poses[:1]
        if _moves(link):
            # A localiser's correction, such as map to odom, may come only now and then.
            poses, _ = link.at(times_s, max(max_gap_s, 3 * float(np.median(np.diff(link.times_s)))))
        result = result @ (invert_pose(poses) if backwards else poses)
    return result
