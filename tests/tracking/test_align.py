from dataclasses import replace

import numpy as np
import pytest
from analytic import camera_at, plane_depth
from walks import assert_near, motion, walk

import depthcast as dc
from depthcast.geometry.camera import relative_pose, world_points
from depthcast.tracking.align import Pair
from depthcast.tracking.features import proposals
from depthcast.tracking.graph import Edge, solved
from depthcast.tracking.pyramid import image_of, pyramid_of, working_view
from depthcast.tracking.search import search


def prepared(frame):
    return pyramid_of(image_of(working_view(frame)))


def wall(position, paint, skew=0):
    """A noisy wall at z = 2, whose brightness is a function of x and y."""
    camera, rng = camera_at(position, size=(128, 96)), np.random.default_rng(int(1000 * sum(position)))
    camera = replace(camera, K=camera.K + np.array([[0, skew, 0], [0, 0, 0], [0, 0, 0]]))
    depth = plane_depth(camera, (0, 0, 1))
    x, y, _ = world_points(camera, depth).transpose(2, 0, 1)
    color = (0.5 + 0.2 * paint(x, y))[..., None] + rng.normal(0, 0.01, (96, 128, 3))
    return prepared(dc.Frame(camera=camera, depth=depth * rng.normal(1, 0.005, depth.shape), color=color))


def mottled(x, y):
    return np.sin(7 * x + 2 * np.sin(5 * y)) * np.sin(9 * y + 3 * x * x)


@pytest.mark.parametrize(
    ("paint", "free"), [(lambda x, y: 0 * x, [0, 1, 5]), (lambda x, y: np.sin(12 * x), [1]), (mottled, [])]
)
def test_a_wall_constrains_only_what_its_paint_shows(paint, free):
    match = Pair(wall((0.05, 0.02, 0), paint), wall((0, 0, 0), paint)).match(motion((0.05, 0.02, 0)))
    sigmas = np.sqrt(np.diag(np.linalg.inv(match.information + np.eye(6))))
    assert np.flatnonzero(sigmas > 0.1).tolist() == free
    assert match.consistent()
    assert match.firm == (not free)


def test_paint_alone_gives_the_slide_along_a_wall_with_skewed_pixels():
    pair = Pair(wall((0.08, 0.04, 0.1), mottled, skew=6), wall((0, 0, 0), mottled, skew=6))
    assert_near(pair.aligned(np.eye(4)), motion((0.08, 0.04, 0.1)), 0.005, 0.15)


def test_a_good_guess_is_not_drawn_one_tile_away():
    def tiles(x, y):
        return np.sin(2 * np.pi * x / 0.16) * np.sin(2 * np.pi * y / 0.16)

    found = search(wall((0.32, 0, 0), tiles), wall((0, 0, 0), tiles), motion((0.31, 0.01, 0)))
    assert_near(found.pose, motion((0.32, 0, 0)), 0.01, 0.3)


def test_a_change_of_exposure_does_not_move_the_pose():
    target, source = walk()[:2]
    dim = replace(source, color=(0.5 * source.color).astype(np.uint8))
    found = search(prepared(dim), prepared(target), np.eye(4))
    assert found.convincing
    assert_near(found.pose, relative_pose(target.camera, source.camera), 0.01, 0.3)


def test_keypoints_propose_the_pose_across_a_wide_step():
    target, source = walk()[0], walk()[4]
    (proposal,) = proposals(prepared(source).features, prepared(target).features)
    assert_near(proposal.pose, relative_pose(target.camera, source.camera), 0.15, 4)


def test_the_solve_closes_a_loop_and_outvotes_a_wrong_edge():
    truth = np.array([motion(rotvec_deg=(0, 12 * k, 0)) @ motion((2, 0, 0)) for k in range(30)])
    pairs = [((k + gap) % 30, k) for k in range(30) for gap in (1, 2)]
    edges = [Edge(s, t, np.linalg.inv(truth[t]) @ truth[s], 1e5 * np.eye(6)) for s, t in pairs]
    edges.append(edges[20]._replace(pose=edges[20].pose @ motion((0.3, 0, 0))))
    drifted = np.array([motion((0.02 * k, 0, 0), (0, k, 0.3 * k)) @ pose for k, pose in enumerate(truth)])
    weights = np.zeros((30, 6))
    weights[0] = 1e6
    assert_near(solved(drifted, edges, drifted, weights), truth, 0.005, 0.1)
