"""What the lock pins besides the protocol: the code and the models."""

import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from depthcast.methods.published.fusion import LOG_P_ARMS
from depthcast.methods.settings import checked_settings
from depthcast.methods.table import method_named
from depthcast.scene.scene import fit
from depthcast.splat.lift import LIFT_VERSION
from depthcast.study.protocol import Arm, Protocol, StudySettings
from depthcast.study.records import Record, digest, sha256
from depthcast.support.errors import InputError
from depthcast.version import __version__

ENTRY_POINT_GROUP = "depthcast.arms"
_FILE_OPTIONS = ("fusion", "gaussians")  # the options of `fit` that name a file
_PACKAGE = Path(__file__).parents[1]


@cache
def code_record(package: Path = _PACKAGE) -> Record:
    """One hash of every file of the package, so that no change or move escapes it, and no version control is needed."""
    files = {}
    for path in package.rglob("[!.]*"):
        if path.is_file() and path.parent.name != "__pycache__":
            files[path.relative_to(package).as_posix()] = sha256(path.read_bytes().replace(b"\r\n", b"\n"))
    return {"depthcast": __version__, "lift_version": LIFT_VERSION, "sha256": digest(files)}


def model_records(protocol: Protocol, folder: Path) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Each model's hash, and the venues and scans that each has seen."""
    hashes: dict[str, str] = {}
    seen: dict[str, list[str]] = {}
    if protocol.needs_log_p or protocol.settings.gate:
        jepa = jepa_of(protocol.settings, folder)
        hashes["H-JEPA"], seen["H-JEPA"] = jepa.sha256, list(jepa.venues)
    if protocol.settings.encoder == "depthsplat":
        hashes["DepthSplat"] = _depthsplat_sha256()
    for own_hashes, own_seen in (arm_models(arm, folder) for arm in protocol.arms):
        hashes, seen = hashes | own_hashes, seen | own_seen
    return hashes, seen


def arm_models(arm: Arm, folder: Path) -> tuple[dict[str, str], dict[str, list[str]]]:
    """As `model_records`, for one arm."""
    label, seen = f"arm {arm.name}", {f"the arm {arm.name}": arm.trained_on}
    if not arm.method:
        return {label: _file_sha256(_locate(arm.entry_point, folder)[1])} if arm.entry_point else {}, seen
    options = fit_options(arm, folder)
    hashes = {f"{label} {name}": _file_sha256(options[name]) for name in _FILE_OPTIONS if name in options}
    settings = checked_settings(method=arm.method, **options)
    if model := method_named(arm.method).model():
        hashes[label], seen[f"the model of {arm.method}"] = model.sha256, model.venues
    if settings.encoder == "depthsplat":
        hashes[f"{label} DepthSplat"] = _depthsplat_sha256()
    if settings.gate or options.get("fusion_arm") in LOG_P_ARMS:
        jepa = jepa_of(StudySettings(), folder)
        hashes[f"{label} H-JEPA"], seen[f"the H-JEPA of the {label}"] = jepa.sha256, list(jepa.venues)
    return hashes, seen


def fit_options(arm: Arm, folder: Path) -> Record:
    allowed = set(inspect.signature(fit).parameters) - {"frames", "method", "device", "progress"}
    if unknown := sorted(set(arm.options) - allowed):
        raise InputError(f"The arm {arm.name} has no option {unknown[0]!r}. Choose from: {', '.join(sorted(allowed))}.")
    return {name: folder / str(value) if name in _FILE_OPTIONS else value for name, value in arm.options.items()}


def _depthsplat_sha256() -> str:
    from depthcast.methods.published.depthsplat_weights import find_checkpoint

    return _file_sha256(find_checkpoint())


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
