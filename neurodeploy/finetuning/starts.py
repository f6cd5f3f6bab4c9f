"""Where training starts: the model with what its target lacks replaced, and rounded afresh."""

from dataclasses import replace
from itertools import product

import numpy as np

from neurodeploy.compiler import build_program, calibration_samples
from neurodeploy.data.batches import Data
from neurodeploy.frontend.sources import Source
from neurodeploy.ir import Array, Conv, Dense, Graph, Node, Output, Population, Projection
from neurodeploy.ir.widths import STATE_UNIT
from neurodeploy.passes import adapt
from neurodeploy.passes.dequantize import weight_step
from neurodeploy.program import Program
from neurodeploy.sim.gradients import Trainable
from neurodeploy.support.progress import track
from neurodeploy.targets.loihi import limits
from neurodeploy.targets.profiles.profile import Profile

FITTING_SAMPLES, FITTING_VALUES = 24, 2**23  # of input, on which changed layers are refitted
SHARES, ALPHAS = (1, 0.8, 0.65, 0.5, 1.25), (0, 0.25, 0.5, 0.7)  # that `adapt.refitted` is given
LEAK = 0.9  # of the membrane that spikes are taken to meet


def recompiled(
    program: Program, data: Data, profile: Profile, weight_bits: int | None, reset_to_zero: bool
) -> Program:
    """Returns the program for this target, calibrated on the data. Its `network` is the changed
    model, and its notes say what this and any earlier fine-tuning have changed."""
    network = program.tuned or program.network
    changes = [*filter(adapt.is_change, program.notes)]
    if not profile.maximum_of_currents:
        network = adapt.pool_after_neurons(network, changes)
    if reset_to_zero:
        network = adapt.reset_to_zero(network, changes)
        if not profile.programmable_neurons:
            network = adapt.share_parameters(network, changes)
    lacking = [node.name for node in limits.unsupported_resets(network, profile)]
    network = adapt.replace_resets(network, lacking, changes)
    network = _firing_as_before(program, network, data, profile, changes)
    bits = min(program.weight_bits, profile.weight_bits) if weight_bits is None else weight_bits
    x = calibration_samples(network, program.settings, data)

    def built(network: Graph) -> Program:
        source = Source(network, program.settings, [*program.source_notes, *changes])
        return build_program(source, profile, bits, x)

    start = built(network)
    if reset_to_zero and not profile.programmable_neurons and (sizes := _past_the_chip(start)):
        return built(adapt.clip_weights(network, sizes, changes))
    return start


def _past_the_chip(start: Program) -> dict[str, float]:
    """Returns the layers with weights that need a larger exponent than a stock synapse has, and
    for each the largest weight that does not."""
    sizes = {}
    for node, projection in start.graph.projections():
        if isinstance(node, Population) and projection.exponent > 1 and projection.label != "reset":
            step = np.min(weight_step(node, projection, start.graph, start.scales))
            sizes[node.name] = float(step) * 2.0 ** (start.weight_bits - projection.exponent)
    return sizes


def _firing_as_before(
    program: Program, network: Graph, data: Data, profile: Profile, notes: list[str]
) -> Graph:
    """Returns the network with each changed layer, in turn, refitted to fire most as it did."""
    before = program.tuned or program.network
    changed = [
        node
        for node in network.populations
        if node.threshold is not None and node is not before.by_name.get(node.name)
        if not network.states(node.name)
    ]
    if not changed:
        return network
    x = data.few(FITTING_SAMPLES, FITTING_VALUES).groups()[0][0]

    def felt(graph: Graph, name: str) -> Array:
        """Returns a layer's spikes as the next one feels them, summed with a leak."""
        output = Output(name, graph.by_name[name].shape)
        needed = graph.upstream(output) | {graph.input.name}
        graph = Graph(tuple(node for node in graph.nodes if node.name in needed), (output,))
        sums = replace(program, network=graph).trace(x, [name], "float").signals[0]
        for step in range(1, sums.shape[1]):
            sums[:, step] += LEAK * sums[:, step - 1]
        return sums

    def swapped(node: Population) -> Graph:
        nodes = (node if each.name == node.name else each for each in network.nodes)
        return replace(network, nodes=tuple(nodes))

    for node in track(changed, "Refitting, layer"):
        name = node.name if node.name in before.by_name else node.name.removesuffix(adapt.UNPOOLED)
        wanted = felt(before, name)
        # A stock neuron has a current anyway. One in a loop would take long to fall silent.
        is_loop = any(each.source == node.name for each in node.inputs)
        has_spare_current = not (profile.programmable_neurons or node.alpha.any() or is_loop)
        errors = {
            way: np.square(felt(swapped(adapt.refitted(node, *way, [])), name) - wanted).sum()
            for way in product(SHARES, ALPHAS if has_spare_current else [0])
        }
        network = swapped(adapt.refitted(node, *min(errors, key=errors.__getitem__), notes))
    return network


def trainable(start: Program, hidden: tuple[Output, ...], original: Graph) -> Trainable:
    """Returns the start with `hidden` as further outputs, and the original's zeros held."""
    graph = replace(start.graph, outputs=start.graph.outputs + hidden)
    zeros: dict[object, Array] = {}
    for node, projection in original.projections():
        key = _identity(node, projection)
        zeros[key] = zeros.get(key, True) & (projection.synapses.weight == 0)
    floats, remainders, pruned = start.tuned or start.network, {}, {}
    for node in graph.populations:
        exacts = getattr(floats.by_name[node.name], "inputs", ())
        for projection, exact in zip(node.inputs, exacts, strict=False):
            if isinstance(projection.synapses, Dense | Conv):
                step = weight_step(node, projection, graph, start.scales)
                remainders[projection] = exact.synapses.weight / step - projection.synapses.weight
                if np.any(mask := zeros.get(_identity(node, projection), False)):
                    pruned[projection] = np.asarray(mask)
    bias_step = 1 if start.target.programmable_neurons else STATE_UNIT
    return Trainable(graph, 2 ** (start.weight_bits - 1) - 1, bias_step, remainders, pruned)


def _identity(node: Node, projection: Projection) -> object:
    """Returns what a layer's weights are known by, though their neurons were moved or copied."""
    name = projection.label or node.name.removesuffix(adapt.COPY)
    return name, projection.source, projection.delay, projection.synapses.weight.shape
