"""The three verdicts, and the rules for the output that the labels judge."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from neurodeploy.data.tasks import ACCURACY, METRICS, Metric
from neurodeploy.evaluation.intervals import Graded, YesOrNo, paired, samples_needed
from neurodeploy.evaluation.scoring import Scores, by_value
from neurodeploy.ir import Array
from neurodeploy.support.wording import count_of, first_few

Verdict = Literal["pass", "fail", "inconclusive"]
POINTS = 1.0  # the usual tolerance of accuracy or mIoU
PERCENT = 5.0  # of any other metric, or of an output
MARGIN = 5  # times the tolerance: the loss that the samples must exclude
SURE = 2.5  # standard errors by which a model must beat guessing


@dataclass
class Findings:
    failures: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    spoiled: list[int] = field(default_factory=list)  # the outputs that quantization has harmed

    @property
    def verdict(self) -> Verdict:
        return "fail" if self.failures else "inconclusive" if self.doubts else "pass"

    def fail(self, output: int, text: str) -> None:
        self.failures.append(text)
        self.spoiled.append(output)


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Of the output that the labels judge, in the metric's units. None without labels."""

    metric: str | None = None
    guess_score: float | None = None  # of the best answer that ignores the input
    float_score: float | None = None
    fixed_score: float | None = None
    difference: float | None = None  # fixed point less float
    interval: tuple[float, float] | None = None  # of the difference: 95%, paired
    tolerance: float  # without labels, in percent of each output's variation
    # Of a fine-tuned program. A gain is for the better and a loss for the worse.
    tuned_score: float | None = None  # its own weights, run in float
    training_gain: float | None = None  # from the float model to those
    quantization_loss: float | None = None  # from those to fixed point


def judge_labels(
    metric: Metric, scores: Scores, tolerance: float | None, output: int, on: str, found: Findings
) -> Figures:
    """`on` names the output in messages, where there are several."""
    models = [model for model in ("float", "tuned", "fixed") if model in scores.columns]
    score = {model: float(metric.score(scores[model])) for model in models}
    exact, fixed, tuned = score["float"], score["fixed"], score.get("tuned")
    guess, what = _guess_score(metric, scores), metric.name + on
    # An error of 0 gives no size to take a share of, and would let any few samples pass.
    size = abs(exact) or abs(guess)
    usual, unit = (POINTS, 1.0) if metric.in_points else (PERCENT, size / 100)
    allowed = unit * (usual if tolerance is None else tolerance)
    margin = MARGIN * (tolerance or usual)  # no number of samples can exclude a loss of nothing
    count, change = len(scores["fixed"]), paired(metric, scores["float"], scores["fixed"], size)
    if not all(np.isfinite(each) for each in score.values()):
        where = next(model for model in models if not np.isfinite(score[model]))
        (found.failures if where == "fixed" else found.doubts).append(
            f"{what} is {score[where]} in {'fixed point' if where == 'fixed' else 'float'}. Check "
            "the metric, and that the model's outputs are finite."
        )
    elif not any(_beats_guessing(metric, scores, model) for model in models[:-1]):
        found.doubts += _guessing(metric, scores, what, exact, guess)
        if not isinstance(change, YesOrNo) or change.loss <= allowed:
            found.doubts += _too_few(change, count, margin * unit, what)
    else:
        # Each is held against the better float model, lest training's gain hide a loss.
        model = max(models[:-1], key=lambda each: metric.gain(0, score[each]))
        _judge_loss(metric, scores, model, size, allowed, margin * unit, output, what, found)
        if metric == ACCURACY:
            right = scores[model] > 0, scores["fixed"] > 0
            if text := ruined_classes(scores["class"], *right, margin / 100):
                found.fail(output, f"Class {text} that the float model gets right{on}.")
        if not found.failures and (text := _lost_lead(metric, scores, model, guess, what)):
            if tolerance is None:
                found.fail(output, text)
            else:
                found.notes.append(text)
    low, high = change.interval(count)
    return Figures(
        metric=metric.name,
        guess_score=guess,
        float_score=exact,
        fixed_score=fixed,
        difference=fixed - exact,
        interval=((-high, -low) if metric.higher_is_better else (low, high)),
        tolerance=allowed,
        tuned_score=tuned,
        training_gain=None if tuned is None else metric.gain(exact, tuned),
        quantization_loss=None if tuned is None else metric.gain(fixed, tuned),
    )


def _judge_loss(
    metric: Metric,
    scores: Scores,
    model: str,
    size: float,
    allowed: float,
    margin: float,
    output: int,
    what: str,
    found: Findings,
) -> None:
    before, after = scores[model], scores["fixed"]
    change, count = paired(metric, before, after, size), len(after)
    if change.loss <= allowed * (1 + 1e-9):
        found.doubts += _too_few(change, count, margin, what)
        return
    floats = "float, after fine-tuning," if model == "tuned" else "float"
    text = (
        f"{what} goes from {metric.score(before):.4g} in {floats} to {metric.score(after):.4g} in "
        f"fixed point, past the tolerance of {allowed:.3g}."
    )
    if change.interval(count)[0] > 0:
        found.fail(output, text)
    else:
        needed = samples_needed(lambda more: change.interval(more)[0] > 0, count)
        few = count_of(count, "sample")
        found.doubts.append(f"{text} On {few} that may be chance. {how_many(needed)}")


def _lost_lead(metric: Metric, scores: Scores, model: str, guess: float, what: str) -> str | None:
    """A share of the score means little where the model is weak or the metric has an offset. And
    one value of an output can be ruined unseen, beside another in larger units."""
    parts = [(what, scores[model], scores["fixed"], guess)]
    if by_value("guess") in scores.columns:
        columns = (scores[by_value(each)].T for each in (model, "fixed", "guess"))
        parts += [
            (f"{what} of value {index} alone", before, after, float(metric.score(guessed)))
            for index, (before, after, guessed) in enumerate(zip(*columns, strict=True))
            if _is_gain(metric.gain(guessed, before))
            and metric.score(after) > (1 + MARGIN * PERCENT / 100) * metric.score(before)
        ]
    # Of the user's own metric, the lead over guessing is the only scale that is known.
    share = 0.5 if metric in METRICS.values() else MARGIN * PERCENT / 100
    for name, before, after, guessed in parts:
        exact, change = float(metric.score(before)), paired(metric, before, after)
        lead = metric.gain(guessed, exact)
        if 0 < share * lead < change.loss and change.interval(len(after))[0] > 0:
            return (
                f"{name} goes from {exact:.4g} in float to {metric.score(after):.4g} in fixed "
                f"point. That is much nearer to guessing, which scores {guessed:.4g}."
            )
    return None


def _too_few(change: YesOrNo | Graded, count: int, margin: float, what: str) -> list[str]:
    if change.worst(count) <= margin:
        return []
    if not (needed := samples_needed(lambda more: change.worst(more) <= margin, count)):
        return []
    return [
        f"With {count_of(count, 'sample')}, a loss of {margin:.3g} in {what}, which is {MARGIN} "
        f"times the tolerance, cannot be excluded. {how_many(needed)}"
    ]


def how_many(needed: int | None) -> str:
    return f"About {needed:,} samples would settle it." if needed else "Give more samples."


def _guess_score(metric: Metric, scores: Scores) -> float:
    if metric == ACCURACY:
        return float(100 * np.bincount(scores["class"]).max() / len(scores["class"]))
    return float(metric.score(scores["guess"]))


def _beats_guessing(metric: Metric, scores: Scores, model: str) -> bool:
    values = scores[model]
    if metric != ACCURACY:
        return _is_gain(metric.gain(scores["guess"], values))
    # Where one class is rare, a useful model may score less than always naming the other.
    _, classes, counts = np.unique(scores["class"], return_inverse=True, return_counts=True)
    right = np.bincount(classes, values / 100)
    smoothed = (right + 1) / (counts + 2)
    balanced = ((right / counts).sum() - 1) / np.sqrt((smoothed * (1 - smoothed) / counts).sum())
    share = counts.max() / len(values)
    return balanced > SURE or right.sum() - counts.max() > SURE * np.sqrt(
        len(values) * share * (1 - share)
    )


def _is_gain(gains: Array) -> bool:
    gains = gains[np.isfinite(gains)]
    return len(gains) > 1 and gains.mean() > SURE * gains.std(ddof=1) / np.sqrt(len(gains))


def _guessing(metric: Metric, scores: Scores, what: str, exact: float, guess: float) -> list[str]:
    if metric == ACCURACY and np.ptp(scores["class"]) == 0:
        return ["All the labels are of one class, so a constant answer would do. Add the others."]
    checks = "the labels (their order, numbering and units), the input's layout and the readout"
    clearly = "no" if metric.gain(guess, exact) <= 0 else "not clearly"
    more = "" if clearly == "no" else ", or give more samples"
    if metric not in METRICS.values():
        more += (
            ". Check your metric's direction too, and that it suits one sample at a time, which "
            "F1 or precision does not"
        )
    return [
        f"The float model is {clearly} better than guessing: {what} is {exact:.4g}, and always "
        f"giving the same answer scores {guess:.4g}. So agreement shows nothing. Check {checks} "
        f"(--readout, --output, or a --metric of your own for a population code){more}."
    ]


def ruined_classes(classes: Array, before: Array, after: Array, normal: float) -> str | None:
    """A rare class can be lost whole while the total hardly moves. `before` and `after` say which
    samples are right, and `normal` is a share of them that any class may lose."""
    from scipy.special import bdtrc

    right, kept, lost = (np.bincount(classes, each) for each in (before, after, before & ~after))
    elsewhere = (lost.sum() - lost) / np.maximum(right.sum() - right, 1)
    net, rates = right - kept, np.clip(3 * elsewhere, min(normal, 1), 1)
    ruined = [
        index
        for index in np.flatnonzero((net >= right / 2) & (net > 0))
        if bdtrc(int(net[index]) - 1, int(right[index]), rates[index])
        < 0.01 / np.count_nonzero(right)
    ]
    if not ruined:
        return None
    first, *others = ruined
    also = f" (like {first_few(map(str, others))})" if others else ""
    return f"{first} is ruined{also}: it loses {lost[first]:.0f} of the {right[first]:.0f} samples"
