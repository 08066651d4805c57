"""The command line: parse, call, print. Commands import the maths only when they run, so help is quick."""

import io
import sys
from typing import Annotated

import typer

from depthcast.cli import check, clean, demo, evaluate, export, fit, gpu, predict, ros, study, track, train, view
from depthcast.cli.parsing import GroupedHelp
from depthcast.support.errors import DepthcastError
from depthcast.support.guard import guarded
from depthcast.support.limits import within_memory
from depthcast.version import __version__

_INTERRUPTED = 130  # Typer's exit code on Ctrl-C

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    demo.demo,
    predict.predict,
    check.check,
    track.track,
    fit.fit,
    clean.clean,
    export.export,
    view.view,
    evaluate.evaluate,
    gpu.check_gpu,
):
    app.command(cls=GroupedHelp)(_command)
app.command(cls=GroupedHelp, context_settings={"ignore_unknown_options": True})(ros.ros)
for _name, _group in (("study", study.app), ("train", train.app)):
    app.add_typer(_group, name=_name)
    for _registered in _group.registered_commands:
        _registered.cls = GroupedHelp


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """From an RGB-D capture to clean depth, meshes, free space and poses, with error bars."""


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 on bad input or a failed check, and 2 on bad usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # as on stderr, a name that the encoding lacks is no error
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with guarded(), within_memory("The command"):
            app(arguments, prog_name="depthcast")
    except DepthcastError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            print("Stopped by Ctrl-C.", file=sys.stderr)
        raise
