"""The memory and time of a splat of 2,000 photos of 1920×1440.

    python benchmarks/splat_long.py [--steps 1000 2000 4000] [--command]

It writes ten laps of a generated room, with the photos enlarged from 480×360, and trains in a process for each row.
--command adds a row for all of `depthcast export --splats`, with its default steps and the stored poses.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import depthcast as dc
from depthcast.geometry.camera import resized_camera
from depthcast.geometry.rigid import OPENCV_FROM_OPENGL
from depthcast.geometry.view import resized_depth
from depthcast.splat.training.train import Training
from depthcast.synthetic.capture import GeneratedCapture

PHOTOS, LAPS, SIZE = 2000, 10, (1920, 1440)


def write_capture(folder):
    capture, frames = GeneratedCapture(3, PHOTOS // LAPS, (480, 360), layout="room", sensor="exact", pace=1), []
    for index, frame in enumerate(capture):
        cv2.imwrite(str(folder / f"{index:04}.jpg"), cv2.resize(frame.color[..., ::-1], SIZE))
        cv2.imwrite(str(folder / f"{index:04}.png"), np.uint16(1000 * resized_depth(frame.depth, (192, 256))))
    for index in range(PHOTOS):
        camera = resized_camera(capture.camera(index % len(capture)), *SIZE)
        for suffix in ("jpg", "png") if index >= len(capture) else ():
            os.link(folder / f"{index % len(capture):04}.{suffix}", folder / f"{index:04}.{suffix}")
        pose = (camera.world_from_camera @ OPENCV_FROM_OPENGL).tolist()
        frames.append({"file_path": f"{index:04}.jpg", "depth_file_path": f"{index:04}.png", "transform_matrix": pose})
    (fx, _, cx), (_, fy, cy), _ = camera.K
    lens = {"fl_x": fx, "fl_y": fy, "cx": cx + 0.5, "cy": cy + 0.5, "w": SIZE[0], "h": SIZE[1]}
    (folder / "transforms.json").write_text(json.dumps(lens | {"frames": frames}))


def train(folder, steps):
    capture, start = dc.load(folder), time.perf_counter()
    training = Training(capture, steps)
    seeded, cpu_s = time.perf_counter(), time.process_time()
    count = len(training.run())
    step_ms, cpu_ms = 1000 * (time.perf_counter() - seeded) / steps, 1000 * (time.process_time() - cpu_s) / steps
    print(
        f"{steps} steps on {len(training.album)} photos, {count:,} Gaussians: {seeded - start:.0f} s to seed,", end=" "
    )
    print(f"{step_ms:.1f} ms a step ({cpu_ms:.1f} of CPU)", flush=True)


def measured(*command):
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, command)]).pid, 0)
    peak_gb = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    print(f"  {time.perf_counter() - start:.0f} s and {peak_gb:.2f} GB in all{', FAILED' * bool(status)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, nargs="*", default=[1000, 2000, 4000])
    parser.add_argument("--command", action="store_true")
    parser.add_argument("--row", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.row:
        train(options.row, *options.steps)
        return
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch) / "capture").mkdir()
        write_capture(folder)
        for steps in options.steps:
            measured(__file__, "--row", folder, "--steps", steps)
        if options.command:
            measured("-m", "depthcast", "export", folder, "--splats", folder.with_name("a.spz"), "--poses", "stored")


if __name__ == "__main__":
    main()
