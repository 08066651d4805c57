"""SPZ files against a reader that we did not write, and turned splats against the reference."""

import gzip
import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import expit

from depthcast.export.splats import write_splats
from depthcast.geometry.rigid import pose_of
from depthcast.splat import reference
from depthcast.splat.awkward import awkward_scene, relative_error
from depthcast.splat.gaussians import spatial_order
from depthcast.splat.ply import read_ply, write_ply
from depthcast.splat.spz import read_spz, write_spz
from depthcast.splat.turning import turned
from depthcast.support.errors import InputError, LimitError


def some(degree, count=200):
    gaussians = awkward_scene(degree, count, degree)[0]
    return replace(gaussians, sh=np.clip(gaussians.sh, -0.9, 0.9)).subset(spatial_order(gaussians.means_m))


def covariances(gaussians):
    axes = Rotation.from_quat(gaussians.quats_wxyz[:, [1, 2, 3, 0]]).as_matrix() * np.exp(gaussians.log_scales)[:, None]
    return axes @ axes.transpose(0, 2, 1)


@pytest.mark.parametrize("degree", range(4))
def test_a_file_holds_its_gaussians_within_the_rounding(tmp_path, degree):
    write_spz(tmp_path / "a.spz", given := some(degree))
    found = read_spz(tmp_path / "a.spz")
    assert np.quantile(np.abs(found.means_m - given.means_m).T / np.exp(np.median(given.log_scales, 1)), 0.99) < 0.16
    assert max(map(relative_error, covariances(found), covariances(given))) < 0.35
    np.testing.assert_allclose(expit(found.opacity_logits), expit(given.opacity_logits), atol=0.034)
    np.testing.assert_allclose(found.sh, given.sh, atol=0.016)


@pytest.mark.skipif(not find_spec("gsply"), reason="no gsply")
def test_another_reader_finds_the_same(tmp_path):
    write_spz(tmp_path / "a.spz", some(1))
    names = "means", "scales", "quats", "opacities", "sh0", "shN"
    code = (
        f"import gsply, numpy; g = gsply.read_spz('a.spz'); numpy.savez('b', **{{n: getattr(g, n) for n in {names}}})"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)
    ours, theirs = read_spz(tmp_path / "a.spz"), SimpleNamespace(**np.load(tmp_path / "b.npz"))
    np.testing.assert_array_equal(theirs.means, ours.means_m)
    np.testing.assert_array_equal(theirs.scales, ours.log_scales)
    np.testing.assert_allclose(theirs.quats, ours.quats_wxyz, atol=1e-5)
    np.testing.assert_allclose(expit(theirs.opacities), expit(ours.opacity_logits), atol=1e-4)
    np.testing.assert_allclose(np.concatenate([theirs.sh0[:, None], theirs.shN], 1), ours.sh, atol=1e-5)


def test_damaged_files_are_refused(tmp_path):
    write_spz(path := tmp_path / "a.spz", some(0))
    packed, plain = path.read_bytes(), gzip.decompress(path.read_bytes())
    for data in (b"", b"NGSP" + bytes(40), packed[:-40], packed[:-6] + bytes(6), gzip.compress(plain[:-1])):
        path.write_bytes(data)
        with pytest.raises(InputError, match=r"a\.spz cannot be read"):
            read_spz(path)
    path.write_bytes(gzip.compress(plain[:8] + b"\xff\xff\xff\x7f" + plain[12:]))
    with pytest.raises(LimitError):
        read_spz(path)


def test_a_turned_splat_looks_the_same_from_a_turned_camera():
    (gaussians, (view, *_)), turn = awkward_scene(0, 30, 3), Rotation.from_rotvec([1, -2, 0.5]).as_matrix()
    camera = replace(view.camera, world_from_camera=pose_of(turn) @ view.camera.world_from_camera)
    actual, expected = reference.render(turned(gaussians, turn), camera), reference.render(gaussians, view.camera)
    assert relative_error(actual.color, expected.color) < 1e-5


@pytest.mark.parametrize("up", [(0, 0, 1), (0, 1, 0), (0, -1, 0), (0.6, 0, -0.8)])
def test_upright_files_have_their_viewers_up_and_a_ply_file_turns_back(tmp_path, up):
    from ply_files import ply_vertices

    given = some(2, 1)
    given.means_m[:] = np.multiply(up, 2)
    for name in ("a.ply", "a.spz"):
        assert write_splats(tmp_path / name, given, up=np.array(up, float)) == []
    assert ply_vertices(tmp_path / "a.ply")["y"] == pytest.approx(-2)
    assert read_spz(tmp_path / "a.spz").means_m[0, 1] == pytest.approx(2)
    for name, values in read_ply(tmp_path / "a.ply").arrays().items():
        np.testing.assert_allclose(np.abs(values), np.abs(getattr(given, name)), atol=1e-5)


def test_a_turn_that_is_no_rotation_is_refused(tmp_path):
    write_ply(path := tmp_path / "a.ply", some(0), upright_from_world=np.eye(3))
    path.write_bytes(path.read_bytes().replace(b"world 1.0", b"world 2.0"))
    with pytest.raises(InputError, match="no rotation"):
        read_ply(path)
