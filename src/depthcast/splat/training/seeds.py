"""The Gaussians that training starts from. Each surface is lifted once, from the photo that shows it most finely."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, resized_camera
from depthcast.geometry.fill import nearest_of
from depthcast.geometry.rigid import invert_pose, separation
from depthcast.geometry.view import View, capped_size, resized_color, resized_depth
from depthcast.sensing.sight import SEES_THROUGH, SIGMAS, sights
from depthcast.splat.devices import make_renderer
from depthcast.splat.gaussians import Gaussians, Rendering, concatenate
from depthcast.splat.lift import LiftShape, lift_view
from depthcast.splat.training.album import SMALL_SIDE_PX, Album
from depthcast.splat.training.overlap import Thumbnails, compare, mismatch
from depthcast.support.threads import parallel_map

_MOST_PIXELS, _PIXELS_IN_ALL = 256 * 192, 3_000_000
_CELLS = (8, 4, 2, 1)  # a cell of this side gets one seed if it is plain and flat enough for the budget
_PLAIN, _FLAT = (
    0.04,
    0.015,
)  # the range of its colours, and of its depths from a plane as a share, that are always enough
_ROUGHEST = 10
_LEAST_OWNED = 0.3  # of a cell
_SHAPE = LiftShape(sigma_px=0.62, thickness=0.3, max_stretch=3, opacity=0.8, flying_opacity=0.4, flying_jump=0.06)
_GAP_PX = 1.5  # a hole is closed as far as this from its rim
_BARE_ALPHA = 0.6
_PARTNERS, _GUESS_PARTNERS = 96, 12
_GUESSES = 1.22 ** np.arange(-2, 11)  # of a hole's depth, over its rim's
_GUESS_PRIOR, _GUESS_SIGMA = 0.012, 0.04
_GAIN_PRIOR = 0.12


@dataclass
class _Picture:
    camera: Camera
    color: np.ndarray  # uint8
    depth_m: np.ndarray  # with what the sensor gave past its reach
    sigma_m: np.ndarray  # infinite there


def seeds_of(album: Album, count: int, sh_degree: int) -> tuple[Gaussians, np.ndarray]:
    """At most `count`, and each photo's (3,) gain."""
    size = capped_size(album.page(0, SMALL_SIDE_PX).camera, min(_MOST_PIXELS, _PIXELS_IN_ALL // len(album)))
    width, height = (-(-side // _CELLS[0]) * _CELLS[0] for side in size)
    pictures = [_picture(album, number, width, height) for number in range(len(album))]
    survey = _Survey(pictures, album)
    owned, gains = survey.owners()
    survey.small.colors[:] /= gains[:, None, None]
    views = [View(each.camera, each.depth_m * np.isfinite(each.sigma_m), each.color) for each in pictures]
    measured = _lifted(views, owned, gains, count * 3 // 4, sh_degree)

    renderer = make_renderer(measured)
    bare = [survey.bare(number, renderer.render(camera)) for number, camera in enumerate(survey.cameras)]
    survey.offer(*map(np.array, zip(*bare, strict=True)))
    owned, guesses_m = survey.owners()[0], survey.small.depths_m
    views = [
        replace(view, depth_m=resized_depth(guess_m, (height, width)))
        for view, guess_m in zip(views, guesses_m, strict=True)
    ]
    return concatenate(
        [measured, _lifted(views, owned, gains, min(count - len(measured), count // 3), sh_degree)]
    ), gains


def _picture(album: Album, number: int, width: int, height: int) -> _Picture:
    page = album.page(number, SMALL_SIDE_PX)
    gap_px, nearest = nearest_of(page.depth[..., 0] > 0)
    closed = page.depth.reshape(-1, 2)[nearest] * (gap_px <= _GAP_PX)[..., None]
    with np.errstate(divide="ignore"):
        sigma_m = 1 / cv2.resize(closed[..., 1], (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    color = cv2.resize(page.photo, (width, height), interpolation=cv2.INTER_AREA)
    return _Picture(
        resized_camera(page.camera, width, height), color, resized_depth(closed[..., 0], (height, width)), sigma_m
    )


class _Survey:
    """The photos against one another, at half the seeds' finest grid."""

    def __init__(self, pictures: list[_Picture], album: Album) -> None:
        self.cameras = [
            resized_camera(each.camera, each.camera.width // 2, each.camera.height // 2) for each in pictures
        ]
        self._Ks, self._poses = (
            np.array([getattr(camera, name) for camera in self.cameras]) for name in ("K", "world_from_camera")
        )
        shape, self._scale_m = (self.cameras[0].height, self.cameras[0].width), album.median_depth_m
        self._readings_m = np.array([resized_depth(each.depth_m, shape) for each in pictures])
        sigmas_m = np.array([each.sigma_m[1::2, 1::2] for each in pictures])
        colors = np.array([resized_color(each.color, shape) for each in pictures])
        # The last factor breaks the ties of a camera that stands still.
        coarseness = album.weights**-0.3 / self._Ks[:, 0, 0] * (1 + 1e-5 * np.arange(len(pictures)))
        depths_m = self._readings_m * np.isfinite(sigmas_m)
        self.small = Thumbnails(depths_m, sigmas_m, colors, depths_m > 0, coarseness)

    def _partners(self, own: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The nearest other photos, and `pixel_transfer` to each."""
        others = np.argsort(separation(self._poses, self._poses[own], self._scale_m), kind="stable")
        others = others[others != own][:count]
        transfers = self._Ks[others] @ (invert_pose(self._poses[others]) @ self._poses[own])[:, :3]
        transfers[..., :3] = transfers[..., :3] @ np.linalg.inv(self._Ks[own])
        return others, transfers

    def owners(self) -> tuple[np.ndarray, np.ndarray]:
        """The pixels that each photo should lift, and the gains that make all photos agree best."""

        def work(own: int) -> tuple[np.ndarray, ...]:
            others, transfers = self._partners(own, _PARTNERS)
            return others, *compare(self.small, own, others, transfers)

        results, count = parallel_map(work, range(len(self.cameras))), len(self.cameras)
        weights, logs = np.zeros((count, count)), np.zeros((count, count, 3))
        for own, (others, finest, shared) in enumerate(results):
            dark = 0.02 * shared[:, :1] + 1e-9
            weights[own, others], logs[own, others] = (
                shared[:, 0] / finest.size,
                np.log((shared[:, 1:4] + dark) / (shared[:, 4:] + dark)),
            )
        pulls, weights = weights[..., None] * logs, weights + weights.T
        normal = np.diag((1 + _GAIN_PRIOR) * weights.sum(1) + 1e-3) - weights
        gains = np.linalg.solve(normal, pulls.sum(1) - pulls.sum(0))
        return np.array([result[1] for result in results]), np.exp(gains - np.median(gains, 0))

    def offer(self, bare: np.ndarray, guesses_m: np.ndarray) -> None:
        """From now on only the `bare` pixels may be lifted."""
        self.small.offers[:], guessed = bare, guesses_m > 0
        self.small.depths_m[guessed], self.small.sigmas_m[guessed] = (
            guesses_m[guessed],
            _GUESS_SIGMA * guesses_m[guessed],
        )

    def bare(self, own: int, drawn: Rendering) -> tuple[np.ndarray, np.ndarray]:
        """The pixels that show no seed, or one behind their depth; and a guess at the depth of those that have none."""
        depth_m, sigma_m = self.small.depths_m[own], self.small.sigmas_m[own]
        drawn_m = (drawn.alpha > _BARE_ALPHA) * drawn.raw_depth_m / np.maximum(drawn.alpha, _BARE_ALPHA)
        bare = (drawn_m == 0) | (
            (depth_m > 0) & (sights(drawn_m, depth_m, 2 * SIGMAS * np.minimum(sigma_m, depth_m)) == SEES_THROUGH)
        )
        return bare, self._guess(own, bare & (depth_m == 0), drawn_m)

    def _guess(self, own: int, bare: np.ndarray, drawn_m: np.ndarray) -> np.ndarray:
        """The depths at which the other photos agree best."""
        if not bare.any():
            return np.zeros(bare.shape, np.float32)
        known_m = np.where(self._readings_m[own] > 0, self._readings_m[own], drawn_m)
        known_m = known_m if known_m.any() else np.full_like(known_m, self._scale_m)
        # The far side of the rim, since a guess that is too near would hide what other photos see.
        rim_m = bare * cv2.dilate(known_m, np.ones((3, 3))).ravel()[nearest_of(known_m > 0)[1]]
        partners, share = self._partners(own, _GUESS_PARTNERS), cv2.blur(bare.astype(np.float32), (7, 7))
        costs = [
            cv2.blur(mismatch(self.small, own, *partners, rim_m * factor), (7, 7))
            + share * _GUESS_PRIOR * abs(np.log(factor))
            for factor in _GUESSES
        ]
        return (rim_m * _GUESSES[np.argmin(costs, 0)]).astype(np.float32)


def _lifted(views: list[View], owned: np.ndarray, gains: np.ndarray, count: int, sh_degree: int) -> Gaussians:
    """Each view is cut into the largest cells whose roughness is under one limit, the least that keeps to `count`."""
    trees = parallel_map(lambda number: _tree(views[number], owned[number]), range(len(views)))
    roughness, above = (
        np.sort(np.concatenate([level[part][level[2]] for tree in trees for level in tree])) for part in (0, 1)
    )
    limits = 1.02 ** np.arange(100)
    counts = np.searchsorted(roughness, limits) - np.searchsorted(above, limits)
    limit = limits[np.argmax(counts <= max(count, counts.min()))]

    def lift(number: int) -> Gaussians:
        view, parts = views[number], []
        for cell, (rough, parent, wanted, depth_m) in zip(_CELLS, trees[number], strict=True):
            chosen = wanted & (rough < limit) & (parent >= limit)
            if chosen.any() or cell == _CELLS[0]:
                color = resized_color(view.color, depth_m.shape) / gains[number]
                camera = resized_camera(view.camera, *depth_m.shape[::-1])
                parts.append(lift_view(View(camera, depth_m), color, sh_degree, _SHAPE, chosen))
        return concatenate(parts)

    seeds = concatenate(parallel_map(lift, range(len(views))))
    return seeds.subset(np.linspace(0, len(seeds) - 1, min(count, len(seeds))).astype(int))


def _tree(view: View, owned: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """For each size of cell: its roughness, its parent's, which is no less; whether it is owned; and its depth."""
    (height, width), levels = view.depth_m.shape, []
    owned = owned.repeat(2, 0).repeat(2, 1).astype(np.float32) * (view.depth_m > 0)
    log_depth, parent = (
        np.log(np.maximum(view.depth_m.ravel()[nearest_of(view.depth_m > 0)[1]], 1e-9)),
        np.full((height // _CELLS[0], width // _CELLS[0]), 1e30, np.float32),
    )
    for cell in _CELLS:
        shape = height // cell, width // cell
        bends = log_depth - cv2.blur(log_depth, (cell + 1, cell + 1))
        color = _range(view.color, cell)
        rough = np.maximum(np.maximum(color[..., 0], color[..., 1]), color[..., 2]) / np.float32(255 * _PLAIN)
        rough = np.maximum(rough, _range(bends, cell) / np.float32(_FLAT))
        rough = np.minimum(np.sqrt(np.minimum(rough, _ROUGHEST)) * (cell > 1) * np.float32(cell / 4), parent)
        depth_m = resized_depth(view.depth_m, shape)
        wanted = (cv2.resize(owned, shape[::-1], interpolation=cv2.INTER_AREA) > _LEAST_OWNED) & (depth_m > 0)
        levels.append((rough, parent, wanted, depth_m))
        parent = rough.repeat(2, 0).repeat(2, 1)
    return levels


def _range(image: np.ndarray, cell: int) -> np.ndarray:
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((cell, cell)), anchor=(0, 0))[::cell, ::cell]
