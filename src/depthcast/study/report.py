"""The report's contents: the analysis, with the costs and the audit trail that are kept apart from it."""

import itertools
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from depthcast.methods.published.fusion import ARM_FEATURES
from depthcast.study.folder import Study
from depthcast.study.records import Record, encode
from depthcast.study.seals import SealedCohort
from depthcast.support.atomic import write_bytes
from depthcast.support.errors import InputError, OutputError
from depthcast.support.pages import render


def report_of(study: Study) -> Record:
    analysis = study.journal.last("analysis", amendments=len(study.records) - 1)
    freeze = study.journal.last("freeze")
    if analysis is None or freeze is None:
        raise InputError(f"{study.folder} has no analysis yet. Finish it with: depthcast study run {study.folder}")
    receipts = {name: each for cohort in study.scored for name, each in SealedCohort(study, cohort).receipts().items()}
    return {
        "question": study.protocol.question,
        "analysis": study.read_record(analysis),
        "analysis_sha256": analysis["sha256"],
        "fusion": study.read_record(freeze),
        "costs": _costs(receipts),
        "devices": dict(Counter(receipt["device"] for receipt in receipts.values())),
        "warnings": [{"product": name, "text": text} for name, each in receipts.items() for text in each["warnings"]],
        "reused_seals": dict(Counter(each["reused_from"] for each in receipts.values() if "reused_from" in each)),
        "earlier_reads": [note for event in study.journal.all("open") for note in event["earlier_reads"]],
        "unreadable_truth": {event["venue"]: event["cause"] for event in study.journal.all("unreadable")},
        "refusals": [event["cause"] for event in study.journal.all("refusal")],
        "protected": {cohort: len(study.planned[cohort]) for cohort in study.protocol.named("protected")},
        "exclusions": [exclusion.model_dump() for exclusion in study.protocol.exclusions],
        "skipped": [each for record in study.records for each in record["skipped"]],
        "amendments": [{key: each[key] for key in ("time", "reason", "concerns")} for each in study.records[1:]],
        "events": [
            {"time": event["time"], "event": event["event"], "subject": event.get("cohort") or event["file"]}
            for event in study.journal.events
            if event["event"] in ("lock", "amend", "seal", "open", "freeze", "analysis")
        ],
        "truth_reads": len(study.journal.all("read")),
        "protocol": study.text,
    }


def _costs(receipts: dict[str, Record]) -> list[Record]:
    values = defaultdict(list)
    for name, receipt in receipts.items():
        for cost, value in receipt["costs"].items():
            values[name.rsplit(".", 1)[1], cost].append(value)
    return [
        {"product": product, "cost": cost, "episodes": len(each), "median": float(np.median(each)), "max": max(each)}
        for (product, cost), each in values.items()
    ]


def write_report(study: Study, out: Path, overwrite: bool) -> tuple[Record, Path]:
    report = report_of(study)
    files = {out / "report.json": encode(report), out / "report.html": _page(report)}
    if not overwrite and (taken := [path for path in files if path.exists()]):
        raise OutputError(f"{taken[0]} already exists. Choose another --out, or pass --overwrite.")
    for path, data in files.items():
        write_bytes(path, data)
    return report, out / "report.html"


def _page(report: Record) -> bytes:
    helpers = {"label": contrast_label, "interval": interval_text, "bin_labels": _bin_labels, "score_table": _scores}
    return render("study/report.html", **report, cautions=cautions(report), **helpers)


def contrast_label(contrast: Record) -> str:
    name, region = f"{contrast['name']}: " * bool(contrast["name"]), f" ({contrast['region']})"
    return f"{name}{contrast['a']} − {contrast['b']}" + region * (contrast["region"] != "all")


def interval_text(contrast: Record) -> str:
    return "no venue" if contrast["mean"] is None else "{mean:+.5f} [{low:+.5f}, {high:+.5f}]".format(**contrast)


def cautions(report: Record) -> list[str]:
    """What a reader must know beside the result."""
    failures = sum(len(cohort["failures"]) for cohort in report["analysis"]["cohorts"].values())
    counts = {
        "episode(s) failed, and are left out of every arm": failures,
        "venue(s) have unreadable truth": len(report["unreadable_truth"]),
        "amendment(s) followed the lock": len(report["amendments"]),
        "venue(s) were excluded": len(report["exclusions"]),
        "run(s) were stopped by a broken rule": len(report["refusals"]),
    }
    return [f"{count} {what}." for what, count in counts.items() if count]


def _scores(by_arm: Record) -> tuple[list[str], list[list[object]]]:
    return ["arm", *next(iter(by_arm.values()))], [[arm, *scores.values()] for arm, scores in by_arm.items()]


def _bin_labels(table: Record) -> list[str]:
    """Of the bins of every feature but DIS, in the table's order."""
    names = {"NEAR": ["far", "near"]}
    for feature, edges in table["edges"].items():
        names[feature] = [f"{feature} < {edges[0]:.5g}", *(f"{feature} ≥ {edge:.5g}" for edge in edges)]
    return [", ".join(each) for each in itertools.product(*(names[name] for name in ARM_FEATURES[table["arm"]][1:]))]
