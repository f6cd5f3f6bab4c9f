"""Xylo's neuron and its integers, as the vendor's simulator xylosim 0.1.3 computes them."""

from dataclasses import dataclass

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.neurons.arithmetic import Arithmetic
from neurodeploy.neurons.kind import Kind, Unit
from neurodeploy.neurons.step import Neuron, Term

XYLO = Arithmetic(
    state_bits=16,
    decay_bits=15,
    unit=1,
    sum_bits=18,  # The chip forms no sum. This holds any change of a current.
    drive_bits=16,
    drive_shift=0,
    rounds_down=True,
    channel_scales=True,
    adds_in_turn=True,
)
MOST_INPUT, MOST_HIDDEN, MOST_OUTPUT = 15, 31, 1  # spikes in a step
MOST_DASH, MOST_SHIFT = 15, 7


def dash_of(decay: Array) -> Array:
    """Returns the nearest dash. A state loses itself, shifted right by its dash, in each step."""
    return np.rint(-np.log2(np.maximum(1 - decay, 2.0**-MOST_DASH))).astype(np.int32)


def decay_of(dash: Array) -> Array:
    return (1 - 2.0**-dash).astype(np.float32)


@dataclass(frozen=True)
class XyloNeuron(Kind):
    """u = alpha * (u + input), and v = beta * v + u + drive. It fires once for each threshold in
    v, up to `most` times, and subtracts as many.

    On the chip each hop takes a step. A program hides those steps, so a layer that input takes two
    steps to reach has run for two before the first, on its drive alone. That is its `head_start`.
    """

    fires: bool = True
    head_start: int = 0

    @property
    def parameters(self) -> dict[str, Unit]:
        own = {"threshold": Unit.THRESHOLD, "most": Unit.COUNT}
        return super().parameters | (own if self.fires else {})

    @property
    def reset(self) -> str:  # type: ignore[override]
        return "subtract" if self.fires else Kind.reset

    @property
    def peculiarity(self) -> str:
        return "has Xylo's neuron"

    def step(self, neuron: Neuron) -> tuple[Term | None, dict[str, Term]]:
        u = _kept(neuron, neuron.charge(neuron.u), neuron.alpha)
        if neuron.arithmetic == XYLO:
            change = _kept(neuron, neuron.v, neuron.beta) - neuron.v
            change = neuron.where(change > XYLO.state_max, XYLO.state_min, change)  # It wraps.
            change = neuron.saturate(neuron.saturate(change + u) + neuron.drive)
            v = neuron.saturate(neuron.v + change)
        else:
            v = neuron.saturate(_kept(neuron, neuron.v, neuron.beta) + u + neuron.drive)
        if self.fires:
            spikes = neuron.count(v, neuron.threshold, neuron.most)
            return spikes, {"u": u, "v": v - spikes * neuron.threshold}
        if neuron.arithmetic == XYLO:  # The chip's highest threshold stands in for none.
            v = neuron.where(v > XYLO.state_max - 1, v - XYLO.state_max, v)
        return None, {"u": u, "v": v}


def _kept(neuron: Neuron, x: Term, decay: Term) -> Term:
    """On the chip the loss rounds down, but a positive state loses at least 1."""
    if neuron.arithmetic != XYLO:
        return neuron.leak(x, decay)
    kept = neuron.apply("subtract", 0, neuron.leak(neuron.apply("subtract", 0, x), decay))
    return neuron.least(kept, neuron.greatest(x - 1, 0))
