"""The one test: is this point on the surface that a view measured, in front of it, or behind it?"""

from typing import Any

from depthcast.support.compiling import inlined

HIDDEN, SUPPORTS, SEES_THROUGH = range(3)
SIGMAS = 3.0  # two readings of one surface lie within so many σ of their difference


def sights(measured_m: Any, depth_m: Any, slack_m: Any) -> Any:
    """What a view that measured one depth says of a point at another, on the same ray. A missing reading hides."""
    return 1 * (measured_m >= depth_m - slack_m) + 1 * (measured_m > depth_m + slack_m)


sight = inlined(sights)  # for kernels


@inlined
def sight_masks(measured_m: Any, depth_m: Any, slack_m: Any) -> tuple[Any, Any]:
    """For vectors: where it supports the point, and where it sees through it."""
    return abs(measured_m - depth_m) <= slack_m, measured_m > depth_m + slack_m
