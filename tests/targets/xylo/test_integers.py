"""The reference and the simulator give the integers of the vendor's simulator."""

import runpy
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from stock_graphs import as_program
from xylo_chips import VendorChip, random_program

import neurodeploy as nd
from neurodeploy.ir import Dense, Graph, Input, Output, Population, Projection, State
from neurodeploy.targets.xylo.neuron import XYLO, XyloNeuron

pytest.importorskip("xylosim")


def on_the_vendors_simulator(program, x, folder):
    program.export("xylo", folder)
    script = runpy.run_path(str(folder / "board.py"))
    chip = VendorChip(folder / "specification.npz", script["RETURNED"])
    return [np.array(each) for each in zip(*(script["run"](chip, s) for s in x), strict=True)]


@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_a_thousand_random_networks(first, tmp_path):
    seen = Counter()
    for seed in range(first, first + 250):
        program, x = random_program(seed)
        theirs = on_the_vendors_simulator(program, x, tmp_path)
        ours = [program.run(x, each, allow_overflow=True) for each in ("sim", "reference")]
        for result in ours:
            for raw, wanted in zip(result.raws, theirs, strict=True):
                np.testing.assert_array_equal(raw, wanted, f"{seed} on {result.backend}")
        assert ours[0].overflows == ours[1].overflows, seed
        seen.update(kind for kind, counts in vars(ours[0].overflows).items() if counts)
        seen.update({"lowest": any(each.min() == -32768 for each in theirs)})
        seen.update({"full": any((each == 31).all(axis=1).any() for each in theirs)})
    assert min(seen[each] for each in ("wraps", "saturations", "lowest", "full")) > 15


def one_neuron(weights, **parameters):
    parameters = {key: np.array([each], np.int32) for key, each in parameters.items()}
    inputs = (Projection("input", Dense(np.array([weights], np.int8)), 0, 0),)
    neuron = Population("neuron", (1,), inputs, XyloNeuron(), parameters | {"most": np.array([31])})
    states = [State(each, (1,), "neuron", each) for each in "uv"]
    outputs = tuple(Output(name, (1,)) for name in ("neuron", "u", "v"))
    nodes = Input("input", (len(weights),), 15), neuron, *states
    return Graph(nodes, outputs, arithmetic=XYLO)


def test_a_weight_decays_before_it_is_felt():
    graph = one_neuron([100], alpha=2**14, beta=3 * 2**13, threshold=60)
    spikes, u, v = as_program(graph, target="xylo-imu").run(np.eye(8)[:1, :, None]).raws
    assert u.ravel().tolist() == [50, 25, 13, 7, 4, 2, 1, 0]
    assert v.ravel().tolist() == [50, 3, 15, 19, 19, 17, 14, 11]
    assert spikes.ravel().tolist() == [0, 1, 0, 0, 0, 0, 0, 0]


def test_a_current_saturates_spike_by_spike_and_that_is_an_overflow():
    graph = one_neuron([127, -127], alpha=2**14, threshold=32767)
    graph = graph.map_projections(lambda each: replace(each, exponent=7))
    program, x = as_program(graph, target="xylo-imu"), np.full((1, 1, 2), 3)
    assert program.run(x, allow_overflow=True).raws[1].item() == (32767 - 3 * 127 * 128) // 2 + 1
    with pytest.raises(nd.Overflow, match="16-bit current saturated in 'neuron'"):
        program.run(x)


def test_the_loss_of_the_lowest_membrane_wraps(tmp_path):
    graph = one_neuron([-128], alpha=2**15 - 1, beta=0, drive=-32767, threshold=100)
    program, x = as_program(graph, target="xylo-imu"), np.ones((1, 4, 1))
    ours = program.run(x, allow_overflow=True).raws[2]
    np.testing.assert_array_equal(ours, on_the_vendors_simulator(program, x, tmp_path)[2])
    assert (ours == -32768).all()


@pytest.mark.parametrize("seed", [1, 2, 10, 30, 50])
def test_the_back_end_runs_and_streams(seed):
    program, x = random_program(seed)
    ours = program.run(x, allow_overflow=True, record=True)
    theirs = program.run(x, "xylosim", allow_overflow=True, record=True)
    for one, other in zip(ours.raws, theirs.raws, strict=True):
        np.testing.assert_array_equal(one, other)
    for name, record in ours.records.items():
        np.testing.assert_array_equal(record.membrane, theirs.records[name].membrane)
    frames = x.reshape(-1, x.shape[2])
    for steps, whole in (x.shape[1], x), (0, frames[None]):
        wanted = program.run(whole, allow_overflow=True).output.reshape(len(frames), -1)
        for backend in "sim", "xylosim":
            stream = program.stream(backend, allow_overflow=True, sample_steps=steps)
            found = [stream.feed(part) for part in np.split(frames, [1, 2, 9, 13])]
            np.testing.assert_array_equal(np.concatenate([*found, stream.flush()]), wanted)


def test_any_batch_and_any_threads_give_the_same():
    program, _ = random_program(50)
    x = np.random.default_rng(0).poisson(0.3, (70, 150, program.integers.input.size))
    wanted = program.run(x, "reference", allow_overflow=True)
    for samples, threads in (70, 1), (70, 3), (1, 2):
        found = program.run(x[:samples], threads=threads, allow_overflow=True)
        for one, other in zip(found.raws, wanted.raws, strict=True):
            np.testing.assert_array_equal(one, other[:samples])
