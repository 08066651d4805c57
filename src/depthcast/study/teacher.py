"""The one gate to the truth."""

import io
import uuid
from typing import Any

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.study.cohorts import Venue, reopen
from depthcast.study.content import stored_sha256
from depthcast.study.folder import Study
from depthcast.study.records import IntegrityError, read_sealed, sha256
from depthcast.study.seals import SealedCohort, has_manifest
from depthcast.study.sources import truth_depth
from depthcast.support.atomic import write_bytes
from depthcast.support.errors import InputError


class TeacherAccess:
    """Gives a venue's query depths, logs each read, and refuses any that comes out of order.

    The order is: lock; seal the fit cohorts; read their truth; freeze the fusion tables; seal every other cohort;
    read their truth. It is checked against the journal and the files, never taken on a caller's word.
    """

    def __init__(self, study: Study, accept_failures: bool = False) -> None:
        self._study, self._accept_failures = study, accept_failures
        self._admitted: dict[str, set[str]] = {}
        self._first_sha256 = {event["venue"]: event["sha256"] for event in reversed(study.journal.all("read"))}

    def read(self, cohort: str, venue: Venue, purpose: str) -> dict[int, np.ndarray]:
        """(H, W) metres by frame index; 0 is missing. Empty for a venue whose failure to read was accepted."""
        if cohort not in self._admitted:
            self._admit(cohort)
        if venue.id not in self._admitted[cohort]:
            raise IntegrityError(f"The venue {venue.id} is not in the cohort {cohort}. Read it through its own cohort.")
        # The first read keeps a sealed copy, so that later ones are quick, and are sure to see the same truth.
        path = self._study.folder / "truth" / f"{venue.slug}.npz"
        if venue.id in self._first_sha256 and path.exists():
            data = read_sealed(path, self._first_sha256[venue.id])
        else:
            data = self._extract(cohort, venue)
            if self._first_sha256.setdefault(venue.id, sha256(data)) != sha256(data):
                raise IntegrityError(f"Broken seal: the truth of {venue.id} has changed. Restore {path} from a copy.")
            write_bytes(path, data)
        self._study.journal.add(
            "read", cohort=cohort, venue=venue.id, purpose=purpose, sha256=self._first_sha256[venue.id]
        )
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            return {int(index): arrays[index] for index in arrays.files}

    def _admit(self, name: str) -> None:
        study, cohort = self._study, self._study.protocol.cohort(name)
        study.require_locked_text()
        if cohort.role == "protected":
            raise IntegrityError(f"Protected cohort: the truth of {name} is never opened. Use another cohort.")
        if cohort.role != "fit":
            if (freeze := study.journal.last("freeze")) is None:
                raise IntegrityError(
                    f"Truth before the freeze: the cohort {name} opens only once the fusion tables' hash is recorded. "
                    "Fit them first, with: depthcast study run"
                )
            study.read_record(freeze)
        for peer in study.protocol.named("fit") if cohort.role == "fit" else study.scored:
            if not has_manifest(study, peer):
                raise IntegrityError(
                    f"Truth before the seal: the cohort {name} opens only once the predictions for {peer} are sealed. "
                    "Make them first, with: depthcast study run"
                )
        if not study.is_open(name):
            # A broken seal must show while the cohort is still unspent.
            SealedCohort(study, name).check()
            # The journal learns of the read first, so that a run which is killed here knows it as its own.
            study.journal.add("claim", cohort=name, read_id=(read_id := uuid.uuid4().hex))
            notes = study.ledgers.enter([(cohort, study.venues(name))], "read", read_id)
            study.journal.add("open", cohort=name, earlier_reads=notes)
        self._admitted[name] = {venue.id for venue in study.venues(name)}

    def _extract(self, cohort: str, venue: Venue) -> bytes:
        source = self._study.protocol.source_of(cohort)
        depths: dict[str, Any] = {}
        try:
            scan = reopen(source, self._study.folder, venue)
            _require_locked_truth(scan, venue)
            depths = {str(index): truth_depth(scan, source, index) for index in venue.queries}
        except InputError as error:
            if not self._accept_failures:
                raise InputError(
                    f"The truth of {venue.id} cannot be read. {error} Then run the study again; or pass "
                    "--accept-failures to leave this venue unscored and list it in the report."
                ) from None
            self._study.journal.add("unreadable", cohort=cohort, venue=venue.id, cause=str(error))
        np.savez(buffer := io.BytesIO(), **depths)
        return buffer.getvalue()


def _require_locked_truth(scan: Capture, venue: Venue) -> None:
    if venue.truth_sha256 and stored_sha256(scan, venue.queries) != venue.truth_sha256:
        raise InputError("Changed data: its queries' files are not those of the lock. Restore them.")
