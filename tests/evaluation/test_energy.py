import itertools

import numpy as np
import pytest
import snntorch as snn
import torch
from snn_models import counts, leaky, lively, run_steps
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


def test_operations_equal_neurobenchs_effective_ones():
    from neurobench.benchmarks import Benchmark
    from neurobench.metrics.workload import SynapticOperations
    from neurobench.models import SNNTorchModel

    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, 2, 1, bias=False), leaky(1.0), nn.Flatten()),
        *(nn.Linear(80, 6, bias=False), leaky(1.0, output=True)),
    )
    x = torch.from_numpy(spikes(4, 10, 2, 9, 8))
    used = nd.energy(nd.compile(on_a_grid(model), x[:, 0]), x)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, torch.zeros(4)), 4)
    theirs = Benchmark(SNNTorchModel(model), loader, [], [], [[], [SynapticOperations]]).run(
        quiet=True
    )
    assert theirs["SynapticOperations"]["Effective_MACs"] == 0
    assert used.synaptic_ops == theirs["SynapticOperations"]["Effective_ACs"] > 0


def test_the_papers_equations_and_graded_input():
    model = on_a_grid(nn.Sequential(nn.Linear(10, 5, bias=False), leaky(1.0)))
    program, x = nd.compile(model, torch.zeros(1, 10)), counts(3, 8, 10)
    used, rate = nd.energy(program, x, prices="integer"), run_steps(model, x)[0].sum() / 3 / 5
    assert used.paper_pj == pytest.approx(50 * rate * 0.9)
    assert used.ann_pj == pytest.approx(50 * 4.6 * 8)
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
