"""How large a population's state gets: in a run, or as far as its weights allow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodeploy.ir import Array, Graph, Input, Max, Population, State, Sum, compact, spread

DEFAULT_STEPS = 256
RUN_AWAY = np.float32(1e20)  # A float state that gets so far is about to overflow, and stays there.


@dataclass(frozen=True)
class Reach:
    """How large states get, in the model's units: for the layer, each channel or each neuron.

    `swing` is the range that v needs for its spikes: how far it goes out and comes back. A
    membrane that only ever sinks, or only rises, can saturate without changing one.
    """

    u: Array
    v: Array
    swing: Array

    @classmethod
    def of(cls, u: Array, v: Array, *further: Array, is_unstable: Any = False) -> Reach:
        """Returns the reach of each sample and neuron, from states (samples, steps, neurons).

        Further states are coupled to v, so none may saturate, unless the neuron `is_unstable`. No
        room would hold what such a neuron runs away to.
        """
        states = [np.fmax(np.fmin(each, RUN_AWAY), -RUN_AWAY) for each in (v, *further)]
        peak = np.max([np.abs(each).max(axis=1) for each in states], axis=0)
        may_saturate = is_unstable if further else True
        swing = np.max([*map(_swing, states)], axis=0) if np.any(may_saturate) else peak
        return cls(np.abs(u).max(axis=1), peak, np.where(may_saturate, swing, peak))


def _swing(v: Array) -> Array:
    if max(v.max(), -v.min()) >= RUN_AWAY:
        v = np.where(np.maximum.accumulate(np.abs(v), axis=1) < RUN_AWAY, v, _at_its_peak(v))
    highest, lowest, swing = v[:, -1].copy(), v[:, -1].copy(), np.zeros_like(v[:, -1])
    for step in reversed(range(v.shape[1])):
        now = v[:, step]
        np.maximum(highest, now, out=highest)
        np.minimum(lowest, now, out=lowest)
        back = np.where(now < 0, highest - now, now - lowest)
        np.maximum(swing, np.minimum(np.abs(now), back), out=swing)
    return swing


def _at_its_peak(v: Array) -> Array:
    return np.take_along_axis(v, np.abs(v).argmax(axis=1, keepdims=True), axis=1)


def measured_states(node: Population) -> tuple[str, ...]:
    """Returns the states that `Reach.of` takes."""
    return "u", "v", *node.kind.further_states


def is_unstable(node: Population) -> Array:
    """Returns for each neuron whether its states can grow without any input."""
    parameters = {name: spread(each, node.size) for name, each in node.parameters.items()}
    return spread(np.atleast_1d(node.kind.growth(parameters) > 1 + 1e-6), node.size)


def gain(kept: Array, steps: int | None) -> Array:
    """Returns what a decay makes of a steady input of 1."""
    return np.minimum(1 / np.maximum(1 - kept, 1e-9), steps or DEFAULT_STEPS)


def estimate_reach(network: Graph, steps: int | None, input_level: float = 1) -> dict[str, Reach]:
    """Returns what the weights allow if half the inputs are active at random; at most the worst
    case."""
    level = {node.name: 1.0 for node in network.populations}
    reach: dict[str, Reach] = {}
    for node in network.nodes:
        if isinstance(node, Input):
            level[node.name] = input_level
        elif isinstance(node, Max):
            level[node.name] = level[node.source]
        elif isinstance(node, State):
            level[node.name] = float(
                getattr(found := reach[node.source], node.variable, found.v).max()
            )
        else:
            peak = steady = spread(np.abs(node.bias).astype(float), node.size)
            for projection in node.inputs:
                totals, weight = projection.synapses.totals, projection.synapses.weight
                mean, noise = np.abs(totals(weight)), np.sqrt(totals(weight**2))
                worst = (totals(np.abs(weight)) + mean) / 2
                x = level.get(projection.source, 1.0)
                peak = peak + x * np.minimum(mean + 4 * noise, worst)
                steady = steady + x * np.minimum(mean + 2 * noise, worst)
            if isinstance(node, Sum):
                level[node.name] = float(peak.max())
                continue
            steady = steady * spread(gain(node.alpha, steps), node.size)
            u = np.maximum(peak, steady)
            steady += spread(np.abs(node.drive), node.size)
            v = np.maximum(u, steady * spread(gain(node.beta, steps), node.size))
            u, v = compact(u, node.shape), compact(v, node.shape)
            reach[node.name] = Reach(u, v, v)
    return reach
