"""Bad frames, change and long streams, through the public interface."""

from dataclasses import replace

import numpy as np
import pytest
from analytic import absrel, camera_at, card_depth, plane_depth

import depthcast as dc
from depthcast.scene.scene import views_of
from depthcast.synthetic.capture import GeneratedCapture

PARKED = camera_at()
CARD = card_depth(PARKED) < 2


@pytest.fixture(scope="module")
def room():
    return GeneratedCapture(3, 8, (64, 48), layout="room", sensor="lidar", pace=1)[:]


def wall_depth(camera):
    return plane_depth(camera, (0, 0, 1), 3)


def stream(depth_of, count, seed=0, noise=0.003, step_m=0.0):
    rng = np.random.default_rng(seed)
    cameras = [camera_at((step_m * (index - count / 2), 0, 0)) for index in range(count)]
    return [dc.Frame(camera=c, depth=depth_of(c) * rng.normal(1, noise, (48, 64))) for c in cameras]


def knocked(frame):
    knock = camera_at((0.2, 0, 0.25), (0.16, 0.21, 0)).world_from_camera
    return replace(frame, camera=replace(frame.camera, world_from_camera=frame.camera.world_from_camera @ knock))


def grown(frames, method="auto"):
    scene = dc.fit(frames[:1], method)
    for frame in frames[1:]:
        scene.add(frame)
    return scene


def named(scene):
    return [warning for warning in scene.warnings if "contradict" in warning]


SPOILERS = {
    "knocked": knocked,
    "millimetres": lambda frame: replace(frame, depth=frame.depth * 1000),
    "a fifth": lambda frame: replace(frame, depth=frame.depth / 5),
}


@pytest.mark.parametrize("spoil", SPOILERS)
@pytest.mark.parametrize("bad", [(0,), (1,), (6,), (3, 4)])
def test_bad_frames_are_named_and_have_no_say_in_fit_and_add_alike(room, spoil, bad):
    frames = [SPOILERS[spoil](frame) if index in bad else frame for index, frame in enumerate(room[:7])]
    fitted, added = dc.fit(frames), grown(frames)
    assert fitted.info["frames"] == added.info["frames"] == [f.name for i, f in enumerate(frames) if i not in bad]
    (warning,) = fitted.warnings
    assert added.warnings == [warning] and [i for i, f in enumerate(frames) if f.name in warning] == list(bad)


def test_a_bad_frame_leaves_the_prediction_as_if_it_had_never_come(room):
    good, spoiled = dc.fit(room[:6]), dc.fit([*room[:6], knocked(room[6])])
    assert good.warnings == []
    for name in ("depth", "uncertainty"):
        assert np.array_equal(*(getattr(scene.predict(room[7].camera), name) for scene in (good, spoiled)))


def test_a_fit_outlasts_a_burst_of_lost_tracking():
    frames = GeneratedCapture(3, 20, (64, 48), layout="room", sensor="exact", pace=0.3)[:]
    scene = dc.fit([knocked(frame) if 6 <= index < 12 else frame for index, frame in enumerate(frames)])
    assert scene.info["frames"] == [frame.name for frame in frames[:6] + frames[12:]]


@pytest.mark.parametrize("make", [dc.fit, grown])
def test_an_exact_method_warns_and_keeps_the_frame_but_its_space_does_not(room, make):
    scene = make([*room[:4], SPOILERS["millimetres"](room[4]), *room[5:7]], "reproject")
    assert "00004" in named(scene)[0] and len(scene.info["frames"]) == 7
    pose, depth_m = room[4].camera.world_from_camera, room[4].depth[24, 32]
    assert scene.occupancy([pose[:3, 3] + share * depth_m * pose[:3, 2] for share in (0.6, 1.6)]).tolist() == [0, -1]


def test_poses_that_are_all_wrong_are_diagnosed_in_add_too(room):
    poses = [np.linalg.inv(frame.camera.world_from_camera) for frame in room]
    frames = [replace(f, camera=replace(f.camera, world_from_camera=p)) for f, p in zip(room, poses, strict=True)]
    assert any("inverted" in warning for warning in grown(frames).warnings)


@pytest.mark.parametrize(("before", "noise"), [(10, 0), (10, 0.003), (45, 0.003)])
def test_a_card_arrives_and_leaves_before_a_parked_camera(before, noise):
    scene = dc.fit(stream(wall_depth, before, noise=noise))
    for depth_of, state in ((card_depth, 100), (wall_depth, 0)):
        first, *rest = stream(depth_of, 4, seed=state + 1, noise=noise)
        scene.add(first)
        prediction = scene.predict(PARKED)
        low, high = prediction.interval(0.9)
        assert low[CARD].max() < 1.02 and high[CARD].min() > 2.95 and np.median((high / low)[~CARD]) < 1.1
        assert prediction.uncertainty[CARD].min() > 0.3 and scene.occupancy([(0, 0, 1)]) != 0
        for frame in rest:
            scene.add(frame)
            prediction = scene.predict(PARKED)
            assert absrel(prediction.depth, depth_of(PARKED)) < 0.01
        assert np.median(prediction.uncertainty[CARD]) < 0.05 and scene.occupancy([(0, 0, 1)]) == state
    assert not named(scene)


def test_one_odd_frame_does_not_win_even_at_its_own_pose():
    frames = stream(wall_depth, 7, step_m=0.05)
    frames[4] = replace(frames[4], depth=card_depth(frames[4].camera))
    scene = dc.fit(frames)
    prediction = scene.predict(frames[4].camera)
    assert prediction.depth.min() > 2.8 and np.median(prediction.interval(0.9)[0][CARD]) > 2.5
    assert scene.occupancy([(0, 0, 1)]) == 0


@pytest.mark.parametrize(("earlier", "later"), [(wall_depth, card_depth), (card_depth, wall_depth)])
def test_later_frames_win_from_other_places_though_they_are_fewer(earlier, later):
    scene = dc.fit(stream(earlier, 12, step_m=0.02) + stream(later, 3, step_m=0.07))
    query = camera_at((0.03, 0.01, 0))
    assert np.mean(np.abs(scene.predict(query).depth / later(query) - 1) < 0.03) > 0.97


def test_something_that_fills_the_view_is_doubted_and_then_believed():
    scene = dc.fit(stream(wall_depth, 5))
    for count, frame in enumerate(stream(lambda camera: wall_depth(camera) / 3, 3), 1):
        scene.add(frame)
        prediction = scene.predict(PARKED)
        assert np.median(prediction.interval(0.9)[0]) < 1 and bool(named(scene)) == (count < 3)
        assert np.median(prediction.depth) == pytest.approx(3 if count < 3 else 1, rel=0.01)


def test_a_thing_too_small_to_dispute_wins_by_the_vote():
    def with_speck(camera):
        return np.where(np.hypot(*(np.indices((48, 64)) - 20.5)) < 1, 1, wall_depth(camera))

    (view,) = views_of(dc.fit(stream(wall_depth, 60) + stream(with_speck, 10)))
    np.testing.assert_allclose(view.depth_m, with_speck(PARKED), rtol=0.015)


def test_a_long_stream_is_read_once_and_its_noise_and_holes_average_out():
    rng = np.random.default_rng(0)

    def frames(count):
        for _ in range(count):
            camera = camera_at(rng.normal(0, 0.01, 3), rng.normal(0, 0.005, 3))
            depth_m = plane_depth(camera) * rng.normal(1, 0.01, (48, 64)) * (rng.random((48, 64)) > 0.1)
            yield dc.Frame(camera=camera, depth=depth_m)

    (view,) = views_of(scene := dc.fit(frames(300)))
    assert (view.depth_m > 0).mean() > 0.999 and absrel(view.depth_m, plane_depth(view.camera)) < 0.0015
    assert absrel(scene.predict(PARKED).depth, plane_depth(PARKED)) < 0.002 and scene.warnings == []


def test_a_long_walk_keeps_all_that_it_passed_and_prefers_frames_with_colour():
    frames = stream(wall_depth, 300, step_m=0.04)
    frames[::3] = [replace(frame, color=np.full((48, 64, 3), 0.9)) for frame in frames[::3]]
    scene = dc.fit(frames)
    assert len(views_of(scene)) < 75 and np.mean([view.color is not None for view in views_of(scene)]) > 0.9
    assert all(scene.predict(frame.camera).observed.mean() > 0.98 for frame in frames[7::70])
    cramped = dc.fit(frames, memory_budget_mb=2)
    assert "memory_budget_mb" in cramped.warnings[0] and len(views_of(cramped)) <= 8
    assert np.diff([view.camera.world_from_camera[0, 3] for view in views_of(cramped)]).max() < 3.33  # one view
