"""One network on one back end, whose state carries from each frame to the next."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from neurodeploy import backends
from neurodeploy.errors import NeurodeployError, Overflow
from neurodeploy.ir import Array
from neurodeploy.ir.outputs import Memory
from neurodeploy.program import Program
from neurodeploy.sim.session import Session, Simulator, parts
from neurodeploy.sim.trace import Misfit, Overflows


class Stepper:
    """Turns flat frames (steps, size) into each output (steps, *shape), in the model's units.

    Every `period` steps it starts from rest. Given `on_overflow`, it outlives an overflow: it gives
    NaN for that step and the rest of its sample, or without samples goes back to rest at once.
    """

    def __init__(
        self,
        program: Program,
        backend: str,
        period: int,
        allow_overflow: bool,
        on_overflow: Callable[[str], None] | None = None,
    ) -> None:
        self.session_type, self.graph = (
            backends.session_of(backend, "stream"),
            program.graph_for(backend),
        )
        self.program, self.period, self.allow_overflow = program, period, allow_overflow
        self.on_overflow = None if allow_overflow else on_overflow
        self.outputs = self.graph.outputs
        self.watch = [output.source for output in self.outputs]
        # Only the simulator counts overflows, so it also runs beside any other back end.
        self._simulator = Simulator(self.graph, self.watch, period)
        self._session: Session | None = None
        self.block = self._simulator.machine.steps
        self._earlier = Overflows()  # those that the simulator no longer counts
        self.overflow: str | None = None  # the first that changed a result, until it is raised
        self.steps = 0  # over all sequences
        self.restart()

    def restart(self) -> None:
        """Begins a new sequence, from rest."""
        self.close()
        self._simulator.restart()
        self.answered = 0  # steps of this sequence
        self._memories: list[Memory] = [{} for _ in self.outputs]
        self._cause: str | None = None  # the overflow that has made the state wrong
        self._wrong: deque[int] = deque()  # the steps since then that are not yet answered

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session, self._drained = None, False

    def warm_up(self) -> None:
        """Tries each length, density and size of input, since each may have its own kernels."""
        spare, size = Simulator(self.graph, self.watch, 0), self.graph.input.size
        lengths = 1, 4, spare.machine.steps
        for level, steps, apart in product((0, 1, 2, 255), lengths, (size, 1000, 100, 10, 1)):
            frames = np.zeros((steps, size), np.uint16)
            frames[:, ::apart] = level
            with suppress(Misfit):  # The program takes no such input.
                spare.feed(frames)
        _ = self.session

    @property
    def session(self) -> Session:
        if not self._session:
            is_own = self.session_type is Simulator
            self._session = (
                self._simulator
                if is_own
                else self.session_type(self.graph, self.watch, self.period)
            )
        return self._session

    @property
    def fed(self) -> int:
        """Returns the steps of this sequence so far."""
        return self._simulator.fed

    @property
    def overflows(self) -> Overflows:
        overflows = self._simulator.machine.overflows()
        overflows.add(self._earlier)
        return overflows

    def raise_overflow(self, result: Any) -> None:
        if message := self.overflow:
            self.overflow = None
            raise Overflow(message, result)

    def advance(self, frames: Array) -> list[Array]:
        """Returns the outputs of the steps that have been answered since the last call."""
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
        found, done = [], 0
        most = 1 if self.on_overflow else self.block  # Only single steps show which one overflows.
        for part, is_first in parts(self.fed, len(frames), self.period, most):
            self._cause = None if is_first else self._cause
            found.append(self._simulator.feed(frames[part], self.steps))
            steps, done = part.stop - part.start, part.stop
            if not self.allow_overflow and self._simulator.machine.has_overflowed():
                self._note_overflow(steps)
            if self._cause and self.on_overflow:
                self._wrong.append(self.fed - 1)
                self.on_overflow(self._cause)
            self.steps += steps
            if self._cause and not self.period:
                break
        is_own = self.session is self._simulator
        return done, self._in_model_units(
            join(found) if is_own else self.session.feed(frames[:done].copy())
        )

    def drain(self) -> list[Array]:
        """Returns the outputs that a back end with latency still owes."""
        if not (self._session and self._session.latency) or self._drained:
            return self.nothing()
        self._drained = True
        return self._in_model_units(self._session.drain())

    def nothing(self) -> list[Array]:
        return [np.empty((0, *output.shape), np.float32) for output in self.outputs]

    def _note_overflow(self, steps: int) -> None:
        found, first = self._simulator.machine.overflows(), self.steps
        self._earlier.add(found)
        self._simulator.machine.clear_notes()  # so that the next one is seen
        place = f"step {first:,}" if steps == 1 else f"steps {first:,} to {first + steps - 1:,}"
        errors = " ".join(self.program.overflow_errors(found))
        if self.on_overflow:
            self._cause = f"In {place} of the stream: {errors}"
        else:
            self.overflow = self.overflow or f"In {place} of the stream: {errors}"

    def _in_model_units(self, signals: list[Array]) -> list[Array]:
        found, first = [], self.answered
        for part, is_first in parts(self.answered, len(signals[0]), self.period, len(signals[0])):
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
        while self._wrong and self._wrong[0] < self.answered:
            step = self._wrong.popleft()
            for output in outputs:
                output[step - first] = np.nan
        return outputs


def join(pieces: list[list[Array]]) -> list[Array]:
    """Returns each output whole, given its pieces in order of time."""
    return pieces[0] if len(pieces) == 1 else [*map(np.concatenate, zip(*pieces, strict=True))]
