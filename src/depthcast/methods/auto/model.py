"""The network behind `auto`, as an ONNX file."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from depthcast.methods.auto.features import FEATURES, Features
from depthcast.support.networks import OnnxModel

LEVELS = (0.5, 0.8, 0.9, 0.98)
MULTIPLE_PX = 32


class AutoModel(OnnxModel):
    kind, format_version, most_threads = "auto", 2, 8
    shipped = Path(__file__).parent / "weights" / "auto.onnx"
    known_features: ClassVar[dict[str, Any]] = {"features": FEATURES}
    first_record: ClassVar[dict[str, Any]] = {"features": list(FEATURES)[:40]}

    @property
    def venues(self) -> list[str]:
        """Those that it was trained or monitored on."""
        first, count = self.record["generated_seeds"]
        return [*self.record["captures"], *(f"generated-{seed}" for seed in range(first, first + count))]

    def __call__(self, features: Features) -> np.ndarray:
        """(2 + 2·levels, H, W), as `AutoNetwork.forward` describes them."""
        height, width = features.at.base.shape
        return self.run(features.stacked(self.record["features"], MULTIPLE_PX))[0][:, :height, :width]
