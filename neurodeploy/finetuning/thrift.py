"""Saving energy by firing less: a penalty on spikes, which rises while they cost too much."""

from __future__ import annotations

from dataclasses import dataclass
from math import exp

import numpy as np

from neurodeploy.evaluation.energy import PRICES
from neurodeploy.evaluation.resources import over
from neurodeploy.finetuning.meter import ENERGIES, Meter
from neurodeploy.finetuning.search import Candidate
from neurodeploy.finetuning.trainable import Trainable
from neurodeploy.program import Program
from neurodeploy.target import Costs

# Of the energy that a round must save, the spikes may take half, up to a quarter of their
# own. They may fall short, so the last stretch is left to the other moves.
OF_SAVING, OF_SPIKES, LAST_STRETCH = 0.5, 0.25, 0.15
USUAL_HARM = 0.1  # of fewer spikes, for all of the energy: 0.05 on speech, and 0.2 on photographs
BELOW = 0.98  # of the aim, so that the energy keeps it though it wavers
WEIGHTS = 0.003, 30.0  # the least and the most of the penalty, in units of the loss
GAIN, SMOOTH = 0.3, 0.15  # of the weight's change for an excess, and of the running means


@dataclass
class Thrift:
    kind: str  # of energy
    prices: dict[str, float]  # of a spike of each layer
    cost: float  # of all the spikes of a sample, as a running mean
    aim: float  # for that cost
    share: float  # the energy that a round may leave to it
    weight: float = 1.0
    loss: float = 0.0  # as a running mean

    @classmethod
    def of(cls, meter: Meter, program: Program, aims: Costs) -> Thrift | None:
        """Returns the penalty for the energy that is furthest from its aim, if any has one."""
        if not (kinds := [kind for kind in aims if kind in ENERGIES]):
            return None
        costs, counts = meter.of(program), meter.counts(program)
        kind, price = max(kinds, key=lambda k: costs[k] / aims[k]), PRICES["float32"].accumulate_pj
        meets = (
            counts.paper_operations_per_spike if kind == "paper_pj" else counts.synapses_per_spike
        )
        prices = {name: meets(name) * price for name in counts.spikes}
        cost = sum(counts.spikes[name] * prices[name] for name in prices) / counts.samples
        aim = max(cost + BELOW * aims[kind] - costs[kind], cost / 2)
        share = OF_SAVING * (costs[kind] - (1 + LAST_STRETCH) * aims[kind])
        return cls(kind, prices, cost, aim, min(max(share, 0), OF_SPIKES * cost)) if cost else None

    def is_better(self, trial: Candidate, costs: Costs, aims: Costs) -> bool:
        """Returns whether it can save the rest, and will probably lose less than this move."""
        saved = 1 - trial.costs[self.kind] / costs[self.kind]
        can_save = not over(costs, aims | {self.kind: aims[self.kind] + self.share})
        return can_save and trial.harm > USUAL_HARM * saved

    def penalties(self, model: Trainable, samples: int, loss: float) -> dict[str, float]:
        """Takes in the model's last run, and returns what each spike adds to a sample's loss."""
        cost = sum(model.spikes(name) * price for name, price in self.prices.items()) / samples
        self.cost += SMOOTH * (cost - self.cost)
        self.loss += SMOOTH * (loss - self.loss)
        excess = self.cost / self.aim - 1
        self.weight = float(np.clip(self.weight * exp(GAIN * np.clip(excess, -0.1, 0.1)), *WEIGHTS))
        weight = self.weight * exp(np.clip(10 * excess, -2, 1))  # This part damps the swings.
        return {name: weight * self.loss * price / self.aim for name, price in self.prices.items()}
