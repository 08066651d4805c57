"""What every rasteriser back end must match."""

import numpy as np

from depthcast.splat import reference
from depthcast.splat.awkward import relative_error
from depthcast.splat.layout import objective_of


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
