"""Each move leaves a legal graph, and one that takes only what is spare changes no output."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from random_graphs import random_program
from snn_models import Function, counts, leaky, lively
from torch import nn

import neurodeploy as nd
from neurodeploy.data.warping import warped
from neurodeploy.finetuning import channels
from neurodeploy.finetuning.moves import POOLED, Model, moves
from neurodeploy.ir.verify import verify
from neurodeploy.passes.dequantize import dequantize
from neurodeploy.program import data_for
from neurodeploy.sim import reference
from neurodeploy.sim.session import simulate


def model_of(module, x, frame=None):
    graph = nd.compile(module, torch.from_numpy(x[:, 0]), target="cpu").original
    return Model(graph, 8, frame, [(x, None)])


def test_neurons_that_only_repeat_others_go_first_and_their_readers_make_up_for_them():
    module = lively(nn.Sequential(nn.Linear(10, 12), leaky(), nn.Linear(12, 3)))
    with torch.no_grad():
        for values in module[0].weight, module[0].bias:
            values[6:] = values[:6]
    x = counts(20, 30, 10)
    model = model_of(module, x)
    smaller = moves(model)["1", "neurons"].apply(0.5)
    assert smaller.by_name["1"].shape == (6,)
    (before,), (after,) = simulate(model.graph, x), simulate(smaller, x)
    assert before.std() > 0.5
    assert (after - before).std() < 0.01 * before.std()


def residual(self, x):
    first = self.pool(self.a(self.stem(x)))
    both = first + self.c(self.second(self.b(self.first(first))))
    return self.head(self.mean(both).flatten(1))


def test_channels_go_from_both_sides_of_a_residual_sum():
    convolutions = {"stem": (2, 6), "first": (6, 5), "second": (5, 6)}
    layers = {name: nn.Conv2d(*sizes, 3, padding=1) for name, sizes in convolutions.items()}
    layers |= {"pool": nn.MaxPool2d(2), "mean": nn.AvgPool2d(2), "head": nn.Linear(24, 3)}
    module = lively(Function(residual, a=leaky(), b=leaky(), c=leaky(), **layers))
    with torch.no_grad():  # Nothing reads channels 1 and 4.
        module.first.weight[:, [1, 4]] = 0
        module.head.weight.view(3, 6, 4)[:, [1, 4]] = 0
    x = counts(8, 6, 2, 8, 8)
    model = model_of(module, x)
    assert [(each.name, each.channels) for each in channels.groups(model.graph)] == [
        ("a", 6),
        ("b", 5),
    ]
    smaller = moves(model)["a", "neurons"].apply(4 / 6)
    assert [smaller.by_name[name].shape for name in "ac"] == [(4, 8, 8), (4, 4, 4)]
    np.testing.assert_allclose(simulate(smaller, x)[0], simulate(model.graph, x)[0], atol=0.05)


@pytest.mark.parametrize("seed", range(60))
def test_any_move_on_any_graph_leaves_a_legal_one(seed):
    graph, x = random_program(seed, 5, 6, modern=seed % 2)
    ones = {node.name: np.ones(1) for node in graph.nodes}
    graph = dequantize(replace(graph, outputs=graph.outputs[-1:]), ones)
    for group in channels.groups(graph):
        moments = {name: np.eye(group.channels) for name in group.members}
        smaller = channels.narrowed(graph, group, group.channels - 1, moments)
        verify(smaller)
        assert all(smaller.by_name[each].size < graph.by_name[each].size for each in group.members)
        # The same function is that of the whole graph, with the channel cut off from its readers.
        watch, x = [graph.outputs[0].source], x.astype(np.float32)
        kept = channels.most_needed(
            [p for _, p in channels.readers(graph, group)],
            moments,
            group.channels,
            group.channels - 1,
        )
        ours, theirs = (
            reference.run(each, x, watch).signals[0]
            for each in (channels.Cut(graph, group, kept).graph(), deaf(graph, group, kept))
        )
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4 * np.abs(theirs).max())


def deaf(graph, group, kept):
    hears, read = (
        np.isin(np.arange(group.channels), kept),
        dict(map(reversed, channels.readers(graph, group))),
    )

    def muted(projection):
        if projection not in read:
            return projection
        synapses = projection.synapses
        if hasattr(synapses, "columns"):
            return projection.with_weight(
                synapses.weight * hears.repeat(synapses.size_in // len(hears))[synapses.columns]
            )
        weight = synapses.weight.reshape(len(synapses.weight), len(hears), -1) * hears[:, None]
        return projection.with_weight(weight.reshape(synapses.weight.shape))

    nodes = [
        replace(n, inputs=tuple(map(muted, n.inputs))) if hasattr(n, "inputs") else n
        for n in graph.nodes
    ]
    return replace(graph, nodes=tuple(nodes))


def test_a_coarser_frame_is_exact_for_weights_that_are_alike_in_each_tile():
    module = nn.Sequential(nn.Flatten(), nn.Linear(2 * 7 * 9, 5), leaky())
    tiles = torch.randint(-3, 5, (5, 2, 2, 3)) / 8
    module[1].weight.data = (
        tiles.repeat_interleave(4, 2).repeat_interleave(4, 3)[..., :7, :9].flatten(1)
    )
    x = counts(4, 10, 2, 7, 9, density=0.05)
    model = whole = model_of(module, x, (2, 7, 9))
    for _ in range(2):
        model = replace(model, graph=moves(model)["input", "frame"].apply(0.8))
    assert model.graph.by_name[POOLED].shape == (2, 2, 3)
    (spikes,) = simulate(whole.graph, x)
    assert spikes.any()
    np.testing.assert_array_equal(simulate(model.graph, x)[0], spikes)


def test_pruning_spares_the_weights_that_carry_most():
    module = nn.Sequential(nn.Linear(4, 1, bias=False), leaky())
    module[0].weight.data = torch.tensor([[0.5, 0.1, 0.4, -0.9]])
    x = counts(4, 20, 4) * np.float32([0, 1, 1, 1])
    ((_, pruned),) = moves(model_of(module, x))["0", "weights"].apply(0.5).projections()
    assert pruned.pruned and (pruned.synapses.weight != 0).tolist() == [[False, False, True, True]]


def test_warping_moves_only_a_trackers_object_all_over_the_frame(classifier):
    module, x = nn.Sequential(nn.Flatten(), nn.Linear(400, 2)), np.zeros((1, 3, 1, 20, 20), "u1")
    x[..., 2:5, 2:5] = 1
    options = {"bin": "1ms", "sensor": "20x20", "steps": 3}
    seen = {}
    for metric in "rmse", "accuracy":
        data = data_for(nd.compile(module, torch.zeros(1, 1, 20, 20), metric=metric, **options), x)
        data = warped(data, 0)
        frames = np.stack([data.sample(0)[0] for _ in range(400)])
        assert (frames == frames[:, :1]).all() and frames.mean() == pytest.approx(x.mean(), rel=0.1)
        seen[metric] = frames.any(axis=(0, 1)).mean()
    assert seen["accuracy"] < 0.6 < 0.9 < seen["rmse"]
    plain = data_for(*classifier[:2])
    assert warped(plain, 0) is plain
