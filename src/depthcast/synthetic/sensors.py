"""What depth sensors and pose trackers make of the truth."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from depthcast.synthetic.solids import Sight

SENSORS = ("exact", "lidar", "structured-light", "time-of-flight", "stereo")


@dataclass(frozen=True)
class Sensor:
    """One device. Its faults are drawn once, and hold for a whole capture."""

    kind: str
    seed: int
    noise: float = 1

    def measure(
        self, sight: Sight, focal_px: float, index: int, rng: Generator
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Depth in whole millimetres' steps, and ARKit's confidence levels where the sensor gives them."""
        if self.kind == "exact":
            return sight.depth_m, None
        device = np.random.default_rng(self.seed)
        confidence = None
        z = np.where(sight.depth_m > 0, sight.depth_m, np.float32(50))
        if self.kind == "lidar":
            z, confidence = _lidar(z, sight, device, rng, _Wander(self.seed, index / device.uniform(2, 7)), self.noise)
        elif self.kind == "time-of-flight":
            z = _time_of_flight(z, sight, device, rng, self.noise)
        else:
            z = _triangulated(z, sight, focal_px, device, rng, self.noise, speckled=self.kind == "structured-light")
        return np.where((sight.depth_m > 0) & (z > 0.15) & (z < 60), np.round(z, 3), 0).astype(np.float32), confidence


class _Wander:
    """Normal numbers that change smoothly with `time`, for errors that last over several frames."""

    def __init__(self, seed: int, time: float) -> None:
        self._ends = [np.random.default_rng([seed, int(time) + end]) for end in (0, 1)]
        self._turn_rad = time % 1 * np.pi / 2

    def standard_normal(self, shape: tuple[int, ...], dtype: type[np.float32]) -> np.ndarray:
        first, second = (end.standard_normal(shape, dtype) for end in self._ends)
        return math.cos(self._turn_rad) * first + math.sin(self._turn_rad) * second


def _field(rng: Generator | _Wander, shape: tuple[int, ...], cells: float) -> np.ndarray:
    """Smooth noise of about unit variance, with this many bumps across the image."""
    coarse = rng.standard_normal((int(cells * shape[0] / shape[1]) + 2, int(cells) + 2), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _wobbled(image: np.ndarray, rng: Generator, cells: float, size_px: float) -> np.ndarray:
    v, u = np.indices(image.shape, np.float32)
    u, v = (axis + np.float32(size_px) * _field(rng, image.shape, cells) for axis in (u, v))
    return cv2.remap(image, u, v, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)


def _jump(z: np.ndarray) -> np.ndarray:
    """The range of depth around each pixel, as a share of its own."""
    return cv2.morphologyEx(z, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) / z


def _lidar(
    z: np.ndarray, sight: Sight, device: Generator, rng: Generator, slow: _Wander, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """A few hundred dots, made dense by a network: smooth, complete, and a guess past a few metres."""
    blur_px, reach_m, grade = device.uniform(0.5, 1.3), device.uniform(3, 5), noise * device.uniform(0.4, 1.6)
    log_z = np.log(_wobbled(z, rng, 24, device.uniform(0.2, 0.8)))
    smeared = np.clip(0.8 * _field(slow, z.shape, 9) - device.uniform(0, 1), 0, 1)
    log_z = (1 - smeared) * cv2.GaussianBlur(log_z, (0, 0), blur_px) + smeared * cv2.GaussianBlur(log_z, (0, 0), 3)
    busy = cv2.GaussianBlur(np.minimum(_jump(z), 0.5), (0, 0), 3)
    beyond = np.maximum(log_z - np.float32(np.log(reach_m)), 0)
    log_z += beyond * (
        device.normal(0, 0.18) + grade * (0.09 * _field(slow, z.shape, 0) + 0.06 * _field(slow, z.shape, 5))
    )
    log_z += grade * (rng.normal(0, 0.002) + 0.005 * _field(slow, z.shape, 2) + 0.003 * _field(slow, z.shape, 9))
    log_z += grade * (0.12 * busy + 0.02 * (sight.reflectance < 0.1) + 0.002) * _field(rng, z.shape, 20)
    log_z += device.uniform(0, 0.008) * _field(device, z.shape, 2)
    doubt = _jump(np.exp(log_z)) + 0.3 * beyond + 0.01 * _field(rng, z.shape, 30)
    return np.exp(log_z), (doubt < 0.06).astype(np.uint8) + (doubt < 0.2)


def _triangulated(
    z: np.ndarray, sight: Sight, focal_px: float, device: Generator, rng: Generator, noise: float, speckled: bool
) -> np.ndarray:
    """Disparity against a projector or a second camera: shadows, ragged edges, and noise that grows as z²."""
    baseline_m, grade = device.uniform(0.04, 0.09), noise * device.uniform(0.4, 1.6)
    z = _wobbled(z, rng, 70, device.uniform(0.2, 0.8))
    if not speckled or device.random() < 0.4:
        z = cv2.erode(z, np.ones((2, 2), np.uint8))  # matching windows fatten the foreground
    flip = slice(None, None, int(device.choice([-1, 1])))
    seen_at = np.arange(z.shape[1]) + focal_px * baseline_m / z[:, flip]
    shadow = (seen_at < np.maximum.accumulate(seen_at, 1) - 0.5)[:, flip]
    inverse = 1 / z + 0.004 * grade * _field(device, z.shape, 2) + device.normal(0, 0.002)
    if speckled:
        inverse += grade * (0.0008 * _field(rng, z.shape, 100) + 0.0007 * _field(device, z.shape, 14))
        inverse = np.round(inverse / 0.0028) * 0.0028
    else:
        inverse += grade * (0.003 * _field(rng, z.shape, 36) + 0.002 * _field(rng, z.shape, 12))
        inverse = cv2.GaussianBlur(inverse, (0, 0), device.uniform(0.2, 0.7))
    strength = sight.incidence_cos * np.sqrt(sight.reflectance) * np.exp(0.3 * _field(rng, z.shape, 40))
    lost = shadow | (strength < device.uniform(0.02, 0.2)) | (z > device.uniform(3.5, 12)) | (z < 0.4)
    lost |= (_jump(z) > 0.1) & (_field(rng, z.shape, 50) > device.uniform(-0.5, 2))
    if device.random() < 0.6:  # registering to the colour image leaves a border
        top, bottom, left, right = (device.uniform(0, 0.08, 4) * z.shape[0]).astype(int) + 1
        lost[:top] = lost[-bottom:] = lost[:, :left] = lost[:, -right:] = True
    return np.where(lost, 0, 1 / np.maximum(inverse, 1e-3))


def _time_of_flight(z: np.ndarray, sight: Sight, device: Generator, rng: Generator, noise: float) -> np.ndarray:
    """Returns that fade with range and on dark things, scattered onto a finer grid than the sensor's."""
    z = _wobbled(z, rng, 60, device.uniform(0.1, 0.7))
    signal = sight.reflectance * sight.incidence_cos * (device.uniform(3, 9) / z) ** 2
    lost = signal * np.exp(0.35 * _field(rng, z.shape, 90)) < 0.25
    edges = (_jump(z) > device.uniform(0.05, 0.2)).astype(np.uint8)
    width = int(device.integers(1, 4))
    lost |= (cv2.dilate(edges, np.ones((width, width), np.uint8)) > 0) & (
        rng.random(z.shape) < device.uniform(0.7, 1.3)
    )
    lost |= rng.random(z.shape) < device.choice([0, 0.02, 0.1, 0.6], p=[0.4, 0.3, 0.2, 0.1])
    if device.random() < 0.6:  # moiré between the two grids
        for axis in np.indices(z.shape, np.float32):
            lost |= (axis + 6 * _field(device, z.shape, 2) + 12 / z) % device.uniform(6, 30) < device.uniform(0.3, 1)
    speckle = 0.003 / np.sqrt(signal + 0.05) * rng.standard_normal(z.shape, np.float32)
    bias = 0.004 * _field(rng, z.shape, 3) + 0.005 * _field(device, z.shape, 2)
    return np.where(lost, 0, z * np.exp(noise * device.uniform(0.4, 1.6) * (speckle + bias)))


def tracked_poses(true_poses: np.ndarray, rng: Generator, grade: float) -> np.ndarray:
    """Poses with drift and jitter. At a `grade` of 1 each frame is off by about 0.15° and 3 mm."""
    errors = rng.normal(size=(len(true_poses), 2, 6)) * grade * np.repeat([0.0015, 0.002], 3)
    drift = np.zeros(6)
    poses = true_poses.copy()
    for pose, (jitter, step) in zip(poses, errors, strict=True):
        drift = 0.97 * drift + 0.5 * step
        pose[:3, :3] = Rotation.from_rotvec(drift[:3] + jitter[:3]).as_matrix() @ pose[:3, :3]
        pose[:3, 3] += drift[3:] + jitter[3:]
    return poses
