"""Weights that are whole multiples of a step, as training for quantization leaves them.

The step may be the layer's, or each channel's: from scales for each channel, or from a BatchNorm
that was folded in.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurodeploy.ir import Array, Sparse
from neurodeploy.ir.widths import BYTE_MAX
from neurodeploy.passes.quantizer.layer import Feed, FloatLayer, by_output

TRAINED = 16  # fewer weights than these may lie on a grid by chance


def find_steps(layer: FloatLayer) -> Array | None:
    """Returns the layer's step, or each channel's, if the weights then fit their width."""
    top = min((feed.top for feed in layer.feeds), default=BYTE_MAX)
    steps = _steps(layer, top + 1)
    return steps if steps is not None and multiples(layer, steps) >= 1 else None


def multiples(layer: FloatLayer, steps: Array) -> int:
    """Returns how many times the weights, counted in steps, would fit their width."""
    fitting = []
    for feed in layer.feeds:
        counts = _counts(feed, steps)
        high, low = float(counts.max(initial=0)), -float(counts.min(initial=0))
        fitting.append(min(feed.top / max(high, 1e-9), (feed.top + 1) / max(low, 1e-9)))
    return int(min(fitting))


def spilled(layer: FloatLayer) -> FloatLayer | None:
    """Returns the same function, if a grid has as many levels as the width, but lies off its
    middle.

    A zero point does that, and so does a negative gain, which turns -128 into 128. What passes
    the range moves to a second projection.
    """
    top = min((feed.top for feed in layer.feeds), default=0)
    steps = _steps(layer, 2 * top + 1) if top >= 7 and _is_large(layer) else None
    if steps is None:
        return None
    kept, extra = [], []
    for feed in layer.feeds:
        counts, step = _counts(feed, steps), by_output(feed.projection, steps) * feed.source_scale
        if max(np.ptp(row) for row in _rows(feed, counts, layer.channels)) > 2 * top + 1:
            return None
        inside = np.clip(counts, -top - 1, top)
        kept.append(feed.with_weight(inside * step))
        while (counts := counts - inside).any():
            inside = np.clip(counts, -top - 1, top)
            extra.append(feed.extra(inside * step))
    return layer.with_feeds(kept + extra)


def is_trained(layer: FloatLayer) -> bool:
    """Returns whether the weights of each projection lie on some grid, and not by chance."""
    free = unrestricted(layer)
    alone = (find_steps(free.with_feeds([feed])) for feed in layer.feeds)
    varied = any(len(np.unique(feed.weight.flat[:TRAINED])) > 1 for feed in layer.feeds)
    return varied and _is_large(layer) and all(steps is not None for steps in alone)


def unrestricted(layer: FloatLayer) -> FloatLayer:
    """Returns the layer as if each channel could have its own scale."""
    return replace(
        layer, arithmetic=replace(layer.arithmetic, channel_scales=True), passes_state=False
    )


def _is_large(layer: FloatLayer) -> bool:
    return bool(sum(np.count_nonzero(feed.weight) for feed in layer.feeds) >= TRAINED)


def is_whole(values: Array) -> Array:
    return np.abs(values - np.rint(values)) <= 4e-7 * np.abs(values)  # float32's own error


def _counts(feed: Feed, steps: Array) -> Array:
    return np.rint(feed.weight / by_output(feed.projection, steps))


def _steps(layer: FloatLayer, most: int) -> Array | None:
    if step := _step([feed.weight for feed in layer.feeds], most):
        return np.array([step])
    # A single weight is a grid of its own, which says nothing.
    weights = sum(np.count_nonzero(feed.weight) for feed in layer.feeds)
    if not layer.arithmetic.channel_scales or layer.passes_state or weights < 2 * layer.channels:
        return None
    steps = []
    for rows in zip(*(_rows(f, f.weight, layer.channels) for f in layer.feeds), strict=True):
        if (step := _step(rows, min(most, 2 * BYTE_MAX + 1))) is None:
            return None
        steps.append(step)
    return np.array([step or max(steps) for step in steps])


def _rows(feed: Feed, values: Array, channels: int) -> Sequence[Array] | Array:
    """Returns each channel's part of some values that are shaped like the weights."""
    synapses = feed.projection.synapses
    if not isinstance(synapses, Sparse):
        return values.reshape(channels, -1)
    order = np.argsort(synapses.rows)
    firsts = np.arange(1, channels) * (synapses.size_out // channels)
    rows = np.split(values[order], synapses.rows[order].searchsorted(firsts))
    return [np.append(row, 0) for row in rows]


def _step(weights: Sequence[Array], most: int) -> float | None:
    """Returns the largest step of which each weight is a multiple, up to `most` times. 0 if all are
    0."""
    largest = max((float(np.abs(w).max(initial=0)) for w in weights), default=0)
    if not largest:
        return 0.0
    some = np.concatenate([w[w != 0][:64] for w in weights]).astype(float) / largest
    counts = np.arange(1, most + 1)
    counts = counts[is_whole(counts[:, None] * some).all(axis=1)]
    while len(counts):
        scaled = [w.astype(float) * (counts[0] / largest) for w in weights]
        misfits = np.concatenate([each[~is_whole(each)][:64] for each in scaled]) / counts[0]
        if not len(misfits):
            return largest / counts[0]
        counts = counts[1:][is_whole(counts[1:, None] * misfits).all(axis=1)]
    return None
