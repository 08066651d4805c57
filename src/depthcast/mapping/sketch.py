"""A view in a few thousand cells: enough to compare it with another in microseconds."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, relative_pose
from depthcast.geometry.view import View
from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.sensing.sight import HIDDEN, SEES_THROUGH, sight
from depthcast.support.compiling import lean_kernel

_CELLS = 64 * 48
_LEAST_OVERLAP = 0.035
_MARGIN_RAD = 0.03  # how far aside a pose's error may put an outline

# The planes of a sketch, in metres: one measured point of each cell; the cell's least and greatest depth; and the
# least depth within the margin, up to which its rays are surely clear. All are 0 where a cell has no depth.
X, Y, Z, NEAREST, FARTHEST, CLEAR = range(6)
# What a sketch says of a point.
UNSEEN, CONFIRMED, UNSURE, SEEN_THROUGH = range(4)
SEEN_THROUGH_BEYOND = 0.08  # as a share of depth


@dataclass(frozen=True, eq=False)
class Sketch:
    camera: Camera  # the view's
    cell_px: int
    cell_from_camera: np.ndarray  # (3, 3), with cell (0, 0) spanning 0 to 1
    planes: np.ndarray  # (6, h, w) float32
    median_depth_m: float
    margin_cells: int

    @classmethod
    def of(cls, view: View) -> "Sketch":
        """Some pixel must have depth."""
        camera = view.camera
        cell_px = max(round((view.depth_m.size / _CELLS) ** 0.5), 1)
        planes = np.zeros((6, -(-camera.height // cell_px), -(-camera.width // cell_px)), np.float32)
        _pool(view.depth_m, np.linalg.inv(camera.K), cell_px, planes)
        K = np.array([[1 / cell_px, 0, 0.5 / cell_px], [0, 1 / cell_px, 0.5 / cell_px], [0, 0, 1]]) @ camera.K
        measured, margin = planes[Z] > 0, min(max(round(_MARGIN_RAD * K[0, 0]), 1), 8)
        least_m = cv2.erode(np.where(measured, planes[NEAREST], np.float32(np.inf)), square(margin))
        planes[CLEAR] = np.where(measured, least_m, 0)
        return cls(camera, cell_px, K, planes, float(np.median(planes[Z][measured])), margin)

    def transfer_from(self, other: "Sketch") -> np.ndarray:
        """The 3×4 matrix from a point in the other's camera frame to (column, row, 1) here, times its depth here."""
        return self.cell_from_camera @ relative_pose(self.camera, other.camera)[:3]

    def on_pixels(self, cells: np.ndarray) -> np.ndarray:
        return cells.repeat(self.cell_px, 0).repeat(self.cell_px, 1)[: self.camera.height, : self.camera.width]

    def verdicts_on(self, other: "Sketch") -> np.ndarray:
        """What this sketch says of the point in each of the other's cells."""
        verdicts = np.zeros(other.planes.shape[1:], np.uint8)
        typical_m = max(self.median_depth_m, other.median_depth_m)
        _judge(self.planes, self.transfer_from(other), other.planes, typical_m, verdicts)
        return verdicts


@dataclass(frozen=True)
class Agreement:
    """How much of two or more sketches the others can judge, in whole images, by verdict."""

    confirmed: float
    unsure: float
    seen_through: float

    @classmethod
    def of(cls, *verdicts: np.ndarray) -> "Agreement":
        shares = (np.bincount(each.ravel(), minlength=4) / (2 * each.size) for each in verdicts)
        return cls(*sum(shares, np.zeros(4))[CONFIRMED:].tolist())

    @classmethod
    def between(cls, sketch: Sketch, others: Iterable[Sketch]) -> "Agreement":
        return cls.of(*(each for other in others for each in (sketch.verdicts_on(other), other.verdicts_on(sketch))))

    @property
    def overlap(self) -> float:
        return self.confirmed + self.unsure + self.seen_through

    @property
    def holds(self) -> bool:
        return self.overlap > _LEAST_OVERLAP and self.confirmed - self.seen_through > 0.55 * self.overlap

    @property
    def fails(self) -> bool:
        """On real captures the balance is over 0.5 of the overlap, and under 0.3 with a pose that is 15° off."""
        floats = self.seen_through > 0.1 * self.overlap or self.confirmed < 0.25 * self.overlap
        return self.overlap > _LEAST_OVERLAP and floats and self.confirmed - self.seen_through < 0.36 * self.overlap


def square(reach: int) -> np.ndarray:
    return np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)


@lean_kernel
def _pool(depth_m: np.ndarray, ray_from_pixel: np.ndarray, cell_px: int, planes: np.ndarray) -> None:
    height, width = depth_m.shape
    for y in range(planes.shape[1]):
        for x in range(planes.shape[2]):
            nearest, farthest, least_gap, u, v = np.inf, 0.0, np.inf, 0, 0
            for row in range(y * cell_px, min((y + 1) * cell_px, height)):
                for column in range(x * cell_px, min((x + 1) * cell_px, width)):
                    if depth_m[row, column] > 0:
                        nearest, farthest = min(nearest, depth_m[row, column]), max(farthest, depth_m[row, column])
                        gap = abs(row - (y + 0.4) * cell_px) + abs(column - (x + 0.4) * cell_px)
                        if gap < least_gap:
                            least_gap, u, v = gap, column, row
            if farthest > 0:
                for axis in range(3):
                    ray = ray_from_pixel[axis, 0] * u + ray_from_pixel[axis, 1] * v + ray_from_pixel[axis, 2]
                    planes[axis, y, x] = ray * depth_m[v, u]
                planes[NEAREST, y, x], planes[FARTHEST, y, x] = nearest, farthest


@lean_kernel
def _judge(judge: np.ndarray, m: np.ndarray, judged: np.ndarray, typical_m: float, verdicts: np.ndarray) -> None:
    for y in range(judged.shape[1]):
        for x in range(judged.shape[2]):
            a, b, c = judged[X, y, x], judged[Y, y, x], judged[Z, y, x]
            z = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3]
            u = (m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3]) / z
            v = (m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3]) / z
            if not (c > 0 and z > 0 and 0 <= u < judge.shape[2] and 0 <= v < judge.shape[1]):
                continue
            row, column, scale = int(v), int(u), max(z, c)
            # A sensor errs by a share of its range, and by a larger share far off, where phones mostly guess.
            margin, slack = SEEN_THROUGH_BEYOND * scale * max(scale / typical_m, 1.0) ** 2, SAME_SURFACE * scale
            if sight(judge[CLEAR, row, column], z, margin) == SEES_THROUGH:
                verdicts[y, x] = SEEN_THROUGH
            elif sight(judge[NEAREST, row, column], z, slack) == SEES_THROUGH:
                verdicts[y, x] = UNSURE
            elif judge[FARTHEST, row, column] > 0 and sight(judge[FARTHEST, row, column], z, slack) != HIDDEN:
                verdicts[y, x] = CONFIRMED
