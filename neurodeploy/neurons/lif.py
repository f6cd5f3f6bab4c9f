"""Leaky integrate-and-fire neurons with a synaptic current, and the same without a threshold."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from neurodeploy.neurons.kind import Equation, Kind, Match, Unit
from neurodeploy.neurons.step import Neuron, Term


class Reset(StrEnum):
    """What a spike does to the membrane. The delayed rules act in the step after it."""

    NONE = "none"
    ZERO = "zero"  # NIR's and Loihi's own rule: set it to v_reset
    ZERO_DELAYED = "zero-delayed"  # snnTorch's Leaky
    ZERO_REFRACTORY = "zero-refractory"  # its other neurons, which also lose that step's input
    SUBTRACT = "subtract"
    SUBTRACT_DELAYED = "subtract-delayed"  # snnTorch's default
    SUBTRACT_GUARDED = "subtract-guarded"  # its reset_delay=False: a leftover must fire twice over


@dataclass(frozen=True)
class Integrator(Kind):
    """Neurons that never fire: u = alpha * u + input, and v = beta * v + u + drive."""

    def step(self, neuron: Neuron) -> tuple[None, dict[str, Term]]:
        u = neuron.charge(neuron.leak(neuron.u, neuron.alpha))
        v = neuron.saturate(neuron.leak(neuron.v, neuron.beta) + (u + neuron.drive))
        return None, {"u": u, "v": v}


@dataclass(frozen=True)
class Lif(Kind):
    """Leaky integrators that fire where v > threshold, and then reset by a rule."""

    reset: Reset = Reset.ZERO

    @property
    def parameters(self) -> dict[str, Unit]:
        level = {"v_reset": Unit.STATE} if self.reset is Reset.ZERO else {}
        return super().parameters | {"threshold": Unit.THRESHOLD} | level

    def step(self, neuron: Neuron) -> tuple[Term, dict[str, Term]]:
        where, threshold = neuron.where, neuron.threshold
        u = neuron.charge(neuron.leak(neuron.u, neuron.alpha))
        was_above = neuron.v > threshold  # snnTorch resets on this, and not on the last spike.
        owed, given = where(was_above, threshold, 0), u + neuron.drive
        v = neuron.leak(neuron.v, neuron.beta) + given
        if self.reset is Reset.ZERO_DELAYED:
            v = where(was_above, given, v)
        elif self.reset is Reset.ZERO_REFRACTORY:
            v = where(was_above, 0, v)
        elif self.reset in (Reset.SUBTRACT_DELAYED, Reset.SUBTRACT_GUARDED):
            v = v - owed
        v = neuron.saturate(v)
        spike = v > threshold
        if self.reset is Reset.ZERO:
            v = where(spike, neuron.v_reset, v)
        elif self.reset is Reset.SUBTRACT:
            v = neuron.saturate(v - where(spike, threshold, 0))
        elif self.reset is Reset.SUBTRACT_GUARDED:
            v = neuron.saturate(v + (owed - where(spike, threshold, 0)))
        return spike, {"u": u, "v": v}

    @classmethod
    def match(cls, equation: Equation) -> Match | None:
        beta, level, jump = equation.beta, equation.threshold, equation.jump

        def near(one: Any, other: Any) -> Any:
            """Allows for the rounding of float32 constants."""
            return np.abs(one - other) <= 3e-7 * (np.abs(level) + np.abs(jump))

        if equation.further or not 0 <= beta.min() <= beta.max() <= 1:
            return None
        if equation.tests_again:
            rest = np.where(near(jump, -beta * level), 0, jump + beta * level)
            return Match(cls(Reset.SUBTRACT_GUARDED), {}, rest)
        if (equation.kept == beta).all() and not equation.drops_input:
            amounts = {Reset.NONE: 0, Reset.SUBTRACT: beta * level, Reset.SUBTRACT_DELAYED: level}
            rules = [rule for rule, amount in amounts.items() if near(-jump, amount).all()]
            return Match(cls(rules[0]), {}) if rules else Match(cls(Reset.NONE), {}, jump)
        if equation.kept.any():
            return None
        if equation.drops_input:
            return Match(cls(Reset.ZERO_REFRACTORY), {}) if near(jump, 0).all() else None
        v_reset = np.divide(jump, beta, out=np.zeros_like(jump + beta), where=beta > 0)
        return Match(cls(Reset.ZERO), {"v_reset": np.where(near(v_reset, 0), 0, v_reset)})


COMPARATOR = Lif(Reset.NONE)  # With no decays, it only compares its input with its threshold.
