"""A capture: frames that are decoded when they are asked for."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np

from depthcast.captures.io.images import photo_bytes
from depthcast.captures.poses import PoseReading, Trajectory, is_tracked
from depthcast.captures.shot import Shot
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.rigid import invert_pose
from depthcast.support.errors import FrameIndexError, InputError


@dataclass(kw_only=True, eq=False, repr=False)
class Capture(Sequence[Frame]):
    """Every frame that has a valid pose, in time order. A slice is as lazy, and threads may read side by side.

    Attributes:
        path: What was loaded.
        format: The name of the layout.
        venue: The data set's id of the place, where it has one.
        conventions: depth_unit, pose_scale, pose_direction and axes as in force. `load` accepts them.
        skipped: (name, reason) of each frame that was left out.
        warnings: What a user should know about this capture.
        counts: How many frames were found, interpolated and dropped, and how many lack colour or depth.
        on_read: Called with the index whenever a frame's pixels are read, through a slice too.
    """

    path: Path
    format: str
    venue: str | None
    conventions: dict[str, Any]
    skipped: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str]
    counts: dict[str, int]
    on_read: Callable[[int], None] | None = None
    _shots: list[Shot]
    _stamps: np.ndarray
    _reading: PoseReading  # how the stored poses were read
    _trajectory: Trajectory | None  # those poses, where they have a clock of their own
    _sliced_from: "tuple[Capture, Sequence[int]] | None" = field(default=None)

    def __repr__(self) -> str:
        return f"<Capture of {len(self)} frames, {self.format}: {self.path}>"

    def __len__(self) -> int:
        return len(self._shots)

    def __iter__(self) -> Iterator[Frame]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> "Capture": ...
    def __getitem__(self, index: int | slice) -> "Frame | Capture":
        if isinstance(index, slice):
            return self._part(range(len(self))[index])
        return self._to_read(index).frame()

    def with_poses(self, poses: np.ndarray, why: str = "it was not placed", warnings: Sequence[str] = ()) -> "Capture":
        """The same frames at other (N, 4, 4) poses. Those whose pose is NaN are left out, for the reason `why`."""
        placed = is_tracked(poses)
        part = self._part(np.flatnonzero(placed).tolist())
        shots = [_moved(shot, pose) for shot, pose in zip(part._shots, poses[placed], strict=True)]
        part = replace(part, warnings=[*self.warnings, *warnings], _shots=shots, _trajectory=None)
        return part.counted([(self.names[index], why) for index in np.flatnonzero(~placed)])

    def counted(self, skipped: list[tuple[str, str]]) -> "Capture":
        """With these frames among those that were left out, and with its counts up to date."""
        warnings = list(self.warnings)
        if skipped:
            warnings.append(
                f"Skipped {len(skipped)} of {len(self) + len(skipped)} frames. The first is {skipped[0][0]}: "
                f"{skipped[0][1]}. Indices do not count them."
            )
        counts = {
            "frames": len(self),
            "interpolated_poses": self.counts["interpolated_poses"],
            "dropped_frames": len(self.skipped) + len(skipped),
            "without_color": int((~self.has_color).sum()),
            "without_depth": int((~self.has_depth).sum()),
        }
        return replace(self, skipped=self.skipped + skipped, warnings=warnings, counts=self.counts | counts)

    @property
    def stamps(self) -> np.ndarray:
        """(N,) what stands for each frame in a file of poses: its time, the number in its name, or its position."""
        return self._stamps

    @cached_property
    def names(self) -> list[str]:
        return [shot.record.name for shot in self._shots]

    @cached_property
    def timestamps(self) -> np.ndarray | None:
        """(N,) seconds, or None where the layout has no clock."""
        times_s = [shot.record.timestamp for shot in self._shots]
        return None if None in times_s else _frozen(np.array(times_s, np.float64))

    @cached_property
    def poses(self) -> np.ndarray:
        """(N, 4, 4) world_from_camera."""
        return _frozen(np.array([shot.world_from_camera for shot in self._shots]).reshape(-1, 4, 4))

    @cached_property
    def has_depth(self) -> np.ndarray:
        return _frozen(np.array([shot.record.depth is not None for shot in self._shots], bool))

    @cached_property
    def has_color(self) -> np.ndarray:
        return _frozen(np.array([shot.record.color is not None for shot in self._shots], bool))

    def camera(self, index: int) -> Camera:
        """The frame's camera. It reads an image header, and no pixels."""
        return self._shots[self._checked(index)].camera()

    def depth(self, index: int) -> np.ndarray | None:
        """(H, W) float32 planar metres, with 0 for missing. It decodes no colour."""
        return self._to_read(index).depth()

    def truth(self, index: int) -> Frame | None:
        """Better depth than the sensor's, on its own pixel grid, where the data set has some for this frame."""
        has_truth = self._shots[self._checked(index)].record.truth is not None
        return self._to_read(index).truth() if has_truth else None

    def photo_bytes(self, index: int) -> bytes | None:
        """The frame's JPEG or PNG file, if that holds just the pixels of `frame.color`."""
        shot = self._to_read(index)
        color, lens = shot.record.color, shot.record.color_lens or shot.stored_lens()
        return photo_bytes(color.file) if color and color.file and not lens.distorts else None

    def files(self, index: int) -> list[str]:
        """Where the frame's pixels lie: paths, or "container!member" inside an archive, a video or a bag."""
        record = self._shots[self._checked(index)].record
        images = (record.depth, record.color, record.confidence, record.mask, record.truth)
        return [str(image) for image in images if image and image.where]

    def _part(self, indices: Sequence[int]) -> "Capture":
        shots, stamps = [self._shots[index] for index in indices], self._stamps[list(indices)]
        return replace(self, _shots=shots, _stamps=stamps, _sliced_from=(self, indices), on_read=None)

    def _checked(self, index: int) -> int:
        try:
            index = operator.index(index)
        except TypeError:
            raise InputError(f"The frame index {index!r} is not a whole number. Pass one, or a slice.") from None
        if not -len(self) <= index < len(self):
            raise FrameIndexError(
                f"Frame {index} is out of range: {self.path} has {len(self)} frames, numbered 0 to {len(self) - 1}. "
                "`depthcast check` lists them."
            )
        return index % len(self)

    def _to_read(self, index: int) -> Shot:
        index = self._checked(index)
        if self.on_read is not None:
            self.on_read(index)
        if self._sliced_from is not None:
            whole, indices = self._sliced_from
            whole._to_read(indices[index])
        return self._shots[index]


def _moved(shot: Shot, pose: np.ndarray) -> Shot:
    color_pose = shot.world_from_color
    color_pose = None if color_pose is None else pose @ invert_pose(shot.world_from_camera) @ color_pose
    return Shot(shot.record, shot.encoding, pose, color_pose)


def _frozen(array: np.ndarray) -> np.ndarray:
    array.setflags(write=False)
    return array
