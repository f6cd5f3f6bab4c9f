"""A float layer as an integer one, at a given scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurodeploy.ir import Array, Conv, Dense, Population, Projection, compact, spread
from neurodeploy.ir.widths import BYTE_MAX, MAX_WEIGHT, fits_a_byte
from neurodeploy.neurons.kind import FACTORS, Unit
from neurodeploy.passes.quantizer import rounding
from neurodeploy.passes.quantizer.layer import Feed, FloatLayer, by_output, channel_peaks, largest

SLOW = 1 - 1 / 32  # a current that keeps this much takes too long to settle at its gain
FEW_STEPS = 16  # of a channel's largest weight: it has lost three of eight bits


@dataclass(frozen=True)
class Fit:
    layer: FloatLayer
    node: Population  # in integers
    scale: Array
    is_exact: bool  # its weights were on a grid, and were only counted

    def coarse_channels(self) -> Array:
        """Returns for each channel whether far larger ones leave its weights only a few steps."""
        channels, inputs = self.layer.channels, [each.synapses for each in self.node.inputs]
        if self.is_exact or not inputs:
            return np.zeros(channels, bool)
        sizes = [channel_peaks(each, np.abs(each.weight, dtype=int), channels) for each in inputs]
        steps = np.max(sizes, axis=0)
        is_fed = np.any([feed.peaks(channels) for feed in self.layer.feeds], axis=0)
        return is_fed & (steps < min(FEW_STEPS, steps.max() / 4))


def exact(layer: FloatLayer, scale: Array, exponent: int) -> Fit:
    inputs = [
        with_integers(
            f.projection, f.weight * by_output(f.projection, scale / 2.0**exponent), exponent
        )
        for f in layer.feeds
    ]
    return Fit(layer, _population(layer, inputs, scale, exact=True), scale, True)


def as_is(layer: FloatLayer) -> Fit:
    """Returns a layer of Loihi's own integers. Its mixed-sign weights fit a byte once halved."""
    wide = any(feed.peak > BYTE_MAX for feed in layer.feeds)
    return exact(
        layer, np.ones(1), int(wide and not any((f.weight % 2).any() for f in layer.feeds))
    )


def rough(layer: FloatLayer) -> Fit:
    """Returns a layer as large as it will be: no weight is lost, and they fill their bits."""
    channels = layer.channels if layer.may_scale_channels else 1
    steps = np.max([np.full(channels, 1e-4), *(f.peaks(channels) / f.top for f in layer.feeds)], 0)
    inputs = []
    for feed in layer.feeds:
        weight = feed.weight / by_output(feed.projection, steps).astype(np.float32)
        weight = np.copysign(np.ceil(np.abs(weight)).clip(max=feed.top), weight)
        inputs.append(with_integers(feed.projection, weight, 0))
    return Fit(layer, _population(layer, inputs, 1 / steps, exact=False), 1 / steps, False)


def rounded(layer: FloatLayer, scale: Array, clips: Sequence[Array], floors: bool = True) -> Fit:
    """Returns the layer with its weights rounded at a scale. Where the scale is too coarse for the
    weights, they keep their bits and their sum is floored. Without `floors`, counts meet coarser
    weights instead, whose errors have no bias."""
    inputs = []
    for feed, clip in zip(layer.feeds, clips, strict=True):
        units = float((largest(clip, len(scale)) * scale).max())
        exponent = max(int(np.ceil(np.log2(units / feed.top) - 1e-6)), -31) if units > 1e-20 else 0
        if not layer.arithmetic.max_exponent or (feed.takes_counts and not floors):
            exponent = max(exponent, 0)
        inputs.append(with_integers(feed.projection, _rounded(feed, scale, exponent), exponent))
    return Fit(layer, _population(layer, inputs, scale, exact=False), scale, False)


def clips(layer: FloatLayer, channels: int) -> list[Array]:
    """Returns, for each projection, the magnitude that is to fill a layer's or channel's range."""
    return [
        largest(rounding.search_clip(f.weight, f.evidence, f.top, channels > 1), channels)
        if f.evidence
        else f.peaks(channels)
        for f in layer.feeds
    ]


def with_integers(projection: Projection, weight: Array, exponent: int) -> Projection:
    weight = np.rint(weight)
    weight = weight.astype(np.int8 if fits_a_byte(weight) else np.int16)
    return replace(projection.with_weight(weight), exponent=exponent)


def whole(values: Array) -> Array:
    return np.rint(values).astype(np.int32)


def _rounded(feed: Feed, scale: Array, exponent: int) -> Array:
    wanted = feed.weight * by_output(feed.projection, scale / 2.0**exponent).astype(np.float32)
    if feed.evidence and exponent < 0 and not feed.evidence.is_centred:
        wanted = rounding.offset_floor(wanted, feed.evidence, feed.source_scale, exponent)
    if feed.evidence:  # A pruned weight takes up no other weight's error.
        wanted = rounding.round_compensated(wanted, feed.evidence, feed.top, feed.weight != 0)
    elif isinstance(feed.projection.synapses, Dense | Conv):
        wanted = rounding.round_balanced(wanted)
    return np.clip(wanted, -feed.top - 1, feed.top)


def _floored_away(layer: FloatLayer, inputs: list[Projection]) -> Array:
    """Returns what each neuron loses in a step from sums of centred input, in units of weight. No
    change of the weights can give that back, so the bias does."""
    lost = np.zeros(layer.node.size)
    centred = {f.projection.source for f in layer.feeds if f.evidence and f.evidence.is_centred}
    for each in inputs:
        if each.exponent < 0 and each.source in centred:
            is_fed = each.synapses.totals(each.synapses.weight != 0) > 0
            lost += (1 - 2.0**each.exponent) / 2 * spread(is_fed, len(lost))
    return lost


def _population(
    layer: FloatLayer, inputs: list[Projection], scale: Array, exact: bool
) -> Population:
    node, arithmetic = layer.node, layer.arithmetic

    def scaled(values: Array) -> Array:
        size = max(len(values), len(scale)) if 1 in (len(values), len(scale)) else node.size
        return spread(values, size) * spread(scale, size)

    def stored(values: Array) -> Array:
        return compact(spread(whole(values), node.size), node.shape)

    bias, drive = scaled(node.bias), scaled(node.drive) * arithmetic.unit
    if not exact and (lost := _floored_away(layer, inputs)).any():
        bias = spread(bias, node.size) + lost
    if bias.any():  # what whole units miss goes to v, at the gain that u would give it
        kept = np.minimum(spread(node.alpha, node.size), SLOW)
        missed = spread(bias - np.rint(bias), node.size) * arithmetic.unit
        drive = spread(drive, node.size) + np.where(kept < SLOW, missed / (1 - kept), 0)

    def quantized(name: str, unit: Unit) -> Array:
        values = node.parameters[name]
        if unit in (*FACTORS, Unit.COUNT):
            top = MAX_WEIGHT if unit is Unit.GAIN else arithmetic.state_max
            return whole(np.minimum(values.astype(float) * unit.one(arithmetic), top))
        if unit is Unit.THRESHOLD:  # Between two whole sums, a threshold acts like the lower one.
            units, slack = scaled(values.astype(float)), -1e-6 if layer.fires_on_ties else 1e-6
            units = np.floor(units + slack * np.abs(units)) if exact else np.rint(units)
            return stored(np.minimum(units * arithmetic.unit, arithmetic.never))
        values = drive if name == "drive" else scaled(values) * arithmetic.unit
        return stored(arithmetic.nearest_drive(values) if unit is Unit.DRIVE else values)

    parameters = {name: quantized(name, unit) for name, unit in node.kind.parameters.items()}
    return replace(node, inputs=tuple(inputs), parameters=parameters, bias=stored(bias))
