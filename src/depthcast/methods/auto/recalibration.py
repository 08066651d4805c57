"""When a growing scene is calibrated anew. `add` only takes a snapshot of the views; `predict` has it worked out.

Which snapshot is in force depends on the count of frames alone, so predictions do not depend on timing.
"""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from depthcast.geometry.view import View
from depthcast.mapping.keyframes import Keyframes
from depthcast.methods.auto import predictor
from depthcast.methods.auto.calibration import Calibration
from depthcast.methods.auto.model import AutoModel

_EVERY_FRAME_UP_TO = 7
_PERIODS = (8, 300)  # frames; in between, a period is half the frames so far
_SNAPSHOT_VIEWS = 32

_WORKING = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit the locks of a thread that it does not have
    os.register_at_fork(before=_WORKING.acquire, after_in_parent=_WORKING.release, after_in_child=_WORKING.release)


class Snapshot:
    def __init__(self, views: Sequence[View] = (), calibration: Calibration | None = None) -> None:
        self._views, self._calibration, self._started = views, calibration, False

    def calibration(self, model: AutoModel) -> Calibration:
        if self._calibration is None:
            with _WORKING:
                if self._calibration is None:
                    self._calibration, self._views = predictor.calibrated(model, self._views), ()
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
            return Schedule(Snapshot(keyframes.views), None, keyframes.seen)
        if keyframes.seen < self.since + min(max(self.since // 2, _PERIODS[0]), _PERIODS[1]):
            return self
        return Schedule(self.upcoming or self.current, Snapshot(keyframes.views[-_SNAPSHOT_VIEWS:]), keyframes.seen)
