"""What we write as NIR comes back as the same Network."""

from collections import OrderedDict
from dataclasses import replace

import nir
import numpy as np
import pytest
import torch
from random_graphs import random_program, watched
from snn_models import Function, counts, leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.frontend.nir.importer import read_source
from neurodeploy.passes.dequantize import dequantize
from neurodeploy.sim import reference
from neurodeploy.targets.nir.export import export_nir


def outputs(network, x):
    signals = reference.run(network, x, watched(network)).signals
    return [each.in_model_units(s) for each, s in zip(network.outputs, signals, strict=True)]


@pytest.mark.parametrize("seed", range(67))  # The gains of the next one overflow a float.
def test_random_networks(seed):
    graph, x = random_program(seed, wide=4, modern=seed >= 60)
    network = dequantize(graph, {node.name: np.ones(1) for node in graph.nodes})
    again = read_source(export_nir(network)[0]).network
    for found, expected in zip(outputs(again, x), outputs(network, x), strict=True):
        np.testing.assert_allclose(found, expected, 0, 1e-5 * np.abs(expected).max())


def test_names_and_host_readouts(tmp_path):
    def forward(m, x):
        spikes = torch.stack([m.lif(m.fc(frame)) for frame in x])
        return {"class": spikes.sum(0).softmax(1), "late": spikes[-3:].sum(0)}

    model = lively(Function(forward, fc=nn.Linear(3, 4), lif=leaky()))
    program, x = nd.compile(model, torch.zeros(10, 2, 3)), counts(2, 10, 3)
    assert "softmax" in " ".join(program.export("nir", tmp_path / "net.nir"))
    again = nd.compile(tmp_path / "net.nir")
    assert again.output_names == program.output_names
    for found, expected in zip(again.run(x).outputs, program.run(x).outputs, strict=True):
        np.testing.assert_array_equal(found, expected)
        assert np.ptp(expected)


def test_the_names_of_the_values_come_back(tmp_path):
    names = [f"class {index}" for index in range(12)]
    program = nd.compile(torch.nn.Linear(3, 12), torch.zeros(2, 3), output_names=names)
    program.export("nir", tmp_path / "net.nir")
    assert nd.compile(tmp_path / "net.nir").integers.outputs[0].value_names == tuple(names)


@pytest.mark.parametrize(
    "names",
    [
        ("block/fc", "block/lif", "/", "block_lif", "block_fc", "/lif/"),
        ("a\0b", "a\0c", "\udcff", "层", "é", "a\n"),
        ("metadata", "type", "edges", "nodes", "output", "input"),
        ("", ".", "..", "_", "./a", "a.b"),
    ],
)
def test_any_names_give_a_file_that_opens(names, tmp_path):
    layers = (
        nn.Conv2d(1, 2, 1),
        leaky(),
        nn.MaxPool2d(2),
        nn.Conv2d(2, 2, 1),
        nn.Identity(),
        leaky(),
    )
    model = lively(nn.Sequential(OrderedDict(zip("abcdef", layers, strict=True))))
    model._modules = dict(zip(names, layers, strict=True))  # as `add_module` refuses some
    program, x = nd.compile(model, torch.zeros(1, 1, 4, 4)), counts(2, 20, 1, 4, 4)
    named = replace(program.original.outputs[0], name=names[0] or None)
    program = replace(program, floats=replace(program.original, outputs=(named,)))
    program.export("nir", path := tmp_path / "net.nir")
    assert len(nir.read(path).nodes) == len(export_nir(program.original)[0].nodes) == 8
    expected = program.run(x, "float").output
    np.testing.assert_array_equal(nd.compile(path).run(x, "float").output, expected)
    assert np.ptp(expected)


def test_to_nir_says_what_the_graph_leaves_out(caplog):
    def forward(m, x):
        spikes = torch.stack([m.lif(m.fc(x)) for _ in range(7)])
        return spikes, spikes.mean()

    nd.to_nir(lively(Function(forward, fc=nn.Linear(3, 4), lif=leaky())), torch.zeros(2, 3))
    assert "Output 1 of forward" in caplog.text and "same input for 7 steps" in caplog.text
