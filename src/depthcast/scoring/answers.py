"""What a user's method gives for an episode, from a function or in files. It is checked against the inputs alone."""

import math
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.scoring.scores import Estimate
from depthcast.support.errors import InputError

Answer = dict[str, np.ndarray]  # one query's (H, W) float32 maps, by the names in MAPS
MAPS = ("depth", "uncertainty", "low", "high")
_UNIT_FACTOR = 10  # a median this far outside the depths of all inputs is in another unit
_LAPLACE_WIDTH_90 = 2 * math.log(10)  # of the 90% interval, in mean absolute errors
_MAX_BYTES_A_PIXEL = 8 * len(MAPS)  # with every map in float64


def read_answers(folder: Path, episode_id: str, cameras: Sequence[Camera]) -> Any:
    """ID.npy holds the depths, or ID.npz the maps by name."""
    plain, named = folder / f"{episode_id}.npy", folder / f"{episode_id}.npz"
    if plain.exists() and named.exists():
        raise InputError(f"Both {plain} and {named.name} exist. Keep the one that is meant.")
    path = named if named.exists() else plain
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored
        with stored:
            most_bytes = _MAX_BYTES_A_PIXEL * sum(camera.width * camera.height for camera in cameras) + 2**16
            if sum(member.file_size for member in stored.zip.infolist()) > most_bytes:
                raise ValueError
            return dict(stored)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        cause = error.strerror if isinstance(error, OSError) else "it does not hold plain arrays of the queries' size"
        raise InputError(f"{path} cannot be read: {cause}. Save (queries, H, W) metres with numpy.save.") from None


def checked_answers(given: Any, cameras: Sequence[Camera]) -> list[Answer]:
    """`given` has a depth map, a mapping of maps or a Prediction for each query; or maps names to stacks of them."""
    if isinstance(given, Mapping):
        if any(len(stack) != len(cameras) for stack in given.values()):
            raise InputError(f"Each of {', '.join(given)} needs {len(cameras)} maps. Give one (H, W) map a query.")
        given = [{name: stack[query] for name, stack in given.items()} for query in range(len(cameras))]
    if not isinstance(given, Iterable):
        raise InputError(f"The method gave a {type(given).__name__}. Return a list with one (H, W) map for each query.")
    answers = [_maps_of(each) for each in given]
    for name in MAPS:
        found, wanted = [each[name].shape for each in answers if name in each], [(c.height, c.width) for c in cameras]
        if found != wanted and (found or name == "depth"):
            raise InputError(f"{name} has the shapes {found[:4]}, not {wanted}. Give one (H, W) map for each query.")
    for query, answer in enumerate(answers):
        for name, values in answer.items():
            if not np.isfinite(values).all():
                raise InputError(f"{name} is not finite at query {query}. Give a finite value at every pixel.")
            if values.min() < 0:
                raise InputError(
                    f"{name} is negative at query {query}, down to {values.min():.3g}. Depth is metres along the "
                    "camera's forward axis (OpenCV's +z). Mend the sign, or clip what overshoots."
                )
        if "low" in answer and not ((answer["low"] > 0) & (answer["low"] <= answer["high"])).all():
            raise InputError(f"The interval of query {query} is not 0 < low <= high everywhere. Give bounds in metres.")
    return answers


def _maps_of(given: Any) -> Answer:
    if hasattr(given, "interval"):
        bars = () if given.uncertainty is None else (given.uncertainty, *given.interval(0.9))
        given = dict(zip(MAPS, (given.depth, *bars), strict=False))
    maps = given if isinstance(given, Mapping) else {"depth": given}
    if maps.keys() - set(MAPS) or ("low" in maps) != ("high" in maps):
        raise InputError(f"The maps are named {list(maps)}. Give depth, with uncertainty, low and high, or all four.")
    try:
        with np.errstate(over="ignore"):
            return {name: np.asarray(values).astype(np.float32) for name, values in maps.items()}
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"A map is not an array of numbers ({error}). Give NumPy arrays.") from None


def require_metres(answers: Sequence[Answer], inputs: Sequence[Frame]) -> list[str]:
    """Refuse depths that cannot be of the scene that the inputs show. Returns warnings."""
    measured_m = np.concatenate([frame.depth[frame.depth > 0] for frame in inputs if frame.depth is not None])
    nearest_m, furthest_m = np.percentile(measured_m, [1, 99])
    depths_m = np.concatenate([answer["depth"].ravel() for answer in answers])
    if not depths_m.any():
        raise InputError("depth is 0 at every pixel. Give metres, and a best guess where the method has none.")
    if not nearest_m / _UNIT_FACTOR < (median := np.median(depths_m[depths_m > 0])) < furthest_m * _UNIT_FACTOR:
        cure = "Divide millimetres by 1000." if 200 < median / np.median(measured_m) < 5000 else "Convert it."
        raise InputError(
            f"depth is not in metres: its median is {median:.4g}, where the inputs measure {nearest_m:.3g} to "
            f"{furthest_m:.3g} m. {cure}"
        )
    for answer in (each for each in answers if "low" in each):
        if np.median(answer["low"]) > median * _UNIT_FACTOR**2 or np.median(answer["high"]) < median / _UNIT_FACTOR**2:
            raise InputError("low and high lie far from depth. Give the interval's two ends, in metres.")
    return [] if depths_m.all() else ["Some depths are 0. Each is scored as an error of 100%."]


def estimate_of(answer: Answer) -> Estimate:
    """Where only one of uncertainty and the interval is given, a Laplace error in log depth gives the other."""
    depth_m, uncertainty = answer["depth"], answer.get("uncertainty")
    if "low" in answer:
        low_m, high_m = answer["low"], answer["high"]
        doubt = np.log(high_m / low_m, dtype=np.float64) / _LAPLACE_WIDTH_90 if uncertainty is None else uncertainty
        return Estimate(depth_m, doubt, lambda _: (low_m, high_m), levels=(0.9,))
    if uncertainty is None:
        return Estimate(depth_m)
    centre_m, scale = np.maximum(depth_m, 1e-6).astype(np.float64), np.minimum(uncertainty, 20.0).astype(np.float64)
    return Estimate(depth_m, uncertainty, lambda p: (centre_m * (1 - p) ** scale, centre_m / (1 - p) ** scale))
