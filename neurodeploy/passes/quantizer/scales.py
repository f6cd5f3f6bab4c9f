"""Choosing a population's scale: how many integer units of weight stand for 1 in the model."""

from collections.abc import Sequence

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.neurons.kind import Unit
from neurodeploy.passes.quantizer import grids
from neurodeploy.passes.quantizer.fitting import SLOW
from neurodeploy.passes.quantizer.headroom import ScaleLimits
from neurodeploy.passes.quantizer.layer import FloatLayer, largest

FINE_THRESHOLD = 256  # units; a coarser threshold is worth some headroom
FINE_WEIGHT = 64
CHANNEL_FINENESS = 16  # on its own grid a channel's threshold is never whole, so it gets more


def layer_grid_scale(
    layer: FloatLayer, step: float, limits: ScaleLimits, fineness: float
) -> tuple[Array, int] | None:
    """Returns a scale and an exponent at which weights on one grid stay exact."""
    node, limit = layer.node, float(limits.usual.min()) * step
    most = min(grids.multiples(layer, np.array([step])), int(limit))
    most = most or int(limits.tight.min() * step >= 1)
    if not most:
        exponent = int(np.floor(np.log2(limit)))
        return (
            None
            if not layer.arithmetic.max_exponent or exponent < -31
            else (np.array([2.0**exponent / step]), exponent)
        )
    # Prefer a multiple at which thresholds and biases are whole too.
    others = [each * layer.arithmetic.unit for each in node.named(Unit.DRIVE, Unit.STATE).values()]
    others += [node.bias, *node.named(Unit.THRESHOLD).values()]
    values = np.unique(np.concatenate(others))[:64].astype(float) / step
    multiples = np.arange(1, most + 1)
    whole = multiples[grids.is_whole(multiples[:, None] * values).all(axis=1)]
    only_adds = node.beta.min() == 1 and not node.alpha.any() and not layer.passes_state
    if layer.fires_on_ties:  # its threshold is a unit too low, which is to be very little
        fineness = np.inf
    elif len(whole) and only_adds:
        return whole[:1] / step, 0  # nothing is ever rounded, so all the rest can be headroom
    scale = np.array([whole[-1] if len(whole) else most]) / step
    exponent = _refinement(layer, scale, [max(f.peak for f in layer.feeds)], limits, fineness)
    return scale * 2.0**exponent, exponent


def channel_grid_scale(
    layer: FloatLayer, steps: Array, limits: ScaleLimits, fineness: float
) -> tuple[Array, int]:
    """Returns the same for a grid in each channel. One too fine for its state is given up."""
    spare = limits.tight * steps
    if (usual := np.median(spare)) < 1:
        exponent = max(int(np.floor(np.log2(spare[spare > usual / 8].min()))), -31)
    else:
        fitting = np.where(spare >= 1, 1 / steps, 1 / steps.max())
        exponent = _refinement(layer, fitting, [], limits, CHANNEL_FINENESS * fineness)
    return np.minimum(2.0**exponent / steps, limits.tight), exponent


def first_scale(layer: FloatLayer, clips: Sequence[Array], limits: ScaleLimits) -> Array:
    """Returns the scale at which the largest clip fills its range, if the state has room."""
    full, most, ample = _filling(layer, clips), float(limits.usual.min()), float(limits.ample.min())
    base = float(full.min())
    if base <= most:
        exponent = _refinement(layer, np.array([base]), [float(c.max()) for c in clips], limits)
        if ample == most:  # v's swing has taken the room, and the channels need it more
            spare = int(np.floor(np.log2(most / np.quantile(full, 0.9))))
            exponent = int(np.clip(spare, max(exponent - 2, 0), exponent))
    else:
        exponent = int(np.floor(np.log2(most / base))) if layer.arithmetic.max_exponent else 0
    # Channels with small weights gain resolution, but only out of plentiful headroom.
    plentiful = np.minimum(limits.usual, np.maximum(limits.ample, base * 2.0**exponent))
    scale = np.minimum(full * 2.0**exponent, plentiful)
    return _with_whole_thresholds(layer, scale)


def finest_scale(layer: FloatLayer, clips: Sequence[Array], limits: ScaleLimits) -> Array:
    """Returns the finest scale that the limits allow, and that an exponent can make use of."""
    full = _filling(layer, clips)
    spare = np.floor(np.log2(limits.usual.min() / full.min()))
    exponent = np.clip(spare, 0, layer.arithmetic.max_exponent)
    scale = np.minimum(full * 2.0**exponent, limits.usual)
    if layer.node.bias.any() and layer.node.alpha.max() > SLOW and len(scale) > 1:
        return _with_whole_biases(layer, scale, np.minimum(full * 2.0**exponent, limits.last))
    return _with_whole_thresholds(layer, scale)


def _filling(layer: FloatLayer, clips: Sequence[Array]) -> Array:
    """Returns the scale at which the ordinary weights fill their range with no exponent."""
    steps = [c / feed.top for c, feed in zip(clips, layer.feeds, strict=True) if not feed.is_extra]
    coarsest = np.max(np.broadcast_arrays(*steps, np.zeros(1)), axis=0)
    return 1 / np.maximum(np.where(coarsest > 1e-30, coarsest, coarsest.max()), 1e-30)


def _with_whole_thresholds(layer: FloatLayer, scale: Array) -> Array:
    threshold = layer.node.threshold
    if threshold is None or len(scale) % len(threshold):
        return scale
    units = scale * np.repeat(threshold, len(scale) // len(threshold))
    return scale * np.where(units >= 8, np.floor(units) / np.maximum(units, 8), 1)


def _with_whole_biases(layer: FloatLayer, scale: Array, limit: Array) -> Array:
    """Returns a scale at which the bias is whole, since a slow current adds up its error."""
    units = scale * largest(layer.node.bias, len(scale))
    up, down = (scale * each(units) / np.maximum(units, 1e-30) for each in (np.ceil, np.floor))
    rises = (units % 1 > 0.5) & (up <= limit)
    return np.where(rises, up, np.where(units >= 1, down, scale))


def _refinement(
    layer: FloatLayer,
    scale: Array,
    peaks: Sequence[float],
    limits: ScaleLimits,
    fineness: float = 1,
) -> int:
    """Returns extra bits for a coarse threshold, small weights, or a state that drops low bits."""
    threshold, coarsest = layer.node.threshold, float(scale.min())
    wanted = [1.0, *(FINE_WEIGHT / (coarsest * size) for size in peaks if size)]
    wanted += [2**shift / layer.arithmetic.unit for shift in layer.read.values()]
    if threshold is not None and threshold.any():
        wanted.append(FINE_THRESHOLD / (coarsest * float(np.abs(threshold).mean())))
    spare = np.floor(np.log2((limits.ample / scale).min()))
    bits = min(np.ceil(np.log2(max(wanted) * fineness)), spare, layer.arithmetic.max_exponent)
    return max(int(bits), 0)
