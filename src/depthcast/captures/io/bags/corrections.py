"""A localiser's jumps, carried back along the way.

When a loop closes, map→odom jumps, and tf keeps the poses from before it as they were. The error that the jump takes
out grew as the robot drove, so each earlier pose is owed a share.
"""

from dataclasses import dataclass

import numpy as np

from depthcast.captures.poses import Trajectory
from depthcast.geometry.rigid import invert_pose, pose_of, separation

_SCALE_M = 1.0  # a turn of one radian counts as a move of so much
_SMALLEST_JUMP = 0.01  # a step under this is interpolated, as on any link
_COMPARABLE = 1 / 3  # a jump took out what had grown since the last one of at least this share of its size
_REVISIT_M = 1.0
_MOST_DRIFT = 0.5  # of the way. A larger jump is no drift: the robot was told where it is.


@dataclass(frozen=True)
class Carried:
    map_from_odom: np.ndarray  # (N, 4, 4), at each time of the odometry
    jumps_m: list[float]  # how far each moved the robot


def carried_back(correction: Trajectory, times_s: np.ndarray, odom_from_body: np.ndarray) -> Carried:
    """`correction` is map_from_odom as it was published. It holds until the next. The other poses are finite."""
    published_s, published = correction.times_s, correction.poses
    map_from_odom, _ = correction.at(times_s.clip(published_s[0], published_s[-1]), np.inf)
    firsts = np.searchsorted(times_s, published_s - correction.same_time_s)  # the first pose under each correction
    there = odom_from_body[(firsts[1:] - 1).clip(min=0)]
    before, after = published[:-1] @ there, published[1:] @ there
    sizes = separation(before, after, _SCALE_M)
    jumps = np.flatnonzero(sizes > _SMALLEST_JUMP)
    for jump in jumps:
        map_from_odom[firsts[jump] : firsts[jump + 1]] = published[jump]
    poses = map_from_odom @ odom_from_body
    way = np.r_[0, np.cumsum(separation(odom_from_body[:-1], odom_from_body[1:], _SCALE_M))]
    jumps = jumps[firsts[jumps + 1] > 0]
    for count, jump in enumerate(jumps):
        last, earlier = firsts[jump + 1] - 1, jumps[:count][sizes[jumps[:count]] >= _COMPARABLE * sizes[jump]]
        since = firsts[earlier[-1] + 1] - 1 if len(earlier) else 0
        since += _loop_start(poses[since : last + 1, :3, 3], after[jump, :3, 3])
        if sizes[jump] <= _MOST_DRIFT * (way[last] - way[since]):
            shares = (way[since : last + 1] - way[since]) / (way[last] - way[since])
            poses[since : last + 1] = _bent(poses[since : last + 1], shares, after[jump])
        else:
            poses[: last + 1] = after[jump] @ invert_pose(poses[last]) @ poses[: last + 1]
    jumps_m = np.linalg.norm((after - before)[jumps, :3, 3], axis=1)
    return Carried(poses @ invert_pose(odom_from_body), jumps_m.tolist())


def _loop_start(positions_m: np.ndarray, end_m: np.ndarray) -> int:
    """Where the way first passed its end, if it has been elsewhere since; or else 0."""
    near = np.linalg.norm(positions_m - end_m, axis=1) < _REVISIT_M
    first = int(near.argmax())
    return 0 if near[first:].all() else first


def _bent(poses: np.ndarray, shares: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The heading is mended first, since its error turned every later step. What is left is a shift."""
    from scipy.spatial.transform import Rotation

    turn = Rotation.from_matrix(end[:3, :3] @ poses[-1, :3, :3].T).as_rotvec()
    turns = Rotation.from_rotvec(shares[:, None] * turn).as_matrix()
    steps_m = np.einsum("nij,nj->ni", turns[1:], np.diff(poses[:, :3, 3], axis=0))
    positions_m = np.cumsum(np.r_[poses[:1, :3, 3], steps_m], axis=0)
    return pose_of(turns @ poses[:, :3, :3], positions_m + shares[:, None] * (end[:3, 3] - positions_m[-1]))
