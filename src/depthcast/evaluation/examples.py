"""The pictures of one query, small enough to keep until the report is written."""

from dataclasses import dataclass

import numpy as np

from depthcast.export.images import as_bytes
from depthcast.export.panels import ERROR_SCALE, FILLED_RGB, Panel, Scale, depth_scale, error_panel
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import view_of
from depthcast.scoring.scores import Estimate

_SIDE_PX = 320


@dataclass(frozen=True, eq=False)
class Example:
    role: str  # "ahead", "between" or "worst"
    index: int
    name: str | None
    depth_scale: Scale
    rows: dict[str, list[Panel]]  # the query itself, then each method


def example_of(role: str, index: int, query: Frame, observed: np.ndarray, estimates: dict[str, Estimate]) -> Example:
    view = view_of(query)
    truth_m = np.where(view.depth_m > 0, view.depth_m, np.nan)
    scale = depth_scale(truth_m)
    color = np.full((*truth_m.shape, 3), 0.6) if view.color is None else view.color
    mask = np.where(observed[..., None], as_bytes(color), FILLED_RGB).astype(np.uint8)
    rows = {"query": [Panel("Measured depth", scale.paint(truth_m))]}
    rows["query"].append(Panel("Unobserved", mask, f"{1 - observed.mean():.1%}"))
    for method, estimate in estimates.items():
        errors = np.abs(estimate.depth_m - truth_m) / truth_m
        rows[method] = [Panel("Depth", scale.paint(estimate.depth_m)), error_panel("Error", errors)]
        if estimate.interval is not None and estimate.doubt is not None:
            claimed = f"mean {estimate.doubt[view.depth_m > 0].mean():.2%}"
            rows[method].append(Panel("Uncertainty", ERROR_SCALE.paint(estimate.doubt), claimed))
    stride = -(-max(truth_m.shape) // _SIDE_PX)
    small = {
        label: [Panel(each.title, each.rgb[::stride, ::stride].copy(), each.note) for each in panels]
        for label, panels in rows.items()
    }
    return Example(role, index, query.name, scale, small)
