import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from walks import assert_near, at_pose, box, filmed, from_first, hall, motion, poses_of, standing, walk

from depthcast.geometry.view import view_of
from depthcast.tracking.loops import Loops
from depthcast.tracking.tracker import Tracker


def streamed(frames, mode="tracked", known=()):
    """The tracker, and what it answered for each frame."""
    tracker = Tracker(mode, [view_of(frame) for frame in known])
    return tracker, [tracker.add(number, view_of(frame)) for number, frame in enumerate(frames)]


def lost(answers):
    return [number for number, pose in enumerate(answers) if pose is None]


def stacked(tracker):
    return np.array(list(tracker.poses().values()))


@pytest.mark.parametrize(("first_y", "step_m"), [(1.0, 0.1), (0.1, 0.04)], ids=["enters", "is there from the start"])
def test_a_person_who_fills_half_the_view_does_not_move_a_still_camera(first_y, step_m):
    people = [box((0, first_y - step_m * k, 0.9), (0.3, 0.5, 1.8)) for k in range(20)]
    _, answers = streamed([filmed([*hall(), person], standing(0.95, 0, 180)) for person in people])
    assert not lost(answers)
    assert_near(np.array(answers), np.eye(4), 0.01, 0.3)


def test_a_tray_on_the_robot_does_not_hold_it_back():
    places = 1.5 - 0.04 * np.arange(14)
    trays = [box((x - 0.3, 0, 0.88), (0.3, 0.5, 0.02), 0.6) for x in places]
    frames = [filmed([*hall(), tray], standing(x, 0, 180)) for x, tray in zip(places, trays, strict=True)]
    _, answers = streamed(frames)
    assert_near(np.array(answers), from_first(poses_of(frames)), 0.015, 0.3)


def test_a_lost_camera_says_so_at_once_and_is_found_again():
    frames = [*walk(), *walk(seed=5)[:3], *walk()[2:6]]
    tracker, answers = streamed(frames)
    assert lost(answers) == [12, 13, 14]
    assert_near(np.array(answers[15:]), np.array(answers[2:6]), 0.02, 0.6)
    assert sorted(tracker.poses()) == [*range(12), *range(15, 19)]


def test_a_false_start_is_given_up():
    tracker, answers = streamed([walk(seed=5)[0], *walk()[:8]])
    assert lost(answers) == [1, 2, 3, 4]
    assert sorted(tracker.poses()) == list(range(1, 9))


@pytest.mark.parametrize("mode", ["tracked", "refined"])
def test_it_finds_its_place_among_known_views(mode):
    frames = [at_pose(frame, motion((5, 1, 0), (0, 0, 70)) @ frame.camera.world_from_camera) for frame in walk()[4:]]
    _, answers = streamed(frames, mode, known=walk()[:7:2])
    assert_near(np.array(answers), poses_of(walk()[4:]), 0.04, 1.2)
    assert lost(streamed(walk(seed=5)[:2], mode, known=walk()[:7:2])[1]) == [0, 1]


def test_a_loop_closes_on_another_thread_and_timing_changes_nothing(monkeypatch):
    lap = walk(length=31, pace=3.0)
    frames, truth = [*lap, *[replace(lap[0], depth=None)] * 17], from_first(poses_of(lap))
    tracker, answers = streamed(frames)
    open_m, closed_m = (np.linalg.norm((pose - truth[30])[:3, 3]) for pose in (answers[30], tracker.poses()[30]))
    assert closed_m < open_m / 3

    add, threads = Loops.add, set()

    def slow_add(self, arrival):
        threads.add(threading.current_thread())
        time.sleep(0.05)
        return add(self, arrival)

    monkeypatch.setattr(Loops, "add", slow_add)
    slowed, slow_answers = streamed(frames)
    assert threading.current_thread() not in threads
    assert np.array_equal(slow_answers[:31], answers[:31])
    assert np.array_equal(stacked(slowed), stacked(tracker))
    assert slowed.revision == tracker.revision > 0


def along_a_bare_wall(sensor, k):
    mount = motion((0, 0, -0.3), (0, 180, 0)) if sensor == "rear" else np.eye(4)
    return filmed(hall(wall_contrast=0), standing(2.3, 0.04 * k) @ mount, sensor=sensor), mount


def test_odometry_carries_it_along_a_bare_wall_where_it_would_be_lost():
    frames = [along_a_bare_wall("front", k)[0] for k in range(4)]
    assert lost(streamed(frames)[1]) == [1, 2, 3]
    assert_near(np.array(streamed(frames, "refined")[1]), poses_of(frames), 0.01, 0.3)


def test_one_camera_of_a_rig_carries_another_that_sees_a_bare_wall():
    frames, mounts = zip(*(along_a_bare_wall("front" if k % 2 else "rear", k) for k in range(12)), strict=True)
    _, answers = streamed([at_pose(frame, mount) for frame, mount in zip(frames, mounts, strict=True)])
    assert lost(answers) == [1]
    assert_near(np.array(answers[2:]), from_first(poses_of(frames))[2:], 0.02, 0.5)


def test_the_cameras_of_a_rig_share_the_correction_of_their_odometry():
    frames = [along_a_bare_wall("front" if k % 2 else "rear", k)[0] for k in range(24)]
    truth = poses_of(frames)
    slipping = [at_pose(frame, motion((0, 0.008 * k, 0)) @ truth[k]) for k, frame in enumerate(frames)]
    tracker, _ = streamed(slipping, "refined")
    assert_near(stacked(tracker), truth, 0.03, 0.5)


def test_going_to_and_fro_forgets_the_images_of_later_visits():
    sweep = [filmed(hall(), standing(0, 0, 120 + 12 * k)) for k in range(8)]
    tracker, answers = streamed([*sweep, *sweep[-2:0:-1]] * 4)
    tracker.finish()
    assert not lost(answers)
    assert len(list(tracker.loops.keyframes)) < 0.7 * len(tracker.layout.poses)
