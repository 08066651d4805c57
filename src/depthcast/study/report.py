"""The report's contents: the analysis, with the costs and the audit trail that are kept apart from it."""

import itertools
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from depthcast.scoring import statistics
from depthcast.scoring.scores import MEANINGS
from depthcast.study import report_text
from depthcast.study.folder import Study, study_folder, working_on
from depthcast.study.provenance import code_record
from depthcast.study.records import IntegrityError, Record, decode, encode, read_bytes, sha256
from depthcast.study.seals import SealedCohort
from depthcast.support.atomic import write_bytes
from depthcast.support.errors import InputError, OutputError
from depthcast.support.pages import render
from depthcast.support.tables import table_files


def report_of(study: Study) -> Record:
    analysis = study.journal.last("analysis", amendments=len(study.records) - 1)
    freeze = study.journal.last("freeze")
    if analysis is None or freeze is None:
        raise InputError(f"{study.folder} has no analysis yet. Finish it with: depthcast study run {study.folder}")
    # Later events, such as the reads of `verify`, are left out, so that the report stays the same.
    journal = study.journal.until(analysis)
    receipts = {name: each for cohort in study.scored for name, each in SealedCohort(study, cohort).receipts().items()}
    return {
        "question": study.protocol.question,
        "result": report_text.headline(study.read_record(analysis)),
        "lock_sha256": journal.events[0]["sha256"],
        "unpinned_files": [
            {"product": product, "file": file, "sha256": found}
            for product, file, found in sorted(
                {
                    (name.rsplit(".", 1)[1], *pair)
                    for name, each in receipts.items()
                    for pair in each.get("unpinned", {}).items()
                }
            )
        ],
        "analysis": study.read_record(analysis),
        "analysis_sha256": analysis["sha256"],
        "fusion": study.read_record(freeze),
        "costs": _costs(receipts),
        "devices": dict(Counter(receipt["device"] for receipt in receipts.values())),
        "warnings": [{"product": name, "text": text} for name, each in receipts.items() for text in each["warnings"]],
        "reused_seals": dict(Counter(each["reused_from"] for each in receipts.values() if "reused_from" in each)),
        "earlier_reads": [note for event in journal.all("open") for note in event["earlier_reads"]],
        "unreadable_truth": {event["venue"]: event["cause"] for event in journal.all("unreadable")},
        "refusals": [event["cause"] for event in journal.all("refusal")],
        "protected": {cohort: len(study.planned[cohort]) for cohort in study.protocol.named("protected")},
        "exclusions": [exclusion.model_dump() for exclusion in study.protocol.exclusions],
        "skipped": [each for record in study.records for each in record["skipped"]],
        "amendments": [
            {key: each[key] for key in ("time", "reason", "concerns")} | {"changed": _changed(before, each)}
            for before, each in itertools.pairwise(study.records)
        ],
        "events": [
            {"time": event["time"], "event": event["event"], "subject": event.get("cohort") or event["file"]}
            for event in journal.events
            if event["event"] in ("lock", "amend", "seal", "open", "freeze", "analysis")
        ],
        "truth_reads": len(journal.all("read")),
        "protocol": study.text,
    }


def _changed(before: Record, after: Record) -> list[str]:
    models = [name for name, found in after["models"].items() if before["models"].get(name) != found]
    return ["depthcast's code"] * (before["code"] != after["code"]) + models


def _costs(receipts: dict[str, Record]) -> list[Record]:
    values = defaultdict(list)
    for name, receipt in receipts.items():
        for cost, value in receipt["costs"].items():
            values[name.rsplit(".", 1)[1], cost].append(value)
    return [
        {"product": product, "cost": cost, "episodes": len(each), "median": float(np.median(each)), "max": max(each)}
        for (product, cost), each in values.items()
    ]


def report_files(report: Record) -> dict[str, bytes]:
    tables = report_text.tables(report)
    values = {"words": report_text, "meanings": MEANINGS, "least_venues": statistics.LEAST_VENUES, "report": report}
    page = render("study/report.html", **report, **values, tables=tables)
    return {"report.json": encode(report), "report.html": page} | table_files(tables)


def write_report(path: Path, out: Path | None = None, overwrite: bool = False) -> tuple[Record, Path]:
    """Into the study's own results, whose hashes go in the journal; or into `out`, which leaves the study untouched."""
    own = (folder := study_folder(path)) / "results"
    if out is not None and out.resolve() != own:
        files = report_files(report := report_of(Study(folder)))
        if not overwrite and (taken := [out / name for name in files if (out / name).exists()]):
            raise OutputError(f"{taken[0]} already exists. Choose another --out, or pass --overwrite.")
        for name, data in files.items():
            write_bytes(out / name, data)
        return report, out / "report.html"
    with working_on(folder):
        files = report_files(report := report_of(study := Study(folder)))
        for name, data in files.items():
            write_bytes(own / name, data)
        hashes = {name: sha256(data) for name, data in files.items()}
        if not study.journal.all("report", files=hashes):
            study.journal.add("report", files=hashes, code=code_record()["sha256"], analysis=report["analysis_sha256"])
    return report, own / "report.html"


def check_report(study: Study, folder: Path) -> str:
    """Each file must be what the study gives now, or what the journal says that it gave earlier."""
    tables = (path for kind in ("csv", "tex") for path in folder.glob(f"tables/*.{kind}"))
    shown = [path for path in (folder / "report.json", folder / "report.html", *sorted(tables)) if path.exists()]
    if not shown:
        return f"note  {folder} holds no report."
    analysis = study.journal.last("analysis", amendments=len(study.records) - 1)
    fresh = report_files(report := report_of(study)) if analysis else {}
    # What this code wrote from this analysis is made again, and is not taken on the journal's word.
    now = (code_record()["sha256"], analysis and analysis["sha256"])
    earlier = [event for event in study.journal.all("report") if (event["code"], event["analysis"]) != now]
    unsealed = study.records[0]["version"] == 1 and not study.journal.all("report")
    notes = []
    for path in shown:
        name, data = path.relative_to(folder).as_posix(), read_bytes(path)
        if data == fresh.get(name):
            continue
        if any(event["files"].get(name) == sha256(data) for event in earlier):
            notes.append("An earlier depthcast wrote it, or it predates an amendment; it is as it was written.")
        elif unsealed and not analysis:
            notes.append("It predates an amendment, and depthcast 0.1.0 sealed no report, so it cannot be checked.")
        elif unsealed and _agrees_unsealed(path, data, report):
            notes.append(
                "depthcast 0.1.0 sealed no report, so of its page only the outcome and contrasts were checked."
            )
        else:
            raise IntegrityError(
                f"Edited report: {path} is not what the study's seals and truth give. "
                f"Write it again with: depthcast study report {study.folder}"
            )
    if notes:
        return f"note  The report in {folder}: {notes[-1]} `depthcast study report` writes a new one."
    return f"ok    Reporting again gives the {len(shown)} files in {folder}, byte for byte."


def _agrees_unsealed(path: Path, data: bytes, report: Record) -> bool:
    """For a report of 0.1.0. It had fewer fields, and counted the reads of `verify` too."""
    if path.suffix == ".json":
        stored, older = decode(data, path), report | {"version": 1}
        older["amendments"] = [{k: v for k, v in each.items() if k != "changed"} for each in report["amendments"]]
        return all(
            stored.get(key) == older[key]
            for key in older.keys() - {"result", "lock_sha256", "unpinned_files", "truth_reads"}
        )
    analysis, page = report["analysis"], data.decode(errors="replace")
    contrasts = [each for name in analysis["cohorts"] for each in analysis["contrasts"] if each["cohort"] == name]
    found = re.findall(r'</svg></td><td>([^<]*)</td><td>[^<]*</td><td><span class="\w+">(\w+)</span>', page)
    outcome = re.findall(r"Outcome: <b>(.*?)</b>", page) == [analysis["outcome"]] * bool(analysis["outcome"])
    return (
        path.suffix == ".html"
        and outcome
        and found == [(report_text.interval_text(e), e["verdict"]) for e in contrasts]
    )
