from dataclasses import replace

import numpy as np
import pytest
from layouts.common import as_units, save
from layouts.data_sets import write_arkitscenes
from PIL import Image
from walks import assert_near, from_first, poses_of, walk

import depthcast as dc
from depthcast.support.errors import InputError


def folder_of(frames, folder, poses=None):
    for index, frame in enumerate(frames):
        save(folder / f"color/{index:03d}.png", frame.color)
        save(folder / f"depth/{index:03d}.png", as_units(frame.depth))
    np.savetxt(folder / "intrinsics.txt", frames[0].camera.K)
    if poses is not None:
        np.savetxt(folder / "poses.txt", poses.reshape(-1, 16))
    return folder


def test_track_writes_poses_that_trajectory_reads_back(cli, tmp_path):
    frames = list(walk()[:7])
    frames[3] = replace(frames[3], depth=np.zeros((96, 128)))
    folder, out = folder_of(frames, tmp_path / "scan"), tmp_path / "path.txt"
    result = cli("track", folder, "--out", out)
    assert (result.code, result.out.splitlines()[0]) == (0, "6 of 7 frames have a pose.")
    assert "tracking could not place it" in result.err
    assert Image.open(tmp_path / "path.png").width > 500

    capture = dc.load(folder, trajectory=out)
    assert [int(name[:3]) for name in capture.names] == [0, 1, 2, 4, 5, 6]
    assert_near(capture.poses, from_first(np.delete(poses_of(frames), 3, 0)), 0.03, 1)
    np.testing.assert_allclose(capture.poses, dc.load(folder, poses="tracked").poses, atol=1e-9)
    assert "already exists" in cli("track", folder, "--out", out).err


def test_refining_says_when_it_keeps_the_stored_poses(tmp_path):
    frames = walk(sensor="exact", length=6)
    folder, shares = folder_of(frames, tmp_path, poses_of(frames)), []
    capture = dc.load(folder, poses="refined", progress=lambda doing, share: shares.append(share))
    assert np.array_equal(capture.poses, dc.load(folder).poses)
    assert any("stored poses were kept" in warning for warning in capture.warnings)
    assert len(shares) >= 6
    assert shares == sorted(shares)


def test_up_outlives_refining_but_not_tracking_whose_world_is_another(tmp_path):
    path = write_arkitscenes(
        [replace(frame, timestamp=1 + at / 10) for at, frame in enumerate(walk()[:3])], tmp_path, "3dod"
    )
    assert [dc.load(path, poses=how)[1].up for how in ("refined", "tracked")] == [(0, 0, 1), None]


def test_a_capture_of_unrelated_frames_cannot_be_tracked(tmp_path):
    with pytest.raises(InputError, match="no two of its frames could be aligned"):
        dc.load(folder_of([walk()[0], walk(seed=5)[0]], tmp_path), poses="tracked")
