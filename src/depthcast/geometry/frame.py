"""One posed RGB-D observation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from depthcast.geometry.camera import Camera, checked_size
from depthcast.geometry.false_readings import drop_false_readings
from depthcast.support.errors import InputError


@dataclass(frozen=True, kw_only=True, eq=False)
class Frame:
    """A posed RGB-D frame. Arrays are copied, and are read-only afterwards.

    Attributes:
        camera: The camera of the depth image.
        color: (h, w, 3) RGB as uint8, or as floats in [0, 1]; or None. It may have another size than depth.
        depth: (H, W) planar metres, or None for a frame that is only a query. Zero, negative and non-finite
            values mean missing, and are stored as 0 in float32. So are values that cannot be measurements, such as a
            sensor's code for no reading or a renderer's far plane.
        name: What messages and output folders call this frame.
        timestamp: Seconds, on any clock.
        confidence: (H, W) sensor confidence: floats in [0, 1], or ARKit's integer levels 0, 1 and 2.
            Stored as float32 in [0, 1].
        color_camera: The camera of the colour image, where it does not share the depth image's field of view.
        sensor: Which camera of a rig took it.
        up: The direction in the world that is against gravity, where the recording knows it. Stored at unit length.
        notes: What a user should know about this frame, such as which values were counted as missing.
    """

    camera: Camera
    color: np.ndarray | None = None
    depth: np.ndarray | None = None
    name: str | None = None
    timestamp: float | None = None
    confidence: np.ndarray | None = None
    color_camera: Camera | None = None
    sensor: str | None = None
    up: tuple[float, float, float] | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        try:
            if not isinstance(self.camera, Camera) or not isinstance(self.color_camera, Camera | None):
                raise InputError("camera and color_camera must be depthcast.Camera objects.")
            if not isinstance(self.sensor, str | None):
                raise InputError(f"sensor is {self.sensor!r}. Name the camera with a string, such as 'rear'.")
            if self.up is not None:
                object.__setattr__(self, "up", _direction(_numbers(self.up, "up")))
            for field, check in (("depth", _depth), ("color", _color), ("confidence", _confidence)):
                if (value := getattr(self, field)) is not None:
                    array = check(_numbers(value, field), self)
                    if field == "depth":
                        object.__setattr__(self, "notes", (*self.notes, *drop_false_readings(array)))
                    array.setflags(write=False)
                    object.__setattr__(self, field, array)
        except InputError as error:
            raise type(error)(f"Frame {self.name}: {error}" if self.name else str(error)) from None


def _numbers(value: Any, field: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "buif":
        raise InputError(f"{field} is not an array of numbers. Pass a NumPy array.")
    return array


def _direction(array: np.ndarray) -> tuple[float, ...]:
    if array.shape != (3,) or not 0 < (length := np.linalg.norm(array)) < np.inf:
        raise InputError(f"up is {array.tolist()}. Give a direction in the world, such as (0, 0, 1).")
    return tuple((array / length).tolist())


def _require_shape(array: np.ndarray, field: str, camera: Camera) -> None:
    if array.shape != (camera.height, camera.width):
        raise InputError(
            f"{field} has the shape {array.shape}, but its camera needs (height, width) = "
            f"{(camera.height, camera.width)}. Give the camera the size and intrinsics of that image."
        )


def _depth(array: np.ndarray, frame: Frame) -> np.ndarray:
    _require_shape(array, "depth", frame.camera)
    if array.dtype.kind != "f" and array.max() > 255:
        raise InputError(
            f"depth holds integers up to {array.max()}, which look like millimetres. Divide by 1000 to give metres."
        )
    with np.errstate(over="ignore"):
        depth_m = array.astype(np.float32, order="C")
    depth_m[~(np.isfinite(depth_m) & (depth_m > 0))] = 0
    return depth_m


def _color(array: np.ndarray, frame: Frame) -> np.ndarray:
    if array.ndim != 3 or array.shape[2] != 3:
        raise InputError(f"color has the shape {array.shape}. Pass RGB as (height, width, 3).")
    checked_size(array.shape[1], array.shape[0])
    if frame.color_camera is not None:
        _require_shape(array[..., 0], "color", frame.color_camera)
    elif abs(np.log(array.shape[1] / array.shape[0] * frame.camera.height / frame.camera.width)) > 0.1:
        raise InputError(
            f"color has the shape {array.shape}, whose aspect ratio is not that of the camera's "
            f"{(frame.camera.height, frame.camera.width)}. Pass color_camera with the colour image's own intrinsics."
        )
    if array.dtype == np.uint8:
        return array.copy(order="C")
    if array.dtype.kind != "f" or not (array.min() >= -1e-3 and array.max() <= 1 + 1e-3):
        raise InputError(
            f"color is {array.dtype} from {array.min():g} to {array.max():g}. Pass uint8, or finite floats in [0, 1]."
        )
    return np.clip(array, 0, 1).astype(np.float32, order="C")


def _confidence(array: np.ndarray, frame: Frame) -> np.ndarray:
    _require_shape(array, "confidence", frame.camera)
    best = 2 if array.dtype.kind in "ui" else 1
    if not (array.min() >= 0 and array.max() <= best):
        raise InputError(
            f"confidence is {array.dtype} from {array.min():g} to {array.max():g}. "
            "Pass floats in [0, 1], or the integer levels 0, 1 and 2."
        )
    return array.astype(np.float32, order="C") / np.float32(best)
