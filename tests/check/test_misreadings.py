"""Each thing that can be misread has an option that reads it rightly, and `check` finds that option."""

import json
from dataclasses import replace

import faults
import numpy as np
import pytest
from analytic import camera_at
from PIL import Image
from scipy.spatial.transform import Rotation

import depthcast as dc
from depthcast.captures.poses import AXES, PoseReading
from depthcast.check.agreement import thumbnail
from depthcast.check.diagnosis import quick_warnings
from depthcast.check.fitting import Fitter
from depthcast.check.quick import capture_warnings
from depthcast.check.residuals import residuals_of, surfaces_of
from depthcast.check.sampling import read_depths, sample_of
from depthcast.geometry.rigid import pose_of

OPENCV_FROM_ROBOT = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]])  # x forward, y left, z up
OPENCV_FROM_NED = np.array([[0, 1, 0], [0, 0, 1], [1, 0, 0]])
MIRROR_Y = np.diag([1, -1, 1, 1])


@pytest.fixture(scope="module")
def files():
    return faults.sound_files(4, 20, (96, 72), layout="table", sensor="structured-light", pace=1.5, drift=0.5)


def true_poses(files):
    return files.poses[faults.MARGIN : -faults.MARGIN]


def kinds(report, level="fail"):
    return [finding.kind for finding in report.findings if finding.level == level]


@pytest.mark.parametrize(
    ("spoil", "options"),
    [
        (lambda files: faults.moved(files, OPENCV_FROM_ROBOT), {"axes": "ros"}),
        (lambda files: faults.moved(files, OPENCV_FROM_NED), {"axes": "ned"}),
        (lambda files: replace(files, poses=MIRROR_Y @ files.poses @ MIRROR_Y), {"axes": "ruf"}),
        (lambda files: replace(files, w_first=True), {"quaternion_order": "wxyz"}),
        (faults.along_rays, {"depth_kind": "ray"}),
        (lambda files: faults.with_code(files, 10_000), {"missing_depth": (10_000,)}),
    ],
    ids=["robot", "ned", "left-handed", "w first", "ray", "code"],
)
def test_the_option_is_found_and_reads_the_truth(files, tmp_path, spoil, options):
    report = faults.checked(spoil(files).write(tmp_path))
    assert (report.verdict, report.cure.options) == ("failed", options)
    mended = dc.load(tmp_path, **options)
    np.testing.assert_allclose(mended.poses, true_poses(files), atol=1e-6)
    np.testing.assert_allclose(mended.depth(3), files.depths[3] / 1000, atol=1e-3)


def test_every_reading_of_poses_can_be_undone():
    rng = np.random.default_rng(0)
    poses = pose_of(Rotation.from_rotvec(rng.normal(size=(4, 3))).as_matrix(), rng.normal(size=(4, 3)))
    others = {"pose_direction": "world-to-camera", "pose_scale": 0.3, "quaternion_order": "wxyz"}
    for number, axes in enumerate(AXES):
        reading = PoseReading(axes=axes, body_from_camera=poses[0], mirrored=number % 3 == 0, **others)
        cameras = reading.camera_poses(reading.carrier_poses(poses))
        np.testing.assert_allclose(np.linalg.det(cameras), 1)
        np.testing.assert_allclose(reading.stored_poses(cameras), poses, atol=1e-9)


def test_the_gradient_matches_finite_differences():
    """On a surface whose depth is exponential in the pixel, so that its slopes are exact."""
    rows, columns = np.indices((160, 160))
    surfaces = surfaces_of([thumbnail(2 * np.exp(0.002 * columns - 0.001 * rows), camera_at(size=(160, 160)))] * 2)
    pixels = np.tile([30.0, 110, 2.04], (2, 8, 1))

    def residuals(step):
        focal, (cx, cy) = 120 * np.exp(step[6]), 80 + 120 * step[7:]
        K = np.array([[[focal, 0, cx], [0, focal, cy], [0, 0, 1]]] * 2)
        motion = pose_of(Rotation.from_rotvec(step[3:6]).as_matrix(), step[:3])
        motion = motion @ pose_of(Rotation.from_rotvec([0.1, 0.3, 0.2]).as_matrix(), np.array([0.2, -0.1, -0.1]))
        return residuals_of(pixels, surfaces, np.array([[0, 1]]), motion[None], K, 0, 1e3)

    by_steps = [(residuals(step).error ** 2 - residuals(-step).error ** 2) / 4e-3 for step in 1e-3 * np.eye(9)]
    np.testing.assert_allclose(residuals(np.zeros(9)).systems[0, :, -1] / 8, by_steps, rtol=0.05, atol=1e-4)


def test_a_mount_is_measured(files, tmp_path):
    turn, arm_m = Rotation.from_rotvec([0.1, -0.15, 0.05]).as_matrix(), np.array([0.2, -0.05, 0.1])
    report = faults.checked(faults.moved(files, turn, arm_m).write(tmp_path))
    assert report.verdict == "failed" and list(report.cure.options) == ["body_from_camera"]
    assert "offset" in report.findings[0].message
    # An arm along the axis that the camera turns about only shifts the world, so the motion is what can be right.
    found, true = (
        np.linalg.inv(each[0]) @ each for each in (dc.load(tmp_path, **report.cure.options).poses, true_poses(files))
    )
    np.testing.assert_allclose(found, true, atol=0.03)


def test_a_clock_offset_is_added_to_the_one_given(files, tmp_path):
    report = faults.checked(replace(files, clock_s=0.52).write(tmp_path), clock_offset_s=-0.5)
    assert "clock" in report.findings[0].message
    assert report.cure.options == {"clock_offset_s": pytest.approx(-0.52, abs=0.003)}


def test_drift_is_told_from_a_convention_and_refining_is_tried(files, tmp_path):
    report = faults.checked(faults.drifted(files, 0.3, 6).write(tmp_path))
    assert kinds(report) == ["drift"] and report.cure.options == {"poses": "refined"}


def test_intrinsics_of_another_size_are_named_by_check_and_by_fit(files, tmp_path):
    report = faults.checked(faults.resized(files, 7.5).write(tmp_path))
    assert kinds(report, "warning") == ["intrinsics"] and report.verdict == "failed"
    assert report.cure.options == {"intrinsics": pytest.approx(files.lens, rel=0.03)}
    assert "another image size" in quick_warnings(report.capture[:1])[0]


def test_a_fit_notices_depth_along_the_ray(files, tmp_path):
    capture = dc.load(faults.along_rays(files).write(tmp_path))
    assert "along each ray" in quick_warnings(capture[:3])[0]


@pytest.mark.parametrize("seed", [100, 101, 102])
def test_random_faults_are_cured(seed, tmp_path):
    sound = faults.sound_files(seed)
    assert faults.checked(sound.write(tmp_path / "as it is")).verdict != "failed"
    names, *versions = faults.spoiled(sound, np.random.default_rng(seed))
    report, before, after = faults.trial(*versions, tmp_path)
    assert before < faults.HARMFUL or (report.verdict == "failed" and after < faults.RESTORED), names
    assert after <= before, names


def test_a_noisy_sensor_is_held_to_its_own_noise(files, tmp_path):
    noise = np.random.default_rng(0).normal(1, 0.04, files.depths.shape)
    report = faults.checked(replace(files, depths=files.depths * noise).write(tmp_path))
    assert report.standing.agreement.share < 0.8 and report.verdict != "failed"
    assert capture_warnings(report.capture) == quick_warnings(report.capture[:7]) == []


def test_a_camera_that_stands_still_cannot_decide(files, tmp_path, cli):
    poses = np.repeat(true_poses(files)[:1], len(files.poses), axis=0)
    poses[:, :3, 3] += np.random.default_rng(0).normal(0, 1e-4, (len(poses), 3))
    result = cli("check", replace(files, depths=files.depths[[0] * 6], poses=poses).write(tmp_path))
    assert result.code == 0 and result.out.endswith("The check cannot decide.\n") and "passed" not in result.out


def test_json_holds_the_verdict_and_a_cure_that_a_script_can_pass_on(files, tmp_path, cli):
    folder = faults.stretched(faults.moved(files, OPENCV_FROM_ROBOT), 100).write(tmp_path / "scan")
    result = cli("check", folder, "--json", "--picture", tmp_path / "path.png")
    report = json.loads(result.out)
    assert (result.code, report["verdict"], report["findings"][0]["level"]) == (1, "failed", "fail")
    assert report["cure"]["options"] == {"pose_scale": 0.01, "axes": "ros"}
    result = cli("check", folder, "--json", *report["cure"]["flags"])
    report = json.loads(result.out)
    assert (result.code, report["verdict"], report["findings"], report["cure"]) == (0, "passed", [], None)
    assert report["agreement"]["share"] > 0.9


def test_commands_are_warned_first_of_a_capture_far_below_its_noise(files, tmp_path):
    assert capture_warnings(dc.load(files.write(tmp_path))) == []
    misread = dc.load(tmp_path, axes="ned")
    misread.on_read = (reads := []).append
    assert "seems to be misread" in capture_warnings(misread)[0] and len(reads) == 16
    assert "views disagree" in quick_warnings(misread[:7])[0]


def test_aligning_pairs_takes_away_the_poses_error(files, tmp_path):
    capture = dc.load(files.write(tmp_path))
    fitter = Fitter(sample_of(capture, read_depths(capture, [0, 1]).filled))
    truth = np.linalg.inv(capture.poses[1]) @ capture.poses[0]
    knocked = pose_of(Rotation.from_rotvec([0.04, 0, 0.02]).as_matrix(), np.array([0, -0.03, -0.08])) @ truth
    _, before, after = fitter.aligned(np.array([[0, 1]]), knocked[None])
    assert before > 0.02 and after < 1.3 * fitter.measured(fitter.sample.given).error


@pytest.mark.parametrize("code", [9, 32768])
def test_readers_count_codes_as_missing_and_say_so(files, tmp_path, code):
    capture = dc.load(faults.with_code(files, code).write(tmp_path))
    np.testing.assert_allclose(capture[0].depth, files.depths[0] / 1000, atol=1e-3)
    assert capture_warnings(capture) == list(capture[0].notes) and f"{code / 1000} m" in capture[0].notes[0]


def test_8_bit_depth_is_read_only_with_a_unit(files, tmp_path):
    for file in (files.write(tmp_path) / "depth").iterdir():
        Image.fromarray(np.rint(np.load(file) / 40).astype(np.uint8)).save(file.with_suffix(".png"))
        file.unlink()
    with pytest.raises(dc.DepthcastError, match="--depth-unit"):
        dc.load(tmp_path)[0]
    capture = dc.load(tmp_path, depth_unit=0.04)
    np.testing.assert_allclose(capture.depth(0), files.depths[0] / 1000, atol=0.021)
    (warning,) = capture_warnings(capture)
    assert "coarse" in warning
