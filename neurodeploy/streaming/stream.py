"""A program that runs on and on: its state carries from one frame or chunk to the next."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np

from neurodeploy.data.settings import as_numbers, same_shape
from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import EVENT, Size, as_events
from neurodeploy.events.binning import Framer, Tally
from neurodeploy.ir import Array
from neurodeploy.program import Program
from neurodeploy.sim.machine import Machine
from neurodeploy.sim.trace import Overflows, encode
from neurodeploy.targets import backends

MAX_BLOCK = 32  # steps that run at once, when that many are waiting

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Readouts:
    t_us: Array  # the end of each readout's bin
    outputs: list[Array]  # (readouts, *shape) for each of the model's outputs


class Stream:
    """A model whose answer is its last step, such as an accumulator, is read and starts again from
    rest every `steps` steps, if the program has that setting. Any other is read at every step.

    On Lava the readouts trail the input by the network's latency, until `flush`.
    """

    def __init__(self, program: Program, backend: str = "sim", sensor: Size | None = None) -> None:
        self.backend = backends.choose(backend, "stream")
        self.program, self.sensor, self.period = program, sensor, program.period
        self.engine = program.runner("sim" if self.backend.session else backend)
        self.outputs = self.engine.graph.outputs
        self.watch = [output.source for output in self.outputs]
        self.on_block: Callable[[Array, float], None] | None = None  # given its frames and seconds
        # A session counts no overflows, so the simulator runs beside it.
        self._machine = Machine(self.engine.packed, 1, min(self.engine.frames, MAX_BLOCK))
        self._session: Any = None
        self.reset()

    def reset(self) -> None:
        """Back to rest, and to the start of a recording."""
        self.close()
        self._machine.reset()
        self._framer: Framer | None = None
        self.steps = self._read = 0  # fed, and answered
        self._check_at, self._warned = 0, False
        self.last = Readouts(np.empty(0, np.int64), [])

    def warm_up(self) -> None:
        """Load the kernels and start Lava now, so that the first events do not wait for them."""
        binning = self.program.binning
        framer, machine = Framer(binning, (1, 1), 2), Machine(self.engine.packed, 1, 2)
        for frames in [*framer.push(np.zeros(1, EVENT)), *framer.flush()]:
            for level in 1, 2, 255:  # spikes, small counts and large ones have a kernel each
                machine.run(np.full_like(frames, level)[None])
        self._open()

    def _open(self) -> None:
        if self._session is None and self.backend.session:
            session = resolve_name(self.backend.session)
            self._session = session(self.program.graph, self.watch, self.period)

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session, self._drained = None, False

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    @property
    def overflows(self) -> Overflows:
        return self._machine.overflows()

    @property
    def tally(self) -> Tally:
        return self._framer.tally if self._framer else Tally()

    def step(self, frame: Any) -> Array:
        """One frame of the input's shape. Returns that step's output."""
        self._open()
        if self._session and self._session.latency:
            raise NeurodeployError(
                "This back end answers some steps late. Use feed or push, and then flush."
            )
        return self.feed(as_numbers(frame, "The frame")[None])[0]

    def feed(self, frames: Any) -> Array:
        """Frames (steps, *input_shape). Returns the output at every step that has been answered."""
        frames, shape = as_numbers(frames, "The frame"), self.program.input_shape
        if not frames.ndim or not same_shape(frames.shape[1:], shape):
            raise NeurodeployError(
                f"A frame has shape {frames.shape[1:]}, but the program takes {shape}."
            )
        flat = frames.reshape(len(frames), self.engine.graph.input.size)
        if len(flat) > 1:  # so that a bad frame leaves the state as it was
            encode(self.engine.graph.input, flat[None], 0, self.steps)
        return self._in_model_units(self._advance(flat))[0]

    def push(self, events: Any) -> Array:
        """Events in order of time. Returns the readouts that they complete; see also `last`."""
        return self._join(self.read(events))

    def flush(self) -> Array:
        """The readouts that are still open, as at the end of a recording."""
        return self._join(self.finish())

    def read(self, events: Any, until_us: int | None = None) -> Iterator[Readouts]:
        """`push`, block by block. No later event will be older than `until_us`."""
        if self._framer is None:
            self._framer = Framer(self.program.binning, self.sensor, self._machine.steps)
        yield from self._readouts(self._framer.push(as_events(events)))
        if until_us is not None:
            yield from self._readouts(self._framer.until(until_us))

    def finish(self) -> Iterator[Readouts]:
        """`flush`, block by block."""
        if framer := self._framer:
            yield from self._readouts(framer.flush())
            if self.period and framer.open_us is not None:
                missing = -self.steps % self.period
                yield from self._readouts(framer.until(framer.open_us + missing * framer.bin_us))
        if self._session and self._session.latency and not self._drained:
            self._drained = True
            yield self._select(self._session.drain())

    def _readouts(self, blocks: Iterable[Array]) -> Iterator[Readouts]:
        started = time.perf_counter()
        for frames in blocks:
            readouts = self._select(self._advance(frames))
            if self.on_block:
                self.on_block(frames, time.perf_counter() - started)
            yield readouts
            started = time.perf_counter()

    def _advance(self, frames: Array) -> list[Array]:
        if self._drained:
            raise NeurodeployError(
                "This back end's stream ends with flush. Call reset to start another."
            )
        signals = self.engine.empty_signals(self.watch, 1, len(frames))
        start = 0
        while start < len(frames):
            if self.period and self.steps % self.period == 0:
                self._machine.reset()
            left = self.period - self.steps % self.period if self.period else len(frames)
            stop = min(start + left, len(frames))
            parts = [signal[:, start:stop] for signal in signals]
            self.engine.advance(
                self._machine, frames[None, start:stop], self.watch, parts, 0, self.steps
            )
            self.steps += stop - start
            start = stop
        if self.steps >= self._check_at:  # less and less often, since it takes as long as a step
            self._check_at = self.steps + min(self.steps, 1000)
            if not self._warned and (warnings := self.program.warnings(self.overflows)):
                self._warned = True
                log.warning("%s", " ".join(warnings))
        if not self.backend.session:
            return [signal[0] for signal in signals]
        self._open()
        return self._session.feed(encode(self.program.graph.input, frames[None])[0])

    def _in_model_units(self, signals: list[Array]) -> list[Array]:
        counts = np.arange(self._read, self._read + len(signals[0]))
        self._read += len(counts)
        counts = (counts % self.period if self.period else counts) + 1
        return [
            output.in_model_units(signal[None], counts)[0]
            for output, signal in zip(self.outputs, signals, strict=True)
        ]

    def _select(self, signals: list[Array]) -> Readouts:
        done = np.arange(self._read + 1, self._read + len(signals[0]) + 1)
        outputs = self._in_model_units(signals)
        if self._framer is None or self._framer.open_us is None:
            return Readouts(done, outputs)
        t_us = self._framer.open_us - (self.steps - done) * self._framer.bin_us
        if not self.period:
            return Readouts(t_us, outputs)
        due = done % self.period == 0
        return Readouts(t_us[due], [output[due] for output in outputs])

    def _join(self, parts: Iterable[Readouts]) -> Array:
        found = list(parts) or [
            self._select([s[0] for s in self.engine.empty_signals(self.watch, 1, 0)])
        ]
        self.last = found[0]
        if len(found) > 1:
            columns = zip(*(part.outputs for part in found), strict=True)
            times = np.concatenate([part.t_us for part in found])
            self.last = Readouts(times, [np.concatenate(column) for column in columns])
        return self.last.outputs[0]
