"""How a study's own files are read, hashed and appended to."""

import hashlib
import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from depthcast.support.errors import DepthcastError, InputError, require_known_format, unwritable

FORMAT_VERSION = 1  # of the protocol, the ledger, and every record in a study's folder but these:
# Of the lock and its amendments. Version 1 knew data by name alone, and had no least cohort. Up to version 2 every
# interval was the published one.
LOCK_VERSION = 3
Record = dict[str, Any]


class IntegrityError(DepthcastError):
    """Going on would break a rule that keeps a study's result honest."""


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(value: Any) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode())


def encode(record: Record) -> bytes:
    return (json.dumps({"version": FORMAT_VERSION} | record, indent=1, allow_nan=False) + "\n").encode()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def require_version(record: Any, origin: object, newest: int = FORMAT_VERSION) -> None:
    if not isinstance(record, dict) or not isinstance(record.get("version"), int):
        raise InputError(f"{origin} has no format version. A protocol begins with the line: version = 1")
    require_known_format(origin, record["version"], newest)


def decode(data: bytes, origin: object, newest: int = FORMAT_VERSION) -> Record:
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or not isinstance(record.get("version"), int):
        raise IntegrityError(f"{origin} is damaged: it is not a record of a study. Restore it from a copy.")
    require_version(record, origin, newest)
    return record


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise IntegrityError(f"{path} cannot be read: {error.strerror}. Restore it from a copy.") from None


def read_sealed(path: Path, expected_sha256: str) -> bytes:
    """The bytes that were checked are the bytes that are returned, so nothing can change in between."""
    data = read_bytes(path)
    if (found := sha256(data)) != expected_sha256:
        raise IntegrityError(
            f"Broken seal: {path} has changed since it was sealed (SHA-256 {found[:12]}, not {expected_sha256[:12]}). "
            "Restore it from a copy, or start a new study."
        )
    return data


def read_lines(path: Path) -> list[bytes]:
    """The whole lines of a log. A last line that a crash cut short was never written."""
    return read_bytes(path).split(b"\n")[:-1] if path.exists() else []


def append_line(path: Path, record: Record, *, sync: bool = True) -> bytes:
    line = json.dumps({"version": FORMAT_VERSION, "time": now()} | record).encode()
    try:
        with path.open("a+b", buffering=0) as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    file.seek(0)
                    file.truncate(file.read().rfind(b"\n") + 1)
            file.write(line + b"\n")
            if sync:
                os.fsync(file.fileno())
    except OSError as error:
        raise unwritable(path, error) from None
    return line
