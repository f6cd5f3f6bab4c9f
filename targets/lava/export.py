"""A folder that runs a Program with only lava-nc and NumPy: the back end's own code, and data."""

import shutil

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, as_path, make_folder, writing
from neurodeploy.ir import Graph
from neurodeploy.sim.engine import Engine
from neurodeploy.sim.trace import encode
from neurodeploy.targets.compiled import Compiled
from neurodeploy.targets.lava import netlist
from neurodeploy.targets.lava.session import WORKER, save_netlist

CODE = ("custom.py", "network.py", "run.py")


def write_folder(compiled: Compiled, path: PathLike) -> list[str]:
    graph, period = compiled.graph, compiled.period
    watch = [output.source for output in graph.outputs]
    lowered = netlist.lower(graph, watch)
    lowered.period = period
    for port, output in zip(lowered.outputs, graph.outputs, strict=True):
        port |= {"shape": output.shape, "scale": output.scale}
    folder = as_path(path)
    if not (folder / "network.npz").exists() and any((folder / name).exists() for name in CODE):
        raise NeurodeployError(f"{path} has its own {' or '.join(CODE)}. Choose another folder.")
    make_folder(folder)
    with writing(folder / "network.npz") as weights, writing(folder / "test_vector.npz") as vector:
        save_netlist(lowered, weights)
        np.savez_compressed(vector, **_test_vector(graph, watch, min(period or 16, 100)))
    for name in CODE:
        with writing(folder / name) as partial:
            shutil.copyfile(WORKER / name, partial)
    latency = lowered.outputs[0]["latency"]
    notes = [
        f"Check it with: python {folder / 'run.py'} (Python 3.10, lava-nc 0.10.0, NumPy 1.26).",
        f"The output is {latency} steps late; multiply it by {graph.outputs[0].scale:.9g} for the "
        "model's units.",
    ]
    return notes + [f"Feed it round(x * {graph.input.scale or 1:g})."] * bool(graph.input.scale)


def _test_vector(graph: Graph, watch: list[str], steps: int) -> dict:
    """Two samples, to test the reset between them; as dense as it takes to vary the output."""
    engine, rng, node = Engine(graph), np.random.default_rng(0), graph.input
    unit = node.limit // 16 / node.scale if node.scale else 1
    for density, level in (0.02, 1), (0.2, 1), (0.5, 4), (0.5, 15):
        x = (rng.random((2, steps, node.size)) < density) * (
            level * unit if node.scale else min(level, node.limit)
        )
        signals = engine.run(x, watch).signals
        if (signals[0][0] != signals[0][1]).any():
            break
    return {"x": encode(node, x), **{f"raw{index}": each for index, each in enumerate(signals)}}
