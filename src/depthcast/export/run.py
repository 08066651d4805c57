"""What `predict` and `demo` do: a folder for each query, and the record of the run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.captures.choose import plan_path
from depthcast.check.quick import capture_warnings
from depthcast.export.comparison import compare
from depthcast.export.folder import RECORD_NAME
from depthcast.export.images import INTERVAL_LEVEL, MAX_PNG_MM, folder_names, write_prediction
from depthcast.export.preview import preview
from depthcast.export.queries import Query
from depthcast.mapping.upright import up_of
from depthcast.scene.fitting import fit
from depthcast.scene.scene import Scene, views_of
from depthcast.support.costs import peak_memory_mb, timed

_FIT_WEIGHT = 5  # a fit's share of the progress bar, in queries


@dataclass(eq=False)
class Run:
    """Holds one scene and one prediction at a time, so that memory does not grow with the path."""

    folder: Path
    record: dict[str, Any]
    on_warning: Callable[[str], None]
    on_progress: Callable[[str, float], None]
    queries: list[Query]
    observed_only: bool = False
    previews: bool = True

    def __post_init__(self) -> None:
        self._folders = folder_names((query.name for query in self.queries), reserved=[RECORD_NAME])
        self._served, self._fit_count = 0, 0
        self.record.update(observed_only=self.observed_only, interval_level=INTERVAL_LEVEL, settings=None, score=None)
        self.record.update(costs={"fit_s": 0.0}, warnings=[], fits=[], queries=[None] * len(self.queries))

    def from_scene(self, scene: Scene) -> None:
        if self.queries[0].index is not None:
            self._warn("On a scene, --queries counts the frames that it holds. For others, use --cameras.")
        self._serve(scene, None, list(range(len(self.queries))))

    def from_capture(self, capture: Capture, settings: dict[str, Any], inputs: list[int] | int) -> None:
        """`inputs` are the frames to fit for all queries, or how many to choose for each."""
        self.record["capture"] = {"format": capture.format, "frames": len(capture), "conventions": capture.conventions}
        self._warn(*capture_warnings(capture))
        if isinstance(inputs, int):
            barred = [() if query.index is None else (query.index,) for query in self.queries]
            plan = plan_path(capture, [query.camera for query in self.queries], inputs, barred)
        else:
            plan = [(inputs, list(range(len(self.queries))))]
            if both := [str(query.index) for query in self.queries if query.index in inputs]:
                self._warn(
                    f"--queries and --inputs share frame {', '.join(both)}. Such a query is predicted from its own "
                    "depth, so its score says nothing about new views. Leave it out of --inputs."
                )
        self._fit_count = len(plan)
        for indices, positions in plan:
            self._serve(self._fit(capture, indices, settings), indices, positions)

    def _fit(self, capture: Capture, indices: list[int], settings: dict[str, Any]) -> Scene:
        doing = f"Fit {len(self.record['fits']) + 1} of {self._fit_count}"
        self._report(doing)
        with timed(self.record["costs"], "fit_s"):
            frames = capture._part(indices)
            return fit(frames, **settings, progress=lambda done, total: self._report(doing, done / total))

    def _serve(self, scene: Scene, inputs: list[int] | None, positions: list[int]) -> None:
        record, info = self.record, scene.info
        record["settings"] = info.pop("settings")
        record["fits"].append({"inputs": inputs} | info)
        self._warn(*scene.warnings)
        up = up_of(views_of(scene))
        for position in positions:
            self._report(f"Predicting {self._served + 1} of {len(self.queries)}")
            record["queries"][position] = self._predict(scene, up, self.queries[position], self._folders[position])
            self._served += 1
        if absrels := [entry["score"]["absrel"] for entry in record["queries"] if entry and entry["score"]]:
            record["score"] = {"absrel": fmean(absrels), "queries": len(absrels)}
        record["costs"]["peak_memory_mb"] = peak_memory_mb()

    def _predict(self, scene: Scene, up: np.ndarray, query: Query, folder_name: str) -> dict[str, Any]:
        costs, folder, camera = self.record["costs"], self.folder / folder_name, query.camera
        with timed(costs, "predict_s"):
            prediction = scene.predict(camera)
        with timed(costs, "write_s"):
            too_far = write_prediction(folder, prediction, self.observed_only)
        if too_far:
            self._warn(f"Depth past {MAX_PNG_MM / 1000} m does not fit in depth.png, and is 0 there. Use depth.npy.")
        if not prediction.observed.any():
            self._warn(f"Query {query.name} sees no measured surface, so its depth is a guess. Check its pose.")
        kind, truth = query.truth(camera) if query.truth else (None, None)
        comparison = compare(prediction, camera, truth) if truth else None
        if self.previews:
            subtitle = f"{self.record['settings']['method']} · {camera.width}×{camera.height}"
            subtitle += f" · AbsRel {comparison.score['absrel']:.4f} against {kind} depth" if comparison else ""
            with timed(costs, "preview_s"):
                title = f"Depth at camera {query.name}"
                picture = preview(
                    prediction, camera, comparison, title, subtitle, views_of(scene), up, self.observed_only
                )
                picture.save(folder / "preview.png", compress_level=3)
        return {
            "name": query.name,
            "index": query.index,
            "folder": folder_name,
            "fit": len(self.record["fits"]) - 1,
            "camera": {key: np.asarray(value).tolist() for key, value in vars(camera).items()},
            "observed_share": float(prediction.observed.mean()),
            "pixels_too_far_for_png": too_far,
            "truth": comparison and kind,
            "score": comparison and comparison.score,
            "costs": prediction.costs,
        }

    def _report(self, doing: str, share_of_fit: float = 0.0) -> None:
        fits_done = min(len(self.record["fits"]) + share_of_fit, self._fit_count)
        total = _FIT_WEIGHT * self._fit_count + len(self.queries)
        self.on_progress(doing, (_FIT_WEIGHT * fits_done + self._served) / total)

    def _warn(self, *messages: str) -> None:
        for message in messages:
            if message not in self.record["warnings"]:
                self.record["warnings"].append(message)
                self.on_warning(message)
