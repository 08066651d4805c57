"""depthcast export --splats."""

from typing import TYPE_CHECKING, ClassVar

from depthcast.cli.exports.output import Output
from depthcast.cli.terminal import counted, progress_bar, warn

if TYPE_CHECKING:
    from depthcast.cli.sources import LazySource


class SplatsOutput(Output):
    name = "splats"
    help = "Write Gaussian splats."
    suffixes = (".ply",)
    flags: ClassVar = {"pad_sh": (bool, None, "Pad the harmonics to degree 3, which some programs insist on.")}

    def write(self, source: "LazySource") -> None:
        from depthcast.export.splats import write_splats
        from depthcast.scene.scene import gaussians_of

        scene = source.scene
        with progress_bar() as report:
            report("Making Gaussians", 0)
            gaussians = gaussians_of(scene)
            warnings = write_splats(self.path, gaussians, **self.options)
        warn(*warnings)
        print(f"Wrote {counted(len(gaussians), 'Gaussian')} to {self.path}")
        source.say_up()
