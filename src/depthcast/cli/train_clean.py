"""depthcast train clean."""

from pathlib import Path
from typing import Annotated

from typer import Option

from depthcast.cli import training
from depthcast.support.extras import require


def train_clean(
    out: Annotated[Path, Option(help="The ONNX file to write. Its checkpoint goes beside it.")],
    steps: training.Steps = 16_000,
    batch: Annotated[int, Option(min=1, max=256, help="Crops a step.")] = 8,
    photos: Annotated[int, Option(min=1, max=2000, help="Generated for each 1,000 steps; 3.4 MB each.")] = 144,
    learning_rate: Annotated[float, Option(min=0, max=1, help="The peak learning rate.")] = 0.003,
    seed: training.Seed = 0,
    minutes: training.Minutes = None,
    resume: training.Resume = False,
    overwrite: training.Restart = False,
) -> None:
    """Train the network of `depthcast clean` on generated photos, on the CPU. Ctrl-C saves and stops."""
    run = training.checked_run(out, ".onnx", minutes, resume, overwrite)
    require("onnx", "torch", "Training")

    from depthcast.train.clean import CleanSettings, CleanTraining

    settings = CleanSettings(steps, batch, photos, learning_rate, seed)
    training.carry_out(lambda: CleanTraining(settings), seed, run, "DEPTHCAST_CLEAN")
