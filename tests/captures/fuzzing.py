"""Feeds damaged files to the parsers that depthcast has of its own, under caps on memory and time.

    PYTHONPATH=tests python tests/captures/fuzzing.py FOLDER [ROUNDS] [SEED]

It stops at the first exception that is not a DepthcastError, and leaves the file that raised it in FOLDER.
"""

import io
import random
import re
import resource
import signal
import struct
import sys
import warnings
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
from layouts.colmap import write_colmap
from layouts.common import as_units, matrix_lines, tum_line, words
from layouts.data_sets import write_folder
from layouts.room import room_frames
from layouts.ros import rvl

import depthcast as dc
from depthcast.captures.io.bags.messages import bag_image, size_of

MORE_MEMORY = 2**30  # than the process has once it has imported everything
CPU_S_A_FILE = 5
WORDS = ["", "nan", "-inf", "1e999", "1e300", "1e-300", "-1", "0", "9" * 400, "x", "w", "qw", '"', "\0", "\n", "#"]
WORDS += ["1,5", "[]", "{}", "[", "null", "true", "²", "٣", "image", "time", "[mm]", "fx", "K", "&a", "\t", ";"]
NUMBERS = [struct.pack("<Q", value) for value in (0, 1, 8192, 2**31, 2**63, 2**64 - 1, 4096 << 32 | 4096)]


def damaged(data, rng):
    if data.isascii() and b"\0" not in data and rng.random() < 0.9:
        pieces = re.findall(r"[\w.+-]+|.", data.decode(), re.DOTALL)
        for _ in range(rng.randint(1, 3)):
            at = rng.choice([index for index, piece in enumerate(pieces) if piece != " "])
            pieces[at] = rng.choice([*WORDS, *rng.choices(pieces, k=8)])
        return "".join(pieces).encode()
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(len(data), rng.choice([32, 128, len(data)])))
        new = rng.choice([rng.randbytes(1), rng.choice(NUMBERS), b"\xff" * 40])
        data[at : at + len(new)] = new
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.2 else data)


def read_message(file):
    message = SimpleNamespace(format=file.stem.replace("_", "; "), data=np.frombuffer(file.read_bytes(), np.uint8))
    bag = SimpleNamespace(message=lambda *_: message)
    bag_image(bag, "/depth", 0, 0, size_of(message, file), as_color=False).read()


def targets(folder):
    """Each file, what it holds when it is sound, and what reads it."""
    frames = room_frames(2, intrinsics=(12, 12, 7.5, 5.5), size=(16, 12))
    poses, scan = np.array([frame.camera.world_from_camera for frame in frames]), write_folder(frames, folder / "scan")
    rows, array = [tum_line(index, pose, ",") for index, pose in enumerate(poses)], io.BytesIO()
    np.save(array, poses)
    of_poses = {
        "named.csv": "\n".join(["time[s],x_m,y_m,z_m,qx,qy,qz,qw,image", *(f"{r},rgb_{r[0]}.png" for r in rows)]),
        "angles.txt": "# id x y z roll pitch yaw\n0 1 2 3 0.1 0.2 0.3\n1 1 2 4 0.1 0.2 0.4",
        "own.txt": "\n".join(["# depthcast trajectory 1", "# timestamp tx ty tz qx qy qz qw", *rows]),
        "stacked.txt": "\n".join(matrix_lines(poses.reshape(-1, 4))),
        "array.json": str(poses.tolist()),
        "array.npy": array.getvalue(),
    }
    of_lenses = {
        "named.txt": "[depth]\nfx=12 fy=12\ncx=7.5 cy=5.5\nwidth 16\nheight 12\nk1: 0.1\nmodel=fisheye\nscale 1000",
        "table.csv": "fx,fy,cx,cy,k1\n12,12,7.5,5.5,-0.2",
        "lens.json": '{"camera": {"K": [[12, 0, 7.5], [0, 12, 5.5], [0, 0, 1]], "D": [0.1, 0, 0, 0], "size":[16,12]}}',
        "lens.yaml": "camera_matrix:\n  data: [12, 0, 7.5, 0, 12, 5.5, 0, 0, 1]\nimage_width: 16\nimage_height: 12",
    }
    depth, header = np.tril(as_units(frames[0].depth), 8), struct.pack("<iff", 0, 5e4, -999)
    messages = {
        "16UC1_compressedDepth rvl.message": header + struct.pack("<II", 16, 12) + rvl(depth),
        "32FC1_compressedDepth rvl.message": header + struct.pack("<II", 16, 12) + rvl(depth),
        "32FC1_compressedDepth png.message": header + cv2.imencode(".png", depth)[1].tobytes(),
    }
    for name, content in of_poses.items():
        yield folder / name, content, lambda file: dc.load(scan, trajectory=file)[0]
    for name, content in of_lenses.items():
        yield folder / name, content, lambda file: dc.load(scan, intrinsics=file)[0]
    for name, content in messages.items():
        yield folder / name, content, read_message
    for suffix in ("bin", "txt"):
        model = write_folder(frames, folder / suffix)
        for name in ("poses.txt", "intrinsics.txt"):
            (model / name).unlink()
        write_colmap(frames, ["rgb_0.png", "rgb_1.png"], model / "sparse", suffix)
        for file in sorted((model / "sparse").iterdir()):
            yield file, file.read_bytes(), lambda file: dc.load(file.parents[1])[0]
    export, K = folder / "export", np.eye(4)
    export.mkdir()
    K[:3, :3] = frames[0].camera.K
    info = [
        f"m_{each.lower()}Width = 16\nm_{each.lower()}Height = 12\nm_calibration{each}Intrinsic = {words(K)}"
        for each in ("Color", "Depth")
    ]
    files = {
        "_info.txt": "\n".join([*info, "m_depthShift = 1000"]).encode(),
        "frame-0.pose.txt": "\n".join(matrix_lines(poses[0])).encode(),
        "frame-0.depth.pgm": b"P5\n16 12\n65535\n" + depth.astype(">u2").tobytes(),
    }
    for name, content in files.items():
        (export / name).write_bytes(content)
        yield export / name, content, lambda _: dc.load(export)[0]


def out_of_time(*_):
    raise SystemExit(f"A file took over {CPU_S_A_FILE} s.")


def main(folder, rounds="40", seed="0"):
    found = [
        (file, sound.encode() if isinstance(sound, str) else sound, read) for file, sound, read in targets(Path(folder))
    ]
    for file, sound, read in found:
        file.write_bytes(sound)
        read(file)
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + MORE_MEMORY,) * 2)
    signal.signal(signal.SIGVTALRM, out_of_time)
    warnings.simplefilter("error", RuntimeWarning)
    rng, outcomes = random.Random(seed), Counter()
    for file, sound, read in found:
        for _ in range(int(rounds)):
            file.write_bytes(damaged(sound, rng))
            signal.setitimer(signal.ITIMER_VIRTUAL, CPU_S_A_FILE)
            try:
                read(file)
                outcomes["read"] += 1
            except dc.DepthcastError as error:
                if isinstance(error.__context__, MemoryError):
                    raise
                outcomes["refused"] += 1
        file.write_bytes(sound)
    print(f"{outcomes['read']} read, {outcomes['refused']} refused")


if __name__ == "__main__":
    main(*sys.argv[1:])
