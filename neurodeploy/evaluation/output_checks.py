"""The rule for an output that is compared with the float model's own values."""

from dataclasses import dataclass

import numpy as np

from neurodeploy.data.tasks import output_label
from neurodeploy.evaluation.comparison import FEW_SAMPLES, Probe, varies
from neurodeploy.evaluation.label_checks import Figures
from neurodeploy.evaluation.part_checks import chance_of_losses
from neurodeploy.evaluation.scoring import Scores
from neurodeploy.evaluation.verdicts import MARGIN, RISK, Findings, Verdict, how_many
from neurodeploy.ir import Array
from neurodeploy.support.wording import count_of

TWINS = 2  # draws of rounding noise, of which the larger counts
# The most that rounding noise excuses: of an output's variation, and of its samples' answers.
MOST_NOISE, MOST_CHANGES = 40.0, 10.0
STRETCH_STEPS = 100  # of a long recording, which count as one sample


@dataclass(frozen=True)
class OutputCheck:
    """An output other than the judged one, beside the float model's. Figures are in percent."""

    output: int
    name: str
    difference: float  # of the float output's variation
    noise_floor: float
    difference_limit: float
    changed: float  # of the samples: those whose largest value is clearly another
    changed_limit: float
    verdict: Verdict
    idle: bool  # in the float model it is constant or next to silent, so it shows little
    scores: Figures | None = None  # on the labels, if they describe it too


def judge_output(
    probe: Probe, scores: Scores, index: int, tolerance: float, vouched: bool, found: Findings
) -> OutputCheck:
    """Judges whether an output differs by more than the tolerance, beyond 8-bit rounding. If the
    labels have `vouched` for its layer, its values may differ by more."""
    graph, stick, parts = probe.program.integers, probe.yardsticks[index], scores[index]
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
        text = _ruined_class(parts, changed_limit)
        if not vouched:
            text = text or _ruined_value(probe, scores.values[index], index, 2 * MARGIN * tolerance)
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
    """Returns a failure if a rare class is lost whole, which hardly moves the total."""
    given, lost = (np.bincount(parts["top"], each) for each in (None, parts["changed"]))
    is_ruined = (chance_of_losses(lost, lost, given, normal / 100) < RISK) & (lost >= given / 2)
    if not is_ruined[index := is_ruined.argmax()]:
        return None
    return (
        f"class {index} is ruined: it loses {lost[index]:.0f} of the {given[index]} samples that "
        "the float model gives it"
    )


def _ruined_value(probe: Probe, sums: Array, index: int, limit: float) -> str | None:
    """Returns a failure if one value of many is ruined, which hardly moves their mean."""

    def units(variation: Array) -> Array:
        # Spikes share one unit, so a neuron that seldom fires is measured by its layer.
        least = variation.mean() / 4 if probe.yardsticks[index].spike else 0
        return np.where(variation > 1e-5 * variation.max(), variation.clip(least), np.inf) / 100

    error, squares, variation = sums
    excess = (error - 3 * np.sqrt(squares)) / units(variation) - limit
    if excess.max() > 0:
        twins = [probe.compare(index, probe.twin(8, seed)[index])[1] for seed in range(TWINS)]
        excess -= np.max([each[0] / units(each[2]) for each in twins], axis=0)
    if not excess[worst := excess.argmax()] > 0:
        return None
    share = 100 * error[worst] / variation[worst]
    return f"value {worst} is ruined: it differs by {share:.3g}% of its own variation in float"


def judge_evidence(
    checks: list[OutputCheck], scores: Scores, probe: Probe, found: Findings
) -> None:
    """Judges, without labels, whether the outputs that agree have shown anything."""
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
