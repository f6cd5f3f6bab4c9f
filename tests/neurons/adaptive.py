"""A whole kind of neuron of its own. With its row in KINDS, nothing else is needed."""

from dataclasses import dataclass

import numpy as np

from neurodeploy.neurons.kind import Kind, Match, Unit


@dataclass(frozen=True)
class Adaptive(Kind):
    """A LIF that subtracts its threshold as it fires, and whose spikes charge a current a."""

    states = "u", "v", "a"
    reset = "subtract"

    @property
    def parameters(self):
        own = {"threshold": Unit.THRESHOLD, "rho": Unit.DECAY, "jump": Unit.STATE}
        return super().parameters | own

    def step(self, neuron):
        u = neuron.charge(neuron.leak(neuron.u, neuron.alpha))
        v = neuron.saturate(neuron.leak(neuron.v, neuron.beta) + u + neuron.drive + neuron.a)
        spike = v > neuron.threshold
        a = neuron.leak(neuron.a, neuron.rho) + neuron.where(spike, neuron.jump, 0)
        v = v - neuron.where(spike, neuron.threshold, 0)
        return spike, {"u": u, "v": neuron.saturate(v), "a": neuron.saturate(a)}

    @classmethod
    def match(cls, equation):
        terms = {name: each for name, each in equation.further.items() if np.any(each)}
        if terms.keys() != {"v_input", "v_from_a", "a_from_a", "a_jump"}:
            return None
        # The equation's a is the one before a spike's jump has decayed into it.
        jump = terms["a_jump"] / terms["a_from_a"]
        subtracts = np.allclose(equation.jump, jump - equation.beta * equation.threshold)
        return Match(cls(), {"rho": terms["a_from_a"], "jump": jump}) if subtracts else None
