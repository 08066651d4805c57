"""Values that cannot be measurements count as missing, with a note, and measurements stay."""

import numpy as np
import pytest

import depthcast as dc

CAMERA = dc.Camera(K=[[40, 0, 19.5], [0, 40, 14.5], [0, 0, 1]], world_from_camera=np.eye(4), width=40, height=30)
RAMP_M = np.linspace(1, 4, 1200).reshape(30, 40)


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("value_m", [32.768, 32.767, 65.535, 0.009, 0.001, 1000, 65504, 1e10, 3e38])
def test_a_code_or_a_far_plane_counts_as_missing(value_m, rows):
    depth_m = RAMP_M.copy()
    depth_m[:rows] = value_m
    frame = dc.Frame(camera=CAMERA, depth=depth_m)
    assert not frame.depth[:rows].any()
    np.testing.assert_allclose(frame.depth[rows:], RAMP_M[rows:], rtol=1e-6)
    (note,) = frame.notes
    assert f"{value_m:.6g} m" in note and "missing" in note


def test_a_sky_that_varies_counts_as_missing():
    depth_m = np.where(RAMP_M < 2, 10_000 * RAMP_M, RAMP_M)
    assert np.array_equal(dc.Frame(camera=CAMERA, depth=depth_m).depth == 0, RAMP_M < 2)


@pytest.mark.parametrize(
    "depth_m",
    [
        RAMP_M * 1000,
        RAMP_M / 1000,
        RAMP_M / 100,
        np.linspace(32.2, 33.399, 1200).round(3).reshape(30, 40),
        np.where(RAMP_M < 2, 70.0, 2.0),
        np.geomspace(0.5, 3000, 1200).reshape(30, 40),
    ],
    ids=["millimetres", "kilometres", "close up", "a wall through a code", "a far wall", "a landscape"],
)
def test_measurements_stay(depth_m):
    frame = dc.Frame(camera=CAMERA, depth=depth_m)
    assert frame.depth.all() and frame.notes == ()
