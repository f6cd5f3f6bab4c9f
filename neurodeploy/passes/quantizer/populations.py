"""One population from floats to checked integers, and what to tell the user about it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurodeploy.ir import Array, Graph, State, spread
from neurodeploy.ir.widths import BYTE_MAX
from neurodeploy.passes.quantizer import excerpts, grids, headroom, mending, remarks
from neurodeploy.passes.quantizer.calibration import Calibration
from neurodeploy.passes.quantizer.fitting import Fit
from neurodeploy.passes.quantizer.layer import FloatLayer, largest
from neurodeploy.passes.quantizer.reach import Reach, estimate_reach
from neurodeploy.passes.quantizer.self_check import Comparison

STRONG = 32  # without calibration, the count on every input that spare bits leave room for


@dataclass(frozen=True)
class Outcome:
    fit: Fit
    excess: float = 0.0  # its error, over what would be good
    notes: tuple[remarks.Note, ...] = ()
    refusal: str | None = None


class Populations:
    """Quantizes the populations of one network, in its order."""

    def __init__(self, network: Graph, steps: int | None, data: Calibration | None) -> None:
        self.network, self.steps, self.data = network, steps, data
        self.probed_states: dict[str, Array] = {}

    def quantize(self, layer: FloatLayer) -> Outcome:
        if (steps := grids.find_steps(layer)) is None and (spilled := grids.spilled(layer)):
            layer, steps = spilled, grids.find_steps(spilled)
        comparison = self._comparison(layer, on_grid=steps is not None)
        reach = self._reach(layer, comparison)
        limits = self._limits(layer, reach)

        def limits_for(channels: int) -> headroom.ScaleLimits:
            return self._limits(layer, self._closer(layer, channels) or reach, channels)

        if self._is_worth_a_closer_look(layer, reach, limits):
            limits = limits_for(1)
        if not self.data:
            modest = self._modest(layer, limits)
            if steps is None or grids.multiples(modest, steps):
                layer = modest
        live = self._live(layer)
        first = mending.first_fit(layer, steps, limits, limits_for, live)
        trial = mending.mend(first, steps, limits_for, comparison)
        fit, score = trial.fit, trial.score
        if not score.tolerable:
            return Outcome(fit, score.excess, (), remarks.refusal(layer, score, reach, self.data))
        fires = headroom.may_fire(layer.node, self.estimates[layer.node.name], reach)
        notes = [*remarks.on_parameters(fit, fires), *remarks.on_grid(layer, fit)]
        notes += remarks.on_channels(fit, live)
        return Outcome(fit, score.excess, (*notes, *remarks.on_check(fit, score, fit is not first)))

    @cached_property
    def estimates(self) -> dict[str, Reach]:
        return estimate_reach(self.network, self.steps, self.data.peak if self.data else 1)

    @cached_property
    def _strong(self) -> dict[str, Reach]:
        return estimate_reach(self.network, self.steps, STRONG)

    def _live(self, layer: FloatLayer) -> Array:
        """Returns for each channel whether its state is read, or its weights can make it fire."""
        node, channels = layer.node, layer.channels
        if layer.read or node.threshold is None:
            return np.ones(channels, bool)
        reach = 4 * spread(self.estimates[node.name].v, node.size)  # an input may count several
        return largest(1.0 * (reach > spread(node.threshold, node.size)), channels) > 0

    def _comparison(self, layer: FloatLayer, on_grid: bool) -> Comparison:
        if self.data:
            return Comparison(layer, self.data.excerpts[layer.node.name], on_grid, probes=False)
        excerpt = excerpts.probed(layer, self.steps, self.probed_states)
        comparison = Comparison(layer, excerpt, on_grid, probes=True)
        for state in self.network.states(layer.node.name) if layer.passes_state else ():
            values = comparison.exact[state.variable][excerpt.kinds < excerpts.STRENGTHS]
            self.probed_states[state.name] = np.stack(np.split(values, excerpts.STRENGTHS))
        return comparison

    def _reach(self, layer: FloatLayer, comparison: Comparison) -> Reach:
        node, excerpt = layer.node, comparison.excerpt
        if self.data:
            return self.data.reach[node.name]
        # The probes show a few neurons' swing. That of the others is in proportion to their input.
        estimate = self.estimates[node.name]
        usual = comparison.reach.swing[excerpt.kinds % excerpts.STRENGTHS > 0].max(axis=0)
        ratio = (usual / np.maximum(excerpt.pick(estimate.u, node.size), 1e-30)).max()
        reads_state = any(isinstance(feed.origin, State) for feed in layer.feeds)
        u = self._strong[node.name].u if reads_state else estimate.u  # a state has bits to spare
        swing = ratio * estimate.u
        # The estimate knows only a leak, and not what further states make of the input.
        v = np.maximum(spread(estimate.v, node.size), spread(swing, node.size))
        return Reach(u, v if node.kind.further_states else estimate.v, swing)

    def _closer(self, layer: FloatLayer, channels: int) -> Reach | None:
        """Returns each channel's measured reach. A quiet one gets as much as the others'
        weights."""
        if not self.data:
            return None
        peaks = np.max([np.zeros(channels), *(f.peaks(channels) for f in layer.feeds)], axis=0)
        seen = [
            largest(v, channels) for v in vars(self.data.neuron_reach[layer.node.name]).values()
        ]
        return Reach(*(np.maximum(v, np.median(v / (peaks + 1e-30)) * peaks) for v in seen))

    def _limits(self, layer: FloatLayer, reach: Reach, channels: int = 1) -> headroom.ScaleLimits:
        estimate = self.estimates[layer.node.name]
        return headroom.scale_limits(layer, estimate, reach, self.data is not None, channels)

    def _is_worth_a_closer_look(
        self, layer: FloatLayer, reach: Reach, limits: headroom.ScaleLimits
    ) -> bool:
        """Returns whether v drifts so far that holding all of it would cost precision."""
        if not self.data or layer.needs_all_of_v or reach.v.max() <= 4 * reach.u.max():
            return False
        units = [
            feed.peak * feed.source_scale * limits.usual[0] for feed in layer.feeds if feed.peak
        ]
        return bool(limits.ample[0] == limits.usual[0] or min(units, default=np.inf) < BYTE_MAX)

    def _modest(self, layer: FloatLayer, limits: headroom.ScaleLimits) -> FloatLayer:
        """Returns the layer with bits past the eighth only where headroom is plentiful."""
        feeds = []
        for feed in layer.feeds:
            spare = limits.usual[0] / (4 if feed.takes_spikes else STRONG)
            feeds.append(replace(feed, top=min(feed.top, max(int(feed.peak * spare), BYTE_MAX))))
        return layer.with_feeds(feeds) if any(f.top > BYTE_MAX for f in layer.feeds) else layer
