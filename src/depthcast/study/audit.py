"""Watching what depthcast itself reads for an episode. Frames are reported by their capture, and files by Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from depthcast.captures.capture import Capture
from depthcast.scoring.confinement import watching_opens
from depthcast.scoring.episodes import Episode
from depthcast.study.records import IntegrityError, Record


@contextmanager
def audited(scan: Capture, episode: Episode, label: str) -> Iterator[Record]:
    """The record is filled in as the block ends. A query's frame or file among the reads is refused."""
    inputs = [file for index in episode.inputs for file in scan.files(index)]
    queries = {Path(file).resolve() for index in episode.queries for file in scan.files(index) if file not in inputs}
    frames: set[int] = set()
    record: Record = {}
    scan.on_read = frames.add
    with watching_opens() as opened:
        try:
            yield record
        finally:
            scan.on_read = None
            record |= {"frames": [scan.names[index] for index in sorted(frames)], "files": inputs}
            leaks = [f"the query frame {scan.names[index]}" for index in episode.queries if index in frames]
            for leak in (*leaks, *sorted(queries & opened.keys())):
                raise IntegrityError(
                    f"Query image opened: the episode {label} read {leak}, which holds a query's image or depth. "
                    "Nothing of it was sealed. An arm may use only the frames and cameras that it is given."
                )
