"""Choosing moves: always the one that saves most for what it changes on held-out samples."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from neurodeploy.data.batches import Batch
from neurodeploy.evaluation.resources import over
from neurodeploy.finetuning.losses import Loss
from neurodeploy.finetuning.meter import Meter
from neurodeploy.finetuning.moves import Coarsen, Model, Move, Shorten, moves
from neurodeploy.ir import Graph
from neurodeploy.sim.session import Simulator
from neurodeploy.support.progress import progress
from neurodeploy.target import Costs

# A move keeps the first of these shares that saves something, since cores and sparse rows save in
# jumps.
SHARES = 0.8, 0.6, 0.4, 0.25, 0.1
# A move that saves less than this share of what must go counts for less. It may do no harm now, but
# it takes neurons with which training could have made up for the other moves.
SLIGHT = 0.03
ENOUGH = 2  # times the worth of a move that is enough, since any other leaves dearer ones to come
HALVINGS = 4  # of the last move's share, so that it takes no more than the budget needs


@dataclass(frozen=True)
class Candidate:
    move: Move
    share: float
    graph: Graph
    costs: Costs
    harm: float  # the outputs' squared distance from those before, in their own variance


class Search:
    """Shrinks a model, whose compiled program has these `costs`, towards the `meter`'s aims."""

    def __init__(
        self, model: Model, costs: Costs, meter: Meter, loss: Loss, held: list[Batch]
    ) -> None:
        self.meter, self.loss, self.held, self.limits = meter, loss, held, meter.aims
        self.first = self.costs = costs
        estimates = meter.estimate(model.graph, model.bits, held)
        self.corrections = {kind: costs[kind] / (estimates[kind] or 1) for kind in costs}
        self.worth: dict[tuple[str, str], float] = {}  # of each move, when it was last tried
        self._move_to(model)

    def best(self) -> Candidate | None:
        """Returns the best move, if any saves something.

        A move's worth changes little with the others, so only the leaders are tried again.
        """
        trials: dict[tuple[str, str], Candidate | None] = {}
        with progress("Trying moves") as advance:
            while self.moves:
                key = max(self.moves, key=lambda each: self.worth.get(each, np.inf))
                if key in trials and not trials[key]:
                    key = next((each for each in self.moves if each not in trials), key)
                if key in trials:
                    return self._least(trial) if (trial := trials[key]) else None
                trials[key] = trial = self._tried(self.moves[key])
                self.worth[key] = self._worth(trial) if trial else 0
                advance()
        return None

    def make(self, trial: Candidate) -> None:
        self.costs = trial.costs
        self._move_to(replace(self.model, graph=trial.graph))

    def floor(self) -> Costs:
        """Takes each move as far as it goes, and returns the least that each kind cost on the way.
        It stops once they are all within their limits."""
        model, least = replace(self.model, samples=self.model.samples[:1]), self.costs
        for key in self.moves:
            while over(least, self.limits) and (move := moves(model).get(key)):
                if not (graph := move.apply(0)):
                    break
                model, costs = replace(model, graph=graph), self._estimate(graph)
                least = {kind: min(least[kind], costs[kind]) for kind in least}
        return least

    def _move_to(self, model: Model) -> None:
        self.model, self.moves, self.outputs = model, moves(model), self._outputs(model.graph)

    def _least(self, trial: Candidate) -> Candidate:
        if over(trial.costs, self.limits) or isinstance(trial.move, Shorten | Coarsen):
            return trial
        too_much = 1.0
        for _ in range(HALVINGS):
            share = (trial.share + too_much) / 2
            graph = trial.move.apply(share) or trial.graph
            if over(costs := self._estimate(graph), self.limits):
                too_much = share
            else:
                trial = replace(trial, share=share, graph=graph, costs=costs)
        return replace(trial, harm=self._harm(trial.graph))

    def _tried(self, move: Move) -> Candidate | None:
        for share in SHARES[:1] if isinstance(move, Shorten | Coarsen) else SHARES:
            if not (graph := move.apply(share)):
                return None
            if self._saved(costs := self._estimate(graph)) > 0:
                harm = self._harm(move.rounded() if isinstance(move, Shorten) else graph)
                return Candidate(move, share, graph, costs, harm)
        return None

    def _estimate(self, graph: Graph) -> Costs:
        found = self.meter.estimate(graph, self.model.bits, self.held)
        return {kind: found[kind] * factor for kind, factor in self.corrections.items()}

    def _worth(self, trial: Candidate) -> float:
        saved = self._saved(trial.costs)
        worth = saved / (trial.harm + 1e-6) * min(saved / (SLIGHT * self._saved(self.limits)), 1)
        return worth if over(trial.costs, self.limits) else ENOUGH * worth

    def _saved(self, costs: Costs) -> float:
        """Returns the shares of the costs that were saved. Nothing counts below a limit."""
        return sum(
            (max(self.costs[kind], most) - max(costs[kind], most)) / max(self.first[kind], most)
            for kind, most in self.limits.items()
        )

    def _outputs(self, graph: Graph) -> list[list[torch.Tensor]]:
        watch = [output.source for output in graph.outputs]
        runs = (Simulator.run(graph, x, watch).signals for x, _ in self.held)
        return [[torch.from_numpy(each).float() for each in signals] for signals in runs]

    def _harm(self, graph: Graph) -> float:
        distances = [
            sum(
                self.loss.distances(index, ours[index], output, before[index])
                for index, output in enumerate(graph.outputs)
            )
            for ours, before in zip(self._outputs(graph), self.outputs, strict=True)
        ]
        return float(np.concatenate(distances).mean())
