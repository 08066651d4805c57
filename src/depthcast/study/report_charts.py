"""The report's pictures, as inline SVG that sits in table rows and needs no script."""

from html import escape

from depthcast.study.records import Record

_WIDTH, _MARGIN = 300, 10


class ForestAxis:
    """One scale for a group of contrasts. It always holds zero."""

    def __init__(self, contrasts: list[Record]) -> None:
        ends = [0.0, *(each[end] for each in contrasts for end in ("low", "high") if each[end] is not None)]
        self._low, self._high = min(ends), max(ends)

    def _x(self, value: float) -> str:
        share = (value - self._low) / (self._high - self._low) if self._high > self._low else 0.5
        return f"{_MARGIN + share * (_WIDTH - 2 * _MARGIN):.1f}"

    def row(self, contrast: Record) -> str:
        marks = f'<path class="zero" d="M{self._x(0)} 0v28"/>'
        if contrast["mean"] is not None:
            marks += f'<path class="span" d="M{self._x(contrast["low"])} 14H{self._x(contrast["high"])}"/>'
            marks += f'<circle cx="{self._x(contrast["mean"])}" cy="14" r="3.5"/>'
        return f'<svg class="{contrast["verdict"]}" width="{_WIDTH}" height="28" aria-hidden="true">{marks}</svg>'

    def ends(self) -> str:
        return (
            f'<svg width="{_WIDTH}" height="16"><text x="{_MARGIN}" y="12">{self._low:+.2g}</text>'
            f'<text x="{_WIDTH - _MARGIN}" y="12" text-anchor="end">{self._high:+.2g}</text></svg>'
        )


def venue_bars(differences: dict[str, float]) -> str:
    """One bar a venue, from the worst for b to the best."""
    ordered = sorted(differences.items(), key=lambda item: item[1])
    low, high = min(ordered[0][1], 0), max(ordered[-1][1], 0)
    scale, step = 120 / ((high - low) or 1), min(800 / len(ordered), 40)
    zero = 10 + high * scale
    bars = [
        f'<rect class="{"SUPPORTED" if value > 0 else "HARMFUL"}" x="{75 + place * step:.1f}" '
        f'y="{zero - max(value, 0) * scale:.1f}" width="{0.85 * step:.2f}" height="{max(abs(value) * scale, 0.5):.1f}">'
        f"<title>{escape(venue)}: {value:+.6f}</title></rect>"
        for place, (venue, value) in enumerate(ordered)
    ]
    labels = "".join(
        f'<text x="68" y="{y}" text-anchor="end">{value:+.2g}</text>' for y, value in ((14, high), (134, low))
    )
    return (
        '<svg class="bars" viewBox="0 0 880 140" role="img" aria-label="The difference in each venue">'
        f'<path class="zero" d="M72 {zero:.1f}h{len(ordered) * step + 4:.0f}"/>{"".join(bars)}{labels}</svg>'
    )


def weight_cell(weight: float, pixels: int) -> str:
    if not pixels:
        return f'<td class="empty" title="No pixel">{weight:.2f}</td>'
    style = f"background:hsl(212 70% {97 - 62 * weight:.0f}%);color:{'#fff' if weight > 0.7 else '#111'}"
    return f'<td style="{style}" title="{pixels:,} pixels">{weight:.2f}</td>'
