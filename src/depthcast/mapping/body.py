"""What moves with a camera, such as the robot's own deck.

A level floor keeps its depth as the robot drives, and so does a wall beside it. But only the body keeps its depth in a
place that the camera, from further back or further on, saw to be empty.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, pixel_transfer, resized_camera
from depthcast.geometry.rigid import separation
from depthcast.geometry.view import View, capped_size
from depthcast.geometry.warp import moved
from depthcast.mapping.readings import least_near
from depthcast.sensing.noise import Noise
from depthcast.sensing.sight import SEES_THROUGH, SUPPORTS, sight
from depthcast.support.compiling import lean_kernel

_PIXELS = 96 * 64
_REACH_M, _WAY_M = 1.0, 1.0  # a body is this near, and a frame serves for comparison over so long a way
_VOTES, _LEAST_PATCH, _SMOOTH = 3, 0.002, 1.15
_LEAST_SLACK = 0.04  # of the depth, since a body shakes
_LEAST_CHANGED = 0.1  # of the image. With less, the wheels may be spinning against an obstacle
# Planes: the earlier frame's depth; the votes of each of its pixels, or -1 once it has moved; the body's depth, or 0.
EARLIER, VOTES, BODY = range(3)


@dataclass(eq=False)
class Body:
    camera: Camera  # the earlier frame's, at the size of `planes`
    planes: np.ndarray

    @classmethod
    def before(cls, view: View) -> "Body":
        """When nothing is known but this frame."""
        camera, depth_m = _small(view)
        return cls(camera, np.stack([depth_m, np.zeros_like(depth_m), np.zeros_like(depth_m)]))

    @property
    def share(self) -> float:
        return np.count_nonzero(self.planes[BODY]) / self.planes[BODY].size

    def suits(self, view: View) -> bool:
        return capped_size(view.camera, _PIXELS) == (self.camera.width, self.camera.height)

    def watch(self, view: View, noise: Noise) -> bool:
        """Returns whether more of the body was found."""
        (camera, depth_m), planes, share = _small(view), self.planes, self.share
        slack = max(float(noise.slack_m(_REACH_M, _REACH_M)) / _REACH_M, _LEAST_SLACK)
        gaps_m, both = np.abs(depth_m - planes[EARLIER]), (depth_m > 0) & (planes[EARLIER] > 0)
        if np.count_nonzero(both & (gaps_m > slack * depth_m)) > _LEAST_CHANGED * np.count_nonzero(both):
            _vote(planes, depth_m, pixel_transfer(self.camera, camera), pixel_transfer(camera, self.camera), slack)
            if np.count_nonzero(proven := planes[VOTES] >= _VOTES) > _LEAST_PATCH * proven.size:
                found = _whole(proven, planes[EARLIER] * ((planes[VOTES] >= 0) & (gaps_m < slack * planes[EARLIER])))
                planes[BODY][found] = planes[EARLIER][found]
        if separation(camera.world_from_camera, self.camera.world_from_camera, _WAY_M) > 1:
            self.camera, planes[EARLIER], planes[VOTES] = camera, depth_m, 0
        return self.share > 1.02 * share

    def bounds_m(self) -> tuple[np.ndarray, np.ndarray]:
        """(h, w) twice: the depths between which a reading is of the body, or flies from its outline."""
        low_m = least_near(self.planes[BODY], 2) * np.float32(1 - 2 * _LEAST_SLACK)
        return low_m, np.where(np.isfinite(low_m), np.float32(2 * _REACH_M), 0)

    def left_out_of(self, view: View) -> View:
        if not self.share or not self.suits(view):
            return view
        size = view.camera.width, view.camera.height
        low_m, high_m = (cv2.resize(each, size, interpolation=cv2.INTER_NEAREST_EXACT) for each in self.bounds_m())
        return replace(view, depth_m=view.depth_m * ((view.depth_m < low_m) | (view.depth_m > high_m)))


def _whole(proven: np.ndarray, steady_m: np.ndarray) -> np.ndarray:
    """With the steady pixels that go on from those without a jump. No other frame may have had them in sight."""
    proven = cv2.morphologyEx(proven.view(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8)).view(bool) & proven
    joins = (steady_m > 0) & (steady_m <= np.max(steady_m * proven)) & (steady_m < _SMOOTH * least_near(steady_m, 1))
    parts = cv2.connectedComponents(joins.view(np.uint8), connectivity=4)[1]
    whole: np.ndarray = proven | joins & np.isin(parts, parts[proven], kind="table")
    return whole


def _small(view: View) -> tuple[Camera, np.ndarray]:
    size = capped_size(view.camera, _PIXELS)
    return resized_camera(view.camera, *size), cv2.resize(view.depth_m, size, interpolation=cv2.INTER_NEAREST_EXACT)


@lean_kernel
def _vote(planes: np.ndarray, depth_m: np.ndarray, back: np.ndarray, forth: np.ndarray, slack: float) -> None:
    height, width = depth_m.shape
    for y in range(height):
        for x in range(width):
            own_m, earlier_m = depth_m[y, x], planes[EARLIER, y, x]
            if sight(own_m, planes[BODY, y, x], 4 * slack * planes[BODY, y, x]) == SEES_THROUGH:
                planes[BODY, y, x] = 0  # it has been taken away
            verdict = sight(own_m, earlier_m, slack * earlier_m)
            if verdict == SEES_THROUGH or not 0 < earlier_m < _REACH_M:
                planes[VOTES, y, x] = -1
            if verdict != SUPPORTS or planes[VOTES, y, x] < 0:
                continue
            for transfer, image in ((back, planes[EARLIER]), (forth, depth_m)):
                u, v, z = moved(transfer, x, y, own_m)
                if z > 0 and 1 <= u < width - 2 and 1 <= v < height - 2:
                    least_m = min(
                        image[int(v) - 1, int(u)],
                        image[int(v) + 2, int(u)],
                        image[int(v), int(u) - 1],
                        image[int(v), int(u) + 2],
                    )
                    if sight(least_m, z, 4 * slack * z) == SEES_THROUGH:
                        planes[VOTES, y, x] += 1
                        break
