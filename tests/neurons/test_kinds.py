from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from c_tools import need
from random_graphs import random_program, watched
from torch import nn

import neurodeploy as nd
from neurodeploy import backends
from neurodeploy.finetuning.trainable import Trainable
from neurodeploy.ir import Dense, Graph, Input, Output, Population, Projection, State, ranges
from neurodeploy.ir.verify import verify
from neurodeploy.neurons import kind as kinds
from neurodeploy.neurons.kind import Kind, Unit, record
from neurodeploy.neurons.lif import Lif, Reset
from neurodeploy.sim import reference
from neurodeploy.targets.loihi.widths import LOIHI


@pytest.fixture
def added(monkeypatch):
    monkeypatch.setattr(kinds, "KINDS", ["adaptive:Adaptive", *kinds.KINDS])


class AdLif(nn.Module):
    def forward(self, currents):
        v = a = spike = torch.zeros_like(currents[0])
        spikes = []
        for current in currents:
            a = 0.9 * a + spike
            v = 0.8 * v + current - 0.3 * a
            spike = (v > 1).float()
            v = v - spike
            spikes.append(spike)
        return torch.stack(spikes)


@pytest.fixture
def adaptive(added):
    """A module with two adaptive layers, its input and its labels: the busiest third."""
    model = nn.Sequential(nn.Linear(12, 24), AdLif(), nn.Linear(24, 3), AdLif())
    for layer in model[::2]:
        layer.weight.data = 2.5 * layer.weight.data + 0.05
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=300)
    x = rng.random((300, 25, 12)) < np.where(np.arange(12) // 4 == y[:, None], 0.6, 0.15)[:, None]
    return model, x.astype(np.float32), y


def test_one_file_and_one_row_add_a_kind(adaptive, tmp_path):
    need("gcc")
    model, x, _ = adaptive
    nd.compile(model, torch.zeros(25, 1, 12), calibrate=x[:32]).save(tmp_path / "net.ndp")
    program = nd.load(tmp_path / "net.ndp")
    assert [type(node.kind).__name__ for node in program.integers.populations] == ["Adaptive"] * 2
    theirs = model(torch.from_numpy(x).transpose(0, 1)).transpose(0, 1).numpy()
    assert 0.02 < theirs.mean() < 0.5
    assert (program.run(x, "float").output != theirs).mean() < 1e-3
    found = program.run(x, record=True)
    assert abs(found.output.sum() - theirs.sum()) < 0.02 * theirs.sum()
    for backend in "reference", "onnx", "c":
        other = program.run(x, backend, record=True)
        np.testing.assert_array_equal(other.raw, found.raw)
        np.testing.assert_array_equal(other.records["1"].membrane, found.records["1"].membrane)


def test_an_added_kind_trains(adaptive):
    model, x, y = adaptive
    program = nd.compile(model, torch.zeros(25, 1, 12))
    tuned = nd.finetune(program, x[:200], y[:200], epochs=15, learning_rate=1.0)
    before, after = (
        (each.run(x[200:]).output.sum(axis=1).argmax(axis=1) == y[200:]).mean()
        for each in (program, tuned)
    )
    assert before < 0.7 and after > 0.9
    assert tuned.integers.populations[0].kind == program.integers.populations[0].kind


@pytest.mark.slow
def test_an_added_kind_runs_on_lava(adaptive):
    model, x, _ = adaptive
    program = nd.compile(model, torch.zeros(25, 1, 12))
    np.testing.assert_array_equal(program.run(x[:3], "lava").raw, program.run(x[:3]).raw)


def test_what_cannot_hold_an_added_kind_refuses_it(adaptive, tmp_path):
    model, example = adaptive[0], torch.zeros(25, 1, 12)
    with pytest.raises(nd.NeurodeployError, match=r"Layer '1'.*loihi2-stock cannot follow"):
        nd.compile(model, example, target="loihi2-stock")
    with pytest.raises(nd.NeurodeployError, match="Layer '1'"):
        nd.compile(model, example).export("netx", tmp_path / "out")


def test_a_file_whose_kind_is_unknown_is_refused(adaptive, monkeypatch, tmp_path):
    nd.compile(adaptive[0], torch.zeros(25, 1, 12)).save(tmp_path / "net.ndp")
    monkeypatch.setattr(kinds, "KINDS", kinds.KINDS[1:])
    with pytest.raises(nd.NeurodeployError, match="no kind of neuron 'Adaptive'"):
        nd.load(tmp_path / "net.ndp")


@dataclass(frozen=True)
class Busy(Kind):
    """It uses every operation: a threshold that adapts, a floor, a cap and a refractory time."""

    states = "u", "v", "a", "wait"
    reset = "zero"

    @property
    def parameters(self):
        own = {"threshold": Unit.THRESHOLD, "floor": Unit.STATE, "pause": Unit.COUNT}
        return super().parameters | own

    def step(self, n):
        u = n.charge(n.leak(n.u, n.alpha))
        v = n.greatest(n.saturate(n.leak(n.v, n.beta) + u + n.drive), n.floor)
        v = n.where(n.wait > 0, 0, v)
        spike = v > n.threshold + n.a
        a = n.least(n.a - (n.a >> 2) + n.where(spike, n.threshold * 3, 0), n.threshold * 4)
        wait = n.where(spike, n.pause, n.greatest(n.wait - 1, 0))
        return spike, {"u": u, "v": n.where(spike, 0, v), "a": a, "wait": wait}


@pytest.mark.parametrize("seed", range(6))
def test_every_operation_gives_the_same_integers_on_every_back_end(seed):
    need("gcc")

    def busy(node):
        levels = {"floor": np.int32([-5000]), "pause": np.int32([2])}
        return replace(node, kind=Busy(), parameters=node.parameters | levels)

    graph, x = random_program(seed, layers=3)
    graph = graph.map_populations(lambda node: node if node.threshold is None else busy(node))
    taps = [
        State(f"{n.name}.a", n.shape, n.name, "a") for n in graph.populations if n.kind == Busy()
    ]
    verify(graph := replace(graph, nodes=(*graph.nodes, *taps)))
    watch = [*watched(graph), *(tap.name for tap in taps)]
    expected = reference.run(graph, x, watch)
    for backend in "sim", "onnx", "c":
        found = backends.session_of(backend).run(graph, x, watch)
        assert found.overflows == expected.overflows
        for ours, theirs in zip(found.signals, expected.signals, strict=True):
            np.testing.assert_array_equal(ours, theirs)


class _Surrogate:
    """The operations in PyTorch, whose own autograd then gives the gradient."""

    add = staticmethod(lambda x, y: x + y)
    subtract = staticmethod(lambda x, y: x - y)
    multiply = staticmethod(lambda x, y: x * y)
    least = staticmethod(lambda x, y: torch.where(x > y, y, x))
    greatest = staticmethod(lambda x, y: torch.where(x > y, x, y))
    charge = staticmethod(lambda x, synaptic: x + 64 * synaptic)
    saturate = staticmethod(lambda x: x)
    where = staticmethod(lambda c, yes, no: torch.where(c > 0.5, 1.0 * yes, 1.0 * no))

    def shift(self, x, bits):
        return (share := x / 2**bits) + (share.floor() - share).detach()

    def leak(self, x, kept):
        return (share := x * kept / 4096) + (share.trunc() - share).detach()

    def greater(self, x, y):
        soft = torch.atan(torch.pi * (x - y) / (64 * 100)) / torch.pi
        return (x > y) + (soft - soft.detach())


@pytest.mark.parametrize("kind", [*map(Lif, Reset), Busy()], ids=str)
def test_the_printed_gradient_is_autograds(kind):
    rng = np.random.default_rng(0)
    link = Projection("input", Dense(rng.integers(-40, 70, (5, 6)).astype(np.int8)))
    given = {"alpha": 2000, "beta": 3500, "threshold": 6400, "floor": -900, "pause": 1}
    node = Population("n", (5,), (link,), kind, {k: np.int32([v]) for k, v in given.items()})
    nodes = Input("input", (6,), limit=1), node, State("v", (5,), "n")
    model = Trainable(
        Graph(nodes, (Output("n", (5,)), Output("v", (5,))), arithmetic=LOIHI), 127, {}
    )
    x, gains = (
        rng.random((3, 20, 6)) < 0.4,
        torch.randn(2, 3, 20, 5) * torch.tensor([[[[1e4]]], [[[1.0]]]]),
    )
    (torch.stack(ours := model(x.astype(np.uint8))) * gains).sum().backward()

    weight = torch.tensor(link.synapses.weight, dtype=torch.float64, requires_grad=True)
    step, theirs = record(kind, LOIHI), []
    values = {k: torch.tensor(v, dtype=torch.float64) for k, v in node.parameters.items()}
    states = dict.fromkeys(kind.states, torch.zeros(3, 5, dtype=torch.float64))
    for frame in torch.from_numpy(x).double().unbind(1):
        now = values | states | {"synaptic": frame @ weight.T}
        reference.evaluate(step.operations, _Surrogate(), now)
        states = {name: now[each] for name, each in step.after.items()}
        theirs.append(torch.stack([now[step.spike], states["v"]]))
    ((theirs := torch.stack(theirs, 2)) * gains).sum().backward()
    assert torch.equal(torch.stack(ours).double(), theirs) and 0 < theirs[0].mean() < 1
    torch.testing.assert_close(model.weights[link].grad.double(), weight.grad, rtol=1e-3, atol=1)


def test_a_step_cannot_branch():
    class Branching(Lif):
        def step(self, neuron):
            return (neuron.v, {}) if neuron.v > neuron.threshold else (None, {})

    with pytest.raises(TypeError, match=r"neuron\.where"):
        record(Branching(), LOIHI)


def test_a_saturated_state_is_bounded_though_its_current_may_wrap():
    """Or else the C would take its slow leak, for 32 bits."""
    weights = Projection("input", Dense(np.full((1, 1), 127, np.int8)))
    node = Population("n", (1,), (weights,), Lif(Reset.SUBTRACT), {"beta": np.array([4000])})
    _, bounds = ranges.bounded_step(node, {"input": ranges.Range(0, 2**15)}, LOIHI)
    assert bounds["u"] == ranges.ANY and bounds["v"].peak == LOIHI.state_max
