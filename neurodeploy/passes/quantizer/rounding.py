"""Rounding weights so that their errors cancel, with calibration data or without.

A neuron feels its inputs summed over its integration time, so those sums weigh each error. The
clipping range is searched, and each input's rounding error is passed on to the inputs that go
with it and are still to be rounded (GPTQ: Frantar et al., arXiv:2210.17323).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurodeploy.ir import Array, Conv, Dense, Population, Projection

MAX_WINDOW = 30  # steps
MAX_BLOCK = 1536  # inputs that compensate one another; time and memory grow with its square
MAX_ROWS = 8192  # of summed inputs, for each projection
MAX_VALUES = 2**26
DAMPING = 0.02  # of the mean input power, so that weak evidence moves no weight far


@dataclass(frozen=True)
class Evidence:
    """What a projection's weight rows are multiplied with: (rows, groups, inputs per group)."""

    rows: Array
    steps: float  # that a row sums, on average

    @property
    def power(self) -> Array:
        return np.einsum("rgi,rgi->gi", self.rows, self.rows) / len(self.rows)

    @cached_property
    def is_centred(self) -> bool:
        """Returns whether the inputs take both signs, so that they have little mean."""
        return bool(np.abs(self.rows.sum(axis=0)).sum() < np.abs(self.rows).sum() / 2)


def window_steps(node: Population) -> int:
    memory = sum(1 / max(1 - float(np.mean(kept)), 1e-3) for kept in (node.alpha, node.beta)) - 1
    return int(np.clip(round(memory), 1, MAX_WINDOW))


def summed(signal: Array, window: int) -> Array:
    """Returns a signal (samples, steps, size) as sums over windows of steps: (frames, size)."""
    total = signal[:, ::window].astype(np.float32)
    for step in range(1, min(window, signal.shape[1])):
        total[:, : len(range(step, signal.shape[1], window))] += signal[:, step::window]
    return total.reshape(-1, signal.shape[2])


def row_budget(projection: Projection) -> int:
    synapses = projection.synapses
    width = synapses.weight[0].size * (synapses.groups if isinstance(synapses, Conv) else 1)
    return min(MAX_ROWS, max(MAX_VALUES // width, 64))


def weight_inputs(
    projection: Projection, frames: Array, count: int, rng: np.random.Generator
) -> Array:
    """Returns at most `count` of the input vectors that the weight rows meet in these frames."""
    synapses = projection.synapses
    if isinstance(synapses, Dense):
        return frames[np.sort(rng.permutation(len(frames))[:count]), None]
    assert isinstance(synapses, Conv)
    grid = (len(frames), *synapses.window.out)
    frame, y, x = np.unravel_index(rng.permutation(int(np.prod(grid)))[:count], grid)
    patches = np.stack(
        [read[frame, :, y, x] for _, _, read in synapses.window.taps(frames)], axis=-1
    )
    return patches.reshape(len(patches), synapses.groups, -1)


def search_clip(weight: Array, evidence: Evidence, top: int, per_channel: bool) -> Array:
    """Returns, for each output channel, the magnitude that is to become the integer `top`."""
    rows = weight.reshape(len(weight), -1)
    power = np.repeat(evidence.power, len(rows) // len(evidence.power), axis=0)
    sizes = np.abs(rows)
    axis = 1 if per_channel else None
    # Calibration says nothing about an input that it never saw, so its weights are not clipped.
    unseen = sizes.max(axis, initial=0, where=power == 0, keepdims=True)
    largest = np.maximum(sizes.max(axis, keepdims=True), 1e-30)
    power = power + 5 * DAMPING * power.mean()
    best, least = largest, np.inf
    for share in np.geomspace(1, max(0.15, 1 - 12 / top), 16 if top < 64 else 4):
        clip = np.maximum(largest * np.float32(share), unseen)
        step = clip / top
        error = np.clip(np.rint(rows / step), -top - 1, top) * step - rows
        cost = (error * error * power).sum(axis, keepdims=True)
        best, least = np.where(cost < least, clip, best), np.minimum(cost, least)
    return best.ravel().astype(float)


def offset_floor(weight: Array, evidence: Evidence, source_scale: float, exponent: int) -> Array:
    """Returns weights that give back the half unit which flooring takes from a step's sum.

    Over a long integration that adds up. A bias would put it back on silent steps too, so the
    weights do: each gains in proportion to its input's mean.
    """
    rows, steps = evidence.rows * np.float32(source_scale), evidence.steps
    lost = (2.0**-exponent - 1) / 2 * steps * (1 - np.exp(-np.abs(rows).sum(axis=2) / steps))
    mean = rows.mean(axis=0)
    along = np.einsum("rgi,gi->rg", rows, mean, dtype=float)
    gain = (along * lost).sum(axis=0) / np.maximum((along * along).sum(axis=0), 1e-30)
    offsets = np.repeat(mean * gain[:, None], len(weight) // len(mean), axis=0)
    return weight + offsets.reshape(weight.shape).astype(np.float32)


def round_balanced(weight: Array) -> Array:
    """Rounds so that each neuron and each kernel keeps its total (SQuant: Guo et al., 2022).

    Spikes are never negative, so an error in those totals would act as a bias.
    """
    kernels = weight.reshape(*weight.shape[:2], -1)
    sums = kernels.sum(axis=2, dtype=float)
    totals = _round_to(sums, np.rint(sums.sum(axis=1)))
    return (_round_to(kernels, totals) if kernels.shape[2] > 1 else totals).reshape(weight.shape)


def _round_to(values: Array, totals: Array) -> Array:
    """Rounds to these totals over the last axis. The values nearest a tie go the other way."""
    rounded = np.rint(values)
    missing = (totals - rounded.sum(axis=-1, dtype=float))[..., None]
    order = np.argsort((rounded - values) * np.sign(missing))
    moved = np.empty(values.shape, bool)
    np.put_along_axis(moved, order, np.arange(values.shape[-1]) < np.abs(missing), axis=-1)
    return rounded + np.sign(missing) * moved


def round_compensated(weight: Array, evidence: Evidence, top: int, kept: Array) -> Array:
    """Rounds weights, already in integer units, to the range -top-1 .. top, and those that are
    not `kept` to zero."""
    groups = evidence.rows.shape[1]
    rows, kept = (each.reshape(groups, len(weight) // groups, -1) for each in (weight, kept))
    unseen = rows * (evidence.power == 0)[:, None]
    rounded = round_balanced(unseen.reshape(weight.shape)) if unseen.any() else unseen
    rounded = np.clip(rounded, -top - 1, top).reshape(rows.shape)
    for group, power in enumerate(evidence.power):
        for block in _blocks(power):
            inputs, free = evidence.rows[:, group, block], kept[group][:, block]
            rounded[group][:, block] = _compensate(rows[group][:, block], inputs, top, free)
    return rounded.reshape(weight.shape)


def _blocks(power: Array) -> Iterator[Array]:
    """Yields blocks of neighbouring inputs that were seen, the strongest first."""
    seen = np.flatnonzero(power)
    for block in np.array_split(seen, -(-len(seen) // MAX_BLOCK)) if len(seen) else ():
        yield block[np.argsort(-power[block], kind="stable")]


def _compensate(weight: Array, inputs: Array, top: int, kept: Array) -> Array:
    size = inputs.shape[1]
    moments = (inputs.T @ inputs).astype(float)
    # With fewer rows than inputs the moments overfit, and need more damping.
    damping = DAMPING * (1 + 10 * min(size / len(inputs), 1))
    moments[np.diag_indices(size)] += damping * moments.diagonal().mean()
    # With moments = U D U', U passes on the errors as GPTQ does, and no inverse is needed (the
    # form is called LDLQ). Its transpose keeps each input's shares in one row.
    factor = np.linalg.cholesky(moments[::-1, ::-1]).T[::-1, ::-1]
    shares = np.divide(factor, factor.diagonal()[:, None], dtype=np.float32, order="C")
    exact, kept = (np.array(each.T, np.float32, order="C") for each in (weight, kept))
    columns, errors = exact.copy(), np.zeros_like(exact)
    for start in range(0, size, 64):
        stop = min(start + 64, size)
        columns[start:stop] += shares[start:stop, :start] @ errors[:start]
        for index in range(start, stop):
            wanted = np.rint(columns[index] + shares[index, start:index] @ errors[start:index])
            columns[index] = np.minimum(np.maximum(wanted, -top - 1), top) * kept[index]
            errors[index] = exact[index] - columns[index]
    return columns.T
