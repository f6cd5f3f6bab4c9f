"""The kernel calls that advance a block of steps, bound to their buffers once and then replayed.

A block runs layer by layer, so that each layer's weights are fetched once for all its steps;
only the nodes on a cycle run step by step.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import gcd
from typing import Any

import numpy as np

from neurodeploy.ir import Array, Max, Node, Population, State, Sum
from neurodeploy.neurons.kind import record
from neurodeploy.sim import signal_kernels
from neurodeploy.sim.buffers import Buffers
from neurodeploy.sim.delay_kernels import clear
from neurodeploy.sim.geometry import Image, Tile
from neurodeploy.sim.memory import memory_places, same_layout
from neurodeploy.sim.neuron_kernels import LANES, add_in_turn, advance_kernel
from neurodeploy.sim.packing import SLIDE_LANES, Link, Packed
from neurodeploy.sim.product_kernels import maximum_kernel, slide_kernel
from neurodeploy.sim.script import KernelCall, Script, call, meeting
from neurodeploy.sim.signal_kernels import WORD, padded

Stage = list[list[KernelCall]]  # for each thread, calls that wait for no other thread's

TILE_BYTES = 2**19  # of currents, which share the level-2 cache with weights and inputs
SHARED_WORK = 2**14  # values in a layer's block, below which sharing it costs too much


def plan_block(packed: Packed, buffers: Buffers, steps: int, reached: Array) -> list[Script]:
    """Returns a script for each thread. They meet before each stage, and count it in `reached`."""
    threads: list[list[KernelCall]] = [[] for _ in reached]
    for count, stage in enumerate(_Planner(packed, buffers, steps).stages(), 1):
        for thread, calls in enumerate(threads):
            calls += [meeting(reached, thread, count)] if len(threads) > 1 else []
            calls += stage[thread] if thread < len(stage) else []
    return [Script(calls) for calls in threads]


def shares(count: int, threads: int) -> list[tuple[int, int]]:
    """Returns the range up to `count`, cut into at most one part for each thread."""
    parts = min(threads, count)
    return list(pairwise(count * part // parts for part in range(parts + 1)))


class _Planner:
    def __init__(self, packed: Packed, buffers: Buffers, steps: int) -> None:
        self.packed, self.graph, self.buffers, self.steps = packed, packed.graph, buffers, steps
        self.samples, self.threads = buffers.samples, buffers.threads

    def stages(self) -> list[Stage]:
        nodes, steps = self.graph.nodes, self.steps
        place = {node.name: index for index, node in enumerate(nodes)}
        cycle_end = {1: len(nodes) - 1} if self.packed.adds_in_turn else {}
        for source, target in self.graph.feedback():
            start = place[target.name]
            cycle_end[start] = max(cycle_end.get(start, start), place[source.name])
        stages: list[Stage] = []
        index = 1
        while index < len(nodes):
            if index not in cycle_end:
                stages += self._node(nodes[index])
                index += 1
                continue
            start, end = index, cycle_end[index]
            while index <= end:
                end = max(end, cycle_end.get(index, end))
                index += 1
            stages += self._cycle(nodes[start:index])
        keep: list[KernelCall] = [
            call(signal_kernels.copy, signal[steps : steps + length], signal[:length])
            for name, signal in self.buffers.signals.items()
            if (length := self.buffers.history[name])
        ]
        merged: list[Stage] = []
        for stage in [*stages, [keep]]:
            if not any(stage):
                continue
            if merged and len(stage) == len(merged[-1]) == 1:
                merged[-1][0].extend(stage[0])
            else:
                merged.append(stage)
        return merged

    def _node(self, node: Node) -> list[Stage]:
        links, steps = self.packed.links.get(node.name, []), self.steps
        if isinstance(node, State):
            return [[[self._tap(node, 0, steps)]]]
        if isinstance(node, Max):
            before: list[KernelCall] = []
            return [
                [before],
                [[each] for each in self._maxima(node, 0, steps, before, self.threads)],
            ]
        if self._is_plain_sum(node, links):
            return [self._plain_sum(node, links)]
        tiles = self._tiles(node)
        if len(tiles) == 1:
            currents = self._currents("whole", node.size)
            finish = self._finish(node, currents, 0, steps)
            return [*self._whole_links(node, links, currents), [[finish]]]
        prepare: list[KernelCall] = []
        sources = [self._source(link, 0, self.steps, prepare) for link in links]
        stage: Stage = [[] for _ in range(min(self.threads, len(tiles)))]
        for index, (first, last) in enumerate(tiles):
            thread = index * len(stage) // len(tiles)  # the same rows, layer after layer
            currents = self._currents(("tile", thread), last - first)
            for link, source in zip(links, sources, strict=True):
                stage[thread] += self._add(node, link, source, currents, thread, first, last)
            stage[thread].append(self._finish(node, currents, 0, steps, thread, first))
        return [[prepare], stage]

    def _is_plain_sum(self, node: Node, links: list[Link]) -> bool:
        """Returns whether it is a residual sum in one layout, which needs no currents."""
        channels = self.packed.channels
        if not isinstance(node, Sum) or len(links) < 2 or node.bias.any():
            return False
        return all(
            link.kind == "one-to-one"
            and link.exponent == 0
            and not link.delayed
            and (projection.synapses.weight == 1).all()
            and channels[link.source] == channels[node.name]
            for link, projection in zip(links, node.inputs, strict=True)
        )

    def _plain_sum(self, node: Node, links: list[Link]) -> Stage:
        total = self.buffers.frames(node.name, 0, self.steps)
        first, *others = (self._source(link, 0, self.steps, []) for link in links)
        pairs = [(total if index else first, other) for index, other in enumerate(others)]
        threads = self.threads if total.size >= 4 * SHARED_WORK else 1
        return [
            [call(signal_kernels.add_signals, *pair, a * WORD, b * WORD, total) for pair in pairs]
            for a, b in shares(total.shape[1] // WORD, threads)
        ]

    def _cycle(self, nodes: Sequence[Node]) -> list[Stage]:
        inside, steps = {node.name for node in nodes}, self.steps
        stages, looped, currents = [], {}, {}
        for node in nodes:
            links = self.packed.links.get(node.name, [])
            looped[node.name] = [x for x in links if x.source in inside or x.kind == "in turn"]
            if isinstance(node, Sum | Population):
                currents[node.name] = self._currents(("cycle", node.name), node.size)
                outside = [link for link in links if link not in looped[node.name]]
                stages += self._whole_links(node, outside, currents[node.name])
        calls: list[KernelCall] = []
        for step in range(steps):
            for node in nodes:
                if isinstance(node, State):
                    calls.append(self._tap(node, step, step + 1))
                    continue
                if isinstance(node, Max):
                    calls.extend(self._maxima(node, step, step + 1, calls, 1))
                    continue
                now = currents[node.name][step * self.samples : (step + 1) * self.samples]
                for link in looped[node.name]:
                    source = self._source(link, step, step + 1, calls)
                    if link.kind == "in turn":
                        calls.append(self._in_turn(node, link, source, now, step))
                    else:
                        calls += self._add(node, link, source, now, 0, 0, node.size)
                calls.append(self._finish(node, now, step, step + 1))
        return [*stages, [calls]]

    def _maxima(
        self, node: Max, start: int, stop: int, before: list[KernelCall], threads: int
    ) -> list[KernelCall]:
        """Returns a call for each thread. They share the frames, if no vector passes a frame."""
        (link,), signal = self.packed.links[node.name], self.buffers.frames(node.name, start, stop)
        source, channels = self._source(link, start, stop, before), link.channels
        lanes = min(max(1 << (channels - 1).bit_length(), SLIDE_LANES), WORD)
        is_shared = source.size >= 4 * SHARED_WORK and not channels % lanes
        return [
            call(maximum_kernel(lanes), source[a:b], *link.arrays, channels, signal[a:b])
            for a, b in shares(len(signal), threads if is_shared else 1)
        ]

    def _in_turn(
        self, node: Node, link: Link, source: Array, currents: Array, step: int
    ) -> KernelCall:
        assert isinstance(node, Population) and self.graph.arithmetic
        buffers, most = self.buffers, self.graph.arithmetic.state_max
        state = buffers.states[node.name][0, node.kind.states.index("u")], buffers.flags, step == 0
        notes = buffers.notes[node.name][0]
        return call(add_in_turn, source, *link.arrays, *state, most, notes, currents)

    def _whole_links(self, node: Node, links: list[Link], currents: Array) -> list[Stage]:
        """Returns the stages that fill a whole layer's currents. Threads share its frames."""
        prepare: list[KernelCall] = []
        sources = [self._source(link, 0, self.steps, prepare) for link in links]
        work = len(currents) * (node.size + sum(source.shape[1] for source in sources) // 16)
        # A vector that runs past one thread's last frame would race with the next thread's first.
        # And delayed synapses read the frames before their own.
        if any(link.overruns(node.size) or link.kind == "delayed" for link in links):
            work = 0
        threads = self.threads if work >= SHARED_WORK else 1
        stage: Stage = []
        for thread, (start, stop) in enumerate(shares(len(currents), threads)):
            stage.append([])
            for link, source in zip(links, sources, strict=True):
                own = source[start : stop + len(source) - len(currents)], currents[start:stop]
                stage[-1] += self._add(node, link, *own, thread, 0, node.size)
        return [[prepare], stage]

    def _tiles(self, node: Node) -> list[tuple[int, int]]:
        """Returns ranges of neurons, in whole rows, whose currents stay in the cache."""
        channels = self.packed.channels[node.name]
        unit, reused = WORD, [0]
        for link in self.packed.links[node.name]:
            if link.kind in ("scatter", "delayed") or link.channels != channels:
                return [(0, node.size)]
            if link.window:
                row = node.size // link.window.out[0]
                unit = unit * row // gcd(unit, row)
            if link.weights:  # each tile fetches them anew
                reused.append(min(link.weights.values.nbytes, 2 * TILE_BYTES))
        units = -(-node.size // unit)
        values = node.size * self.steps * self.samples
        count = -(-values * 4 // max(TILE_BYTES, *reused))
        count = min(padded(count, self.threads) if values >= SHARED_WORK else count, units)
        edges = [min(units * tile // count * unit, node.size) for tile in range(count + 1)]
        return list(pairwise(edges))

    def _currents(self, key: Any, size: int) -> Array:
        shape = self.steps * self.samples, padded(size)
        return self.buffers.currents(key, shape, self.packed.sum_type)

    def _source(self, link: Link, start: int, stop: int, calls: list[KernelCall]) -> Array:
        """Returns a link's input frames, with the calls that delay or reorder them first."""
        earliest = start - link.delay - (link.delayed.longest if link.delayed else 0)
        frames = self.buffers.frames(link.source, earliest, stop - link.delay)
        if link.delayed and link.kind != "delayed":
            shape = (stop - start) * self.samples, frames.shape[1]
            late = self.buffers.scratch(("line", id(link)), shape, frames.dtype)
            calls += call(clear, late), link.delayed.sent_ahead(frames, self.samples, late)
            frames = late
        have, size = self.packed.channels[link.source], self.graph.by_name[link.source].size
        if same_layout(have, link.source_channels, size):
            return frames
        reordered = self.buffers.scratch(("source", id(link)), frames.shape, frames.dtype)
        order = _reordering(size, have, link.source_channels)
        calls.append(call(signal_kernels.reorder, frames, order, 0, reordered))
        return reordered

    def _add(
        self,
        node: Node,
        link: Link,
        source: Array,
        currents: Array,
        thread: int,
        first: int,
        last: int,
    ) -> list[KernelCall]:
        """Returns the calls that add a link's output for the neurons `first` to `last`."""
        channels = self.packed.channels[node.name]
        reorder = not same_layout(link.channels, channels, node.size)
        if not reorder and link.exponent >= 0:
            return self._kernel(node, link, source, currents, thread, first, last)
        sums = self.buffers.currents(("sums", thread), currents.shape, currents.dtype)
        calls = self._kernel(node, link, source, sums, thread, first, last)
        if reorder:
            order, mixed = _reordering(node.size, link.channels, channels), sums
            sums = self.buffers.currents(("ordered", thread), currents.shape, currents.dtype)
            calls.append(call(signal_kernels.reorder, mixed, order, 1, sums))
        drain = signal_kernels.drain_kernel(bool(self.graph.arithmetic))
        return [*calls, call(drain, sums, max(-link.exponent, 0), currents)]

    def _kernel(
        self,
        node: Node,
        link: Link,
        source: Array,
        currents: Array,
        thread: int,
        first: int,
        last: int,
    ) -> list[KernelCall]:
        def scratch(name: str, shape: tuple[int, ...], dtype: Any) -> Array:
            return self.buffers.scratch((name, thread), shape, dtype)

        if link.delayed and link.kind == "delayed":
            return link.delayed.calls(source, self.samples, currents, scratch)
        if link.kind == "one-to-one":
            return [call(signal_kernels.add_scaled, source, first, *link.arrays, currents)]
        if link.window is None:
            return [call(signal_kernels.scatter, source, *link.arrays, currents)]

        window, row = link.window, node.size // link.window.out[0]
        tile = Tile(
            window, row // window.out[1], first // row, last // row, source, currents, scratch
        )
        return link.weights.calls(tile) if link.weights else _slide(link, tile)

    def _finish(
        self, node: Node, currents: Array, start: int, stop: int, thread: int = 0, first: int = 0
    ) -> KernelCall:
        buffers, parameters = self.buffers, self.packed.parameters[node.name]
        signal = buffers.frames(node.name, start, stop)
        if isinstance(node, Sum):
            return call(signal_kernels.settle, currents, first, parameters[0], signal)
        assert isinstance(node, Population)
        traces, arithmetic = buffers.traces[node.name], self.graph.arithmetic
        state = buffers.states[node.name], buffers.flags, start == 0, stop == self.steps
        shown = signal, traces.values, traces.bits, start * self.samples * signal.shape[1]
        vectors = currents.shape[1] // LANES * self.samples
        notes = (
            buffers.notes[node.name][thread],
            buffers.scratch(("begins", thread), (vectors,), "i4"),
        )
        is_few = node.size <= WORD * 3 // 4 and not self.samples % 4
        arguments = currents, first, node.size * is_few, parameters, *state, *shown, *notes

        def whole(_: int = 0) -> list[KernelCall]:
            """Returns the full form. Integers rarely need it, so one serves all layers of a
            kind."""
            step = record(node.kind, arithmetic)
            return [KernelCall(advance_kernel(node.kind, step, arithmetic, False), arguments)]

        if not arithmetic:
            return whole()[0]
        quick = advance_kernel(node.kind, self.packed.steps[node.name], arithmetic, True)
        return KernelCall(quick, arguments, whole)

    def _tap(self, node: State, start: int, stop: int) -> KernelCall:
        signal, traces = (
            self.buffers.frames(node.name, start, stop),
            self.buffers.traces[node.source],
        )
        frames = traces.values[traces.names.index(node.variable)].reshape(-1, signal.shape[1])
        trace = frames[start * self.samples : stop * self.samples]
        if node.shift:
            return call(signal_kernels.shift_right, trace, node.shift, signal)
        return call(signal_kernels.copy, trace, signal)


def _slide(link: Link, tile: Tile) -> list[KernelCall]:
    window, (weights,) = tile.window, link.arrays
    image = Image(tile, window.out[1])
    spots = image.spots(np.arange(window.kernel[1]) * window.dilation[1] * window.image[0])
    slide = slide_kernel(SLIDE_LANES if weights.shape[1] % WORD else WORD)
    windows = image.windows(1, weights.shape[1])
    return [*image.calls, call(slide, image.x, windows, spots, weights, tile.currents)]


def _reordering(size: int, have: int, want: int) -> Array:
    """Returns, for each place in the layout `want`, the place in the layout `have`."""
    order = np.empty(size, np.intp)
    order[memory_places(size, want)] = memory_places(size, have)
    return order
