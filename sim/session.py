"""The protocol of every back end, and the two simulators as back ends."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError, check_count
from neurodeploy.ir import Array, Graph
from neurodeploy.sim import reference
from neurodeploy.sim.engine import Engine
from neurodeploy.sim.machine import Machine
from neurodeploy.sim.trace import Trace
from neurodeploy.support.caching import cached_with_graph

STREAM_BLOCK = 32  # steps that the simulator runs at once, when a stream has that many waiting

TORCH = "neurodeploy.targets.torch.session"
DEVICE: ContextVar[Any] = ContextVar("device", default=None)  # PyTorch's, if one was chosen


@cached_with_graph
def engine_of(graph: Graph) -> Engine:
    """Returns the same engine each time, since packing the weights takes longer than a run."""
    return Engine(replace(graph))


@contextmanager
def on_device(device: Any, scheduler: str | None = None) -> Iterator[None]:
    """Within it, the back end `torch` takes the simulator's batches. With None, it does not."""
    if device is not None and scheduler:
        raise NeurodeployError("--device is of this machine, and --scheduler of others. Drop one.")
    token = DEVICE.set(None if device is None else resolve_name(f"{TORCH}:usable_device")(device))
    try:
        yield
    finally:
        DEVICE.reset(token)


def thread_count(threads: int | None) -> int:
    if threads is not None:
        check_count(threads, "--threads", 1024)
        return int(threads)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parts(done: int, steps: int, period: int, most: int) -> Iterator[tuple[slice, bool]]:
    """Yields the next steps in parts that cross no period's end, with whether each begins one."""
    start = 0
    while start < steps:
        left = period - (done + start) % period if period else most
        stop = min(steps, start + min(most, left))
        yield slice(start, stop), bool(period) and left == period
        start = stop


class Session:
    """One graph that runs on one back end. Every `period` steps it starts from rest; with 0, never.

    A back end writes `feed`, and can then also stream; or it writes `signals`, for whole batches.
    """

    latency = 0  # steps by which its outputs trail its input

    def __init__(self, graph: Graph, watch: Sequence[str], period: int) -> None:
        self.graph, self.watch, self.period = graph, watch, period

    def feed(self, frames: Array) -> list[Array]:
        """Takes frames (steps, size). Returns each watched signal's steps that are due."""
        raise NotImplementedError

    def close(self) -> None:
        """Frees what it holds."""

    def drain(self) -> list[Array]:
        """Returns the outputs that are still on their way, which ends the session."""
        return self.feed(np.zeros((self.latency, self.graph.input.size), np.uint8))

    def signals(self, x: Array, threads: int) -> list[Array]:
        """Returns the watched signals for x (samples, period, size), by default back to back."""
        frames = np.pad(np.asarray(x).reshape(-1, x.shape[2]), [(0, self.latency), (0, 0)])
        return [signal.reshape(*x.shape[:2], -1) for signal in self.feed(frames)]

    @classmethod
    def run(cls, graph: Graph, x: Array, watch: Sequence[str], threads: int | None = None) -> Trace:
        """Runs x (samples, steps, ...), each sample from rest.

        The simulator runs first, to refuse bad input and to count the overflows.
        """
        x, threads = x.reshape(*x.shape[:2], -1), thread_count(threads)
        overflows = engine_of(graph).run(x, [], threads).overflows
        with closing(cls(graph, watch, x.shape[1])) as session:
            return Trace(session.signals(x, threads), overflows)

    @classmethod
    def outputs(
        cls, graph: Graph, x: Array, threads: int | None = None
    ) -> tuple[list[Array], Trace]:
        """Returns the graph's outputs in the model's units, and the signals behind them."""
        trace = cls.run(graph, x, [output.source for output in graph.outputs], threads)
        pairs = zip(graph.outputs, trace.signals, strict=True)
        return [output.in_model_units(signal) for output, signal in pairs], trace


class Reference(Session):
    @classmethod
    def run(cls, graph: Graph, x: Array, watch: Sequence[str], threads: int | None = None) -> Trace:
        thread_count(threads)
        return reference.run(graph, x.reshape(*x.shape[:2], -1), watch)


class Simulator(Session):
    """The fast engine, in integers or in floats."""

    def __init__(self, graph: Graph, watch: Sequence[str], period: int) -> None:
        super().__init__(graph, watch, period)
        self.engine, self.fed = engine_of(graph), 0
        self.machine = Machine(self.engine.packed, 1, min(self.engine.frames, STREAM_BLOCK))

    def feed(self, frames: Array, first_step: int = 0) -> list[Array]:
        """Runs frames. An error about one counts the steps from `first_step`."""
        signals = self.engine.empty_signals(self.watch, 1, len(frames))
        for part, is_first in parts(self.fed, len(frames), self.period, len(frames)):
            if is_first:
                self.machine.reset()
            into, place = [signal[:, part] for signal in signals], first_step + part.start
            self.engine.advance(self.machine, frames[None, part], self.watch, into, 0, place)
        self.fed += len(frames)
        return [signal[0] for signal in signals]

    def restart(self) -> None:
        self.machine.reset()
        self.fed = 0

    @classmethod
    def run(
        cls,
        graph: Graph,
        x: Array,
        watch: Sequence[str],
        threads: int | None = None,
        narrow: bool = False,
    ) -> Trace:
        """Signals that may be `narrow` come in any type that holds them."""
        if DEVICE.get():
            return resolve_name(f"{TORCH}:TorchSession").run(graph, x, watch)
        return engine_of(graph).run(x, watch, thread_count(threads), narrow)

    @classmethod
    def outputs(
        cls, graph: Graph, x: Array, threads: int | None = None
    ) -> tuple[list[Array], Trace]:
        """Converts each part while it is still in the cache, and leaves the signals narrow."""
        if DEVICE.get():
            return super().outputs(graph, x, threads)
        values = [np.empty((*x.shape[:2], *each.shape), np.float32) for each in graph.outputs]

        def convert(part: slice, signals: list[Array]) -> None:
            for output, signal, into in zip(graph.outputs, signals, values, strict=True):
                found = output.in_model_units(signal, room=into[part].reshape(signal.shape))
                if output.host:
                    into[part] = found

        watch = [output.source for output in graph.outputs]
        return values, engine_of(graph).run(x, watch, thread_count(threads), True, convert)


def simulate(graph: Graph, x: Array, threads: int | None = None) -> tuple[Array, ...]:
    """Returns the outputs of a graph in floats or in integers, in the model's units."""
    return tuple(Simulator.outputs(graph, x, threads)[0])
