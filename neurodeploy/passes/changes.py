"""The changes that `finetune` makes to a model for any target. Each is noted for the user."""

import re
from dataclasses import replace

import numpy as np

from neurodeploy.ir import Graph, Population, compact, spread

COPY, UNPOOLED = ".membrane", ".unpooled"  # what the names of new populations end in


def is_change(note: str) -> bool:
    """Returns whether a note is about a change that a target or this module has made."""
    return bool(re.match(r"(The maximum |The membrane of )?'.*' (is )?now ", note))


def refitted(node: Population, share: float, alpha: float, notes: list[str]) -> Population:
    """Returns the population with a share of its threshold, and its input spread over the next
    steps by a current that decays by `alpha`.

    Both give back what a reset to zero throws away: the part of the membrane above the threshold.
    """
    assert node.threshold is not None
    if share != 1:
        node = node.having(threshold=node.threshold * np.float32(share))
        notes.append(f"'{node.name}' now has {share:g} times its threshold.")
    if not alpha:
        return node
    notes.append(f"'{node.name}' now smooths its input, with a current whose alpha is {alpha:g}.")
    gain, bias = np.float32(1 - alpha), spread(node.bias, node.size) + spread(node.drive, node.size)
    inputs = tuple(each.with_weight(each.synapses.weight * gain) for each in node.inputs)
    node = node.having(alpha=np.full(1, alpha, np.float32), drive=np.zeros(1, np.float32))
    return replace(node, inputs=inputs, bias=compact(bias * gain, node.shape))


def clip_weights(network: Graph, sizes: dict[str, float], notes: list[str]) -> Graph:
    """Limits the weights into each named population to its size."""

    def clipped(node: Population) -> Population:
        if not (size := sizes.get(node.name)):
            return node
        notes.append(f"'{node.name}' now has its largest weights clipped, to {size:.3g}.")
        inputs = (each.with_weight(each.synapses.weight.clip(-size, size)) for each in node.inputs)
        return replace(node, inputs=tuple(inputs))

    return network.map_populations(clipped)
