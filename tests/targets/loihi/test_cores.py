"""Against the tables that Intel's compiler printed in lava-dl's notebooks (tutorials/.../netx)."""

from itertools import pairwise

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import Function, leaky
from torch import nn

import neurodeploy as nd
from neurodeploy.ir import Conv, Window
from neurodeploy.target import load_target
from neurodeploy.targets.loihi import cores, parts

LIMITS = load_target("loihi2").cores
ZERO = {"reset_mechanism": "zero", "reset_delay": False}


def placed(connection, limits=LIMITS):
    return cores.place(parts.lif("layer", connection.gives, ""), [connection], limits, 8)


def dense(inputs, neurons):
    return parts.matrix("layer", np.ones((neurons, inputs), np.int8), 0, 0)


def conv(width, height, channels, inputs, kernel=3):
    window = Window.over((inputs, height, width), (kernel, kernel), padding="same")
    weight = np.ones((channels, inputs, kernel, kernel), np.int8)
    return parts.convolution("layer", Conv(weight, window), 0, 0)


@pytest.mark.parametrize(
    "sizes, intels, ours",
    [
        ((784, 128, 64, 10), [3, 1, 1], [3, 1, 1]),  # mnist/run.ipynb
        ((200, 256, 200), [3, 2], [2, 2]),  # oxford/run.ipynb
        ((2560, 100, 50, 10, 1), [12, 1, 1, 1], [7, 1, 1, 1]),  # pilotnet_snn/benchmark.ipynb
    ],
)
def test_dense_layers_are_as_far_from_intels_as_the_docs_say(sizes, intels, ours):
    found = [placed(dense(*pair)).cores for pair in pairwise(sizes)]
    assert found == ours
    assert all(0.58 <= one / other <= 1 for one, other in zip(found, intels, strict=True))


@pytest.mark.parametrize(
    "inputs, neurons, words",
    [
        (784, 50, 9408),
        (128, 64, 2016),
        (64, 10, 192),
        (200, 85, 5400),
        (256, 100, 8064),
        (2560, 8, 7253),
        (100, 50, 1300),
        (50, 10, 150),
        (10, 1, 10),
    ],
)
def test_the_words_of_a_core_are_within_30_percent_of_intels(inputs, neurons, words):
    found = placed(dense(inputs, neurons))
    assert found.axons_per_core == inputs and found.words_per_core == pytest.approx(words, rel=0.3)


def test_convolutions_take_as_many_cores_as_intels():
    pilotnet = [(200, 66, 3, 3, 1), (99, 32, 24, 3), (49, 15, 36, 24), (24, 7, 48, 36)]
    pilotnet += [(22, 4, 64, 48), (20, 2, 64, 64)]
    assert [placed(conv(*each)).cores for each in pilotnet] == [13, 25, 13, 3, 3, 2]
    yolo = [(224, 224, 16, 3), (112, 112, 32, 16), (56, 56, 64, 32), (28, 28, 128, 64)]
    yolo += [(28, 28, 256, 128), (14, 14, 256, 256), (14, 14, 512, 256), (14, 14, 256, 512, 1)]
    yolo += [(14, 14, 512, 256), (14, 14, 48, 512, 1)]
    assert [placed(conv(*each)).cores for each in yolo] == [224, 112, 56, 28, 56, 16, 32, 14, 32, 4]


def mapped(model, shape, **options):
    program = nd.compile(model, torch.zeros(1, *shape), **options)
    mapping = cores.map_cores(program.integers, program.target.cores, program.weight_bits)
    return {layer.name: layer for layer in mapping.layers}


def test_partial_sums_relays_timers_and_rounds_are_counted():
    wide = mapped(nn.Sequential(nn.Linear(25344, 8), leaky(**ZERO)), (25344,))
    # 12,000 words hold four neurons of 12,000 inputs; the last 1,344 inputs take one core.
    assert {name: each.cores for name, each in wide.items()} == {"1": 1, "1 (partial sums)": 5}
    layers = {
        "a": leaky(**ZERO),
        "b": snn.RLeaky(0.5, linear_features=3, init_hidden=True, **ZERO),
        "fc": nn.Linear(3, 3),
    }
    skipping = mapped(Function(lambda m, x: m.b(m.fc(m.a(x)) + x), **layers), (3,))
    assert skipping.keys() == {"a", "b", "b (timer)"}  # The skip waits in delayed synapses.
    pooling = mapped(nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), leaky()), (1, 6, 6))
    assert pooling["1 (rounds)"].cores == 4


def test_a_profile_can_limit_the_axons(tmp_path):
    (path := tmp_path / "narrow.toml").write_text('base = "loihi2"\n[cores]\naxons = 100\n')
    with pytest.raises(nd.NeurodeployError, match="layer '1' needs 2 times the axons"):
        mapped(nn.Sequential(nn.Linear(200, 2), leaky()), (200,), target=path)
