"""Single views of cluttered rooms that look like photographs close up: texture, shadow, blur, noise and JPEG.

Texture and shadow are drawn in the image, so two views of one room do not match. Use `GeneratedCapture` for that.
"""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from depthcast.geometry.camera import Camera, centre, pixel_rays
from depthcast.synthetic.rooms import LAYOUTS, make_room
from depthcast.synthetic.solids import BOX, CYLINDER, ELLIPSOID, Paint, Solid, World

_TEXTURES, _TEXTURE_PX = 96, 256


def photographed(rng: Generator, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """A (H, W, 3) uint8 photo, and its exact depth in metres."""
    room, path = make_room(rng, str(rng.choice(LAYOUTS)), 1)
    focal_px = max(width, height) * log_uniform(rng, 0.9, 3.5)
    K = np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]])
    camera = Camera(K=K, world_from_camera=path.frame_poses(1)[0], width=width, height=height)
    behind = room.look(camera)
    behind_m = np.where(behind.depth_m > 0, behind.depth_m, np.float32(30))
    lamp_m = centre(camera) + rng.normal(0, 2, 3)
    things = World(_things(rng, camera, behind_m), lamp_m).look(camera)
    in_front = (things.depth_m > 0) & (things.depth_m < behind_m)
    log_depth = np.log(np.where(in_front, things.depth_m, behind_m))
    light = np.where(in_front, 2 * things.color[..., 0], 0.4 + behind.color.mean(-1))
    # Each paint has its own reflectance, which so tells the materials apart.
    materials = np.where(in_front, things.reflectance, behind.reflectance)

    if rng.random() < 0.6:  # few real outlines are straight lines and ellipses
        bend = rng.uniform(0, 8) * smooth_noise(rng, (height, width, 2), 50)
        bend += rng.uniform(0, 1.2) * smooth_noise(rng, (height, width, 2), rng.uniform(5, 16))
        log_depth, light, materials = (displaced(image, bend) for image in (log_depth, light, materials))
    albedo, relief = _painted(rng, materials)
    light = light ** rng.uniform(0.5, 2) * _shadows(rng, log_depth)
    light *= np.exp(rng.uniform(5, 25) * cv2.Sobel(relief, -1, 0, 1, ksize=1).clip(-0.02, 0.02))
    # A longer lens, from farther away, sees the same outlines with smaller jumps.
    middle = np.median(log_depth[::8, ::8])
    log_depth = middle + (log_depth - middle) * min(log_uniform(rng, 0.15, 1.6), 1) + 0.5 * relief
    return _developed(rng, albedo * light[..., None]), np.exp(log_depth).astype(np.float32)


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_noise(rng: Generator, shape: tuple[int, ...], bump_px: float) -> np.ndarray:
    """Of about unit variance."""
    coarse = rng.standard_normal((int(shape[0] / bump_px) + 2, int(shape[1] / bump_px) + 2, *shape[2:]), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def displaced(image: np.ndarray, by_px: np.ndarray, interpolation: int = cv2.INTER_NEAREST) -> np.ndarray:
    """`by_px` is one (x, y), or one for each pixel."""
    v, u = np.indices(image.shape[:2], np.float32)
    by_px = by_px.astype(np.float32)
    return cv2.remap(image, u + by_px[..., 0], v + by_px[..., 1], interpolation, borderMode=cv2.BORDER_REPLICATE)


def _things(rng: Generator, camera: Camera, behind_m: np.ndarray) -> list[Solid]:
    """Lumps, rods and leaves in front of the room, some in clusters of one material."""
    rays, focal_px, solids = pixel_rays(camera), camera.K[0, 0], []
    for _ in range(int(log_uniform(rng, 2, 22))):
        row, column = rng.integers(behind_m.shape)
        depth_m = behind_m[row, column] * (1 - log_uniform(rng, 0.04, 0.6))
        middle_m = camera.world_from_camera[:3, :3] @ rays[row, column] * depth_m + centre(camera)
        size_m = depth_m / focal_px * log_uniform(rng, 10, 60)
        paint = Paint((0.5, 0.5, 0.5), reflectance=rng.random())
        proportions = np.array([(1, 1, 1), (1, 1, 1), (0.1, 0.1, 3), (1.5, 0.4, 0.05), (1.3, 1.3, 0.05)])[
            rng.integers(5)
        ]
        shape = int(rng.choice([BOX, CYLINDER, ELLIPSOID, ELLIPSOID]))
        for _ in range(rng.choice([1, 1, 2, 5])):
            turn = Rotation.from_rotvec(rng.normal(0, rng.choice([0.05, 2, 2]), 3)).as_matrix()
            half_size_m = size_m * proportions * rng.uniform(0.5, 1.3, 3)
            solids.append(Solid(shape, middle_m + rng.normal(0, 0.8 * size_m, 3), half_size_m, turn, paint))
    return solids


@cache
def _texture(number: int) -> np.ndarray:
    """(N, N, 3) of zero mean and unit variance: grain, stripes, print, tiles or fallen leaves."""
    rng, shape = np.random.default_rng(number), (_TEXTURE_PX, _TEXTURE_PX, 3)
    slope = rng.uniform(-0.2, 0.9)
    grain = sum(bump_px**slope * smooth_noise(rng, shape, bump_px) for bump_px in (1.5, 3, 6, 12, 24, 48))
    image = np.full(shape, 128, np.uint8)
    kind = number % 6
    for _ in range((0, 0, 40, 30, 500, 25)[kind]):
        x, y, *color = rng.integers(_TEXTURE_PX, size=5).tolist()
        if kind == 2:
            cv2.line(image, (x, 0), (x, _TEXTURE_PX), color, int(log_uniform(rng, 1, 12)))
        elif kind == 3:
            text = "".join(map(chr, rng.integers(48, 123, 8)))
            cv2.putText(image, text, (x - 60, y), 0, rng.uniform(0.4, 1.6), (color[0] // 4,) * 3, 2)
        elif kind == 4:
            axes = [int(log_uniform(rng, 2, 22)) for _ in range(2)]
            cv2.ellipse(image, (x, y), axes, rng.uniform(0, 180), 0, 360, color, -1)
        else:
            cv2.rectangle(image, (x, y), (x + int(rng.integers(-90, 90)), y + int(rng.integers(-90, 90))), color, -1)
    texture = grain / np.std(grain)
    if kind == 1:
        texture = np.tanh(4 * texture)
    elif kind > 1:
        texture = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 0.6) + 3 * texture
    return ((texture - texture.mean((0, 1))) / texture.std()).astype(np.float32)


def _painted(rng: Generator, materials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each material's albedo, and its bumps in log depth. In some scenes all have much the same colour."""
    log_albedo, relief = np.zeros((*materials.shape, 3), np.float32), np.zeros(materials.shape, np.float32)
    variety, tint = rng.uniform(0.25, 1), rng.normal(0, 0.15, 3)
    for material in np.unique(materials[::2, ::2]):
        mask = materials == material
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        box = np.s_[top : top + height, left : left + width]
        turn = cv2.getRotationMatrix2D(rng.uniform(0, 99, 2), rng.uniform(0, 360), log_uniform(rng, 0.4, 3))
        texture = cv2.warpAffine(
            _texture(rng.integers(_TEXTURES)), turn, (width, height), borderMode=cv2.BORDER_REFLECT
        )
        mixing = log_uniform(rng, 0.015, 0.8) * (rng.normal(0, 0.7, 3) + rng.normal(0, rng.uniform(0.05, 0.5), (3, 3)))
        color = tint + variety * (rng.normal(0, 0.8) + rng.normal(0, rng.uniform(0.05, 0.7), 3))
        coat = cv2.transform(texture, np.c_[mixing, color])
        if rng.random() < 0.25:  # weave or gravel
            coat += log_uniform(rng, 0.1, 0.8) * smooth_noise(rng, (height, width), rng.uniform(1, 3))[..., None]
        np.copyto(log_albedo[box], coat, where=mask[box][..., None])
        if rng.random() < 0.4:
            bump_px = log_uniform(rng, 10, 50)
            np.copyto(
                relief[box],
                rng.uniform(0, 4e-4) * bump_px * smooth_noise(rng, (height, width), bump_px),
                where=mask[box],
            )
    return np.exp(log_albedo), relief


def _shadows(rng: Generator, log_depth: np.ndarray) -> np.ndarray:
    """The share of light that arrives: less in crevices, and where something nearer stands towards the lamp."""
    sunk = np.clip((log_depth - cv2.GaussianBlur(log_depth, (0, 0), rng.uniform(2, 8))) / 0.04, 0, 1)
    cast = (log_depth - displaced(log_depth, rng.normal(0, 9, 2)) > 0.08).astype(np.float32)
    cast = np.minimum(cv2.GaussianBlur(cast, (0, 0), log_uniform(rng, 0.6, 5)), cast)
    patches = np.tanh(log_uniform(rng, 0.5, 12) * smooth_noise(rng, log_depth.shape, 90))
    in_crevices, in_shadow, in_patches = np.maximum(rng.uniform(-0.3, (0.7, 0.7, 0.35)), 0).tolist()
    return (1 - in_crevices * sunk) * (1 - in_shadow * cast) * (1 + in_patches * patches)


def _developed(rng: Generator, radiance: np.ndarray) -> np.ndarray:
    """What a lens, a sensor and a JPEG encoder make of the light."""
    radiance = displaced(radiance.astype(np.float32), rng.normal(0, 0.3, 2), cv2.INTER_LINEAR)
    radiance = cv2.GaussianBlur(radiance, (0, 0), log_uniform(rng, 0.35, 1.0) * rng.choice([1, 2], p=[0.85, 0.15]))
    exposed = np.minimum(radiance * np.float32(log_uniform(rng, 0.08, 0.5) / radiance[::8, ::8].mean()), 1)
    grey_levels = 255 * np.sqrt(exposed) + log_uniform(rng, 0.4, 4) * rng.standard_normal(exposed.shape, np.float32)
    if rng.random() < 0.4:  # phones sharpen
        grey_levels += rng.uniform(0.3, 1.5) * (grey_levels - cv2.GaussianBlur(grey_levels, (0, 0), 1.2))
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(65, 99))]
    return cv2.imdecode(cv2.imencode(".jpg", grey_levels.clip(0, 255).astype(np.uint8), quality)[1], cv2.IMREAD_COLOR)
