"""Layers whose channels differ much in size, as they do after BatchNorm."""

import numpy as np
import pytest
import torch
from snn_models import leaky, run_steps
from torch import nn

import neurodeploy as nd


def uneven(convolves, seed=1, **options):
    torch.manual_seed(seed)
    layer = nn.Conv2d(2, 16, 3, bias=False) if convolves else nn.Linear(18, 16, bias=False)
    layer.weight.data.view(16, -1).mul_(torch.logspace(0, 2, 16)[:, None])
    shape = (4, 60, 2, 8, 8) if convolves else (64, 60, 18)
    x = np.float32(np.random.default_rng(seed).random(shape) < 0.3)
    return nn.Sequential(layer, leaky(**options)), x


@pytest.mark.parametrize("convolves", [True, False])
@pytest.mark.parametrize("seed, calibrated", [(1, False), (2, False), (2, True)])
def test_every_channel_keeps_its_spikes(convolves, seed, calibrated):
    model, x = uneven(convolves, seed)
    program = nd.compile(model, x[:, 0], calibrate=x if calibrated else None)
    theirs, ours = (
        each.swapaxes(0, 2).reshape(16, -1).sum(1)
        for each in (run_steps(model, x)[0], program.run(x).output)
    )
    np.testing.assert_allclose(ours, theirs, rtol=0.03, atol=3)
    assert theirs[:4].max() > 500 and not program.notes


@pytest.mark.parametrize(
    "convolves, own, options, said",
    [
        (True, {}, {"target": "loihi2-stock"}, "channels (0, 1, 2, 3, 4, 5, 6, 7)"),
        (False, {"output": True}, {}, "neurons (0, 1, 2, 3, 4, 5, 6, 7)"),
    ],
)
def test_channels_that_must_share_a_scale_are_named(convolves, own, options, said):
    model, x = uneven(convolves, **own)
    (note,) = nd.compile(model, x[:, 0], **options).notes
    assert "'1'" in note and said in note


def test_a_channel_that_cannot_fire_costs_nothing():
    torch.manual_seed(0)
    layer = nn.Linear(18, 4, bias=False)
    layer.weight.data[0] *= 1e-3
    for target in "loihi2", "loihi2-stock":
        program = nd.compile(nn.Sequential(layer, leaky()), torch.zeros(1, 18), target=target)
        assert len(program.scales["1"]) == 1 and not program.notes
