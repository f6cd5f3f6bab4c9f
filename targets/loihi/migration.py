"""Programs of format versions 1 to 3, which were all for Loihi and did not say so."""

from dataclasses import replace
from typing import Any

from neurodeploy.ir import Graph, Population
from neurodeploy.neurons.lif import Lif
from neurodeploy.targets.loihi import stock


def upgraded(program: Any) -> Any:
    """Returns the program with its arithmetic, and with a kind for each membrane that is in u."""

    def marked(node: Population) -> Population:
        before = program.original.by_name.get(node.name)
        if not (program.target.is_stock and isinstance(before, Population)):
            return node
        # A layer that fine-tuning gave the stock rule has no subtraction, and keeps its own leak.
        subtracts = any(stock.is_subtraction(each, node) for each in node.inputs)
        is_moved = subtracts or (
            not before.kind.resets and not node.beta.any() and node.alpha.any()
        )
        if (
            is_moved
            and node.kind == stock.STOCK_LIF
            and isinstance(before.kind, Lif)
            and not before.alpha.any()
        ):
            return replace(node, kind=stock.HeldInCurrent(before.kind.reset))
        return node

    def named(graph: Graph) -> Graph:
        return graph.map_populations(marked)

    integers = replace(named(program.integers), arithmetic=program.target.arithmetic)
    floats = stock.written(named(program.floats)) if program.is_tuned else program.floats
    return replace(program, integers=integers, floats=floats)
