"""A user's table of which scans show the same place."""

import csv
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from depthcast.support.errors import InputError, LimitError

_MAX_BYTES = 2**24


def read_venue_table(path: Path, scans: Collection[str]) -> dict[str, str]:
    """Each listed scan's venue. The file is CSV as a spreadsheet saves it, with the columns scan and venue."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise LimitError(f"{path} is past the limit of 16 MiB for a table of venues. Give one line a scan.")
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        lines = [line for line in text.splitlines() if line.strip() and not line.startswith(("#", "sep="))] or [""]
        delimiter = max(",;\t", key=lines[0].count)
        header, *rows = (
            [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        )
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not CSV in UTF-8"
        raise InputError(f"{path} cannot be read: {cause}. Save the table of venues there, as CSV UTF-8.") from None
    if not {"scan", "venue"} <= set(header := [title.lower() for title in header]):
        raise InputError(f"{path} lacks the columns scan and venue. Begin it with the line: scan,venue")
    venues: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for row in (dict(zip(header, cells, strict=False)) for cells in rows if any(cells)):
        scan, venue = PurePosixPath(row.get("scan", "").replace("\\", "/")).as_posix(), row.get("venue", "")
        if scan not in scans:
            raise InputError(
                f"{path} lists the scan {scan!r}, which is not among the captures. Give its path below their folder, "
                f"such as {min(scans)!r}."
            )
        if not venue or venues.setdefault(scan, venue) != venue:
            raise InputError(f"{path} gives the scan {scan} {'two venues' if venue else 'no venue'}. Give it one.")
        if (other := spellings.setdefault(re.sub(r"\s", "", venue.casefold()), venue)) != venue:
            raise InputError(f"{path} has the venues {other!r} and {venue!r}. Spell them alike, or further apart.")
    return venues
