"""What every rasteriser back end must match."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from depthcast.splat import reference
from depthcast.splat.awkward import awkward_lesson, relative_error
from depthcast.splat.layout import objective_of
from depthcast.splat.training.lesson import AGE, USE, cloud_of


def check_images(renderer_class, gaussians, views):
    renderer = renderer_class(gaussians)
    for view in views:
        actual, expected = renderer.render(view.camera), reference.render(gaussians, view.camera)
        for name in ("color", "alpha", "raw_depth_m"):
            assert relative_error(getattr(actual, name), getattr(expected, name)) < 1e-4, name


def check_gradients(optimiser_class, gaussians, views):
    optimiser = optimiser_class(gaussians, objective_of(views))
    (loss,) = optimiser.run(1)
    np.testing.assert_allclose(loss, reference.loss(gaussians, views), rtol=1e-5)
    columns = np.split(10 * optimiser.first_moments().T, [3, 6, 7], axis=1)
    for actual, (name, expected) in zip(columns, reference.gradients(gaussians, views).items(), strict=True):
        assert np.abs(expected).max() > 0
        np.testing.assert_allclose(
            actual.reshape(expected.shape), expected, rtol=1e-3, atol=2e-5 * np.abs(expected).max(), err_msg=name
        )


def check_training(optimiser_class, gaussians, views, steps=4):
    optimiser = optimiser_class(gaussians, objective_of(views))
    optimiser.run(1)
    optimiser.run(steps - 1)
    actual, expected = optimiser.state(), reference.train(gaussians, views, steps)
    for name in reference.TRAINED:
        start = getattr(gaussians, name)
        assert relative_error(getattr(actual, name) - start, getattr(expected, name) - start) < 2e-3, name
    assert np.array_equal(actual.quats_wxyz, gaussians.quats_wxyz)


def lesson_loss(gaussians, lesson, warp, turns):
    """In float64, for the complex step. Also gives the sums that the exposure is fitted by."""
    camera, (photo, depth, row) = lesson.camera, lesson.target
    (left, top), gains, background, to_depth, (l1, ssim, metric, knee) = np.split(row.astype(float), [2, 5, 8, 14])
    offsets = gaussians.means_m - camera.world_from_camera[:3, 3]
    _, y, z = (offsets @ camera.world_from_camera[:3, :3]).T
    low, high = (np.array([-0.15, 1.15]) * camera.height - camera.K[1, 2] - 0.5) / camera.K[1, 1]
    time = np.where((y / z).real < low, low, np.where((y / z).real > high, high, y / z))
    still, rolling = np.c_[offsets, np.ones(len(z))] @ warp
    drawn, light = reference.render_moved(gaussians, camera, still + time[:, None] * rolling, turns)

    def soft(residual, knee):
        return (np.sqrt(residual**2 + knee**2) - knee).sum()

    def means(image):
        return image.reshape(camera.height // 4, 4, camera.width // 4, 4, 3).mean((1, 3))

    v, u = np.indices(light.shape)
    pixels = np.clip(
        np.rint(np.dstack([u, v, u * 0 + 1]) @ to_depth.reshape(2, 3).T), 0, np.array(depth.shape[1::-1]) - 1
    )
    depth_m, precision = depth[pixels[..., 1].astype(int), pixels[..., 0].astype(int)].transpose(2, 0, 1)
    photo = photo[v + int(top), u + int(left)]
    x, y = drawn.color + light[..., None] * background, photo * gains
    x = np.where((photo >= 250) & (x.real > y), y, x)
    mx, my = means(x), means(y)
    similar = (2 * mx * my + 1e-4) / (mx**2 + my**2 + 1e-4)
    similar = similar * (2 * (means(x * y) - mx * my) + 9e-4) / (means(x * x + y * y) - mx**2 - my**2 + 9e-4)
    loss = l1 * soft(x - y, knee) + 16 * ssim * (1 - similar).sum()
    loss += metric * soft((drawn.raw_depth_m - (1 - light) * depth_m) * precision, 1)
    return np.r_[loss, (x - light[..., None] * background).sum((0, 1)), (y - light[..., None] * y).sum((0, 1))]


def check_lesson(learner_class, gaussians, views):
    """The loss; its gradients by the parameters, the turns and the warp; and the step that follows from them."""
    lesson, origin_m = awkward_lesson(0, views[0], gaussians.sh.shape[1]), np.array([0.1, -0.2, 1])
    learner, start = learner_class(origin_m), cloud_of(gaussians, origin_m)
    learner.hold(cloud_of(gaussians, origin_m))
    feedback, cloud = learner.step(lesson), learner.cloud()
    values = {name: getattr(gaussians, name) for name in reference.TRAINED}
    values |= {"turns": np.zeros((len(gaussians), 3)), "warp": lesson.warp}

    def sums(*, warp, turns, **trained):
        return lesson_loss(replace(gaussians, **trained), lesson, warp, turns)

    np.testing.assert_allclose(feedback.sums[:7], sums(**values), rtol=2e-5)
    gradients = 5 * cloud.moments[::2]  # the first step keeps a fifth
    for name, actual in zip(values, [*np.split(gradients.T, [3, 6, 7, -3], axis=1), feedback.v_warp], strict=True):
        expected = np.zeros(values[name].shape)
        for index in np.ndindex(expected.shape):
            nudged = {key: value.astype(complex) for key, value in values.items()}
            nudged[name][index] += 1e-30j
            expected[index] = sums(**nudged)[0].imag / 1e-30
        assert np.abs(expected).max() > 0
        atol = 3e-5 * np.abs(expected).max()
        np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=1e-3, atol=atol, err_msg=name)

    seen = gradients.any(0)
    assert 0 < seen.sum() < len(gaussians)
    assert np.array_equal(cloud.tallies[AGE] > 0, seen)
    np.testing.assert_allclose(cloud.tallies[USE], abs(gradients[6]) / expit(-gaussians.opacity_logits), rtol=1e-3)
    steps = -0.002 * np.sign(gradients)
    steps[:3] *= np.sqrt(np.exp(2 * gaussians.log_scales).sum(1) / 2)
    clear = (np.abs(gradients) > 1e-7) | ~seen
    np.testing.assert_allclose((cloud.parameters - start.parameters)[clear[:-3]], steps[:-3][clear[:-3]], atol=2e-6)
    before, after = (Rotation.from_quat(each.quats.T[:, [1, 2, 3, 0]]) for each in (start, cloud))
    np.testing.assert_allclose((before.inv() * after).as_rotvec().T[clear[-3:]], steps[-3:][clear[-3:]], atol=2e-6)
