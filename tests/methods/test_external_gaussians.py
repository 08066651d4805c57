"""Gaussians from other encoders."""

import io
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import expit

import depthcast as dc
from depthcast import Camera, DepthcastError
from depthcast.geometry.camera import world_points
from depthcast.methods.published import external
from depthcast.methods.published.external import as_gaussians
from depthcast.splat.devices import make_renderer
from depthcast.splat.gaussians import SH_C0
from depthcast.splat.ply import write_ply


def covariances_of(rotations, scales_m):
    return (rotations * np.square(scales_m)[:, None]) @ rotations.transpose(0, 2, 1)


def rebuilt_covariances(gaussians):
    rotations = Rotation.from_quat(np.roll(gaussians.quats_wxyz, -1, axis=1)).as_matrix()
    return covariances_of(rotations, np.exp(gaussians.log_scales.astype(np.float64)))


def fields(count=20, terms=9):
    rng = np.random.default_rng(0)
    rotations = Rotation.from_quat(rng.normal(size=(count, 4))).as_matrix()
    return {
        "means": rng.normal(size=(count, 3)),
        "covariances": covariances_of(rotations, rng.uniform(0.01, 0.1, (count, 3))),
        "harmonics": rng.normal(size=(count, 3, terms)),
        "opacities": rng.random(count),
    }


def assert_same(a, b):
    for name, array in a.arrays().items():
        np.testing.assert_allclose(array, b.arrays()[name], atol=1e-6)


@pytest.mark.parametrize("terms", [1, 4, 9, 16])
def test_every_field_survives(terms, monkeypatch):
    monkeypatch.setattr(external, "_CHUNK", 7)
    given = fields(terms=terms)
    gaussians = as_gaussians(given)
    np.testing.assert_array_equal(gaussians.means_m, given["means"])
    np.testing.assert_allclose(rebuilt_covariances(gaussians), given["covariances"], atol=1e-8)
    np.testing.assert_allclose(gaussians.sh[:, -1, 1], given["harmonics"][:, 1, -1], rtol=1e-6)
    np.testing.assert_allclose(expit(gaussians.opacity_logits), given["opacities"], rtol=1e-5)


def test_a_slanted_gaussian_renders_as_its_formula_says():
    covariance = np.array([[0.02, 0.012, 0], [0.012, 0.01, 0], [0, 0, 0.003]])
    color = np.array([0.9, 0.5, 0.1])
    given = {"means": [[0, 0, 2]], "covariances": [covariance], "opacities": [0.8]}
    gaussians = as_gaussians(given | {"harmonics": ((color - 0.5) / SH_C0).reshape(1, 3, 1)})
    camera = Camera(K=[[60, 0, 16], [0, 60, 16], [0, 0, 1]], world_from_camera=np.eye(4), width=33, height=33)
    rendering = make_renderer(gaussians).render(camera)

    offsets_px = np.stack(np.meshgrid(np.arange(-16, 17), np.arange(-16, 17)), -1)
    conic = np.linalg.inv(30**2 * covariance[:2, :2] + 0.3 * np.eye(2))
    alpha = 0.8 * np.exp(-0.5 * np.einsum("yxi,ij,yxj->yx", offsets_px, conic, offsets_px))
    np.testing.assert_allclose(rendering.color, alpha[..., None] * color, atol=0.01)


def test_degenerate_gaussians_stay_finite():
    scales_m = np.array([[0, 0, 0], [1, 1, 0], [1, 0, 0], [1, 1, 1], [1, 1, 1e-10], [1e-20, 0, 0], [1e9, 1, 1]]) / 10
    covariances = covariances_of(Rotation.random(7, 0).as_matrix(), scales_m).astype(np.float32)
    gaussians = as_gaussians(fields(7) | {"covariances": covariances, "opacities": np.array([0, 1, 0, 1, 0, 1, 1])})
    assert gaussians.is_finite()
    np.testing.assert_allclose(np.linalg.norm(gaussians.quats_wxyz, axis=1), 1, rtol=1e-6)
    error = np.abs(rebuilt_covariances(gaussians) - covariances).max(axis=(1, 2))
    assert (error <= 1e-5 * np.abs(covariances).max(axis=(1, 2)) + 1e-19).all()


@pytest.mark.parametrize("count", [1, 3, 20])
def test_every_container_and_layout_gives_the_same(tmp_path, count):
    given = fields(count)
    expected = as_gaussians(given)
    np.savez_compressed(tmp_path / "g.npz", **given, unrelated=np.arange(3))
    write_ply(tmp_path / "g.ply", expected)
    for source in (
        SimpleNamespace(**{name: array[None] for name, array in given.items()}),
        given | {"harmonics": given["harmonics"].transpose(0, 2, 1), "opacities": given["opacities"][:, None]},
        tmp_path / "g.npz",
        str(tmp_path / "g.ply"),
    ):
        assert_same(as_gaussians(source), expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float16", 2e-5), ("bfloat16", 1e-4)])
def test_torch_tensors(dtype, tolerance):
    torch = pytest.importorskip("torch")
    given = fields()
    tensors = {name: torch.tensor(array, requires_grad=True).to(getattr(torch, dtype)) for name, array in given.items()}
    np.testing.assert_allclose(rebuilt_covariances(as_gaussians(tensors)), given["covariances"], atol=tolerance)


def test_importing_the_models_imports_no_torch():
    modules = ", ".join(f"depthcast.methods.published.{name}" for name in ("external", "depthsplat", "jepa"))
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"opacities": None}, r"lacks opacities \(N,\)"),
        ({"means": "text"}, "means is not an array of real numbers"),
        ({"means": np.zeros((2, 20, 3))}, "a batch of 2"),
        ({"means": np.zeros((0, 3))}, "no Gaussians"),
        ({"means": np.broadcast_to(0.0, (10**9, 3))}, "past the limit"),
        ({"means": np.full((20, 3), np.nan)}, "means is not finite at Gaussian 0"),
        ({"harmonics": np.full((20, 3, 1), 1e300)}, "harmonics is not finite"),
        ({"harmonics": np.zeros((20, 3))}, r"harmonics has the shape \(20, 3\)"),
        ({"harmonics": np.zeros((20, 3, 25))}, "Keep the first 1, 4, 9 or 16"),
        ({"covariances": np.zeros((19, 3, 3))}, "with N = 20"),
        ({"covariances": -fields()["covariances"]}, "positive semi-definite"),
        ({"covariances": np.linalg.cholesky(fields()["covariances"])}, "not symmetric"),
        ({"opacities": np.linspace(-3, 3, 20)}, "apply the sigmoid"),
    ],
)
def test_bad_fields_are_refused(change, message):
    with pytest.raises(DepthcastError, match=message):
        as_gaussians(fields() | change)


def test_bad_files_are_refused_by_name(tmp_path):
    np.savez(tmp_path / "objects.npz", **fields() | {"means": np.array([{}])})
    np.savez(tmp_path / "partial.npz", means=np.zeros((1, 3)))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "objects.npz").read_bytes()[:500])
    for name, count in (("huge", 10**12), ("short", 10**7)):
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (count, 3)})
        with zipfile.ZipFile(tmp_path / f"{name}.npz", "w") as archive:
            archive.writestr("means.npy", header.getvalue())
    for name, message in {
        "objects.npz": "not an array of real numbers",
        "partial.npz": "lacks covariances",
        "cut.npz": "damaged",
        "huge.npz": "past the limit",
        "short.npz": "shorter than its header",
        "absent.npz": "cannot be read",
        "model.pt": "not a .npz or .ply",
    }.items():
        with pytest.raises(DepthcastError, match=f"{name}.*{message}"):
            as_gaussians(tmp_path / name)


def test_ttt_moves_supplied_gaussians_to_the_measured_wall():
    camera = Camera(K=[[20, 0, 7.5], [0, 20, 5.5], [0, 0, 1]], world_from_camera=np.eye(4), width=16, height=12)
    frame = dc.Frame(camera=camera, depth=np.full((12, 16), 2.0), color=np.full((12, 16, 3), 0.5))
    too_near = {
        "means": world_points(camera, np.full((12, 16), 1.98)).reshape(-1, 3),
        "covariances": np.tile(0.05**2 * np.eye(3), (192, 1, 1)),
        "harmonics": np.zeros((192, 3, 9)),
        "opacities": np.full(192, 0.9),
    }
    before, after = (dc.fit([frame], method, gaussians=too_near).predict(camera).depth for method in ("cache", "ttt"))
    np.testing.assert_allclose(before, 1.98, rtol=1e-5)
    assert np.abs(after - 2).mean() < 0.01
