import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import counts, leaky, lively
from torch import nn

import neurodeploy as nd

X, EXAMPLE = counts(3, 20, 4), torch.zeros(1, 4)


class Branches(nn.Module):
    """Returns its hidden spikes, a head's spikes and membrane, and a second head's spikes."""

    def __init__(self):
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(4, 5), leaky())
        self.head = nn.Sequential(nn.Linear(5, 3), snn.Leaky(0.9, init_hidden=True, output=True))
        self.side = nn.Sequential(nn.Linear(5, 2), leaky())

    def forward(self, x):
        hidden = self.hidden(x)
        return hidden, *self.head(hidden), self.side(hidden)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return lively(Branches())


def floats(model, **options):
    return nd.compile(model, EXAMPLE, **options).run(X, "float").outputs


def test_outputs_keeps_those_given_and_drops_the_layers_of_the_rest(model, tmp_path):
    nd.compile(model, EXAMPLE, outputs=[2, 0], output_names=["v", "h"]).save(tmp_path / "net.ndp")
    program, whole = nd.load(tmp_path / "net.ndp"), floats(model)
    for kept, index in zip(program.run(X, "float").outputs, (2, 0), strict=True):
        np.testing.assert_array_equal(kept, whole[index])
    assert len(program.integers.populations) == 2 and program.output_names == ("v", "h")
    assert [each.position for each in program.integers.outputs] == [2, 0]


@pytest.mark.parametrize("outputs", [[4], ["box"], [], [1, 1], [1.5]])
def test_outputs_that_the_model_lacks_are_refused(model, outputs):
    with pytest.raises(nd.NeurodeployError, match="--outputs"):
        nd.compile(model, EXAMPLE, outputs=outputs)


def test_a_readout_applies_to_every_layer_that_is_returned(model):
    whole, membranes = floats(model), floats(model, readout="membrane")
    assert [each.shape[2] for each in membranes] == [5, 3, 2]
    np.testing.assert_array_equal(membranes[1], whole[2])
    for total, index in zip(floats(model, readout="accumulate"), (0, 1, 3), strict=True):
        np.testing.assert_array_equal(total, whole[index].cumsum(1))


def test_names_may_be_those_of_the_values(model, tmp_path):
    nd.compile(model, EXAMPLE, outputs=[3], output_names=["x", "y"]).save(tmp_path / "net.ndp")
    program = nd.load(tmp_path / "net.ndp")
    assert program.integers.outputs[0].value_names == ("x", "y") and len(program.output_names) == 1
    with pytest.raises(nd.NeurodeployError, match="Give 1, one for each output, or 2"):
        nd.compile(model, EXAMPLE, outputs=[3], output_names=["x", "y", "z"])
