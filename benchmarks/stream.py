"""Scenes of any length: `add` on a live stream, a fit of 10,000 frames, and a million points of `occupancy`.

    python benchmarks/stream.py [add] [fit] [space] [--frames 10000] [--adds 600]

The frames are a generated room's, rendered once and walked to and fro with fresh noise. Each lap lies elsewhere in
the world, so the scene never stops growing, as in a large building. Making the frames is left out of the times.
Each row runs in a new process. Exits with 1 if `add` falls behind 30 Hz at 256×192 or 10 Hz at 640×480, if the fit
passes 2 GB or slows as it goes, if its queries take over twice those of 7 frames, or if the points take over 1 s.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import psutil

import depthcast as dc
from depthcast.geometry.camera import world_points
from depthcast.support.costs import peak_memory_mb
from depthcast.synthetic.capture import GeneratedCapture

LAP = 100
RATES_HZ = {(256, 192): 30, (640, 480): 10}


class Walk:
    def __init__(self, size, frames_a_room=None):
        self.lap = GeneratedCapture(3, LAP, size, layout="room", sensor="lidar", pace=0.4, drift=0.3)[:]
        self.frames_a_room, self.spent_s = frames_a_room, 0.0
        self.noise = np.random.default_rng(0).normal(1, 0.002, (13, *size[::-1])).astype(np.float32)

    def __getitem__(self, index):
        start, frame = time.perf_counter(), self.lap[LAP - 1 - abs(index % (2 * LAP - 2) - (LAP - 1))]
        pose = frame.camera.world_from_camera.copy()
        pose[0, 3] += 20 * (index // self.frames_a_room if self.frames_a_room else 0) + 1e-7 * index
        camera, depth_m = replace(frame.camera, world_from_camera=pose), frame.depth * self.noise[index % 13]
        frame = replace(frame, camera=camera, depth=depth_m, name=str(index))
        self.spent_s += time.perf_counter() - start
        return frame


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def warm_up(walk):
    scene = dc.fit(walk[index] for index in range(40))
    scene.occupancy([(0, 0, 0)])
    scene.predict(walk[0].camera)


def add(size, count):
    """In one room, with a prediction after every tenth frame."""
    warm_up(walk := Walk(size))
    scene, adds_s, predicts_s, memory_mb = dc.fit([walk[0]]), [], [], []
    for index in range(1, count + 1):
        adds_s.append(seconds(scene.add, frame := walk[index]))
        if index % 10 == 0:
            predicts_s.append(seconds(scene.predict, frame.camera))
            memory_mb.append(psutil.Process().memory_info().rss / 2**20)
    _, middle_mb, late_mb = (max(part) for part in np.array_split(memory_mb, 3))
    print(
        f"add, {size[0]}×{size[1]}: {1 / np.mean(adds_s):.0f} a second; {1000 * np.median(adds_s):.1f} ms, or "
        f"{1000 * np.quantile(adds_s, 0.99):.0f} at the 99th centile; predict {1000 * np.median(predicts_s):.0f} ms; "
        f"{middle_mb:.0f} MB in the middle third and {late_mb:.0f} in the last; {len(scene.info['frames'])} keyframes"
    )
    return 1 / np.mean(adds_s) >= RATES_HZ[size] and late_mb < 1.15 * middle_mb


def fit(count):
    warm_up(walk := Walk((256, 192), frames_a_room=2 * LAP - 2))
    marks_s = []

    def frames():
        for index in range(count):
            marks_s.append(time.perf_counter() - walk.spent_s)
            yield walk[index]

    long, short = dc.fit(frames()), dc.fit([walk[index] for index in range(0, 42, 6)])
    halves_ms = [1000 * np.mean(half) for half in np.array_split(np.diff(marks_s), 2)]
    # Each query of the long scene is somewhere new, so nothing that it needs is cached.
    far_s = np.median([seconds(long.predict, walk[index].camera) for index in range(3, count, count // 20 + 1)])
    near_s = np.median([seconds(short.predict, walk[index].camera) for index in range(3, 42, 2)])
    print(
        f"fit, {count:,} frames: {marks_s[-1] - marks_s[0]:.0f} s; {halves_ms[0]:.1f} ms a frame in the first half and "
        f"{halves_ms[1]:.1f} in the second; {len(long.info['frames'])} keyframes; peak {peak_memory_mb():.0f} MB; "
        f"a query {1000 * far_s:.0f} ms, which is {far_s / near_s:.2f} times that of 7 frames"
    )
    return peak_memory_mb() < 2000 and halves_ms[1] < 1.5 * halves_ms[0] and far_s <= 2 * near_s


def space():
    """Points from a third of the way to the surfaces to just behind them."""
    warm_up(walk := Walk((256, 192)))
    rng, seen = np.random.default_rng(0), walk.lap[::5]
    shares = rng.uniform(0.3, 1.2, (len(seen), 192, 256))
    points_m = np.concatenate(
        [world_points(f.camera, f.depth * share).reshape(-1, 3) for f, share in zip(seen, shares, strict=True)]
    )
    points_m = rng.permutation(np.resize(points_m, (10**6, 3)))
    times_s = []
    for frames in (walk.lap[::15], walk.lap):
        scene = dc.fit(frames)
        times_s += (row := [seconds(scene.occupancy, points_m, radius_m) for radius_m in (0, 0.05, 0.3)])
        print(f"a million points, {len(frames)} frames, radius 0, 0.05 and 0.3 m:", *(f"{t:.2f} s" for t in row))
    return max(times_s) < 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["add", "fit", "space"])
    parser.add_argument("--frames", type=int, default=10_000)
    parser.add_argument("--adds", type=int, default=600)
    options = parser.parse_args()
    rows = {
        "add": [(add, size, options.adds) for size in RATES_HZ],
        "fit": [(fit, options.frames)],
        "space": [(space,)],
    }
    met = []
    for row in (row for part in options.parts for row in rows[part]):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            met.append(pool.submit(*row).result())
    print("Every bound holds." if all(met) else "A bound is passed.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
