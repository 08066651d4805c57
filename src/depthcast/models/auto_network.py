"""The network behind `auto`, in PyTorch. Users run its ONNX export instead, through `models.auto`."""

import io
import json
import warnings
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from depthcast.models.auto import FORMAT_VERSION, LEVELS, MULTIPLE_PX, RECORD_KEY


def _bend(x: torch.Tensor) -> torch.Tensor:
    """Leaky, because nothing here is normalised, and plain ReLUs at the coarse levels die."""
    return functional.leaky_relu(x, 0.1)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.second(_bend(self.first(x)))


class AutoNetwork(nn.Module):
    """A U-Net that blends the guesses, corrects the blend, and says how wrong that may be."""

    def __init__(self, cues: int, guesses: int, gap_cue: int, width: int) -> None:
        """`gap_cue` is the place of the cue that grows with the distance to an observed pixel."""
        super().__init__()
        self.guesses, self.gap_cue = guesses, gap_cue
        widths, wide = (width, width + 8, width + 16, width + 32, width + 48, width + 48), width + 16
        steps = list(pairwise(widths))
        self.stem, self.mix = nn.Conv2d(cues, wide, 1), nn.Conv2d(wide, widths[0], 1)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in steps)
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in steps)
        self.encode = nn.ModuleList(_Block(width) for width in widths[1:])
        self.decode = nn.ModuleList(_Block(width) for width in widths[:-1])
        self.whole = nn.Conv2d(widths[-1], widths[-1], 1)
        self.hidden, self.head = nn.Conv2d(width, wide, 1), nn.Conv2d(wide, 24, 1)  # a multiple of 8, for speed
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        nn.init.constant_(self.head.bias[:3], 3)  # the base and the two guesses most like it start out ahead
        for layer in (self.stem, self.mix, self.hidden, *self.down):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")

    def forward(self, cues: torch.Tensor) -> torch.Tensor:
        """(B, 2 + 2·levels, H, W): what to add to the base's log depth; the expected relative error; and how far
        below, then above, in log depth each level's interval reaches."""
        return self.maps_and_logits(cues)[0]

    def maps_and_logits(self, cues: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits weigh the base, then each other guess."""
        offsets = cues[:, : self.guesses].float().contiguous()
        # Offsets matter from a thousandth to one.
        squeezed = offsets / (offsets.abs() + 1e-3).sqrt() * 3
        x = torch.cat([squeezed.to(cues.dtype), cues[:, self.guesses :]], 1)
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
        raw = self.head(_bend(self.hidden(x)))[:, : self.guesses + 3 + 2 * len(LEVELS)].contiguous().float()

        logits, shift, log_error, reaches = raw.split([self.guesses + 1, 1, 1, 2 * len(LEVELS)], 1)
        weights = (logits - logits.amax(1, keepdim=True).detach()).exp()
        blend = (weights[:, 1:] * offsets).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
        shift = shift * (0.01 + 0.05 * cues[:, self.gap_cue, None].float())  # deep in a hole, more is allowed
        error = (log_error - 3.5).clamp(-8.5, 0.7).exp()
        growth = (reaches.clamp(-7, 4) - 0.5).exp() * error.detach()
        below, above = growth.split(len(LEVELS), 1)
        return torch.cat([blend + shift, error, below.cumsum(1), above.cumsum(1)], 1), logits


def export_onnx(network: AutoNetwork, record: dict[str, Any]) -> bytes:
    """The model file: a graph for any image size, with its weights stored in float16, and how it was trained."""
    import onnx

    copy = AutoNetwork(network.stem.in_channels, network.guesses, network.gap_cue, network.mix.out_channels)
    copy.load_state_dict(network.state_dict())
    buffer, sizes = io.BytesIO(), {2: "height", 3: "width"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but its successor needs more packages
        torch.onnx.export(
            copy.eval(),
            (torch.zeros(1, copy.stem.in_channels, MULTIPLE_PX, MULTIPLE_PX),),
            buffer,
            input_names=["cues"],
            output_names=["maps"],
            dynamic_axes={"cues": sizes, "maps": sizes},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    for tensor in model.graph.initializer:
        name = tensor.name
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype(np.float16), f"{name}.f16")
        )
        model.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    onnx.helper.set_model_props(model, {RECORD_KEY: json.dumps({"format_version": FORMAT_VERSION} | record)})
    return model.SerializeToString()


def load_weights(network: AutoNetwork, model_file: bytes) -> None:
    """Start from a model that `export_onnx` wrote."""
    import onnx

    tensors = onnx.load_from_string(model_file).graph.initializer
    arrays = {tensor.name.removesuffix(".f16"): onnx.numpy_helper.to_array(tensor) for tensor in tensors}
    network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
