"""depthcast export --points."""

from typing import TYPE_CHECKING

from depthcast.cli.exports.output import Output
from depthcast.cli.terminal import counted, progress_bar

if TYPE_CHECKING:
    from depthcast.cli.sources import LazySource


class PointsOutput(Output):
    name = "points"
    help = "Write a coloured point cloud."
    suffixes = (".ply", "")

    def write(self, source: "LazySource") -> None:
        from depthcast.export.points import measured_points, write_points
        from depthcast.scene.scene import views_of
        from depthcast.support.atomic import atomic_file

        views = views_of(source.scene)
        with progress_bar() as report, atomic_file(self.path) as file:
            points_m, colors = measured_points(views, progress=lambda share: report("Gathering points", share))
            write_points(file, points_m, colors)
        print(f"Wrote {counted(len(points_m), 'point')} to {self.path}")
        source.say_up()
