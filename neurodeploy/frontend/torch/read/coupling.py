"""Reads a neuron that is more than a LIF, as linearly coupled states.

Its states are the values that exist when it is compared with its threshold, and that the next
step still uses. Multiplying out each one's successor gives a row of the neuron's matrix.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.frontend.torch.problems import BOUND, NO_RULE, OVERFLOWS, TIMER
from neurodeploy.frontend.torch.read.state_space import StateSpace
from neurodeploy.frontend.torch.read.timers import Timer
from neurodeploy.frontend.torch.trace.forms import (
    ONE,
    ZERO,
    Expander,
    Form,
    Held,
    checked_decay,
    is_near,
)
from neurodeploy.frontend.torch.trace.thresholds import Threshold
from neurodeploy.frontend.torch.trace.values import ELEMENTWISE, Value, as_array
from neurodeploy.ir import Array
from neurodeploy.neurons.coupled import VARIABLES
from neurodeploy.neurons.kind import Equation

WINDOW = 6  # the last steps, in which a neuron's own values are looked for
# Trained adaptive layers do have some neurons that run away, and fixed point holds those at its
# limit. States that grow by more than this in a step overflow float32 within 200 steps.
MOST_GROWTH = 1.55


@dataclass
class Coupling:
    """Reads one layer. `late` is the number of steps before the input first reached it."""

    expander: Expander
    neurons: Threshold
    late: int
    states: list[Value] = field(default_factory=list)  # at the last step, the membrane first
    before: list[Any] = field(default_factory=list)  # the same a step earlier, or else None

    def __post_init__(self) -> None:
        self.excess, self.step = self.neurons.inputs[-1], len(self.neurons.inputs) - 1
        self._own = {*self.neurons.spikes, *self.neurons.fired.values(), *self.neurons.tests}
        roots = {each.root for each in self.neurons.inputs[1:] if self.neurons.remembers}
        first = self.neurons.spikes[max(self.step - WINDOW, 0)].first * (self.step > WINDOW)
        last = self.neurons.spikes[-1].first
        self._near = [each for each in self.expander.ledger.values if first <= each.first < last]
        for value in self._near:
            is_fed = (value.stateful and value in roots) or self._own.intersection(value.args)
            if is_fed and value.operation in ELEMENTWISE:
                self._own.add(value)

    def is_own(self, value: Any) -> bool:
        """Returns whether the neurons' own membrane or spikes reach a value, without a layer."""
        return value in self._own

    def read(self) -> tuple[Equation, Form, dict[int, Held]]:
        """Returns the equation, the input, and the Values that the neurons' states hold."""
        last_tests = {test.key: test for test in self.neurons.tests}
        timers = {key: Timer(test) for key, test in last_tests.items()}
        at_rest = {test: timers[test.key].at_rest for test in self.neurons.tests}
        self.expander.tests = dict(at_rest)
        head = self._find_states()
        modes = self._while_waiting(at_rest)
        space, x, drops_input = self._state_space(head)
        self._fit_start(space, x)
        space.normalize(counts=self.neurons.most is not None)
        if space.largest_gain >= 2:
            raise self._refusal(OVERFLOWS)
        form = Form({term: gain * space.input_gain for term, gain in x.items()})
        form.add(0, ZERO if drops_input else space.take_bias())
        terms = space.terms() | self._bounds(space)
        if drops_input and timers:
            raise self._refusal(TIMER)
        if modes or drops_input:
            terms |= self._refractory(modes | {"deaf"} if drops_input else modes, timers, terms)
        if self.neurons.most is not None:
            terms["most"] = self.neurons.most
        held = {} if "held" in modes or self._bound_after() else self._held(space)
        self.expander.tests.clear()
        beta, change, jump = map(terms.pop, ("v_from_v", "v_from_v_fired", "v_jump"))
        return Equation(beta, -space.level, beta + change, jump, False, False, terms), form, held

    def _last_spikes(self) -> tuple[Value, Any]:
        """Returns the last step's spikes, and whether there were any, if the model asks that."""
        spikes = self.neurons.spikes[self.step - 1]
        return spikes, spikes if self.neurons.most is None else self.neurons.fired.get(spikes.step)

    def _state_space(self, head: Form) -> tuple[StateSpace, dict[Any, Array], bool]:
        """Returns the equations, the terms of their input, and whether a spike drops that."""

        def taken(forms: list[Form], terms: list[Any]) -> Array:
            """Takes terms out of the forms. Returns their gains, as (neurons, forms, terms)."""
            gains = [np.broadcast_to(f.take(t), self.excess.size) for f in forms for t in terms]
            return np.reshape(gains, (len(forms), len(terms), self.excess.size)).transpose(2, 0, 1)

        rows = [self._over(self.before, each) for each in self.states]
        spikes, fired = self._last_spikes()
        changes = [row.under.pop(fired, Form()) for row in rows]
        constant, jump, each = taken(rows, [0, fired, spikes]).transpose(2, 0, 1)
        matrix, change = taken(rows, self.before), taken(changes, self.before)
        reading, level = taken([head], self.states)[:, 0], taken([head], [0])[:, 0, 0]
        space = StateSpace(matrix, change, constant, jump, each, reading, level)
        drops_input = any(left.terms for left in changes)
        for row, left in zip(rows, changes, strict=True):
            for term, gain in row.terms.items() if drops_input else ():
                left.add(term, gain)
            if row.under or left.terms or any(map(self.is_stored, row.terms)):
                raise self._refusal(NO_RULE)
        terms = list(dict.fromkeys(term for row in rows for term in row.terms))
        weights = space.take_input(taken(rows, terms))
        if weights is None:
            raise self._refusal("gives its states different inputs. Feed them all from one sum")
        if len(self.states) == 1:
            checked_decay(matrix, self.excess)
        elif np.abs(np.linalg.eigvals(matrix)).max() > MOST_GROWTH:
            raise self._refusal(OVERFLOWS)
        return space, dict(zip(terms, weights.T, strict=True)), drops_input

    def _fit_start(self, space: StateSpace, x: dict[Any, Array]) -> None:
        resting = self._at_rest()
        excess, last = (
            np.stack([np.broadcast_to(resting[each], each.size) for each in values], axis=1)
            for values in (self.neurons.inputs, self.states)
        )
        given = sum((gain * resting[term] for term, gain in x.items()), ZERO)
        space.fit_start(excess, last, given, self.late)

    def _held(self, space: StateSpace) -> dict[int, Held]:
        """Returns the states that nothing changes after the comparison, by their Values' keys."""
        columns = zip(self.states, VARIABLES, space.gain.T, space.offset.T, strict=False)
        return {
            value.key: Held(self.neurons, name, 1 / gain, -offset / gain)
            for value, name, gain, offset in columns
            if self.expander.ledger.latest.get(value.key) is value
        }

    def _refractory(
        self, modes: set[str], timers: dict[int, Timer], terms: dict[str, Array]
    ) -> dict[str, Array]:
        """Returns the terms of a refractory time. Without a timer, it lasts one step."""
        times = [each.steps("silent" not in modes) for each in timers.values()] or [ONE]
        if np.ptp(times, axis=0).any():
            raise self._refusal(TIMER)
        found, beta = dict.fromkeys(modes, ONE) | {"refractory": times[0]}, terms["v_from_v"]
        if "held" in modes:  # The membrane stays where the reset has put it.
            if (beta + terms["v_from_v_fired"]).any() or not beta.all():
                raise self._refusal("holds a membrane that its reset has not set to a constant")
            found["held"] = terms["v_jump"] / beta
        return found

    def _while_waiting(self, at_rest: dict[Value, Array]) -> set[str]:
        """Returns which of "silent", "deaf" and "held" the neurons are in their refractory time."""
        modes = {"silent"} if self.neurons.is_silenced else set()
        active = [self._over(self.before, each).terms for each in self.states]
        self.expander.tests |= {test: 1 - value for test, value in at_rest.items()}
        waiting = [self._over(self.before, each).terms for each in self.states]
        self.expander.tests |= at_rest
        unfed = [
            {t: g for t, g in row.items() if t in self.before or self.is_own(t)} for row in active
        ]
        if _is_same(waiting, unfed) and not _is_same(waiting, active):
            modes.add("deaf")
        elif not _is_same(waiting, active):
            modes |= {"held", "silent"}
            if not _is_same(waiting[1:], active[1:]):
                raise self._refusal(TIMER)
        if self.neurons.resets_unmasked and "held" not in modes:
            raise self._refusal(
                "resets its membrane with spikes that it then masks. Mask them first"
            )
        return modes

    def _refusal(self, cause: str) -> NeurodeployError:
        return NeurodeployError(f"{self.neurons.place}: {cause}.")

    def is_stored(self, term: Any) -> bool:
        """Returns whether a term is a state of the neurons, and not their spikes."""
        return self.is_own(term) and term.operation in ELEMENTWISE

    def _over(self, states: list[Any], value: Value, through_bounds: bool = True) -> Form:
        """Multiplies a value out, down to these states and to the layer's inputs."""

        def ends(each: Value) -> bool:
            if self.is_own(each):
                return each in states
            return each.operation == "clamp" or self.expander.is_state(each)

        if value in states:
            return Form({value: np.ones(1)})
        form = self.expander.expand(value, {}, ends, () if through_bounds else ("clamp",))
        for lag in [term for term in form.terms if isinstance(term, int) and term]:
            form.add(0, form.take(lag))  # `fit_start` finds what the first step lacks of it.
        return form

    def _find_states(self) -> Form:
        """Finds the states, and returns the excess in terms of them."""
        cut = self.neurons.spikes[self.step - 1].first
        older = [v for v in self._near if v.first < cut and self.is_stored(v) and v.root is v]
        by_step = {(value.key, value.step): value for value in self._near}
        pairs: dict[Value, Value] = {}
        waiting = [self.excess]
        while waiting:
            form = self._over(older, waiting.pop())
            for term in (t for each in (form, *form.under.values()) for t in each.terms):
                if isinstance(term, Value) and self.is_stored(term) and term not in pairs.values():
                    successor = by_step.get((term.key, term.step + 1))
                    if not successor or successor.first > self.neurons.spikes[-1].first:
                        raise self._refusal(NO_RULE)
                    pairs[successor] = term
                    waiting.append(successor)
        head = self._over([*pairs, *older], self.excess)
        rising = [each for each in pairs if head.terms.get(each, ZERO).min() > 0]
        is_lone = self.neurons.most is None or len(head.terms.keys() - {0}) == 1
        if rising and is_lone and not head.under and head.terms.keys() <= {0, *pairs}:
            membrane = max(rising, key=lambda each: (each.step, each.first))
        else:  # No state is the membrane, so the compared value itself becomes one.
            membrane, gain, offset = self.excess.lineage()[-1]
            head = Form({membrane: gain, 0: offset})
        self.states = [membrane, *(each for each in pairs if each is not membrane)]
        self.before = [pairs.get(each) for each in self.states]
        if len(self.states) > len(VARIABLES):
            raise self._refusal(
                f"couples {len(self.states)} states, and a neuron has at most {len(VARIABLES)}"
            )
        return head

    def _at_rest(self) -> dict[Any, Array]:
        """Returns what the traced arithmetic gives without any input or spike."""
        found: dict[Any, Array] = defaultdict(lambda: ZERO)
        last = [*self.neurons.inputs, *self.states]
        everything = set[Value]().union(*(each.ancestors(each.step - WINDOW) for each in last))
        # A filter of the input is no part of the neuron, from its first step on.
        others = (each for each in everything.intersection(self._near) if not self.is_own(each))
        filters = {each.place for each in others if self.expander.is_state(each)}
        filters -= {each.place for each in self.states}
        for value in sorted(everything, key=lambda each: each.first):
            x, *other = [found[arg] for arg in value.args] or [ZERO]
            if value.place in filters and value.operation in ("add", "shift"):
                continue
            match value.operation:
                case "clamp":  # The equations leave the bounds out too.
                    found[value] = x
                case operation if operation in ELEMENTWISE:
                    found[value] = value.computed(x, *other)
                case "test":
                    found[value] = self.expander.tests.get(value, ZERO)
                # Before a layer's first input, the trace holds its bias as a constant.
                case "dense" if value.detail.bias is not None:
                    found[value] = np.resize(as_array(value.detail.bias), value.size)
                case "convolution" if value.detail.bias is not None:
                    found[value] = as_array(value.detail.bias).repeat(prod(value.shape[1:]))
        return found

    def _clamps(self) -> list[Value]:
        """Returns the bounds that the last step has applied to the neurons' states."""
        cut = self.neurons.spikes[self.step - 1].first
        ends = *self.states, self.excess
        reached = set[Value]().union(*(each.ancestors(each.step - 1) for each in ends))
        return [v for v in reached if v.operation == "clamp" and v.first > cut and self.is_own(v)]

    def _bound_after(self) -> Value | None:
        """Returns a bound that is not the compared membrane itself."""
        others = [each for each in self._clamps() if each is not self.states[0]]
        if len(others) > 1:
            raise NeurodeployError(f"{others[0].place}: {BOUND}.")
        return others[0] if others else None

    def _bounds(self, space: StateSpace) -> dict[str, Array]:
        gain, offset, membrane = space.gain[:, 0], space.offset[:, 0], self.states[0]
        low, high = membrane.detail[:2] if membrane.operation == "clamp" else (-np.inf, np.inf)
        if after := self._bound_after():
            low = np.maximum(low, self._floor(after, space))
        bounds = {"floor": low * gain + offset, "ceiling": high * gain + offset}
        return {name: each for name, each in bounds.items() if np.isfinite(each).all()}

    def _floor(self, bound: Value, space: StateSpace) -> Array:
        """Returns the floor before the comparison that does what one after the reset does.

        There is one if the bound is all that the membrane goes through, and no spike meets it.
        """
        last, (spikes, fired) = self.before[0], self._last_spikes()
        form = self._over(self.before, bound.args[0])
        change, kept, constant = form.under.pop(fired, Form()), form.take(last), form.take(0)
        floor = (bound.detail.low - constant) / np.where(kept > 0, kept, np.nan)
        # What is left of the membrane after a spike is least at the threshold.
        level = (-space.level - space.offset[:, 0]) / space.gain[:, 0]
        kept = kept + change.take(last)
        left = kept * level + constant + form.take(fired) + form.take(spikes)
        moves = -space.head * space.gain / space.gain[:, :1]  # how each state moves the threshold
        follows = [kept * moves[:, k] + change.take(s) for k, s in enumerate(self.before) if k]
        sums = (each.args[0] if each.operation == "clamp" else each for each in self.states)
        bypassed = (last in self._over(self.before, each, False).terms for each in sums)
        is_plain = not (
            form.terms or form.under or any(bypassed) or np.isfinite(bound.detail.high).any()
        )
        is_clear = (left >= bound.detail.low - 1e-6 * np.abs(level)) & (floor < level) & (kept >= 0)
        if not (is_plain and is_clear.all() and is_near(np.array(follows), 0, np.ones(1)).all()):
            raise NeurodeployError(f"{bound.place}: {BOUND}.")
        return floor


def _is_same(rows: list[dict[Any, Array]], others: list[dict[Any, Array]]) -> bool:
    """Returns whether two sets of equations have the same terms, apart from their constants."""
    return all(
        np.allclose(row.get(term, 0), other.get(term, 0))
        for row, other in zip(rows, others, strict=True)
        for term in {*row, *other} - {0}
    )
