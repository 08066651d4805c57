"""From an RGB-D capture to clean depth, meshes, free space and poses, with error bars.

Only the names in `__all__` are public. They load on first use, which keeps the command line quick to start.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from depthcast.support.errors import DepthcastError
from depthcast.version import __version__

if TYPE_CHECKING:
    from depthcast.captures import load
    from depthcast.geometry.camera import Camera
    from depthcast.geometry.frame import Frame
    from depthcast.methods.prediction import Prediction
    from depthcast.scene.fitting import fit, load_scene, stream
    from depthcast.scene.scene import Scene

__all__ = [
    "Camera",
    "DepthcastError",
    "Frame",
    "Prediction",
    "Scene",
    "__version__",
    "fit",
    "load",
    "load_scene",
    "stream",
]

_HOMES = {
    "Camera": "geometry.camera",
    "Frame": "geometry.frame",
    "Prediction": "methods.prediction",
    "Scene": "scene.scene",
    "fit": "scene.fitting",
    "load": "captures",
    "load_scene": "scene.fitting",
    "stream": "scene.fitting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'depthcast' has no attribute {name!r}")
    return getattr(import_module(f"depthcast.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
