"""The signed distance to the surface that views measured. It is worked out on demand, so there is no grid to store."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, centre
from depthcast.geometry.view import View, capped_size, resized_view
from depthcast.mapping.mesh_exposure import exposure_gains
from depthcast.mapping.mesh_planes import BY_U, BY_V, CARVING, INVERSE, NOISE, PLANE_SIZE, RANGE, SUPPORT, planes_of
from depthcast.sensing.noise import Noises
from depthcast.sensing.sight import HIDDEN, SEES_THROUGH, sight
from depthcast.support.compiling import inlined, kernel
from depthcast.support.threads import parallel_map

_PIXELS_A_VIEW, _PIXELS_IN_ALL = 320 * 240, 16_000_000
_LEAST_BAND, _BAND_IN_SIGMAS, _BAND_IN_CELLS = 0.03, 3.0, 1.6  # how near a surface counts as near; a share of depth
_RIVAL_DEPTH = 0.8  # a surface this little nearer may be the same one, measured otherwise
_THIN_CELL = 0.5

# The sums at a point. Over the views that measured a surface near it: their number, their weight, and weighted
# signed distance, squared distance, depth and σ. Over those that saw through it: weight, and truncated distance. The
# weight of rivals, which measured a surface just before it. Lastly the weight of views with colour, and RGB.
COUNT, WEIGHT, DISTANCE, SQUARED, DEPTH, SIGMA, THROUGH, THROUGH_DISTANCE, RIVALS, COLORED, RGB = range(11)


@dataclass(frozen=True, eq=False)
class Field:
    cameras: list[Camera]
    planes: np.ndarray  # (pixels of all views, PLANE_SIZE) float32
    thin: np.ndarray  # (pixels of all views,) bool
    colors: np.ndarray  # (pixels of all views, 3) uint8
    layout: np.ndarray  # (views, 4): each one's first pixel, width and height, and whether it has colour
    deepest_m: np.ndarray  # (views,) past this each has nothing to say
    cell_px: float = 3.0  # what a cell of the mesh spans, in the view that came closest

    @staticmethod
    def of(views: Sequence[View], noises: Noises) -> "Field":
        sizes = [capped_size(view.camera, min(_PIXELS_A_VIEW, _PIXELS_IN_ALL // len(views))) for view in views]
        starts = np.cumsum([0, *(width * height for width, height in sizes)])
        planes, colors = np.zeros((starts[-1], PLANE_SIZE), np.float32), np.zeros((starts[-1], 3), np.uint8)
        thin, gains = np.zeros(starts[-1], bool), exposure_gains(views)

        def prepare(index: int) -> tuple[Camera, float]:
            view, pixels = resized_view(views[index], sizes[index]), slice(starts[index], starts[index + 1])
            own, on_thin = planes_of(view, noises[view.sensor])
            planes[pixels], thin[pixels] = own.reshape(-1, PLANE_SIZE), on_thin.ravel()
            if view.color is not None:
                colors[pixels] = cv2.convertScaleAbs(view.color * gains[index], alpha=255).reshape(-1, 3)
            return view.camera, view.depth_m.max() / _RIVAL_DEPTH

        cameras, deepest_m = zip(*parallel_map(prepare, range(len(views))), strict=True)
        layout = np.c_[starts[:-1], sizes, [view.color is not None for view in views]]
        return Field(list(cameras), planes, thin, colors, layout, np.array(deepest_m, np.float64))

    @cached_property
    def focals_px(self) -> np.ndarray:
        return np.array([camera.K[0, 0] for camera in self.cameras])

    def samples(self, view: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some (N, 3) points that a view measured, their depths, and the size of cell that suits each, in metres."""
        camera, (start, width, height, _) = self.cameras[view], self.layout[view]
        inverse = self.planes[start : start + width * height, INVERSE].reshape(height, width)
        thin = self.thin[start : start + width * height].reshape(height, width)
        sampled = cv2.erode(thin.view(np.uint8), np.ones((2, 2), np.uint8)).view(bool)
        sampled[::4, ::4] = inverse[::4, ::4] > 0
        rows, columns = np.nonzero(sampled)
        depth_m = 1 / inverse[rows, columns].astype(np.float64)
        world_from_pixel = camera.world_from_camera[:3, :3] @ np.linalg.inv(camera.K)
        points_m = np.c_[columns * depth_m, rows * depth_m, depth_m] @ world_from_pixel.T + centre(camera)
        return points_m, depth_m, depth_m * np.where(thin[rows, columns], _THIN_CELL, 1) * self.cell_px / camera.K[0, 0]

    def projections(self, origin_m: np.ndarray, unit_m: float) -> np.ndarray:
        """(views, 3, 4): from a point, in units from the origin, to its (column, row, 1) times its depth."""
        turns = np.stack([camera.K @ camera.world_from_camera[:3, :3].T for camera in self.cameras])
        shifts_m = np.stack([origin_m - centre(camera) for camera in self.cameras])
        return np.concatenate([turns * unit_m, turns @ shifts_m[..., None]], axis=2)

    def sums(self, projections: np.ndarray, points: np.ndarray, ends: np.ndarray, in_full: bool) -> np.ndarray:
        """The sums at (N, 3) points, which come in compact groups that end at `ends`.

        Unless `in_full`, only those that `signed_distance_m` needs are made.
        """
        sums = np.zeros((len(points), RGB + 3), np.float32)
        bands = np.maximum(_BAND_IN_CELLS * self.cell_px / self.focals_px, _LEAST_BAND)
        _fuse(self.planes, self.colors, self.layout, bands, self.deepest_m, projections, points, ends, in_full, sums)
        return sums


def signed_distance_m(sums: np.ndarray) -> np.ndarray:
    """Positive in front of the surface. NaN where no view measured one nearby, so that no skirt can form."""
    weight = np.where(sums[:, COUNT] > 0, sums[:, WEIGHT] + sums[:, THROUGH], np.nan)
    return (sums[:, DISTANCE] + sums[:, THROUGH_DISTANCE]) / weight


@kernel
def _fuse(
    planes: np.ndarray,
    colors: np.ndarray,
    layout: np.ndarray,
    bands: np.ndarray,
    deepest_m: np.ndarray,
    projections: np.ndarray,
    points: np.ndarray,
    ends: np.ndarray,
    in_full: bool,
    sums: np.ndarray,
) -> None:
    for group in range(len(ends)):
        first, end = ends[group - 1] if group else 0, ends[group]
        middle, radius = points[(first + end) // 2], 0.0
        for point in range(first, end):
            for axis in range(3):
                radius = max(radius, abs(points[point, axis] - middle[axis]))
        for view in range(len(layout)):
            m, start, width, height = projections[view], layout[view, 0], layout[view, 1], layout[view, 2]
            if _out_of_sight(m, width, height, deepest_m[view], middle, radius):
                continue
            for point in range(first, end):
                x, y, z = points[point, 0], points[point, 1], points[point, 2]
                depth = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3]
                inverse = 1 / depth
                u = (m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3]) * inverse + 0.5
                v = (m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3]) * inverse + 0.5
                if not (depth > 0 and 0 <= u < width and 0 <= v < height):
                    continue
                pixel = np.uint64(start + int(v) * width + int(u))
                if planes[pixel, INVERSE] == 0:
                    continue
                tilt = planes[pixel, BY_U] * (u - int(u) - 0.5) + planes[pixel, BY_V] * (v - int(v) - 0.5)
                ratio = depth * (planes[pixel, INVERSE] + tilt)  # of the point's depth to the plane's
                distance = (1 - ratio) * planes[pixel, RANGE]
                band = depth * max(bands[view], _BAND_IN_SIGMAS * planes[pixel, NOISE])
                nearness = inverse**3  # a sensor errs most far away
                weight = planes[pixel, SUPPORT] * nearness
                verdict = sight(distance, 0.0, band)
                if verdict == HIDDEN:
                    if in_full and ratio * _RIVAL_DEPTH < 1:
                        sums[point, RIVALS] += weight
                elif verdict == SEES_THROUGH:
                    sums[point, THROUGH] += planes[pixel, CARVING] * nearness
                    sums[point, THROUGH_DISTANCE] += planes[pixel, CARVING] * nearness * band
                else:
                    weight *= min(1.0, 1 + 0.5 * distance / band)  # what lies behind a surface was not seen
                    sums[point, COUNT] += 1
                    sums[point, WEIGHT] += weight
                    sums[point, DISTANCE] += weight * distance
                    if in_full:
                        sums[point, SQUARED] += weight * distance * distance
                        sums[point, DEPTH] += weight * depth
                        sums[point, SIGMA] += weight * depth * planes[pixel, NOISE]
                        sums[point, COLORED] += weight * layout[view, 3]
                        for channel in range(3):
                            sums[point, RGB + channel] += weight * colors[pixel, channel]


@inlined
def _out_of_sight(m: np.ndarray, width: int, height: int, deepest_m: float, middle: np.ndarray, radius: float) -> bool:
    """Whether a cube lies wholly beyond one side of the image, or beyond all that it measured."""
    nearest_m = m[2, 3]
    for column in range(3):
        nearest_m += m[2, column] * middle[column] - abs(m[2, column]) * radius
    if nearest_m > deepest_m:
        return True
    for axis, sign, edge in ((0, 1, 0.5), (0, -1, width - 0.5), (1, 1, 0.5), (1, -1, height - 0.5)):
        inside = sign * m[axis, 3] + edge * m[2, 3]
        for column in range(3):
            slope = sign * m[axis, column] + edge * m[2, column]
            inside += slope * middle[column] + abs(slope) * radius
        if inside < 0:
            return True
    return False
