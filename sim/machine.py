"""The state of a few samples, advanced block by block on one thread or several."""

import time
from concurrent.futures import Executor
from functools import partial

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.sim.buffers import Buffers
from neurodeploy.sim.inputs import Converter
from neurodeploy.sim.jit import kernel
from neurodeploy.sim.lanes import peek
from neurodeploy.sim.neuron_kernels import COUNTS
from neurodeploy.sim.packing import Packed
from neurodeploy.sim.plan import Call, Stage, plan_block, shares
from neurodeploy.sim.synapse_kernels import WORD
from neurodeploy.sim.trace import Overflows

SPINS = 2**18  # some tenths of a millisecond; after them a waiting thread gives up its core
ENDED = 2**62


class Machine:
    def __init__(self, packed: Packed, samples: int, steps: int, threads: int = 1) -> None:
        self.packed, self.graph = packed, packed.graph
        self.samples, self.steps, self.threads = samples, steps, threads
        self.pool: Executor | None = None  # lends the threads after the first
        self.buffers, self._converter = Buffers(packed, samples, steps, threads), Converter(packed)
        self._plans: dict[int, list[Stage]] = {}
        self._unfinished = False

    def reset(self) -> None:
        """Back to rest. Overflow counts and extremes carry on."""
        self.buffers.resume[0] = False
        if self.buffers.strayed[0]:
            self.buffers.strayed[0] = False
            for state in self.buffers.states.values():
                state[2] = 0
        if self._unfinished:  # Ctrl-C has left sums behind
            self.buffers.clear_scratch()
        for name, steps in self.buffers.history.items():
            if steps:
                self.buffers.signals[name][:steps] = 0

    def clear_notes(self) -> None:
        self.buffers.all_notes.fill(0)

    def run(self, x: Array, last: bool = False) -> bool:
        """Advance by x (samples, steps, size). Does nothing, and says so, if x does not fit.

        After the `last` block the state is lost, which saves writing it.
        """
        buffers, steps, name = self.buffers, x.shape[1], self.graph.input.name
        if steps not in self._plans:
            self._plans[steps] = plan_block(self.packed, buffers, steps)
        buffers.keep[0], signal = not last, buffers.signals[name][buffers.history[name] :]
        self._unfinished = True
        if self.pool is None:
            if not self._converter.take(x, signal):
                return False
            _call_all(self._plans[steps][0][0])
        else:
            stop: list[bool] = []

            def take(start: int, end: int) -> None:
                stop.extend(
                    [] if self._converter.take(x[:, start:end], signal[start:end]) else [True]
                )

            taking: Stage = [[partial(take, *part)] for part in shares(steps, self.threads)]
            self._run_together([taking, *self._plans[steps]], self.pool, stop)
            if stop:
                return False
        buffers.resume[0], self._unfinished = True, False
        return True

    def read(self, name: str, into: Array) -> None:
        """Copy the last block of a signal to `into` (samples, steps, size), in PyTorch's order."""
        samples, steps, size = into.shape
        channels, start = self.packed.channels[name], self.buffers.history[name]
        block = self.buffers.signals[name][start : start + steps, :samples, :size]
        by_channel = block.reshape(steps, samples, -1, channels).transpose(1, 0, 3, 2)
        into.reshape(by_channel.shape)[...] = by_channel

    def overflows(self) -> Overflows:
        overflows = Overflows()
        for name, notes in self.buffers.notes.items() if self.graph.is_fixed_point else ():
            totals = map(sum, notes[:, : len(COUNTS)].T.tolist())
            overflows.count(name, **dict(zip(COUNTS, totals, strict=True)))
        return overflows

    def is_spoiled(self) -> bool:
        """Whether an overflow has changed the result. Quick enough to ask at every step."""
        return self.graph.is_fixed_point and bool(np.count_nonzero(self.buffers.all_notes[..., :2]))

    def extremes(self) -> dict[str, Array]:
        """Of a Network: each population's largest |u|, highest v and lowest v."""
        found = {}
        for name, notes in () if self.graph.is_fixed_point else self.buffers.notes.items():
            u_high, u_low, v_high, v_low = np.abs(notes).reshape(-1, 4, WORD).max(axis=(0, 2))
            found[name] = np.array([max(u_high, u_low), v_high, v_low])
        return found

    def _run_together(self, stages: list[Stage], pool: Executor, stop: list[bool]) -> None:
        """Threads meet after each stage. They spin, since waking one takes as long as a stage."""
        finished = np.zeros(self.threads, np.int64)  # stages, by thread

        def work(thread: int) -> None:
            try:
                for count, stage in enumerate(stages, 1):
                    _call_all(stage[thread] if thread < len(stage) else [])
                    finished[thread] = count
                    while not _all_reach(finished, count):
                        time.sleep(1e-5)
                    if stop:
                        return
            except BaseException:
                stop.append(True)
                raise
            finally:
                finished[thread] = ENDED

        others = [pool.submit(work, thread) for thread in range(1, self.threads)]
        work(0)
        for other in others:
            other.result()


@kernel
def _all_reach(finished: Array, count: int) -> bool:
    thread = 0
    for _ in range(SPINS):
        thread += peek(finished, thread) >= count
        if thread == len(finished):
            return True
    return False


def _call_all(calls: list[Call]) -> None:
    for call in calls:
        call()
