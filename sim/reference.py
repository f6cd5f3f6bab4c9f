"""The arithmetic, in plain NumPy. The kernels and every export equal this file bit for bit."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from neurodeploy.ir import Array, Graph, Input, Max, Population, Reset, State, Sum, spread
from neurodeploy.ir.widths import (
    CHIP_SUM_MAX,
    DECAY_ONE,
    STATE_MAX,
    STATE_SPAN,
    STATE_UNIT,
    WIDE_MAX,
)
from neurodeploy.sim.trace import Overflows, Trace, encode

Read = Callable[[str, int], Array]  # a node's signal (frames, size), so many steps ago
# Stands in for `advance`, given the step: for comparing with another implementation as it runs.
Follow = Callable[[Population, int, Array, Array, Array], tuple[Array, Array, Array]]


class Real:
    """A Network's arithmetic: float32, like PyTorch."""

    dtype: Any = np.float32
    where: Any = staticmethod(np.where)

    def parameter(self, values: Array, size: int) -> Array:
        return spread(values, size).astype(self.dtype)

    def number(self, truth: Array) -> Array:
        return truth.astype(self.dtype)

    def fires(self, v: Array, threshold: Array) -> Array:
        return v > threshold

    def leak(self, x: Array, kept: Array) -> Array:
        return x * kept

    def charge(self, name: str, u: Array, synaptic: Array) -> Array:
        return u + synaptic

    def clamp(self, name: str, v: Array) -> Array:
        return v

    def emit(self, state: Array, shift: int) -> Array:
        return state


class Fixed(Real):
    """A Program's arithmetic: Loihi's. The current wraps, and the membrane saturates."""

    dtype = np.int32

    def __init__(self) -> None:
        self.overflows = Overflows()

    def leak(self, x: Array, kept: Array) -> Array:
        """Rounds toward zero."""
        product = x.astype(np.int64) * kept
        return (np.sign(product) * (np.abs(product) // DECAY_ONE)).astype(np.int32)

    def charge(self, name: str, u: Array, synaptic: Array) -> Array:
        """Folds once into (-2**23, 2**23], as Lava does, so a huge input escapes 24 bits."""
        u = u + STATE_UNIT * synaptic
        above, below = u > STATE_MAX + 1, u < -STATE_MAX
        self.overflows.count(name, wraps=np.sum(above | below | (np.abs(synaptic) >= STATE_SPAN)))
        wide = (synaptic > CHIP_SUM_MAX) | (synaptic < -CHIP_SUM_MAX - 1)
        self.overflows.count(name, wide_sums=np.broadcast_to(wide, u.shape).sum())
        return np.where(above, u - STATE_SPAN, np.where(below, u + STATE_SPAN, u))

    def clamp(self, name: str, v: Array) -> Array:
        clamped = np.clip(v, -STATE_MAX, STATE_MAX)
        self.overflows.count(name, saturations=np.sum(clamped != v))
        return clamped

    def emit(self, state: Array, shift: int) -> Array:
        return np.clip(state, -STATE_MAX, STATE_MAX) >> shift


class _Wide(Fixed):
    """The same with a membrane that has room, to find what saturation has changed."""

    def __init__(self) -> None:
        super().__init__()
        self.v: dict[str, Array] = {}

    def clamp(self, name: str, v: Array) -> Array:
        return np.clip(v, -WIDE_MAX, WIDE_MAX)

    def changes(self, graph: Graph, node: Population, before: Any, after: Any) -> int:
        """Both are a step's (synaptic input or spikes, u, v)."""
        spikes, _, v = advance(node, self, before[0], before[1], self.v.get(node.name, before[2]))
        self.v[node.name] = v
        can_fire = node.threshold is not None and spread(node.threshold, node.size) < STATE_MAX
        read = graph.is_read(node.name, "v")
        return int(np.sum((can_fire & (spikes != after[0])) | (read & (v != after[2]))))


def advance(
    node: Population, math: Real, synaptic: Array, u: Array, v: Array
) -> tuple[Array, Array, Array]:
    """One step of a population: its spikes, and its new u and v."""

    def each(values: Array) -> Array:
        return math.parameter(values, node.size)

    u = math.charge(node.name, math.leak(u, each(node.alpha)), synaptic)
    w = math.leak(v, each(node.beta)) + u + each(node.drive)
    if node.threshold is None:
        return math.number(v > np.inf), u, math.clamp(node.name, w)

    threshold = each(node.threshold)
    was_above = v > threshold  # snnTorch resets on this, not on the last spike
    match node.reset:
        case Reset.ZERO_DELAYED:
            w = math.where(was_above, u + each(node.drive), w)
        case Reset.ZERO_REFRACTORY:
            w = math.where(was_above, 0, w)
        case Reset.SUBTRACT_DELAYED | Reset.SUBTRACT_GUARDED:
            w = w - was_above * threshold
    w = math.clamp(node.name, w)
    spikes = math.fires(w, threshold)
    match node.reset:
        case Reset.ZERO:
            w = math.where(spikes, each(node.v_reset), w)
        case Reset.SUBTRACT:
            w = math.clamp(node.name, w - spikes * threshold)
        case Reset.SUBTRACT_GUARDED:
            w = math.clamp(
                node.name, w - (math.number(spikes) - math.number(was_above)) * threshold
            )
    return math.number(spikes), u, w


def over_time(
    node: Population, math: Real, synaptic: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """What `advance` gives at each step, from rest, for input (samples, steps, size)."""
    u = v = np.zeros((len(synaptic), node.size), math.dtype)
    for step in range(synaptic.shape[1]):
        spikes, u, v = advance(node, math, synaptic[:, step].astype(math.dtype, copy=False), u, v)
        yield spikes, u, v


def synaptic_input(node: Sum | Population, math: Real, read: Read) -> Array:
    total = spread(node.bias, node.size).astype(math.dtype)[None]
    for projection in node.inputs:
        x = read(projection.source, projection.delay)
        if isinstance(math, Fixed):  # float64 holds these sums exactly, and has BLAS
            part = np.floor(projection.synapses.apply(x.astype(float)) * 2.0**projection.exponent)
        else:
            part = projection.synapses.apply(x)
        total = total + part.astype(math.dtype)
    return total


def maximum(node: Max, x: Array) -> Array:
    taps = (read for _, _, read in node.window.taps(x, fill=x.min()))
    return reduce(np.maximum, taps).reshape(len(x), node.size)


def run(graph: Graph, x: Array, watch: Sequence[str], follow: Follow | None = None) -> Trace:
    """Run x (samples, steps, size) from rest, and record the signals named in `watch`."""
    math = Fixed() if graph.is_fixed_point else Real()
    x, wide = encode(graph.input, x), _Wide()
    samples, steps = x.shape[:2]
    rest = {node.name: np.zeros((samples, node.size), math.dtype) for node in graph.nodes}
    state = {"u": dict(rest), "v": dict(rest)}
    longest = max((projection.delay for _, projection in graph.projections()), default=0)
    past = deque([rest] * longest, maxlen=longest + 1)
    signals = [np.empty((samples, steps, rest[name].shape[1]), math.dtype) for name in watch]

    def read(name: str, delay: int) -> Array:
        return past[-1 - delay][name]

    for step in range(steps):
        now: dict[str, Array] = {}
        past.append(now)
        for node in graph.nodes:
            name = node.name
            match node:
                case Input():
                    now[name] = x[:, step]
                case Sum():
                    now[name] = rest[name] + synaptic_input(node, math, read)
                case Max():
                    now[name] = maximum(node, now[node.source])
                case State():
                    value = state[node.variable][node.source]
                    now[name] = math.emit(value, node.shift)
                case Population():
                    before = synaptic_input(node, math, read), state["u"][name], state["v"][name]
                    after = follow(node, step, *before) if follow else advance(node, math, *before)
                    now[name], state["u"][name], state["v"][name] = after
                    if isinstance(math, Fixed) and name in math.overflows.saturations:
                        math.overflows.count(name, changes=wide.changes(graph, node, before, after))
        for signal, name in zip(signals, watch, strict=True):
            signal[:, step] = now[name]
    return Trace(signals, math.overflows if isinstance(math, Fixed) else Overflows())


@dataclass(frozen=True)
class Runner:
    """The reference as a back end."""

    graph: Graph

    def run(self, x: Array, watch: Sequence[str], threads: int) -> Trace:
        return run(self.graph, x, watch)
