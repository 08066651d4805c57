"""What each photo shows of the mesh, and how well, at a small size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from depthcast.geometry.camera import Camera, pixel_rays, project_points, resized_camera, world_points
from depthcast.geometry.frame import Frame
from depthcast.geometry.normals import unit
from depthcast.geometry.photos import photo_camera
from depthcast.geometry.sampling import evenly
from depthcast.geometry.view import DEPTH_JUMP, capped_size
from depthcast.geometry.warp import landing
from depthcast.texture.raster import Triangles, rasterised

HIDDEN_UNDER = 0.97  # of the inverse depth of the nearest surface
_SAME_VIEWPOINT, _A_RADIAN = 0.05, 0.3  # in units of the depth of the scene
_CANDIDATES = 3  # of a viewpoint, for the sharpest photo
_FAR = 2.0  # times the deepest that a frame measured: other photos show what lies beyond better
_LEAST_FACING = 0.1
_OUTLINE_PX, _AT_OUTLINE = 6.0, 0.25  # the mesh's outlines are a little off, so colour there may be of the other side
_BORDER, _AT_BORDER = 0.12, 0.15  # of the height. Fading hides where a photo ends
_CONTRADICTED = 0.03
_MOST_CONTRADICTED = 0.7  # of what a frame measured; past it, its pose is wrong


@dataclass(frozen=True, eq=False)
class Photos:
    """Frames that have colour. Each is decoded when it is asked for."""

    cameras: Sequence[Camera]
    frame: Callable[[int], Frame]

    def viewpoints(self, depth_m: float) -> list[list[int]]:
        """For each group of photos from much the same place, a few of them."""
        poses = np.array([camera.world_from_camera for camera in self.cameras])
        places = np.c_[poses[:, :3, 3] / depth_m, _A_RADIAN * poses[:, :3, 2]]
        tree, free, groups = KDTree(places), np.ones(len(places), bool), []
        for index, place in enumerate(places):
            if free[index]:
                near = np.array(tree.query_ball_point(place, _SAME_VIEWPOINT, return_sorted=True))
                groups.append(evenly(near[free[near]], _CANDIDATES))
                free[near] = False
        return groups


@dataclass(frozen=True, eq=False)
class Look:
    index: int  # in `Photos`
    camera: Camera
    zoom: float  # the photo's size over this one
    color: np.ndarray  # (H, W, 3) uint8
    faces: np.ndarray  # those in view
    owners: np.ndarray  # (H, W) each pixel's place in `faces`, or -1
    inverse: np.ndarray  # (H, W) the mesh's inverse depth, or 0
    quality: np.ndarray  # (H, W) the photo's pixels to a metre of the surface, less where they are in doubt
    # Two smooth fields, on a grid of any size: where in the image the mesh really shows, and a factor on its RGB.
    flow_px: np.ndarray
    gain: np.ndarray

    @property
    def depth_m(self) -> np.ndarray:
        return (self.inverse > 0) / np.maximum(self.inverse, np.float32(1e-20))


def sharpest_look(photos: Photos, indices: list[int], triangles: Triangles, pixels: int) -> Look | None:
    """Of those of these photos whose own depth bears the mesh out."""
    frames = {index: photos.frame(index) for index in indices}
    by_sharpness = sorted(frames, key=lambda index: -_sharpness(frames[index])) if len(frames) > 1 else frames
    return next(filter(None, (_look(index, frames[index], triangles, pixels) for index in by_sharpness)), None)


def rgb_of(frame: Frame) -> np.ndarray:
    """(H, W, 3) uint8."""
    assert frame.color is not None
    return frame.color if frame.color.dtype == np.uint8 else cv2.convertScaleAbs(frame.color, alpha=255)


def _sharpness(frame: Frame) -> float:
    grey = cv2.pyrDown(cv2.cvtColor(rgb_of(frame), cv2.COLOR_RGB2GRAY))
    return float(cv2.Laplacian(grey, cv2.CV_32F).std())


def _look(index: int, frame: Frame, triangles: Triangles, pixels: int) -> Look | None:
    full = photo_camera(frame)
    camera = resized_camera(full, *capped_size(full, pixels))
    deepest_m = 0 if frame.depth is None else frame.depth.max()
    faces = triangles.before(camera, _FAR * deepest_m or np.inf)
    owners, inverse = rasterised(triangles.projected(camera, faces), camera.width, camera.height)
    if not inverse.any():
        return None
    shown = np.bincount(owners[owners >= 0], minlength=len(faces)) > 0
    inside, middles, depth_m = landing(camera, triangles.middles_m[faces])
    shown[inside] |= depth_m * inverse[middles] * HIDDEN_UNDER < 1  # a small face may cover no pixel
    faces, owners = faces[shown], np.where(owners < 0, owners, np.cumsum(shown, dtype=np.int32)[owners] - 1)
    normals = (triangles.normals[faces] @ camera.world_from_camera[:3, :3]).astype(np.float32)
    normals = cv2.blur(normals[owners] * (owners >= 0)[..., None], (5, 5))
    facing = np.maximum(-np.einsum("hwi,hwi->hw", unit(normals + 1e-9), unit(pixel_rays(camera))), _LEAST_FACING)
    quality = np.where(owners < 0, cv2.dilate(inverse, np.ones((5, 5), np.uint8)), inverse) * full.K[0, 0] * facing
    quality *= _clear_of_outlines(inverse) * _clear_of_borders(camera)
    color = cv2.resize(rgb_of(frame), (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    no_flow, no_gain = np.zeros((1, 1, 2), np.float32), np.ones((1, 1, 3), np.float32)
    look = Look(index, camera, full.width / camera.width, color, faces, owners, inverse, quality, no_flow, no_gain)
    if deepest_m:
        compared, differs = _against_the_sensor(look, frame)
        if differs.sum() > _MOST_CONTRADICTED * compared.sum():
            return None
        quality *= _CONTRADICTED ** cv2.blur(cv2.dilate(differs.astype(np.float32), np.ones((3, 3))), (3, 3))
    return replace(look, quality=quality.astype(np.float32))


def _clear_of_outlines(inverse: np.ndarray) -> np.ndarray:
    smooth = abs(cv2.Laplacian(inverse, cv2.CV_32F)) < DEPTH_JUMP * inverse
    gap_px = cv2.distanceTransform(smooth.view(np.uint8), cv2.DIST_L2, 3)
    return _AT_OUTLINE + (1 - _AT_OUTLINE) * np.minimum(gap_px / _OUTLINE_PX, 1)


def _clear_of_borders(camera: Camera) -> np.ndarray:
    gaps_px = (np.minimum(np.arange(side), np.arange(side)[::-1]) for side in (camera.height, camera.width))
    return np.outer(*(np.interp(gap_px, (0, _BORDER * camera.height), (_AT_BORDER, 1)) for gap_px in gaps_px))


def _against_the_sensor(look: Look, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Where the frame measured depth, and where that is not the mesh's: someone stood there, or a thing was moved."""
    u, v, depth_m = project_points(frame.camera, world_points(look.camera, look.depth_m))
    measured_m = cv2.remap(frame.depth, u.astype(np.float32), v.astype(np.float32), cv2.INTER_NEAREST)
    compared = (measured_m > 0) & (look.inverse > 0)
    return compared, compared & (abs(measured_m - depth_m) > 2 * DEPTH_JUMP * depth_m)
