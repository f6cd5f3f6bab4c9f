"""Reads a refractory time, by running the timer that a layer's spikes set."""

from dataclasses import dataclass

import numpy as np
import torch

from neurodeploy.errors import NeurodeployError
from neurodeploy.frontend.torch.problems import TIMER
from neurodeploy.frontend.torch.trace.values import ELEMENTWISE, Value, as_array
from neurodeploy.ir import Array

LONGEST = 4096  # steps


@dataclass
class Timer:
    """The last step of a timer, and a test of it."""

    test: Value

    def __post_init__(self) -> None:
        self._state = self.test.args[0].root
        self._value = np.zeros(self.test.size)
        self.at_rest = self._after([0] * 3)

    def steps(self, restarts: bool) -> Array:
        """Returns for how many steps after a spike the test differs from its value at rest.

        If it `restarts`, a spike during that time must start it anew.
        """
        found = []
        for spikes in [1], [0] * 50 + [1], [1] * (1 + restarts):
            waits = [self._after(spikes) != self.at_rest]
            while waits[-1].any() and len(waits) < LONGEST:
                waits.append(self._after([0]) != self.at_rest)
            found.append(np.argmin(waits, axis=0))
            if (
                (np.sum(waits, axis=0) != found[-1]).any()
                or (found[-1] != found[0]).any()
                or not found[0].any()
            ):
                raise NeurodeployError(f"{self.test.place}: {TIMER}.")
        return found[0]

    def _after(self, spikes: list[int]) -> Array:
        """Advances by a step for each of these spikes, and returns the test's value."""
        for spike in spikes:
            self._value = self._evaluate(self._state, self._state.step - 1, spike)
        return np.broadcast_to(self._evaluate(self.test, self._state.step, 0), self.test.size)

    def _evaluate(self, value: Value, known: int, spike: int) -> Array:
        """Computes a value, given the timer at the step `known` and the spike after it."""
        if value.key == self._state.key and value.step == known:
            return self._value
        if value.operation == "spikes" and value.step > known:
            return np.full(1, spike)
        if value.step < known or value.operation == "spikes":
            raise NeurodeployError(f"{self.test.place}: {TIMER}.")
        x, *other = (self._evaluate(arg, known, spike) for arg in value.args)
        if value.operation in ELEMENTWISE:
            return value.computed(x, *other)
        return as_array(value.detail(torch.tensor(x, dtype=torch.float32)))
