"""The noise of each camera of a rig, as it is learnt from a stream."""

from collections.abc import Sequence

from depthcast.geometry.view import View
from depthcast.sensing.fitting import PARTNERS, Gaps, gaps_of
from depthcast.sensing.noise import Noise


class Sensors:
    def __init__(self) -> None:
        self.gaps: dict[str | None, Gaps] = {}  # by `View.sensor`
        self.noises: dict[str | None, Noise] = {}

    def noise_of(self, view: View) -> Noise:
        """A new sensor starts from the prior for this view's size."""
        if view.sensor not in self.noises:
            self.gaps[view.sensor], self.noises[view.sensor] = Gaps(), gaps_of([view]).noise()
        return self.noises[view.sensor]

    def learn_anew(self, views: Sequence[View]) -> None:
        for sensor in dict.fromkeys(view.sensor for view in views):
            self.gaps[sensor] = gaps_of([view for view in views if view.sensor == sensor])
            self.noises[sensor] = self.gaps[sensor].noise()

    def learn(self, view: View, others: Sequence[View]) -> None:
        """From one more frame, and earlier ones from the most like it."""
        others = [each for each in others if each.sensor == view.sensor]
        gaps = self.gaps.setdefault(view.sensor, Gaps())
        gaps.count(view, [others[rank] for rank in PARTNERS if rank < len(others)])
        self.noises[view.sensor] = gaps.noise()
