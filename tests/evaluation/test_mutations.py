"""A mutation test of the gate: sound programs pass, and ruined ones do not, with or without labels.

What counts as ruined is worked out here, from the outputs and the labels alone.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.evaluation.comparison import Probe
from neurodeploy.models.checkpoint import load_model
from neurodeploy.models.datasets import load_samples
from neurodeploy.neurons.lif import Lif, Reset


def weights(change):
    def mutate(layer):
        link, *others = layer.inputs
        weight = link.synapses.weight
        changed = change(weight.astype(int), np.random.default_rng(0))
        changed = np.ascontiguousarray(changed.clip(-127, 127), weight.dtype)
        return replace(layer, inputs=(link.with_weight(changed), *others))

    return mutate


def scaled(field, factor):
    def mutate(layer):
        values = getattr(layer, field)
        return layer if values is None else layer.having(**{field: np.int32(values * factor)})

    return mutate


def along(axis, weight, rng):
    """A random half of the neurons, or of their inputs."""
    shape = [n if each == axis else 1 for each, n in enumerate(weight.shape)]
    return rng.permutation(weight.shape[axis]).reshape(shape) % 2


MUTATIONS = {
    "zeroed": weights(lambda w, rng: 0 * w),
    "negated": weights(lambda w, rng: -w),
    "neurons permuted": weights(lambda w, rng: np.roll(w, 1, axis=0)),
    "inputs permuted": weights(lambda w, rng: rng.permutation(w, axis=1)),
    "half the neurons cut off": weights(lambda w, rng: w * along(0, w, rng)),
    "half the inputs cut off": weights(lambda w, rng: w * along(1, w, rng)),
    "inhibition lost": weights(lambda w, rng: w.clip(0)),
    "signs lost": weights(lambda w, rng: abs(w)),
    "noisy": weights(lambda w, rng: w + rng.integers(-127, 127, w.shape)),
    "truncated to 1 bit": weights(lambda w, rng: w // 128 * 64),
    "threshold too high": scaled("threshold", 6),
    "threshold too low": scaled("threshold", 0.05),
    "no memory": scaled("beta", 0),
    "no leak": lambda layer: layer.having(beta=np.full_like(layer.beta, 4096)),
    "no reset": lambda layer: replace(layer, kind=Lif(Reset.NONE)),
    "wrong exponent": lambda layer: replace(
        layer, inputs=tuple(replace(each, exponent=each.exponent - 2) for each in layer.inputs)
    ),
}


def mutants(program, places):
    layers = program.integers.populations
    for name, mutate in MUTATIONS.items():
        for layer in (layers[place] for place in places):
            nodes = tuple(mutate(n) if n is layer else n for n in program.integers.nodes)
            yield (
                name,
                layer.name,
                replace(program, integers=replace(program.integers, nodes=nodes)),
            )


def patterns(count, seed):
    """Five classes, each a map of firing rates."""
    rates, rng = np.random.default_rng(9).random((5, 1, 1, 6, 6)), np.random.default_rng(seed)
    y = rng.integers(5, size=count)
    return np.float32(rng.random((count, 16, 1, 6, 6)) < 0.05 + 0.4 * rates[y]), y


class Classifier(nn.Module):
    """Returns its hidden spikes, and the spikes and the membrane of its last layer."""

    def __init__(self, first, size):
        super().__init__()
        self.first, self.last = first, nn.Linear(size, 5)
        self.hidden, self.out = snn.Leaky(0.9), snn.Leaky(0.9)

    def forward(self, x):
        steps, one, two = [], self.hidden.reset_mem(), self.out.reset_mem()
        for frame in x.unbind(1):
            hidden, one = self.hidden(self.first(frame), one)
            spikes, two = self.out(self.last(hidden.flatten(1)), two)
            steps.append((hidden, spikes, two))
        return tuple(torch.stack(each, 1) for each in zip(*steps, strict=True))


@cache
def trained(kind):
    torch.manual_seed(0)
    dense = nn.Sequential(nn.Flatten(), nn.Linear(36, 32))
    model = Classifier(dense, 32) if kind == "dense" else Classifier(nn.Conv2d(1, 4, 3), 64)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for seed in range(40):
        x, y = map(torch.from_numpy, patterns(32, seed + 10))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x)[1].sum(1), y).backward()
        optimizer.step()
    return model


def check(program, x, y, places, is_ruined, most=99):
    """No mutant that has lost five times the tolerance passes."""
    assert nd.validate(program, x, y).passed and nd.validate(program, x).passed
    ways, passing = set(), []
    for name, layer, mutant in mutants(program, places):
        if len(ways) < most and is_ruined(mutant.run(x, allow_overflow=True).outputs):
            ways.add(name)
            verdicts = [nd.validate(mutant, x, labels).verdict for labels in (y, None)]
            passing += [(name, layer, verdicts)] * ("pass" in verdicts)
    assert not passing and len(ways) >= 10


@pytest.fixture(autouse=True)
def quicker(monkeypatch):
    """The diagnosis comes after the verdict, and all mutants have the same float twins."""
    monkeypatch.setattr("neurodeploy.evaluation.validation.diagnose", lambda *_: [])
    twin, twins = Probe.twin, {}

    def shared(probe, *noise):
        probe.twins = twins
        return twin(probe, *noise)

    monkeypatch.setattr(Probe, "twin", shared)


@pytest.mark.slow
@pytest.mark.parametrize("kind, outputs", [("dense", [0, 1, 2]), ("convolutional", [1])])
def test_a_classifier(kind, outputs):
    x, y = patterns(400, 0)
    program = nd.compile(trained(kind), x[:2], outputs=outputs)

    def accuracy(found):
        return np.mean(found[outputs.index(1)].sum(axis=1).argmax(axis=1) == y)

    exact = accuracy(program.run(x, "float").outputs)
    check(program, x, y, [0, 1], lambda found: accuracy(found) < exact - 0.05)


def reference_model(name, count):
    recipe = replace(load_model(name)[1], train_samples=8, test_samples=count)
    x, y = zip(*load_samples(recipe, train=False), strict=True)
    program = nd.compile(name, calibrate=load_samples(recipe, train=True))
    return program, np.array(x, np.uint8), np.array(y)


@pytest.mark.slow
def test_the_regressor():
    program, x, y = reference_model("regressor", 20)

    def rmse(found):
        return np.sqrt(np.mean((found[0] - y) ** 2))

    exact = rmse(program.run(x, "float").outputs)
    check(program, x, y, [1], lambda found: rmse(found) > 1.25 * exact, most=10)


@pytest.mark.slow
def test_the_localizer():
    program, x, y = reference_model("localizer", 100)

    def overlap(found):
        (low, high), (true_low, true_high) = np.split(found[0][:, -1], 2, 1), np.split(y, 2, 1)
        both = (np.minimum(high, true_high) - np.maximum(low, true_low)).clip(0).prod(axis=1)
        areas = (high - low).clip(0).prod(axis=1) + (true_high - true_low).prod(axis=1)
        return np.mean(both / (areas - both))

    exact = overlap(program.run(x, "float").outputs)
    check(program, x, y, [9], lambda found: overlap(found) < exact - 0.05, most=10)
