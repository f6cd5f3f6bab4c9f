"""An estimate of how the exported network spreads over cores. Intel's own compiler is closed.

Its rules are read off the utilization tables in lava-dl's notebooks; docs/lava.md gives the error.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np

from neurodeploy.ir import Graph
from neurodeploy.target import load_target
from neurodeploy.targets.loihi.chip import Part
from neurodeploy.targets.loihi.lowering import lower

WORD_BYTES = 8
WEIGHTS_PER_WORD = 4  # of a matrix, however few their bits
NEURON_BYTES = 10  # u, v, a bias and the summed input
SUM_BYTES = 2  # for each further step that delayed synapses look ahead
ASSUMPTIONS = (
    "Each group of neurons in the Lava export has cores of its own: layers, sums, relays, partial "
    "sums, and the sources of biases and of silent steps.",
    "Each input of a core takes an axon, and a word of synapse memory for every four weights.",
    "An image is cut into strips whose width is a power of two, and a core stores the kernels of "
    "its channels once, without their zeros.",
    "A word has 8 bytes, and a neuron takes 10, and 2 for each step of its longest delay. "
    "Routing tables are left out.",
)


@dataclass(frozen=True)
class Cores:
    neurons: int
    memory_bytes: int
    per_chip: int
    chips: int
    axons: int = 16_000  # A profile that leaves these two out has Loihi 2's.
    synapse_words: int = 12_000


@dataclass(frozen=True)
class LayerCores:
    name: str
    cores: int
    neurons_per_core: int
    axons_per_core: int
    words_per_core: int
    bytes_per_core: int
    use: float  # of the limit that binds
    limit: str  # "neurons", "axons", "synapses" or "memory"


@dataclass(frozen=True)
class CoreMap:
    layers: list[LayerCores]
    cores: int
    chips: int


def map_cores(graph: Graph, limits: Cores, weight_bits: int) -> CoreMap:
    """Returns the cores of an integer graph, as it is exported for samples."""
    parts, layers = lower(graph, [], 1).parts, dict[str, LayerCores]()
    order = list(graph.by_name)
    for part in sorted(parts, key=lambda each: order.index(each.layer)):
        if "vth" in part.arguments:
            placed = place(part, [parts[index] for index in part.sources], limits, weight_bits)
            if alike := layers.get(placed.name):
                fullest = max(placed, alike, key=lambda each: each.use)
                placed = replace(fullest, cores=placed.cores + alike.cores)
            layers[placed.name] = placed
    total = sum(layer.cores for layer in layers.values())
    return CoreMap(list(layers.values()), total, ceil(total / limits.per_chip))


def count_cores(parts: list[Part], weight_bits: int) -> None:
    """Gives each group of neurons its `cores` on a Loihi 2, whatever the program's target."""
    limits = vars(load_target("loihi2"))["cores"]
    for part in parts:
        if "vth" in part.arguments:
            connections = [parts[index] for index in part.sources]
            part.cores = place(part, connections, limits, weight_bits).cores


def misfits(graph: Graph, limits: Cores, weight_bits: int, target: str) -> Iterator[str]:
    mapping = map_cores(graph, limits, weight_bits)
    for layer in mapping.layers:
        if layer.use > 1:
            yield (
                f"One neuron of layer '{layer.name}' needs {layer.use:.2g} times the {layer.limit} "
                f"that a core of {target} has."
            )
    if mapping.chips > limits.chips:
        largest = max(mapping.layers, key=lambda layer: layer.cores)
        yield (
            f"The network needs about {mapping.chips:,} chips, and {target} has "
            f"{limits.chips}. Layer '{largest.name}' takes {largest.cores:,} of the "
            f"{mapping.cores:,} cores, limited by {largest.limit}."
        )


def place(neurons: Part, connections: list[Part], limits: Cores, weight_bits: int) -> LayerCores:
    name = f"{neurons.layer} ({neurons.role})" if neurons.role else neurons.layer
    size = prod(neurons.gives)
    kernels = [each.arguments["weight"] for each in connections if each.process == "Conv"]
    matrices = [each.arguments["weights"] for each in connections if each.process != "Conv"]
    longest = max((each.arguments.get("max_delay", 0) for each in connections), default=0)
    channels = len(kernels[0]) if kernels else 1
    words_per_channel = (
        sum(map(np.count_nonzero, kernels)) / channels * weight_bits / WORD_BYTES / 8
    )

    def load(count: int, held: int, cores: int = 0) -> LayerCores:
        """Returns the load of a core with `count` neurons in `held` channels."""
        axons, words = len(kernels), ceil(words_per_channel * held)
        for weights in matrices:
            if isinstance(weights, np.ndarray):
                targets = np.full(weights.shape[1], count)
            else:  # a block of neurons from the middle stands for all
                first = max(size - count, 0) // 2
                block = weights.indices[slice(*weights.indptr[[first, min(first + count, size)]])]
                targets = np.bincount(block)
            axons += int(np.count_nonzero(targets))
            words += int((-(-targets // WEIGHTS_PER_WORD)).sum())
        memory = words * WORD_BYTES + count * (NEURON_BYTES + SUM_BYTES * longest)
        use = {
            "neurons": count / limits.neurons,
            "axons": axons / limits.axons,
            "synapses": words / limits.synapse_words,
            "memory": memory / limits.memory_bytes,
        }
        limit = max(use, key=use.__getitem__)
        return LayerCores(name, cores, count, axons, words, memory, use[limit], limit)

    if kernels and len(neurons.gives) == 3:
        (width, height, _), wide, tall, held = neurons.gives, 1, neurons.gives[1], channels
        while held > 1 and load(held, held).use >= 1:
            held = ceil(held / 2)
        while tall > 1 and load(tall * held, held).use >= 1:
            tall = ceil(tall / 2)
        while wide < width and load(2 * wide * tall * held, held).use < 1:
            wide *= 2
        cores = ceil(width / wide) * ceil(height / tall) * ceil(channels / held)
        return load(min(wide, width) * tall * held, held, cores)

    def flat(count: int, cores: int = 0) -> LayerCores:
        return load(count, ceil(count * channels / size), cores)

    most, too_many = 1, min(limits.neurons, size) + 1
    while most + 1 < too_many:
        middle = (most + too_many) // 2
        most, too_many = (middle, too_many) if flat(middle).use <= 1 else (most, middle)
    cores = ceil(size / most)
    return flat(ceil(size / cores), cores)
