"""How well `depthcast check` finds and cures faults that are put into generated captures at random.

    python benchmarks/check_faults.py [--first 0] [--rooms 10] [--trials 3] [--verbose]

Each room is checked as it is, with a sensor and a drift of its own, and then `trials` times with one or two faults.
A fault is harmful if it moves the depth that `reproject` predicts by over 5% in the mean, and a cure restores it if
that falls to 2%. Exits with 1 if a sound capture fails, a harmful fault passes, or under 95% of those are restored.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from faults import HARMFUL, RESTORED, checked, sound_files, spoiled, trial

from depthcast.check.options import as_flags


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first room's seed")
    parser.add_argument("--rooms", type=int, default=10)
    parser.add_argument("--trials", type=int, default=3, help="spoiled captures of each room")
    parser.add_argument("--verbose", action="store_true", help="print every trial, and not only the misses")
    options = parser.parse_args()

    sound, harmful, slight, restored = Counter(), Counter(), Counter(), 0
    for seed in range(options.first, options.first + options.rooms):
        with tempfile.TemporaryDirectory() as root:
            files = sound_files(seed)
            report = checked(files.write(Path(root) / "sound"))
            sound[report.verdict] += 1
            if report.verdict == "failed" or (options.verbose and report.findings):
                print(f"room {seed}, sound: {report.verdict}.", *(each.message for each in report.findings), flush=True)
            for number in range(options.trials):
                names, *versions = spoiled(files, np.random.default_rng([seed, number]))
                report, before, after = trial(*versions, Path(root) / str(number))
                (harmful if before > HARMFUL else slight)[report.verdict] += 1
                restored += before > HARMFUL and after < RESTORED
                if (is_miss := before > HARMFUL and after >= RESTORED) or options.verbose:
                    cure = as_flags(report.cure.options) if report.cure else "no cure"
                    outcome = f"{report.verdict}, moved {before:.1%}, then {after:.1%}: {cure}"
                    print(f"{'MISS ' * is_miss}room {seed}.{number}, {' and '.join(names)}: {outcome}", flush=True)

    for name, verdicts in (("sound", sound), ("slight faults", slight), ("harmful faults", harmful)):
        print(f"{name}: " + ", ".join(f"{verdicts[each]} {each}" for each in ("passed", "undecided", "failed")))
    print(f"restored by the cure: {restored} of {harmful.total()}")
    return int(sound["failed"] or harmful["passed"] or restored < 0.95 * harmful.total())


if __name__ == "__main__":
    sys.exit(main())
