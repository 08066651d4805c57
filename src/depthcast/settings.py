"""The settings of a fit, checked in one place."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from depthcast.errors import InputError

Method = Literal["auto", "reproject", "cache", "ttt", "core-b"]
_Side = Annotated[int, Field(ge=1)]


class Settings(BaseModel):
    """`depthcast.fit` documents each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    method: Method = "auto"
    steps: int = Field(100, ge=0, le=100_000)
    device: Literal["cpu", "cuda"] = "cpu"
    resolution: tuple[_Side, _Side] | None = None
    lift_scale: Literal[1, 2] = 1
    sh_degree: int = Field(0, ge=0, le=3)
    near_px: float = Field(8.0, ge=0)
    no_hit_m: float = Field(2.3736329, gt=1e-6, lt=1e9)


def checked_settings(**values: Any) -> Settings:
    """A value of None leaves a setting at its default."""
    try:
        return Settings(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise InputError(f"The setting {name} cannot be {values[name]!r}. {first['msg']}.") from None
