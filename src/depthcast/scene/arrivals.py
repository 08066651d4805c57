"""From a user's frames to the views that a survey takes."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from depthcast.captures.capture import Capture
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View, capped_size, view_of, with_photo
from depthcast.mapping.keyframes import charge_mb
from depthcast.methods.intake import checked_frame, require_room
from depthcast.methods.settings import Settings
from depthcast.support.threads import parallel_map, thread_count

STORED_PIXELS = 640 * 480


def arrival(frame: Frame, settings: Settings) -> View:
    size = settings.resolution or capped_size(checked_frame(frame).camera, STORED_PIXELS)
    view = with_photo(view_of(checked_frame(frame), size), frame)
    require_room("One frame alone", charge_mb(view), settings)
    return view


def without_suspects(frames: Sequence[Frame], suspects: Container[int]) -> Sequence[Frame]:
    """A capture stays as lazy."""
    indices = [index for index in range(len(frames)) if index not in suspects]
    return frames._part(indices) if isinstance(frames, Capture) else [frames[index] for index in indices]


def arrivals(frames: Iterable[Frame], settings: Settings, on_frame: Callable[[Sequence[str]], None]) -> Iterator[View]:
    """Each is read once, and `on_frame` gets its notes. A capture's are decoded on all threads, a few at a time."""

    def read(frame: Frame) -> tuple[View, Sequence[str]]:
        return arrival(frame, settings), frame.notes

    decoded: Iterable[tuple[View, Sequence[str]]] = map(read, frames)
    if isinstance(frames, Capture):
        indices, size = range(len(frames)), 4 * thread_count()
        batches = (indices[start : start + size] for start in indices[::size])
        decoded = (each for batch in batches for each in parallel_map(lambda index: read(frames[index]), batch))
    for view, notes in decoded:
        on_frame(notes)
        yield view
