"""Buffers and launches around the CUDA kernels. The host only queues work: nothing comes back within a step."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from depthcast.geometry.camera import Camera
from depthcast.splat import layout
from depthcast.splat.cuda import SIMULATED, blend, project, sort
from depthcast.splat.cuda import records as rec
from depthcast.splat.cuda.records import THREADS
from depthcast.splat.gaussians import Gaussians, Rendering
from depthcast.support.compiling import cached
from depthcast.support.costs import timed
from depthcast.support.errors import UnavailableError

ENTRIES_A_SPLAT = 3  # a first guess; the buffers grow when a step needs more
_stopwatches: list[dict[str, float]] = []


@cache
def _kernel(function: Any) -> Any:
    return cuda.jit(function) if SIMULATED else cached(cuda.jit, function)


def launch(function: Any, blocks: int | tuple[int, int], threads: int, *arguments: Any) -> None:
    kernel = _kernel(function)
    if not _stopwatches:
        kernel[blocks, threads](*arguments)
        return
    with timed(_stopwatches[-1], function.__name__):
        kernel[blocks, threads](*arguments)
        cuda.synchronize()


@contextmanager
def timing_launches() -> Iterator[dict[str, float]]:
    """Within the block, wait for each launch, and add up the seconds by kernel."""
    _stopwatches.append({})
    try:
        yield _stopwatches[-1]
    finally:
        _stopwatches.pop()


@contextmanager
def on_gpu() -> Iterator[None]:
    """Turns exhausted memory into advice, and silences Numba's remark that small scenes leave the GPU idle."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*Grid size.*")
            yield
    except Exception as error:  # which class it has depends on the driver's bindings
        if "OUT_OF_MEMORY" not in str(error) and not isinstance(error, MemoryError):
            raise
        raise UnavailableError(
            "The GPU ran out of memory. Training needs about 250 bytes for each Gaussian in each view. "
            "Use fewer frames or a lower resolution, free the GPU, or use the CPU."
        ) from error


def empty(shape: int | tuple[int, ...], dtype: type) -> Any:
    return cuda.device_array(shape, dtype)


def zeros(shape: int | tuple[int, ...], dtype: type) -> Any:
    return cuda.to_device(np.zeros(shape, dtype))


class Batch:
    """Views, and the buffers for drawing `count` Gaussians in them."""

    def __init__(self, cameras: Sequence[Camera], origin_m: np.ndarray, count: int) -> None:
        self.blocks = max(1, -(-count // THREADS))
        self.splats = empty((len(cameras), count, rec.SPLAT), np.float32)
        self.splat_bits = self.splats.view(np.int32)
        self.spans, self.slots = empty((len(cameras), rec.SPAN, count), np.int32), empty(count, np.int64)
        self.aim(cameras, origin_m)
        self.reset(ENTRIES_A_SPLAT * len(cameras) * count + 1)

    def aim(self, cameras: Sequence[Camera], origin_m: np.ndarray) -> None:
        """At as many cameras as before."""
        sizes = np.array([(camera.width, camera.height) for camera in cameras])
        grids = -(-sizes // (rec.TILE_WIDTH, rec.TILE_HEIGHT))
        tiles, pixels = grids.prod(1), sizes.prod(1)
        table = np.c_[sizes, tiles.cumsum() - tiles, grids[:, 0], pixels.cumsum() - pixels]
        self.views = cuda.to_device(np.ascontiguousarray(table, np.int32))
        self.cameras = cuda.to_device(np.array([layout.camera_row(camera, origin_m) for camera in cameras]))
        self.tile_views = cuda.to_device(np.repeat(np.arange(len(cameras), dtype=np.int32), tiles))
        self.tiles = int(tiles.sum())
        self.starts, self.counts = empty(self.tiles + 1, np.int64), zeros(self.tiles, np.int32)

    def reset(self, capacity: int) -> None:
        self.keys = empty(capacity, np.int64)
        self.counts, self.status = zeros(self.tiles, np.int32), zeros(rec.STATUS, np.int64)

    def order(self, *gaussians: Any, kernel: Any = project.project) -> None:
        """Project, bin and sort."""
        views, status = self.views, self.status
        outputs = self.splats, self.spans, self.slots, self.counts
        launch(kernel, self.blocks, THREADS, *gaussians, self.cameras, views, *outputs, status)
        launch(sort.scan, 1, sort.SCAN_THREADS, self.counts, self.starts, status, self.keys.size)
        bins = self.starts, self.counts, self.keys
        launch(sort.scatter, (self.blocks, len(views)), THREADS, views, self.splat_bits, self.spans, *bins, status)
        launch(sort.sort, self.tiles, sort.SORT_THREADS, self.starts, self.keys, status)

    def slots_for_gradients(self) -> tuple[Any, Any]:
        """One for each entry that fits, and whether each is filled."""
        return empty((self.keys.size, rec.SLOT), np.float32), zeros(self.keys.size, np.uint8)

    def settle(self) -> tuple[bool, int]:
        """Wait. Returns whether all entries fitted, and the steps completed. If they did not, makes room."""
        status = self.status.copy_to_host()
        if status[rec.SHORTAGE]:
            self.reset(int(status[rec.SHORTAGE]) * 5 // 4)
        return not status[rec.SHORTAGE], int(status[rec.STEPS_DONE])


class CudaRenderer:
    """Holds Gaussians on the GPU, to render them at many cameras."""

    def __init__(self, gaussians: Gaussians) -> None:
        self._start, self._origin_m, self._lock = gaussians, layout.origin_of(gaussians), threading.Lock()
        with on_gpu():
            self._parameters = cuda.to_device(layout.parameter_rows(gaussians, self._origin_m))
            self._quats = cuda.to_device(np.ascontiguousarray(gaussians.quats_wxyz.T, np.float32))

    def render(self, camera: Camera) -> Rendering:
        with self._lock, on_gpu():
            batch = Batch([camera], self._origin_m, len(self._start))
            planes = empty((layout.IMAGE_PLANES, camera.height * camera.width), np.float32)
            fitted = False
            while not fitted:
                batch.order(self._parameters, self._quats)
                inputs = batch.views, batch.tile_views, batch.splats, batch.starts, batch.keys
                launch(blend.render, batch.tiles, rec.WARP, *inputs, planes, batch.status)
                fitted, _ = batch.settle()
            image = planes.copy_to_host().reshape(-1, camera.height, camera.width)
        return Rendering(image[:3].transpose(1, 2, 0), image[layout.IMAGE_ALPHA], image[layout.IMAGE_DEPTH])


class CudaOptimiser(CudaRenderer):
    """Adam on all views, in one batch."""

    def __init__(self, gaussians: Gaussians, objective: layout.Objective) -> None:
        super().__init__(gaussians)
        self._rates = layout.learning_rates(gaussians.sh.shape[1], objective.median_depth_m)
        self._steps = 0
        with on_gpu():
            self._batch = Batch(objective.cameras, self._origin_m, len(gaussians))
            flat = [target.reshape(layout.TARGET_PLANES, -1) for target in objective.targets]
            self._targets = cuda.to_device(np.concatenate(flat, 1))
            self._moments = zeros((2, *self._parameters.shape), np.float32)
            self._slots = self._batch.slots_for_gradients()

    def run(self, steps: int) -> list[float]:
        """Take more steps, wait for them, and return the loss before each."""
        schedules = [layout.adam_schedule(self._rates, self._steps + step + 1) for step in range(steps)]
        with on_gpu():
            on_device, losses = cuda.to_device(np.array(schedules)), empty((steps, self._batch.tiles), np.float32)
            fitted, done = False, 0
            while not fitted:
                self._batch.status.copy_to_device(np.array([0, 0, done], np.int64))
                for step in range(done, steps):
                    self._queue_step(on_device, losses, step)
                fitted, done = self._batch.settle()
                if not fitted:
                    self._slots = self._batch.slots_for_gradients()
            self._steps += steps
            return losses.copy_to_host().sum(1, dtype=np.float64).tolist()

    def state(self) -> Gaussians:
        return layout.with_parameters(self._start, self._origin_m, self._parameters.copy_to_host())

    def first_moments(self) -> np.ndarray:
        """Adam's mean gradient, a row for each parameter. After one step it is a tenth of the gradient."""
        return self._moments.copy_to_host()[0]

    def _queue_step(self, schedules: Any, losses: Any, step: int) -> None:
        batch = self._batch
        batch.order(self._parameters, self._quats)
        splats, slots = (batch.splats, batch.spans, batch.slots), self._slots
        inputs = batch.views, batch.tile_views, *splats, batch.starts, batch.keys, self._targets
        launch(blend.train, batch.tiles, rec.WARP, *inputs, *slots, losses, step, batch.status)
        state = self._parameters, self._quats, batch.cameras, *splats, *slots, self._moments, schedules
        launch(project.descend, batch.blocks, THREADS, *state, step, batch.status)
