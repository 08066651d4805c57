"""Which of a bag's tf trees is a camera's. Robots in one recording each have /NAME/tf, with the same frames in it."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field

from depthcast.captures.io.bags.tf import Tree


def namespace_of(tf_topic: str) -> str:
    """It ends in a slash."""
    return posixpath.join("/", posixpath.dirname(tf_topic), "")


def _holds(namespace: str, topic: str | None) -> bool:
    return topic is not None and posixpath.join("/", topic).startswith(namespace)


@dataclass
class Robot:
    tree: Tree
    namespaces: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # the namespaces of other robots
    rivals: list[str] = field(default_factory=list)  # namespaces that could as well have been its own

    def owns(self, topic: str) -> bool:
        holding = [namespace for namespace in self.namespaces + self.others if _holds(namespace, topic)]
        return max(holding, key=len, default=None) not in self.others


def robot_of(
    trees: dict[str, Tree], depth_topic: str, frame: str, pose_topic: str | None, images: Sequence[str], source: str
) -> Robot:
    """From the nearest namespace outwards, it takes each tree that places no frame a second time."""

    def nearness(namespace: str) -> tuple[bool, int, int, bool]:
        is_named = pose_topic is not None and namespace == namespace_of(pose_topic)
        depth, poses = (len(namespace) * _holds(namespace, topic) for topic in (depth_topic, pose_topic))
        is_tf = posixpath.basename(pose_topic or "").startswith("tf")
        return is_named and is_tf, depth, poses, frame in trees[namespace].frames()

    robot = Robot(Tree(source))
    for namespace in sorted(trees, key=nearness, reverse=True):
        tree = trees[namespace]
        has_own_camera = not any(nearness(namespace)[:3]) and any(_holds(namespace, topic) for topic in images)
        twice = robot.tree.children() & tree.children()
        if not has_own_camera and not twice:
            robot.tree.extend(tree)
            robot.namespaces.append(namespace)
            continue
        robot.others.append(namespace)
        if not has_own_camera and twice & {*robot.tree.ancestry(frame)}:
            alike = [own for own in robot.namespaces if nearness(own) == nearness(namespace)]
            robot.rivals += [*alike, namespace] if alike else []
    return robot
