"""depthcast export."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from depthcast.cli.parsing import ObservedOnly, Overwrite, parse_size
from depthcast.cli.terminal import counted, progress_bar, warn
from depthcast.support.errors import InputError

if TYPE_CHECKING:
    from depthcast.export.run import Query
    from depthcast.geometry.frame import Frame
    from depthcast.scene.scene import Scene


def register(app: typer.Typer) -> None:
    app.command()(export)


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
        raise typer.BadParameter(
            "give at least one, each with its own path.", param_hint="--splats/--points/--nerfstudio"
        )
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
        from depthcast.cli.queries import file_queries, resized, scene_queries
        from depthcast.cli.sources import open_scene
        from depthcast.export.points import write_points
        from depthcast.scene.scene import views_of

        scene = open_scene(source, {"device": device}, {})
        if folder:
            queries = resized(file_queries(cameras) if cameras else scene_queries(scene), pixels)
            record |= {"scene": scene.info, "queries": [query.name for query in queries]}
            _write_predictions(folder, scene, queries, observed_only)
    if nerfstudio:
        print(f"Wrote {counted(len(queries), 'frame')} to {nerfstudio}")
    if splats:
        _write_splats(splats, scene, pad_sh, overwrite)
    if points:
        print(f"Wrote {counted(write_points(points, views_of(scene), overwrite), 'point')} to {points}")


def _write_predictions(folder: Path, scene: "Scene", queries: list["Query"], observed_only: bool) -> None:
    from depthcast.export.dataset import predicted_frame, write_dataset
    from depthcast.export.points import write_points
    from depthcast.scene.scene import views_of

    def frames() -> Iterator["Frame"]:
        with progress_bar() as report:
            for position, query in enumerate(queries):
                report(f"Predicting {position + 1} of {len(queries)}", position / len(queries))
                yield predicted_frame(scene, query.camera, observed_only)

    write_points(folder / "points.ply", views_of(scene))
    write_dataset(folder, frames(), ply_file_path="points.ply")


def _write_splats(path: Path, scene: "Scene", pad_sh: bool, overwrite: bool) -> None:
    from dataclasses import replace

    import numpy as np

    from depthcast.scene.scene import gaussians_of
    from depthcast.splat.ply import local_origin_m, write_ply

    gaussians = gaussians_of(scene)
    if pad_sh:
        gaussians = replace(gaussians, sh=np.pad(gaussians.sh, ((0, 0), (0, 16 - gaussians.sh.shape[1]), (0, 0))))
    write_ply(path, gaussians, overwrite)
    if (origin_m := local_origin_m(gaussians.means_m)).any():
        warn(
            f"The scene is too far from the origin for the PLY file's 32-bit positions, so {path} is centred on "
            f"{tuple(origin_m.tolist())} m. depthcast adds that back when it reads the file; other programs do not."
        )
    print(f"Wrote {counted(len(gaussians), 'Gaussian')} to {path}")
