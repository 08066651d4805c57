"""The real node, under real ROS. install_ros.sh makes the environment that DEPTHCAST_TEST_ROS names."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ros import doorway

import depthcast as dc

TESTS = Path(__file__).parents[1]


@pytest.mark.skipif("DEPTHCAST_TEST_ROS" not in os.environ, reason="no ROS: see tests/ros/install_ros.sh")
def test_another_process_publishes_a_drive_and_gets_back_a_map_with_the_door_open(tmp_path):
    ros = os.environ["DEPTHCAST_TEST_ROS"]
    environment = os.environ | {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_STATIC_PEERS": "",
        "FASTDDS_BUILTIN_TRANSPORTS": "UDPv4",  # shared memory would reach past the namespace
        "AMENT_PREFIX_PATH": ros,
        "ROS_HOME": str(tmp_path),
        "PYTHONPATH": os.pathsep.join([str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])]),
    }
    isolated = ["unshare", "-n", *["-r"] * (os.getuid() != 0), "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*isolated, f"{ros}/bin/python", "-m", "ros.robot", tmp_path]
    ran = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "40 received, 40 placed" in ran.stdout and "robot_hieght is not known" in ran.stderr

    heard = np.load(tmp_path / "heard.npz")
    doorway.assert_mapped(*(heard[name] for name in ("states", "cell_m", "corner_m", "obstacles_m")), np.eye(4))
    np.testing.assert_allclose(heard["path_x_m"], 0.075 * np.arange(40), atol=0.04)
    assert heard["correction_x_m"] == pytest.approx(-0.05 * 0.075 * 38, abs=0.04)  # what the wheels overstated
    assert heard["valid_until_s"] == pytest.approx(103.9 + 0.5)
    assert [len(dc.load_scene(tmp_path / f"{name}.depthcast").trajectory()) for name in ("by_service", "room")] == [
        39,
        40,
    ]


def test_the_command_without_ros(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    assert "setup.bash" in cli("ros", "--scene", "a", "--out", tmp_path / "b", "--ros-args", "-p", "cell:=0.1").err
    assert "--otu is not known" in cli("ros", "--otu", "a.depthcast").err
    (tmp_path / "kept.depthcast").touch()
    assert "already exists" in cli("ros", "--out", tmp_path / "kept.depthcast").err
    assert {"mapping_launch.py", "nav2.yaml"} <= {
        file.name for file in Path(cli("ros", "--share").out.strip()).iterdir()
    }
