"""The export's self-test: a small input, and the integers that the simulator gives for it."""

import numpy as np

from neurodeploy.events.arrays import EVENT
from neurodeploy.sim.engine import Engine
from neurodeploy.targets.c.events import CEvents
from neurodeploy.targets.c.source import CSource
from neurodeploy.targets.c.text import RUNTIME, Constant
from neurodeploy.targets.inputs import lively_input
from neurodeploy.targets.sources import filled

LONGEST_PERIOD = 1000  # for which raw events are tested too


def selftest(source: CSource) -> str:
    graph, engine = source.graph, Engine(source.graph)
    x, signals, density = lively_input(graph, engine)
    flat = x.reshape(-1, x.shape[2])
    sizes = [signal.shape[2] for signal in signals]
    parts: list[object] = [
        f"#define STEPS {x.shape[1]}\n#define LARGEST_OUTPUT {max(sizes)}",
        Constant("uint32_t", "sizes", np.array(sizes)),
        Constant("input", "inputs", np.column_stack([*np.nonzero(flat), flat[flat != 0]])),
        Constant("int32_t", "expected", np.concatenate(signals, axis=2).ravel()),
    ]
    if source.events and source.sampling.steps <= LONGEST_PERIOD:
        parts += _recording(engine, source.events, x.shape[1], density)
    return filled(RUNTIME / "selftest.c", source.name, vector="\n\n".join(map(str, parts)))


def _recording(engine: Engine, device: CEvents, steps: int, density: float) -> list[object]:
    graph, binning, rng = engine.graph, device.binning, np.random.default_rng(0)
    sensor, bin_us = binning.sensor or (binning.frame[2], binning.frame[1]), binning.bin_us or 1
    events = np.zeros(max(2 * steps, int(steps * density * graph.input.size / 2)), EVENT)
    events["t"] = np.linspace(0, min(steps * bin_us, 2**31) - 1, len(events))
    for key, top in zip("xyp", (*sensor, 2), strict=True):
        events[key] = rng.integers(top, size=len(events))
    events = events[[*range(len(events)), -1]]  # a last event long after the others is not believed
    steps, period = binning.steps_of(events), device.sampling.steps
    whole = steps + -steps % (period or 1)
    frames, _ = binning.frames(events, whole, sensor)
    if frames.max() * (graph.input.scale or 1) > graph.input.limit:
        return []
    samples = frames.reshape(-1, period or whole, graph.input.size)
    (raw,) = engine.run(samples, [graph.outputs[0].source]).signals
    read = slice(device.read_every - 1, whole, device.read_every)
    return [
        f"#define SENSOR {sensor[0]}, {sensor[1]}",
        Constant("event", "events", np.column_stack([events[key] for key in "txyp"])),
        Constant("int64_t", "readout_us", np.arange(1, whole + 1)[read] * bin_us),
        Constant("int32_t", "readouts", raw.reshape(whole, -1)[read].ravel()),
    ]
