"""A capture: frames that are decoded when they are asked for."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np

from depthcast.captures.shot import Shot
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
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
    skipped: list[tuple[str, str]]
    warnings: list[str]
    counts: dict[str, int]
    on_read: Callable[[int], None] | None = None
    _shots: list[Shot]
    _sliced_from: "tuple[Capture, range] | None" = field(default=None)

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
            return replace(self, _shots=self._shots[index], _sliced_from=(self, range(len(self))[index]), on_read=None)
        return self._to_read(index).frame()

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

    def files(self, index: int) -> list[str]:
        """Where the frame's pixels lie: paths, or "container!member" inside an archive, a video or a bag."""
        record = self._shots[self._checked(index)].record
        images = (record.depth, record.color, record.confidence, record.mask, record.truth)
        return [str(image) for image in images if image and image.where]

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


def _frozen(array: np.ndarray) -> np.ndarray:
    array.setflags(write=False)
    return array
