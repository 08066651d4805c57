"""A report in words and tables, for the page, the terminal, CSV and LaTeX alike."""

import itertools

from depthcast.methods.published.fusion import ARM_FEATURES
from depthcast.scoring import statistics
from depthcast.scoring.scores import MEANINGS
from depthcast.scoring.words import method_text
from depthcast.study.protocol import Arm, StudySettings
from depthcast.study.records import Record
from depthcast.support.tables import Rows

VERDICTS = {
    "SUPPORTED": "b is better: the interval lies above 0, at least 75% of venues agree, and no one venue carries it.",
    "PARTIAL": "b is better in the mean: the interval lies above 0, but the gain is not spread over the venues.",
    "HARMFUL": "b is worse: the interval lies below 0.",
    "NOT_ESTABLISHED": "The interval holds 0. That does not show the two to be equal.",
}
_CLAIMS = {
    "SUPPORTED": "{b} is better than {a}",
    "PARTIAL": "{b} is better than {a} in the mean, but not broadly",
    "HARMFUL": "{b} is worse than {a}",
    "NOT_ESTABLISHED": "No difference is established between {b} and {a}",
}
INTERVALS = {
    "published": "the paired percentile bootstrap of the CAJU-3D reports, which is too narrow on skewed differences",
    "studentised": "a paired, studentised bootstrap",
}
ENCODERS = {
    "lift": "depthcast's own lift of the measured depth, and not from DepthSplat as in the CAJU-3D reports",
    "depthsplat": "DepthSplat's encoder, with the measured depth injected",
}
_FUSIONS = {
    "CORE_B": "in equal parts",
    "GEO_U": "by one fitted weight",
    "KALMAN": "by a Kalman mask from H-JEPA's variance",
}


def arm_text(arm: Arm, settings: StudySettings) -> str:
    if arm.fusion:
        how = _FUSIONS.get(arm.fusion) or f"by weights fitted in bins of {', '.join(ARM_FEATURES[arm.fusion])}"
        return f"The reprojected depth and the trained Gaussians' depth, mixed {how}."
    if arm.action:
        steps = {"OFF": 0, "SHORT": min(settings.short_steps, settings.steps), "FULL": settings.steps}[arm.action]
        return f"Depth rendered from one Gaussian for each input pixel, after {steps} steps of test-time training."
    if arm.predictions:
        return f"Predictions made elsewhere, from the folder {arm.predictions}."
    text = f"{arm.method}: {method_text(arm.method)}" if arm.method else f"The authors' function {arm.entry_point}."
    options = ", ".join(f"{name} = {value}" for name, value in arm.options.items())
    return text + f" Options: {options}." * bool(options)


def score_of(contrast: Record) -> str:
    return str(contrast.get("score", "absrel"))


def contrast_label(contrast: Record) -> str:
    details = ", ".join(each for each in (score_of(contrast), contrast["region"]) if each not in ("absrel", "all"))
    name = f"{contrast['name']}: " if contrast["name"] else ""
    return f"{name}{contrast['a']} − {contrast['b']}" + (f" ({details})" if details else "")


def interval_text(contrast: Record) -> str:
    return "no venue" if contrast["mean"] is None else "{mean:+.5f} [{low:+.5f}, {high:+.5f}]".format(**contrast)


def standing(contrast: Record) -> str:
    """Why its verdict should not be relied on; empty if it can be."""
    reasons = {
        "descriptive": contrast["role"] != "confirm",
        "too few venues": contrast["venues"] < statistics.LEAST_VENUES,
    }
    return ", ".join(reason for reason, holds in reasons.items() if holds)


def headline(analysis: Record) -> str:
    """The result in one sentence. It is that of the first named confirming contrast, whichever way that went."""
    ordered = sorted(analysis["contrasts"], key=lambda each: (each["role"] != "confirm", not each["name"]))
    if not ordered:
        return "This study has no contrast, so it only describes its arms."
    first, cohort = ordered[0], analysis["cohorts"][ordered[0]["cohort"]]
    score, region = score_of(first), first["region"]
    if not first["venues"]:
        return f"No venue of the cohort {first['cohort']} could be scored for {contrast_label(first)}."
    published = score == "absrel" and region in cohort["abs_rel"][first["a"]]
    b, a = (
        cohort["abs_rel"][arm][region] if published else cohort["scores"][arm][region][score]
        for arm in (first["b"], first["a"])
    )
    claim = "{b} beside {a}, with no verdict ({why})" if standing(first) else _CLAIMS[first["verdict"]]
    measure = ("AbsRel" if score == "absrel" else score) + ("" if region == "all" else f" on {region} pixels")
    return (
        f"{claim.format(**first, why=standing(first))}: {measure} {b:.4f} against {a:.4f}, "
        f"on {first['venues']} venue{'s' * (first['venues'] > 1)} of the cohort {first['cohort']}."
    )


def cautions(report: Record) -> list[str]:
    """What a reader must know beside the result."""
    analysis = report["analysis"]
    small = [each for each in analysis["contrasts"] if standing(each) == "too few venues"]
    counts = {
        f"confirming contrast(s) have under {statistics.LEAST_VENUES} venues, too few for a verdict": len(small),
        "episode(s) failed, and are left out of every arm": sum(
            len(c["failures"]) for c in analysis["cohorts"].values()
        ),
        "venue(s) have unreadable truth": len(report["unreadable_truth"]),
        "amendment(s) followed the lock": len(report["amendments"]),
        "venue(s) were excluded": len(report["exclusions"]),
        "run(s) were stopped by a broken rule": len(report["refusals"]),
        "file(s) that the lock does not pin were read by an arm": len({e["file"] for e in report["unpinned_files"]}),
    }
    counts |= {
        "arm(s) ran where only Python's own reads of the captures could be stopped": len(report["unconfined_arms"]),
        "confirming cohort(s) hold venues whose truth another study had read": len(report["confirmed_on_read_venues"]),
        "confirming scan(s) count as a venue each, since no table says which show the same place": report[
            "venues_named_by_path"
        ],
    }
    return [f"{count} {what}." for what, count in counts.items() if count]


def tables(report: Record) -> dict[str, Rows]:
    """Those that have a row, by the name of their files."""
    analysis, fusion = report["analysis"], report["fusion"]
    subject = ["name", "a", "b", "score", "region", "cohort"]
    figures = ["venues", "mean", "low", "high", "better", "tied", "verdict"]
    contrasts = [each | {"score": score_of(each)} for each in analysis["contrasts"]]
    found: dict[str, Rows] = {
        "contrasts": [[*subject, *figures, "note"]]
        + [[*(each[key] for key in subject + figures), standing(each)] for each in contrasts],
        "differences": [[*subject, "venue", "difference"]]
        + [[*(each[key] for key in subject), *pair] for each in contrasts for pair in each["differences"].items()],
        "costs": [
            ["product", "cost", "episodes", "median", "most"],
            *(list(each.values()) for each in report["costs"]),
        ],
        "fusion": [["arm", "fit", "AbsRel on the fit cohorts", "leaving one venue out"]]
        + [
            [
                each["arm"],
                _fit(each),
                *(fusion[key][each["arm"]] for key in ("fitted_abs_rel", "leave_one_out_abs_rel")),
            ]
            for each in fusion["tables"]
        ],
    }
    for name, cohort in analysis["cohorts"].items():
        regions = next(iter(cohort["abs_rel"].values()))
        found[f"absrel.{name}"] = [
            ["arm", *regions],
            *([arm, *each.values()] for arm, each in cohort["abs_rel"].items()),
        ]
        others = [(arm, *pair) for arm, by_region in cohort.get("scores", {}).items() for pair in by_region.items()]
        titles = [title for title in MEANINGS if any(title in scores for _, _, scores in others)]
        found[f"scores.{name}"] = [["arm", "region", *titles]] + [
            [arm, region, *map(scores.get, titles)] for arm, region, scores in others
        ]
    for table in (each for each in fusion["tables"] if each["edges"]):
        labels, edges = bin_labels(table), ["0", *(f"{edge:.3g}" for edge in table["edges"]["DIS"])]
        rows = ([label, *table["weights"][row :: len(labels)]] for row, label in enumerate(labels))
        found[f"weights.{table['arm']}"] = [["DIS from", *edges], *rows]
    return {name: rows for name, rows in found.items() if len(rows) > 1}


def _fit(table: Record) -> str:
    if table["edges"]:
        return f"{len(table['weights'])} bins"
    return f"w = {table['weights'][0]:g}" if table["weights"] else f"log R = {table['log_r']:g}"


def bin_labels(table: Record) -> list[str]:
    """Of the bins of every feature but DIS, which varies slowest in a table's weights."""
    names = {"NEAR": ["far", "near"]}
    for feature, edges in table["edges"].items():
        names[feature] = [f"{feature} < {edges[0]:.5g}", *(f"{feature} ≥ {edge:.5g}" for edge in edges)]
    bins = itertools.product(*(names[name] for name in ARM_FEATURES[table["arm"]][1:]))
    return [", ".join(each) or "w" for each in bins]
