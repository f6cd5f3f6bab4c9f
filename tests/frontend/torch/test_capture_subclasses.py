"""snnTorch's neurons as users change them, and what is found of a module's input."""

from types import MethodType

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import Function, assert_float_equals, check_one_step, counts, leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.neurons.lif import Reset

NEURONS = {
    snn.Leaky: {"beta": 0.9},
    snn.Synaptic: {"alpha": 0.7, "beta": 0.9},
    snn.RLeaky: {"beta": 0.9, "linear_features": 4},
}


def after_fc(neurons):
    torch.manual_seed(0)
    return lively(nn.Sequential(nn.Linear(6, 4), neurons))


def doubling(kind):
    class Doubling(kind):
        def forward(self, x, *states):
            return super().forward(2 * x, *states)

    return Doubling


@pytest.mark.parametrize("kind", NEURONS)
@pytest.mark.parametrize(
    "rule, delayed", [("subtract", False), ("zero", False), ("zero", True)], ids=str
)
def test_a_subclass_with_its_own_forward(kind, rule, delayed):
    options = {"reset_mechanism": rule, "reset_delay": delayed, "output": True}
    neurons = doubling(kind)(**NEURONS[kind], init_hidden=True, **options)
    program, _ = check_one_step(after_fc(neurons), (6,), target="cpu")
    assert program.layout == "(batch, 6), one step in a call"
    if not delayed:
        (reset,) = (n.kind.reset for n in program.original.populations if n.threshold is not None)
        assert reset is (Reset.ZERO if rule == "zero" else Reset.SUBTRACT_GUARDED)


@pytest.mark.parametrize(
    "rule, delayed", [("subtract", False), ("zero", False), ("subtract", True)]
)
@pytest.mark.parametrize("static", [False, True])
def test_subclasses_in_a_loop(rule, delayed, static):
    def forward(m, x):
        one, two, spikes = m.one.reset_mem(), m.two.reset_mem(), []
        for frame in [x] * 9 if static else x:
            hidden, one = m.one(m.fc(frame), one)
            last, two = m.two(m.out(hidden), two)
            spikes.append(last)
        return torch.stack(spikes)

    torch.manual_seed(0)
    one, two = (doubling(snn.Leaky)(0.9, reset_mechanism=rule, reset_delay=delayed) for _ in "12")
    model = lively(Function(forward, fc=nn.Linear(6, 8), one=one, out=nn.Linear(8, 4), two=two))
    x = counts(3, 6) if static else counts(3, 20, 6)
    given = torch.from_numpy(x if static else x.swapaxes(0, 1))
    program = nd.compile(model, given)
    assert_float_equals(program, x, [model(given).detach().transpose(0, 1)])
    held = "(batch, 6), one input that it holds for 9 steps"
    assert program.layout == (held if static else "(steps, batch, 6), all steps in a call")
    assert program.layout in repr(program)


def test_a_subclass_with_a_synapse_onto_itself():
    options = {"all_to_all": False, "V": 0.4, "reset_delay": False, "init_hidden": True}
    check_one_step(after_fc(doubling(snn.RLeaky)(0.9, threshold=0.6, **options)), (6,))


def changed(name, method, patched):
    options = {"beta": 0.9, "reset_delay": False, "init_hidden": True}
    if not patched:
        return after_fc(type("Changed", (snn.Leaky,), {name: method})(**options))
    setattr(neurons := snn.Leaky(**options), name, MethodType(method, neurons))
    return after_fc(neurons)


@pytest.mark.parametrize("patched", [False, True])
@pytest.mark.parametrize(
    "name, method",
    [
        ("forward", lambda self, x: snn.Leaky.forward(self, x + 0.1)),
        ("_base_state_function", lambda self, x: self.beta * self.mem + 0.5 * x),
        ("fire", lambda self, v: (v > self.threshold).float()),
        ("mem_reset", lambda self, v: torch.zeros_like(v)),
    ],
)
def test_any_part_of_the_step_may_be_replaced(name, method, patched):
    check_one_step(changed(name, method, patched), (6,))


@pytest.mark.parametrize("patched", [False, True])
def test_a_change_that_no_probe_reaches_is_refused(patched):
    def charge(self, x):
        return (self.beta * self.mem + x).clamp(min=-1e6)

    with pytest.raises(nd.NeurodeployError, match=r"subclasses.py:\d+.*within a bound"):
        nd.compile(changed("_base_state_function", charge, patched), torch.zeros(2, 6))


def test_a_patch_of_snntorchs_own_class_is_seen(monkeypatch):
    monkeypatch.setattr(snn.Leaky, "_base_state_function", lambda self, x: 0.5 * (self.mem + x))
    check_one_step(after_fc(leaky()), (6,))


def test_hooks():
    model = after_fc(leaky(reset_delay=False))
    model[1].register_forward_pre_hook(lambda _, given: 2 * given[0])
    model[1].register_forward_hook(lambda _, given, spikes: 3 * spikes)
    check_one_step(model, (6,))

    def adapt(neurons, given, spikes):
        neurons.threshold = 1 + (neurons.mem.mean() - 1e6).relu()

    model[1].register_forward_hook(adapt)
    with pytest.raises(nd.NeurodeployError, match="threshold or a decay that depends on the input"):
        nd.compile(model, torch.zeros(2, 6))


def test_a_patch_that_runs_the_original_module_is_refused():
    model = after_fc(leaky())
    original = model[1].forward
    model[1].forward = lambda x: original(2 * x)
    with pytest.raises(nd.NeurodeployError, match=r"'1' is run by a function that holds on"):
        nd.compile(model, torch.zeros(2, 6))


def two_spikes(v):
    first = (v > 1).float()
    second = ((v := v - first) > 1).float()
    return v - second, first + second


def two_tests(v):
    spikes = (v > 1).float()
    return v * (1 - (v >= 1).float()), spikes


def two_thresholds(v):
    spikes = (v > 1.5).float()
    return v * (1 - (v > 1).float()), spikes


def by_hand(step):
    def forward(m, x):
        m.v, spikes = step(0.9 * m.v + m.fc(x))
        return spikes

    torch.manual_seed(0)
    return lively(Function(forward, fc=nn.Linear(6, 4), v=0))


@pytest.mark.parametrize("step", [two_tests, two_thresholds])
def test_a_reset_by_another_comparison_is_a_layer_of_its_own(step):
    check_one_step(by_hand(step), (6,))


def test_other_second_comparisons_are_refused_for_what_they_are():
    with pytest.raises(nd.NeurodeployError, match="again after the reset"):
        nd.compile(by_hand(two_spikes), torch.zeros(2, 6))
    higher = type("Higher", (snn.Leaky,), {"fire": lambda self, v: (v > 1.5).float()})
    for delayed in True, False:
        neurons = higher(0.9, init_hidden=True, reset_mechanism="zero", reset_delay=delayed)
        with pytest.raises(nd.NeurodeployError, match="two thresholds"):
            nd.compile(after_fc(neurons), torch.zeros(2, 6))


@pytest.mark.parametrize(
    "arrange, example, said",
    [
        (lambda x: x.unbind(1), (2, 9, 6), "(batch, steps, 6)"),
        (lambda x: x.unbind(-1), (2, 6, 9), "(batch, 6, steps)"),
    ],
)
def test_the_layout_is_stated_and_stored(arrange, example, said, tmp_path):
    def forward(m, x):
        return torch.stack([m.net(frame) for frame in arrange(x)])

    nd.compile(Function(forward, net=after_fc(leaky())), np.zeros(example)).save(tmp_path / "a.ndp")
    assert nd.load(tmp_path / "a.ndp").layout == f"{said}, all steps in a call"


def test_a_stated_layout_rules_out_the_others():
    """Alone, the example (4, 5, 6) could be steps of a batch, or one step of a 5x6 input."""
    model, example = nn.Linear(6, 3), np.zeros((4, 5, 6))
    assert nd.compile(model, example).input_shape == (6,)
    assert nd.compile(model, example, layout="one-step").input_shape == (5, 6)
    assert nd.compile(model, example, layout="batch-first").layout.startswith("(batch, steps, 6)")
    with pytest.raises(nd.NeurodeployError, match="time-first"):
        nd.compile(model, example, layout="rows")
    with pytest.raises(nd.NeurodeployError, match="too few axes"):
        nd.compile(model, np.zeros(6), layout="time-first")


class Counting(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.net, self.step, self.period, self.gain = after_fc(leaky()), 0, 450, gain

    def forward(self, x):
        self.step += 1
        return self.net(x * (self.gain if self.step > self.period else 1))


@pytest.mark.slow
def test_the_check_goes_past_a_step_that_the_code_names():
    assert nd.compile(Counting(1), torch.zeros(2, 6)).checked_steps > 450
    with pytest.raises(nd.NeurodeployError, match=r"differs .* at step 45\d"):
        nd.compile(Counting(2), torch.zeros(2, 6))
