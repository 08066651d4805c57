"""The layouts, and how a path is matched to one."""

from collections.abc import Callable
from dataclasses import dataclass

from depthcast.captures.io.entries import ARCHIVE_SUFFIXES, Entry
from depthcast.captures.layouts import (
    arkitscenes,
    folder,
    hypersim,
    icl_nuim,
    nerfstudio,
    polycam,
    record3d,
    redwood,
    replica,
    ros,
    scanner_app,
    scannet,
    seven_scenes,
    stray,
    tum,
)
from depthcast.captures.listing import Listing
from depthcast.captures.options import Options, flag
from depthcast.support.errors import InputError

_BAG_OPTIONS = ("depth_topic", "color_topic", "pose_topic", "world_frame")
_WRAPPING_FOLDERS = 3


@dataclass(frozen=True)
class Layout:
    name: str
    matches: Callable[[Entry], bool]
    read: Callable[[Entry, Options], Listing | dict[str, Listing]]  # a rig has one for each sensor
    needs: str

    def refuse_foreign_options(self, options: Options) -> None:
        for option in _BAG_OPTIONS:
            if getattr(options, option) is not None and self.name != "ros":
                raise InputError(f"{flag(option)} means nothing in the {self.name} layout. Leave it out.")


# In the order of detection: those with the most telling files come first.
LAYOUTS = (
    Layout("nerfstudio", nerfstudio.matches, nerfstudio.read, "transforms.json"),
    Layout("3d-scanner-app", scanner_app.matches, scanner_app.read, "frame_00000.json"),
    Layout("stray-scanner", stray.matches, stray.read, "odometry.csv and depth/"),
    Layout("record3d", record3d.matches, record3d.read, "metadata and rgbd/, or metadata.json and rgb/"),
    Layout("polycam", polycam.matches, polycam.read, "keyframes/cameras/"),
    Layout("arkitscenes", arkitscenes.matches, arkitscenes.read, "lowres_depth/ or lowres_wide.traj"),
    Layout("hypersim", hypersim.matches, hypersim.read, "_detail/ and images/"),
    Layout("replica", replica.matches, replica.read, "results/ and traj.txt"),
    Layout("icl-nuim", icl_nuim.matches, icl_nuim.read, "depth/ and a .gt.freiburg file"),
    Layout("tum", tum.matches, tum.read, "depth.txt"),
    Layout("scannet", scannet.matches, scannet.read, "intrinsic/intrinsic_depth.txt, or _info.txt"),
    Layout("7-scenes", seven_scenes.matches, seven_scenes.read, "seq-01/frame-000000.depth.png"),
    Layout("3dmatch", seven_scenes.matches_3dmatch, seven_scenes.read_3dmatch, "frame-000000.depth.png"),
    Layout("redwood", redwood.matches, redwood.read, "depth/ and a .log file"),
    Layout("ros", ros.matches, ros.read, "a .bag, .mcap or .db3 file"),
    Layout("folder", folder.matches, folder.read, "depth/"),
)


def find_layout(path: Entry, format: str | None) -> tuple[Layout, Entry]:
    """The layout and the capture's own folder, which may lie inside folders that hold nothing else."""
    candidates = [layout for layout in LAYOUTS if format is None or layout.name == format]
    names = ", ".join(layout.name for layout in LAYOUTS)
    if not candidates:
        raise InputError(f"The format {format!r} is not known. Pass one of: {names}.")
    root = path
    for _ in range(_WRAPPING_FOLDERS + 1):
        for layout in candidates:
            if layout.matches(root):
                return layout, root
        if len(inner := root.folders()) != 1:
            break
        root = inner[0]

    inside = [child for child in inner[:20] if any(layout.matches(child) for layout in candidates)]
    if inside := inside + path.files(ARCHIVE_SUFFIXES):
        raise InputError(f"{path} is not a capture itself, but holds some. Pass one of them, such as {inside[0]}.")
    if recordings := [path] * (path.is_file() and path.suffix == ".mkv") or path.files((".mkv",)):
        raise InputError(
            f"{recordings[0]} is a video, which is not read. If it is Azure Kinect's, convert it with Open3D's "
            "`azure_kinect_mkv_reader.py --input FILE --output FOLDER`, and pass that folder with --poses tracked."
        )
    if format is None:
        raise InputError(
            f"{path} is in no layout that depthcast knows ({names}). Pass the capture's whole folder, or arrange "
            "it as depth/, color/, poses.txt and intrinsics.txt: see docs/captures.md."
        )
    if path.is_folder() and candidates[0].name in ("icl-nuim", "redwood", "replica", "7-scenes"):
        return candidates[0], path  # what tells these apart is not needed to read them
    raise InputError(f"{path} is not in the {format} layout, which has {candidates[0].needs}. Check the path.")
