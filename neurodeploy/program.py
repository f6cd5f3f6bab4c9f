"""A compiled network, and the back ends that run it."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from neurodeploy import backends
from neurodeploy.data.batches import Data
from neurodeploy.data.intake import Intake
from neurodeploy.data.opening import open_data
from neurodeploy.data.sampling import Sampling
from neurodeploy.data.settings import Settings
from neurodeploy.data.task_choice import choose_tasks
from neurodeploy.data.tasks import Metric, Task, metric_named
from neurodeploy.errors import NeurodeployError, Overflow, refuse_all, taken_options
from neurodeploy.events.arrays import ReadOptions, Size, as_events, parse_size
from neurodeploy.events.binning import Binning
from neurodeploy.files import PathLike
from neurodeploy.ir import Array, Graph, Shape
from neurodeploy.layers import Layers, Record, layers_of, layers_to_record, record_layers
from neurodeploy.sim.session import on_device, simulate
from neurodeploy.sim.sparse import SparseFrames, is_sparse
from neurodeploy.sim.trace import Overflows, Trace
from neurodeploy.storage import ndp
from neurodeploy.support.history import Provenance, command
from neurodeploy.support.progress import progress
from neurodeploy.support.wording import count_of, first_few
from neurodeploy.target import Target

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
        """Returns the integers behind the outputs; on the float back end, the floats again."""
        return tuple(x if x.itemsize >= 4 else x.astype(np.int32) for x in self._signals)

    @property
    def raw(self) -> Array:
        return self.raws[0]

    def plot(
        self, against: Result | None = None, sample: int = 0, neurons: Sequence[int] | None = None
    ) -> Figure:
        """Draws a raster and some membranes of each recorded layer, maybe over another run's."""
        if not isinstance(against, Result | None):
            raise NeurodeployError("plot takes another Result first. Write plot(sample=...).")
        from neurodeploy.reporting import activity

        return activity.plot([self, against] if against else [self], sample, neurons)


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A model that was compiled for a target. It runs, streams, saves and exports itself."""

    original: Graph  # the user's own model, in floats: the yardstick for parity
    floats: Graph  # what the integers stand for: the original, until fine-tuning moves it
    integers: Graph
    # Integer units for 1 in the model: of a population's weights, and of any other node's signal.
    scales: dict[str, Array]
    target: Target
    weight_bits: int
    settings: Settings
    notes: tuple[str, ...] = ()
    name: str | None = None  # of the source: its file, or its module's class
    calibrated: bool | None = None  # Files of format version 1 do not say.
    checked_steps: int | None = None  # the longest run that was compared with the user's module
    source_notes: tuple[str, ...] = ()  # those of `notes` that are about the source
    tuned_on: Array | None = None  # the fingerprints of the samples that fine-tuning has seen
    multi_spike: tuple[str, ...] = ()  # layers that in the source may fire several times a step
    layout: str | None = None  # what a module's forward was found to take, in words
    history: tuple[Provenance, ...] = ()  # the commands that made it, since version 0.3.0

    def __repr__(self) -> str:
        from neurodeploy.reporting import program_tables

        return program_tables.summary(self)

    def _repr_html_(self) -> str:
        from neurodeploy.reporting import program_tables

        return program_tables.as_html(self)

    @property
    def is_tuned(self) -> bool:
        return self.floats is not self.original

    @property
    def input_shape(self) -> Shape:
        return self.integers.input.shape

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.integers.output_names

    @property
    def layers(self) -> Layers:
        """Returns the integers of each layer of neurons, under the user's name for it."""
        return layers_of(self.integers, self.scales)

    def graph_for(self, backend: str) -> Graph:
        chosen = backends.choose(backend, "run")
        refuse_all(chosen.other_sums(self.integers))
        return self.original if chosen.floats else self.integers

    def sampling(self, sample_steps: int | None = None) -> Sampling:
        """Returns when it starts from rest, and when it is read."""
        return Sampling.of(self.integers, self.settings, sample_steps)

    @property
    def binning(self) -> Binning:
        if self.settings.binning is None:
            raise NeurodeployError(
                "This program has no binning for events. Compile it with --bin (such as 1ms) or "
                "--steps, and --sensor; for a flat input, add --frame WIDTHxHEIGHT."
            )
        return self.settings.binning

    def samples(self, x: Any) -> Array:
        intake = Intake.of(self.integers, self.settings, None)
        if is_sparse(x) and len(x.shape) > 2 and not (self.settings.coding or self.settings.static):
            intake.samples(np.broadcast_to(np.uint8(0), x.shape))  # checks the shape
            return cast(Array, SparseFrames.of(x))
        return intake.samples(x)

    def frames(self, events: Any, sensor: Size | str | None = None) -> Array:
        """Returns all of a recording as the input of one sample, (steps, *input_shape)."""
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
        device: Any = None,
    ) -> Result:
        """Runs x (samples, steps, *input_shape), each sample from rest, by default on all cores."""
        x, graph = self.samples(x), self.graph_for(backend)
        if device is not None and backend not in ("torch", "float"):
            raise NeurodeployError("device= is for the back ends 'torch' and 'float'. Choose one.")
        with on_device(device):
            recorded, result = layers_to_record(graph, record), self.run_batch(x, backend, threads)
            if recorded:
                run = partial(backends.session_of(backend).run, x=x, threads=threads)
                result = replace(result, records=record_layers(graph, self.scales, recorded, run))
        for note in self.overflow_notes(result.overflows):
            log.warning("%s", note)
        if not allow_overflow and (errors := self.overflow_errors(result.overflows)):
            raise Overflow(" ".join(errors), result)
        return result

    def overflow_errors(self, overflows: Overflows) -> list[str]:
        """Returns an error for each overflow that changes a result. Others are harmless."""
        arithmetic = self.target.arithmetic
        width = f"The {arithmetic.state_bits}-bit"
        current = f"{width} current {'saturated' if arithmetic.adds_in_turn else 'wrapped'}"
        found = {
            current + " in {}, so the result is wrong there.": overflows.wraps,
            width + " membrane saturated in {}, which changed the result.": overflows.changes,
        }
        return [
            f"{what.format(_places(counts))} {self._more_room}"
            for what, counts in found.items()
            if counts
        ]

    def overflow_notes(self, overflows: Overflows) -> list[str]:
        """Returns notes on overflows that change no result here, but may on a chip."""
        arithmetic = self.target.arithmetic
        if not (arithmetic.sums_must_fit and overflows.wide_sums):
            return []
        return [
            f"The summed input of {_places(overflows.wide_sums)} left the {arithmetic.sum_bits} "
            f"bits that a neuron of {self.target.name} takes, so a chip may differ there. "
            f"{self._more_room}"
        ]

    @property
    def _more_room(self) -> str:
        if self.calibrated:
            return "Its calibration data was weaker or shorter: compile again with input like this."
        return "Compile with --calibrate on input this strong and long."

    def run_batch(self, x: Array, backend: str = "sim", threads: int | None = None) -> Result:
        """Runs a batch of DATA. The caller reports the overflows."""
        graph = self.graph_for(backend)
        values, trace = backends.session_of(backend).outputs(graph, x, threads)
        pairs = zip(trace.signals, values, strict=True)
        raws = (
            [signal.reshape(each.shape) for signal, each in pairs] if graph.arithmetic else values
        )
        return Result(tuple(values), tuple(raws), trace.overflows, backend=backend)

    def trace(
        self, x: Array, watch: Sequence[str], backend: str = "sim", threads: int | None = None
    ) -> Trace:
        """Returns the signals of the named layers."""
        return backends.session_of(backend).run(self.graph_for(backend), x, watch, threads)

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
        """Writes the program for another tool. Returns what its user needs to know."""
        chosen = backends.choose(format, "export")
        given = taken_options({"step": step, **options}, chosen.options, f"the format {format}")
        refuse_all(chosen.other_sums(self.integers))
        exported = self.made_by(Provenance(command("export", "NET.ndp", format=format, **given)))
        return resolve_name(chosen.export)(exported, path, **given)

    def made_by(self, latest: Provenance) -> Program:
        return replace(self, history=(*self.history, latest))


def data_for(
    program: Program, x: Any, y: Any = None, options: ReadOptions | None = None, split: str = "test"
) -> Data:
    """Opens any DATA as the batches that this program runs. `split` chooses a file's rows."""
    if not isinstance(program, Program):
        raise NeurodeployError(
            f"The program is a {type(program).__name__}. Give what nd.compile or nd.load returns."
        )
    return open_data(x, Intake.of(program.integers, program.settings, options), y, split)


def program_tasks(
    program: Program, data: Data | None, metric: Metric | None, output: int | str | None
) -> list[Task]:
    """Returns a task for each output that the labels describe, with the judged one first."""
    if data is None or data.sample(data.indices[0])[1] is None:
        if metric or output is not None:
            option = "--metric" if metric else "--output"
            raise NeurodeployError(f"{option} needs labels. Give labels, or drop {option}.")
        return []
    name = program.settings.metric or data.metric
    return choose_tasks(
        program.original,
        lambda x: [simulate(each, x) for each in dict.fromkeys([program.original, program.floats])],
        data,
        metric or (metric_named(name) if name else None),
        output,
    )


@progress("Loading")
def load(path: PathLike) -> Program:
    return ndp.read(path, Program)


def _places(counts: dict[str, int]) -> str:
    return first_few(f"'{name}' ({count:,} times)" for name, count in counts.items())
