"""The float back end must give snnTorch's own spikes and membranes."""

import itertools

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import Function, check_one_step, counts, leaky, lively, run_steps
from torch import nn
from torch.nn import functional as F

import neurodeploy as nd

RESETS = list(itertools.product(["subtract", "zero", "none"], [True, False]))
HIDDEN = {"init_hidden": True, "output": True}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.slow
@pytest.mark.parametrize(("mechanism", "delay"), RESETS)
@pytest.mark.parametrize(
    "make",
    [
        lambda **k: snn.Leaky(0.8, **k),
        lambda **k: snn.Leaky(1.0, threshold=0.6, **k),
        lambda **k: snn.Leaky(torch.rand(6) * 1.3, torch.rand(6) + 0.2, learn_beta=True, **k),
        lambda **k: snn.Leaky(0.9, graded_spikes_factor=0.5, **k),
        lambda **k: snn.Synaptic(0.7, 0.8, **k),
        lambda **k: snn.RLeaky(0.8, linear_features=6, **k),
        lambda **k: snn.RLeaky(0.8, V=torch.randn(6), all_to_all=False, **k),
        lambda **k: snn.RLeaky(0.8, V=0.5, all_to_all=False, **k),
    ],
)
def test_neurons_in_every_reset_rule(make, mechanism, delay):
    neuron = make(reset_mechanism=mechanism, reset_delay=delay, **HIDDEN)
    check_one_step(lively(nn.Sequential(nn.Linear(5, 6), neuron)), (5,))


@pytest.mark.slow
@pytest.mark.parametrize(("mechanism", "delay"), RESETS)
def test_rsynaptic_ignores_its_reset_delay(mechanism, delay):
    def forward(self, x):
        return self.lif(
            self.fc(x),
            self.lif.spk.expand(len(x), 6) if self.lif.spk.numel() else torch.zeros(len(x), 6),
            self.lif.syn,
            self.lif.mem if self.lif.mem.numel() else torch.zeros(len(x), 6),
        )

    lif = snn.RSynaptic(0.6, 0.8, linear_features=6, reset_mechanism=mechanism, reset_delay=delay)
    check_one_step(lively(Function(forward, fc=nn.Linear(5, 6), lif=lif)), (5,))


@pytest.mark.parametrize("mechanism", ["subtract", "zero", "none"])
def test_lapicque(mechanism):
    neuron = snn.Lapicque(R=5.0, C=1.0, time_step=0.5, reset_mechanism=mechanism, **HIDDEN)
    check_one_step(lively(nn.Sequential(nn.Linear(5, 6), neuron)), (5,))


def test_alpha_without_a_reset():
    alpha = snn.Alpha(0.9, 0.7, reset_mechanism="none", **HIDDEN)
    model = Function(lambda self, x: self.lif(self.fc(x))[::3], fc=nn.Linear(5, 6), lif=alpha)
    check_one_step(lively(model), (5,))


def test_a_changed_reset_mechanism_leaves_the_old_one_in_force():
    model = lively(nn.Sequential(nn.Linear(5, 6), leaky(output=True)))
    model[1].reset_mechanism = "zero"
    check_one_step(model, (5,))


IMAGE_LAYERS = {
    "strided": lambda: [nn.Conv2d(2, 4, 3, 2, 1)],
    "non-square": lambda: [nn.Conv2d(2, 4, (3, 2), (1, 2), (0, 1))],
    "same, even": lambda: [nn.Conv2d(2, 4, (2, 4), padding="same")],
    "dilated groups": lambda: [nn.Conv2d(2, 6, 3, padding=2, dilation=2, groups=2)],
    "reflecting": lambda: [nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect")],
    "norm after": lambda: [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)],
    "norm across padding": lambda: [nn.BatchNorm2d(2), nn.Conv2d(2, 4, 3, padding=1)],
    "two convolutions": lambda: [nn.Conv2d(2, 3, 3, padding=1), nn.Conv2d(3, 4, 3, padding=1)],
    "pool of currents": lambda: [nn.Conv2d(2, 4, 3), nn.AvgPool2d(2)],
    "pool of spikes": lambda: [nn.Conv2d(2, 8, 3), leaky(), nn.AvgPool2d(2), nn.Conv2d(8, 4, 2, 2)],
    "uneven pool": lambda: [nn.AvgPool2d(3, 2, 1, True, False), nn.Conv2d(2, 4, 3)],
    "sum pool": lambda: [nn.Conv2d(2, 4, 3), leaky(), nn.LPPool2d(1, 2)],
    "adaptive": lambda: [nn.Conv2d(2, 4, 3), leaky(), nn.AdaptiveAvgPool2d((3, 2))],
    "global": lambda: [
        nn.Conv2d(2, 4, 3),
        leaky(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 3),
    ],
    "maximum of spikes": lambda: [
        nn.Conv2d(2, 4, 3),
        leaky(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(4, 2, 1),
    ],
    "maximum, rounded up": lambda: [nn.Conv2d(2, 4, 3), leaky(), nn.MaxPool2d(2, ceil_mode=True)],
    "maximum of input": lambda: [nn.MaxPool2d(2), nn.Conv2d(2, 4, 3)],
    "padded": lambda: [nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(2, 4, 3)],
    "upsampled": lambda: [
        nn.Conv2d(2, 4, 3, 2),
        leaky(),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(4, 2, 3),
    ],
    "transposed": lambda: [nn.ConvTranspose2d(2, 3, 3, 2, 1, 1)],
    "transposed, of spikes": lambda: [
        nn.Conv2d(2, 4, 3, 2),
        leaky(),
        nn.ConvTranspose2d(4, 6, (2, 3), (3, 1), (2, 0), (1, 0), groups=2, dilation=(1, 2)),
    ],
    "transposed, one-dimensional": lambda: [nn.Flatten(2), nn.ConvTranspose1d(2, 3, 4, 2, 1)],
    "idle layers": lambda: [nn.Dropout(), nn.Conv2d(2, 4, 3), nn.Identity(), nn.Dropout2d()],
    "flat": lambda: [nn.Flatten(), nn.Linear(180, 7), nn.BatchNorm1d(7), nn.Linear(7, 5)],
    "flat to image": lambda: [
        nn.Flatten(),
        nn.Linear(180, 32),
        leaky(),
        nn.Unflatten(1, (2, 4, 4)),
        nn.Conv2d(2, 3, 3),
    ],
    "last axis": lambda: [nn.Linear(10, 4)],
    "one-dimensional": lambda: [
        nn.Flatten(2),
        nn.Conv1d(2, 4, 5, 2, 1),
        nn.BatchNorm1d(4),
        leaky(),
        nn.MaxPool1d(2),
        nn.AvgPool1d(2),
        nn.Conv1d(4, 2, 3, padding="same"),
    ],
    "per channel": lambda: [
        nn.Conv2d(2, 4, 3),
        leaky(torch.rand(4, 1, 1), threshold=torch.rand(4, 1, 1) + 0.5),
    ],
    "recurrent": lambda: [
        nn.Conv2d(2, 4, 3),
        snn.RLeaky(0.8, conv2d_channels=4, kernel_size=3, init_hidden=True),
    ],
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_layers(name, tmp_path):
    model = lively(nn.Sequential(*IMAGE_LAYERS[name](), leaky(0.7, output=True)))
    program, x = check_one_step(model, (2, 9, 10))
    np.testing.assert_array_equal(program.run(x).raw, program.run(x, backend="reference").raw)
    many = counts(30, *x.shape[1:])
    fixed, exact = (program.run(many, backend).output.sum(1) for backend in ("sim", "float"))
    assert np.abs(fixed - exact).sum() <= 0.06 * exact.sum()  # counts, since phases drift
    program.export("nir", tmp_path / "net.nir")
    np.testing.assert_array_equal(nd.compile(tmp_path / "net.nir").run(x).raw, program.run(x).raw)


WIRINGS = {
    "residual": lambda m, x: m.drop(m.a(m.conv(x))) + x,
    "SEW, then a maximum": lambda m, x: m.b(m.mix(F.max_pool2d(m.a(m.conv(x)) + m.c(x), 2))),
    "into a membrane": lambda m, x: m.b(m.mix(m.a(m.conv(x))) + 0.5 * x),
    "difference": lambda m, x: m.b(torch.sub(m.conv(x), m.a(x), alpha=2) / 2 + 0.1 - (-x)),
    "in place": lambda m, x: m.b(m.conv(x).mul_(0.5).add_(m.a(x))),
    "channels joined": lambda m, x: m.b(m.wide(torch.cat([m.a(m.conv(x)), x], dim=1))),
    "currents joined": lambda m, x: m.b(torch.cat([m.conv(x), m.mix(x)], dim=1)),
    "features joined": lambda m, x: m.b(
        m.fc(torch.cat([m.a(x[:, 0]).flatten(1), x[:, 1].reshape(len(x), -1)], 1))
    ),
    "channels last": lambda m, x: m.b(
        m.fc(m.a(m.conv(x)).permute(0, 2, 3, 1).reshape(x.size(0), -1))
    ),
    "mean of a plane": lambda m, x: m.b(
        m.a(m.conv(x)).mean(dim=(2, 3)) @ torch.tensor([[1.0, 2], [3, -1]])
    ),
    "sum of channels": lambda m, x: m.b(m.a(m.conv(x)).sum(1)),
    "a current as output": lambda m, x: m.fc(m.a(m.conv(x)).view(-1, 72)),
    "a membrane into a layer": lambda m, x: m.fc(torch.flatten(m.read(m.conv(x))[1], 1)),
    "logging": lambda m, x: (setattr(m, "rate", m.a(x).sum().tanh()), m.b(m.conv(x)))[1],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WIRINGS)
def test_wiring(name, tmp_path):
    layers = {
        "conv": nn.Conv2d(2, 2, 3, padding=1),
        "mix": nn.Conv2d(2, 2, 1),
        "wide": nn.Conv2d(4, 3, 3),
    }
    layers |= {"fc": nn.Linear(72, 4), "drop": nn.Dropout(), "read": leaky(output=True)}
    model = lively(Function(WIRINGS[name], a=leaky(), b=leaky(), c=leaky(), **layers))
    program, x = check_one_step(model, (2, 6, 6))
    many = counts(30, *x.shape[1:])
    exact = program.run(many, "float").output
    # At 8 bits spikes shift by a step, in snnTorch too. So compare steps at 12, and counts at 8.
    fine = nd.compile(model, x[:, 0], target="cpu", weight_bits=12, calibrate=many)
    assert np.abs(fine.run(many).output - exact).mean() < 0.04 * np.abs(exact).mean()
    drift = (program.run(many).output - exact).sum(axis=1)
    assert np.abs(drift).sum() <= 0.06 * np.abs(exact).sum()
    program.export("nir", tmp_path / "net.nir")
    np.testing.assert_array_equal(nd.compile(tmp_path / "net.nir").run(x).raw, program.run(x).raw)


def test_a_residual_sum_keeps_the_value_two():
    model = Function(lambda m, x: m.lif(m.conv(x)) + x, conv=nn.Conv2d(1, 1, 1), lif=leaky())
    nn.init.constant_(model.conv.weight, 5)
    assert (
        nd.compile(model, torch.zeros(1, 1, 2, 2)).run(np.ones((1, 3, 1, 2, 2))).output.max() == 2
    )


def test_a_maximum_of_currents_needs_programmable_neurons():
    model = lively(nn.Sequential(nn.Conv2d(2, 4, 3), nn.MaxPool2d(2), leaky(output=True)))
    with pytest.raises(
        nd.NeurodeployError, match=r"'1' takes the maximum of currents.*--target loihi2"
    ):
        nd.compile(model, torch.zeros(1, 2, 8, 8), target="loihi2-stock")
    program, x = check_one_step(model, (2, 8, 8))
    assert np.mean(program.run(x).output != run_steps(model, x)[0]) < 0.005


def test_the_example_batch_size_changes_nothing(tmp_path):
    layers = [nn.Conv2d(2, 8, 3), leaky(), nn.AvgPool2d(2), nn.Conv2d(8, 4, 3, 2), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(196, 10), leaky())
    for batch in 1, 4:
        nd.compile(model, torch.zeros(batch, 2, 34, 34)).save(tmp_path / f"{batch}.ndp")
    assert (tmp_path / "1.ndp").read_bytes() == (tmp_path / "4.ndp").read_bytes()


@pytest.mark.parametrize(
    "linear",
    [
        lambda x, fc: torch.einsum("bi,oi->bo", x, fc.weight),
        lambda x, fc: torch.einsum("...i, io -> ...o", [x, fc.weight]),
        lambda x, fc: torch.addmm(fc.bias, x, fc.weight, beta=0.5, alpha=2),
    ],
)
def test_linear_layers_written_otherwise(linear):
    model = Function(lambda m, x: m.lif(linear(x, m.fc)), fc=nn.Linear(5, 5), lif=leaky())
    check_one_step(lively(model), (5,))
