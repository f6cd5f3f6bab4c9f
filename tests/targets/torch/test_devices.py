"""PyTorch gives the simulator's integers and gradients on any device.

Its device `lazy` computes on the CPU but refuses the CPU's tensors, as a GPU does. An accelerator
is tested too, where there is one.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import snntorch as snn
import torch
from random_graphs import random_program, watched
from torch import nn
from xylo_chips import random_graph

import neurodeploy as nd
from neurodeploy.finetuning import backward
from neurodeploy.finetuning.trainable import Trainable
from neurodeploy.ir import Conv, Dense, Graph, Input, Output, Projection, Sum
from neurodeploy.sim import reference
from neurodeploy.sim.session import on_device
from neurodeploy.targets.loihi.widths import LOIHI
from neurodeploy.targets.torch.session import TorchSession

ACCELERATORS = [torch.accelerator.current_accelerator()] * torch.accelerator.is_available()


@cache
def lazy():
    from torch._lazy import ts_backend

    ts_backend.init()
    return "lazy"


def assert_alike(graph, x, device="cpu"):
    with on_device(device):
        found = TorchSession.run(graph, x, watched(graph))
    wanted = reference.run(graph, x, watched(graph))
    for ours, theirs in zip(found.signals, wanted.signals, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert found.overflows == wanted.overflows
    return found.overflows


def case(seed):
    graph, x = random_program(seed, modern=seed % 2 == 1)
    return graph, x[:3, :12] / (graph.input.scale or 1)


@pytest.mark.parametrize("device", ["cpu", *ACCELERATORS])
def test_random_graphs_and_their_overflows(device):
    cases = [*map(case, range(150)), *map(random_graph, range(1, 19))]
    found = [assert_alike(*each, device) for each in cases]
    assert all(any(vars(each)[kind] for each in found) for kind in vars(found[0]))


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_left_on_the_cpu(seed):
    graph, x = case(seed)
    assert_alike(graph, x[:1, :3], lazy())


def wide_sums(weight_bits, limit):
    """Each is near 2^30, where float32 would be off by dozens."""
    rng, inputs = np.random.default_rng(0), 2**31 // (2 ** (weight_bits - 1) * (limit + 1))
    weight = rng.integers(2 ** (weight_bits - 2), 2 ** (weight_bits - 1), (40, inputs), np.int16)
    weight[::2] *= -1
    nodes = Input("x", (inputs,), limit), Sum("sum", (40,), (Projection("x", Dense(weight)),))
    x = rng.integers(limit // 2, limit + 1, (40, 2, inputs))
    return Graph(nodes, (Output("sum", (40,)),), arithmetic=LOIHI), x


@pytest.mark.parametrize("weight_bits, limit", [(8, 32767), (16, 255), (16, 1), (12, 1023)])
def test_wide_sums_are_exact_whatever_precision_the_user_has_set(weight_bits, limit):
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            assert_alike(*wide_sums(weight_bits, limit))
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def leaky():
    return snn.Leaky(0.8, init_hidden=True)


def gradients(graph, x, device):
    model = Trainable(graph, 2**15 - 1, {})
    model.spike_prices = {graph.populations[0].name: 0.1}
    torch.manual_seed(0)
    with on_device(device):
        sum((each * torch.randn(each.shape)).sum() for each in model(x)).backward()
    return [torch.zeros(1) if each.grad is None else each.grad for each in model.all]


@pytest.mark.parametrize("seed", range(8))
def test_the_gradients_are_the_simulators(seed):
    graph, x = random_graph(seed + 1) if seed % 8 == 7 else case(seed)
    graph = replace(graph, outputs=graph.outputs[:4])
    assert Trainable(graph, 1, {}).all
    wanted = gradients(graph, x[:2, :5], None)
    # The lazy device has no gradient of a convolution.
    is_flat = not any(isinstance(each.synapses, Conv) for _, each in graph.projections())
    for device in "cpu", *[lazy()] * is_flat, *ACCELERATORS:
        for ours, theirs in zip(gradients(graph, x[:2, :5], device), wanted, strict=True):
            torch.testing.assert_close(
                ours, theirs, rtol=1e-3, atol=1e-4 * theirs.abs().max().item()
            )


@pytest.mark.parametrize("channels", [(1, 3), (2, 16), (12, 33), (17, 64)])
def test_gradients_event_by_event_are_pytorchs(channels, monkeypatch):
    monkeypatch.setattr(backward, "SPARSE", dict.fromkeys(backward.SPARSE, np.inf))
    torch.manual_seed(0)
    first, second = channels
    model = nn.Sequential(
        *(nn.Conv2d(3, first, (3, 2), (1, 2), 1), leaky(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(first, second, 2, dilation=(2, 1)), nn.MaxPool2d(2, ceil_mode=True), leaky()),
        *(nn.Flatten(), nn.Linear(second * 4, 70), leaky()),
    )
    for each in model.parameters():
        each.data = 3 * each.data + 0.02
    x = np.random.default_rng(0).poisson(0.4, (3, 6, 3, 10, 13))
    graph = nd.compile(model, torch.zeros(1, 3, 10, 13)).integers
    for ours, theirs in zip(gradients(graph, x, None), gradients(graph, x, "cpu"), strict=True):
        assert theirs.any()
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4 * theirs.abs().max().item())


def test_it_runs_records_and_streams(classifier):
    program, x, _ = classifier
    ours, theirs = (program.run(x[:5], each, record=True) for each in ("torch", "sim"))
    np.testing.assert_array_equal(ours.raw, theirs.raw)
    for name, record in ours.records.items():
        np.testing.assert_array_equal(record.membrane, theirs.records[name].membrane)
    stream = program.stream("torch", sample_steps=x.shape[1])
    frames = np.concatenate(x[:5])
    found = np.concatenate([stream.feed(part) for part in np.split(frames, [1, 1, 7])])
    np.testing.assert_array_equal(found, np.concatenate(theirs.output))
    bad = x[:5].astype(float)
    bad[3, 2] = -1
    with pytest.raises(nd.NeurodeployError, match="holds -1 in sample 3, step 2"):
        program.run(bad, "torch")


def test_the_commands_take_a_device(cli, files, monkeypatch):
    ran, run = [], TorchSession.run.__func__
    monkeypatch.setattr(TorchSession, "run", classmethod(lambda *a: ran.append(a) or run(*a)))
    ours, theirs = (
        cli(f"validate net.ndp data.npz --tolerance 9 --json {option}").json
        for option in ("--device cpu", "")
    )
    assert ours["fixed_score"] == theirs["fixed_score"] and ours["backend"]["identical"]
    for line in "sweep net.ndp data.npz -o s.csv", "finetune net.ndp data.npz --epochs 1 -o t.ndp":
        ran.clear()
        cli(f"{line} --limit 20 --device cpu")
        assert ran
        said = cli(f"{line} --device gpu", status=2).err
        assert "--device is 'gpu'" in said and "drop --device" in said
    assert "Drop one" in cli("validate net.ndp data.npz --device cpu --scheduler x", status=2).err


def test_training_on_a_device_wins_back_what_narrow_weights_lose(classifier):
    program, x, _ = classifier
    programs = [
        nd.finetune(program, x, weight_bits=2, epochs=3, learning_rate=rate, device=device)
        for rate, device in ((1e-9, None), (None, None), (None, "cpu"))
    ]
    wanted = program.run(x, "float").output.sum(1)
    start, simulator, ours = (np.square(p.run(x).output.sum(1) - wanted).mean() for p in programs)
    assert ours < start and ours == pytest.approx(simulator, rel=0.2)
