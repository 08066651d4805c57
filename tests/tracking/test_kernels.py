"""The vector kernels against plain NumPy."""

import numpy as np
from scipy.ndimage import map_coordinates
from walks import motion, walk

from depthcast.geometry.camera import relative_pose
from depthcast.geometry.view import view_of
from depthcast.support.vector import LANES
from depthcast.tracking import residuals as rows
from depthcast.tracking.pyramid import _fit_planes, image_of, pyramid_of


def term(p, source, target, gradients, variance, noise, counted):
    """One term's rows, up to IGNORED. Residuals are weighted as Student's t with 3 degrees of freedom."""
    error = target - source
    root = counted * np.sqrt(4 / (3 * noise * variance + error**2))
    mean, gap = (root * (gradients[0] + sign * gradients[1]) / 2 for sign in (1, -1))
    mean, gap = (np.r_[each, np.cross(p, each, axis=0)] for each in (mean, gap))
    return np.vstack([mean, root * error, counted, gap, error, np.sqrt(variance), source, target])


def linearised(points, texels, lens, pose, noise):
    (fx, skew, cx, fy, cy), rotation = lens, pose[:3, :3]
    p = rotation @ points[:3] + pose[:3, 3:]
    x, y, z = p[0] / p[2], p[1] / p[2], p[2]
    u, v = fx * x + skew * y + cx, fy * y + cy
    seen, by_u, by_v, variance, contrast, right, down, has_depth = (
        map_coordinates(channel, [v, u], order=1) for channel in np.moveaxis(texels, -1, 0)
    )
    (by_x, by_y), (right, down) = ((fx * a, skew * a + fy * b) for a, b in ((by_u, by_v), (right, down)))
    inside = (u >= 0) & (u < texels.shape[1] - 1) & (v >= 0) & (v < texels.shape[0] - 1) & (has_depth >= 0)
    measured, jitter = inside & (has_depth > 0.999), 0.25 / (fx * fy)
    counted = inside / np.hypot(1, measured * (seen * z - points[3]) / 0.1)

    gradients = rotation @ points[4:7], np.array([by_x, by_y, seen - by_x * x - by_y * y])
    variance = variance + points[7] + (by_x**2 + by_y**2) * z**2 * jitter
    depth = term(p, points[3], seen * z, gradients, variance, noise[0], measured * counted)

    gradients = rotation @ points[9:], np.array([right, down, -right * x - down * y]) / z
    variance = sum((each[:2] ** 2).sum(0) for each in gradients) * z**2 * jitter / 2 + 0.02**2
    return np.array([depth, term(p, points[8], contrast, gradients, variance, noise[1], counted)])


def test_linearising_and_its_products():
    target, source = (pyramid_of(image_of(view_of(frame))) for frame in walk()[:2])
    mask = np.zeros(target.sketch.depth_m.shape, bool)
    mask[20:30, 10:40] = True
    ours, theirs = source.levels[0], target.without(mask).levels[0]
    pose = motion((0.01, 0, 0.02), (1, 0, 2)) @ relative_pose(walk()[0].camera, walk()[1].camera)
    noise, tables = np.float32([2, 3]), np.zeros((2, rows.TABLE_ROWS, len(ours.pixels)), np.float32)
    scratch, products = np.empty(3 * LANES, np.float32), np.empty((2, 8, 8), np.float32)
    rows.linearise(ours.points, theirs.texels, theirs.lens, np.float32(pose), source.scale_m, noise, scratch, tables)
    expected = linearised(ours.points, theirs.texels, theirs.lens, pose, noise)
    counted = expected[rows.CONTRAST, rows.COUNTED] > 0
    assert 0.5 < counted.mean() < 0.9
    assert tables[rows.DEPTH, rows.IGNORED].mean() > 0.05
    assert not tables[:, : rows.ERROR, ~counted].any()
    np.testing.assert_allclose(tables[:, : rows.IGNORED, counted], expected[..., counted], rtol=0.01, atol=0.02)

    rows.inner_products(tables, rows.MEAN_JACOBIAN, products)
    np.testing.assert_allclose(products, tables[:, :8] @ tables[:, :8].swapaxes(1, 2), rtol=1e-3, atol=1)


def test_planes_are_those_of_weighted_least_squares():
    rng = np.random.default_rng(0)
    padded = np.float32(rng.uniform(0.9, 1.1, (12, 20)) * (rng.random((12, 20)) > 0.2))
    planes = np.empty((4, 8, 16), np.float32)
    _fit_planes(padded, planes)
    down, across = np.mgrid[-2:3, -2:3].reshape(2, -1)
    design = np.c_[np.ones(25), across, down]
    for row, column in np.ndindex(8, 16):
        patch = padded[row : row + 5, column : column + 5].ravel()
        weights = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]).ravel() * (patch > 0)
        weights = weights / weights.sum()
        plane = np.linalg.solve(design.T * weights @ design + np.diag([0, 0.01, 0.01]), design.T * weights @ patch)
        roughness = weights @ (patch * (patch - design @ plane)) / (weights @ patch) ** 2
        np.testing.assert_allclose(planes[:, row, column], [*plane, roughness], atol=1e-5)
