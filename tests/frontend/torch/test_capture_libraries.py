"""Neurons from other libraries, beside the real ones. Their equations are traced like any code."""

import copy
import importlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import Function, assert_float_equals, counts, leaky, lively, small_fc
from torch import nn

import neurodeploy as nd

STEPS = 30


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def jelly():
    package = "spikingjelly.activation_based"
    for name in "neuron", "layer", "functional", "surrogate":
        pytest.importorskip(f"{package}.{name}")
    return pytest.importorskip(package)


@pytest.fixture
def norse():
    return pytest.importorskip("norse.torch")


@pytest.fixture
def sinabs():
    pytest.importorskip("sinabs.layers")
    return pytest.importorskip("sinabs")


def data(*shape):
    x = counts(3, STEPS, *shape) * np.float32(0.77)
    return x, torch.from_numpy(x)


JELLY = {
    "IF": lambda n, mode: n.IFNode(step_mode=mode),
    "soft IF": lambda n, mode: n.IFNode(v_reset=None, step_mode=mode),
    "LIF": lambda n, mode: n.LIFNode(step_mode=mode),
    "soft LIF": lambda n, mode: n.LIFNode(3.0, False, 0.8, None, step_mode=mode),
    "LIF that rests below 0": lambda n, mode: n.LIFNode(3.0, True, 0.3, -0.2, step_mode=mode),
    "PLIF": lambda n, mode: n.ParametricLIFNode(2.5, v_threshold=0.5, step_mode=mode),
}


@pytest.mark.slow
@pytest.mark.parametrize("mode", "sm")
@pytest.mark.parametrize("name", JELLY)
@torch.no_grad()
def test_spikingjelly(jelly, name, mode):
    neurons = [JELLY[name](jelly.neuron, mode) for _ in range(2)]
    model = lively(nn.Sequential(nn.Linear(5, 8), neurons[0], nn.Linear(8, 4), neurons[1]), 5)
    x, tensor = data(5)
    frames = tensor.transpose(0, 1)
    expected = model(frames) if mode == "m" else torch.stack([model(frame) for frame in frames])
    left = neurons[0].v
    program = nd.compile(model, input_shape=(5,))
    assert_float_equals(program, x, [expected.transpose(0, 1)])
    assert [each.name for each in program.original.populations] == ["1", "3"]
    assert neurons[0].v is left


@pytest.mark.parametrize("steps", [2, 4])
@torch.no_grad()
def test_spikingjellys_layers_on_a_repeated_image(jelly, steps):
    layer, neuron = jelly.layer, jelly.neuron
    net = nn.Sequential(
        *(layer.Conv2d(1, 4, 3, padding=1), layer.BatchNorm2d(4), neuron.LIFNode()),
        *(layer.MaxPool2d(2), layer.Dropout(), layer.Flatten(), layer.Linear(36, 20)),
        *(neuron.IFNode(), layer.VotingLayer(5)),
    )
    jelly.functional.set_step_mode(net, "m")
    model = lively(Function(lambda m, x: m.net(x.repeat(steps, 1, 1, 1, 1)).mean(0), net=net), 5)
    images = torch.rand(3, 1, 6, 6)
    program = nd.compile(model, images)
    assert (program.settings.steps, program.settings.static) == (steps, True)
    assert_float_equals(program, images.numpy(), [model(images)])


@torch.no_grad()
def test_an_infinite_threshold_makes_a_readout(jelly):
    def forward(m, x):
        m.readout(m.fc(x))
        return m.readout.v

    readout = jelly.neuron.LIFNode(v_threshold=float("inf"))
    model, (x, tensor) = Function(forward, fc=small_fc(), readout=readout), data(3)
    program = nd.compile(model, torch.zeros(4, 3))
    assert_float_equals(program, x, [torch.stack([model(each) for each in tensor.unbind(1)], 1)])


@pytest.fixture
def sew(jelly, monkeypatch):
    """SpikingJelly's SEW-ResNets. Their file imports torchvision only to download weights."""
    downloads = SimpleNamespace(load_state_dict_from_url=None)
    monkeypatch.setitem(sys.modules, "torchvision.models.utils", downloads)
    return importlib.import_module(f"{jelly.__name__}.model.sew_resnet")


@torch.no_grad()
def compile_sew(jelly, model):
    jelly.functional.set_step_mode(lively(model, 1), "m")
    x = counts(2, 6, 3, 16, 16)
    frames = torch.from_numpy(x).transpose(0, 1)
    program = nd.compile(model, frames, calibrate=x)
    assert_float_equals(program, x, [model(frames).transpose(0, 1)])
    assert "layer4.1.sn2" in program.original.by_name
    return program, x


@pytest.mark.slow
def test_spikingjellys_sew_resnet_18(jelly, sew):
    compile_sew(jelly, sew.sew_resnet18(cnf="ADD", spiking_neuron=jelly.neuron.IFNode))


@pytest.mark.slow
def test_a_narrow_one_gives_the_same_integers_on_lava(jelly, sew):
    class Narrow(sew.SEWResNet):
        def _make_layer(self, block, planes, *rest, **named):
            self.inplanes = 4 if planes == 64 else self.inplanes
            return super()._make_layer(block, planes // 16, *rest, **named)

    model = Narrow(sew.BasicBlock, [2] * 4, cnf="ADD", spiking_neuron=jelly.neuron.IFNode)
    model.conv1, model.bn1 = jelly.layer.Conv2d(3, 4, 7, 2, 3), jelly.layer.BatchNorm2d(4)
    model.fc = jelly.layer.Linear(32, 10)
    program, x = compile_sew(jelly, lively(model, 3))
    expected = program.run(x).raw
    assert len(np.unique(expected)) > 50
    np.testing.assert_array_equal(program.run(x, "lava").raw, expected)


@pytest.mark.parametrize("backend", ["float", "sim"])
def test_a_membrane_that_just_reaches_its_threshold_fires(jelly, backend):
    model = nn.Sequential(small_fc(), jelly.neuron.IFNode(v_reset=None))
    result = nd.compile(model, torch.zeros(4, 3)).run(np.ones((1, 100, 3)), backend=backend)
    assert result.output.sum(1).tolist() == [[87, 75]]


NORSE = {
    "LIFCell": lambda n: n.LIFCell(),
    "resting above 0": lambda n: n.LIFCell(n.LIFParameters(v_leak=0.25, v_reset=-0.1)),
    "LIFBoxCell": lambda n: n.LIFBoxCell(n.LIFBoxParameters(v_th=0.2, v_reset=0.1)),
    "IAFCell": lambda n: n.IAFCell(),
    "LIFRecurrentCell": lambda n: n.LIFRecurrentCell(8, 8),
    "LIFRefracCell": lambda n: n.LIFRefracCell(),
    "LSNNCell": lambda n: n.LSNNCell(n.LSNNParameters(v_th=torch.tensor(0.4))),
    "LSNNRecurrentCell": lambda n: n.LSNNRecurrentCell(8, 8),
    "LIF": lambda n: n.LIF(),
    "LIFRecurrent": lambda n: n.LIFRecurrent(8, 8),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NORSE)
@torch.no_grad()
def test_norse(norse, name):
    whole = name in ("LIF", "LIFRecurrent")
    layers = nn.Linear(5, 8), NORSE[name](norse), nn.Linear(8, 4)
    model = lively(norse.SequentialState(*layers, norse.LI() if whole else norse.LICell()))
    x, tensor = data(5)
    state, expected = None, []
    for frame in [tensor.transpose(0, 1)] if whole else tensor.unbind(1):
        out, state = model(frame, state)
        expected += list(out) if whole else [out]
    program = nd.compile(model, torch.zeros(9, 4, 5) if whole else torch.zeros(4, 5))
    assert_float_equals(program, x, [torch.stack(expected, 1)])
    assert [each.name for each in program.original.populations] == ["1", "3"]


SINABS = {
    "IAF": lambda s, once: s.layers.IAF(**once),
    "IAF to zero": lambda s, once: s.layers.IAF(reset_fn=s.activation.MembraneReset(), **once),
    "LIF": lambda s, once: s.layers.LIF(3.0, **once),
    "two time constants": lambda s, once: s.layers.LIF(5.0, 3.0, norm_input=False, **once),
    "at most one": lambda s, once: s.layers.IAF(spike_fn=s.activation.MaxSpike(1)),
    "several spikes": lambda s, once: s.layers.IAF(0.3),
    "at most three": lambda s, once: s.layers.LIF(2.0, None, 0.1, s.activation.MaxSpike(3)),
    "several, to zero": lambda s, once: s.layers.IAF(0.3, reset_fn=s.activation.MembraneReset()),
    "a floor": lambda s, once: s.layers.IAF(0.5, min_v_mem=-0.5),
    "a floor under one spike": lambda s, once: s.layers.LIF(3.0, min_v_mem=0.0, **once),
    "ALIF": lambda s, once: s.layers.ALIF(3.0, 8.0, spike_threshold=0.3),
    "recurrent": lambda s, once: s.layers.LIFRecurrent(2.0, nn.Linear(8, 8), **once),
}


@pytest.mark.parametrize("name", SINABS)
@torch.no_grad()
def test_sinabs(sinabs, name):
    neuron = SINABS[name](sinabs, {"spike_fn": sinabs.activation.SingleSpike})
    model = nn.Sequential(nn.Linear(5, 8), neuron, nn.Linear(8, 4), sinabs.layers.ExpLeak(4.0))
    x, tensor = data(5)
    expected = lively(model)(tensor)
    program = nd.compile(model, torch.zeros(4, 10, 5))
    assert_float_equals(program, x, [expected])
    assert [each.name for each in program.original.populations] == ["1", "3"]


@pytest.mark.parametrize("size", [{"batch_size": 3}, {"num_timesteps": STEPS}])
@pytest.mark.parametrize(
    "given", [{"example": torch.zeros(90, 2, 4, 4)}, {"input_shape": (2, 4, 4)}]
)
@torch.no_grad()
def test_sinabs_with_samples_and_steps_on_one_axis(sinabs, size, given):
    layers = sinabs.layers
    neuron = layers.IAFSqueeze(spike_fn=sinabs.activation.SingleSpike, **size)
    model = lively(nn.Sequential(nn.Conv2d(2, 3, 3), neuron, layers.SumPool2d(2), nn.Flatten()))
    x, tensor = data(2, 4, 4)
    expected = model(tensor.flatten(0, 1)).unflatten(0, (3, STEPS))
    assert_float_equals(nd.compile(model, **given), x, [expected])


@pytest.mark.parametrize("recurrent", [False, True])
@torch.no_grad()
def test_rockpools_default_neuron(recurrent):
    modules = pytest.importorskip("rockpool.nn.modules")
    combinators = pytest.importorskip("rockpool.nn.combinators")
    model = combinators.Sequential(
        modules.LinearTorch((5, 8)), modules.LIFTorch(8, has_rec=recurrent)
    )
    x, tensor = data(5)
    program = nd.compile(model, torch.zeros(4, 10, 5))
    expected = model(tensor)[0]
    assert expected.max() > 1
    assert_float_equals(program, x, [expected])


@pytest.mark.skipif(not hasattr(snn, "StateLeaky"), reason="new in snnTorch 1.0")
@pytest.mark.parametrize("linear", [False, True])
@torch.no_grad()
def test_snntorchs_layers_for_whole_sequences(linear):
    model = nn.Sequential(small_fc(), snn.StateLeaky(0.5, 2, output=True))
    model = lively(snn.LinearLeaky(torch.tensor([0.5, 0.9]), 3, 2)) if linear else model
    program, (x, tensor) = nd.compile(model, torch.zeros(20, 4, 3)), data(3)
    assert_float_equals(program, x, [t.transpose(0, 1) for t in model(tensor.transpose(0, 1))])
    assert linear or program.run(np.ones((1, 20, 3))).output.sum(1).tolist() == [[19, 19]]


def brevitas_layer(kind, *sizes, **options):
    layer = getattr(pytest.importorskip("brevitas.nn"), kind)(*sizes, bias=False, **options)
    return layer, lambda: layer.quant_weight().value


def fake_quantized_layer():
    qconfig = torch.ao.quantization.get_default_qat_qconfig()
    layer = torch.ao.nn.qat.Linear(30, 20, bias=False, qconfig=qconfig)
    layer(torch.zeros(1, 30))
    layer.weight.data *= 0.9  # as in training, its observer lags behind
    frozen = copy.deepcopy(layer.weight_fake_quant).apply(torch.ao.quantization.disable_observer)
    return layer, lambda: frozen(layer.weight)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: brevitas_layer("QuantLinear", 3, 2, weight_bit_width=4), (3,)),
        (lambda: brevitas_layer("QuantConv2d", 1, 2, 3, weight_bit_width=4), (1, 5, 5)),
        (fake_quantized_layer, (30,)),
    ],
)
@torch.no_grad()
def test_weights_trained_for_quantization_stay_on_their_grid(build, shape):
    layer, grid = build()
    program = nd.compile(nn.Sequential(layer, leaky()), torch.zeros(4, *shape))
    (ours,), (integers,) = (g.by_name["1"].inputs for g in (program.original, program.integers))
    np.testing.assert_allclose(ours.synapses.weight, grid(), rtol=1e-6)
    rows, exact = integers.synapses.weight.reshape(len(grid()), -1), grid().flatten(1).numpy()
    steps = np.abs(exact).max(1, keepdims=True) / np.abs(rows).max(1, keepdims=True)
    np.testing.assert_allclose(rows * steps, exact, rtol=1e-5)
