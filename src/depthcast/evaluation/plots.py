"""The report's charts, as SVG."""

import io
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

_COLORS = ("#1769aa", "#e0701a", "#2b9348", "#9145b6", "#c2255c", "#6b5b3e")
_GUIDE: dict[str, Any] = {"color": "#59636e", "linestyle": ":", "linewidth": 1}
_FAINT: dict[str, Any] = {"linewidth": 0.8, "alpha": 0.3}


def charts(record: dict[str, Any]) -> list[tuple[str, str, bytes]]:
    """(title, caption, SVG) of each chart that some method has the scores for."""
    faint = " Faint lines are single captures." if len(record["captures"]) > 1 else ""
    kinds = (
        ("coverage", _calibration, "Calibration", "Intervals that hold what they promise lie on the diagonal." + faint),
        ("claimed_by_tenth", _reliability, "Claimed and actual error", "By tenths of each query's pixels." + faint),
        ("sparsification", _sparsification, "Sparsification", "Dashed: the oracle, which ranks by the true error."),
    )
    return [
        (title, caption, _svg(record, score, draw))
        for score, draw, title, caption in kinds
        if any(score in mean for mean in record["mean"].values())
    ]


def _svg(record: dict[str, Any], score: str, draw: Callable[..., None]) -> bytes:
    figure = Figure(figsize=(4.2, 3.7), layout="constrained")
    axes = figure.subplots()
    for (method, mean), color in zip(record["mean"].items(), itertools.cycle(_COLORS)):
        if score in mean:
            singles = [each["scores"][method] for each in record["captures"] if score in each["scores"][method]]
            draw(axes, record["curves"], mean, singles, {"color": color}, method.replace("$", r"\$").lstrip("_"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ed", linewidth=0.6)
    axes.legend(frameon=False, loc="upper left")
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def _calibration(axes: Any, curves: Any, mean: Any, singles: Any, style: Any, method: str) -> None:
    for single in singles:
        axes.plot(curves["levels"], single["coverage"], **style, **_FAINT)
    axes.plot(curves["levels"], mean["coverage"], "o-", markersize=3, label=method, **style)
    axes.axline((0, 0), (1, 1), **_GUIDE)
    axes.set(xlabel="Level of the interval", ylabel="Truth inside it", xlim=(0, 1), ylim=(0, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _reliability(axes: Any, curves: Any, mean: Any, singles: Any, style: Any, method: str) -> None:
    def points(scores: Any) -> np.ndarray:
        return np.maximum([scores["claimed_by_tenth"], scores["absrel_by_tenth"]], 1e-5)

    for single in singles:
        axes.loglog(*points(single), **style, **_FAINT)
    axes.loglog(*points(mean), "o-", markersize=3, label=method, **style)
    every = np.array([points(single) for single in singles])
    span = (every.min() / 1.5, every.max() * 1.5)
    axes.plot(span, span, **_GUIDE)
    axes.set(xlabel="Uncertainty", ylabel="AbsRel", xlim=span, ylim=span)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 3) if span[1] > 30 * span[0] else (1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))
        axis.set_minor_formatter(NullFormatter())


def _sparsification(axes: Any, curves: Any, mean: Any, singles: Any, style: Any, method: str) -> None:
    axes.plot(curves["kept_shares"], mean["sparsification"], label=method, **style)
    axes.plot(curves["kept_shares"], mean["sparsification_oracle"], "--", linewidth=1, **style)
    axes.set(xlabel="Pixels kept, the most certain first", ylabel="AbsRel of those kept", xlim=(0, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
