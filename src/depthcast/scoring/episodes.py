"""Episodes by the rule of the CAJU-3D reports. Choosing them reads poses and times, and no image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from depthcast.captures.capture import Capture
from depthcast.support.errors import InputError

STRIDES = (4, 5, 6, 8, 10, 12, 15, 20)
PICKS = 16
TURN_DEG = 15.4
FRAME_RATE_HZ = 10
CONTEXTS = ((0, 1, 2), (0, 3, 4))
STREAM = (5, 8, 10, 13)
QUERIES = (14, 15)


@dataclass(frozen=True)
class Episode:
    """Indices into a capture."""

    inputs: tuple[int, ...]  # context, then stream
    queries: tuple[int, ...]
    between: tuple[int, ...] = ()  # those queries that lie between inputs in time; the others lie ahead

    def kind_of(self, query: int) -> str:
        return "between" if query in self.between else "ahead"


def poses_origin(reader: Mapping[str, Any]) -> str:
    """Under these options of `load`: "stored"; or "refined" or "tracked", which fit a pose to its frame's depth."""
    trajectory = Path(str(reader.get("trajectory") or "")).expanduser()
    if trajectory.is_file():
        with trajectory.open("rb") as file:
            if b"# depthcast trajectory" in file.read(64):
                return "tracked"
    return str(reader.get("poses") or "stored").lower()


def published_episodes(capture: Capture, strides: Sequence[int] = STRIDES) -> list[Episode]:
    """The two episodes of a venue. Raises InputError where the capture is too short for every stride."""
    picks = choose_picks(capture.poses, usable_frames(capture), strides)
    queries = tuple(picks[pick] for pick in QUERIES)
    return [Episode(tuple(picks[pick] for pick in (*context, *STREAM)), queries) for context in CONTEXTS]


def usable_frames(capture: Capture) -> list[int]:
    """Frames with depth, and with colour if the capture has any; thinned to 10 Hz where they come faster."""
    usable = capture.has_depth & capture.has_color if capture.has_color.any() else capture.has_depth
    indices = np.flatnonzero(usable)
    if capture.timestamps is None or len(indices) < 2:
        return indices.tolist()
    ticks = (capture.timestamps[indices] - capture.timestamps[indices[0]]) * FRAME_RATE_HZ
    if not 0 < np.median(np.diff(ticks)) < 0.75:
        return indices.tolist()
    slots = np.rint(ticks)
    nearest_first = np.lexsort((np.abs(ticks - slots), slots))
    return indices[nearest_first[np.unique(slots[nearest_first], return_index=True)[1]]].tolist()


def choose_picks(poses: np.ndarray, usable: Sequence[int], strides: Sequence[int] = STRIDES) -> list[int]:
    """16 frames from the first usable one, at the stride whose median turn is nearest 15.4°; the smaller on a tie."""
    candidates = [list(usable[::stride][:PICKS]) for stride in sorted(strides)]
    candidates = [picks for picks in candidates if len(picks) == PICKS]
    if not candidates:
        raise InputError(
            f"The capture has {len(usable)} usable frames, and {PICKS} picks at a stride of {min(strides)} need "
            f"{(PICKS - 1) * min(strides) + 1}. Use a longer capture, or allow a smaller stride."
        )
    return min(candidates, key=lambda picks: round(abs(median_turn_deg(poses[picks]) - TURN_DEG), 9))


def median_turn_deg(poses: np.ndarray) -> float:
    rotations = Rotation.from_matrix(np.array(poses[:, :3, :3]))
    return float(np.degrees(np.median((rotations[:-1].inv() * rotations[1:]).magnitude())))
