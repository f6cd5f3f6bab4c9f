"""A seeded generator of snnTorch models finds no silent difference."""

import re

import numpy as np
import pytest
import snntorch as snn
import torch
from random_graphs import pick
from snn_models import Function, assert_float_equals, counts, lively, run_steps
from torch import nn

import neurodeploy as nd


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def random_neuron(rng, shape, output=False):
    each = pick(rng, (), shape, (shape[0], *[1] * (len(shape) - 1)))
    common = {
        "beta": pick(rng, torch.rand(each), 1.0, 0.9),
        "threshold": torch.rand(each) + 0.3,
        "reset_mechanism": pick(rng, "subtract", "zero", "none"),
        "reset_delay": pick(rng, True, False),
        "init_hidden": True,
        "output": output,
    }
    wiring = (
        {"linear_features": shape[0]}
        if len(shape) == 1
        else {"conv2d_channels": shape[0], "kernel_size": 3}
    )
    wiring = pick(rng, wiring, {"all_to_all": False, "V": torch.randn(each)})
    return pick(
        rng,
        lambda: snn.Leaky(graded_spikes_factor=pick(rng, 1.0, 2.0), **common),
        lambda: snn.Synaptic(alpha=torch.rand(each), **common),
        lambda: snn.RLeaky(**wiring, **common),
        lambda: snn.RSynaptic(alpha=0.5, **wiring, **common | {"reset_delay": True}),
    )()


def random_block(rng, shape):
    channels = shape[0]
    if len(shape) == 1:
        norm = nn.BatchNorm1d

        def linear(out):
            return nn.Linear(channels, out, bias=rng.random() < 0.7)

        plain = [linear(int(rng.integers(2, 9))), nn.Dropout()]
    else:
        kernel, norm = (int(rng.integers(1, 4)), int(rng.integers(1, 4))), nn.BatchNorm2d

        def linear(out):
            return nn.Conv2d(channels, out, kernel, padding="same", dilation=pick(rng, 1, 2))

        plain = [
            nn.Conv2d(
                channels, 2 * channels, kernel, pick(rng, 1, 2), 1, groups=pick(rng, 1, channels)
            ),
            nn.Flatten(),
        ]
        plain += [
            nn.AvgPool2d(2, pick(rng, 1, 2), 1),
            nn.MaxPool2d(2, 1, 1),
            nn.AdaptiveAvgPool2d(2),
        ]
    branch = nn.Sequential(
        linear(channels), norm(channels), *[random_neuron(rng, shape)] * int(rng.integers(2))
    )
    join = pick(rng, torch.add, lambda a, b: a - 0.5 * b, lambda a, b: torch.cat([a, b], 1))
    joined = Function(lambda m, x: join(m.branch(x), x), branch=branch)
    return pick(
        rng,
        *plain,
        norm(channels),
        joined,
        joined,
        random_neuron(rng, shape),
        random_neuron(rng, shape),
    )


@torch.no_grad()
def random_model(seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    first = shape = pick(rng, (2, 5, 6), (1, 4, 4), (7,))
    model = nn.Sequential()
    for _ in range(rng.integers(2, 7)):
        model.append(random_block(rng, shape))
        shape = tuple(model.eval()(torch.zeros(1, *first)).shape[1:])
    return lively(model.append(random_neuron(rng, shape, output=True)), gain=2), first


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("seed", [*range(3), *(slow(seed) for seed in range(3, 80))])
def test_the_float_back_end_gives_the_modules_outputs(seed):
    model, shape = random_model(seed)
    x = counts(3, 10, *shape, seed=seed) * np.float32(0.77)
    program = nd.compile(model, torch.zeros(2, *shape), target="cpu")
    found = program.run(x, backend="float").outputs
    for ours, theirs in zip(found, run_steps(model, x), strict=True):
        np.testing.assert_allclose(
            ours, theirs, rtol=1e-4, atol=1e-5 * max(np.abs(theirs).max(), 10)
        )


# Each changes the current of step t, from some step or batch size n on.
TWISTS = {
    "none": lambda x, t, n: x,
    "stops": lambda x, t, n: x * (t < n),
    "starts": lambda x, t, n: x * (t >= n),
    "doubles": lambda x, t, n: x * (1 + (t >= n)),
    "skips a step": lambda x, t, n: x * (t != n),
    "pulses": lambda x, t, n: x + (t % n == n - 1),
    "divides by the batch": lambda x, t, n: x / len(x),
    "centres the batch": lambda x, t, n: x - x.mean(0),
    "favours one sample": lambda x, t, n: x + (torch.arange(len(x)) == n % 4)[:, None],
    "knows the batch": lambda x, t, n: x * (1 + (len(x) == 4)),
}


@pytest.mark.parametrize("seed", [0, *(slow(seed) for seed in (1, 2))])
@pytest.mark.parametrize("twist", TWISTS)
def test_what_depends_on_the_step_or_the_batch_is_exact_or_refused(twist, seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng([seed, list(TWISTS).index(twist)])
    steps = pick(rng, 300, int(rng.integers(20, 300)))
    n, loops = int(rng.integers(2, steps - 5)), pick(rng, True, False)

    def step(m, x):
        m.t += 1
        return m.lif(TWISTS[twist](m.fc(x), m.t - 1, n))

    def loop(m, x):
        return tuple(map(torch.stack, zip(*(step(m, frame) for frame in x), strict=True)))

    layers = {"fc": nn.Linear(7, 5), "lif": random_neuron(rng, (5,), output=True), "t": 0}
    example = torch.zeros(steps, 4, 7) if loops else torch.zeros(4, 7)
    try:
        program = nd.compile(Function(loop if loops else step, **layers), example, target="cpu")
    except nd.NeurodeployError as refusal:
        assert twist != "none" and re.search(r"\.py:\d+, in ", str(refusal))
        return
    assert program.checked_steps >= steps
    for samples in 1, 4:
        x = counts(samples, steps, 7, seed=seed) * np.float32(0.77)
        assert_float_equals(program, x, run_steps(Function(step, **layers), x))
