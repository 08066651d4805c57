"""What every method provides. `fit`, scene files, evaluation, studies and the viewer know methods by this alone.

A method either holds the frames as they came, or follows the keyframes that its scene keeps.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View
from depthcast.mapping.pictures import Pictures
from depthcast.methods.prediction import Prediction
from depthcast.methods.settings import Settings
from depthcast.support.archives import Archive, Members
from depthcast.support.limits import MAX_FIT_FRAMES
from depthcast.version import __version__

if TYPE_CHECKING:
    from depthcast.splat.gaussians import Gaussians

Progress = Callable[[int, int], None]  # the work done, and the work in all
Own = TypeVar("Own", bound=Settings)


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


@dataclass(frozen=True)
class Model:
    sha256: str
    venues: list[str]  # those that it was trained or monitored on


class State(ABC):
    """What a method has made of a scene. It never changes once made, so threads may share it."""

    log: Log

    @abstractmethod
    def predict(self, query: Camera) -> Prediction: ...

    @abstractmethod
    def members(self) -> Members:
        """What a scene file holds beside the views, the map, the settings and the log."""

    def gaussians(self) -> "Gaussians | None":
        """Its own, if it has any."""
        return None


class FrameState(State):
    views: Sequence[View]

    @abstractmethod
    def added(self, frame: Frame) -> "FrameState":
        """The state after one more frame, which is the last of its views."""


class KeyframeState(State):
    @abstractmethod
    def following(self, pictures: Pictures) -> "KeyframeState":
        """The state for these pictures, which may be the same as before. A query waits for it."""


class Method(Generic[Own]):
    settings_type: ClassVar[type[Settings]] = Settings
    options: frozenset[str] = frozenset()  # which it honours, of encoder, gaussians, preset, fusion and gate
    max_frames: ClassVar[int | None] = None  # of a fit

    def model(self) -> Model | None:
        """The network that a fit would now use, whatever its settings."""
        return None


class FrameMethod(Method[Own], ABC):
    max_frames = MAX_FIT_FRAMES

    @abstractmethod
    def fit(
        self, frames: Iterable[Frame], settings: Own, supplied: Mapping[str, Any], progress: Progress | None
    ) -> FrameState:
        """`supplied` holds the arguments of `depthcast.fit` that are no settings: gaussians, fusion and fusion_arm."""

    @abstractmethod
    def load(self, archive: Archive, views: list[View], settings: Own, log: Log) -> FrameState:
        """The state whose `members` the archive holds."""


class KeyframeMethod(Method[Own], ABC):
    work_in_frames: ClassVar[int] = 0  # how long `fit` takes beside reading the frames, for the progress

    @abstractmethod
    def fit(
        self, pictures: Pictures, frames: Sequence[Frame] | None, settings: Own, progress: Progress | None
    ) -> KeyframeState:
        """`frames` are the good ones that the pictures were made of, or empty if they could be read only once.

        They are None in a stream, where a query is waiting.
        """

    @abstractmethod
    def load(self, archive: Archive, pictures: Pictures, settings: Own, log: Log) -> KeyframeState:
        """The state whose `members` the archive holds."""
