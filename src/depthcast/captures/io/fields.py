"""JSON files, read into pydantic models."""

from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError

from depthcast.support.errors import InputError

Side = Annotated[int, Field(ge=1, lt=10**9)]  # of an image, in pixels


class Fields(BaseModel):
    model_config = ConfigDict(defer_build=True, arbitrary_types_allowed=True)


_Model = TypeVar("_Model", bound=BaseModel)


def flat(*counts: int) -> PlainValidator:
    """Annotates an array of one of `counts` numbers, however they are nested."""

    def flattened(value: Any) -> np.ndarray:
        try:
            values = np.array(value, np.float64).ravel()
        except (TypeError, ValueError, OverflowError):
            raise ValueError("it is not numeric") from None
        if len(values) not in counts:
            raise ValueError(f"it holds {len(values)} numbers, not {' or '.join(map(str, counts))}")
        return values

    return PlainValidator(flattened)


def validated(model: type[_Model], fields: dict[str, Any], where: object) -> _Model:
    """A field that is null counts as absent."""
    try:
        return model.model_validate({key: value for key, value in fields.items() if value is not None})
    except ValidationError as errors:
        error = errors.errors()[0]
    key, cause = ".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        raise InputError(f"{where} has no {key!r}. Add it, or export the capture again.")
    raise InputError(f"{where}: {key!r} is {error['input']!r:.60}: {cause[0].lower()}{cause[1:]}. Mend it.")
