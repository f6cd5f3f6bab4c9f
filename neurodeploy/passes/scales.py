"""Choosing a population's scale: how many integer units of weight stand for 1 in the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurodeploy.ir import Array, Population
from neurodeploy.ir.widths import BYTE_MAX, MAX_EXPONENT, STATE_UNIT

FINE_THRESHOLD = 256  # units; a coarser threshold is worth some headroom
FINE_WEIGHT = 64


@dataclass(frozen=True)
class Limits:
    most: float  # the largest scale that leaves the state its headroom
    utmost: float  # the same without a margin, which exact weights are worth giving up
    roomy: float  # the largest scale at which headroom is still plentiful
    exponents: bool  # whether projections may shift their sums


def exact_scale(
    node: Population, weights: Sequence[Array], tops: Sequence[int], limits: Limits
) -> tuple[float, int] | None:
    """If all weights lie on a grid that fits, a scale and an exponent that keep them exact."""
    step = _grid(weights, min(tops, default=BYTE_MAX))
    if step is None:
        return None
    fitting = min(
        int(
            min(top / max(w.max(initial=0), 1e-30), (top + 1) / max(-w.min(initial=0), 1e-30))
            * step
            + 1e-3
        )
        for w, top in zip(weights, tops, strict=True)
    )
    if fitting < 1:
        return None
    most = min(fitting, int(limits.most * step) or int(limits.utmost * step >= 1))
    if most < 1:
        exponent = int(np.floor(np.log2(limits.most * step)))
        return (2.0**exponent / step, exponent) if limits.exponents else None
    # Prefer a multiple at which thresholds and biases are whole too.
    others = [node.bias, node.drive * STATE_UNIT, node.v_reset * STATE_UNIT]
    others += [] if node.threshold is None else [node.threshold]
    values = np.unique(np.concatenate(others))[:64].astype(float) / step
    multiples = np.arange(1, most + 1)
    whole = multiples[_is_whole(multiples[:, None] * values).all(axis=1)]
    if len(whole) and node.beta.min() == 1 and not node.alpha.any():
        return whole[0] / step, 0  # nothing is ever rounded, so all the rest can be headroom
    multiple = whole[-1] if len(whole) else most
    largest = max(float(np.abs(w).max(initial=0)) for w in weights)
    exponent = _refinement(node, multiple / step, [largest], limits)
    return multiple * 2.0**exponent / step, exponent


def full_range_scale(
    node: Population, clips: Sequence[Array], tops: Sequence[int], limits: Limits
) -> Array:
    """A scale for the layer, or each channel, at which the largest clip fills its range."""
    steps = [clip / top for clip, top in zip(clips, tops, strict=True)]
    coarsest = np.maximum(np.max(np.broadcast_arrays(*steps, np.zeros(1)), axis=0), 1e-30)
    base = 1 / float(coarsest.max())
    exponent = 0
    if limits.exponents and base > limits.most:
        exponent = int(np.floor(np.log2(limits.most / base)))
    elif limits.exponents:
        exponent = _refinement(node, base, [float(clip.max()) for clip in clips], limits)
    # Channels with small weights gain resolution, but only out of plentiful headroom.
    scale = np.minimum(
        2.0**exponent / coarsest, min(limits.most, max(limits.roomy, base * 2.0**exponent))
    )
    if node.threshold is not None and len(scale) % len(node.threshold) == 0:
        units = scale * np.repeat(node.threshold, len(scale) // len(node.threshold))
        scale = scale * np.where(units >= 8, np.floor(units) / np.maximum(units, 8), 1)
    return scale


def _refinement(node: Population, scale: float, largest: Sequence[float], limits: Limits) -> int:
    """Extra bits for a coarse threshold, or for the projection with the smallest weights."""
    wanted = max([FINE_WEIGHT / (scale * size) for size in largest if size] + [1])
    if node.threshold is not None and node.threshold.any():
        wanted = max(wanted, FINE_THRESHOLD / (scale * float(np.abs(node.threshold).mean())))
    bits = min(np.ceil(np.log2(wanted)), np.floor(np.log2(limits.roomy / scale)), MAX_EXPONENT)
    return max(int(bits), 0) if limits.exponents else 0


def _is_whole(values: Array) -> Array:
    return np.abs(values - np.rint(values)) <= 3e-7 * np.abs(values)  # float32's own error


def _grid(weights: Sequence[Array], top: int) -> float | None:
    """The largest step of which every weight is a multiple, up to top + 1 times."""
    largest = max((float(np.abs(w).max(initial=0)) for w in weights), default=0)
    if not largest:
        return None
    some = np.concatenate([w[w != 0][:64] for w in weights]).astype(float) / largest
    counts = np.arange(1, top + 2)
    counts = counts[_is_whole(counts[:, None] * some).all(axis=1)]
    while len(counts):
        scaled = [w.astype(float) * (counts[0] / largest) for w in weights]
        misfits = np.concatenate([each[~_is_whole(each)][:64] for each in scaled]) / counts[0]
        if not len(misfits):
            return largest / counts[0]
        counts = counts[1:][_is_whole(counts[1:, None] * misfits).all(axis=1)]
    return None
