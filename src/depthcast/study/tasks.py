"""What a worker is given for one episode, and what it gives back.

An episode has one *product* for each thing that is computed: "state" (R7, and the three actions of one TTT run),
"jepa" (log P), and "arm-NAME" for each arm that needs a computation of its own.
"""

from dataclasses import dataclass, field
from pathlib import Path

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.scoring.episodes import Episode
from depthcast.splat.devices import Device
from depthcast.study.cohorts import Venue
from depthcast.study.protocol import Arm, Protocol, Source
from depthcast.study.records import Record


@dataclass(frozen=True)
class Task:
    folder: Path
    protocol: Protocol
    code: Record
    models: dict[str, str]
    cohort: str
    source: Source
    venue: Venue
    number: int
    products: dict[str, Arm | None]
    restarts: tuple[str, ...] = ()  # the arms that amendments had predicted anew, once for each time
    device: Device = "cpu"
    run_id: str = ""

    @property
    def episode(self) -> Episode:
        return self.venue.episodes[self.number]

    @property
    def episode_id(self) -> str:
        return self.venue.episode_id(self.number)


@dataclass(frozen=True, eq=False)
class Inputs:
    native: list[Frame]
    frames: list[Frame]  # cropped, if the source says so
    cameras: list[Camera]


@dataclass
class Product:
    """All but its data goes in its receipt."""

    data: bytes = b""  # an .npz with the arrays "QUERY.LAYER"
    costs: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    models: Record = field(default_factory=dict)
    layers: list[str] = field(default_factory=list)
    processor: str = ""
    # Of a user's function:
    unpinned: dict[str, str] = field(default_factory=dict)  # the hash of each file that it read, unlisted
    confined: bool | None = None
    first: bool = False


@dataclass
class Outcome:
    products: dict[str, Product] = field(default_factory=dict)
    audit: Record = field(default_factory=dict)
    failure: str | None = None
    traceback: str = ""


def products_of(protocol: Protocol) -> dict[str, Arm | None]:
    shared: dict[str, Arm | None] = dict.fromkeys(["state", "jepa"] if protocol.needs_log_p else ["state"])
    return shared | {f"arm-{arm.name}": arm for arm in protocol.arms if not arm.shares_state}
