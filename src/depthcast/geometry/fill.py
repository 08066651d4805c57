"""Harmonic hole filling: the 4-neighbour Laplace equation, with known pixels fixed and no flux across the border.

Conjugate gradients with a multigrid preconditioner take time and memory linear in the pixels, where a sparse
factorisation of a full-size image takes gigabytes.
"""

import cv2
import numpy as np

from depthcast.support.compiling import kernel

# A level's planes, each with a border of one cell: couplings to the east and south, the diagonal's inverse
# (0 where a cell takes no part), the diagonal, and the right-hand side and solution of a V-cycle.
_EAST, _SOUTH, _INVERSE, _DIAGONAL, _RIGHT, _SOLUTION = range(6)
# Piecewise-constant transfer underestimates smooth corrections, so they are stretched.
_STRETCH = 1.8


def harmonic_fill(values: np.ndarray, known: np.ndarray, tolerance: float = 1e-9) -> np.ndarray:
    """(H, W) float64 `values`, with every pixel outside `known` solved for. At least one must be known."""
    fixed = np.where(known, values, 0).astype(np.float64)
    if known.all():
        return fixed
    low, high = fixed[known].min(), fixed[known].max()
    levels = [_finest_level(fixed, np.ascontiguousarray(known))]
    right = levels[0][_RIGHT].copy()
    while max(levels[-1].shape[1:]) > 3:
        levels.append(_coarser_level(levels[-1]))
    solution = _conjugate_gradients(levels, right, tolerance)[1:-1, 1:-1]
    return np.where(known, fixed, np.clip(solution, low, high))


def nearest_of(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's distance to the mask, and the flat index of the nearest pixel in it. An empty one is far away."""
    if not mask.any():
        return np.full(mask.shape, 400, np.float32), np.zeros(mask.shape, int)
    gap_px, labels = cv2.distanceTransformWithLabels(
        (~mask).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return gap_px, np.flatnonzero(mask)[labels - 1]


def _conjugate_gradients(levels: list[np.ndarray], residual: np.ndarray, tolerance: float) -> np.ndarray:
    finest = levels[0]
    solution, direction, product = (np.zeros_like(residual) for _ in range(3))
    finest[_RIGHT] = residual
    first = previous = 0.0
    for _ in range(200):
        _v_cycle(levels)
        energy = _dot(finest[_RIGHT], finest[_SOLUTION])
        first = first or energy
        if energy <= tolerance**2 * first:
            break
        _advance(finest, solution, direction, product, energy, energy / previous if previous else 0.0)
        previous = energy
    return solution


def _v_cycle(levels: list[np.ndarray]) -> None:
    for fine, coarse in zip(levels, [*levels[1:], None], strict=True):
        _smooth_forwards(fine)
        if coarse is not None:
            _restrict(fine, coarse)
    for fine, coarse in zip(levels[-2::-1], levels[:0:-1], strict=True):
        _correct_and_smooth(fine, coarse)


@kernel
def _finest_level(fixed: np.ndarray, known: np.ndarray) -> np.ndarray:
    height, width = known.shape
    level = np.zeros((6, height + 2, width + 2))
    for y in range(height):
        for x in range(width):
            if known[y, x]:
                continue
            for v, u in ((y, x + 1), (y + 1, x), (y, x - 1), (y - 1, x)):
                if 0 <= v < height and 0 <= u < width:
                    level[_DIAGONAL, y + 1, x + 1] += 1
                    level[_RIGHT, y + 1, x + 1] += fixed[v, u]
                    if not known[v, u] and u + v > x + y:
                        level[_EAST if u > x else _SOUTH, y + 1, x + 1] = 1
            level[_INVERSE, y + 1, x + 1] = 1 / level[_DIAGONAL, y + 1, x + 1]
    return level


@kernel
def _coarser_level(fine: np.ndarray) -> np.ndarray:
    """The Galerkin operator on 2×2 blocks."""
    height, width = fine.shape[1] - 2, fine.shape[2] - 2
    coarse = np.zeros((6, (height + 1) // 2 + 2, (width + 1) // 2 + 2))
    for y in range(1, height + 1):
        for x in range(1, width + 1):
            v, u = (y + 1) // 2, (x + 1) // 2
            east, south = fine[_EAST, y, x], fine[_SOUTH, y, x]
            coarse[_DIAGONAL, v, u] += fine[_DIAGONAL, y, x] - 2 * (east * (x & 1) + south * (y & 1))
            coarse[_EAST, v, u] += east * (1 - (x & 1))
            coarse[_SOUTH, v, u] += south * (1 - (y & 1))
    for v in range(coarse.shape[1]):
        for u in range(coarse.shape[2]):
            if coarse[_DIAGONAL, v, u] > 0:
                coarse[_INVERSE, v, u] = 1 / coarse[_DIAGONAL, v, u]
    return coarse


@kernel
def _relax(level: np.ndarray, parity: int) -> None:
    """Gauss-Seidel on one colour of the chequerboard."""
    east, south, inverse, right, x = level[_EAST], level[_SOUTH], level[_INVERSE], level[_RIGHT], level[_SOLUTION]
    for v in range(1, level.shape[1] - 1):
        for u in range(1 + ((v + parity) & 1), level.shape[2] - 1, 2):
            if inverse[v, u] > 0:
                sideways = east[v, u] * x[v, u + 1] + east[v, u - 1] * x[v, u - 1]
                upright = south[v, u] * x[v + 1, u] + south[v - 1, u] * x[v - 1, u]
                x[v, u] = (right[v, u] + sideways + upright) * inverse[v, u]


def _smooth_forwards(level: np.ndarray) -> None:
    level[_SOLUTION] = 0
    _relax(level, 0)
    _relax(level, 1)


def _correct_and_smooth(fine: np.ndarray, coarse: np.ndarray) -> None:
    """The sweeps run in the opposite order to those on the way down, which keeps the cycle symmetric."""
    _prolong(fine, coarse)
    _relax(fine, 1)
    _relax(fine, 0)


@kernel
def _restrict(fine: np.ndarray, coarse: np.ndarray) -> None:
    """Sum the residual over blocks. The colour that was relaxed last has none."""
    east, south, diagonal, right, x = fine[_EAST], fine[_SOUTH], fine[_DIAGONAL], fine[_RIGHT], fine[_SOLUTION]
    coarse[_RIGHT] = 0
    for v in range(1, fine.shape[1] - 1):
        for u in range(1 + (v & 1), fine.shape[2] - 1, 2):
            if diagonal[v, u] > 0:
                sideways = east[v, u] * x[v, u + 1] + east[v, u - 1] * x[v, u - 1]
                upright = south[v, u] * x[v + 1, u] + south[v - 1, u] * x[v - 1, u]
                residual = right[v, u] + sideways + upright - diagonal[v, u] * x[v, u]
                coarse[_RIGHT, (v + 1) >> 1, (u + 1) >> 1] += residual


@kernel
def _prolong(fine: np.ndarray, coarse: np.ndarray) -> None:
    for v in range(1, fine.shape[1] - 1):
        for u in range(1, fine.shape[2] - 1):
            if fine[_INVERSE, v, u] > 0:
                fine[_SOLUTION, v, u] += _STRETCH * coarse[_SOLUTION, (v + 1) >> 1, (u + 1) >> 1]


@kernel
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    """In a fixed order, which a threaded BLAS does not promise."""
    total = 0.0
    for v in range(a.shape[0]):
        for u in range(a.shape[1]):
            total += a[v, u] * b[v, u]
    return total


@kernel
def _advance(
    level: np.ndarray, solution: np.ndarray, direction: np.ndarray, product: np.ndarray, energy: float, keep: float
) -> None:
    """One conjugate-gradient step. The level's right-hand side is the residual."""
    east, south, diagonal, p = level[_EAST], level[_SOUTH], level[_DIAGONAL], direction
    height, width = p.shape
    for v in range(height):
        for u in range(width):
            p[v, u] = level[_SOLUTION, v, u] + keep * p[v, u]
    curvature = 0.0
    for v in range(1, height - 1):
        for u in range(1, width - 1):
            if diagonal[v, u] > 0:
                sideways = east[v, u] * p[v, u + 1] + east[v, u - 1] * p[v, u - 1]
                upright = south[v, u] * p[v + 1, u] + south[v - 1, u] * p[v - 1, u]
                product[v, u] = diagonal[v, u] * p[v, u] - sideways - upright
                curvature += product[v, u] * p[v, u]
    step = energy / curvature
    for v in range(height):
        for u in range(width):
            solution[v, u] += step * p[v, u]
            level[_RIGHT, v, u] -= step * product[v, u]
