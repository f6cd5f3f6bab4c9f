"""How the host feeds and reads an export. A Lava folder and a netx file say the same."""

from collections.abc import Sequence

import numpy as np

from neurodeploy.data.sampling import Sampling, is_read_once
from neurodeploy.errors import check_count
from neurodeploy.ir import Graph, Output, State
from neurodeploy.program import Program
from neurodeploy.targets.loihi.chip import VTH_MAX
from neurodeploy.targets.loihi.lowering import Netlist


def sample_steps(program: Program, given: int | None) -> int:
    """Returns the steps of a sample, or 0 for a stream."""
    if steps := program.sampling(given).steps:
        check_count(steps, "--sample-steps", (VTH_MAX + 1) // 2)  # a timer has to count them
    return steps


def factor(output: Output, steps: int) -> float | list[float]:
    """Returns the factor from the integers that the host reads to the model's units."""
    count = steps if output.answer == "mean" and steps and is_read_once(output) else 1
    return (np.array(output.factor) / count).tolist()


def notes(graph: Graph, lowered: Netlist, latencies: Sequence[int], factors_in: str) -> list[str]:
    steps, period = lowered.steps, lowered.period
    found = [f"Feed it round(x * {graph.input.scale:g})."] if graph.input.scale else []
    if steps:
        rest = f": {steps} of input, then {period - steps} of zeros" if period > steps else ""
        found.append(f"A sample starts from rest every {period} steps{rest}.")
    else:
        found.append(str(Sampling(0)))
    for index, (output, late) in enumerate(zip(graph.outputs, latencies, strict=False)):
        node, once = graph.by_name[output.source], steps and is_read_once(output)
        what = (
            f"the variable {node.variable} of {node.source!r}"
            if isinstance(node, State)
            else "a port"
        )
        todo = [f"Read it once a sample, after step {late + steps} from its start"] if once else []
        if isinstance(node, State) and node.shift:
            todo.append(f"shift it right by {node.shift}")
        each = factor(output, steps)
        by = f"its factors in {factors_in}" if isinstance(each, list) else f"{each:.9g}"
        todo.append(f"multiply it by {by}")
        if output.answer == "mean" and not once:
            todo.append("divide it by the number of steps so far")
        todo += [f"take {each}" for each in output.host]
        sentence = ", then ".join(todo)
        found.append(
            f"Output {index} is {what}, {late} steps late. {sentence[0].upper()}{sentence[1:]} for "
            "the model's units."
        )
    return found
