from dataclasses import replace

import numpy as np
import pytest
from analytic import camera_at, frame_of
from walks import assert_near, at_pose, motion, walk

import depthcast as dc
from depthcast.support.errors import InputError


@pytest.fixture(scope="module")
def scene():
    return dc.fit(walk()[::3], method="reproject")


@pytest.mark.parametrize(
    "error", [motion((0.03, 0, 0.02), (1, 1, 0)), motion((0.2, -0.1, 0), (5, 14, 3)), motion((9, 0, 0), (0, 170, 0))]
)
def test_a_frame_is_located_from_a_near_a_poor_or_a_useless_guess(scene, error):
    frame = walk()[4]
    camera = scene.locate(at_pose(frame, frame.camera.world_from_camera @ error))
    assert_near(camera.world_from_camera, frame.camera.world_from_camera, 0.015, 0.4)
    assert np.array_equal(camera.K, frame.camera.K)


def test_a_frame_that_does_not_fit_is_refused(scene):
    frame = walk()[4]
    elsewhere = at_pose(walk(seed=5)[0], frame.camera.world_from_camera)
    for wrong in (elsewhere, replace(elsewhere, color=None), replace(frame, depth=frame.depth * 1000)):
        with pytest.raises(InputError, match="does not fit the scene"):
            scene.locate(wrong)
    with pytest.raises(InputError, match="too little depth"):
        scene.locate(replace(frame, depth=None))


def test_a_frame_that_could_slide_is_refused():
    scene = dc.fit([frame_of(camera_at())], method="reproject")
    with pytest.raises(InputError, match="slide"):
        scene.locate(frame_of(camera_at((0.1, 0, 0))))


def test_a_loop_of_locate_and_add_follows_a_stereo_sensor_past_a_person():
    frames, camera = list(walk(sensor="stereo", length=8)), None
    scene = dc.fit(frames[:1], method="reproject")
    for step, frame in enumerate(frames[1:]):
        depth = frame.depth.copy()
        depth[:, : 7 * step] = 0.5
        camera = scene.locate(replace(frame, depth=depth, camera=camera or frames[0].camera))
        scene.add(replace(frame, camera=camera))
    assert_near(camera.world_from_camera, frames[-1].camera.world_from_camera, 0.05, 2)
