"""How sure a loss is, where two models were scored on the same samples. Intervals are at 95%."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt

import numpy as np

from neurodeploy.data.tasks import ACCURACY, Metric
from neurodeploy.ir import Array

Z = 1.959964
MOST_SAMPLES = 10**8


@dataclass(frozen=True)
class YesOrNo:
    """Each sample is right or wrong. The interval is Tango's (1998), from the score test, which
    holds for few samples, and where none of them has changed."""

    lost: float  # as shares of the samples
    gained: float
    worth: float  # of all samples, in the metric's units

    @property
    def loss(self) -> float:
        return self.worth * (self.lost - self.gained)

    def interval(self, samples: float) -> tuple[float, float]:
        low, high = _most(self.gained, self.lost, samples), _most(self.lost, self.gained, samples)
        return -self.worth * low, self.worth * high

    def worst(self, samples: float) -> float:
        return self.interval(samples)[1]


@dataclass(frozen=True)
class Graded:
    """Each sample has a score. The interval is Student's t."""

    loss: float
    deviation: float  # of one sample's loss
    worth: float  # the score that there is to lose

    def interval(self, samples: float) -> tuple[float, float]:
        from scipy.special import stdtrit

        if samples < 2:
            return -np.inf, np.inf
        half = float(stdtrit(samples - 1, 0.975)) * self.deviation / sqrt(samples)
        return self.loss - half, self.loss + half

    def worst(self, samples: float) -> float:
        """A few samples that agree say nothing of a kind that was not drawn, and may be ruined."""
        unseen = Z**2 / (samples + Z**2)
        return max(self.interval(samples)[1], self.loss + unseen * self.worth)


def paired(metric: Metric, before: Array, after: Array, size: float = 0) -> YesOrNo | Graded:
    """The loss from one model's value for each sample to the other's. `size` stands in for the
    first one's score, if that is 0."""
    levels = np.unique([before, after])
    if metric == ACCURACY or (len(levels) == 2 and not metric.root):
        gains = metric.gain(before, after)
        worth = 100.0 if metric == ACCURACY else float(np.ptp(levels))
        return YesOrNo(float(np.mean(gains < 0)), float(np.mean(gains > 0)), worth)
    first, second = (float(metric.score(each)) for each in (before, after))
    if metric.root:  # through the slope of the square root
        before, after = before / max(2 * first, 1e-30), after / max(2 * second, 1e-30)
    deviation = float(np.std(after - before, ddof=1)) if len(before) > 1 else 0.0
    return Graded(-metric.gain(first, second), deviation, abs(first) or size)


def samples_needed(settles: Callable[[int], bool], samples: int) -> int | None:
    """The fewest, above those that there are, if further ones are like them."""
    if not settles(MOST_SAMPLES):
        return None
    low, high = samples, MOST_SAMPLES
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if settles(middle) else (middle, high)
    return high


def _most(lost: float, gained: float, samples: float) -> float:
    """The largest share of lost less gained that the score test does not reject."""
    low, high = lost - gained, 1.0
    for _ in range(50):
        share = (low + high) / 2
        b = (2 - lost + gained) * share - lost - gained
        likeliest_gained = (sqrt(max(b * b + 8 * gained * share * (1 - share), 0)) - b) / 4
        variance = (2 * likeliest_gained + share * (1 - share)) / samples
        rejected = (share - lost + gained) ** 2 > Z**2 * variance
        low, high = (low, share) if rejected else (share, high)
    return high
