import numpy as np
import pytest

from depthcast.captures.generated import generated_capture
from depthcast.synthetic.capture import GeneratedCapture
from depthcast.synthetic.sensors import SENSORS


@pytest.mark.parametrize("sensor", SENSORS)
def test_a_generated_room_gives_the_same_frames_as_a_capture(sensor):
    room = GeneratedCapture(5, 3, (32, 24), sensor=sensor)
    capture = generated_capture(room)
    for field in ("depth", "color", "confidence", "name"):
        np.testing.assert_array_equal(getattr(capture[2], field), getattr(room[2], field))
    np.testing.assert_array_equal(capture.camera(2).K, room.camera(2).K)
    np.testing.assert_array_equal(capture.poses[2], room.camera(2).world_from_camera)
    np.testing.assert_array_equal(capture.truth(2).depth, room.truth(room.camera(2)).depth)
    assert (capture.venue, capture.files(2)) == ("generated-5", [])
