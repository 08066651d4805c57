"""From the arguments of `fit` to one method's settings."""

from typing import Any, Literal

from pydantic import ValidationError

from depthcast.methods.published.settings import PublishedSettings
from depthcast.methods.settings import Settings
from depthcast.methods.table import DEFAULT, NAMES, method_named
from depthcast.support.errors import InputError

MethodName = Literal[NAMES]  # type: ignore[valid-type]
# These would silently do nothing with a method that does not honour them, unless they have this value.
_OPTIONS = {"encoder": "lift", "gaussians": None, "fusion": None, "gate": False, "preset": None}


def checked_settings(method: str = DEFAULT, **arguments: Any) -> Settings:
    """A value of None leaves a setting at its default, or at the preset's."""
    if method not in NAMES:
        raise InputError(f"The setting method cannot be {method!r}. Choose one of {', '.join(NAMES)}.")
    given, chosen = {name: value for name, value in arguments.items() if value is not None}, method_named(method)
    for name, idle in _OPTIONS.items():
        if name in given and name not in chosen.options and (idle is None or given[name] != idle):
            methods = [other for other in NAMES if name in method_named(other).options]
            raise InputError(f"{name} has no effect on the method {method}. Use {' or '.join(methods)}.")
    if "fusion_arm" in given and "fusion" not in given:
        raise InputError("fusion_arm names a table in a file that was not given. Pass fusion too.")
    try:
        unused = {name: given[name] for name in given.keys() - chosen.settings_type.model_fields.keys()}
        PublishedSettings.model_validate(unused | {"method": method})  # ignored, but a slip is still told
        return chosen.settings_type.of(given | {"method": method})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise InputError(f"The setting {name} cannot be {given[name]!r}. {first['msg']}.") from None
