"""The ways in which people write time."""

import copy

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import Function, as_tuple, assert_float_equals, counts, leaky, lively
from snntorch import utils
from torch import nn

import neurodeploy as nd


def layers():
    return {
        "fc1": nn.Linear(5, 6),
        "lif1": snn.Leaky(0.9),
        "fc2": nn.Linear(6, 4),
        "lif2": snn.Leaky(0.8),
        "back": nn.Linear(6, 6),
        "top": nn.Linear(4, 6),
        "head": nn.Linear(4, 2),
    }


def steps_of(m, frames):
    mem1, mem2 = m.lif1.init_leaky(), m.lif2.init_leaky()
    for frame in frames:
        spk1, mem1 = m.lif1(m.fc1(frame), mem1)
        spk2, mem2 = m.lif2(m.fc2(spk1), mem2)
        yield spk2, mem2


def recorded(m, x):
    spikes, membranes = zip(*steps_of(m, (x[t] for t in range(x.shape[0]))), strict=True)
    return torch.stack(spikes), torch.stack(membranes, dim=0)


def preallocated(m, x):
    record = torch.zeros(len(x), x.size(1), 4)
    for step, (spikes, _) in enumerate(steps_of(m, x)):
        record[step] = spikes
    return record


def added_up(m, x):
    total = torch.zeros(x.shape[1], 4)
    for spikes, _ in steps_of(m, x):
        total += spikes
    return total


def filtered_by_hand(m, x):
    trace = 0
    for spikes, _ in steps_of(m, x):
        trace = 0.7 * trace + m.head(spikes)
    return trace


def all_steps_at_once(m, x):
    currents = m.fc1(x.flatten(0, 1)).view(len(x), -1, 6)
    mem = m.lif1.reset_mem()
    spikes = []
    for current in currents:
        spk, mem = m.lif1(current, mem)
        spikes.append(spk.unsqueeze(0))
    return m.fc2(torch.cat(spikes))


def feedback_of_spikes(m, x):
    spk, mem, record = torch.zeros(x.shape[1], 6), m.lif1.init_leaky(), []
    for frame in x:
        spk, mem = m.lif1(m.fc1(frame) + m.back(spk), mem.detach())
        record.append(mem)
    return torch.stack(record)


def feedback_of_a_current(m, x):
    """Unlike the last, the feedback's bias is missing from the first step."""
    current, mem, record = 0, m.lif1.init_leaky(), []
    for frame in x:
        spk, mem = m.lif1(m.fc1(frame) + current, mem)
        current = m.back(spk)
        record.append(mem)
    return torch.stack(record)


def feedback_from_above(m, x):
    m.m1, m.m2, spk2, record = (
        m.lif1.init_leaky(),
        m.lif2.init_leaky(),
        torch.zeros(x.shape[1], 4),
        [],
    )
    for frame in x:
        spk1, m.m1 = m.lif1(m.fc1(frame) + m.top(spk2), m.m1)
        spk2, m.m2 = m.lif2(m.fc2(spk1), m.m2)
        record.append(m.m2)
    return torch.stack(record)


def joined_with_its_past(m, x):
    spk, mem, record = torch.zeros(x.shape[1], 6), m.lif1.init_leaky(), []
    weight = torch.cat([m.fc1.weight, m.back.weight], dim=1)
    for frame in x:
        spk, mem = m.lif1(nn.functional.linear(torch.cat([frame, spk], 1), weight), mem)
        record.append(spk)
    return torch.stack(record)


def one_module_for_two_layers(m, x):
    mem1, mem2, record = torch.zeros(x.shape[1], 6), torch.zeros(x.shape[1], 6), []
    for frame in x:
        spk, mem1 = m.lif1(m.fc1(frame), mem1)
        spk, mem2 = m.lif1(m.back(spk), mem2)
        record.append(mem2)
    return torch.stack(record)


def shifted_in_time(m, x):
    return recorded(m, x + torch.cat([torch.zeros_like(x[:2]), x[:-2]]))


TIME_FIRST = {
    **{each.__name__: each for each in (
        recorded, preallocated, added_up, filtered_by_hand, all_steps_at_once, feedback_of_spikes,
        feedback_of_a_current, feedback_from_above, joined_with_its_past, one_module_for_two_layers,
        shifted_in_time,
    )},
    "summed": lambda m, x: recorded(m, x)[0].sum(0),
    "averaged": lambda m, x: recorded(m, x)[1].mean(dim=0),
    "divided by the steps": lambda m, x: added_up(m, x) / x.shape[0],
    "divided by a constant": lambda m, x: added_up(m, x) / 8,
    "summed by Python": lambda m, x: sum(spikes for spikes, _ in steps_of(m, x)),
    "a layer on the sum": lambda m, x: m.head(recorded(m, x)[0].sum(0)),
    "a layer on the mean": lambda m, x: m.head(recorded(m, x)[0].mean(0)),
    "the last step": lambda m, x: recorded(m, x)[1][-1],
    "running sum": lambda m, x: recorded(m, x)[0].cumsum(0),
}  # fmt: skip


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@torch.no_grad()
def time_first(model, x):
    found = as_tuple(model(torch.from_numpy(x).transpose(0, 1)))
    return [each.transpose(0, 1) if each.ndim == 3 else each for each in found]


@pytest.mark.slow
@pytest.mark.parametrize("name", TIME_FIRST)
def test_time_first(name, tmp_path):
    """Compiled from 8 steps and run on 23."""
    model, x = lively(Function(TIME_FIRST[name], **layers())), counts(3, 23, 5)
    program = nd.compile(model, torch.zeros(8, 4, 5), target="cpu")
    assert_float_equals(program, x, time_first(model, x))
    fixed, exact = (program.run(x, backend=backend).output for backend in ("sim", "float"))
    assert np.abs(fixed - exact).mean() < 0.05 * np.abs(exact).mean()
    program.export("nir", tmp_path / "net.nir")
    again = nd.compile(tmp_path / "net.nir", target="cpu")
    np.testing.assert_array_equal(again.run(x, backend="float").output, exact)


@pytest.mark.parametrize("example", [(4, 8, 5), (1, 8, 5), (5, 5, 5), (2, 1, 5)])
def test_batch_first(example):
    def forward(m, x):
        return torch.stack([spikes for spikes, _ in steps_of(m, x.unbind(1))], dim=1)

    model, x = lively(Function(forward, **layers())), counts(3, 11, 5)
    assert_float_equals(
        nd.compile(model, torch.zeros(example)), x, [model(torch.from_numpy(x)).detach()]
    )


def test_time_last_and_outputs_in_a_dictionary_of_lists():
    def forward(m, x):
        return {"spikes": [spikes for spikes, _ in steps_of(m, x.unbind(-1))], "note": None}

    model, x = lively(Function(forward, **layers())), counts(3, 11, 5)
    expected = torch.stack(model(torch.from_numpy(x).transpose(1, 2))["spikes"], 1).detach()
    assert_float_equals(nd.compile(model, torch.zeros(2, 5, 7)), x, [expected])


def fire_time_last(m, currents):
    return torch.stack([m.lif(current) for current in currents.unbind(-1)], -1)


TIME_LAST = {
    "W @ x": lambda m, x: fire_time_last(m, m.fc.weight @ x.flatten(1, 3)),
    "einsum": lambda m, x: fire_time_last(
        m, torch.einsum("oi,bit->bot", m.fc.weight, x.flatten(1, 3))
    ),
    "Conv1d of length 1": lambda m, x: fire_time_last(m, m.conv1d(x.flatten(1, 3))),
    "Conv3d": lambda m, x: nn.functional.max_pool3d(fire_time_last(m, m.conv3d(x)), (2, 2, 1)),
    "AvgPool3d": lambda m, x: fire_time_last(m, nn.AvgPool3d((2, 2, 1))(m.conv3d(x))),
}


@pytest.mark.parametrize("name", TIME_LAST)
@torch.no_grad()
def test_layers_on_all_steps_with_time_last(name):
    layers = {"conv1d": nn.Conv1d(32, 3, 1), "conv3d": nn.Conv3d(2, 3, (3, 3, 1), 1, (1, 1, 0))}
    model = lively(Function(TIME_LAST[name], fc=nn.Linear(32, 3), lif=leaky(), **layers))
    program, x = nd.compile(model, torch.zeros(2, 2, 4, 4, 7)), counts(3, 11, 2, 4, 4)
    assert_float_equals(program, x, [model(torch.from_numpy(x).movedim(1, -1)).movedim(-1, 1)])


@pytest.mark.parametrize("shape_only", [False, True])
def test_a_fixed_number_of_steps_and_samples(shape_only):
    def forward(m, x):
        frames = (x[t].view(2 if shape_only else 3, -1) for t in range(25))
        return torch.stack([spikes for spikes, _ in steps_of(m, frames)])

    model, x = lively(Function(forward, **layers())), counts(2 if shape_only else 3, 25, 5)
    program = (
        nd.compile(model, input_shape=(5,))
        if shape_only
        else nd.compile(model, torch.zeros(25, 3, 5))
    )
    assert program.settings.steps == 25
    assert_float_equals(program, x, time_first(model, x))


@pytest.mark.parametrize("repeat", ["in the loop", "before it", "after a layer"])
def test_a_static_input(repeat):
    def forward(m, x):
        if repeat == "after a layer":
            current, mem = m.fc1(x), m.lif1.init_leaky()
            return torch.stack([(mem := m.lif1(current, mem)[1]) for _ in range(9)])
        if repeat == "before it":
            return all_steps_at_once(m, x.unsqueeze(0).repeat(9, 1, 1))
        return recorded(m, x.expand(9, *x.shape))[0]

    model, image = lively(Function(forward, **layers())), torch.rand(3, 5)
    program = nd.compile(model, image, calibrate=image)
    assert (program.settings.steps, program.settings.static) == (9, True)
    expected = [model(image).transpose(0, 1).detach()]
    assert_float_equals(program, image.numpy(), expected)
    assert_float_equals(program, image[:, None].repeat(1, 9, 1).numpy(), expected)


def test_hidden_state_with_snntorchs_reset():
    def forward(m, x):
        utils.reset(m.net)
        return torch.stack([m.net(frame)[0] for frame in x])

    net = nn.Sequential(nn.Linear(5, 6), leaky(), nn.Linear(6, 4), leaky(output=True))
    model, x = lively(Function(forward, net=net)), counts(3, 12, 5)
    assert_float_equals(nd.compile(model, torch.zeros(6, 2, 5)), x, time_first(model, x))


def test_state_kept_on_self_in_a_model_that_has_run():
    def forward(m, x):
        m.spk, m.mem = m.lif1(m.fc1(x) + m.back(m.spk), m.mem)
        return m.spk

    model = lively(Function(forward, spk=torch.zeros(3, 6), mem=torch.zeros(3, 6), **layers()))
    x = counts(3, 12, 5)
    expected = torch.stack([model(frame) for frame in torch.from_numpy(x).unbind(1)], 1).detach()
    assert model.spk.any()
    assert_float_equals(nd.compile(model, torch.zeros(3, 5)), x, [expected])


def test_the_module_is_left_as_it_was():
    def forward(m, x):
        utils.reset(m.net)
        m.calls.append(len(x))
        return torch.stack([m.net(frame) for frame in x])

    net = nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6), nn.Dropout(), leaky())
    model = Function(forward, net=net, calls=[]).train()
    model(torch.rand(4, 3, 5))  # leaves a state that is part of an autograd graph
    weights, state, rng = copy.deepcopy(model.state_dict()), net[3].mem, torch.get_rng_state()
    known = list(snn.SpikingNeuron.instances)
    nd.compile(model, torch.zeros(4, 3, 5))
    assert all(module.training for module in model.modules())
    assert net[3].mem is state and state.any() and model.calls == [4]
    assert all(torch.equal(value, weights[key]) for key, value in model.state_dict().items())
    assert torch.equal(rng, torch.get_rng_state()) and snn.SpikingNeuron.instances == known
    assert "forward" not in vars(net[3])
