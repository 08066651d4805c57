"""depthcast export."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.fit_options import SceneInputCount, with_fit_options
from depthcast.cli.parsing import Inputs, ObservedOnly, Overwrite, Source, parse_inputs, parse_output_size
from depthcast.cli.reader_options import with_reader_options
from depthcast.cli.terminal import counted, progress_bar, warn


@with_reader_options
@with_fit_options
def export(
    source: Source,
    *,
    splats: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the Gaussians as a 3DGS PLY file.")] = None,
    points: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a coloured PLY point cloud.")] = None,
    nerfstudio: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the photos and predicted depth as a nerfstudio data set.")
    ] = None,
    pad_sh: Annotated[
        bool, typer.Option("--pad-sh", help="Pad --splats to harmonics of degree 3, which some programs insist on.")
    ] = False,
    cameras: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Other cameras for --nerfstudio, with predicted colour.")
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="WxH|color", help="The image size of --nerfstudio. `color` is the photos'.")
    ] = None,
    observed_only: ObservedOnly = False,
    inputs: Inputs = None,
    input_count: SceneInputCount = None,
    overwrite: Overwrite = False,
    settings: dict[str, Any],
    reader: dict[str, Any],
) -> None:
    """Write a capture or a scene in formats that other programs read.

    \b
    Examples:
      depthcast export room.depthcast --splats room.ply --points cloud.ply
      depthcast export room.depthcast --nerfstudio data/ --cameras path.json
    """
    files = [path for path in (splats, points) if path]
    targets = [path.resolve() for path in (*files, nerfstudio) if path]
    if not targets or len(set(targets)) < len(targets):
        raise typer.BadParameter("give at least one, each with its own path.", param_hint="the files to write")
    _require(nerfstudio, "--nerfstudio", {"--cameras": cameras, "--size": size, "--observed-only": observed_only})
    _require(splats, "--splats", {"--pad-sh": pad_sh})
    pixels, spans = parse_output_size(size, cameras), parse_inputs(inputs, input_count)

    from depthcast.export.folder import require_free_file, staged_folder

    for path in files:
        require_free_file(path, overwrite, source)
    record: dict[str, Any] = {"command": "export", "source": str(source), "observed_only": observed_only}
    with staged_folder(nerfstudio, overwrite, record, source) if nerfstudio else nullcontext() as folder:
        from depthcast.cli.sources import named_inputs, scene_of
        from depthcast.export import predicted_dataset as data_set
        from depthcast.export.points import measured_points, write_points, write_splats
        from depthcast.export.queries import file_queries
        from depthcast.scene.scene import gaussians_of, views_of

        pictures = data_set.pictures_at(file_queries(cameras)) if cameras else []
        scene, capture = scene_of(source, inputs, input_count, settings, reader)
        if folder:
            if capture and not cameras:
                indices = named_inputs(capture, spans) if spans else range(len(capture))
                pictures = data_set.pictures_of_capture(capture, indices)
            pictures = pictures or data_set.pictures_of_scene(scene)
            with progress_bar() as report:
                grid: Any = "color" if size == "color" else pixels
                names = data_set.write_predicted_dataset(folder, scene, pictures, grid, observed_only, report)
            record |= {"scene": scene.info, "queries": names}
    if nerfstudio:
        print(f"Wrote {counted(len(pictures), 'frame')} to {nerfstudio}")
    if splats:
        gaussians = gaussians_of(scene)
        warn(*write_splats(splats, gaussians, pad_sh, overwrite))
        print(f"Wrote {counted(len(gaussians), 'Gaussian')} to {splats}")
    if points:
        points_m, colors = measured_points(views_of(scene))
        write_points(points, points_m, colors, overwrite)
        print(f"Wrote {counted(len(points_m), 'point')} to {points}")


def _require(output: Path | None, name: str, flags: dict[str, Any]) -> None:
    for flag, value in flags.items():
        if value and not output:
            raise typer.BadParameter(f"it needs {name}.", param_hint=flag)
