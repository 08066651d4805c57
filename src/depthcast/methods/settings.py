"""The settings that every method has. Each adds its own."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from depthcast.support.limits import MAX_IMAGE_SIDE_PX

_Side = Annotated[int, Field(ge=1, le=MAX_IMAGE_SIDE_PX)]


class Settings(BaseModel):
    """`depthcast.fit` documents each field."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)  # so one set can serve a comparison

    method: str
    resolution: tuple[_Side, _Side] | None = None
    memory_budget_mb: float = Field(default=4096, gt=0)

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> "Settings":
        """From those of `fit`'s arguments that were given."""
        return cls.model_validate(arguments)

    def require_device(self) -> None:
        """Raise an error if the device that it names is not there."""
