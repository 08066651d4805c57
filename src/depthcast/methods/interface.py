"""What every method provides. `fit`, scene files, evaluation, studies and the viewer know methods by this alone."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from depthcast.check.diagnosis import quick_warnings
from depthcast.check.findings import listed
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View
from depthcast.mapping.keyframes import Keyframes
from depthcast.mapping.sketch import Sketch
from depthcast.mapping.space import FREE, OCCUPIED, UNKNOWN, Space
from depthcast.methods.prediction import Prediction
from depthcast.methods.settings import Settings
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.lift import lift
from depthcast.splat.ttt import Progress
from depthcast.support.archives import Archive, Members
from depthcast.support.limits import MAX_FIT_FRAMES
from depthcast.version import __version__


@dataclass
class Log:
    """How a scene was made."""

    version: str = __version__
    lift_version: int | None = None
    models: dict[str, Any] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def copy(self) -> "Log":
        return copy.deepcopy(self)

    def noting(self, warnings: Iterable[str]) -> "Log":
        return replace(self, warnings=list(dict.fromkeys([*self.warnings, *warnings])))


class State(ABC):
    """A fitted scene. It never changes once made, so threads may share it."""

    settings: Settings
    views: Sequence[View]
    log: Log
    of_bad_frames: ClassVar[str]  # what a warning says becomes of them

    @property
    @abstractmethod
    def keyframes(self) -> Keyframes:
        """The frames less the bad and the outdated, for all that the method does not define itself."""

    @property
    @abstractmethod
    def raw_views(self) -> Mapping[int, View]:
        """The frames as they came, or an even sample of them, by their numbers in the stream."""

    @property
    @abstractmethod
    def surface_error(self) -> float:
        """The typical relative error of the depth that the scene holds."""

    @abstractmethod
    def predict(self, query: Camera) -> Prediction: ...

    @abstractmethod
    def added(self, frame: Frame) -> "State":
        """The state after one more frame."""

    @abstractmethod
    def members(self) -> Members:
        """What a scene file holds beside the views, the settings and the log."""

    def gaussians(self) -> Gaussians:
        """For export. A method that keeps none gets a plain lift."""
        return lift(self.views, self.settings.sh_degree)

    @cached_property
    def lasting_warnings(self) -> list[str]:
        """All but that of bad frames, which later frames may clear."""
        suspects, raw = self.keyframes.suspects, self.raw_views
        if 4 * len(suspects) <= self.keyframes.seen:  # more would point to a fault of the whole capture
            raw = {number: view for number, view in raw.items() if number not in suspects}
        frames = [Frame(camera=v.camera, depth=v.depth_m, name=v.name or str(number)) for number, v in raw.items()]
        return list(dict.fromkeys([*self.log.warnings, *quick_warnings(frames)]))

    @property
    def warnings(self) -> list[str]:
        if not (labels := list(self.keyframes.suspects.values())):
            return list(self.lasting_warnings)
        which = f"Frame {labels[0]} contradicts" if len(labels) == 1 else f"Frames {listed(labels, 20)} contradict"
        advice = self.of_bad_frames
        if len(labels) > 2 and 4 * len(labels) > self.keyframes.seen:
            advice = "So many point to a fault of the whole capture, which `depthcast check` looks for."
        return [*self.lasting_warnings, f"{which} the others, as with a wrong pose or depth unit. {advice}"]

    def occupancy(self, points_m: np.ndarray, radius_m: float) -> np.ndarray:
        states = self._space.occupancy(points_m, radius_m)
        if (disputed := self.keyframes.disputed) is not None:
            claimed = Space([Sketch.of(disputed)], self.surface_error).occupancy(points_m, radius_m)
            states[(states == FREE) & (claimed == OCCUPIED)] = UNKNOWN
        return states

    @cached_property
    def _space(self) -> Space:
        return Space([keyframe.sketch for keyframe in self.keyframes.frames], self.surface_error)


class Method(ABC):
    options: frozenset[str] = frozenset()  # which it honours, of encoder, gaussians, preset, fusion and gate
    max_frames: int | None = MAX_FIT_FRAMES  # of a fit; None for any number

    @abstractmethod
    def fit(
        self, frames: Iterable[Frame], settings: Settings, supplied: Mapping[str, Any], progress: Progress | None
    ) -> State:
        """`supplied` holds the arguments of `depthcast.fit` that are no settings: gaussians, fusion and fusion_arm."""

    @abstractmethod
    def load(self, archive: Archive, views: list[View], settings: Settings, log: Log) -> State:
        """The state whose `members` the archive holds."""

    def model(self) -> "Model | None":
        """The network that a fit would now use, whatever its settings."""
        return None


@dataclass(frozen=True)
class Model:
    sha256: str
    venues: list[str]  # those that it was trained or monitored on
