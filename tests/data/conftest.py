import pytest
import snntorch as snn
import torch
from torch import nn

import neurodeploy as nd


@pytest.fixture(scope="session")
def echo():
    """Makes the layers of a model whose output i fires when its input i does."""

    def layers(size):
        linear = nn.Linear(size, size, bias=False)
        linear.weight.data = 1.5 * torch.eye(size)
        return linear, snn.Leaky(0.0, init_hidden=True, reset_mechanism="zero", reset_delay=False)

    return layers


@pytest.fixture(scope="session")
def pair(echo):
    """Echoes two inputs."""
    return nd.compile(nn.Sequential(*echo(2)), torch.zeros(1, 2))


@pytest.fixture(scope="session")
def square(echo):
    """Echoes the events of a 4x4 sensor."""
    model = nn.Sequential(nn.Flatten(), *echo(16))
    return nd.compile(model, torch.zeros(1, 1, 4, 4), bin="1ms", sensor="4x4")
