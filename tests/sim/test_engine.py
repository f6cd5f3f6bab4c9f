import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from random_graphs import random_program, watched

from neurodeploy import NeurodeployError
from neurodeploy.ir import Conv, Dense, Graph, Input, OneToOne, Output, Projection, Sum, Window
from neurodeploy.sim import dots, engine, methods, plan, reference
from neurodeploy.sim.engine import Engine
from neurodeploy.targets.loihi.widths import LOIHI


def assert_same(found, expected, names):
    for name, ours, theirs in zip(names, found.signals, expected.signals, strict=True):
        np.testing.assert_array_equal(ours, theirs, err_msg=name)
    assert found.overflows == expected.overflows


@pytest.mark.parametrize("seed", range(300))
def test_kernels_equal_the_reference(seed):
    graph, x = random_program(seed)
    names = watched(graph)
    assert_same(Engine(graph).run(x, names), reference.run(graph, x, names), names)


@pytest.mark.parametrize("seed", range(300, 408))
def test_blocks_tiles_and_threads_change_nothing(seed, monkeypatch):
    monkeypatch.setattr(plan, "TILE_BYTES", 2048)
    monkeypatch.setattr(plan, "SHARED_WORK", 1)
    monkeypatch.setattr(engine, "THREAD_WORK", 1)
    monkeypatch.setattr(engine, "MAX_FRAMES", 3 + seed % 7)
    prefer([methods.Dots, methods.Counts, methods.Spray, None][seed % 4], monkeypatch)
    graph, x = random_program(seed, wide=32, modern=seed >= 400)
    names = watched(graph)
    fast = Engine(graph)
    for samples, threads in (x, 1), (x, 2), (x[:1], 3), (x, 1):
        assert_same(fast.run(samples, names, threads), reference.run(graph, samples, names), names)


@pytest.mark.parametrize("seed", range(60))
def test_small_layers_take_four_samples_at_once(seed):
    graph, x = random_program(seed, modern=seed % 3 == 0)
    x, names = np.resize(x, (8, *x.shape[1:])), watched(graph)
    x = np.stack([np.roll(each, shift, axis=0) for shift, each in enumerate(x)])
    assert_same(Engine(graph).run(x, names), reference.run(graph, x, names), names)


@pytest.mark.parametrize("threads", [1, 2])
def test_an_input_may_outgrow_a_byte_in_any_block(threads, monkeypatch):
    monkeypatch.setattr(engine, "THREAD_WORK", 1)
    monkeypatch.setattr(engine, "MAX_FRAMES", 4)
    ones = OneToOne(np.ones(70, np.int8))
    total = Sum("sum", (70,), (Projection("input", ones), Projection("input", ones, delay=3)))
    graph = Graph((Input("input", (70,), 999), total), (Output("sum", (70,)),), arithmetic=LOIHI)
    x = np.random.default_rng(0).integers(256, size=(1, 16, 70))
    x[0, 11, 69] = 256
    (found,) = Engine(graph).run(x, ["sum"], threads).signals
    np.testing.assert_array_equal(found, x + np.pad(x, [(0, 0), (3, 0), (0, 0)])[:, :-3])


def test_the_random_programs_do_overflow():
    found = [reference.run(*random_program(seed), []).overflows for seed in range(40)]
    assert sum(bool(overflows.wraps) for overflows in found) >= 5
    assert sum(bool(overflows.changes) for overflows in found) >= 5
    assert sum(bool(overflows.saturations) for overflows in found) >= 5
    assert sum(not overflows.wraps for overflows in found) >= 5


def prefer(kind, monkeypatch):
    """Takes the choice away from the costs, wherever that method takes the input."""
    for each in methods.Products, methods.Tables, methods.WideEvents, methods.Spray:

        def costs(self, windows, size, true=each.costs):
            return tuple(
                cost * (1e-9 if type(self) is kind else 1) for cost in true(self, windows, size)
            )

        monkeypatch.setattr(each, "costs", costs)


@pytest.fixture(params=["Products", "Dots", "Tables", "WideEvents", "Counts", "Spikes", "Spray"])
def method(request, monkeypatch):
    prefer(getattr(methods, request.param), monkeypatch)


def summing(synapses, limit=255):
    nodes = (
        Input("input", (synapses.size_in,), limit),
        Sum("sum", (synapses.size_out,), (Projection("input", synapses),)),
    )
    return Graph(nodes, (Output("sum", nodes[1].shape),), arithmetic=LOIHI)


@pytest.mark.parametrize("seed", range(400, 440))
def test_each_method_gives_the_reference(seed, method, monkeypatch):
    for name, value in {
        "PART_BYTES": 100,
        "PART_EVENTS": 0.5,
        "MIN_REUSE": 0,
        "TABLE_BYTES": 3072,
        "FAR_BYTES": seed % 2 * 2**20,
    }.items():
        monkeypatch.setattr(methods, name, value)
    graph, x = random_program(seed)
    names = watched(graph)
    assert_same(Engine(graph).run(x, names), reference.run(graph, x, names), names)


@pytest.mark.parametrize("level", [1, 2, 31, 127, 128, 255])
def test_each_method_widens_its_sums_in_time(level, method):
    """Every weight is extreme, and every input is on."""
    weight = np.tile(np.array([[127], [-128]], np.int8), (65, 3001))
    x = np.full((1, 7, 3001), level)
    (found,) = Engine(summing(Dense(weight))).run(x, ["sum"]).signals
    np.testing.assert_array_equal(found, x @ weight.T.astype(int))


@pytest.mark.parametrize("channels", [1, 7, 8, 16, 17, 64, 65])
def test_each_method_takes_any_number_of_channels(channels, method):
    rng = np.random.default_rng(channels)
    weight = rng.integers(-128, 128, (131 - channels, channels, 3, 2)).astype(np.int8)
    graph = summing(Conv(weight, Window.over((channels, 5, 70), (3, 2), (2, 3), (1, 2))))
    fast = Engine(graph)
    for top in 1, 2:
        x = rng.integers(0, top + 1, (2, 3, graph.input.size))
        assert_same(fast.run(x, ["sum"]), reference.run(graph, x, ["sum"]), ["sum"])


@pytest.mark.parametrize("seed", range(12))
def test_each_method_takes_few_outputs_at_several_places_at_once(seed, method):
    rng = np.random.default_rng(seed)
    outputs, channels, width = rng.integers([1, 1, 9], [24, 9, 40]).tolist()
    kernel, stride, padding = map(tuple, rng.integers([[1], [1], [0]], 4, (3, 2)).tolist())
    weight = rng.integers(-128, 128, (outputs + (outputs == channels), channels, *kernel), np.int8)
    graph = summing(Conv(weight, Window.over((channels, 6, width), kernel, stride, padding)))
    fast = Engine(graph)
    for density in 0.01, 0.5:
        x = rng.random((2, 3, graph.input.size)) < density
        assert_same(fast.run(x, ["sum"]), reference.run(graph, x * 1, ["sum"]), ["sum"])


@pytest.mark.parametrize("limit, weight", [(1, 1), (1, 2), (127, 1), (255, 1), (2**14 - 1, 1)])
def test_a_residual_sum_has_room_for_both_terms(limit, weight, monkeypatch):
    monkeypatch.setattr(plan, "SHARED_WORK", 1)
    monkeypatch.setattr(engine, "THREAD_WORK", 1)
    now, late = (OneToOne(np.full(70, each, np.int8)) for each in (weight, 1))
    total = Sum("sum", (70,), (Projection("input", now), Projection("input", late, delay=1)))
    graph = Graph((Input("input", (70,), limit), total), (Output("sum", (70,)),), arithmetic=LOIHI)
    x = np.random.default_rng(0).integers(limit + 1, size=(1, 9, 70))
    (found,) = Engine(graph).run(x, ["sum"], 2).signals
    np.testing.assert_array_equal(found, weight * x + np.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1])


@pytest.mark.skipif(platform.machine() != "x86_64" or not dots.LANES, reason="needs AVX2")
@pytest.mark.parametrize("cpu, features", [("haswell", "+avx2"), ("generic", "")])
@pytest.mark.hardware
def test_other_cpus_give_the_same_integers(cpu, features):
    chosen = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        __file__,
        "-k",
        "widens or channels or few_outputs or (kernels_equal and 7)",
    ]
    done = subprocess.run(command, env=os.environ | chosen, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u4", "i8", "u8", "f2", "f4", "f8", ">i4"])
def test_input_of_any_type_and_stride_is_read_alike(dtype):
    weight = np.arange(140, dtype=np.int16).reshape(2, 70)
    x = np.random.default_rng(0).integers(0, 2, (3, 8, 140))
    (found,) = Engine(summing(Dense(weight))).run(x.astype(dtype)[:, ::2, ::2], ["sum"]).signals
    np.testing.assert_array_equal(found, x[:, ::2, ::2] @ weight.T)


@pytest.mark.parametrize("bad", [256, -1, 0.5, 2**32 + 1, 1e30, np.nan, -np.inf, 1 + 1e-12])
@pytest.mark.parametrize("place", [0, 69])
def test_input_that_does_not_fit_is_refused_on_any_thread(bad, place, monkeypatch):
    monkeypatch.setattr(engine, "THREAD_WORK", 1)
    x = np.zeros((1, 4, 70), type(bad))
    x[0, 3, place] = bad
    with pytest.raises(NeurodeployError, match="sample 0, step 3"):
        Engine(summing(Dense(np.ones((2, 70), np.int8)))).run(x, ["sum"], threads=2)


def test_floats_round_alike_by_either_method(tracker, monkeypatch):
    x, found = np.random.default_rng(0).normal(size=(3, 9, 96)).clip(0), []
    for kind in methods.Products, methods.WideEvents:
        with monkeypatch.context() as patch:
            prefer(kind, patch)
            found.append(Engine(tracker.original).run(x, list(tracker.original.by_name)).signals)
    np.testing.assert_equal(*found)
