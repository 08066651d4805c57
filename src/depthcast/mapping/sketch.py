"""A view in a few thousand cells: enough to compare it with another in microseconds."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from depthcast.geometry.camera import Camera, centre, pixel_transfer
from depthcast.geometry.view import View
from depthcast.geometry.warp import moved
from depthcast.mapping.readings import least_near
from depthcast.sensing.noise import Noise
from depthcast.sensing.sight import HIDDEN, SEES_THROUGH, sight
from depthcast.support.compiling import lean_kernel

_CELLS = 64 * 48
_LEAST_OVERLAP = 0.035
_MARGIN_RAD = 0.03  # how far aside a pose's error may put an outline
GROSS = 0.04  # of the depth. Sketches look for gross faults, so they forgive this much of any sensor

# The planes of a sketch: the column, row and depth of one measured pixel of each cell; the cell's least and greatest
# depth; and the least depth within the margin. Depths are 0 where a cell has none.
U, V, Z, NEAREST, FARTHEST, CLEAR = range(6)
# What a sketch says of a point.
UNSEEN, CONFIRMED, UNSURE, SEEN_THROUGH = range(4)


@dataclass(frozen=True, eq=False)
class Sketch:
    camera: Camera  # the view's
    cell_px: int
    planes: np.ndarray  # (6, h, w) float32
    median_depth_m: float

    @classmethod
    def of(cls, view: View) -> "Sketch":
        """Some pixel must have depth."""
        camera = view.camera
        cell_px = max(round((view.depth_m.size / _CELLS) ** 0.5), 1)
        planes = np.zeros((6, -(-camera.height // cell_px), -(-camera.width // cell_px)), np.float32)
        _pool(np.array(view.depth_m), cell_px, planes)
        measured, margin = planes[Z] > 0, min(max(round(_MARGIN_RAD * camera.K[0, 0] / cell_px), 1), 8)
        planes[CLEAR] = np.where(measured, least_near(planes[NEAREST], margin), 0)
        depths_m = planes[Z][measured]
        return cls(camera, cell_px, planes, float(np.partition(depths_m, len(depths_m) // 2)[len(depths_m) // 2]))

    @property
    def grid(self) -> Camera:
        """With a pixel for each cell."""
        side, (height, width) = self.cell_px, self.planes.shape[1:]
        K = np.array([[1, 0, (1 - side) / 2], [0, 1, (1 - side) / 2], [0, 0, side]]) @ self.camera.K / side
        return Camera(K=K, world_from_camera=self.camera.world_from_camera, width=width, height=height)

    def points_m(self) -> np.ndarray:
        """(h, w, 3) in the world. A cell with no depth lies at the camera."""
        scaled = (
            np.stack([self.planes[U], self.planes[V], np.ones_like(self.planes[Z])], -1) * self.planes[Z, ..., None]
        )
        return scaled @ (self.camera.world_from_camera[:3, :3] @ np.linalg.inv(self.camera.K)).T + centre(self.camera)

    def on_pixels(self, cells: np.ndarray) -> np.ndarray:
        return cells.repeat(self.cell_px, 0).repeat(self.cell_px, 1)[: self.camera.height, : self.camera.width]

    def verdicts_on(self, other: "Sketch", noise: Noise, most_further: float = np.inf) -> np.ndarray:
        """What this sketch says of the point in each of the other's cells, unless it is so many times as far."""
        verdicts = np.zeros(other.planes.shape[1:], np.uint8)
        # Slack grows with range as a parabola, which two depths fix.
        near, far = (float(noise.slack_m(each, each)) / each for each in (noise.typical_m, 2 * noise.typical_m))
        slacks = max(2 * near - far, 0), (far - near) / noise.typical_m, noise.reach_m, float(most_further)
        _judge(self.planes, self.cell_px, pixel_transfer(self.camera, other.camera), other.planes, *slacks, verdicts)
        return verdicts


@dataclass(frozen=True)
class Agreement:
    """How much of a sketch and some others each can judge of the other, in whole images."""

    confirmed: float
    unsure: float
    arrived: float  # the sketch's points that the others saw through
    left: float  # theirs that it sees through

    @classmethod
    def between(cls, sketch: Sketch, others: Iterable[Sketch], noise: Noise) -> "Agreement":
        own, theirs = np.zeros(4), np.zeros(4)
        for other in others:
            for shares, verdicts in (
                (own, other.verdicts_on(sketch, noise)),
                (theirs, sketch.verdicts_on(other, noise)),
            ):
                shares += np.bincount(verdicts.ravel(), minlength=4) / (2 * verdicts.size)
        return cls((own + theirs)[CONFIRMED], (own + theirs)[UNSURE], own[SEEN_THROUGH], theirs[SEEN_THROUGH])

    @property
    def overlap(self) -> float:
        return self.confirmed + self.unsure + self.arrived + self.left

    @property
    def balance(self) -> float:
        """On real captures it is over 0.5, and under 0.3 with a pose that is 15° off."""
        return (self.confirmed - self.arrived - self.left) / self.overlap

    @property
    def holds(self) -> bool:
        return self.overlap > _LEAST_OVERLAP and self.balance > 0.55

    @property
    def fails(self) -> bool:
        floats = self.arrived + self.left > 0.1 * self.overlap or self.confirmed < 0.25 * self.overlap
        return self.overlap > _LEAST_OVERLAP and floats and self.balance < 0.36


@lean_kernel
def _pool(depth_m: np.ndarray, cell_px: int, planes: np.ndarray) -> None:
    height, width = depth_m.shape
    for y in range(planes.shape[1]):
        for x in range(planes.shape[2]):
            nearest, farthest = np.float32(np.inf), np.float32(0)
            v, u = min(y * cell_px + cell_px // 2, height - 1), min(x * cell_px + cell_px // 2, width - 1)
            for row in range(y * cell_px, min((y + 1) * cell_px, height)):
                for column in range(x * cell_px, min((x + 1) * cell_px, width)):
                    if depth_m[row, column] > 0:
                        nearest, farthest = min(nearest, depth_m[row, column]), max(farthest, depth_m[row, column])
                        if depth_m[v, u] == 0:
                            v, u = row, column
            if farthest > 0:
                planes[U, y, x], planes[V, y, x], planes[Z, y, x] = u, v, depth_m[v, u]
                planes[NEAREST, y, x], planes[FARTHEST, y, x] = nearest, farthest


@lean_kernel
def _judge(
    judge: np.ndarray,
    cell_px: int,
    transfer: np.ndarray,
    judged: np.ndarray,
    slack_share: float,
    slack_a_m2: float,
    reach_m: float,
    most_further: float,
    verdicts: np.ndarray,
) -> None:
    for y in range(judged.shape[1]):
        for x in range(judged.shape[2]):
            u, v, z = moved(transfer, judged[U, y, x], judged[V, y, x], judged[Z, y, x])
            u, v, scale = (u + 0.5) / cell_px, (v + 0.5) / cell_px, max(z, judged[Z, y, x])
            if not (0 < z < most_further * judged[Z, y, x] and 0 <= u < judge.shape[2] and 0 <= v < judge.shape[1]):
                continue
            row, column, slack = int(v), int(u), max(GROSS, slack_share + slack_a_m2 * scale) * scale
            if sight(judge[CLEAR, row, column], z, 2 * slack) == SEES_THROUGH and scale < reach_m:
                verdicts[y, x] = SEEN_THROUGH
            elif sight(judge[NEAREST, row, column], z, slack) == SEES_THROUGH:
                verdicts[y, x] = UNSURE
            elif judge[FARTHEST, row, column] > 0 and sight(judge[FARTHEST, row, column], z, slack) != HIDDEN:
                verdicts[y, x] = CONFIRMED
