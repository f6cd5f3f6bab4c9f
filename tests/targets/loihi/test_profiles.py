import pytest
import snntorch as snn
import torch
from snn_models import Function, leaky
from torch import nn

import neurodeploy as nd
from neurodeploy.targets.loihi.cores import map_cores


def mapped(*layers, shape, **options):
    program = nd.compile(nn.Sequential(*layers), torch.zeros(1, *shape), **options)
    return map_cores(program.integers, program.target.cores, program.weight_bits)


def test_a_profile_of_ones_own_refuses_with_the_layer_that_dominates(tmp_path):
    path = tmp_path / "small.toml"
    path.write_text('\ufeffbase = "loihi2"\n[cores]\nneurons = 10\nper_chip = 4\nchips = 2\n')
    assert mapped(nn.Linear(3, 80), leaky(), shape=(3,), target=path).chips == 2
    with pytest.raises(
        nd.NeurodeployError, match=r"3 chips, and small has 2. Layer '3' takes 8 of"
    ):
        mapped(nn.Linear(3, 5), leaky(), nn.Linear(5, 80), leaky(), shape=(3,), target=path)


@pytest.mark.parametrize(
    "text, message",
    [
        ('base = "loihi2"\nweight_bit = 4', "weight_bit is not one of"),
        ('base = "loihi2"\nweight_bits = "4"', "weight_bits cannot be"),
        ('base = "loihi2"\n[cores]\nchips = 0', "positive"),
        ("weight_bits = 4", "programmable_neurons is missing"),
    ],
)
def test_a_faulty_profile_names_its_key(tmp_path, text, message):
    (path := tmp_path / "chip.toml").write_text(text)
    with pytest.raises(nd.NeurodeployError, match=message):
        mapped(nn.Linear(3, 2), leaky(), shape=(3,), target=path)


def test_every_violation_is_reported_at_once():
    def step(m, x):
        m.last = m.b(m.fc(m.a(m.pool(m.conv(x)).flatten(1) + m.last)))
        return m.last

    layers = {
        "conv": nn.Conv2d(1, 1, 3, padding=1),
        "pool": nn.MaxPool2d(2),
        "fc": nn.Linear(4, 4),
        "last": 0,
    }
    model = Function(step, a=leaky(), b=snn.Synaptic(0.5, 0.9, init_hidden=True), **layers)
    with pytest.raises(nd.NeurodeployError) as refusal:
        nd.compile(model, torch.zeros(1, 1, 4, 4), target="loihi2-stock")
    for cause in "maximum of currents", "'b' feeds back to 'a'", "'b' resets by the rule":
        assert cause in str(refusal.value)
    program = nd.compile(model, torch.zeros(1, 1, 4, 4), target="cpu")
    with pytest.raises(nd.NeurodeployError, match="cycle through several layers"):
        program.run(torch.zeros(1, 2, 1, 4, 4), "lava")
