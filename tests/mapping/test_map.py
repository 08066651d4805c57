"""The map of a stream: what it keeps, what it lets go, and its distances."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from boxes import box, depth_of, drive, eye, patch, room, shot, streamed
from scipy.spatial import KDTree
from walks import assert_near, at_pose, from_first, poses_of, walk

import depthcast as dc
from depthcast.geometry.camera import world_points
from depthcast.geometry.rigid import pose_of_twist
from depthcast.geometry.view import view_of
from depthcast.geometry.warp import landing
from depthcast.mapping import map as map_module
from depthcast.mapping.air import PASSED, SURE, Air
from depthcast.mapping.map import FREE, OCCUPIED, UNKNOWN, Map
from depthcast.mapping.readings import Readings
from depthcast.scene.scene import obstacles_of, survey_of
from depthcast.sensing.noise import Noise

ROOM = room()
CRATE, CRATE_FACE = box((1.5, 1.9), (-0.2, 0.2), (0, 0.7)), patch((1.5, 1.5), (-0.15, 0.15), (0.25, 0.65))


@pytest.fixture(scope="module")
def _mapped():
    return streamed(drive(ROOM, (-0.4, 0), 5))


@pytest.fixture
def mapped(_mapped):
    return copy.copy(_mapped)


def test_an_empty_scene_answers_unknown(tmp_path):
    dc.stream().save(tmp_path / "empty.depthcast")
    for scene in (dc.stream(), dc.load_scene(tmp_path / "empty.depthcast")):
        assert scene.occupancy([(0, 0, 1)], 0.1) == UNKNOWN and (scene.floor_map().states == UNKNOWN).all()
        assert [scene.distance([(0, 0, 1)], blocks)[0] for blocks in (False, True)] == [2, 0]
        assert scene.trajectory() == {} and scene.info["frames"] == scene.warnings == []
        with pytest.raises(dc.DepthcastError, match="no frames yet"):
            scene.predict(eye())
        assert scene.add(frame := shot(eye(), ROOM, name="first")) is frame.camera
        assert list(scene.trajectory()) == ["first"] and scene.predict(eye()).observed.mean() > 0.9


def test_a_stream_refuses_what_it_cannot_honour(mapped):
    for arguments, message in (
        ({"poses": "guessed"}, "Choose one of"),
        ({"speed": 1}, "no setting speed"),
        ({"scene": mapped, "resolution": (32, 24)}, "settings already"),
        ({"scene": [1]}, "use fit"),
        ({"method": "cache", "poses": "tracked"}, "Use auto"),
    ):
        with pytest.raises(dc.DepthcastError, match=message):
            dc.stream(**arguments)


def test_a_thing_seen_once_stays_when_the_camera_turns_away_until_rays_pass_through_it(mapped):
    assert (mapped.occupancy(CRATE_FACE) == FREE).all()
    mapped.add(shot(eye(), [*ROOM, CRATE]))
    mapped.add(shot(eye(yaw_deg=70), ROOM))
    assert (mapped.occupancy(CRATE_FACE) == OCCUPIED).all() and mapped.occupancy([(1.7, 0, 0.45)]) == UNKNOWN
    mapped.add(shot(eye(), ROOM))
    assert (mapped.occupancy(CRATE_FACE) == FREE).all()


def test_each_camera_of_a_rig_has_a_say_only_on_what_it_sees(mapped):
    for index in range(3):
        mapped.add(shot(eye(0.01 * index), [*ROOM, CRATE], sensor="front"))
        mapped.add(shot(eye(0.01 * index, yaw_deg=180), [*ROOM, CRATE], sensor="rear"))
        assert (mapped.occupancy(CRATE_FACE) == OCCUPIED).all()
    assert [each["sensor"] for each in mapped.info["noise"]] == [None, "front", "rear"]


def test_a_surface_that_suddenly_fills_the_view_is_not_free(mapped):
    assert mapped.add(shot(eye(0.3), [*ROOM, box((1, 1.1), (-2, 2), (0, 2))])) is not None
    assert (mapped.occupancy(patch((1, 1), (-0.4, 0.4), (0.3, 0.7))) == OCCUPIED).all()


def test_a_distant_arrival_counts_and_one_past_the_sensors_reach_is_at_least_not_free():
    hall = room(x=(-1, 12), y=(-1, 1))
    scene = streamed([*drive(hall, (7, 0), 24), shot(eye(), [*hall, box((4.5, 5), (-0.5, 0.5), (0, 1))])])
    assert (scene.occupancy(patch((4.5, 4.5), (-0.4, 0.4), (0.4, 0.9))) == OCCUPIED).all()
    with survey_of(scene) as survey:
        survey.sensors.noises[None] = replace(survey.sensors.noises[None], reach_m=3.0)
        survey.map_frame(replace(survey.screen.previous, view=view_of(shot(eye(), [box((3.6, 4), (-1, 1), (0, 2))]))))
    assert (scene.occupancy(patch((3.6, 3.6), (-0.4, 0.4), (0.4, 0.9))) == UNKNOWN).all()


def test_a_pole_outlasts_looks_from_too_far_to_resolve_it():
    pole, on_pole = box((4, 4.03), (0, 0.03), (0, 1.5)), [(4, 0.015, 0.5)]
    scene = streamed(drive([*ROOM, pole], (3.2, 3.4), 3) + drive(ROOM, (0, 0.2), 6))
    assert scene.occupancy(on_pole) == OCCUPIED
    for frame in drive(ROOM, (3.1, 3.3), 3):
        scene.add(frame)
    assert scene.occupancy(on_pole) == FREE


def test_a_hand_over_the_lens_takes_nothing_away(mapped):
    before, air = mapped.predict(eye()).depth, patch((2, 3), (-0.5, 0.5), (0.5, 0.5))
    for depth_m in (0.3, 0.301, 0.302, 0.015, 0.015, 0.015):
        mapped.add(dc.Frame(camera=eye(), depth=np.full((72, 96), depth_m)))
    mapped.add(shot(eye(0.001), ROOM))
    assert (mapped.occupancy(air) == FREE).all() and mapped.occupancy([(5, 0, 0.6)]) == OCCUPIED
    assert np.median(np.abs(mapped.predict(eye()).depth / before - 1)) < 0.01


def test_depth_of_no_confidence_clears_nothing():
    unsure = [replace(frame, confidence=np.zeros((72, 96))) for frame in drive(ROOM, (0, 0.1), 4)]
    assert not (streamed(unsure).occupancy(CRATE_FACE) == FREE).any()
    assert (streamed([shot(eye(), [*ROOM, CRATE]), *unsure]).occupancy(CRATE_FACE) == OCCUPIED).all()


@pytest.mark.parametrize("where", [0, 2, 4])
def test_a_pose_a_kilometre_off_is_named_and_has_no_say(where):
    frames = drive(ROOM, (0, 0.4), 5)
    frames[where] = replace(frames[where], camera=eye(1000), name="lost")
    scene = dc.fit(frames, "reproject")
    assert "lost contradicts" in scene.warnings[-1] and "lost" not in scene.trajectory()
    assert obstacles_of(scene).max() < 6 and max(scene.floor_map().states.shape) < 200


def test_the_robots_deck_is_found_named_and_left_out_but_a_wall_beside_it_is_not():
    hall = [*ROOM, box((-1, 5), (0.45, 0.55), (0, 2))]
    frames = [shot(eye(x), [*hall, box((x, x + 0.5), (-0.2, 0.15), (0.36, 0.4))]) for x in np.arange(0, 2, 0.08)]
    scene = streamed(frames)
    assert "moves with the camera" in scene.warnings[0]
    assert not (scene.occupancy(patch((0.2, 2.4), (-0.2, 0.15), (0.4, 0.4))) == OCCUPIED).any()
    assert (scene.occupancy(patch((1, 2.6), (0.45, 0.45), (0.3, 0.5))) == OCCUPIED).all()


def test_an_obstacle_that_the_wheels_spin_against_is_no_part_of_the_robot():
    stuck = shot(eye(1), [*ROOM, CRATE])
    scene = streamed(replace(stuck, camera=eye(1 + 0.03 * index)) for index in range(15))
    assert not any("moves with" in each for each in scene.warnings) and scene.distance([(1.9, 0, 0.5)])[0] < 0.05


def test_past_its_budget_a_scene_is_coarser_and_all_of_it_stays():
    hall = room(x=(-1, 40), y=(-1.5, 1.5))
    scene = streamed(drive(hall, (0, 36), 60), memory_budget_mb=5)
    with survey_of(scene) as survey:
        assert survey.map.cell_m > 0.05 and survey.map.nbytes / 2**20 + sum(f.mb for f in survey.keyframes.frames) <= 5
    assert "memory_budget_mb" in scene.warnings[-1]
    assert np.mean(scene.occupancy(patch((3, 36), (1.5, 1.5), (0.5, 0.5))) == OCCUPIED) > 0.98
    assert (scene.occupancy(patch((3, 36), (0, 0), (0.6, 0.6))) == FREE).all()
    assert all(scene.predict(eye(x)).observed.mean() > 0.6 for x in (5, 18, 30))


def test_distances_are_those_of_the_boxes_and_of_a_slow_search():
    boxes = [*ROOM, CRATE]
    scene = streamed(shot(eye(0.5, y, yaw_deg=yaw), boxes) for y in (-1, 0, 1) for yaw in (-40, 0, 40))
    points = np.random.default_rng(0).uniform((1.1, -0.5, 0.15), (1.45, 0.5, 0.6), (400, 3))
    offsets = np.array([points - np.clip(points, *each) for each in boxes])
    away = offsets[np.linalg.norm(offsets, axis=2).argmin(0), np.arange(len(points))]
    (distances, gradients), true = scene.distance(points), np.linalg.norm(away, axis=1)
    assert np.abs(distances - true).mean() < 0.01 and np.mean((gradients * away).sum(1) > 0.9 * true) > 0.9

    points = np.random.default_rng(1).uniform(-4, 8, (3000, 3))
    distances, gradients = scene.distance(points)
    np.testing.assert_allclose(distances, np.minimum(KDTree(obstacles_of(scene)).query(points)[0], 2), atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(gradients, axis=1), distances < 2, atol=1e-5)


def test_the_distance_to_the_unknown_is_the_largest_ball_that_is_free(mapped):
    points = np.random.default_rng(0).uniform((0, -1.5, 0), (3, 1.5, 1.2), (300, 3))
    distances, gradients = mapped.distance(points, unknown_blocks=True)
    assert (distances <= mapped.distance(points)[0]).all() and 0.3 < np.mean(distances > 0) < 0.9
    assert (mapped.occupancy(points[distances > 0.3], 0.2) == FREE).all()
    assert not (mapped.occupancy(points[distances < 0.2], 0.2) == FREE).any()
    assert not (mapped.occupancy(points - gradients * (distances[:, None] + 1e-3)) == FREE).any()


def test_the_airs_kernels_equal_plain_projection():
    camera, air = eye(0.3, 0.2, yaw_deg=25, size=(48, 36)), Air(0.1)
    depth_m = depth_of(camera, [*ROOM, CRATE]).astype(np.float32)
    air.clear(camera.K, camera.world_from_camera, np.array([depth_m, depth_m / 2]))
    centres = (np.stack(np.meshgrid(*[np.arange(-30, 60)] * 2, np.arange(-5, 30)), -1).reshape(-1, 3) + 0.5) * 0.1
    inside, pixels, z = landing(camera, centres)
    for layer, share in ((PASSED, 1), (SURE, 0.5)):
        expected = np.zeros(len(centres), bool)
        expected[inside] = z < share * depth_m[pixels] - 0.05
        assert np.count_nonzero(air.holds(centres, layer) != expected) <= 1e-3 * expected.sum()
    points = centres[expected][::40]
    gaps = np.maximum(
        np.abs(points[:, None] - centres[~expected & (np.abs(centres - points.mean(0)).max(1) < 2.5)]) - 0.05, 0
    )
    found = np.linalg.norm(air.offsets_to_unknown_m(points, np.full(len(points), 2.0), False), axis=1)
    np.testing.assert_allclose(found, np.linalg.norm(gaps, axis=2).min(1), atol=1e-6)


@pytest.mark.parametrize("most", [128, 8])
def test_submaps_follow_their_anchors(most, monkeypatch):
    monkeypatch.setattr(map_module, "_MOST_SUBMAPS", most)
    hall, drift = room(x=(-1, 22), y=(-1, 1)), pose_of_twist(np.array([0.2, 0.5, 0.1, 0, 0, 0.1]))
    world, poses = Map(np.zeros(3), 0.04), {}
    for number, frame in enumerate(drive(hall, (0, 18), 25, size=(64, 48))):
        poses[number] = frame.camera.world_from_camera
        off = replace(frame.camera, world_from_camera=drift @ poses[number])
        world.add(Readings.of(view_of(replace(frame, camera=off)), Noise.prior()), number, may_move=True)
    wall, middle, behind = (patch((3, 18), (y, y), (0.5, 0.5)) for y in (1, 0, 1.3))
    assert np.mean(world.occupancy(wall, 0) == OCCUPIED) < 0.1 and len(world.submaps) <= most
    world.move(poses)
    assert np.mean(world.occupancy(wall, 0) == OCCUPIED) > 0.95
    assert (world.occupancy(middle, 0.1) == FREE).all() and (world.occupancy(behind, 0) == UNKNOWN).all()


def test_a_saved_stream_goes_on_as_it_would_have_and_a_disputed_prediction_pickles(mapped):
    mapped.add(shot(eye(0.01), [*ROOM, CRATE]))
    saved, points = dc.stream(mapped), np.random.default_rng(0).uniform((0, -2, 0), (5, 2, 2), (2000, 3))
    prediction = pickle.loads(pickle.dumps(mapped.predict(eye())))
    assert prediction.interval(0.9)[0][30, 48] < 1.6 < 2.5 < prediction.interval(0.9)[1][30, 48]
    for scene in (mapped, saved):
        scene.add(shot(eye(0.2, yaw_deg=20), [*ROOM, CRATE]))
    assert np.array_equal(mapped.occupancy(points), saved.occupancy(points))
    assert np.array_equal(mapped.predict(eye()).uncertainty, saved.predict(eye()).uncertainty)
    assert len(saved.trajectory()) == len(mapped.trajectory()) == 7


@pytest.mark.parametrize("poses", ["tracked", "refined"])
def test_a_stream_tracks_and_then_finds_its_place_in_the_saved_scene(poses):
    frames = walk(length=12)
    given = [at_pose(frame, np.eye(4)) for frame in frames] if poses == "tracked" else frames
    scene = streamed(given[:9], poses=poses)
    assert_near(from_first(np.array(list(scene.trajectory().values()))), from_first(poses_of(frames[:9])), 0.03, 1.5)
    today, start = dc.stream(scene), scene.trajectory()[frames[0].name]
    cameras = [today.add(frame) for frame in given[8:]]
    assert_near(cameras[-1].world_from_camera, start @ from_first(poses_of(frames))[-1], 0.06, 2)
    points = world_points(cameras[-1], frames[-1].depth)[frames[-1].depth > 0]
    assert np.median(today.distance(points)[0]) < 0.03 and len(scene.trajectory()) == 9
