"""A compiled network, and the back ends that run it."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from neurodeploy.data.batches import Data
from neurodeploy.data.intake import Intake
from neurodeploy.data.opening import open_data
from neurodeploy.data.task_choice import choose_tasks
from neurodeploy.data.tasks import Metric, Task, metric_named
from neurodeploy.errors import NeurodeployError, Overflow, check_count, taken_options
from neurodeploy.events.arrays import ReadOptions, Size, as_events, parse_size
from neurodeploy.events.binning import Binning
from neurodeploy.files import PathLike
from neurodeploy.ir import Array, Graph
from neurodeploy.layers import Layers, Record, layers_to_record, neurons_of, record_layers
from neurodeploy.sim.sparse import SparseFrames, is_sparse
from neurodeploy.sim.trace import Overflows, Trace
from neurodeploy.storage import ndp
from neurodeploy.support.progress import progress
from neurodeploy.support.wording import count_of, first_few
from neurodeploy.targets import backends
from neurodeploy.targets.compiled import Compiled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from neurodeploy.streaming.stream import Stream

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Result:
    """Arrays of shape (samples, steps, ...), one for each tensor that the model returns."""

    outputs: tuple[Array, ...]  # in the model's units
    _signals: tuple[Array, ...]  # as narrow as the back end gave them
    overflows: Overflows
    records: dict[str, Record] = field(default_factory=dict)  # of the layers in `record`
    backend: str = "sim"

    def __repr__(self) -> str:
        shapes = ", ".join(str(each.shape) for each in self.outputs)
        recorded = f"; records of {list(self.records)}" if self.records else ""
        read = " of ".join(map(count_of, self.output.shape, ("sample", "step")))
        return f"<Result of the back end '{self.backend}' for {read}: outputs {shapes}{recorded}>"

    @property
    def output(self) -> Array:
        return self.outputs[0]

    @cached_property
    def raws(self) -> tuple[Array, ...]:
        """The integers behind the outputs; on the float back end, the floats again."""
        return tuple(x if x.itemsize >= 4 else x.astype(np.int32) for x in self._signals)

    @property
    def raw(self) -> Array:
        return self.raws[0]

    def plot(
        self, against: Result | None = None, sample: int = 0, neurons: Sequence[int] | None = None
    ) -> Figure:
        """A raster and some membranes for each recorded layer, maybe over those of another run."""
        if not isinstance(against, Result | None):
            raise NeurodeployError("plot takes another Result first. Write plot(sample=...).")
        from neurodeploy.reporting import activity

        return activity.plot([self, against] if against else [self], sample, neurons)


@dataclass(frozen=True, eq=False, repr=False)
class Program(Compiled):
    def __repr__(self) -> str:
        from neurodeploy.reporting import program_tables

        return program_tables.summary(self)

    def _repr_html_(self) -> str:
        from neurodeploy.reporting import program_tables

        return program_tables.as_html(self)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # no engines

    @property
    def layers(self) -> Layers:
        """The integers of each layer of neurons, under the user's name for it."""
        return neurons_of(self)

    @property
    def binning(self) -> Binning:
        if self.settings.binning is None:
            raise NeurodeployError(
                "This program has no binning for events. Compile it with --bin (such as 1ms) or "
                "--steps, and --sensor; for a flat input, add --frame WIDTHxHEIGHT."
            )
        return self.settings.binning

    @cached_property
    def _runners(self) -> dict[str, Any]:
        return {}

    def runner(self, backend: str = "sim") -> Any:
        """Kept, since packing the weights takes longer than a short run."""
        if backend not in self._runners:
            chosen = backends.choose(backend, "run")
            graph = self.network if chosen.floats else self.graph
            self._runners[backend] = resolve_name(chosen.runner)(graph)
        return self._runners[backend]

    def samples(self, x: Any) -> Array:
        intake = Intake.of(self.graph, self.settings, None)
        if is_sparse(x) and len(x.shape) > 2 and not (self.settings.coding or self.settings.static):
            intake.samples(np.broadcast_to(np.uint8(0), x.shape))  # checks the shape
            return cast(Array, SparseFrames.of(x))
        return intake.samples(x)

    def frames(self, events: Any, sensor: Size | str | None = None) -> Array:
        """A recording as the input of one sample, (steps, *input_shape), with no event left out."""
        steps = None if self.binning.bin_us else self.settings.steps
        frames, _ = self.binning.frames(as_events(events), steps, parse_size(sensor, "sensor"))
        return frames.reshape(-1, *self.input_shape)

    @progress("Running")
    def run(
        self,
        x: Any,
        backend: str = "sim",
        threads: int | None = None,
        *,
        record: Iterable[str] | bool = (),
        allow_overflow: bool = False,
    ) -> Result:
        """Run x (samples, steps, *input_shape), each sample from rest. By default on all cores."""
        x, floats = self.samples(x), backends.choose(backend, "run").floats
        recorded = layers_to_record(self, record, floats)

        def probed(graph: Graph, watch: list[str]) -> list[Array]:
            return (
                replace(self, network=graph, graph=graph).trace(x, watch, backend, threads).signals
            )

        result = self.run_batch(x, backend, threads)
        if recorded:
            result = replace(result, records=record_layers(self, recorded, floats, probed))
        for note in self.overflow_notes(result.overflows):
            log.warning("%s", note)
        if not allow_overflow and (errors := self.overflow_errors(result.overflows)):
            raise Overflow(" ".join(errors), result)
        return result

    def overflow_errors(self, overflows: Overflows) -> list[str]:
        """About the overflows that change a result. Saturation that changes nothing is harmless."""
        found = {
            "The 24-bit current wrapped in {}, so the result is wrong there.": overflows.wraps,
            "The 24-bit membrane saturated in {}, which changed the result.": overflows.changes,
        }
        return [
            f"{what.format(_places(counts))} {self._more_room}"
            for what, counts in found.items()
            if counts
        ]

    def overflow_notes(self, overflows: Overflows) -> list[str]:
        """About what changes no result here, but may on a chip."""
        if self.target.programmable_neurons or not overflows.wide_sums:
            return []
        return [
            f"The summed input of {_places(overflows.wide_sums)} left the 16 bits that Loihi 2's "
            f"stock neuron takes, so a chip may differ there. {self._more_room}"
        ]

    @property
    def _more_room(self) -> str:
        if self.calibrated:
            return "Its calibration data was weaker or shorter: compile again with input like this."
        return "Compile with --calibrate on input this strong and long."

    def run_batch(self, x: Array, backend: str = "sim", threads: int | None = None) -> Result:
        """For a batch of DATA. The caller reports the overflows."""
        chosen = backends.choose(backend, "run")
        outputs = (self.network if chosen.floats else self.graph).outputs
        watch = [output.source for output in outputs]
        values = tuple(np.empty((*x.shape[:2], *each.shape), np.float32) for each in outputs)

        def convert(part: slice, signals: list[Array]) -> None:
            for output, signal, into in zip(outputs, signals, values, strict=True):
                into[part] = output.in_model_units(signal)

        if chosen.is_engine:  # which converts each part while it is still in the cache
            engine = self.runner(backend)
            trace = engine.run(x, watch, thread_count(threads), narrow=True, then=convert)
        else:
            trace = self.trace(x, watch, backend, threads)
            convert(slice(None), trace.signals)
        pairs = zip(trace.signals, values, strict=True)
        raws = tuple(signal.reshape(each.shape) for signal, each in pairs)
        return Result(values, values if chosen.floats else raws, trace.overflows, backend=backend)

    def trace(
        self, x: Array, watch: Sequence[str], backend: str = "sim", threads: int | None = None
    ) -> Trace:
        """The signals of the named layers."""
        x, threads = x.reshape(*x.shape[:2], -1), thread_count(threads)
        chosen = backends.choose(backend, "run")
        if chosen.counts_overflows:
            return self.runner(backend).run(x, watch, threads)
        overflows = self.runner().run(x, [], threads).overflows  # and bad input is refused early
        if chosen.session:
            return Trace(
                resolve_name(chosen.session)(self.graph, watch, x.shape[1]).run(x), overflows
            )
        return Trace(self.runner(backend).run(x, watch, threads).signals, overflows)

    def stream(
        self,
        backend: str = "sim",
        sensor: Size | str | None = None,
        *,
        live: bool = False,
        allow_overflow: bool = False,
        sample_steps: int | None = None,
        max_gap_us: int | None = None,
    ) -> Stream:
        """Returns the program as one that runs on and on. See docs/events.md."""
        from neurodeploy.streaming.stream import Stream

        size = parse_size(sensor, "sensor")
        return Stream(self, backend, size, live, allow_overflow, sample_steps, max_gap_us)

    def save(self, path: PathLike) -> None:
        steps, _ = self.settings.time_first or (0, 0)  # one model gives one file, at any batch size
        ndp.write(replace(self, settings=replace(self.settings, time_first=(steps, 0))), path)

    @progress("Exporting")
    def export(self, format: str, path: PathLike, step: bool = False, **options: Any) -> list[str]:
        """Write the program for another tool. Returns what its user needs to know."""
        chosen = backends.choose(format, "export")
        given = taken_options({"step": step, **options}, chosen.options, f"the format {format}")
        return resolve_name(chosen.export)(self, path, **given)


def data_for(
    program: Program, x: Any, y: Any = None, options: ReadOptions | None = None, split: str = "test"
) -> Data:
    """Any DATA, as the batches that this program runs. `split` chooses rows of a labels file."""
    if not isinstance(program, Program):
        raise NeurodeployError(
            f"The program is a {type(program).__name__}. Give what nd.compile or nd.load returns."
        )
    return open_data(x, Intake.of(program.graph, program.settings, options), y, split)


def program_tasks(
    program: Program, data: Data | None, metric: Metric | None, output: int | str | None
) -> list[Task]:
    """Returns a task for each output that the labels describe, with the judged one first."""
    if data is None or data.sample(data.indices[0])[1] is None:
        if metric or output is not None:
            option = "--metric" if metric else "--output"
            raise NeurodeployError(f"{option} needs labels. Give labels, or drop {option}.")
        return []
    floats = [program, *([replace(program, network=program.tuned)] if program.tuned else [])]
    name = program.settings.metric or data.metric
    return choose_tasks(
        program.network,
        lambda x: [each.run_batch(x, "float").outputs for each in floats],
        data,
        metric or (metric_named(name) if name else None),
        output,
    )


@progress("Loading")
def load(path: PathLike) -> Program:
    return Program(**vars(ndp.read(path)))


def thread_count(threads: int | None) -> int:
    if threads is not None:
        check_count(threads, "--threads", 1024)
        return int(threads)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _places(counts: dict[str, int]) -> str:
    return first_few(f"'{name}' ({count:,} times)" for name, count in counts.items())
