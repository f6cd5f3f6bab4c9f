"""Running a stream from a source to its readouts, paced and timed."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.live import Losses
from neurodeploy.ir import Array
from neurodeploy.sim.trace import Misfit
from neurodeploy.streaming.stream import Readouts, Stream

_LATENCY_EDGES_S = np.geomspace(1e-7, 1e3, 1001)  # a histogram, so that memory stays flat
BEHIND_S = 1.0  # a stream that lags its source by more says so

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    events: int
    late_events: int
    steps: int
    sample_steps: int  # after which it started from rest; 0 for never
    seconds: float
    events_per_s: float
    real_time_factor: float
    # From a bin's events to its output. Steps that wait together run together, and share the time.
    latency_p50_ms: float | None
    latency_p99_ms: float | None
    wraps: dict[str, int]
    saturations: dict[str, int]
    behind_s: float  # the most that it lagged a live or paced source
    losses: Losses | None  # of a live source, or of a file with a limit on its silences


class Runner:
    def __init__(self, stream: Stream, paced: bool = False) -> None:
        self.stream, self.paced = stream, paced
        self.bin_us = stream.program.binning.bin_us or 1
        self.latencies = np.zeros(len(_LATENCY_EDGES_S) + 1, np.int64)
        self.started: float | None = None
        self.lag_s = self.behind_s = 0.0  # now, and at most
        self.on_frames: Callable[[Array], None] | None = None
        stream.warm_up()
        stream.on_block = self._note

    def run(self, chunks: Iterator[Array]) -> Iterator[Readouts]:
        """Yields the readouts. If the source fails, the steps of its good part come first.

        An overflow that changes a file's result is left for the caller to raise.
        """
        stream, free_at = self.stream, time.perf_counter()
        parts = self._pace(chunks) if self.paced else ((chunk, None) for chunk in chunks)
        try:
            for events, until_us in parts:
                came_at, steps = time.perf_counter(), stream.steps
                self.started = self.started or came_at
                yield from stream.read(events, until_us)
                waited_s, free_at = came_at - free_at, time.perf_counter()
                if stream.live or self.paced:
                    self._note_lag(free_at - came_at, waited_s, stream.steps - steps)
        except Misfit:  # the network has refused a step, so none can follow
            raise
        except NeurodeployError:
            with suppress(NeurodeployError):  # the failure may be the stream's own
                yield from stream.finish()
            raise
        yield from stream.finish()

    def summary(self) -> Summary:
        stream, now = self.stream, time.perf_counter()
        seconds = max(now - (self.started or now), 1e-9)
        return Summary(
            events=stream.tally.events,
            late_events=stream.tally.late,
            steps=stream.steps,
            sample_steps=stream.sampling.steps,
            seconds=seconds,
            events_per_s=stream.tally.events / seconds,
            real_time_factor=stream.steps * self.bin_us / 1e6 / seconds,
            latency_p50_ms=self._latency_ms(0.5),
            latency_p99_ms=self._latency_ms(0.99),
            wraps=stream.overflows.wraps,
            saturations=stream.overflows.saturations,
            behind_s=self.behind_s,
            losses=stream.losses if stream.max_gap_us else None,
        )

    def _note_lag(self, busy_s: float, waited_s: float, steps: int) -> None:
        """Adds the work to the lag, and takes off the sensor's time and the wait for events."""
        self.lag_s = max(self.lag_s + busy_s - max(steps * self.bin_us / 1e6, waited_s), 0)
        if self.behind_s <= BEHIND_S < self.lag_s:
            log.warning(
                "The stream has fallen %.1f s behind its source. Use longer bins, a smaller "
                "network or a faster back end.",
                self.lag_s,
            )
        self.behind_s = max(self.behind_s, self.lag_s)

    def _latency_ms(self, share: float) -> float | None:
        rank = np.searchsorted(np.cumsum(self.latencies), share * self.latencies.sum())
        return 1e3 * float(_LATENCY_EDGES_S.take(rank, mode="clip")) if self.stream.steps else None

    def _note(self, frames: Array, seconds: float) -> None:
        self.latencies[_LATENCY_EDGES_S.searchsorted(seconds / len(frames))] += len(frames)
        if self.on_frames:
            self.on_frames(frames)

    def _pace(self, chunks: Iterator[Array]) -> Iterator[tuple[Array, int | None]]:
        """Yields each bin when the wall clock reaches its end."""
        end_us, origin_s = None, 0.0
        for chunk in filter(len, chunks):
            clock = np.maximum.accumulate(chunk["t"])
            if end_us is None:
                end_us = (int(clock[0]) // self.bin_us + 1) * self.bin_us
                self.started = time.perf_counter()
                origin_s = self.started - (end_us - self.bin_us) / 1e6
            start = 0
            while (stop := int(clock.searchsorted(end_us))) < len(chunk):
                time.sleep(max(origin_s + end_us / 1e6 - time.perf_counter(), 0))
                yield chunk[start:stop], end_us
                start, end_us = stop, end_us + self.bin_us
            yield chunk[start:], None
