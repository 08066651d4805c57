"""`scene.clean`, against scenes whose depth is known in closed form."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from analytic import absrel, camera_at, card_depth, plane_depth
from scipy import ndimage, stats

import depthcast as dc
from depthcast.geometry.camera import resized_camera
from depthcast.methods.clean import model
from depthcast.methods.clean.alignment import shift_to_photo
from depthcast.methods.clean.mixture import Mixture
from depthcast.methods.clean.normals import normal_map
from depthcast.support.errors import InputError
from depthcast.synthetic.capture import GeneratedCapture

PHOTO = camera_at(rotvec=(0, 0, 0.4), size=(256, 192))


def photo_of(depth_m):
    """A red card before a blue, blotchy wall."""
    blotches = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 90, (*depth_m.shape, 3)), (2, 2, 0))
    color = np.where((depth_m < 2)[..., None], (190, 70, 60), (70, 110, 170)) + blotches
    return ndimage.gaussian_filter(color, (0.5, 0.5, 0)).clip(0, 255).astype(np.uint8)


def sensed(camera=PHOTO, depth_of=card_depth, cell_px=8, noise=0.003):
    """Block means, which leave flying pixels along every outline."""
    small = resized_camera(camera, camera.width // cell_px, camera.height // cell_px)
    depth_m = cv2.resize(depth_of(camera), (small.width, small.height), interpolation=cv2.INTER_AREA)
    depth_m *= np.random.default_rng(1).normal(1, noise, depth_m.shape)
    return dc.Frame(camera=small, depth=depth_m, color=photo_of(depth_of(camera)))


def wrong_share(depth_m, truth_m):
    return np.mean(np.abs(depth_m / truth_m - 1) > 0.05)


def coverage(prediction, truth_m):
    low_m, high_m = prediction.interval(0.9)
    assert np.isfinite(high_m).all() and (low_m > 0).all()
    assert (low_m <= prediction.depth).all() and (prediction.depth <= high_m).all()
    return (low_m <= truth_m) & (truth_m <= high_m)


@pytest.fixture(scope="module")
def scene():
    around = [(-0.15, 0, 0), (0.15, 0, 0), (0, 0.12, 0), (0, -0.12, 0)]
    return dc.fit([sensed(camera_at(position, (0, 0, 0.4), (256, 192)), cell_px=4) for position in around])


def test_outlines_follow_the_photo_and_flying_pixels_go():
    frame, truth_m = sensed(), card_depth(PHOTO)
    clean = dc.fit([frame]).clean(frame)
    blocky_m = np.kron(frame.depth, np.ones((8, 8)))
    assert wrong_share(clean.depth, truth_m) < 0.05 * wrong_share(blocky_m, truth_m)
    assert np.mean((clean.depth > 1.1) & (clean.depth < 2.7)) < 0.0005
    assert coverage(clean, truth_m).mean() > 0.86 and clean.uncertainty.mean() < 0.02
    assert clean.observed.all() and np.array_equal(np.rint(255 * clean.color), frame.color)


def test_a_sensor_whose_outlines_are_off_is_put_right_by_the_photo():
    fattened = sensed(depth_of=lambda camera: np.roll(ndimage.minimum_filter(card_depth(camera), 5), 2, 1))
    frame, truth_m = replace(fattened, color=photo_of(card_depth(PHOTO))), card_depth(PHOTO)
    as_sensed = wrong_share(np.roll(ndimage.minimum_filter(truth_m, 5), 2, 1), truth_m)
    assert wrong_share(dc.fit([frame]).clean(frame).depth, truth_m) < 0.3 * as_sensed


def test_depth_taken_a_moment_after_the_photo_is_moved_onto_it():
    camera = camera_at(rotvec=(0, 0, 0.4), size=(480, 360))
    late = sensed(camera, lambda camera: np.roll(card_depth(camera), (-6, 9), (0, 1)), cell_px=3)
    frame = replace(late, color=photo_of(card_depth(camera)))
    assert shift_to_photo(frame.depth, frame.color) == (-3, 2)
    assert shift_to_photo(late.depth, late.color) == shift_to_photo(late.depth, photo_of(plane_depth(camera))) == (0, 0)
    assert wrong_share(dc.fit([frame]).clean(frame).depth, card_depth(camera)) < 0.002


def test_texture_is_not_copied_into_a_flat_surface():
    frame, truth_m = replace(sensed(depth_of=plane_depth), color=photo_of(card_depth(PHOTO))), plane_depth(PHOTO)
    error = dc.fit([frame]).clean(frame).depth / truth_m - 1
    assert np.abs(error).mean() < 0.0015  # the sensor's is 0.0024
    assert np.abs(np.diff(error[16:-16, 16:-16])).max() < 0.004  # the border, with depth on one side only, is rougher


def test_holes_are_filled_from_the_other_frames(scene):
    frame = sensed()
    holed_m = frame.depth.copy()
    holed_m[4:18, 14:28] = 0  # over a corner of the card
    clean, hole = scene.clean(replace(frame, depth=holed_m)), np.kron(holed_m == 0, np.ones((8, 8), bool))
    assert np.array_equal(clean.layers["measured"], ~hole)
    assert wrong_share(clean.depth[hole], card_depth(PHOTO)[hole]) < 0.02


def test_a_photo_with_no_depth(scene):
    frame, truth_m = dc.Frame(camera=PHOTO, color=photo_of(card_depth(PHOTO))), card_depth(PHOTO)
    clean = scene.clean(frame)
    assert wrong_share(clean.depth, truth_m) < 0.5 * wrong_share(scene.predict(PHOTO).depth, truth_m)
    assert coverage(clean, truth_m).mean() > 0.86 and not clean.layers["measured"].any()


def test_a_frame_with_no_photo_stays_on_its_own_grid(scene):
    frame = replace(sensed(cell_px=4), color=None)
    clean = scene.clean(frame)
    assert clean.depth.shape == frame.depth.shape and clean.color.shape == (*frame.depth.shape, 3)
    flying = [np.sum((depth_m > 1.1) & (depth_m < 2.7)) for depth_m in (clean.depth, frame.depth)]
    assert flying[0] < 0.25 * flying[1]


def test_an_unregistered_colour_camera(scene):
    beside = camera_at((0.05, 0.01, 0), (0, 0.02, 0.4), (241, 171), principal=0.47, focal=1.1)
    frame = replace(sensed(cell_px=4), color=photo_of(card_depth(beside)), color_camera=beside)
    clean = scene.clean(frame)
    assert wrong_share(clean.depth, card_depth(beside)) < 0.01 and clean.layers["measured"].mean() > 0.9


def test_what_only_this_frame_saw_is_kept_with_wide_error_bars():
    wall = [sensed(camera_at((x, 0, 0), size=(256, 192)), lambda c: plane_depth(c, (0, 0, 1), 3)) for x in (-0.1, 0.1)]
    clean, on_card = dc.fit(wall).clean(sensed()), ndimage.binary_erosion(card_depth(PHOTO) < 2, iterations=12)
    assert np.abs(clean.depth[on_card] - 1).max() < 0.02
    assert clean.uncertainty[on_card].min() > 3 * np.median(clean.uncertainty)


def test_a_sure_reading_that_the_scene_lacks_is_in_less_doubt_than_an_unsure_one():
    wall = [sensed(camera_at((x, 0, 0), size=(256, 192)), lambda c: plane_depth(c, (0, 0, 1), 3)) for x in (-0.1, 0.1)]
    scene, on_card = dc.fit(wall), ndimage.binary_erosion(card_depth(PHOTO) < 2, iterations=12)
    sure, unsure = (scene.clean(replace(sensed(), confidence=np.full((24, 32), level))) for level in (2, 0))
    assert sure.uncertainty[on_card].max() < 0.05 and unsure.uncertainty[on_card].min() > 0.2


def test_a_scene_of_one_frame_allows_for_a_bias_that_it_cannot_see():
    bias = 1 + 0.015 * np.sin(np.arange(256) / 25)
    frame = sensed(depth_of=lambda camera: (plane_depth(camera) * bias).astype(np.float32), noise=0)
    assert coverage(dc.fit([frame]).clean(frame), plane_depth(PHOTO)).mean() > 0.9


@pytest.mark.parametrize("noise", [0, 0.003])
def test_outlines_that_are_exact_stay_so_and_noise_still_goes(noise):
    truth = GeneratedCapture(4, 1, (160, 120), layout="table", sensor="exact")[0]
    frame = replace(truth, depth=truth.depth * np.random.default_rng(0).normal(1, noise, (120, 160)))
    clean = dc.fit([frame]).clean(frame)
    assert wrong_share(clean.depth, truth.depth) == 0 and coverage(clean, truth.depth).mean() > 0.99
    assert absrel(clean.depth, truth.depth) < 0.7 * noise + 1e-4


def test_normals_are_smooth_and_true_up_to_the_outline():
    camera, normals = camera_at(size=(640, 480)), np.array([(0.6, 0, 0.8), (0, -0.28, 0.96)])
    on_card = np.hypot(*(np.indices((480, 640)) - 240)) < 150
    depth_m = np.where(on_card, plane_depth(camera, normals[0], 1), plane_depth(camera, normals[1], 3))
    depth_m *= np.random.default_rng(0).normal(1, 0.0003, depth_m.shape)
    cosines = (normal_map(depth_m.astype(np.float32), camera) * -normals[1 - on_card]).sum(-1)
    assert np.quantile(cosines, 0.002) > np.cos(np.radians(5))


def test_a_method_with_no_error_bars_gets_some():
    frame = sensed(depth_of=plane_depth)
    half = replace(frame, depth=np.where(np.arange(32) < 16, frame.depth, 0))
    clean = dc.fit([half], method="reproject").clean(half)
    assert coverage(clean, plane_depth(PHOTO))[:, 128:].mean() > 0.86 and not clean.observed[:, 140:].any()


@pytest.mark.parametrize(("photo_size", "depth_size"), [((1, 1), (1, 1)), ((33, 25), (64, 48)), ((601, 451), (24, 18))])
def test_any_size_of_photo(scene, photo_size, depth_size):
    camera = camera_at(size=depth_size)
    frame = dc.Frame(camera=camera, depth=plane_depth(camera), color=np.full((*photo_size[::-1], 3), 0.5))
    assert absrel(scene.clean(frame).depth, plane_depth(resized_camera(camera, *photo_size))) < 0.01


def test_tiles_leave_no_seams(scene, monkeypatch):
    whole_m = scene.clean(sensed()).depth
    monkeypatch.setattr(model, "_TILE_PX", 96)
    assert np.mean(np.abs(scene.clean(sensed()).depth / whole_m - 1) > 0.002) < 0.001


def test_the_mixtures_bounds_and_error_match_draws_from_it():
    rng = np.random.default_rng(0)
    gap, errors, log_odds = rng.choice([0.004, 0.3], 40), rng.uniform(0.002, 0.02, (2, 40)), rng.normal(0, 3, 40)
    mixture = Mixture(*(np.float32(plane[None]) for plane in (0 * gap, gap, *errors, log_odds)))
    chance = 1 / (1 + np.exp(-log_odds))
    for bound_m, share in zip(mixture.bounds(0.9), (0.05, 0.95), strict=True):
        near, far = stats.laplace.cdf(np.log(bound_m), [0 * gap, gap], errors)
        np.testing.assert_allclose((1 - chance) * near + chance * far, share, atol=0.01)
    truth = np.where(rng.random((50_000, 40)) < chance, rng.laplace(gap, errors[1], (50_000, 40)), 0.0)
    truth = np.where(truth == 0, rng.laplace(0, errors[0], truth.shape), truth)
    depth_m, uncertainty = mixture.depth_and_uncertainty()
    np.testing.assert_allclose(uncertainty[0], np.abs(depth_m / np.exp(truth) - 1).mean(0), rtol=0.15)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 2}, "format version 2"), ({"cell_features": ["novel"]}, "'novel'"), (None, "truncated")],
)
def test_a_model_that_cannot_be_used_is_named(scene, tmp_path, monkeypatch, change, message):
    file = model.CleanModel.shipped.read_bytes()[:1000]
    if change:
        onnx = pytest.importorskip("onnx")
        graph = onnx.load(model.CleanModel.shipped)
        onnx.helper.set_model_props(graph, {"depthcast": json.dumps(model.CleanModel.load().record | change)})
        file = graph.SerializeToString()
    (tmp_path / "mine.onnx").write_bytes(file)
    monkeypatch.setenv("DEPTHCAST_CLEAN", str(tmp_path / "mine.onnx"))
    with pytest.raises(InputError, match=f"mine.onnx.*{message}"):
        scene.clean(sensed())
