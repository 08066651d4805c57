"""From a capture's photos to a splat: seed it, and train on one photo at a time, coarse to fine, while it grows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from depthcast.geometry.frame import Frame
from depthcast.splat import layout
from depthcast.splat.devices import Device, make_learner
from depthcast.splat.gaussians import SH_C0, Gaussians, spatial_order
from depthcast.splat.training import growth
from depthcast.splat.training.album import MOST_SIDE_PX, SMALL_SIDE_PX, Album, Page
from depthcast.splat.training.cameras import level_gains, photo_fits
from depthcast.splat.training.lesson import Lesson, Target, cloud_of, gaussians_of
from depthcast.splat.training.maths import WINDOW
from depthcast.splat.training.seeds import seeds_of
from depthcast.splat.ttt import Progress

MAX_GAUSSIANS = 400_000
_STEPS, _STEPS_A_PHOTO = 1500, (20, 50)  # by default, and the least and most for each photo
_SEED_SHARE = 0.4  # of the budget
_GROWTH, _DETAIL_PX = 2, 4  # a scene needs this many Gaussians a seed, and one for so many pixels of detail
# Harmonics get the bytes that Gaussians do not need: the most of those, and the fewest photos, for each degree.
_DEGREES = ((270_000, 12), (170_000, 24))
_LEVEL_ENDS = (0.35, 0.7)  # as shares of the steps. The last level is the photos' own size.
_MOST_WINDOW_PX = 1024
_ROUNDS, _GROWTH_END = 12, 0.75
# Each rate's first value, and the share of it that is left at the end. A warp's is in pixels.
_RATES = {
    "mean": (0.08, 0.1),
    "scale": (0.03, 0.15),
    "logit": (0.1, 0.3),
    "color": (0.04, 0.1),
    "sh": (0.01, 0.2),
    "turn": (0.02, 0.2),
    "warp": (1.0, 0.08),
}
_COLOR_WEIGHT, _SSIM_WEIGHT, _DEPTH_WEIGHT, _KNEE = 0.8, 0.1, 0.003, 0.03
_LOSS_UNIT = 1e5  # keeps the squares of gradients well inside float32


class Training:
    """Making it reads the frames and seeds the splat. It has `gaussians` from then on, however far it has run.

    Attributes:
        steps: As given, or as many as the camera's way needs.
        fits: The pose and exposure of each of the album's photos.
    """

    def __init__(
        self,
        frames: Sequence[Frame],
        steps: int | None = None,
        max_gaussians: int = MAX_GAUSSIANS,
        sh_degree: int | None = None,
        device: Device = "cpu",
        reading: Progress | None = None,
    ) -> None:
        self.album = album = Album(frames, None if steps is None else steps // _STEPS_A_PHOTO[0], reading)
        self.steps = int(np.clip(_STEPS, *np.multiply(_STEPS_A_PHOTO, len(album)))) if steps is None else steps
        seeds, gains, shares = seeds_of(album, int(_SEED_SHARE * max_gaussians))
        count = min(max_gaussians, int(_GROWTH * len(seeds) + shares @ album.details_px / _DETAIL_PX))
        if sh_degree is None:
            sh_degree = sum(count <= most and len(album) >= least for most, least in _DEGREES)
        seeds = seeds.with_degree(sh_degree)
        self.done, self.fits = 0, photo_fits(album, gains)
        self._counts, self._sh_terms = (len(seeds), count), seeds.sh.shape[1]
        self._origin_m, self._camera = layout.origin_of(seeds), album.page(0).camera
        self._random, self._learner = np.random.default_rng(0), make_learner(self._origin_m, device)
        self._learner.hold(cloud_of(seeds.subset(spatial_order(seeds.means_m)), self._origin_m))

    def gaussians(self) -> Gaussians:
        return gaussians_of(self._learner.cloud(), self._origin_m)

    def run(self, progress: Progress | None = None) -> Gaussians:
        for number in self._turns():
            share = self.done / self.steps
            page, fit = self.album.page(number, self._side_px(share)), self.fits[number]
            rates = {name: first * left ** (share**1.5) for name, (first, left) in _RATES.items()}
            if min(page.photo.shape[:2]) >= 2 * WINDOW:
                lesson = self._lesson(page, number, rates)
                fit.step(self._learner.step(lesson), rates["warp"] / page.camera.K[0, 0])
            self.done += 1
            if progress:
                progress(self.done, self.steps)
        return self.gaussians()

    def _turns(self) -> Iterator[int]:
        """The photo of each step. A round goes over them all, and then again and again over the sharper ones."""
        rounds, odds = 0, np.ones(len(self.album))
        while self.done < self.steps:
            if rounds < (due := min(int(self.done / self.steps / _GROWTH_END * _ROUNDS), _ROUNDS)):
                rounds, odds = due, np.ones(len(odds))
                self._grow(rounds / _ROUNDS)
            numbers = self._random.permutation(np.flatnonzero(self._random.random(len(odds)) < odds))
            yield from numbers[: self.steps - self.done].tolist()
            odds = self.album.weights
            level_gains(self.fits)

    def _grow(self, share: float) -> None:
        first, last = self._counts
        cloud = growth.grown(self._learner.cloud(), round(first * (last / first) ** share), self._camera.K[0, 0])
        self._learner.hold(cloud)

    def _side_px(self, share: float) -> float:
        level, own_px = sum(share >= end for end in _LEVEL_ENDS), max(self._camera.width, self._camera.height)
        if level == len(_LEVEL_ENDS) or own_px <= SMALL_SIDE_PX:
            return MOST_SIDE_PX
        return float(SMALL_SIDE_PX * (own_px / SMALL_SIDE_PX) ** (level / len(_LEVEL_ENDS)))

    def _lesson(self, page: Page, number: int, rates: dict[str, float]) -> Lesson:
        (left, width), (top, height) = map(self._span, (page.camera.width, page.camera.height))
        K = page.camera.K - [[0, 0, left], [0, 0, top], [0, 0, 0]]
        camera, fit = replace(page.camera, K=K, width=width, height=height), self.fits[number]
        weights = np.array([_COLOR_WEIGHT, _SSIM_WEIGHT, 3 * _DEPTH_WEIGHT]) * _LOSS_UNIT / page.photo.size
        to_depth = fit.transfer(page.depth_camera, camera).ravel()
        # Over a background that keeps changing, only an opaque splat matches the photo.
        row = np.concatenate([(left, top), 1 / (255 * fit.gain), self._random.random(3), to_depth, weights, [_KNEE]])
        return Lesson(camera, fit.warp(), Target(page.photo, page.depth, row.astype(np.float32)), self._rules(rates))

    def _span(self, side_px: int) -> tuple[int, int]:
        """Where a window begins along one side of a photo, and its length."""
        length = min(side_px, _MOST_WINDOW_PX)
        start = min(max(int(self._random.integers(side_px)) - length // 2, 0), side_px - length)
        skip = int(self._random.integers(WINDOW))
        return start + skip, (length - skip) // WINDOW * WINDOW

    def _rules(self, rates: dict[str, float]) -> np.ndarray:
        """The limits keep a colour off its clamp, where it has no gradient, and all within an SPZ file's range."""
        log_depth = np.log(self.album.median_depth_m)
        rules = [
            (rates["mean"], -np.inf, np.inf),
            (rates["scale"], log_depth - 9.5, log_depth),
            (rates["logit"], -8, 6),
            (rates["color"], -0.499 / SH_C0, 0.9 / SH_C0),
            (rates["sh"], -0.9, 0.9),
            (rates["turn"], 0, 0),
        ]
        return np.repeat(np.array(rules, np.float32), [3, 3, 1, 3, 3 * self._sh_terms - 3, 3], 0)
