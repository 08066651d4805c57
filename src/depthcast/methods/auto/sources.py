"""The views that serve a query, with all that can be known of them before the query is. The next often has the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from depthcast.geometry.camera import Camera, camera_distance, pixel_transfer
from depthcast.geometry.view import View, capped_size, resized_view
from depthcast.methods.auto.images import DepthImages
from depthcast.methods.auto.planes import Planes, find_planes
from depthcast.methods.auto.surfels import Surfels, surfels_of
from depthcast.support.threads import parallel_map

WORKING_PIXELS = 256 * 192  # what the network was trained on
VIEWS_A_QUERY = 8


@dataclass(frozen=True, eq=False)
class Sources:
    surfels: Sequence[Surfels]
    cameras: Sequence[Camera]
    images: DepthImages  # as seen from the first camera
    planes: Planes
    nearest_m: float  # the 1st, 50th and 99th percentile of what they measured
    typical_m: float
    farthest_m: float
    stride: float  # the median `camera_distance` from one to the nearest other, which tells of the camera's speed
    missing_share: float  # of their pixels

    @classmethod
    def of(cls, surfels: Sequence[Surfels]) -> "Sources":
        cameras, images_m = [each.view.camera for each in surfels], [each.view.depth_m for each in surfels]
        depths_m = np.concatenate([each.points_m[:, 2] for each in surfels])
        depths_m = depths_m if len(depths_m) else np.concatenate([image_m[image_m > 0] for image_m in images_m])
        nearest_m, typical_m, farthest_m = np.quantile(depths_m, [0.01, 0.5, 0.99]).tolist()
        apart = np.sort([[camera_distance(a, b, typical_m) for a in cameras] for b in cameras])
        return cls(
            surfels,
            cameras,
            DepthImages.of(cameras, [each.bounds_m for each in surfels], cameras[0]),
            find_planes(surfels),
            nearest_m,
            typical_m,
            farthest_m,
            stride=float(np.median(apart[:, :2].max(1))),
            missing_share=float(np.mean([1 - np.count_nonzero(image_m) / image_m.size for image_m in images_m])),
        )

    def images_from(self, query: Camera) -> DepthImages:
        return self.images._replace(transfers=np.array([pixel_transfer(c, query) for c in self.cameras], np.float32))


@lru_cache(maxsize=2)
def working_sources(views: tuple[View, ...]) -> Sources:
    """At the network's size."""
    return Sources.of(parallel_map(working_surfels, views))


@lru_cache(maxsize=1)
def detailed_sources(views: tuple[View, ...]) -> Sources:
    """At their own size."""
    return Sources.of(parallel_map(_detailed_surfels, views))


@lru_cache(maxsize=VIEWS_A_QUERY)
def _detailed_surfels(view: View) -> Surfels:
    return working if (working := working_surfels(view)).view is view else surfels_of(view)


@lru_cache(maxsize=4 * VIEWS_A_QUERY)
def working_surfels(view: View) -> Surfels:
    working = resized_view(view, capped_size(view.camera, WORKING_PIXELS))
    if not working.depth_m.any():  # a few scattered returns can fall between the samples
        rows, columns = np.nonzero(view.depth_m)
        at = rows * working.camera.height // view.camera.height, columns * working.camera.width // view.camera.width
        working.depth_m[at] = view.depth_m[rows, columns]
    return surfels_of(working)
