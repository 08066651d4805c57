"""Knowing data by what it holds, whatever it is called and wherever it lies."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.scoring.barred import container_of
from depthcast.scoring.entry_points import stamp_of
from depthcast.study.records import digest, sha256
from depthcast.support.errors import InputError

_MARKED_FRAMES = 8
_MARK_DIGITS = 16


def file_sha256(path: Path) -> str:
    """Of a file, or of a folder's files with their names."""
    try:
        if path.is_dir():
            files = (file for file in path.rglob("[!.]*") if file.is_file() and file.parent.name != "__pycache__")
            return digest({file.relative_to(path).as_posix(): file_sha256(file) for file in files})
        return _unchanged_file_sha256(path, stamp_of(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Restore it, or correct its path.") from None


@cache
def _unchanged_file_sha256(path: Path, _stamp: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stored_sha256(scan: Capture, indices: Iterable[int]) -> str:
    """Of the files that hold these frames. Nothing is decoded."""
    return digest([file_sha256(Path(container_of(file))) for index in indices for file in scan.files(index)])


def inputs_sha256(frames: Sequence[Frame], queries: Sequence[Camera]) -> str:
    """Of all that a method is given."""
    images = [_image_sha256(image) for frame in frames for image in (frame.depth, frame.color, frame.confidence)]
    cameras = [*(each for frame in frames for each in (frame.camera, frame.color_camera) if each), *queries]
    return digest(
        [images, [[rounded(each.K), rounded(each.world_from_camera), each.width, each.height] for each in cameras]]
    )


def rounded(matrix: np.ndarray) -> list[list[float]]:
    """Another machine's last bits may differ. Adding 0.0 turns −0.0 into 0.0."""
    return (matrix.round(4) + 0.0).tolist()


def marks_of(scan: Capture, decoded: Iterable[Frame]) -> tuple[str, ...]:
    """Short hashes of some frames. Two scans that share one hold the same recording.

    The frames with the largest files are the same in most trimmed or thinned copies, under any reader options.
    Decoded depth is the same in a copy that was packed or converted.
    """

    def rank(index: int) -> tuple[int, int]:
        file = Path(scan.files(index)[0])
        return -file.stat().st_size if file.is_file() else 0, abs(index - len(scan) // 2)

    largest = sorted(np.flatnonzero(scan.has_depth).tolist(), key=rank)[:_MARKED_FRAMES]
    hashes = {stored_sha256(scan, [index]) for index in largest}
    hashes |= {_image_sha256(frame.depth) for frame in decoded if frame.depth is not None and np.ptp(frame.depth)}
    return tuple(sorted(each[:_MARK_DIGITS] for each in hashes))


def _image_sha256(image: np.ndarray | None) -> str:
    return "" if image is None else sha256(image.tobytes())
