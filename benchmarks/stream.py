"""Scenes of any length: a stream through 40 rooms, `add` and `predict` in one, and a million points of `occupancy`.

    python benchmarks/stream.py [rooms] [add] [space] [--rooms 40] [--adds 600]

The frames are a generated room's, rendered once and walked with fresh noise. Each lap of `rooms` lies elsewhere in the
world, as in a large building. Making the frames is left out of the times. Each row runs in a new process.
Exits with 1 if the rooms pass 1 GB or a frame in the last four costs over 1.5 times one in the first four, or if `add`
falls behind 30 Hz at 256×192 or 10 Hz at 640×480.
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
        self.frames_a_room = frames_a_room
        self.noise = np.random.default_rng(0).normal(1, 0.002, (13, *size[::-1])).astype(np.float32)

    def __getitem__(self, index):
        frame = self.lap[LAP - 1 - abs(index % (2 * LAP - 2) - (LAP - 1))]
        pose = frame.camera.world_from_camera.copy()
        row, column = divmod(index // self.frames_a_room if self.frames_a_room else 0, 7)
        pose[:2, 3] += 12 * column + 1e-7 * index, 12 * row
        camera, depth_m = replace(frame.camera, world_from_camera=pose), frame.depth * self.noise[index % 13]
        return replace(frame, camera=camera, depth=depth_m, name=str(index))


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def warm_up(walk):
    scene = dc.fit(walk[index] for index in range(40))
    scene.occupancy([(0, 0, 0)], 0.1)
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


def rooms(count):
    warm_up(walk := Walk((256, 192), frames_a_room=LAP))
    scene, around_m, times_s = dc.stream(), np.random.default_rng(0).uniform(-1.5, 1.5, (1000, 3)), []
    for index in range(count * LAP):
        frame = walk[index]
        near_m = frame.camera.world_from_camera[:3, 3] + around_m
        times_s.append(seconds(scene.add, frame) + seconds(scene.distance, near_m))
    first_ms, last_ms, peak_mb = (
        1000 * np.mean(times_s[: 4 * LAP]),
        1000 * np.mean(times_s[-4 * LAP :]),
        peak_memory_mb(),
    )
    print(
        f"{count} rooms: {first_ms:.1f} ms a frame in the first four and {last_ms:.1f} in the last; the slowest "
        f"{1000 * max(times_s):.0f} ms; peak {peak_mb:.0f} MB; a floor map {seconds(scene.floor_map):.1f} s"
    )
    return peak_mb < 1024 and last_ms < 1.5 * first_ms


def space():
    """Points from a third of the way to the surfaces to just behind them."""
    warm_up(walk := Walk((256, 192)))
    rng, seen = np.random.default_rng(0), walk.lap[::5]
    shares = rng.uniform(0.3, 1.2, (len(seen), 192, 256))
    points_m = np.concatenate(
        [world_points(f.camera, f.depth * share).reshape(-1, 3) for f, share in zip(seen, shares, strict=True)]
    )
    points_m = rng.permutation(np.resize(points_m, (10**6, 3)))
    for frames in (walk.lap[::15], walk.lap):
        scene = dc.fit(frames)
        row = [seconds(scene.occupancy, points_m, radius_m) for radius_m in (0, 0.05, 0.3)]
        print(f"a million points, {len(frames)} frames, radius 0, 0.05 and 0.3 m:", *(f"{t:.2f} s" for t in row))
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["rooms", "add", "space"])
    parser.add_argument("--rooms", type=int, default=40)
    parser.add_argument("--adds", type=int, default=600)
    options = parser.parse_args()
    rows = {
        "add": [(add, size, options.adds) for size in RATES_HZ],
        "rooms": [(rooms, options.rooms)],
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
