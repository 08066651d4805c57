"""depthcast train clean."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from depthcast.cli import training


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
    deadline = float("inf") if minutes is None else time.monotonic() + 60 * minutes
    training.check_resume_flags(resume, overwrite)

    from depthcast.support.extras import require

    for package in ("torch", "onnx"):
        require(package, "torch", "Training")
    from depthcast.train import clean

    training.check_output(out, resume, overwrite)
    with training.stop_requests() as interrupted:
        taken = clean.train_clean(
            clean.CleanSettings(steps, batch, photos, learning_rate, seed),
            out,
            resume=resume,
            stop=lambda: interrupted.is_set() or time.monotonic() > deadline,
            report=lambda line: print(line, flush=True),
        )
    training.say_written(out, "DEPTHCAST_CLEAN", taken, steps)
