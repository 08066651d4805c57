"""Faults in captures are found and named with a cure that works, and sound captures raise no alarm."""

import json
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from faults import sound_files
from layouts.nerfstudio import write_nerfstudio
from PIL import Image
from walks import filmed, hall, motion, standing

import depthcast as dc
from depthcast.check.capture import check_capture
from depthcast.check.diagnosis import quick_warnings
from depthcast.check.picture import plan_axes
from depthcast.check.quick import capture_warnings
from depthcast.check.revisits import drift_at
from depthcast.synthetic.capture import GeneratedCapture
from depthcast.synthetic.sensors import SENSORS

FLIP = np.diag([1.0, -1, -1, 1])


@pytest.fixture(scope="module")
def frames():
    return GeneratedCapture(4, 12, (96, 72), layout="object", sensor="structured-light", pace=1.5, drift=0.5)[:]


@pytest.fixture
def folder(frames, tmp_path):
    return write_nerfstudio(frames, tmp_path / "scan")


def reposed(frame, pose):
    return replace(frame, camera=replace(frame.camera, world_from_camera=pose))


def stretched(pose, factor):
    pose = pose.copy()
    pose[:3, 3] *= factor
    return pose


def edit_poses(folder, change):
    content = json.loads((folder / "transforms.json").read_text())
    for index, frame in enumerate(content["frames"]):
        frame["transform_matrix"] = change(index, np.array(frame["transform_matrix"])).tolist()
    (folder / "transforms.json").write_text(json.dumps(content))


def words(result):
    return " ".join(result.out.split())


def cure_of(result):
    return re.search(r"^cure +Pass (.*)$", result.out, re.MULTILINE)[1].split()


def assert_mended(cli, folder, flags, frames):
    assert cli("check", folder, *flags).code == 0
    options = {name[2:].replace("-", "_"): value for name, value in zip(flags[::2], flags[1::2], strict=True)}
    mended = dc.load(folder, **options)
    np.testing.assert_allclose(mended.poses, [f.camera.world_from_camera for f in frames], rtol=0.03, atol=1e-6)
    np.testing.assert_allclose(mended.depth(3), frames[3].depth, rtol=0.01)


@pytest.mark.parametrize("sensor", SENSORS)
def test_sound_frames_raise_no_alarm_however_little_they_overlap(sensor):
    rng = np.random.default_rng(0)
    for seed in range(3):
        capture = GeneratedCapture(seed + 10 * SENSORS.index(sensor), 48, (64, 48), sensor=sensor)[::3]
        for count in (1, 2, 2, 2, 3, 3, 4, 7, 16):
            picks = np.sort(rng.choice(len(capture), count, replace=False))
            assert quick_warnings([capture[index] for index in picks]) == []


def test_real_captures_raise_no_alarm(real_data, cli):
    for path in (*(real_data / "scenes").iterdir(), *(real_data / "native").iterdir()):
        capture, listing = dc.load(path), path / "episodes.json"
        episodes = json.loads(listing.read_text())["episodes"] if listing.exists() else [{"inputs": range(5)}]
        for episode in episodes:
            assert quick_warnings([capture[index] for index in episode["inputs"]]) == [], (path, episode)
        assert cli("check", path).out.endswith("The check passed.\n"), path
        assert capture_warnings(capture) == capture.warnings, path


@pytest.mark.parametrize(
    ("change", "named", "not_named"),
    [
        (lambda pose: stretched(pose, 3), r"views disagree.*multiplied by 0\.3[23]", "inverted|OpenGL"),
        (lambda pose: pose @ FLIP, "OpenGL", "inverted|multiplied"),
        (np.linalg.inv, "world-to-camera", "OpenGL|multiplied"),
        (lambda pose: np.eye(4), "seems to have no poses", "disagree"),
    ],
    ids=["scale", "opengl", "world-to-camera", "identity"],
)
def test_a_fit_warns_of_wrong_poses_and_never_switches_them(frames, change, named, not_named):
    wrong = [reposed(frame, change(frame.camera.world_from_camera)) for frame in frames[:7]]
    scene = dc.fit(wrong, method="reproject")
    warning = scene.warnings[0]
    assert re.search(named, warning) and not re.search(not_named, warning)
    assert scene.predict(wrong[0].camera).observed[wrong[0].depth > 0].all()


def test_one_frame_200_times_warns_in_bounded_memory(frames):
    quick_warnings(frames[:2])  # compiles
    tracemalloc.start()
    (warning,) = quick_warnings([frames[0]] * 200)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "199 of the 200 frames repeat" in warning
    assert peak_bytes < 4e6
    (warning,) = dc.fit([frames[0]] * 200, method="reproject").warnings
    assert "199 of the 200 frames repeat" in warning


@pytest.mark.parametrize("count", [3, 12])
def test_a_pose_a_kilometre_away_is_named(frames, count):
    pose = frames[1].camera.world_from_camera.copy()
    pose[0, 3] += 1000
    warnings = dc.fit([frames[0], reposed(frames[1], pose), *frames[2:count]], method="reproject").warnings
    assert warnings and all(warning.startswith("Frame 00001 ") for warning in warnings)


def test_frames_far_from_the_origin_or_without_depth_raise_no_alarm(frames):
    shift = np.eye(4)
    shift[:3, 3] = 4e6
    far = [reposed(frame, shift @ frame.camera.world_from_camera) for frame in frames[:5]]
    blank = [replace(far[0], depth=None), replace(far[1], depth=np.zeros((72, 96)))]
    assert quick_warnings(far[2:] + blank) == quick_warnings(blank) == quick_warnings([]) == []


@pytest.mark.parametrize(
    ("opencv", "inverse", "scale"), [(False, False, 1), (True, False, 3), (False, True, 1), (True, True, 1000)]
)
def test_the_cure_mends_combinations_of_pose_faults(cli, folder, frames, opencv, inverse, scale):
    def stored(_, pose):
        pose = stretched(pose @ FLIP if opencv else pose, scale)
        return np.linalg.inv(pose) if inverse else pose

    edit_poses(folder, stored)
    result = cli("check", folder)
    if (opencv, inverse, scale) == (False, False, 1):
        assert result.code == 0 and "warning" not in result.out
        return
    assert result.code == 1
    flags = cure_of(result)
    assert ("--axes" in flags, "--pose-direction" in flags, "--pose-scale" in flags) == (opencv, inverse, scale != 1)
    assert_mended(cli, folder, flags, frames)


def test_the_cure_replaces_options_that_were_wrong(cli, folder):
    result = cli("check", folder, "--axes", "opencv", "--pose-direction", "world-to-camera")
    assert cure_of(result) == ["--pose-direction", "camera-to-world", "--axes", "opengl"]


def test_depth_in_fifths_of_a_millimetre(cli, folder, frames):
    for file in (folder / "depth").iterdir():
        Image.fromarray(np.array(Image.open(file)) * np.uint16(5)).save(file)
    flags = cure_of(cli("check", folder))
    assert flags == ["--depth-unit", "0.0002"]
    assert_mended(cli, folder, flags, frames)


@pytest.mark.parametrize(("scale", "more"), [(1, []), (1000, ["--pose-scale", "0.001"])])
def test_millimetres_read_as_metres(cli, folder, frames, scale, more):
    edit_poses(folder, lambda _, pose: stretched(pose, scale))
    flags = cure_of(cli("check", folder, "--depth-unit", "m"))
    assert flags == ["--depth-unit", "mm", *more]
    assert_mended(cli, folder, flags, frames)


def test_identity_poses_fail_and_tracking_is_offered(cli, folder):
    edit_poses(folder, lambda *_: np.eye(4))
    result = cli("check", folder)
    assert result.code == 1 and "seems to have no poses" in words(result)
    assert cure_of(result) == ["--poses", "tracked"]


def test_poses_of_other_frames_fail_with_no_cure(cli, frames, tmp_path):
    others = [
        replace(frame, depth=GeneratedCapture(seed, 1, (96, 72), sensor="exact")[0].depth)
        for seed, frame in enumerate(frames)
    ]
    result = cli("check", write_nerfstudio(others, tmp_path))
    assert result.code == 1 and "no other scale" in words(result) and "Pass --" not in result.out


def test_one_bad_frame_is_named(cli, frames, tmp_path):
    spoilt = [*frames[:5], replace(frames[5], depth=frames[5].depth * 0.7), *frames[6:]]
    assert "disagree with their neighbours: 5 (00005)." in words(cli("check", write_nerfstudio(spoilt, tmp_path)))


def test_it_lists_indices_and_says_what_was_skipped(cli, frames, tmp_path):
    folder = write_nerfstudio([*frames[:4], replace(frames[4], color=None)], tmp_path)
    edit_poses(folder, lambda index, pose: np.full((4, 4), -np.inf) if index == 1 else pose)
    result = cli("check", folder)
    assert result.code == 0
    assert "0 00000 1 00002 2 00003 3 00004 -c" in words(result)
    assert "00001: its pose is not finite" in result.out and "4: 4 with depth, 3 with colour; 1 skipped" in result.out
    valid_m = np.concatenate([frames[i].depth[frames[i].depth > 0] for i in (0, 2, 3, 4)])
    assert float(re.search(r"median ([\d.]+) m;", result.out)[1]) == pytest.approx(np.median(valid_m), abs=0.01)


def test_all_finds_a_broken_file_that_the_sample_misses(cli, folder):
    (folder / "color" / "00001.png").write_bytes(b"not a picture")
    assert cli("check", folder).code == 0
    result = cli("check", folder, "--all")
    assert result.code == 1 and "cannot be read: 1 (00001)" in words(result)


@pytest.mark.parametrize(("depth", "code"), [("kept", 0), (None, 1), (np.zeros((72, 96)), 1)], ids=["one", "no", "0"])
def test_a_single_frame_with_or_without_depth(cli, frames, tmp_path, depth, code):
    frame = frames[0] if isinstance(depth, str) else replace(frames[0], depth=depth)
    result = cli("check", write_nerfstudio([frame], tmp_path), "--picture", tmp_path / "path.png")
    assert result.code == code
    assert ("overlap too little" if code == 0 else "with its depth images") in words(result)


def test_the_picture_is_not_overwritten_unasked(cli, folder, tmp_path):
    picture = tmp_path / "path.png"
    picture.write_text("mine")
    assert cli("check", folder, "--picture", picture).code == 1 and picture.read_text() == "mine"
    assert cli("check", folder, "--picture", picture, "--overwrite").code == 0
    assert np.array(Image.open(picture)).std() > 5
    assert cli("check", folder, "--picture", tmp_path / "path.jpg").code == 2


def test_the_plan_is_seen_from_above():
    poses = np.stack([GeneratedCapture(4, 60, layout="object").camera(i).world_from_camera for i in range(0, 60, 6)])
    assert np.cross(*plan_axes(poses).T)[2] > 0.98  # generated rooms have z up


def test_odometry_that_comes_back_far_off_is_offered_refining(tmp_path):
    angles = np.radians(11 * np.arange(38))
    poses = [standing(1.6 * np.cos(at), 0.8 * np.sin(at), np.degrees(at) + 180 + 15 * np.sin(3 * at)) for at in angles]
    frames = [reposed(filmed(hall(), pose), motion((0, 0.02 * k, 0)) @ pose) for k, pose in enumerate(poses)]
    capture = dc.load(write_nerfstudio(frames, tmp_path / "scan"))
    (finding,) = drift_at(capture, list(range(38)))
    assert "about 0.6" in finding.message
    assert not drift_at(capture.with_poses(np.array(poses)), list(range(38)))
    assert check_capture(capture, {}).cure.options == {"poses": "refined"}


def test_a_slide_that_only_the_sensors_bias_favours_is_no_drift(tmp_path):
    assert not drift_at(dc.load(sound_files(1006).write(tmp_path / "scan")), list(range(24)))
