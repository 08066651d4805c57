"""A trained H-JEPA: its file, log P at a camera, and the gate. Importing this does not import torch."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from depthcast.geometry.camera import Camera, resized_camera
from depthcast.geometry.view import View, color_or_borrowed, resized_color, resized_depth
from depthcast.support.errors import InputError
from depthcast.support.tensor_files import TensorFormat
from depthcast.support.torch_modes import enough_gpu_memory, exact_inference, require_torch, seeded

if TYPE_CHECKING:
    from depthcast.methods.published.jepa_network import Cameras, Images, JepaNetwork

SHIPPED_JEPA = Path(__file__).parent / "weights" / "jepa.safetensors"
GATE_SHARE = 0.1
_PUBLISHED_PIXELS = 160 * 128
_FORMAT = TensorFormat("model of H-JEPA", 1, 64 * 2**20, "Pass a file written by `depthcast train jepa`.")


class Jepa:
    """H-JEPA, ready to predict.

    Images with more pixels than it was trained on (and than 160×128) are shrunk to that many first.

    Attributes:
        sha256: The hash of the model file.
        venues: The id and the scan of every venue that it was trained or monitored on.
        record: What the file says of its training: venues, settings, steps and monitoring scores.
    """

    def __init__(self, network: JepaNetwork, record: dict[str, Any], sha256: str, device: str) -> None:
        self.network, self.record, self.sha256, self.device = network, record, sha256, device
        used = [*record["training_venues"], *record["monitoring_venues"]]
        self.venues = frozenset(str(venue[key]) for venue in used for key in ("id", "scan"))
        width, height = record["settings"]["size"]
        self._max_pixels = max(int(width) * int(height), _PUBLISHED_PIXELS)

    def log_p(self, views: Sequence[View], camera: Camera) -> np.ndarray:
        """(H, W) float32 log variance of the latents that `camera` would see, given the arrived `views`."""
        from depthcast.methods.published.jepa_network import joined

        if not views:
            raise InputError("H-JEPA was given no frames. Pass at least one with depth.")
        working = self._working_camera(camera)
        with self._running():
            cloud = joined([self.network.lift(images_of(view, self.device, 2)) for view in self._working_views(views)])
            forecast = self.network.predict(cloud, cameras_of(working, self.device, 1))
        return _on_pixels(forecast.log_p[0].cpu().numpy(), working, camera)

    def surprise(self, views: Sequence[View]) -> list[np.ndarray]:
        """(H, W) e/P for each of two or more views, when it is predicted from the others."""
        from depthcast.methods.published.jepa_network import joined

        working, maps = self._working_views(views), []
        with self._running():
            clouds = [self.network.lift(images_of(view, self.device, 2)) for view in working]
            for index, view in enumerate(working):
                others = joined(clouds[:index] + clouds[index + 1 :])
                outcome = self.network.compare(others, images_of(view, self.device, 1))
                ratio = outcome.error / outcome.forecast.log_p.exp()
                maps.append(_on_pixels(ratio[0].cpu().numpy(), view.camera, views[index].camera))
        return maps

    def gate_masks(self, views: Sequence[View]) -> list[np.ndarray]:
        """(H, W) masks, false on the tenth of all measured pixels with the highest e/P. A lone view keeps all."""
        masks = [np.ones(view.depth_m.shape, bool) for view in views]
        if len(views) < 2:
            return masks
        measured = [view.depth_m > 0 for view in views]
        ratios = [ratio[valid] for ratio, valid in zip(self.surprise(views), measured, strict=True)]
        order = np.argsort(-np.concatenate(ratios), kind="stable")
        keep = np.ones(len(order), bool)
        keep[order[: int(GATE_SHARE * len(order))]] = False
        parts = np.split(keep, np.cumsum([len(ratio) for ratio in ratios])[:-1])
        for mask, valid, part in zip(masks, measured, parts, strict=True):
            mask[valid] = part
        return masks

    @contextmanager
    def _running(self) -> Iterator[None]:
        # On one thread sums have one order, so a study's workers agree bit for bit whatever cores they are given.
        with exact_inference(self.device, threads=1), enough_gpu_memory("H-JEPA", "Free the GPU, or use the CPU."):
            yield

    def _working_camera(self, camera: Camera) -> Camera:
        shrink = min(1.0, math.sqrt(self._max_pixels / (camera.width * camera.height)))
        # GroupNorm needs more than one cell.
        return resized_camera(camera, max(3, round(camera.width * shrink)), max(3, round(camera.height * shrink)))

    def _working_views(self, views: Sequence[View]) -> list[View]:
        small = []
        for view in views:
            camera = self._working_camera(view.camera)
            shape = (camera.height, camera.width)
            color = None if view.color is None else resized_color(view.color, shape)
            small.append(View(camera, resized_depth(view.depth_m, shape), color))
        return [View(view.camera, view.depth_m, color_or_borrowed(view, small)) for view in small]


def _on_pixels(cells: np.ndarray, working: Camera, camera: Camera) -> np.ndarray:
    """Upsample by nearest neighbour, from the cells of `working` to the pixels of `camera`."""
    rows = (2 * np.arange(camera.height) + 1) * working.height // (4 * camera.height)
    columns = (2 * np.arange(camera.width) + 1) * working.width // (4 * camera.width)
    return cells[np.ix_(rows, columns)]


def _tensor(array: Any, dtype: type, device: str, leading_axes: int) -> Any:
    import torch

    return torch.from_numpy(np.array(array, dtype, order="C")[(None,) * leading_axes]).to(device)


def cameras_of(camera: Camera, device: str, leading_axes: int) -> Cameras:
    from depthcast.methods.published.jepa_network import Cameras

    pose = _tensor(camera.world_from_camera, np.float64, device, leading_axes)
    return Cameras(_tensor(camera.K, np.float32, device, leading_axes), pose, camera.height, camera.width)


def images_of(view: View, device: str, leading_axes: int) -> Images:
    """A view with colour as a batch of one: a target has one leading axis, and a source has two."""
    from depthcast.methods.published.jepa_network import Images

    color, depth_m = (_tensor(array, np.float32, device, leading_axes) for array in (view.color, view.depth_m))
    return Images(color, depth_m, cameras_of(view.camera, device, leading_axes))


def save_jepa(path: Path, network: JepaNetwork, record: Mapping[str, Any]) -> None:
    tensors = {name: tensor.half() for name, tensor in network.state_dict().items()}
    _FORMAT.write(path, tensors, {**record, "channels": network.channels, "width": network.width})


def load_jepa(path: str | os.PathLike[str] | None = None, device: str = "cpu") -> Jepa:
    """Load the model at `path`, or else at $DEPTHCAST_JEPA, or else the one that ships with depthcast."""
    require_torch(device, "H-JEPA")
    from depthcast.methods.published.jepa_network import JepaNetwork

    file = Path(path or os.environ.get("DEPTHCAST_JEPA") or SHIPPED_JEPA)
    tensors, record, sha256 = _FORMAT.read(file)
    try:
        channels, width = record["channels"], record["width"]
        if not (0 < channels <= 512 and 0 < width <= 512 and all(each.isfinite().all() for each in tensors.values())):
            raise _FORMAT.damaged(file)
        with seeded(0):  # building a network draws random numbers, which must not be the caller's
            network = JepaNetwork(channels, width).float()
        network.load_state_dict(tensors)
        jepa = Jepa(network.eval(), record, sha256, device)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise _FORMAT.damaged(file) from error
    network.to(device)
    return jepa
