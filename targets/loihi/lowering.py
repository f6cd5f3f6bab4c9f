"""A program as Lava processes: neurons and connections in turn, and Intel's own wherever they do.

A connection answers one step late and a neuron at once, so a signal reaches each layer some steps
late: its latency. Shorter paths wait in delayed synapses or, between images, in relays. Each layer
restarts in the step in which a new sample reaches it, so samples follow back to back.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Max,
    Node,
    OneToOne,
    Population,
    Projection,
    Shape,
    State,
    Sum,
    Synapses,
    Window,
    ranges,
    spread,
)
from neurodeploy.neurons.lif import Lif
from neurodeploy.targets.loihi import chip, maxima, parts, restarts
from neurodeploy.targets.loihi.chip import INPUT, Part
from neurodeploy.targets.loihi.groups import split_by_decays
from neurodeploy.targets.loihi.images import MAX_UNROLLED, by_channel, find_images, synapse_count
from neurodeploy.targets.loihi.limits import (
    ADAPTER_STEPS,
    CONV_MESSAGE_BITS,
    MESSAGE_BITS,
    NEVER_RESET,
    has_few_levels,
)
from neurodeploy.targets.loihi.stock import is_stock_neuron
from neurodeploy.targets.loihi.sums import chain_sums
from neurodeploy.targets.loihi.widths import STATE_UNIT

QUICK_PAIRS = 256  # Lava's CPU model convolves each pair of channels in a call of its own


@dataclass(frozen=True)
class Port:
    """Where the host finds a node's values: in a part's spikes, or in one of its variables."""

    name: str
    part: int
    size: int
    latency: int
    variable: str | None = None
    shift: int = 0


@dataclass
class Netlist:
    input_shape: Shape  # in Lava's order
    input_range: tuple[int, int]
    steps: int  # of a sample; 0 for a stream
    padding: int  # the fewest steps without input that must follow a sample
    parts: list[Part] = field(default_factory=list)
    signals: list[Port] = field(default_factory=list)

    @property
    def period(self) -> int:
        """Returns the steps between samples on a chip, which takes only a power of two."""
        return self.steps and 1 << (self.steps + self.padding - 1).bit_length()


def lower(graph: Graph, watch: Sequence[str], steps: int, form: str = "conv") -> Netlist:
    """Returns the graph as Lava's processes, for samples of `steps` steps or with 0 a stream.

    The `form` says what holds a convolution: a "conv" or a "sparse" process. The form "cpu" takes
    whichever Lava's CPU models run faster, and overflows exactly as the simulator does.
    """
    lowering = _Lowering(chain_sums(graph), steps, form)
    lowering.netlist.signals = [lowering.signal(name) for name in watch]
    netlist, shown = lowering.netlist, [graph.layer_of(each).name for each in graph.outputs]
    if form != "cpu":  # A layer that is split has no one port, so it cannot be watched.
        split = split_by_decays(netlist.parts, [lowering.senders[name] for name in shown])
        netlist.signals = [each for each in netlist.signals if each.part not in split]
    return netlist


class _Lowering:
    def __init__(self, graph: Graph, steps: int, form: str) -> None:
        self.graph, self.form, self.bounds = graph, form, ranges.signal_ranges(graph)
        self.pooled = {
            node.name
            for node in graph.nodes
            if isinstance(node, Max) and has_few_levels(self.bounds[node.source])
        }
        self.images = {} if form == "sparse" else find_images(graph, self.pooled)
        self.silences = restarts.plan_silences(graph) if steps else None
        self.late = {graph.input.name: 0}
        for node in graph.nodes[1:]:
            self.late[node.name] = self._latency(node)
        self.starts = None if steps else self._plan_starts()
        # Where the network cannot restart by itself, the host empties its connections.
        self.host_clears = self.silences is None and self.starts is None
        entering = self.bounds[graph.input.name]
        self.netlist = Netlist(
            self._shape(graph.input.name),
            (int(entering.low), int(entering.high)),
            steps,
            self.silences.padding if self.silences else 0,
        )
        self.interval = self.netlist.period or NEVER_RESET
        self.senders: dict[Any, int] = {graph.input.name: INPUT}
        for node in graph.populations:  # first, since spikes may feed back
            self.senders[node.name] = self._population(node)
        for node in graph.nodes:
            if isinstance(node, Sum):
                self.senders[node.name] = self._relay(node.name, self._shape(node.name), "")
            if isinstance(node, Sum | Population):
                self._feed(node)
            elif isinstance(node, Max):
                compute = self._pool if node.name in self.pooled else self._rounds
                self.senders[node.name] = compute(node)
            elif isinstance(node, State) and graph.readers(node.name):
                self.senders[node.name] = self._tap(node)

    def signal(self, name: str) -> Port:
        node = self.graph.by_name[name]
        if isinstance(node, State):
            part, late = self.senders[node.source], self.late[node.source]
            return Port(name, part, node.size, late, node.variable, node.shift)
        if node is self.graph.input:  # a port of the network cannot feed another
            return Port(name, self._delayed(name, 0, 1, flat=True), node.size, 1)
        return Port(name, self.senders[name], node.size, self.late[name])

    # Time

    def _latency(self, node: Node) -> int:
        if isinstance(node, State):
            return self.late[node.source] + 1
        if isinstance(node, Max):
            if node.name not in self.pooled:
                return self.late[node.source] + len(maxima.rounds(node)) + 1
            return self.late[node.source] + (3 if self.bounds[node.source].high > 1 else 1)
        assert isinstance(node, Sum | Population)
        split = self._split(node)
        arrivals = [self.late.get(each.source, 0) + 1 + (each in split) for each in node.inputs]
        silence = self.silences and self.silences.layers.get(node.name)
        if silence and isinstance(node, Population) and node.threshold is not None:
            # Its timers must also act before the first sample, unless it cannot fire by then.
            eager = silence.steps > 1 or node.drive.max() > node.threshold.min()
            arrivals.append(silence.steps + eager)
        return max(arrivals, default=1)

    def _plan_starts(self) -> dict[str, list[Array] | None] | None:
        """Returns each layer's first v in a stream, or None if a synapse brings its drive in
        time."""
        graph, starts = self.graph, dict[str, list[Array] | None]()
        if any(isinstance(node, State) and graph.readers(node.name) for node in graph.nodes):
            return None
        for node in graph.populations:
            stays_at_rest = isinstance(node.kind, Lif) or is_stock_neuron(node, graph)
            if not stays_at_rest or (node.threshold is not None and node.threshold.min() < 0):
                return None
            if node.drive.any():
                late = self.late[node.name]
                wound = restarts.wound_back(node, graph, late + ADAPTER_STEPS)[late:]
                fine = (node.drive % STATE_UNIT).any()
                if len(wound) > ADAPTER_STEPS:
                    starts[node.name] = wound
                elif not (fine or node.alpha.any() or graph.is_read(node.name, "u")):
                    starts[node.name] = None
                elif len(wound) > 1:  # enough for the latencies that Intel's examples show
                    starts[node.name] = wound
                else:
                    return None
        return starts

    def _restart(self, part: Part, late: int) -> Part:
        part.process, part.late = "LIFReset", late
        part.arguments |= {"reset_interval": self.interval, "reset_offset": late + 1}
        return part

    def _clear(self, index: int, late: int, model: str | None = None) -> None:
        """Has the host empty a connection's buffer before each sample that is `late` steps late."""
        part = self.netlist.parts[index]
        variable = (index, "a_buf" if part.process == "Conv" else "a_buff")
        self._add(Part("Reset", part.layer, (), (), {}, variable=variable, late=late, model=model))

    # Neurons

    def _shape(self, name: str, flat: bool = False) -> Shape:
        image = not flat and self.images.get(name)
        return image[::-1] if image else (self.graph.by_name[name].size,)

    def _add(self, part: Part, *sources: int) -> int:
        part.sources += sources
        self.netlist.parts.append(part)
        return len(self.netlist.parts) - 1

    def _relay(self, layer: str, shape: Shape, role: str, *sources: int) -> int:
        return self._add(parts.relay(layer, shape, role), *sources)

    def _drive_is_synaptic(self, node: Node) -> bool:
        return self.starts is not None and self.starts.get(node.name, True) is None

    def _population(self, node: Population) -> int:
        shape, is_stock = self._shape(node.name), is_stock_neuron(node, self.graph)
        if self._drive_is_synaptic(node):
            node = node.having(drive=np.zeros(1, np.int32))
        part = parts.population(node, shape, chip.VTH_MAX + (self.form == "cpu"))
        if not is_stock:
            part.model, part.arguments["step"] = "StepModel", parts.step(node, shape)
            part.most_spikes = int(self.bounds[node.name].high)
        if is_stock and not node.alpha.any() and not node.beta.any():  # dv cannot hold 4096
            part.process = "LIFReset"
            part.arguments |= {"dv": 0, "reset_interval": 1}
        elif self.starts is None:
            self._restart(part, self.late[node.name])
        elif starts := self.starts.get(node.name):
            part.starts = [parts.in_lava_order(v, shape) for v in starts]
            part.arguments["v"] = part.starts[0]
        return self._add(part)

    def _tap(self, node: State) -> int:
        index = self.senders[node.source]
        shape, variable = self.netlist.parts[index].gives, (index, node.variable)
        tap = Part("Tap", node.source, shape, shape, {"shift": node.shift}, variable=variable)
        return self._add(replace(tap, model="TapModel"))

    def _always_on(self, layer: str, shape: Shape) -> int:
        """Adds neurons that fire at every step; in a stream, only once its input reaches the
        layer."""
        part = parts.lif(layer, shape, "bias", bias_mant=STATE_UNIT)
        if self.starts is not None:
            waits = self.late[layer] - 1 + np.arange(ADAPTER_STEPS + 1)
            part.starts = (-STATE_UNIT * waits).tolist()
            part.arguments["v"] = part.starts[0]
        return self._add(part)

    def _timer(self, layer: str, shape: Shape, late: int) -> int:
        """Adds neurons that count the steps, and fire in the last before they restart."""
        part = parts.lif(layer, shape, "timer", bias_mant=STATE_UNIT, vth=self.interval - 1)
        part.arguments["v"] = STATE_UNIT * (-late % self.interval)
        return self._add(self._restart(part, late))

    # Connections

    def _feed(self, node: Sum | Population) -> None:
        name, split = node.name, self._split(node)
        feeding = self.netlist.parts[self.senders[name]].sources
        for projection in node.inputs:
            feeding += self._projection(node, projection, projection in split)
        bias = spread(node.bias, node.size)
        if isinstance(node, Population) and self._drive_is_synaptic(node):
            bias = bias + spread(node.drive, node.size) // STATE_UNIT
        for values in np.maximum(bias, 0), np.minimum(bias, 0):  # weights of one sign may be odd
            if values.any():
                synapses, shape = self._constant(name, values)
                feeding.append(self._connect(name, synapses, self._always_on(name, shape)))
        if silence := self.silences and self.silences.layers.get(name):
            synapses, shape = self._constant(name, np.full(node.size, -silence.inhibition))
            if isinstance(synapses, Dense):  # One timer serves all the steps, through delays.
                steps = np.arange(silence.steps).repeat(shape[0])[None]
                timer = self._timer(name, (steps.size,), self.late[name] - silence.steps)
                synapses = Dense(np.tile(synapses.weight, silence.steps))
                feeding.append(self._connect(name, synapses, timer, steps=steps))
                return
            for step in range(silence.steps):
                timer = self._timer(name, shape, self.late[name] - 1 - step)
                feeding.append(self._connect(name, synapses, timer))

    def _constant(self, layer: str, values: Array) -> tuple[Synapses, Shape]:
        """Returns synapses that give these values, and the shape of the neurons to feed them."""
        image = self.images.get(layer)
        channels = by_channel(values, image) if image else None
        count = -(-min(int(np.abs(values).max()), chip.SUM_MAX) // chip.WEIGHT_MAX)
        pieces = ((values if channels is None else channels)[:, None] + np.arange(count)) // count
        if image is None or channels is None:
            return Dense(pieces), (count,)
        window = Window.over((count, *image[1:]), (1, 1))
        return Conv(pieces[:, :, None, None], window), window.image[::-1]

    def _split(self, node: Sum | Population) -> list[Projection]:
        """Returns the projections that go through partial sums, as a core cannot take all their
        inputs."""
        if self.form == "cpu":
            return []

        def fan_in(synapses: Synapses) -> int:
            if isinstance(synapses, Conv) and self.form != "sparse":
                return 0
            dense = isinstance(synapses, Dense)
            return synapses.size_in if dense else synapses.totals(synapses.weight != 0).max()

        counts = {each: fan_in(each.synapses) for each in node.inputs}
        if sum(counts.values()) <= chip.FAN_IN - 2 * chip.WEIGHT_MAX:  # a bias takes some too
            return []
        return [
            each
            for each, count in counts.items()
            if count > 1 and each.source != node.name and each.delays is None
        ]

    def _projection(self, node: Sum | Population, projection: Projection, split: bool) -> list[int]:
        name, source, loop = node.name, projection.source, projection.source == node.name
        own = projection.delay - loop
        waiting = 0 if loop else max(self.late[name] - self.late[source] - 1 - split, 0)
        synapses, exponent, flat = projection.synapses, projection.exponent, name not in self.images
        peak = 0.0  # long before a sum is too wide for Lava, the current wraps and a run fails
        if self.form == "cpu" or isinstance(node, Sum):
            peak = ranges.projection_range(projection, self.bounds[source]).peak
        steps = projection.steps - projection.delay
        # The synapses hold what they can. The host may clear only a model's own delays.
        is_matrix = not (split or self._as_convolution(synapses, self.images.get(name)))
        room, reaches_back = (
            max(chip.DELAY_MAX - int(steps.max()), 0) * is_matrix,
            own > 0 or steps.any(),
        )
        held = min(own, room)
        waited = 0 if self.host_clears and reaches_back else min(waiting, room - held)
        sender = self._delayed(source, own - held, waiting - waited, flat)
        if split:
            return self._partial_sums(name, synapses, sender, exponent, peak)
        index = self._connect(name, synapses, sender, exponent, peak, steps=steps + held + waited)
        if self.host_clears and (loop or held or steps.any()):
            self._clear(index, self.late[source] + waiting, None if loop else "DelayedResetModel")
        return [index]

    def _partial_sums(
        self, layer: str, synapses: Synapses, sender: int, exponent: int, peak: float
    ) -> list[int]:
        weights, size, relays = parts.weights_of(synapses), synapses.size_out, []
        for start in range(0, synapses.size_in, chip.FAN_IN):
            whole = synapses.size_in <= chip.FAN_IN
            block = weights if whole else parts.columns(weights, start, start + chip.FAN_IN)
            index = self._wire(parts.matrix(layer, block, max(exponent, 0), peak), sender)
            relays.append(self._relay(layer, (size,), "partial sums", index))
        same = parts.weights_of(OneToOne(np.ones(size, np.int8)))
        groups = [relays] if exponent < 0 else [[each] for each in relays]  # floor only once
        return [
            self._wire(parts.matrix(layer, same, min(exponent, 0), peak), *group)
            for group in groups
        ]

    def _delayed(self, name: str, own: int, waiting: int, flat: bool) -> int:
        """Returns a node's signal after the model's `own` delay, and then `waiting` for other
        paths."""
        shape, sender, done = self._shape(name, flat), self.senders[name], 0
        cleared = own * self.host_clears  # those relays reach into the last sample
        for steps in cleared, own + waiting - cleared:
            for start in range(0, steps, hop := chip.DELAY_MAX + 1 if len(shape) == 1 else 1):
                done += (length := min(hop, steps - start))
                key = (name, shape, min(cleared, done), done)
                if key not in self.senders:
                    index = self._line(name, shape, sender, length)
                    if done <= cleared:
                        self._clear(index, self.late[name])
                    self.senders[key] = self._relay(name, shape, "relays", index)
                sender = self.senders[key]
        return sender

    def _line(self, name: str, shape: Shape, sender: int, steps: int) -> int:
        same, peak = OneToOne(np.ones(prod(shape), np.int8)), self.bounds[name].peak
        return self._connect(name, same, sender, 0, peak, len(shape) == 1, steps=steps - 1)

    def _connect(
        self,
        layer: str,
        synapses: Synapses,
        sender: int,
        exponent: int = 0,
        peak: float = 0,
        flat: bool = False,
        image: Shape | None = None,
        steps: Array | int = 0,
    ) -> int:
        """Adds a connection into neurons of the layer's shape, unless they are `flat` or an
        `image`."""
        image = None if flat else image or self.images.get(layer)
        if conv := self._as_convolution(synapses, image):
            return self._wire(parts.convolution(layer, conv, exponent, peak), sender)
        matrix = parts.matrix(layer, parts.weights_of(synapses), exponent, peak)
        return self._wire(parts.delayed(matrix, synapses, steps, exponent), sender)

    def _as_convolution(self, synapses: Synapses, image: Shape | None) -> Conv | None:
        if image and isinstance(synapses, OneToOne):
            gains = spread(synapses.weight, prod(image))[:: prod(image[1:])]
            synapses = Conv(gains.reshape(-1, 1, 1, 1), Window.over(image, (1, 1)))
        if not isinstance(synapses, Conv) or self.form == "sparse":
            return None
        pairs = len(synapses.weight) * synapses.window.image[0]
        is_small = synapse_count(synapses) <= MAX_UNROLLED
        is_wiring = synapses.weight.shape[:2] == (synapses.groups, 1)
        if self.form == "cpu" and (is_wiring or pairs > QUICK_PAIRS):
            return None if is_wiring or is_small else synapses
        return synapses.plain() if image or not (is_small or is_wiring) else None

    def _wire(self, part: Part, *senders: int) -> int:
        binary = senders[0] != INPUT and self.netlist.parts[senders[0]].is_binary
        graded = CONV_MESSAGE_BITS if part.process == "Conv" else MESSAGE_BITS
        part.arguments["num_message_bits"] = 0 if binary else graded
        return self._add(part, *senders)

    # Maxima

    def _pool(self, node: Max) -> int:
        """Adds a maximum of small counts, as the number of levels that some input exceeds."""
        name, window, sender = node.name, node.window, self.senders[node.source]
        flat, shape = name not in self.images, self._shape(name)
        counting = Conv(np.ones((window.image[0], 1, *window.kernel), np.int8), window)

        def any_of(spikes: int, role: str) -> int:
            return self._add(parts.lif(name, shape, role), self._connect(name, counting, spikes))

        if (levels := int(self.bounds[node.source].high)) <= 1:
            return any_of(sender, "")
        before, after = (OneToOne(np.ones(prod(each), np.int8)) for each in (window.image, shape))
        counts = []
        for level in range(levels):
            copied = self._connect(name, before, sender, flat=flat, image=window.image)
            takes = (before.size_in,) if flat else window.image[::-1]
            above = parts.lif(name, takes, "levels", vth=level, reset_interval=1)
            counts.append(self._connect(name, after, any_of(self._add(above, copied), "levels")))
        return self._relay(name, shape, "", *counts)

    def _rounds(self, node: Max) -> int:
        name, peak = node.name, 2 * self.bounds[node.source].peak

        def connect(synapses: Synapses) -> int:
            return self._wire(parts.matrix(name, parts.weights_of(synapses), 0, peak), *senders)

        senders = [self.senders[node.source]]
        for each in maxima.rounds(node):
            shape = (each.kept.size_out,)
            rectifier = parts.relay(name, shape, "rounds", "GradedReluVec")
            senders = [
                self._relay(name, shape, "rounds", connect(each.kept)),
                self._add(rectifier, connect(each.excess)),
            ]
        return self._relay(name, (node.size,), "", connect(OneToOne(np.ones(node.size, np.int8))))
