"""What saves flash and RAM in the export gives the reference's integers, and does save them."""

import re
import subprocess
from dataclasses import replace

import microcontroller_board as board
import numpy as np
import pytest
import snntorch as snn
import torch
from c_tools import STRICT, TOOLS, need, run_in_c
from random_graphs import random_program
from torch import nn

import neurodeploy as nd
from neurodeploy.ir import (
    Conv,
    Dense,
    Graph,
    Host,
    Input,
    Max,
    Output,
    Population,
    Projection,
    State,
    Sum,
    Window,
)
from neurodeploy.ir.verify import verify
from neurodeploy.neurons.lif import Integrator
from neurodeploy.sim import reference
from neurodeploy.targets.c import footprint
from neurodeploy.targets.c.source import CSource
from neurodeploy.targets.loihi.widths import LOIHI

pytestmark = pytest.mark.slow


def leaky():
    return snn.Leaky(0.9, init_hidden=True)


def summing(name, shape, source, synapses):
    """Neurons that keep nothing, and their state."""
    node = Population(name, shape, (Projection(source, synapses),), Integrator(), {})
    return node, State(f"{name}.v", shape, name, shift=6)


def graph_of(*nodes, shown=1):
    outputs = tuple(Output(node.name, node.shape) for node in nodes[-shown:])
    verify(graph := Graph(nodes, outputs, arithmetic=LOIHI))
    return graph


def assert_same(graph, folder, tool="gcc", x=None):
    rng, size = np.random.default_rng(0), graph.input.size
    if x is None:  # Spikes, small counts and products each take another path.
        x = rng.choice([0, 0, 0, 0, 1, 1, 2, 7], (2, 4, size)).astype(np.uint8)
    expected = reference.run(graph, x, [each.source for each in graph.outputs]).signals
    for ours, theirs in zip(run_in_c(graph, x, folder, tool)[0], expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    return expected


def weights(shape, bits, density):
    rng = np.random.default_rng(bits)
    top = min(2 ** (bits - 1), 400)
    found = rng.integers(-top, top, shape) * (rng.random(shape) < density)
    return found.astype(np.int8 if bits <= 8 else np.int16)


@pytest.mark.parametrize("tool", TOOLS)
def test_every_form_of_a_matrix_in_one_program(tool, tmp_path):
    ways = [(2, 1), (4, 1), (8, 1), (16, 1), (2, 0.02), (4, 0.1), (8, 0.002), (16, 0.1), (8, 0)]
    pairs = [
        summing(f"n{index}", (301,), "input", Dense(weights((301, 40), *way)))
        for index, way in enumerate(ways)
    ]
    nodes = [*(each for each, _ in pairs), *(each for _, each in pairs)]
    graph = graph_of(Input("input", (40,), 7), *nodes, shown=len(ways))
    forms = [layer.tables.forms for layer in CSource(graph).plan.layers]
    assert forms == [{"PAIRS"}, {"NIBBLES"}, {"BYTES"}, {"BYTES", "HIGH_BYTES"}, *[{"LISTS"}] * 5]
    assert_same(graph, tmp_path, tool)


@pytest.mark.parametrize(("bits", "density", "form"), [(2, 1, "PAIRS"), (8, 0.1, "LISTS")])
def test_one_form_alone_in_a_convolution_and_on_the_queued_input(bits, density, form, tmp_path):
    window = Window.over((16, 5, 6), (3, 3), padding=(1, 1))
    for synapses in (
        Conv(weights((50, 8, 3, 3), bits, density).repeat(2, 0), window),
        Dense(weights((37, 480), bits, density)),
    ):
        graph = graph_of(
            Input("x", window.image, 7), *summing("n", (synapses.size_out,), "x", synapses)
        )
        assert CSource(graph).forms == {form}
        assert assert_same(graph, tmp_path)[0].any()


def test_zeros_and_two_bits_save_flash():
    def flash(bits, density):
        layer = summing("n", (256,), "x", Dense(weights((256, 256), bits, density)))
        return footprint.measure(CSource(graph_of(Input("x", (256,), 1), *layer))).flash

    assert flash(8, 1) - flash(8, 0.1) > 0.75 * 256 * 256
    assert flash(4, 1) - flash(2, 1) > 0.99 * 256 * 256 / 4
    assert flash(8, 0.6) == flash(8, 1)


@pytest.mark.parametrize(
    ("image", "tile"), [((1, 8, 8), (4, 4)), ((2, 7, 9), (2, 4)), ((2, 3, 3), (3, 3))]
)
def test_a_coarser_frame_takes_no_ram(image, tile, tmp_path):
    pool = Conv.sum_pool(Window.tiling(image, tile))
    pool = replace(pool, weight=pool.weight.astype(np.int8))
    tiles = Sum("tiles", pool.out_image, (Projection("x", pool),))
    layer = summing("n", (9,), "tiles", Dense(weights((9, tiles.size), 8, 1)))
    graph = graph_of(Input("x", image, 7), tiles, *layer)
    assert not any(re.search("input|tiles", each.name) for each in CSource(graph).members)
    assert len(CSource(graph).plan.layers) == 1
    assert assert_same(graph, tmp_path)[0].any()
    assert_same(replace(graph, outputs=(*graph.outputs, Output("tiles", tiles.shape))), tmp_path)


@pytest.mark.parametrize(
    "geometry",
    [
        ((2, 2), (2, 2)),
        ((3, 3), (2, 2), (1, 1)),
        ((2, 3), (1, 2), (1, 0), (3, 2)),
        ((1, 1), (3, 3)),
    ],
)
def test_a_convolution_is_pooled_row_by_row(geometry, tmp_path):
    conv = Conv(weights((3, 2, 3, 3), 3, 0.5), Window.over((2, 11, 12), (3, 3)))
    window = Window.over(conv.out_image, *geometry)
    pool = Max("pool", (3, *window.out), "n.v", window)
    graph = graph_of(Input("x", (2, 11, 12), 7), *summing("n", conv.out_image, "x", conv), pool)
    assert CSource(graph).calls_any("raise_maxima")
    x = np.random.default_rng(0).random((3, 4, 264)) < [[[0.01]], [[0.1]], [[0.9]]]
    (pooled,) = assert_same(graph, tmp_path, x=x.astype(np.uint8))
    assert pooled.min() < 0 < pooled.max() and not pooled.all()


@pytest.mark.parametrize("seed", range(100, 112))
def test_signals_that_are_not_shown_share_their_memory(seed, tmp_path):
    graph, x = random_program(seed, 7, 6, modern=seed % 3 == 0)
    graph = replace(graph, outputs=graph.outputs[-1:])
    assert CSource(graph).plan.scratch
    assert_same(graph, tmp_path, x=x)


def pooled_classifier():
    layers = [nn.Conv2d(2, 12, 5), nn.MaxPool2d(2), leaky(), nn.Conv2d(12, 32, 5), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, leaky(), nn.Flatten(), nn.Linear(800, 10), leaky())


def test_a_small_convolutional_network_needs_little_more_ram_than_its_membranes(tmp_path):
    need("m4")
    program = nd.compile(pooled_classifier(), torch.zeros(1, 2, 34, 34))
    program.export("c", tmp_path)
    assert board.linked_sizes(tmp_path)[1] < 36_000


@pytest.mark.parametrize(
    ("level", "most"),
    [
        ("-O0", footprint.DEBUG_STACK_BYTES),
        ("-O2", footprint.STACK_BYTES),
        ("-Os", footprint.STACK_BYTES),
    ],
)
def test_the_stated_stack_holds(level, most, tmp_path):
    need("m4")
    options = {"bin": "1ms", "sensor": "34x34", "steps": 10}
    nd.compile(pooled_classifier(), torch.zeros(1, 2, 34, 34), **options).export("c", tmp_path)
    board.call(tmp_path, *board.GCC, level, "-fcallgraph-info=su", "-c", "network.c")
    text = (tmp_path / "network.ci").read_text()
    frames = dict(re.findall(r'node: { title: "([^"]+)" label: "[^"]*?(\d+) bytes', text))
    calls = re.findall(r'sourcename: "([^"]+)" targetname: "([^"]+)"', text)

    def depth(name):
        below = {depth(callee) for caller, callee in set(calls) if caller == name}
        return int(frames.get(name, 0)) + max(below, default=0)

    assert 200 < depth("network_event") < most


HOSTS = [
    (),
    (Host("softmax"), Host("sum", skip=2)),
    (Host("max", steps=3), Host("log_softmax")),
    (Host("tanh"), Host("mean"), Host("sigmoid"), Host("softplus")),
]


@pytest.mark.parametrize("host", HOSTS)
def test_the_example_prints_the_models_answer(host, tmp_path):
    need("gcc", "make")
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(5, 20), leaky(), nn.Linear(20, 3)), torch.randn(1, 9, 5)
    program = nd.compile(model, x[:, 0], calibrate=x, steps=9)
    outputs = (replace(program.integers.outputs[0], host=host),)
    program = replace(program, integers=replace(program.integers, outputs=outputs))
    program.export("c", tmp_path, name="ear")
    command = ["make", "-s", "example", f"CFLAGS={' '.join(STRICT)}"]
    sample = " ".join(map(repr, x.flatten().tolist()))
    ran = subprocess.run(
        command, cwd=tmp_path, input=sample, text=True, capture_output=True, check=True
    )
    answer = np.array(ran.stdout.split(), float)
    np.testing.assert_allclose(answer, program.run(x).output[0, -1], atol=1e-5)


def test_the_header_names_the_values_the_steps_and_the_coding(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 4), leaky())
    names = ["xmin", "y min", "*/", "é"]
    options = {"coding": "trainable", "steps": 4, "output_names": names}
    nd.compile(model, torch.zeros(1, 1, 4, 4), **options).export("c", tmp_path)
    header = (tmp_path / "network.h").read_text()
    assert re.findall(r"#define NETWORK_(VALUE\w*|PERIOD) (\d)", header) == [
        ("PERIOD", "4"),
        ("VALUE_XMIN", "0"),
        ("VALUE_Y_MIN", "1"),
    ]
    assert "Feed the image itself, from 0 to 1, in every step." in header
    need("gcc")
    board.call(tmp_path, "gcc", *STRICT, "-fsyntax-only", "network.c")
