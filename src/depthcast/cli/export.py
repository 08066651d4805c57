"""depthcast export."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.parsing import ObservedOnly, Overwrite, parse_size
from depthcast.cli.terminal import counted, progress_bar, warn
from depthcast.support.errors import InputError


def export(
    source: Annotated[Path, typer.Argument(metavar="SCENE", help="A scene file from `depthcast fit`.")],
    *,
    splats: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the Gaussians as a 3DGS PLY file.")] = None,
    points: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a coloured PLY point cloud.")] = None,
    nerfstudio: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write predicted colour and depth as a nerfstudio data set.")
    ] = None,
    pad_sh: Annotated[
        bool, typer.Option("--pad-sh", help="Pad --splats to harmonics of degree 3, which some programs insist on.")
    ] = False,
    cameras: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cameras of --nerfstudio. [default: the scene's own]")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="The image size of --nerfstudio.")] = None,
    observed_only: ObservedOnly = False,
    device: Annotated[str, typer.Option(metavar="cpu|cuda", help="Where Gaussians are rendered.")] = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Write a scene in formats that other programs read.

    \b
    Examples:
      depthcast export room.depthcast --splats room.ply --points cloud.ply
      depthcast export room.depthcast --nerfstudio data/ --cameras path.json
    """
    targets = [path.resolve() for path in (splats, points, nerfstudio) if path]
    if not targets or len(set(targets)) < len(targets):
        raise typer.BadParameter("give at least one, each with its own path.", param_hint="the files to write")
    if (cameras or size or observed_only) and not nerfstudio:
        raise typer.BadParameter("they need --nerfstudio.", param_hint="--cameras/--size/--observed-only")
    if pad_sh and not splats:
        raise typer.BadParameter("it needs --splats.", param_hint="--pad-sh")
    pixels = parse_size(size, "--size") if size else None
    if source.is_dir():
        raise InputError(f"{source} is a folder, not a scene file. Make one with `depthcast fit CAPTURE --out SCENE`.")

    from depthcast.export.folder import require_free_file, staged_folder

    for path in filter(None, (splats, points)):
        require_free_file(path, overwrite, source)
    record: dict[str, Any] = {"command": "export", "source": str(source), "observed_only": observed_only}
    with staged_folder(nerfstudio, overwrite, record, source) if nerfstudio else nullcontext() as folder:
        from depthcast.cli.sources import open_scene
        from depthcast.export.dataset import write_predictions
        from depthcast.export.points import write_points, write_splats
        from depthcast.export.queries import file_queries, resized, scene_queries
        from depthcast.scene.scene import gaussians_of, views_of

        scene = open_scene(source, {"device": device}, {})
        if folder:
            queries = resized(file_queries(cameras) if cameras else scene_queries(scene), pixels)
            record |= {"scene": scene.info, "queries": [query.name for query in queries]}
            with progress_bar() as report:
                write_predictions(folder, scene, queries, observed_only, report)
    if nerfstudio:
        print(f"Wrote {counted(len(queries), 'frame')} to {nerfstudio}")
    if splats:
        gaussians = gaussians_of(scene)
        warn(*write_splats(splats, gaussians, pad_sh, overwrite))
        print(f"Wrote {counted(len(gaussians), 'Gaussian')} to {splats}")
    if points:
        print(f"Wrote {counted(write_points(points, views_of(scene), overwrite), 'point')} to {points}")
