"""The errors that bad input raises. Each message names the thing at fault, the cause and the cure."""


class DepthcastError(Exception):
    """The base of every error that depthcast raises on purpose."""


class InputError(DepthcastError, ValueError):
    """An argument or a file holds something that cannot be used."""


class FrameIndexError(InputError, IndexError):
    """A frame index lies outside the capture."""


class LimitError(InputError):
    """The input is past a stated limit on size."""


class OutputError(DepthcastError):
    """A result cannot be written, or would overwrite another."""


class UnavailableError(DepthcastError):
    """An optional package, a model or a device is missing or exhausted."""


def unwritable(path: object, error: OSError) -> OutputError:
    return OutputError(f"{path} cannot be written: {error.strerror or error}. Choose a writable place with free space.")


def require_known_format(origin: object, found: object, newest: int) -> None:
    if not isinstance(found, int | float) or found > newest:
        raise InputError(
            f"{origin} has format version {found!r:.20}, and this depthcast reads up to {newest}. Upgrade depthcast."
        )
