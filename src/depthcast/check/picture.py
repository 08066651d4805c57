"""Pictures of a checked capture: its camera path as text, and a fuller one as a PNG."""

import io

import numpy as np

from depthcast.check.findings import stray_frames
from depthcast.check.report import Report

_ARROWS = ">^<v"


def plan_axes(poses: np.ndarray) -> np.ndarray:
    """(3, 2) world directions of a plan's right and up. Layouts name no vertical, so it comes from the cameras.

    People hold a camera's x axis level and turn about the vertical, which is therefore the direction that the x axes
    have least of. Where the camera never turns, its own up decides.
    """
    rights, up = poses[:, :3, 0], -poses[:, :3, 1].mean(0)
    vertical = np.linalg.eigh(rights.T @ rights / len(poses) - 0.02 * np.outer(up, up))[1][:, 0]
    vertical = vertical if vertical @ up >= 0 else -vertical
    level = np.linalg.svd(vertical[None])[2][1:]
    places = (poses[:, :3, 3] - poses[:, :3, 3].mean(0)) @ level.T
    right = np.linalg.eigh(places.T @ places)[1][:, -1] @ level
    return np.c_[right, np.cross(vertical, right)]


def _plan(report: Report) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frames to draw, the plan's axes and its origin. A stray frame would shrink the rest to a dot."""
    poses = report.capture.poses
    strays, _ = stray_frames(poses, report.median_depth_m or np.inf)
    kept = np.setdiff1d(np.arange(len(poses)), strays)
    return kept, plan_axes(poses[kept]), poses[kept[0], :3, 3]


def path_as_text(report: Report, columns: int = 64, rows: int = 12) -> list[str]:
    """The path from above, in a frame. Empty if the camera never moves."""
    kept, axes, origin_m = _plan(report)
    poses = report.capture.poses[kept]
    places_m, headings = (poses[:, :3, 3] - origin_m) @ axes, poses[:, :3, 2] @ axes
    extent_m = np.ptp(places_m, axis=0)
    if extent_m.max() < 1e-6:
        return []
    # A character is about twice as tall as it is wide.
    column_m = max(extent_m[0] / (columns - 1), extent_m[1] / (2 * (rows - 1)))
    cells = np.rint((places_m - places_m.min(0)) / (column_m, 2 * column_m)).astype(int)
    canvas = np.full(cells.max(0)[::-1] + 1, " ")
    quarters = np.rint(np.arctan2(headings[:, 1], headings[:, 0]) / (np.pi / 2)).astype(int) % 4
    canvas[cells[:, 1], cells[:, 0]] = np.array(list(_ARROWS))[quarters]
    canvas[cells[-1, 1], cells[-1, 0]], canvas[cells[0, 1], cells[0, 0]] = "E", "S"
    edge = "+" + "-" * (canvas.shape[1] + 2) + "+"
    title = f"From above, {extent_m[0]:.3g} by {extent_m[1]:.3g} m. S start, E end; arrows show where the camera looks."
    return [title, edge, *(f"| {''.join(row)} |" for row in canvas[::-1]), edge]


def path_as_png(report: Report) -> bytes:
    """The path over the sampled points, in which right poses show as thin walls; and each frame's agreement."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 8.5), dpi=110, layout="constrained")
    plan, bars = figure.subplots(2, 1, height_ratios=(4, 1))
    kept, axes, origin_m = _plan(report)
    poses, compared = report.capture.poses, report.compared
    for index in np.intersect1d(compared, kept):
        points_m = report.thumbnails[index].points(2500) @ poses[index, :3, :3].T + poses[index, :3, 3]
        plan.plot(*((points_m - origin_m) @ axes).T, ".", color="#39424e", markersize=1.2, alpha=0.12, mew=0)
    places_m = (poses[kept, :3, 3] - origin_m) @ axes
    plan.plot(*places_m.T, color="#8894a4", linewidth=0.8)
    dots = plan.scatter(*places_m.T, c=kept, cmap="plasma", s=14, zorder=4)
    some = np.unique(np.linspace(0, len(kept) - 1, 40).astype(int))
    plan.quiver(*places_m[some].T, *(poses[kept[some], :3, 2] @ axes).T, color="#1769aa", width=0.002, scale=22)
    plan.set(title="Camera path and measured points, from above", xlabel="metres", ylabel="metres")
    plan.set_aspect("equal", adjustable="datalim")
    figure.colorbar(dots, ax=plan, label="frame index", shrink=0.6)

    if report.standing is not None:
        shares = 100 * report.standing.agreement.by_frame()
        bars.vlines(compared, 0, shares, color="#b8c4d2")
        bars.plot(compared, shares, "o", color="#1769aa", markersize=4)
    bars.set(title="Points that agree with neighbouring frames", xlabel="frame index", ylabel="%", ylim=(0, 108))
    bars.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    for each in (plan, bars):
        each.spines[["top", "right"]].set_visible(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
