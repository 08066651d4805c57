"""One run at a time on an output. A lock ends with its process, so a free one shows that a run was killed."""

import errno
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from depthcast.support.errors import OutputError

_SCRAP = re.compile(r"(\..+)?\.[0-9a-f]{12}\.(lock|partial)")
_SWEEP_WAIT_S = 0.5  # another run's `sweep` may hold a free lock for a moment


@contextmanager
def locked(path: Path, wait_s: float = _SWEEP_WAIT_S, role: str = "run") -> Iterator[Path]:
    """Hold a file or folder, which need not exist. Yields a free name beside it, for work in progress."""
    # Hashed, since the name may be as long as names can be. Many file systems ignore case.
    key = hashlib.sha256(os.fsencode(f"{role}/{path.name.casefold()}")).hexdigest()[:12]
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            _acquire(partial := path.parent / f".{path.name[:40]}.{key}.partial", wait_s, stack)
        except TimeoutError:
            raise OutputError(f"Another depthcast command is working on {path}. Wait for it to end.") from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOTSUP):
                raise
            _tidy(partial, stack)  # some cluster file systems have no locks
        yield partial


def sweep(folder: Path) -> None:
    """Remove what killed runs left half-written in a folder."""
    with suppress(OSError):
        for partial in {path.with_suffix(".partial") for path in folder.iterdir() if is_scrap(path.name)}:
            with suppress(OSError), ExitStack() as stack:
                _acquire(partial, 0, stack)


def is_scrap(name: str) -> bool:
    return bool(_SCRAP.fullmatch(name))


def _acquire(partial: Path, wait_s: float, stack: ExitStack) -> None:
    from filelock import FileLock  # slow to import

    stack.enter_context(FileLock(partial.with_suffix(".lock"), wait_s))
    _tidy(partial, stack)


def _tidy(partial: Path, stack: ExitStack) -> None:
    """Now, and at the end. The lock's file goes while it is held, and whoever waits on it then makes a new one."""
    _remove(partial)
    stack.callback(_remove, partial.with_suffix(".lock"))
    stack.callback(_remove, partial)


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
