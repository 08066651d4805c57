"""What a command says first about the capture that it was given."""

from depthcast.captures.capture import Capture
from depthcast.check import findings
from depthcast.check.noise import codes_among
from depthcast.check.sampling import read_depths, runs_of, sample_of

_RUNS, _RUN_LENGTH = 2, 8
_SURELY_SOUND = 0.8  # with this share agreeing, no noise is so low that the capture is far below it


def capture_warnings(capture: Capture) -> list[str]:
    """Whether the views agree far less than the noise allows, then the readers' warnings. It reads 16 frames."""
    depths = read_depths(capture, runs_of(capture, _RUNS, _RUN_LENGTH))
    messages, filled = [*capture.warnings, *depths.notes], depths.filled
    if len(filled) < 2:
        return messages
    sample = sample_of(capture, filled)
    if codes_m := codes_among(sample.thumbnails):
        messages.insert(0, f"{findings.codes(codes_m).message} `depthcast check` names the option that mends it.")
    if sample.comparison.under(sample.poses(sample.given)).share < _SURELY_SOUND:
        from depthcast.check.fitting import Fitter
        from depthcast.check.standing import standing_of

        if (standing := standing_of(Fitter(sample))).is_far_below:
            messages.insert(
                0,
                f"{capture.path} seems to be misread, or badly posed, so the result will be wrong: only "
                f"{standing.agreement.share:.0%} of the points that its frames share agree, far fewer than the depth's "
                "noise explains. Run `depthcast check` on it, which looks for the cause and the cure.",
            )
    return messages
