"""The DepthSplat adapter, on a stand-in encoder."""

import hashlib
import os
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import depthcast as dc
from depthcast import DepthcastError
from depthcast.geometry.camera import project_points, resized_camera, world_points
from depthcast.geometry.view import view_of
from depthcast.methods.published import depthsplat, depthsplat_checkout, depthsplat_weights
from depthcast.scene.scene import gaussians_of
from depthcast.splat.gaussians import SH_C0
from depthcast.splat.ttt import train
from depthcast.support.torch_modes import changed
from depthcast.synthetic.capture import GeneratedCapture

torch = pytest.importorskip("torch")
stand_in = pytest.importorskip("depthsplat_stand_in")


@pytest.fixture
def installed(tmp_path, monkeypatch):
    return stand_in.install(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def frames():
    return GeneratedCapture(4, 3, (128, 64), sensor="exact")[:]


@pytest.fixture(scope="module")
def views(frames):
    return [replace(view, depth_m=view.depth_m * (np.arange(128) >= 9)) for view in map(view_of, frames)]


@pytest.mark.parametrize("shift_m", [0, 5e6])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_measured_pixels_lie_at_the_measured_depth_and_holes_at_the_predicted(installed, views, shift_m, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    shift, K = np.zeros((4, 4)), np.array([[90, 2, 40], [0, 100, 37], [0, 0, 1]])
    shift[:3, 3] = shift_m
    cameras = [replace(v.camera, K=K, world_from_camera=v.camera.world_from_camera + shift) for v in views]
    views = [replace(view, camera=camera) for view, camera in zip(views, cameras, strict=True)]
    gaussians, record = depthsplat.encode(views, device)

    depths_m = np.array([np.where(view.depth_m > 0, view.depth_m, stand_in.GUESS_M) for view in views])
    expected_m = [world_points(camera, depth_m) for camera, depth_m in zip(cameras, depths_m, strict=True)]
    np.testing.assert_allclose(gaussians.means_m, np.reshape(expected_m, (-1, 3)), rtol=0, atol=2e-5)
    # The measured depth reaches the other attributes too.
    np.testing.assert_allclose(np.exp(gaussians.log_scales.max(1)), (0.01 * depths_m.ravel()).clip(0, 0.1), rtol=1e-5)
    np.testing.assert_allclose(
        gaussians.sh[:, 0] * SH_C0 + 0.5, np.reshape([v.color for v in views], (-1, 3)), atol=1e-6
    )
    assert gaussians.sh.shape == (3 * 128 * 64, 9, 3)
    assert record["checkpoint_sha256"] == hashlib.sha256(installed.checkpoint.read_bytes()).hexdigest()
    assert record["commit"] == depthsplat_checkout.COMMIT and not record["released_weights"]


def test_other_sizes_are_resampled_and_colour_is_borrowed(installed, frames):
    views = [view_of(frames[0], (100, 50)), view_of(replace(frames[1], color=None), (40, 20))]
    gaussians, record = depthsplat.encode(views)
    assert record["size"] == [128, 64]
    for frame, means_m in zip(frames, gaussians.means_m.reshape(2, 64, 128, 3), strict=False):
        u, _, depth_m = project_points(frame.camera, means_m)
        assert np.abs(u - np.arange(128)).max() < 1e-3 and np.median(np.abs(depth_m / frame.depth - 1)) < 2e-3


def test_ttt_lowers_the_loss_from_its_gaussians(installed, frames, views):
    run = train(depthsplat.encode(views)[0], [view_of(frame, (64, 32)) for frame in frames], [4])
    assert run.failure is None and run.losses[-1] < run.losses[0]


@pytest.fixture(params=[False, True])
def new_tf32_switch(request):
    """Whether the caller has set TF32 in torch's newer way, after which the older switch cannot be read."""
    backends = torch.backends
    if not request.param:
        yield False
    elif not hasattr(backends.cudnn, "conv"):
        pytest.skip("needs torch 2.9")
    else:
        with (
            changed(backends.cudnn.conv, "fp32_precision", "ieee"),
            changed(backends.cuda.matmul, "fp32_precision", "tf32"),
        ):
            yield True


def test_it_repeats_and_leaves_the_process_as_it_was(installed, views, monkeypatch, new_tf32_switch):
    cudnn = torch.backends.cudnn
    for name in ("src", "dinov2", "torchvision"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))

    def state():
        modules = {
            name: each for name, each in sys.modules.items() if name.startswith(("src", "dinov2", "torchvision"))
        }
        owners = [cudnn, cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul] if hasattr(cudnn, "conv") else []
        tf32 = [owner.fp32_precision for owner in owners], new_tf32_switch or cudnn.allow_tf32
        return modules, tf32, list(sys.path), dict(os.environ), torch.hub.load, torch.get_rng_state().tolist()

    before = state()
    first, _ = depthsplat.encode(views)
    assert state() == before
    depthsplat.encode([replace(view, depth_m=np.ones_like(view.depth_m)) for view in views])
    torch.rand(3)
    again, _ = depthsplat.encode(views)
    for name, array in first.arrays().items():
        np.testing.assert_array_equal(array, again.arrays()[name])


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("DEPTHCAST_DEPTHSPLAT", "", "git clone .*cvg/depthsplat.*2dad25a"),
        ("DEPTHCAST_DEPTHSPLAT", ".", "has no src/model.*git clone"),
        ("DEPTHCAST_DINOV2", "", "git clone .*dinov2.*set DEPTHCAST_DINOV2"),
        ("DEPTHCAST_DEPTHSPLAT_CHECKPOINT", "absent.pth", "absent.pth, which is not a file. Download"),
        ("DEPTHCAST_DEPTHSPLAT_SHA256", "", "weights.pth has the SHA-256 .* does not start with f8ddd845"),
        ("DEPTHCAST_DEPTHSPLAT_SHA256", "0", "8 to 64 hex digits"),
    ],
)
def test_each_missing_piece_says_how_to_get_it(installed, views, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(DepthcastError, match=message):
        depthsplat.encode(views)


def test_a_missing_package_names_the_extra(installed, views, monkeypatch):
    monkeypatch.setattr(depthsplat_checkout, "_DEPENDENCIES", ("einops",))
    monkeypatch.setitem(sys.modules, "einops", None)
    with pytest.raises(DepthcastError, match=r"einops.*\[depthsplat\]"):
        depthsplat.encode(views)


def test_an_edited_checkout_is_refused_but_other_line_ends_are_not(installed, views):
    file = installed.folder / "depthsplat/src/dataset/types.py"
    file.write_bytes(b"SH_C0 = 0.28209479177387814\r\n")
    assert len(depthsplat.encode(views)[0])
    file.write_text("SH_C0 = 1\n")
    with pytest.raises(DepthcastError, match="not that of DepthSplat's commit 2dad25a"):
        depthsplat.encode(views)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"encoder.depth_predictor.guess_m": None}, r"1 missing \(such as depth_predictor.guess_m"),
        ({"encoder.extra": torch.ones(1)}, "1 unexpected"),
        ({"encoder.depth_predictor.pretrained.bias": torch.ones(3)}, "1 of another shape"),
        ({"encoder.depth_predictor.guess_m": torch.tensor(np.nan)}, "output cannot be used"),
        ({"note": SimpleNamespace()}, "not a checkpoint of plain tensors"),
    ],
)
def test_loading_is_strict(installed, views, change, message):
    installed.save({name: value for name, value in (stand_in.weights() | change).items() if value is not None})
    with pytest.raises(DepthcastError, match=message):
        depthsplat.encode(views)


def test_the_hub_is_asked_only_for_what_is_not_in_its_cache(installed, views, monkeypatch):
    asked = []

    def download(*names):
        asked.append(names)
        if len(asked) == 1:
            raise ConnectionError("no network")
        return str(installed.checkpoint)

    hub = SimpleNamespace(hf_hub_download=download, try_to_load_from_cache=lambda *names: None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    monkeypatch.delenv("DEPTHCAST_DEPTHSPLAT_CHECKPOINT")
    with pytest.raises(DepthcastError, match=r"no network.*set DEPTHCAST_DEPTHSPLAT_CHECKPOINT"):
        depthsplat.encode(views)
    assert len(depthsplat.encode(views)[0])
    hub.try_to_load_from_cache = lambda *names: "cached.pth"
    assert depthsplat_weights.find_checkpoint() == Path("cached.pth")
    assert asked == 2 * [("haofeixu/depthsplat", depthsplat_weights.RELEASED_FILE)]


def test_unsuitable_frames_are_refused_before_anything_loads(views, monkeypatch):
    large = replace(views[0], camera=resized_camera(views[0].camera, 4096, 2048))
    monkeypatch.setattr(depthsplat.psutil, "virtual_memory", lambda: SimpleNamespace(available=1e6))
    for frames, message in (
        (views[:1], "at least 2"),
        ([replace(view, color=None) for view in views], "needs colour"),
        ([large, large], "limit of 8,000,000 pixels"),
        (views, "GB is free"),
    ):
        with pytest.raises(DepthcastError, match=message):
            depthsplat.encode(frames)


def test_the_published_preset_runs_from_fit_to_a_saved_scene(installed, tmp_path):
    capture = GeneratedCapture(4, 3, (160, 120), sensor="exact")
    scene = dc.fit(capture[:2], "core-b", preset="published", steps=1)
    assert scene.info["models"]["depthsplat"]["size"] == [320, 256]
    assert gaussians_of(scene).sh.shape == (2 * 256 * 320, 9, 3)
    prediction = scene.predict(capture.camera(1))
    assert np.median(np.abs(prediction.depth / capture[1].depth - 1)) < 0.05

    scene.save(tmp_path / "room.depthcast")
    installed.checkpoint.unlink()  # a saved scene needs no encoder
    np.testing.assert_array_equal(
        dc.load_scene(tmp_path / "room.depthcast").predict(capture.camera(1)).depth, prediction.depth
    )
