"""`auto`: its parts against analytic scenes, and the whole against exact truth."""

from dataclasses import replace

import auto_twins
import numpy as np
import pytest
from analytic import absrel, camera_at, card_depth, frame_of, plane_depth
from scipy import ndimage

import depthcast as dc
from depthcast.geometry.camera import centre, pixel_transfer, project_points, world_points
from depthcast.geometry.view import view_of
from depthcast.methods.auto import outputs, predictor
from depthcast.methods.auto.calibration import Calibration, reaches_at
from depthcast.methods.auto.candidates import candidates_at
from depthcast.methods.auto.consensus import AGAINST
from depthcast.methods.auto.model import LEVELS, AutoModel
from depthcast.methods.auto.sources import Sources
from depthcast.methods.auto.surfels import surfels_of
from depthcast.methods.auto.unseen import UnseenSpace
from depthcast.methods.auto.warp import warp
from depthcast.sensing.noise import Noise
from depthcast.support import networks
from depthcast.synthetic.capture import GeneratedCapture

SIZE = (128, 96)


def candidates_from(frames, query):
    return candidates_at(Sources.of([surfels_of(view_of(frame)) for frame in frames]), {None: Noise.prior()}, query)


@pytest.mark.parametrize("sensor", ["lidar", "time-of-flight"])
def test_the_vector_kernels_match_their_twins(sensor):
    def assert_alike(made, expected):
        """Rounding, and the order in which surfels are drawn, tip a few of the comparisons."""
        assert np.isclose(made, expected, rtol=2e-3, atol=2e-4).all(0).mean() > 0.95

    room = GeneratedCapture(2, 8, (27, 20), layout="table", sensor=sensor, pace=2)
    at = candidates_from(room[:6:2], query := room.camera(5))
    warps = np.empty((3, 3, 20, 32), np.float32)
    for surfels, out in zip(at.views.sources.surfels, warps, strict=True):
        warp(surfels, pixel_transfer(query, surfels.view.camera), query, out)
        assert_alike(out[..., :27], auto_twins.warp(surfels, query))
    assert_alike(at.votes, auto_twins.consensus(at.views, warps[..., :27]))
    assert at.votes[AGAINST].any() and not at.observed.all()
    behind = at.others["far"] * np.linspace(0.8, 1.2, 27, dtype=np.float32)
    assert_alike(at.views.visibility_shares(behind, behind > 0), auto_twins.visibility_shares(at.views, behind))
    unseen = UnseenSpace.of(at.views, at.base).planes[..., :14]
    assert_alike(unseen, auto_twins.unseen_planes(at.views, at.base)[:, ::2, ::2])


@pytest.mark.parametrize("roughness", [0, 0.01])
def test_the_back_of_a_wall_is_unobserved(roughness):
    rng = np.random.default_rng(0)
    cameras = [camera_at((x, 0, 0), size=SIZE) for x in (-0.1, 0, 0.1)]
    walls_m = [plane_depth(camera, (0, 0, 1), 2) * rng.normal(1, roughness, SIZE[::-1]) for camera in cameras]
    scene = dc.fit(dc.Frame(camera=camera, depth=wall_m) for camera, wall_m in zip(cameras, walls_m, strict=True))
    assert scene.predict(camera_at((0.3, 0, 0.8), (0, -0.3, 0), SIZE)).observed.mean() > 0.97
    assert scene.predict(camera_at((0.3, 0, 3.5), (0, np.pi + 0.3, 0), SIZE)).observed.mean() < 0.01


@pytest.mark.parametrize("kept", [1, 0.5])
def test_the_consensus_on_a_plane_is_exact_even_when_speckled(kept):
    rng = np.random.default_rng(0)
    cameras = [camera_at((x, 0, 0), (0, 0, x), SIZE, principal=0.3) for x in (-0.1, 0.1)]
    frames = [dc.Frame(camera=c, depth=plane_depth(c) * (rng.random(SIZE[::-1]) < kept)) for c in cameras]
    query = camera_at((0, 0.02, 0.6), (0.02, 0.1, 0), (150, 100))
    candidates = candidates_from(frames, query)
    assert candidates.observed.mean() > 0.97
    assert absrel(1 / candidates.base, plane_depth(query)) < 2e-4


def test_a_surface_that_other_views_see_through_is_dropped():
    frames = [frame_of(camera_at((x, 0, 0), size=SIZE)) for x in (-0.1, 0.1, 0.05)]
    false = frames[2].depth.copy()
    false[30:60, 40:80] = 1
    query = camera_at((-0.02, 0, 0), size=SIZE)
    candidates = candidates_from([*frames[:2], replace(frames[2], depth=false)], query)
    np.testing.assert_allclose(1 / candidates.base, plane_depth(query), rtol=0.01)


def test_a_floor_and_a_wall_are_continued_to_their_unseen_corner():
    def corner(camera):
        depths = np.array([plane_depth(camera, (0, 1, 0), 0.8), plane_depth(camera, (0, 0, 1), 3)])
        return np.where(depths > 0, depths, np.inf).min(0)

    query = camera_at(rotvec=(-0.2, 0.5, 0), size=SIZE)
    candidates = candidates_from([frame_of(camera_at(rotvec=(-0.2, 0, 0), size=SIZE), corner)], query)
    errors = {name: absrel(1 / inverse, corner(query)) for name, inverse in candidates.others.items()}
    assert candidates.observed.mean() < 0.7
    assert max(errors["hull"], errors["corner"]) < 0.003 < 0.03 < errors["harmonic"]


@pytest.mark.parametrize("query_size", [SIZE, (640, 480)])
def test_an_edge_takes_one_surface_and_is_uncertain(query_size):
    frames = [frame_of(camera_at((x, y, 0), size=SIZE), card_depth) for x, y in ((-0.1, 0), (0, 0.03), (0.1, -0.02))]
    scene, rows = dc.fit(frames), []
    for x in (-0.03, 0.02, 0.047, 0.07):  # where the outline falls within a pixel is luck
        query = camera_at((x, 0.011, 0), size=query_size)
        prediction, truth = scene.predict(query), card_depth(query)
        assert np.minimum(np.abs(prediction.depth - 1), np.abs(prediction.depth / 3 - 1)).max() < 0.1
        assert np.mean(np.abs(prediction.depth / truth - 1) > 0.1) < 0.01
        edge, (low, high) = ndimage.morphological_gradient(truth, 3) > 1, prediction.interval(0.9)
        assert np.mean(((low <= truth * 1.001) & (truth <= high * 1.001))[edge]) > 0.7
        rows.append([prediction.uncertainty[edge].mean(), np.median(prediction.uncertainty)])
    at_edges, elsewhere = np.mean(rows, 0)
    assert at_edges > max(0.05, 10 * elsewhere)


def test_bounds_at_an_edge_stay_near_the_depths_that_were_measured():
    frames = [frame_of(camera_at((x, 0, 0), size=SIZE), card_depth) for x in (-0.1, 0, 0.1)]
    query = camera_at((0.047, 0, 0.05), size=SIZE)
    low, high = dc.fit(frames).predict(query).interval(0.98)
    assert low.min() > 0.5 and high.max() < 6
    assert np.mean((low <= card_depth(query) * 1.001) & (card_depth(query) <= high * 1.001)) > 0.98


def test_held_out_frames_with_no_holes_do_not_make_an_unseen_view_look_certain():
    scene = dc.fit([frame_of(camera_at((0.01 * n, 0, 0), size=SIZE)) for n in range(7)])
    assert scene.predict(camera_at(size=SIZE)).uncertainty.mean() < 0.005
    assert scene.predict(camera_at(rotvec=(0, np.pi, 0), size=SIZE)).uncertainty.min() > 0.1


@pytest.mark.parametrize("query_size", [SIZE, (640, 480)])
def test_the_unseen_stretch_is_that_outside_every_frames_sight(query_size):
    frames = [frame_of(camera_at((x, 0, 0), size=SIZE), card_depth) for x in (-0.05, 0.05)]
    scene = dc.fit(frames)
    assert scene.predict(frames[0].camera).layers["unseen"].mean() < 0.01
    query = camera_at((0.5, 0, -0.6), size=query_size)
    prediction = scene.predict(query)
    shares = (np.arange(100) + 0.5) / 100
    unseen = np.ones((100, *prediction.depth[::8, ::8].shape), bool)
    for frame in frames:
        offsets = world_points(query, prediction.depth)[::8, ::8] - centre(query)
        u, v, z = project_points(frame.camera, centre(query) + shares[:, None, None, None] * offsets)
        unseen &= (z <= 0) | (ndimage.map_coordinates(np.pad(frame.depth, 1), [v + 1, u + 1], order=0) < 0.96 * z)
    expected_m = unseen.mean(0) * np.linalg.norm(offsets, axis=-1)
    assert np.ptp(expected_m) > 2 and np.abs(prediction.layers["unseen"][::8, ::8] - expected_m).mean() < 0.06


def test_a_query_whose_nearest_frames_have_no_colour_takes_it_from_others():
    room = GeneratedCapture(3, 5, SIZE, layout="room", sensor="exact", pace=1)
    frames = [frame if index == 0 else replace(frame, color=None) for index, frame in enumerate(room[:4])]
    truth = room[4].color / 255
    for method in ("auto", "reproject", "cache"):
        color = dc.fit(frames, method).predict(room.camera(4)).color
        assert np.abs(color - truth).mean() < 0.4 * np.abs(0.5 - truth).mean(), method


def test_a_large_query_keeps_the_detail_of_large_frames():
    def ribbed(camera):
        return plane_depth(camera) * (1 + 0.004 * np.sin(1.5 * np.arange(camera.width)))

    frame = frame_of(camera_at(size=(640, 480)), ribbed)
    error = dc.fit([frame]).predict(frame.camera).depth / frame.depth - 1
    assert error.std() < 0.001


@pytest.mark.parametrize("scale", [0.1, 40])
def test_the_scenes_scale_does_not_matter(scale):
    room = GeneratedCapture(5, 5, (64, 48), sensor="exact", pace=1)

    def scaled(camera):
        return replace(
            camera,
            world_from_camera=camera.world_from_camera
            * np.pad(np.full((3, 1), scale), ((0, 1), (3, 0)), constant_values=1),
        )

    plain = dc.fit(room[:3]).predict(room.camera(4))
    other = dc.fit([replace(f, depth=f.depth * scale, camera=scaled(f.camera)) for f in room[:3]]).predict(
        scaled(room.camera(4))
    )
    assert absrel(other.depth / scale, plain.depth) < 1e-3
    assert absrel(other.uncertainty, plain.uncertainty) < 0.05


def test_auto_beats_reprojection_with_intervals_that_hold_on_unseen_rooms():
    rows = []
    for seed, sensor in enumerate(("lidar", "structured-light", "time-of-flight", "stereo")):
        room = GeneratedCapture(seed + 20, 14, SIZE, sensor=sensor, pace=1)
        auto, plain = dc.fit(room[:12:2]), dc.fit(room[:12:2], "reproject")
        for frame in room[3::4]:
            prediction, valid = auto.predict(frame.camera), frame.depth > 0
            bounds = [prediction.interval(level) for level in (0.3, 0.9, 0.999)]
            assert all(np.isfinite(high).all() and low.min() > 0 for low, high in bounds)
            assert (np.diff([high for _, high in bounds], axis=0) >= 0).all()
            inside = (bounds[1][0] <= frame.depth) & (frame.depth <= bounds[1][1])
            errors = [absrel(each.depth, frame.depth) for each in (prediction, plain.predict(frame.camera))]
            rows.append([*errors, inside[valid].mean(), prediction.uncertainty[valid].mean()])
    error, plain_error, coverage, claimed = np.mean(rows, 0)
    assert error < 0.75 * plain_error and 0.83 < coverage < 0.96 and 0.6 < claimed / error < 1.6
    for level in (0, 1, 90, "0.9"):
        with pytest.raises(dc.DepthcastError, match="probability"):
            prediction.interval(level)


def test_calibration_recovers_planted_gains_and_noise():
    rng, count = np.random.default_rng(0), 3600
    multiples = -np.log1p(-np.array([1 - 1 / np.e, *LEVELS, *LEVELS]))  # of a Laplace distribution's scale
    rows = np.zeros((outputs.COVARIATES.stop, count), np.float32)
    rows[0], rows[1:10] = rng.normal(0, 0.02, count), 0.003 * multiples[:, None]
    rows[outputs.DEPTH], rows[outputs.DISTANCE], rows[outputs.VIEWS] = 1, 0.1, 6
    rows[outputs.OBSERVED] = observed = np.arange(count) < 2400
    rows[-1] = noisy = np.arange(count) % 2
    planted = np.where(observed, 0.4 * rows[0], rows[0])
    truths = planted + rng.laplace(0, 0.003, (7, count)) * np.where(noisy, 6, 2)
    calibration = Calibration.of([np.vstack([rows, truth]) for truth in truths])
    np.testing.assert_allclose(calibration.change(rows), planted, atol=2e-4)
    predicted = calibration.errors_and_reaches(rows)
    np.testing.assert_allclose(predicted[0], 0.003 * np.where(noisy, 6, 2), rtol=0.2)
    for level in (0.2, 0.9, 0.95):
        (below, above), excess = reaches_at(predicted, level), planted - truths
        inside = (excess < below) & (-excess < above)
        np.testing.assert_allclose([inside[:, 0::2].mean(), inside[:, 1::2].mean()], level, atol=0.04)

    # Frames that agree closely narrow the bars beside them, unless they are few, and not far away.
    calibration = Calibration.of([np.vstack([rows, rows[0] + rng.laplace(0, 0.001, count)]) for _ in range(3)])
    assert calibration.errors_and_reaches(rows)[0].mean() < 0.0015
    rows[outputs.VIEWS] = 2
    assert calibration.errors_and_reaches(rows)[0].min() > 0.003
    rows[outputs.DISTANCE], rows[outputs.VIEWS] = 1, 6
    assert calibration.errors_and_reaches(rows)[0].min() > 0.003


def test_a_noisier_sensor_gets_wider_error_bars_from_the_same_frame():
    view, model = view_of(frame_of(camera_at(size=SIZE))), AutoModel.load()
    fine, rough = (
        predictor.predict(model, [view], {None: noise}, Calibration.of([]), camera_at((0.05, 0, 0), size=SIZE))
        for noise in (replace(Noise.prior(), share=share, inverse_depth=0) for share in (0.001, 0.02))
    )
    assert np.median(rough.uncertainty) > 1.3 * np.median(fine.uncertainty)


def test_a_mean_of_many_frames_is_no_surer_of_the_next_than_the_sensor_is():
    rng, scene = np.random.default_rng(0), dc.stream()
    cameras = [camera_at((0.002 * n, 0, 0), size=(48, 36)) for n in range(60)]
    frames = [dc.Frame(camera=camera, depth=plane_depth(camera) * rng.normal(1, 0.015)) for camera in cameras]
    for frame in frames[:45]:
        scene.add(frame)
    low_m, high_m = scene.predict(cameras[45]).interval(0.9)
    assert np.median(np.log(high_m / low_m)) > 2 * 1.3 * 0.015


def test_the_low_bound_reaches_into_unseen_space_before_a_measured_wall():
    scene = dc.fit([frame_of(camera_at((0.02 * n, 0, 0), size=SIZE)) for n in range(4)])
    middle = (slice(40, 56), slice(56, 72))
    for back_m, least, most in ((0.1, 0.9, 1), (9, 0, 0.5)):
        query = camera_at((0, 0, -back_m), size=SIZE)
        prediction, wall_m = scene.predict(query), plane_depth(query)[middle]
        low, high = (bound[middle] / wall_m for bound in prediction.interval(0.9))
        assert np.median(np.abs(prediction.depth[middle] / wall_m - 1)) < 0.02
        assert least < np.median(low) < most and np.median(low) * np.median(high) < 1.01


def test_the_shipped_weights_are_small_and_met_no_real_capture():
    assert sum(path.stat().st_size for path in AutoModel.shipped.parents[2].glob("*/weights/*")) < 5e6
    assert all(int(venue.removeprefix("generated-")) >= 10**6 for venue in AutoModel.load().venues)


def test_a_bad_model_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPTHCAST_AUTO", str(tmp_path / "mine.onnx"))
    with pytest.raises(dc.DepthcastError, match=r"mine\.onnx cannot be read"):
        dc.fit([frame_of(camera_at())])
    (tmp_path / "mine.onnx").write_bytes(AutoModel.shipped.read_bytes()[:5000])
    with pytest.raises(dc.DepthcastError, match=r"mine\.onnx is truncated"):
        dc.fit([frame_of(camera_at())])


def test_the_runtime_is_told_to_send_no_telemetry(monkeypatch):
    import onnxruntime

    calls = []
    monkeypatch.setattr(onnxruntime, "disable_telemetry_events", lambda: calls.append(1))
    networks._session.cache_clear()
    AutoModel.load()
    assert calls
