"""The verdict's one remedy must clear the usual kinds of model, or say why it cannot."""

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import counts, leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.sim import reference
from neurodeploy.targets.lava.export import verdict
from neurodeploy.targets.loihi import adapt


def compiled(*layers, shape=(6,)):
    return nd.compile(lively(nn.Sequential(*layers)), torch.zeros(1, *shape), steps=6)


def remedied(program):
    x = counts(4, 6, *program.input_shape)
    return nd.finetune(program, x, target="loihi2-stock", reset_to_zero=True, epochs=1)


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_membrane_that_never_resets_stays_whole_beside_its_spikes(recurrent):
    torch.manual_seed(0)
    rule = {"reset_mechanism": "none", "init_hidden": True, "output": True}
    last = snn.RLeaky(0.8, linear_features=3, **rule) if recurrent else snn.Leaky(0.8, **rule)
    program, x = compiled(nn.Linear(6, 3), last), counts(4, 6, 6)
    assert verdict(program).obstacles
    tuned = remedied(program)
    assert not verdict(tuned).obstacles
    assert nd.validate(tuned, x, backend="reference").backend.identical
    if not recurrent:
        graph = adapt.reset_to_zero(program.original, [])
        spikes, membrane = reference.run(graph, x, [each.source for each in graph.outputs]).signals
        assert spikes.any()
        np.testing.assert_allclose(membrane, program.run(x, "float").outputs[1], atol=1e-5)


def test_a_maximum_that_cannot_move_does_not_send_the_user_in_a_circle():
    program = compiled(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), leaky(output=True), shape=(1, 6, 6))
    with pytest.raises(nd.NeurodeployError, match=r"'1' cannot move.*--outputs"):
        remedied(program)


class Summed(nn.Module):
    def __init__(self, over_time):
        super().__init__()
        self.first, self.hidden = nn.Linear(6, 8), snn.Leaky(0.9)
        self.second, self.last = nn.Linear(8, 3), snn.Leaky(0.8, reset_mechanism="none")
        self.over_time = over_time

    def forward(self, x):
        hidden, last, membranes = self.hidden.reset_mem(), self.last.reset_mem(), []
        for step in x:
            spikes, hidden = self.hidden(self.first(step), hidden)
            _, last = self.last(self.second(spikes), last)
            membranes.append(last)
        return self.over_time(torch.stack(membranes), 0)


@pytest.mark.parametrize("over_time", [torch.sum, torch.mean])
def test_the_host_sums_a_membrane_over_time_since_no_stock_neuron_sends_one(over_time):
    torch.manual_seed(0)
    model, x = lively(Summed(over_time)), counts(4, 6, 6)
    given = torch.as_tensor(x).float().transpose(0, 1)
    stock = nd.compile(model, given, target="loihi2-stock")
    assert [each.name for each in stock.integers.populations] == ["hidden", "last"]
    expected = model(given).detach()
    np.testing.assert_allclose(stock.run(x, "float").output[:, -1], expected, atol=1e-5)
    np.testing.assert_allclose(
        stock.run(x).output[:, -1], expected, atol=0.1 * expected.abs().max()
    )

    program = nd.compile(model, given, steps=6)
    (remedy,) = [line for line in verdict(program).lines() if line.startswith("Remedy")]
    assert "finetune" in remedy and "read spikes" not in remedy
    assert not verdict(remedied(program)).obstacles


@pytest.mark.parametrize("target, is_told", [("loihi2", True), ("cpu", False)])
def test_only_those_who_compile_for_loihi_hear_of_its_obstacles(cli, target, is_told):
    model = nn.Sequential(nn.Linear(6, 3), leaky(output=True))
    nd.compile(lively(model), torch.zeros(1, 6), target=target).save("net.ndp")
    assert ("Obstacle" in cli("inspect net.ndp").out) == is_told
