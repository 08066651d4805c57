import numpy as np
import pytest
from analytic import camera_at, card_depth, frame_of, plane_depth, world_rays
from scipy import sparse
from scipy.sparse.linalg import spsolve

import depthcast as dc
from depthcast.geometry.camera import resized_camera
from depthcast.geometry.fill import harmonic_fill
from depthcast.geometry.view import color_or_borrowed, view_of

GOOD = {"K": [[50, 0, 31], [0, 50, 23], [0, 0, 1]], "world_from_camera": np.eye(4), "width": 64, "height": 48}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"K": np.eye(4)}, "shape"),
        ({"K": "wide"}, "not a matrix"),
        ({"K": np.zeros((3, 3))}, "singular"),
        ({"K": np.diag([0, 50, 1])}, "singular"),
        ({"K": np.transpose(GOOD["K"])}, "transpose"),
        ({"K": np.diag([481.2, -480, 1])}, "negative focal"),
        ({"world_from_camera": np.eye(4)[:3]}, "shape"),
        ({"world_from_camera": np.diag([1.1, 1.1, 1.1, 1])}, "not rigid"),
        ({"world_from_camera": np.diag([1, 1, -1, 1])}, "mirrors"),
        ({"world_from_camera": np.full((4, 4), -np.inf)}, "not finite"),
        ({"world_from_camera": np.full((4, 4), np.nan)}, "not finite"),
        ({"width": 0}, "empty"),
        ({"width": 6.5}, "whole pixels"),
        ({"width": 10**5}, "limit"),
    ],
)
def test_a_bad_camera_is_refused(change, message):
    with pytest.raises(dc.DepthcastError, match=message):
        dc.Camera(**GOOD | change)


def test_a_nearly_rigid_pose_is_made_rigid_and_then_stays_put():
    camera = dc.Camera(**GOOD | {"world_from_camera": np.eye(4) + np.pad(np.full((3, 3), 1e-4), (0, 1))})
    rotation = camera.world_from_camera[:3, :3]
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-14)
    again = dc.Camera(**GOOD | {"world_from_camera": camera.world_from_camera})
    assert np.array_equal(again.world_from_camera, camera.world_from_camera)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"depth": np.ones((64, 48))}, r"shape \(64, 48\)"),
        ({"depth": np.full((48, 64), 1500, np.uint16)}, "millimetres"),
        ({"depth": "far"}, "not an array"),
        ({"color": np.zeros((48, 64))}, "RGB"),
        ({"color": np.zeros((64, 48, 3))}, "aspect ratio"),
        ({"color": np.full((48, 64, 3), 200.0)}, r"\[0, 1\]"),
        ({"color": np.full((48, 64, 3), np.nan)}, "finite"),
        ({"confidence": np.full((48, 64), 255, np.uint8)}, "levels"),
    ],
)
def test_a_bad_frame_is_refused_by_name(fields, message):
    with pytest.raises(dc.DepthcastError, match=f"Frame seven: .*{message}"):
        dc.Frame(camera=dc.Camera(**GOOD), name="seven", **fields)


def test_missing_depth_becomes_zero_and_the_callers_array_is_left_alone():
    depth = np.float32([[np.nan, np.inf, -1, 0, 2]])
    frame = dc.Frame(camera=camera_at(size=(5, 1)), depth=depth)
    assert frame.depth.tolist() == [[0, 0, 0, 0, 2]]
    assert np.isnan(depth[0, 0]) and depth.flags.writeable


@pytest.mark.parametrize("size", [(128, 96), (40, 30), (90, 33)])
def test_resampling_keeps_a_plane_in_place_and_an_edge_sharp(size):
    camera = camera_at(principal=0.3)
    expected = plane_depth(resized_camera(camera, *size))
    np.testing.assert_allclose(view_of(frame_of(camera), size).depth_m[1:-1, 1:-1], expected[1:-1, 1:-1], rtol=1e-5)
    assert set(view_of(frame_of(camera, card_depth), size).depth_m.round(4).flat) == {1, 3}


def painted(camera):
    points = camera.world_from_camera[:3, 3] + world_rays(camera) * plane_depth(camera)[..., None]
    return 0.5 + 0.4 * np.sin(3 * points)


def test_colour_from_another_camera_is_registered_or_borrowed():
    camera, other = camera_at(), camera_at((0.1, 0, 0), size=(200, 170), focal=0.6)
    frame = dc.Frame(camera=camera, depth=plane_depth(camera), color=painted(other), color_camera=other)
    np.testing.assert_allclose(view_of(frame).color, painted(camera), atol=0.01)
    lender = view_of(dc.Frame(camera=other, depth=plane_depth(other), color=painted(other)))
    borrowed = color_or_borrowed(view_of(dc.Frame(camera=camera, depth=plane_depth(camera))), [lender])
    np.testing.assert_allclose(borrowed, painted(camera), atol=0.03)


@pytest.mark.parametrize("seed", range(12))
def test_the_harmonic_fill_matches_a_direct_solver(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers((1, 2), 70)
    values, known = rng.uniform(0.1, 2, (height, width)), rng.random((height, width)) < rng.choice([0, 0.02, 0.6])
    known.flat[rng.choice(known.size, 2, replace=False)] = True, False
    steps = [sparse.csr_array(np.diff(np.eye(n), axis=0)) for n in (width, height)]
    rows = sparse.kronsum(*(step.T @ step for step in steps)).tocsr()[~known.ravel()]
    expected = values.copy()
    expected[~known] = spsolve(rows[:, ~known.ravel()].tocsc(), -rows[:, known.ravel()] @ values[known])
    np.testing.assert_allclose(harmonic_fill(values, known), expected, rtol=1e-6)
