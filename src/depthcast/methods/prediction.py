"""What a scene predicts at one camera."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from depthcast.support.errors import InputError


@dataclass(frozen=True, kw_only=True, eq=False)
class Prediction:
    """Depth at a query camera. `Scene.predict` makes these.

    Attributes:
        depth: (H, W) float32 planar metres, finite and positive at every pixel.
        observed: (H, W) bool: true where depth comes from measured surface, false where it was filled in.
        color: (H, W, 3) float32 in [0, 1].
        layers: Intermediate (H, W) maps, by name. Which there are depends on the method.
        uncertainty: (H, W) float32 expected |relative error|, or None for a method that has none.
        costs: The seconds that each read-out took, by name.
    """

    depth: np.ndarray
    observed: np.ndarray
    color: np.ndarray
    layers: dict[str, np.ndarray]
    uncertainty: np.ndarray | None = None
    costs: dict[str, float] = field(default_factory=dict)
    _bounds: Callable[[float], tuple[np.ndarray, np.ndarray]] | None = field(default=None, repr=False)

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Finite (low, high) bounds in metres, which hold the true depth with probability `level`."""
        if self._bounds is None:
            raise InputError('This method gives no uncertainty, and so no interval. Fit with method="auto".')
        if not isinstance(level, Real) or not 0 < level < 1:
            raise InputError(f"The interval's level is {level!r}. Give a probability between 0 and 1, such as 0.9.")
        return self._bounds(float(level))
