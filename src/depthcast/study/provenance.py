"""What the lock pins besides the protocol: the code, the models and the environment."""

import inspect
import os
import platform
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from depthcast.methods.arguments import checked_settings
from depthcast.methods.published.fusion import LOG_P_ARMS
from depthcast.methods.table import method_named
from depthcast.scene.fitting import fit
from depthcast.scoring.entry_points import find_entry_point
from depthcast.splat.lift import LIFT_VERSION
from depthcast.study.content import file_sha256
from depthcast.study.protocol import Arm, Protocol, Source, StudySettings
from depthcast.study.records import Record, digest, sha256
from depthcast.study.sources import venue_table_path
from depthcast.support.errors import InputError
from depthcast.version import __version__

SHOWN_VERSIONS = ("system", "python", "numpy", "scipy", "numba", "onnxruntime", "torch")
_FILE_OPTIONS = ("fusion", "gaussians")  # the options of `fit` that name a file
_PACKAGE = Path(__file__).parents[1]


@cache
def code_record(package: Path = _PACKAGE) -> Record:
    """One hash of every file of the package, so that no change or move escapes it, and no version control is needed."""
    files = {}
    for path in package.rglob("[!.]*"):
        if path.is_file() and path.parent.name != "__pycache__":
            files[path.relative_to(package).as_posix()] = sha256(path.read_bytes().replace(b"\r\n", b"\n"))
    hashes = dict.fromkeys(("sha256", "predicting_sha256"), digest(files))  # the format has both fields
    return {"depthcast": __version__, "lift_version": LIFT_VERSION} | hashes


@cache
def environment_record() -> dict[str, str]:
    """Recorded, and not enforced: last digits may vary with these, and so may a user's function."""
    packages = {str(each.name).lower(): each.version for each in reversed(list(distributions()))}
    system = {"system": f"{platform.system()} {platform.machine()}", "python": platform.python_version()}
    return system | dict(sorted(packages.items()))


def model_records(protocol: Protocol, folder: Path) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Each model's hash, and the venues and scans that each has seen."""
    hashes = {f"file {name}": file_sha256(path) for name, path in listed_files(protocol.files, folder).items()}
    seen: dict[str, list[str]] = {}
    if protocol.needs_log_p or protocol.settings.gate:
        jepa = jepa_of(protocol.settings, folder)
        hashes["H-JEPA"], seen["H-JEPA"] = jepa.sha256, list(jepa.venues)
    if protocol.settings.encoder == "depthsplat":
        hashes |= _depthsplat_hashes()
    for source in (source for source in protocol.sources if source.venues):
        hashes[venue_table_name(source)] = file_sha256(venue_table_path(source, folder))
    for own_hashes, own_seen in (arm_models(arm, folder) for arm in protocol.arms):
        hashes, seen = hashes | own_hashes, seen | own_seen
    return hashes, seen


def venue_table_name(source: Source) -> str:
    return f"venues of {source.name}"


def arm_models(arm: Arm, folder: Path) -> tuple[dict[str, str], dict[str, list[str]]]:
    """As `model_records`, for one arm."""
    label, seen = f"arm {arm.name}", {f"the arm {arm.name}": arm.trained_on}
    hashes = {f"{label} {name}".strip(): file_sha256(path) for name, path in arm_files(arm, folder).items()}
    if not arm.method:
        return hashes, seen
    options = fit_options(arm, folder)
    settings = checked_settings(arm.method, **options).model_dump()
    if model := method_named(arm.method).model():
        hashes[label], seen[f"the model of {arm.method}"] = model.sha256, model.venues
    if settings.get("encoder") == "depthsplat":
        hashes |= {f"{label} {name}": found for name, found in _depthsplat_hashes().items()}
    if settings.get("gate") or options.get("fusion_arm") in LOG_P_ARMS:
        jepa = jepa_of(StudySettings(), folder)
        hashes[f"{label} H-JEPA"], seen[f"the H-JEPA of the {label}"] = jepa.sha256, list(jepa.venues)
    return hashes, seen


def listed_files(names: list[str], folder: Path) -> dict[str, Path]:
    files = {name: folder / Path(name).expanduser() for name in names}
    for name in (name for name, path in files.items() if folder.is_relative_to(path.resolve())):
        raise InputError(f"files lists {name!r}, which holds the study and so keeps changing. List what is inside it.")
    return files


def arm_files(arm: Arm, folder: Path) -> dict[str, Path]:
    """Those that it lists, those that its options name, and its own modules. The entry point's has an empty name."""
    files = listed_files(arm.files, folder)
    if arm.method:
        files |= {name: folder / str(arm.options[name]) for name in _FILE_OPTIONS if name in arm.options}
    if arm.entry_point:
        entry = find_entry_point(arm.entry_point, folder)
        named = (value for value in arm.options.values() if isinstance(value, str))
        files |= {name: folder / name for name in named if os.path.isfile(folder / name)}  # noqa: PTH113 (any text)
        for modules in entry.own_modules().values():
            files |= {"" if path == entry.file else name: path for name, path in modules.items()}
    return files


def fit_options(arm: Arm, folder: Path) -> Record:
    allowed = set(inspect.signature(fit).parameters) - {"frames", "method", "device", "progress"}
    if unknown := sorted(set(arm.options) - allowed):
        raise InputError(f"The arm {arm.name} has no option {unknown[0]!r}. Choose from: {', '.join(sorted(allowed))}.")
    return {name: folder / str(value) if name in _FILE_OPTIONS else value for name, value in arm.options.items()}


def _depthsplat_hashes() -> dict[str, str]:
    from depthcast.methods.published.depthsplat_checkout import dinov2_sha256, find_checkouts
    from depthcast.methods.published.depthsplat_weights import find_checkpoint

    return {"DepthSplat": file_sha256(find_checkpoint()), "DINOv2": dinov2_sha256(find_checkouts()[1])}


def jepa_of(settings: StudySettings, folder: Path) -> Any:
    """On the CPU whatever the device: the model is small, and log P is then the same on every worker."""
    from depthcast.methods.published.jepa import load_jepa

    return load_jepa(folder / Path(settings.jepa).expanduser() if settings.jepa else None)
