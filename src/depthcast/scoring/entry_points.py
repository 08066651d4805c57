"""A user's own function: where it is, which modules are its own, and importing it."""

import ast
import importlib
import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from depthcast.support.errors import DepthcastError, InputError

GROUP = "depthcast.arms"
_CODE_SUFFIXES = (".py", ".so", ".pyd")
_PACKAGE = Path(__file__).resolve().parents[1]
_NOT_OWN = (Path(sysconfig.get_path("stdlib")).resolve(), _PACKAGE)


@dataclass(frozen=True)
class EntryPoint:
    module: str
    function: str
    folder: Path  # searched before what is installed
    file: Path

    def own_modules(self) -> dict[str, dict[str, Path]]:
        """The files of its own package, and of all that those import but installed libraries. Nothing is run."""
        top = self.module.partition(".")[0]
        found: dict[str, dict[str, Path]] = {}
        waiting = [top]
        while waiting:
            if (name := waiting.pop()) in found:
                continue
            found[name] = _code_files(_find(name, self.folder), even_installed=name == top)
            waiting += [each for file in found[name].values() for each in _imports(file, stamp_of(file))]
        return {name: files for name, files in found.items() if files}

    def load(self) -> Callable[..., Any]:
        """The function. This changes the process's search path, so it is for a process of the function's own."""
        sys.path.insert(0, str(self.folder))
        sys.dont_write_bytecode = True  # it is matched to its source by size and whole seconds, which an edit can pass
        clashes = self.module in sys.stdlib_module_names
        module: Any = _apart(self.file) if clashes else importlib.import_module(self.module)
        return reduce(getattr, self.function.split("."), module)


def find_entry_point(text: str, folder: Path) -> EntryPoint:
    """`module:function` or `path/file.py:function`, in `folder` or installed; or a name in the group depthcast.arms."""
    registered = [] if ":" in text else list(entry_points(group=GROUP, name=text))
    module, _, function = (part.strip() for part in (registered[0].value if registered else text).rpartition(":"))
    home = folder
    if module.endswith(".py"):
        path = (folder / Path(module).expanduser()).resolve()
        home, module = path.parent, path.stem
    files = _code_files(_find(module.partition(".")[0], home), even_installed=True) if module else {}
    stem = module.replace(".", "/")
    for name, file in files.items():
        if function and name.partition(".")[0] in (stem, f"{stem}/__init__"):
            return EntryPoint(module, function, home, file)
    raise InputError(
        f'The entry point {text!r} is not found. Give "module:function", with module.py installed or in '
        f"{folder}, or a name that an installed package registers in the group {GROUP}."
    )


def users_traceback(error: BaseException) -> str:
    """From the first frame that is not depthcast's own. Empty for an error that depthcast raised on purpose."""
    frames = error.__traceback__
    while frames and Path(frames.tb_frame.f_code.co_filename).resolve().is_relative_to(_PACKAGE):
        frames = frames.tb_next
    if frames is None and isinstance(error, DepthcastError):
        return ""
    return "".join(traceback.format_exception(type(error), error, frames or error.__traceback__))


def is_library(path: Path) -> bool:
    """Whether the file is Python's, depthcast's or an installed package's."""
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(map(path.is_relative_to, _NOT_OWN))


def stamp_of(path: Path) -> tuple[int, ...]:
    """Changes when the file does."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _find(name: str, folder: Path) -> ModuleSpec | None:
    """As `import` would with `folder` first on the path: a bare folder counts only if nothing else has its name."""
    local = PathFinder.find_spec(name, [str(folder)])
    if local and local.origin:
        return local
    # The finders are asked directly, so that what happens to be imported already has no say.
    installed = next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)
    return installed if installed and (installed.origin or not local) else local


def _code_files(spec: ModuleSpec | None, even_installed: bool) -> dict[str, Path]:
    """By their paths below the folder that holds the top-level module or package."""
    if spec is None or not (spec.has_location or spec.submodule_search_locations):
        return {}
    return {
        file.relative_to(root.parent).as_posix(): file
        for root in map(Path, spec.submodule_search_locations or [str(spec.origin)])
        if even_installed or not is_library(root.resolve())
        for file in (sorted(root.rglob("*")) if root.is_dir() else [root])
        if file.suffix in _CODE_SUFFIXES and file.is_file()
    }


@cache
def _imports(file: Path, _stamp: object) -> set[str]:
    """Top-level names, wherever in the file they are imported."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):  # compiled, or broken: importing it will say which
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return {name.partition(".")[0] for name in names} - {"depthcast"}


def _apart(file: Path) -> Any:
    """Import a file that is named like a standard module, and leave that one in place."""
    spec = importlib.util.spec_from_file_location(f"depthcast_arm_{file.stem}", file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
