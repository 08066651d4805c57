"""What every output of `depthcast export` has."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from depthcast.cli.parsing import Flag

if TYPE_CHECKING:
    from depthcast.cli.sources import LazySource


@dataclass
class Output(ABC):
    """One that was asked for. Making it checks its flags, and `write` imports the maths."""

    name: ClassVar[str]  # of the flag that asks for it
    help: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]] = ()  # none, for a folder; "" allows a file's name without one
    flags: ClassVar[dict[str, Flag]] = {}  # several outputs may list the same flag
    parsers: ClassVar[dict[str, Callable[[Any, str], Any]]] = {}
    settings: ClassVar[tuple[str, ...]] = ()  # those of a fit that it uses itself, so a scene file may have them too
    refines_poses: ClassVar[bool] = False  # unless --poses is given. All outputs of one run share the poses

    path: Path
    options: dict[str, Any]  # those of `flags` that were given
    overwrite: bool

    def files(self) -> list[Path]:
        """All that `write` will write. The command claims them first, so `write` may replace them."""
        return [self.path]

    @abstractmethod
    def write(self, source: "LazySource") -> None:
        """Shows progress, and prints what it wrote. Ask `source` for what is needed before opening a progress bar."""
