"""depthcast predict."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from depthcast.cli.fit_options import with_fit_options
from depthcast.cli.parsing import (
    Inputs,
    ObservedOnly,
    Overwrite,
    Source,
    checked_indices,
    parse_indices,
    parse_inputs,
    parse_size,
)
from depthcast.cli.reader_options import with_reader_options
from depthcast.cli.terminal import warn
from depthcast.support.limits import MAX_FIT_FRAMES

if TYPE_CHECKING:
    from depthcast.export.run import Query, Run

_INPUTS_A_QUERY = 7


def register(app: typer.Typer) -> None:
    app.command()(predict)


@with_reader_options
@with_fit_options
def predict(
    source: Source,
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets a folder for each query, and run.json.")],
    queries: Annotated[
        str | None, typer.Option(metavar="INDICES", help="Predict at these frames' cameras, such as 14,15 or 0-90:10.")
    ] = None,
    cameras: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Predict at the cameras of a nerfstudio-style JSON file.")
    ] = None,
    inputs: Inputs = None,
    input_count: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_FIT_FRAMES,
            metavar="N",
            help=f"How many frames to choose for each query. [default: {_INPUTS_A_QUERY}]",
        ),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH|color", help="The size to predict at. `color` is the full-size colour camera."),
    ] = None,
    observed_only: ObservedOnly = False,
    no_preview: Annotated[bool, typer.Option("--no-preview", help="Leave out preview.png.")] = False,
    overwrite: Overwrite = False,
    settings: dict[str, Any],
    reader: dict[str, Any],
) -> None:
    """Predict depth at other cameras.

    \b
    Examples:
      depthcast predict scan/ --queries 14,15 --out run/
      depthcast predict scan/ --inputs 0,1,5-9 --queries 14 --size color --out run/
      depthcast predict room.depthcast --cameras path.json --out run/
    """
    if (queries is None) == (cameras is None):
        raise typer.BadParameter("give exactly one of them, to say where to predict.", param_hint="--queries/--cameras")
    input_spans = parse_inputs(inputs, input_count)
    query_spans = [] if queries is None else parse_indices(queries, "--queries")
    pixels = None if size in (None, "color") else parse_size(str(size), "--size")

    from depthcast.export.folder import staged_folder

    record: dict[str, Any] = {"command": "predict", "source": str(source), "cameras": cameras and str(cameras)}
    with staged_folder(out, overwrite, record, source) as folder:
        from depthcast.captures import load
        from depthcast.captures.choose import plan_path
        from depthcast.cli import queries as where
        from depthcast.cli import serving, sources
        from depthcast.export.run import Run

        is_scene = sources.is_scene_file(source)
        if size == "color" and (is_scene or cameras):
            raise typer.BadParameter("`color` needs a capture and --queries. Give WIDTHxHEIGHT.", param_hint="--size")
        run = Run(folder, record, warn, observed_only=observed_only, previews=not no_preview)
        wanted = where.file_queries(cameras) if cameras else []
        if is_scene:
            scene = sources.open_scene(source, settings, reader | {"inputs": inputs, "input_count": input_count})
            if query_spans:
                own = where.scene_queries(scene)
                wanted = [own[index] for index in checked_indices(query_spans, "--queries", len(own), source)]
                run.warn("On a scene, --queries counts the frames that it was fitted to. For others, use --cameras.")
            wanted = where.resized(wanted, pixels)
            serving.serve(run, wanted, [(None, list(range(len(wanted))))], lambda *_: scene)
        else:
            capture = load(source, **reader)
            record["capture"] = {"format": capture.format, "frames": len(capture), "conventions": capture.conventions}
            run.warn(*capture.warnings)
            if query_spans:
                wanted = where.capture_queries(capture, checked_indices(query_spans, "--queries", len(capture), source))
            if input_spans is None:
                barred = [() if query.index is None else (query.index,) for query in wanted]
                plan = plan_path(capture, [query.camera for query in wanted], input_count or _INPUTS_A_QUERY, barred)
            else:
                plan = [(sources.named_inputs(capture, input_spans, source), list(range(len(wanted))))]
                _warn_of_queries_among_inputs(run, wanted, plan[0][0])
            wanted = where.at_color_cameras(capture, wanted) if size == "color" else where.resized(wanted, pixels)
            serving.serve(run, wanted, plan, partial(sources.fit_inputs, capture, settings))
    serving.print_summary(record, out)


def _warn_of_queries_among_inputs(run: "Run", queries: list["Query"], inputs: list[int]) -> None:
    if both := [str(query.index) for query in queries if query.index in inputs]:
        run.warn(
            f"--queries and --inputs share frame {', '.join(both)}. Such a query is predicted from its own depth, "
            "so its score says nothing about new views. Leave it out of --inputs."
        )
