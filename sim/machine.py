"""The state of a few samples, advanced block by block on one thread or several."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from os import getpid
from threading import get_ident

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.sim.buffers import Buffers
from neurodeploy.sim.inputs import Converter
from neurodeploy.sim.memory import aligned, in_memory_order
from neurodeploy.sim.neuron_kernels import COUNTS, KEEP, LANES, RESUME, STRAYED
from neurodeploy.sim.packing import Packed
from neurodeploy.sim.plan import plan_block, shares
from neurodeploy.sim.reference import Moment
from neurodeploy.sim.script import Script, meeting
from neurodeploy.sim.signal_kernels import read_out
from neurodeploy.sim.trace import Overflows

ENDED = 2**62


class Machine:
    def __init__(
        self,
        packed: Packed,
        samples: int,
        steps: int,
        threads: int = 1,
        for_gradients: bool = False,
    ) -> None:
        self.packed, self.graph = packed, packed.graph
        self.samples, self.steps, self.threads = samples, steps, threads
        self.buffers = Buffers(packed, samples, steps, threads, for_gradients)
        self._converter = Converter(self.graph.input, packed.channels[self.graph.input.name])
        self._scripts: dict[int, list[Script]] = {}  # by the block's steps; one for each thread
        self._reached = np.zeros(threads, np.int64)  # meetings, by thread
        self._unfinished = False
        self.reset()

    def reset(self) -> None:
        """Goes back to rest. Overflow counts and extremes carry on."""
        self.buffers.flags[RESUME] = False
        if self.buffers.flags[STRAYED]:
            self.buffers.flags[STRAYED] = False
            for state in self.buffers.states.values():
                state[1] = 0
        if self._unfinished:  # Ctrl-C has left sums behind
            self.buffers.clear_currents()
        for name, steps in self.buffers.history.items():
            if steps:
                self.buffers.signals[name][:steps] = 0
        if self.packed.start:
            self._take_start(self.packed.start)

    def _take_start(self, start: Moment) -> None:
        buffers = self.buffers
        for name, states in start.states.items():
            for row, values in zip(buffers.states[name][0], states.values(), strict=True):
                row[:, : values.size] = in_memory_order(values[0], self.packed.channels[name])
        for name, steps in buffers.history.items():
            frames = buffers.signals[name][:steps][::-1]
            for frame, now in zip(frames, reversed(start.past), strict=False):
                frame[:, : now[name].size] = in_memory_order(
                    now[name][0], self.packed.channels[name]
                )
        buffers.flags[RESUME] = True

    def clear_notes(self) -> None:
        self.buffers.all_notes.fill(0)

    def run(self, x: Array, last: bool = False, place: tuple[int, int] = (0, 0)) -> None:
        """Advances by x (samples, steps, size), whose first sample and step are at `place`.

        Where x is refused, the state is as it was. After the `last` block it is lost, which saves
        writing it.
        """
        buffers, name = self.buffers, self.graph.input.name
        buffers.flags[KEEP], self._unfinished = not last, True
        while not self._run_if_it_fits(x, buffers.signals[name][buffers.history[name] :]):
            if buffers.signals[name].dtype == (widest := self.packed.signal_types[name]):
                self._converter.refuse(x, *place)
            buffers.signals[name] = aligned(buffers.signals[name], widest)
            self._scripts.clear()
        buffers.flags[RESUME], self._unfinished = True, False

    def read(self, name: str, into: Array, first_step: int = 0) -> None:
        """Copies a signal's last block to `into` (samples, steps, size), in PyTorch's order."""
        signal = self.buffers.signals[name][self.buffers.history[name] :]
        steps = min(self.steps, into.shape[1] - first_step)
        read_out(signal, self.packed.channels[name], into, first_step, steps)

    def overflows(self) -> Overflows:
        overflows = Overflows()
        for name, notes in self.buffers.notes.items() if self.graph.arithmetic else ():
            totals = map(sum, notes[:, : len(COUNTS)].T.tolist())
            overflows.count(name, **dict(zip(COUNTS, totals, strict=True)))
        return overflows

    def has_overflowed(self) -> bool:
        """Returns whether an overflow has changed the result. It is quick enough for every step."""
        return bool(self.graph.arithmetic and np.count_nonzero(self.buffers.all_notes[..., :2]))

    def extremes(self) -> dict[str, Array]:
        """Returns, in floats, each population's largest |u|, highest v and lowest v."""
        found = {}
        for name, notes in () if self.graph.arithmetic else self.buffers.notes.items():
            u_high, u_low, v_high, v_low = np.abs(notes).reshape(-1, 4, LANES).max(axis=(0, 2))
            found[name] = np.array([max(u_high, u_low), v_high, v_low])
        return found

    def _run_if_it_fits(self, x: Array, signal: Array) -> bool:
        if (steps := x.shape[1]) not in self._scripts:
            self._scripts[steps] = plan_block(self.packed, self.buffers, steps, self._reached)
        scripts = self._scripts[steps]
        if self.threads == 1:
            if fits := self._converter.take(x, signal):
                scripts[0].run()
            return fits
        parts, taken = shares(steps, self.threads), list[bool]()
        self._reached.fill(0)

        def work(thread: int) -> None:
            try:
                own = [slice(*part) for part in parts[thread : thread + 1]]
                taken.append(all(self._converter.take(x[:, part], signal[part]) for part in own))
                self._first_meeting[thread].run()
                if sum(taken) == self.threads:
                    scripts[thread].run()
            finally:  # after an error or Ctrl-C, the others wait no longer
                self._reached[thread] = ENDED

        others = [helpers(self.threads).submit(work, thread) for thread in range(1, self.threads)]
        work(0)
        for other in others:
            other.result()
        return all(taken)

    @cached_property
    def _first_meeting(self) -> list[Script]:
        return [Script([meeting(self._reached, thread, 1)]) for thread in range(self.threads)]


def helpers(threads: int) -> ThreadPoolExecutor:
    """Returns the pool of the threads after the first."""
    return _pool(threads, getpid(), get_ident())


@lru_cache(16)
def _pool(threads: int, process: int, caller: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork; and two callers would wait for each other's helpers."""
    return ThreadPoolExecutor(threads - 1)
