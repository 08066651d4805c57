"""How long a large KFUSE study takes to fit and analyse from sealed predictions, and in how much memory.

    python benchmarks/study_scale.py [--venues 400] [--json FILE]

Building the study is not timed. Its captures are real files and its seals are real seals at 128×160, but the
predictions in them are noise around the truth: no TTT runs. The timed part is the whole `depthcast study run`
command in a new process: checking every seal, reading truth from the captures, fitting all seven tables, scoring
eleven arms twice, the bootstraps, and the report. It needs the torch extra, and 1 GB of disk for 400 venues.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# A child's peak memory counts its parent's, so this process imports nothing heavy and builds in a child too.
SOURCE = """version = 1
name = "scale"
ledger = "ledger.jsonl"
[[sources]]
name = "scans"
captures = "scans"
strides = [1]
"""


def write_captures(folder: Path, venues: int) -> None:
    """One room's images, linked into every venue, in nerfstudio's layout."""
    import numpy as np
    from PIL import Image

    from depthcast.synthetic.capture import GeneratedCapture

    room, frames = GeneratedCapture(1, 16, sensor="lidar"), []
    (folder / "images").mkdir(parents=True)
    for index, frame in enumerate(room):
        Image.fromarray(frame.color).save(folder / f"images/color{index:02d}.png")
        Image.fromarray(np.rint(1000 * frame.depth).astype(np.uint16)).save(folder / f"images/depth{index:02d}.png")
        pose = frame.camera.world_from_camera @ np.diag([1, -1, -1, 1])
        files = {"file_path": f"color{index:02d}.png", "depth_file_path": f"depth{index:02d}.png"}
        frames.append(files | {"transform_matrix": pose.tolist()})
    listing = json.dumps({"w": 256, "h": 192, "fl_x": 210, "fl_y": 210, "cx": 128, "cy": 96, "frames": frames})
    for venue in range(venues):
        (scan := folder / "scans" / f"v{venue:04d}").mkdir(parents=True)
        (scan / "transforms.json").write_text(listing)
        for image in (folder / "images").iterdir():
            os.link(image, scan / image.name)


def build(folder: Path, venues: int) -> None:
    from importlib.resources import files

    import numpy as np

    import depthcast
    from depthcast.geometry.crop import published_frame
    from depthcast.scoring import statistics
    from depthcast.study import cohorts as planning
    from depthcast.study import seals
    from depthcast.study.locking import lock
    from depthcast.study.producers import packed
    from depthcast.study.tasks import Outcome, Product

    write_captures(folder, venues)
    # The lock would refuse copies of one room, and a small --venues.
    planning.marks_of, statistics.LEAST_VENUES = lambda *_: (), 1
    counts = {"fit": venues // 2, "confirm-1": venues // 3}
    counts["confirm-2"] = venues - sum(counts.values())
    cohorts = "".join(
        f'[[cohorts]]\nname = "{name}"\nrole = "{re.sub("-.", "", name)}"\nsource = "scans"\ncount = {count}\n'
        for name, count in counts.items()
    )
    design = (files("depthcast.study") / "protocols/kfuse-design.toml").read_text("utf-8")
    (folder / "protocol.toml").write_text(SOURCE + cohorts + design, "utf-8")
    study, rng = lock(folder), np.random.default_rng(0)
    truths_m = [published_frame(frame).depth for frame in depthcast.load(folder / "scans/v0000")[14:16]]

    def state(truth_m: np.ndarray) -> dict[str, np.ndarray]:
        layers = {name: truth_m * np.exp(rng.normal(0, 0.1, truth_m.shape)) for name in ("R7", "OFF", "SHORT", "FULL")}
        return layers | {"alpha": rng.uniform(0.45, 1, truth_m.shape), "NEAR7": rng.random(truth_m.shape) < 0.8}

    for cohort in study.scored:
        for task in seals.tasks_of(study, cohort):
            log_p = [{"log_p": rng.normal(-1, 1, truth_m.shape)} for truth_m in truths_m]
            products = {"state": Product(packed(list(map(state, truths_m)))), "jepa": Product(packed(log_p))}
            seals.seal_outcome(task, Outcome(products))
        seals.seal_cohort(study, cohort, {})


def measure(folder: Path) -> dict[str, float]:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "depthcast", "study", "run", folder], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    wall_s = time.perf_counter() - start
    if status:
        sys.exit("The study failed.")
    cohorts = json.loads((folder / "results/analysis.json").read_text())["cohorts"].values()
    return {
        "venues": sum(len(cohort["venues"]) for cohort in cohorts),
        "queries": sum(cohort["queries"] for cohort in cohorts),
        "wall_s": round(wall_s, 1),
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_memory_mb": round(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--venues", type=int, default=400, help="at least 4")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--build", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.build:
        return build(arguments.build, arguments.venues)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DEPTHCAST_LEDGER"] = str(Path(folder) / "ledger.jsonl")
        subprocess.run([sys.executable, __file__, "--venues", str(arguments.venues), "--build", folder], check=True)
        figures = measure(Path(folder))
    text = json.dumps(figures | {"machine": platform.machine()}, indent=1)
    print(text)
    if arguments.json:
        arguments.json.write_text(text + "\n")


if __name__ == "__main__":
    main()
