"""Buffers and launches around the kernels that train on one photo at a time."""

from typing import Any

import numpy as np

from depthcast.splat.cuda import engine, learn
from depthcast.splat.cuda.records import THREADS, WARP
from depthcast.splat.training.lesson import LEFT, TILE_SUMS, TOP, WARP_VALUES, Cloud, Feedback, Lesson


def _sent(array: np.ndarray) -> Any:
    return engine.cuda.to_device(np.ascontiguousarray(array))


class CudaLearner:
    """Each step sends its window, and waits for the sums that the host fits the photo's camera by."""

    def __init__(self, origin_m: np.ndarray) -> None:
        self._origin_m = origin_m

    def hold(self, cloud: Cloud) -> None:
        with engine.on_gpu():
            self._cloud, self._count = [_sent(rows) for rows in cloud], cloud.size
        self._batch: engine.Batch | None = None

    def cloud(self) -> Cloud:
        return Cloud(*(rows.copy_to_host() for rows in self._cloud))

    def step(self, lesson: Lesson) -> Feedback:
        (photo, depth, row), camera = lesson.target, lesson.camera
        window = photo[int(row[TOP]) :, int(row[LEFT]) :][: camera.height, : camera.width].reshape(-1, 3)
        with engine.on_gpu():
            if self._batch is None:
                self._batch = engine.Batch([camera], self._origin_m, self._count)
                self._slots = self._batch.slots_for_gradients()
            batch, target = self._batch, [_sent(array) for array in (window, depth, row)]
            batch.aim([camera], self._origin_m)
            warp, rules = _sent(lesson.warp.astype(np.float32).ravel()), _sent(lesson.rules)
            tile_sums = engine.empty((batch.tiles, TILE_SUMS), np.float32)
            v_warps = engine.empty((batch.blocks, WARP_VALUES), np.float32)
            while True:
                batch.order(*self._cloud[:2], warp, kernel=learn.project_warped)
                splats = batch.splats, batch.spans, batch.slots
                inputs = batch.views, batch.tile_views, *splats, batch.starts, batch.keys, *target
                engine.launch(learn.learn_tiles, batch.tiles, WARP, *inputs, *self._slots, tile_sums, batch.status)
                inputs = *self._cloud, warp, rules, batch.cameras, *splats, *self._slots
                engine.launch(learn.learn_gaussians, batch.blocks, THREADS, *inputs, v_warps, batch.status)
                if batch.settle()[0]:
                    break
                self._slots = batch.slots_for_gradients()
            sums, v_warp = (each.copy_to_host().sum(0, np.float64) for each in (tile_sums, v_warps))
        return Feedback(sums, v_warp.reshape(lesson.warp.shape))
