"""Splitting sources into disjoint cohorts of venues, and choosing each venue's episodes. No image is read."""

import inspect
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
from pydantic import BaseModel

from depthcast.captures import load
from depthcast.captures.capture import Capture
from depthcast.geometry.crop import published_frame
from depthcast.scoring.episodes import Episode, poses_origin, published_episodes
from depthcast.study.content import inputs_sha256, marks_of, rounded, stored_sha256
from depthcast.study.protocol import MAX_VENUES, Cohort, Protocol, Source
from depthcast.study.records import IntegrityError, Record, digest, sha256
from depthcast.study.sources import locations, open_scan, query_camera, real_place, venue_table_path
from depthcast.study.venue_table import read_venue_table
from depthcast.support.errors import InputError, LimitError


class Venue(BaseModel, frozen=True):
    id: str
    scan: str  # the name of the one scan that is used
    location: str
    episodes: tuple[Episode, ...] = ()
    listing_sha256: str = ""  # of the names and cameras of the episodes' frames
    # The rest is empty for a generated room, whose seed says what it holds, and in a lock of version 1.
    inputs_sha256: tuple[str, ...] = ()  # of what each episode gives a method
    truth_sha256: str = ""  # of the queries' files
    marks: tuple[str, ...] = ()

    @property
    def queries(self) -> list[int]:
        return sorted({index for episode in self.episodes for index in episode.queries})

    @property
    def named_by_path(self) -> bool:
        """Whether it is a real scan that nothing says the venue of."""
        return bool(self.marks) and self.id == self.scan == self.location

    @property
    def identities(self) -> list[tuple[str, str]]:
        """Two venues that share one of these are the same."""
        return [("venue", self.id), ("scan", self.scan), *(("recording", mark) for mark in self.marks)]

    @property
    def slug(self) -> str:
        """The id as a file name, distinct even where the file system ignores case."""
        plain = re.sub(r"[^a-z0-9_-]", "_", self.id.lower())[:64]
        return plain if plain == self.id else f"{plain}-{sha256(self.id.encode(errors='replace'))[:8]}"

    def episode_id(self, number: int) -> str:
        return f"{self.slug}.{number}"


def listing_sha256(scan: Capture, episodes: tuple[Episode, ...]) -> str:
    indices = sorted({index for episode in episodes for index in (*episode.inputs, *episode.queries)})
    if indices[-1] >= len(scan.names):
        return "too short"
    poses = [rounded(scan.camera(index).world_from_camera) for index in indices]
    return digest([[scan.names[index] for index in indices], poses])


def reopen(source: Source, folder: Path, venue: Venue) -> Capture:
    scan = open_scan(source, folder, venue.location)
    if not (source.seeds or venue.inputs_sha256) and listing_sha256(scan, venue.episodes) != venue.listing_sha256:
        # A lock of version 1 counted a capture's test frames among the others.
        with suppress(InputError):
            scan = open_scan(
                source.model_copy(update={"reader": {"split": "all"} | source.reader}), folder, venue.location
            )
    if listing_sha256(scan, venue.episodes) != venue.listing_sha256:
        raise InputError(
            f"The scan {venue.location} of the source {source.name} has other frames or poses than at the lock. "
            "Restore it. Until its cohort's truth is opened, an amendment can exclude its venue instead."
        )
    return scan


def plan_cohorts(
    protocol: Protocol, folder: Path, planned: Mapping[str, list[Venue]]
) -> tuple[dict[str, list[Venue]], list[Record]]:
    """The venues of each cohort that is not `planned` yet, and the scans that were passed over, with the reasons."""
    cohorts: dict[str, list[Venue]] = {}
    skipped: list[Record] = []
    for source in protocol.sources:
        own = [cohort for cohort in protocol.cohorts if cohort.source == source.name]
        new = [cohort for cohort in own if cohort.name not in planned]
        if not new:
            continue
        pool = _Pool(source, folder, protocol.seed, skipped)
        taken = {venue.id for cohort in own for venue in planned.get(cohort.name, [])}
        taken |= {venue for cohort in new for venue in cohort.venues or []}
        for cohort in new:
            venues = pool.named(cohort) if cohort.venues else pool.drawn(cohort, taken)
            cohorts[cohort.name] = sorted(venues, key=lambda venue: venue.id)
            taken |= {venue.id for venue in venues}
    _require_disjoint(protocol, folder, {**planned, **cohorts})
    return cohorts, skipped


def spare_venues(
    sources: Sequence[Source], seed: int, folder: Path, cohorts: Mapping[str, list[Venue]]
) -> Iterator[tuple[Source, Venue]]:
    """Venues that are in no cohort, from the end of the order, where a larger count would reach them last."""
    taken = {identity for venues in cohorts.values() for venue in venues for identity in venue.identities}
    for source in sources:
        pool = _Pool(source, folder, seed, [])
        for name in reversed(pool.order):
            if ("venue", name) not in taken and (venue := pool.planned(name)) and taken.isdisjoint(venue.identities):
                taken.update(venue.identities)
                yield source, venue


class _Pool:
    """One source's venues, in an order that only the seed and their ids decide."""

    def __init__(self, source: Source, folder: Path, seed: int, skipped: list[Record]) -> None:
        self._source, self._folder, self._skipped = source, folder, skipped
        self._locations: dict[str, list[str]] = defaultdict(list)
        _require_reader_options(source)
        found = locations(source, folder)
        table = read_venue_table(venue_table_path(source, folder), set(found)) if source.venues else {}
        for location in found:
            try:
                venue = f"generated-{location}" if source.seeds else open_scan(source, folder, location).venue
            except InputError as error:
                self._skip(location, str(error))
                continue
            venue = table.get(location, venue)
            if venue is None and source.require_venue:
                self._skip(location, "Its venue is unknown, so it might share one with another scan.")
            elif not {venue, _scan_name(source, location)} & set(source.exclude):
                self._locations[venue or location].append(location)
        self.order = sorted(self._locations, key=lambda venue: digest([seed, venue]))

    def named(self, cohort: Cohort) -> list[Venue]:
        venues = []
        for name in cohort.venues or []:
            if (venue := self.planned(name, cohort.role == "protected")) is None:
                raise InputError(
                    f"The cohort {cohort.name} names the venue {name!r}, of which the source {self._source.name} has "
                    f"no usable scan.{self._last_reason()} Remove it from the list."
                )
            venues.append(venue)
        return venues

    def drawn(self, cohort: Cohort, taken: Collection[str]) -> list[Venue]:
        venues: list[Venue] = []
        while self.order and len(venues) != cohort.count:
            if (name := self.order.pop(0)) not in taken and (venue := self.planned(name, cohort.role == "protected")):
                venues.append(venue)
            if len(venues) > MAX_VENUES:
                raise LimitError(f"The cohort {cohort.name} is past the limit of {MAX_VENUES:,} venues. Give a count.")
        if len(venues) < (cohort.count or 1):
            raise InputError(
                f"The cohort {cohort.name} needs {cohort.count or 'some'} venues, and the source {self._source.name} "
                f"has {len(venues)} left.{self._last_reason()} Lower the counts, or add venues."
            )
        return venues

    def planned(self, name: str, protected: bool = False) -> Venue | None:
        """The venue's first scan that can be used. A protected venue gets no episode, so no image is decoded."""
        for location in self._locations.get(name, []):
            try:
                scan = open_scan(self._source, self._folder, location)
                episodes = () if protected else tuple(published_episodes(scan, self._source.strides))
                venue = Venue(id=name, scan=_scan_name(self._source, location), location=location, episodes=episodes)
                listing = {} if protected else {"listing_sha256": listing_sha256(scan, episodes)}
                return venue.model_copy(update=listing | ({} if self._source.seeds else self._content(scan, venue)))
            except InputError as error:
                self._skip(location, str(error))
        return None

    def _content(self, scan: Capture, venue: Venue) -> Record:
        frames = {index: scan[index] for index in {index for episode in venue.episodes for index in episode.inputs}}
        cameras = {index: query_camera(scan, self._source, index) for index in venue.queries}
        inputs = (inputs_sha256([frames[i] for i in e.inputs], [cameras[i] for i in e.queries]) for e in venue.episodes)
        for number, episode in enumerate(venue.episodes):
            given = (published_frame(frames[i]) if self._source.cropped else frames[i] for i in episode.inputs)
            if not any(np.any(frame.depth) for frame in given):
                raise InputError(f"No input of its episode {number} has any valid depth.")
        truth, marks = stored_sha256(scan, venue.queries), set(marks_of(scan, frames.values()))
        for rescan in set(self._locations[venue.id]) - {venue.location}:  # the ledger is to know these too
            marks.update(marks_of(open_scan(self._source, self._folder, rescan), ()))
        return {"inputs_sha256": tuple(inputs), "truth_sha256": truth, "marks": tuple(sorted(marks))}

    def _skip(self, location: str, reason: str) -> None:
        self._skipped.append({"source": self._source.name, "scan": location, "reason": reason})

    def _last_reason(self) -> str:
        own = [each for each in self._skipped if each["source"] == self._source.name]
        return (
            f" {len(own)} scans were passed over, the last being {own[-1]['scan']}: {own[-1]['reason']}" if own else ""
        )


def _scan_name(source: Source, location: str) -> str:
    return f"generated-{location}" if source.seeds else location


def _require_reader_options(source: Source) -> None:
    if (origin := poses_origin(source.reader)) != "stored":
        raise InputError(
            f"The reader of the source {source.name} gives {origin} poses, which fit each query's camera to its own "
            "depth: the truth. A study takes the stored poses only. Remove that option."
        )
    try:
        inspect.signature(load).bind("path", **source.reader)
    except TypeError as error:
        raise InputError(f"The reader of the source {source.name} {error}. Use depthcast.load's options.") from None


def _require_disjoint(protocol: Protocol, folder: Path, cohorts: Mapping[str, list[Venue]]) -> None:
    owners: dict[tuple[str, str], str] = {}
    for cohort, venues in cohorts.items():
        for venue in venues:
            for key in (*venue.identities, ("capture", real_place(protocol.source_of(cohort), folder, venue.location))):
                if key in owners:
                    what = "the same recording" if key[0] == "recording" else f"the {key[0]} {key[1]}"
                    raise IntegrityError(
                        f"Overlapping cohorts: {what} is in {owners[key]}, and again in {cohort} (as {venue.scan}). "
                        "Keep it in one (a source has an exclude list), or rename a scan that only shares its name."
                    )
                owners[key] = f"{cohort} (as {venue.scan})"


def require_unseen(cohorts: Mapping[str, list[Venue]], seen_by: Mapping[str, Collection[str]]) -> None:
    """No cohort may hold a venue or scan that a model was trained or monitored on."""
    for model, listed in seen_by.items():
        seen = set(listed)
        for cohort, venues in cohorts.items():
            for venue in venues:
                if shared := seen & {venue.id, venue.scan, PurePosixPath(venue.scan).name}:
                    raise IntegrityError(
                        f"Overlap with training data: {model} has seen {min(shared)}, which is in the cohort {cohort}. "
                        "Add it to the source's exclude, or use another model."
                    )
