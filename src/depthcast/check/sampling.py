"""Which frames of a capture are compared, and reading them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.check.agreement import Thumbnail, thumbnail
from depthcast.check.model import Reading, Sample
from depthcast.geometry.rigid import turn_rad
from depthcast.support.errors import DepthcastError

_TURN_RAD = np.radians(6)  # between the frames of a run: enough to show a fault, and little enough to overlap


@dataclass(frozen=True, eq=False)
class Depths:
    """What reading some frames gave, by index."""

    thumbnails: dict[int, Thumbnail] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)  # each once, in order

    @property
    def filled(self) -> dict[int, Thumbnail]:
        return {index: each for index, each in self.thumbnails.items() if each.depth_m.any()}


def runs_of(capture: Capture, count: int, length: int) -> list[int]:
    """A few runs of neighbouring frames, spread over the capture."""
    usable = np.flatnonzero(capture.has_depth)
    if len(usable) <= count * length:
        return usable.tolist()
    # The angle between two poses is the same under every convention, so misread ones give the same runs.
    poses = capture.poses[usable]
    strides = np.unique(np.geomspace(1, min(len(usable) // (count * length), 60), 12).astype(int))
    turns_rad = [np.median(turn_rad(poses[:-each:each], poses[each::each])) for each in strides]
    stride = strides[min(np.searchsorted(np.maximum.accumulate(turns_rad), 0.8 * _TURN_RAD), len(strides) - 1)]
    starts = np.linspace(0, len(usable) - 1 - stride * (length - 1), count).astype(int)
    return usable[np.unique(starts[:, None] + stride * np.arange(length))].tolist()


def revisits_of(capture: Capture, indices: list[int]) -> list[tuple[int, int]]:
    """Frames, each with the one from another part of the capture whose view is most alike. The likest come first."""
    usable, revisits = np.flatnonzero(capture.has_depth), []
    poses = capture.poses[usable]
    extent = max(np.ptp(poses[:, :3, 3], axis=0).max(), 1e-9) if len(poses) else 1
    for index in indices:
        pose = capture.poses[index]
        unlike = np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1) / extent - poses[:, :3, 2] @ pose[:3, 2]
        unlike[np.abs(usable - index) < len(capture) / 4] = np.inf
        if unlike.min() < -0.5:
            revisits.append((unlike.min(), index, int(usable[unlike.argmin()])))
    return [(index, other) for _, index, other in sorted(revisits)]


def read_depths(
    capture: Capture, indices: list[int], whole: Collection[int] = (), on_share: Callable[[float], None] | None = None
) -> Depths:
    """The frames in `whole` are decoded in full, to find what cannot be."""
    depths, to_read = Depths(), sorted({*indices, *whole})
    for done, index in enumerate(to_read):
        if on_share is not None:
            on_share(done / len(to_read))
        try:
            if index in whole:
                depth_m, notes = (frame := capture[index]).depth, frame.notes
            else:
                depth_m, notes = capture._to_read(index).depth_and_notes()
            depths.notes.update(dict.fromkeys(notes))
            if index in indices and depth_m is not None:
                depths.thumbnails[index] = thumbnail(depth_m, capture.camera(index))
        except DepthcastError as error:
            depths.errors[index] = str(error)
    return depths


def sample_of(capture: Capture, thumbnails: dict[int, Thumbnail]) -> Sample:
    return Sample(
        list(thumbnails.values()),
        Reading(capture._reading),
        None if capture.timestamps is None else capture._trajectory,
        np.array(list(thumbnails)) if capture.timestamps is None else capture.timestamps[list(thumbnails)],
        capture._shots[0].encoding.depth_is_ray_distance,
        "poses" not in capture.conventions,
    )
