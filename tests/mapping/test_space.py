"""Free space, against distances known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from analytic import camera_at, card_depth, frame_of, plane_depth

import depthcast as dc

SIZE = (128, 96)


@pytest.fixture(scope="module")
def frames():
    places = [(-0.3, 0, 0), (0, 0.05, -0.2), (0.3, 0, 0)]
    return [frame_of(camera_at(place, (0, -0.3 * place[0], 0.2), SIZE), card_depth) for place in places]


@pytest.mark.parametrize("method", ["auto", "reproject", "cache"])
def test_every_method_tells_free_from_occupied_and_unknown(method, frames):
    before, card, between, wall = (0, 0, 0.5), (0, 0, 1), (0.7, 0, 2), (1, 0, 3)
    shadow, beyond, aside, behind = (0, 0, 1.2), (1, 0, 3.5), (5, 0, 1), (0, 0, -1)
    states = dc.fit(frames, method).occupancy([before, card, between, wall, shadow, beyond, aside, behind])
    assert states.dtype == np.int8 and states.tolist() == [0, 100, 0, 100, -1, -1, -1, -1]


@pytest.mark.parametrize("radius", [0, 0.02, 0.1, 0.3])
def test_a_ball_is_free_only_if_all_of_it_is_and_occupied_if_a_surface_cuts_it(frames, radius):
    points = np.random.default_rng(0).uniform((-1, -0.7, 0), (1, 0.7, 3.3), (40_000, 3))
    to_card = np.linalg.norm(np.c_[np.maximum(np.abs(points[:, :2]) - 0.2, 0), points[:, 2] - 1], axis=1)
    gaps = np.minimum(to_card, np.abs(points[:, 2] - 3))
    states = dc.fit(frames, "reproject").occupancy(points, radius)
    assert gaps[states == 0].min() > radius and points[states == 0, 2].max() < 3
    assert gaps[states == 100].max() < radius + 0.06
    assert np.mean(states[to_card < 0.8 * radius + 0.003] == 100) > 0.95
    in_the_open = (gaps > radius + 0.3) & (points[:, 2] > 2) & (points[:, 2] < 3) & (np.abs(points[:, 1]) < 0.25)
    assert np.mean(states[in_the_open & (np.abs(points[:, 0]) > 0.5)] == 0) > 0.6


def test_a_ball_just_above_a_floor_is_free_and_a_thin_pole_or_a_dark_patch_is_not():
    camera = camera_at(rotvec=(-0.7, 0, 0), size=(256, 192))
    depth_m = plane_depth(camera, (0, 1, 0), 1.5)
    frame, ball = dc.Frame(camera=camera, depth=depth_m), [(0, 0.92, 1.4)]
    assert dc.fit([frame], "reproject").occupancy(ball, 0.25) == 0
    for columns, reading_m, state in ((slice(140, 141), 1.7, 100), (slice(136, 148), 0, -1)):
        spoiled_m = depth_m.copy()
        spoiled_m[:, columns] = reading_m
        assert dc.fit([replace(frame, depth=spoiled_m)], "reproject").occupancy(ball, 0.25) == state


def test_the_answer_depends_on_neither_the_worlds_origin_nor_the_other_points(frames):
    points = np.random.default_rng(1).uniform((-1, -1, 0), (1, 1, 3.3), (3000, 3))
    moved = camera_at((4.1e5, -5.3e6, 300), (1, 2, 0.5)).world_from_camera
    far = [replace(f, camera=replace(f.camera, world_from_camera=moved @ f.camera.world_from_camera)) for f in frames]
    scene = dc.fit(frames, "reproject")
    here, there = (
        scene.occupancy(points, 0.05),
        dc.fit(far, "reproject").occupancy(points @ moved[:3, :3].T + moved[:3, 3], 0.05),
    )
    assert np.mean(here == there) > 0.97 and np.mean(here + there == 100) < 0.002
    assert [scene.occupancy([point], 0.05)[0] for point in points[:300]] == here[:300].tolist()


def test_bad_points_are_refused(frames):
    scene = dc.fit(frames, "reproject")
    assert scene.occupancy([]).shape == (0,) and scene.occupancy([(1e300, 0, 1e300), (0, 0, -0.2)]).tolist() == [-1, -1]
    for points, radius in (([1, 2, 3], 0), ([(1, 2)], 0), ([(np.nan, 0, 0)], 0), ("here", 0), ([(0, 0, 1)], -1)):
        with pytest.raises(dc.DepthcastError, match=r"points|radius"):
            scene.occupancy(points, radius)


def test_a_distant_floor_is_not_as_thick_as_its_error_along_the_ray():
    camera = camera_at(size=(256, 192))
    scene = dc.fit([dc.Frame(camera=camera, depth=plane_depth(camera, (0, 1, 0), 1))], "reproject")
    assert (scene.occupancy([(0, 0.8, 5.5), (0, 0.98, 5.5)], 0.06) == 100).tolist() == [False, True]
