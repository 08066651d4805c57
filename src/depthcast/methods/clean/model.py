"""The network behind `clean`, as an ONNX file."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from depthcast.methods.clean.features import CELL_FEATURES, PIXEL_FEATURES, Tile, cell_features
from depthcast.methods.clean.guidance import Guidance
from depthcast.support.networks import OnnxModel
from depthcast.support.threads import parallel_map

MULTIPLE_PX = 16
_TILE_PX, _MARGIN_PX = 480, 32


class CleanModel(OnnxModel):
    """It runs on one thread, as tiles run side by side."""

    kind, format_version = "clean", 1
    shipped = Path(__file__).parent / "weights" / "clean.onnx"
    known_features: ClassVar[dict[str, Any]] = {"pixel_features": PIXEL_FEATURES, "cell_features": CELL_FEATURES}

    def __call__(self, guidance: Guidance) -> tuple[np.ndarray, np.ndarray]:
        """As `CleanNetwork.forward`, but the surfaces are whole log depths. The photo's sides must be even."""
        height, width = guidance.photo.shape[:2]
        cells = cell_features(guidance, self.record["cell_features"])
        surfaces, log_odds = np.empty((4, height // 2, width // 2), np.float32), np.empty((height, width), np.float32)

        def run(corner: tuple[int, int]) -> None:
            (top, left), (above, before) = corner, (min(at, _MARGIN_PX) for at in corner)
            reach = _TILE_PX + _MARGIN_PX
            tile = Tile(guidance, slice(top - above, top + reach), slice(left - before, left + reach))
            two, odds = self._on_tile(tile, cells)
            two[:2] += tile.at_half_size(guidance.log_depth[None])
            log_odds[_square(top, left, 1)] = odds[_square(above, before, 1)]
            surfaces[_square(top, left, 2)] = two[_square(above, before, 2)]

        parallel_map(run, [(top, left) for top in range(0, height, _TILE_PX) for left in range(0, width, _TILE_PX)])
        return surfaces, log_odds

    def _on_tile(self, tile: Tile, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pixels, cells = tile.stacked(self.record["pixel_features"]), tile.at_half_size(cells)
        surfaces, log_odds = self.run(_padded(pixels, MULTIPLE_PX), _padded(cells, MULTIPLE_PX // 2))
        height, width = pixels.shape[1:]
        return surfaces[:, : height // 2, : width // 2], log_odds[0, :height, :width]


def _square(top: int, left: int, shrink: int) -> tuple:
    return np.s_[..., top // shrink : (top + _TILE_PX) // shrink, left // shrink : (left + _TILE_PX) // shrink]


def _padded(planes: np.ndarray, multiple: int) -> np.ndarray:
    extra = [(0, 0), *((0, -side % multiple) for side in planes.shape[1:])]
    return np.pad(planes, extra, "edge") if np.any(extra) else planes
