"""A generated room as a capture, so that one type serves for these and for scans on disk."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from depthcast.captures.assemble import assemble
from depthcast.captures.capture import Capture
from depthcast.captures.io.images import Pixels
from depthcast.captures.lens import lens_of_matrix
from depthcast.captures.listing import Listing, Record
from depthcast.captures.options import Options
from depthcast.synthetic.capture import GeneratedCapture

_rendered: Any = lru_cache(maxsize=2)(GeneratedCapture.__getitem__)  # a frame's images are read one by one


def generated_capture(room: GeneratedCapture) -> Capture:
    name, camera = f"generated-{room.seed}", room.camera(0)
    lens, size = lens_of_matrix(camera.K, name), (camera.width, camera.height)
    streams = ["depth", "color", "truth", *(["confidence"] if room.sensor == "lidar" else [])]
    records = []
    for index in range(len(room)):
        images: dict[str, Any] = {each: Pixels("", partial(_read, room, index, each), size) for each in streams}
        records.append(Record(name=f"{index:05d}", lens=lens, pose=room.camera(index).world_from_camera, **images))
    capture = assemble(Listing(records=records, depth_unit=1.0, venue=name), Options(), Path(name), "generated")
    # Assembly rounds the poses, and studies seal them bit for bit.
    return capture.with_poses(np.array([room.camera(index).world_from_camera for index in range(len(room))]))


def _read(room: GeneratedCapture, index: int, stream: str) -> Any:
    return room.truth(room.camera(index)).depth if stream == "truth" else getattr(_rendered(room, index), stream)
