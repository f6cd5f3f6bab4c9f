"""Models so small that the right verdict is plain."""

from dataclasses import replace

import numpy as np
import torch
from snn_models import Function, leaky
from torch import nn

import neurodeploy as nd

Y = np.arange(300) % 3
X = np.repeat(np.eye(3, dtype=np.uint8)[Y][:, None], 20, 1)  # 20 steps of a one-hot input
W = np.array([[1, 0, 0], [-1, 0.2, 0], [-1, 0, 0.2]])  # at 2 bits, neurons 1 and 2 never fire
UNTRAINED = 0.02 * np.eye(3) + [[0.5], [0.45], [0.45]]  # always answers 0


def linear(weight, bias=None):
    weight = torch.tensor(np.array(weight), dtype=torch.float32)
    layer = nn.Linear(*weight.shape[::-1], bias=bias is not None)
    layer.weight.data = weight
    if bias is not None:
        layer.bias.data = torch.tensor(bias, dtype=torch.float32)
    return layer


def net(weight, **options):
    return nn.Sequential(linear(weight), leaky(**options))


def two_heads(second=W):
    return Function(lambda self, x: (self.a(x), self.b(x)), a=net(0.6 * np.eye(3)), b=net(second))


def hidden_first():
    def forward(self, x):
        hidden = self.a(x)
        return hidden, self.b(hidden)

    return Function(forward, a=net(2 * np.eye(3)[[1, 2, 0]]), b=net(W[:, [1, 2, 0]]))


def sound(model, inputs=3, **options):
    return nd.compile(model, torch.zeros(1, inputs), **options)


def ruined(model):
    return sound(model, weight_bits=2)


def standing_for(program, original):
    """The program, as if it had been compiled from another model."""
    return replace(program, original=original, floats=original)
