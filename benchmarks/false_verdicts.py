"""How often two equal arms get a verdict of difference, by the cohort's size and the shape of the differences.

python benchmarks/false_verdicts.py [--venues 30,60] [--trials 10000]
"""

import argparse

import numpy as np
from scipy import stats

from depthcast.scoring.statistics import simulated_verdicts

SHAPES = {
    "normal": stats.norm(),
    "Student's t, 3 degrees of freedom": stats.t(3),
    "exponential, skewness 2": stats.expon(),
    "log-normal, skewness 6.2": stats.lognorm(1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--venues", default="30,60", help="cohort sizes, with commas")
    parser.add_argument("--trials", type=int, default=10_000)
    arguments = parser.parse_args()
    sizes, rng = [int(size) for size in arguments.venues.split(",")], np.random.default_rng(1)
    columns = [(interval, size) for interval in ("studentised", "published") for size in sizes]
    print(" " * 36 + "".join(f"{interval:>14}{size:4}" for interval, size in columns))
    for name, shape in SHAPES.items():
        cohorts = {size: shape.rvs((arguments.trials, size), rng) - shape.mean() for size in sizes}
        verdicts = (simulated_verdicts(cohorts[size], interval) for interval, size in columns)
        print(f"{name:36}" + "".join(f"{np.mean(each != 'NOT_ESTABLISHED'):18.1%}" for each in verdicts))


if __name__ == "__main__":
    main()
