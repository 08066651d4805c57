"""Textured boxes, cylinders and ellipsoids, and an exact ray caster for them. The world's z axis points up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depthcast.geometry.camera import Camera, centre, pixel_rays
from depthcast.support.compiling import kernel

BOX, CYLINDER, ELLIPSOID = range(3)
PLAIN, CHECKS, STRIPES, MOTTLED = range(4)
_CORNERS = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)], float)


@dataclass(frozen=True)
class Paint:
    rgb: tuple[float, float, float]
    pattern: int = PLAIN
    period_m: float = 0.2
    contrast: float = 0.0
    reflectance: float = 1.0  # to the sensor's infrared light


@dataclass(frozen=True, eq=False)
class Solid:
    shape: int  # within the cube of ±1; a cylinder's axis is z
    centre_m: np.ndarray
    half_size_m: np.ndarray
    world_from_solid: np.ndarray  # (3, 3) rotation
    paint: Paint


@dataclass(frozen=True, eq=False)
class Sight:
    """What a perfect camera sees."""

    depth_m: np.ndarray  # (H, W) float32; 0 where the ray meets nothing
    color: np.ndarray  # (H, W, 3) float32
    incidence_cos: np.ndarray
    reflectance: np.ndarray


class World:
    def __init__(self, solids: Sequence[Solid], lamp_m: np.ndarray) -> None:
        self._shapes = np.array([solid.shape for solid in solids])
        self._centres_m = np.array([solid.centre_m for solid in solids], float)
        self._half_sizes_m = np.array([solid.half_size_m for solid in solids], float)
        self._rotations = np.array([solid.world_from_solid for solid in solids], float)
        paints = (solid.paint for solid in solids)
        self._paints = np.array([(*p.rgb, p.pattern, p.period_m, p.contrast, p.reflectance) for p in paints], float)
        self._lamp_m = lamp_m

    def look(self, camera: Camera) -> Sight:
        camera_from_world = camera.world_from_camera[:3, :3].T
        axes, centres = camera_from_world @ self._rotations, (self._centres_m - centre(camera)) @ camera_from_world.T
        unit_from_camera = np.ascontiguousarray(axes.transpose(0, 2, 1) / self._half_sizes_m[:, :, None])
        eyes = -np.einsum("nij,nj->ni", unit_from_camera, centres)
        corners = centres[:, None] + (_CORNERS * self._half_sizes_m[:, None]) @ axes.transpose(0, 2, 1)
        rays = pixel_rays(camera)
        depth_m, owners = _cast(self._shapes, unit_from_camera, eyes, _pixel_boxes(corners, camera), rays)
        lamp_m = camera_from_world @ (self._lamp_m - centre(camera))
        solids = self._shapes, unit_from_camera, eyes, self._half_sizes_m, self._paints
        shaded = _shade(*solids, lamp_m, rays, depth_m, owners)
        return Sight(
            np.where(owners < 0, 0, depth_m).astype(np.float32), shaded[..., :3], shaded[..., 3], shaded[..., 4]
        )


def _pixel_boxes(corners_m: np.ndarray, camera: Camera) -> np.ndarray:
    """(N, 4) left, top, right and bottom. A corner behind the camera goes far out to its own side."""
    z = corners_m[..., 2:]
    crossing = (z.min(1) < 1e-3) & (z.max(1) > 0)
    pixels = (corners_m[..., :2] / np.maximum(z, 1e-3)) @ camera.K[:2, :2].T + camera.K[:2, 2]
    low, high = pixels.min(1), pixels.max(1)
    low = np.where(crossing & (corners_m[..., :2].min(1) < 0), 0, low)
    high = np.where(crossing & (corners_m[..., :2].max(1) > 0), np.inf, high)
    size = (camera.width, camera.height)
    return (np.c_[np.clip(low, 0, size), np.clip(high + 1, 0, size)] * (z.max(1) > 0)).astype(np.int64)


@kernel
def _slab(eye: float, step: float) -> tuple[float, float]:
    """Where a ray enters and leaves the space between −1 and 1."""
    inverse = 1 / (step if step != 0 else 1e-300)
    return -eye * inverse - abs(inverse), -eye * inverse + abs(inverse)


@kernel
def _cast(
    shapes: np.ndarray, unit_from_camera: np.ndarray, eyes: np.ndarray, boxes: np.ndarray, rays: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    depth_m, owners = np.full(rays.shape[:2], np.inf), np.full(rays.shape[:2], -1)
    for index in range(len(shapes)):
        m, shape = unit_from_camera[index], shapes[index]
        ex, ey, ez = eyes[index]
        round_z = 1.0 if shape == ELLIPSOID else 0.0
        for row in range(boxes[index, 1], boxes[index, 3]):
            for column in range(boxes[index, 0], boxes[index, 2]):
                u, v = rays[row, column, 0], rays[row, column, 1]
                dx, dy = m[0, 0] * u + m[0, 1] * v + m[0, 2], m[1, 0] * u + m[1, 1] * v + m[1, 2]
                dz = m[2, 0] * u + m[2, 1] * v + m[2, 2]
                enter, leave = _slab(ez, dz)
                if shape == BOX:
                    (x_in, x_out), (y_in, y_out) = _slab(ex, dx), _slab(ey, dy)
                    enter, leave = max(enter, x_in, y_in), min(leave, x_out, y_out)
                else:
                    a, b = dx * dx + dy * dy + round_z * dz * dz + 1e-30, ex * dx + ey * dy + round_z * ez * dz
                    discriminant = b * b - a * (ex * ex + ey * ey + round_z * ez * ez - 1)
                    if discriminant < 0:
                        continue
                    root = math.sqrt(discriminant)
                    enter, leave = max(enter, (-b - root) / a), min(leave, (-b + root) / a)
                if 0 < enter <= leave and enter < depth_m[row, column]:
                    depth_m[row, column], owners[row, column] = enter, index
    return depth_m, owners


@kernel
def _pattern(kind: float, x: float, y: float, z: float) -> float:
    """From −1 to 1, at a position given in periods."""
    if kind == CHECKS:
        return 1.0 - 2.0 * ((math.floor(x + 0.13) + math.floor(y + 0.13) + math.floor(z + 0.13)) & 1)
    if kind == STRIPES:
        return (math.floor(x + y * 0.01 + 0.13) * 7919 % 11) / 5.0 - 1.0
    if kind == MOTTLED:
        return math.sin(4 * x + 3 * z + 2 * math.sin(5 * y - z)) * math.sin(3 * y - 4 * z + x)
    return 0.0


@kernel
def _shade(
    shapes: np.ndarray,
    unit_from_camera: np.ndarray,
    eyes: np.ndarray,
    half_sizes_m: np.ndarray,
    paints: np.ndarray,
    lamp_m: np.ndarray,
    rays: np.ndarray,
    depth_m: np.ndarray,
    owners: np.ndarray,
) -> np.ndarray:
    """(H, W, 5): colour under a lamp that casts no shadows, the cosine of incidence, and reflectance."""
    shaded = np.zeros((depth_m.shape[0], depth_m.shape[1], 5), np.float32)
    m = unit_from_camera
    for row in range(depth_m.shape[0]):
        for column in range(depth_m.shape[1]):
            i, t = owners[row, column], depth_m[row, column]
            if i < 0:
                continue
            px, py = rays[row, column, 0] * t, rays[row, column, 1] * t
            x = eyes[i, 0] + m[i, 0, 0] * px + m[i, 0, 1] * py + m[i, 0, 2] * t
            y = eyes[i, 1] + m[i, 1, 0] * px + m[i, 1, 1] * py + m[i, 1, 2] * t
            z = eyes[i, 2] + m[i, 2, 0] * px + m[i, 2, 1] * py + m[i, 2, 2] * t
            a, b, c = x, y, z
            if shapes[i] != ELLIPSOID:
                c = z if abs(z) > 1 - 1e-7 else 0.0
                if shapes[i] == BOX or c != 0:
                    a, b = x if abs(x) > 1 - 1e-7 else 0.0, y if abs(y) > 1 - 1e-7 else 0.0
            nx = m[i, 0, 0] * a + m[i, 1, 0] * b + m[i, 2, 0] * c
            ny = m[i, 0, 1] * a + m[i, 1, 1] * b + m[i, 2, 1] * c
            nz = m[i, 0, 2] * a + m[i, 1, 2] * b + m[i, 2, 2] * c
            length = math.sqrt(nx * nx + ny * ny + nz * nz) + 1e-30
            lx, ly, lz = lamp_m[0] - px, lamp_m[1] - py, lamp_m[2] - t
            lit = (nx * lx + ny * ly + nz * lz) / (length * math.sqrt(lx * lx + ly * ly + lz * lz))
            x, y, z = x * half_sizes_m[i, 0], y * half_sizes_m[i, 1], z * half_sizes_m[i, 2]
            texture = _pattern(paints[i, 3], x / paints[i, 4], y / paints[i, 4], z / paints[i, 4])
            for channel in range(3):
                value = paints[i, channel] * (1 + paints[i, 5] * texture) * (0.72 + 0.33 * lit)
                shaded[row, column, channel] = min(max(value, 0.0), 1.0)
            shaded[row, column, 3] = abs(nx * px + ny * py + nz * t) / (length * math.sqrt(px * px + py * py + t * t))
            shaded[row, column, 4] = paints[i, 6]
    return shaded
