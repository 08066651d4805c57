from dataclasses import replace

import numpy as np
import pytest
from analytic import camera_at, plane_depth
from layouts.nerfstudio import write_nerfstudio
from walks import assert_near, at_pose, filmed, from_first, hall, motion, poses_of, standing, walk

import depthcast as dc
from depthcast.tracking.pyramid import working_view
from depthcast.tracking.trajectory import refine, track

# The generated sensor warps its depth by about 1%, which bends a path of 1.4 m by up to this, in metres and degrees.
SENSOR_DRIFT = 0.06, 2


def tracked(frames):
    return track(len(frames), lambda index: working_view(frames[index]), lambda doing, share: None)


def refined(frames, stored):
    return refine(stored, lambda index: working_view(at_pose(frames[index], stored[index])), lambda doing, share: None)


def placed(outcome):
    return np.flatnonzero(np.isfinite(outcome.poses[:, 0, 0])).tolist()


def bare_wall(count):
    rng, cameras = np.random.default_rng(0), [camera_at((0.05 * k, 0, 0), size=(96, 72)) for k in range(count)]
    return [dc.Frame(camera=c, depth=plane_depth(c, (0, 0, 1)) * rng.normal(1, 0.005, (72, 96))) for c in cameras]


@pytest.mark.parametrize("colorless", [(), (2, 3, 7), range(12)], ids=["colour", "some colour", "depth alone"])
def test_tracking_finds_the_true_path(colorless):
    frames = [replace(frame, color=None) if k in colorless else frame for k, frame in enumerate(walk(sensor="exact"))]
    outcome = tracked(frames)
    poses = outcome.poses
    assert np.array_equal(poses[0], np.eye(4))
    assert not outcome.registrations
    assert_near(poses, from_first(poses_of(frames)), 0.035, 1)  # a pixel is 2 cm, or 0.5°


def test_a_lap_of_wide_steps_closes_its_loop():
    frames = walk(length=31, pace=3.0)
    outcome, truth = tracked(frames), from_first(poses_of(frames))
    assert [30, 0] in outcome.compared.tolist() or [29, 0] in outcome.compared.tolist()
    closed_m, open_m = (np.linalg.norm((poses - truth)[-1, :3, 3]) for poses in (outcome.poses, outcome.start))
    assert closed_m < min(0.01, open_m / 2)


def test_frames_that_cannot_be_placed_get_no_pose_and_the_rest_go_on():
    frames = list(walk())
    frames[0] = replace(frames[0], depth=None)
    frames[4] = replace(frames[4], depth=np.zeros((96, 128)))
    frames[7] = walk(seed=5)[0]
    outcome, good = tracked(frames), [1, 2, 3, 5, 6, 8, 9, 10, 11]
    assert placed(outcome) == good
    assert_near(outcome.poses[good], from_first(poses_of(frames)[good]), *SENSOR_DRIFT)


@pytest.mark.parametrize("color", [True, False])
def test_two_places_are_not_joined(color):
    frames = [frame if color else replace(frame, color=None) for frame in walk(seed=5)[:4] + walk()[:6]]
    outcome = tracked(frames)
    assert (placed(outcome), outcome.parts) == ([4, 5, 6, 7, 8, 9], 2)


def test_the_way_is_found_again_after_a_long_blackout():
    dark = replace(walk()[0], depth=None)
    frames = [*walk(), *[dark] * 12, walk(seed=5)[0], *walk()[2:9]]
    outcome, good = tracked(frames), [*range(12), *range(25, 32)]
    assert placed(outcome) == good
    assert_near(outcome.poses[good], from_first(poses_of(frames)[good]), *SENSOR_DRIFT)


def test_a_slide_along_a_bare_wall_is_not_invented():
    assert placed(tracked(bare_wall(4))) == []


def test_refining_removes_drift_and_stays_in_a_far_off_frame():
    frames = list(walk())
    frames[5] = replace(frames[5], depth=None)
    truth = motion((5e5, 4e6, 100), (0, 0, 50)) @ poses_of(frames)
    stored = np.array(
        [pose @ motion((0.02 * (k - 5.5), 0, 0), (0.6 * (k - 5.5), 0, 0)) for k, pose in enumerate(truth)]
    )
    poses = refined(frames, stored).poses
    assert_near(from_first(poses), from_first(truth), *SENSOR_DRIFT)
    assert np.linalg.norm((poses - stored)[:, :3, 3].mean(0)) < 0.01


def test_refining_mends_one_wild_pose():
    truth = poses_of(walk())
    stored = truth.copy()
    stored[6] = stored[6] @ motion((0.2, 0, 0.1), (0, 15, 0))
    assert_near(from_first(refined(walk(), stored).poses), from_first(truth), *SENSOR_DRIFT)


def test_refining_keeps_poses_that_it_cannot_improve():
    frames = walk(sensor="exact", length=6)
    outcome = refined(frames, poses_of(frames))
    assert not outcome.improved
    assert np.array_equal(outcome.poses, poses_of(frames))


def test_along_a_bare_wall_the_stored_poses_stand():
    frames = bare_wall(6)
    stored = poses_of(frames)
    stored[:, :3, 3] += np.random.default_rng(1).normal(0, 0.03, (6, 3))
    poses = refined(frames, stored).poses
    assert np.ptp(poses[:, 2, 3]) < 0.1 * np.ptp(stored[:, 2, 3])
    assert np.abs(poses - stored)[:, :2, 3].max() < 0.003


def unregistered(pose):
    """As from a Kinect: the photo is that of a shorter lens, 3 cm aside."""
    return replace(filmed(hall(), pose), color=filmed(hall(), pose @ motion((0.03, 0, 0)), focal_px=80).color)


def test_a_colour_camera_that_was_not_stated_is_fitted(tmp_path):
    frames = [unregistered(standing(0.5 - 0.1 * k, 0.06 * k, 100 + 11 * k)) for k in range(10)]
    capture = dc.load(write_nerfstudio(frames, tmp_path / "scan"), poses="refined")
    assert capture[0].color_camera.K[0, 0] == pytest.approx(80, rel=0.02)
    assert_near(from_first(capture.poses), from_first(poses_of(frames)), 0.02, 0.5)
