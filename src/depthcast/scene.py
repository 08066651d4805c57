"""Fit and predict."""

from collections.abc import Sequence

from depthcast.costs import peak_memory_mb, timed
from depthcast.errors import InputError, LimitError
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View, view_of
from depthcast.limits import MAX_FIT_FRAMES
from depthcast.readout import exact
from depthcast.readout.prediction import Prediction
from depthcast.settings import Method, Settings, checked_settings
from depthcast.splat.devices import Device, make_renderer
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.lift import lift
from depthcast.splat.ttt import Progress, train


class Scene:
    """Fitted frames, ready to predict at any camera."""

    def __init__(self, settings: Settings, views: list[View], gaussians: Gaussians | None) -> None:
        self._settings, self._views, self._gaussians = settings, views, gaussians
        self._renderer = None if gaussians is None else make_renderer(gaussians, settings.device)
        self.costs: dict[str, float] = {}
        self.warnings: list[str] = []

    def predict(self, camera: Camera) -> Prediction:
        costs: dict[str, float] = {}
        with timed(costs, "R7_s"):
            r7 = exact.reproject(self._views, camera, self._settings.near_px, self._settings.no_hit_m)
        layers = {"R7": r7.depth_m, "hit": r7.hit, "NEAR7": r7.near}
        if self._renderer is None:
            return Prediction(depth=r7.depth_m, observed=r7.hit, color=r7.color, layers=layers, costs=costs)
        with timed(costs, "F7_s"):
            rendering = self._renderer.render(camera)
            f7_m, covered = exact.state_depth(rendering, r7.depth_m), exact.covered_by(rendering)
        layers |= {"F7": f7_m, "alpha": rendering.alpha, "covered": covered}
        depth_m = exact.core_b(r7.depth_m, f7_m) if self._settings.method == "core-b" else f7_m
        color = exact.state_color(rendering, r7.color)
        return Prediction(depth=depth_m, observed=r7.hit | covered, color=color, layers=layers, costs=costs)


def fit(
    frames: Sequence[Frame],
    method: Method = "auto",
    *,
    steps: int | None = None,
    device: Device = "cpu",
    resolution: tuple[int, int] | None = None,
    lift_scale: int | None = None,
    sh_degree: int | None = None,
    near_px: float | None = None,
    no_hit_m: float | None = None,
    progress: Progress | None = None,
) -> Scene:
    """Fit a scene to posed RGB-D frames."""
    settings = checked_settings(
        method=method,
        steps=steps,
        device=device,
        resolution=resolution,
        lift_scale=lift_scale,
        sh_degree=sh_degree,
        near_px=near_px,
        no_hit_m=no_hit_m,
    )
    if len(frames) > MAX_FIT_FRAMES:
        raise LimitError(f"{len(frames)} frames are past the limit of {MAX_FIT_FRAMES} in one fit. Pass fewer.")
    frames = list(frames)
    views = [view_of(frame, settings.resolution) for frame in frames]
    if not any(view.depth_m.any() for view in views):
        raise InputError("No frame has any valid depth. Pass frames with positive, finite depth in metres.")
    if method == "reproject":
        return Scene(settings, views, None)
    costs: dict[str, float] = {}
    with timed(costs, "encode_s"):
        sizes = [(settings.lift_scale * v.camera.width, settings.lift_scale * v.camera.height) for v in views]
        start = lift([view_of(frame, size) for frame, size in zip(frames, sizes, strict=True)], settings.sh_degree)
    taken = 0 if method == "cache" else settings.steps
    run = train(start, views, [taken], device=device, progress=progress)
    scene = Scene(settings, views, run.states[taken])
    scene.costs = costs | run.costs | {"peak_memory_mb": peak_memory_mb()}
    scene.warnings = [run.failure] if run.failure else []
    return scene
