"""When a growing scene is calibrated anew. `add` only takes a snapshot of the views; `predict` has it worked out.

Which snapshot is in force depends on the count of frames alone, so predictions do not depend on timing.
"""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from depthcast.geometry.sampling import evenly
from depthcast.mapping.keyframes import Keyframe, Keyframes
from depthcast.methods.auto import predictor
from depthcast.methods.auto.calibration import Calibration
from depthcast.methods.auto.model import AutoModel

_EVERY_FRAME_UP_TO = 7
_PERIODS = (8, 300)  # frames; in between, a period is half the frames so far
_SNAPSHOT_VIEWS = 32

_WORKING = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit the locks of a thread that it does not have
    os.register_at_fork(before=_WORKING.acquire, after_in_parent=_WORKING.release, after_in_child=_WORKING.release)


def calibrated(
    model: AutoModel, frames: Sequence[Keyframe], progress: Callable[[int, int], None] | None = None
) -> Calibration:
    """The keyframes that will be held out take their own frames' depth, as a mean would flatter the error bars."""
    held_out = evenly(np.arange(len(frames)), predictor.HELD_OUT_FRAMES)
    views = [frame.as_measured() if index in held_out else frame.view for index, frame in enumerate(frames)]
    return predictor.calibrated(model, views, progress)


class Snapshot:
    def __init__(self, frames: Sequence[Keyframe] = (), calibration: Calibration | None = None) -> None:
        self._frames, self._calibration, self._started = frames, calibration, False

    def calibration(self, model: AutoModel) -> Calibration:
        if self._calibration is None:
            with _WORKING:
                if self._calibration is None:
                    self._calibration, self._frames = calibrated(model, self._frames), ()
        return self._calibration

    def start(self, model: AutoModel) -> None:
        def work() -> None:
            with suppress(Exception):  # whoever needs the result tries again, and gets the error
                self.calibration(model)

        if not self._started:
            self._started = True
            threading.Thread(target=work, name="depthcast-calibration").start()


@dataclass(frozen=True)
class Schedule:
    current: Snapshot
    upcoming: Snapshot | None  # has a period in which to be worked out in the background
    since: int  # the count of frames at the last change

    def after(self, keyframes: Keyframes) -> "Schedule":
        if keyframes.seen <= _EVERY_FRAME_UP_TO:
            return Schedule(Snapshot(keyframes.frames), None, keyframes.seen)
        if keyframes.seen < self.since + min(max(self.since // 2, _PERIODS[0]), _PERIODS[1]):
            return self
        return Schedule(self.upcoming or self.current, Snapshot(keyframes.frames[-_SNAPSHOT_VIEWS:]), keyframes.seen)
