"""ZIP files of named arrays and bytes, with no pickle."""

import io
import zipfile
from collections.abc import Mapping
from typing import IO

import numpy as np

from depthcast.support.arrays import read_array
from depthcast.support.errors import LimitError
from depthcast.support.limits import MAX_SCENE_BYTES

Members = Mapping[str, np.ndarray | bytes | None]  # None is left out
_COUNT_FROM_END = 12  # bytes, to the number of members in a ZIP file's last record


def write_archive(file: IO[bytes], members: Members) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, value in members.items():
            if isinstance(value, bytes):
                archive.writestr(name, value, zipfile.ZIP_STORED if name.endswith((".png", ".jpg")) else None)
            elif value is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.ascontiguousarray(value), (1, 0), allow_pickle=False)


class Archive:
    def __init__(self, file: IO[bytes]) -> None:
        self._zip = zipfile.ZipFile(file)
        self._names = set(self._zip.namelist())
        self._unpacked_bytes = 0
        self.count_unpacked(sum(member.file_size for member in self._zip.infolist()))
        # No checksum covers the directory. Damage there would hide a member, and many members are optional.
        for member in self._zip.infolist():
            self._zip.open(member).close()  # compares the name with the one in front of the data
        file.seek(-_COUNT_FROM_END - len(self._zip.comment), io.SEEK_END)
        if int.from_bytes(file.read(2), "little") not in (len(self._zip.infolist()), 0xFFFF):
            raise zipfile.BadZipFile("members are missing")

    def count_unpacked(self, size: int) -> None:
        """Call it before decoding a member that grows."""
        self._unpacked_bytes += size
        if self._unpacked_bytes > MAX_SCENE_BYTES:
            raise LimitError(f"it unpacks to over the limit of {MAX_SCENE_BYTES >> 30} GiB. Fit a smaller scene.")

    def __contains__(self, name: str) -> bool:
        return name in self._names or f"{name}.npy" in self._names

    def read(self, name: str) -> bytes:
        return self._zip.read(name)  # checks the CRC

    def array(self, name: str, dtype: type, *shape: int | None) -> np.ndarray:
        """The kernels check no bounds, so nothing reaches them with another type or shape. None is any length."""
        array = read_array(io.BytesIO(data := self.read(f"{name}.npy")), len(data))
        fits = array.ndim == len(shape) and all(
            want in (None, got) for want, got in zip(shape, array.shape, strict=True)
        )
        if not array.flags.c_contiguous or array.dtype != dtype or not fits:
            raise ValueError(f"{name} has the wrong type or shape")
        if not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
        return array
