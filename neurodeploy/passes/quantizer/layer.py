"""A float population, with all that the choice of its scale depends on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd

import numpy as np

from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Node,
    Population,
    Projection,
    Sparse,
    State,
    Synapses,
    spread,
)
from neurodeploy.neurons.arithmetic import Arithmetic
from neurodeploy.passes.quantizer import outliers
from neurodeploy.passes.quantizer.rounding import Evidence
from neurodeploy.target import Target


@dataclass(frozen=True, eq=False)
class Feed:
    """A float projection, and the integer signal that it will get."""

    projection: Projection
    origin: Node  # whose values it gets, through any maxima
    source_scale: float
    source_peak: float  # the largest integer that can come
    top: int  # the largest integer weight
    evidence: Evidence | None = None
    is_extra: bool = False  # it holds weights that were too large for another projection

    @cached_property
    def weight(self) -> Array:
        """Returns the float weights for each unit of the integer signal."""
        weight = self.projection.synapses.weight
        return weight if self.source_scale == 1 else weight / np.float32(self.source_scale)

    @cached_property
    def peak(self) -> float:
        return outliers.peak([self.weight])

    @cached_property
    def ordinary_peak(self) -> float:
        return outliers.ordinary_peak([self.weight])

    @property
    def takes_counts(self) -> bool:
        """Returns whether its signal is a few spikes or events, and not a finely scaled value."""
        return not isinstance(self.origin, State) and self.source_scale == 1

    @property
    def takes_spikes(self) -> bool:
        return isinstance(self.origin, Population)

    def peaks(self, channels: int) -> Array:
        """Returns the largest weight into each channel."""
        return channel_peaks(self.projection.synapses, np.abs(self.weight), channels)

    def with_weight(self, weight: Array) -> Feed:
        """Returns the feed with other weights, which are in the model's units."""
        return replace(self, projection=self.projection.with_weight(weight.astype(np.float32)))

    def extra(self, weight: Array) -> Feed:
        """Returns a second projection beside this one, for a few weights."""
        projection = self.with_weight(weight).projection
        if isinstance(projection.synapses, Dense) and projection.delays is None:
            projection = replace(projection, synapses=Sparse.of(projection.synapses.matrix()))
        return replace(self, projection=projection, evidence=None, is_extra=True)


@dataclass(frozen=True, eq=False)
class FloatLayer:
    node: Population  # its inputs are those of `feeds`
    feeds: tuple[Feed, ...]
    arithmetic: Arithmetic
    target: Target
    read: dict[str, int]  # the states that a State reads, each with the bits that it drops
    passes_state: bool  # to other layers, and not only to an output
    is_heard: bool  # whether a layer or an output takes its spikes

    @property
    def headroom(self) -> int:
        """Returns the largest state, in units of weight."""
        return self.arithmetic.state_max // self.arithmetic.unit

    @cached_property
    def channels(self) -> int:
        """Returns how many groups of its neurons could each have a scale."""
        synapses = [feed.projection.synapses for feed in self.feeds]
        rows = [len(each.weight) for each in synapses if isinstance(each, Dense | Conv)]
        return gcd(*rows) or (self.node.shape[0] if len(self.node.shape) == 3 else self.node.size)

    @property
    def may_scale_channels(self) -> bool:
        return self.arithmetic.channel_scales and not self.read

    @property
    def needs_all_of_v(self) -> bool:
        """Returns False where v may saturate, as long as no spike changes."""
        return (
            self.node.threshold is None or "v" in self.read or self.target.wraps_membrane(self.node)
        )

    @cached_property
    def fires_on_ties(self) -> bool:
        """Returns whether the threshold lies just below a short number, as `v >= 1` is written."""
        if self.node.threshold is None:
            return False
        above = np.nextafter(np.unique(self.node.threshold).astype(np.float32), np.inf)
        return all(np.float32(f"{value:.6g}") == value for value in above[:64])

    @property
    def has_outliers(self) -> bool:
        return any(feed.ordinary_peak < feed.peak for feed in self.feeds)

    def with_feeds(self, feeds: list[Feed]) -> FloatLayer:
        node = replace(self.node, inputs=tuple(feed.projection for feed in feeds))
        return replace(self, node=node, feeds=tuple(feeds))

    def outliers_apart(self) -> FloatLayer:
        """Returns the same function, with outliers in projections of their own exponents."""
        kept, extra = [], []
        for feed in self.feeds:
            weight = feed.projection.synapses.weight
            bands = outliers.bands(feed.weight, feed.ordinary_peak)
            extra += [feed.extra(weight * band) for band in bands]
            kept.append(feed.with_weight(weight * (np.abs(feed.weight) <= feed.ordinary_peak)))
        return self.with_feeds(kept + extra)


def channel_peaks(synapses: Synapses, sizes: Array, channels: int) -> Array:
    """Returns the largest of the weights' `sizes` in each channel."""
    if not isinstance(synapses, Sparse):
        return sizes.reshape(channels, -1).max(axis=1).astype(float)
    found = np.zeros(channels)
    np.maximum.at(found, synapses.rows // (synapses.size_out // channels), sizes)
    return found


def largest(values: Array, channels: int) -> Array:
    """Returns each channel's largest magnitude, of a value for the layer, channel or neuron."""
    each = spread(np.abs(values), int(np.lcm(len(values), channels)))
    return each.reshape(channels, -1).max(axis=1).astype(float)


def by_output(projection: Projection, values: Array) -> Array:
    """Returns values for a layer's neurons or channels, arranged to multiply the weights."""
    synapses = projection.synapses
    if isinstance(synapses, Dense | Conv):
        rows = spread(values, len(synapses.weight))
        return rows.reshape(-1, *[1] * (synapses.weight.ndim - 1))
    return spread(values, synapses.size_out)[getattr(synapses, "rows", slice(None))]
