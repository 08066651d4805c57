"""How kernels are compiled and cached."""

import hashlib
import logging
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import event

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from depthcast((?:\.\w+)*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _imported_by(file: Path) -> set[Path]:
    """The package's files that this one imports at its top."""
    files = set()
    for module, names in _IMPORT.findall(file.read_text("utf-8")):
        home = _PACKAGE.joinpath(*module.split("."))
        for name in re.findall(r"\w+", names):
            places = (home / f"{name}.py", home / name / "__init__.py", home.with_suffix(".py"), home / "__init__.py")
            files.add(next(place for place in places if place.is_file()))
    return files


def sources_of(file: Path) -> set[Path]:
    """The file, and all that it imports of the package, at any remove."""
    sources = {file}
    while more := set().union(*map(_imported_by, sources)) - sources:
        sources |= more
    return sources


@cache
def _cache_folder(file: Path) -> Path:
    """Numba notices an edit to a kernel's own file only, so all its sources name the folder."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources_of(file)))).hexdigest()[:12]
    root = os.environ.get("DEPTHCAST_CACHE") or platformdirs.user_cache_dir("depthcast")
    return Path(root) / "kernels" / f"{file.stem}-{digest}"


def cached(decorator: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Apply a Numba decorator, with its cache in the user's cache folder."""
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = previous or str(_cache_folder(Path(function.__code__.co_filename)))
    try:
        return decorator(cache=True, **options)(function)
    except RuntimeError:  # no writable folder anywhere: compile in every process
        return decorator(**options)(function)
    finally:
        numba.config.CACHE_DIR = previous


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, and divide as NumPy does."""
    return cached(numba.njit, function, nogil=True, error_model="numpy")


def lean_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing, and so needs no reference counts in its loops."""
    return cached(numba.njit, function, nogil=True, error_model="numpy", _nrt=False)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper of kernels, which allocates nothing."""
    return numba.njit(
        function, error_model="numpy", forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
    )


class _Announcer(event.Listener):
    """Explains the pause, once a process. A kernel that is found in the cache raises no event."""

    announced = False

    def on_start(self, compile_event: Any) -> None:
        module = compile_event.data["dispatcher"].py_func.__module__ or ""
        if not self.announced and module.startswith("depthcast."):
            self.announced = True
            logging.getLogger("depthcast").warning(
                "Compiling depthcast's kernels for this machine. This happens once, and takes under a minute."
            )

    def on_end(self, compile_event: Any) -> None:
        """Nothing to say."""


event.register("numba:compile", _Announcer())
