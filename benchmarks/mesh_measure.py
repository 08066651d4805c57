"""How often a distance's 90% interval holds the true length, on generated rooms with each sensor.

python benchmarks/mesh_measure.py [--rooms 8] [--first-seed 300]

Each end is a random pixel of a random frame: where its ray meets the mesh, against the point that it really shows.
Odd rooms have their poses refined, as `export` does. The interval was fitted on seeds under 100.
"""

import argparse
from collections.abc import Iterator

import numpy as np

import depthcast as dc
from depthcast.captures.generated import generated_capture
from depthcast.captures.reposing import reposed
from depthcast.geometry.camera import world_points
from depthcast.mapping.mesh import Mesh
from depthcast.synthetic.capture import GeneratedCapture
from depthcast.synthetic.sensors import SENSORS
from depthcast.texture.raster import Triangles, rasterised

PAIRS, FRAMES_SHOWN = 60, 6


def trials(seed: int, sensor: str) -> Iterator[tuple[Mesh, np.ndarray, float]]:
    """The room's mesh, two points on it, and their true distance."""
    rng = np.random.default_rng(seed)
    room = GeneratedCapture(seed, int(rng.integers(10, 28)), (192, 144), sensor=sensor)
    frames = reposed(generated_capture(room), "refined") if seed % 2 else room
    mesh = dc.fit(frames, "reproject").mesh()
    triangles, shown = Triangles.of(mesh.vertices, mesh.faces), []
    for index in rng.choice(len(frames), FRAMES_SHOWN, replace=False):
        camera, true_camera = frames.camera(index), room._camera(room._true_poses[index])
        inverse = rasterised(triangles.projected(camera, slice(None)), camera.width, camera.height)[1]
        met_m = world_points(camera, 1 / np.maximum(inverse, 1e-9))
        shown.append(np.stack([met_m, world_points(true_camera, room.truth(true_camera).depth)], 2)[inverse > 0])
    for ends in rng.choice(np.concatenate(shown), (PAIRS, 2)):
        yield mesh, ends[:, 0], float(np.linalg.norm(ends[0, 1] - ends[1, 1]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=300)
    args = parser.parse_args()
    print("sensor            held  median length  error  half-width")
    for number, sensor in enumerate(SENSORS):
        seeds = args.first_seed + number * args.rooms + np.arange(args.rooms)
        rows = [
            (*mesh.measure(*ends), true_m) for seed in seeds.tolist() for mesh, ends, true_m in trials(seed, sensor)
        ]
        metres, low, high, true_m = np.array(rows).T
        held = np.mean((low <= true_m) & (true_m <= high))
        length_m, error_m, reach_m = np.median([true_m, abs(metres - true_m), high - metres], axis=1)
        print(f"{sensor:16} {held:5.0%} {length_m:10.1f} m {100 * error_m:5.2f} cm {100 * reach_m:6.2f} cm")
