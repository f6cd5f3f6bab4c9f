"""How large a population's state gets: in a run, or as far as its weights allow."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from neurodeploy.ir import Array, Graph, Input, Max, Population, State, Sum, compact, spread

DEFAULT_STEPS = 256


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
    def of(cls, u: Array, v: Array, *further: Array) -> Reach:
        """Returns the reach of each sample and neuron, from states (samples, steps, neurons)."""
        if further:  # They are coupled to v, so none may saturate.
            peak = np.max([np.abs(each).max(axis=1) for each in (v, *further)], axis=0)
            return cls(np.abs(u).max(axis=1), peak, peak)
        highest, lowest, swing = v[:, -1].copy(), v[:, -1].copy(), np.zeros_like(v[:, -1])
        for step in reversed(range(v.shape[1])):
            now = v[:, step]
            np.maximum(highest, now, out=highest)
            np.minimum(lowest, now, out=lowest)
            back = np.where(now < 0, highest - now, now - lowest)
            np.maximum(swing, np.minimum(np.abs(now), back), out=swing)
        return cls(np.abs(u).max(axis=1), np.maximum(highest, -lowest), swing)


def measured_states(node: Population) -> tuple[str, ...]:
    """Returns the states that `Reach.of` takes."""
    return "u", "v", *node.kind.further_states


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
