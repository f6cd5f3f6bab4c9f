"""Our export in snnTorch's, Norse's and Sinabs' own readers."""

import nir
import numpy as np
import pytest
import sinabs
import snntorch as snn
import torch
from snn_models import Function, counts, leaky
from snntorch.import_nir import import_from_nir
from torch import nn

import neurodeploy as nd

norse = pytest.importorskip("norse.torch")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
AT_ONCE = {"reset_delay": False}
ZERO = {"reset_mechanism": "zero", **AT_ONCE}


def stepped(module, x):
    state, steps = None, []
    for frame in x.unbind(1):
        output, state = module(frame, state)
        steps.append(output)
    return torch.stack(steps, 1)


READERS = {
    "snntorch": lambda graph, x: stepped(import_from_nir(graph), x),
    "norse": lambda graph, x: stepped(norse.from_nir(graph, dt=float(graph.metadata["dt"])), x),
    "sinabs": lambda graph, x: sinabs.from_nir(graph, len(x))(x.flatten(0, 1))[0].unflatten(
        0, x.shape[:2]
    ),
}


def dense(neurons, *more):
    return nn.Sequential(nn.Linear(3, 4, bias=False), neurons, *more)


def convolutional(neurons, pool, **options):
    first, second = nn.Conv2d(2, 4, 3, **options), nn.Conv2d(4, 2, 1)
    return nn.Sequential(first, neurons(), pool, second, neurons(), nn.Flatten(), nn.Linear(8, 2))


def residual():
    layers = {"a": leaky(**ZERO), "b": leaky(**ZERO), "c": leaky(**ZERO)}
    layers |= {"first": nn.Linear(3, 3), "second": nn.Linear(3, 3)}
    return Function(lambda m, x: m.c(m.second(m.b(m.first(x)) + m.a(0.7 * x))), **layers)


def recurrent(**options):
    return nn.Sequential(nn.Linear(3, 4), snn.RLeaky(0.9, init_hidden=True, **ZERO, **options))


MODELS = {  # each with the readers that can express it
    "IF that subtracts": (lambda: dense(leaky(1.0, **AT_ONCE), nn.Linear(4, 2)), "sinabs"),
    "LIF that subtracts": (lambda: dense(leaky(**AT_ONCE)), "sinabs"),
    "IF": (lambda: dense(leaky(1.0, **ZERO), nn.Linear(4, 2)), "norse"),
    "LIF": (lambda: dense(leaky(**ZERO)), "snntorch norse"),
    "a delayed reset": (lambda: dense(leaky(reset_mechanism="zero")), "snntorch norse"),
    "a readout": (lambda: dense(leaky(**ZERO), nn.Linear(4, 2)), "snntorch norse"),
    "a membrane too": (lambda: dense(leaky(output=True, **ZERO)), "snntorch norse"),
    "several decays": (
        lambda: dense(leaky(torch.tensor([0.7, 0.8, 0.9, 0.95]), **ZERO)),
        "snntorch",
    ),
    "a current": (
        lambda: dense(snn.Synaptic(0.5, 0.9, init_hidden=True, **ZERO)),
        "snntorch norse",
    ),
    "a residual": (residual, "snntorch"),
    "recurrent": (lambda: recurrent(linear_features=4), "snntorch norse"),
    "one to one": (lambda: recurrent(all_to_all=False, V=0.3), "snntorch norse"),
    "pooled IF": (lambda: convolutional(lambda: leaky(1.0, **AT_ONCE), nn.AvgPool2d(2)), "sinabs"),
    "pooled LIF": (lambda: convolutional(lambda: leaky(**ZERO), nn.AvgPool2d(2)), "snntorch norse"),
    "max-pooled, in groups": (
        lambda: convolutional(lambda: leaky(**ZERO), nn.MaxPool2d(3, 2, 1), groups=2),
        "snntorch norse",
    ),
}


def exported(name, tmp_path):
    """Its weights are positive and small, so Sinabs' floor and its second spike play no part."""
    torch.manual_seed(0)
    model = MODELS[name][0]()
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.uniform_(layer.weight, 0, 1.2 / layer.weight[0].numel())
            layer.bias is None or nn.init.uniform_(layer.bias, 0, 0.1)
    x = np.minimum(counts(2, 30, *((2, 6, 6) if "pooled" in name else (3,))), 1)
    program = nd.compile(model, torch.from_numpy(x[:, 0]))
    program.export("nir", tmp_path / "net.nir")
    return program, x, tmp_path / "net.nir"


@pytest.mark.parametrize("name", MODELS)
def test_the_readers_give_our_output(name, tmp_path):
    program, x, path = exported(name, tmp_path)
    ours = program.run(x, "float").outputs
    assert np.ptp(ours[0])
    for reader in MODELS[name][1].split():
        with torch.no_grad():
            theirs = READERS[reader](nir.read(path), torch.from_numpy(x))
        np.testing.assert_allclose(theirs, ours[0], atol=1e-5, err_msg=reader)
    for again, first in zip(nd.compile(path).run(x, "float").outputs, ours, strict=True):
        np.testing.assert_array_equal(again, first)


def test_an_integrator_has_r_of_1_before_a_readout(tmp_path):
    graph = nir.read(exported("IF", tmp_path)[2])
    kinds = sorted(type(node).__name__ for node in graph.nodes.values())
    assert kinds == ["Affine", "Affine", "IF", "Input", "Output"]
    assert (graph.nodes["1"].r == 1).all() and import_from_nir(graph)
