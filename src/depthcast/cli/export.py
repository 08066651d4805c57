"""depthcast export."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from depthcast.cli.fit_options import SceneInputCount, with_fit_options
from depthcast.cli.parsing import Flag, Inputs, ObservedOnly, Overwrite, Source, flag_group, flag_of, parse_output_size
from depthcast.cli.reader_options import with_reader_options
from depthcast.cli.terminal import counted, progress_bar, warn

_MAP_FLAGS: dict[str, Flag] = {
    "heights": (str, "LOW,HIGH", "The band of --occupancy, as coordinates along up.  [default: just above the floor]"),
    "up": (Literal["x", "y", "z", "-x", "-y", "-z"], None, "Which way is up, for --occupancy.  [default: found]"),
    "cell": (float, "METRES", "The side of a cell of --occupancy.  [default: 0.05]"),
}
_MAP_ARGUMENTS = {"heights": "heights_m", "up": "up", "cell": "cell_m"}


def _parse_heights(text: str, flag: str) -> tuple[float, float]:
    try:
        low_m, high_m = map(float, text.split(","))
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a band. Write LOW,HIGH, as in 0.2,1.5.", param_hint=flag) from None
    return low_m, high_m


@with_reader_options
@with_fit_options
@flag_group("plan", _MAP_FLAGS, heights=_parse_heights)
def export(
    source: Source,
    *,
    mesh: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a coloured mesh, as .ply or .glb.")] = None,
    splats: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the Gaussians as a 3DGS PLY file.")] = None,
    points: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a coloured PLY point cloud.")] = None,
    nerfstudio: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the photos and predicted depth as a nerfstudio data set.")
    ] = None,
    occupancy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write free space as a ROS map: FILE.yaml, and FILE.pgm.")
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
    plan: dict[str, Any],
    settings: dict[str, Any],
    reader: dict[str, Any],
) -> None:
    """Write a capture or a scene in formats that other programs read.

    \b
    Examples:
      depthcast export scan/ --mesh room.glb
      depthcast export room.depthcast --splats room.ply --points cloud.ply
      depthcast export room.depthcast --nerfstudio data/ --cameras path.json
    """
    files = [path for path in (mesh, splats, points) if path]
    targets = [path.resolve() for path in (*files, occupancy, nerfstudio) if path]
    if not targets or len(set(targets)) < len(targets):
        raise typer.BadParameter("give at least one, each with its own path.", param_hint="the files to write")
    _require(nerfstudio, "--nerfstudio", {"--cameras": cameras, "--size": size, "--observed-only": observed_only})
    _require(occupancy, "--occupancy", {flag_of(name): True for name in plan})
    _require(splats, "--splats", {"--pad-sh": pad_sh})
    if mesh and mesh.suffix.lower() not in (".ply", ".glb"):
        raise typer.BadParameter("its name must end in .ply or .glb.", param_hint="--mesh")
    pixels = parse_output_size(size, cameras)

    from depthcast.export.folder import require_free_file, staged_folder

    if occupancy:
        from depthcast.export.occupancy import occupancy_files, write_occupancy_map

        files += occupancy_files(occupancy)
    for path in files:
        require_free_file(path, overwrite, source)
    record: dict[str, Any] = {"command": "export", "source": str(source), "observed_only": observed_only}
    with staged_folder(nerfstudio, overwrite, record, source) if nerfstudio else nullcontext() as folder:
        from depthcast.cli.sources import scene_of
        from depthcast.export import predicted_dataset as data_set
        from depthcast.export.mesh import write_mesh
        from depthcast.export.points import measured_points, write_points, write_splats
        from depthcast.export.queries import file_queries
        from depthcast.mapping.upright import named, up_of
        from depthcast.scene.scene import gaussians_of, views_of

        pictures = data_set.pictures_at(file_queries(cameras)) if cameras else []
        fitted = scene_of(source, inputs, input_count, settings, reader)
        scene, capture = fitted.scene, fitted.capture
        if folder:
            if capture and not cameras:
                indices = fitted.inputs if inputs or input_count else range(len(capture))
                pictures = data_set.pictures_of_capture(capture, indices)
            pictures = pictures or data_set.pictures_of_scene(scene)
            with progress_bar() as report:
                grid: Any = "color" if size == "color" else pixels
                names = data_set.write_predicted_dataset(folder, scene, pictures, grid, observed_only, report)
            record |= {"scene": scene.info, "queries": names}
    if nerfstudio:
        if capture and not cameras and 0 < capture.has_color.sum() < len(capture):
            warn("Frames with no photo are left out of the data set.")
        print(f"Wrote {counted(len(pictures), 'frame')} to {nerfstudio}")
    if mesh:
        write_mesh(mesh, surface := scene.mesh(), overwrite)
        print(f"Wrote {counted(len(surface.faces), 'face')} to {mesh}")
    if splats:
        gaussians = gaussians_of(scene)
        warn(*write_splats(splats, gaussians, pad_sh, overwrite))
        print(f"Wrote {counted(len(gaussians), 'Gaussian')} to {splats}")
    if points:
        points_m, colors = measured_points(views_of(scene))
        write_points(points, points_m, colors, overwrite)
        print(f"Wrote {counted(len(points_m), 'point')} to {points}")
    if mesh or splats or points:
        print(f"Up seems to be {named(up_of(views_of(scene)))}. Programs differ on that: see docs/export.md.")
    if occupancy:
        arguments = {_MAP_ARGUMENTS[name]: value for name, value in plan.items()}
        print(write_occupancy_map(scene, occupancy, overwrite=overwrite, **arguments))


def _require(output: Path | None, name: str, flags: dict[str, Any]) -> None:
    for flag, value in flags.items():
        if value and not output:
            raise typer.BadParameter(f"it needs {name}.", param_hint=flag)
