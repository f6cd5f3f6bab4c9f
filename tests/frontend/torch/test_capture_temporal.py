"""Neurons with several states, bounds or spikes, and delays, beside the modules that they are."""

import numpy as np
import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from snn_models import counts
from torch import nn

import neurodeploy as nd
from neurodeploy.ir import Host
from neurodeploy.neurons.coupled import Coupled

STEPS = 60
G, RHO = torch.tensor([1.0, 0, 1, 0]), torch.tensor([0.95, 0.8, 0.9, 0.99])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def fire(excess):
    return (excess > 0).float()


class Cell(nn.Module):
    """A layer whose `rule` gives the next (v, a, z) from those and the input."""

    def __init__(self, rule, start=torch.zeros, returns=lambda v, a, z: z, end=lambda out: out):
        super().__init__()
        self.fc, self.rule, self.start = nn.Linear(3, 4), rule, start
        self.returns, self.end = returns, end
        self.fc.weight.data = torch.rand(4, 3) - 0.3

    def forward(self, x):
        v, a, z = (self.start(x.shape[1], 4) for _ in range(3))
        out = []
        for frame in x:
            v, a, z = self.rule(v, a, z, self.fc(frame))
            out.append(self.returns(v, a, z))
        return self.end(torch.stack(out))


def plain(v, a, z, i):
    v = 0.9 * v * (1 - z) + i
    return v, a, fire(v - 1)


def adaptive_to_zero(v, a, z, i):
    a = RHO * a + z
    v = 0.9 * v * (1 - z) + i
    return v, a, (v > 1 + 0.3 * a).float()


def adaptive_subtracted(v, a, z, i):
    a = 0.95 * a + z
    v = 0.9 * v + i - z * (1 + 0.3 * a)
    return v, a, fire(v - (1 + 0.3 * a))


def adaptive_less_a_constant(v, a, z, i):
    a = 0.95 * a + z
    v = 0.9 * v + i - z
    return v, a, (v > 1 + 0.3 * a).float()


def adlif(v, a, z, i, coupling=0.05):
    a = 0.9 * a + coupling * v + 0.5 * z
    v = 0.8 * (v - z) + i - a
    return v, a, fire(v - 1)


def se_adlif(v, a, z, i):
    v = 0.8 * v + 0.2 * (4 * i - a)
    z = fire(v - 1)
    v = v * (1 - z)
    return v, RHO * a + (1 - RHO) * (0.4 * v + 0.2 * z) * 30, z


def two_compartments(v, a, z, i):
    a = a - 0.4 * v + i - 0.5 * z
    v = v + 0.6 * a - z
    return v, a, fire(v - 1)


def resonator(v, a, z, i):
    v, a = 0.9 * v - 0.3 * a + i, 0.3 * v + 0.9 * a
    return v, a, fire(a - 1)


def resting_elsewhere(v, a, z, i):
    a = 0.9 * a + 0.02 + 0.1 * (v + 0.3) + z
    v = 0.8 * v * (1 - z) + i - 0.2 * a
    return v, a, fire(v - 0.7)


def rule_for_each(v, a, z, i):
    v = 0.9 * v * (1 - G * z) - (1 - G) * z + i
    return v, a, fire(v - 1)


def floored(v, a, z, i):
    v = (0.9 * v * (1 - z) + i - 0.4).clamp(min=-0.2)
    return v, a, fire(v - 0.5)


def floored_after_the_reset(v, a, z, i):
    v = 0.9 * v + i - 0.4
    z = fire(v - 0.5)
    return (v - 0.5 * z).relu(), a, z


def several(v, a, z, i):
    v = 0.9 * v + 3 * i
    z = (v / 0.7).floor().clamp(0, 5)
    return v - 0.7 * z, a, z


def rounded(v, a, z, i):
    v = 0.25 * (v - z) + 3 * i
    return v, a, v.clamp(0, 4).round()


def silent_for_a_time(v, a, z, i):
    v = 0.9 * v * (1 - z) + i
    z = fire(v - 1).masked_fill(a > 0, 0)
    return v, (a - 1).clamp(min=0) + 3 * z, z


def deaf_for_a_time(v, a, z, i):
    v = 0.9 * v * (1 - z) + i * (a == 0).float()
    z = fire(v - 1)
    return v, torch.where(z > 0, 14.0, (a - 1).relu()), z


def held_for_a_time(v, a, z, i):
    v = torch.where(a > 0, -0.2, 0.9 * v + i)
    z = fire(v - 1)
    return torch.where(z > 0, -0.2, v), torch.where(z > 0, 2 + 2 * G, a - 1), z


def silent_for_a_step(v, a, z, i):
    v = 0.9 * v + i - z
    return v, a, fire(v - 1) * (1 - z)


RULES = [
    silent_for_a_time,
    deaf_for_a_time,
    held_for_a_time,
    silent_for_a_step,
    adaptive_to_zero,
    adaptive_subtracted,
    adaptive_less_a_constant,
    adlif,
    se_adlif,
    two_compartments,
    resonator,
    resting_elsewhere,
    rule_for_each,
    floored,
    floored_after_the_reset,
    several,
    rounded,
]


def compiled(model, shape=(3,), arrange=lambda x: x.transpose(0, 1), **options):
    """Returns the program, once its floats have given the module's own outputs."""
    x = counts(3, STEPS, *shape) * np.float32(0.77)
    given = arrange(torch.from_numpy(x))
    program = nd.compile(model, given, **options)
    with torch.no_grad():
        expected = model(given)
    assert expected.std() > 0
    ours = program.run(x, backend="float").outputs[0]
    if expected.ndim == 3:
        np.testing.assert_allclose(arrange(torch.from_numpy(ours)), expected, atol=1e-3)
    else:
        np.testing.assert_allclose(ours[:, -1], expected, atol=1e-4)
    return program


@pytest.mark.parametrize("rule", RULES)
def test_a_neuron_is_one_layer_and_gives_the_modules_spikes(rule):
    program = compiled(Cell(rule))
    (layer,) = program.floats.populations
    assert isinstance(layer.kind, Coupled)
    x = counts(8, 25, 3)
    floats, fixed = (program.run(x, backend=b).outputs[0] for b in ("float", "sim"))
    assert np.abs(floats.sum(1) - fixed.sum(1)).sum() <= 0.05 * floats.sum()


@pytest.mark.slow
@pytest.mark.parametrize("rule", [adlif, se_adlif, adaptive_to_zero, floored, resting_elsewhere])
@pytest.mark.parametrize("returns", [lambda v, a, z: v, lambda v, a, z: a + z])
def test_its_states_can_be_read(rule, returns):
    compiled(Cell(rule, returns=returns), target="cpu")


@pytest.mark.parametrize("rule", [adlif, two_compartments, resting_elsewhere])
def test_a_recurrent_layers_bias_is_no_initial_state(rule):
    model, feedback = Cell(None), nn.Linear(4, 4)
    model.feedback, model.rule = feedback, lambda v, a, z, i: rule(v, a, z, i + feedback(z))
    compiled(model)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*RULES, "padded", "depthwise", "a ring"])
def test_it_comes_back_from_nir(name, tmp_path):
    model = DELAYS[name]() if name in DELAYS else Cell(name)
    program, x = nd.compile(model, torch.rand(30, 2, 3)), counts(4, 30, 3) * np.float32(0.77)
    caveats = program.export("nir", tmp_path / "net.nir")
    again = nd.compile(tmp_path / "net.nir")
    assert ("plain LIF" in str(caveats)) == (name in RULES)
    np.testing.assert_array_equal(again.run(x, "float").output, program.run(x, "float").output)


@pytest.mark.parametrize("rule", [adaptive_to_zero, adlif, resonator, floored, several])
def test_the_states_may_start_from_a_constant(rule):
    compiled(Cell(rule, start=lambda *shape: torch.full(shape, 0.3)))


def test_a_state_that_grows_is_said_to_overflow():
    with pytest.raises(nd.NeurodeployError, match=r"test_capture_temporal.py:\d+.*overflow"):
        nd.compile(Cell(lambda *s: adlif(*s, coupling=-3)), torch.rand(30, 2, 3))


def capped_after_the_reset(v, a, z, i):
    v = 0.9 * v + i
    z = fire(v - 1)
    return (v - z).clamp(max=30), a, z


def bounded_adaptation(v, a, z, i):
    a = (0.9 * a + z).clamp(max=9)
    v = 0.9 * v + i - z - a
    return v, a, fire(v - 1)


def bounded_threshold(v, a, z, i):
    a = 0.99 * a + z
    v = 0.9 * v * (1 - z) + i
    return v, a, (v > 1 + 0.1 * a.clamp(max=90)).float()


@pytest.mark.parametrize("rule", [capped_after_the_reset, bounded_adaptation, bounded_threshold])
def test_a_bound_that_no_probe_reaches_is_not_dropped(rule):
    with pytest.raises(nd.NeurodeployError, match="within a bound"):
        nd.compile(Cell(rule), torch.rand(30, 2, 3), target="cpu")


def test_no_refusal_advises_a_target_that_refuses_too():
    model, feedback = Cell(None), nn.Linear(4, 4)
    model.feedback, model.rule = feedback, lambda v, a, z, i: plain(v, a, z, i + feedback(v))
    for target in "loihi2", "cpu":
        with pytest.raises(nd.NeurodeployError, match="back spikes instead") as raised:
            nd.compile(model, torch.rand(30, 2, 3), target=target)
        assert "--target" not in str(raised.value)


def test_a_count_of_spikes_that_is_no_timer_is_refused():
    def tiring(v, a, z, i):
        v = 0.9 * v * (1 - z) + i
        z = fire(v - 1) * (a < 40)
        return v, a + z, z

    with pytest.raises(nd.NeurodeployError, match="no refractory timer"):
        nd.compile(Cell(tiring), torch.rand(30, 2, 3))


def test_a_random_state_starts_from_rest_if_the_user_says_so():
    example = torch.rand(30, 2, 3)
    random, still = Cell(adlif, torch.rand), Cell(adlif)
    still.load_state_dict(random.state_dict())
    with pytest.raises(nd.NeurodeployError, match="--from-rest"):
        nd.compile(random, example)
    program, x = nd.compile(random, example, from_rest=True), counts(2, 30, 3)
    assert "starts from zeros" in " ".join(program.notes)
    np.testing.assert_array_equal(program.run(x).outputs[0], compiled(still).run(x).outputs[0])


def test_noise_is_no_initial_state():
    at_each_step = Cell(lambda v, a, z, i: plain(v, a, z, i + torch.randn_like(i)))
    for noisy in at_each_step, Cell(plain, end=lambda out: out + torch.randn(out.shape)):
        with pytest.raises(nd.NeurodeployError, match="random numbers"):
            nd.compile(noisy, torch.rand(30, 2, 3), from_rest=True)


ENDS = {
    "a sum without the first steps": lambda out: out[5:].sum(0),
    "a mean without them": lambda out: out[2:].mean(0),
    "a loop without them": lambda out: sum(each for t, each in enumerate(out) if t > 3),
    "a long wait": lambda out: sum(each for t, each in enumerate(out) if t > 10),
    "tanh": lambda out: out.mean(0).tanh(),
    "sigmoid": lambda out: torch.sigmoid(out.sum(0) - 20),
    "softplus at each step": lambda out: F.softplus(out.cumsum(0)),
}


@pytest.mark.parametrize("end", ENDS)
def test_a_readout(end):
    compiled(Cell(plain, end=ENDS[end]))


def test_skipped_steps_are_found_even_if_the_probes_are_silent_in_them():
    def slow(v, a, z, i):
        v = v * (1 - z) + 0.3 + 1e-4 * i
        return v, a, fire(v - 1)

    program = nd.compile(Cell(slow, end=lambda out: out[2:].sum(0)), torch.rand(30, 2, 3))
    assert program.floats.outputs[0].host == (Host("sum", skip=2),)


def test_a_sum_of_scaled_parts_is_a_running_sum_and_no_line_of_delays():
    model = Cell(
        plain, returns=lambda v, a, z: torch.cat([2 * z, 3 * z], 1), end=lambda o: o.sum(0)
    )
    assert all(each.longest <= 1 for _, each in compiled(model).floats.projections())


def test_a_function_before_a_layer_is_no_readout():
    with pytest.raises(nd.NeurodeployError, match="calls tanh"):
        nd.compile(Cell(lambda v, a, z, i: plain(v, a, z, i.tanh())), torch.rand(30, 2, 3))


def zero_surrogate(v, a, z, i):
    v = 0.9 * v * (1 - z) + i
    d = v - 1
    return v, a, fire(d) + (d - d.detach()) / (1 + d.detach().abs()) ** 2


def by_einsum(v, a, z, i):
    return plain(v, a, z, torch.einsum("bn,n->bn", i, 2 * RHO))


def by_sign(v, a, z, i):
    v = 0.9 * v * (1 - z) + i
    return v, a, torch.max(torch.tensor(0.0), torch.sign(v - 1))


@pytest.mark.parametrize("rule", [zero_surrogate, by_einsum, by_sign])
def test_a_way_of_writing(rule):
    compiled(Cell(rule))


@pytest.mark.parametrize("unused", [None, torch.zeros(30, 3, 3)])
def test_the_input_may_be_a_later_argument(unused):
    class Second(Cell):
        def forward(self, unused, x):
            return super().forward(x)

    model, x = Second(plain), counts(3, 30, 3)
    given = torch.from_numpy(x).transpose(0, 1)
    ours = nd.compile(model, (unused, given)).run(x, backend="float").outputs[0]
    np.testing.assert_array_equal(ours, model(None, given).transpose(0, 1))


class Delayed(nn.Module):
    """`front` takes (batch, features, steps)."""

    def __init__(self, front, *layers):
        super().__init__()
        self.front, self.layers, self.cell = front, nn.ModuleList(layers), Cell(plain)
        for conv in layers:
            conv.weight.data += conv.weight.detach().abs()

    def forward(self, x):
        return self.cell(self.front(x.permute(1, 2, 0), *self.layers).permute(2, 0, 1))


def ring(x):
    """Keeps the past in a buffer, with the newest first, and weighs each of its steps."""
    past, out, weights = torch.zeros(5, *x.shape[:2]), [], torch.eye(5)[:, None, [0, 2, 4]]
    for frame in x.unbind(-1):
        past = torch.cat([frame[None], past[:-1]])
        out.append((past * weights).sum(0))
    return torch.stack(out, -1)


def second_order(x):
    out = [torch.zeros(x.shape[:2])] * 2
    for frame in x.unbind(-1):
        out.append(1.3 * out[-1] - 0.4 * out[-2] + 0.2 * frame)
    return torch.stack(out[2:], -1)


DELAYS = {
    "a filter of second order": lambda: Delayed(second_order),
    "padded": lambda: Delayed(lambda x, conv: 3 * conv(F.pad(x, (2, 0))), nn.Conv1d(3, 3, 3)),
    "long": lambda: Delayed(lambda x, conv: 3 * conv(F.pad(x, (24, 0))), nn.Conv1d(3, 3, 25)),
    "cut off": lambda: Delayed(
        lambda x, conv: 3 * conv(x)[..., :-4], nn.Conv1d(3, 3, 3, padding=4, dilation=2)
    ),
    "depthwise": lambda: Delayed(
        lambda x, conv: 3 * conv(F.pad(x, (3, 0))), nn.Conv1d(3, 3, 4, groups=3)
    ),
    "a pad and a slice": lambda: Delayed(lambda x: F.pad(x, (3, 0))[..., :-3]),
    "a long pad": lambda: Delayed(lambda x: F.pad(x, (20, 0))[..., :-20]),
    "a ring": lambda: Delayed(ring),
}


@pytest.mark.parametrize("name", DELAYS)
def test_a_delay(name):
    compiled(DELAYS[name]())


def test_a_delay_with_time_last():
    class Last(Delayed):
        def forward(self, x):
            return super().forward(x.permute(2, 0, 1)).permute(1, 2, 0)

    model = Last(lambda x, conv: 3 * conv(F.pad(x, (2, 0))), nn.Conv1d(3, 3, 3))
    compiled(model, arrange=lambda x: x.transpose(1, 2))


def test_a_loop_over_the_last_axis_is_not_unrolled():
    class Last(Cell):
        def forward(self, x):
            return super().forward(x.permute(2, 0, 1)).permute(1, 2, 0)

    program = compiled(Last(adlif), arrange=lambda x: x.transpose(1, 2))
    assert len(program.floats.populations) == 1


def test_a_delay_for_each_synapse_stores_each_weight_once():
    conv = nn.Conv1d(3, 3, 13, bias=False)
    conv.weight.data = F.one_hot(torch.randint(13, (3, 3)), 13) * torch.rand(3, 3, 1)
    model = Delayed(lambda x, conv: conv(F.pad(x, (12, 0))), conv)
    model.cell.fc = nn.ConstantPad1d((0, 1), 0)
    (layer,) = compiled(model).floats.populations
    assert sum(np.count_nonzero(each.synapses.weight) for each in layer.inputs) == 9
    assert len(layer.inputs) == 1


@pytest.mark.parametrize(
    "conv, cause",
    [
        (nn.Conv1d(3, 3, 3, padding=1), "reads 1 step ahead"),
        (nn.Conv1d(3, 3, 3, padding=2), "more steps than the input"),
        (nn.Conv1d(3, 3, 3, stride=2), "along time with a stride"),
    ],
)
def test_a_convolution_that_is_no_delay_is_named(conv, cause):
    with pytest.raises(nd.NeurodeployError, match=f"layers.0.*{cause}"):
        nd.compile(Delayed(lambda x, conv: conv(x), conv), torch.rand(30, 2, 3))


def test_a_gain_for_each_step_of_a_static_input_is_named():
    class Timed(Cell):
        def forward(self, image):
            return super().forward(torch.stack([image * gain for gain in (1, 2, 3, 4, 5)]))

    model = Timed(plain)
    model.fc = nn.Identity()
    with pytest.raises(nd.NeurodeployError, match="each step has other gains"):
        nd.compile(model, torch.rand(2, 4), layout="static")


def test_a_norm_for_each_step_is_named():
    class Through(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.bn, self.lif = nn.Linear(3, 2), snn.BatchNormTT1d(2, 10), snn.Leaky(0.9)
            for each in self.bn:
                each.running_mean.uniform_()

        def forward(self, x):
            return torch.stack([self.lif(self.bn[t](self.fc(x[t])))[0] for t in range(10)])

    with pytest.raises(nd.NeurodeployError, match=r"'bn\.9'.*each step"):
        nd.compile(Through(), torch.rand(10, 2, 3))


@pytest.mark.slow
@pytest.mark.parametrize("calibrated", [True, False])
def test_neurons_that_run_away_saturate_and_leave_the_others_precise(calibrated):
    coupling = torch.tensor([-0.3, 0.05, 0.1, -0.2])  # The negative ones are unstable.
    model, x = Cell(lambda *s: adlif(*s, coupling=coupling)), counts(8, 120, 3)
    program = nd.compile(model, torch.rand(30, 2, 3), calibrate=x if calibrated else None)
    floats, fixed = program.run(x, "float").output.sum(1), program.run(x)
    # When an unstable neuron takes off is chaotic: 0.2% on its weights moves dozens of spikes.
    errors = np.abs(floats - fixed.output.sum(1))[:, 1:3]
    assert fixed.overflows.saturations and errors.sum() <= 0.02 * floats[:, 1:3].sum() > 0
    np.testing.assert_array_equal(floats > 60, fixed.output.sum(1) > 60)


def test_a_missing_layer_is_refused_at_the_first_layout_whatever_comes_before_it():
    class Windowed(nn.Module):
        batch_size, calls = 256, []

        def forward(self, x):
            self.calls.append(x.shape)
            return F.layer_norm(x.flatten(0, 1)[:5].sum(0), (3,)) + x

    with pytest.raises(nd.NeurodeployError, match=r"^\S+ in Windowed: calls layer_norm"):
        nd.compile(Windowed(), torch.rand(30, 1, 3))
    assert set(Windowed.calls) == {(12, 2, 3)}


@pytest.mark.parametrize("damage", [{"kind": "Other"}, {"fields": "[1"}, {"parameters": {}}])
def test_a_neurons_damaged_metadata_is_refused(damage):
    graph = nd.to_nir(Cell(adlif), torch.rand(30, 2, 3))
    for node in graph.nodes.values():
        node.metadata.get("neurodeploy", {}).get("neuron", {}).update(damage)
    with pytest.raises(nd.NeurodeployError, match="damaged metadata"):
        nd.compile(graph)
