from dataclasses import replace

import numpy as np
import pytest
import snntorch as snn
import snntorch.utils
import torch
from snn_models import Function, counts, leaky, lively
from torch import nn
from toy_models import UNTRAINED, X, Y, linear, net, sound, two_heads

import neurodeploy as nd
from neurodeploy.finetuning import backward
from neurodeploy.finetuning.losses import in_model_units
from neurodeploy.finetuning.trainable import Trainable
from neurodeploy.ir import Host, Output
from neurodeploy.neurons.lif import Reset
from neurodeploy.passes.dequantize import weight_step


@pytest.mark.parametrize("reset", ["subtract", "zero", "none"])
@pytest.mark.parametrize("kind", ["leaky", "synaptic", "recurrent", "convolutional"])
def test_the_gradients_are_snntorchs(kind, reset, monkeypatch):
    """With weights and decays that integers hold exactly, both have the same spikes."""
    monkeypatch.setattr(backward, "THROUGH_LOOP", 1)
    torch.manual_seed(0)
    options = {"threshold": 1.001, "reset_mechanism": reset, "init_hidden": True}
    neurons = {
        "synaptic": lambda: snn.Synaptic(0.25, 0.5, **options),
        "recurrent": lambda: snn.RLeaky(0.5, linear_features=8, **options),
    }.get(kind, lambda: snn.Leaky(0.5, **options))()
    first = nn.Conv2d(1, 2, 2) if kind == "convolutional" else nn.Linear(9, 8)
    shape = (1, 3, 3) if kind == "convolutional" else (9,)
    model = nn.Sequential(first, neurons, nn.Flatten(), nn.Linear(8, 3), snn.Leaky(0.5, **options))
    for each in model.parameters():
        each.data = torch.randint(-5, 9, each.shape) / 8
    x, wanted = counts(6, 6, *shape).clip(0, 1), torch.randn(6, 6, 3)
    program = nd.compile(model, x[:, 0], target="cpu")
    spikes = torch.stack([model(frame) for frame in torch.from_numpy(x).unbind(1)], 1)
    (spikes * wanted).sum().backward()

    trainable = Trainable(program.integers, 2**15 - 1, {})
    (ours,) = trainable(x.reshape(6, 6, 9))
    assert torch.equal(ours, spikes) and 0 < spikes.mean() < 1
    (ours * wanted).sum().backward()
    compared = 0
    for node, projection in program.integers.projections():
        if projection in trainable.weights:
            step = weight_step(node, projection, program.integers, program.scales)
            theirs = model.get_submodule(projection.label).weight.grad.numpy()
            found = trainable.weights[projection].grad.numpy() / step
            np.testing.assert_allclose(found, theirs, atol=0.01 * np.abs(theirs).max())
            compared += 1
    assert compared == 2 + (kind == "recurrent")


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("kind", ["padded", "strided", "grouped", "residual", "synaptic pool"])
def test_the_gradients_through_convolutions_and_pools_are_snntorchs(kind):
    torch.manual_seed(0)

    def neurons():
        return snn.Leaky(0.5, threshold=1.001, init_hidden=True)

    middle = {
        "padded": [nn.MaxPool2d(3, 2, 1), nn.Conv2d(4, 4, 2, padding="same")],
        "strided": [nn.MaxPool2d(2, ceil_mode=True), nn.Conv2d(4, 4, 3, 2, 1)],
        "grouped": [nn.Conv2d(4, 4, 2, dilation=2, groups=2)],
        "residual": [
            Function(
                lambda self, x: x + self.lif(self.conv(x)), conv=nn.Conv2d(4, 4, 1), lif=neurons()
            ),
            nn.Conv2d(4, 4, 3),
        ],
        "synaptic pool": [
            nn.Conv2d(4, 4, 3),
            snn.Synaptic(0.25, 0.5, 1.001, init_hidden=True),
            nn.MaxPool2d(2),
            nn.Conv2d(4, 4, 1),
        ],
    }[kind]
    model = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), neurons(), *middle, neurons())
    for each in model.parameters():
        each.data = torch.randint(-5, 7, each.shape) / 8
    x = counts(3, 5, 2, 7, 7).clip(0, 1)
    program = nd.compile(model, x[:, 0], target="cpu")
    spikes = torch.stack([model(frame) for frame in torch.from_numpy(x).unbind(1)], 1).flatten(2)
    (spikes * (wanted := torch.randn_like(spikes))).sum().backward()

    trainable = Trainable(program.integers, 2**15 - 1, {})
    (ours,) = trainable(x)
    assert torch.equal(ours, spikes) and 0 < spikes.mean() < 1
    (ours * wanted).sum().backward()
    node = program.integers.populations[0]  # whose gradient has come through all the rest
    step = weight_step(node, node.inputs[0], program.integers, program.scales)
    found, theirs = trainable.weights[node.inputs[0]].grad.numpy(), model[0].weight.grad.numpy()
    np.testing.assert_allclose(found / step, theirs, atol=0.02 * np.abs(theirs).max())


def test_each_batch_runs_the_weights_as_they_stand(pooling):
    program, x = nd.compile(pooling, TEST[0][:1, 0], target="cpu", weight_bits=8), TEST[0][:4]
    trainable = Trainable(program.integers, 127, {})
    for change in 0, 0.5, 4, 1:  # smaller weights fit the old arrays, and larger ones may not
        for each in trainable.parameters():
            each.data = each.data * change + torch.randn_like(each) * 8
        expected = replace(program, integers=trainable.graph()).run(x, "reference").raw
        np.testing.assert_array_equal(trainable(x)[0].detach(), expected)


@pytest.mark.parametrize("switch", [torch.no_grad, torch.inference_mode])
def test_it_trains_with_gradients_switched_off(switch):
    program = sound(net(UNTRAINED), calibrate=X)
    with switch():
        tuned = nd.finetune(program, X[:48], Y[:48], learning_rate=4)
        assert not torch.is_grad_enabled()
    assert errors(tuned, X, Y) == 0


def test_it_trains_the_output_that_the_labels_judge_and_keeps_the_others():
    def forward(self, x):
        shared = self.shared(x)
        return self.kept(shared), self.judged(shared)

    layers = {"kept": linear([[1, 2, 4]]), "judged": net(UNTRAINED)}
    program = sound(Function(forward, shared=net(0.7 * np.eye(3)), **layers), calibrate=X)
    tuned = nd.finetune(program, X[:96], Y[:96], output=1, learning_rate=3)
    result = nd.validate(tuned, X, Y)
    assert result.passed and (result.output, result.fixed_score) == (1, 100)
    kept, exact = (tuned.run(X[:3], backend).output.sum(axis=1) for backend in ("sim", "float"))
    np.testing.assert_allclose(kept, exact, rtol=0.1)


def test_without_labels_it_mends_every_output():
    program = sound(two_heads(0.6 * np.eye(3)))
    layer = program.integers.layer_of(program.integers.outputs[1])
    (link,) = layer.inputs
    halved = replace(layer, inputs=(link.with_weight(link.synapses.weight // 2),))
    nodes = tuple(halved if node is layer else node for node in program.integers.nodes)
    # As a tuned program it is trained as it is, and not compiled afresh.
    program = replace(
        program, integers=replace(program.integers, nodes=nodes), floats=replace(program.original)
    )
    assert "output 1" in nd.validate(program, X).failures[0]
    assert nd.validate(nd.finetune(program, X[:96], learning_rate=8), X).passed


@pytest.mark.parametrize("host", [Host("max"), Host("mean", 3), Host("sum"), Host("log_softmax")])
def test_the_loss_sees_what_the_host_reads(host):
    output = Output("any", (2, 3), 0.5, "last", (Host("softmax"), host))
    raw = torch.randn(4, 7, 6)
    expected = output.in_model_units(raw.numpy())[:, -1]
    np.testing.assert_allclose(in_model_units(raw, output)[:, -1], expected, atol=1e-5)


def errors(program, x, y):
    return 100 - nd.validate(program, x, y).fixed_score


def patterns(count, shape, seed):
    """Four classes, each a map of firing rates."""
    rates, rng = np.random.default_rng(9).random((4, 1, *shape)), np.random.default_rng(seed)
    y = rng.integers(4, size=count)
    return np.float32(rng.random((count, 12, *shape)) < 0.15 + 0.2 * rates[y]), y


def trained(*layers, shape):
    torch.manual_seed(0)
    model = nn.Sequential(*(make() for make in layers))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for seed in range(150):
        x, y = map(torch.from_numpy, patterns(32, shape, seed + 10))
        snn.utils.reset(model)
        spikes = sum(model(frame) for frame in x.unbind(1))
        optimizer.zero_grad()
        nn.functional.cross_entropy(spikes, y).backward()
        optimizer.step()
    return model


@pytest.fixture(scope="module")
def pooling():
    """The network of snnTorch's tutorials, which pools currents."""
    layers = (lambda: nn.Conv2d(2, 6, 3), lambda: nn.MaxPool2d(2), lambda: leaky(0.9), nn.Flatten)
    return trained(*layers, lambda: nn.Linear(54, 4), leaky, shape=(2, 8, 8))


TRAIN, TEST = patterns(400, (2, 8, 8), 0), patterns(500, (2, 8, 8), 1)


@pytest.mark.parametrize("labels", [True, False])
def test_it_recovers_accuracy_on_data_that_it_never_saw(pooling, labels):
    program = nd.compile(pooling, TEST[0][:1, 0], weight_bits=2, target="cpu")
    tuned = nd.finetune(program, *TRAIN, labels=labels)
    assert errors(tuned, *TEST) < 0.75 * errors(program, *TEST)
    assert tuned.original is program.original
    assert np.abs(tuned.integers.populations[-1].inputs[0].synapses.weight).max() <= 2


def test_it_moves_a_max_pool_behind_its_neurons(pooling, tmp_path):
    program = nd.compile(pooling, TEST[0][:1, 0], target="cpu")
    moved = nd.finetune(
        program, *TRAIN, target="loihi2-stock", reset_to_zero=True, epochs=1, learning_rate=1e-9
    )
    nd.finetune(program, *TRAIN, target="loihi2-stock", reset_to_zero=True).save(
        tmp_path / "tuned.ndp"
    )
    tuned, x = nd.load(tmp_path / "tuned.ndp"), TEST[0][:1]
    assert tuned.target.name == "loihi2-stock" and "now comes after its neurons" in " ".join(
        tuned.notes
    )
    assert errors(tuned, *TEST) <= errors(program, *TEST) < errors(moved, *TEST)
    np.testing.assert_array_equal(tuned.run(x, "lava").raw, tuned.run(x).raw)


def test_it_replaces_a_reset_rule_that_the_target_lacks(cli):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(10, 8), snn.Synaptic(0.5, 0.9, init_hidden=True))
    x = counts(48, 20, 10)
    with pytest.raises(nd.NeurodeployError, match="finetune --target loihi2-stock"):
        nd.compile(lively(model, 1), x[:1, 0], target="loihi2-stock")
    program = nd.compile(model, x[:1, 0])
    barely = nd.finetune(program, x[:1], target="loihi2-stock", epochs=1, learning_rate=1e-9)
    program.save("net.ndp")
    np.savez("data.npz", x=x[:40])
    cli("finetune net.ndp data.npz -o stock.ndp --target loihi2-stock --epochs 20")
    tuned = nd.load("stock.ndp")
    assert tuned.integers.populations[0].kind.reset is Reset.ZERO
    assert nd.validate(tuned, x[40:]).disagreement < nd.validate(barely, x[40:]).disagreement
    np.testing.assert_array_equal(tuned.run(x[:2], "netx").raw, tuned.run(x[:2]).raw)
