import nir
import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import counts
from torch import nn

import neurodeploy as nd

X = counts(2, 30, 6)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.lif1 = nn.Linear(6, 5, bias=False), snn.Leaky(0.75, init_hidden=True)
        self.fc2, self.lif2 = nn.Linear(5, 2), snn.Leaky(0.5, init_hidden=True)
        # On a grid, so that fixed point can follow every spike.
        self.fc1.weight.data = torch.arange(-10, 20).reshape(6, 5).T / 37

    def forward(self, x):
        return self.lif2(self.fc2(self.lif1(self.fc1(x))))


@pytest.mark.parametrize(
    "target, backend",
    [("loihi2", "float"), ("loihi2", "sim"), ("loihi2", "onnx"), ("loihi2-stock", "sim")],
)
def test_records_are_snntorchs_spikes_and_membranes(target, backend):
    program = nd.compile(model := Net(), torch.zeros(1, 6), target=target)
    found = program.run(X, backend, record=["lif1"]).records["lif1"]
    for step, frame in enumerate(torch.tensor(X, dtype=torch.float32).unbind(1)):
        spikes = model.lif1(model.fc1(frame)).detach()
        np.testing.assert_array_equal(found.spikes[:, step], spikes)
        np.testing.assert_allclose(found.membrane[:, step], model.lif1.mem.detach(), atol=2e-3)
    assert 0 < found.spikes.mean() < 1


def test_an_unknown_name_is_refused_with_those_that_there_are():
    with pytest.raises(nd.NeurodeployError, match=r"'fc1'\. Choose lif1, lif2"):
        (program := nd.compile(Net(), torch.zeros(1, 6))).run(X, record="fc1")
    with pytest.raises(KeyError, match="The weights 'fc2' are those of 'lif2'"):
        program.layers["fc2"]


@pytest.mark.parametrize(
    "names", [True, np.array(["lif1", "lif2"]), iter(["lif1", "lif2", "lif1"])]
)
def test_layers_are_named_in_any_form(names):
    program = nd.compile(Net(), torch.zeros(1, 6))
    assert list(program.run(X, record=names).records) == ["lif1", "lif2"]


def test_layers_print_one_short_line_each():
    layers = nd.compile(Net(), torch.zeros(1, 6)).layers
    first, _ = repr(layers).splitlines()
    assert first.startswith("'lif1': <Neurons 5, fed by 'fc1'") and "decay 1024" in first
    assert repr(layers["lif2"].weights[0]).startswith("<Weights 'fc2': 2x5, ")


def test_a_layers_integers_give_the_models_values_back():
    layer = nd.compile(model := Net(), torch.zeros(1, 6)).layers["lif1"]
    (weights,) = layer.weights
    found = weights.values * 2.0**weights.exponent / layer.scale
    np.testing.assert_allclose(found, model.fc1.weight.detach(), rtol=1e-6)
    assert weights.name == "fc1" and weights.values.dtype == np.int8
    assert (layer.threshold / layer.scale, layer.decay, layer.current_decay) == (
        pytest.approx(1),
        1024,
        4096,
    )


@pytest.mark.parametrize("target", ["loihi2", "loihi2-stock"])
def test_a_membrane_is_recorded_after_its_subtraction(target):
    weight, ones = np.arange(-10, 20).reshape(6, 5).T / 37, np.ones(5)
    graph = nir.NIRGraph.from_list(nir.Linear(weight), nir.IF(r=ones, v_threshold=1.01 * ones))
    program = nd.compile(graph, dt=1, reset="subtract", exporter="nir", target=target)
    fixed = program.run(X[:, :10], record=program.layers).records["if"]
    layer = program.layers["if"]
    expected = np.cumsum(X[:, :10] @ weight.T - fixed.spikes * layer.threshold / layer.scale, 1)
    assert fixed.spikes.any()
    np.testing.assert_allclose(fixed.membrane, expected, atol=1e-3)


def test_spikes_that_the_program_does_not_compute_are_not_given_as_zeros():
    class Readout(Net):
        def forward(self, x):
            return self.lif1(self.fc1(x))[1]

    model = Readout()
    model.lif1 = snn.Leaky(0.75, reset_mechanism="none", init_hidden=True, output=True)
    result = nd.compile(model, torch.zeros(1, 6)).run(X, record="lif1")
    assert result.records["lif1"].spikes is None
    np.testing.assert_allclose(result.records["lif1"].membrane, result.output, rtol=1e-5)
    assert len(result.plot().axes[1].lines) == 3


def test_weights_on_real_input_give_the_models_values_back():
    layer = nd.compile(model := Net(), torch.zeros(1, 6), calibrate=X / 7).layers["lif1"]
    (weights,) = layer.weights
    found = weights.values * 2.0**weights.exponent * weights.input_scale / layer.scale[:, None]
    assert weights.input_scale > 1
    np.testing.assert_allclose(found, model.fc1.weight.detach(), atol=0.01)


def test_the_plot_holds_the_recorded_spikes_and_membranes():
    program = nd.compile(Net(), torch.zeros(1, 6))
    fixed, floats = (program.run(X, each, record=["lif1", "lif2"]) for each in ("sim", "float"))
    figure, record = fixed.plot(floats, sample=1, neurons=[1]), fixed.records["lif1"]
    raster, membrane, *others = figure.axes
    assert len(others) == 2 and [each.get_label() for each in raster.lines] == ["float", "sim"]
    np.testing.assert_array_equal(raster.lines[1].get_data(), record.spikes[1].nonzero())
    np.testing.assert_array_equal(membrane.lines[1].get_ydata(), record.membrane[1, :, 1])
    for wrong in {"sample": 2}, {"neurons": [2]}, {"against": 1}, {"against": program.run(X)}:
        with pytest.raises(nd.NeurodeployError):
            fixed.plot(**wrong)


def test_a_program_prints_as_a_summary_and_as_tables_in_which_names_stay_text():
    program = nd.compile(Net(), torch.zeros(1, 6), output_names=["<b>"])
    assert "<b> (2)" in repr(program) and "2, with 7 neurons and 40 weights" in repr(program)
    assert "&lt;b&gt; (2)" in program._repr_html_()
    assert "<td>lif1</td><td>5</td><td>subtract-delayed</td>" in program._repr_html_()
