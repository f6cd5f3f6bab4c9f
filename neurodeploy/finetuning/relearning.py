"""Teaching a model's function to neurons that are so unlike its own that it starts out lost.

A few starts are each trained briefly, and the best goes on. Training moves the states far, so the
program is quantized afresh after each lesson but the last.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from neurodeploy.compiler import calibration_samples
from neurodeploy.evaluation.resources import over
from neurodeploy.finetuning.losses import Loss
from neurodeploy.finetuning.meter import Meter
from neurodeploy.finetuning.retraining import LEAST, Retraining, Schedule
from neurodeploy.finetuning.starts import rebuilt, trained
from neurodeploy.finetuning.training import steps_of
from neurodeploy.ir import Graph, Population
from neurodeploy.program import Program

# Each lesson's share of the updates, and its first step as a share of a layer's mean weight.
TRIAL, LESSONS = (0.075, 0.06), ((0.65, 0.06), (0.25, 0.015))
MOST_ATTEMPTS = 2  # that get all the lessons
WEAKER = 0.25  # of its loops, for a start that cannot run away


class Lesson(Retraining):
    """One pass, at a pace that no threshold limits."""

    def __init__(
        self,
        start: Program,
        loss: Loss,
        schedule: Schedule,
        meter: Meter,
        plan: tuple[float, float],
    ) -> None:
        super().__init__(start, loss, schedule, meter, meter.aims, is_last=True)
        self.total = max(round(plan[0] * self.total), LEAST)
        self.passes, self.share = ((0, self.total),), 1.0
        self.steps = steps_of(self.model, schedule.learning_rate, plan[1], np.inf)
        list(self.stretches(0))

    @property
    def result(self) -> Program:
        return trained(self.loss.teacher, self.program, self.best.graph)


class Relearning:
    def __init__(self, loss: Loss, meter: Meter, schedule: Schedule) -> None:
        self.loss, self.meter, self.schedule, teacher = loss, meter, schedule, loss.teacher
        self.calibration = calibration_samples(teacher.floats, teacher.settings, schedule.data)

    def run(self, starts: list[Program]) -> Lesson:
        """Returns the last lesson of the best attempt. Another is made if an output is lost."""
        starts = [*starts, *self._with_weaker_loops(starts[-1])]
        trials, attempts = [self._lesson(each, TRIAL) for each in starts], []
        for lesson in sorted(trials, key=lambda each: each.best.rank)[:MOST_ATTEMPTS]:
            for plan in LESSONS:
                lesson = self._lesson(self._built(lesson.result), plan)
            attempts.append(lesson)
            if not any(score.is_lost or score.guesses for score in lesson.best.scores):
                break
        return min(attempts, key=lambda each: (each.best.overflows, each.best.rank))

    def _lesson(self, start: Program, plan: tuple[float, float]) -> Lesson:
        """The limits that the start passes are left to fitting."""
        limits, passed = self.meter.limits, over(self.meter.of(start), self.meter.aims)
        kept = {kind: most for kind, most in limits.items() if kind not in passed}
        self.schedule = replace(self.schedule, seed=self.schedule.seed + 1)
        meter = Meter(self.meter.program, kept, self.meter.data)
        return Lesson(start, self.loss, self.schedule, meter, plan)

    def _built(self, program: Program, floats: Graph | None = None) -> Program:
        return rebuilt(self.loss.teacher, program, floats or program.floats, self.calibration)

    def _with_weaker_loops(self, start: Program) -> Iterator[Program]:
        loops = {(source.name, node.name) for source, node in start.floats.feedback()}

        def weakened(node: Population) -> Population:
            inputs = (
                p.with_weight(p.synapses.weight * WEAKER) if (p.source, node.name) in loops else p
                for p in node.inputs
            )
            return replace(node, inputs=tuple(inputs))

        if loops:
            yield self._built(start, start.floats.map_populations(weakened))
