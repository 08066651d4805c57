"""Bending and tinting a photo to agree with the blend of them all, and judging how well it then does."""

from dataclasses import replace

import cv2
import numpy as np

from depthcast.texture.looks import Look

_FIELD_STEP_PX = 4
_FLOW_BLUR_PX, _GAIN_BLUR_PX = 10.0, 10.0
_LEAST_SIDE_PX = 32  # that optical flow can work on
_FAINT_CORNER = 1e-4  # where there is less to hold on to, the flow comes from the surroundings
_MOST_FLOW = 0.04  # of the width
_DARK = 8.0  # added to both sides of a ratio of colours, from 0 to 255
_MOST_GAIN = 1.4  # in one round
_ODD_COLOR = 40.0  # a difference that halves the trust in a place


def aligned(look: Look, blend: np.ndarray) -> Look:
    """`blend` is (H, W, 4), as `Canvas.drawn` gives it."""
    if min(look.owners.shape) < _LEAST_SIDE_PX:
        return look
    shown, own = (blend[..., 3] > 0).astype(np.float32), _corrected(look)
    target = _grey(np.where(shown[..., None] > 0, blend[..., :3], own))
    search = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(1)
    flow_px = search.calc(target, _grey(own), None)
    sure = shown * (np.linalg.norm(flow_px, axis=2) < _MOST_FLOW * look.camera.width)
    sure *= np.minimum(cv2.cornerMinEigenVal(target, 5) / _FAINT_CORNER, 10)
    step_px = _smoothed(flow_px * sure[..., None], _FLOW_BLUR_PX) / (_smoothed(sure, _FLOW_BLUR_PX) + 0.02)[..., None]
    look = replace(look, flow_px=look.flow_px + step_px)

    own = _corrected(look)
    sure = (shown * look.quality * _likeness(own, blend[..., :3]) ** 2)[..., None]
    wanted, had = (_smoothed(rgb * sure, _GAIN_BLUR_PX) for rgb in (blend[..., :3], own))
    dark = _DARK * (_smoothed(sure, _GAIN_BLUR_PX)[..., None] + 0.01 * look.quality.mean())
    return replace(look, gain=look.gain * np.clip((wanted + dark) / (had + dark), 1 / _MOST_GAIN, _MOST_GAIN))


def judged(look: Look, blend: np.ndarray) -> Look:
    """With less quality if it is more blurred than the rest, and wherever it shows something that they do not."""
    shown, own = blend[..., 3] > 0, _corrected(look)
    rest = np.where(shown[..., None], blend[..., :3], own)
    edges = [abs(cv2.Laplacian(_grey(rgb), cv2.CV_32F))[shown].sum() + shown.size for rgb in (own, rest)]
    return replace(look, quality=look.quality * np.clip(edges[0] / edges[1], 0.5, 2) * _likeness(own, rest))


def _likeness(rgb: np.ndarray, other: np.ndarray) -> np.ndarray:
    squares = cv2.transform(np.square(cv2.blur(rgb - other, (3, 3))), np.full((1, 3), 1 / 3))
    return 1 / (1 + cv2.blur(squares, (7, 7)) / _ODD_COLOR**2)


def _corrected(look: Look) -> np.ndarray:
    size = look.camera.width, look.camera.height
    places = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size))) + cv2.resize(
        look.flow_px, size
    )
    bent = cv2.remap(look.color, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return bent * cv2.resize(look.gain, size)


def _grey(rgb: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))


def _smoothed(image: np.ndarray, blur_px: float) -> np.ndarray:
    small = cv2.resize(image, None, fx=1 / _FIELD_STEP_PX, fy=1 / _FIELD_STEP_PX, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(small, (0, 0), blur_px / _FIELD_STEP_PX)
