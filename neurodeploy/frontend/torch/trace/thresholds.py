"""Neurons that are traced from the inside: a comparison, made again at every step.

This only follows which comparison carries on which. `equations` works out what the neurons are.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from neurodeploy.frontend.torch.problems import Place, WrongLayout
from neurodeploy.frontend.torch.trace.neurons import Neurons
from neurodeploy.frontend.torch.trace.provenance import Ledger
from neurodeploy.frontend.torch.trace.values import ELEMENTWISE, Value
from neurodeploy.ir import Array, Shape

LATE = (
    "is given a later step than its state has reached. Loop over the steps, and pass its state on "
    "or use init_hidden=True."
)


@dataclass(eq=False)
class Threshold(Neurons):
    """Neurons found by a comparison. Their `inputs` are each step's excess over the threshold."""

    at_equal: bool  # it fires at v >= threshold
    idle: int  # comparisons on that line before the input reached it
    remembers: bool = False  # the excess depends on the last step's
    spikes: list[Value] = field(default_factory=list)
    again: dict[int, Value] = field(default_factory=dict)  # by step: still above after the reset
    comparisons: int = 1  # that its line makes in a step
    most: Array | None = None  # If set, it fires floor(excess + 1) spikes in a step, up to these.
    fired: dict[int, Value] = field(default_factory=dict)  # by step: whether it gave any of them
    tests: list[Value] = field(default_factory=list)  # of a timer that its spikes set
    is_silenced: bool = False  # whether a timer masks its spikes,
    resets_unmasked: bool = False  # and whether something has used them before that


def counts(value: Value) -> bool:
    """Returns whether a value is the spikes of neurons that may fire several in a step."""
    return isinstance(value.detail, Threshold) and value.detail.most is not None


def split(excess: Value) -> tuple[Value, Array]:
    """Returns the membrane and the threshold, as the model wrote them."""
    threshold = np.zeros(1)
    while excess.operation == "shift" and not threshold.any():
        excess, threshold = excess.args[0], -excess.detail
    return excess, threshold


class Thresholds:
    def __init__(self, ledger: Ledger, populations: list[Neurons]) -> None:
        self.ledger, self.populations = ledger, populations
        self.idle: Counter[Place] = Counter()
        self.sums: dict[tuple[Place, int], Value] = {}  # the last, by line and static operand
        self.step_limit: int | None = None  # of a model that is called once for each step
        self.two_tests: Place | None = None  # where a membrane first meets a second threshold
        self.unbounded: dict[Value, Array] = {}  # what the last call of a bound was given
        self._by_place: dict[Place, list[Threshold]] = {}
        self._by_membrane: dict[Value, tuple[Value, Array]] = {}

    def fire(
        self, excess: Value, at_equal: bool, seen: Array, shape: Shape, most: Array | None = None
    ) -> Value:
        """Returns the spikes of `excess > 0`, where `seen` (samples, size) holds its values."""
        ledger, place = self.ledger, self.ledger.place()
        membrane, threshold = split(excess)
        if known := self._by_membrane.get(membrane):  # a reset may compare again
            spikes, level = known
            twins = spikes.place.site == place.site and spikes.place.layer != place.layer
            if spikes.detail.at_equal == at_equal and (level == threshold).all() and not twins:
                self.note_again(spikes.detail)
                return spikes
            self.two_tests = self.two_tests or (None if twins else place)
        neurons = self._continued(excess, place)
        if neurons is None:
            neurons = Threshold(place, shape, at_equal, self.idle[place], most=most)
            self._by_place.setdefault(place, []).append(neurons)
            self.populations.append(neurons)
        step = len(neurons.inputs)
        self.check_limit(step)
        if step == 1 and neurons.inputs[0].step > 0 and neurons.spikes[-1] in excess.ancestors(0):
            raise WrongLayout(f"{place}: {LATE}")
        if neurons.remembers or not step:
            self._claim(excess, neurons, step)
        spikes = ledger.add("spikes", [], neurons, shape, step, identity=neurons)
        spikes.owner = neurons
        neurons.inputs.append(excess)
        neurons.spikes.append(spikes)
        neurons.record["excess"].append(seen)
        neurons.record["spikes"].append(seen >= 0 if at_equal else seen > 0)
        self._by_membrane[membrane] = spikes, threshold
        return spikes

    def any_of(self, spikes: Value) -> Value:
        """Returns whether neurons that may fire several spikes have fired at all."""
        known, step = spikes.detail.fired, spikes.step
        if step not in known:
            known[step] = self.ledger.add("fired", [spikes], None, spikes.shape)
        return known[step]

    def silence(self, spikes: Value, seen: Array) -> Value:
        """Takes a step's spikes, masked by their own refractory time, for the spikes themselves."""
        neurons = spikes.detail
        later = takewhile(lambda each: each is not spikes, reversed(self.ledger.values))
        neurons.resets_unmasked |= any(spikes in each.args for each in later)
        neurons.is_silenced, neurons.record["spikes"][-1] = True, seen != 0
        return spikes

    def note_again(self, neurons: Threshold) -> None:
        """Notes a further comparison of a membrane that was not charged since, which is no step."""
        if self.ledger.place() == neurons.place:
            neurons.comparisons = 2

    def again(self, neurons: Threshold, excess: Value, at_equal: bool) -> Value:
        """Returns the comparison of a membrane that its reset may have left above the threshold."""
        step, identity = len(neurons.inputs) - 1, (neurons, self.ledger.place())
        value = self.ledger.add("again", [excess], at_equal, excess.shape, step, identity)
        neurons.again.setdefault(step, value)
        return value

    def steps_of(self, neurons: Neurons) -> int:
        """Returns how many steps the neurons ran, with those before the input reached them."""
        if not isinstance(neurons, Threshold) or not neurons.idle:
            return len(neurons.inputs)
        alike = self._by_place[neurons.place]
        idle = self.idle[neurons.place] // neurons.comparisons
        return (idle + sum(len(each.inputs) for each in alike)) // len(alike)

    def check_limit(self, step: int) -> None:
        if self.step_limit is not None and step > self.step_limit:
            raise WrongLayout(
                f"{self.ledger.place()}: is called twice in a step. Give each layer its own neuron."
            )

    def _continued(self, excess: Value, place: Place) -> Threshold | None:
        """Returns the neurons that this comparison carries on. One line may serve many layers."""
        alike = [n for n in self._by_place.get(place, []) if n.inputs[-1].size == excess.size]
        behind = excess.ancestors(excess.step - 1) if alike else set()
        ranks = {}
        for neurons in alike:
            last, is_next = neurons.inputs[-1], len(neurons.inputs) == excess.step
            remembers, resets = last.root in behind, neurons.spikes[-1] in behind
            if is_next or (remembers and resets):
                ranks[neurons] = remembers, resets, last.key == excess.key
        best = max(ranks, key=lambda neurons: ranks[neurons], default=None)
        if best:
            best.remembers = ranks[best][0]
        return best

    def _claim(self, excess: Value, neurons: Threshold, step: int) -> None:
        """Labels the membrane with this step, even if a static input alone has charged it."""
        membrane = split(excess)[0]
        for depth, (value, _, _) in enumerate(excess.lineage()):
            inside = neurons.place.layer.startswith(value.place.layer)
            if value.operation in ELEMENTWISE and (step or (inside and excess.step <= 0)):
                self.ledger.relabel(value, step, (neurons, depth))
            if not step and value is membrane:
                break
