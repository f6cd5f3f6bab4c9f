"""Readouts, logs and arguments; and what depends on the step or on the batch."""

import inspect
from collections import namedtuple

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import Function, assert_float_equals, counts, leaky, lively, run_steps, small_fc
from torch import nn

import neurodeploy as nd
from neurodeploy.frontend.torch.capture import module_outputs

ONES = np.ones((1, 100, 3), np.float32)
EXAMPLE, BY_SHAPE = {"example": torch.zeros(100, 4, 3)}, {"input_shape": (3,)}


def loop(readout=lambda z, x: z, frames=lambda x: x, before=lambda m, t, frame: frame, part=0):
    def forward(m, x):
        mem, record = m.lif.init_leaky(), []
        for t, frame in enumerate(frames(x)):
            spikes, mem = m.lif(m.fc(before(m, t, frame)), mem)
            record.append((spikes, mem)[part])
        return readout(torch.stack(record), x)

    return Function(forward, fc=small_fc(), lif=snn.Leaky(0.9), log=[])


def one_step(function):
    def forward(m, x):
        m.t += 1
        return function(m, m.t - 1, x)

    return Function(forward, fc=small_fc(), lif=leaky(), t=0, log=[])


def totals(program):
    result = program.run(ONES, backend="float").output[0]
    return (result[-1] if program.integers.answers_last else result.sum(0)).tolist()


def running_peak(z, x):
    peak = z[0]
    for spikes in z[1:]:
        peak = torch.maximum(peak, spikes)
    return peak


READOUTS = {
    "softmax": lambda z, x: z.sum(0).softmax(1),
    "log-softmax of a mean": lambda z, x: nn.functional.log_softmax(z.mean(0) * 3, dim=-1),
    "maximum": lambda z, x: z.max(0).values,
    "log-softmax of a maximum": lambda z, x: torch.max(z, dim=0)[0].log_softmax(1),
    "pooled over time": lambda z, x: nn.AdaptiveAvgPool1d(1)(z.permute(1, 2, 0))[..., 0],
    "running maximum": running_peak,
    "last ten": lambda z, x: z[-10:].sum(0),
    "mean of the last thirty": lambda z, x: z[-30:].mean(0),
    "sum of softmaxes": lambda z, x: sum(spikes.softmax(1) for spikes in z),
    "mean of softmaxes": lambda z, x: z.softmax(-1).mean(0),
}


@pytest.mark.parametrize("name", READOUTS)
@torch.no_grad()
def test_host_readouts_give_the_modules_output(name, tmp_path):
    model = loop(READOUTS[name], part=1)
    nd.compile(model, **BY_SHAPE).save(tmp_path / "net.ndp")
    program = nd.load(tmp_path / "net.ndp")
    for steps in 2, 57:
        x = counts(6, steps, 3)
        assert_float_equals(program, x, [model(torch.from_numpy(x).transpose(0, 1))])


def raising_the_threshold(m, t, x):
    m.lif.threshold.fill_(1 + (t >= 80))
    return x


def resetting(m, t, x):
    if t % 25 == 0:
        m.lif.reset_mem()
    return m.lif(m.fc(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "given"),
    [
        (loop(lambda z, x: z.sum(0), lambda x: x[:50]), EXAMPLE),
        (loop(lambda z, x: z[:50].sum(0)), BY_SHAPE),
        (loop(before=raising_the_threshold), BY_SHAPE),
        (loop(lambda z, x: z.sum(0) / x.shape[1]), EXAMPLE),
        (loop(lambda z, x: z[:, :2]), EXAMPLE),
        (loop(lambda z, x: z[:, :8]), {"example": torch.zeros(10, 16, 3)}),
        (loop(lambda z, x: z.sum((0, 1))), BY_SHAPE),
        (loop(lambda z, x: z.sum((0, 1))), EXAMPLE),
        (loop(lambda z, x: z.sum(1)), BY_SHAPE),
        (loop(lambda z, x: z[:, 0]), BY_SHAPE),
        (loop(before=lambda m, t, x: x - 0.5 * x.mean(0)), EXAMPLE),
        (one_step(resetting), BY_SHAPE),
        (one_step(lambda m, t, x: m.lif(m.fc(raising_the_threshold(m, t, x)))), BY_SHAPE),
        (one_step(lambda m, t, x: m.lif(m.fc(x) * (t < 30))), {"example": torch.zeros(4, 3)}),
        (one_step(lambda m, t, x: m.lif(m.fc(x) / len(x))), {"example": torch.zeros(4, 3)}),
        (one_step(lambda m, t, x: m.lif(m.fc(x)).sum(0, keepdim=True)), BY_SHAPE),
    ],
)
def test_what_depends_on_the_step_or_the_batch_is_refused_with_a_line(model, given):
    with pytest.raises(nd.NeurodeployError, match=r"habits.py:\d+, in .*(differs|mixes|carries)"):
        nd.compile(model, **given)


@pytest.mark.slow
@pytest.mark.parametrize("option", [{"steps": 500}, {"calibrate": np.ones((2, 500, 3))}])
def test_a_length_that_the_user_gives_is_checked(option):
    late = one_step(lambda m, t, x: m.lif(m.fc(x) * (t < 400)))
    assert nd.compile(late, **BY_SHAPE).checked_steps == 320
    with pytest.raises(nd.NeurodeployError, match="differs"):
        nd.compile(late, **BY_SHAPE, **option)
    assert nd.compile(loop(), **BY_SHAPE, **option).checked_steps == 500


@pytest.mark.parametrize("rule", ["subtract", "zero"])
@pytest.mark.parametrize("delayed", [True, False])
def test_a_membrane_that_is_made_anew_at_every_step_holds_nothing(rule, delayed):
    lif = snn.Leaky(0.9, reset_mechanism=rule, reset_delay=delayed)
    model = Function(lambda m, x: m.lif(m.fc(x), m.lif.init_leaky()), fc=small_fc(), lif=lif)
    program, x = nd.compile(model, torch.zeros(4, 3)), 3 * counts(3, 20, 3)
    assert_float_equals(program, x, run_steps(model, x))
    assert "starts 'lif' from rest at every step" in program.notes[0]


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@torch.no_grad()
def test_a_weight_that_forward_updates_is_no_state():
    def forward(m, x):
        m.gains = m.gains.clamp(max=1.5)
        return m.lif(m.fc(x) * m.gains)

    fc = nn.utils.weight_norm(small_fc())
    model = lively(Function(forward, fc=fc, lif=leaky(), gains=torch.tensor([0.7, 2.0])))
    program, x = nd.compile(model, torch.zeros(4, 3)), counts(3, 20, 3)
    expected = torch.stack([model(frame) for frame in torch.from_numpy(x).unbind(1)], 1)
    assert_float_equals(program, x, [expected])
    assert not program.notes


def test_a_short_trace_still_reaches_the_first_difference(monkeypatch):
    monkeypatch.setattr("neurodeploy.frontend.torch.capture.TRACED_VALUES", 0)
    with pytest.raises(nd.NeurodeployError, match="differs"):
        nd.compile(one_step(lambda m, t, x: m.lif(m.fc(x) * (t < 100))), **BY_SHAPE)
    silent = one_step(lambda m, t, x: m.lif(-m.fc(x)))
    assert nd.compile(silent, **BY_SHAPE).checked_steps == 32


@pytest.mark.parametrize("option", [{"steps": 25}, {"calibrate": np.ones((2, 25, 3))}])
def test_a_shorter_length_is_checked_too(option):
    odd = loop(lambda z, x: z * (1 + len(x) % 2))
    with pytest.raises(nd.NeurodeployError, match="differs"):
        nd.compile(odd, **EXAMPLE, **option)


def test_a_sliding_window():
    def windowed(m, t, x):
        m.log.append(m.lif(m.fc(x)))
        return torch.stack(m.log[-20:]).sum(0)

    assert totals(nd.compile(one_step(windowed), torch.zeros(4, 3))) == [1350, 1144]


@pytest.mark.parametrize("steps", [12, 25])
@pytest.mark.parametrize("given", [{"example": torch.zeros(25, 4, 3)}, EXAMPLE, BY_SHAPE])
def test_a_fixed_length_is_the_programs(steps, given):
    model = loop(lambda z, x: z.sum(0), lambda x: (x[t] for t in range(steps)))
    program = nd.compile(model, **given)
    expected = model(torch.ones(steps, 1, 3)).tolist()
    assert program.run(ONES[:, :steps]).output[:, -1].tolist() == expected
    with pytest.raises(nd.NeurodeployError, match=f"always runs {steps}"):
        program.run(ONES)


def logging(m, t, x):
    spikes = m.lif(m.fc(x))
    m.log += [spikes.sum().item(), spikes.detach().cpu().numpy(), float((m.lif.mem > 0.5).sum())]
    return spikes


def branching(m, t, x):
    spikes = m.lif(m.fc(x))
    return spikes if int(spikes.sum()) < 1000 else 2 * spikes


def test_a_value_may_be_logged_but_not_branched_on():
    assert totals(nd.compile(one_step(logging), torch.zeros(4, 3))) == [75, 63]
    line = inspect.getsourcelines(branching)[1] + 2
    with pytest.raises(nd.NeurodeployError, match=f"habits.py:{line}, .*data-dependent branch"):
        nd.compile(one_step(branching), torch.zeros(4, 3))


@pytest.mark.parametrize(
    "statistic", [torch.sum, torch.mean, lambda z: z.mean((0, 1)), lambda z: z.std() * 2]
)
def test_a_count_over_the_whole_batch_is_dropped_with_a_note(statistic):
    model = loop(lambda z, x: (statistic(z), z))
    program = nd.compile(model, **EXAMPLE)
    assert (program.input_shape, totals(program)) == ((3,), [75, 63])
    assert "Output 0 of forward is taken over the whole batch" in program.notes[0]
    assert list(module_outputs(model, (3,))(ONES)) == list(program.output_names)


@pytest.mark.parametrize("kind", [dict, namedtuple("Result", "spikes count")])
def test_outputs_keep_their_names(kind):
    model = loop(lambda z, x: kind(spikes=z, count=z.sum(0)))
    assert tuple(nd.compile(model, **EXAMPLE).output_names) == ("spikes", "count")
    found = module_outputs(model, (3,))(ONES)
    assert found["spikes"].shape == (1, 100, 2) and found["count"].tolist() == [[[75, 63]]]


class Passing(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.lif = small_fc(), snn.Leaky(0.9)

    def forward(self, x, mem):
        return self.lif(self.fc(x), mem)


class Optional(Passing):
    def forward(self, x, mem=None, gain=1.0, mask=None):
        mem = torch.zeros(len(x), 2) if mem is None else mem
        return self.lif(gain * self.fc(x), mem)


class StateFirst(Passing):
    def forward(self, x, v):
        v = 0.9 * v + self.fc(x) - (v > 1).float()
        return v, (v > 1).float()


class OddlyNamed(Passing):
    def forward(self, x, earlier=None):
        v = self.fc(x) + (0 if earlier is None else 0.9 * earlier - (earlier > 1).float())
        return (v > 1).float(), v


@pytest.mark.parametrize("kind", [Passing, Optional, StateFirst, OddlyNamed])
@pytest.mark.parametrize(
    "given",
    [{"example": torch.zeros(4, 3)}, {"example": (torch.zeros(4, 3), torch.zeros(4, 2))}, BY_SHAPE],
)
def test_state_as_an_argument(kind, given):
    program = nd.compile(kind(), **given)
    assert totals(program) == [75, 63] and len(program.output_names) == 1


def test_a_second_input_is_refused():
    class Two(Passing):
        def forward(self, x, other):
            return self.fc(x + other)

    with pytest.raises(nd.NeurodeployError, match="takes 'other' but does not return it"):
        nd.compile(Two(), (torch.zeros(4, 3), torch.zeros(4, 3)))


def test_an_input_shape_must_fit_the_example():
    assert nd.compile(loop(), **EXAMPLE, **BY_SHAPE).input_shape == (3,)
    with pytest.raises(nd.NeurodeployError, match=r"--input-shape is \(7,\), but the example"):
        nd.compile(loop(), **EXAMPLE, input_shape=(7,))
