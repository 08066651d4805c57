"""Intrinsics, as many programs write them; and lenses that are wide."""

import json

import cv2
import numpy as np
import pytest
from layouts import data_sets
from layouts.common import as_units, save, save_text
from layouts.room import assert_same, room_frames

import depthcast as dc
from depthcast.captures.io.entries import entry_at
from depthcast.captures.io.lens_files import read_lens
from depthcast.captures.lens import Lens
from depthcast.geometry.camera import pixel_rays

K = [[50, 0, 30.2], [0, 51, 24.4], [0, 0, 1]]
FLAT, NAMED = np.ravel(K).tolist(), {"fx": 50, "fy": 51, "cx": 30.2, "cy": 24.4}
PLAIN, SIZED = Lens(50, 51, 30.2, 24.4), Lens(50, 51, 30.2, 24.4, (64, 48))
BENT = Lens(50, 51, 30.2, 24.4, (64, 48), distortion=(0.1, -0.2, 0, 0.01))
FISHEYE = Lens(50, 51, 30.2, 24.4, (64, 48), distortion=(0.1, -0.2, 0, 0.01), fisheye=True)
FILES = [
    ("txt", "cx=30.2\ncy = 24.4\nfx: 50  # pixels\nfy 51", PLAIN),
    ("txt", "Depth camera 2\nwidth=64, height=48, fx=50, fy=51, ppx=30.2, ppy=24.4", SIZED),
    ("txt", "K = [50 0 30.2; 0 51 24.4; 0 0 1]", PLAIN),
    ("txt", "# fx fy cx cy\n50 0 30.2 0\n0 51 24.4 0\n0 0 1 0", PLAIN),
    ("txt", "64 48 50 51 30.2 24.4", SIZED),
    ("csv", "name,value\nfx,50\nfy,51\ncx,30.2\ncy,24.4", PLAIN),
    ("csv", "w,h,fx [px],fy [px],cx [px],cy [px],k1,k2,p1,p2\n64,48,50,51,30.2,24.4,0.1,-0.2,0,0.01", BENT),
    ("ini", "[color]\nfx=9\nfy=9\ncx=9\ncy=9\n[depth]\nfx=50\nfy=51\ncx=30.2\ncy=24.4", PLAIN),
    ("json", K, PLAIN),
    ("json", np.ravel(K, order="F").tolist(), PLAIN),
    ("json", {"K": K, "width": 64, "height": 48, "D": [0.1, -0.2, 0, 0.01]}, BENT),
    ("json", {"Camera": {"Intrinsics": NAMED, "image": {"w": 64, "h": 48}}}, SIZED),
    ("json", {"color_intrinsics": dict.fromkeys(NAMED, 9), "depth_intrinsics": NAMED}, PLAIN),
    ("json", {"focal_length": [50, 51], "principal_point": [30.2, 24.4], "resolution": [64, 48]}, SIZED),
    (
        "yaml",
        f"image_width: 64\nimage_height: 48\ncamera_matrix:\n  rows: 3\n  data: {FLAT}\ndistortion_model: plumb_bob\n"
        "distortion_coefficients:\n  data: [0.1, -0.2, 0, 0.01]",
        BENT,
    ),
    ("yml", f"%YAML:1.0\n---\ncamera_matrix: !!opencv-matrix\n   dt: d\n   data: {FLAT}", PLAIN),
    ("yaml", "%YAML:1.0\nCamera.fx: 50\nCamera.fy: 51\nCamera.cx: 30.2\nCamera.cy: 24.4\nCamera.fps: 30", PLAIN),
    (
        "yaml",
        "cam0:\n  camera_model: pinhole\n  intrinsics: [50, 51, 30.2, 24.4]\n  distortion_model: equidistant\n"
        "  distortion_coeffs: [0.1, -0.2, 0, 0.01]\n  resolution: [64, 48]",
        FISHEYE,
    ),
]


def lens_in(folder, suffix, content):
    save_text(folder / f"lens.{suffix}", [content if isinstance(content, str) else json.dumps(content)])
    return read_lens(entry_at(folder / f"lens.{suffix}"))


@pytest.mark.parametrize(("suffix", "content", "wanted"), FILES)
def test_forms(suffix, content, wanted, tmp_path):
    lens = lens_in(tmp_path, suffix, content)
    assert (lens.K.tolist(), lens.size, lens.fisheye) == (K, wanted.size, wanted.fisheye)
    assert np.trim_zeros(list(lens.distortion), "b") == list(wanted.distortion)


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        ("txt", "fx=50,5\nfy=51\ncx=30\ncy=24", "'fx' is"),
        ("txt", "fx=50 fy=51 cx=30 cy=24\nfx=60 fy=61 cx=30 cy=24", "'fx' is"),
        ("json", {"fx": 50, "cx": 30, "cy": 24}, "no 'fy'"),
        ("json", {"left": NAMED, "right": NAMED | {"fx": 9}}, "2 cameras"),
        ("json", NAMED | {"distortion_model": "fov", "D": [0.9]}, "'fov'.* not supported"),
        ("yaml", "a: &a [1, 1]\nK: [*a, *a]", "aliases"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(suffix, content, message, tmp_path):
    with pytest.raises(dc.DepthcastError, match=message):
        lens_in(tmp_path, suffix, content)


@pytest.mark.parametrize(("scale", "unit"), [(4000, 0.00025), (0.00025, 0.00025), (0.1, 0.001)])
def test_a_depth_scale_beside_the_intrinsics(scale, unit, tmp_path):
    (data_sets.write_folder(room_frames(), tmp_path) / "intrinsics.txt").unlink()
    save_text(tmp_path / "camera_info.json", [json.dumps(NAMED | {"depth_scale": scale})])
    capture = dc.load(tmp_path)
    assert capture.conventions["depth_unit"] == unit and f"scale of {scale}" in capture.warnings[0]
    assert_same(dc.load(tmp_path, depth_unit="mm"), room_frames())


def test_a_file_of_intrinsics_for_each_frame(tmp_path):
    frames = room_frames(zoom=0.02)
    (data_sets.write_folder(frames, tmp_path) / "intrinsics.txt").unlink()
    for index, frame in enumerate(frames):
        save_text(tmp_path / f"intrinsics/{index}.json", [json.dumps(frame.camera.K.tolist())])
    assert_same(dc.load(tmp_path), frames)


def wall_through(folder, rays, fields):
    """A slanted wall through a lens. Returns the capture, and the rays at which it has depth."""
    x = rays.reshape(120, 160, 2)[..., 0]
    save(folder / "depth/0.png", as_units(np.where(np.isnan(x), 0, 2 / (1 + np.nan_to_num(x) / 8))))
    save_text(folder / "poses.txt", ["0 0 0 0 0 0 1"])
    save_text(folder / "intrinsics.json", [json.dumps({"fx": 78, "fy": 78, "cx": 79.5, "cy": 59.5} | fields)])
    capture = dc.load(folder)
    frame = capture[0]
    seen, found = frame.depth > 0, pixel_rays(frame.camera)
    assert np.abs(frame.depth * (1 + found[..., 0] / 8) / 2 - 1)[seen].max() < 0.02
    return capture, found[seen][:, :2]


def test_a_fisheye_of_118_degrees_keeps_its_whole_image(tmp_path):
    pixels = np.dstack(np.indices((120, 160))[::-1]).reshape(-1, 1, 2).astype(float)
    rays = cv2.fisheye.undistortPoints(pixels, Lens(78, 78, 79.5, 59.5).K, np.zeros(4))
    capture, found = wall_through(tmp_path, rays, {"model": "fisheye"})
    np.testing.assert_allclose(np.ptp(found, axis=0), np.ptp(rays[:, 0], axis=0), rtol=0.03)
    assert "100% of its image is kept" in capture.warnings[-1] and capture.photo_bytes(0) is None


def test_no_surface_appears_where_a_lens_model_folds_back(tmp_path):
    stored = (np.dstack(np.indices((120, 160))[::-1]) - (79.5, 59.5)) / 78
    true_radii, radius = np.linspace(0, 1.29, 500), np.linalg.norm(stored, axis=2, keepdims=True)
    rays = stored / radius * np.interp(radius, true_radii * (1 - 0.2 * true_radii**2), true_radii, right=np.nan)
    _, found = wall_through(tmp_path, rays, {"k1": -0.2})
    assert 1.15 < np.linalg.norm(found, axis=1).max() < 1.3
