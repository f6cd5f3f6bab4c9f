"""Making a program fit its budget: rounds of moves and brief training, and then a long training."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from neurodeploy.compiler import calibration_samples
from neurodeploy.data.warping import warped
from neurodeploy.errors import NeurodeployError
from neurodeploy.evaluation.resources import in_words, over
from neurodeploy.finetuning.ledger import MoveLedger
from neurodeploy.finetuning.losses import Loss
from neurodeploy.finetuning.meter import ENERGIES, Meter
from neurodeploy.finetuning.moves import Model
from neurodeploy.finetuning.retraining import Retraining, Schedule
from neurodeploy.finetuning.search import Search
from neurodeploy.finetuning.starts import rebuilt, trained
from neurodeploy.finetuning.thrift import Thrift
from neurodeploy.ir import Graph
from neurodeploy.program import Program
from neurodeploy.target import Costs

ROUND = 0.6  # of each cost is left after a round
MOST_ROUNDS = 40
SEARCH_SAMPLES, SEARCH_VALUES = (32, 128), 2**25  # The values are those of all layers together.
log = logging.getLogger(__name__)


class Fitting:
    """Shrinks the `loss`'s teacher until it keeps the `meter`'s limits."""

    def __init__(
        self, loss: Loss, meter: Meter, schedule: Schedule, checkpoint: Path | None
    ) -> None:
        self.loss, self.meter, self.schedule, self.checkpoint = loss, meter, schedule, checkpoint
        self.teacher = teacher = loss.teacher
        values = schedule.steps * sum(node.size for node in teacher.floats.nodes)
        count = int(np.clip(SEARCH_VALUES // values, *SEARCH_SAMPLES))
        data, held = schedule.data, schedule.held
        if held is data and len(data) > 1:  # A move is not judged on the samples that it suits.
            data, held = (data.part(data.indices[first::2]) for first in (0, 1))
        self.samples, self.held = (
            warped(each.limited(count), schedule.seed).groups() for each in (data, held)
        )
        if not any(x.any() for x, _ in self.held):
            raise NeurodeployError(
                "The samples hold only zeros, so they cannot show what to keep. Give typical input."
            )
        self.calibration = calibration_samples(teacher.floats, teacher.settings, schedule.data)

    def run(self, start: Program, job: str) -> tuple[Program, Retraining, MoveLedger]:
        """Returns the start of the long training, that training, and the record of the moves."""
        whole = replace(trained(self.teacher, start, start.integers), floats=start.floats)
        costs, aims = self.meter.of(whole), self.meter.aims
        resumed = self.checkpoint and MoveLedger.resume(self.checkpoint, job)
        program, self.ledger = resumed or (whole, MoveLedger(job, costs, [*over(costs, aims)]))
        while over(costs := self.meter.of(program), aims):
            program = self._round(program, costs)
        training = self._training(program, aims, is_last=True)
        for done in training.stretches(self.ledger.updates):
            self.ledger.updates = done
            log.info("Training, %d%%: loss %.4g", 100 * done / training.total, training.best.loss)
            self._save(trained(self.teacher, program, training.best.graph))
        if ENERGIES.keys() & aims:
            fitted = trained(self.teacher, program, training.best.graph)
            self.ledger.record_spikes(*map(self.meter.counts, (whole, fitted)))
        return program, training, self.ledger

    def _round(self, program: Program, costs: Costs) -> Program:
        ledger = self.ledger
        aims = {kind: max(most, ROUND * costs[kind]) for kind, most in self.meter.aims.items()}
        start = rebuilt(self.teacher, program, self._moved(program, costs, aims), self.calibration)
        ledger.rounds += 1
        training = self._training(start, aims, is_last=False)
        list(training.stretches(0))
        program = trained(self.teacher, start, training.best.graph)
        costs = self.meter.of(program)
        if not any(score.is_lost for score in training.best.scores):
            ledger.kept = costs
        log.info(
            "Round %d: %s, loss %.4g", ledger.rounds, ledger.in_words(costs), training.best.loss
        )
        self._save(program)
        return program

    def _moved(self, program: Program, costs: Costs, aims: Costs) -> Graph:
        """Returns the floats after as many moves as the round's aims need."""
        thrift, binning = Thrift.of(self.meter, program, aims), program.settings.binning
        frame = binning.frame if binning else None
        model = Model(program.floats, program.weight_bits, frame, self.samples)
        search = Search(model, costs, self.meter, self.loss, self.held)
        if not self.ledger.rounds and over(floor := search.floor(), self.meter.aims):
            raise self._refusal(floor)
        while over(before := search.costs, aims):
            if self.ledger.rounds >= MOST_ROUNDS or not (trial := search.best()):
                raise self._refusal(before)
            if thrift and thrift.is_better(trial, before, aims):
                break
            search.make(trial)
            self.ledger.record(trial, before, search.moves.get(trial.move.key))
        return search.model.graph

    def _training(self, start: Program, aims: Costs, is_last: bool) -> Retraining:
        schedule = replace(self.schedule, seed=self.schedule.seed + self.ledger.rounds)
        return Retraining(start, self.loss, schedule, self.meter, aims, is_last)

    def _save(self, program: Program) -> None:
        if self.checkpoint:
            self.ledger.save(program, self.checkpoint)

    def _refusal(self, costs: Costs) -> NeurodeployError:
        limits, aims, kept = self.meter.limits, self.meter.aims, self.ledger.kept
        least = {kind: cost + limits[kind] - aims[kind] for kind, cost in over(costs, aims).items()}
        remedy = (
            f"It last kept its outputs at {self.ledger.in_words(kept)}: give that budget."
            if kept
            else "Give a larger budget. If an output is lost, the result names a size that kept it."
        )
        return NeurodeployError(
            f"The program cannot fit into {in_words({kind: limits[kind] for kind in least})}. With "
            f"all taken out that can be, it still needs {in_words(least)}. {remedy}"
        )
