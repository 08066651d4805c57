"""Tiny stand-ins for the DepthSplat and DINOv2 checkouts: their layout and conventions, and none of their code."""

import hashlib
from types import SimpleNamespace

import torch

from depthcast.methods.published import depthsplat_checkout

GUESS_M = 7.0  # the depth that the stand-in's checkpoint predicts everywhere

_ENCODER = """
import os
from types import SimpleNamespace

import torch
import torchvision.transforms

from ...dataset.types import SH_C0

assert os.environ["XFORMERS_DISABLED"]


class DepthPredictor(torch.nn.Module):
    def __init__(self, vit):
        super().__init__()
        self.pretrained = torch.hub.load("facebookresearch/dinov2", f"dinov2_{vit}14")
        self.guess_m = torch.nn.Parameter(torch.rand(()))

    def forward(self, images):
        with torch.backends.cudnn.flags(enabled=False):
            return {"depth_preds": [self.guess_m.expand_as(images[:, :, 0])]}


class EncoderDepthSplat(torch.nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.cfg, self.depth_predictor = cfg, DepthPredictor(cfg.monodepth_vit_type)

    def forward(self, context, global_step):
        images, poses, adapter = context["image"], context["extrinsics"][0], self.cfg.gaussian_adapter
        height, width = images.shape[-2:]
        assert not self.training and height % 64 == width % 64 == 0
        assert not torch.backends.cudnn.allow_tf32 and torch.initial_seed() == 20261008
        assert (context["near"] == 0.5).all() and (context["far"] == 200).all() and adapter.gaussian_scale_max == 0.1
        depth = self.depth_predictor(images)["depth_preds"][-1][0].flatten(1)

        y, x = torch.meshgrid((torch.arange(height) + 0.5) / height, (torch.arange(width) + 0.5) / width, indexing="ij")
        rays = torch.stack([x, y, torch.ones_like(x)], -1).flatten(0, 1) @ context["intrinsics"][0].inverse().mT
        means = (rays * depth[..., None]) @ poses[:, :3, :3].mT + poses[:, None, :3, 3]
        scales = (0.01 * depth.reshape(-1, 1) * torch.tensor([1, 0.8, 0.6])).clamp(max=adapter.gaussian_scale_max)
        harmonics = 0.01 * torch.randn(len(scales), 3, (adapter.sh_degree + 1) ** 2)
        harmonics[..., 0] = (images[0].permute(0, 2, 3, 1).reshape(-1, 3) - 0.5) / SH_C0
        gaussians = SimpleNamespace(
            means=means.reshape(1, -1, 3),
            covariances=torch.diag_embed(scales**2)[None],
            harmonics=harmonics[None],
            opacities=torch.full((1, len(scales)), 0.7),
        )
        return {"gaussians": gaussians}
"""

_BACKBONES = """
from dinov2.layers.small import Small


def dinov2_vitb14(*, pretrained=True):
    assert not pretrained, "this would download weights"
    return Small(2, 2)
"""

_HEAVY = "raise ImportError('the training stack was imported')\n"
_FILES = {
    "depthsplat/src/model/encoder/__init__.py": _HEAVY,
    "depthsplat/src/model/encoder/encoder_depthsplat.py": _ENCODER,
    "depthsplat/src/dataset/__init__.py": _HEAVY,
    "depthsplat/src/dataset/types.py": "SH_C0 = 0.28209479177387814\n",
    "dinov2/dinov2/hub/backbones.py": _BACKBONES,
    "dinov2/dinov2/layers/small.py": "from torch.nn import Linear as Small\n",
}


def weights():
    return {
        "encoder.depth_predictor.guess_m": torch.tensor(GUESS_M),
        "encoder.depth_predictor.pretrained.weight": torch.ones(2, 2),
        "encoder.depth_predictor.pretrained.bias": torch.ones(2),
    }


def install(folder, monkeypatch):
    """Write both checkouts and a checkpoint, and point the adapter and its pin at them."""
    for name, text in _FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    checkpoint = folder / "weights.pth"

    def save(content):
        torch.save(content, checkpoint)
        monkeypatch.setenv("DEPTHCAST_DEPTHSPLAT_SHA256", hashlib.sha256(checkpoint.read_bytes()).hexdigest())

    save({"state_dict": weights()})
    monkeypatch.setenv("DEPTHCAST_DEPTHSPLAT", str(folder / "depthsplat"))
    monkeypatch.setenv("DEPTHCAST_DINOV2", str(folder / "dinov2"))
    monkeypatch.setenv("DEPTHCAST_DEPTHSPLAT_CHECKPOINT", str(checkpoint))
    monkeypatch.setattr(depthsplat_checkout, "SOURCE_SHA256", depthsplat_checkout.source_sha256(folder / "depthsplat"))
    monkeypatch.setattr(depthsplat_checkout, "_DEPENDENCIES", ())
    return SimpleNamespace(folder=folder, checkpoint=checkpoint, save=save)
