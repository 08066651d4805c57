"""Venues held on the training device, and the scores of a network on them."""

from collections.abc import Sequence

import numpy as np
import torch

from depthcast.methods.published.jepa_network import Cameras, Images, JepaNetwork
from depthcast.support.torch_modes import exact_inference
from depthcast.train.jepa_venues import Venue, draw_samples


class FrameStore:
    """Every frame on one device, so that a step reads nothing from the host."""

    def __init__(self, venues: Sequence[Venue], device: str) -> None:
        self.device, self.lengths = device, np.array([len(venue.K) for venue in venues])
        self._color, self._depth_m, self._K, self._poses = (
            torch.cat([torch.from_numpy(getattr(venue, name)).to(device) for venue in venues])
            for name in ("color", "depth_m", "K", "world_from_camera")
        )

    def batch(self, samples: torch.Tensor) -> tuple[Images, Images]:
        """The sources and the targets of `draw_samples`' rows."""
        return self._images(samples[:, 1:]), self._images(samples[:, 0])

    def _images(self, frames: torch.Tensor) -> Images:
        cameras = Cameras(self._K[frames], self._poses[frames], *self._depth_m.shape[1:])
        return Images(self._color[frames] / 255, self._depth_m[frames], cameras)


def quality(network: JepaNetwork, store: FrameStore, count: int) -> dict[str, float | None]:
    """Scores over the pooled cells of `count` samples, which are the same at every call.

    `corr` is Pearson's corr(log e, log P), and `corr_hit` the same within hit cells; None where undefined.
    `corr_no_hit_mask` is what the hit mask alone achieves. The rest describe the target latents: a collapsed
    encoder has a standard deviation near 0, or an effective rank (exp of the singular values' entropy) near 1.
    """
    samples = torch.from_numpy(draw_samples(store.lengths, count, np.random.default_rng(0))).to(store.device)
    cells, total, products = [], 0.0, 0.0
    with exact_inference(store.device):
        for chunk in samples.split(4):
            outcome = network(*store.batch(chunk))
            maps = [outcome.error.clamp_min(1e-12).log(), outcome.forecast.log_p, outcome.forecast.hit.float()]
            cells.append(torch.stack(maps).flatten(1).cpu().numpy())
            latents = outcome.target_latents.flatten(0, 2).double()
            total, products = total + latents.sum(0).cpu().numpy(), products + (latents.T @ latents).cpu().numpy()
    log_e, log_p, hit = np.concatenate(cells, axis=1).astype(np.float64)
    covariance = products / len(hit) - np.outer(total, total) / len(hit) ** 2
    std = np.sqrt(np.diag(covariance).clip(0))
    singular = np.sqrt(np.linalg.eigvalsh(covariance).clip(1e-24))
    shares = singular / singular.sum()
    return {
        "corr": _correlation(log_e, log_p),
        "corr_hit": _correlation(log_e[hit > 0], log_p[hit > 0]),
        "corr_no_hit_mask": _correlation(log_e, 1 - hit),
        "hit_share": float(hit.mean()),
        "mean_e_over_p": float(np.exp(log_e - log_p).mean()),
        "latent_std_mean": float(std.mean()),
        "latent_std_min": float(std.min()),
        "effective_rank": float(np.exp(-np.sum(shares * np.log(shares)))) if std.max() > 1e-6 else 0.0,
    }


def _correlation(a: np.ndarray, b: np.ndarray) -> float | None:
    return float(np.corrcoef(a, b)[0, 1]) if len(a) > 1 and a.std() > 0 and b.std() > 0 else None
