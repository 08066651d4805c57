"""Choosing PyTorch's device, and running it repeatably while leaving the caller's own settings as they were."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from depthcast.support.errors import InputError, UnavailableError
from depthcast.support.extras import require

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

    cudnn = torch.backends.cudnn
    with _SETTINGS, torch.no_grad(), torch.autocast(device, enabled=False), ExitStack() as undo:
        undo.enter_context(changed(cudnn, "benchmark", False))
        undo.enter_context(changed(cudnn, "deterministic", True))
        undo.enter_context(_without_tf32(torch.backends))
        if threads:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        yield


@contextmanager
def _without_tf32(backends: Any) -> Iterator[None]:
    """From torch 2.9, TF32 has an old and a new switch, and reading the old one fails while they disagree.

    DepthSplat reads cuDNN's old switch, so both are turned off.
    """
    cudnn, matmul = backends.cudnn, backends.cuda.matmul
    if not hasattr(cudnn, "conv"):
        with changed(cudnn, "allow_tf32", False), changed(matmul, "allow_tf32", False):
            yield
        return
    before = [(owner, owner.fp32_precision) for owner in (cudnn, cudnn.conv, cudnn.rnn, matmul)]
    try:
        allowed = cudnn.allow_tf32
    except RuntimeError:
        allowed = True  # the caller uses the new switch, and has left the old one at its default
    cudnn.allow_tf32 = False
    cudnn.fp32_precision = matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = allowed
        for owner, precision in before:
            owner.fp32_precision = precision
