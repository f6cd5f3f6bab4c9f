"""`validate`: holds the program against the user's own model, on data that it was not tuned on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from neurodeploy import backends
from neurodeploy.data.batches import Data, fingerprints
from neurodeploy.data.tasks import Task, output_label
from neurodeploy.errors import NeurodeployError, check_count, printable
from neurodeploy.evaluation import scoring
from neurodeploy.evaluation.advice import advise
from neurodeploy.evaluation.cluster import over_parts
from neurodeploy.evaluation.comparison import Probe
from neurodeploy.evaluation.crosschecks import (
    BackendCheck,
    SourceCheck,
    check_backend,
    check_source,
)
from neurodeploy.evaluation.diagnosis import LayerError, diagnose
from neurodeploy.evaluation.label_checks import Figures, judge_labels, label_notes
from neurodeploy.evaluation.metrics import MetricFunction, tasks_for
from neurodeploy.evaluation.output_checks import OutputCheck, judge_evidence, judge_output
from neurodeploy.evaluation.scoring import Plan, Scores
from neurodeploy.evaluation.verdicts import PERCENT, Findings, Verdict
from neurodeploy.files import PathLike
from neurodeploy.passes.multi_spike import multi_spike_problem
from neurodeploy.passes.weight_bits import bits_in_words
from neurodeploy.program import Program, data_for
from neurodeploy.serialization import to_plain
from neurodeploy.sim.session import on_device
from neurodeploy.support.history import Provenance, chosen, command
from neurodeploy.support.progress import progress
from neurodeploy.support.wording import count_of, first_few
from neurodeploy.version import __version__

BACKEND_SAMPLES = 3
RECURRING = 10  # An input that the data holds so often, such as silence, cannot be held out.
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
    history: tuple[Provenance, ...]  # the commands that made the program, and then this one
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
        """Says what the samples have shown, for each output that the labels describe."""
        start = f"{self.headline} on {count_of(self.samples, 'sample')}"
        if not self.metric:
            return f"{start}: the outputs differ by {self.disagreement:.3g}%."
        of = f" of {self.output_name!r}" if self.outputs else ""
        tuned = "" if self.tuned_score is None else f"{self.tuned_score:.4g} fine-tuned, "
        others = [f" {each.name!r} {each.scores.shown}." for each in self.outputs if each.scores]
        return (
            f"{start}: {self.metric}{of} is {self.float_score:.4g} in float, {tuned}"
            f"{self.fixed_score:.4g} in fixed point. It {self.shown}.{''.join(others)}"
        )

    @cached_property
    def layers(self) -> list[LayerError]:
        """Returns each layer's error on a few samples. It is slow, so it waits to be asked."""
        graph = self._program.integers
        values = DIAGNOSED_VALUES * graph.input.size // sum(node.size for node in graph.nodes)
        steps = np.clip(values // graph.input.size, *DIAGNOSED_STEPS)
        batches = self._data.few(DIAGNOSED_SAMPLES, values).groups()
        return diagnose(self._program, [x[:, :steps] for x, _ in batches])

    def to_dict(self) -> dict[str, Any]:
        verdict = {"verdict": self.verdict, "passed": self.passed}
        return verdict | to_plain(self) | {"layers": to_plain(self.layers)}

    def report(self, path: PathLike) -> None:
        """Writes one self-contained HTML page."""
        from neurodeploy.reporting.html_report import write_report

        write_report(self, self._program, self._data, path)

    def __bool__(self) -> bool:
        """Returns whether it passed, so that `assert nd.validate(...)` means what it says."""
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
    device: Any = None,
) -> Validation:
    """Compares float and fixed point on x: an array (samples, steps, ...), a path or a data set.

    The labels judge every output that they describe, `output` first; the others are compared with
    the float model's. `tolerance` is in points for accuracy, mIoU and R², and else in percent. A
    `metric` function takes (outputs, labels), and needs `higher_is_better`. `source` is the
    user's own module. On a `device` of PyTorch's, some samples are held against the simulator.
    """
    options = chosen(validate, locals())
    if options.pop("higher_is_better", None) is not None:
        options["higher_is_better" if higher_is_better else "lower_is_better"] = True
    line = command("validate", "NET.ndp", x, **options)
    backend = "torch" if device is not None and backend == "sim" else backend
    backends.choose(backend, "validate")
    check_count(backend_samples, "--backend-samples")
    if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise NeurodeployError(f"--tolerance is {tolerance!r}. Give a number, 0 or more.")
    data, found = data_for(program, x, y).limited(limit), Findings()
    with on_device(device, scheduler):
        with data.locating(program.integers.input):
            data = _unseen(program, data, found)
            tasks = tasks_for(program, data, metric, higher_is_better, output)
            probe = Probe(program, Probe.few(program, data), threads)
        plan, task = Plan.of(probe, tasks), next(iter(tasks), None)
        scores = _scores(plan, data, scheduler)
        data.tally = scores.tally
        figures, checks = _judge(plan, probe, scores, tolerance, found)
        found.failures += program.overflow_errors(scores.overflows)
        found.doubts += program.overflow_notes(scores.overflows)
        if scores.multi_spikes:  # Then the float network is not the user's model.
            found.doubts.append(multi_spike_problem(scores.multi_spikes))
        checked = module = None
        if backend != "sim":
            checked = check_backend(program, data.limited(backend_samples).whole()[0], backend)
        if source is not None:
            longest = data.indices[int(scores["steps"].argmax())]
            few = data.part(sorted({*probe.data.indices, longest}))
            module = check_source(program, few, task, source, threads)
        _judge_crosschecks(program, checked, module, int(scores["steps"].max()), found)
        found.notes += data.notes()
        disagreement, noise_floor = _disagreement(task, probe, scores, checks)
        result = Validation(
            **vars(figures),
            verdict=found.verdict,
            failures=found.failures or found.doubts,
            notes=found.notes + found.doubts if found.failures else found.notes,
            about=_about(program, data),
            history=(*program.history, Provenance(line, data.described())),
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
        if found.harmed:
            result.failures.extend(
                advise(plan, probe, scores, data, found.harmed, lambda: result.layers)
            )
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
    """Returns the judged output's figures, and the checks of all the others."""
    program, network = plan.program, plan.program.original
    found.doubts += [
        f"In the float model, {output_label(network, index)} is not finite. Check the model."
        for index in range(len(network.outputs))
        if not np.isfinite(scores[index]["size"]).all()
    ]
    if not scores.responds:
        found.doubts.append(
            "The output is the same as with no input at all, so agreement shows nothing: the "
            "network never fires, or its spikes do not arrive. Check --dt and the input's scale."
        )
    findings, figures = [Findings() for _ in network.outputs], {}
    for task in plan.tasks:
        on = f" on {output_label(network, task.output)}" if len(findings) > 1 else ""
        own = tolerance if task.metric == plan.tasks[0].metric else None
        figures[task.output] = judge_labels(task, scores, own, on, findings[task.output])
    if judged := next(iter(plan.tasks), None):
        main, allowed = figures[judged.output], max(tolerance or 0, PERCENT)
        behind = network.upstream(network.outputs[judged.output])
        found.add(findings[judged.output])
        found.notes += label_notes(judged, scores)
    else:
        found.notes.append("There are no labels, so the outputs were compared, and no task metric.")
        allowed, behind = PERCENT if tolerance is None else tolerance, set()
        main = Figures(tolerance=allowed)
    checks = []
    for index, output in enumerate(network.outputs):
        if judged and index == judged.output:
            continue
        compared, vouched = Findings(), network.layer_of(output).name in behind
        check = judge_output(probe, scores, index, allowed, vouched, compared)
        if not (program.is_tuned and index in figures):  # Training is meant to change its values.
            findings[index].add(compared)
        checks.append(replace(check, verdict=findings[index].verdict, scores=figures.get(index)))
        found.add(findings[index])
    if not judged:
        judge_evidence(checks, scores, probe, found)
    idle = [output_label(network, check.output) for check in checks if check.idle]
    if idle and len(network.outputs) > 1:
        are, them = ("is", "it") if len(idle) == 1 else ("are", "them")
        found.notes.append(
            f"In the float model, {first_few(idle)} {are} constant or next to silent on this data, "
            f"so little of {them} was tested."
        )
    return main, checks


def _unseen(program: Program, data: Data, found: Findings) -> Data:
    """Returns the samples that fine-tuning has not seen. If it has seen all, that is a doubt."""
    if program.tuned_on is None:
        if program.is_tuned:
            found.notes.append(
                "This program's file does not say what it was fine-tuned on. The verdict holds "
                "only if this is other data."
            )
        return data
    prints = np.concatenate([fingerprints(x) for x, _ in data.batches()])
    _, places, counts = np.unique(prints, return_inverse=True, return_counts=True)
    is_known, recurs = np.isin(prints, program.tuned_on), counts[places] >= RECURRING
    if recurring := np.count_nonzero(is_known & recurs):
        found.notes.append(
            f"The program was fine-tuned on the same input as {recurring:,} of these samples. "
            "They count, since their input recurs so often that other data would hold it too."
        )
    is_seen = is_known & ~recurs
    if is_seen.all():
        found.doubts.append(
            "The program was fine-tuned on all of these samples, so they cannot show how it does "
            "on new ones. Give other data; in a labels file, mark some rows as test in a column "
            "named split."
        )
    elif is_seen.any():
        found.notes.append(
            f"The program was fine-tuned on {is_seen.sum():,} of the {len(data):,} samples, so "
            "those were left out."
        )
        return data.part(np.asarray(data.indices)[~is_seen].tolist())
    return data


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
    """Returns the judged output's disagreement, or else the worst one's, and its noise floor."""
    if not task:
        worst = max(checks, key=lambda each: (not each.idle, each.difference))
        return worst.difference, worst.noise_floor
    index, twin = task.output, probe.twin(16)[task.output]
    if "apart" not in scores.columns:
        gaps = probe.yardsticks[index].gap(scores[index]), probe.gap(index, twin)
        return gaps[0].difference, gaps[1].difference
    floor = [scoring.apart(task, *pair) for pair in zip(twin, probe.outputs[index], strict=True)]
    return float(scores["apart"].mean()), float(np.concatenate(floor).mean())


def _about(program: Program, data: Data) -> dict[str, str]:
    layers = program.original.populations
    neurons = sum(each.size for each in layers)
    size = f"{count_of(len(layers), 'layer')}, {count_of(neurons, 'neuron')}"
    steps = {"calibrated": program.calibrated, "fine-tuned": program.is_tuned}
    target = [program.target.name, bits_in_words(program.integers, program.weight_bits)]
    return {
        "model": f"{program.name} ({size})" if program.name else size,
        "target": ", ".join([*target, *(step for step, taken in steps.items() if taken)]),
        "data": data.public_name,
        "neurodeploy": __version__,
    }
