import numpy as np
import pytest
from analytic import absrel, camera_at, card_depth, world_rays

from depthcast.synthetic.capture import GeneratedCapture
from depthcast.synthetic.furniture import part
from depthcast.synthetic.rooms import LAYOUTS
from depthcast.synthetic.sensors import SENSORS
from depthcast.synthetic.solids import BOX, CYLINDER, ELLIPSOID, Paint, World

GREY = Paint((0.5, 0.5, 0.5))
CAMERA = camera_at((0.1, -0.05, 0), (0.05, -0.1, 0.3))


def test_boxes_are_cast_exactly():
    solids = [part(BOX, (0, 0, 1 + 1e-9), (0.4, 0.4, 2e-9), GREY), part(BOX, (0, 0, 4), (90, 90, 2), GREY)]
    np.testing.assert_allclose(World(solids, np.zeros(3)).look(CAMERA).depth_m, card_depth(CAMERA), rtol=1e-6)


@pytest.mark.parametrize(("shape", "axes"), [(ELLIPSOID, [0, 1, 2]), (CYLINDER, [0, 2])])
def test_round_solids_are_hit_on_their_near_side(shape, axes):
    solid = part(shape, (0, 0, 2), (1, 1, 1 if shape == ELLIPSOID else 50), GREY, np.pi / 2)
    depth = World([solid], np.zeros(3)).look(CAMERA).depth_m
    points = (CAMERA.world_from_camera[:3, 3] + world_rays(CAMERA) * depth[..., None])[depth > 0] - (0, 0, 2)
    assert len(points) > 400 and points[:, 2].max() < 0
    np.testing.assert_allclose(np.linalg.norm(points[:, axes], axis=1), 0.5, rtol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rooms_are_closed_and_seeded(layout):
    short, long = (GeneratedCapture(7, length, (32, 24), layout=layout, sensor="stereo") for length in (3, 40))
    assert np.array_equal(short[2].depth, long[2].depth) and np.array_equal(short[2].color, long[2].color)
    np.testing.assert_allclose(short.camera(2).world_from_camera, long.camera(2).world_from_camera, atol=1e-12)
    assert all(long.truth(long.camera(index)).depth.min() > 0.1 for index in range(0, 40, 5))


@pytest.mark.parametrize("sensor", SENSORS)
def test_sensors_stay_near_the_truth(sensor):
    capture = GeneratedCapture(3, 1, layout="room", sensor=sensor, drift=0)
    frame, truth = capture[0], capture.truth(capture.camera(0)).depth
    error = absrel(truth, frame.depth)
    assert error == 0 if sensor == "exact" else 0.001 < error < 0.08
    assert np.mean(frame.depth > 0) > 0.3
