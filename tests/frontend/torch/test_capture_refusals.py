"""What cannot be deployed is refused with its place, and never compiled to something else."""

import inspect
import re

import pytest
import snntorch as snn
import torch
from snn_models import Function, leaky, lively
from torch import nn

import neurodeploy as nd


def refusal(function, example=(2, 4), **more):
    layers = {"fc": nn.Linear(4, 4), "a": leaky(), "b": leaky(), "lif": snn.Leaky(0.9)}
    with pytest.raises(nd.NeurodeployError) as raised:
        nd.compile(lively(Function(function, **layers | more)), torch.zeros(example))
    return str(raised.value)


def test_every_place_is_named_at_once():
    def forward(m, x):
        squashed = torch.tanh(m.fc(x))
        gated = m.a(squashed) * m.b(x)
        normed = m.norm(gated)
        return m.lstm(normed)

    message = refusal(forward, norm=nn.LayerNorm(4), lstm=snn.SLSTM(4, 4, init_hidden=True))
    first = inspect.getsourcelines(forward)[1]
    for offset, cause in enumerate(["tanh", "multiplies two signals", "layer_norm", "SLSTM"], 1):
        assert re.search(rf"test_capture_refusals.py:{first + offset}\b.*{cause}", message)
    assert message.startswith("4 things")


def test_a_layer_in_a_sequential_is_named():
    with pytest.raises(nd.NeurodeployError, match=r"Layer '1' \(ReLU\): calls relu.*snn.Leaky"):
        nd.compile(nn.Sequential(nn.Linear(4, 4), nn.ReLU(), leaky()), torch.zeros(2, 4))


def test_leaky_parallel_is_told_what_to_write_and_that_gives_its_spikes():
    fused, x = snn.LeakyParallel(3, 2, beta=0.8), 3 * torch.randn(30, 4, 3)
    with pytest.raises(nd.NeurodeployError, match=r"floor at zero.*\(beta \* v \+ x\).relu"):
        nd.compile(fused, x)

    def advised(m, x):
        v, spikes = 0, []
        for frame in x:
            v = (0.8 * v + m.fc(frame)).relu()
            spikes.append((v > 1).float())
        return torch.stack(spikes)

    fc, rnn = nn.Linear(3, 2), fused.rnn
    fc.load_state_dict({"weight": rnn.weight_ih_l0, "bias": rnn.bias_ih_l0 + rnn.bias_hh_l0})
    found = nd.compile(Function(advised, fc=fc), x).run(x.transpose(0, 1), "float").output
    assert found.any() and torch.equal(torch.from_numpy(found), fused(x).transpose(0, 1))


def test_one_cause_in_many_layers_is_told_once():
    model = nn.Sequential(*(each for _ in range(9) for each in (nn.Linear(4, 4), nn.Tanh())))
    with pytest.raises(nd.NeurodeployError, match=r"^Layer '1' .* '3', '5', '7' and 5 more"):
        nd.compile(model, torch.zeros(2, 4))


def loop(step):
    def forward(m, x):
        state, record = m.lif.init_leaky(), []
        for t, frame in enumerate(x):
            out, state = step(m, t, frame, state)
            record.append(out)
        return torch.stack(record)

    return forward


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda m, x: m.a(x) if x.sum() > 1e9 else m.b(x), "data-dependent branch"),
        (lambda m, x: m.a(x * x.max().item()), "out of PyTorch"),
        (lambda m, x: m.a(torch.from_numpy(x.numpy())), "out of PyTorch"),
        (lambda m, x: m.a(x + torch.rand(4)), "differs from the captured network"),
        (lambda m, x: m.a(nn.functional.dropout(x)), "training=self.training"),
        (lambda m, x: m.a(x - x.mean(0)), "mixes samples"),
        (lambda m, x: m.a(m.fc(x).long().float()), "calls long"),
        (lambda m, x: m.a(m.fc(m.a(x))), "twice|state"),
        (lambda m, x: m.lif(x, torch.ones_like(x))[0], "neither zero nor its own"),
        (lambda m, x: m.b(m.a(x).softmax(-1)), "goes on from softmax"),
        (lambda m, x: m.a(x[:, x[0].argsort()]), "argsort"),
        (lambda m, x: None, r"snn_models.py:\d+, in Function: forward returns no tensor"),
        (lambda m, x: m.fc(x[:, :3]), "does not run on an input of this shape"),
        (lambda m, x: m.fc(m.a(x)[..., :3]), "does not run on an input of this shape"),
    ],
)
def test_one_step(function, cause):
    assert re.search(cause, refusal(function))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (loop(lambda m, t, x, v: m.lif(x * 0.5**t, v)), "each step has other gains"),
        (loop(lambda m, t, x, v: m.lif(x if t != 2 else 0 * x, v)), "differs"),
        (loop(lambda m, t, x, v: m.lif(x, v * 0.5)), "pass the state on unchanged"),
        (loop(lambda m, t, x, h: (m.a(h := m.fc(h) + x if t else x), h)), "state of its own"),
        (lambda m, x: loop(lambda m, t, x, v: m.lif(x, v))(m, x)[2:], r"only \d+ of its"),
        (
            lambda m, x: loop(lambda m, t, x, v: m.lif(x, v))(m, x)[::2].sum(0),
            "only some of the steps",
        ),
    ],
)
def test_over_time(function, cause):
    assert re.search(cause, refusal(function, (6, 2, 4)))


@pytest.mark.parametrize(
    ("neuron", "cause"),
    [
        (lambda: leaky(state_quant=torch.round), "state_quant"),
        (lambda: leaky(spike_grad=lambda v: (v >= 0).float()), "spike_grad"),
        (lambda: snn.Alpha(0.9, 0.8, init_hidden=True), "Alpha"),
        (
            lambda: leaky(threshold=-1.0, reset_mechanism="zero", reset_delay=False),
            "negative threshold",
        ),
    ],
)
def test_neurons(neuron, cause):
    assert cause in refusal(lambda m, x: m.a(m.fc(x)), a=neuron())


def test_assertions_on_the_input_are_no_branches():
    def forward(m, x):
        assert not torch.isnan(x).any()
        return m.lif(x)

    assert nd.compile(Function(forward, lif=leaky()), torch.zeros(2, 4)).input_shape == (4,)


def test_a_layer_that_cannot_fire_compiles_and_is_reported():
    model = nn.Sequential(nn.Linear(4, 4), leaky(), nn.Linear(4, 4), leaky())
    nn.init.zeros_(model[2].weight), nn.init.constant_(model[2].bias, -1)
    notes = nd.compile(model, torch.zeros(2, 4)).notes
    assert [note[:24] for note in notes if "fired" in note] == ["'3' fired on none of the"]
