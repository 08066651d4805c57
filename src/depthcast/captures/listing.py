"""What a reader finds: frames as the files state them, before any convention is applied."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from depthcast.captures.io.entries import Entry, numeric_order
from depthcast.captures.io.images import Pixels, image_file
from depthcast.captures.lens import Lens
from depthcast.captures.options import Options
from depthcast.captures.poses import Trajectory
from depthcast.support.errors import LimitError
from depthcast.support.limits import MAX_CAPTURE_FRAMES

Images = Mapping[Any, Entry | Pixels | None]
Direction = tuple[float, float, float]
Y_UP, Z_UP = (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


@dataclass(slots=True, kw_only=True)
class Record:
    """One frame. Nothing is decoded until it is asked for."""

    name: str
    lens: Lens | Callable[[], Lens]  # of depth, and of colour too unless there is a `color_lens`
    pose: np.ndarray | Entry | None = None  # (4, 4) as stored, or a file that holds only that
    pose_file: Entry | None = None  # for messages
    why_unposed: str = "it has no pose"
    is_held_out: bool = False  # the capture sets it aside for testing
    timestamp: float | None = None
    depth: Pixels | None = None
    color: Pixels | None = None
    confidence: Pixels | None = None
    mask: Pixels | None = None  # black means no depth
    truth: Pixels | None = None
    truth_lens: Callable[[], Lens] | None = None
    color_lens: Lens | None = None
    color_timestamp: float | None = None  # where colour was exposed at another time than depth
    depth_unit: float | None = None  # where it is not the listing's
    sensor: str | None = None  # which camera of a rig


@dataclass(kw_only=True)
class Listing:
    records: list[Record]
    depth_unit: float = 0.001
    pose_scale: float = 1.0
    pose_direction: str = "camera-to-world"
    axes: str = "opencv"
    quaternion_order: str = "xyzw"  # as the poses were read
    up: Direction | None = None  # against gravity in the poses' world, where the layout knows
    pose_file: Entry | None = None  # of all frames' poses, where the records have none
    trajectory: Trajectory | None = None
    poses_are_exact: bool = False  # none may be interpolated
    why_no_poses: str = ""  # a sentence, where the layout knows that there are none
    body_from_camera: np.ndarray | None = None  # where the poses are those of something that carries the camera
    color_from_depth: np.ndarray | None = None
    depth_is_ray_distance: bool = False
    best_confidence: int = 2
    venue: str | None = None
    skipped: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def assume(self, lens: Lens, whose: str) -> None:
        """Give every frame intrinsics that no file states, and say so."""
        for record in self.records:
            record.lens = lens
        values = ",".join(f"{value:g}" for value in (lens.fx, lens.fy, lens.cx, lens.cy, *(lens.size or ())))
        self.warnings.append(f"No file gives intrinsics, so {whose} are assumed: {values}. --intrinsics gives others.")

    def forget_poses(self) -> None:
        """And the conventions that belong to them."""
        for name in ("pose_scale", "pose_direction", "axes", "quaternion_order", "up", "why_no_poses"):
            setattr(self, name, getattr(Listing, name))
        self.pose_file = self.trajectory = self.body_from_camera = None
        for record in self.records:
            record.pose, record.pose_file, record.why_unposed = None, None, "it has no pose"


def wants_own_poses(options: Options) -> bool:
    """Otherwise a reader need not find the layout's poses, and no fault in them may stop it."""
    return options.trajectory is None and options.poses != "tracked"


class Streams:
    """A capture's images under the names of `Record`'s fields, each by a key that the images of one frame share."""

    def __init__(self, where: object, **images: Images) -> None:
        check_frame_count(max(map(len, images.values())), where)
        self._images = images

    def frames(self, *others: Iterable[str]) -> list[str]:
        """Of the frames that have depth or colour, or are among `others`, in numeric order."""
        return sorted(
            sorted({*self._images["depth"], *self._images.get("color", ())}.union(*others)), key=numeric_order
        )

    def absent(self, keys: Iterable[str], prefix: str = "") -> list[tuple[str, str]]:
        """Those of these frames that have no image, as `Listing.skipped` holds them."""
        present = {*self._images["depth"], *self._images.get("color", ())}
        return [(prefix + key, "its images are missing") for key in keys if key not in present]

    def record(self, key: Any, name: str, lens: Lens | Callable[[], Lens], **fields: Any) -> Record:
        for stream, images in self._images.items():
            image = images.get(key)
            fields[stream] = image_file(image, stream == "color") if isinstance(image, Entry) else image
        return Record(name=name, lens=lens, **fields)


def check_frame_count(count: int, where: object) -> None:
    """Readers call this before they open a file for each frame."""
    if count > MAX_CAPTURE_FRAMES:
        raise LimitError(
            f"{where} holds {count:,} frames, past the limit of {MAX_CAPTURE_FRAMES:,}. Split or thin the capture."
        )
