"""ROS 1 and ROS 2 recordings: the container, image messages and the tf tree."""
