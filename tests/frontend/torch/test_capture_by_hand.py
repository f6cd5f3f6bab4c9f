"""Neurons written by hand, in the ways that published models write them."""

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import Function, assert_float_equals, counts, lively
from torch import Tensor, nn

import neurodeploy as nd
from neurodeploy.neurons.lif import Reset


class Fire(torch.autograd.Function):
    @staticmethod
    def forward(ctx, excess):
        ctx.save_for_backward(excess)
        return (excess > 0).float()


class FireByMask(torch.autograd.Function):
    @staticmethod
    def forward(ctx, excess):
        spikes = torch.zeros_like(excess)
        spikes[excess > 0] = 1.0
        return spikes


def straight_through(excess):
    soft = torch.sigmoid(4 * excess)
    return ((excess > 0).float() - soft).detach() + soft


@getattr(torch.jit, "script", lambda plain: plain)  # The newest PyTorch has none.
def scripted_charge(v: torch.Tensor, x: torch.Tensor):
    return v + (x - v) / 2.0


# Each takes the input, the synaptic current, the membrane and the last spikes, and gives the three.


def to_zero(x, i, v, z):
    v = 0.9 * v + x
    z = Fire.apply(v - 1)
    return i, v * (1 - z), z


def to_zero_a_step_later(x, i, v, z):
    v = v * 0.6 * (1.0 - z) + x
    return i, v, v.gt(0.5).float()


def subtracting(x, i, v, z):
    v = v * 0.8 + x
    z = straight_through(v / 0.7 - 1)
    return i, v - 0.7 * z, z


def subtracting_a_step_later(x, i, v, z):
    v = 0.8 * v + x - z * 1.1
    return i, v, FireByMask.apply(v - 1.1)


def subtracting_another_amount(x, i, v, z):
    v = 0.8 * (v - 0.4 * z) + x
    return i, v, (v >= 1).to(x.dtype)


def with_a_synaptic_current(x, i, v, z):
    i = 0.5 * i + x
    v = 0.75 * v * (1 - z) + i + 0.02
    return i, v, torch.heaviside(v - 1, torch.zeros(()))


def choosing(x, i, v, z):
    v = torch.lerp(v, 3 * x, 0.3)
    z = torch.where(v < 1, 0.0, 1.0)
    return i, torch.where(v >= 1, torch.full_like(v, 0.2), v), z


def in_place(x, i, v, z):
    v = v.clone()
    v *= 0.9
    v += x
    fired = v > 1
    v[fired] = 0
    return i, v, fired.float()


def subtracting_where_it_fired(x, i, v, z):
    v = 0.9 * v + x
    fired = v > 1
    v[fired] -= 1
    return i, v, fired.float()


def subtracting_under_a_new_mask(x, i, v, z):
    v, threshold = 0.9 * v + x, torch.linspace(0.5, 1.5, x.shape[1]).expand_as(x)
    z = (v >= threshold).float()
    v[v >= threshold] = v[v >= threshold] - threshold[v >= threshold]
    return i, v, z


def clearing_where_it_fired(x, i, v, z):
    v = 0.9 * v + x
    z = (v > 1).float()
    v[z.bool()] *= 0
    return i, v, z


def comparing_in_place(x, i, v, z):
    v = 0.9 * v + x
    z = v.clone().gt_(1)
    return i, v - z, z


def by_its_sign_in_place(x, i, v, z):
    v = 0.9 * v + x
    z = (v - 1).sign_().clamp_(min=0)
    return i, v * (1 - z), z


def never_resetting(x, i, v, z):
    v = 0.5 * v + x
    return i, v, (v > 1).float()


def from_a_script(x, i, v, z):
    v = scripted_charge(v, x)
    z = (v >= 0.4).float()
    return i, v.masked_fill(z.bool(), 0.0), z


def firing_before_it_charges(x, i, v, z):
    z = Fire.apply(v - 1)
    return i, 0.9 * v + x - z, z


def two_steps_behind(x, i, v, z):
    z = FireByMask.apply(v - 1)
    return 0.6 * i + x, (0.8 * v + i) * (1 - z.detach()), z


def by_its_sign(x, i, v, z):
    v = 0.9 * v + x
    z = torch.relu(torch.sign(v - 1))
    return i, v * (1 - z), z


def through_a_rectifier(x, i, v, z):
    v = 0.9 * v + x
    z = torch.as_tensor(nn.functional.relu(v - 1) > 0, dtype=torch.float32)
    return i, v - z, z


def with_a_linear_surrogate(x, i, v, z):
    v = 0.9 * v + x
    z = v + ((v > 1).float() - v).detach()
    v.data = v.data * (1 - z)
    return i, v, z


def on_a_named_gpu(x, i, v, z):
    v = 0.9 * v.to("cuda:0") + x.cuda()
    lost = torch.zeros(v.shape, device="cuda")
    lost[v > 1] = 1
    return i, v - lost, (v > 1).float()


def adapting(x, i, v, z):
    i = 0.9 * i + 0.1 * z
    v = 0.8 * v + x - z
    return i, v, Fire.apply(v - (1 + 1.8 * i))


RULES = {
    to_zero: Reset.ZERO,
    to_zero_a_step_later: Reset.ZERO_DELAYED,
    subtracting: Reset.SUBTRACT,
    subtracting_a_step_later: Reset.SUBTRACT_DELAYED,
    subtracting_another_amount: Reset.NONE,
    with_a_synaptic_current: Reset.ZERO_DELAYED,
    choosing: Reset.ZERO,
    in_place: Reset.ZERO,
    subtracting_where_it_fired: Reset.SUBTRACT,
    subtracting_under_a_new_mask: Reset.SUBTRACT,
    clearing_where_it_fired: Reset.ZERO,
    comparing_in_place: Reset.SUBTRACT,
    by_its_sign_in_place: Reset.ZERO,
    never_resetting: Reset.NONE,
    from_a_script: Reset.ZERO,
    firing_before_it_charges: Reset.SUBTRACT_DELAYED,
    two_steps_behind: Reset.ZERO_REFRACTORY,
    by_its_sign: Reset.ZERO,
    through_a_rectifier: Reset.SUBTRACT,
    with_a_linear_surrogate: Reset.ZERO,
}


def two_layers(step, frames=lambda x: x, membranes=True):
    def forward(m, x):
        samples = frames(x)[0].shape[0]
        one, two, record = [torch.zeros(samples, 8)] * 3, [torch.zeros(samples, 4)] * 3, []
        for frame in frames(x):
            one = step(m.fc1(frame) + m.back(one[2]) / 4, *one)
            two = step(m.fc2(one[2]), *two)
            record.append(two)
        _, v, z = map(torch.stack, zip(*record, strict=True))
        return (z, v) if membranes else (z,)

    torch.manual_seed(0)
    return lively(Function(forward, fc1=nn.Linear(5, 8), back=nn.Linear(8, 8), fc2=nn.Linear(8, 4)))


@torch.no_grad()
def assert_equal_over_time(model, program):
    x = counts(3, 40, 5) * np.float32(0.77)
    expected = model(torch.from_numpy(x).transpose(0, 1))
    assert_float_equals(program, x, [each.transpose(0, 1) for each in expected])


@pytest.mark.parametrize("step", RULES)
def test_each_way_to_write_a_neuron_gives_one_population(step):
    model = two_layers(step, membranes=step is not two_steps_behind)
    program = nd.compile(model, torch.zeros(8, 4, 5))
    assert_equal_over_time(model, program)
    spiking = [each for each in program.original.populations if each.threshold is not None]
    assert [each.name for each in spiking] == ["fc1.neurons", "fc2.neurons"]
    assert spiking[1].kind.reset is RULES[step]


@pytest.mark.parametrize(
    "change", [torch.tanh, Tensor.tanh_, lambda part: part.flip(0), lambda part: part - part.mean()]
)
def test_other_work_on_the_neurons_that_fired_is_refused(change):
    def step(x, i, v, z):
        v = 0.9 * v + x
        fired = v > 1
        v[fired] = change(v[fired] - 1)
        return i, v, fired.float()

    with pytest.raises(nd.NeurodeployError):
        nd.compile(two_layers(step), torch.zeros(8, 4, 5))


def test_a_forward_that_names_a_gpu_is_captured_on_the_cpu():
    def on_the_cpu(x, i, v, z):
        v = 0.9 * v + x
        return i, v - (v > 1).float(), (v > 1).float()

    program = nd.compile(two_layers(on_a_named_gpu), torch.zeros(8, 4, 5))
    assert_equal_over_time(two_layers(on_the_cpu), program)


class Resting(nn.Module):
    """It keeps its membrane between calls, and rests below zero."""

    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.v = -0.5

    def forward(self, x):
        v = self.v + x - 0.2 * (self.v + 0.5)
        self.v = torch.where(v > 0.5, -0.5, v)
        return (v > 0.5).float()


@torch.no_grad()
def test_a_neuron_that_still_holds_the_last_batch_starts_from_its_own_rest():
    model, x = lively(nn.Sequential(nn.Linear(5, 4), Resting())), counts(7, 20, 5)
    expected = torch.stack([model(frame) for frame in torch.from_numpy(x).unbind(1)], 1)
    assert_float_equals(nd.compile(model, torch.zeros(4, 5)), x, [expected])


@pytest.mark.parametrize("step", [to_zero, with_a_synaptic_current, firing_before_it_charges])
@torch.no_grad()
def test_on_a_static_input(step):
    model, images = two_layers(step, lambda x: [x] * 10, membranes=False), torch.rand(3, 5)
    program = nd.compile(model, images)
    assert program.settings.steps == 10
    assert_float_equals(program, images.numpy(), [model(images)[0].transpose(0, 1)])


class OverTime(nn.Module):
    """One module for every layer, on (batch, features, steps), which it fills in step by step."""

    def forward(self, x):
        spikes, v = torch.zeros(x.shape), None
        for t in range(x.shape[-1]):
            v = x[..., t] if v is None else 0.5 * v * (1 - spikes[..., t - 1]) + x[..., t]
            spikes[..., t] = Fire.apply(v - 0.5)
        return spikes


@torch.no_grad()
def test_one_module_for_every_layer_with_shortcuts_between_the_membranes():
    def forward(m, x):
        current = m.fc1(x.mT).mT
        current = current + m.fc2(m.fire(current).mT).mT
        return m.fc3(m.fire(current).relu().sum(-1) / x.shape[-1])

    layers = {"fc1": nn.Linear(5, 8), "fc2": nn.Linear(8, 8), "fc3": nn.Linear(8, 3)}
    model, x = lively(Function(forward, fire=OverTime(), **layers)), counts(3, 21, 5)
    assert_float_equals(nd.compile(model, torch.zeros(2, 5, 4)), x, [model(torch.from_numpy(x).mT)])


@torch.no_grad()
def test_a_subclass_of_snntorchs_with_its_own_forward():
    class Doubled(snn.Leaky):
        def forward(self, current, mem):
            return super().forward(2 * current, mem)

    def forward(m, x):
        mem = m.lif.init_leaky()
        return (torch.stack([(mem := m.lif(m.fc(frame), mem)[1]) for frame in x]),)

    model = lively(Function(forward, fc=nn.Linear(5, 4), lif=Doubled(0.9)))
    assert_equal_over_time(model, nd.compile(model, torch.zeros(8, 4, 5)))


def halving(x, i, v, z):
    v = 0.9 * v * (1 - z / 2) + x
    return i, v, Fire.apply(v - 1)


def growing(x, i, v, z):
    return i, (v := 1.1 * v + x - z), Fire.apply(v - 1)


def with_a_floor(x, i, v, z):
    v = torch.relu(0.9 * v * (1 - z) + x)
    return i, v, Fire.apply(v - 1)


@pytest.mark.parametrize("step", [adapting, halving, with_a_floor])
def test_what_is_more_than_a_lif_is_still_one_layer(step):
    model = two_layers(step)
    program = nd.compile(model, torch.zeros(8, 4, 5))
    assert_equal_over_time(model, program)
    assert sum(each.threshold is not None for each in program.original.populations) == 2


def counting(x, i, v, z):
    return i, (v := v + x - z), torch.div(v, 1, rounding_mode="floor")


def rounding(x, i, v, z):
    z = torch.floor(v := 0.9 * v + x)
    return i, v * (1 - z), z


def noisy(x, i, v, z):
    return to_zero(x + 0.1 * torch.randn_like(x), i, v, z)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (growing, "multiplies its state by 1.1"),
        (counting, "several spikes"),
        (rounding, "rounds a signal"),
        (noisy, "random numbers"),
    ],
)
def test_other_dynamics_are_refused_for_their_one_cause(step, cause):
    with pytest.raises(nd.NeurodeployError, match=rf"^\S*by_hand.py:\d+, in Function: .*{cause}"):
        nd.compile(two_layers(step), torch.zeros(8, 4, 5))
