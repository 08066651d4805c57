"""What every method provides. `fit`, scene files, evaluation, studies and the viewer know methods by this alone."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View
from depthcast.methods.prediction import Prediction
from depthcast.methods.settings import Settings
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.lift import lift
from depthcast.splat.ttt import Progress
from depthcast.support.archives import Archive, Members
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


class State(ABC):
    """A fitted scene. It never changes once made, so threads may share it."""

    settings: Settings
    views: Sequence[View]
    log: Log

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


class Method(ABC):
    options: frozenset[str] = frozenset()  # which it honours, of encoder, gaussians, preset, fusion and gate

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
