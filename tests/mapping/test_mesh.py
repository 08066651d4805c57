"""Meshes of scenes whose shape is known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from analytic import camera_at, card_depth, frame_of, plane_depth, world_rays
from scipy.spatial.transform import Rotation

import depthcast as dc
from depthcast.geometry.camera import world_points
from depthcast.geometry.view import view_of
from depthcast.mapping import mesh as meshing
from depthcast.mapping.mesh import mesh_of
from depthcast.mapping.upright import up_of
from depthcast.sensing.fitting import fit_noises
from depthcast.synthetic.capture import GeneratedCapture
from depthcast.texture.raster import Triangles, rasterised

SIZE = (160, 120)


def views_of(depth_of, positions=((0, 0, 0), (0.2, 0, 0), (-0.2, 0.1, 0))):
    return [view_of(frame_of(camera_at(position, size=SIZE), depth_of)) for position in positions]


def wall(camera):
    return plane_depth(camera, (0, 0, 1), 3)


def meshed(views, **options):
    return mesh_of(views, fit_noises(views), **options)


def normals_of(mesh):
    """Each as long as its face is large."""
    a, b, c = mesh.vertices[mesh.faces.T]
    return np.cross(b - a, c - a) / 2


def area_m2(mesh, where=slice(None)):
    return np.linalg.norm(normals_of(mesh)[where], axis=1).sum()


def ball_from_inside(camera, radius_m=2.0):
    rays, place = world_rays(camera), camera.world_from_camera[:3, 3]
    square, along = (rays**2).sum(-1), rays @ place
    return (np.sqrt(along**2 - square * (place @ place - radius_m**2)) - along) / square


def test_a_plane_is_exact_and_faces_the_cameras_also_at_utm_coordinates():
    normal, shift_m = np.array([0.5, 0.2, 1]), np.array([448_000.0, 5_411_000, 35])
    views = [
        replace(view, camera=camera_at(view.camera.world_from_camera[:3, 3] + shift_m, size=SIZE))
        for view in views_of(plane_depth)
    ]
    mesh = meshed(views)
    assert np.percentile(np.abs((mesh.vertices - shift_m) @ normal - 2), 99) < 1e-3
    assert (normals_of(mesh) @ normal <= 1e-9).all()
    np.testing.assert_allclose(mesh.colors, 0.25, atol=0.003)
    assert np.array_equal(np.unique(mesh.faces), np.arange(len(mesh.vertices)))


def test_a_closed_room_is_watertight_across_cells_of_several_sizes():
    turns = [(0, angle, 0) for angle in (0, np.pi / 2, np.pi, -np.pi / 2)] + [(np.pi / 2, 0, 0), (-np.pi / 2, 0, 0)]
    cameras = [camera_at((0, 0, 1.4), turn, size=(128, 128), focal=0.35) for turn in turns]
    mesh = meshed([view_of(frame_of(camera, ball_from_inside)) for camera in cameras])
    edges = np.stack([mesh.faces, np.roll(mesh.faces, 1, axis=1)], axis=2).reshape(-1, 2)
    assert sorted(map(tuple, edges)) == sorted(map(tuple, edges[:, ::-1]))
    assert area_m2(mesh) == pytest.approx(4 * np.pi * 2**2, rel=0.02)
    sizes_m2, heights_m = np.linalg.norm(normals_of(mesh), axis=1), mesh.vertices[mesh.faces[:, 0], 2]
    assert np.median(sizes_m2[heights_m < -1.5]) > 10 * np.median(sizes_m2[heights_m > 1.9])


def test_no_skirt_joins_a_card_to_the_wall_and_its_shadow_stays_open():
    mesh = meshed(views_of(card_depth, [(0, 0, 0)]))
    depths_m = mesh.vertices[:, 2]
    assert np.minimum(np.abs(depths_m - 1), np.abs(depths_m - 3)).max() < 0.01
    assert np.ptp(depths_m[mesh.faces], axis=1).max() < 0.01
    assert 0.33**2 < area_m2(mesh, depths_m[mesh.faces[:, 0]] < 2) < 0.4**2  # an outline loses about a cell
    assert np.abs(mesh.vertices[depths_m > 2, :2]).max(axis=1).min() > 0.55


def test_what_only_one_view_of_many_saw_is_carved_away():
    views = views_of(card_depth, [(0, 0, 0)]) + views_of(wall, [(0.01 * step, 0, 0) for step in range(4)])
    assert meshed(views).vertices[:, 2].min() > 2.99


@pytest.mark.parametrize("noise", [0.002, 0.008])
def test_noise_averages_out_and_the_uncertainty_covers_what_is_left(noise):
    rng = np.random.default_rng(0)

    def noisy_wall(camera):
        return plane_depth(camera, (0, 0, 1), 2) * rng.normal(1, noise, SIZE[::-1])

    mesh = meshed(views_of(noisy_wall, rng.normal(0, 0.03, (6, 3))))
    error_m = np.abs(mesh.vertices[:, 2] - 2).mean()
    assert error_m < 0.5 * 2 * noise
    assert error_m < mesh.uncertainty.mean() < 1.2 * 2 * noise


def test_colour_lands_where_it_was_seen_and_spreads_to_what_no_photo_shows():
    painted, bare = views_of(lambda camera: plane_depth(camera, (0, 0, 1), 2), [(0, 0, 0), (1, 0, 0)])
    color = np.where(world_rays(painted.camera)[..., :1] < 0, np.float32([1, 0, 0]), np.float32([0, 0, 1]))
    mesh = meshed([replace(painted, color=color), replace(bare, color=None)])
    x_m = mesh.vertices[:, 0]
    assert x_m.max() > 2
    assert np.allclose(mesh.colors[x_m < -0.03], (1, 0, 0)) and np.allclose(mesh.colors[x_m > 0.03], (0, 0, 1))


def test_past_the_limit_on_size_the_mesh_is_coarser_and_still_whole(monkeypatch):
    monkeypatch.setattr(meshing, "simplified", lambda vertices, faces, errors, *_: (faces, errors))
    fine = meshed(views_of(plane_depth))
    monkeypatch.setattr(meshing, "_MAX_NODES", 400)
    coarse = meshed(views_of(plane_depth))
    assert len(coarse.faces) < 0.7 * len(fine.faces)
    assert area_m2(coarse) == pytest.approx(area_m2(fine), rel=0.12)


@pytest.mark.parametrize("pixel", [(0, 0), (41, 41)])
def test_one_measured_pixel_gives_an_empty_mesh(pixel):
    (view,) = views_of(plane_depth, [(0, 0, 0)])
    depth_m = np.zeros_like(view.depth_m)
    depth_m[pixel] = 2
    mesh = meshed([replace(view, depth_m=depth_m)])
    assert mesh.vertices.shape == mesh.faces.shape == mesh.colors.shape == (0, 3)


def wall_with_a_gap(radius_m, beyond_m):
    def depth_of(camera):
        on_wall_m = camera.world_from_camera[:3, 3] + world_rays(camera) * wall(camera)[..., None]
        return np.where(np.linalg.norm(on_wall_m[..., :2], axis=2) < radius_m, beyond_m, wall(camera))

    return depth_of


@pytest.mark.parametrize(("radius_m", "beyond_m", "closed"), [(0.2, 0, True), (0.2, 6, False), (0.7, 0, False)])
def test_a_small_hole_is_closed_with_a_large_error_unless_it_was_seen_through(radius_m, beyond_m, closed):
    mesh = meshed(views_of(wall_with_a_gap(radius_m, beyond_m), [(0, 0, 0)]))
    if closed:
        in_the_hole, elsewhere = (mesh.measure((x, 0, 3), (x + 0.1, 0, 3)).high - 0.1 for x in (0, 1))
        assert in_the_hole > 3 * elsewhere
    else:
        with pytest.raises(dc.DepthcastError, match="not on the mesh"):
            mesh.measure((0, 0, 3), (1, 0, 3))


def test_a_pole_three_pixels_wide_is_kept_from_end_to_end():
    def pole(camera):
        near = plane_depth(camera, (0, 0, 1), 2)
        x_m = camera.world_from_camera[0, 3] + world_rays(camera)[..., 0] * near
        return np.where(np.abs(x_m - 0.1) < 0.02, near, wall(camera))

    mesh = meshed(views_of(pole, [(x, 0, 0) for x in (-0.5, -0.2, 0, 0.3, 0.6)]))
    on_pole = (mesh.vertices[mesh.faces, 2] < 2.5).all(axis=1)
    assert area_m2(mesh, on_pole) > 0.5 * 0.04 * 1.6
    assert np.ptp(mesh.vertices[mesh.faces[on_pole], 1]) > 1.5


def test_simplifying_stays_within_the_error_and_keeps_the_edge_of_a_spot():
    (view,) = views_of(ball_from_inside, [(0, 0, 0)])
    spot = np.linalg.norm(world_rays(view.camera)[..., :2], axis=2, keepdims=True) < 0.1
    mesh = meshed([replace(view, color=np.where(spot, np.float32([1, 0, 0]), view.color))])
    assert len(mesh.faces) < 0.5 * 2 * SIZE[0] * SIZE[1] / 9
    middles_m = mesh.vertices[mesh.faces].mean(axis=1)
    assert np.mean(np.abs(np.linalg.norm(middles_m, axis=1) - 2) < mesh.uncertainty[mesh.faces].mean(axis=1)) > 0.9
    tinted = mesh.faces[(mesh.colors[mesh.faces, 0] > 0.5).any(axis=1)]
    assert 0.15 < np.linalg.norm(mesh.vertices[tinted, :2], axis=2).max() < 0.3


def test_the_error_counts_what_too_few_faces_cost():
    mesh = meshed(views_of(ball_from_inside), faces=100)
    sag_m = 2 - np.linalg.norm(mesh.vertices[mesh.faces].mean(axis=1), axis=1)
    assert 90 < len(mesh.faces) <= 100
    assert 0.5 < mesh.uncertainty.mean() / sag_m.mean() < 4


@pytest.mark.parametrize("sensor", ["lidar", "stereo"])
def test_a_lengths_interval_holds_the_truth_and_is_not_idle(sensor):
    room, rng = GeneratedCapture(200, 8, (128, 96), sensor=sensor, layout="room", drift=0), np.random.default_rng(0)
    mesh, camera = meshed([view_of(frame) for frame in room]), room.camera(4)
    corners = Triangles.of(mesh.vertices, mesh.faces).projected(camera, slice(None))
    inverse = rasterised(corners, camera.width, camera.height)[1]
    ends_m = [world_points(camera, depth) for depth in (1 / np.maximum(inverse, 1e-9), room.truth(camera).depth)]
    met_m, true_m = np.array(ends_m)[:, inverse > 0][:, rng.choice(np.count_nonzero(inverse), (60, 2))]
    lengths_m = np.linalg.norm(true_m[:, 0] - true_m[:, 1], axis=1)
    for level, least, most in (0.9, 0.75, 1), (0.3, 0.1, 0.7):
        _, low, high = np.array([mesh.measure(*ends, level) for ends in met_m]).T
        assert least <= np.mean((low <= lengths_m) & (lengths_m <= high)) <= most


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda scene: scene.mesh(faces=1e4), "whole number"),
        (lambda scene: scene.mesh(crop=[(0, 0, 0), (1, 1, 0)]), "opposite corners"),
        (lambda scene: scene.mesh().measure((0, 0), (0, 0, 2)), "not a point"),
        (lambda scene: scene.mesh().measure((0, 0, 2), (0, 0, 2), 90), "between 0 and 1"),
        (lambda scene: scene.mesh(crop=[(7, 7, 7), (8, 8, 8)]).measure((0, 0, 2), (0, 0, 2)), "not on the mesh"),
    ],
)
def test_bad_arguments_are_explained(call, complaint):
    with pytest.raises(dc.DepthcastError, match=complaint):
        call(dc.fit([frame_of(camera_at())], "reproject"))


def test_a_pose_a_kilometre_off_leaves_no_ghost():
    frames = [frame_of(camera_at((0.05 * step, 0, 0))) for step in range(8)]
    frames[4] = replace(frames[4], camera=camera_at((1000, 0, 0)))
    assert 1 < dc.fit(frames, "reproject").mesh().vertices[:, 0].max() < 3


def test_a_ramp_that_is_larger_than_the_floor_does_not_tilt_up():
    def floor_and_ramp(camera):
        floor, ramp = plane_depth(camera, (0, 1, 0), 0.6), plane_depth(camera, (0, 1, 0.09), 0.75)
        return np.min([np.where(depth > 0, depth, np.inf) for depth in (floor, ramp, wall(camera))], axis=0)

    np.testing.assert_array_equal(up_of(views_of(floor_and_ramp)), (0, -1, 0))


def test_up_is_as_stated_or_else_what_the_floor_faces_however_the_first_camera_was_held():
    tilted = Rotation.from_rotvec((0.15, 0, 0.05)).apply((0, -1, 0))

    def floor_and_wall(camera):
        floor = plane_depth(camera, -tilted, 0.6)
        return np.minimum(np.where(floor > 0, floor, np.inf), wall(camera))

    views = views_of(floor_and_wall)
    np.testing.assert_allclose(up_of(views), tilted, atol=0.02)
    np.testing.assert_allclose(up_of([replace(views[0], up=(0.0, 0.0, 1.0)), *views]), (0, 0, 1))
