"""A generated capture: a room, a path, a sensor, and the exact truth."""

from collections.abc import Sequence
from typing import overload

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.synthetic.rooms import LAYOUTS, make_room
from depthcast.synthetic.sensors import SENSORS, Sensor, tracked_poses

FRAME_RATE_HZ = 10
FIRST_TRAINING_SEED = 1_000_000  # models train on rooms from this seed up; lower ones are left to studies and tests


class GeneratedCapture(Sequence[Frame]):
    """Frames that are rendered when they are asked for. Whatever is left as None is drawn from the seed.

    Args:
        seed: Names the venue. The same arguments always give the same frames.
        length: The number of frames. A longer capture begins with the frames of a shorter one.
        size: (width, height) in pixels.
        layout: One of `LAYOUTS`.
        sensor: One of `SENSORS`.
        pace: How fast the camera moves; 1 is a few degrees a frame.
        drift: How poor the poses are; 0 is exact, and 1 is a typical phone. An exact sensor has exact poses.
        noise: A factor on the sensor's noise.
        clutter: A factor on the amount of furniture.
        lag: How far, in frames, a pose's time may be off its frame's, so that speed spoils the poses.
    """

    def __init__(
        self,
        seed: int,
        length: int = 16,
        size: tuple[int, int] = (256, 192),
        *,
        layout: str | None = None,
        sensor: str | None = None,
        pace: float | None = None,
        drift: float | None = None,
        noise: float = 1,
        clutter: float = 1,
        lag: float = 0,
    ) -> None:
        rng = np.random.default_rng([seed, 0])
        drawn_layout = str(rng.choice(LAYOUTS, p=[0.33, 0.2, 0.17, 0.18, 0.12]))
        drawn_sensor = str(rng.choice(SENSORS, p=[0.12, 0.35, 0.22, 0.19, 0.12]))
        drawn_pace, drawn_drift = np.exp(rng.uniform(np.log([0.4, 0.2]), np.log([3.5, 3])))
        self.seed, self.layout, self.sensor = seed, layout or drawn_layout, sensor or drawn_sensor
        if drift is None:
            drift = 0 if self.sensor == "exact" else drawn_drift
        self._size, self._device = size, Sensor(self.sensor, int(rng.integers(2**62)), noise)
        focal_px = max(size) * rng.uniform(0.62, 1.0)
        cx, cy = (np.array(size) - 1) / 2 + rng.normal(0, 0.01, 2) * size
        self._K = np.array([[focal_px, 0, cx], [0, focal_px, cy], [0, 0, 1]])
        self._world, path = make_room(rng, self.layout, drawn_pace if pace is None else pace, clutter)
        self._true_poses = path.frame_poses(length)
        timed_poses = path.frame_poses(length, np.random.default_rng([seed, 3]).normal(lag / 2, lag, length))
        self._poses = tracked_poses(timed_poses, rng, drift) if drift else timed_poses

    def __len__(self) -> int:
        return len(self._poses)

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> list[Frame]: ...
    def __getitem__(self, index: int | slice) -> Frame | list[Frame]:
        """The frame as the sensor and the tracker report it."""
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        index = range(len(self))[index]
        rng = np.random.default_rng([self.seed, 1, index])
        sight = self._world.look(self._camera(self._true_poses[index]))
        depth_m, confidence = self._device.measure(sight, self._K[0, 0], index, rng)
        color = sight.color * np.float32(255)
        if self.sensor != "exact":
            color = color * np.float32(rng.normal(1, 0.02)) + 2 * rng.standard_normal(color.shape, np.float32)
        return Frame(
            camera=self.camera(index),
            color=np.clip(color + 0.5, 0, 255).astype(np.uint8),
            depth=depth_m,
            confidence=confidence,
            name=f"{index:05d}",
            timestamp=index / FRAME_RATE_HZ,
        )

    def camera(self, index: int) -> Camera:
        """The reported camera, with nothing rendered."""
        return self._camera(self._poses[index])

    def truth(self, camera: Camera) -> Frame:
        """Exact colour and depth at any camera."""
        sight = self._world.look(camera)
        return Frame(camera=camera, color=sight.color, depth=sight.depth_m)

    def _camera(self, world_from_camera: np.ndarray) -> Camera:
        return Camera(K=self._K, world_from_camera=world_from_camera, width=self._size[0], height=self._size[1])
