"""The 2D map, read back as ROS's map server reads it."""

from dataclasses import replace

import numpy as np
import pytest
import yaml
from analytic import camera_at, plane_depth, world_rays
from PIL import Image

import depthcast as dc
from depthcast.export.occupancy import write_occupancy_maps
from depthcast.mapping.floor_map import Robot
from depthcast.mapping.upright import up_of
from depthcast.scene.scene import views_of


def hall(rotvec=(0, 0, 0), roll=0.0):
    """In a frame with y down: a floor at y = 1, a wall at z = 4, and a panel at z = 2.5 from x = 0.3 to 0.8."""
    turn, frames = camera_at(rotvec=rotvec).world_from_camera, []
    for yaw in (-0.7, -0.35, 0, 0.35, 0.7):
        steps = (camera_at(rotvec=each).world_from_camera for each in ((0, yaw, 0), (-0.25, 0, 0), (0, 0, roll)))
        camera = replace(camera_at(size=(96, 72)), world_from_camera=np.linalg.multi_dot(list(steps)))
        floor, wall, panel = (
            plane_depth(camera, *plane) for plane in (((0, 1, 0), 1), ((0, 0, 1), 4), ((0, 0, 1), 2.5))
        )
        panel[np.abs(world_rays(camera)[..., 0] * panel - 0.55) > 0.25] = -1
        depth_m = np.where(np.array([floor, wall, panel]) > 0, [floor, wall, panel], np.inf).min(0)
        frames.append(
            dc.Frame(camera=replace(camera, world_from_camera=turn @ camera.world_from_camera), depth=depth_m)
        )
    return dc.fit(frames, "reproject"), turn[:3, :3]


def write_occupancy_map(scene, path, heights_m=None, up=None, cell_m=0.05):
    return write_occupancy_maps(scene, path, Robot(None, 0.05, cell_m), heights_m, up, False)[0]


def read_map(path):
    record = yaml.safe_load(path.read_text("utf-8"))
    chance = 1 - np.array(Image.open(path.parent / record["image"]))[::-1] / 255
    states = np.select([chance > record["occupied_thresh"], chance < record["free_thresh"]], [100, 0], -1)
    return lambda *at: states[tuple(((np.array(at) - record["origin"][:2]) / record["resolution"]).astype(int)[::-1])]


@pytest.mark.parametrize("rotvec", [(-np.pi / 2, 0, 0), (np.pi, 0, 0), (0, 0, 0), (0.5, 0, 0)], ids=str)
def test_the_map_is_seen_from_above_whichever_way_is_up(rotvec, tmp_path):
    assert "the floor at -1.0" in write_occupancy_map(hall(rotvec)[0], tmp_path / "größe: 1.yaml")
    state_at = read_map(tmp_path / "größe: 1.yaml")
    places = [(0.55, 2.49), (-0.55, 2.49), (0.7, 3.3), (-0.7, 3.3), (-0.7, 3.99)]
    assert [state_at(*place) for place in places] == [100, 0, -1, 0, 100]


@pytest.mark.parametrize("roll", [np.pi / 2, -np.pi / 2])
def test_up_is_found_for_a_phone_held_upright(roll):
    scene, turn = hall((np.pi, 0, 0), roll)
    np.testing.assert_allclose(up_of(views_of(scene)), turn @ (0, -1, 0), atol=1e-9)


def test_a_band_is_honoured_and_bad_requests_leave_nothing(tmp_path):
    scene, path = hall((-np.pi / 2, 0, 0))[0], tmp_path / "map.yaml"
    for options, message in (
        ({"heights_m": (5, 6)}, "miss the scene"),
        ({"heights_m": (0, -1)}, "lower first"),
        ({"cell_m": 0}, "cell"),
        ({"cell_m": 1e300}, "cell"),
        ({"up": "-z"}, "no floor"),
    ):
        with pytest.raises(dc.DepthcastError, match=message):
            write_occupancy_map(scene, path, **options)
    assert not list(tmp_path.iterdir())
    write_occupancy_map(scene, path, heights_m=(-1.05, -0.9), up="z")
    assert read_map(path)(-0.55, 2.49) == 100


def test_the_floor_is_no_obstacle_in_a_band_that_starts_at_it(tmp_path):
    for low_m in (-0.95, -1.02):
        write_occupancy_map(hall((-np.pi / 2, 0, 0))[0], tmp_path / "map.yaml", (low_m, -0.5))
        assert [read_map(tmp_path / "map.yaml")(x, 2.49) for x in (-0.55, 0.55)] == [0, 100]


def test_each_storey_gets_a_map_a_picture_and_nav2s_settings(two_storeys, tmp_path):
    assert (
        len(write_occupancy_maps(two_storeys, tmp_path / "map.yaml", Robot(None, 0.05, 0.05), None, None, False)) == 2
    )
    assert [read_map(tmp_path / name)(2.02, 0.7) for name in ("map.yaml", "map-2.yaml")] == [100, 0]
    nav2 = yaml.safe_load((tmp_path / "map-2-nav2.yaml").read_text())
    assert nav2["planner_server"]["ros__parameters"]["GridBased"]["allow_unknown"] is False
    assert nav2["map_server"]["ros__parameters"]["yaml_filename"] == "map-2.yaml"
    assert Image.open(tmp_path / "map-picture.png").width > 400
    with pytest.raises(dc.DepthcastError, match=r"map-2\.yaml already exists"):
        write_occupancy_map(two_storeys, tmp_path / "map.yaml")
    with pytest.raises(dc.DepthcastError, match="Choose another name"):
        write_occupancy_map(two_storeys, tmp_path / "caf\udce9.yaml")
