"""The fast simulator: cuts a run into blocks that fit the cache, and shares them among threads."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from neurodeploy.ir import Array, Graph
from neurodeploy.sim.machine import Machine, helpers
from neurodeploy.sim.packing import Packed
from neurodeploy.sim.signal_kernels import padded
from neurodeploy.sim.trace import Trace

BLOCK_BYTES = 2**20  # of one layer's currents or signal
MIN_FRAMES = 8  # in a block, so that even a large layer's weights serve several steps
MAX_FRAMES = 4096
DELAYED_FRAMES = 640  # where synapses have their own delays, so that the input stays in the cache
THREAD_WORK = 2**18  # values, below which waking a thread costs more than it saves
CYCLE_SAMPLES = 32  # side by side, to spread the cost of a call for each step
KEPT_SHAPES, KEPT_VALUES = 8, 2**28  # of the machines that wait for another run
CYCLE_STEPS = 64  # in a block, since each has calls of its own to be made
Then = Callable[[slice, list[Array]], None]


class Engine:
    """Runs a verified graph. Results do not depend on the batch size or the thread count."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.packed = Packed(graph)
        widest = max(
            padded(graph.input.size) // 2, *(4 * padded(n.size) for n in graph.nodes[1:]), 1
        )
        is_delayed = any(each.delays is not None for _, each in graph.projections())
        most = min(DELAYED_FRAMES, MAX_FRAMES) if is_delayed else MAX_FRAMES
        self.frames = min(max(BLOCK_BYTES // widest, MIN_FRAMES), most)
        self.is_stepwise = bool(graph.feedback()) or self.packed.adds_in_turn
        self.most_steps = CYCLE_STEPS if self.is_stepwise else MAX_FRAMES
        self.values = graph.input.size // 8 + sum(padded(node.size) for node in graph.nodes[1:])
        self._idle: dict[tuple[int, ...], list[Machine]] = {}

    def run(
        self,
        x: Array,
        watch: Sequence[str],
        threads: int = 1,
        narrow: bool = False,
        then: Then | None = None,
    ) -> Trace:
        """Runs x (samples, steps, ...) from rest, and records the signals named in `watch`.

        `narrow` signals stay in the smallest type that holds them. `then` is given each group of
        finished samples, on the thread that ran them.
        """
        samples, steps = x.shape[:2]
        x = x.reshape(samples, steps, -1)
        trace = Trace(self.empty_signals(watch, samples, steps, narrow))
        wanted = max(self.frames // steps, 1)
        if self.is_stepwise:
            wanted = max(wanted, min(CYCLE_SAMPLES, self.frames // 2))
        if self.values * samples * steps < THREAD_WORK:
            threads = 1
        workers = threads if samples >= threads else 1
        block_values = self.values * min(steps, self.frames)
        if workers == 1 and block_values < THREAD_WORK * len(self.graph.nodes) // 2:
            workers = threads = min(samples, threads)
        group = min(wanted, samples // workers)
        blocks = -(-steps // min(max(self.frames // group, 1), self.most_steps))
        starts = deque(range(0, samples, group))

        def work() -> list[Machine]:
            machines: dict[int, Machine] = {}
            while True:
                try:
                    start = starts.popleft()
                except IndexError:
                    return list(machines.values())
                count = min(group, samples - start)
                if count not in machines:
                    machines[count] = self._machine(count, -(-steps // blocks), threads // workers)
                machines[count].reset()
                part = slice(start, start + count)
                signals = [signal[part] for signal in trace.signals]
                self.advance(machines[count], x[part], watch, signals, start, ends=True)
                if then:
                    then(part, signals)

        others = [helpers(threads).submit(work) for _ in range(workers - 1)]
        try:
            used = work()
        finally:  # after an error or Ctrl-C, leave the others nothing more to do
            starts.clear()
        used += [machine for other in others for machine in other.result()]
        for machine in used:
            trace.overflows.add(machine.overflows())
            for name, found in machine.extremes().items():
                trace.extremes[name] = np.maximum(found, trace.extremes.get(name, 0))
            machine.clear_notes()
            self._keep(machine)
        return trace

    def _keep(self, machine: Machine) -> None:
        """Keeps a machine for later runs of the same shape, since one takes long to make."""
        shape = machine.samples, machine.steps, machine.threads
        self._idle[shape] = alike = self._idle.pop(shape, [])  # now the newest
        alike.append(machine)
        most = min(max(KEPT_VALUES // (self.values * self.frames + 1), 2), KEPT_SHAPES)
        for earlier in list(self._idle)[:-most]:
            self._idle.pop(earlier, None)

    def empty_signals(
        self, watch: Sequence[str], samples: int, steps: int, narrow: bool = False
    ) -> list[Array]:
        types = self.packed.signal_types if narrow else dict.fromkeys(watch, self.packed.sum_type)
        return [np.empty((samples, steps, self.graph.by_name[n].size), types[n]) for n in watch]

    def advance(
        self,
        machine: Machine,
        x: Array,
        watch: Sequence[str],
        signals: list[Array],
        first_sample: int = 0,
        first_step: int = 0,
        ends: bool = False,
    ) -> None:
        """Carries a machine's state through x, and fills `signals`. It is lost if x `ends`."""
        for start in range(0, x.shape[1], machine.steps):
            stop = start + machine.steps
            machine.run(
                x[:, start:stop], ends and stop >= x.shape[1], (first_sample, first_step + start)
            )
            for name, signal in zip(watch, signals, strict=True):
                machine.read(name, signal, start)

    def _machine(self, samples: int, steps: int, threads: int) -> Machine:
        try:
            return self._idle[samples, steps, threads].pop()
        except (KeyError, IndexError):
            return Machine(self.packed, samples, steps, threads)
