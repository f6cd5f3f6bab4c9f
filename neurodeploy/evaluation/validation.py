"""`validate`: does quantization keep all that the model returns, and do the back ends agree?"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy import __version__
from neurodeploy.data.batches import Data
from neurodeploy.data.tasks import ACCURACY, Task, output_label
from neurodeploy.errors import NeurodeployError, check_count, printable
from neurodeploy.evaluation import scoring, verdicts
from neurodeploy.evaluation.cluster import over_parts
from neurodeploy.evaluation.comparison import Probe
from neurodeploy.evaluation.crosschecks import (
    BackendCheck,
    SourceCheck,
    check_backend,
    check_source,
)
from neurodeploy.evaluation.diagnosis import LayerError, diagnose, remedy
from neurodeploy.evaluation.metrics import MetricFunction, task_for
from neurodeploy.evaluation.output_checks import OutputCheck, judge_evidence, judge_output
from neurodeploy.evaluation.scoring import Plan, Scores
from neurodeploy.evaluation.verdicts import PERCENT, Figures, Findings, Verdict
from neurodeploy.files import PathLike
from neurodeploy.program import Program, data_for
from neurodeploy.serialization import to_plain
from neurodeploy.support.progress import progress
from neurodeploy.support.wording import count_of, first_few
from neurodeploy.targets import backends

BACKEND_SAMPLES = 3
DIAGNOSED_SAMPLES = 32
DIAGNOSED_VALUES = 2**23  # neurons times steps times samples
DIAGNOSED_STEPS = 512, 8192  # a longer sample is cut, to between these as its values allow
HEADLINES = {"pass": "passed", "fail": "failed", "inconclusive": "inconclusive"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Validation(Figures):
    verdict: Verdict
    failures: list[str]  # why it is no pass, and what would mend or settle it
    notes: list[str]
    about: dict[str, str]  # the model, the target, the data and neurodeploy's version
    samples: int
    output: int | None  # the one that the labels judge
    output_name: str | None
    outputs: list[OutputCheck]  # all the others
    disagreement: float  # between float and fixed point, in percent
    noise_floor: float  # the same between the float model and one with 16-bit rounding noise
    wraps: dict[str, int]
    saturations: dict[str, int]
    backend: BackendCheck | None
    source: SourceCheck | None
    _program: Program
    _data: Data

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def headline(self) -> str:
        return f"Parity {HEADLINES[self.verdict]}"

    @property
    def summary(self) -> str:
        """The main figures in one sentence."""
        found = f"the outputs differ by {self.disagreement:.3g}%"
        if self.metric:
            of = f" of {self.output_name!r}" if self.outputs else ""
            tuned = "" if self.tuned_score is None else f"{self.tuned_score:.4g} fine-tuned, "
            found = (
                f"{self.metric}{of} is {self.float_score:.4g} in float, "
                f"{tuned}{self.fixed_score:.4g} in fixed point"
            )
        return f"{self.headline} on {count_of(self.samples, 'sample')}: {found}."

    @cached_property
    def layers(self) -> list[LayerError]:
        """On a few samples, and only when asked for: it is the slow part."""
        graph = self._program.graph
        values = DIAGNOSED_VALUES * graph.input.size // sum(node.size for node in graph.nodes)
        steps = np.clip(values // graph.input.size, *DIAGNOSED_STEPS)
        batches = self._data.few(DIAGNOSED_SAMPLES, values).groups()
        return diagnose(self._program, [x[:, :steps] for x, _ in batches])

    def to_dict(self) -> dict[str, Any]:
        verdict = {"verdict": self.verdict, "passed": self.passed}
        return verdict | to_plain(self) | {"layers": to_plain(self.layers)}

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML page."""
        from neurodeploy.reporting.html_report import write_report

        write_report(self, self._program, self._data, path)

    def __bool__(self) -> bool:
        """So that `assert nd.validate(...)` means what it says."""
        return self.passed

    def __repr__(self) -> str:
        return printable("\n- ".join([self.summary, *self.failures, *self.notes]))

    def _repr_html_(self) -> str:
        from neurodeploy.reporting.html_report import summary

        return summary(self)


@progress("Validating")
def validate(
    program: Program,
    x: Any,
    y: Any = None,
    *,
    output: int | str | None = None,
    backend: str = "sim",
    metric: str | MetricFunction | None = None,
    higher_is_better: bool | None = None,
    tolerance: float | None = None,
    limit: int | None = None,
    backend_samples: int = BACKEND_SAMPLES,
    source: Any = None,
    threads: int | None = None,
    scheduler: str | None = None,
) -> Validation:
    """Compare float and fixed point on x: an array (samples, steps, ...), a path or a data set.

    The labels judge `output`, or else the one that suits them; the others are compared with the
    float model's. `tolerance` is in points for accuracy and mIoU, and otherwise in percent. A
    `metric` function takes (outputs, labels), and needs `higher_is_better`. `source` is the
    user's own module.
    """
    backends.choose(backend, "validate")
    check_count(backend_samples, "--backend-samples")
    if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise NeurodeployError(f"--tolerance is {tolerance!r}. Give a number, 0 or more.")
    data = data_for(program, x, y).limited(limit)
    with data.locating(program.graph.input):
        task = task_for(program, data, metric, higher_is_better, output)
        probe = Probe(program, Probe.few(program, data), threads)
    plan = Plan.of(probe, task)
    scores = _scores(plan, data, scheduler)
    data.tally = scores.tally
    found = Findings(notes=data.notes())
    figures, checks = _judge(plan, probe, scores, tolerance, found)
    found.failures += program.overflow_errors(scores.overflows)
    found.notes += program.overflow_notes(scores.overflows)
    checked = module = None
    if backend != "sim":
        checked = check_backend(program, data.limited(backend_samples).whole()[0], backend)
    if source is not None:
        longest = data.indices[int(scores["steps"].argmax())]
        few = data.part(sorted({*probe.data.indices, longest}))
        module = check_source(program, few, task, source, threads)
    _judge_crosschecks(program, checked, module, int(scores["steps"].max()), found)
    disagreement, noise_floor = _disagreement(task, probe, scores, checks)
    result = Validation(
        **vars(figures),
        verdict=found.verdict,
        failures=found.failures or found.doubts,
        notes=found.notes + found.doubts if found.failures else found.notes,
        about=_about(program, x),
        samples=len(data),
        output=task.output if task else None,
        output_name=program.output_names[task.output] if task else None,
        outputs=checks,
        disagreement=disagreement,
        noise_floor=noise_floor,
        wraps=scores.overflows.wraps,
        saturations=scores.overflows.saturations,
        backend=checked,
        source=module,
        _program=program,
        _data=data,
    )
    if found.spoiled:
        result.failures.extend(_advice(program, result, found.spoiled))
    return result


def _scores(plan: Plan, data: Data, scheduler: str | None) -> Scores:
    if not scheduler:
        return scoring.score(plan, data)
    scores = Scores()
    for part in over_parts(scoring.score, replace(plan, threads=1), data, scheduler):
        scores.add(part)
    return scores


def _judge(
    plan: Plan, probe: Probe, scores: Scores, tolerance: float | None, found: Findings
) -> tuple[Figures, list[OutputCheck]]:
    graph, task = plan.program.graph, plan.task
    found.doubts += [
        f"In the float model, {output_label(graph, index)} is not finite. Check the model."
        for index in range(len(graph.outputs))
        if not np.isfinite(scores[index]["size"]).all()
    ]
    if not scores.responds:
        found.doubts.append(
            "The output is the same as with no input at all, so agreement shows nothing: the "
            "network never fires, or its spikes do not arrive. Check --dt and the input's scale."
        )
    if task:
        on = f" on {output_label(graph, task.output)}" if len(graph.outputs) > 1 else ""
        figures = verdicts.judge_labels(task.metric, scores, tolerance, task.output, on, found)
        allowed = max(tolerance or 0, PERCENT)
        if task.metric == ACCURACY:
            shown, size = len(np.unique(scores["class"])), prod(graph.outputs[task.output].shape)
            if 1 < shown < size:
                found.notes.append(
                    f"The labels show {shown:,} of the {size:,} classes; the rest were not tested."
                )
    else:
        found.notes.append("There are no labels, so the outputs were compared, and no task metric.")
        figures = Figures(tolerance=(allowed := PERCENT if tolerance is None else tolerance))
    checks = [
        judge_output(probe, scores, index, allowed, index in plan.vouched, found)
        for index in range(len(graph.outputs))
        if not task or index != task.output
    ]
    if not task:
        judge_evidence(checks, scores, probe, found)
    idle = [output_label(graph, check.output) for check in checks if check.idle]
    if idle and len(graph.outputs) > 1:
        are, them = ("is", "it") if len(idle) == 1 else ("are", "them")
        found.notes.append(
            f"In the float model, {first_few(idle)} {are} constant or next to silent on this data, "
            f"so little of {them} was tested."
        )
    return figures, checks


def _judge_crosschecks(
    program: Program,
    backend: BackendCheck | None,
    source: SourceCheck | None,
    steps: int,
    found: Findings,
) -> None:
    if backend and not backend.identical:
        found.failures.append(
            f"{backend.backend} and the simulator differ, first at {backend.first_difference}. "
            "This is a bug in neurodeploy."
        )
    if source and source.differing:
        found.failures.append(
            f"The module differs from the program's float network in "
            f"{' and '.join(source.differing)}, by {source.disagreement:.3g}%. It is not the model "
            "that was compiled: check the weights, --reset and --dt."
        )
    if not source and program.checked_steps and steps > program.checked_steps:
        found.notes.append(
            f"The data has {steps:,} steps, and the program was checked against your module for "
            f"only {program.checked_steps:,}. Give the module as --source to check this length."
        )


def _disagreement(
    task: Task | None, probe: Probe, scores: Scores, checks: list[OutputCheck]
) -> tuple[float, float]:
    """And its noise floor: of the judged output, or else of the worst one that tells anything."""
    if not task:
        worst = max(checks, key=lambda each: (not each.idle, each.difference))
        return worst.difference, worst.noise_floor
    index, twin = task.output, probe.twin(16)[task.output]
    if not task.metric.in_points:
        gaps = probe.yardsticks[index].gap(scores[index]), probe.gap(index, twin)
        return gaps[0].difference, gaps[1].difference
    floor = [scoring.apart(task, *pair) for pair in zip(twin, probe.outputs[index], strict=True)]
    return float(scores["apart"].mean()), float(np.concatenate(floor).mean())


def _advice(program: Program, result: Validation, spoiled: list[int]) -> list[str]:
    """Where the loss arose, and what is left to try."""
    advice = []
    if result.output is not None and result.output not in spoiled:
        position = program.network.outputs[result.output].position
        kept = result.output if position is None else position
        advice.append(f"If you deploy only the judged output, compile with --outputs {kept}.")
    if program.tuned:  # its layers are true to the tuned weights, so they show nothing
        labels = "" if result.metric else " If it was trained on labels, validate it with labels."
        return [*advice, remedy("weight rounding", program) + labels]
    names = program.network.upstream(*(program.network.outputs[index] for index in spoiled))
    layers = [layer for layer in result.layers if layer.name in names and layer.cause]
    if worst := max(layers, key=lambda layer: layer.error, default=None):
        fed = f" (fed by {', '.join(map(repr, worst.weights))})" if worst.weights else ""
        advice.append(
            f"The worst layer is '{worst.name}'{fed}, {100 * worst.error:.3g}% off, mostly from "
            f"{worst.cause}. {worst.remedy}"
        )
    return advice


def _about(program: Program, x: Any) -> dict[str, str]:
    layers = program.network.populations
    neurons = sum(each.size for each in layers)
    size = f"{count_of(len(layers), 'layer')}, {count_of(neurons, 'neuron')}"
    steps = {"calibrated": program.calibrated, "fine-tuned": program.tuned}
    target = [program.target.name, f"{program.weight_bits}-bit weights"]
    data = f"an array of shape {tuple(x.shape)}" if hasattr(x, "shape") else None
    return {
        "model": f"{program.name} ({size})" if program.name else size,
        "target": ", ".join([*target, *(step for step, taken in steps.items() if taken)]),
        "data": str(x) if isinstance(x, str | Path) else data or type(x).__name__,
        "neurodeploy": __version__,
    }
