"""Dense alignment of two views, coarse to fine, and how far the result can be believed."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from depthcast.geometry.rigid import adjoint, invert_pose, pose_of_twist, separation, twist_of, twist_units
from depthcast.sensing.sight import SEES_THROUGH, SIGMAS, SUPPORTS, sights
from depthcast.support.vector import LANES
from depthcast.tracking import residuals as rows
from depthcast.tracking.blocks import CAMERA_UNKNOWNS, camera_rows
from depthcast.tracking.pyramid import Level, Pyramid

# In scene depths and radians: poses nearer than this are one solution, and a pose less sure than this is none.
SAME_POSE, MOST_SLACK = 0.05, 0.05
MOST_CONFLICT = 0.15  # leaves room for something that moved
_ITERATIONS = 12
_CONVERGED_PX = 0.06
_LEAST_NOISE = np.array([0.1, 3])  # of each term. Faint contrast is often gloss or shading, however well it repeats
# A sensor errs in depth over whole patches, so those residuals are worth less than their spread suggests.
_DEPTH_SAY = 0.42
_DISTORTION = 0.02  # as a share of depth: a sensor's smooth bias, which no roughness shows
# Errors are shared among neighbouring pixels, so a whole image counts as this many measurements.
_INDEPENDENT_POINTS = 100
# Along a direction in which the two images' gradients correlate less than this, they say nothing.
_LEAST_COHERENCE = 0.3

# For each direction of warping: its tables, and what takes their rows to the target's frame.
_Warps = list[tuple[np.ndarray, np.ndarray]]
_UNCHANGED = np.eye(8)


@dataclass(frozen=True, eq=False)
class Match:
    """Two views under one relative pose."""

    pose: np.ndarray  # target_from_source
    information: np.ndarray  # (6, 6), of a twist in the target's frame; zero along what the images leave free
    scale_m: float
    overlap: float  # the share of points that lie on the other view's surface
    conflict: float  # of those and the ones that the other view sees through, the share of the second kind
    correlation: float | None  # of contrast, where both views have some
    agreement: float  # from 0 to 1: how closely depth and contrast coincide where the views overlap
    depth_agreement: float  # the same, of depth alone

    @property
    def slack(self) -> float:
        """The standard deviation of the pose along its weakest direction, in scene depths and radians."""
        return slack_of(self.information, self.scale_m)

    def consistent(self, least_correlation: float = 0.4) -> bool:
        """The images do not contradict the pose, though they may leave some of it free."""
        alike = self.correlation is None or self.correlation >= least_correlation
        return alike and self.overlap >= 0.15 and self.conflict <= MOST_CONFLICT

    @property
    def firm(self) -> bool:
        return self.consistent() and self.slack <= MOST_SLACK

    @property
    def convincing(self) -> bool:
        """Good enough to look for no better pose, or to close a loop."""
        alike = self.conflict <= 0.04 if self.correlation is None else self.correlation >= 0.65
        return self.firm and alike and self.overlap >= 0.3 and self.conflict <= 0.1

    def is_near(self, guess: np.ndarray) -> bool:
        return bool(separation(self.blended(guess), guess, self.scale_m) < SAME_POSE)

    def bears_out(self, guess: np.ndarray) -> bool:
        # The guess is evidence too, and across a wide baseline gloss lowers the correlation.
        return self.consistent(least_correlation=0.3) and self.is_near(guess)

    def blended(self, guess: np.ndarray) -> np.ndarray:
        """The pose, with `guess` standing wherever the images leave it free."""
        prior = np.diag(1 / (2 * MOST_SLACK * twist_units(self.scale_m)) ** 2)
        back = np.linalg.solve(self.information + prior, prior @ twist_of(guess @ invert_pose(self.pose)))
        return pose_of_twist(back) @ self.pose


def slack_of(information: np.ndarray, scale_m: float) -> float:
    units = twist_units(scale_m)
    return float(max(np.linalg.eigvalsh(information * np.outer(units, units))[0], 1e-6) ** -0.5)


class Pair:
    """Two views, each of which is warped into the other. Levels are counted from the finest that they share."""

    def __init__(self, source: Pyramid, target: Pyramid, use_color: bool = True) -> None:
        self.scale_m = (source.scale_m * target.scale_m) ** 0.5
        self._levels = list(zip(source.levels[::-1], target.levels[::-1], strict=False))[::-1]
        self.coarsest = len(self._levels) - 1
        self._terms = 2 if use_color and source.image.grey is not None and target.image.grey is not None else 1
        self._units = twist_units(self.scale_m)
        self._damping = np.diag(1e4 / self._units**2)  # keeps a direction that nothing constrains where it is
        self._scratch = np.empty(3 * LANES, np.float32)

    def aligned(self, pose: np.ndarray, coarsest: int | None = None, finest: int = 0) -> np.ndarray:
        """Gauss-Newton from `pose`, with the noise of each term estimated on the way."""
        noise = np.full(2, 10, np.float32)
        for level in range(self.coarsest if coarsest is None else min(coarsest, self.coarsest), finest - 1, -1):
            for _ in range(_ITERATIONS):
                products = _products(self._both_ways(pose, level, noise), rows.MEAN_JACOBIAN)
                total = _DEPTH_SAY * products[rows.DEPTH] + products[1:].sum(0)
                step = -np.linalg.solve(total[:6, :6] + self._damping, total[:6, rows.RESIDUAL])
                pose = pose_of_twist(step) @ pose
                spread = products[:, rows.RESIDUAL, rows.RESIDUAL] / (products[:, rows.COUNTED, rows.COUNTED] + 1)
                noise[: self._terms] = np.maximum(noise[: self._terms] * spread, _LEAST_NOISE[: self._terms])
                if np.abs(step / self._units).max() * self._levels[level][1].lens[0] < _CONVERGED_PX:
                    break
        return pose

    def confirmed(self, guess: np.ndarray, finest: int = 0) -> Match | None:
        """The match beside a guess that should be good already, if the images bear it out."""
        match = self.match(self.aligned(guess, 1, min(finest, self.coarsest)))
        return match if match.bears_out(guess) else None

    def match(self, pose: np.ndarray, level: int = 1) -> Match:
        level = min(level, self.coarsest)
        both = self._both_ways(pose, level, np.ones(2, np.float32))
        mean, gap = (_products(both, first)[:, :6, :6] for first in (rows.MEAN_JACOBIAN, rows.JACOBIAN_GAP))
        wanted = [rows.COUNTED, rows.ERROR, rows.SIGMA, rows.SOURCE, rows.TARGET]
        table = np.concatenate([tables[:, wanted] for tables, _ in both], -1)
        measured, error, sigma, _, _ = table[rows.DEPTH]
        sight = (measured > 0) * sights(1 - error, 1, _DISTORTION + SIGMAS * sigma)
        near, through = sight == SUPPORTS, sight == SEES_THROUGH
        judged = max(near.sum() + through.sum(), 1)
        closeness = near / (1 + (error / (2 * sigma)) ** 2)
        depth_agreement = float(closeness.sum() / judged)
        ignored, correlation = sum(tables[rows.DEPTH, rows.IGNORED].sum() for tables, _ in both), None
        if self._terms == 2:
            _, error, sigma, source, target = table[rows.CONTRAST]
            closeness /= 1 + (error / (2 * sigma)) ** 2
            source, target = source[near] / sigma[near], target[near] / sigma[near]
            blank = 0.05 * len(source) + 1  # two blank images are alike, whatever their noise
            correlation = float(
                (source @ target + blank) / np.sqrt((source @ source + blank) * (target @ target + blank))
            )
        information = np.sum([_coherent(*each, self._units) for each in zip(mean, gap, strict=True)], 0)
        return Match(
            pose=pose,
            information=information * _INDEPENDENT_POINTS / max(len(near), 1),
            scale_m=self.scale_m,
            overlap=float(near.sum() / max(len(near) - ignored, 1)),
            conflict=float(1 - near.sum() / judged),
            correlation=correlation,
            agreement=float(closeness.sum() / judged),
            depth_agreement=depth_agreement,
        )

    def color_camera_system(self, pose: np.ndarray, level: int) -> np.ndarray:
        """The normal equations of the colour camera, with the residual last, where the pose is free to follow it."""
        level = min(level, self.coarsest)
        total = np.zeros((7 + CAMERA_UNKNOWNS,) * 2)
        both = self._both_ways(pose, level, np.ones(2, np.float32))
        for (tables, to_target), source, way in zip(both, self._levels[level], (pose, invert_pose(pose)), strict=True):
            mean = tables[:, rows.MEAN_JACOBIAN : rows.RESIDUAL]
            camera = camera_rows(mean[rows.CONTRAST, :3], source.points[:3], way)
            blocks = to_target[:6, :6].T @ mean, np.stack([0 * camera, camera]), tables[:, [rows.RESIDUAL]]
            jacobians = np.concatenate(blocks, 1)
            total += (jacobians @ jacobians.swapaxes(1, 2)).sum(0)
        system = total[6:, 6:] - total[6:, :6] @ np.linalg.solve(total[:6, :6] + self._damping, total[:6, 6:])
        return system * _INDEPENDENT_POINTS / max(sum(tables.shape[2] for tables, _ in both), 1)

    def _both_ways(self, pose: np.ndarray, level: int, noise: np.ndarray) -> _Warps:
        source, target = self._levels[level]
        inverse, to_target = invert_pose(pose), _UNCHANGED.copy()
        to_target[:6, :6] = -adjoint(inverse)
        forward, backward = self._tables(source, target, pose, noise), self._tables(target, source, inverse, noise)
        return [(forward, _UNCHANGED), (backward, to_target)]

    def _tables(self, source: Level, target: Level, pose: np.ndarray, noise: np.ndarray) -> np.ndarray:
        tables = np.empty((2, rows.TABLE_ROWS, source.points.shape[1]), np.float32)
        rows.linearise(
            source.points,
            target.texels,
            target.lens,
            pose.astype(np.float32),
            self.scale_m,
            noise,
            self._scratch,
            tables,
        )
        return tables[: self._terms]


def _products(warps: _Warps, first_row: int) -> np.ndarray:
    """(terms, 8, 8) normal equations, for a twist in the target's frame."""
    products = np.empty((len(warps[0][0]), 8, 8), np.float32)
    total = np.zeros(products.shape)
    for tables, to_target in warps:
        rows.inner_products(tables, first_row, products)
        total += to_target.T @ products @ to_target
    return total


def _coherent(mean: np.ndarray, gap: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The information on which both images agree. Noisy normals on a bare wall seem to give some, but differ."""
    total = mean + gap
    total = total + np.diag((1e-5 * np.diag(total) @ units**2 + 1) / units**2)
    coherence, directions = eigh(mean - gap, total)
    basis = total @ directions
    return basis * np.clip((coherence - _LEAST_COHERENCE) / (1 - _LEAST_COHERENCE), 0, 1) @ basis.T
