"""Scans, whether on disk or generated, and their frames as a study scores them."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from depthcast.captures import load
from depthcast.captures.capture import Capture
from depthcast.captures.generated import generated_capture
from depthcast.geometry.camera import Camera
from depthcast.geometry.crop import published_camera, published_frame
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import view_of
from depthcast.scoring.episodes import PICKS
from depthcast.study.protocol import Source
from depthcast.support.errors import InputError
from depthcast.synthetic.capture import GeneratedCapture


def locations(source: Source, folder: Path) -> list[str]:
    """Where each scan is: a seed, or a path below the source's folder."""
    if source.seeds:
        return [str(seed) for seed in range(source.seeds[0], source.seeds[1] + 1)]
    root = _root(source, folder)
    try:
        found = sorted(path.relative_to(root).as_posix() for path in root.glob(source.pattern) if path.name[0] != ".")
    except (ValueError, NotImplementedError, IndexError):
        raise InputError(f'The pattern {source.pattern!r} cannot be used. Give a relative one, such as "*".') from None
    if source.venues:  # the table may lie among the captures
        found = [each for each in found if (root / each).resolve() != venue_table_path(source, folder).resolve()]
    if not found:
        raise InputError(
            f"The source {source.name} is empty: nothing matches {source.pattern!r} in {root}. "
            "Set its captures to the folder that holds them, relative to the protocol, or link that folder there."
        )
    return found


def open_scan(source: Source, folder: Path, location: str) -> Capture:
    if source.seeds:
        return _generated(int(location), (PICKS - 1) * max(source.strides) + 1, source.size, source.sensor)
    return load(_root(source, folder) / location, **source.reader)


@lru_cache(maxsize=8)  # each episode opens its room again, and so does the gate
def _generated(seed: int, length: int, size: tuple[int, int], sensor: str | None) -> Capture:
    return generated_capture(GeneratedCapture(seed, length, size, sensor=sensor))


def real_place(source: Source, folder: Path, location: str) -> str:
    """The same for two links to one capture."""
    return location if source.seeds else str((_root(source, folder) / location).resolve())


def capture_places(source: Source, folder: Path) -> list[Path]:
    """The source's folder and its scans, which may be links to elsewhere."""
    if source.seeds:
        return []
    root = _root(source, folder)
    return [root, *(path for path in root.glob(source.pattern) if path.name != "__pycache__")]


def venue_table_path(source: Source, folder: Path) -> Path:
    return folder / Path(source.venues or "").expanduser()


def _root(source: Source, folder: Path) -> Path:
    return folder / Path(source.captures or "").expanduser()


def query_camera(scan: Capture, source: Source, index: int) -> Camera:
    return published_camera(scan.camera(index)) if source.cropped else scan.camera(index)


def truth_depth(scan: Capture, source: Source, index: int) -> np.ndarray:
    """(H, W) float32 metres on the grid of `query_camera`; 0 is missing. Only `TeacherAccess` calls this."""
    camera = query_camera(scan, source, index)
    frame = Frame(camera=scan.camera(index), depth=scan.depth(index)) if source.truth == "measured" else None
    frame = frame or scan.truth(index)
    if frame is None:
        return np.zeros((camera.height, camera.width), np.float32)
    frame = Frame(camera=frame.camera, depth=frame.depth)
    return view_of(published_frame(frame) if source.cropped else frame, (camera.width, camera.height)).depth_m
