"""Single layers that strain the quantizer, and snnTorch's own word on what rounding explains.

For many more of them than the tests try: python tests/hard_models.py FIRST_SEED COUNT
"""

import logging
import sys
from dataclasses import dataclass

import numpy as np
import snntorch as snn
import torch
from torch import nn

import neurodeploy as nd

DECAYS = [0.5, 0.9, 0.99, 0.999]


def spikes(shape, rate, seed=0):
    return (np.random.default_rng(seed).random(shape) < rate).astype(np.uint8)


@dataclass
class Case:
    weight: np.ndarray
    x: np.ndarray
    alpha: float | None = None
    beta: float = 0.9
    calibration: np.ndarray | None = None
    bias: np.ndarray | None = None
    threshold: float = 1.0
    reset: str = "subtract"
    ordinary: float = np.inf  # the weights above it are outliers

    def model(self, rounded=False):
        weight, decays = np.array(self.weight, np.float32), [self.alpha, self.beta]
        decays = [each for each in decays if each is not None]
        if rounded:
            usual = np.abs(weight) <= self.ordinary
            step = np.abs(weight[usual]).max() / 127
            weight = np.where(usual, np.rint(weight / step) * step, weight)
            decays = [round(each * 4096) / 4096 for each in decays]
        linear = nn.Linear(*weight.shape[::-1], bias=self.bias is not None)
        linear.weight.data = torch.from_numpy(weight)
        if self.bias is not None:
            linear.bias.data = torch.tensor(self.bias, dtype=torch.float32)
        kind = snn.Leaky if self.alpha is None else snn.Synaptic
        options = {"threshold": self.threshold, "reset_mechanism": self.reset}
        return nn.Sequential(linear, kind(*decays, init_hidden=True, **options))

    @torch.no_grad()
    def counts(self, rounded=False):
        """snnTorch's, for each sample and neuron."""
        linear, neuron = self.model(rounded)
        currents = linear(torch.tensor(self.x, dtype=torch.float32))
        return sum(neuron(current) for current in currents.unbind(1)).numpy()

    def compile(self, **options):
        example = torch.zeros(1, self.x.shape[2])
        return nd.compile(self.model(), example, calibrate=self.calibration, **options)

    def errors(self, program):
        """The spikes that the program is off by, those that rounding explains, and all of them."""
        theirs, ours = self.counts(), program.run(self.x).output.sum(axis=1)
        return np.abs(ours - theirs).sum(), np.abs(self.counts(True) - theirs).sum(), theirs.sum()


def is_near(off, explained, total):
    return off <= 3 * explained + 0.015 * total + 3


def random_case(seed):
    """Time constants up to 0.999, outliers and mixed scales. Odd seeds are calibrated."""
    rng = np.random.default_rng(seed)
    inputs, neurons = rng.choice([16, 64, 256]), 16
    weight = rng.uniform(-1, 1, (neurons, inputs)) / inputs**0.5 * rng.choice([0.3, 1, 4])
    weight = np.abs(weight) / 4 if rng.random() < 0.2 else weight
    match rng.integers(4):
        case 0:
            weight *= 10 ** rng.uniform(-1, 1, (neurons, 1))
        case 1:
            weight *= 10 ** rng.uniform(-1, 1, inputs)
    threshold = float(rng.choice([1, 1, 0.01, 50]))
    weight *= threshold
    ordinary, rate = np.abs(weight).max(), rng.choice([0.01, 0.05, 0.2])
    x = spikes((4, 200, inputs), rate, seed)
    case = Case(weight, x, threshold=threshold, ordinary=1.01 * ordinary)
    case.alpha = None if rng.random() < 0.3 else float(rng.choice(DECAYS))
    case.beta, case.reset = float(rng.choice(DECAYS)), str(rng.choice(["subtract", "zero"]))
    if rng.random() < 0.3:
        case.bias = rng.uniform(-1, 1, neurons) * np.abs(weight).mean() / 4
    if rng.random() < 0.35:
        for _ in range(rng.integers(1, 3)):
            size = rng.choice([-1, 1]) * 10 ** rng.uniform(1, 3)
            weight[rng.integers(neurons), rng.integers(inputs)] = size * ordinary
    if seed % 2:
        case.calibration = np.concatenate([spikes(x.shape, rate, seed + 1), x[:2]]).astype(float)
        if rng.random() < 0.3:
            case.calibration[0, 0, 0] = 10 ** rng.integers(2, 5)
    return case


def outcome(case):
    """ "near", "refused" at compile time, "overflow" in the run, or else "off"."""
    try:
        errors = case.errors(case.compile())
    except nd.Overflow as error:
        return "overflow", error
    except nd.NeurodeployError as error:
        return "refused", error
    return "near" if is_near(*errors) else "off", errors


if __name__ == "__main__":
    logging.getLogger("neurodeploy").setLevel(logging.ERROR)
    first, count = map(int, sys.argv[1:])
    tally = dict.fromkeys(["near", "refused", "overflow", "off"], 0)
    for seed in range(first, first + count):
        kind, details = outcome(random_case(seed))
        tally[kind] += 1
        if kind != "near":
            print(seed, kind, details)
    print(tally)
