"""The rules of the parity gate: from figures for each sample to what fails, or is in doubt."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from neurodeploy.data.tasks import ACCURACY, Metric
from neurodeploy.evaluation.comparison import FEW_SAMPLES, Probe, varies
from neurodeploy.evaluation.intervals import Graded, YesOrNo, paired, samples_needed
from neurodeploy.evaluation.scoring import Scores
from neurodeploy.ir import Array

Verdict = Literal["pass", "fail", "inconclusive"]
POINTS = 1.0  # the usual tolerance of accuracy or mIoU
PERCENT = 5.0  # of any other metric, or of an output
MARGIN = 5  # times the tolerance: the loss that the samples must exclude
TWINS = 2  # draws of rounding noise, of which the larger counts
SURE = 2.5  # standard errors by which a model must beat guessing
# The most that rounding noise excuses: of an output's variation, and of its samples' answers.
MOST_NOISE, MOST_CHANGES = 40.0, 10.0
STRETCH_STEPS = 100  # of a long recording without labels, which count as one sample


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


@dataclass(frozen=True)
class OutputCheck:
    """An output that no label judges, beside the float model's. Figures are in percent."""

    output: int
    name: str
    difference: float  # of the float output's variation
    noise_floor: float
    difference_limit: float
    changed: float  # of the samples: those whose largest value is clearly another
    changed_limit: float
    verdict: Verdict
    idle: bool  # in the float model it is constant or next to silent, so it shows little


def judge_labels(
    metric: Metric, scores: Scores, tolerance: float | None, output: int, on: str, found: Findings
) -> Figures:
    """`on` names the output in messages, where there are several."""
    models = [model for model in ("float", "tuned", "fixed") if model in scores.columns]
    score = {model: float(metric.score(scores[model])) for model in models}
    exact, fixed, tuned = score["float"], score["fixed"], score.get("tuned")
    usual, unit = (POINTS, 1.0) if metric.in_points else (PERCENT, abs(exact) / 100)
    allowed = unit * (usual if tolerance is None else tolerance)
    margin = MARGIN * (tolerance or usual)  # no number of samples can exclude a loss of nothing
    guess, what = _guess_score(metric, scores), metric.name + on
    count, change = len(scores["fixed"]), paired(metric, scores["float"], scores["fixed"])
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
        _judge_loss(metric, scores, model, allowed, margin * unit, output, what, found)
        lead = metric.gain(guess, score[model])
        if not found.failures and 0 < lead < 2 * metric.gain(fixed, score[model]):
            (found.failures if tolerance is None else found.notes).append(
                f"In fixed point, {what} is {fixed:.4g}. That is within the tolerance of the float "
                f"model's {score[model]:.4g}, but nearer to guessing, which scores {guess:.4g}."
            )
        if metric is ACCURACY:
            right = scores[model] > 0, scores["fixed"] > 0
            for text in _ruined_classes(scores["class"], *right, margin / 100):
                found.fail(output, f"Class {text} that the float model gets right{on}.")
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
    allowed: float,
    margin: float,
    output: int,
    what: str,
    found: Findings,
) -> None:
    before, after = scores[model], scores["fixed"]
    change, count = paired(metric, before, after), len(after)
    if change.loss <= allowed * (1 + 1e-9):
        found.doubts += _too_few(change, count, margin, what)
        return
    text = (
        f"{what} goes from {metric.score(before):.4g} in float"
        f"{', after fine-tuning,' * (model == 'tuned')} to {metric.score(after):.4g} in fixed "
        f"point, past the tolerance of {allowed:.3g}."
    )
    if change.interval(count)[0] > 0:
        found.fail(output, text)
    else:
        needed = samples_needed(lambda more: change.interval(more)[0] > 0, count)
        found.doubts.append(f"{text} On {samples(count)} that may be chance. {_more(needed)}")


def _too_few(change: YesOrNo | Graded, count: int, margin: float, what: str) -> list[str]:
    if change.worst(count) <= margin:
        return []
    needed = samples_needed(lambda more: change.worst(more) <= margin, count)
    return [
        f"With {samples(count)}, a loss of {margin:.3g} in {what}, which is {MARGIN} times the "
        f"tolerance, cannot be excluded. {_more(needed)}"
    ] * bool(needed)


def _more(needed: int | None) -> str:
    return f"About {needed:,} samples would settle it." if needed else "Give more samples."


def samples(count: int) -> str:
    return f"{count:,} sample{'s' * (count != 1)}"


def _guess_score(metric: Metric, scores: Scores) -> float:
    if metric is ACCURACY:
        return float(100 * np.bincount(scores["class"]).max() / len(scores["class"]))
    return float(metric.score(scores["guess"]))


def _beats_guessing(metric: Metric, scores: Scores, model: str) -> bool:
    values = scores[model]
    if metric is not ACCURACY:
        gains = metric.gain(scores["guess"], values)
        gains = gains[np.isfinite(gains)]
        return len(gains) > 1 and gains.mean() > SURE * gains.std(ddof=1) / np.sqrt(len(gains))
    # Where one class is rare, a useful model may score less than always naming the other.
    _, classes, counts = np.unique(scores["class"], return_inverse=True, return_counts=True)
    right = np.bincount(classes, values / 100)
    smoothed = (right + 1) / (counts + 2)
    balanced = ((right / counts).sum() - 1) / np.sqrt((smoothed * (1 - smoothed) / counts).sum())
    share = counts.max() / len(values)
    return balanced > SURE or right.sum() - counts.max() > SURE * np.sqrt(
        len(values) * share * (1 - share)
    )


def _guessing(metric: Metric, scores: Scores, what: str, exact: float, guess: float) -> list[str]:
    if metric is ACCURACY and np.ptp(scores["class"]) == 0:
        return ["All the labels are of one class, so a constant answer would do. Add the others."]
    checks = "the labels (their order, numbering and units), the input's layout and the readout"
    checks += ", and the metric's direction" * (not metric.in_points and not metric.root)
    clearly = "no" if metric.gain(guess, exact) <= 0 else "not clearly"
    more = ", or give more samples" * (clearly != "no")
    return [
        f"The float model is {clearly} better than guessing: {what} is {exact:.4g}, and always "
        f"giving the same answer scores {guess:.4g}. So agreement shows nothing. Check {checks} "
        f"(--readout, --output, or a --metric of your own for a population code){more}."
    ]


def _ruined_classes(classes: Array, before: Array, after: Array, normal: float) -> Iterator[str]:
    """A rare class can be lost whole while the total hardly moves. `before` and `after` say which
    samples are right, and `normal` is a share of them that any class may lose."""
    from scipy.special import bdtrc

    right, kept, lost = (np.bincount(classes, each) for each in (before, after, before & ~after))
    elsewhere = (lost.sum() - lost) / np.maximum(right.sum() - right, 1)
    net = right - kept
    for index in np.flatnonzero((net >= right / 2) & (net > 0)):
        rate = min(max(normal, 3 * elsewhere[index]), 1)
        if bdtrc(int(net[index]) - 1, int(right[index]), rate) < 0.01 / np.count_nonzero(right):
            yield f"{index} is ruined: it loses {lost[index]:.0f} of the {right[index]:.0f} samples"


def judge_output(
    probe: Probe, index: int, parts: Array, tolerance: float, label: str, found: Findings
) -> OutputCheck:
    """An output may differ by the tolerance, beyond what any rounding to 8 bits brings about."""
    stick = probe.yardsticks[index]
    gap, chance = stick.gap(parts), stick.chance(parts)
    changed_limit, noise = tolerance + 100 / len(parts), np.zeros(2)
    if (gap.differences > tolerance + chance).any() or gap.changed > changed_limit:
        twins = [probe.noise(index, 8, seed) for seed in range(TWINS)]
        noise = np.max([each.differences for each in twins], axis=0)
        changed_limit += min(max(each.changed for each in twins), MOST_CHANGES)
    explained = gap.differences <= tolerance + chance + noise
    limits = tolerance + chance + np.minimum(noise, MOST_NOISE)
    worse = np.argmax(gap.differences - limits)
    difference, limit = float(gap.differences[worse]), float(limits[worse])
    every = np.ones(len(parts), bool)
    ruined = _ruined_classes(parts["top"], every, ~parts["changed"], changed_limit / 100)
    differs = f"the values differ by {difference:.3g}% of their variation in float"
    verdict: Verdict = "fail"
    if not np.isfinite(parts["size"]).all():
        verdict, text = "inconclusive", "the float model's values are not finite. Check the model"
    elif gap.changed > changed_limit:
        text = (
            f"the largest value changes in {gap.changed:.3g}% of the samples, past the limit of "
            f"{changed_limit:.3g}%"
        )
    elif not explained.all():
        text = f"{differs}, past the limit of {limit:.3g}%"
    elif difference > limit:
        verdict = "inconclusive"
        text = (
            f"{differs}. Any rounding to 8 bits moves them that much, so only labels can tell "
            "whether it matters: judge it with labels, or drop it with --outputs"
        )
    elif worst := next(ruined, None):
        text = f"class {worst} that the float model gives it"
    else:
        verdict = "pass"
    if verdict == "fail":
        found.fail(index, f"In {label}, {text}.")
    elif verdict == "inconclusive":
        found.doubts.append(f"In {label}, {text}.")
    return OutputCheck(
        index,
        probe.program.output_names[index],
        difference,
        probe.noise(index, 16).difference,
        limit,
        gap.changed,
        changed_limit,
        verdict,
        idle=not varies(parts) or bool(chance[0] > MOST_NOISE),
    )


def judge_evidence(
    checks: list[OutputCheck], scores: Scores, probe: Probe, found: Findings
) -> None:
    """Without labels: whether the outputs that agree have shown anything."""
    count = len(scores["steps"])
    if not any(stick.last for stick in probe.yardsticks):
        count = int(np.maximum(scores["steps"] // STRETCH_STEPS, 1).sum())
    if count < FEW_SAMPLES:
        found.doubts.append(
            f"With {samples(len(scores['steps']))}, a quarter of the answers could differ unseen. "
            f"{_more(FEW_SAMPLES)}"
        )
    elif all(check.idle for check in checks):
        found.doubts.append(
            "The float model's outputs hardly differ between the samples, so agreement shows "
            "nothing. Give more varied or stronger input."
        )
