"""How long `depthcast check` takes on a long capture, sound and misread, each in a new process.

    python benchmarks/check_speed.py [--frames 5000] [--size 640x480]

Exits with 1 if either takes 10 s or more, or gets the wrong verdict.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from depthcast.geometry.rigid import values_of_pose
from depthcast.synthetic.capture import GeneratedCapture

LIMIT_S = 10
LAP = 60  # frames rendered; the capture walks them to and fro, under new file names
CASES = {
    "sound": ([], "passed"),
    "wrong axes and scale": (["--axes", "ned", "--pose-scale", "3"], "failed"),
}


def write(folder, count, size):
    lap = GeneratedCapture(3, LAP, size, layout="room", sensor="structured-light", pace=1, drift=1)
    for stream in ("depth", "color", "lap"):
        (folder / stream).mkdir()
    for index, frame in enumerate(lap):
        Image.fromarray(frame.color).save(folder / f"lap/{index}.jpg")
        Image.fromarray(np.rint(frame.depth * 1000).astype(np.uint16)).save(folder / f"lap/{index}.png")
    sources = LAP - 1 - np.abs(np.arange(count) % (2 * LAP - 2) - (LAP - 1))
    times_s = 100 + np.arange(count) / 10
    for time_s, source in zip(times_s, sources, strict=True):
        (folder / f"depth/{time_s:.3f}.png").hardlink_to(folder / f"lap/{source}.png")
        (folder / f"color/{time_s:.3f}.jpg").hardlink_to(folder / f"lap/{source}.jpg")
    values = values_of_pose(np.stack([lap.camera(index).world_from_camera for index in range(LAP)]))[sources]
    values[:, :3] += np.random.default_rng(0).normal(0, 0.001, (count, 3))  # no two poses are the same
    np.savetxt(folder / "poses.txt", np.c_[times_s, values], "%.6f")
    np.savetxt(folder / "intrinsics.txt", lap.camera(0).K)


def timed(folder, flags):
    start = time.perf_counter()
    command = [sys.executable, "-m", "depthcast", "check", folder, "--json", *flags]
    report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    return time.perf_counter() - start, report


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=5000)
    parser.add_argument("--size", default="640x480")
    options = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), options.frames, tuple(map(int, options.size.split("x"))))
        timed(folder, [])  # fills the kernel cache
        for name, (flags, verdict) in CASES.items():
            seconds, report = timed(folder, flags)
            cure = " ".join(report["cure"]["flags"]) if report["cure"] else "none"
            print(f"{options.frames:,} frames, {name}: {seconds:.1f} s; {report['verdict']}; cure: {cure}")
            missed |= seconds >= LIMIT_S or report["verdict"] != verdict
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
