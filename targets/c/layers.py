"""Each layer as C: its constants, its members of the state, and the function that advances it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from neurodeploy.ir import Conv, Dense, Graph, Max, OneToOne, Population, Projection, Sum
from neurodeploy.ir.graph import sources
from neurodeploy.ir.ranges import signal_ranges
from neurodeploy.support.wording import shape_text
from neurodeploy.targets.c.layout import lay_out
from neurodeploy.targets.c.neurons import TILE, NeuronKernel, PrintedNeurons
from neurodeploy.targets.c.state import CSignal, share_scratch
from neurodeploy.targets.c.tables import Constants, cell_rows, repeating, window_fields
from neurodeploy.targets.c.text import TYPES, Constant, Member, StructFields, block, function, slug
from neurodeploy.targets.sources import quoted

WINDOW_KERNELS = {"nd_convolution": "nd_convolve", "nd_channelwise": "nd_depthwise"}


@dataclass
class CLayer:
    """A layer's C code, which works through `rows` equal parts of it. `y` is the part in hand."""

    node: Sum | Population | Max
    name: str  # in C
    rows: int
    tables: Constants = field(default_factory=Constants)
    members: list[Member] = field(default_factory=list)
    views: list[str] = field(default_factory=list)  # its local variables
    clears: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    needs_part: bool = False  # a second array of sums
    leaves_sums: bool = True  # for `code` to clear

    @property
    def count(self) -> int:
        return self.node.size // self.rows

    @property
    def first(self) -> str:
        return f"y * {self.count}" if self.rows > 1 else "0"

    @property
    def span(self) -> str:
        return f"{self.first}, {self.count}"

    @property
    def title(self) -> str:
        kind = {Population: "neurons", Sum: "sums", Max: "maxima"}[type(self.node)]
        return f"{quoted(self.node.name)}: {shape_text(self.node.shape or [1])} {kind}"

    @property
    def code(self) -> str:
        body = [*self.body, *[f"nd_clear(state->sums, {self.count});"] * self.leaves_sums]
        body = _each_row(self.rows, body) if self.rows > 1 else body
        head = f"ND_KERNEL void {self.name}_advance(network_state *state)"
        return function(head, [*self.views, *self.clears, *body])

    def view(self, name: str, signal: CSignal, delay: int = 0) -> str:
        self.views.append(f"const nd_signal {name} = {signal.view(delay)};")
        return f"&{name}"

    def owns(self, signal: CSignal) -> None:
        self.members += signal.members
        self.clears.append(signal.clear())


class CPlan:
    """A graph's layers. A State is no layer of its own: its population writes it."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.orders = graph, _ = lay_out(graph)
        self.bounds = signal_ranges(graph)
        delays = defaultdict(list)
        for node in graph.nodes:
            for source, delay in sources(node):
                delays[source].append(delay)
        for _, projection in graph.projections():
            if isinstance(projection.synapses, OneToOne):  # A line reads the source's own ring.
                delays[projection.source] += [projection.longest] * (projection.delays is not None)
        self.signals = {
            node.name: CSignal(
                f"layer{index}{slug(node.name)}" if index else "input",
                node.size,
                self.bounds[node.name],
                1 + max(delays[node.name], default=0),
            )
            for index, node in enumerate(graph.nodes)
        }
        self.input = self.signals[graph.input.name]
        # The input needs no memory if it can go straight into the first layer's sums.
        tiles = _input_tiles(graph)
        first, fed = graph.nodes[bool(tiles)], graph.nodes[1 + bool(tiles) :][:1]
        direct = [
            each
            for node in fed
            for each in getattr(node, "inputs", ())
            if each.source == first.name and isinstance(each.synapses, Dense)
            if not each.longest and delays[first.name] == delays[graph.input.name] == [0]
        ]
        self.queued: Projection | None = direct[0] if direct else None
        self.input_tiles = tiles if direct else {}
        self.kernels: dict[NeuronKernel, str] = {}  # with their names
        self.idle: set[NeuronKernel] = set()  # those that also run without input
        self.most_arrays = 1  # that a kernel is given
        self.pools = dict(_pools_of_rows(graph))
        own = [
            node
            for node in graph.nodes[1 + bool(self.input_tiles) :]
            if isinstance(node, Sum | Population | Max) and node not in self.pools.values()
        ]
        self.scratch = share_scratch([*self._lives(own)])
        self.layers = [self._maxima(n) if isinstance(n, Max) else self._sums(n) for n in own]

    def _lives(self, layers: list[Sum | Population | Max]) -> Iterator[tuple[CSignal, range]]:
        """Yields each signal that is dead by the end of a step, with the layers that need it."""
        graph, shown = self.graph, {output.source for output in self.graph.outputs}
        place = {node.name: index for index, node in enumerate(layers)}
        for index, layer in enumerate(layers):
            states = (self.pools.get(each.name, each) for each in graph.states(layer.name))
            for node in layer, *states:
                if node.name not in shown and (signal := self.signals[node.name]).slots == 1:
                    readers = (place.get(each.name, index) for each in graph.readers(node.name))
                    yield signal, range(index, max(readers, default=index) + 1)

    def _maxima(self, node: Max) -> CLayer:
        signal, source = self.signals[node.name], self.signals[node.source]
        layer = CLayer(node, signal.name, node.window.out[0])
        window = layer.tables.add("nd_window", f"{layer.name}_window", window_fields(node.window))
        y = "y" if layer.rows > 1 else "0"
        if not source.width:
            layer.owns(signal)
            layer.body.append(
                f"nd_max_of_spikes(&{window}, {source.mask()}, {y}, {signal.mask()});"
            )
            return replace(layer, leaves_sums=False)
        kernel = "nd_max" if source.bounds.low < 0 else "nd_max_of_events"
        layer.body.append(f"{kernel}(&{window}, {layer.view('in', source)}, {y}, state->sums);")
        return self._emit(layer)

    def _sums(self, node: Sum | Population) -> CLayer:
        layer = CLayer(node, self.signals[node.name].name, _rows(node))
        # An input that is rounded down must be summed alone, so only the first can do it in place.
        inputs = sorted(node.inputs, key=lambda each: (each is not self.queued, each.exponent >= 0))
        for index, projection in enumerate(inputs):
            apart = projection.exponent < 0 and index > 0
            layer.needs_part |= apart
            self._project(layer, index, projection, "state->part" if apart else "state->sums")
            shifted = f"{layer.count}, {-projection.exponent}"
            if apart:
                layer.body.append(f"nd_merge(state->sums, state->part, {shifted});")
            elif projection.exponent < 0:
                layer.body.append(f"nd_shift_down(state->sums, {shifted});")
        if node.bias.any():
            (bias,) = repeating([node.bias], node.size, self.orders[node.name])
            table = layer.tables.table(f"{layer.name}_biases", bias)
            name = layer.tables.add("nd_table", f"{layer.name}_bias", table)
            layer.body.append(f"nd_add_bias(&{name}, {len(bias)}, {layer.span}, state->sums);")
        return self._fire(layer, node) if isinstance(node, Population) else self._emit(layer)

    def _project(self, layer: CLayer, index: int, projection: Projection, sums: str) -> None:
        name, synapses = f"{layer.name}_in{index}", projection.synapses
        orders = self.orders[projection.source], self.orders[layer.node.name]
        if projection.delays is not None:
            self._delay(layer, index, projection, sums)
            return
        kind = layer.tables.projection(name, projection, *orders)
        if projection is self.queued:
            layer.body.append(f"nd_flush(&state->queue, &{name}, {sums});")
            return
        source = layer.view(f"in{index}", self.signals[projection.source], projection.delay)
        queue = "&state->queue, " if kind in ("nd_matrix", "nd_convolution") else ""
        if isinstance(synapses, Conv):
            call, rows = f"{WINDOW_KERNELS[kind]}(&{name}, {source}", synapses.window.out[0]
            if rows == layer.rows:
                layer.body.append(f"{call}, {'y' if rows > 1 else 0}, {queue}{sums});")
            else:
                row = f"{sums} + y * {layer.count // rows}"
                layer.body += _each_row(rows, [f"{call}, y, {queue}{row});"])
        elif isinstance(synapses, OneToOne):
            layer.body.append(f"nd_one_to_one(&{name}, {source}, {layer.span}, {sums});")
        else:
            kernel = "nd_dense" if queue else "nd_sparse"
            layer.body.append(f"{kernel}(&{name}, {source}, {synapses.size_in}, {queue}{sums});")

    def _delay(self, layer: CLayer, index: int, projection: Projection, sums: str) -> None:
        name, signal = f"{layer.name}_in{index}", self.signals[projection.source]
        orders = self.orders[projection.source], self.orders[layer.node.name]
        if isinstance(projection.synapses, OneToOne):
            layer.tables.line(name, projection, orders[0], signal.slots)
            layer.views.append(f"const nd_signal in{index} = {signal.ring()};")
            now = f"state->{signal.name}_now"
            layer.body.append(f"nd_delay_line(&{name}, &in{index}, {now}, {layer.span}, {sums});")
            return
        slots = layer.tables.delayed(name, projection, *orders)
        layer.members.append(Member("uint32_t", f"{name}_ring", (1 + slots * layer.node.size,)))
        source = layer.view(f"in{index}", signal, projection.delay)
        layer.body.append(f"nd_send_ahead(&{name}, {source}, state->{name}_ring, {sums});")

    def _emit(self, layer: CLayer) -> CLayer:
        signal = self.signals[layer.node.name]
        layer.owns(signal)
        layer.body.append(f"nd_emit({layer.view('out', signal)}, {layer.span}, state->sums);")
        return layer

    def _fire(self, layer: CLayer, node: Population) -> CLayer:
        spikes, taps = self.signals[node.name], self.graph.states(node.name)
        layer.owns(spikes)
        printed, cells = PrintedNeurons(self.graph, node, self.bounds), f"{layer.name}_cells"
        kernel = self.kernels.setdefault(printed.kernel, f"nd_neurons_{len(self.kernels)}")
        rows = cell_rows([*printed.cells.values()], node.size, self.orders[node.name])
        layer.tables.constants.append(
            Constant(f"{kernel}_cell", cells, rows, row_bytes=printed.cell_bytes)
        )
        kept = {variable: f"state->{layer.name}_{variable}" for variable in printed.widths}
        for variable, width in printed.widths.items():
            layer.members.append(Member(TYPES[width], f"{layer.name}_{variable}", (node.size,)))
        arrays = [*kept.values(), *[spikes.values()] * printed.counts] or ["NULL"]
        states, self.most_arrays = f"{{{', '.join(arrays)}}}", max(self.most_arrays, len(arrays))
        # Events reach only parts of an image, but a bias among the sums reaches all of it.
        skips, flags = layer.rows > 1 and not node.bias.any() and not printed.in_sums, "NULL"
        if skips:
            self.idle.add(printed.kernel)
            tiles = _tile_count(node.size, layer.count, len(rows))
            layer.members.append(Member("uint8_t", f"{layer.name}_settled", (tiles,)))
            layer.leaves_sums, flags = False, f"state->{layer.name}_settled"
            if len(layer.body) == 1 and layer.body[0].startswith("nd_convolve"):
                layer.body[0] = f"memory.fed = {layer.body[0]}"
        memory = f"state->sums, {spikes.mask()}, &state->faults,\n    {states}, {flags}, "
        memory += f"{{state->sums, state->sums + {layer.count}}}"
        layer.views.append(f"nd_memory memory = {{{memory}}};")
        fields: StructFields = {
            "fed": f"{kernel}_fed",
            "idle": f"{kernel}_idle" if skips else "NULL",
        }
        fields |= {"cells": cells, "cell_bytes": f"sizeof *{cells}", "period": len(rows)}
        name = layer.tables.add("nd_population", f"{layer.name}_neurons", fields)
        step = "nd_step_tiles" if skips else "nd_step_all"
        layer.body.append(f"{step}(&{name}, &memory, {layer.span});")
        for index, tap in enumerate(taps):
            pool, width = self.pools.get(tap.name), printed.widths.get(tap.variable, 0)
            signal = self.signals[(pool or tap).name]
            layer.owns(signal)
            values = f"&{kept[tap.variable]}[{layer.first}], {width}" if width else "state->sums, 4"
            target = layer.view(f"out{index}", signal)
            call = f"nd_emit_state({target}, {layer.span}"
            if pool:
                name = f"{signal.name}_window"
                layer.tables.add("nd_window", name, window_fields(pool.window))
                call = f"nd_raise_maxima(&{name}, {target}, y"
            layer.body.append(f"{call}, {values}, {tap.shift});")
        return layer


def _tile_count(size: int, row: int, period: int) -> int:
    """Returns a layer's tiles. One ends with each row, and where the parameters repeat."""
    edges = sorted({*range(0, size, row), *range(0, size, period), size})
    return sum(-(-(end - first) // TILE) for first, end in pairwise(edges))


def _input_tiles(graph: Graph) -> dict[str, int]:
    """Returns the settings of runtime/input.c, if the first layer only sums tiles of the input."""
    if not (window := graph.input_tiles):
        return {}
    names = "IMAGE_CHANNELS IMAGE_HEIGHT IMAGE_WIDTH TILE_HEIGHT TILE_WIDTH TILES_ACROSS"
    sizes = *window.image, *window.kernel, window.out[1]
    return {f"ND_{name}": size for name, size in zip(names.split(), sizes, strict=True)}


def _pools_of_rows(graph: Graph) -> Iterator[tuple[str, Max]]:
    """Yields each state that only a maximum reads, if it is summed in that image's rows."""
    shown = {output.source for output in graph.outputs}
    for node in graph.populations:
        for state in graph.states(node.name):
            match graph.readers(state.name):
                case [Max() as pool] if state.name not in shown:
                    if _rows(node) == pool.window.image[1] > 1:
                        yield state.name, pool


def _rows(node: Sum | Population) -> int:
    """Returns the parts in which a layer is summed: an image's rows, unless a matrix feeds it."""
    wiring = [each.synapses for each in node.inputs]
    if not all(isinstance(each, Conv | OneToOne) for each in wiring):
        return 1
    heights = {each.window.out[0] for each in wiring if isinstance(each, Conv)}
    if not heights:  # one to one, so any parts will do
        counts = (count for count in range(min(node.size, 512), 31, -1) if node.size % count == 0)
        return node.size // next(counts, node.size)
    return heights.pop() if len(heights) == 1 else 1


def _each_row(rows: int, lines: list[str]) -> list[str]:
    return block(f"for (uint32_t y = 0; y < {rows}; y++)", lines)
