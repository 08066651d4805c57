"""ros2 launch $(depthcast ros --share)/mapping_launch.py depth:=TOPIC color:=TOPIC"""

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node

ARGUMENTS = {
    "depth": ("/camera/camera/depth/image_rect_raw", "The depth images. For a rig, join the topics with commas."),
    "color": ("/camera/camera/color/image_raw", "The colour images of those cameras, or none."),
    "odom": ("odom", "Odometry, where tf has none."),
    "scene": ("", "A saved scene to go on with."),
    "out": ("", "Where to save the scene."),
    "params_file": ("", "More parameters."),
    "use_sim_time": ("false", "Whether time comes from /clock."),
}


def _node(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    parameters = {
        "depth_topics": given["depth"],
        "color_topics": given["color"],
        "use_sim_time": given["use_sim_time"].lower() == "true",
    }
    node = Node(
        executable="depthcast",
        name="depthcast",
        arguments=["ros", *(f"--{flag}={given[flag]}" for flag in ("scene", "out") if given[flag])],
        parameters=[parameters, *filter(None, [given["params_file"]])],
        # Relative, so that tf follows the node into a namespace, as Nav2's does.
        remappings=[("odom", given["odom"]), ("/tf", "tf"), ("/tf_static", "tf_static")],
        output="screen",
        sigterm_timeout="300",  # time to save the scene after Ctrl-C
    )
    return [node]


def generate_launch_description() -> LaunchDescription:
    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=meaning)
        for name, (default, meaning) in ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=_node)])
