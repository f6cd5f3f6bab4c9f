"""Nodes and graphs. Each node gives one flat signal per time step.

A graph holds floats or, if it states an arithmetic, integers in the units that each docstring
gives. `sim/reference.py` defines what both compute.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir.outputs import Output
from neurodeploy.ir.synapses import Array, Conv, OneToOne, Shape, Sparse, Synapses, Window
from neurodeploy.neurons.arithmetic import Arithmetic
from neurodeploy.neurons.kind import FACTORS, Kind, Unit, record
from neurodeploy.neurons.step import Step

FOLDED = Unit.DECAY, Unit.STATE, Unit.DRIVE  # the parameters that are often zero


def spread(values: Array, size: int) -> Array:
    """Returns a value for each neuron, from one for the layer, each channel or each neuron."""
    return np.repeat(values, size // len(values))


def compact(values: Array | float, shape: Shape) -> Array:
    """Returns the shortest array that `spread` turns back into these per-neuron values."""
    flat = np.ravel(values)
    for runs in (1, shape[0] if shape else 1):
        if (
            flat.size % runs == 0
            and (flat.reshape(runs, -1) == flat.reshape(runs, -1)[:, :1]).all()
        ):
            return flat[:: flat.size // runs].copy()
    return flat


def _zero() -> Array:
    return np.zeros(1, np.int32)


@dataclass(frozen=True, eq=False)
class Projection:
    """Weights that give floor(synapses(source, `delay` steps ago) * 2**exponent).

    Before its first step, the source holds zeros. Except in a convolution, each synapse may wait
    for some further steps. Those `delays` broadcast against the weights, so a matrix can have one
    for each input or each output.
    """

    source: str
    synapses: Synapses
    delay: int = 0
    exponent: int = 0
    label: str = ""  # the user's name for the layer that holds these weights
    delays: Array | None = None
    bits: int | None = None  # of a weight, if they are fewer than the program's
    pruned: bool = False  # Fine-tuning keeps its zeros.

    def with_weight(self, weight: Array) -> Projection:
        return replace(self, synapses=replace(self.synapses, weight=weight))

    @property
    def steps(self) -> Array:
        """Returns the whole delay of each synapse, which broadcasts against the weights."""
        return np.asarray(0 if self.delays is None else self.delays, np.int32) + self.delay

    @property
    def longest(self) -> int:
        return int(self.steps.max(initial=self.delay))

    def by_delay(self) -> Iterator[Projection]:
        """Yields a projection for each delay, with zeros for the other synapses."""
        for steps in () if self.delays is None else np.unique(self.steps):
            part = self.with_weight(self.synapses.weight * (self.steps == steps))
            yield replace(part, delay=int(steps), delays=None)
        if self.delays is None:
            yield self

    def listed(self, zeros: bool = False) -> tuple[Array, Array, Array, Array]:
        """Returns each synapse's weight, target, input and delay. It takes no convolution."""
        synapses, weight = self.synapses, self.synapses.weight
        places = np.nonzero((weight != 0) | zeros)
        rows, columns = places[0], places[-1]
        if isinstance(synapses, Sparse):
            rows, columns = synapses.rows[rows], synapses.columns[rows]
        return weight[places], rows, columns, np.broadcast_to(self.steps, weight.shape)[places]

    @cached_property
    def over_past(self) -> Sparse:
        """Returns the same map on the source's frames from `delay` to `longest` steps ago, which
        are joined with the newest first."""
        (weight, rows, columns, steps), size = self.listed(), self.synapses.size_in
        joined = size * (self.longest - self.delay + 1)
        return Sparse(
            weight, rows, (steps - self.delay) * size + columns, joined, self.synapses.size_out
        )

    def as_line(self) -> tuple[Projection, Projection] | None:
        """Where each input has one delay: returns the line that only delays, and what follows."""
        size = self.synapses.size_in
        if self.delays is None or isinstance(self.synapses, Sparse):
            return None
        if self.delays.shape not in ((size,), (1, size)):
            return None
        line = Projection(self.source, OneToOne(np.ones(size, np.int8)), self.delay)
        return replace(line, delays=self.delays.ravel()), replace(self, delay=0, delays=None)


@dataclass(frozen=True, eq=False)
class _Node:
    name: str
    shape: Shape

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True, eq=False)
class Input(_Node):
    """The input. In integers it takes counts from 0 to `limit` or, given a scale, round(x *
    scale)."""

    limit: int = 0
    scale: float | None = None


@dataclass(frozen=True, eq=False)
class Sum(_Node):
    """A residual sum or a sum pool: its inputs plus `bias`, with no state and no rounding."""

    inputs: tuple[Projection, ...]
    bias: Array = field(default_factory=_zero)


@dataclass(frozen=True, eq=False)
class Population(_Node):
    """A layer of neurons of one kind, fed by `inputs` plus `bias`. Its signal is their spikes.

    It keeps just the kind's parameters, and one that is not given is zero. In integers, `inputs`
    and `bias` are in units of weight, and each parameter is in the unit that its kind states.
    """

    inputs: tuple[Projection, ...]
    kind: Kind
    parameters: dict[str, Array]
    bias: Array = field(default_factory=_zero)

    def __post_init__(self) -> None:
        own = {name: self.parameters.get(name, _zero()) for name in self.kind.parameters}
        object.__setattr__(self, "parameters", own)

    @property
    def alpha(self) -> Array:
        return self.parameters["alpha"]

    @property
    def beta(self) -> Array:
        return self.parameters["beta"]

    @property
    def drive(self) -> Array:
        return self.parameters["drive"]

    @property
    def threshold(self) -> Array | None:
        return self.parameters.get("threshold")

    @property
    def most_spikes(self) -> int:
        """Returns how many spikes a neuron of the model may fire in one step."""
        return int(np.max(self.parameters.get("most", 1)))

    def having(self, **parameters: Array) -> Population:
        return replace(self, parameters=self.parameters | parameters)

    def named(self, *units: Unit) -> dict[str, Array]:
        """Returns the parameters that have one of these units."""
        return {k: v for k, v in self.parameters.items() if self.kind.parameters[k] in units}

    def step(self, arithmetic: Arithmetic | None, fixed: Collection[Unit] = FOLDED) -> Step:
        """Returns the kind's step, without the work that parameters of the `fixed` units spare."""
        known = {name: 0 for name, values in self.named(*fixed).items() if not values.any()}
        for unit in FACTORS:
            known |= {
                k: 1 for k, v in self.named(unit).items() if (v == unit.one(arithmetic)).all()
            }
        return record(self.kind, arithmetic, *known.items())


@dataclass(frozen=True, eq=False)
class State(_Node):
    """A population's state at the end of the step, cut to its width and shifted right."""

    source: str
    variable: str = "v"
    shift: int = 0


@dataclass(frozen=True, eq=False)
class Max(_Node):
    """The largest value of `source` in each window. Padding takes no part."""

    source: str
    window: Window


Node = Input | Sum | Population | State | Max


@dataclass(frozen=True, eq=False)
class UserLayer:
    """One of the user's weight layers or pools. Only the energy estimate reads it.

    Most are simply the projection that has their name as its label. One that was merged with
    others also says what it is given, `inputs` plus `bias`, and what that meets, `fan_out`.
    """

    name: str
    operations: int  # multiply-accumulates for one frame, zeros included; 0 for a pool
    holders: tuple[str, ...]  # the nodes whose inputs it became
    inputs: tuple[Projection, ...] = ()
    bias: Array = field(default_factory=_zero)
    fan_out: Array | None = None  # for each of its input values, the nonzero weights
    sizes: tuple[int, ...] = ()  # its weights, their zeros, and the synapses of a frame


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in the order in which a step computes them, the Input first."""

    nodes: tuple[Node, ...]
    outputs: tuple[Output, ...]
    dt_s: float | None = None
    layers: tuple[UserLayer, ...] | None = None  # in floats, if the front end recorded them
    arithmetic: Arithmetic | None = None  # None for floats

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @property
    def input(self) -> Input:
        return next(node for node in self.nodes if isinstance(node, Input))

    @property
    def input_tiles(self) -> Window | None:
        """Returns the tiles, if the first layer only sums tiles of the input, and is no output."""
        match self.nodes[1:2]:
            case [Sum(inputs=[Projection(synapses=Conv() as pool, exponent=0) as each]) as node]:
                is_shown = any(output.source == node.name for output in self.outputs)
                window, is_now = pool.window, each.source == self.input.name and not each.delay
                is_tiling = window == Window.tiling(window.image, window.kernel)
                only_sums = np.array_equal(pool.weight, Conv.sum_pool(window).weight)
                if is_now and is_tiling and only_sums and not (is_shown or node.bias.any()):
                    return window
        return None

    @property
    def answers_last(self) -> bool:
        """Returns whether the model's answer is its output's last step, as an accumulator's is."""
        return self.outputs[0].answer != "each"

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(each.name or f"output{i or ''}" for i, each in enumerate(self.outputs))

    def output_index(self, output: int | str, option: str) -> int:
        """Returns the place of an output that the user names, or numbers from 0."""
        names = self.output_names
        if output in names:
            return names.index(str(output))
        if re.fullmatch(r"-?\d{1,9}", str(output)) and -len(names) <= int(output) < len(names):
            return int(output) % len(names)
        listed = ", ".join(f"{index} ({name})" for index, name in enumerate(names))
        raise NeurodeployError(f"{option} names {output!r}. The model's outputs are {listed}.")

    @property
    def populations(self) -> list[Population]:
        return [node for node in self.nodes if isinstance(node, Population)]

    def showing(self, names: Iterable[str]) -> Graph:
        """Returns the graph with these nodes' signals as its outputs."""
        shown = tuple(Output(name, self.by_name[name].shape) for name in names)
        return replace(self, outputs=shown)

    def map_populations(self, change: Callable[[Population], Node]) -> Graph:
        """Returns the graph with each population replaced by what `change` makes of it."""
        nodes = (change(node) if isinstance(node, Population) else node for node in self.nodes)
        return replace(self, nodes=tuple(nodes))

    def map_projections(self, change: Callable[[Projection], Projection]) -> Graph:
        """Returns the graph with each input of a population replaced in the same way."""
        return self.map_populations(lambda n: replace(n, inputs=tuple(map(change, n.inputs))))

    def projections(self) -> Iterator[tuple[Sum | Population, Projection]]:
        """Yields every projection, beside the node that it feeds."""
        for node in self.nodes:
            if isinstance(node, Sum | Population):
                yield from ((node, projection) for projection in node.inputs)

    def feedback(self) -> list[tuple[Node, Node]]:
        """Returns the (source, target) pairs that close a cycle."""
        place = {node.name: index for index, node in enumerate(self.nodes)}
        return [
            (self.by_name[projection.source], node)
            for node, projection in self.projections()
            if place[projection.source] >= place[node.name]
        ]

    def readers(self, name: str) -> list[Node]:
        return [node for node in self.nodes if any(source == name for source, _ in sources(node))]

    def states(self, name: str) -> list[State]:
        """Returns the nodes that read a population's states."""
        return [node for node in self.nodes if isinstance(node, State) and node.source == name]

    def is_read(self, name: str, variable: str) -> bool:
        return any(state.variable == variable for state in self.states(name))

    def is_heard(self, name: str) -> bool:
        """Returns whether a layer or an output takes a population's spikes."""
        taken = len(self.readers(name)) > len(self.states(name))
        return taken or any(output.source == name for output in self.outputs)

    def layer_of(self, output: Output) -> Node:
        """Returns the node whose signal or state an output reads."""
        node = self.by_name[output.source]
        return self.by_name[node.source] if isinstance(node, State) else node

    def upstream(self, *outputs: Output) -> set[str]:
        """Returns the nodes that these outputs depend on."""
        found, waiting = set(), [each.source for each in outputs]
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += [source for source, _ in sources(self.by_name[name])]
        return found

    def origin(self, name: str) -> Node:
        """Returns the node whose values a chain of maxima passes on."""
        node = self.by_name[name]
        return self.origin(node.source) if isinstance(node, Max) else node


def sources(node: Node) -> list[tuple[str, int]]:
    """Returns the names that a node reads, each with its least delay."""
    if isinstance(node, Sum | Population):
        return [(projection.source, projection.delay) for projection in node.inputs]
    return [] if isinstance(node, Input) else [(node.source, 0)]
