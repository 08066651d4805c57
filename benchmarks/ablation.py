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
from depthcast.methods.auto.candidates import candidates_at
from depthcast.methods.auto.features import Features
from depthcast.methods.auto.outputs import outputs_of
from depthcast.methods.auto.sources import working_sources
from depthcast.scene.scene import state_of


def stages(state, sources, camera):
    features = Features(candidates_at(sources, state.pictures.noises, camera))
    outputs, base_m = outputs_of(state.model(features), features), 1 / features.at.base
    return {
        "Surfels, and the consensus of the views": base_m * np.exp(features["harmonic"]),
        "Slopes and planes in holes": base_m,
        "The network": base_m * np.exp(outputs[0].reshape(base_m.shape)),
        "Calibration on the capture": base_m * np.exp(state.calibration.change(outputs).reshape(base_m.shape)),
        "Sharp edges: `auto`": state.predict(camera).depth,
    }


def scores(path):
    capture, errors = dc.load(path), defaultdict(list)
    for episode in json.loads((path / "episodes.json").read_text())["episodes"]:
        inputs = [capture[index] for index in episode["inputs"]]
        plain, state = dc.fit(inputs, method="reproject"), state_of(dc.fit(inputs))
        sources = working_sources(tuple(state.pictures.views))
        for query in (capture[index] for index in episode["ahead"] + episode["between"]):
            valid = query.depth > 0
            depths_m = {"`reproject`": plain.predict(query.camera).depth} | stages(state, sources, query.camera)
            for name, depth_m in depths_m.items():
                errors[name].append(np.abs(depth_m[valid] / query.depth[valid] - 1).mean())
    return {name: np.mean(values) for name, values in errors.items()}


if __name__ == "__main__":
    paths = [Path(name) for name in sys.argv[1:]] or sys.exit(__doc__)
    table = [scores(path) for path in paths]
    print("| Added |", " | ".join(path.name for path in paths), "| mean |\n" + "|---" * (len(paths) + 2) + "|")
    for stage in table[0]:
        row = [column[stage] for column in table]
        print(f"| {stage} |", " | ".join(f"{value:.4f}" for value in (*row, np.mean(row))), "|")
