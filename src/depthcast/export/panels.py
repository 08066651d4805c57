"""Maps as coloured pictures with their scales, for the preview and the viewer."""

from dataclasses import dataclass, replace

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.ticker import MaxNLocator

from depthcast.export.images import as_bytes
from depthcast.geometry.camera import Camera
from depthcast.methods.prediction import Prediction

MISSING_RGB = (205, 208, 214)
FILLED_RGB = (255, 138, 36)
_ERROR_TICKS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
ERROR_COLORS = colormaps["magma"]
_DEPTH_COLORS = ListedColormap(colormaps["turbo_r"](np.linspace(0.03, 0.93, 256)))  # without its blackish ends
_LEAST_TILT = 0.25  # the sine of the angle to the vertical under which a camera has no top: it looks down, or up


@dataclass(frozen=True, eq=False)
class Scale:
    """A logarithmic colour scale, since depth's errors are relative."""

    colormap: Colormap
    low: float
    high: float
    ticks: dict[float, str]

    def position(self, values: np.ndarray | float) -> np.ndarray:
        """From 0 to 1."""
        return np.log(np.clip(values, self.low, self.high) / self.low) / np.log(self.high / self.low)

    def paint(self, values: np.ndarray) -> np.ndarray:
        """(H, W, 3) uint8, grey at NaN."""
        rgb = self.colormap(np.nan_to_num(self.position(values)), bytes=True)[..., :3].copy()
        rgb[np.isnan(values)] = MISSING_RGB
        return rgb


# One fixed scale for expected and actual error, so that they compare by eye, also between runs.
ERROR_SCALE = Scale(ERROR_COLORS, 0.001, 0.5, {tick: f"{100 * tick:g}%" for tick in _ERROR_TICKS})


@dataclass(frozen=True, eq=False)
class Panel:
    title: str
    rgb: np.ndarray
    note: str = ""  # a figure beside the title
    scale: Scale | None = None
    swatches: tuple[tuple[tuple[int, int, int], str], ...] = ()


def depth_scale(*depths_m: np.ndarray) -> Scale:
    """One scale that spans nearly all of every map."""
    spans = np.array([np.nanpercentile(depth_m, (0.5, 99.5)) for depth_m in depths_m])
    low, high = float(spans.min()) / 1.02, float(spans.max()) * 1.02
    if high > 2.5 * low:
        steps = (1, 1.5, 2, 3, 5, 7) if high < 12 * low else (1, 2, 5) if high < 200 * low else (1,)
        ticks = [step * 10.0**power for power in range(-6, 10) for step in steps]
    else:
        ticks = list(MaxNLocator(6, steps=[1, 2, 5]).tick_values(low, high))
    return Scale(_DEPTH_COLORS, low, high, {tick: f"{tick:g} m" for tick in ticks if low <= tick <= high})


def color_panel(prediction: Prediction) -> Panel:
    return Panel("Predicted colour", as_bytes(prediction.color))


def depth_panel(prediction: Prediction, scale: Scale, observed_only: bool = False) -> Panel:
    depth_m = np.where(prediction.observed, prediction.depth, np.nan) if observed_only else prediction.depth
    note = "observed only" if observed_only else f"median {np.median(prediction.depth):.2f} m"
    return Panel("Predicted depth", scale.paint(depth_m), note, scale)


def coverage_panel(prediction: Prediction) -> Panel:
    """The scene in blue-grey, with filled-in pixels in orange."""
    shade = np.minimum(0.15 + 1.3 * prediction.color.mean(axis=2, keepdims=True), 1)
    rgb = np.where(prediction.observed[..., None], shade * (190, 208, 235), FILLED_RGB).astype(np.uint8)
    swatches = (((125, 140, 162), "observed"), (FILLED_RGB, "filled in"))
    return Panel("Coverage", rgb, f"{prediction.observed.mean():.1%} observed", swatches=swatches)


def striped(panel: Panel, unobserved: np.ndarray) -> Panel:
    rows, columns = np.indices(unobserved.shape)
    stripes = unobserved & ((rows + columns) % 6 < 3)
    rgb = np.where(stripes[..., None], np.array(MISSING_RGB, np.uint8), panel.rgb)
    return replace(panel, rgb=rgb, note=f"{unobserved.mean():.0%} unobserved")


def with_crosshair(panel: Panel, pixel: tuple[int, int]) -> Panel:
    """White with a black edge, to show on any colour. The pixel itself, at (row, column), stays in sight."""
    zoom = max(1, 256 // max(panel.rgb.shape[:2]))  # so that the lines are fine on a small map too
    rgb, middle = panel.rgb.repeat(zoom, axis=0).repeat(zoom, axis=1), zoom * np.reshape(pixel, (2, 1, 1)) + zoom // 2
    nearer, further = np.sort(np.abs(np.indices(rgb.shape[:2]) - middle), axis=0)
    arms = (further > 3) & (further < 13)
    rgb[arms & (nearer == 1)], rgb[arms & (nearer == 0)] = 0, 255
    return replace(panel, rgb=rgb)


def upright_turns(camera: Camera, up: np.ndarray) -> int:
    """The quarter turns anticlockwise that stand a camera's image upright. Phones store theirs on their side."""
    right, down, _ = up @ camera.world_from_camera[:3, :3]
    return 0 if np.hypot(right, down) < _LEAST_TILT else int(np.argmax([-down, right, down, -right]))


def turned(panel: Panel, turns: int) -> Panel:
    return replace(panel, rgb=np.rot90(panel.rgb, turns))


def error_panel(title: str, relative_error: np.ndarray) -> Panel:
    return Panel(title, ERROR_SCALE.paint(relative_error), f"mean {np.nanmean(relative_error):.2%}", ERROR_SCALE)
