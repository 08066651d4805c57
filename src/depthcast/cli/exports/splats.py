"""depthcast export --splats."""

from typing import TYPE_CHECKING, ClassVar

import typer

from depthcast.cli.exports.mesh import MeshOutput
from depthcast.cli.exports.output import Output
from depthcast.cli.parsing import flag_of
from depthcast.cli.terminal import counted, progress_bar, warn

if TYPE_CHECKING:
    from depthcast.cli.sources import LazySource
    from depthcast.splat.gaussians import Gaussians


class SplatsOutput(Output):
    name = "splats"
    help = "Write a Gaussian splat, trained on the photos. --steps trades time for quality."
    suffixes = (".ply", ".spz", "")
    flags: ClassVar = {
        "pad_sh": (bool, None, "Pad the harmonics to degree 3, which some programs insist on."),
        "upright": MeshOutput.flags["upright"],
    }
    settings = ("steps", "sh_degree", "max_gaussians")
    refines_poses = True

    def write(self, source: "LazySource") -> None:
        from depthcast.export.splats import frames_to_train_on
        from depthcast.methods.arguments import checked_settings
        from depthcast.methods.splat.method import SplatSettings
        from depthcast.scene.scene import gaussians_of

        given = {name: source.settings[name] for name in (*self.settings, "device") if name in source.settings}
        settings, capture = checked_settings("splat", **given), source.capture
        assert isinstance(settings, SplatSettings)
        settings.require_device()
        if capture is not None and source.settings.get("method") == "splat":
            source.settings = source.settings | {"method": "auto"}  # training here can be stopped and kept
        if capture is not None and source.chosen:
            capture = capture._part(source.chosen)
        if (frames := frames_to_train_on(source.scene, capture)) is None:
            if capture is None and (idle := [name for name in self.settings if name in given]):
                complaint = f"{source.path} has Gaussians of its own. Pass the capture instead."
                raise typer.BadParameter(complaint, param_hint=flag_of(idle[0]))
            self._save(gaussians_of(source.scene), source)
            return
        with progress_bar() as report:
            training = settings.training(frames, lambda done, total: report("Seeding a splat", 0.6 * done / total))
        try:
            with progress_bar() as report:
                doing = f"Training on {counted(len(training.album), 'photo')}. Ctrl-C stops and keeps the splat"
                training.run(lambda done, steps: report(doing, done / steps))
        except KeyboardInterrupt:
            warn(f"Stopped after {training.done:,} of {counted(training.steps, 'step')}.")
            self._save(training.gaussians(), source)
            raise
        self._save(training.gaussians(), source)

    def _save(self, gaussians: "Gaussians", source: "LazySource") -> None:
        from depthcast.export.splats import write_splats
        from depthcast.mapping.upright import up_of
        from depthcast.scene.scene import views_of

        up = up_of(views_of(source.scene)) if self.options.get("upright") else None
        warn(*write_splats(self.path, gaussians, self.options.get("pad_sh", False), up))
        print(f"Wrote {counted(len(gaussians), 'Gaussian')} to {self.path}")
        if up is None:
            source.say_up()
