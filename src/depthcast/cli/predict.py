"""depthcast predict."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.fit_options import with_fit_options
from depthcast.cli.parsing import (
    Inputs,
    ObservedOnly,
    Overwrite,
    Source,
    checked_indices,
    indices_text,
    parse_indices,
    parse_inputs,
    parse_output_size,
)
from depthcast.cli.reader_options import open_capture, with_reader_options
from depthcast.cli.terminal import counted, print_table, progress_bar, warn

_INPUTS_A_QUERY = 7
_MAX_TABLE_ROWS = 20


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
    spans = [] if queries is None else parse_indices(queries, "--queries")
    pixels = parse_output_size(size, cameras)

    from depthcast.export.folder import staged_folder

    record: dict[str, Any] = {"command": "predict", "source": str(source), "cameras": cameras and str(cameras)}
    with staged_folder(out, overwrite, record, source) as folder:
        from depthcast.cli.sources import is_scene_file, named_inputs, open_scene
        from depthcast.export.queries import capture_queries, file_queries, resized, scene_queries
        from depthcast.export.run import Run

        wanted = file_queries(cameras) if cameras else []
        capture = None if is_scene_file(source) else open_capture(source, reader)
        with progress_bar() as report:
            new_run = partial(Run, folder, record, warn, report, observed_only=observed_only, previews=not no_preview)
            if capture is None:
                scene = open_scene(source, settings, reader | {"inputs": inputs, "input_count": input_count})
                own = scene_queries(scene, size == "color")
                wanted = wanted or [own[index] for index in checked_indices(spans, "--queries", len(own), source)]
                new_run(resized(wanted, pixels)).from_scene(scene)
            else:
                indices = checked_indices(spans, "--queries", len(capture), source) if spans else []
                wanted = wanted or capture_queries(capture, indices, size == "color")
                to_fit = named_inputs(capture, input_spans) if input_spans else input_count or _INPUTS_A_QUERY
                new_run(resized(wanted, pixels)).from_capture(capture, settings, to_fit)
    print_summary(record, out)


def print_summary(record: dict[str, Any], out: Path) -> None:
    queries = record["queries"]
    rows = [["query", "observed", "AbsRel", "in 90% interval", "inputs"]]
    for entry in queries[:_MAX_TABLE_ROWS]:
        score = entry["score"] or {}
        absrel, coverage = score.get("absrel"), score.get("interval_coverage")
        figures = ["" if absrel is None else f"{absrel:.4f}", "" if coverage is None else f"{coverage:.1%}"]
        inputs = indices_text(record["fits"][entry["fit"]]["inputs"] or [])
        rows.append([entry["folder"], f"{entry['observed_share']:.1%}", *figures, inputs])
    print_table(rows)
    if len(queries) > _MAX_TABLE_ROWS:
        print(f"... and {len(queries) - _MAX_TABLE_ROWS:,} more in run.json")
    if score := record["score"]:
        kinds = " and ".join(sorted({entry["truth"] for entry in queries if entry["score"]}))
        scored = counted(score["queries"], "query", "queries")
        print(f"Mean AbsRel {score['absrel']:.4f} over {scored}, against {kinds} depth.")
    print(f"Wrote {counted(len(queries), 'query', 'queries')} and run.json to {out}")
