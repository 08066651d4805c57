"""What the node publishes, as ROS's messages."""

from array import array

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, Transform, TransformStamped, Vector3
from nav_msgs.msg import MapMetaData, OccupancyGrid, Path
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from depthcast.geometry.rigid import pose_of, values_of_pose
from depthcast.ros.mapper import Chart, Fix


def header(frame: str, time_s: float) -> Header:
    seconds, nanoseconds = divmod(round(time_s * 1e9), 10**9)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame)


def _pose(values: np.ndarray) -> Pose:
    x, y, z, qx, qy, qz, qw = values.tolist()
    return Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(x=qx, y=qy, z=qz, w=qw))


def transform(fix: Fix, stamp: Header) -> TransformStamped:
    pose = _pose(values_of_pose(fix.pose))
    shift = Vector3(x=pose.position.x, y=pose.position.y, z=pose.position.z)
    moved = Transform(translation=shift, rotation=pose.orientation)
    return TransformStamped(header=stamp, child_frame_id=fix.child, transform=moved)


def grid(chart: Chart, stamp: Header) -> OccupancyGrid:
    (rows, columns), origin = chart.states.shape, _pose(values_of_pose(pose_of(np.eye(3), chart.corner_m)))
    info = MapMetaData(map_load_time=stamp.stamp, resolution=chart.cell_m, width=columns, height=rows, origin=origin)
    return OccupancyGrid(header=stamp, info=info, data=array("b", chart.states.tobytes()))


def path(chart: Chart, stamp: Header) -> Path:
    values = values_of_pose(np.array([pose for _, pose in chart.path])) if chart.path else np.empty((0, 7))
    poses = [
        PoseStamped(header=header(stamp.frame_id, time_s), pose=_pose(row))
        for (time_s, _), row in zip(chart.path, values, strict=True)
    ]
    return Path(header=stamp, poses=poses)


def cloud(chart: Chart, stamp: Header) -> PointCloud2:
    fields = [
        PointField(name=name, offset=4 * at, datatype=PointField.FLOAT32, count=1) for at, name in enumerate("xyz")
    ]
    count, data = len(chart.obstacles_m), array("B", chart.obstacles_m.astype("<f4").tobytes())
    layout = {"height": 1, "width": count, "point_step": 12, "row_step": len(data)}
    return PointCloud2(header=stamp, fields=fields, data=data, is_dense=True, **layout)


def diagnostics(name: str, fault: str | None, counts: dict[str, int], stamp: Header) -> DiagnosticArray:
    level = DiagnosticStatus.OK if fault is None else DiagnosticStatus.ERROR
    values = [KeyValue(key=key, value=str(count)) for key, count in counts.items()]
    status = DiagnosticStatus(level=level, name=name, message=fault or "Mapping.", values=values)
    return DiagnosticArray(header=stamp, status=[status])
