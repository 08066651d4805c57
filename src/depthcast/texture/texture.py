"""From a mesh and photos to one image, and each face's place in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from depthcast.geometry.fill import nearest_of
from depthcast.geometry.view import View
from depthcast.mapping.mesh import Mesh
from depthcast.mapping.mesh_exposure import exposure_gains
from depthcast.support.threads import parallel_map
from depthcast.texture.align import aligned, judged
from depthcast.texture.atlas import GUTTER, Atlas, Charts
from depthcast.texture.canvas import Canvas
from depthcast.texture.looks import Look, Photos, rgb_of, sharpest_look
from depthcast.texture.raster import Triangles

Progress = Callable[[str, float], None]

_PIXELS_A_LOOK, _PIXELS_IN_ALL = 320 * 240, 40_000_000
_COARSE = 0.7  # texels to a pixel of the nearest look
_ROUNDS = 2
_BAND_ROWS = 256
_JPEG_QUALITY = 90
# A photo weighs its quality to a power. A low one gives a blend with no seams, and a high one the best photo's detail.
_SMOOTH, _SHARP = 1.5, 6.0
_SHARPENING = 0.5  # makes up for resampling twice: onto the atlas, and from it onto a screen


@dataclass(frozen=True, eq=False)
class Texture:
    image: np.ndarray  # (H, W, 3) uint8 sRGB
    uv: np.ndarray  # (F, 3, 2) float32 for each face's corners, from the image's top left corner

    def cut_at_seams(self, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For formats with one place in the image a vertex: each new vertex's old one, its place, and the new faces."""
        corners, new_faces = np.unique(np.c_[faces.ravel(), self.uv.reshape(-1, 2)], axis=0, return_inverse=True)
        return corners[:, 0].astype(np.int64), corners[:, 1:], new_faces.reshape(-1, 3)

    def jpeg(self) -> bytes:
        options = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
        return bytes(cv2.imencode(".jpg", cv2.cvtColor(self.image, cv2.COLOR_RGB2BGR), options)[1])


def texture_of(mesh: Mesh, photos: Photos, progress: Progress) -> Texture | None:
    """None if no photo shows the mesh."""
    progress("Choosing photos", 0.1)
    triangles = Triangles.of(mesh.vertices, mesh.faces)
    if not (looks := _levelled(_looks(triangles, photos, mesh.typical_depth))):
        return None
    charts = Charts.of(mesh.vertices, mesh.faces, _texels_a_metre(triangles, looks))
    coarse = Atlas.of(charts, _COARSE / float(np.median([look.zoom for look in looks])))
    typical = np.median([np.median(look.quality[look.owners >= 0]) for look in looks])

    def weight(look: Look, power: float) -> np.ndarray:
        return np.clip(look.quality / typical, 1e-4, 1e4).astype(np.float32) ** power

    def agreed(looks: list[Look], last: bool) -> list[Look]:
        blend = Canvas.blank(triangles, coarse)
        for look in looks:
            blend.paint(look, look.color, weight(look, _SMOOTH))

        def compared(look: Look) -> Look:
            look = aligned(look, drawn := blend.drawn(look))
            return judged(look, drawn) if last else look

        return parallel_map(compared, looks)

    for done in range(_ROUNDS):
        progress("Aligning photos", 0.3 + 0.3 * done / _ROUNDS)
        looks = agreed(looks, last=done == _ROUNDS - 1)
    canvas = Canvas.blank(triangles, Atlas.of(charts, 1))
    for done, look in enumerate(looks):
        progress("Painting the texture", 0.6 + 0.4 * done / len(looks))
        rgb = rgb_of(photos.frame(look.index))
        rgb = cv2.addWeighted(rgb, 1 + _SHARPENING, cv2.GaussianBlur(rgb, (0, 0), 1), -_SHARPENING, 0)
        canvas.paint(look, rgb, weight(look, _SHARP))
    uv = (canvas.atlas.corners + 0.5) / canvas.atlas.owners.shape[::-1]
    return Texture(_finished(canvas, mesh), uv.astype(np.float32))


def _looks(triangles: Triangles, photos: Photos, depth_m: float) -> list[Look]:
    viewpoints = photos.viewpoints(depth_m)
    pixels = min(_PIXELS_A_LOOK, _PIXELS_IN_ALL // len(viewpoints))
    return list(filter(None, parallel_map(lambda each: sharpest_look(photos, each, triangles, pixels), viewpoints)))


def _levelled(looks: list[Look]) -> list[Look]:
    gains = exposure_gains(View(look.camera, look.depth_m, look.color / np.float32(255)) for look in looks)
    return [replace(look, gain=gain[None, None]) for look, gain in zip(looks, gains, strict=True)]


def _texels_a_metre(triangles: Triangles, looks: list[Look]) -> np.ndarray:
    """As fine as each face's nearest photo. One that covers no pixel takes after the nearest that does."""
    densities = np.zeros(len(triangles.corners_m))
    for look in looks:
        owners, inverse = look.owners[look.owners >= 0], look.inverse[look.owners >= 0]
        totals, counts = (np.bincount(owners, each, len(look.faces)) for each in (inverse, None))
        means = totals / np.maximum(counts, 1)
        densities[look.faces] = np.maximum(densities[look.faces], means * look.zoom * look.camera.K[0, 0])
    middles_m, shown = triangles.middles_m, densities > 0
    densities[~shown] = densities[shown][KDTree(middles_m[shown]).query(middles_m[~shown], eps=1)[1]]
    return densities


def _finished(canvas: Canvas, mesh: Mesh) -> np.ndarray:
    """What no photo shows takes the vertices' colours. Gutters and the space between charts take the nearest colour."""

    def band(first: int) -> np.ndarray:
        top, end = max(first - GUTTER, 0), first + _BAND_ROWS + GUTTER
        texels, owners = canvas.texels[top:end], canvas.atlas.owners[top:end]
        image, painted = cv2.cvtColor(cv2.convertScaleAbs(texels), cv2.COLOR_RGBA2RGB), texels[..., 3] > 0
        beside = cv2.dilate(painted.view(np.uint8), np.ones((GUTTER, GUTTER), np.uint8)).view(bool)
        rows, columns = np.nonzero((owners >= 0) & ~beside)
        faces, places = owners[rows, columns], np.c_[columns, top + rows, np.ones_like(rows)]
        shares = np.einsum("nij,nj->ni", canvas.atlas.shares_from_texel[faces], places).clip(0, 1)
        colors = np.einsum("ni,nic->nc", shares / shares.sum(axis=1, keepdims=True), mesh.colors[mesh.faces[faces]])
        image[rows, columns], painted[rows, columns] = np.rint(255 * colors), True
        return image.reshape(-1, 3).take(nearest_of(painted)[1][first - top :][:_BAND_ROWS], axis=0)

    return np.concatenate(parallel_map(band, range(0, len(canvas.texels), _BAND_ROWS)))
