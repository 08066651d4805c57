"""How kernels are compiled and cached."""

import ast
import hashlib
import logging
import os
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import event

_PACKAGE = Path(__file__).parents[1]


@cache
def _imported_by(file: Path) -> set[Path]:
    """The package's files that this one takes global names from. A kernel can use no others."""
    package = ".".join(file.relative_to(_PACKAGE.parent).parts[:-1]) if file.is_relative_to(_PACKAGE) else None
    # Imports come before the first definition, and parsing the rest would slow every start.
    source = file.read_bytes()
    head = min((source.partition(start)[0] for start in (b"\ndef ", b"\nclass ", b"\n@")), key=len)
    files, statements = set(), list[ast.AST](ast.parse(head).body)
    while statements:
        match statements.pop():
            case ast.Import(names):
                files |= {_file_of(alias.name) for alias in names}
            case ast.ImportFrom(module, names, level) if package or not level:
                home = resolve_name("." * level + (module or ""), package)
                files |= {_file_of(f"{home}.{alias.name}") or _file_of(home) for alias in names}
            case ast.If(ast.Name("TYPE_CHECKING")) | ast.expr():
                pass
            case statement:
                statements += ast.iter_child_nodes(statement)
    return {each for each in files if each}


def _file_of(module: str) -> Path | None:
    top, *parts = module.split(".")
    home = _PACKAGE.joinpath(*parts)
    places = (home / "__init__.py", home.with_suffix(".py")) if top == _PACKAGE.name else ()
    return next((place for place in places if place.is_file()), None)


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
    return Path(root) / "kernels" / f"{file.parent.name}.{file.stem}-{digest}"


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
                "Compiling kernels that this machine has not run before. Later runs of the same kind skip this."
            )

    def on_end(self, compile_event: Any) -> None:
        """Nothing to say."""


event.register("numba:compile", _Announcer())
