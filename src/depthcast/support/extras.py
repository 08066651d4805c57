"""Optional packages."""

from importlib import import_module
from typing import Any

from depthcast.support.errors import UnavailableError


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UnavailableError(
            f"{purpose} needs {module}, which cannot be imported ({error}). "
            f'In a checkout of depthcast, run: pip install ".[{extra}]"'
        ) from error
