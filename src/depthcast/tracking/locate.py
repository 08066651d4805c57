"""The pose of one frame among views whose poses are known."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.rigid import invert_pose, pose_of_twist, separation, twist_of
from depthcast.geometry.view import View
from depthcast.support.errors import InputError
from depthcast.tracking.align import MOST_CONFLICT, MOST_SLACK, SAME_POSE, Pair, slack_of
from depthcast.tracking.features import Features, likeness, proposals
from depthcast.tracking.keyframes import shared_view, some_points
from depthcast.tracking.loops import FEWEST_INLIERS
from depthcast.tracking.movers import confirmed_among_movers
from depthcast.tracking.pyramid import Pyramid, image_of, pyramid_of, working_view
from depthcast.tracking.search import search

_VIEWS = 4  # that a frame is aligned with
_LEAST_SHARED = 0.2

# A live camera stays near the same views for many frames.
_pyramid = lru_cache(4 * _VIEWS)(lambda view: pyramid_of(image_of(view)))
_features: WeakKeyDictionary[View, Features] = WeakKeyDictionary()


def locate(views: Sequence[View], frame: Frame) -> Camera:
    """The frame's camera, aligned to the views. Its own pose is the first guess; failing that, its looks are."""
    name = f"Frame {frame.name}" if frame.name else "The frame"
    pyramid = pyramid_of(image_of(working_view(frame)))
    if pyramid is None:
        raise InputError(f"{name} has too little depth to be located. Pass a frame with a depth image of the scene.")
    for find in (_near_guess, _by_looks):
        found = find(views, pyramid)
        if found is not None and (pose := _settled(views, pyramid, found)) is not None:
            return replace(frame.camera, world_from_camera=pose)
    raise InputError(
        f"{name} does not fit the scene at any one pose. It may show another place, too little of this one, or only "
        "bare surfaces that it could slide along. Give a nearer first guess, and check its depth unit and intrinsics."
    )


def _overlapping(views: Sequence[View], pyramid: Pyramid, pose: np.ndarray) -> list[tuple[np.ndarray, Pyramid]]:
    """The poses and pyramids of the views that would see most of what the frame sees."""
    points_m = some_points(pyramid)
    poses = np.array([view.camera.world_from_camera for view in views]).reshape(-1, 4, 4)
    relative = invert_pose(poses) @ pose
    shares = np.array([shared_view(points_m, view.camera, each) for view, each in zip(views, relative, strict=True)])
    # Of views that have it all in sight, a far one is the likelier to have a wall in the way.
    ranked = np.argsort(separation(poses, pose, pyramid.scale_m) - shares)
    chosen = [(poses[at], _pyramid(views[at])) for at in ranked[shares[ranked] >= _LEAST_SHARED][:_VIEWS].tolist()]
    return [(view_pose, other) for view_pose, other in chosen if other is not None]


def _near_guess(views: Sequence[View], pyramid: Pyramid) -> np.ndarray | None:
    guess = pyramid.camera.world_from_camera
    for view_pose, other in _overlapping(views, pyramid, guess)[:2]:
        relative = invert_pose(view_pose) @ guess
        if (fit := confirmed_among_movers(pyramid, other, relative)) and fit.suffices:
            return view_pose @ fit.match.pose
        # A noisy sensor seldom convinces. Near the guess a firm match will do, as it does in tracking.
        match = search(pyramid, other, relative)
        if match and (match.convincing or separation(match.pose, relative, match.scale_m) < 2 * SAME_POSE):
            return view_pose @ match.pose
    return None


def _by_looks(views: Sequence[View], pyramid: Pyramid) -> np.ndarray | None:
    """The pose that keypoints propose and the images bear out, unless they bear out another too."""
    for view in views:
        if view not in _features and (other := pyramid_of(image_of(view))) is not None:
            _features[view] = other.features
    alike = sorted((v for v in views if v in _features), key=lambda view: -likeness(pyramid.features, _features[view]))
    proposed = [(each, view) for view in alike[: 2 * _VIEWS] for each in proposals(pyramid.features, _features[view])]
    poses = []
    for (pose, inliers), view in sorted(proposed, key=lambda each: -each[0].inliers)[:_VIEWS]:
        if inliers >= FEWEST_INLIERS and (other := _pyramid(view)) is not None:
            pair = Pair(pyramid, other)
            if (match := pair.match(pair.aligned(pose, pair.coarsest - 1))).convincing:
                poses.append(view.camera.world_from_camera @ match.pose)
    alone = poses and separation(np.array(poses), poses[0], pyramid.scale_m).max() < 4 * SAME_POSE
    return poses[0] if alone else None


def _settled(views: Sequence[View], pyramid: Pyramid, pose: np.ndarray) -> np.ndarray | None:
    """The mean of what the nearest views say, each weighted by what it constrains. None if most of them object."""
    information, pull, votes = np.zeros((6, 6)), np.zeros(6), 0
    for view_pose, other in _overlapping(views, pyramid, pose):
        guess = invert_pose(pose) @ view_pose
        if fit := confirmed_among_movers(other, pyramid, guess):
            information += fit.match.information
            pull += fit.match.information @ twist_of(fit.match.pose @ invert_pose(guess))
            votes += 1
        else:
            votes -= Pair(other, pyramid).match(guess).conflict > MOST_CONFLICT
    if votes < 0 or slack_of(information, pyramid.scale_m) > MOST_SLACK:
        return None
    return pose @ invert_pose(pose_of_twist(np.linalg.solve(information, pull)))
