"""Core B's time and memory on the CPU: by threads, by SH degree, at ten times the pixels, and for Scene.add.

    python benchmarks/ttt.py [CAPTURE]

Each row is a process of its own, which fits frames 0, 1, 2, 5, 8, 10 and 13 of the capture, or of a generated room at
256×192, and predicts four others. Times drift between runs, so compare the rows of one run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter

import depthcast as dc
from depthcast.splat.cpu import blend, project
from depthcast.support.costs import peak_memory_mb
from depthcast.support.threads import thread_count
from depthcast.synthetic.capture import GeneratedCapture

INPUTS, QUERIES = (0, 1, 2, 5, 8, 10, 13), (4, 9, 14, 15)
KERNELS = ((project, "project_and_bin"), (blend, "blend_tiles"), (project, "gather_gradients"), (project, "adam_step"))
# The last two rows take few steps, since a step's cost is what they compare.
ROWS = {
    "all cores": {},
    "one thread": {"threads": 1},
    "SH degree 2": {"sh_degree": 2},
    "10 steps": {"steps": 10},
    "10 steps, 10× the pixels": {"steps": 10, "zoom": 10**0.5},
}


def time_kernels(seconds):
    def timed(name, function):
        def call(*arguments):
            start = time.thread_time()
            result = function(*arguments)
            seconds[name] += time.thread_time() - start
            return result

        return call

    for module, name in KERNELS:
        setattr(module, name, timed(name, getattr(module, name)))


def episode(path, threads=None, zoom=1, **settings):
    os.environ["DEPTHCAST_THREADS"] = str(threads or thread_count())
    capture = dc.load(path) if path else GeneratedCapture(3, 17, layout="room", sensor="lidar", pace=1)
    frames, cameras = [capture[index] for index in INPUTS], [capture[index].camera for index in QUERIES]
    start = time.perf_counter()
    dc.fit(frames[:1], "core-b", steps=1, resolution=(32, 24)).predict(cameras[0])
    warm_up_s, idle_mb, kernels = time.perf_counter() - start, peak_memory_mb(), Counter()
    time_kernels(kernels)
    size = round(zoom * frames[0].camera.width), round(zoom * frames[0].camera.height)
    start = time.perf_counter()
    scene = dc.fit(frames, "core-b", resolution=size, **settings)
    fit_s = time.perf_counter() - start
    for camera in cameras:
        scene.predict(camera)
    row = {"seconds": time.perf_counter() - start, "peak_mb": peak_memory_mb(), "idle_mb": idle_mb}
    row |= {"warm_up_s": warm_up_s, "kernels": {name: value / kernels.total() for name, value in kernels.items()}}
    if not (threads or settings):
        row["add"] = {"core-b": add_share(scene, fit_s, capture[16])}
        dc.fit(frames[:2])
        start = time.perf_counter()
        scene = dc.fit(frames)
        row["add"]["auto"] = add_share(scene, time.perf_counter() - start, capture[16])
    return row


def add_share(scene, fit_s, frame):
    start = time.perf_counter()
    scene.add(frame)
    return (time.perf_counter() - start) / fit_s


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("capture", nargs="?")
    parser.add_argument("--row", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.row:
        print(json.dumps(episode(options.capture, **json.loads(options.row))))
        return

    def run(settings, cache):
        command = [sys.executable, *sys.argv, "--row", json.dumps(settings)]
        environment = os.environ | {"DEPTHCAST_CACHE": cache}
        return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)

    with tempfile.TemporaryDirectory() as cache:
        print(f"compiling: {run({'steps': 1}, cache)['warm_up_s']:.1f} s")
        for name, settings in ROWS.items():
            row = run(settings, cache)
            shares = ", ".join(f"{kernel} {share:.0%}" for kernel, share in row["kernels"].items())
            memory = f"{row['peak_mb']:.0f} MB ({row['idle_mb']:.0f} before the fit)"
            print(f"{name}: {row['seconds']:.1f} s, {memory}; {shares}")
            for method, share in row.get("add", {}).items():
                print(f"  Scene.add with {method}: {share:.2f} of the fit's time", flush=True)
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "depthcast", "--help"], check=True, stdout=subprocess.DEVNULL)
    print(f"--help: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
