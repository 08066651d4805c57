"""Keeping a process from reading some files, whichever library or program it asks."""

import ctypes
import json
import os
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

# From linux/landlock.h, linux/prctl.h and asm-generic/unistd.h.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _SET_NO_NEW_PRIVS = 444, 445, 446, 38
_ASK_VERSION = _PATH_BENEATH = 1
_READ_FILE, _REFER = 1 << 2, 1 << 13
_watchers: list[dict[Path, bool]] = []


def confine(barred: Collection[Path], needed: Collection[Path]) -> bool:
    """Bar this thread and all that it starts from these real paths, for good. False where the system cannot."""
    if not barred:
        return True
    if sys.platform == "linux":
        return _landlock(barred, needed)
    if sys.platform == "darwin":
        places = " ".join(f"(subpath {json.dumps(str(path), ensure_ascii=False)})" for path in barred)
        profile = os.fsencode(f"(version 1) (allow default) (deny file-read-data {places})")
        return ctypes.CDLL(None).sandbox_init(profile, ctypes.c_uint64(0), ctypes.byref(ctypes.c_char_p())) == 0
    return False


def _landlock(barred: Collection[Path], needed: Collection[Path]) -> bool:
    libc = ctypes.CDLL(None)

    def call(function: Any, *arguments: int | bytes) -> int:
        return int(function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))

    if (version := call(libc.syscall, _CREATE_RULESET, 0, 0, _ASK_VERSION)) < 1:
        return False
    rights = _READ_FILE | _REFER * (version > 1)  # without REFER, no file could move between two folders
    ruleset = call(libc.syscall, _CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for path in _all_but(barred, needed):
        with suppress(OSError):  # it has vanished since it was listed
            rule = struct.pack("=Qi", rights if path.is_dir() else _READ_FILE, handle := os.open(path, os.O_PATH))
            call(libc.syscall, _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(handle)
    call(libc.prctl, _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    return call(libc.syscall, _RESTRICT_SELF, ruleset, 0) == 0


def _all_but(barred: Collection[Path], needed: Collection[Path]) -> list[Path]:
    """Landlock can only allow, so it is given whatever stands beside the way to a barred path."""
    above = {parent for path in barred for parent in path.parents}
    beside = {step for path in needed for step in (path, *path.parents) if step.parent in above}
    for folder in above:
        with suppress(OSError):  # some folders can be passed through, and not listed
            beside.update(folder.iterdir())
    return [path for path in beside - above - set(barred) if not os.path.islink(path)]  # noqa: PTH114 (never raises)


@contextmanager
def watching_opens() -> Iterator[dict[Path, bool]]:
    """The real paths that Python opens within the block, and whether each was opened for writing."""
    _install_hook()
    opened: dict[Path, bool] = {}
    _watchers.append(opened)
    try:
        yield opened
    finally:
        _watchers.pop()


@cache
def _install_hook() -> None:
    """Once a process: a hook cannot be removed."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watchers and isinstance(arguments[0], str | bytes | os.PathLike):
        path, opened = Path(os.path.realpath(os.fsdecode(arguments[0]))), _watchers[-1]
        opened[path] = opened.get(path, False) or bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
