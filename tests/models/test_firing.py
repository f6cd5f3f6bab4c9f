import pytest
import torch

from neurodeploy.models.localizer import Localizer, Spiking
from neurodeploy.models.regressor import Regressor


def assert_same_gradients(model, quick, plain):
    found = []
    for output in quick, plain:
        wanted = torch.linspace(-1, 1, output.numel(), dtype=output.dtype).view_as(output)
        found.append(torch.autograd.grad((output * wanted).sum(), [*model.parameters()]))
    torch.testing.assert_close(quick, plain)
    for ours, theirs in zip(*found, strict=True):
        assert theirs.any()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-3 * theirs.abs().max().item())


@pytest.mark.parametrize("recurrent", [False, True])
def test_the_regressor_trains_with_snntorchs_gradients(recurrent):
    torch.manual_seed(0)
    model, x = Regressor(12, recurrent, height=4, width=5, beta=0.8), torch.rand(3, 15, 1, 4, 5)
    model.fc1.weight.data *= 10
    model.fc2.weight.data *= 4
    assert_same_gradients(model, model(x), model.eval()(x))


@pytest.mark.parametrize("trainable_coding", [False, True])
def test_the_localizer_trains_with_snntorchs_gradients(trainable_coding):
    torch.manual_seed(0)
    model = Localizer(10, 4, 40, steps=3, trainable_coding=trainable_coding)
    x = torch.rand(4, 1 if trainable_coding else 3, 2, 40, 40).expand(4, 3, 2, 40, 40)
    quick, model.training = model(x), False
    for each in model.modules():  # BatchNorm stays in training
        each.training &= not isinstance(each, Spiking)
    assert_same_gradients(model, quick, model(x))
