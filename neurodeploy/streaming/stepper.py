"""One network on one back end, whose state carries from each frame to the next."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from pkgutil import resolve_name
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError, Overflow
from neurodeploy.ir import Array
from neurodeploy.ir.outputs import Memory
from neurodeploy.program import Program
from neurodeploy.sim.machine import Machine
from neurodeploy.sim.trace import Misfit, Overflows, encode
from neurodeploy.targets import backends

MAX_BLOCK = 32  # steps that run at once, when that many are waiting


class Stepper:
    """From flat frames (steps, size) to each output (steps, *shape), in the model's units.

    Every `period` steps it starts from rest. Given `on_spoiled`, it outlives an overflow: it gives
    NaN for that step and the rest of its sample, or without samples goes back to rest at once.
    """

    def __init__(
        self,
        program: Program,
        backend: str,
        period: int,
        allow_overflow: bool,
        on_spoiled: Callable[[str], None] | None = None,
    ) -> None:
        self.backend = backends.choose(backend, "stream")
        self.program, self.period, self.allow_overflow = program, period, allow_overflow
        self.on_spoiled = None if allow_overflow else on_spoiled
        self.engine = program.runner("sim" if self.backend.session else backend)
        self.outputs = self.engine.graph.outputs
        self.watch = [output.source for output in self.outputs]
        self.block = min(self.engine.frames, MAX_BLOCK)
        # A session counts no overflows, so the simulator runs beside it.
        self._machine = Machine(self.engine.packed, 1, self.block)
        self._session: Any = None
        self._earlier = Overflows()  # those that the machine no longer counts
        self.overflow: str | None = None  # the first that changed a result, until it is raised
        self.steps = 0  # over all sequences
        self.restart()

    def restart(self) -> None:
        """Begin a new sequence, from rest."""
        self.close()
        self._machine.reset()
        self.fed = self.answered = 0  # steps of this sequence
        self._memories: list[Memory] = [{} for _ in self.outputs]
        self._cause: str | None = None  # the overflow that has spoiled the state
        self._spoiled: deque[int] = deque()  # the steps that are not yet answered as such

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session, self._drained = None, False

    def warm_up(self) -> None:
        """Each density and size of input has its own kernels, so try them all."""
        machine, size = Machine(self.engine.packed, 1, 4), self.engine.graph.input.size
        for apart, level in product((size, 100, 10, 1), (1, 2, 255)):
            frames = np.zeros((1, machine.steps, size), np.uint16)
            frames[..., ::apart] = level
            with suppress(Misfit):  # the program takes no such input
                machine.run(frames)
        signals = self.engine.empty_signals(self.watch, 1, machine.steps)
        self.engine.advance(machine, 0 * frames, self.watch, signals)
        self._open()

    def _open(self) -> Any:
        if self._session is None and self.backend.session:
            session = resolve_name(self.backend.session)
            self._session = session(self.program.graph, self.watch, self.period)
        return self._session

    @property
    def latency(self) -> int:
        return self._open().latency if self.backend.session else 0

    @property
    def overflows(self) -> Overflows:
        overflows = self._machine.overflows()
        overflows.add(self._earlier)
        return overflows

    def raise_overflow(self, result: Any) -> None:
        if message := self.overflow:
            self.overflow = None
            raise Overflow(message, result)

    def advance(self, frames: Array) -> list[Array]:
        """The outputs of the steps that have been answered since the last call."""
        if self._drained:
            raise NeurodeployError(
                "This back end's stream ends with flush. Call reset to start another."
            )
        found = []
        while len(frames):
            steps, outputs = self._advance(frames)
            frames = frames[steps:]
            found.append(outputs)
            if self._cause and not self.period:
                found.append(self.drain())
                self.restart()
        return join(found) if found else self.nothing()

    def _advance(self, frames: Array) -> tuple[int, list[Array]]:
        """Runs until the network has to go back to rest. Returns the steps run, and the outputs."""
        signals, done = self.engine.empty_signals(self.watch, 1, len(frames)), 0
        most = 1 if self.on_spoiled else self.block  # only single steps show which one overflows
        for part, is_first in self._parts(self.fed, len(frames), most):
            if is_first:
                self._machine.reset()
                self._cause = None
            into = [signal[:, part] for signal in signals]
            self.engine.advance(self._machine, frames[None, part], self.watch, into, 0, self.steps)
            steps, done = part.stop - part.start, part.stop
            if not self.allow_overflow and self._machine.is_spoiled():
                self._note_overflow(steps)
            if self._cause and self.on_spoiled:
                self._spoiled.append(self.fed)
                self.on_spoiled(self._cause)
            self.fed, self.steps = self.fed + steps, self.steps + steps
            if self._cause and not self.period:
                break
        if not self.backend.session:
            return done, self._in_model_units([signal[0, :done] for signal in signals])
        integers = encode(self.program.graph.input, frames[None, :done])[0]
        return done, self._in_model_units(self._open().feed(integers))

    def drain(self) -> list[Array]:
        """The outputs that a back end with latency still owes."""
        if not (self._session and self._session.latency) or self._drained:
            return self.nothing()
        self._drained = True
        return self._in_model_units(self._session.drain())

    def nothing(self) -> list[Array]:
        return [np.empty((0, *output.shape), np.float32) for output in self.outputs]

    def _parts(self, done: int, steps: int, most: int) -> list[tuple[slice, bool]]:
        """The next steps in parts that cross no period's end, with whether each begins a period."""
        parts, start = [], 0
        while start < steps:
            phase = (done + start) % self.period if self.period else None
            stop = min(steps, start + (most if phase is None else min(most, self.period - phase)))
            parts.append((slice(start, stop), phase == 0))
            start = stop
        return parts

    def _note_overflow(self, steps: int) -> None:
        found, first = self._machine.overflows(), self.steps
        self._earlier.add(found)
        self._machine.clear_notes()  # so that the next one is seen
        place = f"step {first:,}" if steps == 1 else f"steps {first:,} to {first + steps - 1:,}"
        errors = " ".join(self.program.overflow_errors(found))
        if self.on_spoiled:
            self._cause = f"In {place} of the stream: {errors}"
        else:
            self.overflow = self.overflow or f"In {place} of the stream: {errors}"

    def _in_model_units(self, signals: list[Array]) -> list[Array]:
        found, first = [], self.answered
        for part, is_first in self._parts(self.answered, len(signals[0]), len(signals[0])):
            if is_first:
                self._memories = [{} for _ in self.outputs]
            before = self.answered % self.period if self.period else self.answered
            counts = np.arange(before + 1, before + 1 + part.stop - part.start)
            self.answered += len(counts)
            each = zip(self.outputs, signals, self._memories, strict=True)
            found.append(
                [o.in_model_units(s[None, part], counts, memory)[0] for o, s, memory in each]
            )
        outputs = join(found) if found else self.nothing()
        while self._spoiled and self._spoiled[0] < self.answered:
            step = self._spoiled.popleft()
            for output in outputs:
                output[step - first] = np.nan
        return outputs


def join(parts: list[list[Array]]) -> list[Array]:
    """Each output, from its parts in order of time."""
    return (
        parts[0] if len(parts) == 1 else [np.concatenate(each) for each in zip(*parts, strict=True)]
    )
