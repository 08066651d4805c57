"""How often two equal arms get a verdict of difference, by the cohort's size and the shape of the differences.

python benchmarks/false_verdicts.py [--venues 10,30,60,120] [--trials 20000] [--interval published]
"""

import argparse

import numpy as np
from scipy import stats

from depthcast.scoring.statistics import simulated_verdicts

SHAPES = {
    "normal": stats.norm(),
    "Student's t, 3 degrees of freedom": stats.t(3),
    "gamma, skewness 1": stats.gamma(4),
    "log-normal, skewness 1.8": stats.lognorm(0.5),
    "exponential, skewness 2": stats.expon(),
    "log-normal, skewness 6.2": stats.lognorm(1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--venues", default="10,30,60,120", help="cohort sizes, with commas")
    parser.add_argument("--trials", type=int, default=20_000)
    parser.add_argument("--interval", choices=["studentised", "published"], default="studentised")
    arguments = parser.parse_args()
    sizes, rng = [int(size) for size in arguments.venues.split(",")], np.random.default_rng(1)
    print(f"{'venues':36}" + "".join(f"{size:8}" for size in sizes))
    for name, shape in SHAPES.items():
        cohorts = (shape.rvs((arguments.trials, size), rng) - shape.mean() for size in sizes)
        verdicts = (simulated_verdicts(each, arguments.interval) for each in cohorts)
        print(f"{name:36}" + "".join(f"{np.mean(each != 'NOT_ESTABLISHED'):8.1%}" for each in verdicts))


if __name__ == "__main__":
    main()
