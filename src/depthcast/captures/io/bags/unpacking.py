"""Limits on what a bag's compressed parts unpack to. rosbags has none, and the parts' headers may lie."""

import bz2
import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from depthcast.support.errors import LimitError
from depthcast.support.extras import require
from depthcast.support.limits import MAX_UNPACKED_BYTES

MAX_CHUNK_BYTES = 256 * 2**20  # twice the largest image. Recorders close a chunk at about 1 MB.
_BLOCK_BYTES = 2**20
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def _zstd() -> Any:
    return require("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", "formats", "Unpacking")


def _blocks(stream: IO[bytes], most: int) -> Iterator[bytes]:
    """Stops once they hold more than `most` bytes."""
    while most >= 0 and (block := stream.read(_BLOCK_BYTES)):
        most -= len(block)
        yield block


def _unpacked(codec: Any, data: bytes, stated_bytes: int = 0) -> bytes:
    if stated_bytes <= MAX_CHUNK_BYTES:
        with codec.open(io.BytesIO(data)) as stream:
            blocks = list(_blocks(stream, MAX_CHUNK_BYTES))
        if sum(map(len, blocks)) <= MAX_CHUNK_BYTES:
            return b"".join(blocks)
    raise LimitError(
        f"A chunk or a message unpacks to more than the limit, {MAX_CHUNK_BYTES / 2**20:g} MiB. If the bag is sound, "
        "write it again with smaller chunks, by `rosbags-convert`."
    )


def limit_chunks() -> None:
    """rosbags looks its codecs up in these tables, from the moment that it opens a file."""
    import lz4.frame
    from rosbags.rosbag1.reader import decompressors
    from rosbags.rosbag2.storage_mcap import DECOMPRESSORS

    decompressors.update(bz2=partial(_unpacked, bz2), lz4=partial(_unpacked, lz4.frame))
    DECOMPRESSORS.update(zstd=partial(_unpacked, _zstd()), lz4=partial(_unpacked, lz4.frame))


def leave_messages_packed(reader: Any) -> None:
    """For `unpacked_message`. `reader` is an open ROS 2 bag."""
    if reader.compression_mode == "message":
        reader.storage.metadata = reader.storage.metadata._replace(compression_mode=None)


def unpacked_message(data: bytes) -> bytes:
    """Of ROS 2, where a plain message begins with a zero. RealSense's SDK packs them with no metadata to say so."""
    return _unpacked(_zstd(), data) if data[:4] == _ZSTD_MAGIC else data


def require_room(paths: list[Path]) -> None:
    """rosbags unpacks files that were compressed whole into the temporary folder."""
    folder, unpacked = tempfile.gettempdir(), 0
    room = min(MAX_UNPACKED_BYTES, shutil.disk_usage(folder).free)
    for file in (file for path in paths for file in _compressed_whole(path)):
        with _zstd().open(file) as stream:
            unpacked += sum(map(len, _blocks(stream, room - unpacked)))
    if unpacked > room:
        bound = "the limit" if room == MAX_UNPACKED_BYTES else f"the space free in {folder}"
        raise LimitError(
            f"It unpacks to more than {bound}, {room / 2**30:,.1f} GiB. Unpack it with `zstd -d`, and pass the file."
        )


def _compressed_whole(path: Path) -> list[Path]:
    """The files that a ROS 2 bag's metadata says are so, whatever they are called."""
    if not path.is_dir():
        return []
    from ruamel.yaml import YAML  # rosbags' own parser, so that both read the same

    metadata = YAML(typ="safe").load(path / "metadata.yaml")["rosbag2_bagfile_information"]
    is_compressed = str(metadata.get("compression_mode", "")).lower() == "file"
    return [path / Path(name).name for name in metadata["relative_file_paths"] if is_compressed]
