"""How fine a layer's scale may be before its state or its sums overflow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from neurodeploy.ir import Array, Population
from neurodeploy.neurons.kind import Unit
from neurodeploy.passes.quantizer.layer import FloatLayer, largest
from neurodeploy.passes.quantizer.reach import Reach
from neurodeploy.passes.quantizer.sums import SUM_BUDGET

MEASURED_MARGIN = 4  # for inputs that are stronger than any in the calibration data
SWING_MARGIN = 2
OUTLIER_MARGIN = 8
LEAST_MARGIN = 1.1  # for what rounding adds to the state


@dataclass(frozen=True)
class ScaleLimits:
    """Limits on the scale, for the layer or for each channel. Each is past the one before."""

    ample: Array  # headroom is still plentiful
    usual: Array  # the state keeps its usual margin
    tight: Array  # it keeps less, which exact weights are worth
    last: Array  # it holds only what is sure to come

    def giving_up(self, factor: float) -> ScaleLimits:
        """Returns the limits with a margin that is `factor` times smaller, and no other reserve."""
        most = np.minimum(self.usual * factor, self.last)
        return ScaleLimits(most, most, np.maximum(most, self.tight), self.last)


def may_fire(node: Population, estimate: Reach, reach: Reach) -> bool:
    """Returns False for a threshold so huge that it means "never", and is not worth any range."""
    within = 1024 * estimate.u.max() + 16 * max(estimate.v.max(), MEASURED_MARGIN * reach.v.max())
    return node.threshold is not None and bool(node.threshold.min() <= within)


def scale_limits(
    layer: FloatLayer, estimate: Reach, reach: Reach, measured: bool, channels: int = 1
) -> ScaleLimits:
    """Returns the limits for a `reach` that was `measured` on data, or else is the best guess."""
    node, margin = layer.node, MEASURED_MARGIN if measured else 1
    u, v, swing = (largest(each, channels) for each in (reach.u, reach.v, reach.swing))
    threshold = np.zeros(1)
    if node.threshold is not None and may_fire(node, estimate, reach):
        threshold = largest(node.threshold, channels)
    levels = _most(*(largest(each, channels) for each in node.named(Unit.STATE).values()))
    # A spike can come from any source, whether or not calibration saw one.
    spiking = [feed for feed in layer.feeds if feed.takes_spikes]
    step = _most(margin * u, levels)
    step = _most(step, *(2 * feed.peaks(channels) for feed in spiking)) + threshold
    if layer.needs_all_of_v:
        drift, bare_drift = margin * v, v
    else:
        drift = np.minimum(SWING_MARGIN * v, max(margin, SWING_MARGIN) * swing + threshold)
        bare_drift = swing + threshold if measured else threshold
    sure = spiking if measured else [feed for feed in layer.feeds if feed.takes_counts]
    least = _most(u if measured else largest(node.bias, channels), levels)
    least = _most(least, *(feed.peaks(channels) for feed in sure)) + threshold
    least = LEAST_MARGIN * _most(least, bare_drift if measured else least)

    if channels > 1 and not measured:  # one input is active all the time more easily than many
        odd = np.any([feed.peaks(channels) > feed.ordinary_peak for feed in layer.feeds], axis=0)
        step = step * np.where(odd, OUTLIER_MARGIN, 1)
    if layer.arithmetic.sums_must_fit and measured:
        # The current bounds one step's sum, and is that sum if it keeps nothing.
        taken = (u + threshold) * layer.headroom / layer.arithmetic.sum_max
        step = _most(step, 2 * taken)
        least = least if node.alpha.any() else _most(least, LEAST_MARGIN * taken)

    growth = layer.target.growth(node)
    space, ceiling = layer.headroom / growth, _ceiling(layer, channels) / growth
    most = np.minimum(space / _most(step, drift, least), ceiling)
    tight = most
    if all(feed.takes_counts for feed in layer.feeds):
        bare = 2 * least if measured else _most(step, bare_drift, least)
        tight = np.maximum(most, np.minimum(space / bare, ceiling))
    ample = (2 if measured else 8) * _most(step, drift * layer.needs_all_of_v, space / ceiling)
    ample = np.minimum(most, space / _most(ample, 2 * largest(estimate.u, channels)))
    return ScaleLimits(ample, most, tight, np.minimum(space / least, ceiling))


def _ceiling(layer: FloatLayer, channels: int) -> Array:
    """Returns the scale at which the worst sum leaves 32 bits, or the drive its own."""
    worst = np.zeros(channels)
    for feed in layer.feeds:
        totals = feed.projection.synapses.totals(np.abs(feed.weight))
        worst += largest(totals, channels) * feed.source_peak
    drive = largest(layer.node.drive, channels)
    return np.minimum(
        SUM_BUDGET / 2 / _most(worst),
        layer.arithmetic.drive_max / layer.arithmetic.unit / _most(drive),
    )


def _most(*sizes: Array) -> Array:
    """Returns the elementwise maximum, but never zero, so that it can divide."""
    return np.max(np.broadcast_arrays(*sizes, 1e-30), axis=0)
