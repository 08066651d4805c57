"""Fit the parts of a reading that are numbers, by Gauss-Newton steps on the residuals between frames."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from depthcast.check.agreement import motions_of, pairs_apart
from depthcast.check.model import Reading, Sample
from depthcast.check.residuals import UNKNOWNS, Residuals, residuals_of, surfaces_of
from depthcast.geometry.rigid import adjoint, invert_pose, pose_of_twist, twist_of, twist_units
from depthcast.support.vector import LANES

# Where each part stands in a step.
_PARTS = {"mount": range(6), "scale": [6], "clock": [7], "drift": range(8, 14), "focal": [14], "centre": [15, 16]}
_LONGEST_STEPS = np.repeat([0.3, 0.4, 0.5, 0.2, 0.3, 0.4, 0.15], [3, 3, 1, 1, 6, 1, 2])
_DAMPING = 0.003**2  # what the frames hardly constrain stays put
# Along a corridor, a mount of metres or a principal point outside the image fits the sensor's bias a little better
# than the truth. So the residuals count as larger, by a heavy-tailed prior on the arm, the focal length and the centre.
_USUAL_SIZES, _PRIOR_WEIGHT = np.repeat([0.15, np.inf, 0.4, 0.03], [3, 11, 1, 2]), 0.03
_POINTS = 12_000
_TICK_S = 0.01


@dataclass(frozen=True, eq=False)
class Fit:
    reading: Reading
    error: float  # as a share of depth
    overlap: float  # frames' worth of points that are judged, for the average frame
    oddness: float  # 1 for a reading that changes no number, and more for an unlikely one

    @property
    def cost(self) -> float:
        return self.error * self.oddness

    @property
    def merit(self) -> float:
        """As with `Agreement.merit`, a reading gains nothing by turning the views apart."""
        return float(np.log(0.12 / self.cost) * self.overlap**0.3)


class Fitter:
    def __init__(self, sample: Sample) -> None:
        self.sample, self.surfaces = sample, surfaces_of(sample.thumbnails)
        self._pairs = pairs_apart(len(sample.thumbnails), (1, 2, 4, 7))
        self._pixels = np.ascontiguousarray(
            sample.comparison.pixels[:, : -(-_POINTS // (len(self._pairs) * LANES)) * LANES]
        )
        self.parts = {"focal", "centre"} if sample.has_one_size else set()
        if sample.has_stored_poses:
            self.parts |= {"mount", "scale"} if sample.trajectory is None else {"mount", "scale", "clock"}

    def measured(self, reading: Reading) -> Fit:
        return self._linearised(reading, 0)[0]

    def fitted(self, reading: Reading, parts: Collection[str], most_steps: int) -> Fit:
        """The best reading met on the way, with only these parts changed."""
        fit = self._descended(reading, parts, most_steps)
        if "scale" not in parts or not self._huddles(fit):
            return fit
        given = self.sample.given.poses
        return self._descended(
            reading.scaled(given.pose_scale / reading.poses.pose_scale), {*parts} - {"scale"}, most_steps
        )

    def _huddles(self, fit: Fit) -> bool:
        """Whether a fit only draws the cameras together, which makes a sensor's fixed pattern of error cancel.

        Along a corridor nothing else speaks against that. A true scale fits clearly better than none at all.
        """
        sample = self.sample
        if fit.reading.poses.pose_scale > 0.8 * sample.given.poses.pose_scale * fit.reading.depth_factor:
            return False
        steps_m = np.linalg.norm(np.diff(sample.poses(sample.given)[:, :3, 3], axis=0), axis=1)
        if np.median(steps_m) > 0.5 * sample.comparison.median_depth_m:  # the given scale is no alternative
            return False
        return self.measured(fit.reading.with_poses(pose_scale=0.0)).error < 1.12 * fit.error

    def _descended(self, reading: Reading, parts: Collection[str], most_steps: int) -> Fit:
        best = fit = self.measured(reading)
        free, stalls = [index for part in sorted(parts) for index in _PARTS[part]], 0
        for step in range(most_steps + 1 if free else 0):
            fit, residuals, poses = self._linearised(reading, 4 * fit.error)
            stalls = 0 if fit.merit > best.merit + 0.003 or not step else stalls + 1
            best = max(best, fit, key=lambda each: each.merit)
            if step == most_steps or stalls == 2 or not fit.overlap:
                break
            reading = self._moved(reading, self._step(reading, residuals, poses, free))
            if "mount" not in parts:  # a change of scale would stretch it
                reading = reading.with_poses(body_from_camera=best.reading.poses.body_from_camera)
            if not self.sample.allows(reading):
                break
        return best

    def _linearised(self, reading: Reading, inlier: float) -> tuple[Fit, Residuals, np.ndarray]:
        poses, K = self.sample.poses(reading), self.sample.K(reading)
        motions = motions_of(poses, self._pairs)
        residuals = residuals_of(self._pixels, self.surfaces, self._pairs, motions, K, reading.ray_power, inlier)
        oddness = np.prod(1 + (self._departures(reading) / _USUAL_SIZES) ** 2) ** _PRIOR_WEIGHT
        return Fit(reading, residuals.error, residuals.judged.sum() / len(poses), float(oddness)), residuals, poses

    def _departures(self, reading: Reading) -> np.ndarray:
        """From the given reading, as a step, for the parts that have a prior."""
        mount, size_m = reading.poses.mount, self.sample.comparison.median_depth_m * reading.depth_factor
        arm_m = (mount - self.sample.given.poses.mount)[:3, 3] @ (mount @ reading.poses.stored_from_opencv)[:3, :3]
        return np.r_[arm_m / size_m, np.zeros(11), reading.log_focal, reading.centre]

    def _step(self, reading: Reading, residuals: Residuals, poses: np.ndarray, free: list[int]) -> np.ndarray:
        # How each camera moves in its own frame with the mount, the scale, the clock and the drift.
        twists = np.zeros((len(poses), 6, 14))
        twists[:, :, :6] = np.diag(twist_units(self.sample.comparison.median_depth_m))
        twists[:, :3, 6] = np.einsum("nji,nj->ni", poses[:, :3, :3], poses[:, :3, 3])
        if _PARTS["clock"][0] in free:
            twists[:, :, 7] = self._velocities(reading, poses)
        camera_from_world = self.sample.elapsed[:, None, None] * poses[:, :3, :3].transpose(0, 2, 1)
        twists[:, :3, 8:11] = camera_from_world * self.sample.comparison.median_depth_m
        twists[:, 3:, 11:] = camera_from_world
        jacobians = np.zeros((len(self._pairs), UNKNOWNS, len(_LONGEST_STEPS)))
        source, target = self._pairs.T
        jacobians[:, :6, :14] = adjoint(motions_of(poses, self._pairs)) @ twists[source] - twists[target]
        jacobians[:, 6:, 14:] = np.eye(3)
        jacobians = jacobians[..., free]
        stacked = jacobians.reshape(-1, len(free)).T
        hessian = stacked @ (residuals.systems[..., :-1] @ jacobians).reshape(-1, len(free))
        points, departures = residuals.judged.sum() * self._pixels.shape[1], self._departures(reading)[free]
        pulls = 2 * _PRIOR_WEIGHT * points * residuals.error**2 / (_USUAL_SIZES[free] ** 2 + departures**2)
        hessian += np.diag(_DAMPING * points + pulls)
        step = np.zeros(len(_LONGEST_STEPS))
        step[free] = -np.linalg.solve(hessian, stacked @ residuals.systems[..., -1].ravel() + pulls * departures)
        return step / max(1, np.abs(step / _LONGEST_STEPS).max())

    def _velocities(self, reading: Reading, poses: np.ndarray) -> np.ndarray:
        """Twists a second, but for one that all the cameras share in the world."""
        later = self.sample.poses(replace(reading, clock_s=reading.clock_s + _TICK_S))
        return twist_of(invert_pose(poses) @ later) / _TICK_S

    def _moved(self, reading: Reading, step: np.ndarray) -> Reading:
        if step[:6].any():
            size_m = self.sample.comparison.median_depth_m * reading.depth_factor
            reading = reading.mounted(pose_of_twist(step[:6] * twist_units(size_m)))
        return replace(
            reading.scaled(np.exp(step[6])) if step[6] else reading,
            clock_s=reading.clock_s + step[7],
            log_focal=reading.log_focal + step[14],
            centre=reading.centre + step[15:],
            drift=reading.drift + step[8:14] * twist_units(self.sample.comparison.median_depth_m),
        )

    def aligned(self, pairs: np.ndarray, motions: np.ndarray) -> tuple[np.ndarray, float, float]:
        """Each pair of frames aligned on its own, which leaves the sensor's noise and none of the poses' error.

        Returns target_from_source, and the residuals' size before and after.
        """
        comparison = self.sample.comparison
        # The points that align a pair are not those that judge it, or fitting the noise would count as agreement.
        fitting, judging = (np.ascontiguousarray(half) for half in np.split(comparison.pixels, 2, axis=1))
        damping = np.diag(0.05 / twist_units(comparison.median_depth_m) ** 2)
        before = residuals_of(judging, self.surfaces, pairs, motions, comparison.K).error
        for inlier in (0.12, 0.08, 0.05, 0.03, 0.02, 0.02):
            residuals = residuals_of(fitting, self.surfaces, pairs, motions, comparison.K, 0, inlier)
            twists = np.linalg.solve(residuals.systems[:, :6, :6] + damping, -residuals.systems[:, :6, -1:])
            motions = pose_of_twist(twists[..., 0]) @ motions
        return motions, before, residuals_of(judging, self.surfaces, pairs, motions, comparison.K).error
