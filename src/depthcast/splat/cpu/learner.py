"""Buffers and threads around the kernels that train on one photo at a time."""

from functools import partial

import numpy as np

from depthcast.splat import layout
from depthcast.splat.cpu import learn_gaussians, learn_tiles
from depthcast.splat.cpu import records as rec
from depthcast.splat.cpu.engine import Workshop
from depthcast.splat.training.lesson import TILE_SUMS, WARP_VALUES, Cloud, Feedback, Lesson

_REACH = 4.0  # in σ: a splat is drawn out to 3.3, and it may grow before its chunk is measured again


class CpuLearner:
    """Chunks out of sight are skipped, so neighbours in space should be neighbours in the cloud."""

    def __init__(self, origin_m: np.ndarray) -> None:
        self._origin_m, self._workshop = origin_m, Workshop()

    def hold(self, cloud: Cloud) -> None:
        self._count, self._groups = cloud.size, Cloud(*map(rec.to_groups, cloud))
        means_m, firsts = cloud.parameters[: layout.LOG_SCALE], np.arange(0, cloud.size, rec.CHUNK)
        reach_m = _REACH * np.exp(cloud.parameters[layout.LOG_SCALE : layout.LOGIT].max(0))
        low, high = np.minimum.reduceat(means_m - reach_m, firsts, 1), np.maximum.reduceat(means_m + reach_m, firsts, 1)
        self._middles_m, self._halves_m = (high + low).T / 2, (high - low).T / 2

    def cloud(self) -> Cloud:
        return Cloud(*(rec.from_groups(groups, self._count) for groups in self._groups))

    def step(self, lesson: Lesson) -> Feedback:
        workshop, size = self._workshop, (lesson.camera.width, lesson.camera.height)
        camera_row, warp = layout.camera_row(lesson.camera, self._origin_m), lesson.warp.astype(np.float32).ravel()
        chunks, corners = self._in_sight(camera_row), rec.tile_corners(*size)
        binner = partial(learn_gaussians.bin_chunks, self._groups, self._count, chunks, camera_row, warp)
        pool = workshop.bin(binner, 1, len(chunks) * rec.CHUNK, corners)
        tile_sums = np.empty((len(corners), TILE_SUMS), np.float32)
        workshop.blend(partial(learn_tiles.learn_tiles, pool, lesson.target, size, tile_sums))
        v_warps = np.zeros((len(chunks), WARP_VALUES, rec.GROUP), np.float32)
        arguments = self._groups, chunks, camera_row, warp, lesson.rules, v_warps, pool
        workshop.share(lambda own: learn_gaussians.learn_chunks(*arguments, own.desk))
        return Feedback(tile_sums.sum(0, np.float64), v_warps.sum(0).sum(1, np.float64).reshape(lesson.warp.shape))

    def _in_sight(self, camera_row: np.ndarray) -> np.ndarray:
        """The chunks whose boxes reach into the Jacobian's limits, which leave a margin for the warp."""
        (right, down, forward), centre_m = camera_row[:9].reshape(3, 3), camera_row[9:12]
        x_low, x_high, y_low, y_high = camera_row[17:21]
        sides = right - x_low * forward, x_high * forward - right, down - y_low * forward, y_high * forward - down
        inwards = np.array([*sides, forward]).T
        return np.flatnonzero(((self._middles_m - centre_m) @ inwards + self._halves_m @ np.abs(inwards) > 0).all(1))
