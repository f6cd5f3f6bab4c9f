"""Comparing an output with the float model's, where no label judges it.

A difference is measured against how much the float output varies from sample to sample, so that no
offset hides it. Spiking networks are chaotic, so what is normal comes from twins of the float
model whose weights carry rounding noise.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from neurodeploy.data.batches import Data
from neurodeploy.data.tasks import pieces
from neurodeploy.ir import Array, Graph, OneToOne, Output, Population, Projection, State, Sum
from neurodeploy.passes.quantizer.outliers import ordinary_peak
from neurodeploy.passes.quantizer.self_check import FAINT
from neurodeploy.program import Program
from neurodeploy.sim.session import simulate

PROBE_SAMPLES, PROBE_VALUES = 100, 2**24  # the values are of output
WINDOWS, WINDOW_STEPS = 4, 50  # at least so many in a sample, and at most so long
FEW_SAMPLES = 12  # below which their mean is no guide to what is usual at each step
FEW_VALUES = 16  # up to which an output's values count alike, whatever their sizes
NEAR_TIE = 0.1  # of the largest value's usual lead over the middle one
# What is kept of each sample. The pairs are of the course over time, and of the total, in which a
# small steady error stands out.
PARTS = np.dtype(
    [
        ("error", float, 2),
        ("variation", float, 2),
        ("size", float),
        ("top", int),  # the largest value's place in the float model
        ("changed", bool),  # whether the other model's is another, by more than a near tie
    ]
)


@dataclass(frozen=True)
class Gap:
    """The distance between two models' outputs, in percent."""

    differences: Array  # of the float output's variation: over time, and in total
    changed: float  # of the samples: those whose largest value is clearly another

    @property
    def difference(self) -> float:
        return float(self.differences[0])


@dataclass(frozen=True)
class Yardstick:
    """How one output is compared, and what is usual for it in the float model."""

    last: bool  # only its last step counts
    smooth: bool  # each step counts; otherwise sums over windows do, as a spike may come late
    centre: Array  # (rows, size), or (1, size) for all rows
    weights: Array  # (size,)
    spike: float  # what one is worth, or 0 if the output counts none
    near_tie: float

    @classmethod
    def of(cls, network: Graph, output: Output, batches: Sequence[Array]) -> Yardstick:
        last, smooth = output.answer != "each", is_smooth(network, output.source)
        views = [_view(batch, last, smooth) for batch in batches]
        rows = np.concatenate([each.reshape(-1, each.shape[2]) for each in views])
        answers = np.concatenate([each.sum(axis=1) for each in views])
        alike = len({each.shape[1] for each in views}) == 1 and len(answers) >= FEW_SAMPLES
        centre = np.concatenate(views).mean(axis=0) if alike else rows.mean(axis=0, keepdims=True)
        spike, weights = 0.0, np.ones(rows.shape[1])
        if _counts_spikes(network, output.source) and all(
            each.is_over_time for each in output.host
        ):
            spike = float(np.abs(rows[rows != 0]).min(initial=abs(output.scale)))
        elif len(weights) <= FEW_VALUES:
            varies, size = rows.std(axis=0), np.abs(rows).mean(axis=0)
            scales = np.where(varies > 1e-5 * size, varies, size)
            weights = 1 / np.where(scales > 0, scales, scales.max() or 1)
        lead = float(np.median(answers.max(axis=1) - np.median(answers, axis=1)))
        return cls(last, smooth, centre, weights, spike, max(NEAR_TIE * lead, 1.001 * spike))

    def compare(self, ours: Array, theirs: Array) -> tuple[Array, Array]:
        """Compares an output (samples, steps, ...) with the float model's. Returns each sample's
        PARTS, and for each value the sums of its error, that error's square, and its variation."""
        ours, theirs = (_view(each, self.last, self.smooth) for each in (ours, theirs))
        centre = self.centre if len(self.centre) == theirs.shape[1] else self.centre.mean(axis=0)
        found, by_value = np.empty(len(ours), PARTS), {}
        for key, each in ("error", ours - theirs), ("variation", theirs - centre):
            sums = np.abs(each).sum(axis=1), np.abs(each.sum(axis=1))
            found[key] = (np.stack(sums, axis=1) * self.weights).sum(axis=2)
            by_value[key] = sums[0]
        found["size"] = (np.abs(theirs).sum(axis=1) * self.weights).sum(axis=1)
        answers, picked = theirs.sum(axis=1), ours.sum(axis=1).argmax(axis=1)
        found["top"] = answers.argmax(axis=1)
        lead = answers.max(axis=1) - answers[np.arange(len(picked)), picked]
        found["changed"] = lead > self.near_tie
        error, variation = by_value.values()
        return found, np.array([each.sum(axis=0) for each in (error, error**2, variation)])

    def chance(self, parts: Array) -> Array:
        """Returns the difference in percent that a handful of spikes at the threshold can make."""
        return 100 * np.sqrt(self.spike * max(parts["size"].sum(), self.spike)) / self._units(parts)

    def gap(self, parts: Array) -> Gap:
        differences = 100 * parts["error"].sum(axis=0) / self._units(parts)
        return Gap(differences, float(100 * parts["changed"].mean()))

    def _units(self, parts: Array) -> Array:
        """Returns the variation that divides errors. A total may vary less than its course."""
        course, total = (
            parts["variation"].sum(axis=0) if varies(parts) else [parts["size"].sum()] * 2
        )
        return np.maximum([course, max(total, course / WINDOWS)], self.spike or 1e-30)


def varies(parts: Array) -> bool:
    """Returns whether the float output differs between samples by more than float rounding."""
    return bool(parts["variation"][:, 0].sum() > 1e-6 * parts["size"].sum())


class Probe:
    """The float model and its noisy twins on a few samples."""

    def __init__(self, program: Program, data: Data, threads: int | None) -> None:
        self.program, self.data, self.threads = program, data, threads
        self.labels: list[Array] = []
        self.twins: dict[tuple[int, int], list[tuple[Array, ...]]] = {}
        self.outputs = self.run(program.original, self.labels)
        self.yardsticks = [
            Yardstick.of(program.original, output, batches)
            for output, batches in zip(program.original.outputs, self.outputs, strict=True)
        ]

    @staticmethod
    def few(program: Program, data: Data) -> Data:
        size = sum(prod(output.shape) for output in program.original.outputs)
        steps = len(data.sample(data.indices[0])[0])
        return data.limited(min(PROBE_SAMPLES, max(PROBE_VALUES // (size * steps), 1)))

    def run(self, network: Graph, labels: list[Array] | None = None) -> list[tuple[Array, ...]]:
        """Returns the batches of each output."""
        found = []
        for x, y in pieces(self.data.batches(), network):
            found.append(simulate(network, x, self.threads))
            if labels is not None:
                labels.append(y)
        return list(zip(*found, strict=True))

    def twin(self, bits: int, seed: int = 0) -> list[tuple[Array, ...]]:
        """Returns the outputs with the noise of rounding to so many bits."""
        if (bits, seed) not in self.twins:
            self.twins[bits, seed] = self.run(jittered(self.program.original, bits, seed))
        return self.twins[bits, seed]

    def noise(self, index: int, bits: int, seed: int = 0) -> Gap:
        return self.gap(index, self.twin(bits, seed)[index])

    def gap(self, index: int, batches: Sequence[Array]) -> Gap:
        return self.yardsticks[index].gap(self.compare(index, batches)[0])

    def compare(self, index: int, batches: Sequence[Array]) -> tuple[Array, Array]:
        """Returns `Yardstick.compare` of another model's output, over all the batches."""
        parts, by_value = zip(
            *map(self.yardsticks[index].compare, batches, self.outputs[index]), strict=True
        )
        return np.concatenate(parts), np.sum(by_value, axis=0)


def _view(output: Array, last: bool, smooth: bool) -> Array:
    """Returns (samples, rows, size): the last step, every step, or sums over windows of steps."""
    output, steps = output.reshape(*output.shape[:2], -1), output.shape[1]
    if last or smooth:
        return output[:, -1 if last else 0 :].astype(float)
    count = min(max(WINDOWS, -(-steps // WINDOW_STEPS)), steps)
    edges = np.arange(count + 1) * steps // count
    sums = [output[:, edges[i] : edges[i + 1]].sum(axis=1, dtype=float) for i in range(count)]
    return np.stack(sums, axis=1)


def is_smooth(network: Graph, name: str) -> bool:
    """Returns whether a node is a membrane that remembers, and that no spike resets."""
    node = network.by_name[name]
    layer = network.by_name[node.source] if isinstance(node, State) else None
    return isinstance(layer, Population) and not layer.kind.resets and layer.beta.min() > 0


def _counts_spikes(network: Graph, name: str) -> bool:
    """Returns whether a node gives spikes, or their sum over time."""
    node = network.origin(name)
    if isinstance(node, Population):
        return True
    layer = network.by_name[node.source] if isinstance(node, State) else node
    if not isinstance(layer, Sum | Population) or len(layer.inputs) != 1:
        return False
    link = layer.inputs[0]
    adds = isinstance(layer, Sum) or (layer.threshold is None and (layer.beta == 1).all())
    return adds and isinstance(link.synapses, OneToOne) and _counts_spikes(network, link.source)


def jittered(network: Graph, bits: int, seed: int) -> Graph:
    """Returns the network with the noise of rounding each layer's weights to so many bits.

    A weight or a neuron that dwarfs the others must not make their ruin look normal, so it does not
    widen their steps.
    """
    rng = np.random.default_rng(seed)

    def jitter(projection: Projection) -> Projection:
        weight = projection.synapses.weight
        if not weight.any() or isinstance(projection.synapses, OneToOne):
            return projection
        own = np.abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True)
        step = np.minimum(ordinary_peak([weight]), FAINT * own) / 2 ** (bits - 1)
        noise = (rng.random(weight.shape, np.float32) - 0.5) * step * (weight != 0)
        return projection.with_weight(weight + noise)

    return network.map_populations(
        lambda node: replace(node, inputs=tuple(map(jitter, node.inputs)))
    )
