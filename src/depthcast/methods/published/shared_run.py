"""One run of test-time training that serves every published method, action and fusion arm, as in a study."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.methods.interface import Log
from depthcast.methods.published import exact
from depthcast.methods.published.gaussian_state import encode, trained
from depthcast.methods.published.method import TTT, Published
from depthcast.methods.published.settings import PublishedSettings
from depthcast.methods.table import method_named
from depthcast.splat.devices import make_renderer
from depthcast.splat.gaussians import Rendering
from depthcast.support.costs import timed

Layers = dict[str, np.ndarray]


def published_method(name: str) -> Published | None:
    return method if isinstance(method := method_named(name), Published) else None


def shared_layers(
    frames: Sequence[Frame], queries: Sequence[Camera], settings: PublishedSettings, short_steps: int, jepa: Any = None
) -> tuple[list[Layers], Log]:
    """At each query: R7, its hits, NEAR7, F7 after each action, and alpha after FULL. These are the stages of `fit`."""
    log, steps = Log(), {"OFF": 0, "SHORT": min(short_steps, settings.steps), "FULL": settings.steps}
    arrivals, log.warnings = TTT.intake(settings).take(frames)
    views, start = [arrival.view for arrival in arrivals], encode(arrivals, settings, log)
    gaussians = trained(start.gaussians, views, set(steps.values()), settings, log, jepa=jepa)
    with timed(log.costs, "R7_s"):
        read_outs = [exact.reproject(views, query, settings.near_px, settings.no_hit_m) for query in queries]
    results: list[Layers] = [{"R7": r7.depth_m, "hit": r7.hit, "NEAR7": r7.near} for r7 in read_outs]

    @cache  # with few steps, actions are the same state
    def rendered(taken: int) -> tuple[list[Rendering], dict[str, float]]:
        costs: dict[str, float] = {}
        with timed(costs, "s"):
            renderer = make_renderer(gaussians[taken], settings.device)
            return [renderer.render(query) for query in queries], costs

    for action, taken in steps.items():
        renderings, costs = rendered(taken)
        log.costs[f"F7_{action}_s"] = costs["s"]
        for layers, rendering in zip(results, renderings, strict=True):
            layers |= {"alpha": rendering.alpha, action: exact.state_depth(rendering, layers["R7"])}
    return results, log


def depth_of(name: str, layers: Layers) -> np.ndarray:
    """What the published method of that name predicts."""
    method = published_method(name)
    assert method is not None
    if method.averages:
        return exact.core_b(layers["R7"], layers["FULL"])
    return layers["FULL" if method.trains else "OFF" if method.lifts else "R7"]
