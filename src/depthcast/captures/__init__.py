"""Reading captures. `load` is the way in, and layouts/ holds one reader a file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from depthcast.captures.assemble import assemble
from depthcast.captures.capture import Capture
from depthcast.captures.io.entries import entry_at
from depthcast.captures.layouts import find_layout
from depthcast.captures.options import Numbers, checked_options


def load(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    poses: Literal["stored", "refined", "tracked"] | None = None,
    depth_unit: Literal["m", "mm"] | float | None = None,
    depth_kind: Literal["planar", "ray"] | None = None,
    missing_depth: Numbers | float | None = None,
    pose_scale: float | None = None,
    pose_direction: Literal["camera-to-world", "world-to-camera"] | None = None,
    axes: str | None = None,
    quaternion_order: Literal["xyzw", "wxyz"] | None = None,
    intrinsics: Numbers | None = None,
    distortion: Numbers | None = None,
    color_intrinsics: Numbers | None = None,
    color_from_depth: Numbers | None = None,
    body_from_camera: Numbers | None = None,
    trajectory: str | os.PathLike[str] | None = None,
    clock_offset_s: float | None = None,
    max_gap_s: float | None = None,
    split: Literal["train", "test", "all"] | None = None,
    depth_topic: str | None = None,
    color_topic: str | None = None,
    pose_topic: str | None = None,
    world_frame: str | None = None,
    progress: Callable[[str, float], None] | None = None,
) -> Capture:
    """Open a capture as a lazy sequence of frames. Each option says what the files hold; None trusts the layout.

    Args:
        path: A folder, a ZIP archive of one, a transforms.json, a Record3D file or a ROS bag.
        format: The layout, where it should not be detected.
        poses: "stored" (the default) takes the files' own. "refined" aligns the frames, starting from those, and
            "tracked" finds poses from the images alone. Both read every frame before `load` returns.
        depth_unit: "m", "mm", or the metres in one stored unit.
        depth_kind: "planar" is depth along the optical axis, and "ray" is distance from the camera's centre.
        missing_depth: Stored values that mean "no reading", besides those that are found by themselves.
        pose_scale: The metres in one unit of the poses' translations.
        pose_direction: What the stored poses transform.
        axes: Where the stored poses' camera x, y and z point, as three of the letters r, l, d, u, f and b; or
            "opencv" (rdf), "opengl" (rub), "ros" (flu) or "ned" (frd).
        quaternion_order: Where w stands in the stored quaternions, or in those that the matrices were made from.
        intrinsics: Of the depth images: (fx, fy, cx, cy), those and the (width, height) that they describe,
            a 3×3 K, or a file. Pixel centres are at integers.
        distortion: OpenCV's (k1, k2, p1, p2[, k3[, k4, k5, k6]]) for those intrinsics.
        color_intrinsics: Of the colour images, where they are not registered to depth.
        color_from_depth: Takes points from the depth camera to the colour camera: (x, y, z, qx, qy, qz, qw),
            a 4×4 matrix, or a file.
        body_from_camera: The depth camera's pose on the body whose poses are stored, in the same forms.
        trajectory: A file of poses to use in place of the layout's own.
        clock_offset_s: Added to the poses' times to give the images' times.
        max_gap_s: Poses further apart than this are not interpolated (default 0.25).
        split: Which frames to read, where the capture sets some aside for testing.
        depth_topic: In a bag, the depth images.
        color_topic: In a bag, the colour images.
        pose_topic: In a bag, odometry or stamped poses, or "/tf".
        world_frame: In a bag, the tf frame that stands still.
        progress: While poses are refined or tracked, it is called with what is being done and the share that is done.
    """
    given = {name: value for name, value in locals().items() if name not in ("path", "format", "progress")}
    options = checked_options(given)
    layout, root = find_layout(entry_at(path), format)
    layout.refuse_foreign_options(options)
    capture = assemble(layout.read(root, options), options, Path(path), layout.name)
    if options.poses != "stored":
        from depthcast.captures.reposing import reposed

        capture = reposed(capture, options.poses, progress)
        capture.conventions = capture.conventions | {"poses": options.poses}
    return capture
