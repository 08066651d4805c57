"""Building DepthSplat's encoder from the user's own checkouts, which are neither installed nor edited."""

import hashlib
import importlib
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from depthcast.support.errors import InputError, UnavailableError
from depthcast.support.extras import require
from depthcast.support.torch_modes import changed

COMMIT = "2dad25a7b9ba7c5537aba08463ef88d8511a06be"
# The pin is on the code that runs, not on git's HEAD: a local edit fails it, and a copy without .git passes.
SOURCE_SHA256 = "b853083ba0cc7cd5237a9b3111c92b4da1ab71fac42f4baffc7fd8c05448a141"
DINOV2_COMMIT = "b8931f7bf91576930313be2c6d6af376033b35f0"  # known to work; the strict load checks any other

_SOURCES = (
    "src/dataset/shims/patch_shim.py",
    "src/dataset/types.py",
    "src/geometry/projection.py",
    "src/misc/sh_rotation.py",
    "src/model/encoder/**/*.py",
    "src/model/types.py",
)
_DINOV2_SOURCES = ("dinov2/hub/backbones.py", "dinov2/layers/*.py", "dinov2/models/*.py")
_DEPENDENCIES = ("einops", "jaxtyping", "e3nn.o3")
_PACKAGE = "_depthcast_depthsplat"  # upstream calls its package `src`, as a user's project may too
_GET_DEPTHSPLAT = f"git clone https://github.com/cvg/depthsplat && git -C depthsplat checkout {COMMIT[:12]}"
_GET_DINOV2 = f"git clone https://github.com/facebookresearch/dinov2 && git -C dinov2 checkout {DINOV2_COMMIT[:12]}"


def find_checkouts() -> tuple[Path, Path]:
    """The folders of DepthSplat, at the pinned commit, and of DINOv2."""
    depthsplat = _folder("DEPTHCAST_DEPTHSPLAT", "src/model/encoder/encoder_depthsplat.py", _GET_DEPTHSPLAT)
    if source_sha256(depthsplat) != SOURCE_SHA256:
        raise InputError(
            f"The encoder's code in {depthsplat} is not that of DepthSplat's commit {COMMIT[:12]}: it is another "
            f"commit, or has been edited. Point DEPTHCAST_DEPTHSPLAT at a clean copy: {_GET_DEPTHSPLAT}"
        )
    return depthsplat, _folder("DEPTHCAST_DINOV2", _DINOV2_SOURCES[0], _GET_DINOV2)


def _folder(variable: str, landmark: str, how: str) -> Path:
    cure = f"Run `{how}`, and set {variable} to the new folder."
    if not (text := os.environ.get(variable)):
        raise UnavailableError(f"The DepthSplat encoder needs a checkout, and {variable} is not set. {cure}")
    folder = Path(text).expanduser().resolve()
    if not (folder / landmark).is_file():
        raise UnavailableError(f"{variable} is {text}, which has no {landmark}. {cure}")
    return folder


def source_sha256(folder: Path, patterns: tuple[str, ...] = _SOURCES) -> str:
    """A hash of file names and contents, whichever line ends git has given them."""
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(folder).as_posix() for pattern in patterns for path in folder.glob(pattern)):
        try:
            digest.update(name.encode() + b"\0" + (folder / name).read_bytes().replace(b"\r\n", b"\n") + b"\0")
        except OSError as error:
            raise InputError(f"{folder / name} cannot be read: {error.strerror}. Check its permissions.") from None
    return digest.hexdigest()


def dinov2_sha256(folder: Path) -> str:
    return source_sha256(folder, _DINOV2_SOURCES)


def build_encoder(depthsplat: Path, dinov2: Path) -> Any:
    """The released architecture with random weights, in evaluation mode. Nothing is downloaded."""
    import torch

    for module in _DEPENDENCIES:
        require(module, "depthsplat", "The DepthSplat encoder")
    with _importable(depthsplat, dinov2):
        try:
            backbones = importlib.import_module("dinov2.hub.backbones")
            upstream = importlib.import_module(f"{_PACKAGE}.model.encoder.encoder_depthsplat")
            # DepthSplat asks torch.hub for unpinned code, and for weights that its checkpoint then replaces.
            with changed(torch.hub, "load", lambda _repository, name: getattr(backbones, name)(pretrained=False)):
                return upstream.EncoderDepthSplat(_released_config()).eval()
        except ImportError as error:
            raise UnavailableError(
                f"The code in {depthsplat} or {dinov2} cannot be imported ({error}). Install what it asks for, "
                f"or use the DINOv2 that is known to work: {_GET_DINOV2}"
            ) from error


def _released_config() -> SimpleNamespace:
    return SimpleNamespace(
        monodepth_vit_type="vitb",
        num_scales=2,
        upsample_factor=4,
        lowest_feature_resolution=8,
        depth_unet_channels=128,
        local_mv_match=2,
        grid_sample_disable_cudnn=False,
        gaussian_regressor_channels=64,
        gaussian_adapter=SimpleNamespace(gaussian_scale_min=1e-10, gaussian_scale_max=0.1, sh_degree=2),
        num_surfaces=1,
        init_sh_input_img=True,
        return_depth=True,
        train_depth_only=False,
        supervise_intermediate_depth=True,
    )


@contextmanager
def _importable(depthsplat: Path, dinov2: Path) -> Iterator[None]:
    """Let both checkouts be imported, then put `sys.modules` and the environment back."""
    # Empty packages skip the __init__ files, which would import the whole training stack. The encoder imports
    # torchvision and never uses it.
    folders = {
        _PACKAGE: [depthsplat / "src"],
        f"{_PACKAGE}.dataset": [depthsplat / "src" / "dataset"],
        f"{_PACKAGE}.model.encoder": [depthsplat / "src" / "model" / "encoder"],
        "dinov2": [dinov2 / "dinov2"],
        "torchvision": [],
        "torchvision.transforms": [],
    }

    def take_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in folders}

    displaced, had_switch = take_out(), "XFORMERS_DISABLED" in os.environ
    for name, paths in folders.items():
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(path) for path in paths]
    os.environ.setdefault("XFORMERS_DISABLED", "1")  # its attention does not run on a CPU
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "xFormers is")
            yield
    finally:
        take_out()
        sys.modules.update(displaced)
        if not had_switch:
            del os.environ["XFORMERS_DISABLED"]
