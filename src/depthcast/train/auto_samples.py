"""Training samples for `auto`: the features at a held-out frame, and what that frame measured."""

from collections.abc import Iterator, Sequence

import numpy as np

from depthcast.methods.auto.candidates import candidates_at
from depthcast.methods.auto.features import FEATURES, Features
from depthcast.methods.auto.sources import Sources
from depthcast.methods.auto.surfels import surfels_of
from depthcast.sensing.fitting import fit_noises
from depthcast.support.pools import Pool
from depthcast.support.threads import thread_count
from depthcast.train.auto_episodes import QUERIES, Recipe, episode_of

# A sample is the features, then the target's log depth less the base's, then each pixel's weight.
TARGET, WEIGHT, PLANES = range(len(FEATURES), len(FEATURES) + 3)
# Where the sensor measured nothing, a generated room's exact depth still teaches a little.
_UNMEASURED_WEIGHT = 0.15


def make_samples(recipes: Sequence[Recipe]) -> Iterator[np.ndarray]:
    """Each episode's (QUERIES, H, W, PLANES) float16 samples, in order."""
    workers = min(thread_count(), len(recipes) // 16)
    yield _samples(recipes[0])  # compiles the kernels once, for all workers
    yield from Pool(workers if workers > 1 else 0).map(_samples, recipes[1:])


def _samples(recipe: Recipe) -> np.ndarray:
    episode, samples = episode_of(recipe), np.zeros((QUERIES, *recipe.size[::-1], PLANES), np.float16)
    if not episode.inputs:
        return samples
    sources, noises = Sources.of([surfels_of(view) for view in episode.inputs]), fit_noises(episode.inputs)
    for sample, query, exact_m in zip(samples, episode.queries, episode.exact_m, strict=False):
        features, measured = Features(candidates_at(sources, noises, query.camera)), query.depth_m > 0
        depth_m = np.where(measured, query.depth_m, exact_m)
        sample[..., :TARGET] = features.stacked(list(FEATURES)).transpose(1, 2, 0)
        sample[..., TARGET] = np.log(np.where(depth_m > 0, depth_m * features.at.base, 1))
        sample[..., WEIGHT] = np.maximum(measured, _UNMEASURED_WEIGHT * (depth_m > 0))
    return samples
