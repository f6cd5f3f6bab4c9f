"""A whole target that the product lacks. With its row in TARGETS, nothing else is needed."""

from dataclasses import dataclass

from neurodeploy.neurons.arithmetic import Arithmetic
from neurodeploy.target import Target


@dataclass(frozen=True, kw_only=True)
class Narrow(Target):
    """A chip with states of 16 bits that saturate, and with coarse decays that round down."""

    neurons: int

    @property
    def arithmetic(self):
        widths = {"state_bits": 16, "decay_bits": 8, "unit": 4, "sum_bits": 12}
        return Arithmetic(**widths, drive_bits=16, drive_shift=0, rounds_down=True)

    def refusals(self, floats):
        if (count := sum(node.size for node in floats.populations)) > self.neurons:
            yield f"The model has {count} neurons, and {self.name} has {self.neurons}. Shrink it."
