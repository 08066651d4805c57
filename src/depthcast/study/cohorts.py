"""Splitting sources into disjoint cohorts of venues, and choosing each venue's episodes. No image is read."""

import inspect
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from depthcast.captures import load
from depthcast.captures.capture import Capture
from depthcast.scoring.episodes import Episode, published_episodes
from depthcast.study.protocol import MAX_VENUES, Cohort, Protocol, Source
from depthcast.study.records import IntegrityError, Record, digest, sha256
from depthcast.study.sources import locations, open_scan, real_place
from depthcast.support.errors import InputError, LimitError


class Venue(BaseModel, frozen=True):
    id: str
    scan: str  # the name of the one scan that is used
    location: str
    episodes: tuple[Episode, ...] = ()
    listing_sha256: str = ""  # of the names and cameras of the episodes' frames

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
    # Rounded, because another machine's last bits may differ. Adding 0.0 turns −0.0 into 0.0.
    poses = [(scan.camera(index).world_from_camera.round(4) + 0.0).tolist() for index in indices]
    return digest([[scan.names[index] for index in indices], poses])


def reopen(source: Source, folder: Path, venue: Venue) -> Capture:
    scan = open_scan(source, folder, venue.location)
    if listing_sha256(scan, venue.episodes) != venue.listing_sha256:
        raise InputError(
            f"The scan {venue.location} of the source {source.name} has other frames or poses than at the lock. "
            "Restore it, or exclude its venue by an amendment."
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


class _Pool:
    """One source's venues, in an order that only the seed and their ids decide."""

    def __init__(self, source: Source, folder: Path, seed: int, skipped: list[Record]) -> None:
        self._source, self._folder, self._skipped = source, folder, skipped
        self._locations: dict[str, list[str]] = defaultdict(list)
        _require_reader_options(source)
        for location in locations(source, folder):
            try:
                venue = f"generated-{location}" if source.seeds else open_scan(source, folder, location).venue
            except InputError as error:
                self._skip(location, str(error))
                continue
            if venue is None and source.require_venue:
                self._skip(location, "Its venue is unknown, so it might share one with another scan.")
            elif not {venue, _scan_name(source, location)} & set(source.exclude):
                self._locations[venue or location].append(location)
        self._order = sorted(self._locations, key=lambda venue: digest([seed, venue]))

    def named(self, cohort: Cohort) -> list[Venue]:
        venues = []
        for name in cohort.venues or []:
            if (venue := self._planned(name, cohort)) is None:
                raise InputError(
                    f"The cohort {cohort.name} names the venue {name!r}, of which the source {self._source.name} has "
                    f"no usable scan.{self._last_reason()} Remove it from the list."
                )
            venues.append(venue)
        return venues

    def drawn(self, cohort: Cohort, taken: Collection[str]) -> list[Venue]:
        venues: list[Venue] = []
        while self._order and len(venues) != cohort.count:
            if (name := self._order.pop(0)) not in taken and (venue := self._planned(name, cohort)):
                venues.append(venue)
            if len(venues) > MAX_VENUES:
                raise LimitError(f"The cohort {cohort.name} is past the limit of {MAX_VENUES:,} venues. Give a count.")
        if len(venues) < (cohort.count or 1):
            raise InputError(
                f"The cohort {cohort.name} needs {cohort.count or 'some'} venues, and the source {self._source.name} "
                f"has {len(venues)} left.{self._last_reason()} Lower the counts, or add venues."
            )
        return venues

    def _planned(self, name: str, cohort: Cohort) -> Venue | None:
        """The venue's first scan that is long enough. A protected venue gets no episode, so no image is touched."""
        for location in self._locations.get(name, []):
            venue = Venue(id=name, scan=_scan_name(self._source, location), location=location)
            if cohort.role == "protected":
                return venue
            try:
                scan = open_scan(self._source, self._folder, location)
                episodes = tuple(published_episodes(scan, self._source.strides))
                return venue.model_copy(update={"episodes": episodes, "listing_sha256": listing_sha256(scan, episodes)})
            except InputError as error:
                self._skip(location, str(error))
        return None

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
    try:
        inspect.signature(load).bind("path", **source.reader)
    except TypeError as error:
        raise InputError(f"The reader of the source {source.name} {error}. Use depthcast.load's options.") from None


def _require_disjoint(protocol: Protocol, folder: Path, cohorts: Mapping[str, list[Venue]]) -> None:
    owners: dict[tuple[str, str], str] = {}
    for cohort, venues in cohorts.items():
        for venue in venues:
            place = real_place(protocol.source_of(cohort), folder, venue.location)
            for key in (("venue", venue.id), ("scan", venue.scan), ("capture", place)):
                if key in owners:
                    raise IntegrityError(
                        f"Overlapping cohorts: the {key[0]} {key[1]} is in {owners[key]}, and again in {cohort}. "
                        "Keep it in one (a source has an exclude list), or rename a scan that only shares its name."
                    )
                owners[key] = cohort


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
