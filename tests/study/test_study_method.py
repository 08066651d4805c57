"""The crop, the episode rule, scores, the bootstrap, verdicts and branches."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.transform import Rotation

from depthcast import Camera, Frame
from depthcast.geometry.camera import pixel_rays
from depthcast.geometry.crop import published_camera, published_frame
from depthcast.scoring.episodes import published_episodes
from depthcast.scoring.scores import Regions
from depthcast.scoring.statistics import Comparison, bootstrap_interval, compare
from depthcast.study.protocol import branch, parse_protocol
from depthcast.study.templates import template_text
from depthcast.support.errors import InputError

KINDS = ("studentised", "published")


def off_centre_camera(focal_px):
    K = [[focal_px, 0, 120.3], [0, focal_px, 99.1], [0, 0, 1]]
    return Camera(K=np.array(K), world_from_camera=np.eye(4), width=256, height=192)


def plane_depth(camera):
    return 2 / (pixel_rays(camera) @ [0.3, -0.2, 1])


@pytest.mark.parametrize("scale", [1, 2])
def test_the_crop_of_a_slanted_plane_is_analytic(scale):
    camera = off_centre_camera(190)
    frame = Frame(camera=camera, depth=plane_depth(camera), color=pixel_rays(camera) / 4 + 0.5)
    cropped = published_frame(frame, scale)
    assert cropped.depth.shape == (128 * scale, 160 * scale)
    np.testing.assert_allclose(np.diag(cropped.camera.K), [138.564 * scale, 147.802 * scale, 1])
    np.testing.assert_allclose(cropped.depth, plane_depth(published_camera(camera, scale)), rtol=1e-5)
    np.testing.assert_allclose(cropped.color, pixel_rays(cropped.camera) / 4 + 0.5, atol=1e-6)


def test_the_crop_mixes_in_no_holes_and_invents_no_border():
    depth_m = np.where(np.random.default_rng(0).random((192, 256)) < 0.5, 3.0, 0)
    cropped = published_frame(Frame(camera=off_centre_camera(300), depth=depth_m)).depth
    assert set(np.unique(cropped)) == {0, 3}
    assert not cropped[:, :20].any() and cropped[:, 30].any()


def turning(count, step_deg, rate_hz=None):
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(np.outer(np.arange(count) * step_deg, [0, 1, 0]), degrees=True).as_matrix()
    times_s = rate_hz and 1.7e9 + np.arange(count) / rate_hz
    return SimpleNamespace(
        poses=poses, timestamps=times_s, has_depth=np.ones(count, bool), has_color=np.ones(count, bool)
    )


@pytest.mark.parametrize(
    ("capture", "spacing"),
    [(turning(400, 2), 8), (turning(400, 9, 10), 4), (turning(100, 0.5), 6), (turning(2000, 0.25, 60), 60)],
)
def test_episodes_take_the_stride_whose_turn_is_nearest(capture, spacing):
    capture.has_depth[0] = capture.has_color[1] = False
    first, second = published_episodes(capture)
    assert first.inputs == tuple(2 + spacing * pick for pick in (0, 1, 2, 5, 8, 10, 13))
    assert second.inputs == tuple(2 + spacing * pick for pick in (0, 3, 4, 5, 8, 10, 13))
    assert first.queries == second.queries == (2 + spacing * 14, 2 + spacing * 15)


def test_a_short_capture_has_no_episode():
    assert published_episodes(turning(61, 1))
    with pytest.raises(InputError, match=r"60 usable frames.*need 61"):
        published_episodes(turning(60, 1))


def test_scores_by_region():
    truth_m, depth_m = np.array([[2.0, 2, 2, 0]]), np.array([[2.2, 1.6, 3.2, 9]])
    near, covered = np.array([[True, True, False, True]]), np.array([[True, False, False, True]])
    regions = Regions(truth_m, {("near", "far"): near, ("covered", "uncovered"): covered})
    expected = {"e": 0.3, "near_e": 0.15, "far_e": 0.6, "covered_e": 0.1, "uncovered_e": 0.4}
    assert regions.means("e", regions.relative_errors(depth_m)) == pytest.approx(expected)
    assert "far_e" not in Regions(truth_m, {("near", "far"): near | True}).means("e", np.ones(3))


def test_the_bootstrap_is_the_published_one_and_sorts_venues():
    differences = np.random.default_rng(0).normal(size=13)
    indices = np.random.default_rng(20260928).integers(0, 13, size=(10_000, 13))
    expected = tuple(np.percentile(differences[indices].mean(axis=1), [2.5, 97.5]))
    assert bootstrap_interval(differences, "published") == expected
    backwards = compare({f"v{venue:02d}": differences[venue] for venue in reversed(range(13))}, "published")
    assert (backwards.low, backwards.high) == expected


def test_the_studentised_interval_is_students_on_normal_differences_and_reaches_into_a_long_tail():
    normal = stats.norm.ppf((np.arange(60) + 0.5) / 60)
    expected = stats.ttest_1samp(normal, 0).confidence_interval()
    assert bootstrap_interval(normal, "studentised") == pytest.approx(expected, rel=0.04)
    (low, high), (published_low, published_high) = (bootstrap_interval(np.exp(normal), kind) for kind in KINDS)
    assert low < published_low and high > 1.05 * published_high
    assert bootstrap_interval(np.r_[np.zeros(59), 1], "studentised") == (0, 1)  # and not infinite


@pytest.mark.parametrize(
    ("differences", "verdict"),
    [
        ([-1, -2, -1.5, -1], "HARMFUL"),
        ([1, 2, 1.5, 1], "SUPPORTED"),
        ([1] * 15 + [-0.01] * 5, "SUPPORTED"),  # exactly three quarters
        ([1] * 14 + [-0.01] * 6, "PARTIAL"),
        ([1] * 14 + [-1e-8] * 6, "SUPPORTED"),  # ties count
        ([1] * 9 + [9], "SUPPORTED"),  # exactly half of the gain
        ([1] * 9 + [9.1], "PARTIAL"),
        ([1], "PARTIAL"),
        ([1, -1, 1.1, -1], "NOT_ESTABLISHED"),
        ([-1, 1, -1.1, 1], "NOT_ESTABLISHED"),
        ([0, 0, 0], "NOT_ESTABLISHED"),
        ([], "NOT_ESTABLISHED"),
    ],
)
def test_verdicts(differences, verdict):
    assert compare({f"v{venue:02d}": value for venue, value in enumerate(differences)}, "published").verdict == verdict


def test_the_least_mean_with_one_venue_left_out():
    assert compare({"a": 7, "b": -1, "c": -2}, "published").least_leave_one_out_mean == -1.5


@pytest.mark.parametrize("template", ["kfuse", "kfuse-generated"])
@pytest.mark.parametrize(
    ("p1", "p2_mean", "outcome"),
    [
        ("SUPPORTED", 1e-9, "JEPA_KALMAN_SUPPORTED"),
        ("SUPPORTED", 0, "PARTIAL"),
        ("PARTIAL", 1, "PARTIAL"),
        ("HARMFUL", 1, "HARMFUL"),
        ("NOT_ESTABLISHED", 1, "NOT_ESTABLISHED"),
    ],
)
def test_the_branches_of_kfuse(template, p1, p2_mean, outcome):
    protocol = parse_protocol(template_text(template), template)
    assert protocol.interval == "published" and "encoder" in protocol.settings.model_fields_set
    assert branch(protocol.rules, {"P1": Comparison(p1, 9), "P2": Comparison("NOT_ESTABLISHED", 9, p2_mean)}) == outcome
