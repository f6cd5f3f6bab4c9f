"""The changes that `finetune` makes to a model for any target. Each is noted for the user."""

import re
from dataclasses import replace

from neurodeploy.ir import Graph, Population

COPY, UNPOOLED = ".membrane", ".unpooled"  # what the names of new populations end in


def is_change(note: str) -> bool:
    """Returns whether a note is about a change that a target or this module has made."""
    return bool(re.match(r"(The maximum |The membrane of )?'.*' (is )?now ", note))


def clip_weights(network: Graph, sizes: dict[str, float], notes: list[str]) -> Graph:
    """Limits the weights into each named population to its size."""

    def clipped(node: Population) -> Population:
        if not (size := sizes.get(node.name)):
            return node
        notes.append(f"'{node.name}' now has its largest weights clipped, to {size:.3g}.")
        inputs = (each.with_weight(each.synapses.weight.clip(-size, size)) for each in node.inputs)
        return replace(node, inputs=tuple(inputs))

    return network.map_populations(clipped)
