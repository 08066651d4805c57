from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit

from depthcast import DepthcastError
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.ply import read_ply, write_ply

FAR_FIXTURE = Path(__file__).parents[1] / "fixtures" / "far-v1.ply"


def some_gaussians(count=5, degree=0):
    rng = np.random.default_rng(0)
    quats = rng.normal(size=(count, 4))
    return Gaussians(
        means_m=rng.normal(size=(count, 3)).astype(np.float32).astype(np.float64),
        quats_wxyz=(quats / np.linalg.norm(quats, axis=1, keepdims=True)).astype(np.float32),
        log_scales=rng.normal(-4, 1, (count, 3)).astype(np.float32),
        opacity_logits=rng.normal(size=count).astype(np.float32),
        sh=rng.normal(size=(count, (degree + 1) ** 2, 3)).astype(np.float32),
    )


def stored_rows(path):
    """The file's header and floats, read without the code under test."""
    header, _, body = path.read_bytes().partition(b"end_header\n")
    names = [line.split()[2] for line in header.decode().splitlines() if line.startswith("property float ")]
    return header.decode(), np.frombuffer(body, [(name, "<f4") for name in names])


def assert_same(found, expected):
    for name, values in expected.arrays().items():
        np.testing.assert_array_equal(found.arrays()[name], values, strict=True)


def test_sigma_and_opacity_are_stored_before_activation(tmp_path):
    gaussians = replace(
        some_gaussians(2),
        log_scales=np.full((2, 3), np.log(0.01), np.float32),
        opacity_logits=logit(np.float32([0.5, 1])),
    )
    write_ply(tmp_path / "a.ply", gaussians)
    _, rows = stored_rows(tmp_path / "a.ply")
    assert rows["scale_0"] == pytest.approx(-4.605, abs=1e-3)
    assert rows["opacity"][0] == 0
    assert np.isfinite(rows["opacity"][1]) and expit(rows["opacity"][1]) > 0.999999


def test_the_layout_is_the_standard_one(tmp_path):
    gaussians = some_gaussians(degree=3)
    write_ply(tmp_path / "a.ply", gaussians)
    header, rows = stored_rows(tmp_path / "a.ply")
    assert header.startswith("ply\nformat binary_little_endian 1.0\nelement vertex 5\n")
    rest = " ".join(f"f_rest_{index}" for index in range(45))
    assert " ".join(rows.dtype.names) == (
        f"x y z nx ny nz f_dc_0 f_dc_1 f_dc_2 {rest} opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"
    )
    assert rows.itemsize == 248
    np.testing.assert_array_equal(rows["f_rest_17"], gaussians.sh[:, 3, 1])  # channel-major
    np.testing.assert_array_equal(rows["rot_0"], gaussians.quats_wxyz[:, 0])


@pytest.mark.parametrize("count", [0, 5])
@pytest.mark.parametrize("degree", range(4))
def test_round_trip_is_exact(tmp_path, degree, count):
    write_ply(tmp_path / "a.ply", some_gaussians(count, degree))
    assert_same(read_ply(tmp_path / "a.ply"), some_gaussians(count, degree))


def test_a_scene_at_utm_coordinates_keeps_its_detail(tmp_path):
    far = replace(some_gaussians(), means_m=some_gaussians().means_m + np.array([448_000, 5_411_000, 35]))
    write_ply(tmp_path / "a.ply", far)
    assert np.abs(stored_rows(tmp_path / "a.ply")[1]["y"]).max() < 10
    for path in (tmp_path / "a.ply", FAR_FIXTURE):
        np.testing.assert_allclose(read_ply(path).means_m, far.means_m, rtol=0, atol=1e-6)


def test_zero_scales_opacities_and_quaternions_become_finite(tmp_path):
    gaussians = some_gaussians()
    gaussians.log_scales[0], gaussians.opacity_logits[1], gaussians.quats_wxyz[2] = -np.inf, -np.inf, 0
    gaussians.quats_wxyz[3] = (0, 1e-30, 0, 0)
    write_ply(tmp_path / "a.ply", gaussians)
    found = read_ply(tmp_path / "a.ply")
    assert found.is_finite()
    assert np.exp(found.log_scales[0]).max() < 1e-9 and expit(found.opacity_logits[1]) < 1e-6
    assert found.quats_wxyz[2:4].tolist() == [[1, 0, 0, 0], [0, 1, 0, 0]]


@pytest.mark.parametrize("style", ["ascii", "binary_big_endian"])
def test_other_writers_files_are_read_by_name(tmp_path, style):
    write_ply(tmp_path / "ours.ply", some_gaussians(degree=2))
    _, rows = stored_rows(tmp_path / "ours.ply")
    names = sorted(name for name in rows.dtype.names if name[0] != "n")  # f_rest_10 before f_rest_2; no normals
    table = np.column_stack([rows[name] for name in names]).astype(">f8")
    header = ["ply", f"format {style} 1.0", "comment café", "obj_info x", "element version 1", "property uint8 major"]
    header += ["element vertex 5", *(f"property float64 {name}" for name in names)]
    header += ["element face 0", "property list uchar int vertex_indices", "end_header", ""]
    text = "\r\n".join(["7", *(" ".join(map(repr, row)) for row in table.tolist())])
    body = text.encode() if style == "ascii" else b"\7" + table.tobytes()
    (tmp_path / "theirs.ply").write_bytes("\r\n".join(header).encode("latin-1") + body)
    assert_same(read_ply(tmp_path / "theirs.ply"), some_gaussians(degree=2))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-9], "truncated"),
        (lambda data: b"", "not a PLY file"),
        (lambda data: data.replace(b"vertex 5", b"vertex 99999999999"), "past the limit"),
        (lambda data: data.replace(b"opacity", b"quality"), "lack opacity"),
        (lambda data: data.replace(b"depthcast 1", b"depthcast 3"), "Upgrade depthcast"),
        (lambda data: data[:-4] + np.float32("nan").tobytes(), "not finite at Gaussian 4"),
    ],
)
def test_bad_files_are_refused_by_name(tmp_path, damage, message):
    (tmp_path / "bad.ply").write_bytes(damage(FAR_FIXTURE.read_bytes()))
    with pytest.raises(DepthcastError, match=rf"bad\.ply.*{message}"):
        read_ply(tmp_path / "bad.ply")


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 800), st.integers(0, 8), st.binary(max_size=4))
def test_any_damage_ends_in_gaussians_or_a_clear_error(tmp_path_factory, start, length, patch):
    data, path = FAR_FIXTURE.read_bytes(), tmp_path_factory.mktemp("ply") / "a.ply"
    path.write_bytes(data[:start] + patch + data[start + length :])
    try:
        assert read_ply(path).is_finite()
    except DepthcastError as error:
        assert "a.ply" in str(error)


def test_nothing_is_overwritten_unasked(tmp_path):
    write_ply(tmp_path / "a.ply", some_gaussians(2))
    with pytest.raises(DepthcastError, match="already exists"):
        write_ply(tmp_path / "a.ply", some_gaussians(3))
    assert len(read_ply(tmp_path / "a.ply")) == 2
    write_ply(tmp_path / "a.ply", some_gaussians(3), overwrite=True)
    assert len(read_ply(tmp_path / "a.ply")) == 3
