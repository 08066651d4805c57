"""COLMAP's sparse model, with a camera for each image."""

import struct

import numpy as np

from layouts.common import color_intrinsics, quaternion, save_text, words


def write_colmap(frames, names, folder, suffix):
    """In the reverse order, as COLMAP keeps none. The first image has no points."""
    folder.mkdir(parents=True, exist_ok=True)
    cameras, images = [], []
    for number, (frame, name) in reversed(list(enumerate(zip(frames, names, strict=True)))):
        pose, (height, width) = np.linalg.inv(frame.camera.world_from_camera), frame.color.shape[:2]
        values, lens = [*np.roll(quaternion(pose), 1), *pose[:3, 3]], np.add(color_intrinsics(frame), (0, 0, 0.5, 0.5))
        if suffix == "txt":
            cameras += [f"{number + 7} PINHOLE {width} {height} {words(lens)}"]
            images += [f"{number + 1} {words(values)} {number + 7} {name}", " ".join(["2.5 3.5 -1"] * number)]
        else:
            cameras.append(struct.pack("<iiQQ4d", number + 7, 1, width, height, *lens))
            points = struct.pack("<Q", number) + struct.pack("<ddq", 2.5, 3.5, -1) * number
            images.append(struct.pack("<i7di", number + 1, *values, number + 7) + name.encode() + b"\0" + points)
    for name, records in (("cameras", cameras), ("images", images)):
        if suffix == "txt":
            save_text(folder / f"{name}.txt", [f"# A list of {name}", *records])
        else:
            (folder / f"{name}.bin").write_bytes(struct.pack("<Q", len(frames)) + b"".join(records))
    return folder / f"images.{suffix}"
