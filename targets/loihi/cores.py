"""An estimate of how a network spreads over neuron cores. Intel's own compiler is closed."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, log2, prod

from neurodeploy.ir import Conv, Dense, Graph, Max, Node, Population, Projection, Sparse, Sum
from neurodeploy.ir.widths import STATE_BITS
from neurodeploy.targets.loihi.limits import ACCUMULATOR_BITS, PARAMETER_BITS
from neurodeploy.targets.profiles.profile import Cores, Profile

ASSUMPTIONS = (
    "Each layer, sum and maximum has cores of its own, evenly filled.",
    "A neuron stores 24 bits for each of u and v that it keeps, a 16-bit bias, 16 bits for each "
    "decay or threshold that varies, and a 16-bit accumulator for each step of delay plus one.",
    "Dense weights are stored whole, zeros included; listed synapses also store an index.",
    "A core stores a convolution's kernels once for each channel that it holds.",
    "Routing tables and axons are left out.",
)


@dataclass(frozen=True)
class LayerCores:
    name: str
    cores: int
    neurons_per_core: int
    bytes_per_core: int
    use: float  # of the limit that binds
    limit: str  # "neurons" or "memory"


@dataclass(frozen=True)
class Mapping:
    layers: list[LayerCores]
    cores: int
    chips: int


def map_cores(graph: Graph, limits: Cores, weight_bits: int) -> Mapping:
    layers = [
        _place(node, limits, weight_bits)
        for node in graph.nodes
        if isinstance(node, Population | Sum | Max)
    ]
    total = sum(layer.cores for layer in layers)
    return Mapping(layers, total, ceil(total / limits.per_chip))


def violations(graph: Graph, profile: Profile, weight_bits: int) -> Iterator[str]:
    if profile.cores is None:
        return
    mapping = map_cores(graph, profile.cores, weight_bits)
    remedy = "Shrink it, lower --weight-bits, or use --target cpu."
    for layer in mapping.layers:
        if layer.use > 1:
            yield (
                f"One neuron of layer '{layer.name}' needs {layer.bytes_per_core:,} bytes, and a "
                f"core of {profile.name} has {profile.cores.memory_bytes:,}. {remedy}"
            )
    if mapping.chips > profile.cores.chips:
        largest = max(mapping.layers, key=lambda layer: layer.cores)
        yield (
            f"The network needs about {mapping.chips:,} chips, and {profile.name} has "
            f"{profile.cores.chips}. Layer '{largest.name}' takes {largest.cores:,} of the "
            f"{mapping.cores:,} cores, limited by {largest.limit}. {remedy}"
        )


def _place(node: Node, limits: Cores, weight_bits: int) -> LayerCores:
    inputs: tuple[Projection, ...] = getattr(node, "inputs", ())
    own: float = ACCUMULATOR_BITS * (1 + max((each.delay for each in inputs), default=0))
    if isinstance(node, Population):
        varying = sum(p is not None and len(p) > 1 for p in (node.alpha, node.beta, node.threshold))
        own += STATE_BITS * (1 + bool(node.alpha.any())) + PARAMETER_BITS * (1 + varying)
    shared, plane = 0, node.size
    for synapses in (projection.synapses for projection in inputs):
        if isinstance(synapses, Conv):
            shared += synapses.weight[0].size * weight_bits
            plane = min(plane, prod(synapses.window.out))
        elif isinstance(synapses, Sparse):
            most = synapses.totals(synapses.weight != 0).max()
            own += most * (weight_bits + ceil(log2(synapses.size_in + 1)))
        else:
            own += weight_bits * (synapses.size_in if isinstance(synapses, Dense) else 1)

    def memory(neurons: int) -> int:
        aligned = plane % neurons == 0 or neurons % plane == 0 or neurons == node.size
        channels = min(ceil(neurons / plane) + (not aligned), node.size // plane)
        return ceil((neurons * own + channels * shared) / 8)

    most, too_many = 1, min(limits.neurons, node.size) + 1
    while most + 1 < too_many:
        middle = (most + too_many) // 2
        most, too_many = (
            (middle, too_many) if memory(middle) <= limits.memory_bytes else (most, middle)
        )
    cores = ceil(node.size / most)
    while memory(ceil(node.size / cores)) > limits.memory_bytes and cores < node.size:
        cores += 1  # an even split may straddle one more channel
    neurons = ceil(node.size / cores)
    use = {"neurons": neurons / limits.neurons, "memory": memory(neurons) / limits.memory_bytes}
    limit = max(use, key=use.__getitem__)
    return LayerCores(node.name, cores, neurons, memory(neurons), use[limit], limit)
