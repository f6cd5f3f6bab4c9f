"""What a graph computes, in plain NumPy. The kernels and every export equal it bit for bit."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from neurodeploy.ir import Array, Graph, Input, Max, Population, State, Sum, spread
from neurodeploy.neurons.arithmetic import WIDE_MAX, Fixed, Real, evaluate
from neurodeploy.sim.trace import Trace, encode

Read = Callable[[str, int], Array]  # a node's signal (frames, size), so many steps ago
States = dict[str, Array]


class Interpreter:
    """Computes one population's step, with a table of operations."""

    def __init__(self, node: Population, math: Real) -> None:
        self.node, self.math, self.step = node, math, node.step(math.arithmetic)
        self.parameters = {
            name: spread(values, node.size).astype(math.dtype)
            for name, values in node.parameters.items()
        }

    def rest(self, samples: int) -> States:
        return dict.fromkeys(self.step.after, np.zeros((samples, self.node.size), self.math.dtype))

    def values(self, synaptic: Array, states: States) -> dict[str, Array]:
        """Returns every value of the step, by its name."""
        given = (
            self.parameters | states | {"synaptic": np.broadcast_to(synaptic, states["v"].shape)}
        )
        return evaluate(self.step.operations, self.math, given)

    def outcome(self, values: dict[str, Array]) -> tuple[Array, States]:
        """Returns the spikes and the new states among a step's values."""
        states = {name: values[str(each)] for name, each in self.step.after.items()}
        spikes = values[str(self.step.spike)] if self.step.spike else np.zeros(states["v"].shape)
        return spikes.astype(self.math.dtype), states

    def advance(self, synaptic: Array, states: States) -> tuple[Array, States]:
        return self.outcome(self.values(synaptic, states))

    def over_time(self, synaptic: Array, names: Sequence[str]) -> States:
        """Returns "spikes" or states at every step, from rest, for input (samples, steps, size)."""
        states = self.rest(len(synaptic))
        found = {name: np.empty(synaptic.shape, self.math.dtype) for name in names}
        for step, frames in enumerate(synaptic.swapaxes(0, 1)):
            spikes, states = self.advance(frames.astype(self.math.dtype, copy=False), states)
            for name, each in found.items():
                each[:, step] = states.get(name, spikes)
        return found


# It stands in for `Interpreter.advance` at a step, to compare with another model as that runs.
Follow = Callable[[Interpreter, int, Array, States], tuple[Array, States]]


class _Shadow:
    """The same neurons with room for their states, which show what saturation has changed."""

    def __init__(self, graph: Graph, node: Population, math: Fixed, states: States) -> None:
        self.wide, self.states = Interpreter(node, Fixed(math.arithmetic, WIDE_MAX)), states
        self.can_fire = self.wide.parameters.get("threshold", np.inf) < math.limit
        self.read = {each.variable for each in graph.states(node.name)}

    def changes(self, synaptic: Array, spikes: Array, states: States) -> int:
        """Advances, and returns how many neurons then differ in a spike or a state that is read."""
        due, self.states = self.wide.advance(synaptic, self.states)
        differ = (self.states[name] != states[name] for name in self.read)
        return int(np.count_nonzero(reduce(np.logical_or, differ, self.can_fire & (due != spikes))))


def synaptic_input(node: Sum | Population, math: Real, read: Read) -> Array:
    total = spread(node.bias, node.size).astype(math.dtype)[None]
    for projection in node.inputs:
        steps = range(projection.delay, projection.longest + 1)
        x = np.hstack([read(projection.source, delay) for delay in steps])
        synapses = projection.synapses if projection.delays is None else projection.over_past
        if isinstance(math, Fixed):  # float64 holds these sums exactly, and has BLAS
            part = np.floor(synapses.apply(x.astype(float)) * 2.0**projection.exponent)
        else:
            part = synapses.apply(x)
        total = total + part.astype(math.dtype)
    return total


def maximum(node: Max, x: Array) -> Array:
    taps = (read for _, _, read in node.window.taps(x, fill=x.min()))
    return reduce(np.maximum, taps).reshape(len(x), node.size)


def table_of(graph: Graph) -> Real:
    return Fixed(graph.arithmetic) if graph.arithmetic else Real()


def _in_turn(node: Population, math: Fixed, read: Read, u: Array) -> Array:
    """Returns by how much the spikes change a current that saturates after each of them."""
    held = u
    for projection in node.inputs:
        x = read(projection.source, projection.delay)
        weight = projection.synapses.weight.astype(np.int32) << projection.exponent
        unbounded = held + x @ weight.T
        for place in np.flatnonzero(x.any(axis=0)):
            held = np.clip(held + x[:, place, None] * weight[:, place], math.lowest, math.limit)
        math.counts["wraps"] += int(np.count_nonzero(held != unbounded))
    return held - u


class Moment:
    """Some samples between two steps: their `states`, and their signals of the `past` steps."""

    def __init__(self, graph: Graph, samples: int, follow: Follow | None = None) -> None:
        self.graph, self.math, self.follow = graph, table_of(graph), follow
        self.zeros = {n.name: np.zeros((samples, n.size), self.math.dtype) for n in graph.nodes}
        self.layers = {node.name: Interpreter(node, table_of(graph)) for node in graph.populations}
        self.states = {name: layer.rest(samples) for name, layer in self.layers.items()}
        longest = max((projection.longest for _, projection in graph.projections()), default=0)
        self.past = deque([self.zeros] * longest, maxlen=longest + 1)
        self.shadows = dict[str, _Shadow]()
        for step in range(-_head_start(graph), 0):
            self.advance(self.zeros[graph.input.name], step)
        self.shadows.clear()  # What happens before the first step is not counted.
        for layer in self.layers.values():
            getattr(layer.math, "counts", {}).clear()

    def advance(self, x: Array, step: int) -> dict[str, Array]:
        """Returns every node's signal."""
        self.past.append(now := {})
        for node in self.graph.nodes:
            match node:
                case Input():
                    now[node.name] = x
                case Sum():
                    total = synaptic_input(node, self.math, self._read)
                    now[node.name] = self.zeros[node.name] + total
                case Max():
                    now[node.name] = maximum(node, now[node.source])
                case State():
                    state = self.math.saturate(self.states[node.source][node.variable])
                    now[node.name] = self.math.shift(state, node.shift)
                case Population():
                    waits = step < -node.kind.head_start
                    now[node.name] = self.zeros[node.name] if waits else self._fire(node, step)
        return now

    def _read(self, name: str, delay: int) -> Array:
        return self.past[-1 - delay][name]

    def _fire(self, node: Population, step: int) -> Array:
        name, layer, before = node.name, self.layers[node.name], self.states[node.name]
        math, follow = layer.math, self.follow
        if isinstance(math, Fixed) and math.arithmetic.adds_in_turn:
            synaptic = _in_turn(node, math, self._read, before["u"])
        else:
            synaptic = synaptic_input(node, math, self._read)
        spikes, self.states[name] = (
            follow(layer, step, synaptic, before) if follow else layer.advance(synaptic, before)
        )
        if isinstance(math, Fixed) and math.counts["saturations"]:
            self.shadows[name] = self.shadows.get(name) or _Shadow(self.graph, node, math, before)
            math.counts["changes"] += self.shadows[name].changes(
                synaptic, spikes, self.states[name]
            )
        return spikes


def _head_start(graph: Graph) -> int:
    return max((node.kind.head_start for node in graph.populations), default=0)


def at_start(graph: Graph) -> Moment | None:
    """Returns a sample as its first input finds it, if any layer has a head start."""
    return Moment(graph, 1) if _head_start(graph) else None


def run(graph: Graph, x: Array, watch: Sequence[str], follow: Follow | None = None) -> Trace:
    """Runs x (samples, steps, size) from rest, and records the signals named in `watch`."""
    x = encode(graph.input, x)
    (samples, steps), moment = x.shape[:2], Moment(graph, len(x), follow)
    shapes = ((samples, steps, graph.by_name[name].size) for name in watch)
    trace = Trace([np.empty(shape, moment.math.dtype) for shape in shapes])
    for step in range(steps):
        now = moment.advance(x[:, step], step)
        for signal, name in zip(trace.signals, watch, strict=True):
            signal[:, step] = now[name]
    for name, layer in moment.layers.items():
        trace.overflows.count(name, **getattr(layer.math, "counts", {}))
    return trace
