"""Builds a network from a front end's operations, folding the linear ones as they come."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np

from neurodeploy.frontend.layer_log import LayerLog
from neurodeploy.frontend.schedule import schedule
from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Input,
    Max,
    Node,
    OneToOne,
    Output,
    Population,
    Projection,
    Shape,
    Sparse,
    State,
    Sum,
    Synapses,
    Window,
    compact,
    compose,
)
from neurodeploy.ir.delays import packed, with_delays
from neurodeploy.ir.verify import check_size, verify
from neurodeploy.neurons.kind import Kind
from neurodeploy.neurons.lif import Integrator
from neurodeploy.support.wording import fresh_name

MAX_COUNT_WEIGHT = 16  # in a Sum
SILENT = Integrator()


@dataclass(eq=False)
class Signal:
    """A linear function of nodes that is not yet a node itself: its terms, plus `bias`."""

    shape: Shape
    terms: tuple[Projection, ...] = ()
    bias: Array = field(default_factory=lambda: np.zeros(1))  # one value, or one for each place
    # The user's layers within the terms, and whether each is still a term of its own.
    layers: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, shape: Shape, gain: float = 1.0) -> Signal:
        return cls(shape, (Projection(name, OneToOne(np.full(prod(shape), gain))),))

    @property
    def size(self) -> int:
        return prod(self.shape)

    def reshaped(self, shape: Shape) -> Signal:
        return self if shape == self.shape else replace(self, shape=shape)

    def shifted(self, bias: Array) -> Signal:
        return replace(self, bias=self.bias + np.ravel(bias))


def total(signals: Sequence[Signal]) -> Signal:
    """Returns the sum of signals of one size."""
    if len(signals) == 1:
        return signals[0]
    terms: list[Projection] = []
    layers = {name: whole for signal in signals for name, whole in signal.layers.items()}
    for term in (term for signal in signals for term in signal.terms):
        for index, other in enumerate(terms):
            alike = {(each.source, each.delay, each.longest) for each in (other, term)}
            is_same = alike == {(term.source, term.delay, term.delay)}
            if is_same and (both := compose.add(other.synapses, term.synapses)):
                terms[index] = replace(other, synapses=both, label=other.label or term.label)
                layers |= dict.fromkeys(layers.keys() & {other.label, term.label}, False)
                break
        else:
            terms.append(term)
    return Signal(signals[0].shape, tuple(terms), np.asarray(sum(s.bias for s in signals)), layers)


class Builder:
    def __init__(self, input_shape: Shape, input_name: str = "input", taken: Iterable[str] = ()):
        check_size(input_name, input_shape)
        self.nodes: dict[str, Node] = {input_name: Input(input_name, input_shape)}
        self.input = Signal.of(input_name, input_shape)
        self._names = {input_name, *taken}
        self._states: dict[tuple[str, str], str] = {}
        self._log = LayerLog()

    def unique(self, name: str) -> str:
        """Reserves a name for a node."""
        self._names.add(chosen := fresh_name(name, self._names))
        return chosen

    def layer(
        self,
        name: str,
        signal: Signal,
        synapses: Synapses,
        shape: Shape,
        fold: bool = False,
        operations: int | None = None,
    ) -> Signal:
        """Applies one of the user's own layers as `linear` does, and lists it in the graph.

        `operations` is 0 for a pool. Otherwise give it only where `synapses` would overstate them.
        """
        name = self._log.reserve(name)
        result = self.linear(name, signal, synapses, shape, fold)
        self._log.add(name, _as_float32(signal.terms), signal.bias, synapses, operations)
        direct = _is_plain(signal) and (signal.terms[0].synapses.weight == 1).all()
        whole = bool(direct and not signal.bias.any())
        return replace(result, layers=result.layers | {name: whole})

    def linear(
        self, name: str, signal: Signal, synapses: Synapses, shape: Shape, fold: bool = False
    ) -> Signal:
        """Returns synapses(signal). A sum of spikes before it becomes a node, to share the weights.

        With `fold` it does not: on a cycle, each node would cost Lava a step.
        """
        check_size(name, shape)
        if len(joined := packed(signal.terms)) < len(signal.terms):
            signal.terms, signal.layers = joined, dict.fromkeys(signal.layers, False)
        if isinstance(synapses, Conv) and any(term.delays is not None for term in signal.terms):
            self._count(name, signal, delayed=True)
        listed = all(isinstance(term.synapses, Sparse) for term in signal.terms)
        fold |= isinstance(synapses, OneToOne) or (isinstance(synapses, Dense) and listed)
        if not (fold or _is_plain(signal)):
            self._count(name, signal)
        inner = [part for term in signal.terms for part in _before(synapses, term)]
        folded = [compose.compose(synapses, term.synapses) for term in inner]
        if None in folded:
            return self.linear(name, self.current(f"{name}.input", signal), synapses, shape)
        terms = tuple(
            replace(term, synapses=each, label=self._label(term, synapses, name))
            for term, each in zip(inner, folded, strict=True)
            if each is not None
        )
        scales = isinstance(synapses, OneToOne)
        layers = {layer: whole and scales for layer, whole in signal.layers.items()}
        if not signal.bias.any():
            return Signal(shape, terms, layers=layers)
        # Mapping the whole bias image keeps it right where the window overlaps the padding.
        bias = synapses.apply(np.broadcast_to(signal.bias, (1, signal.size)))[0]
        return Signal(shape, terms, bias, layers)

    def scaled(self, name: str, signal: Signal, gain: Array | float) -> Signal:
        gains = np.broadcast_to(np.ravel(gain).astype(float), signal.size)
        return (
            signal
            if (gains == 1).all()
            else self.linear(name, signal, OneToOne(gains), signal.shape)
        )

    def delayed(self, signal: Signal, steps: Array | int) -> Signal:
        """Returns the signal some steps later, with zeros before. Its bias arrives late too.

        `steps` is one number, or one for each value.
        """
        if not np.any(steps):
            return signal
        terms = signal.terms
        if signal.bias.any():
            weight = np.broadcast_to(signal.bias, signal.size)[:, None]
            terms = (*terms, Projection(self._one, Dense(weight)))
        each = compact(np.asarray(steps, np.int32), ())
        terms = tuple(part for term in terms for part in _later(term, each))
        return Signal(signal.shape, terms, layers=signal.layers)

    def taps(self, name: str, signal: Signal, taps: dict[int, Synapses], shape: Shape) -> Signal:
        """Returns a user's layer that has synapses for each of several delays."""
        name = self._log.reserve(name)
        parts = [
            self.delayed(self.linear(name, signal, synapses, shape), delay)
            for delay, synapses in taps.items()
        ]
        self._log.add_taps(name, [*taps.values()])
        joined = _packed(total(parts or [Signal(shape)]))
        return replace(joined, layers=joined.layers | {name: True})

    def maximum(self, name: str, signal: Signal, window: Window, shape: Shape) -> Signal:
        check_size(name, shape)
        channels = window.image[0]

        def per_channel(values: Array) -> Array | None:
            """Returns the values for the result, if they are the same across each channel."""
            values = compact(values, window.image)
            return None if len(values) > channels else values.repeat(prod(shape) // len(values))

        if not _is_plain(signal):
            self._count(name, signal, any(term.delays is not None for term in signal.terms))
        gain = per_channel(signal.terms[0].synapses.weight) if _is_plain(signal) else None
        bias = per_channel(signal.bias)
        if gain is None or bias is None or (gain < 0).any():
            return self.maximum(name, self.current(f"{name}.input", signal), window, shape)
        (term,) = signal.terms
        self._add(Max(name, shape, term.source, window))
        return Signal(shape, (Projection(name, OneToOne(gain), term.delay),), bias)

    def population(self, name: str, signal: Signal, kind: Kind = SILENT, **parameters: Any) -> None:
        """Adds neurons that `signal` feeds. A parameter has one value, or one for each neuron."""
        signal = _packed(signal)
        given = parameters | {"bias": signal.bias}
        values = {k: compact(np.asarray(v, np.float32), signal.shape) for k, v in given.items()}
        self._add(
            Population(name, signal.shape, _as_float32(signal.terms), kind, values, values["bias"])
        )
        self._log.hold(name, signal.layers)

    def state(self, population: str, shape: Shape, variable: str = "v") -> Signal:
        if (population, variable) not in self._states:
            node = State(self.unique(f"{population}.{variable}"), shape, population, variable)
            self._states[population, variable] = self._add(node)
        return Signal.of(self._states[population, variable], shape)

    def integrated(self, name: str, signal: Signal, beta: Array | float = 1.0) -> Signal:
        """Returns the membrane of neurons that never fire."""
        name = self.unique(name)
        self.population(name, signal, beta=beta)
        return self.state(name, signal.shape)

    def current(self, name: str, signal: Signal) -> Signal:
        """Returns the same values, held by a node."""
        return self.integrated(name, signal, beta=0.0)

    def output(
        self, name: str, signal: Signal, answer: Literal["each", "last", "mean"] = "each"
    ) -> Output:
        def is_node() -> bool:
            if not _is_plain(signal) or signal.bias.any() or signal.terms[0].delay:
                return False
            return len(compact(signal.terms[0].synapses.weight, ())) == 1

        if not is_node() and not signal.bias.any():
            self._count(name, signal, delayed=True)
        if not is_node():
            signal = self.current(f"{name}.current", signal)
        (term,) = signal.terms
        return Output(term.source, signal.shape, float(term.synapses.weight[0]), answer)

    def finish(self, outputs: Sequence[Output], dt_s: float | None = None) -> Graph:
        graph = Graph(schedule(self.nodes, outputs), tuple(outputs), dt_s)
        graph = replace(graph, layers=self._log.layers(graph))
        verify(graph)
        return graph

    @cached_property
    def _one(self) -> str:
        """Returns the name of a node that is always 1, from which a bias can arrive late."""
        return self._add(Sum(self.unique("one"), (1,), (), np.ones(1, np.float32)))

    def _add(self, node: Node) -> str:
        self._names.add(node.name)
        self.nodes[node.name] = node
        return node.name

    def _count(self, name: str, signal: Signal, delayed: bool = False) -> None:
        """Moves terms that are small whole multiples of counts into a Sum, in place."""
        if not signal.terms or not all(self._is_count(term.source) for term in signal.terms):
            return
        if not delayed and any(term.longest for term in signal.terms):
            return
        sizes = [np.abs(term.synapses.weight) for term in signal.terms]
        unit = min(size.min(initial=np.inf, where=size > 0) for size in sizes)
        if unit == np.inf or max(size.max(initial=0) for size in sizes) > MAX_COUNT_WEIGHT * unit:
            return
        terms = []
        for term in signal.terms:
            weight = term.synapses.weight / unit
            if np.abs(weight - np.rint(weight)).max(initial=0) > 1e-6:
                return
            terms.append(term.with_weight(np.rint(weight)))
        node = Sum(self.unique(f"{name}.sum"), signal.shape, _as_float32(terms))
        signal.terms = Signal.of(self._add(node), signal.shape, float(unit)).terms
        self._log.hold(node.name, signal.layers)
        signal.layers = {}

    def _label(self, term: Projection, synapses: Synapses, name: str) -> str:
        """Returns a label for folded layers: the name of the one with the most weights."""
        if isinstance(synapses, OneToOne):
            return term.label
        if term.label not in self._log:
            return name or term.label
        larger = name in self._log and synapses.weight.size > term.synapses.weight.size
        return name if larger else term.label

    def _is_count(self, name: str) -> bool:
        node = self.nodes.get(name)  # a population may be read before it is complete
        return self._is_count(node.source) if isinstance(node, Max) else not isinstance(node, State)


def _is_plain(signal: Signal) -> bool:
    terms = signal.terms
    return len(terms) == 1 and isinstance(terms[0].synapses, OneToOne) and terms[0].delays is None


def _packed(signal: Signal) -> Signal:
    """Returns the signal with the terms joined that differ only in their synapses' delays."""
    terms = packed(signal.terms)
    labels = {term.label for term in signal.terms if term not in terms}
    merged = labels & signal.layers.keys() if len(labels) > 1 else ()
    return replace(signal, terms=terms, layers=signal.layers | dict.fromkeys(merged, False))


def _later(term: Projection, steps: Array) -> Iterator[Projection]:
    """Yields a term whose outputs are later, by one number of steps or one for each."""
    synapses = term.synapses
    if len(steps) == 1:
        yield replace(term, delay=term.delay + int(steps[0]))
    elif isinstance(synapses, Conv):  # It has one delay, so it takes a copy for each.
        for each in np.unique(steps):
            part = compose.compose(OneToOne(1.0 * (steps == each)), synapses)
            listed = part or Sparse.of(synapses.matrix() * (steps == each)[:, None])
            yield replace(term, synapses=listed, delay=term.delay + int(each))
    else:
        each = steps[synapses.rows] if isinstance(synapses, Sparse) else steps
        yield with_delays(term, term.steps + each.reshape(-1, *[1] * (synapses.weight.ndim - 1)))


def _before(outer: Synapses, term: Projection) -> Iterator[Projection]:
    """Yields a term in parts whose delays will fit their product with `outer`."""
    if term.delays is None or isinstance(outer, OneToOne):
        yield term
    elif isinstance(term.synapses, OneToOne) and not isinstance(outer, Conv):
        columns = outer.columns if isinstance(outer, Sparse) else None
        yield replace(term, delays=term.delays[columns])
    else:
        yield from term.by_delay()


def _as_float32(terms: Iterable[Projection]) -> tuple[Projection, ...]:
    return tuple(t.with_weight(t.synapses.weight.astype(np.float32, "C")) for t in terms)
