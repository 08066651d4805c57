"""Each way of leaking truth or changing a study by accident is refused or caught, by name."""

import json
import shutil

import pytest
from layouts.nerfstudio import write_nerfstudio
from studies import COHORTS, ROOMS, append, cohort, flip_a_byte, locked_study, result, run_here, table, write_study

from depthcast.captures.capture import Capture
from depthcast.study import producers
from depthcast.study import run as running
from depthcast.study.folder import Study, working_on
from depthcast.study.journal import Journal
from depthcast.study.locking import amend, lock
from depthcast.study.provenance import code_record
from depthcast.study.records import IntegrityError
from depthcast.study.report import report_of, write_report
from depthcast.study.teacher import TeacherAccess
from depthcast.study.verify import verify
from depthcast.support.errors import InputError, OutputError
from depthcast.synthetic.capture import GeneratedCapture

SCANS = table("sources", name="rooms", captures="scans", strides=[1], crop=False)
NAMED_SCANS = cohort("fit", "fit", venues=["a"]) + cohort("confirm", "confirm", venues=["b"])
NEW_CONTRAST = table("contrasts", a="KF", b="R7", cohorts=["confirm"], region="near")


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    """One study, as it stood after each stage."""
    root = tmp_path_factory.mktemp("stages")
    folder = locked_study(root / "work", cohort("reserve", "protected", count=1))
    shutil.copytree(folder, root / "lock")
    for stage in ("predict", "fit", "confirm"):
        run_here(folder, stage)
        shutil.copytree(folder, root / stage)
    return root


@pytest.fixture
def after(stages, tmp_path):
    return lambda stage: shutil.copytree(stages / stage, tmp_path / stage)


@pytest.fixture
def with_scans(tmp_path):
    for seed, name in enumerate("ab"):
        write_nerfstudio(GeneratedCapture(seed, 16, (24, 16), sensor="exact"), tmp_path / "scans" / name)
    return tmp_path


def read_truth(folder, name):
    study = Study(folder)
    return TeacherAccess(study).read(name, study.venues(name)[0], "test")


@pytest.mark.parametrize(
    "pattern",
    ["sealed/*.npz", "sealed/*.json", "truth/*", "audit/lock.json", "audit/manifest*", "results/fus*", "results/ana*"],
)
def test_one_changed_byte_is_caught(after, pattern):
    folder = after("confirm")
    flip_a_byte(changed := min(folder.glob(pattern)))
    with pytest.raises(IntegrityError, match=f"Broken seal: .*{changed.name}"):
        list(verify(folder))


@pytest.mark.parametrize("manifest_written", [True, False])
def test_a_broken_seal_stops_a_run_before_any_truth(after, manifest_written):
    folder = after("predict" if manifest_written else "lock")
    if not manifest_written:
        shutil.copytree(after("predict") / "sealed", folder / "sealed")
    flip_a_byte(max(folder.glob("sealed/*.npz")))
    with pytest.raises(IntegrityError, match="Broken seal"):
        run_here(folder)
    assert not (folder / "truth").exists()


def test_the_gate_keeps_the_order(after):
    with pytest.raises(IntegrityError, match="Truth before the seal"):
        read_truth(after("lock"), "fit")
    sealed = after("predict")
    assert read_truth(sealed, "fit")
    with pytest.raises(IntegrityError, match="Truth before the freeze"):
        read_truth(sealed, "confirm")
    study = Study(sealed)
    with pytest.raises(IntegrityError, match="not in the cohort fit"):
        TeacherAccess(study).read("fit", study.venues("confirm")[0], "test")
    assert [(event["cohort"], event["purpose"]) for event in study.journal.all("read")] == [("fit", "test")]
    assert read_truth(after("fit"), "confirm")


def test_tables_that_changed_after_the_freeze_keep_the_gate_shut(after):
    flip_a_byte((folder := after("fit")) / "results/fusion_tables.json")
    with pytest.raises(IntegrityError, match=r"Broken seal: .*fusion_tables"):
        read_truth(folder, "confirm")


def test_a_protected_cohort_is_never_opened(after):
    folder = after("confirm")
    with pytest.raises(IntegrityError, match="Protected cohort"):
        read_truth(folder, "reserve")
    assert not list(folder.rglob(f"{Study(folder).venues('reserve')[0].slug}.*"))


def test_a_query_frame_that_has_no_file_of_its_own_is_caught(after, monkeypatch):
    read = Capture.__getitem__
    monkeypatch.setattr(Capture, "__getitem__", lambda scan, index: read(scan, index + 2))
    with pytest.raises(IntegrityError, match=r"Query image opened: .* the query frame 00028"):
        run_here(after("lock"))


def test_receipts_list_the_frames_that_were_read(stages):
    receipt = json.loads(min(stages.glob("confirm/sealed/*.1.state.json")).read_text())
    assert receipt["audit"]["frames"] == [f"{2 * pick:05d}" for pick in (0, 3, 4, 5, 8, 10, 13)]


def test_an_edited_protocol_is_refused(after):
    folder = after("lock")
    locked = (folder / "protocol.toml").read_text()
    (folder / "protocol.toml").write_text(locked.replace("steps = 2", "steps = 3"))
    for command in (run_here, lambda f: amend(f, "why"), lambda f: list(verify(f))):
        with pytest.raises(IntegrityError, match="Edited protocol: line 6 "):
            command(folder)
    (folder / "protocol.toml").write_text(locked + NEW_CONTRAST)
    with pytest.raises(IntegrityError, match=r"Edited protocol: .* after its locked end"):
        run_here(folder)
    (folder / "protocol.toml").write_text(locked)
    with pytest.raises(InputError, match="locked already"):
        lock(folder)


def test_an_amendment_cannot_change_a_locked_value(tmp_path):
    append(locked_study(tmp_path), 'region = "near"\n')
    with pytest.raises(IntegrityError, match="changes a locked value"):
        amend(tmp_path, "why")


@pytest.mark.parametrize(
    ("stage", "text"),
    [
        ("confirm", NEW_CONTRAST),
        ("confirm", "# only a remark\n"),
        ("confirm", table("rules", outcome="WON", positive=["P1"])),
        ("fit", table("arms", name="late", fusion="KF_DIS")),
        ("fit", cohort("more", "fit", count=1)),
    ],
)
def test_a_late_amendment_is_refused(after, stage, text):
    append(folder := after(stage), text)
    with pytest.raises(IntegrityError, match="Late amendment"):
        amend(folder, "why")
    assert not list(folder.glob("audit/amendment*"))


def test_timely_amendments_take_effect(after):
    folder = after("fit")
    locked, dropped = Study(folder).text, Study(folder).venues("confirm")[0].id
    append(folder, NEW_CONTRAST + table("exclusions", venue=dropped, reason="mirror"))
    assert amend(folder, "a region\n[[arms]]").records[-1]["concerns"] == ["confirm"]
    run_here(folder)
    append(folder, cohort("fresh", "confirm", count=1))
    amend(folder, "unread venues may join at any time")
    report = report_of(run_here(folder))
    assert report["protocol"].startswith(locked) and len(report["amendments"]) == 2
    assert [each["region"] for each in report["analysis"]["contrasts"]] == ["all", "near"]
    assert [len(each["venues"]) for each in report["analysis"]["cohorts"].values()] == [1, 1, 1]
    write_report(folder)
    assert all(line.startswith("ok") for line in verify(folder))


def test_a_changed_arm_needs_an_amendment_and_is_computed_again(tmp_path):
    source = "def predict(frames, cameras):\n    return [frames[0].depth * 0 + {} for _ in cameras]\n"
    (tmp_path / "flat.py").write_text(source.format(2))
    run_here(locked_study(tmp_path, table("arms", name="flat", entry_point="flat:predict")), "predict")
    before = {path: path.read_bytes() for path in tmp_path.glob("sealed/*")}
    (tmp_path / "flat.py").write_text(source.format(2.5))
    with pytest.raises(IntegrityError, match=r"Changed code or model: .*arm flat"):
        run_here(tmp_path)
    amend(tmp_path, "a better constant")
    run_here(tmp_path)
    assert all((path.read_bytes() != data) == ("arm-flat" in path.name) for path, data in before.items())


@pytest.mark.parametrize("where", ["depthcast.study.folder", "depthcast.study.producers"])
def test_other_code_is_refused_here_and_on_a_worker(after, monkeypatch, where):
    other = producers.code_record() | {"sha256": "0"}
    monkeypatch.setattr(f"{where}.code_record", lambda: other)
    with pytest.raises(IntegrityError, match="Changed code or model"):
        run_here(after("lock"))


@pytest.mark.parametrize("place", ["cli/a.py", "export/a.py", "study/report.html", "weights/a.bin"])
def test_the_lock_covers_every_file_wherever_it_lies(tmp_path, place):
    (file := tmp_path / place).parent.mkdir()
    hashes = set()
    for text in "ab":
        file.write_text(text)
        hashes.add(code_record.__wrapped__(tmp_path)["sha256"])
    assert len(hashes) == 2


def test_analyses_that_differ_are_not_kept(after, monkeypatch):
    monkeypatch.setattr(running, "analyse", lambda study, teacher, purpose: (purpose.encode(), {}))
    with pytest.raises(IntegrityError, match="two analyses"):
        run_here(folder := after("fit"))
    assert not (folder / "results/analysis.json").exists()


def test_the_journal_shows_edits_and_survives_a_torn_line(after):
    path = (folder := after("fit")) / "audit/journal.jsonl"
    path.write_bytes(path.read_bytes() + b'{"version": 1, "ti')
    run_here(folder)
    Journal(path).add("freeze", file="results/fusion_tables.json", sha256="0")
    with pytest.raises(IntegrityError, match="Events out of order"):
        list(verify(folder))
    path.write_bytes(path.read_bytes().replace(b'"purpose": "fit"', b'"purpose": "fix"', 1))
    with pytest.raises(IntegrityError, match="Edited journal"):
        list(verify(folder))


@pytest.mark.parametrize(
    "cohorts",
    [
        cohort("fit", "fit", venues=["generated-10", "generated-11"])
        + cohort("confirm", "confirm", venues=["generated-11"]),
        ROOMS.replace("rooms", "again") + cohort("fit", "fit") + cohort("confirm", "confirm", source="again", count=1),
    ],
)
def test_overlapping_cohorts_are_refused(tmp_path, cohorts):
    with pytest.raises(IntegrityError, match="Overlapping cohorts: the venue generated-1"):
        locked_study(tmp_path, cohorts=cohorts)


def test_two_links_to_one_capture_overlap(with_scans):
    (with_scans / "scans/c").symlink_to("a")
    with pytest.raises(IntegrityError, match="Overlapping cohorts: the same recording"):
        locked_study(with_scans, source=SCANS, cohorts=COHORTS)


def test_training_data_is_refused(tmp_path):
    seen = table("arms", name="own", predictions="files", trained_on=[f"generated-{seed}" for seed in range(20)])
    with pytest.raises(IntegrityError, match="Overlap with training data: the arm own"):
        locked_study(tmp_path, seen)
    with pytest.raises(InputError, match="less than 1000000"):
        locked_study(tmp_path, source=ROOMS.replace("[10, 17]", "[1000000, 1000007]"))


def test_the_venues_that_auto_has_seen_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("depthcast.methods.auto.model.AutoModel.venues", [f"generated-{seed}" for seed in range(20)])
    with pytest.raises(IntegrityError, match="Overlap with training data: the model of auto"):
        locked_study(tmp_path, table("arms", name="auto", method="auto"))


def test_the_ledger_guards_venues_across_studies(after, tmp_path):
    first = Study(after("confirm"))
    ids = {name: [venue.id for venue in venues] for name, venues in first.planned.items()}
    fresh = sorted({f"generated-{seed}" for seed in range(10, 18)} - {each for v in ids.values() for each in v})

    def second(name, fit, confirm):
        cohorts = cohort("fit", "fit", venues=fit) + cohort("confirm", "confirm", venues=confirm)
        return locked_study(
            tmp_path / name, cohorts=cohorts, ledger="../confirm/ledger.jsonl", top='reuse = ["../confirm"]'
        )

    with pytest.raises(IntegrityError, match="Spent cohort"):
        second("spent", fresh[:1], ids["fit"])
    with pytest.raises(IntegrityError, match="Protected cohort"):
        second("protected", ids["reserve"], fresh[:1])
    lawful, rival = second("lawful", ids["confirm"], fresh[:1]), second("rival", fresh[1:2], fresh[:1])
    report = report_of(run_here(lawful))
    assert report["reused_seals"] == {"../confirm": 4}
    assert "was read before by the study 'tiny'" in report["earlier_reads"][0]
    with pytest.raises(IntegrityError, match="Spent cohort"):
        run_here(rival)


@pytest.mark.parametrize("stage", ["lock", "fit"])
def test_a_copy_cannot_read_or_amend_what_its_original_has_read(after, tmp_path, stage):
    """Each has a ledger of its own in its folder."""
    copy = shutil.copytree(original := after(stage), tmp_path / "elsewhere/copy")
    run_here(original)
    with pytest.raises(IntegrityError, match=r"Spent cohort: .* a copy of this study"):
        run_here(copy)
    if stage == "fit":
        with pytest.raises(IntegrityError, match="Spent cohort"):
            read_truth(copy, "confirm")
    append(copy, NEW_CONTRAST)
    with pytest.raises(IntegrityError, match=r"Late amendment: .* by a copy of this study"):
        amend(copy, "a second try")
    moved = shutil.move(original, tmp_path / "moved")
    assert "ok    The ledger agrees with the journal." in verify(moved)


def test_a_run_that_is_killed_once_the_ledger_has_its_read_goes_on(after):
    run_here(folder := after("fit"))
    lines = (journal := folder / "audit/journal.jsonl").read_text().splitlines(True)
    journal.write_text("".join(lines[: max(n for n, line in enumerate(lines) if '"event": "open"' in line)]))
    run_here(folder)
    assert "ok    The ledger agrees with the journal." in verify(folder)


@pytest.mark.parametrize("edit", ["venue", "venue and checksum", "line", "file"])
def test_what_is_removed_from_the_ledger_is_noticed(after, edit):
    path = (folder := after("confirm")) / "ledger.jsonl"
    *entries, last = map(json.loads, path.read_text().splitlines())
    last |= {"venues": last["venues"][1:]} | ({"sha256": ""} if "checksum" in edit else {})
    kept = {"line": [*entries[1:], json.loads(path.read_text().splitlines()[-1])], "file": []}.get(
        edit, [*entries, last]
    )
    path.write_text("".join(json.dumps(entry) + "\n" for entry in kept))
    with pytest.raises(
        IntegrityError, match=r"Edited ledger: line 5" if edit == "venue" else "disagree on which venues"
    ):
        list(verify(folder))


def test_reuse_of_a_missing_study_is_noticed(after, tmp_path, cli):
    assert "no locked study" in cli("study", "lock", write_study(tmp_path / "second", top='reuse = ["../lock"]')).err
    earlier = after("lock")
    lock(tmp_path / "second")
    shutil.rmtree(earlier)
    assert "no locked study" in cli("study", "verify", tmp_path / "second").out
    assert "no locked study" in cli("study", "run", tmp_path / "second", "--workers", 0, "--until", "predict").err


def test_a_reused_seal_is_checked(after, tmp_path):
    flip_a_byte(min(after("predict").glob("sealed/*.npz")))
    with pytest.raises(IntegrityError, match="Broken seal"):
        run_here(locked_study(tmp_path / "second", top='reuse = ["../predict"]'))


def test_results_cannot_come_before_the_lock(tmp_path):
    with pytest.raises(InputError, match="not locked yet"):
        run_here(write_study(tmp_path))
    (tmp_path / "sealed").mkdir()
    with pytest.raises(IntegrityError, match="Results before the lock"):
        lock(tmp_path)


def test_two_commands_cannot_work_at_once(after):
    with working_on(folder := after("lock")), pytest.raises(OutputError, match="Another depthcast command"):
        run_here(folder)


def test_a_capture_that_changed_or_broke_is_reported(with_scans):
    locked_study(with_scans, source=SCANS, cohorts=NAMED_SCANS)
    listing = (path := with_scans / "scans/a/transforms.json").read_text()
    shutil.copy(with_scans / "scans/b/transforms.json", path)
    with pytest.raises(InputError, match="other frames or poses than at the lock"):
        run_here(with_scans)
    path.write_text(listing)
    run_here(with_scans, "fit")
    (with_scans / "scans/b/depth/00015.png").write_bytes(b"broken")
    with pytest.raises(InputError, match="The truth of b cannot be read"):
        run_here(with_scans)
    assert list(report_of(run_here(with_scans, accept_failures=True))["unreadable_truth"]) == ["b"]
    assert result(with_scans)["cohorts"]["confirm"]["without_truth"] == [{"venue": "b", "queries": 4}]
