"""Which files a user's function is kept from."""

import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import gettempdir

from depthcast.captures.capture import Capture


def barred_places(capture: Capture, places: Iterable[Path], needed: Iterable[Path]) -> frozenset[Path]:
    """The capture's files, wherever they link to, and those `places` that hold nothing `needed`."""
    own = [path.resolve() for path in (*needed, *map(Path, (sys.prefix, sys.base_prefix, __file__, gettempdir())))]
    real = {path.resolve() for path in places} - {step for path in own for step in (path, *path.parents)}
    files = {container_of(file) for index in range(len(capture)) for file in capture.files(index)}
    real |= {Path(file).resolve() for file in files}
    return frozenset(path for path in real if real.isdisjoint(path.parents))


def container_of(member: str) -> str:
    """Of "container!member"; a plain file is its own. Either part may hold more exclamation marks."""
    cuts = (member[:at] for at, character in enumerate(member + "!") if character == "!")
    return member if Path(member).exists() else next((cut for cut in cuts if Path(cut).exists()), member)
