"""Where training starts: the model with what its target lacks replaced, and rounded afresh."""

from dataclasses import replace

import numpy as np

from neurodeploy.compiler import build_program, calibration_samples
from neurodeploy.data.batches import Data
from neurodeploy.finetuning.trainable import Trainable
from neurodeploy.frontend.sources import Source
from neurodeploy.ir import Array, Conv, Dense, Graph, Node, Output, Population, Projection
from neurodeploy.passes import changes
from neurodeploy.passes.dequantize import dequantize, weight_step
from neurodeploy.passes.weight_bits import WeightBits, with_bits
from neurodeploy.program import Program
from neurodeploy.sim.session import Simulator
from neurodeploy.support.progress import track
from neurodeploy.target import Target

FITTING_SAMPLES, FITTING_VALUES = 24, 2**23  # of input, on which changed layers are refitted
LEAK = 0.9  # of the membrane that spikes are taken to meet


def recompiled(
    program: Program,
    data: Data,
    target: Target,
    weight_bits: WeightBits,
    reset_to_zero: bool,
    refit: bool = True,
) -> Program:
    """Returns the program for this target, calibrated on the data. Its `original` is the changed
    model, and its notes say what this and any earlier fine-tuning have changed."""
    notes = [*filter(changes.is_change, program.notes)]
    network = target.adapted(program.floats, reset_to_zero, notes)
    network = _firing_as_before(program, network, data, target, notes) if refit else network
    usual = min(program.weight_bits, target.weight_bits)
    network, bits = with_bits(network, target, weight_bits, usual)
    x = calibration_samples(network, program.settings, data)

    def built(network: Graph) -> Program:
        source = Source(network, program.settings, [*program.source_notes, *notes])
        return build_program(source, target, bits, x)

    start = built(network)
    sizes = _past_exponent(start, target.exponent_limit(reset_to_zero))
    return built(changes.clip_weights(network, sizes, notes)) if sizes else start


def rebuilt(teacher: Program, program: Program, floats: Graph, x: list[Array] | None) -> Program:
    """Returns a program that is in training with other floats, quantized afresh."""
    notes = [*teacher.source_notes, *filter(changes.is_change, program.notes)]
    source = Source(floats, program.settings, notes)
    return build_program(source, program.target, program.weight_bits, x)


def _past_exponent(start: Program, limit: float) -> dict[str, float]:
    """Returns the largest weight within the exponent's limit, for each layer that passes it."""
    sizes = {}
    for node, projection in start.target.written(start.integers).projections():
        if isinstance(node, Population) and projection.exponent > limit:
            step = np.min(weight_step(node, projection, start.integers, start.scales))
            bits = projection.bits or start.weight_bits
            sizes[node.name] = float(step) * 2.0 ** (bits - projection.exponent)
    return sizes


def _firing_as_before(
    program: Program, network: Graph, data: Data, target: Target, notes: list[str]
) -> Graph:
    """Returns the network with each changed layer, in turn, refitted to fire most as it did."""
    before = program.floats
    changed = [
        node
        for node in network.populations
        if node.threshold is not None and node is not before.by_name.get(node.name)
        if not network.states(node.name)
        and node.name.removesuffix(changes.UNPOOLED) in before.by_name
    ]
    if not changed:
        return network
    x = data.few(FITTING_SAMPLES, FITTING_VALUES).groups()[0][0]

    def felt(graph: Graph, name: str) -> Array:
        """Returns a layer's spikes as the next one feels them, summed with a leak."""
        output = Output(name, graph.by_name[name].shape)
        needed = graph.upstream(output) | {graph.input.name}
        graph = Graph(tuple(node for node in graph.nodes if node.name in needed), (output,))
        sums = Simulator.run(graph, x, [name]).signals[0]
        for step in range(1, sums.shape[1]):
            sums[:, step] += LEAK * sums[:, step - 1]
        return sums

    def swapped(node: Population) -> Graph:
        return network.map_populations(lambda each: node if each.name == node.name else each)

    for node in track(changed, "Refitting, layer"):
        name = (
            node.name if node.name in before.by_name else node.name.removesuffix(changes.UNPOOLED)
        )
        wanted = felt(before, name)
        best, own = min(
            target.refits(node),
            key=lambda way: np.square(felt(swapped(way[0]), name) - wanted).sum(),
        )
        network = swapped(best)
        notes += own
    return network


def trainable(start: Program, hidden: tuple[Output, ...], original: Graph) -> Trainable:
    """Returns the start with `hidden` as further outputs, and the original's zeros held."""
    graph = replace(start.integers, outputs=start.integers.outputs + hidden)
    zeros: dict[object, Array] = {}
    for node, projection in original.projections():
        key = _identity(node, projection)
        zeros[key] = zeros.get(key, True) & (projection.synapses.weight == 0)
    floats, remainders, pruned = start.floats, {}, {}
    for node in graph.populations:
        exacts = getattr(floats.by_name[node.name], "inputs", ())
        for projection, exact in zip(node.inputs, exacts, strict=False):
            if isinstance(projection.synapses, Dense | Conv):
                step = weight_step(node, projection, graph, start.scales)
                remainders[projection] = exact.synapses.weight / step - projection.synapses.weight
                held = zeros.get(_identity(node, projection), False)
                if np.any(mask := exact.synapses.weight == 0 if projection.pruned else held):
                    pruned[projection] = np.asarray(mask)
    return Trainable(graph, 2 ** (start.weight_bits - 1) - 1, remainders, pruned)


def trained(program: Program, start: Program, integers: Graph) -> Program:
    """Returns the user's program with the integers that training has made of the start's."""
    return replace(
        program,
        floats=dequantize(start.target.written(integers), start.scales),
        integers=integers,
        scales=start.scales,
        target=start.target,
        weight_bits=start.weight_bits,
        calibrated=start.calibrated,
        notes=start.notes,
    )


def _identity(node: Node, projection: Projection) -> object:
    """Returns what a layer's weights are known by, though their neurons were moved or copied."""
    name = projection.label or node.name.removesuffix(changes.COPY)
    return name, projection.source, projection.delay, projection.synapses.weight.shape
