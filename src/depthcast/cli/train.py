"""depthcast train."""

import typer

from depthcast.cli import train_auto, train_clean, train_jepa

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Train a model. Needs the torch extra.")
train_auto.register(app)
train_jepa.register(app)
app.command("clean")(train_clean.train_clean)
