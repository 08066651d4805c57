"""The options of `load`, and so the flags of every command that opens a capture.

`--help` reads this file, which therefore imports nothing slow. The types are in option_types.py.
"""

# ruff: noqa: RUF009 (`_option` makes a field)

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from depthcast.captures import option_types as types

DEPTH_UNITS = {"m": 1.0, "mm": 0.001}
DEFAULT_MAX_GAP_S = 0.25
FORMATS = (
    "nerfstudio, 3d-scanner-app, stray-scanner, record3d, polycam, arkitscenes, hypersim, replica, tum, icl-nuim, "
    "scannet, 7-scenes, 3dmatch, redwood, ros, folder"
)


def _option(placeholder: str, meaning: str, typed_as: Any = str, default: str | None = None) -> Any:
    return field(default=default, metadata={"flag": (typed_as, placeholder, meaning)})


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves the layout's own choice."""

    format: types.Word | None = _option("NAME", f"The layout, where it should not be detected: {FORMATS}.")
    poses: types.Poses = _option(
        "HOW", "stored (the default), refined from the stored ones, or tracked from the images alone.", default="stored"
    )
    depth_unit: types.DepthUnit | None = _option("m|mm|METRES", "What one unit of stored depth is.")
    depth_kind: types.DepthKind | None = _option(
        "planar|ray", "Whether stored depth runs along the optical axis, or along each pixel's ray."
    )
    missing_depth: types.Codes | None = _option("VALUES", "Stored values that mean no reading, such as 9,32768.")
    pose_scale: types.Positive | None = _option("METRES", "What one unit of the poses' translations is.", float)
    pose_direction: types.Direction | None = _option(
        "WAY", "What the stored poses are: camera-to-world or world-to-camera."
    )
    axes: types.Axes | None = _option(
        "AXES", "The stored poses' camera axes: opencv, opengl, ros, ned, or letters such as flu."
    )
    quaternion_order: types.Order | None = _option("xyzw|wxyz", "Where w stands in the stored quaternions.")
    intrinsics: types.DepthLens | None = _option(
        "FX,FY,CX,CY", "Of the depth images; add ,W,H if they describe another size. Or a file."
    )
    distortion: types.Distortion | None = _option("K1,K2,P1,P2", "OpenCV's lens distortion, with 4, 5 or 8 values.")
    color_intrinsics: types.ColorLens | None = _option(
        "FX,FY,CX,CY", "Of the colour images, where they are not registered to depth."
    )
    color_from_depth: types.Pose | None = _option(
        "POSE", "From the depth to the colour camera: x,y,z,qx,qy,qz,qw, a matrix or a file."
    )
    body_from_camera: types.Pose | None = _option("POSE", "The depth camera's pose on the body whose poses are stored.")
    trajectory: types.File | None = _option("FILE", "Poses to use in place of the layout's own.")
    clock_offset_s: types.Finite | None = _option(
        "SECONDS", "Added to the poses' times to give the images' times.", float
    )
    max_gap_s: types.Positive | None = _option(
        "SECONDS", f"Poses further apart are not interpolated.  [default: {DEFAULT_MAX_GAP_S}]", float
    )
    split: types.Split | None = _option(
        "train|test|all", "Which frames to read, where the capture sets some aside for testing."
    )
    depth_topic: types.Topics | None = _option("TOPIC", "In a bag, the depth images. Several make a rig.", list[str])
    color_topic: types.Topics | None = _option("TOPIC", "In a bag, the colour images of each depth topic.", list[str])
    pose_topic: str | None = _option("TOPIC", "In a bag, odometry or stamped poses, or a tf topic.")
    world_frame: str | None = _option("FRAME", "In a bag, the tf frame that stands still.")

    @property
    def gap_s(self) -> float:
        return self.max_gap_s or DEFAULT_MAX_GAP_S


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")
