"""`validate`: does quantization keep the task metric, and do the back ends agree?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from neurodeploy.data.batches import Data
from neurodeploy.errors import NeurodeployError, check_count
from neurodeploy.evaluation import scoring
from neurodeploy.evaluation.diagnosis import LayerError, diagnose
from neurodeploy.evaluation.metrics import Metric
from neurodeploy.evaluation.scoring import MetricFunction, Scores, disagreement, percent
from neurodeploy.files import PathLike
from neurodeploy.ir import Array, Graph, Max, Population, Projection, State
from neurodeploy.program import Program, data_for, describe_wraps
from neurodeploy.serialization import to_plain
from neurodeploy.targets import backends

POINTS = 1.0  # of accuracy or mIoU
PERCENT = 5.0  # of any other metric, or of the outputs
BACKEND_SAMPLES = 3
FLOOR_SAMPLES = 64
SOURCE_SAMPLES = 256
FEW_VALUES = 2**26  # of input, for the checks that hold their samples in memory
DIAGNOSED_SAMPLES = 32
DIAGNOSED_VALUES = 2**23  # neurons times steps times samples


@dataclass(frozen=True)
class BackendCheck:
    backend: str
    samples: int
    identical: bool
    first_difference: str | None


@dataclass(frozen=True)
class SourceCheck:
    samples: int
    score: float | None
    float_score: float | None  # on the same samples
    disagreement: float  # with the program's float network, in percent


@dataclass(kw_only=True)
class Validation:
    passed: bool = False
    failures: list[str] = field(default_factory=list)
    samples: int
    metric: str | None  # None without labels
    float_score: float | None
    fixed_score: float | None
    difference: float | None  # fixed point less float
    interval: tuple[float, float] | None  # 95%, paired
    tolerance: float  # in the metric's units; without labels, percent of disagreement
    disagreement: float  # between float and fixed point, in percent
    noise_floor: float  # the same between the float model and one with 16-bit rounding noise
    wraps: dict[str, int]
    saturations: dict[str, int]
    backend: BackendCheck | None
    source: SourceCheck | None
    notes: list[str]
    _program: Program = field(repr=False)
    _data: Data = field(repr=False)

    @cached_property
    def layers(self) -> list[LayerError]:
        """On a few samples, and only when asked for: it is the slow part."""
        graph = self._program.graph
        values = DIAGNOSED_VALUES * graph.input.size // sum(node.size for node in graph.nodes)
        return diagnose(self._program, self._data.few(DIAGNOSED_SAMPLES, values).whole()[0])

    def to_dict(self) -> dict[str, Any]:
        return to_plain(self) | {"layers": to_plain(self.layers)}

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML page."""
        from neurodeploy.reporting.html_report import write_report

        write_report(self, self._program, self._data, path)


def validate(
    program: Program,
    x: Any,
    y: Any = None,
    *,
    backend: str = "sim",
    metric: str | MetricFunction | None = None,
    higher_is_better: bool = True,
    tolerance: float | None = None,
    limit: int | None = None,
    backend_samples: int = BACKEND_SAMPLES,
    source: Any = None,
    threads: int | None = None,
    scheduler: str | None = None,
) -> Validation:
    """Compare float and fixed point on x: an array (samples, steps, ...), a path or a data set.

    `tolerance` is in points for accuracy and mIoU, and otherwise in percent of the float figure.
    A `metric` function takes (outputs, labels). `source` is the user's own module.
    """
    backends.choose(backend, "validate")
    check_count(backend_samples, "--backend-samples")
    if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise NeurodeployError(f"--tolerance is {tolerance!r}. Give a number, 0 or more.")
    data = data_for(program, x, y).limited(limit)
    chosen = scoring.choose_metric(program, data, metric, higher_is_better)
    if scheduler:
        from neurodeploy.evaluation.cluster import over_parts

        scores = Scores()
        for part in over_parts(
            lambda shared, part: scoring.score(shared, part, chosen, 1), program, data, scheduler
        ):
            scores.add(part)
    else:
        scores = scoring.score(program, data, chosen, threads)
    data.tally = scores.tally
    exact = fixed = difference = interval = checked = None
    in_points = chosen is not None and chosen.name in ("accuracy", "miou")
    usual = POINTS if in_points else PERCENT
    allowed, notes = usual if tolerance is None else tolerance, data.notes()
    if chosen:
        exact, fixed = (float(chosen.score(np.array(s))) for s in (scores.exact, scores.fixed))
        difference, interval = fixed - exact, _interval(chosen, scores)
        allowed = allowed if in_points else allowed / 100 * abs(exact)
    else:
        notes.append("There are no labels, so the outputs were compared, and no task metric.")
    if backend != "sim":
        checked = check_backend(program, data.limited(backend_samples).whole()[0], backend)
    result = Validation(
        samples=len(data),
        metric=chosen.name if chosen else None,
        float_score=exact,
        fixed_score=fixed,
        difference=difference,
        interval=interval,
        tolerance=allowed,
        disagreement=percent(np.array(scores.apart)),
        noise_floor=_noise_floor(program, data, chosen, threads),
        wraps=scores.overflows.wraps,
        saturations=scores.overflows.saturations,
        backend=checked,
        source=None if source is None else _check_source(program, data, chosen, source),
        notes=notes,
        _program=program,
        _data=data,
    )
    result.failures = [*_losses(result, chosen, scores), *_other_failures(result, scores, usual)]
    result.passed = not result.failures
    return result


def _losses(result: Validation, metric: Metric | None, scores: Scores) -> list[str]:
    """What quantization has cost, and then where."""
    found, allowed, floor = [], result.tolerance, result.noise_floor
    if metric and result.difference is not None:
        loss = -result.difference if metric.higher_is_better else result.difference
        if not loss <= allowed + 1e-9:
            found.append(
                f"{metric.name} goes from {result.float_score:.4g} in float to "
                f"{result.fixed_score:.4g} in fixed point, past the tolerance of {allowed:.3g}."
            )
    elif not result.disagreement <= allowed + floor:
        found.append(
            f"The outputs differ by {result.disagreement:.3g}%, over {allowed:g}% above the noise "
            f"floor of {floor:.3g}%."
        )
    if result.wraps:
        found.append(describe_wraps(scores.overflows))
    worst = max(result.layers if found else [], key=lambda layer: layer.error, default=None)
    if worst and worst.cause:
        fed = f" (fed by {', '.join(map(repr, worst.weights))})" if worst.weights else ""
        found.append(
            f"The worst layer is '{worst.name}'{fed}, {worst.error:.1%} off, mostly from "
            f"{worst.cause}. {worst.remedy}"
        )
    return found


def _other_failures(result: Validation, scores: Scores, allowed: float) -> Iterator[str]:
    if not scores.responds:
        yield (
            "The output is the same as with no input at all, so agreement shows nothing: the "
            "network never fires, or its spikes do not arrive. Check --dt and the input's scale."
        )
    if (check := result.backend) and not check.identical:
        yield (
            f"{check.backend} and the simulator differ, first at {check.first_difference}. This "
            "is a bug in neurodeploy."
        )
    if (source := result.source) and source.disagreement > result.noise_floor + allowed:
        yield (
            f"The module's outputs differ from the program's float network by "
            f"{source.disagreement:.3g}%. It is not the model that was compiled: check the "
            "weights, --reset and --dt."
        )


def check_backend(program: Program, x: Array, backend: str) -> BackendCheck:
    outputs = [output.source for output in program.graph.outputs]
    layers = [
        n.name
        for n in program.graph.nodes
        if isinstance(n, Max | State) or getattr(n, "threshold", None) is not None
    ]
    # Every layer is compared, because a difference in one need not reach an output.
    watch = [node.name for node in program.graph.nodes if node.name in {*layers, *outputs}]
    ours, theirs = (program.trace(x, watch, each).signals for each in ("sim", backend))
    differences = [
        (*np.unravel_index((a != b).argmax(), a.shape), order)
        for order, (a, b) in enumerate(zip(ours, theirs, strict=True))
        if (a != b).any()
    ]
    if not differences:
        return BackendCheck(backend, len(x), True, None)
    sample, step, neuron, order = min(differences, key=lambda each: (each[0], each[1], each[3]))
    values = f"{theirs[order][sample, step, neuron]} against {ours[order][sample, step, neuron]}"
    place = f"layer '{watch[order]}', sample {sample}, step {step}, neuron {neuron} ({values})"
    return BackendCheck(backend, len(x), False, place)


def _interval(metric: Metric, scores: Scores) -> tuple[float, float] | None:
    """Student's t on the paired differences, through the square root's slope for RMSE."""
    from scipy.special import stdtrit

    exact, fixed, count = np.array(scores.exact), np.array(scores.fixed), len(scores.exact)
    if count < 2:
        return None
    centre = float(metric.score(fixed) - metric.score(exact))
    if metric.root:
        exact, fixed = (each / max(2 * float(metric.score(each)), 1e-30) for each in (exact, fixed))
    variance = np.var(fixed - exact, ddof=1)
    if metric.name == "accuracy":  # half a disagreement each way, so that none is not certainty
        variance += 100**2 / count
    half = float(stdtrit(count - 1, 0.975) * np.sqrt(variance / count))
    return centre - half, centre + half


def _noise_floor(program: Program, data: Data, metric: Metric | None, threads: int | None) -> float:
    """Spiking networks are chaotic: this much disagreement comes of next to no change at all."""
    jittered, parts = replace(program, network=_jittered(program.network)), []
    for x, _ in data.few(FLOOR_SAMPLES, FEW_VALUES).batches():
        ours, theirs = (each.run_batch(x, "float", threads).output for each in (jittered, program))
        parts.append(disagreement(program, metric, ours, theirs))
    return percent(np.concatenate(parts))


def _jittered(network: Graph) -> Graph:
    rng = np.random.default_rng(0)

    def jitter(projection: Projection) -> Projection:
        weight = projection.synapses.weight
        step = np.abs(weight).max(initial=0) / 2**15
        noise = (rng.random(weight.shape, np.float32) - 0.5) * step * (weight != 0)
        return projection.with_weight(weight + noise)

    nodes = (
        replace(n, inputs=tuple(map(jitter, n.inputs))) if isinstance(n, Population) else n
        for n in network.nodes
    )
    return replace(network, nodes=tuple(nodes))


def _check_source(program: Program, data: Data, metric: Metric | None, source: Any) -> SourceCheck:
    from neurodeploy.frontend.torch.capture import module_runner

    run, few = module_runner(source, program.input_shape), data.few(SOURCE_SAMPLES, FEW_VALUES)
    parts, values = [], []
    for x, y in few.batches():
        ours, theirs = program.run_batch(x, "float").output, run(x)
        ours = ours[:, -theirs.shape[1] :]
        if ours.size != theirs.size:
            raise NeurodeployError(
                f"The module returns {theirs.shape[1:]} for a sample, and the program "
                f"{ours.shape[1:]}. Give the module that was compiled."
            )
        pair = theirs.reshape(ours.shape), ours
        parts.append(disagreement(program, metric, *pair))
        if metric and y is not None:
            values.append([metric.per_sample(each, y, program.graph.answers_last) for each in pair])
    module, network = metric.score(np.hstack(values)).tolist() if metric else (None, None)
    return SourceCheck(len(few), module, network, percent(np.concatenate(parts)))
