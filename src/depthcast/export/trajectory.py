"""The picture of a tracked or refined camera path."""

import io

import numpy as np

from depthcast.captures.reposing import ReposedCapture
from depthcast.check.picture import plan_axes
from depthcast.geometry.camera import world_points
from depthcast.geometry.sampling import evenly

_BEFORE, _AFTER, _POINTS = "#d9822b", "#1769aa", "#39424e"
_DRAWN_FRAMES, _POINTS_A_FRAME = 60, 2000


def trajectory_png(capture: ReposedCapture, start: str) -> bytes:
    """Both paths over the measured points, and the agreement along them. `start` names the poses of before."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 8.5), dpi=110, layout="constrained")
    plan, chart = figure.subplots(2, 1, height_ratios=(3, 1))
    outcome, axes, origin_m = capture.outcome, plan_axes(capture.poses), capture.poses[0, :3, 3]
    for index in evenly(np.flatnonzero(capture.has_depth), _DRAWN_FRAMES):
        if (depth_m := capture.depth(index)) is not None:
            points_m = world_points(capture.camera(index), depth_m)[depth_m > 0]
            points_m = np.random.default_rng(index).choice(points_m, min(len(points_m), _POINTS_A_FRAME))
            plan.plot(*((points_m - origin_m) @ axes).T, ".", color=_POINTS, markersize=1.2, alpha=0.15, mew=0)
    for poses, agreement, color, label in (
        (outcome.start, outcome.before, _BEFORE, f"with {start}"),
        (outcome.poses, outcome.after, _AFTER, "now"),
    ):
        plan.plot(*((poses[:, :3, 3] - origin_m) @ axes).T, color=color, linewidth=1.2, label=label)
        chart.plot(outcome.compared[:, 0], 100 * agreement, ".", color=color, label=label)
    plan.plot(0, 0, "o", color=_AFTER, label="start")
    plan.set(title="Camera path and measured points, from above", xlabel="metres", ylabel="metres")
    plan.set_aspect("equal", adjustable="datalim")
    if len(lost := np.flatnonzero(np.isnan(outcome.poses[:, 0, 0]))):
        chart.plot(lost, np.full(len(lost), 4), "|", color="#c0392b", label="no pose")
    chart.set(title="Agreement with an earlier frame of the same place", xlabel="frame", ylabel="%", ylim=(0, 100))
    for each in (plan, chart):
        each.spines[["top", "right"]].set_visible(False)
        each.legend(frameon=False, ncols=3)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
