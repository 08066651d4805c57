"""depthcast export --mesh."""

from typing import TYPE_CHECKING

from depthcast.cli.exports.output import Output
from depthcast.cli.terminal import counted, progress_bar

if TYPE_CHECKING:
    from depthcast.cli.sources import LazySource


class MeshOutput(Output):
    name = "mesh"
    help = "Write a coloured mesh."
    suffixes = (".ply", ".glb")

    def write(self, source: "LazySource") -> None:
        from depthcast.export.mesh import write_mesh

        scene = source.scene
        with progress_bar() as report:
            report("Meshing", 0)
            write_mesh(self.path, surface := scene.mesh(), overwrite=True)
        print(f"Wrote {counted(len(surface.faces), 'face')} to {self.path}")
        source.say_up()
