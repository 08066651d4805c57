"""H-JEPA's network, predictions and file."""

import hashlib
import json
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import depthcast as dc
from depthcast import Camera, DepthcastError
from depthcast.geometry.camera import project_points, resized_camera, world_points
from depthcast.geometry.view import View, view_of
from depthcast.methods.published.jepa import cameras_of, images_of, load_jepa
from depthcast.synthetic.capture import GeneratedCapture

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
net = import_module("depthcast.methods.published.jepa_network")

TINY = Path(__file__).parents[1] / "fixtures" / "jepa_v1.safetensors"


@pytest.fixture(scope="module")
def views():
    views = [view_of(frame) for frame in GeneratedCapture(3, 7, (41, 30), pace=1.5)]
    holes = np.random.default_rng(0).random((30, 41)) < 0.1
    return [replace(view, depth_m=view.depth_m * ~holes) for view in views]


@pytest.fixture(scope="module")
def jepa():
    return load_jepa(TINY)


def as_sources(views):
    parts = [images_of(view, "cpu", 2) for view in views]
    color, depth_m, K, poses = (
        torch.cat(tensors, 1) for tensors in zip(*[(p.color, p.depth_m, *p.cameras[:2]) for p in parts], strict=True)
    )
    return net.Images(color, depth_m, net.Cameras(K, poses, *depth_m.shape[2:]))


def test_the_network_has_the_published_size():
    trained = sum(each.numel() for each in net.JepaNetwork().parameters() if each.requires_grad)
    assert round(trained / 1e6, 2) == 0.56


def test_warp_agrees_with_a_plain_z_buffer(jepa, views):
    skewed = views[6].camera.K + np.array([[0, 1.5, -6], [0, 2, 3], [0, 0, 0]])
    camera = replace(views[6].camera, K=skewed)
    with torch.no_grad():
        cloud = jepa.network.lift(as_sources(views[:3]))
        latents, hit, depth_m = (each[0].numpy() for each in net.warp(cloud, cameras_of(camera, "cpu", 1)))

    points = np.concatenate([world_points(v.camera, v.depth_m)[::2, ::2].reshape(-1, 3) for v in views[:3]])
    valid = np.concatenate([v.depth_m[::2, ::2].ravel() > 0 for v in views[:3]])
    nearest_m, expected = np.full(hit.shape, np.inf), np.zeros_like(latents)
    for index, (u, v, z) in enumerate(zip(*project_points(camera, points), strict=True)):
        row, column = round(v / 2), round(u / 2)
        if valid[index] and z > 0 and 0 <= row < 15 and 0 <= column < 21 and z < nearest_m[row, column]:
            nearest_m[row, column], expected[row, column] = z, cloud.latents[0, index].numpy()
    assert 0.2 < hit.mean() < 1
    np.testing.assert_array_equal(hit, np.isfinite(nearest_m))
    np.testing.assert_allclose(depth_m, np.where(hit, nearest_m, 0), rtol=1e-5)
    np.testing.assert_array_equal(latents, expected)


def test_the_loss_has_its_closed_form():
    spread = torch.tensor([[[-0.25, 3.0], [0.25, -3.0]]])  # standard deviations 0.25 and 3
    forecast = net.Forecast(None, torch.full((1, 2, 2), np.log(4.0)), None)
    loss = net.jepa_loss(net.Outcome(forecast, torch.full((1, 2, 2), 2.0), spread, None))
    assert loss.item() == pytest.approx(0.5 * 2 / 4 + 0.5 * np.log(4) + 0.75 / 2, abs=1e-5)


@pytest.mark.parametrize("autocast", [False, True])
def test_the_target_encoder_only_follows_the_online_one(views, autocast):
    network = load_jepa(TINY).network
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        outcome = network(as_sources(views[:6]), images_of(views[6], "cpu", 1))
    net.jepa_loss(outcome).backward()
    assert outcome.forecast.log_p.dtype == torch.float32
    assert all(each.grad is None for each in network.target_encoder.parameters())
    assert all(each.grad.isfinite().all() and each.grad.any() for each in network.encoder.parameters())

    slow, fast = network.target_encoder[-1].bias, network.encoder[-1].bias
    slow.data.fill_(1), fast.data.fill_(2)
    network.update_target()
    np.testing.assert_allclose(slow, 1.004, rtol=1e-6)


@pytest.mark.parametrize(("bias", "bound"), [(-100, -6), (100, 4)])
def test_log_p_is_clamped(views, bias, bound):
    jepa = load_jepa(TINY)
    jepa.network.head.bias.data[-1] = bias
    assert (jepa.log_p(views[:2], views[2].camera) == bound).all()


def test_prediction_from_a_camera_equals_the_forward_pass(jepa, views):
    with torch.no_grad():
        cells = jepa.network(as_sources(views[:6]), images_of(views[6], "cpu", 1)).forecast.log_p[0].numpy()
    log_p = jepa.log_p(views[:6], views[6].camera)
    assert log_p.dtype == np.float32 and np.ptp(log_p) > 0.05
    np.testing.assert_allclose(log_p, cells.repeat(2, 0).repeat(2, 1)[:30, :41], atol=1e-5)
    np.testing.assert_array_equal(log_p, load_jepa(TINY).log_p(views[:6], views[6].camera))


def test_log_p_does_not_depend_on_the_world_frame(jepa, views):
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = Rotation.from_rotvec([1, 2, 0.5]).as_matrix(), (4e5, 5e6, 100)
    moved = [replace(v, camera=replace(v.camera, world_from_camera=motion @ v.camera.world_from_camera)) for v in views]
    np.testing.assert_allclose(
        jepa.log_p(moved[5::-1], moved[6].camera), jepa.log_p(views[:6], views[6].camera), atol=1e-4
    )


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (33, 25), (1920, 1440), (8192, 1)])
def test_any_image_size_and_missing_data(jepa, views, size):
    odd = [
        view_of(GeneratedCapture(3, 1, (200, 150), pace=1.5)[0]),
        replace(views[1], color=None),
        replace(views[2], depth_m=np.zeros_like(views[2].depth_m)),
        View(resized_camera(views[3].camera, 1, 1), np.ones((1, 1), np.float32)),
    ]
    log_p = jepa.log_p(odd, resized_camera(views[6].camera, *size))
    assert log_p.shape == size[::-1] and np.isfinite(log_p).all()


def test_the_gate_drops_the_most_surprising_tenth_of_measured_pixels(jepa, views):
    masks, surprise = jepa.gate_masks(views), jepa.surprise(views)
    keep, ratio, measured = np.array(masks), np.array(surprise), np.array([view.depth_m > 0 for view in views])
    assert not measured.all() and keep[~measured].all()
    assert (~keep).sum() == measured.sum() // 10
    assert ratio[~keep].min() >= ratio[keep & measured].max()
    assert jepa.gate_masks(views[:1])[0].all()

    with torch.no_grad():
        outcome = jepa.network(as_sources(views[1:]), images_of(views[0], "cpu", 1))
    np.testing.assert_allclose(surprise[0][::2, ::2], (outcome.error / outcome.forecast.log_p.exp())[0], rtol=1e-4)


def test_the_callers_torch_settings_are_left_alone(views):
    def settings():
        cudnn = torch.backends.cudnn
        return torch.get_rng_state().tolist(), torch.get_num_threads(), cudnn.allow_tf32, cudnn.deterministic

    before = settings()
    load_jepa(TINY).log_p(views[:2], views[2].camera)
    assert settings() == before


def test_the_file_names_itself_and_its_venues(monkeypatch):
    monkeypatch.setenv("DEPTHCAST_JEPA", str(TINY))
    jepa = load_jepa()
    assert jepa.sha256 == hashlib.sha256(TINY.read_bytes()).hexdigest()
    assert jepa.venues == {"generated-1000000", "generated-1000001", "generated-1000002"}


def rewritten(change):
    with pytest.importorskip("safetensors").safe_open(TINY, "pt") as file:
        record = json.loads(file.metadata()["depthcast"])
    tensors = safetensors.load(TINY.read_bytes())
    change(tensors, record)
    return safetensors.save(tensors, {"depthcast": json.dumps(record)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "damaged"),
        (lambda: TINY.read_bytes()[:-9], "damaged"),
        (lambda: safetensors.save({"a": torch.ones(1)}), "damaged"),
        (lambda: rewritten(lambda tensors, record: record.update(version=2)), "Upgrade"),
        (lambda: rewritten(lambda tensors, record: record.update(version="1")), "damaged"),
        (lambda: rewritten(lambda tensors, record: record.update(version=1.5)), "damaged"),
        (lambda: rewritten(lambda tensors, record: record.update(width=10**9)), "damaged"),
        (lambda: rewritten(lambda tensors, record: record.pop("training_venues")), "damaged"),
        (lambda: rewritten(lambda tensors, record: tensors.pop("head.bias")), "damaged"),
        (lambda: rewritten(lambda tensors, record: tensors["head.bias"].fill_(np.nan)), "damaged"),
    ],
)
def test_bad_model_files_are_refused_by_name(tmp_path, content, message):
    (tmp_path / "bad.safetensors").write_bytes(content())
    with pytest.raises(DepthcastError, match=f"bad.safetensors.*{message}"):
        load_jepa(tmp_path / "bad.safetensors")


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_refused():
    with pytest.raises(DepthcastError, match="finds no GPU"):
        load_jepa(TINY, "cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_agrees_with_the_cpu(jepa, views):
    arguments = views[:6], views[6].camera
    np.testing.assert_allclose(load_jepa(TINY, "cuda").log_p(*arguments), jepa.log_p(*arguments), atol=1e-3)


def test_the_shipped_model_expects_more_error_where_nothing_was_seen(monkeypatch):
    monkeypatch.delenv("DEPTHCAST_JEPA", raising=False)
    jepa, capture = load_jepa(), GeneratedCapture(5, 6, (160, 128), sensor="exact", pace=0.5)
    assert all(int(venue.removeprefix("generated-")) >= 1_000_000 for venue in jepa.venues)
    seen = capture.camera(3)
    turned = seen.world_from_camera @ np.diag([-1, 1, -1, 1])
    away = Camera(K=seen.K, world_from_camera=turned, width=160, height=128)
    arrived = [view_of(frame) for frame in capture]
    assert jepa.log_p(arrived, away).mean() > jepa.log_p(arrived, seen).mean() + 0.5


def test_the_gate_changes_a_fit_and_is_recorded(jepa, monkeypatch):
    monkeypatch.setenv("DEPTHCAST_JEPA", str(TINY))
    capture = GeneratedCapture(3, 4, (32, 24))
    plain, gated = (dc.fit(capture[:3], "ttt", steps=3, gate=gate) for gate in (False, True))
    assert gated.info["models"]["jepa"]["sha256"] == jepa.sha256
    assert not np.array_equal(plain.predict(capture.camera(3)).depth, gated.predict(capture.camera(3)).depth)
