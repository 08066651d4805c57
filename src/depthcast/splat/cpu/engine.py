"""Buffers and threads around the CPU kernels."""

import threading
from collections.abc import Callable

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.splat import layout
from depthcast.splat.cpu import blend, project
from depthcast.splat.cpu import records as rec
from depthcast.splat.gaussians import Gaussians, Rendering
from depthcast.support.errors import LimitError
from depthcast.support.threads import on_threads, thread_count

_MAX_RECORDS = 2**27


class _Scratch:
    """What one thread works in."""

    def __init__(self) -> None:
        self.staged = rec.aligned(project.SCRATCH)
        self.sums = rec.aligned(project.SCRATCH)
        self.canvas = rec.aligned(blend.CANVAS)
        self.histograms = np.zeros(blend.HISTOGRAMS, np.int32)
        self.items = np.zeros(1 << 16, np.int64)
        self.tape = rec.aligned(1 << 20)

    def grow(self) -> None:
        self.items = np.zeros(2 * len(self.items), np.int64)
        self.tape = rec.aligned(2 * len(self.tape))


class CpuRenderer:
    """Holds Gaussians in the kernels' layout, to render them at many cameras."""

    def __init__(self, gaussians: Gaussians) -> None:
        self._start, self._origin_m = gaussians, layout.origin_of(gaussians)
        self._parameters = rec.to_groups(layout.parameter_rows(gaussians, self._origin_m))
        self._quats = rec.to_groups(gaussians.quats_wxyz.T)
        self._shapes = rec.aligned((len(self._parameters), layout.SHAPE_ROWS, rec.LANES))
        project.refresh_shapes(self._parameters, self._quats, self._shapes)
        self._pool = rec.aligned((len(gaussians) * 3 // 2 + 1) * rec.RECORD)
        self._counters = np.zeros(2, np.int64)
        self._scratch = [_Scratch() for _ in range(thread_count())]
        self._lock = threading.Lock()

    def render(self, camera: Camera) -> Rendering:
        image = np.empty((layout.IMAGE_PLANES, camera.height, camera.width), np.float32)
        with self._lock:
            self._blend(self._project(camera, layout.camera_row(camera, self._origin_m)), image, training=False)
        return Rendering(image[:3].transpose(1, 2, 0), image[layout.IMAGE_ALPHA], image[layout.IMAGE_DEPTH])

    def _share(self, work: Callable[[_Scratch], None]) -> None:
        self._counters[:] = 0
        on_threads(lambda thread: work(self._scratch[thread]), len(self._scratch))

    def _project(self, camera: Camera, row: np.ndarray) -> np.ndarray:
        tiles = -(-camera.width // rec.TILE_WIDTH) * -(-camera.height // rec.TILE_HEIGHT)
        starts = np.empty((-(-len(self._start) // rec.CHUNK), tiles + 1), np.int64)

        def work(scratch: _Scratch) -> None:
            gaussians = self._parameters, self._shapes, len(self._start)
            pool = self._pool, self._pool.view(np.int32), starts
            project.project_and_bin(
                *gaussians, row, *pool, self._counters, scratch.staged, scratch.staged.view(np.int32)
            )

        self._share(work)
        if (needed := int(self._counters[rec.RECORDS_USED])) > len(self._pool):
            if needed > _MAX_RECORDS * rec.RECORD:
                raise LimitError(
                    f"The Gaussians touch {needed // rec.RECORD:,} tiles of one view in all, past the limit of "
                    f"{_MAX_RECORDS:,}. Use a smaller image or fewer frames, and check the Gaussians' unit."
                )
            self._pool = rec.aligned(needed * 5 // 4)
            self._share(work)
        return starts

    def _blend(self, starts: np.ndarray, planes: np.ndarray, training: bool) -> float:
        losses = np.zeros(starts.shape[1] - 1)
        shared = self._pool, self._pool.view(np.int32), starts, planes, training, losses, self._counters

        def work(own: _Scratch) -> None:
            tile = -1
            while (tile := blend.blend_tiles(*shared, tile, own.items, own.histograms, own.canvas, own.tape)) >= 0:
                own.grow()

        self._share(work)
        return float(losses.sum())


class CpuOptimiser(CpuRenderer):
    """Adam on all views at once. They are drawn one after another, so memory does not grow with their number."""

    def __init__(self, gaussians: Gaussians, objective: layout.Objective) -> None:
        super().__init__(gaussians)
        groups, rows, lanes = self._parameters.shape
        self._gradients = rec.aligned((groups, rows - layout.SH + layout.V_SH, lanes))
        self._moments = rec.aligned((groups, 2 * rows, lanes))
        self._objective = objective
        self._rows = [layout.camera_row(camera, self._origin_m) for camera in objective.cameras]
        self._rates = layout.learning_rates(gaussians.sh.shape[1], objective.median_depth_m)
        self._losses: list[float] = []

    def run(self, steps: int) -> list[float]:
        """Take more steps, and return the loss before each."""
        for _ in range(steps):
            views = zip(self._objective.cameras, self._rows, self._objective.targets, strict=True)
            self._losses.append(sum(self._add_gradients(*view) for view in views))
            self._descend()
        return self._losses[len(self._losses) - steps :]

    def state(self) -> Gaussians:
        return layout.with_parameters(self._start, self._origin_m, rec.from_groups(self._parameters, len(self._start)))

    def first_moments(self) -> np.ndarray:
        """Adam's mean gradient, a row for each parameter. After one step it is a tenth of the gradient."""
        return rec.from_groups(self._moments[:, ::2], len(self._start))

    def _add_gradients(self, camera: Camera, row: np.ndarray, target: np.ndarray) -> float:
        starts = self._project(camera, row)
        loss = self._blend(starts, target, training=True)
        shared = self._parameters, self._shapes, self._gradients, row, self._pool, self._pool.view(np.int32), starts
        self._share(lambda scratch: project.gather_gradients(*shared, self._counters, scratch.sums))
        return loss

    def _descend(self) -> None:
        schedule = layout.adam_schedule(self._rates, len(self._losses))
        arrays = self._parameters, self._quats, self._shapes, self._gradients, self._moments
        self._share(lambda _: project.adam_step(*arrays, schedule, self._counters))
