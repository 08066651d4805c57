"""Training a whole capture, against generated rooms whose truth is exact."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from depthcast.geometry.camera import resized_camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.rigid import pose_of
from depthcast.splat.awkward import awkward_lesson, awkward_scene
from depthcast.splat.cpu import learn_gaussians
from depthcast.splat.cpu.learner import CpuLearner
from depthcast.splat.devices import make_renderer
from depthcast.splat.gaussians import concatenate
from depthcast.splat.training import album
from depthcast.splat.training.lesson import cloud_of
from depthcast.splat.training.train import Training
from depthcast.support.errors import InputError
from depthcast.synthetic.capture import GeneratedCapture

HELD_OUT = 4


@pytest.fixture(scope="module")
def room():
    capture = GeneratedCapture(3, 9, (96, 72), layout="room", sensor="exact", pace=1)
    frames = list(capture)
    return frames[:HELD_OUT] + frames[HELD_OUT + 1 :], frames[HELD_OUT]


def scores(gaussians, truth):
    """The PSNR, and the share of depths within 3%."""
    drawn, inner = make_renderer(gaussians).render(truth.camera), np.s_[6:-6, 6:-6]
    error = np.abs(drawn.raw_depth_m / np.maximum(drawn.alpha, 1e-6) / truth.depth - 1)
    return -10 * np.log10(np.mean((drawn.color - truth.color / 255)[inner] ** 2)), (error[inner] < 0.03).mean()


def shifts_px(training):
    """How far each photo's fit moves its middle."""
    cameras = [training.album.page(number).camera for number in range(len(training.album))]
    return np.array(
        [fit.transfer(c, c) @ (48, 36, 1) - (48, 36) for fit, c in zip(training.fits, cameras, strict=True)]
    )


def test_training_improves_a_new_view_stays_metric_and_leaves_good_poses_alone(room):
    training = Training(room[0], 240, max_gaussians=5000)
    before, (psnr, metric) = scores(training.gaussians(), room[1])[0], scores(trained := training.run(), room[1])
    assert psnr > max(before + 2, 29) and metric > 0.9
    assert 4000 < len(trained) <= 5000
    assert np.abs(shifts_px(training)).max() < 0.25


def test_a_photos_own_pose_and_exposure_are_found(room):
    frames = list(room[0])
    dark = np.pad(np.uint8(frames[3].color * 0.7), [(1, 0), (0, 2), (0, 0)], "edge")[:-1, 2:]
    frames[3] = replace(frames[3], color=dark)
    training = Training(frames, 240, max_gaussians=5000)
    assert scores(training.run(), room[1])[0] > 28
    shifts = shifts_px(training)
    np.testing.assert_allclose(shifts[3] - np.median(shifts, 0), (2, -1), atol=0.4)
    np.testing.assert_allclose(training.fits[3].gain / training.fits[2].gain, 0.7, atol=0.05)


def test_a_separate_colour_camera_is_honoured(room):
    capture = GeneratedCapture(3, 9, (96, 72), layout="room", sensor="exact", pace=1)
    mount = pose_of(Rotation.from_rotvec([0.02, -0.03, 0.1]).as_matrix(), np.array([0.1, 0, 0]))
    frames = []
    for frame in room[0][::2]:
        camera = resized_camera(
            replace(frame.camera, world_from_camera=frame.camera.world_from_camera @ mount), 120, 90
        )
        frames.append(replace(frame, color=capture.truth(camera).color, color_camera=camera))
    psnr, metric = scores(Training(frames, 100, max_gaussians=5000).run(), room[1])
    assert psnr > 25 and metric > 0.85


def test_what_the_sensor_missed_is_drawn(room):
    """It gives nothing past the median depth."""
    far_m = np.median(room[1].depth)
    frames = [replace(frame, depth=frame.depth * (frame.depth < far_m)) for frame in room[0]]
    assert scores(Training(frames, 160, max_gaussians=5000).run(), room[1])[0] > 26


def test_results_do_not_depend_on_the_thread_count(room, monkeypatch):
    results = []
    for threads in ("1", "3"):
        monkeypatch.setenv("DEPTHCAST_THREADS", threads)
        results.append([a.tobytes() for a in Training(room[0][:4], 16, 6000, sh_degree=1).run().arrays().values()])
    assert results[0] == results[1]


def test_a_step_skips_the_chunks_out_of_sight(monkeypatch):
    seen, (view, *_) = awkward_scene(0, 1024)
    elsewhere = replace(seen, means_m=seen.means_m + np.array([100, 0, 0]))
    chunks, kernel, sums = [], learn_gaussians.bin_chunks, []
    monkeypatch.setattr(learn_gaussians, "bin_chunks", lambda *a: (chunks.append(a[2].tolist()), kernel(*a)))
    for gaussians in (seen, concatenate([elsewhere, seen, elsewhere]), elsewhere):
        (learner := CpuLearner(np.zeros(3))).hold(cloud_of(gaussians, np.zeros(3)))
        sums.append(learner.step(awkward_lesson(0, view, 1)).sums.tolist())
    assert sums[0] == sums[1] != sums[2]
    assert {tuple(each) for each in chunks} == {(0,), (1,), ()}


def test_a_long_capture_is_sampled_for_sharp_photos_in_bounded_memory(room, monkeypatch):
    monkeypatch.setattr(album, "_LEAST_PHOTOS", 10)
    monkeypatch.setattr(album, "_CACHE_BYTES", 200_000)
    sharp, reads = room[0][0], []
    blurred = replace(sharp, color=cv2.blur(sharp.color, (7, 1)))

    class Video:
        def __len__(self):
            return 100_000

        def __getitem__(self, index):
            reads.append(index)
            return blurred if round(index * 29 / 99_999) % 3 else sharp

    chosen = album.Album(Video(), 10)
    assert len(reads) == 30 and len(chosen) == 10 and chosen.indices[-1] > 80_000
    assert all(np.array_equal(chosen.page(number).photo, sharp.color) for number in [*range(10), 9, 0])
    assert len(reads) == 30 + 11


@pytest.mark.parametrize("size", [(1, 1), (9, 8), (40, 3)])
def test_tiny_and_colourless_frames_give_a_splat(room, size):
    frame = Frame(camera=resized_camera(room[1].camera, *size), depth=np.full(size[::-1], 2.0))
    gaussians = Training([frame], 8).run()
    assert len(gaussians) and gaussians.is_finite()


def test_photos_with_no_depth_are_trained_on_but_some_depth_is_needed(room):
    frames = [replace(frame, depth=None) for frame in room[0][:3]]
    assert len(Training([*frames, room[1]], 4, 2000).album) == 4
    with pytest.raises(InputError, match="No frame has any depth"):
        Training(frames)


def test_a_plain_scene_gets_harmonics_and_a_detailed_one_gaussians(room, monkeypatch):
    monkeypatch.setattr("depthcast.splat.training.train._DEGREES", ((1500, 2), (1500, 3)))
    plain = [replace(frame, color=frame.color * 0 + 99, depth=frame.depth * 0 + 2) for frame in room[0][:1] * 2]
    assert Training(plain, 0).run().sh.shape[1] == 4
    assert Training(room[0][:2], 0).run().sh.shape[1] == 1


def test_the_fits_lean_towards_a_colour_cameras_true_focal_length():
    capture, frames = GeneratedCapture(3, 8, (96, 72), layout="room", sensor="exact", pace=2), []
    for frame in capture:
        zoomed = replace(frame.camera, K=frame.camera.K * [[1.03, 1, 1], [1, 1.03, 1], [1, 1, 1]])
        frames.append(replace(frame, color=capture.truth(zoomed).color))
    (training := Training(frames, 300, max_gaussians=5000)).run()
    zooms = [1 / fit.transfer(f.camera, f.camera)[0, 0] for fit, f in zip(training.fits, frames, strict=True)]
    assert 1.003 < np.mean(zooms) < 1.03
