"""What a reader finds: frames as the files state them, before any convention is applied."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import Pixels, color_file, image_file
from depthcast.captures.io.pose_files import read_pose
from depthcast.captures.lens import Lens
from depthcast.captures.poses import Trajectory
from depthcast.support.errors import LimitError
from depthcast.support.limits import MAX_CAPTURE_FRAMES


@dataclass(slots=True, kw_only=True)
class Record:
    """One frame. Nothing is decoded until it is asked for."""

    name: str
    lens: Lens | Callable[[], Lens]  # of depth, and of colour too unless there is a `color_lens`
    pose: np.ndarray | None = None  # (4, 4) as stored; None where the listing has a trajectory, or the pose is absent
    pose_file: object = None  # for messages
    timestamp: float | None = None
    depth: Pixels | None = None
    color: Pixels | None = None
    confidence: Pixels | None = None
    mask: Pixels | None = None  # black means no depth
    truth: Pixels | None = None
    truth_lens: Callable[[], Lens] | None = None
    color_lens: Lens | None = None
    color_timestamp: float | None = None  # where colour was exposed at another time than depth


@dataclass(kw_only=True)
class Listing:
    records: list[Record]
    depth_unit: float = 0.001
    pose_scale: float = 1.0
    pose_direction: str = "camera-to-world"
    axes: str = "opencv"
    trajectory: Trajectory | None = None
    body_from_camera: np.ndarray | None = None  # where the poses are those of something that carries the camera
    color_from_depth: np.ndarray | None = None
    depth_is_ray_distance: bool = False
    best_confidence: int = 2
    venue: str | None = None
    skipped: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def record_of_files(
    name: str, lens: Lens, color_lens: Lens | None, pose: Entry | None, depth: Entry | None, color: Entry | None
) -> Record:
    """A frame whose pose and images are a file each."""
    return Record(
        name=name,
        lens=lens,
        color_lens=color_lens,
        pose=None if pose is None else read_pose(pose),
        pose_file=pose,
        depth=image_file(depth),
        color=color_file(color),
    )


def check_frame_count(count: int, where: object) -> None:
    """Readers call this before they open a file for each frame."""
    if count > MAX_CAPTURE_FRAMES:
        raise LimitError(
            f"{where} holds {count:,} frames, past the limit of {MAX_CAPTURE_FRAMES:,}. Split or thin the capture."
        )
