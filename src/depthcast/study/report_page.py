"""The report as one HTML file, with no script and nothing to fetch."""

import itertools
from collections.abc import Iterable, Sequence
from html import escape

from depthcast.methods.published.fusion import ARM_FEATURES, FEATURE_BINS
from depthcast.study.records import Record
from depthcast.study.report_charts import ForestAxis, venue_bars, weight_cell
from depthcast.study.scores import REGIONS

_STYLE = """
body{font:15px/1.5 system-ui,sans-serif;color:#1c2128;background:#fff;max-width:1080px;margin:2em auto;padding:0 1em}
h1{margin-bottom:.2em}h2{margin-top:2em;border-bottom:1px solid #d8dee4}h3{margin:1.4em 0 .3em}
.outcome{font-size:1.25em;background:#f2f5f8;padding:.6em 1em;border-radius:6px}.aside{color:#59636e}
.alert{background:#fff4d6;padding:.5em 1em;border-radius:6px}.scroll{overflow-x:auto}
table{border-collapse:collapse;font-variant-numeric:tabular-nums;margin:.4em 0}
th,td{padding:0 .7em;height:28px;text-align:left}th{color:#59636e;font-weight:600}tbody tr{border-top:1px solid #eaeef2}
.figures td,.figures th{text-align:right}.figures td:first-child,.figures th:first-child{text-align:left}
.forest td{white-space:nowrap}.side{display:flex;flex-wrap:wrap;gap:0 3em}.empty{color:#8c959f}
svg{display:block}svg text{font-size:12px;fill:#59636e;font-weight:400}circle,rect{fill:currentColor}
.zero{stroke:#8c959f}.span{stroke:currentColor;stroke-width:2}.bars{max-width:880px}
.SUPPORTED{color:#0b62c4}.PARTIAL{color:#7a4fc9}.HARMFUL{color:#c2410c}.NOT_ESTABLISHED{color:#59636e}
summary{cursor:pointer}details{margin:.4em 0}details details{margin-left:1.5em}
pre{background:#f6f8fa;padding:1em;overflow-x:auto}code{overflow-wrap:anywhere}
"""
_ROLES = {"fit": "used for fitting: descriptive", "confirm": "confirmation", "describe": "descriptive"}


class _Markup(str):
    """HTML that is safe as it is. Every other value is escaped where it enters a table."""


def contrast_label(contrast: Record) -> str:
    name = f"{contrast['name']}: " if contrast["name"] else ""
    return f"{name}{contrast['a']} − {contrast['b']}" + (
        "" if contrast["region"] == "all" else f" ({contrast['region']})"
    )


def interval_text(contrast: Record) -> str:
    return "no venue" if contrast["mean"] is None else "{mean:+.5f} [{low:+.5f}, {high:+.5f}]".format(**contrast)


def page(report: Record) -> str:
    analysis = report["analysis"]
    sections = [
        f"<h1>{escape(analysis['study'])}</h1><p>{escape(report['question'])}</p>",
        _headline(report),
        _contrasts(analysis),
        _venue_differences(analysis["contrasts"]),
        _scores(analysis["cohorts"]),
        _weights(report["fusion"]),
        _costs(report),
        _failures(report),
        _integrity(report),
    ]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(analysis['study'])}</title><style>{_STYLE}</style><body>{''.join(sections)}</body></html>\n"
    )


def _cell(value: object, tag: str = "td") -> str:
    if isinstance(value, _Markup):
        return value if value.startswith("<td") else f"<{tag}>{value}</{tag}>"
    text = "–" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
    return f"<{tag}>{escape(text)}</{tag}>"


def _table(heads: Sequence[object], rows: Iterable[Sequence[object]], style: str = "") -> str:
    head = "".join(_cell(each, "th") for each in heads)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    return (
        f'<div class="scroll"><table class="{style}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    )


def _folded(title: str, contents: str, shown: bool = False) -> str:
    return f"<details{' open' * shown}><summary>{escape(title)}</summary>{contents}</details>"


def _cohort_heading(name: str, cohort: Record) -> str:
    return (
        f'<h3>{escape(name)} <small class="aside">{len(cohort["venues"])} venues, {_ROLES[cohort["role"]]}</small></h3>'
    )


def _headline(report: Record) -> str:
    analysis = report["analysis"]
    text = f'<p class="outcome">Outcome: <b>{escape(analysis["outcome"])}</b></p>' if analysis["outcome"] else ""
    failures = sum(len(cohort["failures"]) for cohort in analysis["cohorts"].values())
    counts = {
        "failed episode(s), left out of every arm": failures,
        "venue(s) with unreadable truth": len(report["unreadable_truth"]),
        "amendment(s)": len(report["amendments"]),
        "excluded venue(s)": len(report["exclusions"]),
        "run(s) stopped by a broken rule": len(report["refusals"]),
    }
    notes = [f"{count} {what}" for what, count in counts.items() if count]
    return text + (f'<p class="alert">This study has {"; ".join(notes)}. See below.</p>' if notes else "")


def _contrasts(analysis: Record) -> str:
    parts = []
    for name, cohort in analysis["cohorts"].items():
        if not (contrasts := [each for each in analysis["contrasts"] if each["cohort"] == name]):
            continue
        axis = ForestAxis(contrasts)
        rows = [
            (
                _Markup(f"<b>{escape(contrast_label(each))}</b>") if each["name"] else contrast_label(each),
                _Markup(axis.row(each)),
                interval_text(each),
                f"{each['better'] + each['tied']} of {each['venues']}",
                _Markup(f'<span class="{each["verdict"]}">{each["verdict"]}</span>'),
            )
            for each in contrasts
        ]
        heads = ("a − b", _Markup(axis.ends()), "mean [95% interval]", "b no worse", "verdict")
        parts.append(_cohort_heading(name, cohort) + _table(heads, rows, "forest"))
    note = "Differences in AbsRel, with a paired bootstrap over venues. Right of the line, b is better."
    return f'<h2>Contrasts</h2><p class="aside">{note}</p>{"".join(parts)}' if parts else ""


def _venue_differences(contrasts: list[Record]) -> str:
    named: list[str] = []
    others: list[str] = []
    for contrast in (each for each in contrasts if each["differences"]):
        rows = [(venue, f"{value:+.6f}") for venue, value in contrast["differences"].items()]
        contents = venue_bars(contrast["differences"]) + _folded("As a table", _table(("venue", "a − b"), rows))
        title = f"{contrast_label(contrast)}, on {contrast['cohort']}"
        (named if contrast["name"] else others).append(_folded(title, contents, bool(contrast["name"])))
    parts = named + ([_folded(f"{len(others)} contrasts without a name", "".join(others), not named)] if others else [])
    note = "One bar a venue. Above the line, b is better."
    return f'<h2>Differences by venue</h2><p class="aside">{note}</p>{"".join(parts)}' if parts else ""


def _scores(cohorts: Record) -> str:
    parts = []
    for name, cohort in cohorts.items():
        rows = [(arm, *scores.values()) for arm, scores in cohort["abs_rel"].items()]
        parts.append(f"<div>{_cohort_heading(name, cohort)}{_table(('arm', *REGIONS), rows, 'figures')}</div>")
    note = "AbsRel, as a mean over venues. Near is NEAR7 and far is the rest; covered is α ≥ 0.5 after FULL."
    return f'<h2>Scores</h2><p class="aside">{note}</p><div class="side">{"".join(parts)}</div>'


def _weights(fusion: Record) -> str:
    if not fusion["tables"]:
        return ""
    rows, parts = [], []
    for table in fusion["tables"]:
        arm = table["arm"]
        if ARM_FEATURES[arm]:
            fitted = f"{len(table['weights'])} bins"
            parts.append(_folded(arm, _weight_table(table, fusion["bin_pixels"][arm]), arm != "KF_FULL"))
        else:
            fitted = f"log R = {table['log_r']:g}" if arm == "KALMAN" else f"w = {table['weights'][0]:g}"
        rows.append((arm, fitted, fusion["fitted_abs_rel"][arm], fusion["leave_one_out_abs_rel"][arm]))
    return (
        '<h2>Fusion weights</h2><p class="aside">Depth is R7<sup>1−w</sup> · F7<sup>w</sup> on covered pixels. '
        "Columns are bins of DIS, headed by their lower edges. Grey cells had no pixel. Leaving one venue out is "
        "descriptive, and decides nothing.</p>"
        + _table(("arm", "fit", "AbsRel on the fit cohorts", "leaving one venue out"), rows, "figures")
        + "".join(parts)
    )


def _weight_table(table: Record, pixels: list[int]) -> str:
    def bin_names(feature: str) -> list[str]:
        if feature == "NEAR":
            return ["far", "near"]
        edges = table["edges"][feature]
        return [f"{feature} < {edges[0]:.5g}", *(f"{feature} ≥ {edge:.5g}" for edge in edges)]

    labels = [", ".join(names) for names in itertools.product(*map(bin_names, ARM_FEATURES[table["arm"]][1:]))]
    rows = []
    for row, label in enumerate(labels):
        places = (column * len(labels) + row for column in range(FEATURE_BINS["DIS"]))
        rows.append((label or "w", *(_Markup(weight_cell(table["weights"][at], pixels[at])) for at in places)))
    return _table(("DIS from", "0", *(f"{edge:.2g}" for edge in table["edges"]["DIS"])), rows, "figures")


def _costs(report: Record) -> str:
    rows = [
        (f"{each['product']}: {each['cost']}", each["episodes"], f"{each['median']:.3f}", f"{each['max']:.3f}")
        for each in report["costs"]
    ]
    return (
        f'<h2>Costs</h2><p class="aside">For one episode, on {escape(" and ".join(report["devices"]))}. Seconds (_s) '
        "are by the clock; a worker's first episode may include compiling. Memory is the worker's peak so far.</p>"
        + _table(("cost", "episodes", "median", "most"), rows, "figures")
    )


def _failures(report: Record) -> str:
    cohorts = report["analysis"]["cohorts"].values()
    groups = {
        "Failed episodes": [(each["episode"], each["cause"]) for cohort in cohorts for each in cohort["failures"]],
        "Queries with no valid truth": [(e["venue"], e["queries"]) for c in cohorts for e in c["without_truth"]],
        "Venues whose truth could not be read": list(report["unreadable_truth"].items()),
        "Excluded venues": [(each["venue"], each["reason"]) for each in report["exclusions"]],
        "Scans passed over at the lock": [(each["scan"], each["reason"]) for each in report["skipped"]],
        "Warnings": [(each["product"], each["text"]) for each in report["warnings"]],
    }
    parts = [
        _folded(f"{title}: {len(rows)}", _table((), rows), len(rows) <= 10) for title, rows in groups.items() if rows
    ]
    return "<h2>Failures</h2>" + ("" if groups["Failed episodes"] else "<p>No episode failed.</p>") + "".join(parts)


def _integrity(report: Record) -> str:
    analysis = report["analysis"]
    notes = [
        f"The analysis ran twice and agreed byte for byte. The journal logs {report['truth_reads']:,} reads of truth.",
        *(
            f"The protected cohort {name} ({count} venues) was not opened."
            for name, count in report["protected"].items()
        ),
        *(f"{count} sealed products were reused from {study}." for study, count in report["reused_seals"].items()),
        *report["earlier_reads"],
        *(
            f"Amendment {number}, {each['time']}: {each['reason']}"
            for number, each in enumerate(report["amendments"], 1)
        ),
        *(f"A run was stopped. {cause}" for cause in report["refusals"]),
    ]
    code = analysis["code"]
    hashes = {
        "protocol": analysis["protocol_sha256"],
        f"depthcast {code['depthcast']}, lift {code['lift_version']}": code["sha256"],
        **analysis["models"],
        "fusion_tables.json": analysis["fusion_tables_sha256"],
        "analysis.json": report["analysis_sha256"],
    }
    rows = [(name, _Markup(f"<code>{escape(value)}</code>")) for name, value in hashes.items()]
    return (
        f"<h2>Integrity</h2><ul>{''.join(f'<li>{escape(note)}</li>' for note in notes)}</ul>"
        + _table(("", "SHA-256"), rows)
        + _folded("Order of events", _table(("time", "event", ""), (list(each.values()) for each in report["events"])))
        + _folded("Protocol", f"<pre>{escape(report['protocol'])}</pre>")
    )
