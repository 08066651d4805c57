"""One run of test-time training that serves every published method, action and fusion arm, as in a study."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.methods.interface import Log
from depthcast.methods.published.exact import core_b
from depthcast.methods.published.gaussian_state import encode, trained
from depthcast.methods.published.method import TTT, Published, PublishedState
from depthcast.methods.published.settings import PublishedSettings
from depthcast.methods.table import method_named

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
    results: list[Layers] = [{} for _ in queries]
    for action, taken in steps.items():
        state = PublishedState(TTT, settings, views, log, replace(start, gaussians=gaussians[taken]))
        for layers, query in zip(results, queries, strict=True):
            prediction = state.predict(query)
            layers |= {name: prediction.layers[name] for name in ("R7", "hit", "NEAR7", "alpha")}
            layers[action] = prediction.depth
            log.costs[f"F7_{action}_s"] = log.costs.get(f"F7_{action}_s", 0) + prediction.costs["F7_s"]
            log.costs["R7_s"] = log.costs.get("R7_s", 0) + prediction.costs["R7_s"] / len(steps)
    return results, log


def depth_of(name: str, layers: Layers) -> np.ndarray:
    """What the published method of that name predicts."""
    method = published_method(name)
    assert method is not None
    if method.averages:
        return core_b(layers["R7"], layers["FULL"])
    return layers["FULL" if method.trains else "OFF" if method.lifts else "R7"]
