"""The report's contents: the analysis, with the costs and the audit trail that are kept apart from it."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from depthcast.study.folder import Study
from depthcast.study.records import Record, encode
from depthcast.study.report_page import contrast_label, interval_text, page
from depthcast.study.seals import SealedCohort
from depthcast.support.atomic import write_bytes
from depthcast.support.errors import InputError, OutputError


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
    files = {out / "report.json": encode(report), out / "report.html": page(report).encode(errors="replace")}
    if not overwrite and (taken := [path for path in files if path.exists()]):
        raise OutputError(f"{taken[0]} already exists. Choose another --out, or pass --overwrite.")
    for path, data in files.items():
        write_bytes(path, data)
    return report, out / "report.html"


def summary_lines(report: Record) -> list[str]:
    analysis = report["analysis"]
    rows = [(contrast_label(each), each["cohort"], interval_text(each), each) for each in analysis["contrasts"]]
    widths = [max(len(row[column]) for row in rows) for column in range(3)] if rows else []
    lines = [
        "  ".join([*(text.ljust(width) for text, width in zip(texts, widths, strict=True)), contrast["verdict"]])
        + ("" if contrast["role"] == "confirm" else " (descriptive)")
        for *texts, contrast in rows
    ]
    if failures := sum(len(cohort["failures"]) for cohort in analysis["cohorts"].values()):
        lines.append(f"{failures} episode(s) failed and are left out of every arm. The report lists them.")
    if report["unreadable_truth"]:
        lines.append(f"{len(report['unreadable_truth'])} venue(s) have unreadable truth. The report lists them.")
    lines += [f"Outcome: {analysis['outcome']}"] if analysis["outcome"] else []
    return [line.replace("−", "-") for line in lines]  # not every terminal's encoding has the minus sign
