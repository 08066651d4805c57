"""The CPU kernels against the float64 reference, and the reference against analysis and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from backend_checks import check_gradients, check_images, check_lesson, check_training

from depthcast.geometry.camera import Camera
from depthcast.geometry.view import View
from depthcast.splat import reference
from depthcast.splat.awkward import awkward_scene
from depthcast.splat.cpu import engine
from depthcast.splat.cpu.engine import CpuOptimiser, CpuRenderer
from depthcast.splat.cpu.learner import CpuLearner
from depthcast.splat.gaussians import SH_C0, Gaussians
from depthcast.splat.layout import objective_of
from depthcast.support.errors import LimitError


def on_axis(depths_m, opacity, sigma_m):
    count = len(depths_m)
    return Gaussians(
        means_m=np.array([[0, 0, z] for z in depths_m], float).reshape(count, 3),
        quats_wxyz=np.tile(np.float32([1, 0, 0, 0]), (count, 1)),
        log_scales=np.full((count, 3), np.log(sigma_m), np.float32),
        opacity_logits=np.full(count, np.log(opacity / (1 - opacity)), np.float32),
        sh=np.full((count, 1, 3), 0.25 / SH_C0, np.float32),
    )


CAMERA = Camera(K=[[100, 0, 4], [0, 100, 7], [0, 0, 1]], world_from_camera=np.eye(4), width=15, height=12)
BOTH = pytest.mark.parametrize("render", [reference.render, lambda g, camera: CpuRenderer(g).render(camera)])


@BOTH
def test_one_gaussian_is_the_analytic_bell(render):
    rendering = render(on_axis([2], 0.6, 0.03), CAMERA)
    v, u = np.indices((12, 15))
    bell = 0.6 * np.exp(-0.5 * ((u - 4) ** 2 + (v - 7) ** 2) / (1.5**2 + 0.3))
    bell[bell < 1 / 255] = 0
    np.testing.assert_allclose(rendering.alpha, bell, atol=1e-6)
    np.testing.assert_allclose(rendering.raw_depth_m, 2 * bell, atol=2e-6)
    np.testing.assert_allclose(rendering.color[..., 1], 0.75 * bell, atol=1e-6)


@BOTH
def test_the_gaussian_that_crosses_the_stop_is_not_blended(render):
    rendering = render(on_axis([4, 1, 3, 2, 5], 0.95, 0.01), CAMERA)
    assert rendering.alpha[7, 4] == pytest.approx(1 - 0.05**3, abs=1e-6)
    assert rendering.raw_depth_m[7, 4] == pytest.approx(0.95 * (1 + 0.05 * 2 + 0.05**2 * 3), abs=1e-6)


@BOTH
def test_alpha_is_capped_and_nothing_renders_as_nothing(render):
    assert render(on_axis([1], 0.99999, 0.01), CAMERA).alpha[7, 4] == pytest.approx(0.99, abs=1e-6)
    assert not render(on_axis([], 0.5, 0.01), CAMERA).alpha.any()


def test_the_references_gradients_match_finite_differences():
    gaussians, views = awkward_scene(3, 6, sh_degree=3, size=(13, 11))
    rng = np.random.default_rng(0)
    for name, gradient in reference.gradients(gaussians, views).items():
        direction = rng.normal(size=gradient.shape)
        values = getattr(gaussians, name).astype(float)
        high, low = (reference.loss(replace(gaussians, **{name: values + h * direction}), views) for h in (1e-7, -1e-7))
        assert (gradient * direction).sum() == pytest.approx((high - low) / 2e-7, rel=1e-4), name


@pytest.mark.parametrize(
    ("seed", "count", "degree", "size"),
    [(0, 1, 0, (2, 2)), (1, 61, 1, (37, 35)), (2, 300, 3, (70, 33)), (3, 5000, 2, (41, 18))],
)
def test_images_match_the_reference(seed, count, degree, size):
    check_images(CpuRenderer, *awkward_scene(seed, count, degree, size))


@pytest.mark.parametrize(("seed", "count", "degree", "size"), [(4, 43, 0, (37, 35)), (5, 13, 3, (35, 9))])
def test_gradients_match_the_reference(seed, count, degree, size):
    check_gradients(CpuOptimiser, *awkward_scene(seed, count, degree, size))


def test_gradients_match_finite_differences_of_the_kernels_own_loss():
    gaussians, views = awkward_scene(6, 9, size=(20, 16))
    objective = objective_of(views)
    optimiser = CpuOptimiser(gaussians, objective)
    optimiser.run(1)
    gradient = 10 * optimiser.first_moments()[7:].T.reshape(gaussians.sh.shape)
    direction = np.float32(2e-3) * np.sign(gradient)
    high, low = (
        CpuOptimiser(replace(gaussians, sh=gaussians.sh + h), objective).run(1)[0] for h in (direction, -direction)
    )
    assert (gradient * direction).sum() == pytest.approx((high - low) / 2, rel=0.02)


@pytest.mark.parametrize(("seed", "count", "degree", "size"), [(4, 19, 0, (68, 36)), (5, 13, 2, (20, 8))])
def test_a_step_on_a_photo_matches_the_reference(seed, count, degree, size):
    check_lesson(CpuLearner, *awkward_scene(seed, count, degree, size))


def test_steps_match_the_reference():
    check_training(CpuOptimiser, *awkward_scene(7, 11, 1, (14, 12)))


def test_results_do_not_depend_on_the_thread_count(monkeypatch):
    gaussians, views = awkward_scene(8, 9001, 1, (150, 90))
    results = []
    for threads in ("1", "2", "5", "2"):
        monkeypatch.setenv("DEPTHCAST_THREADS", threads)
        optimiser = CpuOptimiser(gaussians, objective_of(views))
        losses = optimiser.run(3)
        arrays = [*optimiser.state().arrays().values(), optimiser.render(views[0].camera).raw_depth_m]
        results.append((losses, [array.tobytes() for array in arrays]))
    assert all(result == results[0] for result in results)


def crowd(seed, count, log_scale, size, depths_m=(1, 1.2)):
    """Small splats all over two views of one size, as a lift gives them."""
    gaussians, (view, *_) = awkward_scene(seed, count, size=size)
    rng = np.random.default_rng(seed)
    z = np.exp(rng.uniform(*np.log(depths_m), (count, 1)))
    log_scales = (np.log(z) + rng.normal(log_scale, 0.3, (count, 3))).astype(np.float32)
    means_m = view.camera.world_from_camera @ np.c_[rng.uniform(-0.6, 0.6, (count, 2)) * z, z, np.ones(count)].T
    aside = replace(view.camera, K=view.camera.K + np.array([[0, 0, 1.3], [0, 0, -0.6], [0, 0, 0]]))
    return replace(gaussians, means_m=means_m[:3].T, log_scales=log_scales), [
        view,
        View(aside, view.depth_m, view.color),
    ]


@pytest.mark.parametrize("depths_m", [(2, 2.0005), (1.9, 2.1), (0.05, 500)])  # the sort takes one, two or three passes
def test_pixel_wide_splats_match_the_reference(depths_m):
    count = 40 if depths_m[1] < 2.01 else 600  # more would tie in float32
    check_images(CpuRenderer, *crowd(0, count, -5.5, (67, 35), depths_m))


def test_the_gradients_of_pixel_wide_splats_match_the_reference():
    check_gradients(CpuOptimiser, *crowd(1, 21, -3.6, (9, 7)))


def test_a_needle_matches_the_reference():
    """Within one block its alpha falls by nearly as much as a float32 can hold."""
    needle = replace(
        on_axis([2], 0.9, 1),
        quats_wxyz=np.float32([[np.cos(0.39), 0, 0, np.sin(0.39)]]),
        log_scales=np.log(np.float32([[0.4, 1e-5, 1e-5]])),
    )
    camera = Camera(K=[[100, 0, 40.3], [0, 100, 33.6], [0, 0, 1]], world_from_camera=np.eye(4), width=80, height=70)
    np.testing.assert_allclose(
        CpuRenderer(needle).render(camera).alpha, reference.render(needle, camera).alpha, atol=3e-4
    )


def test_results_depend_on_neither_the_buffers_nor_which_views_are_drawn_together(monkeypatch):
    gaussians, views = crowd(2, 5000, -3, (70, 33))

    def trained():
        optimiser = CpuOptimiser(gaussians, objective_of(views + views[:1]))
        return optimiser.run(2), [array.tobytes() for array in optimiser.state().arrays().values()]

    expected = trained()
    monkeypatch.setattr(engine, "_SPLATS_AT_ONCE", 1)
    monkeypatch.setattr(engine, "_FIRST_STAMPS", 512)
    assert trained() == expected


def test_splats_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(engine, "_MAX_RECORDS", 100_000)
    with pytest.raises(LimitError, match="past the limit of 100,000"):
        CpuRenderer(on_axis([1] * 100_001, 0.5, 0.01)).render(CAMERA)
