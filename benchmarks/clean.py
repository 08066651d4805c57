"""How long `scene.clean` takes on a 1920×1440 photo with 256×192 depth, in a scene of 7 frames.

    python benchmarks/clean.py

The times include the scene's own prediction at that camera.
"""

import time
from dataclasses import replace
from statistics import median

import numpy as np

import depthcast
from depthcast.geometry.camera import resized_camera
from depthcast.support.threads import thread_count
from depthcast.synthetic.capture import GeneratedCapture


def main() -> None:
    capture = GeneratedCapture(3, 7, (256, 192), sensor="lidar", drift=0)
    scene, truth = depthcast.fit(capture), capture.truth(resized_camera(capture.camera(3), 1920, 1440))
    frame = replace(capture[3], color=np.rint(255 * truth.color).astype(np.uint8))
    scene.clean(frame).interval(0.9)  # compiling stays out of the times
    rows = []
    for _ in range(5):
        start, cpu_start = time.perf_counter(), time.process_time()
        clean = scene.clean(frame)
        cleaned, cpu_s = time.perf_counter(), time.process_time() - cpu_start
        low_m, high_m = clean.interval(0.9)
        rows.append((cleaned - start, cpu_s, time.perf_counter() - cleaned))
    clean_s, cpu_s, interval_s = map(median, zip(*rows, strict=True))
    print(f"On {thread_count()} threads, the median of {len(rows)} runs:")
    print(f"  clean          {clean_s:.2f} s ({cpu_s:.2f} s of CPU)")
    print(f"  interval(0.9)  {interval_s:.2f} s")
    print(f"  AbsRel {np.abs(clean.depth / truth.depth - 1).mean():.4f}, claimed {clean.uncertainty.mean():.4f}")
    print(f"  {np.mean((low_m <= truth.depth) & (truth.depth <= high_m)):.1%} of the truth in the interval")


if __name__ == "__main__":
    main()
