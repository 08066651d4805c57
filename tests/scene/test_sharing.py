"""A scene across threads and processes, and at the end of its memory."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import depthcast as dc
from depthcast.methods.auto.model import AutoModel
from depthcast.synthetic.capture import GeneratedCapture


@pytest.fixture(scope="module")
def frames():
    return GeneratedCapture(3, 30, (32, 24), layout="room", sensor="exact", pace=0.5)[:]


def test_every_frame_arrives_and_each_prediction_sees_one_whole_state(frames):
    query, alone, shared = frames[4].camera, dc.fit(frames[:8]), dc.fit(frames[:8])
    states = [alone.predict(query).depth]
    for frame in frames[8:14]:
        alone.add(frame)
        states.append(alone.predict(query).depth)
    with ThreadPoolExecutor(3) as pool:
        seen = [pool.submit(shared.predict, query) for _ in range(6)]
        for frame in frames[8:14]:
            shared.add(frame)
        assert all(any(np.array_equal(each.result().depth, state) for state in states) for each in seen)
        list(pool.map(shared.add, frames[14:26]))
    assert sorted(shared.info["frames"]) == [frame.name for frame in frames[:26]]


def test_error_bars_depend_on_the_frames_alone_and_no_query_calibrates(frames, tmp_path, monkeypatch):
    asked, unasked = dc.fit(frames[:4]), dc.fit(frames[:4])
    unasked.save(tmp_path / "scene.depthcast")
    reopened, runs, run = dc.load_scene(tmp_path / "scene.depthcast"), [], AutoModel.run
    monkeypatch.setattr(AutoModel, "run", lambda *given: runs.append(1) or run(*given))
    for frame in frames[4:26]:
        for scene in (asked, unasked, reopened):
            scene.add(frame)
        asked.predict(frame.camera)
    first, *others = (scene.predict(frames[27].camera).interval() for scene in (asked, unasked, reopened))
    assert all(np.array_equal(first, other) for other in others) and len(runs) == 22 + 3


def test_a_pickled_scene_predicts_the_same(frames):
    scene = dc.fit(frames[:3])
    scene.add(frames[3])
    sent, kept = (each.predict(frames[5].camera) for each in (pickle.loads(pickle.dumps(scene)), scene))
    assert np.array_equal(sent.depth, kept.depth) and np.array_equal(sent.uncertainty, kept.uncertainty)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and limits its address space")
def test_a_fork_after_predict_works_and_running_out_of_memory_is_a_clear_error():
    code = """
import os, resource, sys, numpy as np, psutil, depthcast as dc
from depthcast.synthetic.capture import GeneratedCapture
frames = GeneratedCapture(3, 17, (32, 24), layout="room", sensor="exact", pace=0.5)[:]
scene = dc.fit(frames[:7])
for frame in frames[7:16]:
    scene.add(frame)
depth = scene.predict(frames[16].camera).depth
if not os.fork():
    same = np.array_equal(scene.predict(frames[16].camera).depth, depth)
    scene.add(frames[16])
    sys.exit(not same)
print(os.wait()[1])
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28,) * 2)
try:
    scene.occupancy(np.broadcast_to(0.0, (10**8, 3)))
except dc.DepthcastError as error:
    print(error)
"""
    run = subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | {"DEPTHCAST_THREADS": "2"},
    )
    assert run.stdout.startswith("0\nThe test of space ran out of memory") and run.returncode == 0, run.stderr
