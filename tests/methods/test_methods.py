"""The exact methods, through the public interface."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from analytic import absrel, camera_at, card_depth, frame_of, plane_depth, world_rays
from scipy.spatial.transform import Rotation

import depthcast as dc
from depthcast.geometry.view import view_of
from depthcast.scene.scene import gaussians_of
from depthcast.splat.lift import lift
from depthcast.splat.ttt import train
from depthcast.synthetic.capture import GeneratedCapture

METHODS = ["reproject", "cache", "ttt", "core-b", "auto"]


@pytest.fixture(scope="module")
def room():
    return GeneratedCapture(3, 8, (48, 36), layout="room", sensor="exact", pace=1)


def test_r7_keeps_the_least_ray_distance_of_each_rounded_pixel(room):
    query, frames = room.camera(6), room[:3]
    nearest = {}
    for frame in frames:
        points = frame.camera.world_from_camera[:3, 3] + world_rays(frame.camera) * frame.depth[..., None]
        for point in points[frame.depth > 0]:
            local = (np.linalg.inv(query.world_from_camera) @ [*point, 1])[:3]
            u, v, _ = query.K @ local / local[2]
            if local[2] > 0 and 0 <= u <= query.width - 1 and 0 <= v <= query.height - 1:
                pixel = round(v), round(u)
                nearest[pixel] = min(nearest.get(pixel, np.inf), np.linalg.norm(local))
    prediction = dc.fit(frames, "reproject", near_px=2).predict(query)
    assert set(map(tuple, np.argwhere(prediction.observed))) == set(nearest)
    distance = prediction.depth * np.linalg.norm(world_rays(query), axis=-1)
    np.testing.assert_allclose([distance[pixel] for pixel in nearest], list(nearest.values()), rtol=1e-6)
    gaps = np.linalg.norm(np.indices(distance.shape).reshape(2, -1).T[:, None] - np.array(list(nearest)), axis=-1)
    assert np.array_equal(prediction.layers["NEAR7"].ravel(), gaps.min(1) <= 2)


def test_core_b_is_the_geometric_mean_and_uncovered_pixels_keep_r7(room):
    core_b, ttt = (dc.fit(room[:3], method, steps=5).predict(room.camera(7)) for method in ("core-b", "ttt"))
    layers, covered = core_b.layers, core_b.layers["alpha"] >= 0.5
    assert covered.any() and not covered.all()
    assert np.array_equal(ttt.depth, layers["F7"])
    assert np.array_equal(layers["F7"][~covered], layers["R7"][~covered])
    np.testing.assert_allclose(core_b.depth, np.sqrt(layers["R7"] * layers["F7"]), rtol=1e-6)
    assert np.array_equal(core_b.observed, layers["hit"] | covered)
    assert core_b.uncertainty is None
    with pytest.raises(dc.DepthcastError, match="no uncertainty"):
        core_b.interval(0.9)


def test_the_actions_are_states_of_one_run_that_lowers_the_loss(room):
    views = [view_of(frame) for frame in room[:3]]
    start = lift(views, sh_degree=1)
    run = train(start, views)
    assert run.states[0] is start and len(run.losses) == 100 and run.losses[-1] < 0.6 * run.losses[0]
    assert np.array_equal(run.states[10].means_m, train(start, views, [10]).states[10].means_m)
    for name in ("means_m", "log_scales", "opacity_logits"):
        assert not np.array_equal(getattr(run.states[100], name), getattr(start, name))
    assert (run.states[100].sh != start.sh).any(axis=(0, 2)).all()
    assert {"ttt_steps_1_to_10_s", "ttt_steps_from_11_s"} <= run.costs.keys()


def test_a_loss_that_is_not_finite_falls_back_to_the_starting_state(room):
    views = [view_of(frame) for frame in room[:2]]
    start = lift(views)
    run = train(start, [views[0], replace(views[1], color=views[1].color * np.nan)])
    assert "not finite" in run.failure and all(state is start for state in run.states.values())


def test_training_helps_at_an_unseen_camera(room):
    errors = {m: absrel(dc.fit(room[:7:2], m).predict(room.camera(3)).depth, room[3].depth) for m in ("cache", "ttt")}
    assert errors["ttt"] < 0.8 * errors["cache"]


@pytest.mark.parametrize("lift_scale", [1, 2])
def test_the_lift_puts_one_disc_on_the_surface_for_each_valid_pixel(lift_scale):
    camera = camera_at((0.3, 0, 0), (0.1, -0.2, 0.4), principal=0.3)
    depth = plane_depth(camera)
    depth[10:20, 5:9] = 0
    gaussians = gaussians_of(
        dc.fit([dc.Frame(camera=camera, depth=depth)], "cache", lift_scale=lift_scale, sh_degree=2)
    )
    normal = np.array([0.5, 0.2, 1])
    assert gaussians.sh.shape == (lift_scale**2 * (64 * 48 - 40), 9, 3)
    assert np.median(np.abs(gaussians.means_m @ normal - 2)) < 1e-6
    axes = Rotation.from_quat(gaussians.quats_wxyz[:, [1, 2, 3, 0]]).as_matrix()
    thinnest = axes[np.arange(len(axes)), :, gaussians.log_scales.argmin(1)]
    assert np.median(np.abs(thinnest @ normal)) == pytest.approx(np.linalg.norm(normal), rel=1e-4)


@pytest.mark.parametrize("zoom", [1, 2])
@pytest.mark.parametrize("method", ["reproject", "ttt", "core-b", "auto"])
def test_an_off_centre_slanted_plane_has_no_half_pixel_shift(method, zoom):
    source = camera_at(size=(128, 96), principal=0.3)
    query = camera_at((0, 0, -0.1), size=(128 * zoom, 96 * zoom), principal=0.3)
    biases = []
    for normal in ((0.4, 0, 1), (-0.4, 0, 1)):
        frame = dc.Frame(camera=source, depth=plane_depth(source, normal))
        error = (dc.fit([frame], method, steps=10).predict(query).depth / plane_depth(query, normal) - 1)[8:-8, 8:-8]
        assert np.abs(error).mean() < (0.001 if method == "auto" else 0.004)
        biases.append(error.mean())
    # A shift changes sign with the slope, and a method's own bias does not.
    half_pixel = np.abs(np.diff(np.log(frame.depth), axis=1)).mean() / 2
    assert abs(biases[0] - biases[1]) / 2 < 0.4 * half_pixel


@pytest.mark.parametrize("method", METHODS)
def test_a_query_that_faces_away_runs_and_observes_nothing(method):
    query = camera_at(rotvec=(0, np.pi, 0))
    prediction = dc.fit([frame_of(camera_at(), card_depth)], method, steps=2).predict(query)
    assert not prediction.observed.any()
    assert prediction.depth.dtype == prediction.color.dtype == np.float32
    assert np.isfinite(prediction.depth).all() and prediction.depth.min() > 0
    if method == "auto":
        assert prediction.uncertainty.min() > 0.1
    else:
        np.testing.assert_allclose(prediction.depth * np.linalg.norm(world_rays(query), axis=-1), 2.3736329, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_the_worlds_origin_and_axes_do_not_matter(method, room):
    moved_from_world = camera_at((4.1e5, -5.3e6, 300), (1, 2, 0.5)).world_from_camera

    def moved(camera):
        return replace(camera, world_from_camera=moved_from_world @ camera.world_from_camera)

    here = dc.fit(room[:3], method, steps=3).predict(room.camera(4))
    there = dc.fit([replace(f, camera=moved(f.camera)) for f in room[:3]], method, steps=3).predict(
        moved(room.camera(4))
    )
    assert absrel(there.depth, here.depth) < 1e-3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [(1, 1), (7, 2), (3, 41)])
def test_odd_sizes_and_frames_with_parts_missing(method, size):
    cameras = [camera_at((0.01 * n, 0, 0), size=size, focal=40) for n in range(3)]
    frames = [
        dc.Frame(camera=cameras[0], depth=plane_depth(cameras[0])),
        dc.Frame(camera=cameras[1]),
        frame_of(cameras[2]),
    ]
    prediction = dc.fit(frames, method, steps=2).predict(cameras[0])
    assert prediction.color.shape == (*size[::-1], 3)
    assert absrel(prediction.depth, frames[0].depth) < 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "best"}, "method cannot be 'best'.*core-b"),
        ({"steps": -1}, "steps"),
        ({"sh_degree": 4}, "sh_degree"),
        ({"resolution": (0, 4)}, "resolution"),
        ({"device": "tpu"}, "device"),
        ({"gate": True}, "no effect on the method auto"),
        ({"method": "core-b", "fusion_arm": "KF_DIS"}, "Pass fusion too"),
        ({"memory_budget_mb": 0.01}, "memory budget"),
        ({"frames": []}, "no frames"),
        ({"frames": [camera_at()]}, "not a Camera"),
        ({"frames": "scan/"}, "depthcast.load"),
        ({"frames": [frame_of(camera_at())] * 257, "method": "cache"}, "at most 256"),
        ({"frames": [dc.Frame(camera=camera_at(), depth=np.full((48, 64), np.nan))]}, "valid depth"),
    ],
)
def test_a_bad_fit_is_refused(options, message):
    with pytest.raises(dc.DepthcastError, match=message):
        dc.fit(**{"frames": [frame_of(camera_at())]} | options)


def test_repeats_and_strays_cost_no_memory_and_are_warned_of(room):
    scene = dc.fit([room[0]] * 200, "core-b", steps=1)
    assert len(gaussians_of(scene)) == np.count_nonzero(room[0].depth) and "199 of the 200" in scene.warnings[0]
    pose = room.camera(5).world_from_camera + np.pad([[1000]], ((0, 3), (3, 0)))
    stray = replace(room[5], camera=replace(room.camera(5), world_from_camera=pose))
    scene = dc.fit([*room[:5], stray], "core-b", steps=1)
    assert any("00005" in warning for warning in scene.warnings)
    assert absrel(scene.predict(room.camera(2)).depth, room[2].depth) < 0.06


def test_the_published_preset_fits_on_the_crop_and_lifts_at_twice_that():
    scene = dc.fit([frame_of(camera_at(focal=0.7))], "core-b", preset="published", encoder="lift", steps=1)
    assert gaussians_of(scene).sh.shape == (256 * 320, 9, 3)


def test_supplied_gaussians_are_where_training_starts():
    camera = camera_at(size=(16, 12))
    means = (world_rays(camera) * 2.01).reshape(-1, 3)
    supplied = {
        "means": means,
        "covariances": np.tile(np.diag([0.01, 0.01, 1e-6]), (len(means), 1, 1)),
        "harmonics": np.zeros((len(means), 3, 4)),
        "opacities": np.full(len(means), 0.99),
    }
    frames = [dc.Frame(camera=camera, depth=np.full((12, 16), 2.0))]
    before, after = (dc.fit(frames, method, gaussians=supplied).predict(camera).depth for method in ("cache", "ttt"))
    np.testing.assert_allclose(before, 2.01, rtol=1e-5)
    assert np.median(after) < 2.008


def test_the_default_path_imports_neither_torch_nor_cuda():
    code = """
import sys, numpy as np, depthcast as dc
camera = dc.Camera(K=np.diag([9, 9, 1]), world_from_camera=np.eye(4), width=8, height=8)
for method in ("auto", "core-b"):
    dc.fit([dc.Frame(camera=camera, depth=np.ones((8, 8)))], method, steps=1).predict(camera)
print([name for name in ("torch", "numba.cuda", "depthcast.splat.cuda.engine") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
