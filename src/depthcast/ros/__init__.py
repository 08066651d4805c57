"""The ROS 2 node. Only node.py and messages.py import ROS."""
