"""The page's words, as HTML."""

import math

from markupsafe import Markup

from depthcast.export.images import INTERVAL_LEVEL
from depthcast.mapping.mesh_measure import Length
from depthcast.methods.prediction import Prediction

Rgb = tuple[int, ...]

# Once the server is gone it can send nothing. viser then dims the panel, and this rule shows the notice.
STOPPED_NOTICE = Markup(
    '<style>.stopped {display: none} [style*="opacity: 0.5"] .stopped {display: block}</style>'
    '<p class="stopped" style="margin: 0.5em; padding: 0.6em; background: #900; color: white; font-weight: bold">'
    "The viewer has stopped, or cannot be reached. Run depthcast view again.</p>"
)


def tab_title(title: str) -> Markup:
    """viser has no call for it, and runs no script element. It does run an image's handler."""
    return Markup('<img hidden src="data:," alt="{}" onerror="document.title = this.alt">').format(title)


def progress(doing: str, share: float | None) -> Markup:
    value = Markup("") if share is None else Markup(' value="{:.3f}"').format(share)
    return Markup('{}…<progress style="display: block; width: 100%"{}></progress>').format(doing, value)


def paragraph(*parts: str) -> str:
    """Each part is plain text, unless it came from this module."""
    style = "margin: 0.2em 0.9em 0.5em; font-size: 0.8em; line-height: 1.4; overflow-wrap: anywhere"
    return str(Markup('<p style="{}">{}</p>').format(style, Markup(" ").join(parts)))


def swatch(rgb: Rgb, label: str) -> Markup:
    return Markup('<span style="color: rgb({}, {}, {})">■</span>&nbsp;{}').format(*rgb[:3], label)


def command(line: str) -> Markup:
    return Markup('<code style="display: block; user-select: all">{}</code>').format(line)


def reading(prediction: Prediction, middle: tuple[int, int]) -> str:
    """What is known at the pixel under the cross-hair. A guess gets no figure."""
    if not prediction.observed.any():
        return "Nothing in this view was observed, so all of its depth is a guess."
    if not prediction.observed[middle]:
        return "Nothing at the cross-hair was observed, so its depth is a guess."
    words = f"Depth at the cross-hair: {prediction.depth[middle]:.3f} m"
    if prediction.uncertainty is None:
        return f"{words}. This method has no error bars."
    low_m, high_m = (bound[middle] for bound in prediction.interval(INTERVAL_LEVEL))
    return (
        f"{words}, with an expected error of {prediction.uncertainty[middle]:.2%}. "
        f"It lies from {low_m:.3f} to {high_m:.3f} m with {INTERVAL_LEVEL:.0%} probability."
    )


def distance(length: Length) -> tuple[str, str]:
    """As a label, and in full. The bounds are rounded outwards."""
    low_m, high_m = math.floor(1000 * length.low) / 1000, math.ceil(1000 * length.high) / 1000
    return (
        f"{length.metres:.3f} ± {max(high_m - length.metres, length.metres - low_m):.3f} m",
        f"Distance: {length.metres:.3f} m. It lies from {low_m:.3f} to {high_m:.3f} m with {INTERVAL_LEVEL:.0%} "
        "probability, if the sensor's scale is right.",
    )
