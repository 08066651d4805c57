"""The exact methods: reprojection, and the Gaussian state behind `cache`, `ttt` and `core-b`."""

from collections.abc import Sequence

import numpy as np

from depthcast.costs import timed
from depthcast.errors import InputError
from depthcast.geometry.camera import Camera
from depthcast.geometry.view import View
from depthcast.readout import exact
from depthcast.readout.fusion import FusionTable
from depthcast.readout.prediction import Prediction
from depthcast.splat.devices import Renderer


class Fusion:
    """A fitted table, with the H-JEPA model that it was fitted with if it needs one."""

    def __init__(self, table: FusionTable, device: str) -> None:
        self.table, self._jepa = table, None
        if table.needs_log_p:
            from depthcast.models.jepa import load_jepa

            self._jepa = load_jepa(device=device)
            if self._jepa.sha256 != table.jepa_sha256:
                raise InputError(
                    f"The table {table.arm} was fitted with the H-JEPA model whose SHA-256 is {table.jepa_sha256}, "
                    f"but the one in use has {self._jepa.sha256}. Set DEPTHCAST_JEPA to that model's file."
                )

    def log_p(self, views: Sequence[View], query: Camera) -> np.ndarray | None:
        return None if self._jepa is None else self._jepa.log_p(views, query)


def predict_exactly(
    method: str,
    views: Sequence[View],
    renderer: Renderer | None,
    fusion: Fusion | None,
    query: Camera,
    near_px: float,
    no_hit_m: float,
) -> Prediction:
    costs: dict[str, float] = {}
    with timed(costs, "R7_s"):
        r7 = exact.reproject(views, query, near_px, no_hit_m)
    layers = {"R7": r7.depth_m, "hit": r7.hit, "NEAR7": r7.near}
    if renderer is None:
        return Prediction(depth=r7.depth_m.copy(), observed=r7.hit.copy(), color=r7.color, layers=layers, costs=costs)
    with timed(costs, "F7_s"):
        rendering = renderer.render(query)
        f7_m, covered = exact.state_depth(rendering, r7.depth_m), exact.covered_by(rendering)
    layers |= {"F7": f7_m, "alpha": rendering.alpha, "covered": covered}
    with timed(costs, "fusion_s"):
        if fusion is not None:
            if (log_p := fusion.log_p(views, query)) is not None:
                layers["log_p"] = log_p
            depth_m = fusion.table.apply(r7.depth_m, f7_m, rendering.alpha, r7.near, log_p)
        else:
            depth_m = exact.core_b(r7.depth_m, f7_m) if method == "core-b" else f7_m.copy()
    color = exact.state_color(rendering, r7.color)
    return Prediction(depth=depth_m, observed=r7.hit | covered, color=color, layers=layers, costs=costs)
