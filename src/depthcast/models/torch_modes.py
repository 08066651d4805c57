"""Choosing PyTorch's device, and running it repeatably while leaving the caller's own settings as they were."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from depthcast.errors import InputError, UnavailableError
from depthcast.extras import require

# PyTorch's settings belong to the process, so threads take turns at changing them.
_SETTINGS = threading.RLock()


def require_torch(device: str, purpose: str) -> Any:
    """The torch module, once `device` is known to be usable."""
    if device not in ("cpu", "cuda"):
        raise InputError(f"The device {device!r} is unknown. Choose cpu or cuda.")
    torch = require("torch", "torch", purpose)
    if device == "cuda" and not torch.cuda.is_available():
        raise UnavailableError(
            f"{purpose} was asked to run on cuda, but torch {torch.__version__} finds no GPU. "
            "Install a CUDA build of torch and an NVIDIA driver, or choose the device cpu."
        )
    return torch


@contextmanager
def changed(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Give an attribute another value for the length of a block."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def enough_gpu_memory(purpose: str, cure: str) -> Iterator[None]:
    import torch

    try:
        yield
    except torch.cuda.OutOfMemoryError as error:
        raise UnavailableError(f"{purpose} ran out of GPU memory. {cure}") from error


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Draw PyTorch's random numbers from `seed`, then put the caller's generators back."""
    import torch

    with _SETTINGS, torch.random.fork_rng(devices=[torch.cuda.current_device()] if device == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device == "cuda":
            torch.cuda.manual_seed(seed)
        yield


@contextmanager
def exact_inference(device: str, threads: int | None = None) -> Iterator[None]:
    """Float32 throughout (no TF32, no autocast), deterministic convolutions, and no gradients."""
    import torch

    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    with _SETTINGS, torch.no_grad(), torch.autocast(device, enabled=False), ExitStack() as undo:
        undo.enter_context(changed(cudnn, "benchmark", False))
        undo.enter_context(changed(cudnn, "deterministic", True))
        if hasattr(cudnn, "conv"):  # from torch 2.9, reading allow_tf32 fails once fp32_precision has been set
            undo.enter_context(changed(cudnn.conv, "fp32_precision", "ieee"))
            undo.enter_context(changed(matmul, "fp32_precision", "ieee"))
        else:
            undo.enter_context(changed(cudnn, "allow_tf32", False))
            undo.enter_context(changed(matmul, "allow_tf32", False))
        if threads:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        yield
