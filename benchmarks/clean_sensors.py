"""`scene.clean` on generated sensors, against exact truth: the middle frame of 7, with a photo three times as wide.

    python benchmarks/clean_sensors.py

Prints a Markdown table. The figures are of the pixels that the sensor measured, in three rooms each.
"""

from dataclasses import replace

import numpy as np

import depthcast
from depthcast.geometry.camera import resized_camera
from depthcast.synthetic.capture import SENSORS, GeneratedCapture


def scores(sensor: str, seed: int) -> list[float]:
    capture = GeneratedCapture(seed, 7, (160, 120), sensor=sensor, pace=1)
    # The exact sensor walks the same path, and reports its true poses.
    true_camera = GeneratedCapture(seed, 7, (160, 120), sensor="exact", pace=1).camera(3)
    truth = capture.truth(resized_camera(true_camera, 480, 360))
    frame = replace(capture[3], color=np.rint(255 * truth.color).astype(np.uint8))
    sensed_m = np.kron(frame.depth, np.ones((3, 3)))
    measured = (sensed_m > 0) & (truth.depth > 0)
    truth_m = truth.depth[measured]
    row = [np.abs(sensed_m[measured] / truth_m - 1).mean()]
    for scene in (depthcast.fit(capture), depthcast.fit([frame])):
        clean = scene.clean(frame)
        low_m, high_m = (bound[measured] for bound in clean.interval(0.9))
        row += [np.abs(clean.depth[measured] / truth_m - 1).mean(), clean.uncertainty[measured].mean()]
        row.append(np.mean((low_m <= truth_m) & (truth_m <= high_m)))
    return row


if __name__ == "__main__":
    print("| sensor | AbsRel as sensed | cleaned | claimed | cover90 | cleaned alone | claimed | cover90 |")
    print("|---" * 8 + "|")
    for name in SENSORS[1:]:
        means = np.mean([scores(name, seed) for seed in range(3)], 0)
        print(f"| {name} |", " | ".join(f"{value:.4f}" for value in means), "|", flush=True)
