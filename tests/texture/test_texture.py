"""Textures of a wall whose print is known."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from analytic import camera_at, card_depth, plane_depth, world_rays

import depthcast as dc
from depthcast.geometry.camera import resized_camera
from depthcast.geometry.view import view_of
from depthcast.mapping.mesh import mesh_of
from depthcast.sensing.fitting import fit_noises
from depthcast.texture import atlas
from depthcast.texture.looks import Photos
from depthcast.texture.raster import Triangles, rasterised
from depthcast.texture.texture import texture_of

MARKERS = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_50)
BOARD = cv2.aruco.GridBoard((11, 4), 1, 0.4, MARKERS).generateImage((600, 220))
BOARD = np.pad(BOARD, ((340, 340), (150, 150)), constant_values=255)
BOARD = cv2.cvtColor(cv2.GaussianBlur(BOARD, (0, 0), 0.7) // 4 * 3 + 30, cv2.COLOR_GRAY2RGB)
PLAIN = np.full_like(BOARD, 180)
PLACES = [(0, 0, 0), (0.5, 0.1, 0), (-0.5, 0, 0.1), (0.1, -0.4, 0)]
FRONT = camera_at((0, 0, 0.2), size=(480, 360))


def wall(camera):
    return plane_depth(camera, (0, 0, 1), 3)


def photo_of(camera, paper):
    """The paper is 4 m square, on the wall."""
    x, y, _ = (camera.world_from_camera[:3, 3] + world_rays(camera) * wall(camera)[..., None]).T.astype(np.float32)
    return cv2.remap(paper, 449.5 + 225 * x.T, 449.5 + 225 * y.T, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def frame_at(place, paper=BOARD, knock_rad=(0, 0, 0), depth_of=wall, size=(64, 48)):
    camera = camera_at(place, size=size)
    photo = photo_of(resized_camera(camera_at(place, knock_rad), 480, 360), paper)
    return dc.Frame(camera=camera, depth=depth_of(camera), color=photo)


def meshed(frames):
    views = [view_of(frame) for frame in frames]
    return mesh_of(views, fit_noises(views), keeps_colors=False)


def drawn(frames, mesh=None, camera=FRONT):
    """The textured wall, by a ray to the wall and the barycentric weights there."""
    mesh = mesh or meshed(frames)
    texture = texture_of(mesh, Photos([frame.camera for frame in frames], frames.__getitem__), lambda *_: None)
    corners = Triangles.of(mesh.vertices, mesh.faces).projected(camera, slice(None))
    faces = rasterised(corners, camera.width, camera.height)[0]
    points_m = camera.world_from_camera[:3, 3] + world_rays(camera) * wall(camera)[..., None]
    shares = (points_m[..., None, :] @ np.linalg.pinv(mesh.vertices[mesh.faces])[faces])[..., 0, :]
    u, v = (np.einsum("hwc,hwci->hwi", shares, texture.uv[faces]) * texture.image.shape[1::-1] - 0.5).T
    image = cv2.remap(texture.image, u.T.astype(np.float32), v.T.astype(np.float32), cv2.INTER_LINEAR)
    return np.where(faces[..., None] >= 0, image, 0)


def error_of(image, paper=BOARD):
    return np.abs(image.astype(int) - photo_of(FRONT, paper))[40:-40, 40:-40].mean()


def test_markers_can_be_read_though_every_photo_is_a_few_pixels_off():
    knocks = 0.006 * np.array([(1, 0, 0), (-1, 1, 0), (0, -1, 1), (0, 0, -1)])
    image = drawn([frame_at(place, knock_rad=knock) for place, knock in zip(PLACES, knocks, strict=True)])
    assert len(cv2.aruco.ArucoDetector(MARKERS).detectMarkers(image)[1]) == 44


def test_the_sharp_photo_wins_over_blurred_ones():
    blurred = cv2.GaussianBlur(BOARD, (0, 0), 4)
    apart = [frame_at(place, BOARD if place == PLACES[0] else blurred) for place in PLACES]
    from_one_place = [frame_at(PLACES[0], paper) for paper in (blurred, BOARD, blurred)]
    for frames in apart, from_one_place:
        assert error_of(drawn(frames)) < 0.4 * error_of(photo_of(FRONT, blurred))


def test_a_wall_filmed_at_two_exposures_shows_no_step():
    frames = [frame_at((-0.9, 0, 0), PLAIN), frame_at((0.9, 0, 0), (0.7 * PLAIN).astype(np.uint8))]
    mesh = meshed(frames)
    row = drawn(frames, mesh)[180, :, 1].astype(float)
    assert row.max() / row.min() < 1.05
    assert mesh.colors.max() / mesh.colors.min() < 1.05


def before_a_red_card(place):
    frame = frame_at(place, PLAIN, depth_of=card_depth, size=(256, 192))
    on_card = card_depth(resized_camera(frame.camera, 480, 360))[..., None] < 2
    return replace(frame, color=np.where(on_card, (255, 0, 0), frame.color).astype(np.uint8))


def test_what_hides_the_wall_is_not_painted_on_it():
    """Whether only one frame's depth has the card, or only the mesh does."""
    bare, carded = [frame_at(place, PLAIN) for place in PLACES[1:]], list(map(before_a_red_card, PLACES[:3]))
    behind_the_card = camera_at((0, 0, 1.2), size=(96, 72))
    for frames, mesh in ([carded[0], *bare], meshed(bare)), ([replace(f, depth=None) for f in carded], meshed(carded)):
        assert np.percentile(np.abs(drawn(frames, mesh, behind_the_card).astype(int) - 180), 99.5) < 10


def test_a_photo_whose_depth_contradicts_the_mesh_is_left_out():
    frames = [frame_at(place, PLAIN) for place in PLACES]
    lost = replace(frame_at(PLACES[0]), camera=camera_at((0, 0, 2)))
    assert error_of(drawn([*frames, lost], meshed(frames)), PLAIN) < 1


def ramp(turns=2.5, steps=60):
    """A spiral, which covers itself when it is seen from above."""
    angles = np.linspace(0, 2 * np.pi * turns, steps).repeat(2)
    radii = np.tile([0.5, 1], steps)
    firsts = 2 * np.arange(steps - 1)[:, None]
    faces = np.r_[firsts + np.array([0, 1, 3]), firsts + np.array([0, 3, 2])]
    return np.c_[radii * np.cos(angles), radii * np.sin(angles), 0.03 * angles], faces


@pytest.mark.parametrize("most_texels", [10**7, 20_000])
def test_no_two_faces_share_a_texel_and_the_atlas_keeps_its_limit(monkeypatch, most_texels):
    monkeypatch.setattr(atlas, "MAX_TEXELS", most_texels)
    vertices_m, faces = ramp()
    made = atlas.Atlas.of(atlas.Charts.of(vertices_m, faces, np.full(len(faces), 100.0)), 1)
    columns, rows = np.rint(made.corners.mean(axis=1)).astype(int).T
    assert np.array_equal(made.owners[rows, columns], np.arange(len(faces)))
    assert made.owners.size <= most_texels


def test_the_rasteriser_agrees_with_rays_also_where_faces_pass_behind_the_camera():
    corners_m, camera = np.random.default_rng(0).normal(0, 1, (30, 3, 3)) + np.array([0, 0, 1]), camera_at()
    triangles = Triangles.of(corners_m.reshape(-1, 3), np.arange(90).reshape(30, 3))
    shown = triangles.before(camera, np.inf)
    owners, inverse = rasterised(triangles.projected(camera, shown), camera.width, camera.height)
    shares = np.einsum("hwi,fij->hwfj", world_rays(camera), np.linalg.inv(corners_m))
    nearness = np.where((shares >= 0).all(axis=3), shares.sum(axis=3), 0)
    np.testing.assert_allclose(inverse, nearness.max(axis=2), rtol=1e-5)
    assert np.array_equal(shown[owners[owners >= 0]], nearness.argmax(axis=2)[owners >= 0])
