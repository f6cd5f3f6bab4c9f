"""A compiled network, and the back ends that run it."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

from neurodeploy.data.settings import as_samples
from neurodeploy.errors import NeurodeployError, check_count
from neurodeploy.events.arrays import Size, as_events, parse_size
from neurodeploy.events.binning import Binning
from neurodeploy.files import PathLike
from neurodeploy.ir import Array, Shape, State
from neurodeploy.sim import reference
from neurodeploy.sim.engine import Engine
from neurodeploy.sim.trace import Overflows, Trace
from neurodeploy.storage import ndp

if TYPE_CHECKING:
    from neurodeploy.streaming.stream import Stream

BACKENDS = ("sim", "reference", "lava", "onnx", "netx", "float")
FORMATS = ("nir", "lava", "netx", "onnx")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """Arrays of shape (samples, steps, ...), one for each tensor that the model returns."""

    outputs: tuple[Array, ...]  # in the model's units
    raws: tuple[Array, ...]  # the integers behind them; on the float back end, the floats again
    overflows: Overflows

    @property
    def output(self) -> Array:
        return self.outputs[0]

    @property
    def raw(self) -> Array:
        return self.raws[0]


@dataclass(frozen=True, eq=False, repr=False)
class Program(ndp.Contents):
    def __repr__(self) -> str:
        layers = len(self.graph.populations)
        return f"<Program: {layers} layers for {self.target.name}, input {self.input_shape}>"

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # no engines

    @property
    def input_shape(self) -> Shape:
        return self.graph.input.shape

    @property
    def answers_last(self) -> bool:
        """Whether the model's answer is its output's last step, as an accumulator's is."""
        return self.graph.outputs[0].answer != "each"

    @property
    def binning(self) -> Binning:
        if self.settings.binning is None:
            raise NeurodeployError(
                "This program has no binning for events. Compile it with --bin (such as 1ms) or "
                "--steps, and --sensor; for a flat input, add --frame WIDTHxHEIGHT."
            )
        return self.settings.binning

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.graph)

    @cached_property
    def float_engine(self) -> Engine:
        return Engine(self.network)

    @cached_property
    def _onnx(self) -> dict[Any, Any]:
        return {}

    def samples(self, x: Any) -> Array:
        return as_samples(x, self.input_shape, self.settings)

    def frames(self, events: Any, sensor: Size | str | None = None) -> Array:
        """A recording as the input of one sample, (steps, *input_shape), with no event left out."""
        steps = None if self.binning.bin_us else self.settings.steps
        frames, _ = self.binning.frames(as_events(events), steps, parse_size(sensor, "sensor"))
        return frames.reshape(-1, *self.input_shape)

    def run(self, x: Any, backend: str = "sim", threads: int | None = None) -> Result:
        """Run x (samples, steps, *input_shape), each sample from rest. By default on all cores."""
        result = self.run_quietly(x, backend, threads)
        for warning in self.warnings(result.overflows):
            log.warning("%s", warning)
        return result

    def warnings(self, overflows: Overflows) -> list[str]:
        """About the overflows that change a result. A membrane that nothing reads may saturate."""
        found = [describe_wraps(overflows)] if overflows.wraps else []
        read = {node.source for node in self.graph.nodes if isinstance(node, State)}
        if full := sorted(read & overflows.saturations.keys()):
            found.append(
                f"The 24-bit membrane of {', '.join(map(repr, full))} saturated, so its readout is "
                "too small there. Compile with --calibrate on input this strong and long."
            )
        return found

    def run_quietly(self, x: Any, backend: str = "sim", threads: int | None = None) -> Result:
        """For callers that report the overflows themselves."""
        outputs = (self.network if backend == "float" else self.graph).outputs
        trace = self.trace(x, [output.source for output in outputs], backend, threads)
        pairs = list(zip(outputs, trace.signals, strict=True))
        values = tuple(output.in_model_units(signal) for output, signal in pairs)
        raws = tuple(signal.reshape(*signal.shape[:2], *output.shape) for output, signal in pairs)
        return Result(values, values if backend == "float" else raws, trace.overflows)

    def trace(
        self, x: Any, watch: Sequence[str], backend: str = "sim", threads: int | None = None
    ) -> Trace:
        """The signals of the named layers."""
        x, threads = self.samples(x), thread_count(threads)
        if backend in ("sim", "float"):
            return (self.engine if backend == "sim" else self.float_engine).run(x, watch, threads)
        if backend == "reference":
            return reference.run(self.graph, x, watch)
        if backend not in BACKENDS:
            raise NeurodeployError(
                f"There is no back end '{backend}'. Choose {', '.join(BACKENDS)}."
            )
        # The others count no overflows. This also refuses bad input before they start.
        overflows = self.engine.run(x, [], threads).overflows
        if backend == "onnx":
            from neurodeploy.targets.onnx.export import OnnxRunner

            if (key := (*watch, threads)) not in self._onnx:
                self._onnx[key] = OnnxRunner(self.graph, watch, threads)
            return Trace(self._onnx[key].run(x), overflows)
        from neurodeploy.targets.sessions import open_session

        return Trace(open_session(backend, self.graph, watch, x.shape[1]).run(x), overflows)

    def stream(self, backend: str = "sim", sensor: Size | str | None = None) -> Stream:
        from neurodeploy.streaming.stream import Stream

        return Stream(self, backend, parse_size(sensor, "sensor"))

    def save(self, path: PathLike) -> None:
        ndp.write(self, path)

    def export(self, format: str, path: PathLike, step: bool = False) -> list[str]:
        """Write the program for another tool. Returns what its user needs to know."""
        if format not in FORMATS or (step and format != "onnx"):
            raise NeurodeployError(
                f"Choose --format {', '.join(FORMATS)}, not '{format}'; --step is for onnx."
            )
        if format == "nir":
            from neurodeploy.frontend.nir.exporter import write_nir

            return write_nir(self.tuned or self.network, path)
        if format == "onnx":
            from neurodeploy.targets.onnx.export import write_onnx

            return write_onnx(self.graph, path, step)
        period = self.settings.steps if self.answers_last else None
        if format == "lava":
            from neurodeploy.targets.lava.export import write_folder

            return write_folder(self.graph, path, period)
        from neurodeploy.targets.netx.export import write_netx

        return write_netx(self.graph, path, self.settings.steps)


def load(path: PathLike) -> Program:
    return Program(**vars(ndp.read(path)))


def thread_count(threads: int | None) -> int:
    if threads is not None:
        check_count(threads, "--threads", 1024)
        return int(threads)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_wraps(overflows: Overflows) -> str:
    places = ", ".join(f"'{name}' ({count:,} times)" for name, count in overflows.wraps.items())
    return (
        f"The 24-bit current wrapped in {places}, so the result is wrong there. Compile with "
        "--calibrate on input this strong."
    )
