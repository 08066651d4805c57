"""Muon for convolutions, and Adam for the rest. PyTorch's own Muon takes two-dimensional weights only."""

from collections.abc import Iterable

import torch


class Muon(torch.optim.Optimizer):
    """Steps along the nearest orthogonal matrix to each weight's momentum, scaled to the size of an Adam step."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})
        torch.set_flush_denormal(True)  # tiny gradients otherwise slow a CPU many times over

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                state, gradient = self.state[parameter], parameter.grad
                if not state:
                    state["momentum"] = torch.zeros_like(parameter)
                momentum = state["momentum"].lerp_(gradient, 0.07)
                if parameter.ndim == 4:
                    update = _orthogonalised(gradient.lerp(momentum, 0.93).flatten(1)).view(parameter.shape)
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                else:
                    power = state.setdefault("power", gradient**2).lerp_(gradient**2, 0.02)
                    update = 0.2 * momentum / (power.sqrt() + 1e-12)
                parameter.sub_(update, alpha=group["lr"])


def _orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """Newton-Schulz iterations drive every singular value towards 1. The result's entries have an RMS of 0.2."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix) / (matrix.abs().max() + 1e-30)  # so that the norm cannot underflow
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return 0.2 * max(matrix.shape) ** 0.5 * (x.T if tall else x)
