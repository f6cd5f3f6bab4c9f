"""A Program as a list of Lava processes and the wires between them.

A connection answers one step late and a neuron at once, so a signal reaches each node some steps
late: its latency. Shorter paths are padded to agree. Every state, spikes in flight included, is
cleared in the step in which a new sample reaches it, so samples follow back to back, and what
a bias did before the first one arrived is discarded.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurodeploy.errors import refuse_all
from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Max,
    Population,
    Projection,
    Sparse,
    State,
    Sum,
    ranges,
    spread,
)
from neurodeploy.ir.widths import (
    DECAY_ONE,
    NEVER,
    STATE_MAX,
    STATE_UNIT,
    drive_exponent,
    fits_a_byte,
)
from neurodeploy.targets.loihi.limits import MAX_GEOMETRY, MAX_LINE, has_few_levels
from neurodeploy.targets.loihi.stock import is_stock_neuron

INPUT = -1  # stands for the network's input port among the indices of processes


@dataclass
class Netlist:
    """Each process is the arguments for `worker/network.py`, with the indices of its `sources`."""

    input_size: int
    period: int = 0
    processes: list[dict[str, Any]] = field(default_factory=list)
    outputs: list[dict[str, Any]] = field(default_factory=list)  # sources, size and latency


@dataclass(frozen=True)
class _Signal:
    """The sum of some processes' outputs."""

    sources: tuple[int, ...]
    size: int
    latency: int


def obstacles(graph: Graph) -> list[str]:
    return [
        f"Layer '{source.name}' feeds back to '{node.name}'. In Lava each connection takes a "
        "step, so a cycle through several layers cannot close in time. Use --backend sim or onnx."
        for source, node in graph.feedback()
        if source is not node
    ]


def lower(graph: Graph, watch: Sequence[str]) -> Netlist:
    refuse_all(obstacles(graph))
    lowering = _Lowering(graph)
    for name in watch:
        lowering.netlist.outputs.append(vars(lowering.output(name)))
    return lowering.netlist


def latencies(graph: Graph) -> dict[str, int]:
    """How many steps late each node's signal is."""
    bounds = ranges.signal_ranges(graph)
    late = {graph.input.name: 0}
    for node in graph.nodes:
        if isinstance(node, Sum | Population):
            arrivals = [late[p.source] + 1 for p in node.inputs if p.source in late]
            late[node.name] = max(arrivals, default=0)
        elif isinstance(node, State):
            late[node.name] = late[node.source] + 1
        elif isinstance(node, Max):
            late[node.name] = late[node.source] + has_few_levels(bounds[node.source])
    return late


class _Lowering:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.bounds, self.late = graph, ranges.signal_ranges(graph), latencies(graph)
        self.netlist = Netlist(graph.input.size)
        self.signals = {graph.input.name: _Signal((INPUT,), graph.input.size, 0)}
        for node in graph.nodes:
            if isinstance(node, Sum):
                sources = self._inputs(node) or (self._constant(np.zeros(node.size)),)
                self._define(node.name, sources)
            elif isinstance(node, Population):
                index = self._neurons(node)
                self._define(node.name, (index,))
                self.netlist.processes[index]["sources"] = self._inputs(node) or (
                    self._constant(np.zeros(node.size)),
                )
            elif isinstance(node, Max):
                self._define(node.name, self._maximum(node))

    def signal(self, name: str) -> _Signal:
        if name not in self.signals:  # a State, whose process is only built if it is read
            node = self.graph.by_name[name]
            assert isinstance(node, State)
            (of,) = self.signals[node.source].sources
            self._define(
                name, (self._add("tap", (), of=of, variable=node.variable, shift=node.shift),)
            )
        return self.signals[name]

    def output(self, name: str) -> _Signal:
        """Lava loses the reshaping of images that join on a hierarchical port: sum them first."""
        signal = self.signal(name)
        if len(signal.sources) == 1:
            return signal
        return _Signal(self._line(signal.sources, signal.size, 1), signal.size, signal.latency + 1)

    def _define(self, name: str, sources: tuple[int, ...]) -> None:
        self.signals[name] = _Signal(sources, self.graph.by_name[name].size, self.late[name])

    def _add(self, kind: str, sources: tuple[int, ...], **arguments: Any) -> int:
        self.netlist.processes.append({"kind": kind, "sources": sources, **arguments})
        return len(self.netlist.processes) - 1

    def _constant(self, values: Array) -> int:
        return self._add("constant", (), values=values.astype(np.int32))

    def _inputs(self, node: Sum | Population) -> tuple[int, ...]:
        sources = [self._projection(node, projection) for projection in node.inputs]
        if node.bias.any():
            sources.append(self._constant(spread(node.bias, node.size)))
        return tuple(sources)

    def _projection(self, node: Sum | Population, projection: Projection) -> int:
        signal, loop = self.signal(projection.source), projection.source == node.name
        # The model's own delay reaches into the last sample, so that line is cleared.
        sources = self._line(signal.sources, signal.size, projection.delay - loop, signal.latency)
        if not loop:
            sources = self._line(sources, signal.size, self.late[node.name] - signal.latency - 1)
        index = self._connection(projection, sources)
        if loop:
            self.netlist.processes[index]["clear_at"] = signal.latency
        return index

    def _line(
        self, sources: tuple[int, ...], size: int, steps: int, clear_at: int | None = None
    ) -> tuple[int, ...]:
        for start in range(0, steps, MAX_LINE):
            length = min(steps - start, MAX_LINE)
            sources = (self._add("delay", sources, size=size, steps=length, clear_at=clear_at),)
        return sources

    def _connection(self, projection: Projection, sources: tuple[int, ...]) -> int:
        synapses, exponent = projection.synapses, projection.exponent
        weight = synapses.weight
        peak = ranges.projection_range(projection, self.bounds[projection.source]).peak
        if isinstance(synapses, Conv) and weight.shape[1] * len(weight) > synapses.groups:
            conv = synapses.symmetric()
            window = conv.window
            geometry = window.kernel + window.stride + window.padding + window.dilation
            stock = exponent >= 0 and max(conv.groups, *geometry) <= MAX_GEOMETRY
            stock &= peak <= STATE_MAX
            return self._add(
                "conv",
                sources,
                stock=bool(stock),
                weight=conv.weight,
                exponent=exponent,
                image=window.image,
                groups=conv.groups,
                **{key: getattr(window, key) for key in ("stride", "padding", "dilation")},
            )
        stock = fits_a_byte(weight)
        stock &= bool(peak < 2**30)  # the stock models sum doubled weights
        if isinstance(synapses, Dense):
            return self._add("dense", sources, stock=stock, weight=weight, exponent=exponent)
        listed = synapses if isinstance(synapses, Sparse) else Sparse.of(synapses.matrix())
        return self._add("sparse", sources, stock=stock, exponent=exponent, **vars(listed))

    def _neurons(self, node: Population) -> int:
        def each(values: Array) -> Array:
            return values if len(values) == 1 else spread(values, node.size)

        drive = spread(node.drive, node.size)
        exponent = drive_exponent(drive)
        threshold = np.array([NEVER]) if node.threshold is None else node.threshold
        return self._add(
            "neurons",
            (),
            size=node.size,
            du=each(DECAY_ONE - 1 - node.alpha),  # Lava adds 1 to du
            dv=each(DECAY_ONE - node.beta),
            vth=each(threshold // STATE_UNIT),
            bias_mant=drive >> exponent,
            bias_exp=exponent,
            rule=None if is_stock_neuron(node, self.graph) else str(node.reset),
            v_reset=each(node.v_reset),
            clear_at=self.late[node.name],
        )

    def _maximum(self, node: Max) -> tuple[int, ...]:
        """Of small counts: the number of levels that some input in the window exceeds."""
        signal, bounds = self.signal(node.source), self.bounds[node.source]
        if not has_few_levels(bounds):
            places = node.window.places()
            return (self._add("maximum", signal.sources, size=signal.size, places=places),)

        def above(level: int, sources: tuple[int, ...], size: int) -> tuple[int, ...]:
            return (self._add("above", sources, size=size, level=level),)

        pool = Conv.sum_pool(node.window)
        counting = Projection(node.source, Conv(pool.weight.astype(np.int8), node.window))
        levels: tuple[int, ...] = ()
        for level in range(max(int(bounds.high), 1)):
            spikes = (
                above(level, signal.sources, signal.size) if bounds.high > 1 else signal.sources
            )
            levels += above(0, (self._connection(counting, spikes),), node.size)
        return levels
