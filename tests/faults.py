"""Generated captures, written as plain folders with faults put in, and how far a fault moves a prediction.

The faults are made here from their definitions, with none of the readers' code.
"""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import depthcast as dc
from depthcast.check.capture import check_capture
from depthcast.synthetic.capture import FRAME_RATE_HZ, GeneratedCapture

MARGIN = 8  # poses before the first frame and after the last, as a tracker that was started first gives
HARMFUL, RESTORED = 0.05, 0.02  # mean relative changes of predicted depth
TURNS = [
    turn
    for order, signs in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
    if np.linalg.det(turn := np.eye(3)[list(order)] * signs) > 0 and np.trace(turn) < 3
]


@dataclass(frozen=True)
class Files:
    """What a capture's files hold."""

    depths: np.ndarray  # (N, H, W) millimetres
    lens: np.ndarray  # fx, fy, cx, cy
    poses: np.ndarray  # (N + 2 MARGIN, 4, 4)
    clock_s: float = 0.0
    w_first: bool = False

    def write(self, folder):
        (Path(folder) / "depth").mkdir(parents=True)
        times_s = 100 + np.arange(len(self.poses)) / FRAME_RATE_HZ
        for time_s, depth in zip(times_s[MARGIN:], self.depths, strict=False):
            np.save(Path(folder) / "depth" / f"{time_s:.3f}.npy", np.rint(depth).astype(np.uint32))
        quaternions = np.roll(Rotation.from_matrix(self.poses[:, :3, :3]).as_quat(), self.w_first, axis=1)
        np.savetxt(Path(folder) / "poses.txt", np.c_[times_s + self.clock_s, self.poses[:, :3, 3], quaternions], "%.9f")
        np.savetxt(Path(folder) / "intrinsics.txt", self.lens[None], "%.6f")
        return Path(folder)


def sound_files(seed, length=24, size=(128, 96), **settings):
    room = GeneratedCapture(seed, length + 2 * MARGIN, size, **settings)
    return Files(
        np.stack([1000 * frame.depth for frame in room[MARGIN:-MARGIN]]),
        room.camera(0).K[(0, 1, 0, 1), (0, 1, 2, 2)],
        np.stack([room.camera(index).world_from_camera for index in range(len(room))]),
    )


def moved(files, rotation, translation=0):
    """The poses of something fixed to the camera."""
    offset = np.eye(4)
    offset[:3, :3], offset[:3, 3] = rotation, translation
    return replace(files, poses=files.poses @ offset)


def stretched(files, factor):
    poses = files.poses.copy()
    poses[:, :3, 3] *= factor
    return replace(files, poses=poses)


def along_rays(files):
    (fx, fy, cx, cy), (rows, columns) = files.lens, np.indices(files.depths.shape[1:])
    return replace(files, depths=files.depths * np.sqrt(1 + ((columns - cx) / fx) ** 2 + ((rows - cy) / fy) ** 2))


def with_code(files, code):
    return replace(files, depths=np.where(files.depths == 0, code, files.depths))


def in_range(files):
    """With no reading past the distance that a tenth of the pixels exceed."""
    return replace(files, depths=np.where(files.depths > np.quantile(files.depths, 0.9), 0, files.depths))


def resized(files, ratio):
    return replace(files, lens=np.r_[files.lens[:2] * ratio, (files.lens[2:] + 0.5) * ratio - 0.5])


def drifted(files, metres, degrees):
    """The error grows steadily from the first frame to the last."""
    shares = np.clip((np.arange(len(files.poses)) - MARGIN) / (len(files.depths) - 1), 0, 1)[:, None]
    poses = files.poses.copy()
    poses[:, :3, :3] = Rotation.from_rotvec(shares * np.radians(degrees) * (0, 0, 1)).as_matrix() @ poses[:, :3, :3]
    poses[:, :3, 3] += shares * metres * np.array([0.6, 0.64, 0.48])
    return replace(files, poses=poses)


def _direction(rng):
    return (vector := rng.normal(size=3)) / np.linalg.norm(vector)


def _mounted(files, rng):
    turn = Rotation.from_rotvec(_direction(rng) * np.radians(rng.uniform(0, 30))).as_matrix()
    return moved(files, turn, _direction(rng) * rng.uniform(0.05, 0.4))


# In the order in which a writer of files would make them.
FAULTS = {
    "mount": _mounted,
    "axes": lambda files, rng: moved(files, TURNS[rng.integers(len(TURNS))]),
    "pose scale": lambda files, rng: stretched(files, rng.choice([1000, 100, 1 / 0.0254, 0.37, 0.6, 1.7, 3])),
    "direction": lambda files, rng: replace(files, poses=np.linalg.inv(files.poses)),
    "quaternion": lambda files, rng: replace(files, w_first=True),
    "clock": lambda files, rng: replace(files, clock_s=rng.choice([-1, 1]) * np.exp(rng.uniform(*np.log([0.02, 0.7])))),
    "ray": lambda files, rng: along_rays(files),
    "depth unit": lambda files, rng: replace(files, depths=files.depths * rng.choice([0.1, 5, 10, 1000])),
    "code": lambda files, rng: with_code(files, rng.choice([1, 9, 20_000, 32_767, 32_768, 10**6, 4 * 10**9])),
    "size": lambda files, rng: resized(files, rng.choice([0.5, 1.5, 2, 2.5, 5, 7.5])),
    "orientation": lambda files, rng: replace(files, lens=files.lens[[1, 0, 3, 2]]),
    "focal": lambda files, rng: replace(
        files, lens=files.lens * np.repeat([rng.choice([0.6, 0.8, 1.15, 1.4, 2]), 1], 2)
    ),
}


def spoiled(files, rng):
    """The names of one or two faults, the files without them, and the files with them."""
    names = [list(FAULTS)[index] for index in np.sort(rng.choice(len(FAULTS), rng.integers(1, 3), replace=False))]
    if "depth unit" in names:  # centimetres could not hold more
        files = replace(files, depths=files.depths.round(-1))
    sound = faulty = in_range(files) if "code" in names else files  # a code needs holes to fill
    for name in names:
        faulty = FAULTS[name](faulty, rng)
    return names, sound, faulty


def predictions(capture):
    """Depth at a frame among seven inputs, and at one ahead of them."""
    scene = dc.fit([capture[index] for index in (2, 4, 6, 8, 10, 12, 14)], method="reproject")
    return [scene.predict(capture.camera(index)) for index in (7, 17)]


def shift(capture, sound):
    """The mean relative change of depth from the `sound` predictions, over the pixels that those observed."""
    pairs = zip(predictions(capture), sound, strict=True)
    return float(np.concatenate([np.abs(new.depth / old.depth - 1)[old.observed] for new, old in pairs]).mean())


def checked(folder, **reader):
    return check_capture(dc.load(folder, **reader), reader)


def trial(sound, faulty, folder):
    """The check's report, and how far the depth is moved as the capture stands and with the report's cure."""
    right, report = predictions(dc.load(sound.write(folder / "sound"))), checked(faulty.write(folder / "faulty"))
    before = shift(report.capture, right)
    return report, before, shift(dc.load(folder / "faulty", **report.cure.options), right) if report.cure else before
