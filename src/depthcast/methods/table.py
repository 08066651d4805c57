"""The table of methods. A new method needs its own folder, and a line here.

Each is imported on first use, so that listing the names costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from depthcast.methods.interface import FrameMethod, KeyframeMethod

_HOMES = {
    "auto": ("auto.method", "AUTO"),
    "splat": ("splat.method", "SPLAT"),
    "reproject": ("published.method", "REPROJECT"),
    "cache": ("published.method", "CACHE"),
    "ttt": ("published.method", "TTT"),
    "core-b": ("published.method", "CORE_B"),
}
NAMES = tuple(_HOMES)
DEFAULT = NAMES[0]


def method_named(name: str) -> "FrameMethod[Any] | KeyframeMethod[Any]":
    module, attribute = _HOMES[name]
    return getattr(import_module(f"depthcast.methods.{module}"), attribute)
