"""Reads a neuron from its traced arithmetic.

A comparison with a state is a neuron's threshold, and what its own last spike does to that state
is its reset.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.frontend.torch.problems import NO_RULE
from neurodeploy.frontend.torch.trace.forms import (
    ONE,
    ZERO,
    Expander,
    Form,
    Membrane,
    Summand,
    checked_decay,
    is_near,
    is_same,
    views_of,
)
from neurodeploy.frontend.torch.trace.thresholds import Threshold, split
from neurodeploy.frontend.torch.trace.values import TIMELESS, Value
from neurodeploy.ir import Array
from neurodeploy.neurons.kind import Equation, first_match


@dataclass
class ReadNeuron:
    input: Form
    parameters: dict[str, Any]  # of a Population
    level: Array  # the threshold, before `>=` is made into `>`


class Equations(Expander):
    def neuron(self, neurons: Threshold) -> ReadNeuron:
        """Reads: excess = beta * last excess + input + constant + what the last spike changes."""
        step, excess = len(neurons.inputs) - 1, neurons.inputs[-1]
        views = {k: v for k, v in self.membranes.items() if v[0] != Membrane(neurons, step)}
        views |= views_of(neurons, step - 1) if neurons.remembers else {}
        form, past = self.expand(excess, views), Membrane(neurons, step - 1)
        beta, constant = checked_decay(form.take(past), excess), form.take(0)
        level = self._level(neurons, form, beta, constant)
        constant = constant + (1 - beta) * level
        equation, adaptations = self._equation(form, past, beta, level, constant)
        match = first_match(equation)
        if not match:
            raise NeurodeployError(f"{neurons.place}: {NO_RULE}.")
        for each in adaptations if match.adapts else ():
            form.take(each)
        if np.any(match.self_weight):
            form.add(past.spikes, match.self_weight)
        form.add(0, np.where(is_near(constant, 0, level), 0, constant))
        form, current = self.synaptic_current(form)
        threshold = level.astype(np.float32)
        if neurons.at_equal:
            # A smallest normal number, not a subnormal one, which a processor may flush to zero.
            threshold = np.minimum(np.nextafter(threshold, -np.inf), threshold - 1e-30)
        parameters = {"kind": match.kind, "beta": beta, "threshold": threshold}
        return ReadNeuron(form, parameters | current | match.parameters, level)

    def _equation(
        self, form: Form, past: Membrane, beta: Array, level: Array, constant: Array
    ) -> tuple[Equation, list[Value]]:
        """Takes what the last spike does out of the form. Also returns the adaptations in it."""
        if not past.neurons.remembers:
            return Equation(beta, level, beta, ZERO, False, False), []
        tests_again = self._is_guarded(form, past, beta, level)
        change = form.under.pop(past.spikes, Form())
        lost = -change.take(past)
        jump = form.take(past.spikes) + lost * level  # of the membrane; `form` is of the excess
        drops_input = change.terms.keys() == form.terms.keys() and all(
            is_same(-gain, form.terms[term]).all() for term, gain in change.terms.items()
        )
        if change.terms and not drops_input:
            raise NeurodeployError(f"{past.neurons.place}: {NO_RULE}.")
        adaptations = {}
        for term, gain in form.terms.items():
            found = self.filter(term) if isinstance(term, Value) and self.is_state(term) else None
            if found and [*found.input.terms] == [past.spikes] and not found.input.under:
                adaptations[term] = found.beta, gain * found.input.terms[past.spikes]
        kept, jump = (
            np.where(is_same(lost, beta), 0, beta - lost),
            jump + constant * bool(change.terms),
        )
        equation = Equation(
            beta, level, kept, jump, bool(change.terms), tests_again, (*adaptations.values(),)
        )
        return equation, [*adaptations]  # type: ignore[list-item]

    def _is_guarded(self, form: Form, past: Membrane, beta: Array, level: Array) -> bool:
        """Returns whether the neurons treat what a subtraction leaves above the threshold as
        snnTorch does. If so, takes those terms out of the form."""
        now, before = (past.neurons.again.get(past.step - lag) for lag in (0, 1))
        if not (now and before) or now.detail != past.neurons.at_equal:
            return False
        left = self.expand(now.args[0])
        wanted = {past: ONE, past.spikes: -level, before: level}
        if left.under or not (_holds(left, wanted) and left.terms.keys() == wanted.keys()):
            return False
        if form.under or not _holds(form, {now: -level, before: beta * level}):
            return False
        form.take(now), form.take(before)
        return True

    def _level(self, neurons: Threshold, form: Form, beta: Array, constant: Array) -> Array:
        """Returns the threshold, measured from where the membrane starts, which is our zero."""
        written = split(neurons.inputs[-1])[1]
        step = neurons.inputs[-1].step
        late = any(
            not isinstance(t, Value) or TIMELESS < t.step < step for t in self._fed(form, neurons)
        )
        if neurons.idle or late or not neurons.remembers or not beta.all():
            return written
        terms = self.expand(neurons.inputs[0]).terms
        first = sum((gain for term, gain in terms.items() if isinstance(term, int)), ZERO)
        for term, gain in form.terms.items():
            if isinstance(term, Value) and self.is_state(term):
                first = first - gain * self.filter(term).input.take(0)
        level = (constant - first) / beta
        return np.where(
            is_near(level * beta, written * beta, np.abs(level) + np.abs(constant)), written, level
        )

    def _fed(self, form: Form, neurons: Threshold) -> list[Summand]:
        """Returns the terms that feed the neurons, directly or through a synaptic current."""
        found: list[Summand] = []
        for term in form.terms:
            if isinstance(term, Value) and self.is_state(term):
                found += [each for each in self.filter(term).input.terms if each != 0]
            elif term not in neurons.spikes[-2:]:
                found.append(term)
        return found

    def synaptic_current(self, form: Form) -> tuple[Form, dict[str, Array]]:
        """Returns what enters the filter that all the input passes, if any, and its parameters."""
        inputs = [term for term in form.terms if term != 0]
        state = inputs[0] if len(inputs) == 1 and not form.under else None
        if not isinstance(state, Value) or not self.is_state(state):
            return form, {}
        current = self.filter(state)
        if current.input.under or current.beta.min() == 1:  # u would wrap, where v saturates
            return form, {}
        terms = {term: form.terms[state] * gain for term, gain in current.input.terms.items()}
        parameters = {"alpha": current.beta, "drive": form.terms.get(0, ZERO)}
        return Form(terms, delay=self.ledger.lag(state)), parameters


def _holds(form: Form, terms: dict[Any, Array]) -> bool:
    return all(
        is_near(form.terms.get(term, ZERO), gain, gain).all() for term, gain in terms.items()
    )
