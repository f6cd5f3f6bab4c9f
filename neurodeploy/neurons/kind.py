"""What every kind of neuron states, and the table of the kinds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from pkgutil import resolve_name
from typing import Any, ClassVar

from neurodeploy.neurons.arithmetic import GAIN_BITS, Arithmetic
from neurodeploy.neurons.step import Neuron, Step, Term

KINDS = [  # Capture gives a neuron's equation to the first kind that matches it.
    "neurodeploy.neurons.lif:Lif",
    "neurodeploy.neurons.lif:Integrator",
    "neurodeploy.neurons.coupled:Coupled",
    "neurodeploy.targets.loihi.stock:HeldInCurrent",
    "neurodeploy.targets.xylo.neuron:XyloNeuron",
]


class Unit(Enum):
    """What a parameter measures, which says how it is quantized."""

    DECAY = auto()  # the share of a state that a step keeps, from 0 to 1
    GAIN = auto()  # a finer factor of either sign, between -2 and 2
    STATE = auto()  # a level or a change of a state, which grows with the layer's scale
    THRESHOLD = auto()  # the same, in whole units of weight
    DRIVE = auto()  # the same, as a mantissa with an exponent
    COUNT = auto()  # a whole number, such as of steps, which no scale changes

    def one(self, arithmetic: Arithmetic | None) -> int:
        """Returns the integer that stands for 1 in a decay, a gain or a count."""
        if not arithmetic or self is Unit.COUNT:
            return 1
        return arithmetic.decay_one if self is Unit.DECAY else 2**GAIN_BITS


FACTORS = Unit.DECAY, Unit.GAIN


@dataclass(frozen=True)
class Equation:
    """What capture has read of a neuron that was written in PyTorch, before its comparison:

        v = beta * v + input + what the last step's spike changes

    Each array has one value for the layer, or one for each neuron.
    """

    beta: Any
    threshold: Any
    kept: Any  # the share of the last membrane that is left after a spike; without a reset, beta
    jump: Any  # what a spike adds to the next membrane
    drops_input: bool  # whether the step after a spike takes no input
    tests_again: bool  # whether what a subtraction leaves above the threshold is subtracted too
    # All that goes beyond that, such as a second state, under the names of `coupled.TERMS`.
    further: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Match:
    """A kind, with the parameters that it needs beside the decays and the threshold."""

    kind: Kind
    parameters: dict[str, Any]
    self_weight: Any = 0.0  # of a synapse onto the neuron itself, for what the kind leaves over


class Kind(ABC):
    """A kind of neuron: a frozen dataclass, whose fields choose among its variants.

    The same things have the same names in every kind. There is a current u with the decay alpha,
    and a membrane v with the decay beta and the constant input drive. A kind that fires has a
    threshold, and one that fires several spikes in a step has their `most`. The passes estimate a
    layer from these, and measure it by running its step.
    """

    states: ClassVar[tuple[str, ...]] = ("u", "v")
    membrane_state: ClassVar[str] = "v"
    reset: str = "none"  # what a spike does, as the user is told
    head_start: int = 0  # the steps that a device runs it for, before any input can reach it

    @property
    def parameters(self) -> dict[str, Unit]:
        return {"alpha": Unit.DECAY, "beta": Unit.DECAY, "drive": Unit.DRIVE}

    @property
    def further_states(self) -> tuple[str, ...]:
        """Returns the states beside u and v that saturate, and so need headroom."""
        return self.states[2:]

    @property
    def peculiarity(self) -> str:
        """Returns what sets it apart, to complete the sentence "The layer ..."."""
        return f"resets by the rule '{self.reset}'"

    @property
    def resets(self) -> bool:
        """Returns whether a spike changes any state."""
        return self.reset != Kind.reset

    @abstractmethod
    def step(self, neuron: Neuron) -> tuple[Term | None, dict[str, Term]]:
        """Returns the neuron's spikes, and each state at the end of the step."""

    @classmethod
    def match(cls, equation: Equation) -> Match | None:
        """Returns the variant and the parameters that follow this equation, if there are any."""
        return None

    def growth(self, parameters: dict[str, Any]) -> Any:
        """Returns the most that a step without input multiplies each float neuron's states by."""
        return parameters["beta"]

    def membrane(self, state: Any, spikes: Any, parameters: dict[str, Any]) -> Any:
        """Returns the membrane at the end of each step, given the state that holds it."""
        return state

    @staticmethod
    def subclass(name: str) -> type[Kind]:
        """Returns the class that a stored program names."""
        for row in KINDS:
            if row.endswith(f":{name}"):
                return resolve_name(row)
        raise ValueError(f"there is no kind of neuron '{name}'")


def first_match(equation: Equation) -> Match | None:
    return next(filter(None, (resolve_name(row).match(equation) for row in KINDS)), None)


@cache
def record(kind: Kind, arithmetic: Arithmetic | None, *known: tuple[str, int]) -> Step:
    """Returns a kind's step, in floats if there is no arithmetic. `known` fixes parameters."""
    neuron = Neuron(arithmetic)
    spike, after = kind.step(neuron)
    names = {state: after[state].name for state in kind.states}
    return Step(tuple(neuron.operations), 0 if spike is None else spike.name, names).given(
        dict(known)
    )
