"""Long captures: what opening and a first prediction cost, and how good the frames chosen are.

    python benchmarks/long_capture.py [CAPTURE ...] [--method auto] [--runs 5] [--skip-timing]

Timing uses generated captures of 500 and 5,000 frames, each run in a new process. The larger must open within 2 s,
and give its first prediction in at most twice the smaller one's time and under 1.5 GB. On each CAPTURE, with the
frames either side of a query barred, the frames chosen must beat as many evenly spaced. Exits with 1 on a miss.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import depthcast as dc

INPUTS = 7
LAP = 125  # frames rendered; a longer capture walks them to and fro, under new file names


def write_captures(root, lengths, size):
    from PIL import Image

    from depthcast.synthetic.capture import GeneratedCapture

    lap = GeneratedCapture(3, min(LAP, *lengths), size, layout="room", sensor="lidar", pace=1)
    for index, frame in enumerate(lap):
        Image.fromarray(frame.color).save(root / f"{index}.jpg")
        Image.fromarray(np.rint(frame.depth * 1000).astype(np.uint16)).save(root / f"{index}.png")
    (fx, _, cx), (_, fy, cy), _ = lap.camera(0).K
    lens = {"w": size[0], "h": size[1], "fl_x": fx, "fl_y": fy, "cx": cx + 0.5, "cy": cy + 0.5}
    for length in lengths:
        folder, frames, rng = root / str(length), [], np.random.default_rng(0)
        folder.mkdir()
        for index in range(length):
            source = len(lap) - 1 - abs(index % (2 * len(lap) - 2) - (len(lap) - 1))
            pose = lap.camera(source).world_from_camera @ np.diag([1.0, -1, -1, 1])
            pose[:3, 3] += rng.normal(0, 0.001, 3)  # no two poses are the same
            files = {"file_path": f"{index:05d}.jpg", "depth_file_path": f"{index:05d}.png"}
            for name in files.values():
                (folder / name).hardlink_to(root / f"{source}{Path(name).suffix}")
            frames.append(lens | files | {"transform_matrix": pose.tolist()})
        (folder / "transforms.json").write_text(json.dumps({"frames": frames}))


def first_prediction(folder, method):
    """From a process that has imported nothing of depthcast's maths, so the imports are counted."""
    start = time.perf_counter()
    capture = dc.load(folder)
    opened = time.perf_counter()
    from depthcast.captures.choose import plan_path
    from depthcast.support.costs import peak_memory_mb

    read = set()
    capture.on_read = read.add
    camera = capture.camera(60 % len(capture))
    [(inputs, _)] = plan_path(capture, [camera], INPUTS)
    dc.fit([capture[index] for index in inputs], method=method).predict(camera)
    return opened - start, time.perf_counter() - start, peak_memory_mb(), len(read)


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(*arguments).result()


def timing(options):
    with tempfile.TemporaryDirectory() as name:
        # In a process of its own, because a child starts with its parent's peak memory.
        in_new_process(write_captures, Path(name), options.frames, (256, 192))
        folders = [Path(name) / str(length) for length in options.frames]
        in_new_process(first_prediction, folders[0], options.method)  # compiles the kernels, if need be
        runs = [[in_new_process(first_prediction, f, options.method) for f in folders] for _ in range(options.runs)]
    short, long = np.median(runs, axis=0)
    print(f"{'frames':>8}{'open, s':>10}{'to first prediction, s':>25}{'peak MB':>10}{'frames read':>13}")
    for length, (open_s, first_s, memory_mb, read) in zip(options.frames, (short, long), strict=True):
        print(f"{length:8}{open_s:10.2f}{first_s:25.2f}{memory_mb:10.0f}{read:13.0f}")
    print(f"The longer capture takes {long[1] / short[1]:.2f} times as long. Medians of {options.runs} runs.\n")
    return long[0] <= 2 and long[1] <= 2 * short[1] and long[2] < 1500


def accuracy(path, options):
    from depthcast.captures.choose import plan_path
    from depthcast.geometry.sampling import evenly

    capture = dc.load(path)
    usable, errors = np.flatnonzero(capture.has_depth), {"chosen": [], "evenly spaced": [], "nearest in time": []}
    for query in evenly(usable, options.queries):
        camera, truth_m = capture.camera(query), capture.depth(query)
        valid, allowed = truth_m > 0, usable[np.abs(usable - query) > options.barred]
        if not valid.any() or not len(allowed):
            continue
        choices = (
            plan_path(capture, [camera], INPUTS, [range(query - options.barred, query + options.barred + 1)])[0][0],
            evenly(allowed, INPUTS),
            sorted(allowed[np.argsort(np.abs(allowed - query), kind="stable")[:INPUTS]]),
        )
        for scores, inputs in zip(errors.values(), choices, strict=True):
            depth_m = dc.fit([capture[index] for index in inputs], method=options.method).predict(camera).depth
            scores.append(float(np.mean(np.abs(depth_m - truth_m)[valid] / truth_m[valid])))
    if not errors["chosen"]:
        sys.exit(f"{path} has no query with frames left to fit. Bar fewer.")
    means = {name: statistics.mean(scores) for name, scores in errors.items()}
    wins = np.less(errors["chosen"], errors["evenly spaced"])
    print(f"{path}, {options.method}, {options.barred} frames barred either side. AbsRel:")
    print("  " + ", ".join(f"{name} {mean:.4f}" for name, mean in means.items()))
    print(f"  The frames chosen beat those evenly spaced on {wins.sum()} of {len(wins)} queries.")
    return means["chosen"] < means["evenly spaced"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("captures", nargs="*", type=Path, metavar="CAPTURE")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--frames", type=int, nargs=2, default=(500, 5000), metavar=("SHORT", "LONG"))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--queries", type=int, default=50)
    parser.add_argument("--barred", type=int, default=10, help="frames either side of a query")
    parser.add_argument("--skip-timing", action="store_true")
    options = parser.parse_args()
    met = [options.skip_timing or timing(options), *(accuracy(path, options) for path in options.captures)]
    print("Every bound holds." if all(met) else "A bound is passed.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
