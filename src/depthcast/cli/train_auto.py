"""depthcast train auto."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from depthcast.cli import training
from depthcast.cli.reader_options import with_reader_options
from depthcast.support.extras import require


def register(app: typer.Typer) -> None:
    app.command("auto")(with_reader_options(train_auto))


def train_auto(
    out: Annotated[Path, Option(help="The ONNX file to write. Its checkpoint goes beside it.")],
    captures: training.Captures = None,
    generated: Annotated[int, training.of_samples(min=0, max=100_000, help="Generated rooms to train on.")] = 200,
    episodes: Annotated[int, training.of_samples(min=1, max=10_000, help="Episodes drawn from each capture.")] = 20,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Start from the model now in use.")] = False,
    error_bars_only: Annotated[
        bool, Option("--error-bars-only", help="Fine-tune how the error bars follow the sensor, and leave depth alone.")
    ] = False,
    steps: training.Steps = 2000,
    batch: Annotated[int, Option(min=1, max=256, help="Samples a step.")] = 4,
    learning_rate: Annotated[float, Option(min=0, max=1, help="The peak learning rate.")] = 5e-4,
    size: training.Size = "256x192",
    crop: Annotated[
        int | None, training.of_samples(min=32, help="Train on squares of this side, a multiple of 32.")
    ] = None,
    width: Annotated[int, Option(min=4, max=128, help="The network's channels; --fine-tune keeps its own.")] = 16,
    seed: training.Seed = 0,
    device: training.Device = "cpu",
    minutes: training.Minutes = None,
    resume: training.Resume = False,
    overwrite: training.Restart = False,
    *,
    reader: dict[str, Any],
) -> None:
    """Train the network of the method auto on generated rooms, captures, or both. Ctrl-C saves and stops."""
    frame_size = training.training_size(size, 32)
    if any(side % 32 for side in frame_size):
        raise typer.BadParameter("Give WIDTHxHEIGHT in multiples of 32, as in 256x192.", param_hint="--size")
    if crop and crop % 32:
        raise typer.BadParameter("Give a multiple of 32.", param_hint="--crop")
    if not generated and not captures:
        raise typer.BadParameter("With no capture named, it must be at least 1.", param_hint="--generated")
    run = training.checked_run(out, ".onnx", minutes, resume, overwrite, device)
    require("onnx", "torch", "Training")

    from depthcast.methods.auto.model import AutoModel
    from depthcast.train.auto import AutoSettings, AutoTraining

    start = AutoModel.load() if fine_tune or error_bars_only else None
    width = start.record["width"] if start else width
    settings = AutoSettings(
        generated, episodes, steps, batch, seed, frame_size, learning_rate, width, crop, error_bars_only
    )
    training.carry_out(
        lambda: AutoTraining(captures or [], reader, settings, start, device, run), seed, run, "DEPTHCAST_AUTO"
    )
