"""The back end: it links each keyframe with earlier ones, by where it seems to be or by its looks, and solves."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from depthcast.geometry.rigid import invert_pose, separation
from depthcast.tracking.align import SAME_POSE, Match, Pair
from depthcast.tracking.features import proposals
from depthcast.tracking.graph import Edge, Layout, edge_of, solved, with_odometry
from depthcast.tracking.keyframes import Keyframes, shared_view
from depthcast.tracking.pyramid import Pyramid

FEWEST_INLIERS = 12  # of keypoints, to recognise a place with nothing else to go by
_LOOK_ALIKES = 3
_NEIGHBOURS = 3  # keyframes on each side in time, which must bear out a recognised place
_LINKS = 5  # that a keyframe tries with earlier ones
_LEAST_SHARED = 0.3
_DRIFT = 0.12  # the most that is believed, as a share of the way travelled
_UNSOLVED_SHARE = 1 / 16  # of the edges, after which the graph is solved though none of them is strained
_REPEAT_OVERLAP = 0.8
_KEPT_SIGHTINGS = 20
_KEPT_STRAYS = 64  # keyframes that are tied to no other
_FIXED = 1e9  # the weight that holds a keyframe in place


@dataclass(frozen=True, eq=False)
class Arrival:
    """A new keyframe."""

    pyramid: Pyramid | None  # None where odometry alone places it
    stored: np.ndarray | None  # its pose by odometry
    edges: list[Edge]
    world: int  # a keyframe of the part that must not move

    def added_to(self, layout: Layout) -> Layout:
        return layout.grown(np.eye(4) if self.stored is None else self.stored, self.edges, self.world)


class _Sighting(NamedTuple):
    source: int
    target: int
    match: Match


class Loops:
    def __init__(self) -> None:
        self.layout, self.keyframes = Layout(), Keyframes()
        self.edges: dict[tuple[int, int], Edge] = {}
        self._stored: list[np.ndarray] = []
        self._ways: dict[tuple[int, int], float] = {}  # the length of each step that drift can build up along
        self._known = self._world = self._unsolved = 0
        self._strained = False
        self._refused: dict[tuple[int, int], np.ndarray] = {}
        self._joins: list[_Sighting] = []
        self._strays: deque[int] = deque()
        self._repeats: set[int] = set()  # keyframes that show what an earlier visit did

    def add_known(self, pose: np.ndarray, pyramid: Pyramid | None) -> None:
        """A keyframe that is fixed at this pose. These come before all others."""
        self.layout = Layout(np.concatenate([self.layout.poses, pose[None]]), np.zeros(self._known + 1, int))
        if pyramid is not None:
            self.keyframes.add(self._known, pyramid)
        self._stored.append(np.full((4, 4), np.nan))
        self._ways[self._known, 0] = 0
        self._known += 1

    def add(self, arrival: Arrival) -> Layout | None:
        """The layout, if the keyframe made it any other than the arrival itself says."""
        index, self._world = len(self.layout.parts), arrival.world
        self.layout = expected = arrival.added_to(self.layout)
        self._stored.append(np.full((4, 4), np.nan) if arrival.stored is None else arrival.stored)
        for edge in arrival.edges:
            self.edges[edge.source, edge.target] = edge
            scale_m = arrival.pyramid.scale_m if arrival.pyramid else self.scale_m
            self._ways[edge.source, edge.target] = float(separation(edge.pose, np.eye(4), scale_m))
        if arrival.pyramid is not None:
            self.keyframes.add(index, arrival.pyramid)
            self.link_nearby(index)
            self._recognise(index)
            self._forget_old(index)
        if self._strained or self._unsolved > _UNSOLVED_SHARE * len(self.edges):
            self.solve()
        return None if self.layout is expected else self.layout

    @property
    def scale_m(self) -> float:
        return float(np.median([self.keyframes[index].scale_m for index in self.keyframes] or [1]))

    def solve(self, near_stored: bool = False) -> None:
        """Each part rests on one keyframe. With `near_stored`, all of them are drawn to their stored poses instead."""
        self._unsolved, self._strained = 0, False
        poses, parts, stored = self.layout.poses, self.layout.parts, np.array(self._stored)
        if not (edges := list(self.edges.values())):
            return
        anchors, weights = poses, np.zeros((len(poses), 6))
        weights[: self._known] = weights[parts] = _FIXED
        if np.isfinite(stored[-1]).all():
            edges, pull = with_odometry(edges, stored, self.scale_m)
            if near_stored:
                anchors, weights[:] = stored, pull
        self.layout = replace(self.layout, poses=solved(poses, edges, anchors, weights))

    def link_nearby(self, source: int) -> int:
        """Align a keyframe with earlier ones that should see the same things. Returns how many links that made."""
        poses, parts, count = self.layout.poses, self.layout.parts, len(self.edges)
        earlier = np.array([each for each in self.keyframes if each < source and parts[each] == parts[source]], int)
        # Two views share most where both their cameras and what they look at are near.
        eyes_m = poses[earlier, :3, 3] - poses[source, :3, 3]
        sights_m = eyes_m + self.keyframes[source].scale_m * (poses[earlier, :3, 2] - poses[source, :3, 2])
        nearest = earlier[np.argsort((eyes_m**2 + sights_m**2).sum(1), kind="stable")[: 4 * _LINKS]]
        for target in self._spread_in_time(source, nearest.tolist()):
            self._try_nearby(source, target)
        return len(self.edges) - count

    def _spread_in_time(self, source: int, targets: Sequence[int]) -> list[int]:
        """The targets that share most with the source. One from each visit comes before a second from any."""
        relative = invert_pose(self.layout.poses[targets]) @ self.layout.poses[source]
        shares = {target: self._shared(source, target, pose) for target, pose in zip(targets, relative, strict=True)}
        ranked = sorted((t for t in targets if shares[t] >= _LEAST_SHARED), key=lambda target: -shares[target])
        firsts = sorted(ranked, key=lambda t: any(abs(t - other) <= 1 for other in ranked[: ranked.index(t)]))
        return list(dict.fromkeys(ranked[:2] + firsts))[:_LINKS]

    def _try_nearby(self, source: int, target: int) -> None:
        guess, refused = self.layout.relative(source, target), self._refused.get((source, target))
        tried = refused is not None and separation(refused, guess, self.keyframes[source].scale_m) < SAME_POSE
        if tried or (source, target) in self.edges:
            return
        pair = self._pair(source, target)
        if (match := pair.confirmed(guess)) is None:
            sighting = _Sighting(source, target, pair.match(pair.aligned(guess)))
            gap = separation(sighting.match.pose, guess, pair.scale_m)
            plausible = sighting.match.convincing and gap < self._leeway(source)[target]
            match = sighting.match if plausible and self._support(sighting) > 1 else None
        if match is None:
            self._refused[source, target] = guess
        else:
            self._link(source, target, match)

    def _recognise(self, source: int) -> None:
        """Close a loop or join parts where keyframes look alike, align, and are borne out by their neighbours."""
        parts, leeway = self.layout.parts, self._leeway(source)
        # Where drift is too small to hide an overlap, linking by position has found it.
        far = [each for each in self.keyframes.look_alikes(source) if leeway[each] > 4 * SAME_POSE]
        for target in far[:_LOOK_ALIKES]:
            if sighting := self._sighting(source, target, leeway[target]):
                if parts[target] != parts[source]:
                    self._joins.append(sighting)
                elif self._support(sighting) > 1:
                    self._link(*sighting)
                    break
        if self._joins and self._joins[-1].source == source:
            self._join(self._joins[-1])

    def _sighting(self, source: int, target: int, leeway: float) -> _Sighting | None:
        """A convincing match from keypoints alone, unless the graph knows as much already, or rules it out."""
        guess, scale_m = self.layout.relative(source, target), self.keyframes[source].scale_m
        if np.linalg.norm(guess[:3, 3]) > (2 + leeway) * scale_m:
            return None
        for pose, inliers in proposals(self.keyframes[source].features, self.keyframes[target].features):
            is_news = np.isinf(leeway) or SAME_POSE < separation(pose, guess, scale_m) < leeway
            if is_news and inliers >= FEWEST_INLIERS:
                pair = self._pair(source, target)
                match = pair.match(pair.aligned(pose, pair.coarsest - 1))
                if match.convincing and separation(match.pose, pose, pair.scale_m) < 2 * SAME_POSE:
                    return _Sighting(source, target, match)
        return None

    def _leeway(self, source: int) -> np.ndarray:
        """How far each keyframe may have drifted from the source, by the shortest way there. Infinite with none."""
        ends, count = np.array(list(self._ways), np.int32).reshape(-1, 2), len(self.layout.parts)
        lengths = sparse.csr_array((np.array(list(self._ways.values())) + 1e-9, tuple(ends.T)), (count, count))
        return 2 * SAME_POSE + _DRIFT * dijkstra(lengths, directed=False, indices=source)

    def _support(self, sighting: _Sighting) -> int:
        """How many keyframes about the source fit those about the target, were it true. 0 if many do not."""
        source, target, match = sighting
        relative, verdicts = self.layout.relative, [True]
        for near_source in self._about(source):
            in_target = match.pose @ relative(near_source, source)
            guesses = {
                near: relative(target, near) @ in_target
                for near in (target, *self._about(target))
                if near != near_source
            }
            shares = {near: self._shared(near_source, near, guess) for near, guess in guesses.items()}
            if shares and shares[best := max(shares, key=shares.__getitem__)] >= _LEAST_SHARED:
                verdicts.append(self._pair(near_source, best).confirmed(guesses[best], finest=1) is not None)
        return sum(verdicts) if np.mean(verdicts) > 2 / 3 else 0

    def _join(self, latest: _Sighting) -> None:
        """Join its two parts only by the motion that most of the sightings between them agree on."""
        parts = self.layout.parts
        self._joins = [
            each
            for each in self._joins[-_KEPT_SIGHTINGS:]
            if parts[each.source] != parts[each.target]
            and each.source in self.keyframes
            and each.target in self.keyframes
        ]
        ends = {parts[latest.source], parts[latest.target]}
        between = [each for each in self._joins if {parts[each.source], parts[each.target]} == ends]
        camp = max(([other for other in between if self._concur(each, other)] for each in between), key=len)
        sighting = max(camp, key=lambda each: each.match.agreement * each.match.overlap)
        # A part of one keyframe has no neighbours to ask.
        needed = 2 if self._about(sighting.source) and self._about(sighting.target) else 1
        if len(camp) > 2 * (len(between) - len(camp)) and self._support(sighting) >= needed:
            for each in [sighting, *(other for other in camp if other is not sighting)]:
                self._link(*each)

    def _concur(self, a: _Sighting, b: _Sighting) -> bool:
        """Whether joining two parts by one sighting would satisfy the other, but for drift."""
        layout, (source, target, pose) = self.layout, (b.source, b.target, b.match.pose)
        if layout.parts[source] != layout.parts[a.source]:
            source, target, pose = target, source, invert_pose(pose)
        near, far = layout.relative(a.target, target), layout.relative(source, a.source)
        way = separation(np.array([near, far]), np.eye(4), a.match.scale_m).sum()
        return bool(separation(near @ a.match.pose @ far, pose, a.match.scale_m) < 2 * SAME_POSE + _DRIFT * way)

    def _forget_old(self, index: int) -> None:
        """Memory must grow with the place and not with time, though the camera goes round and round, or is lost."""
        for repeat in [each for each in self._repeats if each < index - _NEIGHBOURS]:
            self._repeats.remove(repeat)
            self.keyframes.forget(repeat)
        if self.layout.parts[index] == index != self._world:
            self._strays.append(index)
        if len(self._strays) > _KEPT_STRAYS:
            stray, parts = self._strays.popleft(), self.layout.parts
            if np.count_nonzero(parts == parts[stray]) == 1:
                self.keyframes.forget(stray)

    def _about(self, index: int) -> list[int]:
        parts, near = self.layout.parts, range(index - _NEIGHBOURS, index + _NEIGHBOURS + 1)
        return [each for each in near if each != index and each in self.keyframes and parts[each] == parts[index]]

    def _shared(self, source: int, target: int, pose: np.ndarray) -> float:
        return shared_view(self.keyframes[source].points_m, self.keyframes[target].image.camera, pose)

    def _pair(self, source: int, target: int) -> Pair:
        return Pair(self.keyframes.pyramid(source), self.keyframes.pyramid(target))

    def _link(self, source: int, target: int, match: Match) -> None:
        edge = self.edges[source, target] = edge_of(source, target, match)
        self.layout = self.layout.joined(edge, self._world)
        guess = self.layout.relative(source, target)
        self._strained |= bool(separation(match.blended(guess), guess, match.scale_m) > SAME_POSE / 2)
        self._unsolved += 1
        if match.convincing and match.overlap > _REPEAT_OVERLAP and target < source - 2 * _NEIGHBOURS:
            self._repeats.add(source)
        if match.firm:
            self._ways[source, target] = float(separation(match.pose, np.eye(4), match.scale_m))
