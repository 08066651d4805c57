"""A prediction as files. They go into a staged folder, so the writes need not be atomic."""

import re
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from depthcast.methods.prediction import Prediction

INTERVAL_LEVEL = 0.9
MAX_PNG_MM = 65534  # some readers take 65535 as missing


def millimetres(depth_m: np.ndarray) -> tuple[np.ndarray, int]:
    """uint16 depth, and how many pixels were too far for it. These become 0, since a clamp would invent a wall."""
    depth_mm = np.where(depth_m > 0, np.maximum(np.rint(depth_m.astype(np.float64) * 1000), 1), 0)
    too_far = depth_mm > MAX_PNG_MM
    return np.where(too_far, 0, depth_mm).astype(np.uint16), int(too_far.sum())


def as_bytes(image: np.ndarray) -> np.ndarray:
    """uint8 of a mask, or of floats in [0, 1]."""
    return image if image.dtype == np.uint8 else np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)


def png_bytes(image: np.ndarray) -> bytes:
    return cv2.imencode(".png", image[..., ::-1] if image.ndim == 3 else image)[1].tobytes()


def write_png(path: Path, image: np.ndarray) -> None:
    path.write_bytes(png_bytes(image))


def trusted(values: np.ndarray, prediction: Prediction, observed_only: bool) -> np.ndarray:
    """`values`, with 0 at filled-in pixels if only observed ones are wanted."""
    return np.where(prediction.observed, values, np.float32(0)) if observed_only else values


def write_prediction(folder: Path, prediction: Prediction, observed_only: bool = False) -> int:
    """Write every map of a prediction, and return the number of pixels too far for depth.png."""
    folder.mkdir()
    depth_m = trusted(prediction.depth, prediction, observed_only)
    depth_mm, too_far = millimetres(depth_m)
    np.save(folder / "depth.npy", depth_m)
    write_png(folder / "depth.png", depth_mm)
    write_png(folder / "color.png", as_bytes(prediction.color))
    masks = {name.lower(): layer for name, layer in prediction.layers.items() if layer.dtype == bool}
    for name, mask in (masks | {"observed": prediction.observed}).items():
        write_png(folder / f"{name}.png", as_bytes(mask))
    if prediction.uncertainty is not None:
        np.save(folder / "uncertainty.npy", prediction.uncertainty)
        for name, bound_m in zip(("low", "high"), prediction.interval(INTERVAL_LEVEL), strict=True):
            np.save(folder / f"depth_{name}.npy", trusted(bound_m, prediction, observed_only))
    return too_far


def folder_names(names: Iterable[str], reserved: Iterable[str] = ()) -> list[str]:
    """A plain, distinct folder name for each query, also where the file system ignores case."""
    taken = {name.casefold() for name in reserved}
    folders = []
    for position, name in enumerate(names):
        folder = re.sub(r"[^\w.-]+", "_", name)[-48:].strip("._") or "query"
        while folder.casefold() in taken:
            folder += f"-{position}"
        taken.add(folder.casefold())
        folders.append(folder)
    return folders
