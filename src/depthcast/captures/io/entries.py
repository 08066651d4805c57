"""Files and folders, on disk or inside a ZIP archive, behind one interface."""

import lzma
import os
import posixpath
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from depthcast.captures.io.handles import Handle
from depthcast.support.errors import DepthcastError, InputError, LimitError
from depthcast.support.limits import MAX_CAPTURE_FRAMES, MAX_UNPACKED_BYTES

MAX_FILE_BYTES = 2**29  # for whatever is read whole: everything but videos and bags
MAX_FOLDER_FILES = 5 * MAX_CAPTURE_FRAMES
ARCHIVE_SUFFIXES = (".zip", ".r3d")
_READ_FAILURES = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


class _Disk:
    def __init__(self) -> None:
        self._listings: dict[str, dict[str, bool]] = {}

    def listing(self, folder: str) -> dict[str, bool]:
        """Whether each name in the folder is itself a folder."""
        if folder not in self._listings:
            found: dict[str, bool] = {}
            try:
                with os.scandir(folder) as items:
                    for item in items:
                        found[item.name] = item.is_dir()
                        if len(found) > MAX_FOLDER_FILES:
                            raise LimitError(f"{folder} is past the limit of {MAX_FOLDER_FILES:,} files. Split it.")
            except DepthcastError:
                raise
            except (OSError, ValueError):
                pass
            self._listings[folder] = found
        return self._listings[folder]

    def label(self, path: str) -> str:
        return path

    def size(self, path: str) -> int:
        return Path(path).stat().st_size

    def open(self, path: str) -> IO[bytes]:
        if not Path(path).is_file():  # opening a pipe would never return
            raise FileNotFoundError
        return Path(path).open("rb")


class _Archive:
    """Members are read in place, so nothing is ever unpacked to disk."""

    def __init__(self, path: str) -> None:
        self._path, self._zip = path, Handle(partial(zipfile.ZipFile, path))
        try:
            with self._zip.held() as archive:
                members = archive.infolist()
        except _READ_FAILURES as error:
            raise InputError(f"{path} is not a whole ZIP archive ({error}). Copy or export it again.") from None
        unpacked = sum(member.file_size for member in members)
        if unpacked > MAX_UNPACKED_BYTES:
            raise LimitError(
                f"{path} unpacks to {unpacked / 2**30:,.0f} GiB, past the limit of {MAX_UNPACKED_BYTES / 2**30:,.0f} "
                "GiB. Unpack it yourself and pass the folder."
            )
        self._members = {posixpath.normpath("/" + m.filename.replace("\\", "/")): m for m in members}
        self._listings: dict[str, dict[str, bool]] = defaultdict(dict)
        for name, member in self._members.items():
            is_folder = member.is_dir()
            while name.strip("/"):
                name, child = posixpath.split(name)
                self._listings[name][child], is_folder = is_folder, True

    def listing(self, folder: str) -> dict[str, bool]:
        return self._listings.get(folder, {})

    def label(self, path: str) -> str:
        return self._path if path == "/" else f"{self._path}!{path[1:]}"

    def size(self, path: str) -> int:
        return self._member(path).file_size

    def open(self, path: str) -> IO[bytes]:
        with self._zip.held() as archive:
            return archive.open(self._member(path))

    def _member(self, path: str) -> zipfile.ZipInfo:
        if path not in self._members:
            raise FileNotFoundError
        return self._members[path]


@dataclass(frozen=True, slots=True)
class Entry:
    """A file or folder that may or may not exist. Listings are cached, so opening a capture costs few system calls."""

    store: _Disk | _Archive
    path: str

    def __str__(self) -> str:
        return self.store.label(self.path)

    def __truediv__(self, relative: str) -> "Entry":
        """Either kind of slash separates, and a name that exists only in another case is found."""
        path = self.path
        relative = relative.replace("\\", "/")
        if relative.startswith("/") or relative[1:3] == ":/":
            return Entry(self.store, relative)
        for part in relative.split("/"):
            if part == "..":
                path = posixpath.dirname(path)
            elif part not in ("", "."):
                listing = self.store.listing(path)
                if part not in listing:
                    part = next((n for n in _other_cases(part, listing) if n in listing), part)
                path = posixpath.join(path, part)
        return Entry(self.store, path)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0] or self.name

    @property
    def suffix(self) -> str:
        return self.name[len(self.stem) :].lower()

    @property
    def parent(self) -> "Entry":
        return Entry(self.store, posixpath.dirname(self.path))

    @property
    def on_disk(self) -> bool:
        return isinstance(self.store, _Disk)

    def is_folder(self) -> bool:
        return self.path == "/" or self.store.listing(self.parent.path).get(self.name) is True

    def is_file(self) -> bool:
        return self.store.listing(self.parent.path).get(self.name) is False

    def folders(self) -> list["Entry"]:
        return self._children([name for name, is_folder in self.store.listing(self.path).items() if is_folder])

    def files(self, suffixes: Collection[str] | None = None) -> list["Entry"]:
        """In numeric order: 1, 2, 10."""
        endings = "" if suffixes is None else tuple(suffixes)
        listing = self.store.listing(self.path)
        return self._children([n for n, is_folder in listing.items() if not is_folder and n.lower().endswith(endings)])

    def keyed(self, pattern: str) -> dict[str, "Entry"]:
        """The files whose whole name matches, in any case, by the pattern's first group and in numeric order."""
        match = re.compile(pattern, re.IGNORECASE).fullmatch
        keys = {name: found[1] for name in self.store.listing(self.path) if (found := match(name))}
        return {keys[child.name]: child for child in self._children(keys)}

    def holds(self, pattern: str) -> bool:
        """Whether the whole name of something in this folder matches, in any case."""
        match = re.compile(pattern, re.IGNORECASE).fullmatch
        return any(match(name) and not _is_litter(name) for name in self.store.listing(self.path))

    def ancestors(self, count: int) -> list["Entry"]:
        """This folder and those above it, nearest first."""
        return [self, *self.parent.ancestors(count - 1)] if count and self.parent != self else [self]

    def first(self, *names: str) -> "Entry | None":
        """The first of these that exists."""
        return next((entry for name in names if (entry := self / name).is_file() or entry.is_folder()), None)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.store.open(self.path) as file:
                yield file
        except DepthcastError:
            raise
        except FileNotFoundError:
            raise InputError(f"{self} is missing. Restore it, or copy the capture again.") from None
        except _READ_FAILURES as error:
            raise InputError(f"{self} cannot be read ({error}). Check its permissions, or copy it again.") from None

    def read_bytes(self) -> bytes:
        with self.open() as file:
            if (size := self.store.size(self.path)) > MAX_FILE_BYTES:
                raise LimitError(
                    f"{self} holds {size / 2**20:,.0f} MiB, past the limit of {MAX_FILE_BYTES // 2**20} MiB for one "
                    "file. Split the capture, or scale its images down."
                )
            return file.read()

    def _children(self, names: Collection[str]) -> list["Entry"]:
        prefix = self.path.rstrip("/") + "/"
        return [Entry(self.store, prefix + name) for name in sorted(names, key=numeric_order) if not _is_litter(name)]


def _other_cases(name: str, listing: dict[str, bool]) -> Iterator[str]:
    stem, dot, suffix = name.rpartition(".")
    yield from (stem + dot + suffix.upper(), stem + dot + suffix.lower(), name.upper(), name.lower())
    if len(listing) <= 64:  # a search of every large folder for every absent file would be quadratic
        yield from (other for other in listing if other.lower() == name.lower())


_DIGITS = re.compile(r"([0-9]{1,100})")


def numeric_order(name: str) -> list[str | int]:
    parts: list[str | int] = list(_DIGITS.split(name.lower()))
    parts[1::2] = map(int, parts[1::2])
    return parts


def entry_at(path: str | os.PathLike[str]) -> Entry:
    """An existing file or folder. An archive stands for the folder that it holds."""
    try:
        resolved = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (links must keep their names)
        resolved.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path!r} cannot be opened ({error}). Pass the path of a readable file or folder.") from None
    if resolved.suffix.lower() in ARCHIVE_SUFFIXES and resolved.is_file():
        return Entry(_Archive(str(resolved)), "/")
    entry = Entry(_Disk(), resolved.as_posix())
    entry.store.listing(entry.parent.path)[entry.name] = resolved.is_dir()  # the parent may refuse to be listed
    return entry
