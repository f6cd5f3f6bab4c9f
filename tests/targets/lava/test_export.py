"""The folder for a chip: its verdict, and its graph on real Lava."""

import json
import re
import subprocess
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import Function, counts, leaky, lively
from stock_graphs import random_stock_program
from torch import nn

import neurodeploy as nd
from neurodeploy.targets.lava import environment
from neurodeploy.targets.lava.environment import lava_python
from neurodeploy.targets.lava.export import verdict
from neurodeploy.targets.loihi.chip import CHIP_CORES, ON_ONE_CHIP
from neurodeploy.targets.netx.export import verdict as netx_verdict

HERE = Path(__file__).parent
ZERO = {"reset_mechanism": "zero", "reset_delay": False}
CLEAR = "The network uses only processes that Intel's examples run on Loihi 2."


def in_lava(*command, status=0):
    done = subprocess.run(
        [lava_python(), "-E", *command], capture_output=True, text=True, timeout=900
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def compiled(*layers, shape=(6,), target="loihi2-stock", **options):
    torch.manual_seed(0)
    return nd.compile(
        lively(nn.Sequential(*layers)), torch.zeros(1, *shape), target=target, **options
    )


def recurrent(**options):
    layer = snn.RLeaky(0.8, linear_features=5, init_hidden=True, **ZERO)
    return compiled(nn.Linear(6, 5), layer, nn.Linear(5, 2), **options)


@pytest.mark.slow
def test_random_graphs_meet_no_obstacle():
    for seed in range(60):
        program = random_stock_program(seed)
        for convolutions in "conv", "sparse":
            assert not verdict(program, convolutions=convolutions).obstacles, seed


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed, options", [(1, {}), (2, {}), (15, {"convolutions": "sparse"}), (4, {"sample_steps": 0})]
)
def test_their_folders_give_the_simulators_integers_in_every_layer(seed, options, tmp_path):
    random_stock_program(seed).export("lava", tmp_path, **options)
    said = in_lava(tmp_path / "run.py")
    assert CLEAR in said and ": 0 of" in said and "other 4 layers are identical" in said
    assert "extension for Lava is not installed, so this runs on the CPU" in said


@pytest.mark.slow
def test_no_spike_reaches_the_next_sample_and_a_stream_starts_from_rest():
    program, x = recurrent(steps=7), 3 * counts(3, 7, 6)
    np.testing.assert_array_equal(program.run(x, "lava").raw, program.run(x).raw)
    with program.stream("lava", sample_steps=0) as stream:
        found = np.concatenate([stream.feed(sample) for sample in x])
    np.testing.assert_array_equal(found, program.run(x.reshape(1, 21, 6)).output[0, : len(found)])
    assert len(found) > 15


@pytest.mark.slow
@pytest.mark.parametrize("target, longest", [("loihi2-stock", 9), ("loihi2", 9), ("cpu", 70)])
@pytest.mark.parametrize("sample_steps", [0, 90])
def test_a_folder_with_a_delay_for_each_synapse(target, longest, sample_steps, tmp_path):
    def forward(m, x):
        currents = m.taps(nn.functional.pad(x.mT, (longest, 0))).unbind(-1)
        return torch.stack([m.last(m.fc(m.first(each))) for each in currents], 1)

    taps = nn.Conv1d(6, 5, longest + 1, bias=False)
    taps.weight.data = torch.eye(longest + 1)[torch.randint(longest + 1, (5, 6))] * torch.rand(
        5, 6, 1
    )
    last = snn.RLeaky(0.8, linear_features=3, init_hidden=True, **ZERO)
    layers = {"taps": taps, "first": leaky(**ZERO), "fc": lively(nn.Linear(5, 3), 6), "last": last}
    program = nd.compile(Function(forward, **layers), torch.zeros(2, 90, 6), target=target)
    assert program.integers.populations[0].inputs[0].delays is not None
    program.export("lava", tmp_path, sample_steps=sample_steps)
    assert ": 0 of" in in_lava(tmp_path / "run.py")


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    """What the walk finds in graphs that Lava has built, and what `export` said of the same."""
    pool = nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), leaky(**ZERO)
    subtracting = snn.RLeaky(0.8, linear_features=2, init_hidden=True)
    programs = {
        "clear": compiled(nn.Linear(6, 2), leaky(**ZERO), steps=100),
        "silent": recurrent(steps=16),
        "many outputs": compiled(nn.Linear(6, 901), leaky(**ZERO)),
        "split": compiled(nn.Linear(25344, 2), leaky(**ZERO), shape=(25344,)),
        "leaky": compiled(nn.Linear(6, 2), subtracting, target="loihi2", steps=8),
        "stock leaky": compiled(nn.Linear(6, 2), leaky(), steps=8),
        "pool": compiled(*pool, shape=(1, 6, 6), target="loihi2"),
        "wide": compiled(nn.Linear(6, 2), leaky(**ZERO), target="cpu", calibrate=counts(4, 8, 6)),
    }
    root = tmp_path_factory.mktemp("folders")
    notes = {name: program.export("lava", root / name) for name, program in programs.items()}
    return json.loads(in_lava(HERE / "faulty.py", *(root / name for name in programs))), notes


@pytest.mark.slow
def test_the_walk_finds_each_obstacle_in_a_graph_that_lava_has_built(walked):
    found, notes = walked
    expected = {
        "leaky": "lacks its step.*the host clears its spikes in flight",
        "stock leaky": "dv = 4096",
        "pool": "a Python process passes its membrane on.*programmable neuron",
        "wide": "need a Python model",
        "bias from the host": "RingBuffer runs only on the CPU",
        "interval of 100": "100 is no power of two",
        "no adapter": "RingBuffer is wired straight",
        "tag": "select_tag",
        "connection into connection": r"feeds another connection \(inferred\)",
        "flat neurons": "an image is reshaped",
        "message bits": "read as graded",
        "wide kernel": "do not fit 8 bits",
        "odd kernel": "some are odd",
        "vth array": r"thresholds differ between neurons \(shown",
        "vth of a readout": "vth = 131072",
        "dv of a pool": "dv = 4096",
        "wide sum": "32 bits, not 16",
        "exponent": "exponent lies outside",
        "inputs": "more inputs than a core",
    }
    for name, lines in found.items():
        if name in expected:
            assert re.search(f"{expected.pop(name)}.*Remedy: ", " ".join(lines)), lines
        else:
            assert lines[0] == CLEAR, lines
    assert not expected
    for name, said in notes.items():
        assert said[-len(found[name]) :] == found[name]


@pytest.mark.slow
@pytest.mark.parametrize("late", [0, 1])
def test_the_chips_branch_finds_the_adapters_latency(late, tmp_path):
    layers = nn.Conv2d(2, 2, 3), leaky(**ZERO), nn.Flatten(), nn.Linear(12, 3)
    layers[-1].bias.data[0] = -5  # so that the adapter has a sign to lose
    compiled(*layers, shape=(2, 4, 5), steps=6, readout="accumulate").export("lava", tmp_path)
    assert np.load(tmp_path / "test_vector.npz")["raw0"][:, -1].min() < 0
    said = in_lava(HERE / "adapters.py", tmp_path, str(late), str(late), "1")
    assert f"latency: input {late}, spikes {late}, variables" in said
    assert "Output 0: 0 of 6 integers" in said  # once a sample


@pytest.mark.slow
def test_the_chips_branch_reads_a_stream_every_few_steps(tmp_path):
    recurrent().export("lava", tmp_path)
    said = in_lava(HERE / "adapters.py", tmp_path, "1", "0", "4")
    assert "latency: input 1, spikes 0" in said and "Output 0: 0 of 24 integers" in said


@pytest.mark.slow
def test_the_chips_branch_reads_the_outputs_and_then_two_small_layers_at_a_time(tmp_path):
    sizes = pairwise([6, 7, 901, 8, 9, 3])
    layers = [each for pair in sizes for each in (nn.Linear(*pair), leaky(**ZERO))]
    compiled(*layers, steps=2).export("lava", tmp_path)
    said = in_lava(HERE / "adapters.py", tmp_path, "0", "1", "1")
    assert re.findall(r"Adapters for (.*)", said) == ["[3, 6]", "[6, 7, 8]", "[6, 9]"]
    assert "other 3 layers are identical" in said and "not read: 1 of them" in said


@pytest.mark.parametrize(
    "sizes, obstacles, across, counted",
    [
        ((4096, 960, 2), [], ["1", "3"], []),  # 120 cores, and one for the output
        ((4096, 968, 2), ["1"], ["1", "3"], []),
        ((2, 4096, 968), ["3"], ["1", "3"], ["3"]),
        ((2, 4096, 968, 2), [], ["1", "5"], []),
        ((2, 900), [], [], []),
        ((2, 901), [], [], ["1"]),
    ],
)
@pytest.mark.slow
def test_an_adapters_layer_must_fit_one_chip(sizes, obstacles, across, counted):
    layers = [each for pair in pairwise(sizes) for each in (nn.Linear(*pair, False), leaky(**ZERO))]
    program = compiled(*layers, shape=sizes[:1], steps=15)
    old = replace(program.target, cores=replace(program.target.cores, per_chip=128))
    for found in verdict(replace(program, target=old)), netx_verdict(program):
        assert [(o.layer, o.remedy) for o in found.obstacles] == [
            (o, ON_ONE_CHIP) for o in obstacles
        ]
        for word, layers in ("several chips", across), ("900 counters", counted):
            assert [
                n for text, names in found.untried.items() if word in text for n in names
            ] == layers
    assert program.target.cores.per_chip == CHIP_CORES


@pytest.mark.slow
def test_one_run_names_the_first_layer_that_differs(tmp_path):
    recurrent(steps=5).export("lava", tmp_path)
    said = in_lava(tmp_path / "run.py", "--config", "Loihi2HwCfg", status=2)
    assert "extension for Lava is not installed" in said
    vector = dict(np.load(tmp_path / "test_vector.npz"))
    vector["raw0"][0, 0, 0] += 1
    vector["raw1"][1, 3, 2] ^= 1
    np.savez(tmp_path / "test_vector.npz", **vector)
    said = in_lava(tmp_path / "run.py", "--config", "Loihi1SimCfg", status=1)
    assert ": 1 of 20" in said and "differs is '1', in sample 1, step 3, neuron 2" in said


@pytest.mark.parametrize("answer, count", [("each", 1), ("last", 1), ("mean", 16)])
def test_lava_and_netx_share_their_period_and_their_factor(answer, count, tmp_path):
    program, x = recurrent(steps=16, readout="accumulate"), counts(2, 16, 6)
    outputs = (replace(program.integers.outputs[0], answer=answer),)
    program = replace(program, integers=replace(program.integers, outputs=outputs))
    result = program.run(x)
    for format in "lava", "netx":
        notes = " ".join(program.export(format, tmp_path / format))
        assert "every 32 steps: 16 of input, then 16 of zeros" in notes  # room for a silent step
        factor = float(re.search(r"ultiply it by (\S+) ", notes)[1])
        np.testing.assert_allclose(result.raw[:, -1] * factor, result.output[:, -1], rtol=1e-5)
        assert factor == pytest.approx(outputs[0].scale / count)
    described = json.loads((tmp_path / "netx.json").read_text())
    assert described["loader"]["reset_interval"] == 32
    assert described["outputs"][0]["scale"] == pytest.approx(factor)
    assert "the host clears its spikes in flight" in notes and "Export with --format lava." in notes


@pytest.mark.slow
@pytest.mark.parametrize("steps", [6, None])
def test_export_and_inspect_give_one_verdict_whose_remedy_works(cli, steps):
    layers = nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), leaky(), nn.Flatten(), nn.Linear(8, 3)
    last = snn.Leaky(torch.tensor([0.7, 0.8, 0.9]), torch.tensor([1, 1.5, 2]), init_hidden=True)
    compiled(*layers, last, shape=(1, 6, 6), target="loihi2", steps=steps).save("mine.ndp")
    np.savez("DATA.npz", x=counts(8, 6, 1, 6, 6))
    exported = cli("export mine.ndp --format lava -o out --json").json["chip"]
    assert exported == cli("inspect mine.ndp --json").json["chip"]
    assert {each["layer"] for each in exported["obstacles"]} >= {"1", "2", "5"}
    for command in "inspect mine.ndp", "export mine.ndp --format lava -o out":
        assert cli(command).out.splitlines()[-len(exported["lines"]) :] == exported["lines"]
    (remedy,) = {each["remedy"] for each in exported["obstacles"]}
    cli(remedy.removeprefix("Run: neurodeploy ").replace("DATA", "DATA.npz"), "--epochs", 1)
    assert CLEAR in cli("export stock.ndp --format lava -o out").out
    assert nd.load("stock.ndp").original.populations[-1].kind.reset.startswith("subtract")


def test_a_line_of_the_verdict_names_a_few_layers():
    layers = [each for _ in range(5) for each in (nn.Linear(6, 6), leaky())]
    found = verdict(compiled(*layers, target="loihi2", steps=4))
    assert "Obstacle in 5 layers ('1', '3', '5', ...): the stock neuron" in " ".join(found.lines())
    assert {each.layer for each in found.obstacles} == set("13579")


def test_on_windows_only_running_lava_is_refused(tmp_path, monkeypatch):
    program = recurrent()
    monkeypatch.setattr(environment, "sys", SimpleNamespace(platform="win32"))
    assert CLEAR in program.export("lava", tmp_path)
    assert "WSL" in environment.state()
    for backend in "lava", "netx":
        with pytest.raises(nd.NeurodeployError, match="needs Linux or macOS"):
            program.run(counts(1, 3, 6), backend)


@pytest.mark.parametrize(
    "options, message",
    [({"convolutions": "dense"}, "Choose conv, sparse"), ({"sample_steps": -1}, "whole number")],
)
def test_a_bad_option_writes_nothing(options, message, tmp_path):
    with pytest.raises(nd.NeurodeployError, match=message):
        recurrent().export("lava", tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
