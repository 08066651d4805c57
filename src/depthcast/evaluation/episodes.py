"""Which frames are fitted, and which are predicted."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, StrictInt, ValidationError

from depthcast.captures.capture import Capture
from depthcast.captures.io.entries import entry_at
from depthcast.captures.io.text import read_json
from depthcast.export.images import folder_names
from depthcast.geometry.sampling import evenly
from depthcast.scoring import episodes as published
from depthcast.scoring.episodes import Episode
from depthcast.support.errors import InputError, LimitError, require_known_format
from depthcast.support.limits import MAX_FIT_FRAMES

Regime = Literal["near", "few", "far"]
FILE_NAME = "episodes.json"
FILE_VERSION = 1
DEFAULT_COUNT = 8
_INPUTS = (*published.CONTEXTS[0], *published.STREAM)
_BETWEEN = (4, 9)
_FEW_INPUTS, _FAR_QUERIES = 3, 6


class _Listed(BaseModel):
    model_config = ConfigDict(extra="forbid")

    inputs: list[StrictInt] = []
    ahead: list[StrictInt] = []
    between: list[StrictInt] = []


def _episode(inputs: Sequence[int], ahead: Sequence[int], between: Sequence[int]) -> Episode:
    return Episode(tuple(inputs), (*ahead, *between), tuple(between))


def episode_id(name: str, capture: Capture, episode: Episode) -> str:
    """It depends on the frames, so that files made for other episodes are never scored in their place."""
    frames = [[capture.names[index] for index in role] for role in (episode.inputs, episode.queries)]
    return f"{folder_names([name])[0]}.{hashlib.sha256(ascii([name, frames]).encode()).hexdigest()[:8]}"


def episodes_of(capture: Capture, most: int | None = None, regime: Regime = "near") -> tuple[list[Episode], str]:
    """Those in the capture's episodes.json if it has one, or else built ones; and which of the two."""
    if regime == "far":
        frames = _with_depth(capture)
        return [_far_episode(order) for order in (frames, frames[::-1])][:most], "built"
    if regime == "few":
        episodes, source = episodes_of(capture, most)
        return list(map(_with_few_inputs, episodes)), source
    is_listing = capture.path.is_file() and capture.path.suffix.lower() == ".json"
    file = (capture.path.parent if is_listing else capture.path) / FILE_NAME
    if file.is_file():
        return read_episodes(file, capture)[:most], FILE_NAME
    return build_episodes(capture, most or DEFAULT_COUNT), "built"


def read_episodes(file: Path, capture: Capture) -> list[Episode]:
    content = read_json(entry_at(file))
    require_known_format(file, content.get("format_version", FILE_VERSION), FILE_VERSION)
    entries = content.get("episodes")
    if not isinstance(entries, list) or not entries:
        raise InputError(f'{file} has no list of "episodes". Add one, or remove the file to have episodes built.')
    return [_checked(entry, f"{file}, episode {number}", capture) for number, entry in enumerate(entries)]


def _checked(entry: object, where: str, capture: Capture) -> Episode:
    cure = f"Give indices from 0 to {len(capture) - 1}."
    try:
        episode = _episode(**dict(_Listed.model_validate(entry)))
    except ValidationError:
        raise InputError(f'{where} is not of the form {{"inputs": [], "ahead": [], "between": []}}. {cure}') from None
    queries = episode.queries
    if outside := [index for index in (*episode.inputs, *queries) if not 0 <= index < len(capture)]:
        raise InputError(f"{where}: the capture has no frame {outside[0]}. {cure}")
    if not episode.inputs or not queries:
        raise InputError(f"{where} needs at least one input and one query. Add them.")
    if len(episode.inputs) > MAX_FIT_FRAMES:
        raise LimitError(f"{where} has {len(episode.inputs)} inputs, past the limit of {MAX_FIT_FRAMES}. List fewer.")
    if both := set(episode.inputs) & set(queries):
        raise InputError(f"{where}: frame {min(both)} is both an input and a query. Take it out of one.")
    if blind := [index for index in queries if not capture.has_depth[index]]:
        raise InputError(f"{where}: the query {blind[0]} has no depth to score against. Choose another frame.")
    return episode


def build_episodes(capture: Capture, most: int) -> list[Episode]:
    """Windows of 16 picks, spread over the capture, that run forwards and backwards in turn."""
    usable = np.array(published.usable_frames(capture), int)
    if len(usable) < published.PICKS:
        usable = _with_depth(capture)
    if len(usable) < published.PICKS:
        return [_short_episode(order.tolist()) for order in (usable, usable[::-1])][:most]

    steps = published.PICKS - 1
    stride = min(
        (each for each in (1, 2, 3, *published.STRIDES) if steps * each < len(usable)),
        key=lambda each: round(abs(published.median_turn_deg(capture.poses[usable[::each]]) - published.TURN_DEG), 6),
    )
    count = min(most, 2 * (len(usable) // (steps * stride)))
    episodes = []
    for number, start in enumerate(np.linspace(0, len(usable) - 1 - steps * stride, count).astype(int)):
        picks = usable[start::stride][: published.PICKS].tolist()[:: -1 if number % 2 else 1]
        episodes.append(_episode(*([picks[i] for i in role] for role in (_INPUTS, published.QUERIES, _BETWEEN))))
    return episodes


def _with_depth(capture: Capture) -> np.ndarray:
    if len(frames := np.flatnonzero(capture.has_depth)) < 2:
        raise InputError(
            f"{capture.path} has depth in {len(frames)} of its frames, and an episode needs one to fit and one to "
            "score. Use a longer capture."
        )
    return frames


def _with_few_inputs(episode: Episode) -> Episode:
    inputs = episode.inputs[:_FEW_INPUTS]
    return Episode(inputs, episode.queries, tuple(each for each in episode.between if min(inputs) < each < max(inputs)))


def _far_episode(frames: np.ndarray) -> Episode:
    """Inputs from the first third, and queries from the rest."""
    cut = len(frames) // 3 + 1
    return Episode(tuple(evenly(frames[:cut], len(_INPUTS))), tuple(evenly(frames[cut:], _FAR_QUERIES)))


def _short_episode(frames: list[int]) -> Episode:
    *earlier, last = frames
    between = [earlier.pop(len(earlier) // 2)] if len(earlier) > 2 else []
    return _episode(evenly(np.array(earlier), len(_INPUTS)), [last], between)
