"""The limits of Loihi and of Lava's stock processes, and holding a model to its target's."""

from collections.abc import Iterator

from neurodeploy.ir import Graph, Max, Population, State, ranges
from neurodeploy.targets.loihi import stock
from neurodeploy.targets.profiles.profile import Profile

MESSAGE_BITS = 24  # of a graded spike
CONV_MESSAGE_BITS = 16
ADAPTER_STEPS = 2  # the most by which the chip's input adapter is taken to be late
MAX_LINE = 64  # steps in one DelaySparse
MAX_GEOMETRY = 63  # of a Conv's kernel, stride, padding and dilation, which Lava holds in int8
NEVER_RESET = 2**31 - 1  # an interval that does not come round again
MAX_STOCK_LEVELS = 8  # a maximum of counts takes five stock processes for each level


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
