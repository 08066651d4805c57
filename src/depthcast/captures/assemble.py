"""From a reader's listing to a capture: apply the conventions, place each frame, and account for the rest."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.captures.io.pose_files import read_pose, read_pose_file
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Listing, Record, check_frame_count
from depthcast.captures.options import Options
from depthcast.captures.pairing import attach_poses
from depthcast.captures.poses import is_tracked, made_rigid
from depthcast.captures.shot import Encoding, Shot
from depthcast.geometry.rigid import OPENCV_FROM_OPENGL, invert_pose
from depthcast.support.errors import InputError

_MIRROR_Y = np.diag([1.0, -1, 1, 1])


def assemble(listing: Listing, options: Options, path: Path, format: str) -> Capture:
    check_frame_count(len(listing.records), path)
    if not listing.records:
        raise InputError(f"{path} holds no frames in the {format} layout. Check the path, or pass another --format.")
    conventions = {
        name: getattr(options, name) or getattr(listing, name)
        for name in ("depth_unit", "pose_scale", "pose_direction", "axes")
    }
    _override(listing, options)
    records = listing.records
    mirrored = _turn_negative_fy(records)

    poses, color_poses, interpolated = _carrier_poses(listing, options, conventions)
    poses = _camera_poses(poses, listing, conventions, mirrored)
    color_poses = _camera_poses(color_poses, listing, conventions, mirrored)
    has_own_color_pose = is_tracked(color_poses)
    if listing.color_from_depth is not None:
        color_poses = np.where(has_own_color_pose[:, None, None], color_poses, poses)
        color_poses, has_own_color_pose = color_poses @ np.linalg.inv(listing.color_from_depth), is_tracked(poses)

    encoding = Encoding(
        conventions["depth_unit"], listing.depth_is_ray_distance, listing.best_confidence, options.distortion
    )
    shots, skipped = [], list(listing.skipped)
    for index, tracked in enumerate(is_tracked(poses)):
        if tracked:
            color_pose = color_poses[index] if has_own_color_pose[index] else None
            shots.append(Shot(records[index], encoding, poses[index], color_pose))
        else:
            skipped.append((records[index].name, _why_unposed(records[index], listing, options)))
    if not shots:
        raise InputError(f"{path} has no frame with a valid pose. {_cure_for_no_poses(listing, skipped)}")

    warnings = list(listing.warnings)
    if mirrored:
        warnings.append(
            "fy is negative, so the poses describe a left-handed world. Intrinsics and poses were converted together, "
            "which negates the world's y axis."
        )
    if skipped:
        name, reason = skipped[0]
        warnings.append(
            f"Skipped {len(skipped)} of {len(shots) + len(skipped)} frames. The first is {name}: {reason}. "
            "Indices do not count them."
        )
    counts = {
        "frames": len(shots),
        "interpolated_poses": int(interpolated.sum()),
        "dropped_frames": len(skipped),
        "without_color": sum(shot.record.color is None for shot in shots),
        "without_depth": sum(shot.record.depth is None for shot in shots),
    }
    return Capture(
        path=path,
        format=format,
        venue=listing.venue,
        conventions=conventions,
        skipped=skipped,
        warnings=warnings,
        counts=counts,
        _shots=shots,
    )


def _override(listing: Listing, options: Options) -> None:
    if (file := options.trajectory or listing.pose_file) and not file.is_folder():
        attach_poses(listing, read_pose_file(file))
    for record in listing.records:
        if record.pose is None and record.pose_file is not None:
            record.pose = read_pose(record.pose_file)
        record.lens = options.intrinsics or record.lens
        record.color_lens = options.color_intrinsics or record.color_lens
        if record.timestamp is not None and not abs(record.timestamp) < 1e30:
            raise InputError(f"{_pose_name(record)}: its time is {record.timestamp}. Mend it, or remove the frame.")
    if all(record.timestamp is not None for record in listing.records):
        listing.records.sort(key=lambda record: record.timestamp or 0)
    if options.body_from_camera is not None:
        listing.body_from_camera = options.body_from_camera
    if options.color_from_depth is not None:
        listing.color_from_depth = options.color_from_depth
    if options.clock_offset_s is not None:
        if listing.trajectory is None:
            raise InputError("--clock-offset-s needs poses with times of their own, and these have none. Leave it out.")
        listing.trajectory = replace(listing.trajectory, times_s=listing.trajectory.times_s + options.clock_offset_s)


def _turn_negative_fy(records: list[Record]) -> bool:
    """Where every fy is negative, as in ICL-NUIM, make them positive. The poses must then be mirrored to suit."""
    lenses = [record.lens for record in records if isinstance(record.lens, Lens) and record.lens.fy < 0]
    if len(lenses) < len(records):
        return False
    for record, lens in zip(records, lenses, strict=True):
        record.lens = replace(lens, fy=-lens.fy, skew=-lens.skew)
        record.color_lens = record.color_lens and replace(record.color_lens, fy=abs(record.color_lens.fy))
    return True


def _carrier_poses(
    listing: Listing, options: Options, conventions: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Poses at the times of depth and of colour, NaN where there is none; and which of the first are interpolated."""
    records = listing.records

    def towards_world(poses: np.ndarray) -> np.ndarray:
        poses = invert_pose(poses) if conventions["pose_direction"] == "world-to-camera" else poses.copy()
        poses[:, :3, 3] *= conventions["pose_scale"]
        return poses

    if listing.trajectory is not None:
        trajectory = listing.trajectory.cleaned()
        trajectory = replace(trajectory, poses=towards_world(trajectory.poses))
        poses, interpolated = trajectory.at(np.array([r.timestamp for r in records], float), options.gap_s)
        color_poses, _ = trajectory.at(np.array([r.color_timestamp for r in records], float), options.gap_s)
        return poses, color_poses, interpolated

    absent = np.full((4, 4), np.nan)
    stored = np.array([absent if record.pose is None else record.pose for record in records])
    tracked = np.flatnonzero(is_tracked(stored))
    poses = np.full_like(stored, np.nan)
    poses[tracked] = towards_world(made_rigid(stored[tracked], lambda i: _pose_name(records[tracked[i]])))
    return poses, np.full_like(stored, np.nan), np.zeros(len(records), bool)


def _camera_poses(poses: np.ndarray, listing: Listing, conventions: dict[str, Any], mirrored: bool) -> np.ndarray:
    if listing.body_from_camera is not None:
        poses = poses @ listing.body_from_camera
    if conventions["axes"] == "opengl":
        poses = poses @ OPENCV_FROM_OPENGL
    return _MIRROR_Y @ poses @ _MIRROR_Y if mirrored else poses


def _pose_name(record: Record) -> str:
    return f"{record.pose_file or record.depth}, frame {record.name}"


def _why_unposed(record: Record, listing: Listing, options: Options) -> str:
    if listing.trajectory is not None:
        return f"its time lies outside the trajectory, or in a gap of over {options.gap_s:g} s"
    return "it has no pose" if record.pose is None else "its pose is not finite or is all zeros, as after lost tracking"


def _cure_for_no_poses(listing: Listing, skipped: list[tuple[str, str]]) -> str:
    trajectory = listing.trajectory
    if trajectory is None or not len(times_s := trajectory.cleaned().times_s):
        return f"The first is {skipped[0][0]}: {skipped[0][1]}. Export the capture again with its poses."
    first_s, last_s = (listing.records[end].timestamp or 0 for end in (0, -1))
    return (
        f"The frames run from {first_s:.3f} to {last_s:.3f} s, and the poses of {trajectory.source} from "
        f"{times_s[0]:.3f} to {times_s[-1]:.3f} s. If the clocks differ, pass --clock-offset-s, which is added to the "
        "poses' times. If the poses are far apart, raise --max-gap-s."
    )
