"""Stream one lap of a generated ring of rooms with no poses: does the loop close live, and at what cost?

    python benchmarks/long_loop.py [--frames 5000] [--width 128] [--sensor structured-light] [--keep FOLDER]

The ring has a room for each 250 frames. It is written as a folder, which a new process feeds to `depthcast.stream` as
fast as that takes it. Exits with 1 if the loop stays open, a call takes over half a second, or memory passes 2 GB.
With under 1,000 frames, the lap ends before its loop can take effect.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from depthcast import Camera
from depthcast.geometry.rigid import invert_pose, pose_of
from depthcast.synthetic import furniture
from depthcast.synthetic.furniture import part, placed, random_paint
from depthcast.synthetic.sensors import SENSORS, Sensor
from depthcast.synthetic.solids import BOX, World

FRAMES_A_ROOM, ROOM_M, HALF_WIDTH_M, HEIGHT_M = 250, 5.0, 2.0, 2.6
LAPS = 1.03
LEVEL = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])  # a camera that looks along +x
TIMED = """
import resource, sys, time, numpy, depthcast
capture = depthcast.load(sys.argv[1], trajectory=sys.argv[2])
for frames in (capture[:40], capture):  # the first run compiles
    scene, answers, seconds = depthcast.stream(poses="tracked"), [], []
    for frame in frames:
        start = time.perf_counter()
        camera = scene.add(frame)
        seconds.append(time.perf_counter() - start)
        answers.append(numpy.full((4, 4), numpy.nan) if camera is None else camera.world_from_camera)
path = scene.trajectory()
numpy.savez(
    sys.argv[3], poses=[path.get(name, numpy.full((4, 4), numpy.nan)) for name in capture.names], answers=answers,
    seconds=seconds,
    peak_mb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
)
"""


def room(rng, radius_m, span_rad):
    """Solids about the x axis of the ring: two side walls with furniture, and a partition with a doorway."""
    wall, solids = random_paint(rng, 0.25, may_absorb=False), []
    for side in (-1, 1):
        edge_m = radius_m + side * HALF_WIDTH_M
        length_m = 2 * edge_m * np.tan(span_rad / 2)
        solids.append(part(BOX, (edge_m + side * 0.1, 0, HEIGHT_M / 2), (0.2, length_m, HEIGHT_M), wall))
        for _ in range(3):
            piece = furniture.AGAINST_WALLS[rng.integers(len(furniture.AGAINST_WALLS))](rng)
            solids += placed(piece, (edge_m - side * 0.2, rng.uniform(-0.3, 0.3) * length_m, 0), -side * np.pi / 2)
            centre_m = (edge_m, rng.uniform(-0.4, 0.4) * length_m, rng.uniform(1.2, 2))
            solids.append(part(BOX, centre_m, (0.1, *rng.uniform(0.3, 0.9, 2)), random_paint(rng)))
        jamb = part(BOX, (radius_m + side * 2.2, 0, HEIGHT_M / 2), (3, 0.15, HEIGHT_M), wall)
        solids += placed([jamb], (0, 0, 0), span_rad / 2)
    return solids


def write_lap(folder, frames, width, sensor_name):
    """Returns the true poses."""
    rng, rooms = np.random.default_rng(0), max(round(frames / FRAMES_A_ROOM), 4)
    radius_m, span_rad = rooms * ROOM_M / (2 * np.pi), 2 * np.pi / rooms
    solids = [placed(room(rng, radius_m, span_rad), (0, 0, 0), index * span_rad) for index in range(rooms)]
    slabs = [
        part(BOX, (0, 0, z), (4 * radius_m, 4 * radius_m, 0.2), random_paint(rng, 0.3, False)) for z in (-0.1, 2.7)
    ]
    worlds = [
        World(slabs + [s for near in range(-1, 3) for s in solids[(index + near) % rooms]], np.array([0, 0, 2.0]))
        for index in range(rooms)
    ]
    angles = np.linspace(0, 2 * np.pi * LAPS, frames)
    sway = np.sin(rooms * angles[:, None] * (1, 2, 3) + (0, 1, 2))
    turns = np.c_[angles + np.pi / 2 + 0.6 * sway[:, 0], 0.25 + 0.12 * sway[:, 1], 0.04 * sway[:, 2]]
    positions_m = np.c_[radius_m * np.cos(angles), radius_m * np.sin(angles), 1.4 + 0.08 * sway[:, 2]]
    poses = pose_of(Rotation.from_euler("ZYX", turns).as_matrix() @ LEVEL, positions_m)
    if (folder / "intrinsics.txt").exists():
        return poses

    height, sensor = width * 3 // 4, Sensor(sensor_name, 0)
    K = np.array([[0.75 * width, 0, (width - 1) / 2], [0, 0.75 * width, (height - 1) / 2], [0, 0, 1]])
    for name in ("color", "depth"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for index, pose in enumerate(poses):
        world = worlds[round(angles[index] / span_rad) % rooms]
        sight = world.look(Camera(K=K, world_from_camera=pose, width=width, height=height))
        depth_m, _ = sensor.measure(sight, K[0, 0], index, rng)
        color = 255 * sight.color[..., ::-1] * rng.normal(1, 0.02) + rng.normal(0, 2, sight.color.shape)
        cv2.imwrite(str(folder / f"color/{index:05d}.png"), color.clip(0, 255).astype(np.uint8))
        cv2.imwrite(str(folder / f"depth/{index:05d}.png"), np.rint(1000 * depth_m).astype(np.uint16))
    np.savetxt(folder / "intrinsics.txt", K)
    return poses


def measure(root, frames, width, sensor):
    folder = root / f"{frames}-{width}-{sensor}"
    truth = write_lap(folder, frames, width, sensor)
    unposed = root / "unposed.txt"
    unposed.write_text("".join(f"{index} 0 0 0 0 0 0 1\n" for index in range(frames)))
    subprocess.run([sys.executable, "-c", TIMED, folder, unposed, root / "result.npz"], check=True)
    result, again = np.load(root / "result.npz"), round((frames - 1) / LAPS)
    posed = np.isfinite(result["poses"][:, 0, 0])

    def gap_m(poses, at):
        """The error in where the camera is, as seen from where it began."""
        return np.linalg.norm((invert_pose(poses[0]) @ poses[at] - invert_pose(truth[0]) @ truth[at])[:3, 3])

    ours, true = (poses[posed, :3, 3] - poses[posed, :3, 3].mean(0) for poses in (result["poses"], truth))
    ate_m = Rotation.align_vectors(true, ours)[1] / np.sqrt(posed.sum())
    seconds, peak_mb, closed_m = result["seconds"], float(result["peak_mb"]), gap_m(result["poses"], again)
    print(
        f"{frames:,} frames: {posed.mean():.1%} posed, ATE {100 * ate_m:.1f} cm; the loop's gap is "
        f"{100 * gap_m(result['answers'], again - FRAMES_A_ROOM):.1f} cm a room before its end, and "
        f"{100 * closed_m:.1f} cm once closed; a call takes {1000 * np.median(seconds):.1f} ms, and "
        f"{1000 * seconds.max():.0f} ms at most; {peak_mb:.0f} MB"
    )
    return closed_m < 0.05 and seconds.max() <= 0.5 and peak_mb < 2000


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=5000)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--sensor", choices=SENSORS, default="structured-light")
    parser.add_argument("--keep", type=Path, help="Keep the generated captures here, and use those it holds.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if measure(args.keep or Path(scratch), args.frames, args.width, args.sensor) else 1)


if __name__ == "__main__":
    main()
