"""One frame of a capture: from stored pixels to metres on a pinhole camera."""

from dataclasses import dataclass, replace

import numpy as np

from depthcast.captures.io.images import Pixels, blaming
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Direction, Record
from depthcast.geometry.camera import Camera, ray_lengths
from depthcast.geometry.false_readings import drop_false_readings
from depthcast.geometry.frame import Frame
from depthcast.support.errors import InputError

_NEAREST_SENSED_M = 0.05  # a whole image nearer than this is in the wrong unit


@dataclass(frozen=True)
class Encoding:
    """What all frames of a capture share."""

    depth_unit: float
    depth_is_ray_distance: bool
    best_confidence: int
    distortion: tuple[float, ...] | None  # replaces the layout's own
    missing_depth: tuple[float, ...] | None = None  # stored values
    unit_is_given: bool = False  # by the user, and not by the layout
    up: Direction | None = None


@dataclass(slots=True)
class Shot:
    record: Record
    encoding: Encoding
    world_from_camera: np.ndarray
    world_from_color: np.ndarray | None  # None: the same pose
    _fitted: tuple[Lens, Camera] | None = None  # two threads may both fill it, with equal values

    def camera(self) -> Camera:
        return self._geometry()[1]

    def depth(self) -> np.ndarray | None:
        return self.depth_and_notes()[0]

    def depth_and_notes(self) -> tuple[np.ndarray | None, tuple[str, ...]]:
        if self.record.depth is None:
            return None, ()
        return self._planar_depth(self.record.depth, self.record.mask, *self._geometry())

    def frame(self) -> Frame:
        camera, (depth_m, notes), confidence = self.camera(), self.depth_and_notes(), self._confidence()
        color, color_camera = self._color()
        with blaming(self.record.color or self.record.depth or self.record.name):
            return Frame(
                camera=camera,
                color=color,
                depth=depth_m,
                name=self.record.name,
                timestamp=self.record.timestamp,
                confidence=confidence,
                color_camera=color_camera,
                sensor=self.record.sensor,
                up=self.encoding.up,
                notes=notes,
            )

    def truth(self) -> Frame | None:
        if self.record.truth is None:
            return None
        lens = self.record.truth_lens() if self.record.truth_lens else self.stored_lens()
        lens, camera = self._fit(lens, self.record.truth, self.world_from_camera)
        depth_m, _ = self._planar_depth(self.record.truth, None, lens, camera)
        name, time_s = self.record.name, self.record.timestamp
        return Frame(camera=camera, depth=depth_m, name=name, timestamp=time_s, up=self.encoding.up)

    def stored_lens(self) -> Lens:
        lens = self.record.lens if isinstance(self.record.lens, Lens) else self.record.lens()
        if self.encoding.distortion is not None:
            lens = replace(lens, distortion=self.encoding.distortion, fisheye=False)
        return lens

    def _geometry(self) -> tuple[Lens, Camera]:
        if self._fitted is None:
            record, lens = self.record, self.stored_lens()
            if record.depth is None and record.color is not None:
                # A frame that is only a query has no depth grid, so it takes the colour image's.
                lens = record.color_lens or lens
            self._fitted = self._fit(lens, record.depth or record.color, self.world_from_camera)
        return self._fitted

    def _fit(self, lens: Lens, image: Pixels | None, pose: np.ndarray) -> tuple[Lens, Camera]:
        with blaming(image or f"Frame {self.record.name}"):
            if image is not None:
                lens = lens.fitted(image.size())
        with blaming(f"The intrinsics of {image or self.record.name}"):
            return lens, lens.camera(pose)

    def _planar_depth(
        self, image: Pixels, mask: Pixels | None, lens: Lens, camera: Camera
    ) -> tuple[np.ndarray, tuple[str, ...]]:
        depth_m, notes = self._metres(image)
        if depth_m.shape != (camera.height, camera.width):
            raise InputError(f"{image} has changed its size since the capture was opened. Load the capture again.")
        if mask is not None:
            depth_m[_on_grid(mask.read(), depth_m.shape) == 0] = 0
        with blaming(image):
            depth_m = lens.undistorted(depth_m)
        if self.encoding.depth_is_ray_distance:
            depth_m = (depth_m / ray_lengths(camera)).astype(np.float32)
        return depth_m, notes

    def _metres(self, image: Pixels) -> tuple[np.ndarray, tuple[str, ...]]:
        stored, unit_m = image.read(), self.encoding.depth_unit
        if self.record.depth_unit is not None and not self.encoding.unit_is_given:
            unit_m = self.record.depth_unit
        is_coarse = stored.dtype.itemsize == 1
        if stored.ndim != 2 or (is_coarse and not self.encoding.unit_is_given):
            kind = {2: "grey and alpha", 3: "RGB", 4: "RGBA"}.get(stored.shape[2], "") if stored.ndim > 2 else "grey"
            raise InputError(
                f"{image} holds {8 * stored.dtype.itemsize}-bit {kind} pixels, which is a picture and not a depth map. "
                "Depth must have one channel of 16- or 32-bit integers, or of floats. Export the raw depth."
                + (" If each grey level is a step of depth, pass its metres as --depth-unit." * (stored.ndim == 2))
            )
        with np.errstate(all="ignore"):
            depth_m = (stored.astype(np.float64) * unit_m).astype(np.float32)
            valid = np.isfinite(depth_m) & (depth_m > 0)
            for code in self.encoding.missing_depth or ():
                valid &= np.abs(stored - np.float64(code)) > 6e-6 * abs(code)
        if stored.dtype.kind != "f":  # 7-Scenes and several sensors mark missing depth with the largest value
            valid &= stored != np.int64(255 if is_coarse else 65535)
        depth_m[~valid] = 0
        notes = drop_false_readings(depth_m, unit_m)
        if is_coarse:
            notes += (f"Depth is stored in 8 bits, so it is coarse: it moves in steps of {unit_m:g} m.",)
        valid = depth_m > 0
        if stored.dtype.kind == "f" and unit_m < 1 and valid.any() and np.median(depth_m[valid]) < _NEAREST_SENSED_M:
            raise InputError(
                f"{image} holds floats from {stored[valid].min():.3g} to {stored[valid].max():.3g}. At "
                f"{unit_m:g} m a unit, that is at most {depth_m[valid].max():.3g} m. "
                'If they are metres, pass --depth-unit m (depth_unit="m").'
            )
        return depth_m, notes

    def _confidence(self) -> np.ndarray | None:
        if self.record.confidence is None or self.record.depth is None:
            return None
        lens, camera = self._geometry()
        levels = _on_grid(self.record.confidence.read(), (camera.height, camera.width))
        best = 1 if levels.dtype.kind in "fb" else self.encoding.best_confidence
        if not (levels.min() >= 0 and levels.max() <= best):
            raise InputError(
                f"{self.record.confidence} holds confidence from {levels.min():g} to {levels.max():g}, where 0 to "
                f"{best} is expected. Export it again, or remove the confidence maps."
            )
        if best == 255:  # 127 stands for exactly the middle level
            levels = np.where(levels == 127, 127.5, levels)
        return lens.undistorted(levels.astype(np.float32) / np.float32(best))

    def _color(self) -> tuple[np.ndarray | None, Camera | None]:
        record = self.record
        if record.color is None:
            return None, None
        lens = record.color_lens or self._geometry()[0]
        pose = self.world_from_camera if self.world_from_color is None else self.world_from_color
        lens, camera = self._fit(lens, record.color, pose)
        color = record.color.read()
        with blaming(record.color):
            color = lens.undistorted(color, is_color=True)
        return color, camera if record.color_lens or self.world_from_color is not None else None


def _on_grid(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The nearest pixels of the first channel."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(image.shape, shape, strict=False)
    )
    return np.atleast_3d(image)[..., 0][np.ix_(rows, columns)]
