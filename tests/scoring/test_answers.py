import numpy as np
import pytest

import depthcast as dc
from depthcast.scoring.answers import checked_answers, estimate_of, read_answers, require_metres
from depthcast.support.errors import InputError

CAMERA = dc.Camera(K=np.diag([4.0, 4, 1]), world_from_camera=np.eye(4), width=4, height=3)
D = np.linspace(1, 3, 12).reshape(3, 4)
INPUTS = [dc.Frame(camera=CAMERA, depth=D)]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([(D * 100).astype("uint16")] * 2, "not in metres"),
        ([D / 1000] * 2, "not in metres"),
        ([D * 0] * 2, "0 at every pixel"),
        ([-D] * 2, "is negative"),
        ([D], "shapes"),
        (None, "gave a NoneType"),
        (["a", "b"], "not an array of numbers"),
        ([D, {"depth": D, "uncertainty": D}], "uncertainty has the shapes"),
        ([{"depth": D, "low": D * 1.1, "high": D}] * 2, "low <= high"),
        ([{"depth": D, "low": D * 900, "high": D * 1100}] * 2, "far from depth"),
        ([{"depth": D, "sigma": D}] * 2, "'sigma'"),
        ({"depth": [D]}, "needs 2 maps"),
    ],
)
def test_what_cannot_be_depth_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        require_metres(checked_answers(given, [CAMERA] * 2), INPUTS)


def test_holes_get_a_warning_and_a_poor_guess_passes():
    assert "100%" in require_metres(checked_answers([D * (D > 2)], [CAMERA]), INPUTS)[0]
    assert require_metres(checked_answers([D * 5], [CAMERA]), INPUTS) == []


def test_uncertainty_and_the_interval_give_each_other():
    low, high = estimate_of({"depth": D, "uncertainty": np.full_like(D, 0.1)}).interval(0.9)
    np.testing.assert_allclose([low, high], [D * 10**-0.1, D * 10**0.1])
    np.testing.assert_allclose(estimate_of({"depth": D, "low": low, "high": high}).doubt, 0.1)


@pytest.mark.parametrize("depth", [np.array([{}], object), np.zeros((1, 300, 400))])
def test_a_pickle_or_an_oversized_file_is_not_loaded(tmp_path, depth):
    np.savez_compressed(tmp_path / "a.0.npz", depth=depth)
    with pytest.raises(InputError, match="plain arrays"):
        read_answers(tmp_path, "a.0", [CAMERA])
