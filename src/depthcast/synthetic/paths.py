"""Camera paths. Each is a closed curve, so a capture can be of any length."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

# OpenCV axes of a level camera that looks along the world's +x.
_LEVEL = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
_HARMONICS = np.arange(1, 12)


@dataclass(frozen=True, eq=False)
class Path:
    """An ellipse around the room's middle, with a hand's sway."""

    radii_m: np.ndarray
    height_m: float
    focus_m: np.ndarray | None  # looked at, if given
    yaw_rad: float
    turns: int  # of the heading, in one lap
    pitch_rad: float
    sway: np.ndarray  # (6, harmonics) complex amplitudes of x, y, z, yaw, pitch and roll
    start_rad: float
    step_rad: float

    def poses(self, phases_rad: np.ndarray) -> np.ndarray:
        """(N, 4, 4) world_from_camera."""
        sway = (np.exp(1j * phases_rad[:, None] * _HARMONICS) @ self.sway.T).real
        ring_m = self.radii_m * np.c_[np.cos(phases_rad), np.sin(phases_rad)]
        positions_m = np.c_[ring_m, np.full(len(ring_m), self.height_m)] + sway[:, :3]
        if self.focus_m is None:
            yaw, pitch = self.yaw_rad + self.turns * phases_rad, np.full(len(ring_m), self.pitch_rad)
        else:
            x, y, z = (self.focus_m - positions_m).T
            yaw, pitch = np.arctan2(y, x), np.arctan2(-z, np.hypot(x, y))
        turned = Rotation.from_euler("ZYX", np.c_[yaw, pitch, np.zeros(len(yaw))] + sway[:, 3:]).as_matrix()
        poses = np.tile(np.eye(4), (len(yaw), 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = turned @ _LEVEL, positions_m
        return poses

    def frame_poses(self, count: int, lags: np.ndarray | float = 0) -> np.ndarray:
        return self.poses(self.start_rad + self.step_rad * (np.arange(count) + lags))


def random_path(rng: Generator, layout: str, half_room_m: np.ndarray, pace: float) -> Path:
    """At a `pace` of 1, frames are a few degrees and several centimetres apart."""
    free_m = half_room_m[:2] - 0.55
    height_m, focus_m, turns, yaw_rad = rng.uniform(1.0, 1.7), None, 0, rng.uniform(0, 2 * np.pi)
    pitch_rad, shake_rad = rng.uniform(-0.1, 0.65), rng.uniform(0.03, 0.25)
    step_rad = 0.05
    if layout == "corridor":
        radii_m, step_rad = free_m * (0.85, rng.random()), 0.22 / free_m[0]
        yaw_rad, pitch_rad = rng.choice([0, np.pi]) + rng.normal(0, 0.2), rng.uniform(-0.1, 0.35)
        shake_rad *= 0.6
    elif layout in ("object", "table"):
        reach_m = rng.uniform(1.1, 2.2) if layout == "object" else rng.uniform(0.8, 1.4)
        radii_m, step_rad = np.minimum(free_m, reach_m * rng.uniform(0.85, 1.15, 2)), 0.07
        focus_m = np.array([0, 0, rng.uniform(0.2, 0.8)])
        shake_rad *= 0.5
    else:
        radii_m, turns = free_m * rng.uniform(0.1, 0.75, 2), int(rng.choice([1, 1, 1, -1, 0]))
    amplitudes = np.array([0.06, 0.06, 0.1, shake_rad, 0.7 * shake_rad, rng.uniform(0, 0.08)])
    waves = rng.normal(size=(6, len(_HARMONICS))) + 1j * rng.normal(size=(6, len(_HARMONICS)))
    sway = amplitudes[:, None] * waves / _HARMONICS**0.8 / 1.5
    step_rad *= pace * rng.choice([-1, 1])
    return Path(radii_m, height_m, focus_m, yaw_rad, turns, pitch_rad, sway, rng.uniform(0, 2 * np.pi), step_rad)
