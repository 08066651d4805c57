"""The full check of a capture: read a sample of it, judge that, and try the cure."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from depthcast.captures import load
from depthcast.captures.capture import Capture
from depthcast.check import findings
from depthcast.check.changes import scale_ratio
from depthcast.check.findings import Finding, listed
from depthcast.check.fitting import Fitter
from depthcast.check.model import Reading, Sample
from depthcast.check.noise import codes_among
from depthcast.check.options import as_flags, mending_options
from depthcast.check.report import Cure, Report
from depthcast.check.revisits import drift_at
from depthcast.check.sampling import Depths, read_depths, revisits_of, runs_of, sample_of
from depthcast.check.standing import standing_of
from depthcast.check.verdict import judge, judge_one
from depthcast.geometry.sampling import evenly
from depthcast.support.errors import DepthcastError

_RUNS, _RUN_LENGTH, _REVISITS = 6, 8, 12
_ROUNDS = 3  # one cure can bring another fault to light


@dataclass(frozen=True, eq=False)
class Proposal:
    """Options that have yet to be tried."""

    options: dict[str, Any]
    remark: str = ""


def check_capture(
    capture: Capture,
    reader: dict[str, Any],
    every_frame: bool = False,
    on_share: Callable[[float], None] | None = None,
) -> Report:
    """`reader` holds the options that the capture was loaded with. `every_frame` decodes them all, not a sample."""
    whole = range(len(capture)) if every_frame else evenly(np.flatnonzero(capture.has_color), _RUNS)
    report, proposal = _examined(capture, reader, True, set(whole), on_share)
    return replace(report, cure=_tried(report, proposal, reader))


def _examined(
    capture: Capture,
    reader: dict[str, Any],
    sweeps: bool,
    whole: Collection[int] = (),
    on_share: Callable[[float], None] | None = None,
) -> tuple[Report, Proposal]:
    runs = runs_of(capture, _RUNS, _RUN_LENGTH)
    revisits = revisits_of(capture, evenly(np.array(runs, int), _REVISITS))
    indices = sorted({*runs, *(index for _, index in revisits)})
    depths = read_depths(capture, indices, whole, on_share)
    found, options = _reading_findings(capture, depths), {}
    if depths.filled and (codes_m := codes_among(list(depths.filled.values()))):
        found.append(findings.codes(codes_m))
        stored = (float(f"{code_m / capture.conventions['depth_unit']:.6g}") for code_m in codes_m)
        options["missing_depth"] = (*(capture._shots[0].encoding.missing_depth or ()), *stored)
        for each in depths.thumbnails.values():
            each.depth_m[np.isin(each.depth_m, codes_m)] = 0
    if not (filled := depths.filled):
        return Report(capture, depths.thumbnails, found), Proposal({})

    sample = sample_of(capture, filled)
    median_m = sample.comparison.median_depth_m
    report = Report(capture, depths.thumbnails, found, list(filled), median_m)
    found += findings.odd_unit(median_m) + findings.odd_centre(sample.thumbnails)
    if len(filled) > 1 and (unposed := findings.no_poses(capture.poses, sample)):
        return replace(report, findings=found + unposed, standing=standing_of(Fitter(sample))), Proposal({})
    unit = capture.conventions["depth_unit"]
    judgement = judge(sample, unit, sweeps and sample.has_stored_poses) if len(filled) > 1 else judge_one(sample, unit)
    report = replace(report, findings=found + judgement.findings, standing=judgement.standing)
    if report.verdict != "failed" and judgement.reading is None:
        report = replace(report, findings=report.findings + drift_at(capture, runs))
    if report.verdict != "failed" or judgement.reading is None:
        report = replace(report, findings=report.findings + _frame_findings(report))
    if judgement.reading is None:
        return report, Proposal(options)
    options |= mending_options(judgement.reading, sample, capture, reader)
    return report, Proposal(options, _other_unit(judgement.reading, sample, capture, options))


def _labels(capture: Capture, indices: Iterable[int]) -> str:
    return listed([f"{index} ({capture.names[index]})" for index in indices])


def _reading_findings(capture: Capture, depths: Depths) -> list[Finding]:
    found = [Finding("note", note) for note in depths.notes]
    if errors := depths.errors:
        message = f"Frames that cannot be read: {_labels(capture, errors)}. {next(iter(errors.values()))}"
        found.append(Finding("unreadable", message, "fail"))
    empty = sorted(depths.thumbnails.keys() - depths.filled.keys())
    if not depths.filled and not errors:
        which = f"None of the {len(empty)} frames sampled has any valid" if empty else "No frame has"
        found.append(Finding("no-depth", f"{which} depth. Export the capture with its depth images.", "fail"))
    elif empty:
        found.append(Finding("empty", f"Frames with no valid depth: {_labels(capture, empty)}."))
    return found


def _frame_findings(report: Report) -> list[Finding]:
    """Single frames that are out of line with the rest."""
    capture = report.capture
    if report.standing is None or report.median_depth_m is None:
        return []
    found = findings.repeats(capture.poses) + findings.strays(capture.poses, capture.names, report.median_depth_m)
    agreement = report.standing.agreement
    odd = np.array(report.compared)[agreement.by_frame() < 0.55 * agreement.share]
    if len(odd) and agreement.share > 0.6:
        message = (
            f"Frames that disagree with their neighbours: {_labels(capture, odd)}. Their pose or depth may be wrong."
        )
        found.append(Finding("odd-frames", message))
    return found


def _other_unit(reading: Reading, sample: Sample, capture: Capture, options: dict[str, Any]) -> str:
    """Geometry cannot tell a wrong depth unit from a wrong scale of the poses, so the user is told of both."""
    conventions, ratio = capture.conventions, scale_ratio(reading, sample)
    if "body_from_camera" in options or ratio == 1:
        return ""
    if "depth_unit" not in options and options.get("pose_scale", 1) != 1:
        unit = as_flags({"depth_unit": float(f"{conventions['depth_unit'] / ratio:.3g}")})
        return f" If instead the poses are metric and the depth is off, put {unit} in place of --pose-scale."
    if "depth_unit" in options and "pose_scale" not in options:
        scale = as_flags({"pose_scale": float(f"{conventions['pose_scale'] * ratio:.3g}")})
        return f" If instead the depth is metric and the poses are off, put {scale} in place of --depth-unit."
    return ""


def _tried(report: Report, proposal: Proposal, reader: dict[str, Any]) -> Cure | None:
    """Load the capture again with the options and check it anew, so that only a cure that works is offered."""
    options, remark, after = dict[str, Any](), "", report
    for _ in range(_ROUNDS):
        if not proposal.options or (options and after.verdict != "failed"):
            break
        options, remark = options | proposal.options, remark or proposal.remark
        try:
            mended = load(report.capture.path, **reader | options)
        except DepthcastError:
            return None
        after, proposal = _examined(mended, reader | options, sweeps=False)
    if after.verdict == "failed":
        was_doubtful = any((each.kind, each.level) == ("misread", "undecided") for each in report.findings)
        return _tried_new_poses(report, {}) if was_doubtful else _tried_new_poses(after, options)
    if not options or len(after.capture) < len(report.capture) / 2:
        return None
    outcome = f"the median depth is {after.median_depth_m:.3g} m"
    if after.standing is not None and after.standing.allowed_share is not None:
        outcome = f"{after.standing.agreement.share:.0%} of the shared points agree and {outcome}"
    if after.verdict == "undecided":
        outcome += ", though the frames cannot rule out every other fault"
    return Cure(options, f"Loaded that way, {outcome}.{remark}")


def _tried_new_poses(report: Report, options: dict[str, Any]) -> Cure | None:
    """Refining or tracking reads every frame, so it is tried on a sample."""
    capture, faults = report.capture, {each.kind for each in report.findings if each.level == "fail"}
    if "poses" in capture.conventions or not faults <= {"drift", "disagreement", "no-poses"}:
        return None
    from depthcast.captures.reposing import reposed

    trials = {"refined": report.compared} if faults == {"drift"} else {}
    trials["tracked"] = runs_of(capture, 1, _RUNS * _RUN_LENGTH // 2)
    for mode, indices in trials.items():
        try:
            part = reposed(capture._part(indices), mode, None)
        except DepthcastError:
            continue
        filled = read_depths(part, list(range(len(part)))).filled
        if len(filled) < max(2, 0.8 * len(indices)):
            continue
        standing = standing_of(Fitter(sample_of(part, filled)))
        if standing.is_sound:
            outcome = (
                f"Tried on {len(indices)} frames, {standing.agreement.share:.0%} of their shared points then agree."
            )
            caveat = f" New poses fit depth in any unit, so check that its median is {report.median_depth_m:.3g} m."
            return Cure(options | {"poses": mode}, outcome + caveat)
    return None
