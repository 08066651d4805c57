"""Floor maps, in buildings whose plans are known."""

from dataclasses import replace

import numpy as np
import pytest
from analytic import plane_depth
from boxes import box, depth_of, drive, eye, patch, room, states_at, streamed

import depthcast as dc
from depthcast.mapping.map import FREE, OCCUPIED, UNKNOWN

ROOM = room()
AHEAD = patch((1.2, 3.5), (-0.4, 0.4))


def share(plan, places, state):
    return np.mean(states_at(plan, places) == state)


def test_a_wall_and_a_door_are_within_a_cell_of_their_size():
    walls = [*ROOM, box((2, 2.1), (-2.5, -0.4), (0, 2.5)), box((2, 2.1), (0.4, 2.5), (0, 2.5))]
    plan = streamed(drive(walls, (0, 3.6), 19) + drive(walls, (4, 1), 16, yaw_deg=180)).floor_map()
    assert share(plan, patch((1.9, 2.2), (-0.34, 0.34)), FREE) == 1
    across = [share(plan, patch((x, x), (0.6, 1)), state) for x, state in ((1.93, FREE), (2.17, FREE))]
    assert min(across) > 0.9 and share(plan, patch((2.01, 2.09), (0.5, 1.2)), FREE) == 0
    assert np.allclose(plan.world_from_map[:3, :3], np.eye(3)) and abs(plan.world_from_map[2, 3]) < 0.01


def test_low_things_overhangs_and_drops_block_and_a_threshold_does_not():
    pallet, top = box((2.2, 2.9), (0.7, 1.4), (0, 0.15)), box((2.2, 2.9), (-1.4, -0.7), (0.71, 0.75))
    floors = [box((-1, 3.5), (-2.5, 2.5), (-1, 0)), box((1.5, 1.8), (-2.5, 2.5), (0, 0.02))]
    steps = [box((3.5 + 0.3 * k, 3.8 + 0.3 * k), (-2.5, 2.5), (-1.5, -0.17 * (k + 1))) for k in range(5)]
    scene = streamed(drive([*room(z=(-1.5, 2.5)), pallet, top, *floors, *steps], (0, 2.8), 15, z=1.0, down_deg=20))
    plan, under_top = scene.floor_map(), patch((2.25, 2.85), (-1.35, -0.75))
    assert share(plan, patch((0, 3.3), (-0.25, 0.25)), FREE) == 1
    for places in (patch((2.25, 2.85), (0.75, 1.35)), under_top, patch((3.55, 4.9), (-0.5, 0.5))):
        assert share(plan, places, FREE) == 0 and share(plan, places, OCCUPIED) > 0.6
    assert share(scene.floor_map(robot_height=0.5), under_top, OCCUPIED) == 0
    assert share(scene.floor_map(step=0.2), patch((2.3, 2.8), (0.8, 1.2)), OCCUPIED) == 0


def test_floor_that_was_not_seen_is_unknown_but_for_where_the_robot_stood():
    plan = streamed(drive(ROOM, (0, 0.2), 2)).floor_map(cell=0.02)
    assert share(plan, patch((-0.15, 0.15), (-0.15, 0.15)), FREE) == 1 and share(plan, AHEAD, FREE) > 0.99
    assert share(plan, patch((-0.9, -0.4), (-1, 1)), UNKNOWN) == 1


def test_nothing_under_a_measured_floor_counts():
    def polished(camera):
        real_m, mirrored = depth_of(camera, ROOM), [each * (1, 1, -1) for each in ROOM[:5]]
        on_floor = np.isclose(real_m, plane_depth(camera, (0, 0, 1), 0))
        glints = on_floor & ((np.indices(real_m.shape) // 4).sum(0) % 2 == 1) & (real_m > 1.6)
        return dc.Frame(camera=camera, depth=np.where(glints, depth_of(camera, np.sort(mirrored, 1)), real_m))

    scene = streamed(polished(eye(x, down_deg=25)) for x in np.linspace(0, 2.4, 25))
    (plan,) = scene.floor_maps()
    assert abs(plan.world_from_map[2, 3]) < 0.02 and share(plan, AHEAD, FREE) > 0.97


def test_the_floor_is_followed_up_a_ramp():
    slope, crate = np.tan(np.radians(5)), box((6, 6.3), (0.5, 1), (0, 4 * np.tan(np.radians(5)) + 0.15))

    def on_ramp(x):
        camera = eye(x, z=0.6 + slope * max(x - 2, 0))
        ramp_m, boxes_m = plane_depth(camera, (-slope, 0, 1), -2 * slope), depth_of(camera, [*room(x=(-1, 9)), crate])
        return dc.Frame(camera=camera, depth=np.where(ramp_m > 0, np.minimum(ramp_m, boxes_m), boxes_m), up=(0, 0, 1))

    (plan,) = streamed(map(on_ramp, np.linspace(0, 6.5, 27))).floor_maps()
    assert share(plan, patch((1.5, 8), (-0.8, 0.3)), FREE) > 0.99 and np.ptp(plan.heights_m) > 0.5
    assert share(plan, patch((6.03, 6.27), (0.55, 0.95)), FREE) == 0


def test_each_storey_has_its_own_map(two_storeys):
    lower, upper = two_storeys.floor_maps()
    assert [round(plan.world_from_map[2, 3], 1) for plan in (lower, upper)] == [0, 2.7]
    left, right = patch((2.05, 2.05), (0.55, 0.95)), patch((2.05, 2.05), (-0.95, -0.55))
    assert [share(plan, side, FREE) for plan in (lower, upper) for side in (left, right)] == [0, 1, 1, 0]
    assert np.array_equal(two_storeys.floor_map().states, upper.states)


def test_a_table_is_not_taken_for_the_floor():
    table = box((1, 3.2), (-0.8, 0.8), (0.7, 0.75))
    plan = streamed(drive([*ROOM, table], (0.4, 1.2), 5, z=1.5, down_deg=45)).floor_map()
    assert abs(plan.world_from_map[2, 3]) < 0.02 and share(plan, patch((1.1, 3), (-0.7, 0.7)), FREE) == 0


def test_a_stated_up_is_believed_and_bad_sizes_are_refused():
    frames = drive(ROOM, (0, 0.2), 2)
    assert np.allclose(
        streamed(replace(f, up=(-1, 0, 0)) for f in frames).floor_map().world_from_map[:3, 2], (-1, 0, 0)
    )
    for sizes, message in (({"cell": 0}, "cell"), ({"step": np.nan}, "step"), ({"robot_height": 0.03}, "less than")):
        with pytest.raises(dc.DepthcastError, match=message):
            streamed(frames).floor_map(**sizes)
