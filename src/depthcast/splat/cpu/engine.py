"""Buffers and threads around the CPU kernels."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.splat import layout
from depthcast.splat.cpu import bins, blend, project
from depthcast.splat.cpu import records as rec
from depthcast.splat.cpu.blocks import SIDE
from depthcast.splat.cpu.easel import Easel, easel_for
from depthcast.splat.gaussians import Gaussians, Rendering
from depthcast.support.errors import LimitError
from depthcast.support.threads import on_threads, thread_count

_MAX_RECORDS = 2**27
# Views that are drawn together share one pass over the Gaussians. This many splats take about 80 MB.
_SPLATS_AT_ONCE = 1_400_000
_MOST_VIEWS_AT_ONCE = 8
_FIRST_STAMPS = 1 << 15  # in one tile. An easel grows when it must.


class _Scratch:
    """What one thread works in."""

    def __init__(self) -> None:
        self.desk = bins.desk_for(0)
        self.easel = easel_for(_FIRST_STAMPS)


class _Views:
    """Cameras of one size that are drawn together, with their targets or images."""

    def __init__(self, cameras: Sequence[Camera], planes: Sequence[np.ndarray], origin_m: np.ndarray) -> None:
        height, width = cameras[0].height, cameras[0].width
        self.camera_rows = np.array([layout.camera_row(camera, origin_m) for camera in cameras])
        self.planes = np.pad(planes, [(0, 0), (0, 0), (0, -height % SIDE), (0, -width % SIDE)])
        self.corners = rec.tile_corners(width, height)
        self.losses = np.zeros((len(cameras), len(self.corners)))


def _together(cameras: Sequence[Camera], gaussians: int) -> Iterator[list[int]]:
    """Runs of the cameras' indices. How they are cut changes no result."""
    most = np.clip(_SPLATS_AT_ONCE // max(gaussians, 1), 1, _MOST_VIEWS_AT_ONCE)
    for _, alike in groupby(range(len(cameras)), lambda index: (cameras[index].width, cameras[index].height)):
        run = list(alike)
        yield from (run[first : first + most] for first in range(0, len(run), most))


class Workshop:
    """The threads' scratch memory, and the pool of records. Each grows when a kernel asks for more."""

    def __init__(self) -> None:
        self.records = rec.aligned(0)
        self.counters = np.zeros(2, np.int64)
        self._scratch = [_Scratch() for _ in range(thread_count())]

    def share(self, work: Callable[[_Scratch], None]) -> None:
        self.counters[:] = 0
        on_threads(lambda thread: work(self._scratch[thread]), len(self._scratch))

    def bin(
        self, kernel: Callable[[rec.Pool, bins.Desk], None], views: int, count: int, corners: np.ndarray
    ) -> rec.Pool:
        """Run a kernel that bins `count` Gaussians in each view."""
        likely = min(views * count * 3 // 2 + len(self._scratch) * bins.CLAIM, _MAX_RECORDS)
        if len(self.records) < likely * rec.RECORD:
            self.records = rec.aligned(likely * rec.RECORD)
        starts = np.empty((views, -(-count // rec.CHUNK), len(corners) + 2), np.int32)
        pool = rec.Pool(self.records, self.records.view(np.int32), starts, corners, self.counters)

        def work(own: _Scratch) -> None:
            if len(own.desk.entries) < len(corners) * bins.MOST_ENTRIES_A_TILE:
                own.desk = bins.desk_for(len(corners))
            kernel(pool, own.desk)

        self.share(work)
        if (needed := int(self.counters[rec.RECORDS_USED])) * rec.RECORD <= len(self.records):
            return pool
        if needed > _MAX_RECORDS:
            raise LimitError(
                f"The Gaussians touch {needed:,} tiles in all, past the limit of {_MAX_RECORDS:,}. "
                "Use a smaller image or fewer frames, and check the Gaussians' unit."
            )
        self.records = rec.aligned(min(needed * 5 // 4, _MAX_RECORDS) * rec.RECORD)
        return self.bin(kernel, views, count, corners)

    def blend(self, kernel: Callable[[int, Easel], int]) -> None:
        """Run a kernel that takes and returns a task, as `blend_tiles` does."""

        def work(own: _Scratch) -> None:
            task = -1
            while (task := kernel(task, own.easel)) >= 0:
                own.easel = easel_for(2 * len(own.easel.tape.records))

        self.share(work)


class CpuRenderer:
    """Holds Gaussians in the kernels' layout, to render them at many cameras."""

    def __init__(self, gaussians: Gaussians) -> None:
        self._start, self._origin_m = gaussians, layout.origin_of(gaussians)
        self._parameters = rec.to_groups(layout.parameter_rows(gaussians, self._origin_m))
        self._quats = rec.to_groups(gaussians.quats_wxyz.T)
        self._shapes = rec.aligned((len(self._parameters), layout.SHAPE_ROWS, rec.GROUP))
        project.refresh_shapes(self._parameters, self._quats, self._shapes)
        self._workshop, self._lock = Workshop(), threading.Lock()

    def render(self, camera: Camera) -> Rendering:
        blank = np.zeros((layout.IMAGE_PLANES, camera.height, camera.width), np.float32)
        views = _Views([camera], [blank], self._origin_m)
        with self._lock:
            self._draw(views, training=False)
        image = views.planes[0, :, : camera.height, : camera.width]
        return Rendering(image[:3].transpose(1, 2, 0), image[layout.IMAGE_ALPHA], image[layout.IMAGE_DEPTH])

    def _draw(self, views: _Views, training: bool) -> rec.Pool:
        count = len(self._start)
        binner = partial(project.project_and_bin, self._parameters, self._shapes, count, views.camera_rows)
        pool = self._workshop.bin(binner, len(views.camera_rows), count, views.corners)
        self._workshop.blend(partial(blend.blend_tiles, pool, views.planes, training, views.losses))
        return pool


class CpuOptimiser(CpuRenderer):
    """Adam on all views at once. They are drawn a few at a time, so memory does not grow with their number."""

    def __init__(self, gaussians: Gaussians, objective: layout.Objective) -> None:
        super().__init__(gaussians)
        groups, rows, lanes = self._parameters.shape
        self._gradients = rec.aligned((groups, rows - layout.SH + layout.V_SH, lanes))
        self._moments = rec.aligned((groups, 2 * rows, lanes))
        self._views = [
            _Views([objective.cameras[i] for i in run], [objective.targets[i] for i in run], self._origin_m)
            for run in _together(objective.cameras, len(gaussians))
        ]
        self._rates = layout.learning_rates(gaussians.sh.shape[1], objective.median_depth_m)
        self._losses: list[float] = []

    def run(self, steps: int) -> list[float]:
        """Take more steps, and return the loss before each."""
        for _ in range(steps):
            self._losses.append(sum(loss for views in self._views for loss in self._add_gradients(views)))
            self._descend()
        return self._losses[len(self._losses) - steps :]

    def state(self) -> Gaussians:
        self._workshop.records = rec.aligned(0)  # makes room for the copies, which would else be a fit's peak
        return layout.with_parameters(self._start, self._origin_m, rec.from_groups(self._parameters, len(self._start)))

    def first_moments(self) -> np.ndarray:
        """Adam's mean gradient, a row for each parameter. After one step it is a tenth of the gradient."""
        return rec.from_groups(self._moments[:, ::2], len(self._start))

    def _add_gradients(self, views: _Views) -> list[float]:
        """Returns each view's loss."""
        pool = self._draw(views, training=True)
        gaussians = self._parameters, self._shapes, self._gradients
        self._workshop.share(lambda own: project.gather_gradients(*gaussians, views.camera_rows, pool, own.desk))
        return views.losses.sum(1).tolist()

    def _descend(self) -> None:
        schedule = layout.adam_schedule(self._rates, len(self._losses))
        arrays = self._parameters, self._quats, self._shapes, self._gradients, self._moments
        self._workshop.share(lambda _: project.adam_step(*arrays, schedule, self._workshop.counters))
