"""An atlas that photos are blended onto, and that can be drawn back at each."""

from dataclasses import dataclass

import cv2
import numpy as np

from depthcast.support.compiling import inlined, kernel, lean_kernel
from depthcast.support.threads import on_threads, thread_count
from depthcast.texture.atlas import Atlas, inverses
from depthcast.texture.looks import HIDDEN_UNDER, Look
from depthcast.texture.raster import Triangles

_NEGLIGIBLE = 0.02  # of the weight that a texel has already
_FLOW, _GAIN, _WEIGHT = 0, 2, 5  # the channels of a guide


@dataclass(frozen=True, eq=False)
class Canvas:
    triangles: Triangles
    atlas: Atlas
    texels: np.ndarray  # (H, W, 4) float32: the mean RGB so far, from 0 to 255, and its weight

    @staticmethod
    def blank(triangles: Triangles, atlas: Atlas) -> "Canvas":
        return Canvas(triangles, atlas, np.zeros((*atlas.owners.shape, 4), np.float32))

    def paint(self, look: Look, rgb: np.ndarray, weight: np.ndarray) -> None:
        """Blend in the look's photo, which may have any size, with this (H, W) weight."""
        atlas, size, threads = self.atlas, (look.camera.width, look.camera.height), thread_count()
        guide = np.dstack([cv2.resize(look.flow_px, size), cv2.resize(look.gain, size), weight])
        corners = self.triangles.projected(look.camera, look.faces)
        pixel_from_texel = corners.transpose(0, 2, 1) @ atlas.shares_from_texel[look.faces]
        images = look.inverse, guide, np.array(rgb), self.texels

        def work(thread: int) -> None:
            _paint(look.faces, thread, threads, pixel_from_texel, atlas.first_runs, atlas.runs, *images)

        on_threads(work, threads)

    def drawn(self, look: Look) -> np.ndarray:
        """(H, W, 4): the texels at the look's pixels, with no weight where there is no mesh."""
        shares_from_pixel = inverses(self.triangles.projected(look.camera, look.faces))
        texel_from_pixel = self.atlas.corners[look.faces].transpose(0, 2, 1) @ shares_from_pixel
        u, v = _places(look.owners, look.inverse, texel_from_pixel)
        return cv2.remap(self.texels, u, v, cv2.INTER_LINEAR)


@kernel
def _places(owners: np.ndarray, inverse: np.ndarray, texel_from_pixel: np.ndarray) -> np.ndarray:
    places = np.full((2, owners.shape[0], owners.shape[1]), -2, np.float32)
    for row in range(owners.shape[0]):
        for column in range(owners.shape[1]):
            if owners[row, column] >= 0:
                m = texel_from_pixel[owners[row, column]]
                for axis in range(2):
                    place = m[axis, 0] * column + m[axis, 1] * row + m[axis, 2]
                    places[axis, row, column] = place / inverse[row, column]
    return places


@lean_kernel
def _paint(
    faces: np.ndarray,
    thread: int,
    threads: int,
    pixel_from_texel: np.ndarray,
    first_runs: np.ndarray,
    runs: np.ndarray,
    inverse: np.ndarray,
    guide: np.ndarray,
    rgb: np.ndarray,
    texels: np.ndarray,
) -> None:
    height, width = inverse.shape
    zoom_u, zoom_v = rgb.shape[1] / width, rgb.shape[0] / height
    for place in range(thread, len(faces), threads):
        m = pixel_from_texel[place]
        for run in range(first_runs[faces[place]], first_runs[faces[place] + 1]):
            row = runs[run, 0]
            for column in range(runs[run, 1], runs[run, 2]):
                nearness = 1 / (m[2, 0] * column + m[2, 1] * row + m[2, 2])
                u = (m[0, 0] * column + m[0, 1] * row + m[0, 2]) * nearness
                v = (m[1, 0] * column + m[1, 1] * row + m[1, 2]) * nearness
                if not (nearness > 0 and -0.5 <= u < width - 0.5 and -0.5 <= v < height - 0.5):
                    continue
                x, y = int(u + 0.5), int(v + 0.5)
                hidden = nearness < HIDDEN_UNDER * inverse[y, x]
                if hidden or guide[y, x, _WEIGHT] <= _NEGLIGIBLE * texels[row, column, 3]:
                    continue
                cell = _cell(guide, u, v)
                weight = _bilinear(guide, cell, _WEIGHT)
                u, v = u + _bilinear(guide, cell, _FLOW), v + _bilinear(guide, cell, _FLOW + 1)
                cell = _cell(rgb, (u + 0.5) * zoom_u - 0.5, (v + 0.5) * zoom_v - 0.5)
                texels[row, column, 3] += weight
                share = weight / texels[row, column, 3]
                for channel in range(3):
                    value = guide[y, x, _GAIN + channel] * _bilinear(rgb, cell, channel)
                    texels[row, column, channel] += share * (value - texels[row, column, channel])


@inlined
def _cell(image: np.ndarray, u: float, v: float) -> tuple[int, int, int, int, float, float]:
    """The columns and the rows on each side of a place, and how far it lies between them."""
    last_u, last_v = image.shape[1] - 1, image.shape[0] - 1
    u, v = min(max(u, 0.0), last_u), min(max(v, 0.0), last_v)
    return int(u), min(int(u) + 1, last_u), int(v), min(int(v) + 1, last_v), u - int(u), v - int(v)


@inlined
def _bilinear(image: np.ndarray, cell: tuple[int, int, int, int, float, float], channel: int) -> float:
    left, right, top, bottom, along, down = cell
    upper = (1 - along) * image[top, left, channel] + along * image[top, right, channel]
    lower = (1 - along) * image[bottom, left, channel] + along * image[bottom, right, channel]
    return (1 - down) * upper + down * lower
