"""Ctrl-C among local workers, and the manual's recipe for a cluster."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and a shell")

# A worker imports its parent's script, and is interrupted there.
SLOW_TO_START = """
import os, time
from depthcast.support.pools import Pool

if __name__ == "__main__":
    try:
        list(Pool(1).map(time.sleep, [60]))
    except KeyboardInterrupt:
        print("stopped")
else:
    print("starting", flush=True)
    os.read(0, 1)
"""

IN_PLACE_OF_THE_STUDY = """
import json, socket, ssl, sys
from depthcast.support.pools import Pool

file = sys.argv[sys.argv.index("--scheduler") + 1]
print(list(Pool(scheduler=file).map(abs, [-1, -2])))
scheme, _, port = json.load(open(file))["address"].split(":")
keyless = ssl.create_default_context()
keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
try:
    with keyless.wrap_socket(socket.create_connection(("127.0.0.1", int(port)), 60)) as connection:
        greeted = bool(connection.recv(1))
except (ssl.SSLError, ConnectionError):
    greeted = False
print(scheme, "greeted" if greeted else "refused")
"""


def test_ctrl_c_while_a_worker_starts_prints_no_traceback(tmp_path):
    (script := tmp_path / "slow.py").write_text(SLOW_TO_START)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, script], **pipes, text=True, start_new_session=True) as run:
        assert run.stdout.readline() == "starting\n"
        os.killpg(run.pid, signal.SIGINT)
        assert run.communicate("\n", timeout=50) == ("stopped\n", "")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_the_slurm_recipe_works_and_admits_nobody_without_its_key(tmp_path):
    pytest.importorskip("distributed")
    (recipe,) = re.findall(
        r"```sh\n(#!/bin/bash.*?)```", (Path(__file__).parents[2] / "docs/cluster.md").read_text(), re.S
    )
    stand_ins = f"""
        srun() {{ "$@" --no-nanny --local-directory work; }}
        dask() {{ exec '{sys.executable}' -m dask "$@" --host 127.0.0.1 $([ $1 = worker ] || echo --port 0); }}
        depthcast() {{ '{sys.executable}' study.py "$@"; }}
    """
    (tmp_path / "study.py").write_text(IN_PLACE_OF_THE_STUDY)
    run = subprocess.run(["bash", "-c", stand_ins + recipe], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert run.stdout.splitlines() == ["[1, 2]", "tls refused"], run.stderr
    assert not list(tmp_path.rglob("key.pem"))
