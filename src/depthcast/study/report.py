"""The report's contents: the analysis, with the costs and the audit trail that are kept apart from it."""

import itertools
from collections import Counter, defaultdict
from pathlib import Path

from depthcast.scoring import statistics
from depthcast.scoring.scores import MEANINGS
from depthcast.study import report_text
from depthcast.study.analysis import Costs, cost_rows
from depthcast.study.folder import Study, study_folder, working_on
from depthcast.study.provenance import SHOWN_VERSIONS, code_record
from depthcast.study.records import IntegrityError, Record, encode, read_bytes, sha256
from depthcast.study.seals import SealedCohort
from depthcast.support.atomic import write_bytes
from depthcast.support.errors import InputError
from depthcast.support.guard import claim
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
    rendered = any(arm.shares_state and arm.method != "reproject" for arm in study.protocol.arms)
    locked, confirming = study.records[-1].get("environment", {}), study.protocol.named("confirm")
    return {
        "question": study.protocol.question,
        "result": report_text.headline(study.read_record(analysis)),
        "arms": {arm.name: report_text.arm_text(arm, study.protocol.settings) for arm in study.protocol.arms},
        "encoder": study.protocol.settings.encoder if rendered else None,
        "interval": study.interval,
        "environment": {name: locked[name] for name in SHOWN_VERSIONS if name in locked},
        "unconfined_arms": sorted(
            {n.rsplit(".arm-")[-1] for n, each in receipts.items() if each.get("confined") is False}
        ),
        "venues_named_by_path": sum(venue.named_by_path for name in confirming for venue in study.venues(name)),
        "confirmed_on_read_venues": [
            e["cohort"] for e in journal.all("open") if e["cohort"] in confirming and e["earlier_reads"]
        ],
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
        "costs": _costs(receipts) + analysis.get("costs", []),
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
    values: Costs = defaultdict(list)
    for name, receipt in receipts.items():
        for cost, value in receipt["costs"].items():
            values[name.rsplit(".", 1)[1], cost].append(value)
    return cost_rows(values)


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
        for name in files:
            claim(out / name, overwrite)
        for name, data in files.items():
            write_bytes(out / name, data)
        return report, out / "report.html"
    with working_on(folder):
        return _write_own(Study(folder)), own / "report.html"


def _write_own(study: Study) -> Record:
    files = report_files(report := report_of(study))
    for name, data in files.items():
        write_bytes(study.folder / "results" / name, data)
    hashes = {name: sha256(data) for name, data in files.items()}
    if (study.journal.last("report") or {}).get("files") != hashes:
        study.journal.add("report", files=hashes, code=code_record()["sha256"], analysis=report["analysis_sha256"])
    return report


def check_report(study: Study, folder: Path) -> str:
    """The files must be all that the study gives now, or all that the journal says it gave at some earlier time."""
    tables = (path for kind in ("csv", "tex") for path in folder.glob(f"tables/*.{kind}"))
    paths = [path for path in (folder / "report.json", folder / "report.html", *sorted(tables)) if path.exists()]
    shown = {path.relative_to(folder).as_posix(): sha256(read_bytes(path)) for path in paths}
    analysis, written = study.journal.last("analysis", amendments=len(study.records) - 1), study.journal.all("report")
    if not shown and not written:
        return f"note  {folder} holds no report."
    if study.records[0]["version"] == 1 and not written and folder == study.folder / "results":
        if analysis:
            _write_own(study)
        return "note  0.1.0 sealed no report, so it " + ("was written again." if analysis else "cannot be checked.")
    fresh = {name: sha256(data) for name, data in report_files(report_of(study)).items()} if analysis else {}
    if shown and shown == fresh:
        return f"ok    Reporting again gives the {len(shown)} files in {folder}, byte for byte."
    # What this code wrote from this analysis is made again, and is not taken on the journal's word.
    now = (code_record()["sha256"], analysis and analysis["sha256"])
    earlier = [event["files"] for event in written if (event["code"], event["analysis"]) != now]
    cure = f"Write it again with: depthcast study report {study.folder}"
    for name, found in shown.items():
        if all(files.get(name) != found for files in (fresh, *earlier)):
            raise IntegrityError(f"Edited report: {folder / name} is not what the study's seals and truth give. {cure}")
    # A table that only an earlier report had may be left beside a later one.
    wanted = min([fresh] * bool(fresh) + earlier, key=lambda files: len(files.items() - shown.items()))
    for name, _ in sorted(wanted.items() - shown.items()):
        raise IntegrityError(f"Edited report: {folder / name} is missing, or is of another report. {cure}")
    return (
        f"note  An earlier depthcast wrote the report in {folder}, or it predates an amendment; it is as it was "
        "written. `depthcast study report` writes a new one."
    )
