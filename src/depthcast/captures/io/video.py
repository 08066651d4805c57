"""Frames of an MP4 or QuickTime video, in any order."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.handles import Handle
from depthcast.captures.io.images import Pixels, decoding
from depthcast.geometry.camera import checked_size
from depthcast.support.errors import InputError
from depthcast.support.extras import require

_CHEAPER_THAN_SEEKING = 30  # frames


class _Decoder:
    def __init__(self, file: Entry) -> None:
        av = require("av", "formats", "Reading a video")
        self._file = file.store.open(file.path)
        try:
            # An edit list hides recorded frames from players, which would shift the count against the poses.
            self._container = av.open(self._file, format="mp4", options={"ignore_editlist": "1"})
            self.stream = self._container.streams.video[0]
        except BaseException:
            self._file.close()
            raise
        # FFmpeg's threads do not survive a fork, and a child that waits for them hangs. So none are started, and
        # PyAV's shared converter, which may have some, is not used.
        self.stream.thread_count = 1
        self._converter = av.video.reformatter.VideoReformatter()
        self._frames: Iterator[Any] = iter(())
        self._next_index: int | None = None

    @cached_property
    def _packets(self) -> list[tuple[int, int]]:
        """In the order of display: each frame's time, and where decoding must start for it."""
        packets: list[tuple[int, int]] = []
        keys: list[Any] = []
        for packet in self._container.demux(self.stream):
            if packet.pts is not None:
                if packet.is_keyframe or not keys:
                    keys.append(packet)
                    del keys[:-2]
                # A frame that is shown before its key frame leans on the group before.
                key = keys[-1] if keys[-1].pts <= packet.pts else keys[0]
                packets.append((packet.pts, key.dts))
        return sorted(packets)

    def frame(self, index: int) -> np.ndarray:
        if index >= len(self._packets):
            raise InputError(f"The video is truncated after {len(self._packets)} frames. Copy it again.")
        time, start = self._packets[index]
        next_index, self._next_index = self._next_index, None
        if next_index is None or not 0 <= index - next_index <= _CHEAPER_THAN_SEEKING:
            self._container.seek(start, stream=self.stream)
            self._frames = self._container.decode(self.stream)
        frame = next((frame for frame in self._frames if frame.pts >= time), None)
        if frame is None or frame.pts != time:
            raise InputError("This frame of the video does not decode. Copy the video again.")
        self._next_index = index + 1
        return self._converter.reformat(frame, format="rgb24", threads=1).to_ndarray()

    def close(self) -> None:
        self._container.close()
        self._file.close()


class Video:
    def __init__(self, file: Entry) -> None:
        self.file, self._decoder = file, Handle(partial(_Decoder, file))
        with decoding(file, "an MP4 video"), self._decoder.held() as decoder:
            self.size = checked_size(decoder.stream.width, decoder.stream.height)
            self.length: int = decoder.stream.frames

    def frame(self, index: int) -> Pixels:
        return Pixels(f"{self.file}!{index}", partial(self._read, index), self.size)

    def _read(self, index: int) -> np.ndarray:
        with decoding(f"{self.file}!{index}", "an MP4 video"), self._decoder.held() as decoder:
            return decoder.frame(index)
