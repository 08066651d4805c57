"""Search for the simplest reading of a capture under which its views agree best.

Conventions, coarse scales and coarse clock offsets are swept on a few points. The best few then have every number
fitted at once, so that one fault does not hide another. Last, each change that does not earn its place is undone.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from depthcast.captures.poses import AXES, AXES_NAMES, PoseReading, axes_name
from depthcast.check.agreement import Comparison, pairs_apart
from depthcast.check.changes import CONVENTIONS, changes, mount_offset, scale_ratio
from depthcast.check.fitting import Fit, Fitter
from depthcast.check.flatness import CLEARLY_FLATTER, flattening
from depthcast.check.lenses import likely_lenses
from depthcast.check.model import Reading, Sample
from depthcast.check.sweep import best_scale, likely_scales
from depthcast.check.units import is_plausible, likely_units
from depthcast.geometry.sampling import evenly

_CLOCK_OFFSETS_S = np.outer(np.geomspace(0.15, 3, 12), (1, -1)).ravel()
_SHORTLIST, _STARTS = 10, 4
_PRICE = 0.97  # on the merit, for each change
# A part stays if the residuals are this many times as large without it. They are undone in this order.
_WORTH = {"centre": 1.07, "mount": 1.06, "clock": 1.1, "focal": 1.05}
_WORTH_OF_RESIDUE = 1.7
# By how far a scale lies from a usual unit, since sensors and trackers are off by several percent in that unit too.
_WORTH_OF_SCALE = {0.08: 1.3, 0.2: 1.12, np.inf: 1.05}

Scored = tuple[float, Reading]  # a merit, and what earned it


def best_reading(fitter: Fitter, depth_unit: float, sweeps: bool) -> Fit:
    """Without `sweeps`, the conventions are taken to be right, and only the numbers are fitted."""
    sample, guesses = fitter.sample, first_guesses(fitter.sample)

    def priced(fit: Fit) -> float:
        return _priced(fit.merit, _nearest_axes(fit.reading, sample), sample)

    def priced_in_full(fit: Fit) -> float:
        return priced(fit) * _PRICE ** len({*changes(fit.reading, sample)} - {*CONVENTIONS, "lens"})

    starts = guesses + (_promising(sample, guesses) if sweeps else [])
    fits = sorted((fitter.fitted(start, fitter.parts - {"clock"}, 5) for start in starts), key=priced)[-2:]
    fits = sorted((fitter.fitted(_rescaled(fitter, fit), fitter.parts, 20) for fit in fits), key=priced)
    if not guesses[0].ray_power and flattening(sample, fits[-1].reading) > 1 / CLEARLY_FLATTER:
        fits.append(fitter.fitted(replace(fits[-1].reading, ray_power=sample.other_ray_power), fitter.parts, 8))
    best = max(fits, key=priced)
    rivals = [fit for fit in fits if fit is best or fit.merit > 0.95 * best.merit]
    found = max((_simplified(fitter, fit, depth_unit) for fit in rivals), key=priced_in_full)
    if not sweeps or len(changes(found.reading, sample)) < 3:
        return found
    # Too small a scale draws the views together, and so many changes can outdo the right scale on overlap alone.
    plain = max((_scale_alone(fitter, guess) for guess in guesses), key=priced)
    return _simplified(fitter, plain, depth_unit) if _is_as_good(plain, found, 1) else found


def first_guesses(sample: Sample) -> list[Reading]:
    """What single images suggest: the stored lens first, then likelier ones; and the kind of depth that is flat."""
    camera = sample.thumbnails[0].camera
    lenses = likely_lenses(sample.stored_lens, np.array([camera.width, camera.height])) if sample.has_one_size else []
    guesses = [sample.given, *(replace(sample.given, lens=lens) for lens in lenses)]
    if flattening(sample, guesses[-1]) > CLEARLY_FLATTER:
        return [replace(guess, ray_power=sample.other_ray_power) for guess in guesses]
    return guesses


def _priced(merit: float, reading: Reading, sample: Sample) -> float:
    count = len({*changes(reading, sample)} & {*CONVENTIONS})
    is_rare = reading.poses.axes not in (sample.given.poses.axes, *AXES_NAMES)
    # Another lens is tried only where the stored one is odd, and so is likelier than it.
    return merit * _PRICE ** (count + is_rare / 2 - (reading.lens is not None))


def _best_of(scored: Iterable[Scored], count: int, sample: Sample) -> list[Reading]:
    return [reading for _, reading in sorted(scored, key=lambda each: -_priced(each[0], each[1], sample))[:count]]


def _promising(sample: Sample, guesses: list[Reading]) -> list[Reading]:
    """Readings to start fitting from: each guess at its best scale, and the best few under any convention."""
    starts, scored = [], list[Scored]()
    for guess in guesses:
        # A wide tolerance lets the right convention show through a second fault.
        pairs = pairs_apart(len(sample.thumbnails), (1, 3))
        fine = _thinned(replace(sample.comparison, K=sample.K(guess), tolerance=0.08), pairs, 4000)
        coarse = _thinned(fine, np.array(evenly(pairs, 41)), 1000)
        swept = ((best_scale(coarse, sample.poses(each), 1)[1], each) for each in _conventions(guess))
        shortlist = [_at_best_scale(each, fine, sample) for each in _best_of(swept, _SHORTLIST, sample)]
        starts.append(_at_best_scale(guess, fine, sample)[1])
        scored += shortlist
        if sample.trajectory is not None:
            scored += [_at_best_clock(each, fine, sample) for each in (guess, *_best_of(shortlist, 2, sample))]
    return starts + _best_of(scored, _STARTS, sample)


def _thinned(comparison: Comparison, pairs: np.ndarray, points: int) -> Comparison:
    return replace(comparison, pairs=pairs, pixels=comparison.pixels[:, : max(24, points // len(pairs))])


def _conventions(reading: Reading) -> Iterator[Reading]:
    for direction, order, axes in itertools.product(("camera-to-world", "world-to-camera"), ("xyzw", "wxyz"), AXES):
        yield reading.with_poses(pose_direction=direction, quaternion_order=order, axes=axes_name(axes))


def _at_best_scale(reading: Reading, comparison: Comparison, sample: Sample) -> Scored:
    scale, merit = best_scale(comparison, sample.poses(reading), 2)
    return merit, reading.scaled(scale)


def _at_best_clock(reading: Reading, comparison: Comparison, sample: Sample) -> Scored:
    shifted = [each for offset_s in _CLOCK_OFFSETS_S if sample.allows(each := replace(reading, clock_s=offset_s))]
    scored = [(comparison.under(sample.poses(each)).merit, each) for each in shifted]
    return max(scored, key=lambda each: each[0], default=(-np.inf, reading))


def _rescaled(fitter: Fitter, fit: Fit) -> Reading:
    """In a corridor only the far end tells the scale, and those few points are outliers to a small step."""
    if "scale" not in fitter.parts:
        return fit.reading
    others = [fitter.measured(fit.reading.scaled(2 ** (third / 3))) for third in (-4, -3, -2, -1, 1, 2, 3, 4)]
    return max([fit, *others], key=lambda each: each.merit).reading


def _scale_alone(fitter: Fitter, guess: Reading) -> Fit:
    scales = likely_scales(fitter.sample.comparison, fitter.sample.poses(guess))
    start = max((fitter.measured(guess.scaled(scale)) for scale in scales), key=lambda each: each.merit)
    return fitter.fitted(start.reading, {"scale"}, 10)


@cache
def _axes_turns(mirrored: bool) -> np.ndarray:
    return np.array([PoseReading(axes=axes, mirrored=mirrored).stored_from_opencv for axes in AXES])


def _nearest_axes(reading: Reading, sample: Sample) -> Reading:
    """The same cameras, with as much as possible of the mount's turn put into the axes."""
    whole, turns = reading.poses.mount @ reading.poses.stored_from_opencv, _axes_turns(reading.poses.mirrored)
    wanted = sample.given.poses.mount[:3, :3].T @ whole[:3, :3]
    likeness = np.einsum("nij,ij->n", turns[:, :3, :3], wanted)
    nearest = np.where(np.linalg.det(turns) * np.linalg.det(wanted) > 0, likeness, -np.inf).argmax()
    return reading.with_poses(axes=axes_name(AXES[nearest]), body_from_camera=whole @ turns[nearest].T)


def _simplified(fitter: Fitter, fit: Fit, depth_unit: float) -> Fit:
    """Undo each part in turn, the least likely faults first, and let the others take up what they can."""
    sample, given = fitter.sample, fitter.sample.given.poses
    free, fit = set(fitter.parts), replace(fit, reading=_nearest_axes(fit.reading, sample))
    for part, worth in _WORTH.items():
        is_changed = part in changes(fit.reading, sample)
        simpler = fitter.fitted(_undone(part, fit.reading, sample), free - {part}, 6) if is_changed else fit
        worth = max(worth, _WORTH_OF_RESIDUE * _is_residue(part, fit.reading, sample))
        if _is_as_good(simpler, fit, max(worth, chance_gain(sample))):
            fit, free = simpler, free - {part}

    median_m = sample.comparison.median_depth_m
    candidates = likely_units(fit.reading, given.pose_scale, depth_unit, median_m)
    if is_plausible(median_m):
        candidates.insert(0, fit.reading.with_poses(pose_scale=given.pose_scale))
    for reading in candidates:
        bias = abs(np.log(scale_ratio(reading, sample) / scale_ratio(fit.reading, sample)))
        simpler = fitter.fitted(reading if "mount" in free else _undone("mount", reading, sample), free - {"scale"}, 4)
        if _is_as_good(simpler, fit, next(worth for most, worth in _WORTH_OF_SCALE.items() if bias < most)):
            break
    return simpler


def chance_gain(sample: Sample, change_count: int = 1) -> float:
    """How many times smaller changes can make the residuals just by fitting the noise of a few frames."""
    return 1 + 20 * change_count / len(sample.thumbnails) ** 2


def _is_residue(part: str, reading: Reading, sample: Sample) -> bool:
    """Whether this is no more than most calibrations leave, beside a plain fault whose cure it would only clutter."""
    is_plain = {*changes(reading, sample)} & {*CONVENTIONS, "ray", "lens"} or abs(reading.clock_s) > 0.1
    if not is_plain and max(abs(np.log(scale_ratio(reading, sample))), abs(reading.log_focal)) < np.log(1.3):
        return False
    arm, turn_deg = mount_offset(reading, sample)
    is_small = arm < 0.1 * sample.comparison.median_depth_m * reading.depth_factor and turn_deg < 4
    is_slight = {"clock": abs(reading.clock_s) < 0.015, "focal": abs(reading.log_focal) < 0.06}
    return (is_slight | {"mount": is_small}).get(part, False)


def _undone(part: str, reading: Reading, sample: Sample) -> Reading:
    match part:
        case "mount":
            return reading.with_poses(body_from_camera=sample.given.poses.body_from_camera)
        case "centre":
            return replace(reading, centre=np.zeros(2))
        case "clock":
            return replace(reading, clock_s=0.0)
    return replace(reading, log_focal=0.0)


def _is_as_good(simpler: Fit, fit: Fit, worth: float) -> bool:
    least_overlap = (0.4 if simpler.cost < fit.cost else 0.7) * fit.overlap
    return simpler.cost < worth * fit.cost and simpler.overlap >= least_overlap
