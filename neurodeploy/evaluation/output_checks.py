"""The rules for the outputs that no label judges."""

from dataclasses import dataclass

import numpy as np

from neurodeploy.data.tasks import ACCURACY, output_label
from neurodeploy.evaluation.comparison import FEW_SAMPLES, Probe, varies
from neurodeploy.evaluation.intervals import paired
from neurodeploy.evaluation.scoring import Scores
from neurodeploy.evaluation.verdicts import (
    MARGIN,
    PERCENT,
    Findings,
    Verdict,
    how_many,
    ruined_classes,
)
from neurodeploy.ir import Array
from neurodeploy.support.wording import count_of

TWINS = 2  # draws of rounding noise, of which the larger counts
# The most that rounding noise excuses: of an output's variation, and of its samples' answers.
MOST_NOISE, MOST_CHANGES = 40.0, 10.0
STRETCH_STEPS = 100  # of a long recording, which count as one sample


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


def judge_output(
    probe: Probe, scores: Scores, index: int, tolerance: float, vouched: bool, found: Findings
) -> OutputCheck:
    """An output may differ by the tolerance, beyond what any rounding to 8 bits brings about.
    If the labels have `vouched` for its layer, its values may differ by more."""
    graph, stick, parts = probe.program.graph, probe.yardsticks[index], scores[index]
    gap, chance = stick.gap(parts), stick.chance(parts)
    allowed, noise = tolerance * (MARGIN if vouched else 1) + chance, np.zeros(2)
    changed_limit = tolerance + 100 / len(parts)
    if (gap.differences > allowed).any() or gap.changed > changed_limit:
        twins = [probe.noise(index, 8, seed) for seed in range(TWINS)]
        noise = np.max([each.differences for each in twins], axis=0)
        changed_limit += min(max(each.changed for each in twins), MOST_CHANGES)
    limits = allowed + np.minimum(noise, MOST_NOISE)
    worse = np.argmax(gap.differences - limits)
    difference, limit = float(gap.differences[worse]), float(limits[worse])
    differs = f"the values differ by {difference:.3g}% of their variation in float"
    verdict: Verdict = "fail"
    if not np.isfinite(parts["size"]).all():  # the caller has said so
        verdict, text = "inconclusive", None
    elif gap.changed > changed_limit:
        text = (
            f"the largest value changes in {gap.changed:.3g}% of the samples, past the limit of "
            f"{changed_limit:.3g}%"
        )
    elif difference <= limit:
        text = _ruined_class(parts, changed_limit) or _lost_accuracy(parts, scores, tolerance)
        verdict = "fail" if text else "pass"
    elif noise[worse] > MOST_NOISE / 2 and difference <= allowed[worse] + 1.5 * noise[worse]:
        verdict = "inconclusive"
        text = (
            f"{differs}. Any rounding to 8 bits moves them about as much, so only labels can tell "
            "whether it matters: judge it with labels, or drop it with --outputs"
        )
    else:
        text = f"{differs}, past the limit of {limit:.3g}%"
    text = text and f"In {output_label(graph, index)}, {text}."
    if text and verdict == "fail":
        found.fail(index, text)
    elif text:
        found.doubts.append(text)
    return OutputCheck(
        index,
        graph.output_names[index],
        difference,
        probe.noise(index, 16).difference,
        limit,
        gap.changed,
        changed_limit,
        verdict,
        idle=not varies(parts) or bool(chance[0] > MOST_NOISE),
    )


def _ruined_class(parts: Array, normal: float) -> str | None:
    every = np.ones(len(parts), bool)
    worst = ruined_classes(parts["top"], every, ~parts["changed"], normal / 100)
    return worst and f"class {worst} that the float model gives it"


def _lost_accuracy(parts: Array, scores: Scores, tolerance: float) -> str | None:
    """Near ties add up where spikes are few. If this output names the classes too, that shows."""
    if "class" not in scores.columns:
        return None
    before, after = (100.0 * (parts[key] == scores["class"]) for key in ("top", "picked"))
    change = paired(ACCURACY, before, after)
    if change.loss > tolerance and change.interval(len(parts))[0] > PERCENT / 2:
        return f"accuracy goes from {before.mean():.4g} in float to {after.mean():.4g}"
    return None


def judge_evidence(
    checks: list[OutputCheck], scores: Scores, probe: Probe, found: Findings
) -> None:
    """Without labels: whether the outputs that agree have shown anything."""
    count = len(scores["steps"])
    if not any(stick.last for stick in probe.yardsticks):
        count = int(np.maximum(scores["steps"] // STRETCH_STEPS, 1).sum())
    if count < FEW_SAMPLES:
        found.doubts.append(
            f"With {count_of(len(scores['steps']), 'sample')}, a quarter of the answers could "
            f"differ unseen. {how_many(FEW_SAMPLES)}"
        )
    elif all(check.idle for check in checks):
        found.doubts.append(
            "The float model's outputs hardly differ between the samples, so agreement shows "
            "nothing. Give more varied or stronger input."
        )
