"""Drawn tasks, each with a small trained snnTorch model, and the truth about a program for it.

The truth is worked out here, from the outputs and the labels of a large sample alone.
"""

from dataclasses import dataclass, replace

import numpy as np
import snntorch as snn
import torch
from torch import nn
from torch.nn import functional

INPUTS, HIDDEN, STEPS = 24, 48, 16
KINDS = {  # the metric, and the number of values
    "classes": ("accuracy", 6),
    "rare classes": ("accuracy", 4),
    "several outputs": ("accuracy", 5),
    "a class for each step": ("accuracy", 3),
    "one logit": ("accuracy", 1),
    "yes or no": ("accuracy", 4),
    "many values": ("rmse", 20),
    "explained variance": ("r2", 2),
    "boxes": ("miou", 4),
}
CLASSIFIERS = list(KINDS)[:4]


class Net(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, fires = kind, kind in CLASSIFIERS[:3]
        self.fc1, self.lif1 = nn.Linear(INPUTS, HIDDEN), snn.Leaky(0.85)
        self.fc2 = nn.Linear(HIDDEN, KINDS[kind][1])
        self.lif2 = snn.Leaky(0.85, reset_mechanism="subtract" if fires else "none")

    def forward(self, x):
        one, two, steps = self.lif1.reset_mem(), self.lif2.reset_mem(), []
        for frame in x.unbind(1):
            hidden, one = self.lif1(self.fc1(frame), one)
            spikes, two = self.lif2(self.fc2(hidden), two)
            steps.append((spikes, two))
        spikes, membranes = (torch.stack(each, 1) for each in zip(*steps, strict=True))
        if self.kind == "several outputs":
            return spikes, membranes
        return spikes if self.kind in CLASSIFIERS[:2] else membranes


@dataclass
class Drawn:
    kind: str
    seed: int

    def __post_init__(self):
        self.metric, self.size = KINDS[self.kind]
        rng = np.random.default_rng([self.seed, list(KINDS).index(self.kind)])
        self.patterns = rng.normal(size=(6, INPUTS)) * rng.uniform(0.9, 1.4)
        self.mixing = rng.normal(size=(4, self.size)) / 2
        self.units = rng.permutation(np.geomspace(0.3, 1, self.size))

    def samples(self, count, rng):
        """Spikes at rates that follow the labels."""
        if self.kind in CLASSIFIERS:
            shares = [0.6, 0.3, 0.05, 0.05] if self.kind == "rare classes" else None
            y = rng.choice(self.size, count, p=shares)
            drive = self.patterns[y][:, None] + rng.normal(0, 2, (count, 1, INPUTS))
            if self.kind == "a class for each step":
                y = (y[:, None] + (np.arange(STEPS) > rng.integers(STEPS, size=(count, 1)))) % 3
                drive = self.patterns[y]
        else:
            causes = rng.uniform(-1, 1, (count, 4))
            drive, y = (causes @ self.patterns[:4])[:, None], causes @ self.mixing
            if self.metric == "accuracy":
                y = np.int64(y > 0.2)
            elif self.metric == "miou":
                centre, half = 0.5 + 0.2 * causes[:, :2], 0.25 + 0.05 * causes[:, 2:]
                y = np.hstack([centre - half, centre + half])
            else:
                y = y * self.units
        return np.uint8(rng.random((count, STEPS, INPUTS)) < 0.8 / (1 + np.exp(-drive))), y

    def trained(self):
        torch.manual_seed(self.seed)
        model, rng = Net(self.kind), np.random.default_rng(self.seed)
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates := 100)
        for _ in range(updates):
            x, y = map(torch.from_numpy, self.samples(96, rng))
            optimizer.zero_grad()
            self.loss(model(x.float()), y).backward()
            optimizer.step()
            schedule.step()
        return model

    def loss(self, output, y):
        if self.kind == "several outputs":
            return sum(functional.cross_entropy(each.mean(1) * 4, y) for each in output)
        if self.kind == "a class for each step":
            return functional.cross_entropy(output.transpose(1, 2), y)
        if self.kind in CLASSIFIERS:
            return functional.cross_entropy(output.sum(1) / 2, y)
        if self.metric == "accuracy":
            return functional.binary_cross_entropy_with_logits(output.mean(1), y.float())
        return functional.mse_loss(output[:, -1], y.float())

    def losses(self, exact, fixed, y):
        """The loss of one output in the metric's units, its tolerance, and its worst part's loss.

        A class's loss is a share of its samples, and a value's a share of its own error.
        """
        if self.metric == "accuracy":
            before, after = (self.answers(each) == y for each in (exact, fixed))
            lost = before.astype(int) - after
            columns = [np.s_[:]] if self.kind in CLASSIFIERS else np.eye(self.size, dtype=bool)
            parts = [(lost.T[each], y.T[each]) for each in columns]
            worst = max(a[b == label].mean() for a, b in parts for label in np.unique(b))
            return 100 * lost.mean(), 1, worst
        if self.metric == "miou":
            return 100 * (overlap(exact[:, -1], y) - overlap(fixed[:, -1], y)), 1, 0
        before, after = (np.square(each[:, -1] - y).mean(axis=0) for each in (exact, fixed))
        worst = np.sqrt(after / before).max() - 1
        if self.metric == "r2":
            return np.mean((after - before) / y.var(axis=0)), 0.01, worst
        return np.sqrt(after.mean()) - np.sqrt(before.mean()), np.sqrt(before.mean()) / 20, worst

    def answers(self, output):
        if self.kind == "a class for each step":
            return output.argmax(axis=2)
        return output.sum(axis=1).argmax(axis=1) if self.kind in CLASSIFIERS else output.sum(1) > 0


def overlap(boxes, y):
    (low, high), (true_low, true_high) = np.split(boxes, 2, 1), np.split(y, 2, 1)
    both = (np.minimum(high, true_high) - np.maximum(low, true_low)).clip(0).prod(axis=1)
    areas = (high - low).clip(0).prod(axis=1) + (true_high - true_low).prod(axis=1)
    return np.mean(both / (areas - both))


def damaged(program, rng):
    """The program with one layer harmed, in a drawn way and to a drawn degree."""
    layer = program.integers.populations[rng.integers(2)]
    (link, *others), way, degree = layer.inputs, rng.integers(4), rng.uniform(0.05, 1)
    weight, changes = link.synapses.weight.astype(float), {}
    if way == 0:
        weight += rng.normal(size=weight.shape) * degree * weight.std()
    elif way == 1:
        weight *= rng.random(weight.shape[1]) > degree / 2
    elif way == 2 or layer.threshold is None:
        layer = program.integers.populations[-1]
        link, *others = layer.inputs
        weight = link.synapses.weight.astype(float)
        weight[rng.integers(len(weight))] *= 1 - degree
    else:
        changes["threshold"] = np.int32(layer.threshold * (1 + 4 * degree))
    top = 2 ** (program.weight_bits - 1) - 1
    weight = weight.round().clip(-top, top).astype(link.synapses.weight.dtype, order="C")
    harmed = replace(layer, inputs=(link.with_weight(weight), *others)).having(**changes)
    nodes = tuple(harmed if node is layer else node for node in program.integers.nodes)
    return replace(program, integers=replace(program.integers, nodes=nodes))
