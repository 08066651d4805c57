"""Choosing frames out of a long capture."""

import json
from dataclasses import replace

import numpy as np
import pytest
from layouts.nerfstudio import write_nerfstudio

import depthcast as dc
from depthcast.captures.choose import choose_for_capture, plan_path
from depthcast.geometry.sampling import evenly
from depthcast.synthetic.capture import GeneratedCapture


def choose_inputs(capture, camera, count=7, barred=()):
    return plan_path(capture, [camera], count, [barred])[0][0]


def wall_frame(x_m, depth_m=2.0, color=True):
    """Facing a wall 2 m away, of which it sees 2 m from side to side."""
    pose = np.eye(4)
    pose[0, 3] = x_m
    camera = dc.Camera(K=[[32, 0, 15.5], [0, 32, 11.5], [0, 0, 1]], world_from_camera=pose, width=32, height=24)
    picture = np.zeros((24, 32, 3), np.uint8) if color else None
    return dc.Frame(camera=camera, depth=np.full((24, 32), depth_m), color=picture)


def loaded(frames, folder):
    return dc.load(write_nerfstudio(frames, folder))


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    frames = GeneratedCapture(3, 120, (48, 36), layout="room", sensor="exact", pace=1)
    return loaded(frames, tmp_path_factory.mktemp("room"))


def absrel(capture, inputs, query):
    truth_m = capture.depth(query)
    depth_m = dc.fit([capture[index] for index in inputs], method="reproject").predict(capture.camera(query)).depth
    return np.mean(np.abs(depth_m - truth_m)[truth_m > 0] / truth_m[truth_m > 0])


def assert_beats_even_spacing(capture, gap):
    chosen, spaced = [], []
    for query in evenly(np.arange(len(capture)), 8):
        barred = range(query - gap, query + gap + 1)
        inputs = choose_inputs(capture, capture.camera(query), 7, barred)
        assert len(set(inputs)) == 7 and not set(inputs) & set(barred)
        chosen.append(absrel(capture, inputs, query))
        spaced.append(absrel(capture, evenly(np.setdiff1d(np.arange(len(capture)), barred), 7), query))
    assert np.mean(chosen) < 0.9 * np.mean(spaced)


def test_the_choice_beats_even_spacing(room):
    assert_beats_even_spacing(room, 3)


def test_the_choice_beats_even_spacing_on_a_real_capture(real_data):
    assert_beats_even_spacing(dc.load(real_data / "scenes" / "lounge"), 10)


def test_a_far_frame_that_covers_the_rest_beats_a_near_repeat(tmp_path):
    capture = loaded([wall_frame(x) for x in (-0.8, -0.81, -0.82, -0.83, -0.84, 1.1, 9)], tmp_path)
    assert choose_inputs(capture, wall_frame(0).camera, 2) in ([0, 5], [1, 5])


def test_frames_that_show_nothing_of_the_query_are_passed_over(tmp_path):
    blind = [wall_frame(0.01, 0), replace(wall_frame(0.02), depth=None)]
    capture = loaded([*blind, wall_frame(0.05, color=False), wall_frame(0.06), wall_frame(5)], tmp_path)
    assert choose_inputs(capture, wall_frame(0).camera, 1) == [3]
    assert choose_inputs(capture, wall_frame(0).camera, 7) == choose_for_capture(capture, 7) == [2, 3, 4]


def test_a_query_never_gets_its_own_frame(room):
    capture = room[:]
    for query in (0, 60, 119):
        read = []
        capture.on_read = read.append
        assert query not in choose_inputs(capture, room.camera(query)) + read
    with pytest.raises(dc.DepthcastError, match="--inputs"):
        choose_inputs(room[:1], room.camera(0))


def test_a_query_that_sees_nothing_still_gets_frames(room):
    assert len(choose_inputs(room, wall_frame(1000).camera)) == 7


def test_reading_is_bounded_however_long_the_capture(tmp_path):
    listing = write_nerfstudio([wall_frame(0)], tmp_path) / "transforms.json"
    (frame,) = json.loads(listing.read_text())["frames"]
    poses = np.tile(frame["transform_matrix"], (5000, 1, 1))
    poses[:, 0, 3] = np.arange(5000) * 0.05
    frames = [frame | {"name": str(index), "transform_matrix": pose.tolist()} for index, pose in enumerate(poses)]
    listing.write_text(json.dumps({"frames": frames}))
    capture, read = dc.load(tmp_path), []
    capture.on_read = read.append
    inputs = choose_inputs(capture, capture.camera(3000))
    assert len(read) <= 28 and 3000 not in read
    assert max(abs(index - 3000) for index in inputs) < 20
    read.clear()
    assert np.diff(choose_for_capture(capture, 10)).min() > 20 and len(read) <= 13


def test_a_path_shares_fits_and_honours_each_bar(tmp_path):
    capture = loaded([wall_frame(0.04 * index) for index in range(60)], tmp_path)
    barred = [{index - 1, index + 1} for index in range(60)]
    plan = plan_path(capture, [capture.camera(index) for index in range(60)], 4, barred)
    assert sorted(position for _, positions in plan for position in positions) == list(range(60))
    for inputs, positions in plan:
        assert all(1 < abs(index - position) < 25 for index in inputs for position in positions)
    path = [wall_frame(1.001 + 0.004 * step).camera for step in range(30)]
    assert len(plan_path(capture, path)) <= 2
    assert plan_path(capture, []) == []


def test_a_short_capture_predicts_each_frame_from_all_the_others(tmp_path):
    capture = loaded([wall_frame(0.01 * index) for index in range(3)], tmp_path)
    plan = plan_path(capture, [capture.camera(index) for index in range(3)])
    assert plan == [([1, 2], [0]), ([0, 2], [1]), ([0, 1], [2])]


def test_a_pause_or_a_stray_takes_no_more_than_its_share(tmp_path):
    places_m = [0.001 * index for index in range(40)] + [3, 3.1, 3.2, 6, 6.1, 6.2, 1000]
    capture = loaded([wall_frame(x) for x in places_m], tmp_path)
    assert [round(places_m[index]) for index in choose_for_capture(capture, 3)] == [0, 3, 6]


def test_a_capture_with_no_depth_is_refused(tmp_path):
    capture = loaded([wall_frame(0, 0), wall_frame(1, 0)], tmp_path)
    with pytest.raises(dc.DepthcastError, match="no frame with valid depth"):
        choose_for_capture(capture, 3)


def test_each_query_of_a_video_keeps_its_neighbours_in_time_though_a_later_pass_comes_nearer(tmp_path):
    capture = loaded([wall_frame(0.02 * (index % 20) + 0.001 * (index // 20)) for index in range(40)], tmp_path)
    plan = plan_path(capture, [capture.camera(index) for index in range(1, 19)])
    assert len(plan) <= 9
    for inputs, positions in plan:
        assert all({position, position + 2} <= set(inputs) and position + 1 not in inputs for position in positions)


@pytest.mark.parametrize("step_m", [0, 0.002])
def test_a_large_choice_is_spread_though_few_frames_have_colour(tmp_path, step_m):
    capture = loaded([wall_frame(step_m * index, color=index % 10 == 0) for index in range(120)], tmp_path)
    assert np.diff([-1, *choose_for_capture(capture, 50), 120]).max() <= 5
