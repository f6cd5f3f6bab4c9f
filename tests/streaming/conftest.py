import pytest
import snntorch as snn
import torch
from snn_models import leaky, lively
from torch import nn

import neurodeploy as nd


@pytest.fixture(scope="session")
def echo():
    """On a 4x4 sensor, each output fires when its pixel does."""
    fc = nn.Linear(16, 16, bias=False)
    fc.weight.data = 1.5 * torch.eye(16)
    lif = snn.Leaky(0.0, init_hidden=True, reset_mechanism="zero", reset_delay=False)
    model = nn.Sequential(nn.Flatten(), fc, lif)
    return nd.compile(model, torch.zeros(1, 1, 4, 4), bin="1ms", sensor="4x4")


@pytest.fixture(scope="session")
def accumulator():
    torch.manual_seed(0)
    model = lively(nn.Sequential(nn.Conv2d(2, 3, 3), leaky(), nn.Flatten(), nn.Linear(72, 4)))
    options = {"readout": "accumulate", "bin": "1ms", "sensor": "16x12", "steps": 4}
    return nd.compile(model, torch.zeros(1, 2, 6, 8), **options)
