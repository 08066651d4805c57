"""The noise model, against sensors whose faults are known."""

from dataclasses import replace

import numpy as np
import pytest
from analytic import camera_at, card_depth, plane_depth

from depthcast.geometry.camera import world_points
from depthcast.geometry.view import View
from depthcast.geometry.warp import z_buffer
from depthcast.sensing.fitting import fit_noise, fit_noises
from depthcast.sensing.noise import Noise, slopes_of
from depthcast.sensing.sight import HIDDEN, SEES_THROUGH, SUPPORTS, sights


def approach(measure, sensor=None):
    """Towards a wall, from 8 m to 1 m."""
    rng = np.random.default_rng(0)
    cameras = [camera_at((0, 0, -range_m), size=(96, 72)) for range_m in np.geomspace(8, 1, 40)]
    depths = [measure(plane_depth(camera, (0.2, 0, 1), 0), rng).astype(np.float32) for camera in cameras]
    return [View(camera, depth_m, sensor=sensor) for camera, depth_m in zip(cameras, depths, strict=True)]


def triangulated(z, rng):
    return 1 / (1 / z + rng.normal(0, 0.003, z.shape))


def timed(z, rng):
    return z * rng.normal(1, 0.02, z.shape)


def test_each_sensor_of_a_rig_gets_its_own_law():
    noises, z = fit_noises(approach(triangulated, "front") + approach(timed, "rear")), np.array([1.5, 3, 6])
    np.testing.assert_allclose(noises["front"].sigma_m(z, 0.3), 0.003 * z**2, rtol=0.3)
    np.testing.assert_allclose(noises["rear"].sigma_m(z, 0.3), 0.02 * z, rtol=0.3)
    assert noises["front"].reach_m > 8


def test_the_range_past_which_a_sensor_invents_is_found():
    views = approach(lambda z, rng: np.minimum(z, 5) * rng.normal(1, 0.003, z.shape))
    assert 4 < fit_noise(views).reach_m < 5.1


def test_unsure_readings_get_a_wider_error():
    unsure, rng = np.indices((72, 96))[1] < 48, np.random.default_rng(1)
    views = [
        replace(
            view,
            depth_m=(view.depth_m * rng.normal(1, np.where(unsure, 0.04, 0.01))).astype(np.float32),
            confidence=np.where(unsure, 0.5, 1).astype(np.float32),
        )
        for view in approach(lambda z, rng: z)
    ]
    noise = fit_noise(views)
    assert noise.sigma_m(3.0, 0.3, 0.5) / noise.sigma_m(3.0, 0.3, 1) == pytest.approx(4, rel=0.3)


def test_one_view_gets_the_prior_for_its_size():
    noise = fit_noise(approach(timed)[:1])
    assert noise.typical_m == pytest.approx(8, rel=0.15)
    assert noise.sigma_m(5.0) == pytest.approx(Noise.prior(noise.typical_m).sigma_m(5.0))


def test_slope_is_the_tangent_of_incidence_and_an_outline_has_none():
    camera = camera_at(size=(128, 96))
    slanted, card = (View(camera, z.astype(np.float32)) for z in (plane_depth(camera, (1.5, 0, 1)), card_depth(camera)))
    assert slopes_of(slanted)[43, 63] == pytest.approx(1.5, rel=0.1) and slopes_of(card).max() < 1e-3


def test_sights():
    assert sights(np.array([0, 1.8, 2.05, 2.2]), 2.0, 0.1).tolist() == [HIDDEN, HIDDEN, SUPPORTS, SEES_THROUGH]


def test_the_z_buffer_keeps_the_nearest_point():
    source, target = camera_at(size=(256, 192)), camera_at((0.1, 0, 0))
    points_m = world_points(source, card_depth(source)).reshape(-1, 3)
    depth_m, indices = z_buffer(target, points_m)
    drawn = indices >= 0
    assert 0.8 < drawn.mean() < 1 and np.isinf(depth_m[~drawn]).all()
    assert np.mean(np.isclose(depth_m, card_depth(target))[drawn]) > 0.97
    np.testing.assert_allclose(points_m[indices[drawn], 2], depth_m[drawn], rtol=1e-6)
