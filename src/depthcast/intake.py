"""From a user's frames to the views that a scene holds, within its memory budget."""

import hashlib
from collections.abc import Iterable, Sized
from dataclasses import dataclass

import numpy as np

from depthcast.errors import InputError, LimitError
from depthcast.geometry.crop import published_frame
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View, view_of
from depthcast.limits import MAX_FIT_FRAMES, MAX_GAUSSIANS
from depthcast.readout.auto import STORED_PIXELS, WORKING_PIXELS, capped_size
from depthcast.settings import GAUSSIAN_METHODS, Settings

_VIEW_BYTES_A_PIXEL = 20
_SURFEL_BYTES_A_PIXEL = 60
_TARGET_BYTES_A_PIXEL = 24


@dataclass(frozen=True, eq=False)
class Arrival:
    view: View  # what the methods fit and reproject
    to_lift: View  # the same, or finer


def arrival_of(frame: Frame, settings: Settings) -> Arrival:
    if not isinstance(frame, Frame):
        raise InputError(f"A frame must be a depthcast.Frame, not a {type(frame).__name__}.")
    own = capped_size(frame.camera, STORED_PIXELS) if settings.method == "auto" else None
    cropped = settings.preset == "published"
    view = view_of(published_frame(frame)) if cropped else view_of(frame, settings.resolution or own)
    scale = settings.lift_scale if settings.method in GAUSSIAN_METHODS else 1
    return Arrival(view, view_to_lift(frame, view, scale, cropped))


def view_to_lift(frame: Frame, view: View, scale: int, cropped: bool) -> View:
    """`view` at `scale` times its size, sampled anew from its frame, which may hold more detail."""
    if scale == 1:
        return view
    if cropped:
        return view_of(published_frame(frame, scale))
    return view_of(frame, (scale * view.camera.width, scale * view.camera.height))


def gaussian_bytes(sh_terms: int) -> int:
    """Of one Gaussian in training: the first and last states, gradients, moments and records."""
    return 350 + 84 * sh_terms


def memory_mb(view: View, settings: Settings) -> float:
    """What holding and fitting one view takes."""
    total = view.depth_m.size * _VIEW_BYTES_A_PIXEL
    if settings.method == "auto":
        total += min(view.depth_m.size, WORKING_PIXELS * 5 // 4) * _SURFEL_BYTES_A_PIXEL
    elif settings.method in GAUSSIAN_METHODS:
        gaussians = int(np.count_nonzero(view.depth_m)) * settings.lift_scale**2
        total += view.depth_m.size * _TARGET_BYTES_A_PIXEL + gaussians * gaussian_bytes((settings.sh_degree + 1) ** 2)
    return total / 2**20


def over_budget(what: str, needed_mb: float, settings: Settings) -> LimitError:
    return LimitError(
        f"{what} would take {needed_mb:,.1f} MB, past the memory budget of {settings.memory_budget_mb:,g} MB. "
        "Use fewer frames or a lower resolution, or raise memory_budget_mb."
    )


def take_frames(frames: Iterable[Frame], settings: Settings) -> tuple[list[Arrival], list[str]]:
    """Read the frames one at a time. Returns them, less exact repeats, and warnings."""
    if not isinstance(frames, Iterable) or isinstance(frames, str):
        raise InputError(f"frames is a {type(frames).__name__}. Pass a list of Frame, or a slice of depthcast.load().")
    too_many = f"A fit takes at most {MAX_FIT_FRAMES} frames. Pass fewer, or give them to Scene.add one by one."
    if isinstance(frames, Sized) and len(frames) > MAX_FIT_FRAMES:
        raise LimitError(f"{len(frames):,} frames are too many. {too_many}")
    arrivals: dict[bytes, Arrival] = {}
    count, used_mb, gaussians = 0, 0.0, 0
    for count, frame in enumerate(frames, 1):
        if count > MAX_FIT_FRAMES:
            raise LimitError(too_many)
        arrival = arrival_of(frame, settings)
        if (key := _fingerprint(arrival.view)) not in arrivals:
            arrivals[key] = arrival
            used_mb += memory_mb(arrival.view, settings)
            gaussians += int(np.count_nonzero(arrival.to_lift.depth_m)) * (settings.method in GAUSSIAN_METHODS)
        if used_mb > settings.memory_budget_mb:
            raise over_budget(f"The first {count} frames", used_mb, settings)
        if gaussians > MAX_GAUSSIANS:
            raise LimitError(f"The frames give over {MAX_GAUSSIANS:,} Gaussians. Use fewer, or a lower resolution.")
    if not count:
        raise InputError("There are no frames to fit. Pass at least one frame with depth.")
    if not any(arrival.view.depth_m.any() for arrival in arrivals.values()):
        raise InputError("No frame has any valid depth. Pass frames with positive, finite depth in metres.")
    repeats = count - len(arrivals)
    warnings = [f"{repeats} of the {count} frames repeat an earlier one exactly, and were left out."] * bool(repeats)
    return list(arrivals.values()), warnings


def _fingerprint(view: View) -> bytes:
    digest = hashlib.sha256()
    for array in (view.camera.K, view.camera.world_from_camera, view.depth_m, view.color):
        digest.update(b"" if array is None else array.tobytes())
    return digest.digest()
