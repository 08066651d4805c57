"""H-JEPA's network and loss, after the CAJU-3D reports.

Latents live on *cells*, at half resolution: cell (i, j) is centred on pixel (2i, 2j). Nothing here waits for a GPU.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

LOG_P_RANGE = (-6.0, 4.0)
TARGET_MOMENTUM = 0.996
_NO_HIT = torch.iinfo(torch.int64).max


class Cameras(NamedTuple):
    """Cameras of one image size, with any leading axes."""

    K: Tensor  # (..., 3, 3) float32
    world_from_camera: Tensor  # (..., 4, 4) float64, so that a scene may lie far from the origin
    height: int
    width: int


class Images(NamedTuple):
    color: Tensor  # (..., H, W, 3) in [0, 1]
    depth_m: Tensor  # (..., H, W) planar; 0 is missing
    cameras: Cameras


class Cloud(NamedTuple):
    """The cells of source frames as points: B samples of N points, from S cameras."""

    latents: Tensor  # (B, N, C)
    points_m: Tensor  # (B, N, 3) float64, in the world frame
    valid: Tensor  # (B, N)
    centres_m: Tensor  # (B, S, 3) float64


class Forecast(NamedTuple):
    latents: Tensor  # (B, h, w, C) ẑ
    log_p: Tensor  # (B, h, w)
    hit: Tensor  # (B, h, w)


class Outcome(NamedTuple):
    forecast: Forecast
    error: Tensor  # (B, h, w) e, the channel mean of (z − ẑ)²
    source_latents: Tensor  # (B, N, C) from the online encoder
    target_latents: Tensor  # (B, h, w, C) z


def _block(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation), nn.GroupNorm(8, outputs), nn.GELU())


class JepaNetwork(nn.Module):
    def __init__(self, channels: int = 64, width: int = 128) -> None:
        super().__init__()
        self.channels, self.width = channels, width
        self.encoder = nn.Sequential(
            _block(5, channels // 2), _block(channels // 2, channels, stride=2), nn.Conv2d(channels, channels, 1)
        )
        self.target_encoder = copy.deepcopy(self.encoder).requires_grad_(False)
        self.predictor = nn.Sequential(
            _block(channels + 8, width), _block(width, width), _block(width, width, dilation=2), _block(width, width)
        )
        self.head = nn.Conv2d(width, channels + 1, 1)

    def forward(self, sources: Images, target: Images) -> Outcome:
        """Predict (B, ...) targets from their (B, S, ...) sources, and compare with what the targets hold."""
        return self.compare(self.lift(sources), target)

    def lift(self, sources: Images) -> Cloud:
        latents = _encode(self.encoder, sources)
        depth_m, pose = sources.depth_m[..., ::2, ::2], sources.cameras.world_from_camera
        in_camera_m = (_rays(sources.cameras, 2) * depth_m[..., None]).flatten(2, 3).double()
        points_m = _transformed(pose[..., :3, :3], in_camera_m) + pose[..., None, :3, 3]
        return Cloud(latents.flatten(1, 3), points_m.flatten(1, 2), depth_m.flatten(1) > 0, pose[..., :3, 3])

    def predict(self, cloud: Cloud, cameras: Cameras) -> Forecast:
        """ẑ and log P at (B, ...) cameras, from the sources alone."""
        latents, hit, depth_m = warp(cloud, cameras)
        geometry = [hit[..., None].float(), _log_or_zero(depth_m)[..., None], _pluecker_rays(cameras, cloud.centres_m)]
        features = self.predictor(_channels_first(torch.cat([latents.float(), *geometry], -1)))
        # bfloat16 would leave log P with two digits.
        with torch.autocast(features.device.type, enabled=False):
            outputs = self.head(features.float()).permute(0, 2, 3, 1)
        return Forecast(outputs[..., :-1], outputs[..., -1].clamp(*LOG_P_RANGE), hit)

    def compare(self, cloud: Cloud, target: Images) -> Outcome:
        forecast = self.predict(cloud, target.cameras)
        with torch.no_grad():
            latents = _encode(self.target_encoder, target).float()
        return Outcome(forecast, (latents - forecast.latents).square().mean(-1), cloud.latents, latents)

    @torch.no_grad()
    def update_target(self) -> None:
        slow, fast = list(self.target_encoder.parameters()), list(self.encoder.parameters())
        torch._foreach_lerp_(slow, fast, 1 - TARGET_MOMENTUM)


def jepa_loss(outcome: Outcome) -> Tensor:
    """The Gaussian negative log likelihood of the target's latents, plus a hinge against collapse."""
    log_p = outcome.forecast.log_p
    likelihood = 0.5 * (outcome.error * torch.exp(-log_p) + log_p).mean()
    latents = outcome.source_latents.flatten(0, 1).float()
    variance = (latents - latents.mean(0)).square().mean(0)
    return likelihood + torch.relu(1 - torch.sqrt(variance + 1e-6)).mean()


def joined(clouds: Sequence[Cloud]) -> Cloud:
    """One cloud from sources that may differ in size."""
    return Cloud(*(torch.cat(parts, 1) for parts in zip(*clouds, strict=True)))


def warp(cloud: Cloud, cameras: Cameras) -> tuple[Tensor, Tensor, Tensor]:
    """Z-buffer the cloud into the cameras' cells: latents, hit mask and planar depth, all 0 where nothing lands."""
    rows, columns = (cameras.height + 1) // 2, (cameras.width + 1) // 2
    (batch, count), cells, pose = cloud.valid.shape, rows * columns, cameras.world_from_camera
    in_camera_m = _transformed(pose[:, :3, :3].mT, cloud.points_m - pose[:, None, :3, 3]).float()
    x, y, depth_m = _transformed(cameras.K, in_camera_m).unbind(-1)
    column, row = torch.round(x / depth_m / 2), torch.round(y / depth_m / 2)
    lands = cloud.valid & (depth_m > 1e-6) & (column >= 0) & (column < columns) & (row >= 0) & (row < rows)

    # Positive floats sort as their bits do. So one minimum over (depth, index) finds the nearest point and
    # breaks ties, in whatever order a GPU's threads run.
    index = torch.arange(count, device=depth_m.device)
    keys = torch.where(lands, (depth_m.contiguous().view(torch.int32).long() << 32) | index, _NO_HIT)
    # Misses and empty cells are spread over many addresses: sharing one would queue a GPU's atomic operations.
    cell = torch.where(lands, row.long() * columns + column.long(), index % cells)
    nearest = keys.new_full((batch, cells), _NO_HIT).scatter_reduce_(1, cell, keys, "amin")
    hit = nearest != _NO_HIT
    winner = torch.where(hit, nearest & 0xFFFFFFFF, torch.arange(cells, device=hit.device) % count)

    latents = cloud.latents.gather(1, winner[..., None].expand(-1, -1, cloud.latents.shape[-1])) * hit[..., None]
    nearest_m = torch.where(hit, depth_m.gather(1, winner), 0)
    shape = (rows, columns)
    return latents.unflatten(1, shape), hit.unflatten(1, shape), nearest_m.unflatten(1, shape)


def _encode(encoder: nn.Module, images: Images) -> Tensor:
    """(..., h, w, C) latents."""
    distance_m = images.depth_m * _rays(images.cameras, 1).square().sum(-1).sqrt()
    inputs = torch.cat([images.color, _log_or_zero(distance_m)[..., None], (distance_m > 0)[..., None].float()], -1)
    latents = encoder(_channels_first(inputs.flatten(0, -4))).permute(0, 2, 3, 1)
    return latents.unflatten(0, inputs.shape[:-3])


def _channels_first(images: Tensor) -> Tensor:
    """(B, C, H, W), which stays channels-last in memory."""
    return images.permute(0, 3, 1, 2)


def _log_or_zero(length_m: Tensor) -> Tensor:
    return torch.where(length_m > 0, length_m, 1).clamp(1e-6, 1e6).log()


def _transformed(matrix: Tensor, points: Tensor) -> Tensor:
    """(..., 3, 3) times (..., N, 3), without a matmul, whose precision autocast or TF32 would lower."""
    return (matrix[..., None, :, :] * points[..., None, :]).sum(-1)


def _rays(cameras: Cameras, stride: int) -> Tensor:
    """(..., rows, columns, 3) rays with z = 1 through every `stride`-th pixel."""
    K = cameras.K[..., None, None]
    v = torch.arange(0, cameras.height, stride, device=K.device)[:, None]
    u = torch.arange(0, cameras.width, stride, device=K.device)
    y = (v - K[..., 1, 2, :, :]) / K[..., 1, 1, :, :]
    x = (u - K[..., 0, 2, :, :] - K[..., 0, 1, :, :] * y) / K[..., 0, 0, :, :]
    return torch.stack([x, y.expand_as(x), torch.ones_like(x)], -1)


def _pluecker_rays(cameras: Cameras, source_centres_m: Tensor) -> Tensor:
    """(B, h, w, 6) in the camera's axes, with moments about the sources' centroid, so no world frame shows."""
    pose = cameras.world_from_camera
    origin_m = _transformed(pose[:, :3, :3].mT, (pose[:, :3, 3] - source_centres_m.mean(1))[:, None]).float()
    directions = nn.functional.normalize(_rays(cameras, 2), dim=-1)
    return torch.cat([directions, torch.linalg.cross(origin_m[:, None].expand_as(directions), directions)], -1)
