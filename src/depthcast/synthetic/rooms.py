"""Floor plans, and where the furniture goes."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from depthcast.synthetic import furniture
from depthcast.synthetic.furniture import Piece, part, placed, random_paint
from depthcast.synthetic.paths import Path, random_path
from depthcast.synthetic.solids import BOX, CYLINDER, Paint, World

LAYOUTS = ("room", "hall", "corridor", "object", "table")
_CLEARANCE_M = 0.35
_BEYOND_M = 2.5  # how far the space behind a doorway reaches


def make_room(rng: Generator, layout: str, pace: float, clutter: float = 1) -> tuple[World, Path]:
    """A closed, furnished space, and a path through it that touches nothing."""
    low, high = {
        "corridor": ((10, 1.7, 2.3), (34, 3.6, 3.2)),
        "hall": ((6, 5, 2.6), (13, 10, 4.2)),
        "object": ((4, 4, 2.4), (10, 9, 3.2)),
    }.get(layout, ((3.2, 3, 2.3), (7, 5.5, 3.1)))
    size_m = rng.uniform(low, high)
    path = random_path(rng, layout, size_m / 2, pace)
    wall_paint = random_paint(rng, 0.25, may_absorb=False)
    wall_paint = replace(wall_paint, contrast=0.35 * wall_paint.contrast)
    solids, pieces = _shell(rng, size_m, wall_paint), _free_standing(rng, layout, size_m, clutter)
    for side in range(4):
        length_m, distance_m = size_m[side % 2], size_m[1 - side % 2] / 2
        yaw_rad = side * np.pi / 2
        foot_m = (-np.sin(yaw_rad) * distance_m, np.cos(yaw_rad) * distance_m, 0)
        solids += placed(_wall(rng, length_m, size_m[2], wall_paint), foot_m, yaw_rad)
        density = rng.uniform(0, 0.12) if layout == "corridor" else rng.uniform(0.1, 0.6)
        pieces += [placed(piece, foot_m, yaw_rad) for piece in _along_wall(rng, length_m, size_m[2], clutter * density)]
    track_m = path.poses(np.linspace(0, 2 * np.pi, 200))[:, :3, 3]
    solids += [solid for piece in pieces if _is_clear(piece, track_m) for solid in piece]
    return World(solids, size_m * (rng.uniform(-0.3, 0.3), rng.uniform(-0.3, 0.3), 0.85)), path


def _is_clear(piece: Piece, track_m: np.ndarray) -> bool:
    local_m = (track_m - np.array([s.centre_m for s in piece])[:, None]) @ np.array([s.world_from_solid for s in piece])
    outside_m = np.maximum(np.abs(local_m) - np.array([s.half_size_m for s in piece])[:, None], 0)
    return bool(np.linalg.norm(outside_m, axis=-1).min() > _CLEARANCE_M)


def _shell(rng: Generator, size_m: np.ndarray, paint: Paint) -> Piece:
    """The floor, the ceiling, and the outer walls that doorways look onto."""
    x, y, height = size_m[0] + 2 * _BEYOND_M, size_m[1] + 2 * _BEYOND_M, size_m[2]
    return [
        part(BOX, (0, 0, -0.1), (x, y, 0.2), random_paint(rng, 0.45, may_absorb=False)),
        part(BOX, (0, 0, height + 0.1), (x, y, 0.2), Paint((0.92, 0.92, 0.9))),
        *(part(BOX, (sign * x / 2, 0, height / 2), (0.2, y, height), paint) for sign in (-1, 1)),
        *(part(BOX, (0, sign * y / 2, height / 2), (x, 0.2, height), paint) for sign in (-1, 1)),
    ]


def _wall(rng: Generator, length_m: float, height_m: float, paint: Paint) -> Piece:
    """Along x, with its face at y = 0: plain stretches between doorways and windows."""
    piece, x, end = [], -length_m / 2 - 0.15, length_m / 2 + 0.15
    while x < end:
        stretch = min(rng.uniform(0.6, 9), end - x)
        piece.append(part(BOX, (x + stretch / 2, 0.075, height_m / 2), (stretch, 0.15, height_m), paint))
        gap, sill = rng.uniform(0.8, 1.6), rng.choice([0, 0.9])
        x += stretch + gap
        piece.append(part(BOX, (x - gap / 2, 0.075, (height_m + 2.05) / 2), (gap, 0.15, height_m - 2.05), paint))
        if sill:
            piece.append(part(BOX, (x - gap / 2, 0.075, sill / 2), (gap, 0.15, sill), paint))
        if sill or rng.random() < 0.55:  # a pane, or a closed door
            piece.append(part(BOX, (x - gap / 2, rng.uniform(0.05, 0.16), 1.03), (gap, 0.03, 2.06), random_paint(rng)))
    return piece


def _along_wall(rng: Generator, length_m: float, height_m: float, density: float) -> list[Piece]:
    pieces = []
    for _ in range(rng.poisson(density * length_m)):
        piece = furniture.AGAINST_WALLS[rng.integers(len(furniture.AGAINST_WALLS))](rng)
        back_m = max(solid.centre_m[1] + (np.abs(solid.world_from_solid) @ solid.half_size_m)[1] for solid in piece)
        pieces.append(placed(piece, (rng.uniform(-0.45, 0.45) * length_m, -back_m - rng.exponential(0.04), 0), 0))
    for _ in range(rng.poisson(0.3 * length_m)):
        x, paint, kind = rng.uniform(-0.5, 0.5) * length_m, random_paint(rng), rng.random()
        if kind < 0.65:  # a picture, or a cupboard
            size = (rng.uniform(0.3, 1.3), 0.06 if kind < 0.5 else 0.6, rng.uniform(0.3, 0.9))
            pieces.append([part(BOX, (x, 0, rng.uniform(1.2, 1.9)), size, paint)])
        elif kind < 0.85:  # a pier
            pieces.append(
                [part(BOX, (x, 0, height_m / 2), (rng.uniform(0.2, 1.5), rng.uniform(0.15, 1.2), height_m), paint)]
            )
        else:  # a curtain
            folds = x + 0.13 * np.arange(rng.integers(4, 12))
            pieces.append(
                [part(CYLINDER, (fold, -0.1, height_m / 2), (0.14, 0.1, height_m - 0.3), paint) for fold in folds]
            )
    return pieces


def _free_standing(rng: Generator, layout: str, size_m: np.ndarray, clutter: float) -> list[Piece]:
    makers = furniture.FREE_STANDING
    pieces = []
    if layout in ("object", "table"):
        maker = furniture.table if layout == "table" else makers[rng.integers(2, 9)]
        pieces.append(placed(maker(rng), (0, 0, 0), rng.uniform(0, 2 * np.pi)))
    density = {"corridor": 0.02, "object": 0.15}.get(layout, 0.35) * rng.uniform(0.1, 1)
    for _ in range(rng.poisson(clutter * density * size_m[0] * size_m[1])):
        spot_m = (*(rng.uniform(-0.42, 0.42, 2) * size_m[:2]), 0)
        yaw_rad = rng.integers(4) * np.pi / 2 if rng.random() < 0.6 else rng.uniform(0, 2 * np.pi)
        if layout not in ("object", "table") or np.hypot(spot_m[0], spot_m[1]) > 1.2:
            pieces.append(placed(makers[rng.integers(len(makers))](rng), spot_m, yaw_rad))
    for _ in range(rng.poisson(1.5 if layout == "hall" else 0.2)):  # pillars and beams
        x, y = rng.uniform(-0.4, 0.4, 2) * size_m[:2]
        pillar = part(int(rng.choice([BOX, CYLINDER])), (x, y, size_m[2] / 2), (0.4, 0.4, size_m[2]), random_paint(rng))
        pieces += [[pillar], [part(BOX, (x, 0, size_m[2]), (0.4, size_m[1], 0.6), pillar.paint)]]
    return pieces
