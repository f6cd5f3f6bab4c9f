"""Checks that need no statistics: of another back end, and of the user's own module."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurodeploy.data.batches import Data
from neurodeploy.data.tasks import Task, output_label, pieces
from neurodeploy.errors import NeurodeployError
from neurodeploy.evaluation.comparison import Probe
from neurodeploy.ir import Array, Max, Output, Population, State
from neurodeploy.program import Program
from neurodeploy.sim.session import on_device

SOURCE_PERCENT = 1.0  # beyond twice the noise floor: only float rounding lies between the two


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
    disagreement: float  # of the worst output with the float network's, in percent
    differing: list[str]  # the outputs that are not the module's


def check_backend(program: Program, x: Array, backend: str) -> BackendCheck:
    outputs = [output.source for output in program.integers.outputs]
    layers = [
        n.name
        for n in program.integers.nodes
        if isinstance(n, Max | State) or getattr(n, "threshold", None) is not None
    ]
    # Every layer is compared, because a difference in one need not reach an output.
    watch = [node.name for node in program.integers.nodes if node.name in {*layers, *outputs}]
    theirs = program.trace(x, watch, backend).signals
    with on_device(None):
        ours = program.trace(x, watch).signals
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


def check_source(
    program: Program, few: Data, task: Task | None, source: Any, threads: int | None
) -> SourceCheck:
    """Compares each output that the program kept with the module's tensor that it stands for."""
    from neurodeploy.frontend.torch.capture import module_outputs

    run, network = module_outputs(source, program.input_shape), program.original
    returned = list(zip(*(run(x).values() for x, _ in pieces(few.batches(), network)), strict=True))
    worst, differing, scores = 0.0, [], [None, None]
    whole = Probe(program, few, threads)
    for index, output in enumerate(network.outputs):
        position = index if output.position is None else output.position
        theirs = returned[position] if position < len(returned) else None
        if theirs is None or theirs[0][0, 0].size != whole.outputs[index][0][0, 0].size:
            raise NeurodeployError(
                f"The module returns no tensor like the program's {output_label(network, index)}, "
                f"of shape {output.shape}. Give the module that was compiled."
            )
        theirs = tuple(each.reshape(*each.shape[:2], *output.shape) for each in theirs)
        apart, same = _compare(whole, index, theirs)
        if same and task and task.output == index:
            scores = [_score(task, each, whole) for each in (theirs, whole.outputs[index])]
        elif not same and output.position is not None:
            apart, same = min([(apart, same), *_before_readout(whole, index, theirs)])
        worst = max(apart, worst)
        if not same:
            differing.append(output_label(network, index))
    return SourceCheck(len(few), scores[0], scores[1], worst, differing)


def _compare(probe: Probe, index: int, theirs: tuple[Array, ...]) -> tuple[float, bool]:
    """Returns how far an output is from the module's, and whether float rounding explains that."""
    stick, ours = probe.yardsticks[index], probe.outputs[index]
    if not stick.last and theirs[0].shape != ours[0].shape:
        return np.inf, False
    gap, floor = probe.gap(index, theirs), probe.noise(index, 16)
    return gap.difference, gap.difference <= SOURCE_PERCENT + 2 * floor.difference


def _score(task: Task, batches: tuple[Array, ...], probe: Probe) -> Any:
    values = [task.scores(*pair) for pair in zip(batches, probe.labels, strict=True)]
    return float(task.metric.score(np.concatenate(values)))


def _before_readout(
    probe: Probe, index: int, theirs: tuple[Array, ...]
) -> list[tuple[float, bool]]:
    """Compares the layers themselves, where --readout reads one otherwise than the module does."""
    network = probe.program.original
    output, found = network.outputs[index], []
    layer = network.layer_of(output)
    if output.answer == "last":
        found.append(_compare(probe, index, tuple(each.cumsum(axis=1) for each in theirs)))
    if isinstance(layer, Population) and layer.threshold is not None:
        tap = State(f"{layer.name}/v", layer.shape, layer.name)
        other = Output(tap.name if output.source == layer.name else layer.name, output.shape)
        outputs = (*network.outputs[:index], other, *network.outputs[index + 1 :])
        tapped = replace(network, nodes=(*network.nodes, tap), outputs=outputs)
        read = replace(probe.program, original=tapped)
        found.append(_compare(Probe(read, probe.data, probe.threads), index, theirs))
    return found
