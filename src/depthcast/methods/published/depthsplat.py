"""DepthSplat as the encoder, with measured depth injected, as in the CAJU-3D reports."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from depthcast.geometry.camera import centre, resized_camera
from depthcast.geometry.view import View, color_or_borrowed, resized_color, resized_depth
from depthcast.methods.published import depthsplat_checkout as checkout
from depthcast.methods.published import depthsplat_weights as weights
from depthcast.methods.published.external import as_gaussians
from depthcast.splat.gaussians import Gaussians
from depthcast.support.errors import InputError, LimitError
from depthcast.support.torch_modes import enough_gpu_memory, exact_inference, require_torch, seeded

NEAR_M, FAR_M = 0.5, 200.0
TORCH_SEED = 20261008
MAX_PIXELS = 8_000_000  # of all views together
_SIDE_MULTIPLE_PX = 64
_BYTES_A_PIXEL = 6000  # the peak, most of which is the cost volume
_PURPOSE = "The DepthSplat encoder"
_SMALLER = "Pass fewer frames, or lower the resolution or the lift scale."


def encode(views: Sequence[View], device: str = "cpu") -> tuple[Gaussians, dict[str, Any]]:
    """One Gaussian a pixel, ordered by view, row and column, and a record of what made them.

    DepthSplat takes views of one size whose sides are multiples of 64. All are resampled to the nearest such
    size to the first view's, with their fields of view kept.
    """
    width, height = _encoding_size(views, device)
    torch = require_torch(device, _PURPOSE)
    folders, sha256_start = checkout.find_checkouts(), weights.expected_sha256_start()
    path = weights.find_checkpoint()
    resampled = [_resampled(view, views, width, height) for view in views]
    # The network works in float32, which would not resolve a scene far from the origin.
    origin_m = np.mean([centre(view.camera) for view in views], axis=0)

    with enough_gpu_memory(_PURPOSE, _SMALLER), exact_inference(device):
        encoder, record = _loaded(*folders, path, path.stat().st_mtime_ns, sha256_start, device)
        context = {
            name: torch.from_numpy(np.array(array, np.float32, order="C"))[None].to(device)
            for name, array in _context(resampled, origin_m).items()
        }
        measured_m = context.pop("measured_m")

        def inject(_module: Any, _inputs: Any, results: dict[str, Any]) -> None:
            results["depth_preds"][-1] = torch.where(measured_m > 0, measured_m, results["depth_preds"][-1])

        hook = encoder.depth_predictor.register_forward_hook(inject)
        with hook, seeded(TORCH_SEED, device), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.meshgrid")
            output = encoder(context, 0)["gaussians"]
    try:
        gaussians = as_gaussians(output)
    except InputError as error:
        raise InputError(
            f"DepthSplat's output cannot be used. Check that depths and poses are in metres, and that {path} is sound."
        ) from error
    return replace(gaussians, means_m=gaussians.means_m + origin_m), record | {"size": [width, height]}


@lru_cache(maxsize=1)  # a study encodes one episode after another
def _loaded(
    depthsplat: Path, dinov2: Path, path: Path, _modified_ns: int, sha256_start: str, device: str
) -> tuple[Any, dict[str, Any]]:
    tensors, sha256 = weights.read_weights(path, sha256_start)
    with seeded(TORCH_SEED):
        encoder = checkout.build_encoder(depthsplat, dinov2)
    weights.load_strictly(encoder, tensors, path)
    return encoder.to(device), {
        "commit": checkout.COMMIT,
        "checkpoint_sha256": sha256,
        "released_weights": sha256.startswith(weights.RELEASED_SHA256_START),
        "dinov2_source_sha256": checkout.dinov2_sha256(dinov2),
    }


def _encoding_size(views: Sequence[View], device: str) -> tuple[int, int]:
    if len(views) < 2:
        raise InputError(f"{_PURPOSE} matches frames against each other. Pass at least 2, or use the default encoder.")
    if all(view.color is None for view in views):
        raise InputError(f"{_PURPOSE} needs colour, and no frame has any. Use the default encoder.")
    first, step = views[0].camera, _SIDE_MULTIPLE_PX
    width, height = (step * max(1, (side + step // 2) // step) for side in (first.width, first.height))
    pixels, load = len(views) * width * height, f"{len(views)} frames of {width}×{height}"
    if pixels > MAX_PIXELS:
        raise LimitError(f"{load} are past the DepthSplat encoder's limit of {MAX_PIXELS:,} pixels in all. {_SMALLER}")
    needed, free = pixels * _BYTES_A_PIXEL, psutil.virtual_memory().available
    if device == "cpu" and needed > free:
        raise LimitError(
            f"DepthSplat needs about {needed / 1e9:.1f} GB for {load}, and {free / 1e9:.1f} GB is free. {_SMALLER}"
        )
    return width, height


def _resampled(view: View, views: Sequence[View], width: int, height: int) -> View:
    shape = (height, width)
    color = resized_color(color_or_borrowed(view, views), shape)
    return View(resized_camera(view.camera, width, height), resized_depth(view.depth_m, shape), color)


def _context(views: Sequence[View], origin_m: np.ndarray) -> dict[str, Any]:
    """DepthSplat's inputs, without their batch axis. Its images span 0 to 1, edge to edge."""
    width, height = views[0].camera.width, views[0].camera.height
    unit_from_pixel = np.array([[1 / width, 0, 0.5 / width], [0, 1 / height, 0.5 / height], [0, 0, 1]])
    poses = np.stack([view.camera.world_from_camera for view in views])
    poses[:, :3, 3] -= origin_m
    return {
        "image": np.array([view.color for view in views]).transpose(0, 3, 1, 2),
        "extrinsics": poses,
        "intrinsics": [unit_from_pixel @ view.camera.K for view in views],
        "near": [NEAR_M] * len(views),
        "far": [FAR_M] * len(views),
        "measured_m": [view.depth_m for view in views],
    }
