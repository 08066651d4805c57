"""How long a capture of 5,000 frames takes to open, in each layout.

    python benchmarks/open_layouts.py [LAYOUT ...] [--frames 5000] [--runs 3]

Each run is a new process, and its time includes importing the readers. Images are 64×48, which matters only to the
bags: they are read through once, so their time grows with their size on disk. Exits with 1 if a layout takes over 2 s.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from layouts.common import opengl_pose
from layouts.data_sets import write_hypersim
from layouts.room import room_frames
from layouts.samples import SAMPLES

LIMIT_S = 2
TIMED = """
import sys, time, depthcast
start = time.perf_counter()
capture = depthcast.load(sys.argv[1])
print(len(capture.poses), time.perf_counter() - start)
"""


def write(name, folder, count):
    _, writer, cameras = SAMPLES.get(name, (None, None, {}))
    lap = room_frames(**cameras)
    frames = [replace(lap[index % len(lap)], timestamp=100 + index / 10) for index in range(count)]
    if writer is not None:
        return writer(frames, folder)
    poses = np.array([opengl_pose(frame.camera) for frame in frames])
    depths, colors = [frame.depth for frame in frames], [frame.color for frame in frames]
    return write_hypersim(folder, poses, depths, colors, np.diag([0.6, 0.45, -1]), range(count))


def seconds_to_open(path, count):
    result = subprocess.run([sys.executable, "-c", TIMED, str(path)], stdout=subprocess.PIPE, text=True, check=True)
    frames, seconds = result.stdout.split()
    if int(frames) != count:
        sys.exit(f"{path} gave {frames} frames, not {count}")
    return float(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("layouts", nargs="*", default=[*SAMPLES, "hypersim"])
    parser.add_argument("--frames", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.layouts) - {*SAMPLES, "hypersim"}:
        parser.error(f"unknown layouts: {', '.join(unknown)}")
    print(f"| layout | seconds to open {arguments.frames:,} frames |\n|---|---|")
    slowest = 0
    for name in arguments.layouts:
        with tempfile.TemporaryDirectory() as folder:
            path = write(name, Path(folder), arguments.frames)
            seconds = statistics.median(seconds_to_open(path, arguments.frames) for _ in range(arguments.runs))
        print(f"| {name} | {seconds:.2f} |", flush=True)
        slowest = max(slowest, seconds)
    sys.exit(slowest > LIMIT_S)


if __name__ == "__main__":
    main()
