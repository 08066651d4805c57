"""The network behind `auto`, in PyTorch. Users run its ONNX export instead, through `model.py`."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from depthcast.methods.auto.candidates import CANDIDATES
from depthcast.methods.auto.features import OF_SENSOR
from depthcast.methods.auto.model import LEVELS, MULTIPLE_PX, AutoModel
from depthcast.support.networks import model_file


def _bend(x: torch.Tensor) -> torch.Tensor:
    """Leaky, because nothing here is normalised, and plain ReLUs at the coarse levels die."""
    return functional.leaky_relu(x, 0.1)


def _sum_of_channels(x: torch.Tensor) -> torch.Tensor:
    """ONNX Runtime adds planes several times as fast as it reduces along this axis."""
    return reduce(torch.add, x.split(1, 1))


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.second(_bend(self.first(x)))


class AutoNetwork(nn.Module):
    """A U-Net that blends the candidates, corrects the blend, and says how wrong that may be."""

    def __init__(self, features: Sequence[str], width: int) -> None:
        """`features` begin with the candidates, and end with those of the sensor."""
        super().__init__()
        self.features, self.candidates, self.gap = list(features), len(CANDIDATES), features.index("gap")
        widths, wide = (width, width + 8, width + 16, width + 32, width + 48, width + 48), width + 16
        steps = list(pairwise(widths))
        self.stem, self.mix = nn.Conv2d(len(features), wide, 1), nn.Conv2d(wide, widths[0], 1)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in steps)
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in steps)
        self.encode = nn.ModuleList(_Block(width) for width in widths[1:])
        self.decode = nn.ModuleList(_Block(width) for width in widths[:-1])
        self.whole = nn.Conv2d(widths[-1], widths[-1], 1)
        self.hidden, self.head = nn.Conv2d(width, wide, 1), nn.Conv2d(wide, 24, 1)  # a multiple of 8, for speed
        self.by_sensor = nn.Sequential(  # what the sensor model changes in the error bars
            nn.Conv2d(width + len(OF_SENSOR), wide, 1), nn.LeakyReLU(0.1), nn.Conv2d(wide, 1 + 2 * len(LEVELS), 1)
        )
        for parameter in self.by_sensor[-1].parameters():
            nn.init.zeros_(parameter)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        nn.init.constant_(self.head.bias[:3], 3)  # the base and the two candidates most like it start out ahead
        for layer in (self.stem, self.mix, self.hidden, *self.down):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """(B, 2 + 2·levels, H, W): what to add to the base's log depth; the expected relative error; and how far
        below, then above, in log depth each level's interval reaches."""
        return self.maps_and_logits(features)[0]

    def maps_and_logits(self, features: torch.Tensor, pixels: Any = ...) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits weigh the base, then each other candidate. `pixels` indexes those that are wanted."""
        offsets = features[:, : self.candidates].float().contiguous()
        # Offsets matter from a thousandth to one.
        squeezed = offsets / (offsets.abs() + 1e-3).sqrt() * 3
        x = torch.cat([squeezed.to(features.dtype), features[:, self.candidates :]], 1)
        skips = [self.mix(_bend(self.stem(x.contiguous(memory_format=torch.channels_last) if self.training else x)))]
        for down, encode in zip(self.down, self.encode, strict=True):
            skips.append(encode(down(skips[-1])))
        x = skips.pop()
        x = x + self.whole(_bend(x).mean((2, 3), keepdim=True))
        for up, decode in zip(self.up[::-1], self.decode[::-1], strict=True):
            x = up(x)
            with torch.autocast(x.device.type, enabled=False):  # which would widen this to float32
                x = functional.interpolate(x, scale_factor=2.0, mode="bilinear")
            x = decode(skips.pop() + x)
        if pixels is not ...:
            x, offsets, features = x[pixels], offsets[pixels], features[pixels]
        raw = self.head(_bend(self.hidden(x)))[:, : self.candidates + 3 + 2 * len(LEVELS)].contiguous().float()
        logits, shift, doubts = raw.split([self.candidates + 1, 1, 1 + 2 * len(LEVELS)], 1)
        doubts = doubts + self.by_sensor(torch.cat([x, features[:, -len(OF_SENSOR) :]], 1))

        log_error, reaches = doubts.split([1, 2 * len(LEVELS)], 1)
        weights = logits.clamp(-60, 60).exp()
        blend = _sum_of_channels(weights[:, 1:] * offsets) / _sum_of_channels(weights)
        shift = shift * (0.01 + 0.05 * features[:, self.gap, None].float())  # deep in a hole, more is allowed
        error = (log_error - 3.5).clamp(-8.5, 0.7).exp()
        growth = (reaches.clamp(-7, 4) - 0.5).exp() * error.detach()
        below, above = growth.split(len(LEVELS), 1)
        return torch.cat([blend + shift, error, below.cumsum(1), above.cumsum(1)], 1), logits


def export_onnx(network: AutoNetwork, record: dict[str, Any]) -> bytes:
    """The model file, with how it was trained."""
    copy = AutoNetwork(network.features, network.mix.out_channels)
    copy.load_state_dict(network.state_dict())
    example = torch.zeros(1, len(network.features), MULTIPLE_PX, MULTIPLE_PX)
    record = {"format_version": AutoModel.format_version, "features": network.features, **record}
    return model_file(copy.eval(), {"features": example}, ["maps"], record)


def load_weights(network: AutoNetwork, model: AutoModel) -> None:
    """Start from a model that `export_onnx` wrote. A feature that it lacks starts with no weight."""
    import onnx

    tensors = onnx.load_from_string(model.file).graph.initializer
    weights = {t.name.removesuffix(".f16"): torch.tensor(onnx.numpy_helper.to_array(t)) for t in tensors}
    stem = dict(zip(model.record["features"], weights["stem.weight"].unbind(1), strict=True))
    unweighted = torch.zeros_like(stem["gap"])
    weights["stem.weight"] = torch.stack([stem.get(name, unweighted) for name in network.features], 1)
    network.load_state_dict({name: weights.get(name, own) for name, own in network.state_dict().items()})
