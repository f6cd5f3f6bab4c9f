"""Reads a neuron from its traced arithmetic.

A comparison with a state is a neuron's threshold, and what its own last spike does to that state
is its reset.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.frontend.torch.problems import NO_RULE
from neurodeploy.frontend.torch.read.coupling import Coupling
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
from neurodeploy.neurons.kind import Equation, Match, first_match
from neurodeploy.neurons.lif import Lif

FEWEST_STEPS = 3  # in which coupled states show their rule


@dataclass
class ReadNeuron:
    input: Form
    parameters: dict[str, Any]  # of a Population
    level: Array  # the threshold, before `>=` is made into `>`


class Equations(Expander):
    def neuron(self, neurons: Threshold, late: int) -> ReadNeuron:
        """Reads a layer as a LIF if it is one, and otherwise as coupled states."""
        coupling, plain = Coupling(self, neurons, late), None
        try:
            is_plain = neurons.most is None and not (neurons.tests or neurons.is_silenced)
            plain = self._lif(neurons) if is_plain else None
        except NeurodeployError:
            if len(neurons.inputs) < FEWEST_STEPS:
                raise
        own = [*filter(coupling.is_stored, self._reads(neurons))] if plain else []
        if plain and not own:
            return plain
        try:
            equation, form, held = coupling.read()
        except NeurodeployError:
            if plain and self._are_layers(own):
                return plain
            raise
        self.held |= held
        self.membranes = {k: v for k, v in self.membranes.items() if v[0].neurons is not neurons}
        match = first_match(equation)
        assert match
        return self._described(neurons, equation, match, form)

    def _are_layers(self, states: list[Any]) -> bool:
        """Returns whether only spikes feed back to some states, which can then be layers."""
        inputs = (self.filter(each).input for each in states)
        return all(map(self.is_state, states)) and not any(
            form.under or any(isinstance(term, Membrane) for term in form.terms) for form in inputs
        )

    def _reads(self, neurons: Threshold) -> list[Summand]:
        form = self._excess(neurons)
        return [term for each in (form, *form.under.values()) for term in each.terms]

    def _excess(self, neurons: Threshold) -> Form:
        step, excess = len(neurons.inputs) - 1, neurons.inputs[-1]
        views = {k: v for k, v in self.membranes.items() if v[0] != Membrane(neurons, step)}
        views |= views_of(neurons, step - 1) if neurons.remembers else {}
        return self.expand(excess, views)

    def _lif(self, neurons: Threshold) -> ReadNeuron | None:
        """Reads: excess = beta * last excess + input + constant + what the last spike changes."""
        form, excess = self._excess(neurons), neurons.inputs[-1]
        past = Membrane(neurons, len(neurons.inputs) - 2)
        beta, constant = checked_decay(form.take(past), excess), form.take(0)
        level = self._level(neurons, form, beta, constant)
        constant = constant + (1 - beta) * level
        equation = self._equation(form, past, beta, level, constant)
        match = Lif.match(equation)
        if not match:
            return None
        if np.any(match.self_weight):
            form.add(past.spikes, match.self_weight)
        form.add(0, np.where(is_near(constant, 0, level), 0, constant))
        return self._described(neurons, equation, match, form)

    def _described(
        self, neurons: Threshold, equation: Equation, match: Match, form: Form
    ) -> ReadNeuron:
        form, current = self.synaptic_current(form)
        threshold = equation.threshold.astype(np.float32)
        if neurons.at_equal and neurons.most is None:
            # A smallest normal number, not a subnormal one, which a processor may flush to zero.
            threshold = np.minimum(np.nextafter(threshold, -np.inf), threshold - 1e-30)
        parameters = {"kind": match.kind, "beta": equation.beta, "threshold": threshold}
        return ReadNeuron(form, parameters | current | match.parameters, equation.threshold)

    def _equation(
        self, form: Form, past: Membrane, beta: Array, level: Array, constant: Array
    ) -> Equation:
        """Takes what the last spike does out of the form."""
        if not past.neurons.remembers:
            return Equation(beta, level, beta, ZERO, False, False)
        tests_again = self._is_guarded(form, past, beta, level)
        change = form.under.pop(past.spikes, Form())
        lost = -change.take(past)
        jump = form.take(past.spikes) + lost * level  # of the membrane; `form` is of the excess
        drops_input = change.terms.keys() == form.terms.keys() and all(
            is_same(-gain, form.terms[term]).all() for term, gain in change.terms.items()
        )
        if change.terms and not drops_input:
            raise NeurodeployError(f"{past.neurons.place}: {NO_RULE}.")
        kept, jump = (
            np.where(is_same(lost, beta), 0, beta - lost),
            jump + constant * bool(change.terms),
        )
        return Equation(beta, level, kept, jump, bool(change.terms), tests_again)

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
        # With a decay of 1, u would wrap, where v saturates.
        if current.input.under or current.alpha is not None or current.beta.min() == 1:
            return form, {}
        terms = {term: form.terms[state] * gain for term, gain in current.input.terms.items()}
        parameters = {"alpha": current.beta, "drive": form.terms.get(0, ZERO)}
        return Form(terms, delay=self.ledger.lag(state)), parameters


def _holds(form: Form, terms: dict[Any, Array]) -> bool:
    return all(
        is_near(form.terms.get(term, ZERO), gain, gain).all() for term, gain in terms.items()
    )
