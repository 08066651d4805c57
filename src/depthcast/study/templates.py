"""The protocols that ship."""

from importlib.resources import files
from pathlib import Path

from depthcast.support.atomic import write_bytes
from depthcast.support.errors import OutputError

# The two KFUSE studies differ in their venues alone.
TEMPLATES = {
    "small": ("small.toml",),
    "own": ("own.toml",),
    "kfuse": ("kfuse-arkitscenes.toml", "kfuse-design.toml"),
    "kfuse-generated": ("kfuse-generated.toml", "kfuse-design.toml"),
}
_FOLDER = files("depthcast.study") / "protocols"


def template_text(name: str) -> str:
    return "\n".join((_FOLDER / part).read_text("utf-8") for part in TEMPLATES[name])


def write_template(folder: Path, name: str, overwrite: bool = False) -> Path:
    if (folder / "audit" / "lock.json").exists():
        raise OutputError(f"{folder} holds a locked study, which is never replaced. Choose another folder.")
    write_bytes(path := folder / "protocol.toml", template_text(name).encode(), overwrite=overwrite)
    if name == "own" and not (folder / "mine.py").exists():
        write_bytes(folder / "mine.py", (_FOLDER / "mine.py.txt").read_bytes())
    return path
