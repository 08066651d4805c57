"""Training H-JEPA, and checkpoints."""

import itertools
import os
import signal
import time
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from layouts.nerfstudio import write_nerfstudio

from depthcast import DepthcastError
from depthcast.methods.published.jepa import load_jepa
from depthcast.synthetic.capture import GeneratedCapture
from depthcast.train import jepa_venues

torch = pytest.importorskip("torch")
training = import_module("depthcast.train.jepa")
batches = import_module("depthcast.train.jepa_batches")
checkpoints = import_module("depthcast.train.checkpoints")
loop = import_module("depthcast.train.loop")

TINY = training.JepaSettings(steps=6, batch=2, channels=16, width=8)
QUICK = ("--size", "16x12", "--batch", 1)


def train(venues, monitoring, out, settings, deadline=None, **run):
    """The model's record."""
    lesson = training.JepaTraining(venues, monitoring, settings, deadline=deadline)
    loop.train(lesson, settings.seed, checkpoints.Run(out, **run))
    return load_jepa(out).record


@pytest.fixture(autouse=True)
def one_thread():
    """Tiny tensors gain nothing from threads, which only spin when the machine is busy."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def venues():
    return jepa_venues.generated_venues(range(4), (24, 16))


def test_samples_hold_distinct_frames_of_one_venue():
    lengths = np.array([7, 16, 9, 100, 512])
    samples = jepa_venues.draw_samples(lengths, 4000, np.random.default_rng(0))
    venue = np.searchsorted(np.cumsum(lengths), samples, side="right")
    assert (venue == venue[:, :1]).all() and set(venue[:, 0]) == set(range(5))
    assert (np.diff(np.sort(samples), axis=1) > 0).all()
    assert set(samples[venue == 1]) == set(range(7, 23))


def test_a_pool_generates_the_same_venues(monkeypatch, venues):
    monkeypatch.setenv("DEPTHCAST_THREADS", "2")
    monkeypatch.setattr(jepa_venues, "_VENUES_A_WORKER", 1)
    for pooled, alone in zip(jepa_venues.generated_venues(range(4), (24, 16)), venues, strict=True):
        assert pooled.id == alone.id
        np.testing.assert_array_equal(pooled.depth_m, alone.depth_m)


def test_a_resumed_run_writes_the_same_weights_as_an_unbroken_one(tmp_path, venues):
    train(venues[:3], venues[3:], tmp_path / "whole", TINY)
    calls = itertools.count(1)
    record = train(venues[:3], venues[3:], tmp_path / "parts", TINY, stop=lambda: next(calls) == 2)
    assert record["steps_taken"] == 2
    train(venues[:3], venues[3:], tmp_path / "parts", TINY, resume=True)
    train(venues[:3], venues[3:], tmp_path / "other", replace(TINY, seed=1))
    whole, parts, other = ((tmp_path / f"{name}.checkpoint").read_bytes() for name in ("whole", "parts", "other"))
    assert whole == parts != other

    with pytest.raises(DepthcastError, match="differs in: batch, training_frames"):
        train(venues[:2], [], tmp_path / "parts", replace(TINY, batch=3), resume=True)
    with pytest.raises(DepthcastError, match="is a training checkpoint, not a model"):
        load_jepa(tmp_path / "parts.checkpoint")


def test_training_lowers_the_loss_and_learns_where_it_errs(tmp_path, venues):
    settings = replace(TINY, steps=120, learning_rate=1e-2)
    first = train(venues[:3], venues[3:], tmp_path / "a", settings, stop=lambda: True)
    last = train(venues[:3], venues[3:], tmp_path / "a", settings, resume=True)
    assert last["loss"] < first["loss"] - 0.5
    assert last["monitoring"]["corr"] > max(0.3, first["monitoring"]["corr"])


def test_a_deadline_that_has_passed_leaves_no_learning_rate(tmp_path, venues):
    for name, steps in (("short", 1), ("long", 3)):
        train(venues, [], tmp_path / name, replace(TINY, steps=steps), deadline=time.monotonic())
    short, long = (load_jepa(tmp_path / name) for name in ("short", "long"))
    assert long.record["decayed_by_clock"] and torch.equal(short.network.head.weight, long.network.head.weight)


def test_the_collapse_check_sees_collapse(venues):
    network = load_jepa(Path(__file__).parents[1] / "fixtures" / "jepa_v1.safetensors").network
    store = batches.FrameStore(venues, "cpu")
    assert batches.quality(network, store, 4)["effective_rank"] > 3
    last = network.target_encoder[-1].weight.data
    last[:] = last[:1].clone()
    assert batches.quality(network, store, 4)["effective_rank"] == pytest.approx(1, abs=0.01)
    last.zero_()
    assert batches.quality(network, store, 4)["latent_std_mean"] < 1e-6


def test_a_run_that_diverges_saves_nothing(tmp_path, venues):
    with pytest.raises(DepthcastError, match="not finite"):
        train(venues, [], tmp_path / "model", replace(TINY, learning_rate=1e30))
    assert not list(tmp_path.iterdir())


def test_a_stored_checkpoint_opens():
    model = torch.nn.Linear(2, 1)
    optimiser = torch.optim.AdamW(model.parameters())
    path = Path(__file__).parents[1] / "fixtures" / "checkpoint_v1.safetensors"
    assert checkpoints.load_checkpoint(path, model, optimiser, {"seed": 0}) == 1
    np.testing.assert_allclose(optimiser.state[model.weight]["exp_avg"], [[0.1, 0.2]], rtol=1e-6)


def test_the_command_trains_on_captures_stops_in_time_and_resumes(cli, tmp_path):
    for name, seed, length in (("kitchen", 1, 9), ("hall", 2, 7), ("short", 3, 6)):
        write_nerfstudio(list(GeneratedCapture(seed, length, (32, 24))), tmp_path / name)
    out = tmp_path / "model.safetensors"
    command = ("train", "jepa", tmp_path / "kitchen", "--generated", 1, "--out", out, "--steps", 3, *QUICK)
    monitor = ("--monitor", tmp_path / "hall")

    assert "nothing to resume" in cli(*command, "--resume").err
    assert "6 frames with depth" in cli(*command, tmp_path / "short").err
    assert "both training and monitoring" in cli(*command, "--monitor", tmp_path / "kitchen").err
    assert "Stopped at step 1 of 3" in cli(*command, *monitor, "--minutes", 0).out
    assert "already exists" in cli(*command, *monitor).err
    assert "step 3/3" in cli(*command, *monitor, "--resume").out
    assert load_jepa(out).venues == {"kitchen", "hall", "generated-1000000"}


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_an_interrupt_saves_the_run(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(training.JepaNetwork, "update_target", lambda network: signal.raise_signal(signal.SIGINT))
    result = cli("train", "jepa", "--generated", 1, "--out", tmp_path / "model", *QUICK)
    assert "Stopped at step 1 of 30000" in result.out and (tmp_path / "model.checkpoint").exists()


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (("--size", "big"), 2, "WIDTHxHEIGHT"),
        (("--decay-in-time",), 2, "needs --minutes"),
        (("--resume", "--overwrite", "--device", "cuda"), 2, "excludes --overwrite"),
        (("--generated", 0, *QUICK), 1, "nothing to train on"),
        (("--generated", 100_000, "--size", "4000x4000"), 1, "GB of memory"),
    ],
)
def test_bad_options_are_refused(cli, tmp_path, options, code, message):
    result = cli("train", "jepa", "--out", tmp_path / "model", *options)
    assert result.code == code and message in result.err and not list(tmp_path.iterdir())
