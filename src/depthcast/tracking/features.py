"""Keypoints with depth, which propose poses across wide steps."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.rigid import pose_of

_KEYPOINTS = 400
_DRAWS, _TRIALS = 8000, 100
_FEWEST_MATCHES = 5


@dataclass(frozen=True, eq=False)
class Features:
    points_m: np.ndarray  # (N, 3) in the camera's frame
    descriptors: np.ndarray  # (N, 128) uint8 SIFT


def features_of(grey: np.ndarray | None, inverse_depth: np.ndarray, camera: Camera) -> Features:
    """Without a photo, the keypoints are those of the depth image's relief."""
    nearest = cv2.dilate(inverse_depth, np.ones((3, 3), np.uint8))
    if grey is None:
        measured = (inverse_depth > 0).astype(np.float32)
        around = cv2.GaussianBlur(inverse_depth, (0, 0), 4) / (cv2.GaussianBlur(measured, (0, 0), 4) + 1e-6)
        grey = (127 + 127 * measured * np.tanh(20 * (inverse_depth / (around + 1e-6) - 1))).astype(np.uint8)
    sift = cv2.SIFT_create(_KEYPOINTS, contrastThreshold=0.01)
    keypoints, descriptors = sift.detectAndCompute(grey, (nearest > 0).astype(np.uint8))
    if not keypoints:
        return Features(np.empty((0, 3)), np.empty((0, 128), np.uint8))
    pixels = cv2.KeyPoint_convert(keypoints)
    columns, rows = (pixels + 0.5).astype(int).T
    rays = np.c_[pixels, np.ones(len(pixels))] @ np.linalg.inv(camera.K).T
    return Features(rays / nearest[rows, columns, None], descriptors.astype(np.uint8))


def unit_descriptors(descriptors: np.ndarray) -> np.ndarray:
    """RootSIFT, whose inner product is the similarity."""
    return np.sqrt(descriptors / np.maximum(descriptors.sum(1, keepdims=True, dtype=np.float32), 1))


def likeness(a: Features, b: Features) -> float:
    """How close the closest quarter of one view's keypoints come to any of the other's."""
    closest = (unit_descriptors(a.descriptors) @ unit_descriptors(b.descriptors).T).max(1, initial=0)
    return float(np.sort(closest)[-(len(closest) // 4 + 1) :].sum())


class Proposal(NamedTuple):
    pose: np.ndarray  # target_from_source
    inliers: int


def proposals(source: Features, target: Features, most: int = 1) -> list[Proposal]:
    """The poses of the largest sets of matches that move as one body. Repeated patterns give several."""
    if min(len(source.points_m), len(target.points_m)) < _FEWEST_MATCHES:
        return []
    similarity = unit_descriptors(source.descriptors) @ unit_descriptors(target.descriptors).T
    best = similarity.argmax(1)
    mutual = np.flatnonzero(similarity.argmax(0)[best] == np.arange(len(best)))
    a, b = source.points_m[mutual], target.points_m[best[mutual]]
    found: list[Proposal] = []
    while len(found) < most and len(a) >= _FEWEST_MATCHES:
        inliers = _largest_rigid_set(a, b)
        if inliers.sum() < _FEWEST_MATCHES:
            break
        found.append(Proposal(_rigid_fit(a[None, inliers], b[None, inliers])[0], int(inliers.sum())))
        a, b = a[~inliers], b[~inliers]
    return found


def _largest_rigid_set(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """RANSAC over those triples whose sides have the same lengths in both views."""
    tolerance_m = 0.02 * (a[:, 2] + b[:, 2])
    triples = np.random.default_rng(0).integers(len(a), size=(_DRAWS, 3))
    sides_a, sides_b = (np.linalg.norm(points[:, None] - points, axis=-1) for points in (a, b))
    congruent = (np.abs(sides_a - sides_b) < tolerance_m) & (sides_a > tolerance_m)
    triples = triples[congruent[triples, np.roll(triples, 1, 1)].all(1)][:_TRIALS]
    if not len(triples):
        return np.zeros(len(a), bool)
    poses = _rigid_fit(a[triples], b[triples])
    inliers = np.linalg.norm(a @ poses[:, :3, :3].swapaxes(1, 2) + poses[:, None, :3, 3] - b, axis=-1) < tolerance_m
    return inliers[inliers.sum(1).argmax()]


def _rigid_fit(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(M, 4, 4) b_from_a for (M, N, 3) points, by Kabsch's method. Near points count for more."""
    weights = 1 / (a[..., 2:] + b[..., 2:]) ** 2
    centre_a, centre_b = ((weights * points).sum(1, keepdims=True) / weights.sum(1, keepdims=True) for points in (a, b))
    left, _, right = np.linalg.svd((weights * (b - centre_b)).swapaxes(1, 2) @ (a - centre_a))
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    rotations = left @ right
    return pose_of(rotations, (centre_b - centre_a @ rotations.swapaxes(1, 2))[:, 0])
