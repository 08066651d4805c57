"""A recording, opened through rosbags."""

import shutil
import struct
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from depthcast.captures.io.handles import Handle
from depthcast.captures.io.images import decoding
from depthcast.support.errors import InputError, LimitError
from depthcast.support.extras import require
from depthcast.support.limits import MAX_UNPACKED_BYTES

_KIND = "an indexed ROS bag"


def _open(paths: list[Path]) -> Any:
    highlevel = require("rosbags.highlevel", "formats", "Reading a ROS bag")
    from rosbags.typesys import Stores, get_typestore

    _require_room([file for path in paths for file in _compressed_whole(path)])
    # ROS 2 bags from before Iron carry no message definitions.
    fallback = None if paths[0].suffix == ".bag" else get_typestore(Stores.ROS2_HUMBLE)
    reader = highlevel.AnyReader(paths, default_typestore=fallback)
    reader.open()
    return reader


def _compressed_whole(path: Path) -> list[Path]:
    """The files that a ROS 2 bag's metadata says are so, whatever they are called."""
    if not path.is_dir():
        return []
    from ruamel.yaml import YAML  # rosbags' own parser, so that both read the same

    metadata = YAML(typ="safe").load(path / "metadata.yaml")["rosbag2_bagfile_information"]
    is_compressed = str(metadata.get("compression_mode", "")).lower() == "file"
    return [path / Path(name).name for name in metadata["relative_file_paths"] if is_compressed]


def _require_room(files: list[Path]) -> None:
    """rosbags unpacks files that were compressed whole, and their headers do not say to what size."""
    if not files:
        return
    zstd = require("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", "formats", "Unpacking")
    folder, unpacked = tempfile.gettempdir(), 0
    room = min(MAX_UNPACKED_BYTES, shutil.disk_usage(folder).free)
    for file in files:
        with zstd.open(file) as stream:
            while unpacked <= room and (block := stream.read(2**22)):
                unpacked += len(block)
    if unpacked > room:
        bound = "the limit" if room == MAX_UNPACKED_BYTES else f"the space free in {folder}"
        raise LimitError(
            f"It unpacks to more than {bound}, {room / 2**30:,.1f} GiB. Unpack it with `zstd -d`, and pass the file."
        )


class Bag:
    """Several files are one recording that was split."""

    def __init__(self, paths: list[Path], label: str) -> None:
        self._label, self._reader = label, Handle(partial(_open, paths))
        self.types: dict[str, str] = {}  # of each topic that has messages: "Image", "Odometry", …
        self.counts: dict[str, int] = {}
        with decoding(self, _KIND), self._reader.held() as reader:
            self._is_ros2: bool = reader.is2
            for connection in reader.connections:
                if connection.msgcount:
                    self.types[connection.topic] = connection.msgtype.rpartition("/")[2]
                    self.counts[connection.topic] = self.counts.get(connection.topic, 0) + connection.msgcount

    def __str__(self) -> str:
        return self._label

    def topics(self, *types: str) -> list[str]:
        return sorted(topic for topic, kind in self.types.items() if kind in types)

    def message(self, topic: str, logged_ns: int | None = None, ordinal: int = 0) -> Any:
        """The first of a topic, or one of those that were logged at that time."""
        stop_ns = None if logged_ns is None else logged_ns + 1
        with decoding(self, _KIND), self._reader.held() as reader:
            with closing(reader.messages(_connections(reader, [topic]), logged_ns, stop_ns)) as messages:
                found = next(islice(messages, ordinal, None), None)
            if found is None:
                raise InputError(f"A message of {topic} that its index lists is missing. Reindex the bag.")
            return self._deserialised(reader, found[2], found[0].msgtype)

    def scan(self, stamped: list[str], whole: list[str], steady: list[str]) -> Iterator[tuple[str, int, Any]]:
        """(topic, when it was logged, content) in one pass.

        Of `stamped` topics, the content is the header's time. Of `steady` ones, only messages that bring news come.
        """
        latest: dict[str, bytes] = {}
        with decoding(self, _KIND), self._reader.held() as reader:
            for connection, logged_ns, data in reader.messages(_connections(reader, stamped + whole + steady)):
                if connection.topic in stamped:
                    # A header begins 4 bytes in: after ROS 1's sequence number, or after CDR's byte-order mark.
                    order = ">" if self._is_ros2 and data[1] == 0 else "<"
                    seconds, nanoseconds = struct.unpack_from(order + "II", data, 4)
                    yield connection.topic, logged_ns, seconds + nanoseconds / 1e9
                elif connection.topic not in steady or latest.get(connection.topic) != data[12:]:
                    latest[connection.topic] = data[12:]  # past the time
                    yield connection.topic, logged_ns, self._deserialised(reader, data, connection.msgtype)

    def _deserialised(self, reader: Any, data: bytes, message_type: str) -> Any:
        try:
            return reader.deserialize(data, message_type)
        except Exception:
            if self._is_ros2 or not message_type.endswith("/Image"):
                raise
            # RealSense Viewer appends a float that the message's definition does not declare.
            return reader.deserialize(data[:-4], message_type)


def _connections(reader: Any, topics: list[str]) -> list[Any]:
    return [connection for connection in reader.connections if connection.topic in topics]
