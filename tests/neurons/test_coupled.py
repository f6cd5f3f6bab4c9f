"""The general neuron and delays of each synapse, on every back end."""

import nir
import numpy as np
import pytest
from c_tools import need_compiler
from random_graphs import random_program, watched

import neurodeploy as nd
from neurodeploy import backends
from neurodeploy.ir import Dense, Graph, Input, Output, Projection, Sum
from neurodeploy.ir.delays import with_delays
from neurodeploy.sim import reference
from neurodeploy.sim.engine import Engine
from neurodeploy.targets.c import footprint
from neurodeploy.targets.c.source import CSource
from neurodeploy.targets.loihi.cores import map_cores
from neurodeploy.targets.loihi.widths import LOIHI


def assert_same(backend, seed):
    graph, x = random_program(seed, 3, 6, long_cycles=backend != "lava", modern=True)
    expected = reference.run(graph, x, watched(graph))
    found = backends.session_of(backend).run(graph, x, watched(graph))
    for name, ours, theirs in zip(watched(graph), found.signals, expected.signals, strict=True):
        np.testing.assert_array_equal(ours, theirs, err_msg=name)
    assert found.overflows == expected.overflows


@pytest.mark.parametrize(
    "seed", [pytest.param(each, marks=[pytest.mark.slow] * (each > 2)) for each in range(12)]
)
@pytest.mark.parametrize("backend", ["sim", "onnx", "c"])
def test_random_graphs_give_the_references_integers(backend, seed):
    if backend == "c":
        need_compiler()
    assert_same(backend, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_they_do_on_lava(seed):
    assert_same("lava", seed)


@pytest.mark.parametrize("density, top", [(0.002, 1), (0.5, 1), (0.5, 30), (0.5, 1000)])
@pytest.mark.parametrize("samples, steps, threads", [(1, 300, 1), (7, 45, 1), (1, 5000, 2)])
def test_both_ways_to_apply_delays_give_the_same_sums(density, top, samples, steps, threads):
    rng = np.random.default_rng(0)
    weights = Projection("input", Dense(rng.integers(-128, 128, (70, 90)).astype(np.int8)), 0, 2)
    node = Sum("sum", (70,), (with_delays(weights, rng.integers(1, 40, (70, 90))),))
    graph = Graph((Input("input", (90,), 1000), node), (Output("sum", (70,)),), arithmetic=LOIHI)
    size = samples, steps, 90
    x = rng.integers(1, top + 1, size) * (rng.random(size) < density)
    expected = np.zeros((samples, steps + 40, 70), int)
    for part in node.inputs[0].by_delay():
        expected[:, part.delay : part.delay + steps] += 4 * (
            x @ part.synapses.weight.T.astype(float)
        ).astype(int)
    (found,) = Engine(graph).run(x, ["sum"], threads).signals
    np.testing.assert_array_equal(found, expected[:, :steps])


def test_a_delay_for_each_neuron_costs_little_flash_and_no_relays():
    rng, ones = np.random.default_rng(0), np.ones(128)
    first, second = ([nir.Linear(rng.normal(0, 0.1, (128, 128))), nir.IF(ones, ones)] for _ in "12")
    graph = nir.NIRGraph.from_list(*first, nir.Delay(np.arange(128.0) % 63), *second)
    program = nd.compile(graph, dt=1, reset="zero", target="loihi2-stock")
    assert footprint.measure(CSource.of(program.integers, program.settings)).flash < 45_000
    assert map_cores(program.integers, program.target.cores, 8).cores <= 4
