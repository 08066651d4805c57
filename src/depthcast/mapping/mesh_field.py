"""The signed distance to the surface that views measured. It is worked out on demand, so there is no grid to store."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, centre
from depthcast.geometry.view import DEPTH_JUMP, View, capped_size, resized_view
from depthcast.mapping.mesh_exposure import exposure_gains
from depthcast.sensing.noise import Noises
from depthcast.sensing.sight import HIDDEN, SEES_THROUGH, sight
from depthcast.support.compiling import inlined, kernel
from depthcast.support.threads import parallel_map

_PIXELS_A_VIEW, _PIXELS_IN_ALL = 320 * 240, 16_000_000
_LEAST_FACING = 0.15  # the cosine of incidence, which is noisy where it is small
_FLYING_FACING = 0.1
_OUTLINE_WEIGHT = 0.3
_LEAST_BAND, _BAND_IN_SIGMAS = 0.03, 4.0
_THROUGH_WEIGHT = 0.25  # any more, and small errors of pose wear thin things away
_RIVAL_DEPTH = 0.8  # a surface this little nearer may be the same one, measured otherwise

# A pixel's plane: inverse depth, its slopes along the row and the column, its distance from the camera, a weight, and
# the sensor's σ there as a share of depth.
_INVERSE, _BY_U, _BY_V, _RANGE, _TRUST, _SIGMA = range(6)
# The sums at a point. Over the views that measured a surface near it: their number, their weight, and weighted
# signed distance, squared distance, depth and σ. Over those that saw through it: weight, and truncated distance. The
# weight of rivals, which measured a surface just before it. Lastly the weight of views with colour, and RGB.
COUNT, WEIGHT, DISTANCE, SQUARED, DEPTH, SIGMA, THROUGH, THROUGH_DISTANCE, RIVALS, COLORED, RGB = range(11)


@dataclass(frozen=True, eq=False)
class Field:
    cameras: list[Camera]
    planes: np.ndarray  # (pixels of all views, 6) float32
    colors: np.ndarray  # (pixels of all views, 3) uint8
    layout: np.ndarray  # (views, 4): each one's first pixel, width and height, and whether it has colour
    deepest_m: np.ndarray  # (views,) past this each has nothing to say
    cell_px: float = 3.0  # what a cell of the mesh spans, in the view that came closest

    @staticmethod
    def of(views: Sequence[View], noises: Noises) -> "Field":
        sizes = [capped_size(view.camera, min(_PIXELS_A_VIEW, _PIXELS_IN_ALL // len(views))) for view in views]
        starts = np.cumsum([0, *(width * height for width, height in sizes)])
        planes, colors = np.zeros((starts[-1], 6), np.float32), np.zeros((starts[-1], 3), np.uint8)

        gains = exposure_gains(views)

        def prepare(index: int) -> tuple[Camera, float]:
            view, pixels = resized_view(views[index], sizes[index]), slice(starts[index], starts[index + 1])
            inverse = (view.depth_m > 0) / np.maximum(view.depth_m, np.float32(1e-20))
            without_cracks = cv2.morphologyEx(inverse, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
            _fit_planes(np.where(inverse > 0, inverse, without_cracks), view.camera.K, planes[pixels])
            depth_m = 1 / np.where(planes[pixels, _INVERSE] > 0, planes[pixels, _INVERSE], np.float32(1))
            planes[pixels, _SIGMA] = noises[view.sensor].sigma_m(depth_m) / depth_m
            if view.confidence is not None:
                planes[pixels, _TRUST] *= 0.1 + 0.9 * view.confidence.ravel()
            if view.color is not None:
                colors[pixels] = cv2.convertScaleAbs(view.color * gains[index], alpha=255).reshape(-1, 3)
            return view.camera, view.depth_m.max() / _RIVAL_DEPTH

        cameras, deepest_m = zip(*parallel_map(prepare, range(len(views))), strict=True)
        layout = np.c_[starts[:-1], sizes, [view.color is not None for view in views]]
        return Field(list(cameras), planes, colors, layout, np.array(deepest_m, np.float64))

    @cached_property
    def focals_px(self) -> np.ndarray:
        return np.array([camera.K[0, 0] for camera in self.cameras])

    def samples(self, view: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some (N, 3) points that a view measured, their depths, and the size of cell that suits each, in metres."""
        camera, (start, width, height, _) = self.cameras[view], self.layout[view]
        inverse = self.planes[start : start + width * height, _INVERSE].reshape(height, width)
        rows, columns = 4 * np.array(np.nonzero(inverse[::4, ::4]))
        depth_m = 1 / inverse[rows, columns].astype(np.float64)
        world_from_pixel = camera.world_from_camera[:3, :3] @ np.linalg.inv(camera.K)
        points_m = np.c_[columns * depth_m, rows * depth_m, depth_m] @ world_from_pixel.T + centre(camera)
        return points_m, depth_m, depth_m * self.cell_px / camera.K[0, 0]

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
        bands = np.maximum(1.6 * self.cell_px / self.focals_px, _LEAST_BAND)
        _fuse(self.planes, self.colors, self.layout, bands, self.deepest_m, projections, points, ends, in_full, sums)
        return sums


def signed_distance_m(sums: np.ndarray) -> np.ndarray:
    """Positive in front of the surface. NaN where no view measured one nearby, so that no skirt can form."""
    weight = np.where(sums[:, COUNT] > 0, sums[:, WEIGHT] + sums[:, THROUGH], np.nan)
    return (sums[:, DISTANCE] + sums[:, THROUGH_DISTANCE]) / weight


@kernel
def _fit_planes(inverse: np.ndarray, K: np.ndarray, planes: np.ndarray) -> None:
    height, width = inverse.shape
    for row in range(height):
        for column in range(width):
            here = inverse[row, column]
            if here == 0:
                continue
            by_u, sides_u = _slope(inverse, row, column, 0, 1)
            by_v, sides_v = _slope(inverse, row, column, 1, 0)
            y = (row - K[1, 2]) / K[1, 1]
            x = (column - K[0, 2] - K[0, 1] * y) / K[0, 0]
            by_x, by_y = by_u * K[0, 0], by_u * K[0, 1] + by_v * K[1, 1]
            ray_m = np.sqrt(x * x + y * y + 1) / here
            facing = 1 / (np.sqrt(by_x * by_x + by_y * by_y + (here - by_x * x - by_y * y) ** 2) * ray_m)
            on_outline = sides_u + sides_v < 4
            if on_outline and facing < _FLYING_FACING:
                continue
            pixel, facing = row * width + column, max(facing, _LEAST_FACING)
            planes[pixel, _INVERSE], planes[pixel, _BY_U], planes[pixel, _BY_V] = here, by_u, by_v
            planes[pixel, _RANGE] = facing * ray_m
            planes[pixel, _TRUST] = facing * (_OUTLINE_WEIGHT if on_outline else 1.0)


@inlined
def _slope(inverse: np.ndarray, row: int, column: int, down: int, right: int) -> tuple[float, int]:
    """Over up to two pixels each way that lie on this pixel's surface; and on how many sides there is one."""
    here, rise, run, sides = inverse[row, column], 0.0, 0, 0
    for side in (-1, 1):
        last = here
        for step in (1, 2):
            y, x = row + side * step * down, column + side * step * right
            inside = 0 <= y < inverse.shape[0] and 0 <= x < inverse.shape[1]
            if not inside or abs(inverse[y, x] - last) > DEPTH_JUMP * here:
                break
            rise, run, last, sides = rise + side * (inverse[y, x] - last), run + 1, inverse[y, x], sides + (step == 1)
    return rise / max(run, 1), sides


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
                if planes[pixel, _INVERSE] == 0:
                    continue
                tilt = planes[pixel, _BY_U] * (u - int(u) - 0.5) + planes[pixel, _BY_V] * (v - int(v) - 0.5)
                ratio = depth * (planes[pixel, _INVERSE] + tilt)  # of the point's depth to the plane's
                distance = (1 - ratio) * planes[pixel, _RANGE]
                band = depth * max(bands[view], _BAND_IN_SIGMAS * planes[pixel, _SIGMA])
                weight = planes[pixel, _TRUST] * inverse**3  # a sensor errs most far away
                verdict = sight(distance, 0.0, band)
                if verdict == HIDDEN:
                    if in_full and ratio * _RIVAL_DEPTH < 1:
                        sums[point, RIVALS] += weight
                elif verdict == SEES_THROUGH:
                    sums[point, THROUGH] += _THROUGH_WEIGHT * weight
                    sums[point, THROUGH_DISTANCE] += _THROUGH_WEIGHT * weight * band
                else:
                    weight *= min(1.0, 1 + 0.5 * distance / band)  # what lies behind a surface was not seen
                    sums[point, COUNT] += 1
                    sums[point, WEIGHT] += weight
                    sums[point, DISTANCE] += weight * distance
                    if in_full:
                        sums[point, SQUARED] += weight * distance * distance
                        sums[point, DEPTH] += weight * depth
                        sums[point, SIGMA] += weight * depth * planes[pixel, _SIGMA]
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
