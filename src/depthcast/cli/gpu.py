"""depthcast check-gpu"""

from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.parsing import Overwrite, claim_output


def check_gpu(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The report to write.")] = Path("gpu-report.json"),
    runs: Annotated[int, typer.Option(metavar="N", min=1, max=100, help="How many runs each timing takes.")] = 5,
    overwrite: Overwrite = False,
) -> None:
    """Check an NVIDIA GPU against the CPU, time it, and write a report.

    It times gsplat too, if that is installed. It needs no data and no network.
    """
    claim_output(out, "--out", [".json"], overwrite)

    from depthcast.evaluation import gpu

    report = gpu.check_gpu(out, runs, _show)
    if "gsplat, lifted" not in report["trials"]:
        print("gsplat is not installed, so it was not timed.")
    device = "Numba's simulator, which is no GPU," if report["simulated"] else "The GPU"
    print(f"{device} {report['verdict']}. The report is {out}. It holds none of your data: please send it to us.")
    if report["verdict"] != "passed":
        raise typer.Exit(1)


def _show(name: str, figures: dict[str, Any]) -> None:
    parts = [{True: "passed", False: "FAILED"}[figures["passed"]]] if "passed" in figures else []
    parts += figures.get("error", [])[-1:]
    parts += [f"{key} {float(value):.3g}" for key, value in figures.items() if key not in ("passed", "error")]
    print(f"{name}: {', '.join(parts)}", flush=True)
