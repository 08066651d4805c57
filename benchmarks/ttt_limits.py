"""How far one TTT step on one thread is from this machine's limits, in arithmetic and in memory traffic.

    python benchmarks/ttt_limits.py [CAPTURE]

It trains on frames 0, 1, 2, 5, 8, 10 and 13 of the capture, or of a generated room at 256×192. The limits are measured
in the same run. The work is what the method needs: it leaves out idle lanes, sorting, and moving values between lanes.
"""

import argparse
import os
import time

import numba
import numpy as np

import depthcast as dc
from depthcast.geometry.view import view_of
from depthcast.splat.cpu import records as rec
from depthcast.splat.cpu.engine import CpuOptimiser
from depthcast.splat.layout import objective_of
from depthcast.splat.lift import lift
from depthcast.support.vector import LANES, load, store
from depthcast.synthetic.capture import GeneratedCapture

INPUTS = (0, 1, 2, 5, 8, 10, 13)
# Operations, counted from the source and rounded. A multiply-add is one.
A_FRAGMENT = 28  # a pixel that a splat reaches: alpha 5, transmittance 5, sums 4; backwards 11, moments 3
A_PROJECTION, A_PROJECTION_GRADIENT, AN_UPDATE = 130, 190, 280  # a Gaussian in a view; a record; a Gaussian


@numba.njit
def multiply_add(values, turns):
    """Twelve independent chains, which is enough to fill every pipe."""
    x = load(values, 0)
    a, b, c, d, e, f = x, x + x, x * x, x - x, -x, abs(x) + x * x
    g, h, i, j, k, m = a + c, b + c, c + c, e + c, f + c, f + f
    for _ in range(turns):
        a, b, c, d, e, f = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x, f * x + x
        g, h, i, j, k, m = g * x + x, h * x + x, i * x + x, j * x + x, k * x + x, m * x + x
    store(values, LANES, a + b + c + d + e + f + g + h + i + j + k + m)


def least_seconds(work, repeats=5):
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return min(seconds)


def limits():
    """Operations a second, and bytes a second read from or written to memory."""
    values, turns, stream = np.full(2 * LANES, 0.5, np.float32), 10**7, np.ones(2**26, np.float32)
    operations = 12 * LANES * turns / least_seconds(lambda: multiply_add(values, turns))
    return operations, 2 * stream.nbytes / least_seconds(lambda: np.negative(stream, out=stream))


def records_and_fragments(optimiser):
    """Of all views. Fragments are counted in a sample of the records."""
    records = fragments = 0
    y, x = np.indices((rec.TILE_HEIGHT, rec.TILE_WIDTH), np.float32)
    for views in optimiser._views:
        pool = optimiser._project(views)
        runs = zip(pool.starts[..., :-2].ravel(), pool.starts[..., 1:-1].ravel() - 1, strict=True)
        numbers = np.concatenate([np.arange(*run) for run in runs])
        sample = pool.floats.reshape(-1, rec.RECORD)[np.random.default_rng(0).choice(numbers, 2000)]
        u, v, xx, xy, yy, log2_opacity = sample[:, : rec.CORNER].T[..., None, None]
        power = log2_opacity + xx * (x - u) ** 2 + xy * (x - u) * (y - v) + yy * (y - v) ** 2
        records += len(numbers)
        fragments += len(numbers) * (power >= -np.log2(255)).sum() / len(sample)
    return records, fragments


def bytes_of_a_step(optimiser, records):
    """If nothing stays in cache between passes. A write costs a read too."""
    shapes, gradients, parameters = optimiser._shapes.nbytes, optimiser._gradients.nbytes, optimiser._parameters.nbytes
    pool = records * rec.RECORD * 4 * (2 + 2 + 1)  # binning writes it, a tile overwrites it, and gathering reads it
    passes = sum(2 * (parameters + shapes + gradients) + views.planes.nbytes for views in optimiser._views)
    return pool + passes + 2 * (3 * parameters + shapes + gradients) + optimiser._quats.nbytes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("capture", nargs="?")
    path = parser.parse_args().capture
    os.environ["DEPTHCAST_THREADS"] = "1"
    capture = dc.load(path) if path else GeneratedCapture(3, 17, layout="room", sensor="lidar", pace=1)
    views = [view_of(capture[index]) for index in INPUTS]
    gaussians = lift(views)
    optimiser = CpuOptimiser(gaussians, objective_of(views))
    optimiser.run(10)
    step_s, (operations_a_second, bytes_a_second) = least_seconds(lambda: optimiser.run(1)), limits()
    records, fragments = records_and_fragments(optimiser)
    operations = A_FRAGMENT * fragments + A_PROJECTION_GRADIENT * records
    operations += (A_PROJECTION * len(views) + AN_UPDATE) * len(gaussians)
    print(
        f"{len(gaussians):,} Gaussians, {records:,} records, {fragments:,.0f} fragments: {1000 * step_s:.0f} ms a step"
    )
    for name, unit, work, limit in (
        ("arithmetic", "G operations", operations, operations_a_second),
        ("memory", "GB", bytes_of_a_step(optimiser, records), bytes_a_second),
    ):
        print(
            f"{name}: {work / 1e9:.2f} {unit} at {limit / 1e9:.0f} a second would take {1000 * work / limit:.0f} ms, "
            f"so a step is {step_s * limit / work:.1f} times the limit"
        )


if __name__ == "__main__":
    main()
