"""Pieces of furniture. Each stands on z = 0 around the origin, with its back towards +y."""

import colorsys
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from depthcast.synthetic.solids import BOX, CYLINDER, ELLIPSOID, Paint, Solid

Piece = list[Solid]


def random_paint(rng: Generator, saturation: float = 0.7, may_absorb: bool = True) -> Paint:
    rgb = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.05, saturation), rng.uniform(0.45, 0.92))
    reflectance = rng.uniform(0.02, 0.2) if may_absorb and rng.random() < 0.15 else rng.uniform(0.4, 1)
    return Paint(rgb, int(rng.integers(4)), rng.uniform(0.05, 0.45), rng.uniform(0.03, 0.25), reflectance)


def part(shape: int, centre_m: Sequence[float], size_m: Sequence[float], paint: Paint, tilt_rad: float = 0) -> Solid:
    cos, sin = np.cos(tilt_rad), np.sin(tilt_rad)
    rotation = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    return Solid(shape, np.array(centre_m, float), np.array(size_m) / 2, rotation, paint)


def placed(piece: Piece, position_m: Sequence[float], yaw_rad: float) -> Piece:
    cos, sin = np.cos(yaw_rad), np.sin(yaw_rad)
    turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    return [
        replace(solid, centre_m=turn @ solid.centre_m + position_m, world_from_solid=turn @ solid.world_from_solid)
        for solid in piece
    ]


def _legs(rng: Generator, width: float, depth: float, height: float, paint: Paint) -> Piece:
    shape, thickness = int(rng.choice([BOX, CYLINDER])), rng.uniform(0.02, 0.07)
    if rng.random() < 0.25:
        foot = part(CYLINDER, (0, 0, 0.015), (0.45, 0.45, 0.03), paint)
        return [part(CYLINDER, (0, 0, height / 2), (0.08, 0.08, height), paint), foot]
    spots = [(x * (width / 2 - 0.04), y * (depth / 2 - 0.04), height / 2) for x in (-1, 1) for y in (-1, 1)]
    return [part(shape, spot, (thickness, thickness, height), paint) for spot in spots]


def clutter(rng: Generator, width: float, depth: float, height: float, most: int) -> Piece:
    """Small things on a surface."""
    things = []
    for _ in range(rng.integers(most + 1)):
        size = rng.uniform(0.04, 0.3, 3)
        if rng.random() < 0.15:
            size = np.array([rng.uniform(0.3, 0.6), 0.03, rng.uniform(0.2, 0.45)])  # a screen
        thing = part(
            int(rng.choice([BOX, BOX, CYLINDER, ELLIPSOID])), (0, 0, size[2] / 2), list(size), random_paint(rng)
        )
        spot = (rng.uniform(-0.4, 0.4) * width, rng.uniform(-0.35, 0.35) * depth, height)
        things += placed([thing], spot, rng.uniform(0, np.pi))
    return things


def table(rng: Generator) -> Piece:
    width, depth, height = rng.uniform(0.6, 2.2), rng.uniform(0.5, 1.1), rng.choice([0.42, 0.74, 0.74, 0.9])
    paint = random_paint(rng)
    if rng.random() < 0.25:
        top, legs = part(CYLINDER, (0, 0, height), (depth + 0.2, depth + 0.2, 0.04), paint), (0.7 * depth, 0.7 * depth)
    else:
        top, legs = part(BOX, (0, 0, height), (width, depth, 0.04), paint), (width, depth)
    return [top, *_legs(rng, *legs, height, paint), *clutter(rng, *legs, height + 0.02, 9)]


def chair(rng: Generator) -> Piece:
    width, seat, back = rng.uniform(0.4, 0.65), rng.uniform(0.38, 0.5), rng.uniform(0.3, 0.65)
    paint, frame, thickness = random_paint(rng), random_paint(rng), rng.uniform(0.03, 0.12)
    shape = int(rng.choice([BOX, BOX, ELLIPSOID]))
    piece = [
        part(BOX, (0, 0, seat), (width, width, thickness), paint),
        part(shape, (0, width / 2, seat + back / 2 + 0.05), (width, thickness, back), paint, -rng.uniform(0, 0.4)),
        *_legs(rng, width, width, seat, frame),
    ]
    if rng.random() < 0.5:
        for x in (-width / 2, width / 2):
            piece.append(part(BOX, (x, 0, seat + 0.22), (0.05, width, 0.03), frame))
            piece.append(part(BOX, (x, -width / 2, seat + 0.1), (0.05, 0.03, 0.24), frame))
    return piece


def sofa(rng: Generator) -> Piece:
    width, depth, paint = rng.uniform(0.8, 2.4), rng.choice([0.85, 0.85, 1.9]), random_paint(rng)
    piece = [
        part(BOX, (0, 0, 0.22), (width, depth, 0.4), paint),
        part(BOX, (0, depth / 2 - 0.1, 0.55), (width, 0.22, rng.uniform(0.4, 0.8)), paint, -0.15),
    ]
    arm = int(rng.choice([BOX, CYLINDER]))
    piece += [part(arm, (x * width / 2, 0, 0.45), (0.2, 0.35, depth), paint, np.pi / 2) for x in (-1, 1)]
    for _ in range(rng.integers(5)):
        spot = (rng.uniform(-0.4, 0.4) * width, rng.uniform(0, 0.3) * depth, 0.55)
        piece.append(part(ELLIPSOID, spot, (0.5, 0.2, 0.45), random_paint(rng), -rng.uniform(0, 1.2)))
    return piece


def cabinet(rng: Generator) -> Piece:
    width, depth, height = rng.uniform(0.4, 1.8), rng.uniform(0.35, 0.8), rng.choice([0.6, 0.9, 1.2, 2.0])
    body = part(BOX, (0, 0, height / 2), (width, depth, height), random_paint(rng))
    return [body, *clutter(rng, width, depth, height, int(rng.choice([0, 5])))]


def shelves(rng: Generator) -> Piece:
    width, depth, boards, paint = rng.uniform(0.6, 1.8), rng.uniform(0.25, 0.5), rng.integers(3, 7), random_paint(rng)
    height = 0.38 * (boards - 1) + 0.1
    piece = [part(BOX, (x * width / 2, 0, height / 2), (0.03, depth, height), paint) for x in (-1, 1)]
    if rng.random() < 0.6:
        piece.append(part(BOX, (0, depth / 2, height / 2), (width, 0.02, height), paint))
    for z in 0.08 + 0.38 * np.arange(boards):
        piece += [part(BOX, (0, 0, z), (width, depth, 0.03), paint), *clutter(rng, width, depth / 2, z, 4)]
    return piece


def lamp(rng: Generator) -> Piece:
    height, paint, shade = rng.uniform(1, 1.8), random_paint(rng), rng.uniform(0.15, 0.45)
    return [
        part(CYLINDER, (0, 0, height / 2), (0.025, 0.025, height), paint),
        part(CYLINDER, (0, 0, 0.015), (0.3, 0.3, 0.03), paint),
        part(int(rng.choice([CYLINDER, ELLIPSOID])), (0, 0, height), (shade, shade, 0.25), random_paint(rng)),
    ]


def plant(rng: Generator) -> Piece:
    height, green = rng.uniform(0.6, 1.6), Paint((0.2, rng.uniform(0.4, 0.6), 0.2), reflectance=0.6)
    piece = [
        part(CYLINDER, (0, 0, 0.15), (0.3, 0.3, 0.3), random_paint(rng)),
        part(CYLINDER, (0, 0, height / 2), (0.03, 0.03, height), green),
    ]
    for turn in Rotation.from_rotvec(rng.normal(0, 2, (rng.integers(8, 24), 3))).as_matrix():
        spot = np.array([*rng.normal(0, 0.16, 2), rng.uniform(0.4, 1) * height])
        piece.append(Solid(ELLIPSOID, spot, np.array([0.15, 0.07, 0.008]), turn, green))
    return piece


def stairs(rng: Generator) -> Piece:
    width, paint = rng.uniform(0.8, 1.4), random_paint(rng, may_absorb=False)
    return [
        part(BOX, (0, 0.28 * n - 0.7, 0.09 * n), (width, 0.28, 0.18 * n), paint) for n in range(1, rng.integers(4, 10))
    ]


def heap(rng: Generator) -> Piece:
    return clutter(rng, 1.0, 1.0, 0, 4) + [
        part(int(rng.integers(3)), (0, 0, size[2] / 2), list(size), random_paint(rng))
        for size in rng.uniform(0.25, 0.7, (1, 3))
    ]


Maker = Callable[[Generator], Piece]
AGAINST_WALLS: tuple[Maker, ...] = (cabinet, cabinet, shelves, shelves, sofa, sofa, table, table, chair, plant, lamp)
FREE_STANDING: tuple[Maker, ...] = (table, table, table, chair, chair, chair, sofa, cabinet, heap, plant, lamp, stairs)
