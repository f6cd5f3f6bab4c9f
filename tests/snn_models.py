"""snnTorch models in the styles that people write, and a plain way to run them."""

import copy

import numpy as np
import snntorch as snn
import torch
from torch import nn

import neurodeploy as nd


def counts(*shape, density=0.4, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.integers(1, 3, shape) * (rng.random(shape) < density)).astype(np.float32)


def lively(model, gain=3.0):
    """Untrained layers hardly fire, and untrained BatchNorm does nothing."""
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.Linear | nn.modules.conv._ConvNd):
                module.weight *= gain
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                for tensor in module.weight, module.running_var:
                    tensor.uniform_(0.5, 1.5)
                for tensor in module.bias, module.running_mean:
                    tensor.uniform_(-0.3, 0.3)
    return model.eval()


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple) else (result,)


@torch.no_grad()
def run_steps(model, x):
    """A one-step model on (samples, steps, ...), from rest."""
    model = copy.deepcopy(model)
    for module in model.modules():
        if isinstance(module, snn.SpikingNeuron):
            module.reset_mem()
    steps = [as_tuple(model(frame)) for frame in torch.from_numpy(x).unbind(1)]
    return [torch.stack(each, 1).numpy() for each in zip(*steps, strict=True)]


def assert_float_equals(program, x, expected):
    found = program.run(x, backend="float").outputs
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        theirs = np.asarray(theirs)
        ours = ours if ours.ndim == theirs.ndim else ours[:, -1]
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=2e-4, rtol=1e-4)
    assert any(np.ptp(np.asarray(each)) for each in expected), "the model did nothing"


def check_one_step(model, shape, steps=20, **options):
    x = counts(3, steps, *shape)
    program = nd.compile(model, torch.zeros(2, *shape), **options)
    assert_float_equals(program, x, run_steps(model, x))
    return program, x


def leaky(beta=0.9, **options):
    return snn.Leaky(beta=beta, init_hidden=True, **options)


class Function(nn.Module):
    """A model from a function of (self, x), with its layers as keywords."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def build_classifier():
    torch.manual_seed(1)
    return lively(nn.Sequential(nn.Linear(20, 32), leaky(), nn.Linear(32, 4, bias=False), leaky()))


def small_fc():
    """Weights whose sums are exact in float, so that spike counts can be worked out by hand."""
    fc = nn.Linear(3, 2, bias=False)
    fc.weight.data = torch.tensor([[0.5, 0.25, 0.125], [0.125, 0.375, 0.25]])
    return fc
