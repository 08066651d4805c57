"""depthcast train."""

import typer

from depthcast.cli import train_auto, train_jepa


def register(app: typer.Typer) -> None:
    train = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Train a model. Needs the torch extra.")
    train_auto.register(train)
    train_jepa.register(train)
    app.add_typer(train, name="train")
