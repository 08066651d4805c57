"""Meshes as other programs open them."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from analytic import camera_at, frame_of, plane_depth, world_rays
from layouts.nerfstudio import write_nerfstudio
from ply_files import ply_vertices

import depthcast as dc
from depthcast.geometry.camera import resized_camera

UTM_M = np.array([448_000.0, 5_411_000, 35])
RED, BLUE = (200, 30, 30), (30, 30, 200)


def colors_at(points_m):
    return np.where(points_m[..., 1:2] < 0.3 * points_m[..., :1], RED, BLUE).astype(np.uint8)


def slope_frames(shift_m=0, **fields):
    """A slope in two colours."""
    frames = []
    for position in np.array([(0, 0, 0), (0.2, 0, 0)]):
        photo = resized_camera(camera := camera_at(position), 128, 96)
        color = colors_at(position + world_rays(photo) * plane_depth(photo)[..., None])
        frames.append(dc.Frame(camera=camera_at(position + shift_m), depth=plane_depth(camera), color=color, **fields))
    return frames


def saved(frames, folder):
    dc.fit(frames, "reproject").save(folder / "room.depthcast")
    return folder / "room.depthcast"


def assert_shows_the_slope(corners_m, corner_uv, image):
    """`corner_uv` counts from the image's top left corner."""
    shares = np.random.default_rng(0).dirichlet((1, 1, 1), (len(corners_m), 20))
    columns, rows = (shares @ corner_uv * image.shape[1::-1]).astype(int).reshape(-1, 2).T
    np.testing.assert_allclose(corners_m @ (0.5, 0.2, 1), 2, atol=0.01)
    errors = np.abs(image[rows, columns, :3].astype(int) - colors_at(shares @ corners_m).reshape(-1, 3))
    assert np.mean(errors.max(axis=1) < 20) > 0.9


@pytest.mark.parametrize("shift_m", [np.zeros(3), UTM_M], ids=["near", "far"])
@pytest.mark.parametrize("name", ["mesh.GLB", "my room.obj"])
def test_trimesh_opens_the_texture_in_the_captures_frame(cli, tmp_path, shift_m, name):
    assert cli("export", saved(slope_frames(shift_m, up=(0, 1, 0)), tmp_path), "--mesh", tmp_path / name).code == 0
    opened = trimesh.load(tmp_path / name, force="mesh", process=False)
    material = opened.visual.material
    image = np.asarray(material.image if name.endswith("obj") else material.baseColorTexture)
    assert_shows_the_slope(opened.triangles - shift_m, opened.visual.uv[opened.faces] * (1, -1) + (0, 1), image)


@pytest.mark.parametrize("name", ["mesh.glb", "mesh.obj"])
def test_open3d_opens_the_texture_of_a_capture(cli, tmp_path, name):
    open3d = pytest.importorskip("open3d")
    write_nerfstudio(slope_frames(), tmp_path / "scan")
    assert cli("export", tmp_path / "scan", "--mesh", tmp_path / name, "--poses", "stored").code == 0
    model = open3d.io.read_triangle_model(str(tmp_path / name))
    (part,) = model.meshes
    corners_m = np.asarray(part.mesh.vertices)[np.asarray(part.mesh.triangles)]
    if name.endswith("glb"):  # Open3D applies the turn that sets it upright
        (node,) = trimesh.load(tmp_path / name).graph.to_flattened().values()
        corners_m = corners_m @ np.array(node["transform"])[:3, :3]
    uv = np.asarray(part.mesh.triangle_uvs).reshape(-1, 3, 2) * (1, -1) + (0, 1)
    assert_shows_the_slope(corners_m, uv, np.asarray(model.materials[part.material_idx].albedo_img))


@pytest.mark.parametrize("shift_m", [np.zeros(3), UTM_M], ids=["near", "far"])
def test_a_ply_file_holds_the_scenes_mesh(cli, tmp_path, shift_m):
    path, file = saved(slope_frames(shift_m), tmp_path), tmp_path / "mesh.ply"
    assert "Up seems to be" in cli("export", path, "--mesh", file).out
    mesh, opened = dc.load_scene(path).mesh(), trimesh.load(file, process=False)
    np.testing.assert_allclose(opened.vertices, mesh.vertices, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(opened.faces, mesh.faces)
    np.testing.assert_allclose(opened.visual.vertex_colors[:, :3] / 255, mesh.colors, atol=0.003)
    np.testing.assert_array_equal(ply_vertices(file)["uncertainty"], mesh.uncertainty)


@pytest.mark.parametrize("up", [(0, 0, 1), (0, -1, 0), (0.6, 0, 0.8)])
def test_a_glb_file_stands_upright_by_its_node_and_others_when_asked(cli, tmp_path, up):
    path = saved(slope_frames(up=up), tmp_path)
    assert cli("export", path, "--mesh", tmp_path / "a.glb").code == 0
    opened = trimesh.load(tmp_path / "a.glb", process=False)
    (part,), turn = opened.geometry.values(), opened.graph["mesh"][0][:3, :3]
    np.testing.assert_allclose(turn @ up, (0, 1, 0), atol=1e-9)
    np.testing.assert_allclose(part.vertices @ (0.5, 0.2, 1), 2, atol=0.01)
    assert 0 < part.vertex_attributes["_UNCERTAINTY"].min() < 0.02

    assert cli("export", path, "--mesh", tmp_path / "a.ply", "--upright").code == 0
    recorded = (tmp_path / "a.ply").read_bytes().split(b"upright_from_world")[1].split()[:9]
    np.testing.assert_allclose(np.array(recorded, float).reshape(3, 3), turn, atol=1e-12)
    np.testing.assert_allclose(trimesh.load(tmp_path / "a.ply").vertices @ turn @ (0.5, 0.2, 1), 2, atol=0.01)


@pytest.mark.parametrize("name", ["mesh.glb", "mesh.obj"])
def test_with_no_photos_there_is_no_texture(cli, tmp_path, name):
    path = saved([replace(frame, color=None) for frame in slope_frames()], tmp_path)
    assert "texture" not in cli("export", path, "--mesh", tmp_path / name).out
    assert trimesh.load(tmp_path / name, force="mesh").area > 3
    assert sorted(tmp_path.iterdir()) == [tmp_path / name, path]


@pytest.mark.parametrize("photos", [True, False])
def test_khronos_validator_finds_no_fault(cli, tmp_path, photos):
    if not shutil.which("node") or subprocess.run(["node", "-e", "require('gltf-validator')"]).returncode:
        pytest.skip("needs `npm install gltf-validator`, on NODE_PATH")
    frames = [frame if photos else replace(frame, color=None) for frame in slope_frames(UTM_M, up=(0.6, 0, 0.8))]
    assert cli("export", saved(frames, tmp_path), "--mesh", tmp_path / "a.glb").code == 0
    script = "require('gltf-validator').validateBytes(fs.readFileSync(0)).then(r => console.log(JSON.stringify(r)))"
    run = subprocess.run(["node", "-e", script], input=(tmp_path / "a.glb").read_bytes(), capture_output=True)
    issues = json.loads(run.stdout)["issues"]
    assert issues["numErrors"] == issues["numWarnings"] == 0, issues


def test_faces_and_crop_shape_the_file(cli, tmp_path):
    rough = frame_of(
        camera_at(size=(128, 96)), lambda camera: 2 + 0.1 * np.sin(30 * world_rays(camera)[..., :2]).sum(2)
    )
    path, file = saved([rough], tmp_path), tmp_path / "a.obj"
    assert cli("export", path, "--mesh", file, "--faces", 120, "--crop", "0.8,-9,0, -0.5,9,9").code == 0
    opened = trimesh.load(file, process=False)
    assert 110 < len(opened.faces) <= 120
    np.testing.assert_allclose(opened.bounds[:, 0], (-0.45, 0.75), atol=0.05)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--faces", "3"], "100 or more"),
        (["--crop", "1,2,3"], "not a box"),
        (["--crop", "0,0,0,1,1,nan"], "not a box"),
        (["--crop", "7,7,7,8,8,8"], "no surface lies inside --crop"),
    ],
)
def test_a_bad_flag_is_explained(cli, tmp_path, flags, complaint):
    path = saved(slope_frames(), tmp_path)
    assert complaint in cli("export", path, "--mesh", tmp_path / "a.glb", *flags).err
    assert list(tmp_path.iterdir()) == [path]


def test_a_mesh_that_cannot_be_written_leaves_everything_as_it_was(cli, tmp_path):
    path = saved([dc.Frame(camera=camera_at(), depth=np.eye(48, 64) * 2)], tmp_path)
    assert "too little surface" in cli("export", path, "--mesh", tmp_path / "a.obj").err
    (theirs := tmp_path / "a.mtl").write_text("theirs")
    assert "a.mtl already exists" in cli("export", path, "--mesh", tmp_path / "a.obj").err
    assert sorted(tmp_path.iterdir()) == [theirs, path]
