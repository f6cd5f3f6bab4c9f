"""How sure a loss is, where two models were scored on the same samples. Intervals are at 95%."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

import numpy as np

from neurodeploy.data.tasks import ACCURACY, Metric
from neurodeploy.ir import Array

TAIL = 0.025  # the chance that the truth lies past one end of an interval
MOST_SAMPLES = 10**8


@dataclass(frozen=True)
class YesOrNo:
    """The paired losses of samples that are each right or wrong. The interval is Tango's (1998),
    from the score test, which holds for few samples, and where none of them has changed."""

    lost: float  # as shares of the samples
    gained: float
    worth: float  # of all samples, in the metric's units

    @property
    def loss(self) -> float:
        return self.worth * (self.lost - self.gained)

    def interval(self, samples: float, tail: float = TAIL) -> tuple[float, float]:
        low = _most(self.gained, self.lost, samples, tail)
        return -self.worth * low, self.worth * _most(self.lost, self.gained, samples, tail)

    def bound(self, samples: float) -> float:
        return self.interval(samples)[1]


@dataclass(frozen=True)
class Graded:
    """The paired losses of samples that each have a score. The interval is Student's t."""

    loss: float
    deviation: float  # of one sample's loss
    worth: float  # the score that there is to lose

    def interval(self, samples: float) -> tuple[float, float]:
        from scipy.special import stdtrit

        if samples < 2:
            return -np.inf, np.inf
        half = float(stdtrit(samples - 1, 1 - TAIL)) * self.deviation / sqrt(samples)
        return self.loss - half, self.loss + half

    def bound(self, samples: float) -> float:
        """Returns the most that may be lost. Samples that agree say nothing of a kind that was not
        drawn, and that kind may be ruined."""
        unseen = _most(0, 0, samples, TAIL)
        return max(self.interval(samples)[1], self.loss + unseen * self.worth)


def paired(metric: Metric, before: Array, after: Array, worth: float = 0) -> YesOrNo | Graded:
    """Returns the loss from one model's score for each sample to the other's. `worth` is the score
    that there is to lose."""
    levels = np.unique([before, after])
    levels = np.union1d(levels, [0, 100]) if metric == ACCURACY else levels
    if len(levels) == 2 and "values" not in metric.kinds:
        gains = metric.gain(before, after)
        return YesOrNo(float(np.mean(gains < 0)), float(np.mean(gains > 0)), float(np.ptp(levels)))
    first, second = (float(metric.score(each)) for each in (before, after))
    if metric.root:  # The slope of the square root carries the deviation over.
        before, after = before / max(2 * first, 1e-30), after / max(2 * second, 1e-30)
    deviation = float(np.std(after - before, ddof=1)) if len(before) > 1 else 0.0
    return Graded(-metric.gain(first, second), deviation, worth)


def samples_needed(settles: Callable[[int], bool], samples: int) -> int | None:
    """Returns the fewest, above those that there are, if further ones are like them."""
    if not settles(MOST_SAMPLES):
        return None
    low, high = samples, MOST_SAMPLES
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if settles(middle) else (middle, high)
    return high


def _most(lost: float, gained: float, samples: float, tail: float) -> float:
    """Returns the largest share of lost less gained that the score test does not reject."""
    low, high, z = lost - gained, 1.0, NormalDist().inv_cdf(tail)
    for _ in range(50):
        share = (low + high) / 2
        b = (2 - lost + gained) * share - lost - gained
        likeliest_gained = (sqrt(max(b * b + 8 * gained * share * (1 - share), 0)) - b) / 4
        variance = (2 * likeliest_gained + share * (1 - share)) / samples
        rejected = (share - lost + gained) ** 2 > z**2 * variance
        low, high = (low, share) if rejected else (share, high)
    return high
