"""Counting what each of the user's layers does while a program runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from neurodeploy.ir import Array, Conv, Graph, Max, OneToOne, Population, Projection, Sum, UserLayer
from neurodeploy.ir.counting import dense_operations, fan_out
from neurodeploy.passes.quantize import signal_scale
from neurodeploy.program import Program
from neurodeploy.sim.plan import shares
from neurodeploy.sim.session import Simulator
from neurodeploy.sim.trace import Overflows
from neurodeploy.support.wording import fresh_name

PART_VALUES = 2**24  # recorded at once
Signals = dict[str, Array]  # of shape (samples, steps, size), in the program's integers


@dataclass(frozen=True)
class _Wiring:
    """Synapses whose operations go into one row: on a node's signal, or on a merged layer's."""

    row: str
    fan_out: Array
    reads: tuple[str, int] | UserLayer  # a node with a delay, or else what the layer is given
    weighted: bool  # if not, its operations are plain additions


class OperationCounts:
    """Counts the operations of all samples, by row. A row is a layer of the user's, or a node."""

    def __init__(self, program: Program, floats: Graph | None = None) -> None:
        """Given `floats`, it counts those in place of the program's integers."""
        self.program, self.graph = program, floats or program.integers
        self.ran = self.graph  # The simulator has it ready, and labels mean nothing to it.
        self.samples = self.steps = 0
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.spikes: Counter[str] = Counter()
        self.fired = 0  # how often a neuron did, however many spikes it gave
        self.graded_by_step = 0  # the multiply-accumulates, if each step is judged by itself
        self.network = program.original
        if self.network.layers is None or not _still_fits(self.network, self.graph):
            self.graph = self.network = _with_guessed_layers(self.graph)
        self.layers = {
            layer.name: layer
            for layer in self.network.layers or ()
            if self.network.by_name.keys() & layer.holders
        }
        self.counters = {} if floats else program.target.counters(self.graph)
        self.wirings = self._wirings()
        merged = (each for layer in self.layers.values() for each in layer.inputs)
        every = (*merged, *(each for _, each in self.graph.projections()))
        self.longest = max((each.longest for each in every), default=0)

    @property
    def knows_layers(self) -> bool:
        return self.network is not self.graph

    @property
    def values_a_step(self) -> int:
        """Returns how many values one step of one sample holds while it is counted."""
        largest = max((len(each.fan_out) for each in self.wirings), default=0)
        return sum(node.size for node in self.graph.nodes) + 2 * largest

    def rows(self) -> list[str]:
        """Returns the rows' names in the model's order: each node after the layers that feed it."""
        found: list[str] = []
        for node in (*self.network.nodes, *self.graph.nodes):
            found += [name for name, layer in self.layers.items() if node.name in layer.holders]
            if node.name in self.counts:
                found.append(node.name)
        return list(dict.fromkeys(found))

    def run(self, x: Array, threads: int | None = None) -> Overflows:
        """Runs a batch, and counts its operations."""
        overflows = Overflows()
        parts = len(x) * x.shape[1] * self.values_a_step // PART_VALUES + 1
        for start, stop in shares(len(x), parts):
            # A sample's operations are all graded if any of its input is, so they wait for its end.
            found = np.zeros((len(self.wirings), 2, stop - start), np.int64)
            for signals in self._blocks(x[start:stop], threads, overflows):
                for row, wiring in zip(found, self.wirings, strict=True):
                    row += self._count(wiring, signals)
                self._add({name: each[:, self.longest :] for name, each in signals.items()})
            for (totals, graded), wiring in zip(found, self.wirings, strict=True):
                counts, graded = self.counts[wiring.row], graded > 0
                if wiring.weighted:
                    counts["accumulates"] += int(totals[~graded].sum())
                    counts["multiply_accumulates"] += int(totals[graded].sum())
                else:
                    counts["additions"] += int(totals.sum())
        self.samples += len(x)
        return overflows

    def _blocks(self, x: Array, threads: int | None, overflows: Overflows) -> Iterator[Signals]:
        """Yields every signal, after its `longest` earlier steps. A long sample comes in parts."""
        watch, steps = list(self.graph.by_name), max(PART_VALUES // self.values_a_step, 1)
        if len(x) == 1 and x.shape[1] > steps:
            session = Simulator(self.ran, watch, 0)
            parts = (x[:, start : start + steps][0] for start in range(0, x.shape[1], steps))
            fed = (session.feed(frames.reshape(len(frames), -1)) for frames in parts)
            blocks: Iterable[list[Array]] = ([each[None] for each in signals] for signals in fed)
        else:
            trace, session = Simulator.run(self.ran, x, watch, threads, narrow=True), None
            blocks = [trace.signals]
        past = None
        for block in blocks:
            if self.longest:
                past = past or [
                    np.zeros((len(x), self.longest, s.shape[2]), s.dtype) for s in block
                ]
                block = [np.hstack(pair) for pair in zip(past, block, strict=True)]
                past = [each[:, -self.longest :] for each in block]
            yield dict(zip(watch, block, strict=True))
        overflows.add(session.machine.overflows() if session else trace.overflows)

    def _arrived(self, signal: Array, delay: int) -> Array:
        """What is still on its way at the end does no work."""
        return signal[:, self.longest - delay : signal.shape[1] - delay]

    def _add(self, signals: Signals) -> None:
        samples, steps, _ = signals[self.graph.input.name].shape
        self.steps += samples * steps
        for node in self.graph.populations:
            states = node.size * (1 + len(node.kind.further_states))
            self.counts[node.name]["neuron_updates"] += states * samples * steps
        for node in self.network.populations:
            if node.threshold is not None and node.name in signals:
                self.spikes[node.name] += int(signals[node.name].sum(dtype=np.int64))
                self.fired += int(np.count_nonzero(signals[node.name]))
        for name, count in self.counters.items():
            source = self.graph.by_name[name].source  # type: ignore[union-attr]
            frames = signals[source].reshape(samples * steps, -1).astype(np.int32, copy=False)
            self.counts[name].update(count(frames))

    def spikes_per_neuron(self, row: str) -> float:
        """Returns the paper's Rs for one sample, of a row's neurons or those that it feeds."""
        starts = self.layers[row].holders if row in self.layers else ()
        fed = _neurons_fed(self.network, starts) or {row} & self.spikes.keys()
        neurons = sum(self.network.by_name[name].size for name in fed)
        return sum(self.spikes[name] for name in fed) / max(neurons, 1) / self.samples

    def synapses_per_spike(self, name: str) -> float:
        """Returns about how many operations a layer's spike causes, through sums and maxima."""
        graph, found = self.graph, 0.0
        for reader in graph.readers(name):
            passed = self.synapses_per_spike(reader.name) if isinstance(reader, Sum | Max) else 0
            inputs = [each for each in getattr(reader, "inputs", ()) if each.source == name]
            meets = sum(fan_out(each.synapses).mean() for each in inputs)
            found += (meets or isinstance(reader, Max)) * (1 + passed)
        return found

    def paper_operations_per_spike(self, name: str) -> float:
        """Returns the same by the paper's model, which charges a spike for the layers before it."""
        feeding = (
            (each, _neurons_fed(self.network, each.holders)) for each in self.layers.values()
        )
        sizes = {node.name: node.size for node in self.network.nodes}
        return sum(
            layer.operations / sum(map(sizes.__getitem__, fed))
            for layer, fed in feeding
            if name in fed
        )

    def _wirings(self) -> list[_Wiring]:
        found = [
            _Wiring(layer.name, layer.fan_out, layer, layer.operations > 0)
            for layer in self.layers.values()
            if layer.fan_out is not None
        ]
        for node, projection in self.graph.projections():
            layer = self.layers.get(projection.label)
            if layer is None or layer.fan_out is None:
                row, weighted = (layer.name, layer.operations > 0) if layer else (node.name, False)
                found += [
                    _Wiring(row, fan_out(part.synapses), (part.source, part.delay), weighted)
                    for part in projection.by_delay()
                ]
        for each in self.graph.nodes:
            if isinstance(each, Max) and each.name not in self.counters:
                meets = fan_out(Conv.sum_pool(each.window))
                found.append(_Wiring(each.name, meets, (each.source, 0), False))
        return found

    def _count(self, wiring: _Wiring, signals: Signals) -> Array:
        """Returns each sample's operations, and its steps with graded input."""
        if isinstance(wiring.reads, UserLayer):
            given, one = self._given(wiring.reads, signals), 1.0
        else:
            source, delay = wiring.reads
            given, one = self._arrived(signals[source], delay), self._one(source)
        graded = np.zeros(len(given), np.int64)
        if wiring.weighted and (
            given.dtype.kind == "f" or one != 1 or given.max(initial=0) > 1 or given.min(initial=0)
        ):
            sizes = np.abs(given)
            is_graded = ((sizes > 0) & (np.abs(sizes - one) > 1e-6 * one)).any(axis=2)
            graded = is_graded.sum(axis=1)
            self.graded_by_step += int(_operations(given[is_graded][None], wiring.fan_out)[0])
        return np.array([_operations(given, wiring.fan_out), graded])

    def _given(self, layer: UserLayer, signals: Signals) -> Array:
        """Returns a merged layer's input in the model's units. The program never computes it."""
        assert layer.fan_out is not None
        samples, steps, _ = self._arrived(signals[self.graph.input.name], 0).shape
        given = np.zeros((samples, steps, len(layer.fan_out)), np.float32) + layer.bias
        for each in (part for own in layer.inputs for part in own.by_delay()):
            arrived = self._arrived(signals[each.source], each.delay)
            frames = arrived.reshape(-1, arrived.shape[2]).astype(np.float32)
            mapped = each.synapses.apply(frames) / np.float32(self._one(each.source))
            given += mapped.reshape(given.shape)
        return given

    def _one(self, name: str) -> float:
        """Returns the integer that stands for 1 in a node's signal."""
        node = self.graph.by_name[name]
        return signal_scale(node, self.program.scales) if self.graph.arithmetic else 1.0


def _operations(given: Array, meets: Array) -> Array:
    return (given != 0).sum(axis=1, dtype=np.min_scalar_type(given.shape[1])) @ meets.astype(
        np.int64
    )


def _neurons_fed(network: Graph, starts: tuple[str, ...]) -> set[str]:
    """Returns the first spiking populations from there on, past sums, maxima and mere currents."""
    fed, seen, waiting = set(), set(), [name for name in starts if name in network.by_name]
    while waiting:
        node = network.by_name[waiting.pop()]
        if node.name in seen:
            continue
        seen.add(node.name)
        if isinstance(node, Population) and node.threshold is not None:
            fed.add(node.name)
        elif not isinstance(node, Population) or not (node.beta.any() or node.alpha.any()):
            waiting += [reader.name for reader in network.readers(node.name)]
    return fed


def _still_fits(network: Graph, graph: Graph) -> bool:
    """Returns whether fine-tuning has left the program all that the merged layers read."""
    return not is_smaller(graph, network) and all(
        each.source in graph.by_name
        for layer in network.layers or ()
        if network.by_name.keys() & layer.holders
        for each in layer.inputs
    )


def is_smaller(graph: Graph, original: Graph) -> bool:
    """Returns whether fitting has taken neurons or weights from the user's model."""
    shapes = {(p.label, p.synapses.weight.shape) for _, p in original.projections()}
    labels = {label for label, _ in shapes} - {""}
    return any(
        p.pruned or (p.label in labels and (p.label, p.synapses.weight.shape) not in shapes)
        for _, p in graph.projections()
    ) or any(n.size < original.by_name.get(n.name, n).size for n in graph.populations)


def twin_operations(original: Graph) -> dict[str, int]:
    """Returns the operations of each layer of the user's model as an ANN, for one frame."""
    network = _with_guessed_layers(original) if original.layers is None else original
    kept = network.by_name.keys()
    return {each.name: each.operations for each in network.layers or () if kept & each.holders}


def _with_guessed_layers(graph: Graph) -> Graph:
    """Returns the graph with a user's layer for each projection that is no link or sum pool."""
    layers: list[UserLayer] = []

    def labelled(node: Sum | Population, projection: Projection) -> Projection:
        synapses = projection.synapses
        if isinstance(synapses, OneToOne) or (isinstance(node, Sum) and not projection.label):
            return replace(projection, label="")
        pools = isinstance(synapses, Conv) and synapses.weight.shape[1] == 1
        pools &= isinstance(node, Sum) and (synapses.weight == 1).all()
        name = fresh_name(projection.label or node.name, [layer.name for layer in layers])
        layers.append(UserLayer(name, 0 if pools else dense_operations(synapses), (node.name,)))
        return replace(projection, label=name)

    nodes = [
        replace(node, inputs=tuple(labelled(node, each) for each in node.inputs))
        if isinstance(node, Sum | Population)
        else node
        for node in graph.nodes
    ]
    return replace(graph, nodes=tuple(nodes), layers=tuple(layers))
