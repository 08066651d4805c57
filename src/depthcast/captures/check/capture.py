"""The full check of a capture: read a sample of it, diagnose it, and try the cure."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from depthcast.captures import load
from depthcast.captures.capture import Capture
from depthcast.captures.check.agreement import Thumbnail, thumbnail
from depthcast.captures.check.diagnosis import ENOUGH_OVERLAP, Diagnosis, Finding, diagnose, listed
from depthcast.captures.check.options import as_flags, mending_options
from depthcast.captures.check.poses import Reading
from depthcast.geometry.sampling import evenly
from depthcast.support.errors import DepthcastError

_RUNS, _RUN_LENGTH = 6, 8
_TURN_RAD = np.radians(6)  # between the frames of a run: enough to show a fault, and little enough to overlap


@dataclass(frozen=True, eq=False)
class Report:
    capture: Capture
    thumbnails: dict[int, Thumbnail]  # of the frames sampled, by index
    diagnosis: Diagnosis
    findings: list[Finding]
    cure: dict[str, Any] = field(default_factory=dict)  # options of `load`, tried and found to work

    @property
    def failed(self) -> bool:
        return any(finding.fails for finding in self.findings)


def check_capture(
    capture: Capture,
    reader: dict[str, Any],
    every_frame: bool = False,
    on_share: Callable[[float], None] = lambda _: None,
) -> Report:
    """`reader` holds the options that the capture was loaded with. `every_frame` decodes them all, not a sample."""
    sample = _sample(capture)
    whole = range(len(capture)) if every_frame else evenly(np.flatnonzero(capture.has_color), _RUNS)
    thumbnails, faults = _read(capture, sample, set(whole), on_share)
    diagnosis = diagnose(capture.poses, capture.names, thumbnails)
    findings = _reading_findings(capture, thumbnails, faults) + diagnosis.findings
    if not any(finding.fails for finding in diagnosis.findings):
        return Report(capture, thumbnails, diagnosis, findings + _agreement_findings(capture, diagnosis))
    report = Report(capture, thumbnails, diagnosis, findings)
    if diagnosis.median_depth_m is None:
        return report
    options = mending_options(capture.conventions, diagnosis.reading or Reading(), diagnosis.median_depth_m)
    return _with_cure(report, reader, options) if options else report


def _sample(capture: Capture) -> list[int]:
    """A few runs of neighbouring frames, spread over the capture."""
    usable = np.flatnonzero(capture.has_depth)
    if len(usable) <= _RUNS * _RUN_LENGTH:
        return usable.tolist()
    rotations = Rotation.from_matrix(capture.poses[usable, :3, :3])
    step_rad = np.median((rotations[:-1].inv() * rotations[1:]).magnitude())
    stride = int(np.clip(round(_TURN_RAD / max(step_rad, _TURN_RAD / 30)), 1, len(usable) // (_RUNS * _RUN_LENGTH)))
    starts = np.linspace(0, len(usable) - 1 - stride * (_RUN_LENGTH - 1), _RUNS).astype(int)
    return usable[np.unique(starts[:, None] + stride * np.arange(_RUN_LENGTH))].tolist()


def _read(
    capture: Capture, sample: list[int], whole: set[int], on_share: Callable[[float], None]
) -> tuple[dict[int, Thumbnail], dict[int, str]]:
    """The sample's depth, and the error of each frame that cannot be read. Frames in `whole` are decoded in full."""
    thumbnails, faults, indices = {}, {}, sorted({*sample, *whole})
    for done, index in enumerate(indices):
        on_share(done / len(indices))
        try:
            depth_m = capture[index].depth if index in whole else capture.depth(index)
            if index in sample and depth_m is not None:
                thumbnails[index] = thumbnail(depth_m, capture.camera(index))
        except DepthcastError as error:
            faults[index] = str(error)
    return thumbnails, faults


def _labels(capture: Capture, indices: Any) -> str:
    return listed([f"{index} ({capture.names[index]})" for index in indices])


def _reading_findings(capture: Capture, thumbnails: dict[int, Thumbnail], faults: dict[int, str]) -> list[Finding]:
    findings = []
    if faults:
        message = f"Frames that cannot be read: {_labels(capture, faults)}. {next(iter(faults.values()))}"
        findings.append(Finding("unreadable", message, fails=True))
    empty = [index for index, each in thumbnails.items() if not each.depth_m.any()]
    if len(empty) == len(thumbnails) and not faults:
        which = f"None of the {len(empty)} frames sampled has any valid" if empty else "No frame has"
        findings.append(Finding("no-depth", f"{which} depth. Export the capture with its depth images.", fails=True))
    elif empty:
        findings.append(Finding("empty", f"Frames with no valid depth: {_labels(capture, empty)}."))
    return findings


def _agreement_findings(capture: Capture, diagnosis: Diagnosis) -> list[Finding]:
    if not diagnosis.compared:
        return []
    if diagnosis.agreement is None or diagnosis.agreement.overlap < ENOUGH_OVERLAP:
        return [Finding("no-overlap", "The frames overlap too little to tell whether their poses are right.")]
    if diagnosis.agreement.share < 0.6:
        message = (
            f"Only {diagnosis.agreement.share:.0%} of the shared points agree, and no other scale, pose direction or "
            "axes do clearly better. The depth may be noisy or past the sensor's range, or the intrinsics wrong."
        )
        return [Finding("noisy", message)]
    odd = np.array(diagnosis.compared)[diagnosis.agreement.by_frame() < 0.55 * diagnosis.agreement.share]
    if not len(odd):
        return []
    message = f"Frames that disagree with their neighbours: {_labels(capture, odd)}. Their pose or depth may be wrong."
    return [Finding("odd-frames", message)]


def _with_cure(report: Report, reader: dict[str, Any], options: dict[str, Any]) -> Report:
    """Load the capture again with the options, so that only a cure that works is offered."""
    try:
        mended = load(report.capture.path, **reader | options)
    except DepthcastError:
        return report
    thumbnails, faults = _read(mended, list(report.thumbnails), set(), lambda _: None)
    after = diagnose(mended.poses, mended.names, thumbnails)
    if faults or any(finding.fails for finding in after.findings):
        return report
    message = f"Pass {as_flags(options)}"
    if after.agreement is not None:
        message += f"\nLoaded that way, {after.agreement.share:.0%} of the shared points agree"
        message += f" and the median depth is {after.median_depth_m:.3g} m."
    conventions, scale = report.capture.conventions, (report.diagnosis.reading or Reading()).scale
    if "depth_unit" not in options and options.get("pose_scale", 1) != 1:
        unit = as_flags({"depth_unit": float(f"{conventions['depth_unit'] / scale:.3g}")})
        message += f" If instead the poses are metric and the depth is off, put {unit} in place of --pose-scale."
    elif "depth_unit" in options and "pose_scale" not in options and scale != 1:
        pose_scale = as_flags({"pose_scale": float(f"{conventions['pose_scale'] * scale:.3g}")})
        message += f" If instead the depth is metric and the poses are off, put {pose_scale} in place of --depth-unit."
    return replace(report, findings=[*report.findings, Finding("cure", message)], cure=options)
