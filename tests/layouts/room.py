"""Frames of a generated room for any cameras, and the check that a capture gives them back."""

from functools import cache

import numpy as np

from depthcast import Camera, Frame
from depthcast.geometry.view import view_of
from depthcast.synthetic.capture import GeneratedCapture
from layouts.common import as_bytes, matrix_of, scaled_intrinsics


@cache
def room():
    return GeneratedCapture(3, 12, (64, 48), sensor="exact", pace=1.5)


def camera_at(pose, intrinsics, size=(64, 48)):
    return Camera(K=matrix_of(*intrinsics), world_from_camera=pose, width=size[0], height=size[1])


def shrunk(fx, fy, cx, cy, by=10):
    """A data set's own intrinsics, for images `by` times smaller."""
    return fx / by, fy / by, (cx + 0.5) / by - 0.5, (cy + 0.5) / by - 0.5


def frame_at(camera, color_camera=None, color_scale=1, **fields):
    finer = camera_at(
        camera.world_from_camera,
        scaled_intrinsics(camera, color_scale),
        (camera.width * color_scale, camera.height * color_scale),
    )
    rows, columns = np.indices((camera.height, camera.width))
    return Frame(
        camera=camera,
        depth=room().truth(camera).depth,
        color=as_bytes(room().truth(color_camera or finer).color),
        color_camera=color_camera,
        confidence=(rows // 5 + columns // 7) % 3,
        **fields,
    )


@cache
def room_frames(count=4, intrinsics=(50, 51, 30.2, 24.4), size=(64, 48), color_scale=1, zoom=0.0):
    """At 10 Hz. The focal length grows by the share `zoom` a frame."""
    frames = []
    for index in range(count):
        fx, fy, cx, cy = intrinsics
        lens = (fx * (1 + zoom * index), fy * (1 + zoom * index), cx, cy)
        camera = camera_at(room().camera(index).world_from_camera, lens, size)
        frames.append(frame_at(camera, color_scale=color_scale, timestamp=100 + index / 10))
    return tuple(frames)


def assert_same(capture, frames, *, color_levels=3.0, confidence=False, no_color=()):
    """Cameras to rounding, depth to a millimetre, and colour to a few of 255 levels on average."""
    assert len(capture) == len(frames)
    for index, (got, wanted) in enumerate(zip(capture, frames, strict=True)):
        assert (got.camera.width, got.camera.height) == (wanted.camera.width, wanted.camera.height)
        np.testing.assert_allclose(got.camera.K, wanted.camera.K, atol=1e-6)
        np.testing.assert_allclose(got.camera.world_from_camera, wanted.camera.world_from_camera, atol=2e-6)
        np.testing.assert_array_equal(capture.poses[index], got.camera.world_from_camera)
        np.testing.assert_allclose(got.depth, wanted.depth, atol=6e-4)
        if confidence:
            np.testing.assert_array_equal(got.confidence, wanted.confidence)
        assert capture.has_color[index] == (got.color is not None) == (index not in no_color)
        if got.color is not None:
            assert got.color.shape == wanted.color.shape
            assert np.abs(view_of(got).color - view_of(wanted).color).mean() * 255 < color_levels
