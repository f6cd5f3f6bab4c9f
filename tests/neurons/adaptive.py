"""A whole kind of neuron that the product lacks. With its row in KINDS, nothing else is needed."""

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
        subtracts = np.allclose(equation.jump, -equation.beta * equation.threshold)
        if (
            len(equation.adaptations) != 1
            or not subtracts
            or (equation.kept != equation.beta).any()
        ):
            return None
        ((rho, jump),) = equation.adaptations
        return Match(cls(), {"rho": rho, "jump": jump}, adapts=True)
