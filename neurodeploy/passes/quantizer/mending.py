"""The search for an integer layer that passes the check.

The first choice keeps generous headroom. If it is further off than its bits explain, the headroom
is given up step by step, with each way of rounding, until one passes or the state no longer fits.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.ir.widths import BYTE_MAX
from neurodeploy.passes.quantizer import fitting, scales
from neurodeploy.passes.quantizer.fitting import Fit
from neurodeploy.passes.quantizer.headroom import ScaleLimits
from neurodeploy.passes.quantizer.layer import FloatLayer
from neurodeploy.passes.quantizer.self_check import Comparison, Score

Way = Callable[[ScaleLimits], Fit | None]
Limits = Callable[[int], ScaleLimits]  # the closest limits that are known, for so many channels
MAX_LEAP = 8  # times less headroom in one step
WORTH = 0.8  # of the error so far: a smaller gain is chance, and not worth any headroom


@dataclass(frozen=True)
class Trial:
    fit: Fit
    score: Score
    is_tight: bool = False  # it has less than half of the usual margin over the calibration data

    @property
    def is_good(self) -> bool:
        return self.score.excess <= 1


def first_fit(
    layer: FloatLayer, steps: Array | None, limits: ScaleLimits, limits_for: Limits, live: Array
) -> Fit:
    """Returns the first choice. `steps` is the weights' grid; `live` channels reach an output."""
    if steps is not None:
        cramped = len(steps) > 1 and (limits.ample * steps).min() < 1
        if fit := _on_grid(layer, steps, 1, limits_for(len(steps)) if cramped else limits):
            return fit
    rows = {len(feed.weight) if feed.evidence else 0 for feed in layer.feeds}
    own_scales = layer.may_scale_channels and rows == {layer.channels}
    clips = fitting.clips(layer, layer.channels if own_scales else 1)
    fit = fitting.rounded(layer, scales.first_scale(layer, clips, limits), clips)
    if not (layer.may_scale_channels and (fit.coarse_channels() & live).any()):
        return fit
    # The check sums over the layer, where strong channels would hide the error of these.
    clips = fitting.clips(layer, layer.channels)
    return fitting.rounded(
        layer, scales.first_scale(layer, clips, limits_for(layer.channels)), clips
    )


def mend(first: Fit, steps: Array | None, limits_for: Limits, comparison: Comparison) -> Trial:
    """Returns the first good fit, or else the best. Exact weights come before rounded ones."""
    layer, best = first.layer, Trial(first, comparison.score(first))
    if not best.is_good and steps is not None:
        ways = [partial(_on_grid, layer, steps, np.inf)]
        best = _choose(best, _descend(ways, limits_for(len(steps)), comparison))
    if not best.is_good:
        channels = layer.channels if layer.may_scale_channels else 1
        best = _choose(best, _descend(_ways(layer, channels), limits_for(channels), comparison))
    if (
        best.score.is_notable
        and layer.read
        and layer.arithmetic.channel_scales
        and not layer.passes_state
    ):
        # The last resort, since the output's integers then differ in unit from channel to channel.
        trials = _descend(_ways(layer, layer.channels), limits_for(layer.channels), comparison)
        best = _choose(best, trials)
    return best


def _ways(layer: FloatLayer, channels: int) -> list[Way]:
    # Only data shows what flooring takes from the sums, so that the weights can give it back.
    may_floor = layer.arithmetic.max_exponent > 0 and any(
        f.evidence and f.takes_counts for f in layer.feeds
    )
    layer = layer.outliers_apart() if layer.has_outliers else layer
    clips = fitting.clips(layer, channels)
    return [partial(_rounded, layer, clips, floors) for floors in {False, may_floor}]


def _descend(ways: Sequence[Way], limits: ScaleLimits, comparison: Comparison) -> Iterator[Trial]:
    """Yields the best of the ways, with ever less headroom, until the state would not fit."""
    factor, before = 1.0, list[Array]()
    while True:
        fits = [fit for way in ways if (fit := way(limits.giving_up(factor)))]
        now, leap = [fit.scale for fit in fits], MAX_LEAP
        if len(now) != len(before) or not all(map(np.array_equal, now, before)):
            tight = not comparison.probes and factor > 2
            trial = min((Trial(f, comparison.score(f), tight) for f in fits), key=_badness)
            if trial.score.excess == np.inf:
                return
            yield trial
            leap = np.clip(trial.score.excess / 2, 2, MAX_LEAP)  # the error falls with the scale
        if (limits.usual * factor >= limits.last).all():
            return
        factor, before = factor * 2 ** int(np.log2(leap)), now


def _choose(best: Trial, trials: Iterable[Trial]) -> Trial:
    """Returns the trial to keep. Coarse weights pass by luck, so cheap finer ones are preferred."""
    for trial in trials:
        if best.is_good and (
            trial.is_tight or trial.score.overflowed > max(best.score.overflowed, 1)
        ):
            break
        if trial.is_good or (not best.is_good and _badness(trial) < _badness(best, WORTH)):
            best = trial
        if best.is_good and not _is_coarse(best.fit):
            break
    return best


def _badness(trial: Trial, share: float = 1) -> tuple[bool, float]:
    return not trial.score.tolerable, share * trial.score.excess


def _is_coarse(fit: Fit) -> bool:
    """Returns whether the ordinary weights of a usual channel have lost more than a bit."""
    feeds = [f for f in fit.layer.feeds if f.takes_counts and f.peak and not f.is_extra]
    return any(f.ordinary_peak * np.median(fit.scale) < min(f.top, BYTE_MAX) / 2 for f in feeds)


def _on_grid(layer: FloatLayer, steps: Array, fineness: float, limits: ScaleLimits) -> Fit | None:
    if len(steps) > 1:
        scale, exponent = scales.channel_grid_scale(layer, steps, limits, fineness)
        fit = fitting.exact(layer, scale, exponent)
        return replace(fit, is_exact=np.allclose(scale * steps, 2.0**exponent, atol=0))
    found = scales.layer_grid_scale(layer, float(steps[0]), limits, fineness)
    return found and fitting.exact(layer, *found)


def _rounded(layer: FloatLayer, clips: list[Array], floors: bool, limits: ScaleLimits) -> Fit:
    return fitting.rounded(layer, scales.finest_scale(layer, clips, limits), clips, floors)
