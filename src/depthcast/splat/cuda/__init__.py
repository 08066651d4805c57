"""The rasteriser on NVIDIA GPUs. Importing this package imports nothing of CUDA."""

import os
from importlib import import_module
from typing import Any

from depthcast.support.errors import UnavailableError
from depthcast.support.extras import require

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def require_cuda() -> Any:
    """The engine module, or an error that says what is missing."""
    require("numba_cuda", "cuda", 'device="cuda"')
    try:
        available = import_module("numba.cuda").is_available()
        cause = "no NVIDIA driver or GPU was found"
    except Exception as error:  # the driver's bindings raise many kinds
        available, cause = False, f"CUDA did not start ({error})"
    if not available:
        raise UnavailableError(
            f'device="cuda" cannot be used: {cause}. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the CPU.'
        )
    return import_module("depthcast.splat.cuda.engine")
