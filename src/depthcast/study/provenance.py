"""What the lock pins besides the protocol: the code and the models."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from depthcast.methods.auto.model import load_auto_model
from depthcast.methods.published.fusion import LOG_P_ARMS
from depthcast.splat.lift import LIFT_VERSION
from depthcast.study.protocol import Protocol, StudySettings
from depthcast.study.records import Record, digest, sha256
from depthcast.support.errors import InputError
from depthcast.version import __version__

ENTRY_POINT_GROUP = "depthcast.arms"
FILE_OPTIONS = ("fusion", "gaussians")  # the options of `fit` that name a file
_PACKAGE = Path(__file__).parents[1]
_WITHOUT_EFFECT = ("cli/", "evaluation/", "export/", "train/", "study/protocols/", "study/report")
_PREDICTING_STUDY_FILES = ("study/producers.py", "study/sources.py")
_SUFFIXES = (".py", ".json", ".npz", ".onnx", ".safetensors")


@cache
def code_record() -> Record:
    """Hashes of the package's own files, shipped weights included, so no version control is needed."""
    files = {}
    for path in _PACKAGE.rglob("*"):
        name = path.relative_to(_PACKAGE).as_posix()
        if path.suffix in _SUFFIXES and not name.startswith(_WITHOUT_EFFECT):
            files[name] = sha256(path.read_bytes().replace(b"\r\n", b"\n"))
    predicting = {
        name: files[name] for name in files if not name.startswith("study/") or name in _PREDICTING_STUDY_FILES
    }
    return {
        "depthcast": __version__,
        "lift_version": LIFT_VERSION,
        "sha256": digest(files),
        "predicting_sha256": digest(predicting),
    }


def model_records(protocol: Protocol, folder: Path) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Each model's hash, and the venues and scans that each has seen."""
    hashes: dict[str, str] = {}
    seen = {f"the arm {arm.name}": arm.trained_on for arm in protocol.arms}
    if protocol.needs_log_p or protocol.settings.gate:
        jepa = jepa_of(protocol.settings, folder)
        hashes["H-JEPA"], seen["H-JEPA"] = jepa.sha256, list(jepa.venues)
    if protocol.settings.encoder == "depthsplat":
        hashes["DepthSplat"] = _depthsplat_sha256()
    for arm in protocol.arms:
        if arm.method == "auto":
            auto = load_auto_model()
            hashes[f"arm {arm.name}"], seen["the model of auto"] = auto.sha256, auto.venues
        if arm.method and _fits_with_depthsplat(arm.options):
            hashes[f"arm {arm.name} DepthSplat"] = _depthsplat_sha256()
        if arm.entry_point:
            hashes[f"arm {arm.name}"] = module_sha256(arm.entry_point, folder)
        if arm.method and _fits_with_jepa(arm.options):
            jepa = jepa_of(StudySettings(), folder)
            hashes[f"arm {arm.name} H-JEPA"], seen[f"the H-JEPA of the arm {arm.name}"] = jepa.sha256, list(jepa.venues)
        for option in FILE_OPTIONS if arm.method else ():
            if option in arm.options:
                hashes[f"arm {arm.name} {option}"] = _file_sha256(folder / str(arm.options[option]))
    return hashes, seen


def _depthsplat_sha256() -> str:
    from depthcast.methods.published.depthsplat_weights import find_checkpoint

    return _file_sha256(find_checkpoint())


def _fits_with_depthsplat(options: Record) -> bool:
    return options.get("encoder", "depthsplat" if "preset" in options else "lift") == "depthsplat"


def _fits_with_jepa(options: Record) -> bool:
    return bool(options.get("gate")) or options.get("fusion_arm") in LOG_P_ARMS


def jepa_of(settings: StudySettings, folder: Path) -> Any:
    """On the CPU whatever the device: the model is small, and log P is then the same on every worker."""
    from depthcast.methods.published.jepa import load_jepa

    return load_jepa(folder / Path(settings.jepa).expanduser() if settings.jepa else None)


def _file_sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Correct its path in the protocol.") from None


def module_sha256(entry_point: str, folder: Path) -> str:
    return _file_sha256(_locate(entry_point, folder)[1])


def load_function(entry_point: str, folder: Path) -> Callable[..., Any]:
    entry, path = _locate(entry_point, folder)
    if path.parent != folder:
        return entry.load()
    return getattr(_module_beside_protocol(path, _file_sha256(path)), entry.attr)


@cache
def _module_beside_protocol(path: Path, content_sha256: str) -> Any:
    """Keyed by content, because a Dask worker outlives a study, and the next may have a module of the same name."""
    name = f"depthcast_arm_{content_sha256[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    return module


def _locate(entry_point: str, folder: Path) -> tuple[EntryPoint, Path]:
    """`module:function`, beside the protocol or installed; or a name in the group depthcast.arms."""
    registered = entry_points(group=ENTRY_POINT_GROUP, name=entry_point) if ":" not in entry_point else ()
    try:
        entry = next(iter(registered), None) or EntryPoint("arm", entry_point, ENTRY_POINT_GROUP)
        if entry.attr and (path := folder / f"{entry.module}.py").is_file():
            return entry, path
        if entry.attr and (spec := importlib.util.find_spec(entry.module)) and spec.origin:
            return entry, Path(spec.origin)
    except (ImportError, AttributeError, ValueError, AssertionError):
        pass
    raise InputError(
        f'The entry point {entry_point!r} is not found. Give "module:function", with module.py installed or in '
        f"{folder}, or a name that an installed package registers in the group {ENTRY_POINT_GROUP}."
    )
