"""A survey in a scene file. Files of formats 1 and 2 have no map, and get one from their frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from depthcast.geometry.camera import Camera
from depthcast.geometry.view import View
from depthcast.mapping.air import ROWS, Air
from depthcast.mapping.body import Body
from depthcast.mapping.keyframes import Keyframe, Keyframes
from depthcast.mapping.map import Map
from depthcast.mapping.screening import Screen
from depthcast.mapping.surface import FIELDS, SLOTS, Surface
from depthcast.scene.stored_views import (
    StoredView,
    packed_image,
    plain_camera,
    read_views,
    stored_views,
    unpacked_image,
)
from depthcast.scene.survey import Poses, Survey
from depthcast.sensing.fitting import Gaps
from depthcast.sensing.noise import Noise
from depthcast.support.archives import Archive, Members

_RECORD, _OLD_RECORD = "survey/record.json", "keyframes/record.json"
_GAPS = ("sizes", "votes", "overshoots", "ranges")


class _Keyframe(BaseModel):
    number: NonNegativeInt
    latest: NonNegativeInt = 0
    shows_change: bool = False


class _Sensor(BaseModel):
    name: str | None
    noise: dict[str, float]
    body_camera: dict[str, Any] | None


class _Record(BaseModel):
    poses: Poses
    names: list[str]
    rejected: dict[int, str]
    is_coarse: bool
    last_change: int
    sensors: list[_Sensor]
    origin_m: tuple[float, float, float]
    cell_m: float = Field(gt=0, allow_inf_nan=False)
    kept: list[_Keyframe]
    previous: list[_Keyframe]  # one or none
    held: list[_Keyframe]
    views: list[StoredView]  # of those three in turn, less the kept ones if they are the scene's own


class _OldRecord(BaseModel):
    seen: NonNegativeInt
    rejected: list[tuple[int, str]]
    kept: list[_Keyframe]
    recent: list[_Keyframe]  # the previous frame, then those that are held
    recent_views: list[StoredView]  # theirs, then what is disputed, if anything is


def has_survey(archive: Archive) -> bool:
    return _RECORD in archive


def survey_members(survey: Survey, with_keyframes: bool) -> Members:
    """Submaps are stored as one, where they now are."""
    screen, kept, world = survey.screen, survey.keyframes.frames, survey.map
    previous = [screen.previous] if screen.previous else []
    views, members = stored_views(
        "survey/views", [each.view for each in [*kept * with_keyframes, *previous, *screen.held]]
    )
    arrays: dict[str, Any] = {f"keyframes/{index}/counts": frame.counts for index, frame in enumerate(kept)}
    for index, frame in enumerate(kept):
        arrays |= packed_image(f"keyframes/{index}/unfolded_m", frame.unfolded_m)
    sensors = []
    for index, (name, noise) in enumerate(survey.sensors.noises.items()):
        body = survey.bodies.get(name)
        camera = body and plain_camera(body.camera)
        sensors.append({"name": name, "noise": vars(noise), "body_camera": camera})
        arrays |= {f"survey/sensors/{index}/{key}": getattr(survey.sensors.gaps[name], key) for key in _GAPS}
        arrays[f"survey/sensors/{index}/body"] = body and body.planes
    arrays["map/guesses"] = world.guesses.table[: world.guesses.count]
    arrays["survey/numbers"] = np.array(list(survey.placed), np.int64)
    arrays["survey/poses"] = np.array(list(survey.placed.values())).reshape(-1, 4, 4)
    arrays["map/surface"] = world.surface.table[: world.surface.count]
    (arrays["map/keys"], arrays["map/air"]) = world.air.blocks()
    own: dict[str, Any] = {
        "poses": survey.poses,
        "names": survey.names,
        "rejected": screen.rejected,
        "is_coarse": survey.remarks.is_coarse,
        "sensors": sensors,
        "origin_m": world.origin_m.tolist(),
        "cell_m": world.cell_m,
        "last_change": world.last_change,
        "kept": kept,
        "previous": previous,
        "held": screen.held,
        "views": views,
    }
    record = _Record.model_validate(own, from_attributes=True)
    return {_RECORD: record.model_dump_json().encode(), **members, **arrays}


def read_survey(archive: Archive, keyframe_views: Sequence[View], budget_mb: float) -> Survey:
    """`keyframe_views` is empty where the survey holds them itself."""
    record = _Record.model_validate_json(archive.read(_RECORD))
    survey = Survey(budget_mb, record.poses)
    views = [*keyframe_views, *read_views(archive, "survey/views", record.views)]
    frames = _keyframes(archive, views, record.kept, [*record.previous, *record.held])
    kept, recent = frames[: len(record.kept)], frames[len(record.kept) :]
    survey.keyframes, survey.names, survey.remarks.is_coarse = Keyframes(kept), record.names, record.is_coarse
    survey.screen = Screen(recent[0] if record.previous else None, recent[len(record.previous) :], record.rejected)
    for index, sensor in enumerate(record.sensors):
        folder = f"survey/sensors/{index}"
        survey.sensors.noises[sensor.name] = Noise(**sensor.noise)
        counts = (
            archive.array(f"{folder}/{key}", np.float64, *shape) for key, shape in zip(_GAPS, Gaps.SHAPES, strict=True)
        )
        survey.sensors.gaps[sensor.name] = Gaps(*counts)
        if sensor.body_camera:
            camera = Camera(**sensor.body_camera)
            survey.bodies[sensor.name] = Body(
                camera, archive.array(f"{folder}/body", np.float32, 3, camera.height, camera.width)
            )
    numbers = archive.array("survey/numbers", np.int64, None).tolist()
    survey.placed = dict(zip(numbers, archive.array("survey/poses", np.float64, len(numbers), 4, 4), strict=True))
    table = archive.array("map/surface", np.float32, None, FIELDS, SLOTS)
    keys = archive.array("map/keys", np.int64, None)
    if (keys <= 0).any() or not all(0 <= number < len(record.names) for number in numbers):
        raise ValueError("its map or its trajectory is damaged")
    survey.map = Map(np.array(record.origin_m), record.cell_m)
    survey.map.last_change = record.last_change
    survey.map.surface = Surface(record.cell_m, table, np.full(len(table), -1))
    table = archive.array("map/guesses", np.float32, None, FIELDS, SLOTS)
    survey.map.guesses = Surface(survey.map.guesses.cell_m, table, np.full(len(table), -1))
    survey.map.air = Air(record.cell_m, keys, archive.array("map/air", np.uint8, len(keys), ROWS))
    return survey


def migrated_survey(archive: Archive, views: Sequence[View], budget_mb: float) -> Survey:
    """Its trajectory is that of its keyframes, which are all that it stored."""
    if _OLD_RECORD in archive:
        record = _OldRecord.model_validate_json(archive.read(_OLD_RECORD))
    else:  # format 1 kept every frame as it came
        kept = [_Keyframe(number=number) for number in range(len(views))]
        record = _OldRecord(seen=len(views), rejected=[], kept=kept, recent=[], recent_views=[])
    recent_views = read_views(archive, "keyframes/recent", record.recent_views)
    frames = _keyframes(archive, [*views, *recent_views[: len(record.recent)]], record.kept, record.recent)
    survey, recent = Survey(budget_mb), frames[len(views) :] or frames[-1:]
    survey.sensors.learn_anew(views)
    survey.names = [str(number) for number in range(record.seen)]
    for frame in frames[: len(views)]:
        survey.names[frame.number], survey.placed[frame.number] = frame.label, frame.view.camera.world_from_camera
    survey.keyframes = Keyframes(frames[: len(views)])
    survey.screen = Screen(recent[0], recent[1:], dict(record.rejected))
    survey.map_anew()
    if len(recent_views) > len(record.recent) == 1 and recent[0].number not in survey.placed:
        survey.believe(recent[0])  # what it disputed is in no keyframe
    return survey


def _keyframes(
    archive: Archive, views: Sequence[View], kept: Sequence[_Keyframe], others: Sequence[_Keyframe]
) -> list[Keyframe]:
    frames = []
    for index, (view, stored) in enumerate(zip(views, [*kept, *others], strict=True)):
        if not view.depth_m.any():
            raise ValueError("a view has no depth")
        name = f"keyframes/{index}/counts"
        counts = archive.array(name, np.uint8, *view.depth_m.shape) if name in archive else None
        unfolded_m = unpacked_image(archive, f"keyframes/{index}/unfolded_m", *view.depth_m.shape)
        latest = max(stored.latest, stored.number)
        frames.append(Keyframe(view, stored.number, latest, stored.shows_change, counts, unfolded_m))
    return frames
