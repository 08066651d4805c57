"""What the node would publish, with no ROS."""

import numpy as np
import pytest
from layouts.ros import rigid
from ros import doorway
from ros.bus import Bus

import depthcast as dc
from depthcast.geometry.rigid import separation
from depthcast.ros.mapper import Mapper


def driven(indices, odometry=None, saved=None, **settings):
    """`odometry` gives odom_from_base for each frame. Yields the mapper after each."""
    bus = Bus(robot_height=0.5, **settings)
    mapper = Mapper(bus.settings, saved)
    bus.mount("eye", doorway.BASE_FROM_CAMERA)
    for tick, index in enumerate(indices):
        depth, color = (0 * each for each in doorway.images(0)) if index is None else doorway.images(index)
        if odometry:
            bus.move(tick / doorway.HZ, odometry(index), "odometry")
        bus.color(tick / doorway.HZ, pixels=color)
        bus.depth(tick / doorway.HZ, pixels=depth)
        mapper.add(bus.intake.take(), bus.intake.poses)
        yield mapper


@pytest.fixture(scope="module")
def tracked():
    *_, mapper = driven(range(doorway.COUNT), poses="tracked")
    return mapper


def test_with_no_odometry_the_map_stands_upright_on_its_floor(tracked):
    chart = tracked.chart()
    assert (tracked.fix.child, tracked.fix.is_correction) == ("base_link", False)
    start = chart.path[0][1]
    np.testing.assert_allclose(start[2], [0, 0, 1, 0], atol=0.02)
    assert separation(tracked.fix.pose, start @ doorway.base_pose(39), 1) < 0.05
    doorway.assert_mapped(chart.states, chart.cell_m, chart.corner_m, chart.obstacles_m, start)


def test_a_lost_robot_has_no_place_until_it_is_found():
    fixes = [mapper.fix for mapper in driven([0, 1, 2, None, 3], poses="tracked")]
    assert [fix is not None for fix in fixes] == [True, True, True, False, True]


def test_it_goes_on_in_yesterdays_map_wherever_the_odometry_begins(tracked, tmp_path):
    tracked.scene.save(tmp_path / "yesterday.depthcast")
    saved, odom_from_rooms = dc.load_scene(tmp_path / "yesterday.depthcast"), rigid([0, 0, 1], [4, -2, 0])
    np.testing.assert_array_equal(Mapper(tracked._settings, saved).chart().states, tracked.chart().states)
    *_, mapper = driven(range(10, 16), lambda index: odom_from_rooms @ doorway.base_pose(index), saved)
    assert (mapper.fix.child, mapper.fix.is_correction) == ("odom", True)
    assert separation(mapper.fix.pose @ odom_from_rooms, tracked.chart().path[0][1], 1) < 0.05
    assert len(mapper.scene.trajectory()) == doorway.COUNT + len(mapper.chart().path)
