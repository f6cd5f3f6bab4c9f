"""Where all things lie in the engine's memories, and how wide its parts are."""

from dataclasses import replace
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from neurodeploy.ir import Graph, OneToOne, Projection, Sum
from neurodeploy.ir.ranges import limits_of, projection_range, signal_ranges
from neurodeploy.targets.scratch import first_fit
from neurodeploy.targets.verilog.neurons import Circuits, parameters_of
from neurodeploy.targets.verilog.wiring import Kernel, Pass, layers_of, signed_bits


class Memory(NamedTuple):
    what: str
    width: int
    depth: int

    @property
    def bytes(self) -> int:
        return -(-self.width * self.depth // 8)


class Floorplan:
    """All that does not depend on the number of lanes. Only sizes are computed, so it is quick."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph = _distinct_outputs(graph)
        (self.layers, self.tiles), self.signals = layers_of(graph), signal_ranges(graph)
        self.neurons = Circuits(graph, self.layers, self.signals)
        self.kernels = [kernel for layer in self.layers for kernel in layer.kernels]
        self.results, self.outputs = _in_turn({o.source: prod(o.shape) for o in graph.outputs})
        first = self.layers[0]
        self.is_framed = bool(self.tiles) or first.pixels > 1 or first.node.name in self.results

        self.slots: dict[str, int] = {}  # of each signal that is read: the steps that are kept
        for kernel in self.kernels:
            name, slots = kernel.projection.source, 2 ** kernel.delays[-1].bit_length()
            self.slots[name] = max(self.slots.get(name, 1), slots)
        self.listed = [layer for layer in self.layers if layer.sends.name in self.slots]
        self.events, self.event_count = self._shared([prod(each.image) for each in self.listed])
        self.lists, self.list_count = self._shared([each.lists for each in self.listed])

        circuits = self.neurons.circuit
        nodes = [layer.node for layer in self.layers if layer.node.name in circuits]
        sizes = {n.name: n.size for n in nodes if self.neurons.states(circuits[n.name])}
        self.states, self.state_count = _in_turn(sizes)
        self.cells, self.cell_count = _in_turn({x.node.name: self.cells_of(x) for x in self.layers})
        self.weight_bits = max([4, *(kernel.bits for kernel in self.kernels)])
        self.own_delay = max((len(k.delays) - 1 for k in self.kernels), default=0).bit_length()
        self.exponents = sorted({0, *(kernel.projection.exponent for kernel in self.kernels)})

    def cells_of(self, layer: Pass) -> int:
        """Returns its sets of parameters: none, one, one for each channel, or for each neuron."""
        circuit, values = self.neurons.circuit.get(layer.node.name), parameters_of(layer.node)
        counts = [len(values[name]) for name in circuit.cell] if circuit else []
        choices = 1, layer.image[0], layer.node.size
        return next(n for n in choices if all(n % each == 0 for each in counts)) if counts else 0

    def _shared(self, sizes: list[int]) -> tuple[dict[str, int], int]:
        """Returns each list's place, and the words of all. A list takes the place of those that
        no layer will read again."""
        last_read = {k.projection.source: i for i, x in enumerate(self.layers) for k in x.kernels}
        blocks = {}
        for layer, size in zip(self.listed, sizes, strict=True):
            name, slots = layer.sends.name, self.slots[layer.sends.name]
            life = range(self.layers.index(layer), last_read[name] + 1)
            blocks[name] = size * slots, life if slots == 1 else range(len(self.layers))
        found = first_fit(blocks.values())
        starts = {name: places.start for name, places in zip(blocks, found, strict=True)}
        return starts, max((places.stop for places in found), default=1)

    def is_live(self, index: int) -> bool:
        """Returns whether a layer's first tap can follow the list of the layer before it."""
        before, kernels = self.layers[index - 1], self.layers[index].kernels
        if not kernels or kernels[0].projection.source != before.sends.name or before.lists > 1:
            return False
        _, _, spans = kernels[0].places[0]
        return kernels[0].delays[0] == 0 and all(0 in each for each in spans)

    def packing(self, kernel: Kernel) -> int:
        """Returns the logarithm of how many of its weights lie in the place of one."""
        fits = [kernel.bits <= self.weight_bits >> each for each in (1, 2)]
        return sum(fits) if len(kernel.delays) == 1 else 0

    def rows(self, kernel: Kernel, lanes: int) -> int:
        """Returns the words of one tile, for one place of a kernel."""
        channels = kernel.window.image[0]
        return -(-(min(channels, lanes) if kernel.diagonal else channels) >> self.packing(kernel))

    def words(self, layer: Pass, lanes: int) -> tuple[int, int]:
        """Returns a layer's tiles of weights, and the words of each."""
        pixels = 1 if all(kernel.shared for kernel in layer.kernels) else layer.pixels
        words = sum(len(kernel.places) * self.rows(kernel, lanes) for kernel in layer.kernels)
        return pixels * -(-layer.image[0] // lanes), words

    def weights(self, lanes: int) -> Memory:
        depth = sum(prod(self.words(layer, lanes)) for layer in self.layers)
        return Memory("weights", lanes * (self.weight_bits + self.own_delay), max(depth, 1))

    @cached_property
    def widths(self) -> dict[str, int]:
        """Returns the settings of rtl/network.v that hold for any number of lanes."""
        graph, neurons, first, tiles = self.graph, self.neurons, self.layers[0], self.tiles
        sent = [self.signals[layer.sends.name] for layer in self.listed]
        magnitude = max([1, *(int(each.peak).bit_length() for each in sent)])
        lane = self.weight_bits
        for kernels in (each for layer in self.layers for each in layer.sums):
            source = self.signals[kernels[0].projection.source]
            parts = [projection_range(replace(k.projection, exponent=0), source) for k in kernels]
            lane = max(lane, signed_bits(sum(x.low for x in parts), sum(x.high for x in parts)))
        taps = sum(sum(len(k.places) * len(k.delays) for k in x.kernels) or 1 for x in self.layers)
        longest = max([1, *(kernel.delays[-1] for kernel in self.kernels)])
        counts = [self.event_count, self.list_count, self.state_count, self.cell_count, taps]
        counts += [self.outputs, longest + 1, *(layer.sends.size for layer in self.layers)]
        bits = {name: signed_bits(each.low, each.high) for name, each in self.signals.items()}
        tiling = (*tiles.image[1:], *tiles.kernel) if tiles else (0, 0, 0, 0)
        needed = graph.upstream(graph.outputs[0])
        return {
            "A": max(*counts, 4).bit_length(),
            "INPUTS": graph.input.size,
            "LOWEST": int(limits_of(graph.input).low),
            "HIGHEST": graph.input.limit,
            "FRAME": first.sends.size if self.is_framed else 0,
            "FRAME_VALUE": bits[first.sends.name],
            **dict(zip(("HEIGHT", "WIDTH", "TILE_HEIGHT", "TILE_WIDTH"), tiling, strict=True)),
            "IMAGES": any(layer.pixels > 1 for layer in self.layers),
            "TAPS": taps,
            "LONGEST": longest,
            "EVENTS": self.event_count,
            "LISTS": self.list_count,
            "CHANNEL": max([1, *(x.listed_as[0] - 1 for x in self.listed)]).bit_length(),
            "MAGNITUDE": magnitude,
            "SIGNED": any(each.low < 0 for each in sent),
            "WEIGHT": self.weight_bits,
            "OWN_DELAY": self.own_delay,
            "DELAY": max(self.own_delay, 1),
            "ADDEND": min(self.weight_bits + magnitude - 1, lane),
            "LANE": lane,
            "JOB": 2 + max(len(self.exponents) - 1, 1).bit_length(),
            "COMBINES": any(len(layer.sums) > 1 for layer in self.layers),
            "SUM": neurons.sum_bits,
            "VALUE": max(neurons.value_bits, magnitude),
            "STATE": neurons.state_bits,
            "STATES": max(self.state_count, 1),
            "CELL": neurons.cell_bits,
            "CELLS": max(self.cell_count, 1),
            "SIGNAL": max(len(neurons.signals) - 1, 1).bit_length(),
            "STAGES": neurons.stages,
            "FIRST_VALUES": prod(graph.outputs[0].shape),
            "ALL_VALUES": self.outputs,
            "FIRST_LAYERS": 1 + max(i for i, x in enumerate(self.layers) if x.node.name in needed),
            "ALL_LAYERS": len(self.layers),
            "RESULT": max(bits[name] for name in self.results),
        }


def _in_turn(sizes: dict[str, int]) -> tuple[dict[str, int], int]:
    """Returns where each begins if they lie one after another, and where the last ends."""
    starts = np.cumsum([0, *sizes.values()]).tolist()
    return dict(zip(sizes, starts, strict=False)), starts[-1]


def _distinct_outputs(graph: Graph) -> Graph:
    """Gives each output a node of its own, as a layer writes its signal to one place."""
    nodes, outputs = list(graph.nodes), list(graph.outputs)
    for index, output in enumerate(graph.outputs):
        if any(each.source == output.source for each in outputs[:index]):
            node = graph.by_name[output.source]
            same = Projection(node.name, OneToOne(np.ones(node.size, np.int8)))
            name = f"{max((each.name for each in nodes), key=len)} again"
            nodes.append(Sum(name, node.shape, (same,)))
            outputs[index] = replace(output, source=name)
    return replace(graph, nodes=tuple(nodes), outputs=tuple(outputs))
