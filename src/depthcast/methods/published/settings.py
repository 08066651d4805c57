"""The settings of the exact methods."""

from typing import Any, Literal

from pydantic import Field

from depthcast.methods.settings import Settings
from depthcast.splat.cuda import require_cuda
from depthcast.support.errors import InputError

NO_HIT_M = 2.3736329
NEAR_PX = 8.0
_PRESET = {"lift_scale": 2, "sh_degree": 2, "encoder": "depthsplat"}


class PublishedSettings(Settings):
    steps: int = Field(default=100, ge=0, le=100_000)
    device: Literal["cpu", "cuda"] = "cpu"
    lift_scale: Literal[1, 2] = 1
    sh_degree: int = Field(default=0, ge=0, le=3)
    near_px: float = Field(default=NEAR_PX, ge=0)
    no_hit_m: float = Field(default=NO_HIT_M, gt=1e-6, lt=1e9)
    encoder: Literal["lift", "depthsplat"] = "lift"
    preset: Literal["published"] | None = None
    gate: bool = False

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> "PublishedSettings":
        if arguments.get("encoder") == "depthsplat" and "gaussians" in arguments:
            raise InputError("Both encoder and gaussians say where the Gaussians come from. Give one of them.")
        if "preset" in arguments and "resolution" in arguments:
            raise InputError("The preset fixes the resolution at 160×128. Leave out one of the two.")
        preset = _PRESET if arguments.get("preset") == "published" else {}
        return cls.model_validate(preset | ({"encoder": "lift"} if "gaussians" in arguments else {}) | arguments)

    def require_device(self) -> None:
        if self.device == "cuda" and self.method != "reproject":
            require_cuda()
