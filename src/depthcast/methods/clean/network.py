"""The network behind `clean`, in PyTorch. Only training imports this."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from depthcast.methods.clean.features import CELL_FEATURES, OFFSETS, PIXEL_FEATURES

_WIDTHS = (16, 32, 48, 56)  # at a half, a quarter, an eighth and a sixteenth of the photo's size
_LAST_WIDTH = 24
_SPAN = list(OFFSETS).index("span")


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x + self.second(self.first(x).relu_())).relu_()


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.ReLU(inplace=True))


class CleanNetwork(nn.Module):
    """A U-Net that describes each pixel as lying on one of two smooth surfaces (after Tosi et al., SMD-Nets, 2021).

    The surfaces are mixtures of candidates that come from depth alone, so the photo's texture has no direct way in.
    """

    def __init__(self) -> None:
        super().__init__()
        half, steps = _WIDTHS[0], list(pairwise(_WIDTHS))
        self.from_pixels = nn.Conv2d(len(PIXEL_FEATURES), half, 4, 2, 1)
        self.from_cells = nn.Conv2d(len(CELL_FEATURES) + 8, half, 1)
        self.cells_again = nn.Conv2d(len(CELL_FEATURES) + 8, _WIDTHS[1], 2, 2)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 3, 2, 1) for fine, coarse in steps)
        self.blocks = nn.ModuleList(_Block(coarse) for _, coarse in steps)
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in steps)
        self.up = nn.ModuleList([_layer(half, _LAST_WIDTH), _Block(_WIDTHS[1]), _layer(_WIDTHS[2], _WIDTHS[2])])
        self.near, self.far = (nn.Conv2d(_LAST_WIDTH, len(OFFSETS), 1) for _ in range(2))
        self.errors = nn.Conv2d(_LAST_WIDTH, 2, 1)
        self.side = nn.Conv2d(_LAST_WIDTH, 4, 1)
        self.trust = nn.Conv2d(_LAST_WIDTH, 2, 1)  # in the first two pixel features, which are guesses at the side
        with torch.no_grad():
            for head, start in ((self.near, "nearest_3"), (self.far, "farthest_3")):
                head.weight *= 0.1
                head.bias.copy_(torch.tensor([(name == start) + (name == "denoised") for name in OFFSETS]) / 2)
        self.register_buffer("gains", torch.tensor([0.1 if name == "span" else 1 for name in OFFSETS])[:, None, None])

    def forward(self, pixels: torch.Tensor, cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """From (B, pixel features, H, W) and (B, cell features, H/2, W/2), with H and W multiples of 16:

        (B, 4, H/2, W/2): the near and the far surface's offsets in log depth, and the logs of their expected errors;
        (B, 1, H, W): the log odds that a pixel lies on the far one.
        """
        offsets, span = cells[:, : len(OFFSETS)], cells[:, _SPAN : _SPAN + 1]
        relative, small = offsets / span, offsets[:, :8]
        inputs = torch.cat(
            [6 * relative / (1 + relative.abs()), 2 * small / (small.abs() + 0.01), cells[:, len(OFFSETS) :]], 1
        )
        levels = [(self.from_pixels(pixels) + self.from_cells(inputs)).relu_()]
        for down, block in zip(self.down, self.blocks, strict=True):
            x = down(levels[-1])
            levels.append(block((x + self.cells_again(inputs) if len(levels) == 1 else x).relu_()))
        x = levels.pop()
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            x = up(levels.pop() + functional.interpolate(narrow(x), scale_factor=2.0))
        candidates = offsets * self.gains
        near, far = ((head(x) * candidates).sum(1, keepdim=True) for head in (self.near, self.far))
        log_errors = self.errors(x).clamp(-5, 5) + (0.08 * span).log()
        guesses = functional.interpolate(self.trust(x).contiguous(), scale_factor=2.0) * pixels[:, :2].contiguous()
        log_odds = 4 * functional.pixel_shuffle(self.side(x), 2) + 2 * guesses.sum(1, keepdim=True)
        return torch.cat([near, far, log_errors], 1), log_odds
