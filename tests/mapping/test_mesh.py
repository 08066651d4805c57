"""Meshes of scenes whose shape is known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from analytic import camera_at, card_depth, frame_of, plane_depth, world_rays

from depthcast.geometry.view import view_of
from depthcast.mapping import mesh as meshing
from depthcast.mapping.mesh import mesh_of
from depthcast.sensing.fitting import fit_noises

SIZE = (160, 120)


def views_of(depth_of, positions=((0, 0, 0), (0.2, 0, 0), (-0.2, 0.1, 0))):
    return [view_of(frame_of(camera_at(position, size=SIZE), depth_of)) for position in positions]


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
    def wall(camera):
        return plane_depth(camera, (0, 0, 1), 3)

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
