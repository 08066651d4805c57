"""How likely a cohort of some size is to reach a verdict, from a pilot's differences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

from depthcast.scoring import statistics
from depthcast.study.folder import JOURNAL, PROTOCOL, Study, read_protocol_text, study_folder
from depthcast.study.journal import Journal
from depthcast.study.protocol import parse_protocol
from depthcast.study.records import Record, decode, read_bytes
from depthcast.study.trial import RESULT
from depthcast.support.errors import InputError

TRIALS = 2_000
MAX_VENUES = 1_000
TARGET = 0.8
_VENUES_FOR_A_SHAPE = 10  # a smaller pilot gives only a spread, and the differences are drawn as normal


class Power(NamedTuple):
    """Shares of simulated cohorts."""

    verdict: float  # any verdict in the effect's direction
    supported: float
    verdict_if_wider: float  # the same, if the true spread is the pilot's upper bound
    false_verdict: float  # any verdict, if there is no effect


@dataclass(frozen=True)
class Pilot:
    effect: float  # the true mean difference that is assumed
    spread: float  # the standard deviation over venues
    shape: np.ndarray  # the pilot's differences, with mean 0 and spread 1

    @classmethod
    def of(cls, differences: Sequence[float], effect: float | None) -> "Pilot | None":
        """None where there is no spread to go by."""
        values = np.array(differences)
        if len(values) < 2 or not np.ptp(values):
            return None
        mean = float(values.mean())
        return cls(mean if effect is None else effect, float(values.std(ddof=1)), (values - mean) / values.std())

    @property
    def wider_spread(self) -> float:
        """The upper 80% confidence bound, for normal differences."""
        freedom = len(self.shape) - 1
        return self.spread * math.sqrt(freedom / stats.chi2.ppf(0.2, freedom))

    def venues_needed(self) -> int | None:
        """To show b better with the target power, by the normal approximation. None if it is not better."""
        if self.effect <= 0:
            return None
        z = stats.norm.ppf(0.975) + stats.norm.ppf(TARGET)
        return max(math.ceil(min(z * self.spread / self.effect, 1e6) ** 2), statistics.LEAST_VENUES)

    def power(self, venues: int, interval: statistics.Interval) -> Power:
        rng, size = np.random.default_rng(0), (TRIALS, venues)
        noise = rng.choice(self.shape, size) if len(self.shape) >= _VENUES_FOR_A_SHAPE else rng.standard_normal(size)
        cases = ((self.effect, self.spread), (self.effect, self.wider_spread), (0, self.spread))
        usual, wider, equal = (statistics.simulated_verdicts(mean + spread * noise, interval) for mean, spread in cases)
        right = ["HARMFUL"] if self.effect < 0 else ["SUPPORTED", "PARTIAL"]
        found = (np.isin(usual, right), usual == "SUPPORTED", np.isin(wider, right), equal != "NOT_ESTABLISHED")
        return Power(*(float(each.mean()) for each in found))


def pilot_contrasts(path: Path) -> tuple[list[Record], statistics.Interval]:
    """Those of the study's analysis if it has one, or else of its last trial; and the interval that judges them."""
    folder = study_folder(path)
    if event := Journal(folder / JOURNAL).last("analysis"):
        contrasts = Study(folder, amending=True).read_record(event)["contrasts"]
    elif (file := folder / RESULT).exists():
        contrasts = decode(read_bytes(file), file)["contrasts"]
    else:
        raise InputError(f"{path} has no pilot yet. Make one with: depthcast study try {path} --venues 10")
    if not contrasts:
        raise InputError(f"{path} has no [[contrasts]] to plan for. Add one, and run: depthcast study try {path}")
    return contrasts, parse_protocol(read_protocol_text(folder), folder / PROTOCOL).interval
