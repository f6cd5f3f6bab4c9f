"""A program that runs on and on: its state carries from one frame or chunk to the next."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodeploy.data.sampling import MAX_GAP_US
from neurodeploy.data.settings import as_numbers, same_shape
from neurodeploy.errors import NeurodeployError, check_count
from neurodeploy.events.arrays import EVENT, Packer, Size, as_events
from neurodeploy.events.binning import Framer, Tally
from neurodeploy.events.live import ClockGuard, Losses, on_sensor
from neurodeploy.ir import Array, Graph
from neurodeploy.program import Program
from neurodeploy.sim.trace import Overflows, encode
from neurodeploy.streaming.stepper import Stepper, join
from neurodeploy.support.wording import count_of

USUAL_EVENTS = 255  # on one pixel in one bin: so many are no burst, whatever the weights
Arrival = tuple[Array, bool]  # events, and whether a new sequence begins with them


@dataclass(frozen=True)
class Readouts:
    t_us: Array  # the end of each readout's bin
    outputs: list[Array]  # (readouts, *shape) for each of the model's outputs


class Stream:
    """A program that runs on and on. It starts from rest and is read as `sampling` says.

    A `live` stream drops bad events where another refuses them, gives NaN where another raises an
    overflow, and counts both in `losses`. After a silence of over `max_gap_us` it starts from rest.
    On Lava the readouts trail the input by the network's latency, until `flush`.
    """

    def __init__(
        self,
        program: Program,
        backend: str = "sim",
        sensor: Size | None = None,
        live: bool = False,
        allow_overflow: bool = False,
        sample_steps: int | None = None,
        max_gap_us: int | None = None,
    ) -> None:
        self.program, self.sensor, self.live = program, sensor, live
        self.sensor_in_use: Size = (1, 1)  # known once an event has come
        self.sampling = program.sampling(sample_steps)
        self.read_every = self.sampling.read_every
        if live:
            self.sampling.check_known()
        if max_gap_us is not None:
            check_count(max_gap_us, "--max-gap-us")
        self.max_gap_us = max_gap_us or (MAX_GAP_US if live else None)
        on_overflow = self._count_overflow if live else None
        self.stepper = Stepper(program, backend, self.sampling.steps, allow_overflow, on_overflow)
        self.on_block: Callable[[Array, float], None] | None = None  # given its frames and seconds
        self.reset()

    def reset(self) -> None:
        """Goes back to rest, and to the start of a recording."""
        self.stepper.restart()
        self.stepper.steps, self.losses = 0, Losses()
        self.last = Readouts(np.empty(0, np.int64), [])
        self._packer = Packer("The events", drop=self.losses.drop if self.live else None)
        self._framer: Framer | None = None
        self._guard: ClockGuard | None = None
        self._now_us: int | None = None  # of the newest event of this sequence

    def warm_up(self) -> None:
        """Loads the kernels and starts Lava now, so that the first events do not wait for them."""
        list(Framer(self.program.binning, 1).push(np.zeros(1, EVENT), (1, 1)))
        self.stepper.warm_up()

    def close(self) -> None:
        self.stepper.close()

    def __repr__(self) -> str:
        kind = "Live stream" if self.live else "Stream"
        counts = f"{count_of(self.tally.events, 'event')}, {count_of(self.steps, 'step')}"
        return f"<{kind}: {counts}. {self.sampling}>"

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    @property
    def steps(self) -> int:
        return self.stepper.steps

    @property
    def overflows(self) -> Overflows:
        return self.stepper.overflows

    @property
    def tally(self) -> Tally:
        return self._framer.tally if self._framer else Tally()

    def step(self, frame: Any) -> Array:
        """Takes one frame of the input's shape. Returns that step's output."""
        if self.stepper.session.latency:
            raise NeurodeployError(
                "This back end answers some steps late. Use feed or push, and then flush."
            )
        output = self._feed(as_numbers(frame, "The frame")[None])[0]
        self.stepper.raise_overflow(output)
        return output

    def feed(self, frames: Any) -> Array:
        """Takes frames (steps, *input_shape). Returns the output at each step that is answered."""
        outputs = self._feed(as_numbers(frames, "The frame"))
        self.stepper.raise_overflow(outputs)
        return outputs

    def push(self, events: Any) -> Array:
        """Takes events in order of time. Returns the readouts that they complete; see `last`."""
        return self._join(self.read(events))

    def flush(self) -> Array:
        """Returns the readouts that are still open, as at the end of a recording."""
        return self._join(self.finish())

    def read(self, events: Any, until_us: int | None = None) -> Iterator[Readouts]:
        """Yields what `push` returns, block by block. No later event is older than `until_us`."""
        framer = self._framer or self._start()
        if len(events := as_events(events, packer=self._packer)):
            self.sensor_in_use = framer.binning.sensor_of(events, self.sensor)
            events = np.asarray(events)
            if self._guard:
                believed = self._guard.push(on_sensor(events, self.sensor_in_use, self.losses))
                yield from self._read_parts(framer, believed)
            else:
                yield from self._read_parts(framer, [(events, False)])
        if until_us is not None:
            yield from self._readouts(framer.until(until_us))

    def finish(self) -> Iterator[Readouts]:
        """Yields what `flush` returns, block by block."""
        if self._framer and self._guard:
            yield from self._read_parts(self._framer, self._guard.flush())
        yield from self._end_sequence()
        if self._framer and self.sampling.steps:  # the next sample begins with the next event
            self._framer.open_us = self._now_us = None
            self._guard = self._guard and ClockGuard(self._framer.bin_us, self.losses)

    def _feed(self, frames: Array) -> Array:
        node, shape = self.stepper.graph.input, self.program.input_shape
        if not frames.ndim or not same_shape(frames.shape[1:], shape):
            raise NeurodeployError(
                f"A frame has shape {frames.shape[1:]}, but the program takes {shape}."
            )
        flat = frames.reshape(len(frames), node.size)
        if len(flat) > 1:  # so that a bad frame leaves the state as it was
            encode(node, flat[None], 0, self.steps)
        return self.stepper.advance(flat)[0]

    def _start(self) -> Framer:
        most = _most_events(self.program.integers) if self.live else None
        self._framer = Framer(self.program.binning, self.stepper.block, most)
        self._guard = ClockGuard(self._framer.bin_us, self.losses) if self.live else None
        return self._framer

    def _count_overflow(self, cause: str) -> None:
        self.losses.add("spoiled_steps", 1, f"{cause} Such readouts are NaN.")

    def _read_parts(self, framer: Framer, parts: Iterable[Arrival]) -> Iterator[Readouts]:
        for events, restarted in self._cut_at_silences(parts, framer.bin_us):
            if restarted:
                yield from self._end_sequence()
                self.stepper.restart()
                framer.open_us = None
            yield from self._readouts(framer.push(events, self.sensor_in_use))

    def _cut_at_silences(self, parts: Iterable[Arrival], bin_us: int) -> Iterator[Arrival]:
        """Yields the same events, with a new sequence after each silence that is too long."""
        for events, restarted in parts:
            if self.max_gap_us:
                longest_us, t = self.sampling.longest_gap_us(bin_us, self.max_gap_us), events["t"]
                before_us = int(t[0]) if restarted or self._now_us is None else self._now_us
                self._now_us, start = max(before_us, int(t.max())), 0
                if self._now_us - before_us > longest_us:
                    gaps_us = np.diff(np.maximum.accumulate(np.append(before_us, t)))
                    for stop in np.flatnonzero(gaps_us > longest_us).tolist():
                        yield events[start:stop], restarted
                        cause = f"A silence of {gaps_us[stop]:,} us is over --max-gap-us"
                        self.losses.add("restarts", 1, f"{cause}: a new sequence begins.")
                        start, restarted = stop, True
                events = events[start:]
            yield events, restarted

    def _end_sequence(self) -> Iterator[Readouts]:
        if (framer := self._framer) and framer.open_us is not None:
            yield from self._readouts(framer.flush())
            missing = -self.stepper.fed % (self.sampling.steps or 1)
            yield from self._readouts(framer.until(framer.open_us + missing * framer.bin_us))
        if len((owed := self.stepper.drain())[0]):
            yield self._select(owed)

    def _readouts(self, blocks: Iterable[Array]) -> Iterator[Readouts]:
        started = time.perf_counter()
        for frames in blocks:
            readouts = self._select(self.stepper.advance(frames))
            if self.on_block:
                self.on_block(frames, time.perf_counter() - started)
            if self._framer and (new := self._framer.burst_events - self.losses.burst_events):
                self.losses.add("burst_events", new, "A pixel had too many events in one bin.")
            yield readouts
            started = time.perf_counter()

    def _select(self, outputs: list[Array]) -> Readouts:
        """Returns those of the steps just answered that are read."""
        stepper, framer, every = self.stepper, self._framer, self.read_every
        first = stepper.answered - len(outputs[0]) + 1  # counted from 1
        if framer is None or framer.open_us is None:
            return Readouts(np.arange(first, stepper.answered + 1), outputs)
        skipped, bin_us = -first % every, framer.bin_us
        outputs = [output[skipped::every] for output in outputs]
        first_us = framer.open_us - (stepper.fed - first - skipped) * bin_us
        end_us = first_us + len(outputs[0]) * every * bin_us
        return Readouts(np.arange(first_us, end_us, every * bin_us), outputs)

    def _join(self, parts: Iterable[Readouts]) -> Array:
        found = list(parts) or [self._select(self.stepper.nothing())]
        self.last = found[0]
        if len(found) > 1:
            times = np.concatenate([part.t_us for part in found])
            self.last = Readouts(times, join([part.outputs for part in found]))
        self.stepper.raise_overflow(self.last.outputs[0])
        return self.last.outputs[0]


def _most_events(graph: Graph) -> int:
    """Returns the most events of a pixel in a bin that the input takes and that wrap no current."""
    node, links = graph.input, (link for each in graph.populations for link in each.inputs)
    weights = (
        np.abs(link.synapses.weight, dtype=np.float32).max(initial=0) * 2.0**link.exponent
        for link in links
        if link.source == node.name
    )
    assert graph.arithmetic
    most = graph.arithmetic.state_max / graph.arithmetic.unit
    bearable = most / max([1.0, *weights]) / (node.scale or 1)
    return max(int(min(node.limit / (node.scale or 1), max(bearable, USUAL_EVENTS))), 1)
