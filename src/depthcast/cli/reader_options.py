"""The flags of every command that opens a capture."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthcast.cli.parsing import Flag, flag_group
from depthcast.cli.terminal import progress_bar

if TYPE_CHECKING:
    from depthcast.captures.capture import Capture

FORMATS = (
    "nerfstudio, 3d-scanner-app, stray-scanner, record3d, polycam, arkitscenes, hypersim, replica, tum, icl-nuim, "
    "scannet, 7-scenes, 3dmatch, redwood, ros, folder"
)

# Name: type, placeholder and help. `depthcast.load` takes the same names, and checks the values.
_FLAGS: dict[str, Flag] = {
    "format": (str, "NAME", f"The layout, where it should not be detected: {FORMATS}."),
    "poses": (str, "HOW", "stored (the default), refined from the stored ones, or tracked from the images alone."),
    "depth_unit": (str, "m|mm|METRES", "What one unit of stored depth is."),
    "depth_kind": (str, "planar|ray", "Whether stored depth runs along the optical axis, or along each pixel's ray."),
    "missing_depth": (str, "VALUES", "Stored values that mean no reading, such as 9,32768."),
    "pose_scale": (float, "METRES", "What one unit of the poses' translations is."),
    "pose_direction": (str, "WAY", "What the stored poses are: camera-to-world or world-to-camera."),
    "axes": (str, "AXES", "The stored poses' camera axes: opencv, opengl, ros, ned, or letters such as flu."),
    "quaternion_order": (str, "xyzw|wxyz", "Where w stands in the stored quaternions."),
    "intrinsics": (str, "FX,FY,CX,CY", "Of the depth images; add ,W,H if they describe another size. Or a file."),
    "distortion": (str, "K1,K2,P1,P2", "OpenCV's lens distortion, with 4, 5 or 8 values."),
    "color_intrinsics": (str, "FX,FY,CX,CY", "Of the colour images, where they are not registered to depth."),
    "color_from_depth": (str, "POSE", "From the depth to the colour camera: x,y,z,qx,qy,qz,qw, a matrix or a file."),
    "body_from_camera": (str, "POSE", "The depth camera's pose on the body whose poses are stored."),
    "trajectory": (str, "FILE", "Poses to use in place of the layout's own."),
    "clock_offset_s": (float, "SECONDS", "Added to the poses' times to give the images' times."),
    "max_gap_s": (float, "SECONDS", "Poses further apart are not interpolated.  [default: 0.25]"),
    "split": (str, "train|test|all", "Which frames to read, where the capture sets some aside for testing."),
    "depth_topic": (str, "TOPIC", "In a bag, the depth images."),
    "color_topic": (str, "TOPIC", "In a bag, the colour images."),
    "pose_topic": (str, "TOPIC", "In a bag, odometry or stamped poses, or /tf."),
    "world_frame": (str, "FRAME", "In a bag, the tf frame that stands still."),
}


def open_capture(path: Path, reader: dict[str, Any]) -> "Capture":
    """`load`, with a progress bar while poses are refined or tracked. Call it outside any other bar."""
    from depthcast.captures import load

    if reader.get("poses", "stored") == "stored":
        return load(path, **reader)
    with progress_bar() as progress:
        return load(path, **reader, progress=progress)


with_reader_options = flag_group("reader", _FLAGS)
