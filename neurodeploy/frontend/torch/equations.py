"""Traced elementwise arithmetic as equations, however it was written.

Multiplied out, any Value is a sum of layers' outputs, earlier states and constants. A sum that
holds its own last value is a leaky integrator. A comparison with one is a neuron, and what its own
last spike does to the sum is its reset.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.frontend.torch.neurons import Neurons
from neurodeploy.frontend.torch.problems import NO_RULE, PRODUCT
from neurodeploy.frontend.torch.provenance import Ledger
from neurodeploy.frontend.torch.thresholds import Threshold, split
from neurodeploy.frontend.torch.values import ELEMENTWISE, TIMELESS, Value
from neurodeploy.ir import Array
from neurodeploy.neurons.kind import Equation, first_match

ZERO, ONE = np.zeros(1), np.ones(1)


@dataclass(frozen=True)
class Membrane:
    """A neuron's excess over its threshold, before the reset."""

    neurons: Threshold
    step: int

    @property
    def spikes(self) -> Value:
        return self.neurons.spikes[self.step]


Views = dict[Value, tuple[Membrane, Array, Array]]  # membrane = gain * value + offset
Term = Value | Membrane | int  # a number stands for a constant that sets in after so many steps


@dataclass
class Form:
    """A sum of terms with gains. Those under a spike count only where that spike is 1."""

    terms: dict[Term, Array] = field(default_factory=dict)
    under: dict[Value, "Form"] = field(default_factory=dict)
    delay: int = 0

    def add(self, term: Term, gain: Array, spikes: Value | None = None) -> None:
        if spikes and term is not spikes and not isinstance(term, int):
            self.under.setdefault(spikes, Form()).add(term, gain)
            return
        term = spikes or term
        before = self.take(term)
        total = np.where(_same(before, -gain), 0, before + gain)
        if total.any():
            self.terms[term] = total

    def take(self, term: Term) -> Array:
        return self.terms.pop(term, ZERO)


@dataclass
class Filter:
    """state = beta * state + input."""

    beta: Array
    input: Form


@dataclass
class Neuron:
    input: Form
    parameters: dict[str, Any]  # of a Population
    level: Array  # the threshold, before `>=` is made into `>`


class Equations:
    def __init__(self, ledger: Ledger, populations: list[Neurons]) -> None:
        self.ledger = ledger
        self._recurs: dict[int, bool] = {}
        self.membranes: Views = {}
        for neurons in populations:
            if isinstance(neurons, Threshold) and neurons.remembers:
                for step in range(1, len(neurons.inputs)):
                    self.membranes |= _views(neurons, step)

    def expand(
        self, value: Value, views: Views | None = None, ends: Callable[[Value], bool] | None = None
    ) -> Form:
        """Multiply out, down to the layers, the states, and the membranes in `views`."""
        views = self.membranes if views is None else views
        ends = ends or self.is_state
        form, waiting = Form(), [(-value.first, value)]
        gains: dict[Value, dict[Value | None, Array]] = {value: {None: ONE}}

        def reach(arg: Value, gain: Array, spikes: Value | None) -> None:
            if arg not in gains:
                heapq.heappush(waiting, (-arg.first, arg))
            gains.setdefault(arg, {})[spikes] = gains.get(arg, {}).get(spikes, ZERO) + gain

        while waiting:
            node = heapq.heappop(waiting)[1]
            plain_sum = node.operation == "add" and not node.stateful
            is_end = node is not value and (plain_sum or ends(node))
            for spikes, gain in gains[node].items():
                if node in views:
                    membrane, scale, offset = views[node]
                    form.add(membrane, gain / scale, spikes)
                    form.add(0, -gain * offset / scale, spikes)
                elif is_end or node.operation not in ELEMENTWISE:
                    form.add(node, gain, spikes)
                elif node.operation == "scale":
                    reach(node.args[0], gain * node.detail, spikes)
                elif node.operation == "gated":
                    if spikes not in (None, node.args[1]):
                        raise NeurodeployError(f"{node.place}: {PRODUCT}.")
                    reach(node.args[0], gain * node.detail[0], spikes)
                    reach(node.args[0], gain * node.detail[1], node.args[1])
                else:
                    for arg in node.args:
                        reach(arg, gain, spikes)
                    if node.operation == "shift":
                        form.add(self.ledger.lag(node), gain * node.detail, spikes)
        return form

    def is_state(self, value: Value) -> bool:
        """Whether it is a sum that holds its own last value."""
        if value.operation != "add" or not value.stateful or value in self.membranes:
            return False
        if value.key not in self._recurs:
            last = self.ledger.latest.get(value.key, value)
            form = self.expand(last, ends=lambda v: v.operation == "add" and v.step < last.step)
            self._recurs[value.key] = _predecessor(form, last) is not None
        return self._recurs[value.key]

    def filter(self, state: Value) -> Filter:
        last = self.ledger.latest[state.key]
        form = self.expand(last)
        before = _predecessor(form, last)
        return Filter(_decay(ZERO if before is None else form.take(before), last), form)

    def neuron(self, neurons: Threshold) -> Neuron:
        """excess = beta * last excess + input + constant + (what the last spike changes)."""
        step, excess = len(neurons.inputs) - 1, neurons.inputs[-1]
        views = {k: v for k, v in self.membranes.items() if v[0] != Membrane(neurons, step)}
        views |= _views(neurons, step - 1) if neurons.remembers else {}
        form, past = self.expand(excess, views), Membrane(neurons, step - 1)
        beta, constant = _decay(form.take(past), excess), form.take(0)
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
        form.add(0, np.where(_near(constant, 0, level), 0, constant))
        form, current = self.synaptic_current(form)
        threshold = level.astype(np.float32)
        if neurons.at_equal:
            # A smallest normal number, not a subnormal one, which a processor may flush to zero.
            threshold = np.minimum(np.nextafter(threshold, -np.inf), threshold - 1e-30)
        parameters = {"kind": match.kind, "beta": beta, "threshold": threshold}
        return Neuron(form, parameters | current | match.parameters, level)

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
            _same(-gain, form.terms[term]).all() for term, gain in change.terms.items()
        )
        if change.terms and not drops_input:
            raise NeurodeployError(f"{past.neurons.place}: {NO_RULE}.")
        adaptations = {}
        for term, gain in form.terms.items():
            found = self.filter(term) if isinstance(term, Value) and self.is_state(term) else None
            if found and [*found.input.terms] == [past.spikes] and not found.input.under:
                adaptations[term] = found.beta, gain * found.input.terms[past.spikes]
        kept, jump = (
            np.where(_same(lost, beta), 0, beta - lost),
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
        """The threshold, measured from where the membrane starts, which is our zero."""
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
            _near(level * beta, written * beta, np.abs(level) + np.abs(constant)), written, level
        )

    def _fed(self, form: Form, neurons: Threshold) -> list[Term]:
        """The terms that feed the neurons, directly or through a synaptic current."""
        found: list[Term] = []
        for term in form.terms:
            if isinstance(term, Value) and self.is_state(term):
                found += [each for each in self.filter(term).input.terms if each != 0]
            elif term not in neurons.spikes[-2:]:
                found.append(term)
        return found

    def synaptic_current(self, form: Form) -> tuple[Form, dict[str, Array]]:
        """If all the input passes through one filter: what enters that, and its parameters."""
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


def compared_again(ledger: Ledger, excess: Value) -> tuple[Membrane, Form] | None:
    """Returns the membrane that this is after its reset, with no charge since, and its form."""
    for spikes in excess.ancestors(excess.step):
        neurons = spikes.detail
        if isinstance(neurons, Threshold) and spikes is neurons.spikes[-1]:
            membrane = Membrane(neurons, len(neurons.inputs) - 1)
            start = neurons.inputs[-1].root.first
            try:
                views = _views(neurons, membrane.step)
                form = Equations(ledger, []).expand(excess, views, lambda v: v.first < start)  # noqa: B023
            except NeurodeployError:
                continue
            terms = {term for each in (form, *form.under.values()) for term in each.terms}
            own = {membrane, spikes, 0, *neurons.again.values()}
            is_same = _near(form.terms.get(membrane, ZERO), 1, ONE).all()
            if is_same and terms <= own and form.under.keys() <= {spikes}:
                return membrane, form
    return None


def can_exceed(membrane: Membrane, form: Form, at_equal: bool) -> bool:
    """Returns False where a reset sets the membrane to a constant that is below the threshold."""
    kept = 1 + form.under.get(membrane.spikes, Form()).terms.get(membrane, ZERO)
    left = form.terms.get(membrane.spikes, ZERO)
    is_below = (left < 0).all() or ((left <= 0).all() and not at_equal)
    is_plain = form.terms.keys() <= {membrane, membrane.spikes}
    same_test = membrane.neurons.at_equal or not at_equal
    return not (is_plain and same_test and is_below and _near(kept, 0, ONE).all())


def _holds(form: Form, terms: dict[Any, Array]) -> bool:
    return all(_near(form.terms.get(term, ZERO), gain, gain).all() for term, gain in terms.items())


def _views(neurons: Threshold, step: int) -> Views:
    """The Values that are a step's excess but for a gain and an offset."""
    return {
        value: (Membrane(neurons, step), gain, offset)
        for value, gain, offset in neurons.inputs[step].lineage()
        if value.step != TIMELESS and gain.all()
    }


def _predecessor(form: Form, last: Value) -> Value | None:
    same = (t for t in form.terms if isinstance(t, Value) and t.key == last.key)
    return next((each for each in same if each.step == last.step - 1), None)


def _decay(gain: Array, value: Value) -> Array:
    if gain.min() < -1e-7 or gain.max() > 1 + 1e-7:
        worst = gain.min() if gain.min() < 0 else gain.max()
        raise NeurodeployError(
            f"{value.place}: multiplies its state by {worst:.6g} at each step. Loihi's decay is "
            "from 0 to 1: clamp it, or shorten the time step."
        )
    return gain.clip(0, 1)


def _same(one: Array, other: Array) -> Array:
    return np.abs(one - other) <= 1e-12 * np.abs(other)


def _near(one: Array, other: Array | float, scale: Array) -> Array:
    """Equal but for the rounding of float32 constants."""
    return np.abs(one - other) <= 3e-7 * np.abs(scale)
