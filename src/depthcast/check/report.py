"""What the check of a capture found."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.check.agreement import Thumbnail
from depthcast.check.findings import Finding
from depthcast.check.options import as_arguments
from depthcast.check.standing import Standing

JSON_VERSION = 1


@dataclass(frozen=True)
class Cure:
    """Options of `load` that were tried, and found to work."""

    options: dict[str, Any]
    outcome: str


@dataclass(frozen=True, eq=False)
class Report:
    capture: Capture
    thumbnails: dict[int, Thumbnail]  # of the frames sampled, by index
    findings: list[Finding]
    compared: list[int] = field(default_factory=list)  # those that have valid depth
    median_depth_m: float | None = None
    standing: Standing | None = None  # None with fewer than two frames
    cure: Cure | None = None

    @property
    def verdict(self) -> Literal["passed", "undecided", "failed"]:
        levels = {finding.level for finding in self.findings}
        return "failed" if "fail" in levels else "undecided" if "undecided" in levels else "passed"

    def as_json(self) -> dict[str, Any]:
        capture, standing = self.capture, self.standing
        findings = [Finding("reader", message) for message in capture.warnings] + self.findings
        agreement = standing and {
            "share": round(standing.agreement.share, 4) if standing.agreement.overlap else None,
            "allowed_share": standing.allowed_share and round(standing.allowed_share, 4),
            "overlap": round(standing.agreement.overlap, 4),
            "frames": self.compared,
        }
        return {
            "version": JSON_VERSION,
            "verdict": self.verdict,
            "findings": [{"kind": each.kind, "level": each.level, "message": each.message} for each in findings],
            "cure": self.cure and {"options": self.cure.options, "flags": as_arguments(self.cure.options)},
            "agreement": agreement,
            "path": str(capture.path),
            "format": capture.format,
            "conventions": capture.conventions,
            "median_depth_m": self.median_depth_m and float(np.float32(self.median_depth_m)),
            "counts": capture.counts,
            "names": capture.names,
            "skipped": [{"name": name, "reason": reason} for name, reason in capture.skipped],
        }
