"""The Gaussians that training starts from. Each surface is lifted once, from the photo that shows it most finely."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from depthcast.geometry.camera import resized_camera
from depthcast.geometry.fill import nearest_of
from depthcast.geometry.view import View, capped_size, resized_color, resized_depth
from depthcast.splat.devices import make_renderer
from depthcast.splat.gaussians import Gaussians, concatenate
from depthcast.splat.lift import LiftShape, lift_view
from depthcast.splat.training.album import SMALL_SIDE_PX, Album, Page
from depthcast.splat.training.survey import Picture, Survey
from depthcast.support.threads import parallel_map

_MOST_PIXELS, _PIXELS_IN_ALL = 256 * 192, 3_000_000
_GAP_PX = 1.5  # a hole is closed as far as this from its rim
_CELLS = (8, 4, 2, 1)  # a cell of each side may get one seed
# A cell of 4 has a roughness of 1 if its colours range this far, or its depths this far from a plane, as a share.
_PLAIN, _FLAT, _ROUGHEST = 0.04, 0.015, 10
_LIMITS = 1.02 ** np.arange(100)  # on the roughness. The last passes every cell.
_LEAST_OWNED = 0.3  # of a cell
_SHAPE = LiftShape(sigma_px=0.62, thickness=0.3, max_stretch=3, opacity=0.8, flying_opacity=0.4, flying_jump=0.06)


class Seeds(NamedTuple):
    gaussians: Gaussians
    gains: np.ndarray  # (photos, 3)
    shares: np.ndarray  # of each photo, that no other shows more finely


class _Level(NamedTuple):
    """A view's cells of one size."""

    roughness: np.ndarray
    parents: np.ndarray  # the roughness of the cell that each lies in, which is no less
    owned: np.ndarray
    depth_m: np.ndarray


def seeds_of(album: Album, count: int) -> Seeds:
    """At most `count`, of degree 0."""
    size = capped_size(album.page(0, SMALL_SIDE_PX).camera, min(_MOST_PIXELS, _PIXELS_IN_ALL // len(album)))
    width, height = (-(-side // _CELLS[0]) * _CELLS[0] for side in size)
    pictures = [_picture(page, width, height) for page in album.pages(SMALL_SIDE_PX)]
    survey = Survey(pictures, album.weights, album.median_depth_m)
    views = [View(each.camera, each.depth_m * np.isfinite(each.sigma_m), each.color) for each in pictures]
    first, shares = _lifted(views, survey, count * 3 // 4), survey.owned.mean((1, 2))
    depths_m = (resized_depth(each, (height, width)) for each in survey.second_round(make_renderer(first)))
    views = [replace(view, depth_m=depth_m) for view, depth_m in zip(views, depths_m, strict=True)]
    second = _lifted(views, survey, min(count - len(first), count // 3))
    return Seeds(concatenate([first, second]), survey.gains, shares + survey.owned.mean((1, 2)))


def _picture(page: Page, width: int, height: int) -> Picture:
    gap_px, nearest = nearest_of(page.depth[..., 0] > 0)
    closed = page.depth.reshape(-1, 2).take(nearest, 0) * (gap_px <= _GAP_PX)[..., None]
    with np.errstate(divide="ignore"):
        sigma_m = 1 / cv2.resize(closed[..., 1], (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    color = cv2.resize(page.photo, (width, height), interpolation=cv2.INTER_AREA)
    depth_m = resized_depth(closed[..., 0], (height, width))
    return Picture(resized_camera(page.camera, width, height), color, depth_m, sigma_m)


def _lifted(views: list[View], survey: Survey, count: int) -> Gaussians:
    """Each view is cut into the largest cells whose roughness is under one limit, the least that keeps to `count`."""
    trees = parallel_map(lambda number: _levels(views[number], survey.owned[number]), range(len(views)))
    counts = np.zeros(len(_LIMITS), int)
    for level in (level for tree in trees for level in tree):
        counts += np.searchsorted(np.sort(level.roughness[level.owned]), _LIMITS)
        counts -= np.searchsorted(np.sort(level.parents[level.owned]), _LIMITS)
    limit = _LIMITS[np.argmax(counts <= max(count, counts.min()))]

    def lift(number: int) -> Gaussians:
        view, parts = views[number], list[Gaussians]()
        assert view.color is not None
        for level in trees[number]:
            chosen = level.owned & (level.roughness < limit) & (level.parents >= limit)
            if chosen.any() or not parts:
                color = resized_color(view.color, chosen.shape) / survey.gains[number]
                camera = resized_camera(view.camera, *chosen.shape[::-1])
                parts.append(lift_view(View(camera, level.depth_m), color, 0, _SHAPE, chosen))
        return concatenate(parts)

    seeds = concatenate(parallel_map(lift, range(len(views))))
    return seeds.subset(np.linspace(0, len(seeds) - 1, min(count, len(seeds))).astype(int))


def _levels(view: View, owned: np.ndarray) -> list[_Level]:
    assert view.color is not None
    (height, width), measured, levels = view.depth_m.shape, view.depth_m > 0, []
    share = owned.repeat(2, 0).repeat(2, 1).astype(np.float32) * measured
    log_depth = np.log(np.maximum(view.depth_m.ravel()[nearest_of(measured)[1]], 1e-9))
    parents = np.full((height // _CELLS[0], width // _CELLS[0]), np.inf, np.float32)
    for cell in _CELLS:
        bends = _range(log_depth - cv2.blur(log_depth, (cell + 1, cell + 1)), cell) / _FLAT
        colors = np.maximum.reduce(cv2.split(_range(view.color, cell).copy())) / np.float32(255 * _PLAIN)
        roughness = np.minimum(np.sqrt(np.minimum(np.maximum(bends, colors), _ROUGHEST)) * (cell / 4), parents)
        depth_m = resized_depth(view.depth_m, parents.shape)
        mine = (cv2.resize(share, parents.shape[::-1], interpolation=cv2.INTER_AREA) > _LEAST_OWNED) & (depth_m > 0)
        levels.append(_Level(roughness, parents, mine, depth_m))
        parents = roughness.repeat(2, 0).repeat(2, 1)
    return levels


def _range(image: np.ndarray, cell: int) -> np.ndarray:
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((cell, cell)), anchor=(0, 0))[::cell, ::cell]
