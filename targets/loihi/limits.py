"""The limits of Loihi and of Lava's stock processes, and holding a model to its target's."""

from collections.abc import Iterator

import numpy as np

from neurodeploy.ir import Graph, Max, Population, State, ranges
from neurodeploy.ir.widths import DECAY_ONE, MAX_EXPONENT, NEVER
from neurodeploy.targets.loihi import stock
from neurodeploy.targets.profiles.profile import Profile

ACCUMULATOR_BITS = 16  # for each step that an input may be delayed, and the present one
PARAMETER_BITS = 16
MESSAGE_BITS = 24  # of a graded spike
MAX_LINE = 64  # steps in one DelaySparse
MAX_GEOMETRY = 63  # of a Conv's kernel, stride, padding and dilation, which Lava holds in int8
NEVER_RESET = 2**31 - 1  # an interval that does not come round again
MAX_STOCK_LEVELS = 8  # a maximum of counts takes three stock processes for each level


def violations(network: Graph, profile: Profile) -> Iterator[str]:
    """Everything in a Network that the target cannot do, each with its remedy."""
    target = profile.name
    bounds = ranges.network_ranges(network)
    for node in network.nodes:
        if not isinstance(node, Max):
            continue
        if isinstance(network.origin(node.name), State):
            if not profile.maximum_of_currents:
                yield (
                    f"Layer '{node.name}' takes the maximum of currents, which {target} cannot do. "
                    "Pool after the neuron, or use --target loihi2; neurodeploy finetune --target "
                    f"{target} --reset-to-zero can then move it."
                )
        elif not profile.programmable_neurons and not has_few_levels(bounds[node.source]):
            yield (
                f"Layer '{node.name}' takes the maximum of values outside 0 to {MAX_STOCK_LEVELS}, "
                f"which {target} cannot do. Pool spikes instead, or use --target loihi2."
            )
    for source, node in network.feedback():
        if source is not node and not profile.long_cycles:
            yield (
                f"Layer '{source.name}' feeds back to '{node.name}'. On {target} each connection "
                "takes a step, so a cycle through several layers cannot close in time. Feed a "
                "layer back to itself only, or use --target cpu."
            )
    for node, projection in network.projections():
        if projection.delay > profile.max_delay:
            yield (
                f"Layer '{node.name}' has an input delayed by {projection.delay} steps; {target} "
                f"allows {profile.max_delay}. Use a longer time step, or --target cpu."
            )
        origin = network.by_name[projection.source]
        if isinstance(origin, State) and not profile.programmable_neurons:
            yield (
                f"Layer '{node.name}' reads the state of '{origin.source}', but the neurons of "
                f"{target} send only spikes. Use --target loihi2."
            )
    for node in unsupported_resets(network, profile):
        yield (
            f"Layer '{node.name}' resets by the rule '{node.reset}', which the stock neuron of "
            f"{target} cannot follow here. Use --target loihi2; neurodeploy finetune --target "
            f"{target} can then replace the rule."
        )


def unsupported_resets(network: Graph, profile: Profile) -> list[Population]:
    return [
        node
        for node in ([] if profile.programmable_neurons else network.populations)
        if not (stock.is_stock_neuron(node, network) or stock.can_hold_in_u(node, network))
    ]


def has_few_levels(bounds: ranges.Range) -> bool:
    return bounds.low == 0 and bounds.high <= MAX_STOCK_LEVELS


def hardware_notes(graph: Graph, profile: Profile) -> Iterator[str]:
    """What a Program needs beyond the nominal stock neuron. A chip's owner must know."""
    if profile.cores is None:
        return
    special = [node.name for node in graph.populations if _is_programmed(node, graph)]
    if special and profile.programmable_neurons:
        yield (
            "These layers need a programmable neuron on the chip, for their reset rule or their "
            f"per-channel thresholds: {', '.join(special)}."
        )
    if not profile.programmable_neurons:
        for node in graph.populations:
            if found := list(_beyond_nominal(node)):
                yield (
                    f"'{node.name}' is outside Loihi's nominal widths, though Lava runs it: "
                    f"{'; '.join(found)}."
                )


def _is_programmed(node: Population, graph: Graph) -> bool:
    return not stock.is_stock_neuron(node, graph) or _varies(node)


def _varies(node: Population) -> bool:
    return any(
        each is not None and np.ptp(each) for each in (node.alpha, node.beta, node.threshold)
    )


def _beyond_nominal(node: Population) -> Iterator[str]:
    if node.alpha.max() == DECAY_ONE:
        yield "du = -1"
    if node.beta.min() == 0:
        yield "dv = 4096"
    if node.threshold is None or node.threshold.max() == NEVER:
        yield "vth = 131072, so that it never fires"
    elif node.threshold.min() < 0:
        yield "a negative vth"
    if _varies(node):
        yield "decays or thresholds that differ between neurons"
    if any(projection.exponent > MAX_EXPONENT for projection in node.inputs):
        yield "a weight exponent above 7"
