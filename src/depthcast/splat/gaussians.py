"""The Gaussian state, and what rendering it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from depthcast.support.archives import Archive, Members

SH_C0 = 0.28209479177387814
_SPREAD_BITS = np.array([int(f"{number:b}", 8) for number in range(1024)])  # bit i moves to bit 3i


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

    def members(self) -> Members:
        """For a scene file."""
        return {f"gaussians/{name}": array for name, array in self.arrays().items()}

    def subset(self, which: np.ndarray | slice) -> "Gaussians":
        return Gaussians(**{name: array[which] for name, array in self.arrays().items()})

    def with_degree(self, degree: int) -> "Gaussians":
        """With harmonics of zero up to it."""
        return replace(self, sh=np.pad(self.sh, ((0, 0), (0, (degree + 1) ** 2 - self.sh.shape[1]), (0, 0))))

    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in self.arrays().values())


def stored_gaussians(archive: Archive) -> Gaussians:
    count = len(means_m := archive.array("gaussians/means_m", np.float64, None, 3))
    gaussians = Gaussians(
        means_m,
        archive.array("gaussians/quats_wxyz", np.float32, count, 4),
        archive.array("gaussians/log_scales", np.float32, count, 3),
        archive.array("gaussians/opacity_logits", np.float32, count),
        archive.array("gaussians/sh", np.float32, count, None, 3),
    )
    if gaussians.sh.shape[1] not in (1, 4, 9, 16):
        raise ValueError("its harmonics have no whole degree")
    return gaussians


def concatenate(parts: Sequence[Gaussians]) -> Gaussians:
    return Gaussians(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].arrays()})


def spatial_order(points_m: np.ndarray) -> np.ndarray:
    """The order of (N, 3) points along Morton's curve, on which neighbours mostly stay together."""
    if not len(points_m):
        return np.zeros(0, int)
    offsets = points_m - points_m.min(0)
    cells = (offsets * ((2**20 - 1) / max(offsets.max(), 1e-9))).astype(np.int64)
    codes = (_SPREAD_BITS[cells >> 10] << 30 | _SPREAD_BITS[cells & 1023]) @ [1, 2, 4]
    return np.argsort(codes, kind="stable")


@dataclass(frozen=True, eq=False)
class Rendering:
    """Sums over a zero background."""

    color: np.ndarray  # (H, W, 3) Σ w·colour
    alpha: np.ndarray  # (H, W) Σ w
    raw_depth_m: np.ndarray  # (H, W) Σ w·z, not divided by alpha
