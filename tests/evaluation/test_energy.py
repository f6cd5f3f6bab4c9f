import itertools
from collections import OrderedDict

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import Function, counts, leaky, lively, run_steps
from tampering import VERSION1
from torch import nn

import neurodeploy as nd
from neurodeploy.models.localizer import Localizer


def on_a_grid(model):
    """Weights that quantize exactly, some of them zero, so that snnTorch fires the same spikes."""
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data = torch.randint(-3, 5, weight.shape) / 8
    return model.eval()


def spikes(*shape):
    return np.minimum(counts(*shape), 1)


@pytest.mark.parametrize(
    "stride, padding, dilation, groups", [(1, 1, 1, 1), (2, 2, 2, 2), (3, 0, 1, 1)]
)
def test_operations_equal_a_count_by_hand(stride, padding, dilation, groups):
    conv = nn.Conv2d(4, 2, (3, 2), stride, padding, dilation, groups, bias=False)
    x = spikes(2, 3, 4, 7, 6)
    program = nd.compile(on_a_grid(nn.Sequential(conv, leaky(1.0))), torch.zeros(1, 4, 7, 6))
    out, total = conv(torch.zeros(1, 4, 7, 6)).shape[1:], 0
    for (o, oy, ox), (i, ky, kx) in itertools.product(
        np.ndindex(*out), np.ndindex(4 // groups, 3, 2)
    ):
        y, column = (at * stride - padding + k * dilation for at, k in ((oy, ky), (ox, kx)))
        if 0 <= y < 7 and 0 <= column < 6 and conv.weight[o, i, ky, kx]:
            total += x[:, :, i + o * (groups - 1) * 2, y, column].sum()
    used = nd.energy(program, x)
    assert used.synaptic_ops == total / 2
    assert used.neuron_updates == 3 * np.prod(out)
    assert used.counted_pj == pytest.approx(0.9 * total / 2 + 4.6 * used.neuron_updates)


def random_model(rng):
    """Weight layers, with and without neurons, pools and BatchNorm between them."""
    layers, x = [], torch.zeros(1, 2, 12, 12)
    for _ in range(rng.integers(1, 3)):
        groups = int(rng.choice([1, 2]))
        geometry = int(rng.integers(1, 4)), 1, int(rng.integers(2))
        between = [
            [leaky(1.0)],
            [leaky(1.0), nn.AvgPool2d(2)],
            [leaky(1.0), nn.MaxPool2d(2)],
            [nn.AvgPool2d(2), leaky(1.0)],
            [nn.MaxPool2d(2), leaky(1.0)],
            [leaky(1.0), nn.BatchNorm2d(4, eps=2.0**-40)],
            [],
        ][rng.integers(7)]
        layers += [nn.Conv2d(x.shape[1], 4, *geometry, groups=groups, bias=False), *between]
        x = nn.Sequential(layers[-1 - len(between)], *between).eval()(x)
    layers += [nn.Flatten(), nn.Linear(x.numel(), 5, bias=False)]
    layers += [leaky(1.0)] * int(rng.integers(2))
    layers += [nn.Linear(5, 3, bias=False), leaky(1.0, output=True)]
    return on_a_grid(nn.Sequential(*layers))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_the_table_equals_that_of_neurobenchs_harness(seed):
    from neurobench.benchmarks import Benchmark
    from neurobench.metrics.static import ConnectionSparsity, ParameterCount
    from neurobench.metrics.workload import ActivationSparsity, SynapticOperations
    from neurobench.models import SNNTorchModel

    model = random_model(np.random.default_rng(seed))
    x = torch.from_numpy(np.minimum(counts(2, 6, 2, 12, 12, density=0.3, seed=seed), 1))
    used = nd.energy(nd.compile(model, x[:, 0], target="cpu", calibrate=x), x)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, torch.zeros(2)), 1)
    metrics = [[ConnectionSparsity, ParameterCount], [SynapticOperations, ActivationSparsity]]
    theirs, ours = (
        Benchmark(SNNTorchModel(model), loader, [], [], metrics).run(quiet=True),
        used.neurobench,
    )
    assert round(ours.connection_sparsity, 4) == theirs["ConnectionSparsity"]
    assert ours.activation_sparsity == pytest.approx(theirs["ActivationSparsity"])
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in model):  # which is folded away
        assert ours.parameter_count == theirs["ParameterCount"]
    theirs = theirs["SynapticOperations"]
    assert [ours.effective_macs, ours.effective_acs, ours.dense] == [*theirs.values()]
    assert used.synaptic_ops == theirs["Effective_ACs"] + theirs["Effective_MACs"]
    # NeuroBench tells spikes from graded input step by step, and we for a whole sample.
    graded = sum(layer.multiply_accumulates for layer in used.layers)
    assert used.synaptic_ops > graded >= theirs["Effective_MACs"]
    assert bool(graded) == bool(theirs["Effective_MACs"])


def linear(weight):
    layer = nn.Linear(*np.shape(weight)[::-1], bias=False)
    layer.weight.data = torch.tensor(weight, dtype=torch.float32)
    return layer


def fc():
    return linear([[0.5, 0.25, 0.125], [0.125, 0.375, 0.25]])


def filled(layer, value):
    nn.init.constant_(layer.weight, value)
    return layer


def estimate(layers, x, **options):
    x = np.float32(x)
    model = nn.Sequential(*layers)
    return nd.energy(nd.compile(model, torch.from_numpy(x[:, 0]), calibrate=x, **options), x)


def ann_operations(used):
    return {layer.name: layer.ann_operations for layer in used.layers if layer.ann_operations}


@pytest.mark.parametrize(
    "after, paper_pj",
    [
        (lambda: [nn.MaxPool2d(2), leaky()], 5573),
        (lambda: [nn.AvgPool2d(2), leaky()], 518),
        (lambda: [leaky(), nn.MaxPool2d(2)], None),
    ],
)
def test_a_convolution_is_priced_by_the_neurons_that_it_feeds(after, paper_pj):
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 4, 3, bias=False), *after()]
    x = np.float32(np.random.default_rng(0).random((1, 10, 2, 10, 10)) < 0.3)
    used, operations = estimate(layers, x, target="cpu"), 3**2 * 8**2 * 2 * 4
    fired = run_steps(nn.Sequential(*layers[: 3 if paper_pj else 2]), x)[0]
    assert used.paper_pj == pytest.approx(operations * fired.sum(axis=1).mean() * 0.9, rel=0.02)
    assert paper_pj is None or used.paper_pj == pytest.approx(paper_pj, abs=1)
    assert (used.ann_pj, used.ann_every_step_pj) == pytest.approx((21_196.8, 211_968))
    assert ann_operations(used) == {"0": operations}


def test_layers_count_as_the_user_wrote_them():
    merged = [nn.Linear(100, 2, bias=False), nn.Linear(2, 100, bias=False), leaky()]
    assert ann_operations(estimate(merged, np.ones((1, 3, 100)))) == {"0": 200, "1": 200}
    alike = [filled(nn.Conv2d(1, 1, 3, bias=False), 0.2)]
    assert estimate(alike, np.ones((1, 1, 1, 10, 10))).ann_pj == pytest.approx(576 * 4.6)
    pooled = [filled(nn.Conv2d(2, 4, 3, bias=False), 0.25), nn.AvgPool2d(2), leaky()]
    used = estimate(pooled, np.ones((1, 10, 2, 10, 10)))
    assert (used.synaptic_ops, used.layers[1].additions) == (46_080, 2_560)
    readout = [linear(2 * np.eye(3)), leaky(), fc()]
    assert estimate(readout, np.ones((1, 10, 3))).synaptic_ops == 90


@pytest.mark.slow
def test_a_transposed_convolution_does_not_count_its_zeros():
    from torch.utils.flop_counter import FlopCounterMode

    layer = filled(nn.ConvTranspose2d(1, 2, 2, stride=2, bias=False), 2)
    with FlopCounterMode(display=False) as counter:
        layer(torch.ones(1, 1, 4, 4))
    used = estimate([layer, leaky()], np.ones((1, 10, 1, 4, 4)))
    assert ann_operations(used) == {"0": counter.get_total_flops() / 2} == {"0": 128}
    assert (used.synaptic_ops, used.paper_pj) == pytest.approx((1280, 1152))


def test_two_layers_on_one_input_and_one_layer_called_twice():
    def forward(m, x):
        return m.lif(m.a(x) + m.b(x)), m.other(m.a(m.first(x)))

    layers = {"lif": leaky(), "other": leaky(), "first": leaky(0.0, threshold=0.5)}
    model = Function(forward, a=fc(), b=linear([[1, 0, 0], [0, 0, 1]]), **layers)
    program, x = nd.compile(model, torch.zeros(1, 3)), np.ones((1, 10, 3))
    rows = {layer.name: layer.accumulates for layer in nd.energy(program, x).layers}
    fired = run_steps(nn.Sequential(layers["first"]), np.float32(x))[0].sum()
    assert (rows["b"], sorted([rows["a"], rows["a_2"]])) == (20, sorted([60, 2 * fired]))
    alone = nd.energy(nd.compile(model, torch.zeros(1, 3), outputs=[0]), x)
    assert alone.synaptic_ops == 80


def test_signed_spikes_are_accumulated():
    used = estimate([fc(), leaky()], np.tile([1, -1, 0], (1, 10, 1)))
    assert (used.layers[0].accumulates, used.counted_pj) == pytest.approx((40, 128))


def test_one_sample_does_not_price_the_others():
    x = np.ones((100, 10, 3))
    x[0, 0, 0] = 2
    assert estimate([fc(), leaky()], x).counted_pj == pytest.approx((368 + 99 * 146) / 100)


@pytest.mark.slow
def test_the_layers_survive_saving_and_fine_tuning(tmp_path):
    model = nn.Sequential(nn.Linear(20, 2), nn.Linear(2, 20), leaky())
    program, x = nd.compile(lively(model), torch.zeros(1, 20)), spikes(4, 5, 20)
    nd.finetune(program, x, epochs=1, weight_bits=6).save(tmp_path / "net.ndp")
    assert ann_operations(nd.energy(nd.load(tmp_path / "net.ndp"), x)) == {"0": 40, "1": 40}


@pytest.mark.parametrize("name", ["dense", "convolutional", "finetuned", "netx"])
def test_a_file_of_version_1_counts_its_projections(name):
    path = VERSION1.with_suffix("") / f"{name}.ndp"
    used = nd.energy(nd.load(path), np.load(path.with_suffix(".npz"))["x"])
    assert min(used.synaptic_ops, used.ann_pj, used.paper_pj) > 0
    assert any("as the compiler merged" in line for line in used.assumptions)


def test_a_wrap_is_an_error_that_keeps_the_counts(cli):
    neurons = snn.Synaptic(0.99, 0.5, init_hidden=True)
    model, weak = nn.Sequential(linear([[0.3, 0.41], [0.41, 0.3]]), neurons), np.zeros((1, 50, 2))
    weak[0, 0] = 1
    program, strong = nd.compile(model, torch.zeros(1, 2), calibrate=weak), np.full((1, 400, 2), 99)
    with pytest.raises(nd.Overflow, match="wrapped in '1'") as error:
        nd.energy(program, strong)
    assert error.value.result.synaptic_ops == 1600
    assert nd.energy(program, strong, allow_overflow=True).overflows.wraps
    program.save("net.ndp")
    np.save("x.npy", strong)
    done = cli("energy net.ndp x.npy --budget 1uJ", status=1)
    assert "wrapped" in done.err and "1,600" in done.out
    assert cli("energy net.ndp x.npy --allow-overflow --json").json["overflows"]["wraps"]


def test_the_result_shows_itself_briefly():
    model = nn.Sequential(OrderedDict({"<b>": fc(), "lif": leaky()}))
    used = nd.energy(nd.compile(model, torch.zeros(1, 3)), np.ones((1, 10, 3)))
    assert "146 pJ" in str(used) and len(str(used).splitlines()) < 10
    assert "<td>&lt;b&gt;</td>" in used._repr_html_()


def test_the_papers_equations_and_graded_input():
    model = on_a_grid(nn.Sequential(nn.Linear(10, 5, bias=False), leaky(1.0)))
    program, x = nd.compile(model, torch.zeros(1, 10)), counts(3, 8, 10)
    used, rate = nd.energy(program, x, prices="integer"), run_steps(model, x)[0].sum() / 3 / 5
    assert used.paper_pj == pytest.approx(50 * rate * 0.9)
    assert (used.ann_pj, used.ann_every_step_pj) == pytest.approx((50 * 4.6, 50 * 4.6 * 8))
    assert used.ratio == pytest.approx(used.ann_pj / used.paper_pj)
    assert used.layers[0].accumulates == 0 < used.layers[0].multiply_accumulates
    assert used.counted_pj == pytest.approx(0.3 * used.synaptic_ops + 3.2 * 40)
    from_target = nd.energy(program, x, prices="target").counted_pj
    assert from_target == pytest.approx(23.6 * used.synaptic_ops + 81 * 40)


def test_recurrent_spikes_count_once_they_arrive():
    model = on_a_grid(nn.Sequential(snn.RLeaky(1.0, linear_features=6, init_hidden=True)))
    x = counts(1, 12, 6)
    fired, present = run_steps(model, x)[0][0, :-1], (model[0].recurrent.weight != 0).sum(0).numpy()
    assert (
        nd.energy(nd.compile(model, torch.zeros(1, 6)), x).synaptic_ops == (fired @ present).sum()
    )


@pytest.mark.slow
def test_an_images_ann_twin_runs_once():
    model, macs = lively(Localizer(10, 4, 32, 1, 3), 1), []
    program = nd.compile(model, torch.zeros(1, 3, 1, 32, 32), coding="rate", steps=3)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(
                lambda m, _, out: macs.append(out.numel() * m.weight[0].numel())
            )
    model(torch.zeros(1, 1, 1, 32, 32))
    assert nd.energy(program, np.full((1, 1, 32, 32), 0.5)).ann_pj == pytest.approx(4.6 * sum(macs))


def test_a_budget_sets_the_exit_status(cli, files):
    used = cli("energy net.ndp data.npz --json --budget 1mJ").json
    assert "leave out memory and routing" in used["assumptions"][0]
    assert (
        "Over the budget"
        in cli("energy net.ndp data.npz --budget", used["counted_pj"] - 1, status=1).out
    )
