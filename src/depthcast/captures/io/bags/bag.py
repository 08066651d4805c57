"""A recording, opened through rosbags."""

import re
import struct
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from depthcast.captures.io.bags.unpacking import leave_messages_packed, limit_chunks, require_room, unpacked_message
from depthcast.captures.io.handles import Handle
from depthcast.captures.io.images import decoding
from depthcast.support.errors import InputError
from depthcast.support.extras import require

_KIND = "an indexed ROS bag"


def _open(paths: list[Path]) -> Any:
    highlevel = require("rosbags.highlevel", "formats", "Reading a ROS bag")
    from rosbags.typesys import Stores, get_typestore

    require_room(paths)
    limit_chunks()
    is_ros1 = paths[0].suffix == ".bag"
    # ROS 2 bags from before Iron carry no message definitions.
    reader = highlevel.AnyReader(paths, default_typestore=None if is_ros1 else get_typestore(Stores.ROS2_HUMBLE))
    try:
        reader.open()
    except Exception:
        if is_ros1:
            _refuse_orbbec(paths[0])
        raise
    if not is_ros1:
        for part in reader.readers:
            leave_messages_packed(part)
    return reader


def _refuse_orbbec(path: Path) -> None:
    """Its SDK changes ROS's messages under their old names and checksums, so they cannot be loaded."""
    from rosbags.rosbag1 import Reader

    with Reader(path) as reader:
        if any(re.fullmatch(r"/cam/sensor_\d+/frameType_\d+", topic) for topic in reader.topics):
            raise InputError(
                "It is from Orbbec's own SDK or viewer, whose messages are not ROS's. Play it with that SDK's "
                "PlaybackDevice, and save the frames as depth/, color/ and intrinsics.txt: see docs/captures.md. "
                "What is recorded through Orbbec's ROS driver is read as it is."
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
            return self._deserialised(reader, self._plain(found[2]), found[0].msgtype)

    def scan(self, stamped: list[str], whole: list[str], steady: list[str]) -> Iterator[tuple[str, int, Any]]:
        """(topic, when it was logged, content) in one pass.

        Of `stamped` topics, the content is the header's time. Of `steady` ones, only messages that bring news come.
        """
        latest: dict[str, bytes] = {}
        with decoding(self, _KIND), self._reader.held() as reader:
            for connection, logged_ns, stored in reader.messages(_connections(reader, stamped + whole + steady)):
                data = self._plain(stored)
                if connection.topic in stamped:
                    # A header begins 4 bytes in: after ROS 1's sequence number, or after CDR's byte-order mark.
                    order = ">" if self._is_ros2 and data[1] == 0 else "<"
                    seconds, nanoseconds = struct.unpack_from(order + "II", data, 4)
                    yield connection.topic, logged_ns, seconds + nanoseconds / 1e9
                elif connection.topic not in steady or latest.get(connection.topic) != data[12:]:
                    latest[connection.topic] = data[12:]  # past the time
                    yield connection.topic, logged_ns, self._deserialised(reader, data, connection.msgtype)

    def _plain(self, data: bytes) -> bytes:
        return unpacked_message(data) if self._is_ros2 else data

    def _deserialised(self, reader: Any, data: bytes, message_type: str) -> Any:
        try:
            return reader.deserialize(data, message_type)
        except Exception:
            if self._is_ros2 or not message_type.endswith("/Image"):
                raise
            # The RealSense SDK appends a float that the message's definition does not declare.
            return reader.deserialize(data[:-4], message_type)


def _connections(reader: Any, topics: list[str]) -> list[Any]:
    return [connection for connection in reader.connections if connection.topic in topics]
