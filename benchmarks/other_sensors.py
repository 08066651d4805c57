"""`auto` on generated rooms that no model was trained on, with poor sensors and poor poses.

    python benchmarks/other_sensors.py

Prints a Markdown table. Truth is the sensor's own depth at two frames between the inputs, and two past them.
"""

import numpy as np

import depthcast
from depthcast.synthetic.capture import GeneratedCapture

ROOMS = 6
CASES = {  # the count of inputs, and the capture
    "structured light, noisy": (7, {"sensor": "structured-light", "noise": 2.5}),
    "stereo": (7, {"sensor": "stereo"}),
    "time of flight, poor poses": (7, {"sensor": "time-of-flight", "drift": 3}),
    "a fast phone": (7, {"sensor": "lidar", "pace": 3, "lag": 0.15}),
    "a fast phone, 3 frames": (3, {"sensor": "lidar", "pace": 3, "lag": 0.15}),
}


def sparsification_gap(errors: np.ndarray, order: np.ndarray) -> float:
    return np.mean((errors[order].cumsum() - np.sort(errors).cumsum()) / np.arange(1, len(errors) + 1))


def scores(seed: int, count: int, options: dict) -> list[list[float]]:
    room, rows = GeneratedCapture(seed, 2 * count + 2, **options), []
    scene = depthcast.fit(room[: 2 * count : 2])
    for frame in (room[index] for index in (1, 2 * count - 3, 2 * count - 1, 2 * count + 1)):
        prediction, valid = scene.predict(frame.camera), frame.depth > 0
        low, high = (np.log(bound[valid] / frame.depth[valid]) for bound in prediction.interval(0.9))
        errors, miss = np.abs(prediction.depth[valid] / frame.depth[valid] - 1), low.clip(0) - high.clip(None, 0)
        orders = np.argsort(prediction.uncertainty[valid]), np.random.default_rng(0).permutation(len(errors))
        gaps = [sparsification_gap(errors, order) for order in orders]
        rows.append([errors.mean(), np.mean(miss == 0), np.mean(high - low + 20 * miss), *gaps])
    return rows


if __name__ == "__main__":
    print("| | AbsRel | `cover90` | `score90` | `ause` |\n" + "|---" * 5 + "|")
    for number, (name, case) in enumerate(CASES.items()):
        seeds = range(100 + number * ROOMS, 100 + (number + 1) * ROOMS)
        absrel, cover, score, gap, chance = np.mean([scores(seed, *case) for seed in seeds], (0, 1))
        print(f"| {name} | {absrel:.4f} | {cover:.2f} | {score:.3f} | {gap / chance:.2f} |", flush=True)
