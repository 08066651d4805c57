"""Links between keyframes that are far apart in time: found by their looks, or by where they seem to be."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from depthcast.geometry.rigid import invert_pose, separation
from depthcast.tracking.align import SAME_POSE, Match, Pair
from depthcast.tracking.features import proposals, word_vectors
from depthcast.tracking.graph import PoseGraph
from depthcast.tracking.recording import Recording, shared_view

FEWEST_INLIERS = 12  # of keypoints, to recognise a place with nothing else to go by
_LOOK_ALIKES = 3
_NEIGHBOURS = 3  # keyframes on each side in time, which must bear out a recognised place
_LINKS = 5  # that a keyframe tries with earlier ones
_LEAST_SHARED = 0.3
_DRIFT = 0.06  # the most that is believed, as a share of the way travelled


class _Sighting(NamedTuple):
    source: int
    target: int
    match: Match


class Loops:
    def __init__(self, recording: Recording, graph: PoseGraph) -> None:
        self._recording, self._graph = recording, graph
        self._indices = np.array(sorted(recording.keyframes))
        self._keyframes = recording.keyframes
        self._linked = {(edge.source, edge.target) for edge in graph.edges}
        self._refused: dict[tuple[int, int], np.ndarray] = {}
        self.scale_m = float(np.median([keyframe.scale_m for keyframe in self._keyframes.values()]))
        steps = separation(graph.poses[self._indices[1:]], graph.poses[self._indices[:-1]], self.scale_m)
        self._travelled = dict(zip(self._indices.tolist(), np.r_[0, steps.cumsum()], strict=True))

    def recognise(self, progress: Callable[[float], None]) -> None:
        """Close loops and join parts where keyframes look alike, align, and are borne out by their neighbours."""
        words = word_vectors([self._keyframes[index].features for index in self._indices])
        parts, joins = self._graph.parts[self._indices], []
        for rank, source in enumerate(self._indices.tolist()):
            progress(rank / len(self._indices))
            likeness = words @ words[[rank]].toarray()[0]
            likeness[(parts == parts[rank]) & (self._indices >= self._indices[max(rank - _NEIGHBOURS, 0)])] = 0
            for other in np.argsort(-likeness)[:_LOOK_ALIKES]:
                if likeness[other] > 0 and (sighting := self._sighting(source, int(self._indices[other]))):
                    if parts[other] != parts[rank]:
                        joins.append(sighting)
                    elif self._support(sighting) > 1:
                        self._link(*sighting)
                        break
        self._join(joins)

    def link_nearby(self, progress: Callable[[float], None]) -> int:
        """Align each keyframe with earlier ones that should see the same things. Returns how many links that made."""
        poses, parts, count = self._graph.poses[self._indices], self._graph.parts, len(self._linked)
        scales_m = np.array([self._keyframes[index].scale_m for index in self._indices])
        looked_at_m = poses[:, :3, 3] + scales_m[:, None] * poses[:, :3, 2]
        places = np.c_[poses[:, :3, 3], looked_at_m, 1e3 * self.scale_m * parts[self._indices]]
        nearest = KDTree(places).query(places, range(1, min(8 * _LINKS, len(places)) + 1))[1]
        for rank, source in enumerate(self._indices.tolist()):
            progress(rank / len(self._indices))
            earlier = [int(t) for t in self._indices[nearest[rank]] if t < source and parts[t] == parts[source]]
            for target in self._spread_in_time(source, earlier):
                self._try_nearby(source, target)
        return len(self._linked) - count

    def _spread_in_time(self, source: int, targets: Sequence[int]) -> list[int]:
        """The targets that share most with the source. One from each visit comes before a second from any."""
        shares = {target: self._shared(source, target, self._graph.relative(source, target)) for target in targets}
        ranked = sorted((t for t in targets if shares[t] >= _LEAST_SHARED), key=lambda target: -shares[target])
        ranks = np.searchsorted(self._indices, ranked)
        seconds = [np.any(np.abs(ranks[:at] - rank) <= 1) for at, rank in enumerate(ranks)]
        firsts = [ranked[at] for at in np.argsort(seconds, kind="stable")]
        return list(dict.fromkeys(ranked[:2] + firsts))[:_LINKS]

    def _try_nearby(self, source: int, target: int) -> None:
        guess, refused = self._graph.relative(source, target), self._refused.get((source, target))
        tried = refused is not None and separation(refused, guess, self.scale_m) < SAME_POSE
        if tried or (source, target) in self._linked:
            return
        pair = self._pair(source, target)
        if (match := pair.confirmed(guess)) is None:
            sighting = _Sighting(source, target, pair.match(pair.aligned(guess)))
            plausible = sighting.match.convincing and self._may_have_drifted(source, target, sighting.match.pose)
            match = sighting.match if plausible and self._support(sighting) > 1 else None
        if match is None:
            self._refused[source, target] = guess
        else:
            self._link(source, target, match)

    def _sighting(self, source: int, target: int) -> _Sighting | None:
        """A convincing match from keypoints alone, unless the graph knows as much already."""
        for pose, inliers in proposals(self._keyframes[source].features, self._keyframes[target].features):
            if self._graph.parts[source] == self._graph.parts[target]:
                known = separation(pose, self._graph.relative(source, target), self.scale_m) < SAME_POSE
                if known or not self._may_have_drifted(source, target, pose):
                    return None
            if inliers >= FEWEST_INLIERS:
                pair = self._pair(source, target)
                match = pair.match(pair.aligned(pose, pair.coarsest - 1))
                if match.convincing and separation(match.pose, pose, pair.scale_m) < 2 * SAME_POSE:
                    return _Sighting(source, target, match)
        return None

    def _may_have_drifted(self, source: int, target: int, pose: np.ndarray) -> bool:
        allowed = 2 * SAME_POSE + _DRIFT * abs(self._travelled[source] - self._travelled[target])
        return bool(separation(pose, self._graph.relative(source, target), self.scale_m) < allowed)

    def _support(self, sighting: _Sighting) -> int:
        """How many keyframes about the source fit those about the target, were it true. 0 if many do not."""
        source, target, match = sighting
        relative, verdicts = self._graph.relative, [True]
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

    def _join(self, sightings: list[_Sighting]) -> None:
        """Join two parts only by the motion that most of the sightings between them agree on."""
        graph = self._graph
        while sightings := [each for each in sightings if graph.parts[each.source] != graph.parts[each.target]]:
            ends = [frozenset(graph.parts[[each.source, each.target]].tolist()) for each in sightings]
            best = max(set(ends), key=ends.count)
            between = [each for each, parts in zip(sightings, ends, strict=True) if parts == best]
            sightings = [each for each, parts in zip(sightings, ends, strict=True) if parts != best]
            camps = [[other for other in between if self._concur(each, other)] for each in between[:20]]
            camp = max(camps, key=len)
            sighting = max(camp, key=lambda each: each.match.agreement * each.match.overlap)
            # A part of one keyframe has no neighbours to ask.
            needed = 2 if self._about(sighting.source) and self._about(sighting.target) else 1
            if len(camp) > 2 * (len(between) - len(camp)) and self._support(sighting) >= needed:
                for each in [sighting, *(other for other in camp if other is not sighting)]:
                    self._link(*each)

    def _concur(self, a: _Sighting, b: _Sighting) -> bool:
        """Whether joining two parts by one sighting would satisfy the other, but for drift."""
        graph, (source, target, pose) = self._graph, (b.source, b.target, b.match.pose)
        if graph.parts[source] != graph.parts[a.source]:
            source, target, pose = target, source, invert_pose(pose)
        implied = graph.relative(a.target, target) @ a.match.pose @ graph.relative(source, a.source)
        way = sum(abs(self._travelled[x] - self._travelled[y]) for x, y in ((source, a.source), (target, a.target)))
        return bool(separation(implied, pose, self.scale_m) < 2 * SAME_POSE + _DRIFT * way)

    def _about(self, index: int) -> list[int]:
        rank = int(np.searchsorted(self._indices, index))
        near = self._indices[max(rank - _NEIGHBOURS, 0) : rank + _NEIGHBOURS + 1].tolist()
        return [each for each in near if each != index and self._graph.parts[each] == self._graph.parts[index]]

    def _shared(self, source: int, target: int, pose: np.ndarray) -> float:
        return shared_view(self._keyframes[source].points_m, self._keyframes[target].camera, pose)

    def _pair(self, source: int, target: int) -> Pair:
        return Pair(self._recording.pyramid(source), self._recording.pyramid(target))

    def _link(self, source: int, target: int, match: Match) -> None:
        self._graph.link(source, target, match)
        self._linked.add((source, target))
