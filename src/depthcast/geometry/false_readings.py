"""Values in a depth image that cannot be measurements: sensors' codes for no reading, and renderers' far planes."""

import numpy as np

_CODES = (32767, 32768, 65534, 65535)  # the ends of 16-bit integers, in stored units
_NEAR_M, _FAR_M, _SKY_M, _IMPOSSIBLE_M = 0.03, 500.0, 5e3, 1e7
_FEW = 3  # distinct values; a real surface has many


def drop_false_readings(depth_m: np.ndarray, unit_m: float = 0.001) -> tuple[str, ...]:
    """Set them to 0, in place, and return a note on each kind. A note has the same words for every frame."""
    dropped: list[str] = []
    highest_m = depth_m.max()
    for code in _CODES:
        if highest_m > (code - 0.5) * unit_m and _drop_code(depth_m, code, unit_m):
            dropped.append(f"{code * unit_m:.6g} m (the code {code})")
    if highest_m > _FAR_M or ((depth_m > 0) & (depth_m < _NEAR_M)).any():
        dropped += _drop_far(depth_m) + _drop_near(depth_m)
    return tuple(f"Depth of {values} cannot be a measurement, and counts as missing." for values in dropped)


def _drop_code(depth_m: np.ndarray, code: int, unit_m: float) -> bool:
    """A surface that really lies that far away gives more of the values around the code than of the code itself."""
    stored = depth_m[np.abs(depth_m - code * unit_m) < 0.02 * code * unit_m] / unit_m
    is_code, is_other = np.abs(stored - code) < 0.1, np.abs(stored - code) > 1.1
    if is_code.sum() <= is_other.sum():
        return False
    depth_m[np.abs(depth_m - code * unit_m) < 0.1 * unit_m] = 0
    return True


def _drop_far(depth_m: np.ndarray) -> list[str]:
    """What lies past a wide gap, and is either constant or as far as a sky. Depth in a wrong unit has no such gap."""
    levels_m = np.unique(depth_m[depth_m > 0]).astype(np.float64)
    gaps = np.r_[1, levels_m[1:] / levels_m[:-1]][: len(levels_m)]
    nearer = np.arange(len(levels_m))
    is_plane = (levels_m >= _FAR_M) & (gaps > 3) & (len(levels_m) - nearer <= _FEW)
    is_sky = (levels_m >= _SKY_M) & (((gaps > 16) & (nearer > _FEW)) | (len(levels_m) == 1))
    starts = np.flatnonzero(is_plane | is_sky | (levels_m > _IMPOSSIBLE_M))
    if not len(starts):
        return []
    depth_m[depth_m >= levels_m[starts[0]]] = 0
    return _named(levels_m[starts[0] :], f"over {_SKY_M:,.0f} m")


def _drop_near(depth_m: np.ndarray) -> list[str]:
    """A few values nearer than any sensor sees, with a wide gap before the scene."""
    levels_m = np.unique(depth_m[depth_m > 0]).astype(np.float64)
    below_m, above_m = levels_m[:-1], levels_m[1:]
    is_sparse = (np.arange(len(below_m)) < 32) | (below_m < 1e-3)
    ends = np.flatnonzero((below_m < _NEAR_M) & (above_m > np.maximum(4 * below_m, 0.05)) & is_sparse)
    if not len(ends):
        return []
    depth_m[depth_m <= levels_m[ends[-1]]] = 0
    return _named(levels_m[: ends[-1] + 1], f"under {_NEAR_M:g} m")


def _named(levels_m: np.ndarray, many: str) -> list[str]:
    return [f"{level_m:.6g} m" for level_m in levels_m] if len(levels_m) <= _FEW else [many]
