"""Multiplies out the traced elementwise arithmetic, however it was written.

Any Value is then a sum of layers' outputs, earlier states and constants. A sum that holds its own
last value is a state.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.frontend.torch.problems import PRODUCT
from neurodeploy.frontend.torch.trace.neurons import Neurons
from neurodeploy.frontend.torch.trace.provenance import Ledger
from neurodeploy.frontend.torch.trace.thresholds import Threshold
from neurodeploy.frontend.torch.trace.values import ELEMENTWISE, TIMELESS, Value
from neurodeploy.ir import Array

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
Summand = Value | Membrane | int  # a number stands for a constant that sets in after so many steps


@dataclass
class Form:
    """A sum of terms with gains. Those under a spike count only where that spike is 1."""

    terms: dict[Summand, Array] = field(default_factory=dict)
    under: dict[Value, "Form"] = field(default_factory=dict)
    delay: int = 0

    def add(self, term: Summand, gain: Array, spikes: Value | None = None) -> None:
        if spikes and term is not spikes and not isinstance(term, int):
            self.under.setdefault(spikes, Form()).add(term, gain)
            return
        term = spikes or term
        before = self.take(term)
        total = np.where(is_same(before, -gain), 0, before + gain)
        if total.any():
            self.terms[term] = total

    def take(self, term: Summand) -> Array:
        return self.terms.pop(term, ZERO)


@dataclass
class Filter:
    """A leaky integrator: state = beta * state + input. With alpha, it is two in a row."""

    beta: Array
    input: Form
    alpha: Array | None = None


class Held(NamedTuple):
    """A Value is `gain * state + offset`, for a state that neurons keep."""

    neurons: Threshold
    state: str
    gain: Array
    offset: Array


class Expander:
    def __init__(self, ledger: Ledger, populations: list[Neurons]) -> None:
        self.ledger = ledger
        self._recurs: dict[int, bool] = {}
        self.membranes: Views = {}
        self.tests: dict[Value, Array] = {}  # what the tests of timers are taken to give
        self.held: dict[int, Held] = {}  # by key
        for neurons in populations:
            if isinstance(neurons, Threshold) and neurons.remembers:
                for step in range(1, len(neurons.inputs)):
                    self.membranes |= views_of(neurons, step)

    def expand(
        self,
        value: Value,
        views: Views | None = None,
        ends: Callable[[Value], bool] | None = None,
        opaque: tuple[str, ...] = ("clamp",),
    ) -> Form:
        """Multiplies a value out, down to the layers, the states, and the membranes in `views`."""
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
            is_end = node is not value and (plain_sum or node.key in self.held or ends(node))
            for spikes, gain in gains[node].items():
                if node in views:
                    membrane, scale, offset = views[node]
                    form.add(membrane, gain / scale, spikes)
                    form.add(0, -gain * offset / scale, spikes)
                elif node in self.tests:
                    form.add(0, gain * self.tests[node], spikes)
                elif is_end or node.operation not in ELEMENTWISE or node.operation in opaque:
                    form.add(node, gain, spikes)
                elif node.operation == "scale":
                    reach(node.args[0], gain * node.detail, spikes)
                elif node.operation == "gated" and node.args[1] in self.tests:
                    offset, opening = node.detail
                    if (share := gain * (offset + opening * self.tests[node.args[1]])).any():
                        reach(node.args[0], share, spikes)
                elif node.operation == "gated":
                    if spikes not in (None, node.args[1]):
                        raise NeurodeployError(f"{node.place}: {PRODUCT}.")
                    reach(node.args[0], gain * node.detail.offset, spikes)
                    reach(node.args[0], gain * node.detail.gain, node.args[1])
                else:
                    for arg in node.args:
                        reach(arg, gain, spikes)
                    if node.operation == "shift":
                        form.add(self.ledger.lag(node), gain * node.detail, spikes)
        return form

    def is_state(self, value: Value) -> bool:
        """Returns whether a value is a sum that holds its own last value."""
        if value.operation != "add" or not value.stateful or value in self.membranes:
            return False
        if value.key in self.held:
            return False
        if value.key not in self._recurs:
            last = self.ledger.latest.get(value.key, value)
            form = self.expand(last, ends=lambda v: v.operation == "add" and v.step < last.step)
            self._recurs[value.key] = _predecessor(form, last) is not None
        return self._recurs[value.key]

    def filter(self, state: Value) -> Filter:
        last = self.ledger.latest[state.key]
        form = self.expand(last)
        before, earlier = (_predecessor(form, last, lag) or last for lag in (1, 2))
        one, two = form.take(before), form.terms.get(earlier, ZERO)
        gap = one**2 + 4 * two
        if not two.any() or (gap < -1e-6).any() or two.max() > 0:
            return Filter(checked_decay(one, last), form)
        form.take(earlier)
        # The decays are the roots of the second-order recurrence.
        beta, alpha = (checked_decay((one + s * gap.clip(0) ** 0.5) / 2, last) for s in (1, -1))
        return Filter(beta, form, alpha)


def compared_again(ledger: Ledger, excess: Value) -> tuple[Membrane, Form] | None:
    """Returns the membrane that this is after its reset, with no charge since, and its form."""
    for spikes in excess.ancestors(excess.step):
        neurons = spikes.detail
        if isinstance(neurons, Threshold) and spikes is neurons.spikes[-1]:
            membrane = Membrane(neurons, len(neurons.inputs) - 1)
            start = neurons.inputs[-1].root.first
            try:
                views = views_of(neurons, membrane.step)
                form = Expander(ledger, []).expand(excess, views, lambda v: v.first < start)  # noqa: B023
            except NeurodeployError:
                continue
            terms = {term for each in (form, *form.under.values()) for term in each.terms}
            own = {membrane, spikes, 0, *neurons.again.values()}
            is_whole = is_near(form.terms.get(membrane, ZERO), 1, ONE).all()
            if is_whole and terms <= own and form.under.keys() <= {spikes}:
                return membrane, form
    return None


def can_exceed(membrane: Membrane, form: Form, at_equal: bool) -> bool:
    """Returns False where a reset sets the membrane to a constant that is below the threshold."""
    kept = 1 + form.under.get(membrane.spikes, Form()).terms.get(membrane, ZERO)
    left = form.terms.get(membrane.spikes, ZERO)
    is_below = (left < 0).all() or ((left <= 0).all() and not at_equal)
    is_plain = form.terms.keys() <= {membrane, membrane.spikes}
    same_test = membrane.neurons.at_equal or not at_equal
    return not (is_plain and same_test and is_below and is_near(kept, 0, ONE).all())


def views_of(neurons: Threshold, step: int) -> Views:
    """Returns the Values that are a step's excess but for a gain and an offset."""
    return {
        value: (Membrane(neurons, step), gain, offset)
        for value, gain, offset in neurons.inputs[step].lineage()
        if value.step != TIMELESS and gain.all()
    }


def _predecessor(form: Form, last: Value, lag: int = 1) -> Value | None:
    same = (t for t in form.terms if isinstance(t, Value) and t.key == last.key)
    return next((each for each in same if each.step == last.step - lag), None)


def checked_decay(gain: Array, value: Value) -> Array:
    if gain.min() < -1e-7 or gain.max() > 1 + 1e-7:
        worst = gain.min() if gain.min() < 0 else gain.max()
        raise NeurodeployError(
            f"{value.place}: multiplies its state by {worst:.6g} at each step. Loihi's decay is "
            "from 0 to 1: clamp it, or shorten the time step."
        )
    return gain.clip(0, 1)


def is_same(one: Array, other: Array) -> Array:
    return np.abs(one - other) <= 1e-12 * np.abs(other)


def is_near(one: Array, other: Array | float, scale: Array) -> Array:
    """Returns where two values are equal but for the rounding of float32 constants."""
    return np.abs(one - other) <= 3e-7 * np.abs(scale)
