"""The rule for an output that the labels describe.

The program and the user's model answer the same samples, which gives a loss with an interval. The
output fails if the loss is past the tolerance beyond chance: as a whole, in one class or in one
value. It passes if the loss is within the tolerance, and the interval excludes `MARGIN` times that.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil, floor, isfinite, log10, sqrt

import numpy as np

from neurodeploy.data.tasks import ACCURACY, R2, Task
from neurodeploy.evaluation.intervals import Graded, YesOrNo, paired, samples_needed
from neurodeploy.evaluation.part_checks import harmed_parts
from neurodeploy.evaluation.scoring import Scores
from neurodeploy.evaluation.tallies import TaskTally, questions
from neurodeploy.evaluation.verdicts import MARGIN, Findings, how_many, usual_tolerance
from neurodeploy.support.wording import count_of, first_few

SURE = 2.5  # standard errors by which a model must beat guessing


@dataclass(frozen=True, kw_only=True)
class Figures:
    """An output's scores on the labels, in the metric's units. Without labels they are None."""

    metric: str | None = None
    guess_score: float | None = None  # of the best answer that ignores the input
    float_score: float | None = None
    fixed_score: float | None = None
    difference: float | None = None  # fixed point less float
    interval: tuple[float, float] | None = None  # of the difference: 95%, paired
    loss: float | None = None  # from float to fixed point; a gain is negative
    loss_bound: float | None = None  # the most that the samples allow it to be
    tolerance: float  # without labels, in percent of each output's variation
    # Of a fine-tuned program. A gain is for the better and a loss for the worse.
    tuned_score: float | None = None  # its own weights, run in float
    training_gain: float | None = None  # from the float model to those
    quantization_loss: float | None = None  # from those to fixed point

    @property
    def shown(self) -> str:
        """Says what the samples have shown, as in "loses 0.3 points, and at most 1.9"."""
        assert self.loss is not None and self.loss_bound is not None
        unit = " point" if self.metric in ("accuracy", "miou") else ""
        size = f"{float(f'{abs(self.loss):.2g}'):g}"
        size += unit + "s" * bool(unit and size != "1")
        if self.loss_bound <= 0:
            return f"gains {size}, and loses nothing"
        most = "maybe far more"
        if isfinite(self.loss_bound):  # A bound is never rounded down.
            step = 10.0 ** (floor(log10(self.loss_bound)) - 1)
            most = f"at most {ceil(self.loss_bound / step) * step:g}"
        return f"gains {size}, and loses {most}" if self.loss < 0 else f"loses {size}, and {most}"


def judge_labels(
    task: Task, scores: Scores, tolerance: float | None, on: str, found: Findings
) -> Figures:
    """Judges one task. `on` names its output in messages, where there are several."""
    what, index = task.metric.name + on, task.output
    views = [whole := _Judge(task, scores.tasks[index], tolerance, what)]
    if wild := scores.wild[index]:  # They would set the tolerance for all the others.
        without = f"without the {count_of(wild, 'label')} that both models miss by far"
        views.append(_Judge(task, scores.tamed[index], tolerance, f"{what}, {without},"))
    if not all(np.isfinite(each) for each in whole.score.values()):
        where = next(model for model, each in whole.score.items() if not np.isfinite(each))
        (found.failures if where == "fixed" else found.doubts).append(
            f"{what} is {whole.score[where]} in {'fixed point' if where == 'fixed' else 'float'}. "
            "Check the metric, and that the model's outputs are finite."
        )
    elif telling := [view for view in views if view.baseline]:
        checks = [view.check() for view in telling]
        found.add(min(checks, key=lambda each: (not each.failures, not each.doubts)))
    else:
        found.doubts += [whole.guessing(), *whole.too_few("float")]
    return whole.figures(views[-1].allowed("float"))


def label_notes(task: Task, scores: Scores) -> list[str]:
    """Returns how the labels were read, and what they left untested, where that is not plain."""
    if task.kind == "yes_no":
        answer = {"sum": "sum over the steps", "last": "last step", "each": "step"}[task.over]
        return [
            f"The labels are read as yes or no: a value's {answer} says yes above "
            f"{task.threshold:.4g}."
        ]
    samples = scores.tasks[task.output].sums["samples"] if task.kind == "classes" else np.empty(0)
    if 1 < (shown := np.count_nonzero(samples)) < len(samples):
        return [
            f"The labels show {shown:,} of the {len(samples):,} classes; the rest were not tested."
        ]
    return []


class _Judge:
    """The rule, applied to one tally. A `model` is one of its float models."""

    def __init__(self, task: Task, tally: TaskTally, tolerance: float | None, what: str) -> None:
        self.task, self.tally, self.tolerance, self.what = task, tally, tolerance, what
        self.metric, self.count = task.metric, len(tally["fixed"])
        self.score = {m: float(self.metric.score(tally[m])) for m in (*tally.floats, "fixed")}
        if self.metric == ACCURACY:
            commonest = questions(task, tally.sums["share"]).max(axis=1)
            self.guess = float(100 * commonest.sum() / self.count)
        else:
            self.guess = float(self.metric.score(tally["guess"]))
        # The user's model is the yardstick, unless only fine-tuning has taught it the task.
        self.baseline = next(filter(self._beats_guessing, tally.floats), None)

    def check(self) -> Findings:
        found, model = Findings(), self.baseline or "float"
        change, harms = self._change(model), list[str]()
        if self._loses(model, self.allowed(model)):
            harms.append(self._past_tolerance(model))
        elif lost_lead := self._lost_lead(model):
            (harms if self.tolerance is None else found.notes).append(lost_lead)
        if parts := harmed_parts(self.task, self.tally, model, self.tolerance):
            text = f"In {self.what.rstrip(',')}, {parts[0].name} {parts[0].text}."
            if others := [each.name for each in parts[1:] if each.is_shown]:
                text += f" Harmed too: {first_few(others)}."
            if parts[0].is_shown:
                harms.append(text)
            else:
                found.doubts.append(f"{text} That may be chance. Give more samples of it.")
        if harms:
            found.fail(self.task.output, " ".join(harms))
        elif change.loss > self.allowed(model):
            needed = samples_needed(lambda more: change.interval(more)[0] > 0, self.count)
            chance = f"On {count_of(self.count, 'sample')} that may be chance. {how_many(needed)}"
            found.doubts.append(f"{self._past_tolerance(model)} {chance}")
        else:
            found.doubts += self.too_few(model)
        return found

    def allowed(self, model: str) -> float:
        """Returns the tolerance in the metric's units, with room for float rounding."""
        given = usual_tolerance(self.metric) if self.tolerance is None else self.tolerance
        return given * self._unit(model) * (1 + 1e-9)

    def too_few(self, model: str) -> list[str]:
        # No number of samples can exclude a loss of nothing.
        margin = MARGIN * (self.tolerance or usual_tolerance(self.metric)) * self._unit(model)
        change = self._change(model)
        if change.bound(self.count) <= margin or change.loss >= margin:
            return []
        needed = samples_needed(lambda more: change.bound(more) <= margin, self.count)
        return [
            f"With {count_of(self.count, 'sample')}, a loss of {margin:.3g} in "
            f"{self.what.rstrip(',')}, which is {MARGIN} times the tolerance, cannot be excluded. "
            f"{how_many(needed)}"
        ]

    def guessing(self) -> str:
        metric, exact = self.metric, self.score["float"]
        if metric == ACCURACY and self.guess > 100 - 1e-9:
            return "All the labels are of one class, so a constant answer would do. Add the others."
        checks = "the labels (their order, numbering and units), the input's layout and the readout"
        clearly = "no" if metric.gain(self.guess, exact) <= 0 else "not clearly"
        more = "" if clearly == "no" else ", or give more samples"
        if metric.function:
            more += (
                ". Check your metric's direction too, and that it suits one sample at a time, "
                "which F1 or precision does not"
            )
        return (
            f"The float model is {clearly} better than guessing: {self.what} is {exact:.4g}, and "
            f"always giving the same answer scores {self.guess:.4g}. So agreement shows nothing. "
            f"Check {checks} (--readout, --output, or a --metric of your own for a population "
            f"code){more}."
        )

    def figures(self, tolerance: float) -> Figures:
        metric, change = self.metric, self._change("float")
        exact, fixed, tuned = self.score["float"], self.score["fixed"], self.score.get("tuned")
        low, high = change.interval(self.count)
        return Figures(
            metric=metric.name,
            guess_score=self.guess,
            float_score=exact,
            fixed_score=fixed,
            difference=fixed - exact,
            interval=((-high, -low) if metric.higher_is_better else (low, high)),
            loss=metric.gain(fixed, exact),
            loss_bound=change.bound(self.count),
            tolerance=tolerance,
            tuned_score=tuned,
            training_gain=None if tuned is None else metric.gain(exact, tuned),
            quantization_loss=None if tuned is None else metric.gain(fixed, tuned),
        )

    def _change(self, model: str) -> YesOrNo | Graded:
        return paired(self.metric, self.tally[model], self.tally["fixed"], 100 * self._unit(model))

    def _unit(self, model: str) -> float:
        """Returns a tolerance of 1 in the metric's units."""
        if self.metric.best:
            return (1 - self.guess if self.metric == R2 else self.metric.best) / 100
        # An error of 0 gives no size to take a share of, and would let any few samples pass.
        return (abs(self.score[model]) or abs(self.guess)) / 100

    def _loses(self, model: str, limit: float) -> bool:
        """Returns whether the loss is past this limit, and chance does not explain it."""
        change = self._change(model)
        return change.loss > limit and change.interval(self.count)[0] > 0

    def _past_tolerance(self, model: str) -> str:
        return f"{self._goes(model)}, past the tolerance of {self.allowed(model):.3g}."

    def _lost_lead(self, model: str) -> str | None:
        """Returns a failure if the lead over guessing is lost, which the score alone may hide."""
        # Of the user's own metric, the lead over guessing is the only scale that is known.
        lead = self.metric.gain(self.guess, self.score[model]) / (4 if self.metric.function else 2)
        if lead <= 0 or not self._loses(model, lead):
            return None
        return f"{self._goes(model)}. That is much nearer to guessing, at {self.guess:.4g}."

    def _goes(self, model: str) -> str:
        floats = "float, after fine-tuning," if model == "tuned" else "float"
        before, after = self.score[model], self.score["fixed"]
        return f"{self.what} goes from {before:.4g} in {floats} to {after:.4g} in fixed point"

    def _beats_guessing(self, model: str) -> bool:
        if self.metric != ACCURACY:
            gains = self.metric.gain(self.tally["guess"], self.tally[model])
            gains = gains[np.isfinite(gains)]
            return len(gains) > 1 and gains.mean() > SURE * gains.std(ddof=1) / sqrt(len(gains))
        # Where one class is rare, a useful model may score less than always naming the other.
        right, samples = (questions(self.task, self.tally.sums[k]) for k in (model, "samples"))
        asked = np.count_nonzero(samples, axis=1) > 1
        right, samples = (each[asked[:, None] & (samples > 0)] for each in (right, samples))
        smoothed = (right + 1) / (samples + 2)
        spread = sqrt((smoothed * (1 - smoothed) / samples).sum())
        overall = sqrt(max(self.guess * (100 - self.guess), 0) / self.count)
        return bool(asked.any()) and (
            (right / samples).sum() - asked.sum() > SURE * spread
            or self.score[model] - self.guess > SURE * overall
        )
