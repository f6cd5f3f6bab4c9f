"""The core gives the simulator's integers, under Verilator and under Icarus."""

import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from random_graphs import random_program, watched

from neurodeploy.ir import (
    Conv,
    Dense,
    Graph,
    Input,
    Max,
    Output,
    Population,
    Projection,
    Sparse,
    Sum,
    Window,
)
from neurodeploy.neurons.lif import Lif, Reset
from neurodeploy.sim import reference
from neurodeploy.sim.trace import encode
from neurodeploy.targets.loihi.widths import LOIHI
from neurodeploy.targets.verilog.bench import RESET, beats, build
from neurodeploy.targets.verilog.plan import Floorplan
from neurodeploy.targets.verilog.source import design

pytestmark = pytest.mark.usefixtures("verilator")
SEEDS, QUICK = range(int(os.environ.get("GRAPHS", 24))), [1, 20]


def written(graph, folder, lanes, loaded=False):
    for name, text in design(Floorplan(graph), lanes, loaded).items():
        (folder / name).write_text(text)
    lint = ["verilator", "--lint-only", "-Wall", "--language", "1364-2005", "network.v"]
    done = subprocess.run(lint, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def in_verilator(folder):
    """Every register and memory starts with random bits."""
    program = build(
        folder, "network_bench", ["--x-initial", "unique", "network.v", "network_bench.v"]
    )
    return [program, "+verilator+rand+reset+2"]


def in_icarus(folder):
    """They start unknown, and an unknown bit spreads to all that depends on it."""
    if not shutil.which("iverilog"):
        pytest.skip("Icarus is not installed")
    subprocess.run(["iverilog", "-g2005", "network.v", "network_bench.v"], cwd=folder, check=True)
    return ["vvp", "-n", "a.out"]


def answers(command, folder, lines):
    (folder / "in").write_text(f"#\n{lines}")
    words = [*command, "+beats=in", "+steps=out", "+stall"]
    subprocess.run(words, cwd=folder, check=True, timeout=300, capture_output=True)
    return (folder / "out").read_text().splitlines()


def assert_alike(graph, x, folder, lanes, loaded=False, simulator=in_verilator):
    """The beats of a step are shuffled, and a reset also comes in the middle of a step."""
    written(graph, folder, lanes, loaded)
    rng, lines = np.random.default_rng(0), ""
    for sample in encode(graph.input, x).astype(int):
        lines += f"{RESET}0 0 1\n{RESET}"
        for frame in sample:
            *most, last = beats(frame).splitlines(keepends=True)
            lines += "".join(rng.permutation(most)) + last
    found = np.loadtxt(answers(simulator(folder), folder, lines), np.int64, ndmin=2)
    trace = reference.run(graph, x, watched(graph))
    np.testing.assert_array_equal(found, np.concatenate(trace.signals, 2).reshape(found.shape))
    return trace


def case(seed):
    """Two in three graphs show only some of their signals, which changes how they are laid out."""
    graph, x = random_program(seed, modern=seed % 2 == 1)
    if seed % 3:
        some = np.random.default_rng(seed).choice(graph.outputs, 2)
        graph = replace(graph, outputs=(*some, graph.outputs[-1]))
    return graph, x[:2, :10] / (graph.input.scale or 1)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(s, marks=[pytest.mark.slow] if s in QUICK else [pytest.mark.hardware])
        for s in SEEDS
    ],
)
def test_random_graphs(seed, tmp_path):
    assert_alike(*case(seed), tmp_path, [2, 8, 4, 32, 1][seed % 5], loaded=seed % 7 == 0)


def test_the_random_graphs_reach_the_corners():
    cases = [case(seed) for seed in SEEDS]
    nodes = [node for graph, _ in cases for node in graph.nodes]
    projections = [each for graph, _ in cases for _, each in graph.projections()]
    populations = [node for node in nodes if isinstance(node, Population)]
    assert len({type(node) for node in nodes}) == 5
    assert len({type(each.synapses) for each in projections}) == 4
    assert any(each.delays is not None for each in projections)
    assert {node.kind.reset for node in populations} == {*Reset, "coupled"}
    operations = {each.name for node in populations for each in node.step(LOIHI).operations}
    assert operations >= {"scale", "count", "multiply", "least", "greatest", "charge"}
    overflows = [reference.run(graph, x, []).overflows for graph, x in cases]
    for kind in "wraps", "saturations":
        assert any(getattr(each, kind) for each in overflows)


def firing(name, shape, *inputs):
    parameters = {"beta": np.array([3000]), "threshold": np.array([640])}
    return Population(name, shape, inputs, Lif(), parameters)


def odd_graph(tiles):
    """What the random graphs lack: tiles of the input, narrow weights, a signal that is read as
    another image, and synapses that are listed twice."""
    rng = np.random.default_rng(0)

    def weights(bits, *shape):
        return rng.integers(-(2 ** (bits - 1)) + 1, 2 ** (bits - 1), shape).astype(np.int8)

    pool = Conv.sum_pool(Window.tiling((2, 7, 10), tiles))
    pool = replace(pool, weight=pool.weight.astype(np.int8))
    conv = Conv(weights(4, 3, 2, 2, 2), Window.over(pool.out_image, (2, 2), padding=(1, 1)))
    size, rows = conv.size_out, np.array([0, 0, 0, 1, 1])
    other = Window.over((1, 3, size // 3), (2, 2), padding=(1, 1))
    wide = Conv(weights(8, 2, 1, 2, 2), other)
    twice = Sparse(weights(8, 5), rows, rows * 0, wide.size_out // 2, 3)
    nodes = (
        Input("input", (2, 7, 10), 3),
        Sum("tiles", pool.out_image, (Projection("input", pool),)),
        firing("conv", conv.out_image, Projection("tiles", conv)),
        Max("max", (1, *other.out), "conv", other),
        firing("wide", wide.out_image, Projection("conv", wide, exponent=-2)),
        Sum(
            "out",
            (3,),
            (
                Projection("max", twice, delays=np.array([0, 0, 2, 1, 3])),
                Projection("wide", Dense(weights(2, 3, wide.size_out))),
            ),
        ),
    )
    graph = Graph(nodes, (Output("out", (3,)), Output("max", (1, *other.out))), arithmetic=LOIHI)
    return graph, rng.integers(4, size=(1, 8, 140)) * (rng.random((1, 8, 140)) < 0.2)


def test_tiles_narrow_weights_and_reshaped_images(tmp_path):
    graph, x = odd_graph((3, 4))
    plan = Floorplan(graph)
    assert plan.tiles and {plan.packing(kernel) for kernel in plan.kernels} == {0, 1, 2}
    trace = assert_alike(graph, x, tmp_path, 2, simulator=in_icarus)
    assert len(np.unique(trace.signals[0])) > 10


@pytest.mark.parametrize("shape", [(6,), (1, 2, 3)], ids=["listed", "framed"])
def test_a_bad_beat_is_dropped_with_a_fault(shape, tmp_path):
    ones = np.ones((1, 6), np.int8)
    total = (
        Conv(ones.reshape(1, *shape), Window.over(shape, shape[1:])) if shape[1:] else Dense(ones)
    )
    nodes = Input("input", shape, 5), Sum("total", (1,), (Projection("input", total),))
    written(Graph(nodes, (Output("total", (1,)),), arithmetic=LOIHI), tmp_path, 4)
    bad = ["6 1", "0 6", "0 -1", "8388608 1"]
    lines = "".join(f"{RESET}0 2 5\n1 {beat}\n" for beat in ["9 0", *bad, "2 0"])
    assert answers(in_icarus(tmp_path), tmp_path, lines) == ["5 ", *["5 fault"] * 4, "5 "]
