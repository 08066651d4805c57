"""Has H-JEPA collapsed, and does log P follow its error on venues that it has never seen?

    python benchmarks/jepa_quality.py [CAPTURE ...] [--model FILE] [--device cuda] [--json FILE]

Exits with 1 if the latents have collapsed, or corr(log e, log P) is under 0.6, on the generated venues.
"""

import argparse
import sys
from pathlib import Path

import depthcast as dc
from depthcast.methods.published.jepa import load_jepa
from depthcast.support.atomic import write_json
from depthcast.train.jepa_batches import FrameStore, quality
from depthcast.train.jepa_venues import captured_venue, generated_venues

FIRST_SEED = 900_000  # below the seeds that training uses
SIZE = (160, 128)
LEAST = {"corr": 0.6, "latent_std_min": 0.5, "effective_rank": 4}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("captures", nargs="*", type=Path)
    parser.add_argument("--model", type=Path, help="default: the shipped model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--venues", type=int, default=40, help="how many rooms to generate")
    parser.add_argument("--samples", type=int, default=4, help="a generated room; a capture gets 4 times as many")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()

    jepa = load_jepa(options.model, options.device)
    rooms = generated_venues(range(FIRST_SEED, FIRST_SEED + options.venues), SIZE)
    captured = [captured_venue(dc.load(path), SIZE) for path in options.captures]
    if seen := jepa.venues & {name for venue in rooms + captured for name in (venue.id, venue.scan)}:
        sys.exit(f"The model was trained or monitored on {', '.join(sorted(seen))}. Score it on other venues.")

    groups = {"generated": (rooms, options.samples)} | {
        venue.scan: ([venue], 4 * options.samples) for venue in captured
    }
    if len(captured) > 1:
        groups["all captures"] = (captured, 4 * options.samples)
    scores = {
        name: quality(jepa.network, FrameStore(venues, options.device), samples * len(venues))
        for name, (venues, samples) in groups.items()
    }

    print(f"SHA-256 {jepa.sha256}, {jepa.record['steps_taken']} steps\n")
    print("| venues |", " | ".join(scores["generated"]), "|\n" + "|---" * (1 + len(scores["generated"])) + "|")
    for name, row in scores.items():
        print(f"| {name} |", " | ".join("none" if value is None else f"{value:.3f}" for value in row.values()), "|")
    if options.json:
        write_json(options.json, {"sha256": jepa.sha256, "scores": scores})
    missed = [name for name, least in LEAST.items() if (scores["generated"][name] or 0) < least]
    for name in missed:
        print(f"FAILED: {name} is under {LEAST[name]} on generated venues.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
