"""The maximum of currents as neurons compute it: max(a, b) = a + relu(b - a).

A Loihi core only sums what reaches a neuron. But with graded spikes, one neuron can pass on a, and
another the part of b - a that lies above zero. Rounds of such pairs halve each window until one
value is left. Nothing is rounded, so a program keeps its Max, and this is how a chip gets it.
"""

from dataclasses import dataclass

import numpy as np

from neurodeploy.ir import Array, Graph, Max, Sparse, State
from neurodeploy.ir.counting import fan_out


@dataclass(frozen=True, eq=False)
class Round:
    """Gives kept(x) + relu(excess(x)). Each of the two is a layer of graded neurons."""

    kept: Sparse  # a
    excess: Sparse  # b - a

    def apply(self, x: Array) -> Array:
        return self.kept.apply(x) + np.maximum(self.excess.apply(x), 0)


def in_rounds(graph: Graph, node: Max) -> bool:
    """Returns whether it is a maximum of currents. One of spikes only asks if any has fired."""
    return isinstance(graph.origin(node.name), State)


def rounds(node: Max) -> list[Round]:
    """Returns the rounds that turn the signal of the node's source into the node's own."""
    found: list[Round] = []
    places, size = node.window.places(), int(np.prod(node.window.image))
    while len(places) > 1 or not found:
        if len(places) % 2:  # the odd one out meets itself
            places = np.concatenate([places, places[-1:]])
        found.append(_round(places[::2].ravel(), places[1::2].ravel(), size))
        size = found[-1].kept.size_out
        places = np.arange(size).reshape(-1, node.size)
    return found


def _round(a: Array, b: Array, size_in: int) -> Round:
    rows, differ = np.arange(len(a)), a != b
    signs = np.repeat(np.array([1, -1], np.int8), differ.sum())
    columns = np.concatenate([b[differ], a[differ]])
    return Round(
        Sparse(np.ones(len(a), np.int8), rows, a, size_in, len(a)),
        Sparse(signs, np.tile(rows[differ], 2), columns, size_in, len(a)),
    )


def count(found: list[Round], frames: Array) -> dict[str, int]:
    """Returns the operations that the rounds take, on input (frames, size)."""
    additions = updates = 0
    for each in found:
        meets = fan_out(each.kept) + fan_out(each.excess)
        additions += int(np.count_nonzero(frames, axis=0) @ meets.astype(np.int64))
        updates += 2 * each.kept.size_out * len(frames)
        frames = each.apply(frames)
    return {"additions": additions, "neuron_updates": updates}
