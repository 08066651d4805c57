"""The settings of a fit, checked in one place."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from depthcast.methods.table import DEFAULT, NAMES, method_named
from depthcast.support.errors import InputError
from depthcast.support.limits import MAX_IMAGE_SIDE_PX

MethodName = Literal[NAMES]  # type: ignore[valid-type]
NO_HIT_M = 2.3736329
NEAR_PX = 8.0
_Side = Annotated[int, Field(ge=1, le=MAX_IMAGE_SIDE_PX)]
_PUBLISHED = {"lift_scale": 2, "sh_degree": 2, "encoder": "depthsplat"}


class Settings(BaseModel):
    """`depthcast.fit` documents each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: MethodName = DEFAULT  # type: ignore[valid-type]
    steps: int = Field(default=100, ge=0, le=100_000)
    device: Literal["cpu", "cuda"] = "cpu"
    resolution: tuple[_Side, _Side] | None = None
    lift_scale: Literal[1, 2] = 1
    sh_degree: int = Field(default=0, ge=0, le=3)
    near_px: float = Field(default=NEAR_PX, ge=0)
    no_hit_m: float = Field(default=NO_HIT_M, gt=1e-6, lt=1e9)
    encoder: Literal["lift", "depthsplat"] = "lift"
    preset: Literal["published"] | None = None
    gate: bool = False
    memory_budget_mb: float = Field(default=4096, gt=0)


def checked_settings(*, gaussians: Any = None, fusion: Any = None, fusion_arm: Any = None, **values: Any) -> Settings:
    """A value of None leaves a setting at its default, or at the preset's."""
    values = {name: value for name, value in values.items() if value is not None}
    preset = _PUBLISHED if values.get("preset") == "published" else {}
    try:
        settings = Settings.model_validate(preset | ({"encoder": "lift"} if gaussians is not None else {}) | values)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise InputError(f"The setting {name} cannot be {values[name]!r}. {first['msg']}.") from None
    asked = {
        "encoder": values.get("encoder") == "depthsplat",
        "gaussians": gaussians is not None,
        "fusion": fusion is not None,
        "gate": settings.gate,
        "preset": settings.preset is not None,
    }
    for name, is_asked in asked.items():  # these would silently do nothing with another method
        if is_asked and name not in method_named(settings.method).options:
            methods = [other for other in NAMES if name in method_named(other).options]
            raise InputError(f"{name} has no effect on the method {settings.method}. Use {' or '.join(methods)}.")
    if asked["encoder"] and asked["gaussians"]:
        raise InputError("Both encoder and gaussians say where the Gaussians come from. Give one of them.")
    if settings.preset and settings.resolution:
        raise InputError("The preset fixes the resolution at 160×128. Leave out one of the two.")
    if fusion_arm is not None and fusion is None:
        raise InputError("fusion_arm names a table in a file that was not given. Pass fusion too.")
    return settings
