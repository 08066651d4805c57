"""Views' depth images as vector kernels read them, for eight points at a time on one camera's rays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from depthcast.geometry.camera import Camera, pixel_transfer
from depthcast.support.compiling import inlined
from depthcast.support.vector import floor, gather

_0, _HALF = np.float32(0), np.float32(0.5)


class DepthImages(NamedTuple):
    transfers: np.ndarray  # (views, 3, 4) float32: the `pixel_transfer` from that camera to each
    sizes: np.ndarray  # (views, 3) int64: width, height, and the place of its first pixel in `depths_m`
    depths_m: np.ndarray  # flat float32: each view's planes, one after another; 0 is missing

    @classmethod
    def of(cls, cameras: Sequence[Camera], planes_m: Sequence[np.ndarray], query: Camera) -> "DepthImages":
        starts = np.cumsum([0, *(planes.size for planes in planes_m)])
        return cls(
            np.array([pixel_transfer(camera, query) for camera in cameras], np.float32),
            np.array([(c.width, c.height, start) for c, start in zip(cameras, starts, strict=False)], np.int64),
            np.concatenate([planes.ravel() for planes in planes_m]),
        )


@inlined
def depth_ratio(images: DepthImages, view: int, x: Any, y: Any, inverse: Any) -> Any:
    """The depth in a view, over that in the query, of eight points at these inverse depths on the query's rays."""
    m = images.transfers
    return m[view, 2, 0] * x + (m[view, 2, 1] * y + m[view, 2, 2]) + m[view, 2, 3] * inverse


@inlined
def projected(images: DepthImages, view: int, x: Any, y: Any, inverse: Any) -> tuple[Any, Any, Any]:
    """Which of those points lie in the view's image, their pixels there, and their inverse depths: 0 for the rest."""
    m, width, height = images.transfers, np.float32(images.sizes[view, 0]), np.float32(images.sizes[view, 1])
    ratio = depth_ratio(images, view, x, y, inverse)
    zoom = np.float32(1) / ratio
    u = (m[view, 0, 0] * x + (m[view, 0, 1] * y + m[view, 0, 2]) + m[view, 0, 3] * inverse) * zoom + _HALF
    v = (m[view, 1, 0] * x + (m[view, 1, 1] * y + m[view, 1, 2]) + m[view, 1, 3] * inverse) * zoom + _HALF
    inside = (ratio >= np.float32(0.01)) & (u >= _0) & (u < width) & (v >= _0) & (v < height)
    # Floats count pixels exactly only up to 2²⁴, so the last ones of a larger image could round past its end.
    pixels = min(floor(v) * width + floor(u), width * height * np.float32(1 - 2**-23))
    return inside, inside * pixels, inside * (inverse * zoom)


@inlined
def measured_m(images: DepthImages, view: int, plane: int, pixels: Any) -> Any:
    """Times a point's inverse depth, this is over 1 where the view saw through it, and under 1 where it is hidden."""
    sizes = images.sizes
    return gather(images.depths_m[sizes[view, 2] + plane * sizes[view, 0] * sizes[view, 1] :], pixels)
