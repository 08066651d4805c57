"""A kernel's cache folder changes with every file that the kernel can depend on."""

import ast
import os
import shutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import depthcast
from depthcast.support.compiling import sources_of

PACKAGE = Path(depthcast.__file__).parent


def files_imported_by(file):
    """By Python's own parser: whatever binds a global name, in any form of import."""
    package, statements = ".".join(file.relative_to(PACKAGE.parent).parts[:-1]), ast.parse(file.read_bytes()).body
    while statements:
        node, modules = statements.pop(), []
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            modules = [f"{module}.{alias.name}" for alias in node.names]
            modules = [name if file_of(name) else module for name in modules]
        elif not isinstance(node, ast.FunctionDef) and "TYPE_CHECKING" not in ast.dump(getattr(node, "test", node)):
            statements.extend(ast.iter_child_nodes(node))
        yield from filter(None, map(file_of, modules))


def file_of(module):
    home = PACKAGE.parent.joinpath(*module.split("."))
    files = (home.with_suffix(".py"), home / "__init__.py")
    return next((file for file in files if file.is_file() and file.is_relative_to(PACKAGE)), None)


def test_the_key_covers_all_that_a_file_of_kernels_imports():
    kernels = [
        file for file in PACKAGE.rglob("*.py") if any(word in file.read_bytes() for word in (b"kernel", b"cuda"))
    ]
    assert len(kernels) > 15
    for file in set().union(*map(sources_of, kernels)):
        assert set(files_imported_by(file)) <= sources_of(file), file


def test_a_changed_constant_two_imports_away_reaches_a_cached_kernel(tmp_path):
    copy = tmp_path / "depthcast"
    shutil.copytree(PACKAGE / "support", copy / "support")
    (copy / "constants").mkdir()
    (copy / "__init__.py").touch()
    (copy / "middle.py").write_text("from depthcast.constants import ANSWER\n")
    (copy / "outer.py").write_text(
        "from depthcast.middle import ANSWER\nfrom depthcast.support.compiling import kernel\n"
        "print(kernel(lambda: ANSWER)())\n"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"PYTHONPATH": str(tmp_path), "DEPTHCAST_CACHE": str(tmp_path / "cache")}
    for answer in (1, 22):
        (copy / "constants/__init__.py").write_text(f"ANSWER = {answer}\n")
        assert int(subprocess.check_output([sys.executable, "-m", "depthcast.outer"], env=environment)) == answer
    assert len(list(tmp_path.glob("cache/kernels/**/*.nbi"))) == 2
