"""What each part of `auto` buys: mean AbsRel as the parts are added one by one.

    python benchmarks/ablation.py CAPTURE ...

Each capture needs an episodes.json, as docs/evaluate.md describes. Prints a Markdown table.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import depthcast as dc
from depthcast.geometry.fill import harmonic_fill
from depthcast.geometry.view import view_of
from depthcast.models.auto import load_auto_model
from depthcast.readout import consensus
from depthcast.readout.auto import AutoReadout
from depthcast.readout.consensus import Weighting, Witnesses
from depthcast.readout.exact import reproject
from depthcast.readout.guesses import GUESSES, guess, typical_depths_m
from depthcast.readout.opinion import opinion_of
from depthcast.readout.surfels import surfels_of

UNWEIGHTED = {"range_power": 0, "distance_power": 0}


def stages(readout, sources, camera):
    def voted(weighting):
        agreed = Witnesses(sources, camera, typical_depths_m(sources)[1], weighting).consensus()[0][consensus.AGREED]
        return 1 / harmonic_fill(agreed, agreed > 0, 1e-3)

    guesses = guess(sources, camera)
    opinion = opinion_of(readout.model(guesses.cues), guesses)
    return {
        "`reproject`": reproject(readout.views, camera).depth_m,
        "Surfels, and a vote among the views": voted(Weighting(contradiction=0, **UNWEIGHTED)),
        "Free-space checks": voted(Weighting(**UNWEIGHTED)),
        "Weights by range and camera distance": guesses.base_m * np.exp(guesses.cues[GUESSES.index("harmonic")]),
        "Slopes and planes in holes": guesses.base_m,
        "The network": guesses.base_m * np.exp(opinion[0]),
        "Calibration on the capture": guesses.base_m * np.exp(readout.calibration.change(opinion)),
        "Sharp edges: `auto`": readout.predict(camera).depth,
    }


def scores(path):
    capture, errors = dc.load(path), defaultdict(list)
    for episode in json.loads((path / "episodes.json").read_text())["episodes"]:
        views = [view_of(capture[index]) for index in episode["inputs"]]
        readout, sources = AutoReadout(load_auto_model(), views), [surfels_of(view) for view in views]
        readout.calibrate()
        for query in (capture[index] for index in episode["ahead"] + episode["between"]):
            valid = query.depth > 0
            for name, depth_m in stages(readout, sources, query.camera).items():
                errors[name].append(np.abs(depth_m[valid] / query.depth[valid] - 1).mean())
    return {name: np.mean(values) for name, values in errors.items()}


if __name__ == "__main__":
    paths = [Path(name) for name in sys.argv[1:]] or sys.exit(__doc__)
    table = [scores(path) for path in paths]
    print("| Added |", " | ".join(path.name for path in paths), "| mean |\n" + "|---" * (len(paths) + 2) + "|")
    for stage in table[0]:
        row = [column[stage] for column in table]
        print(f"| {stage} |", " | ".join(f"{value:.4f}" for value in (*row, np.mean(row))), "|")
