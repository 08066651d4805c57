"""From a reader's listing to a capture: apply the options, place each frame, and account for the rest."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.captures.io.entries import Entry
from depthcast.captures.io.pose_files import read_pose, read_pose_file
from depthcast.captures.lens import Lens, pinhole_of
from depthcast.captures.listing import Listing, Record, check_frame_count, wants_own_poses
from depthcast.captures.options import Options, flag
from depthcast.captures.pairing import attach_poses, frame_stamps
from depthcast.captures.poses import PoseReading, Trajectory, is_tracked, made_rigid
from depthcast.captures.shot import Encoding, Shot
from depthcast.geometry.rigid import invert_pose
from depthcast.support.errors import InputError

_POSE_CONVENTIONS = ("pose_scale", "pose_direction", "axes")
_OTHER_POSES = "Pass --poses tracked to find them from the images, or --trajectory FILE."


def assemble(listing: Listing, options: Options, path: Path, format: str) -> Capture:
    check_frame_count(len(listing.records), path)
    if not listing.records:
        raise InputError(f"{path} holds no frames in the {format} layout. Check the path, or pass another --format.")
    _put_in_time_order(listing.records)
    stamps = frame_stamps(listing.records)
    mirrored = _settle_lenses(listing, options)
    reading = _settle_poses(listing, options, mirrored)
    trajectory = listing.trajectory and listing.trajectory.cleaned()
    poses, color_poses, interpolated = _frame_poses(listing, trajectory, reading, options)

    encoding = Encoding(
        _depth_unit(listing, options),
        options.depth_kind == "ray" if options.depth_kind else listing.depth_is_ray_distance,
        listing.best_confidence,
        options.distortion,
        options.missing_depth,
        unit_is_given=options.depth_unit is not None,
        # Poses that are read otherwise than the layout has them are in some other world.
        up=None if reading.is_left_handed or reading.pose_direction != listing.pose_direction else listing.up,
    )
    wanted, posed, has_color_pose = _in_split(listing, options, path), is_tracked(poses), is_tracked(color_poses)
    records, kept = listing.records, np.flatnonzero(wanted & posed)
    skipped = listing.skipped + [
        (records[i].name, _why_unposed(records[i], listing, options)) for i in np.flatnonzero(wanted & ~posed)
    ]
    if not len(kept):
        raise InputError(
            f"{path} has no frame with a valid pose. {_why_none(listing, trajectory, options)} {_OTHER_POSES}"
        )
    for record in records:
        record.name = _as_text(record.name)
    shots = [Shot(records[i], encoding, poses[i], color_poses[i] if has_color_pose[i] else None) for i in kept.tolist()]
    if options.poses == "stored" and len(kept) > 1 and (poses[kept] == poses[kept[0]]).all():
        listing.warnings.append("Every frame has the same pose. If the camera moved, pass --poses tracked.")
    return Capture(
        path=path,
        format=format,
        venue=listing.venue,
        conventions={"depth_unit": encoding.depth_unit} | {name: getattr(reading, name) for name in _POSE_CONVENTIONS},
        warnings=listing.warnings + _wide_lens_warnings(shots[0]),
        counts={"interpolated_poses": int(interpolated[kept].sum())},
        _shots=shots,
        _stamps=stamps[kept],
        _reading=reading,
        _trajectory=None if listing.poses_are_exact else trajectory,
    ).counted(skipped)


def _as_text(name: str) -> str:
    """The bytes of a file's name that are not UTF-8 cannot be stored as text, and are spelled as in a URL."""
    return re.sub("[\ud800-\udfff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", name)


def _put_in_time_order(records: list[Record]) -> None:
    for record in records:
        if record.timestamp is not None and not abs(record.timestamp) < 1e30:
            raise InputError(f"{_pose_name(record)}: its time is {record.timestamp}. Mend it, or remove the frame.")
    if all(record.timestamp is not None for record in records):
        records.sort(key=lambda record: record.timestamp or 0)


def _settle_lenses(listing: Listing, options: Options) -> bool:
    """Where every fy is negative, as in ICL-NUIM, make them positive. Returns whether that was so."""
    for record in listing.records:
        record.lens = options.intrinsics or record.lens
        record.color_lens = options.color_intrinsics or record.color_lens
    lenses = [record.lens for record in listing.records if isinstance(record.lens, Lens) and record.lens.fy < 0]
    if len(lenses) < len(listing.records):
        return False
    for record, lens in zip(listing.records, lenses, strict=True):
        record.lens = replace(lens, fy=-lens.fy, skew=-lens.skew)
        record.color_lens = record.color_lens and replace(record.color_lens, fy=abs(record.color_lens.fy))
    return True


def _depth_unit(listing: Listing, options: Options) -> float:
    """A file's depth scale is metres a unit, or units a metre. Its size says which, unless it is near 1."""
    lens = listing.records[0].lens
    if options.depth_unit or not isinstance(lens, Lens) or (scale := lens.depth_scale) is None:
        return options.depth_unit or listing.depth_unit
    if 1e-9 < scale <= 0.01 or 100 <= scale < 1e9:
        if not np.isclose(unit := min(scale, 1 / scale), listing.depth_unit, rtol=1e-5, atol=0):
            listing.warnings.append(f"The intrinsics' file gives a depth scale of {scale:g}, so a unit is {unit:g} m.")
            return unit
    elif scale != listing.depth_unit:
        listing.warnings.append(
            f"The intrinsics' file gives a scale of {scale:g}, which may mean several things, and was not applied. "
            f"A unit of depth is assumed to be {listing.depth_unit:g} m. If it is not, pass --depth-unit."
        )
    return listing.depth_unit


def _settle_poses(listing: Listing, options: Options, mirrored: bool) -> PoseReading:
    """Give the listing the poses that the options ask for, and say how they are to be read."""
    if options.poses == "tracked" and options.trajectory is not None:
        raise InputError("--poses tracked takes no poses, but --trajectory gives some. Pass one, or --poses refined.")
    if not wants_own_poses(options):
        listing.forget_poses()
    if options.poses == "tracked":
        for record in listing.records:
            record.pose = np.eye(4)
        return PoseReading()
    if file := options.trajectory or listing.pose_file:
        poses = read_pose_file(file)
        attach_poses(listing, poses, by_clock=options.clock_offset_s is not None)
        if poses.is_own:
            _refuse_pose_options(options, file)
            listing.poses_are_exact = True
            return PoseReading()
    if options.clock_offset_s is not None and listing.trajectory is not None:
        listing.trajectory = replace(listing.trajectory, times_s=listing.trajectory.times_s + options.clock_offset_s)
    elif options.clock_offset_s is not None:
        raise InputError("--clock-offset-s needs poses with times of their own, and these have none. Leave it out.")
    if mirrored:
        listing.warnings.append(
            "fy is negative, so the poses describe a left-handed world. Intrinsics and poses were converted together, "
            "which negates the world's y axis."
        )
    return PoseReading(
        **{name: getattr(options, name) or getattr(listing, name) for name in (*_POSE_CONVENTIONS, "quaternion_order")},
        body_from_camera=listing.body_from_camera if options.body_from_camera is None else options.body_from_camera,
        mirrored=mirrored,
        order_as_read=listing.quaternion_order,
    )


def _refuse_pose_options(options: Options, file: object) -> None:
    for name in (*_POSE_CONVENTIONS, "quaternion_order", "body_from_camera", "clock_offset_s"):
        if (value := getattr(options, name)) is not None and not np.array_equal(value, getattr(PoseReading, name, 0)):
            raise InputError(
                f"{file} is from `depthcast track`, so it holds the camera's own poses, in metres and OpenCV's axes, "
                f"at the frames' own times. Leave {flag(name)} out."
            )


def _frame_poses(
    listing: Listing, trajectory: Trajectory | None, reading: PoseReading, options: Options
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of depth and of colour, NaN where there is none of its own; and which of the first are interpolated."""
    records = listing.records
    if trajectory is not None:
        trajectory = replace(trajectory, poses=reading.carrier_poses(trajectory.poses))
        gap_s = 0 if listing.poses_are_exact else options.gap_s
        times_s = np.array([record.timestamp for record in records], float)
        poses, interpolated = trajectory.at(times_s, gap_s)
        if listing.poses_are_exact:  # the file may hold the other cameras of a rig too
            trajectory = replace(trajectory, times_s=times_s, poses=poses).cleaned()
        color_poses, _ = trajectory.at(np.array([record.color_timestamp for record in records], float), options.gap_s)
    else:
        stored = _stored_poses(listing)
        poses, color_poses = np.full((2, *stored.shape), np.nan)
        tracked, interpolated = np.flatnonzero(is_tracked(stored)), np.zeros(len(records), bool)
        poses[tracked] = reading.carrier_poses(made_rigid(stored[tracked], lambda i: _pose_name(records[tracked[i]])))
    poses, color_poses = reading.camera_poses(poses), reading.camera_poses(color_poses)
    color_from_depth = listing.color_from_depth if options.color_from_depth is None else options.color_from_depth
    if color_from_depth is not None:
        color_poses = np.where(is_tracked(color_poses)[:, None, None], color_poses, poses)
        color_poses = color_poses @ invert_pose(color_from_depth)
    return poses, color_poses, interpolated


def _stored_poses(listing: Listing) -> np.ndarray:
    for record in listing.records:
        if isinstance(record.pose, Entry):
            record.pose_file, record.pose = record.pose, read_pose(record.pose)
    stored = np.array([np.full((4, 4), np.nan) if each.pose is None else each.pose for each in listing.records])
    tracked = stored[is_tracked(stored)]
    if not tracked[:, :3, 3].any() and (np.abs(tracked[:, 3, :3]) > 1e-4).any():
        listing.warnings.append(
            "The poses have their translations in the last row, so they were read column by column."
        )
        return stored.transpose(0, 2, 1)
    return stored


def _in_split(listing: Listing, options: Options, path: Path) -> np.ndarray:
    held_out = np.array([record.is_held_out for record in listing.records])
    wanted = {"test": held_out, "all": held_out | True}.get(options.split or "", ~held_out)
    if not wanted.any():
        raise InputError(f"{path} has no {options.split or 'train'} frames. Pass --split all.")
    if options.split is None and held_out.any():
        listing.warnings.append(
            f"{held_out.sum()} of {len(held_out)} frames are set aside for testing, and were left out. Indices do not "
            "count them. Pass --split test or --split all to read them."
        )
    return wanted


def _wide_lens_warnings(shot: Shot) -> list[str]:
    with suppress(InputError):  # it is raised again when the frame is read
        lens = shot.stored_lens()
        if lens.distorts:
            camera = shot.camera()
            lens = lens.fitted((camera.width, camera.height))
            if ((pinhole := pinhole_of(lens)).K != lens.K).any() or pinhole.kept_share < 0.95:
                return [
                    f"The lens is wide. Undistorted, {pinhole.kept_share:.0%} of its image is kept, at a focal length "
                    f"of {pinhole.K[0, 0]:.4g} px in place of {lens.fx:.4g}."
                ]
    return []


def _pose_name(record: Record) -> str:
    return f"{record.pose_file or record.depth}, frame {record.name}"


def _why_unposed(record: Record, listing: Listing, options: Options) -> str:
    if listing.poses_are_exact:
        return f"{options.trajectory or listing.pose_file} has no pose for it"
    if listing.trajectory is not None:
        return f"its time lies outside the trajectory, or in a gap of over {options.gap_s:g} s"
    if record.pose is None:
        return record.why_unposed
    return "its pose is not finite or is all zeros, as after lost tracking"


def _why_none(listing: Listing, trajectory: Trajectory | None, options: Options) -> str:
    first, last = listing.records[0], listing.records[-1]
    if trajectory is None or listing.poses_are_exact or not len(trajectory.times_s):
        return listing.why_no_poses or f"The first is {first.name}: {_why_unposed(first, listing, options)}."
    return (
        f"The frames run from {first.timestamp:.3f} to {last.timestamp:.3f} s, and the poses of {trajectory.source} "
        f"from {trajectory.times_s[0]:.3f} to {trajectory.times_s[-1]:.3f} s. If the clocks differ, pass "
        "--clock-offset-s, which is added to the poses' times. If the poses are far apart, raise --max-gap-s."
    )
