"""A folder that runs a program with only lava-nc and NumPy: the back end's own code, and data."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError, check_choice, refuse_all
from neurodeploy.files import PathLike, digest_of, filling, writing
from neurodeploy.ir import Conv, Graph, Max, Sum
from neurodeploy.neurons import arithmetic
from neurodeploy.program import Program
from neurodeploy.sim.engine import Engine
from neurodeploy.sim.trace import encode
from neurodeploy.targets.lava import netlist, reading
from neurodeploy.targets.lava.session import WORKER
from neurodeploy.targets.loihi import chip
from neurodeploy.targets.loihi.cores import count_cores
from neurodeploy.targets.loihi.images import synapse_count
from neurodeploy.targets.loihi.lowering import Netlist, lower
from neurodeploy.targets.loihi.widths import is_stock

CODE = (
    *(WORKER / name for name in ("custom.py", "host.py", "network.py", "run.py", "walk.py")),
    Path(chip.__file__),
    Path(arithmetic.__file__),
)
ARRAYS = {"network.npz": {"netlist"}, "test_vector.npz": {"x", "samples", "outputs", "raw0"}}
# The digests of the CODE of release 0.2.0, whose folders have no ledger.
FIRST_CODE = (
    "5f807e283955d0a6",
    "b5bcecd1e64aa3d0",
    "0958ad6ffe83e3c0",
    "10838b887dac5603",
    "a65443433915abf3",
    "96855db43d095382",
)
MAX_SPARSE = 120_000_000  # synapses: all that a chip holds, by Intel's technology brief
VECTOR_STEPS = 512  # at most, in a sample of the test vector
STREAM_STEPS = 48


def verdict(program: Program, **options: Any) -> chip.Standing:
    return _verdict(program, _lowered(program, [], **options))


def write_folder(program: Program, path: PathLike, **options: Any) -> list[str]:
    graph = program.integers
    layers = [
        node.name
        for node in graph.nodes
        if isinstance(node, Sum | Max) or getattr(node, "threshold", None) is not None
        if all(node.name != output.source for output in graph.outputs)
    ]
    lowered = _lowered(program, layers, **options)
    other = _placed(program, layers, int(not lowered.steps), options.get("convolutions", "conv"))
    watch = [signal.name for signal in lowered.signals]
    vector = _test_vector(graph, watch, lowered.steps)
    names = [*ARRAYS, *(file.name for file in CODE)]
    # All files are complete before any replaces an earlier export's.
    with filling(path, names, _is_exported) as folder, ExitStack() as stack:

        def partial(name: str) -> Path:
            return stack.enter_context(writing(folder / name))

        netlist.save(
            partial("network.npz"),
            [lowered, other],
            len(graph.outputs),
            history=[*map(str, program.history)],
            stock=is_stock(graph),
            read_once=[reading.is_read_once(output) for output in graph.outputs],
            factors=[reading.factor(output, lowered.steps) for output in graph.outputs],
        )
        np.savez_compressed(partial("test_vector.npz"), **vector)
        for file in CODE:
            shutil.copyfile(file, partial(file.name))
    latencies = [signal.latency for signal in lowered.signals]
    return [
        f"Check it with: python {folder / 'run.py'} (Python 3.10, lava-nc 0.10.0, NumPy 1.26).",
        *reading.notes(graph, lowered, latencies, 'Network().facts["factors"]'),
        *_verdict(program, lowered).lines(),
    ]


def _is_exported(path: Path) -> bool:
    if path.name not in ARRAYS:
        return digest_of(path) in (*FIRST_CODE, *map(digest_of, CODE))
    with np.load(path) as file:
        return ARRAYS[path.name] <= set(file.files)


def _lowered(
    program: Program, layers: list[str], convolutions: str = "conv", sample_steps: int | None = None
) -> Netlist:
    graph = program.integers
    check_choice(convolutions, "--convolutions", ("conv", "sparse"))
    refuse_all(netlist.obstacles(graph))
    count = sum(
        synapse_count(each.synapses)
        for _, each in graph.projections()
        if isinstance(each.synapses, Conv)
    )
    if convolutions == "sparse" and count > MAX_SPARSE:
        raise NeurodeployError(
            f"As Sparse, the convolutions have {count:,} synapses, and a chip holds "
            f"{MAX_SPARSE:,}. Drop --convolutions sparse."
        )
    return _placed(program, layers, reading.sample_steps(program, sample_steps), convolutions)


def _placed(program: Program, layers: list[str], steps: int, convolutions: str) -> Netlist:
    """Returns a netlist with its cores counted. Its signals are the outputs, and then `layers`."""
    outputs = [output.source for output in program.integers.outputs]
    lowered = lower(program.integers, outputs + layers, steps, convolutions)
    count_cores(lowered.parts, program.weight_bits)
    for signal in lowered.signals[: len(outputs)]:
        lowered.parts[signal.part].read += (signal.variable or "spikes",)
    return lowered


def _verdict(program: Program, lowered: Netlist) -> chip.Standing:
    return chip.walk(lowered.parts, lowered.input_range, is_stock(program.integers))


def _test_vector(graph: Graph, watch: list[str], steps: int) -> dict[str, Any]:
    """Returns two samples, to test the restart between them, or one stream.

    Of several densities, it takes the lowest that stirs the layers best, and overflows nowhere.
    """
    engine, rng, node = Engine(graph), np.random.default_rng(0), graph.input
    shape = (2, min(steps, VECTOR_STEPS)) if steps else (1, STREAM_STEPS)
    unit = node.limit // 16 / node.scale if node.scale else 1
    idle = engine.run(np.zeros((1, shape[1], node.size), np.uint8), watch, narrow=True).signals
    best: tuple[Any, ...] = ()
    for density, level in (0.002, 1), (0.02, 1), (0.2, 1), (0.5, 4), (0.5, 15):
        active = rng.random((*shape, node.size), np.float32) < density
        x = active * np.float32(level * unit if node.scale else min(level, node.limit))
        trace = engine.run(x, watch, narrow=True)
        moved = [signal != rest for signal, rest in zip(trace.signals, idle, strict=True)]
        stirred = sum(min(each.sum() / max(each.size / 50, 8), 1) for each in moved)
        overflows = trace.overflows
        merit = not (overflows.wraps or overflows.changes or overflows.wide_sums), stirred
        best = best if best and best[0] >= merit else (merit, x, trace.signals)
        if merit == (True, len(watch)):
            break
    _, x, signals = best
    raws = {f"raw{index}": each for index, each in enumerate(signals)}
    return {"x": encode(node, x), "samples": bool(steps), "outputs": len(graph.outputs), **raws}
