import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import counts
from torch import nn

import neurodeploy as nd

X = counts(2, 30, 6)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.lif1 = nn.Linear(6, 5, bias=False), snn.Leaky(0.75, init_hidden=True)
        self.fc2, self.lif2 = nn.Linear(5, 2), snn.Leaky(0.5, init_hidden=True)
        # On a grid, so that fixed point can follow every spike.
        self.fc1.weight.data = torch.arange(-10, 20).reshape(6, 5).T / 37

    def forward(self, x):
        return self.lif2(self.fc2(self.lif1(self.fc1(x))))


@pytest.mark.parametrize(
    "target, backend",
    [("loihi2", "float"), ("loihi2", "sim"), ("loihi2", "onnx"), ("loihi2-stock", "sim")],
)
def test_records_are_snntorchs_spikes_and_membranes(target, backend):
    program = nd.compile(model := Net(), torch.zeros(1, 6), target=target)
    found = program.run(X, backend, record=["lif1"]).records["lif1"]
    for step, frame in enumerate(torch.tensor(X, dtype=torch.float32).unbind(1)):
        spikes = model.lif1(model.fc1(frame)).detach()
        np.testing.assert_array_equal(found.spikes[:, step], spikes)
        np.testing.assert_allclose(found.membrane[:, step], model.lif1.mem.detach(), atol=2e-3)
    assert 0 < found.spikes.mean() < 1


def test_an_unknown_name_is_refused_with_those_that_there_are():
    with pytest.raises(nd.NeurodeployError, match=r"'fc1'\. Choose lif1, lif2"):
        nd.compile(Net(), torch.zeros(1, 6)).run(X, record="fc1")


def test_a_layers_integers_give_the_models_values_back():
    layer = nd.compile(model := Net(), torch.zeros(1, 6)).layers["lif1"]
    (weights,) = layer.weights
    found = weights.values * 2.0**weights.exponent / layer.scale
    np.testing.assert_allclose(found, model.fc1.weight.detach(), rtol=1e-6)
    assert weights.name == "fc1" and weights.values.dtype == np.int8
    assert (layer.threshold / layer.scale, layer.decay, layer.current_decay) == (
        pytest.approx(1),
        1024,
        4096,
    )
