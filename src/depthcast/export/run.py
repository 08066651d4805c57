"""What `predict` and `demo` write: a folder for each query, and the record of the run."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from depthcast.export.comparison import compare
from depthcast.export.images import INTERVAL_LEVEL, MAX_PNG_MM, write_prediction
from depthcast.export.preview import preview
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.scene.scene import Scene, views_of
from depthcast.support.costs import peak_memory_mb, timed


@dataclass(frozen=True, eq=False)
class Query:
    name: str
    camera: Camera
    index: int | None = None  # among the source's frames
    truth: Callable[[], tuple[str, Frame]] | None = None  # its kind and its frame, read once the prediction is made


class Run:
    """Writes each prediction at once, and keeps only its entry in `record`."""

    def __init__(
        self,
        folder: Path,
        record: dict[str, Any],
        on_warning: Callable[[str], None],
        *,
        observed_only: bool = False,
        previews: bool = True,
    ) -> None:
        self._folder, self._on_warning = folder, on_warning
        self._observed_only, self._previews = observed_only, previews
        self.record = record
        record.update(observed_only=observed_only, interval_level=INTERVAL_LEVEL, settings=None, score=None)
        record.update(costs={}, warnings=[], fits=[], queries=[])

    def warn(self, *messages: str) -> None:
        for message in messages:
            if message not in self.record["warnings"]:
                self.record["warnings"].append(message)
                self._on_warning(message)

    def add_fit(self, scene: Scene, inputs: list[int] | None) -> None:
        """Record the scene that the next queries are predicted from."""
        info = json.loads(json.dumps(scene.info))
        self.record["settings"] = info.pop("settings")
        self.record["fits"].append({"inputs": inputs} | info)
        self.warn(*scene.warnings)

    def add_query(self, scene: Scene, query: Query, folder_name: str, position: int) -> None:
        costs, folder = self.record["costs"], self._folder / folder_name
        with timed(costs, "predict_s"):
            prediction = scene.predict(query.camera)
        with timed(costs, "write_s"):
            too_far = write_prediction(folder, prediction, self._observed_only)
        if too_far:
            self.warn(f"Depth past {MAX_PNG_MM / 1000} m does not fit in depth.png, and is 0 there. Use depth.npy.")
        if not prediction.observed.any():
            self.warn(f"Query {query.name} sees no measured surface, so its depth is a guess. Check its pose.")
        kind, truth = query.truth() if query.truth else (None, None)
        comparison = None if truth is None else compare(prediction, query.camera, truth)
        entry = {
            "position": position,
            "name": query.name,
            "index": query.index,
            "folder": folder_name,
            "fit": len(self.record["fits"]) - 1,
            "camera": {key: np.asarray(value).tolist() for key, value in vars(query.camera).items()},
            "observed_share": float(prediction.observed.mean()),
            "pixels_too_far_for_png": too_far,
            "truth": kind if comparison else None,
            "score": comparison.score if comparison else None,
            "costs": prediction.costs,
        }
        self.record["queries"].append(entry)
        if self._previews:
            with timed(costs, "preview_s"):
                picture = preview(
                    prediction,
                    comparison,
                    title=f"Depth at camera {query.name}",
                    subtitle=self._subtitle(query.camera, entry),
                    inputs=views_of(scene),
                    observed_only=self._observed_only,
                )
                picture.save(folder / "preview.png", compress_level=3)

    def finish(self) -> None:
        queries = self.record["queries"]
        queries.sort(key=lambda entry: entry.pop("position"))
        if absrels := [entry["score"]["absrel"] for entry in queries if entry["score"]]:
            self.record["score"] = {"absrel": fmean(absrels), "queries": len(absrels)}
        self.record["costs"]["peak_memory_mb"] = peak_memory_mb()

    def _subtitle(self, camera: Camera, entry: dict[str, Any]) -> str:
        parts = [self.record["settings"]["method"], f"{camera.width}×{camera.height}"]
        if score := entry["score"]:
            parts.append(f"AbsRel {score['absrel']:.4f} against {entry['truth']} depth")
        return " · ".join(parts)
