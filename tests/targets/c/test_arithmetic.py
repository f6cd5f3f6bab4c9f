"""The C gives the reference's integers, with sanitizers on the host and on an emulated Cortex-M4.

For more graphs, and the real networks:

    PYTHONPATH=tests:benchmarks python tests/targets/c/test_arithmetic.py FIRST_SEED END_SEED [real]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from c_tools import TOOLS, run_in_c
from random_graphs import random_program, watched

import neurodeploy as nd
from neurodeploy.ir import (
    Conv,
    Dense,
    Graph,
    Input,
    Max,
    OneToOne,
    Output,
    Population,
    Projection,
    State,
    Sum,
    Window,
)
from neurodeploy.ir.verify import verify
from neurodeploy.models.regressor import Regressor
from neurodeploy.neurons.lif import Integrator, Lif, Reset
from neurodeploy.sim import reference
from neurodeploy.targets.c.source import CSource
from neurodeploy.targets.loihi.widths import LOIHI


def assert_same(graph, x, folder, tool, *flags):
    expected = reference.run(graph, x, watched(graph))
    signals, faults = run_in_c(graph, x, folder, tool, *flags)
    for name, ours, theirs in zip(watched(graph), signals, expected.signals, strict=True):
        np.testing.assert_array_equal(ours, theirs, name)
    counts = expected.overflows.wraps, expected.overflows.saturations
    assert faults == [sum(each.values()) for each in counts]
    return expected


def graph_of(*nodes):
    graph = Graph(nodes, tuple(Output(node.name, node.shape) for node in nodes), arithmetic=LOIHI)
    verify(graph)
    return graph


def ints(*values):
    return np.array(values, np.int32)


def weights(*shape, peak=127, seed=0):
    return np.random.default_rng(seed).integers(-peak - 1, peak + 1, shape).astype(np.int16)


@pytest.mark.parametrize(
    "seed", [pytest.param(each, marks=[pytest.mark.slow] * (each > 3)) for each in range(24)]
)
def test_a_random_graph(seed, tmp_path):
    tool = list(TOOLS)[seed % 3]
    assert_same(
        *random_program(seed, modern=seed >= 18),
        tmp_path,
        tool,
        *["-DND_PORTABLE"] * (seed % 4 == 3),
    )


@pytest.mark.parametrize("tool", ["clang", "m4"])
def test_tiles_are_skipped_only_while_nothing_would_change(tool, tmp_path):
    """Between lone events, neurons settle, fire on their own, or saturate at every step."""
    nodes, image = [Input("input", (2, 9, 23), limit=9)], (2, 9, 23)
    ways = {
        "leaks": (2048, 0),
        "holds": (4096, 0),
        "rises": (3000, 2**11),
        "sinks": (4096, -(2**18)),
    }
    for index, (name, (beta, drive)) in enumerate(ways.items()):
        channels, stride = (3, 16, 70, 5)[index], (1 + index % 2, 1 + index)
        conv = Conv(weights(channels, 2, 3, 2), Window.over(image, (3, 2), stride, (1, 2), (1, 2)))
        drives = np.resize(ints(drive, 0, 0), channels)
        given = {"alpha": ints(0), "beta": ints(beta), "drive": drives, "threshold": ints(2**12)}
        kind, inputs = Lif(Reset.SUBTRACT_DELAYED), (Projection("input", conv),)
        nodes.append(Population(name, conv.out_image, inputs, kind=kind, parameters=given))
        pool = Window.over(conv.out_image, (2, 3), (2, 2), (1, 1))
        nodes.append(Max(f"{name} pool", (channels, *pool.out), name, pool))
    rng = np.random.default_rng(0)
    x = rng.integers(10, size=(1, 120, 414)) * (rng.random((1, 120, 414)) < 0.002)
    x[:, 20:70] = 0
    expected = assert_same(graph_of(*nodes), x, tmp_path, tool)
    assert expected.overflows.saturations["sinks"] and expected.signals[5][0, 60:70].any()


@pytest.mark.parametrize("tool", ["clang", "m4"])
def test_every_reset_rule_through_wraps_and_saturation(tool, tmp_path):
    nodes, strong = [Input("input", (6,), limit=1023)], Dense(weights(24, 6))
    for index, reset in enumerate(Reset):
        link = Projection("input", strong, exponent=index % 2)
        thresholds = 64 * np.resize(ints(-130_000, -3, 0, 900, 130_000), 24)
        rules = {
            "threshold": thresholds,
            "beta": ints(4096, 4000),
            "alpha": ints(3000 * (index % 2)),
            "v_reset": ints(-70),
        }
        nodes.append(Population(reset, (24,), (link,), Lif(reset), rules))
        nodes.append(State(f"{reset}.v", (24,), reset))
    x = np.random.default_rng(0).choice([0, 0, 0, 1, 9, 1023], (2, 40, 6))
    found = assert_same(graph_of(*nodes), x, tmp_path, tool).overflows
    assert found.wraps and len(found.saturations) == len(Reset)


@pytest.mark.parametrize("tool", ["gcc", "m4"])
def test_full_lanes_and_full_queues(tool, tmp_path):
    """Every input at once, through the largest and the smallest weights of each width."""
    nodes = [Input("input", (700,), limit=9), Sum("x", (700,), (identity("input", 700),))]
    nodes.append(Population("spikes", (700,), (identity("x", 700),), Lif(Reset.NONE), {}))
    for top in 7, 127, 32767:
        weight = np.resize(np.int16([top, top, -top - 1]), (700, 21)).T
        links = (Projection(each, Dense(weight)) for each in ("x", "spikes"))
        nodes.append(Sum(f"up to {top}", (21,), tuple(links)))
    assert_same(graph_of(*nodes), np.arange(10).repeat(700).reshape(1, 10, 700), tmp_path, tool)


def identity(source, size):
    return Projection(source, OneToOne(np.ones(size, np.int16)))


def test_an_image_that_is_read_and_written_in_other_shapes(tmp_path):
    def conv(source, image, channels, delay=0):
        window = Window.over(image, (3, 3), padding="same")
        return Projection(source, Conv(weights(channels, image[0], 3, 3, peak=2), window), delay)

    pool = Window((6, 4, 2), (2, 2), (3, 1), (0, 0), (1, 1), (2, 2))  # it hangs over the edge
    graph = graph_of(
        Input("input", (2, 4, 6), limit=3),
        Sum("a", (2, 4, 6), (conv("input", (2, 4, 6), 2), conv("input", (3, 4, 4), 3, delay=2))),
        Sum("b", (4, 2, 6), (conv("a", (4, 2, 6), 4), identity("input", 48))),
        Max("c", (6, 2, 2), "b", pool),
    )
    assert_same(graph, np.random.default_rng(0).integers(4, size=(2, 6, 48)), tmp_path, "clang")


@pytest.mark.parametrize("peak, kind", [(63, "int16_t"), (64, "int32_t")])
def test_state_is_as_narrow_as_the_worst_case_allows(peak, kind, tmp_path):
    """Both leaks double their input, so v tends to 64 * peak * 2 * 4."""
    link = Projection("input", Dense(np.int16([[peak, peak], [-peak, -peak]])))
    layer = Population(
        "lif", (2,), (link,), Integrator(), {"beta": ints(2048), "alpha": ints(2048)}
    )
    graph = graph_of(Input("input", (2,), limit=1), layer, State("v", (2,), "lif"))
    members = {member.name: member.kind for member in CSource(graph).members}
    assert (members["layer1_lif_u"], members["layer1_lif_v"]) == ("int16_t", kind)
    v = assert_same(graph, np.ones((1, 40, 2)), tmp_path, "gcc").signals[-1]
    assert v.max() > 512 * peak - 5


def test_a_layer_without_leak_or_delay_keeps_nothing_but_its_spikes():
    link = Projection("input", Dense(weights(640, 5000)))
    layer = Population("lif", (640,), (link,), Lif(), {"threshold": ints(64)})
    graph = Graph(
        (Input("input", (5000,), limit=255), layer), (Output("lif", (640,)),), arithmetic=LOIHI
    )
    assert {m.name: m.bytes for m in CSource(graph).members} == {
        "sums": 4 * 643,
        "layer1_lif_mask": 640 // 8,
    }


def real_programs(target):
    nir, dvs = Path(__file__).parents[4] / "shared/data/nir", {"sensor": "34x34", "bin": "1ms"}
    yield nd.compile("regressor", target=target)
    yield nd.compile(Regressor(50, True), np.zeros((1, 4, 1, 144, 176), "f4"), target=target)
    yield nd.compile("localizer", target=target)
    if nir.exists():
        yield nd.compile(nir / "paper_cnn/cnn_sinabs.nir", reset="zero", target=target, **dvs)
        braille = nir / "paper_braille/braille_noDelay_bias_zero.nir"
        yield nd.compile(braille, reset="zero", target=target)


def larger_cases():
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        yield *random_program(seed), TOOLS
    for target in ("loihi2", "loihi2-stock") if sys.argv[3:] else ():
        for graph in (program.integers for program in real_programs(target)):
            spiking = [node for node in graph.populations if node.threshold is not None]
            outputs = (*graph.outputs, *(Output(node.name, node.shape) for node in spiking))
            x = np.random.default_rng(0).random(
                (2, 4 + 400 // len(graph.nodes) ** 2, graph.input.size)
            )
            yield replace(graph, outputs=outputs), x < 0.1, ["gcc", "clang"]


if __name__ == "__main__":
    for case, (graph, x, tools) in enumerate(larger_cases()):
        for tool in tools:
            with tempfile.TemporaryDirectory() as place:
                assert_same(graph, x, Path(place), tool)
        print(f"Case {case} is identical with {', '.join(tools)}.", flush=True)
