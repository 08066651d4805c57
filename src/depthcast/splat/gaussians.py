"""The Gaussian state, and what rendering it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

SH_C0 = 0.28209479177387814


@dataclass(frozen=True, eq=False)
class Gaussians:
    """N Gaussians in the world frame, before activation, as the 3DGS PLY file stores them."""

    means_m: np.ndarray  # (N, 3) float64, so that a scene may lie anywhere on Earth
    quats_wxyz: np.ndarray  # (N, 4) float32, of unit length
    log_scales: np.ndarray  # (N, 3) float32
    opacity_logits: np.ndarray  # (N,) float32
    sh: np.ndarray  # (N, (degree + 1)², 3) float32

    def __len__(self) -> int:
        return len(self.means_m)

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def subset(self, which: np.ndarray | slice) -> "Gaussians":
        return Gaussians(**{name: array[which] for name, array in self.arrays().items()})

    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.arrays().values())


def concatenate(parts: Sequence[Gaussians]) -> Gaussians:
    return Gaussians(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].arrays()})


@dataclass(frozen=True, eq=False)
class Rendering:
    """Sums over a zero background."""

    color: np.ndarray  # (H, W, 3) Σ w·colour
    alpha: np.ndarray  # (H, W) Σ w
    raw_depth_m: np.ndarray  # (H, W) Σ w·z, not divided by alpha
