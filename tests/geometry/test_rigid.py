import cv2
import numpy as np
import pytest

from depthcast.geometry.rigid import (
    adjoint,
    invert_pose,
    pose_of,
    pose_of_twist,
    pose_of_values,
    separation,
    twist_of,
    values_of_pose,
)


@pytest.mark.parametrize("batch", [(), (1,), (2, 3)])
def test_poses_against_opencv_and_numpy(batch):
    rng = np.random.default_rng(0)
    vectors, places = rng.normal(size=(2, *batch, 3))
    rotations = np.reshape([cv2.Rodrigues(vector)[0] for vector in vectors.reshape(-1, 3)], (*batch, 3, 3))
    poses, angles = pose_of(rotations, places), np.linalg.norm(vectors, axis=-1, keepdims=True)
    values = np.concatenate([places, vectors / angles * np.sin(angles / 2), np.cos(angles / 2)], axis=-1)
    for form in (values, values_of_pose(poses), poses.reshape(*batch, 16), poses.reshape(*batch, 16)[..., :12]):
        np.testing.assert_allclose(pose_of_values(form), poses, atol=1e-12)
    np.testing.assert_allclose(invert_pose(poses), np.linalg.inv(poses), atol=1e-12)
    np.testing.assert_allclose(pose_of_twist(np.concatenate([places, vectors], -1)), poses, atol=1e-12)
    np.testing.assert_allclose(pose_of_twist(twist_of(poses)), poses, atol=1e-12)


@pytest.mark.parametrize("angle_rad", [0, 1e-9, 1, np.pi - 1e-7])
def test_a_twist_comes_back_at_any_angle(angle_rad):
    twists = np.c_[np.ones((4, 3)), angle_rad * np.r_[np.eye(3), [[0.6, -0.8, 0]]]]
    np.testing.assert_allclose(twist_of(pose_of_twist(twists)), twists, atol=1e-12)


def test_the_adjoint_carries_a_twist_between_frames():
    pose, twist = pose_of_twist(np.array([1, -2, 3, 0.7, 0.2, -1.2])), 1e-6 * np.arange(1.0, 7)
    carried = twist_of(pose @ pose_of_twist(twist) @ np.linalg.inv(pose))
    np.testing.assert_allclose(adjoint(pose) @ twist, carried, atol=1e-9)


def test_separation_counts_scene_depths_and_radians():
    assert separation(pose_of_twist(np.array([0, 0.6, 0, 0, 0, 0.4])), np.eye(4), 2) == pytest.approx(0.5)


def test_a_quaternion_that_is_none_gives_no_rigid_pose():
    zero, long = pose_of_values(np.array([[1.0, 2, 3, 0, 0, 0, 0], [1, 2, 3, 0, 0, 0, 2]]))
    assert np.isnan(zero[:3, :3]).all() and np.linalg.det(long) == pytest.approx(8)
