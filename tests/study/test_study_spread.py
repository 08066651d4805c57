"""However the work is spread, and whatever is killed, the analysis is the same bytes."""

import json
import operator
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import pytest
from studies import cohort, locked_study, run_here, table

from depthcast.study import gpus
from depthcast.study.run import Execution, run
from depthcast.support import pools
from depthcast.support.errors import UnavailableError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="kills processes by POSIX signal")

# Files in `folder` tell this arm to kill its worker, or to hang on its third call.
# Its result depends on its number of threads.
ARM = """
import os, pathlib, signal, time

def predict(frames, cameras, folder):
    folder = pathlib.Path(folder)
    with (folder / "calls").open("a") as calls:
        print(os.getppid(), os.getpid(), file=calls)
    try:
        (folder / "die").unlink()
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)
    except FileNotFoundError:
        pass
    while (folder / "hang").exists() and len((folder / "calls").read_text().splitlines()) >= 3:
        time.sleep(0.1)
    return [frames[0].depth + int(os.environ["DEPTHCAST_THREADS"]) for _ in cameras]
"""


@pytest.fixture(scope="module")
def signals(tmp_path_factory):
    return tmp_path_factory.mktemp("signals")


def make_study(folder, signals):
    for path in signals.iterdir():
        path.unlink()
    (folder / "unruly.py").write_text(ARM)
    arm = table("arms", name="unruly", entry_point="unruly:predict") + f"options = {{ folder = '{signals}' }}\n"
    return locked_study(folder, arm, cohorts=cohort("fit", "fit", count=1) + cohort("confirm", "confirm", count=1))


def results(folder):
    return [(folder / "results" / name).read_bytes() for name in ("fusion_tables.json", "analysis.json")]


def calls(signals, whose=0):
    """The worker of each call, or the arm's own process. A run's last call repeats its first."""
    lines = (signals / "calls").read_text().splitlines() if (signals / "calls").exists() else []
    return [int(line.split()[whose]) for line in lines]


@pytest.fixture(scope="module")
def expected(tmp_path_factory, signals):
    run_here(folder := make_study(tmp_path_factory.mktemp("reference"), signals))
    return results(folder)


@pytest.fixture
def study(tmp_path, signals, expected):
    return make_study(tmp_path, signals)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)


@contextmanager
def started(*arguments, **environment):
    command = [sys.executable, "-m", *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | environment) as process:
        try:
            yield process
        finally:
            process.kill()


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_a_killed_worker_and_then_a_run_that_is_killed_and_resumed(study, signals, expected):
    (signals / "die").touch()
    (signals / "hang").touch()
    with started("depthcast", "study", "run", study, "--workers", 1, DEPTHCAST_THREADS="3") as process:
        wait_until(lambda: len(calls(signals)) == 3 or process.poll() is not None)
    try:
        assert process.returncode == -signal.SIGKILL and calls(signals)[0] != calls(signals)[1] == calls(signals)[2]
        wait_until(lambda: all(map(has_ended, calls(signals) + calls(signals, 1))))  # no orphan is left behind
    finally:
        (signals / "hang").unlink()
    run_here(study)
    assert len(calls(signals)) == 3 + 3 + 2  # the episode that was sealed is repeated only as its run's check
    assert results(study) == expected


def test_dask_with_two_workers_of_which_one_is_killed(study, signals, expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    file = tmp_path / "scheduler.json"
    private = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file)
    worker = ("dask", "worker", *private, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path / "dask")
    with (
        started("dask", "scheduler", *private, "--port", 0),
        started(*worker, DEPTHCAST_THREADS="2") as first,
        started(*worker, DEPTHCAST_THREADS="5") as second,
    ):
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        with distributed.Client(address, set_as_default=False, timeout=120) as client:
            client.wait_for_workers(2, timeout=300)
        (signals / "die").touch()
        run(study, Execution(scheduler=address))
        assert set(calls(signals)) == {first.pid, second.pid}
        assert {first.poll(), second.poll()} == {None, -signal.SIGKILL}
        assert list(pools.Pool(scheduler=str(file)).map(abs, range(-20, 0))) == list(range(20, 0, -1))
    assert results(study) == expected


def test_a_task_that_always_kills_its_worker_fails_alone():
    tasks = [partial(abs, -1), partial(os._exit, 1), partial(abs, -3)]
    assert dict(pools.Pool(2).completed(operator.call, tasks)) == dict(zip(tasks, [1, None, 3], strict=True))
    with pytest.raises(UnavailableError, match="Task 2 of 3 failed"):
        list(pools.Pool(2).map(operator.call, tasks))


def test_a_scheduler_that_does_not_answer(monkeypatch, tmp_path):
    pytest.importorskip("distributed")
    monkeypatch.setattr(pools, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(UnavailableError, match="cannot be reached"):
            list(pools.Pool(scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}").map(abs, [1]))
    with pytest.raises(UnavailableError, match="cannot be read"):
        list(pools.Pool(scheduler=str(tmp_path / "absent.json")).map(abs, [1]))


def test_workers_take_one_gpu_each_and_share_evenly_past_that(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2, 5")
    claims = [gpus.claim_least_used(gpus.visible_gpus(), tmp_path) for _ in range(3)]
    claims[1][1].release()
    claims.append(gpus.claim_least_used(gpus.visible_gpus(), tmp_path))
    for _, held in claims:
        held.release()
    assert [gpu for gpu, _ in claims] == ["2", "5", "2", "5"]
