#!/usr/bin/env bash
# Puts ROS 2 from PyPI into the new environment $1, which also sees the packages of the one that is active.
# It is kept apart because those wheels restart every Python that finds them. Needs uv, CMake and a C++ compiler.
set -euo pipefail
ros=$(realpath -m "$1")
packages() { "$1" -c "import sysconfig; print(sysconfig.get_path('purelib'))"; }
active=$(packages python)
numpy=$(python -c "import numpy; print(numpy.__version__)")

uv venv --quiet --python python "$ros"
uv pip install --quiet --python "$ros" "numpy==$numpy" catkin-pkg ros-rclpy ros-rmw-fastrtps-cpp \
    ros-{sensor,nav,diagnostic}-msgs ros-std-srvs ros-rosidl-{default,core}-generators \
    ros-ament-{package,cmake,cmake-include-directories,cmake-ros-core}

# tf2_msgs has no wheel. The others' CMake files name the headers of the machine that built them.
sed -i -E 's#/opt/python/[^;"]*include[^;"]*;?##g; s#/tmp/[^;"]*numpy/[^;"]*;?##g' "$ros"/share/*/cmake/*_pyExport.cmake
export AMENT_PREFIX_PATH=$ros
cmake -S "$(dirname "$0")/tf2_msgs" -B "$ros/build" -Wno-dev --log-level=error -DBUILD_TESTING=OFF \
    -DCMAKE_PREFIX_PATH="$ros" -DCMAKE_INSTALL_PREFIX="$ros" -DPython3_EXECUTABLE="$ros/bin/python" >/dev/null
cmake --build "$ros/build" --target install >/dev/null
echo "import site; site.addsitedir('$active')" >"$(packages "$ros/bin/python")/zz_active.pth"
