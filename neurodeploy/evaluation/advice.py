"""Why an output has failed, and what is left to try."""

from collections.abc import Callable

import numpy as np

from neurodeploy.data.batches import Data
from neurodeploy.data.tasks import pieces
from neurodeploy.evaluation.comparison import Probe, jittered
from neurodeploy.evaluation.diagnosis import LayerError, remedy
from neurodeploy.evaluation.energy_counts import is_smaller
from neurodeploy.evaluation.scoring import Plan, Scores
from neurodeploy.ir import Graph, Population
from neurodeploy.sim.session import simulate
from neurodeploy.support.wording import first_few

TWIN_SAMPLES = 1000  # on which the cost of rounding is estimated


def advise(
    plan: Plan,
    probe: Probe,
    scores: Scores,
    data: Data,
    harmed: list[int],
    layers: Callable[[], list[LayerError]],
) -> list[str]:
    """Returns advice for the outputs that have failed. Tracing the `layers` is slow."""
    program, advice = plan.program, []
    if plan.tasks and (judged := plan.tasks[0].output) not in harmed:
        position = program.original.outputs[judged].position
        kept = judged if position is None else position
        advice.append(f"If you deploy only the judged output, compile with --outputs {kept}.")
    if program.is_tuned:  # Its layers are true to the tuned weights, so they show nothing.
        if _is_rounding(plan, probe, scores, data, harmed[0]):
            cause = f"Rounding to {program.weight_bits} bits costs about as much by itself."
            advice.append(f"{cause} {remedy('weight rounding', program)}")
        else:
            advice.append(_of_training(program.original, program.floats))
        return advice + ["If it was trained on labels, validate it with labels."] * (not plan.tasks)
    names = program.original.upstream(*(program.original.outputs[index] for index in harmed))
    suspects = [layer for layer in layers() if layer.name in names and layer.cause]
    if worst := max(suspects, key=lambda layer: layer.error, default=None):
        fed = f" (fed by {', '.join(map(repr, worst.weights))})" if worst.weights else ""
        advice.append(
            f"The worst layer is '{worst.name}'{fed}, {100 * worst.error:.3g}% off, mostly from "
            f"{worst.cause}. {worst.remedy}"
        )
    return advice


def _is_rounding(plan: Plan, probe: Probe, scores: Scores, data: Data, index: int) -> bool:
    """Returns whether the user's model loses half as much from the mere noise of rounding."""
    program, task = plan.program, next((t for t in plan.tasks if t.output == index), None)
    if not task:
        ours = probe.yardsticks[index].gap(scores[index])
        return probe.noise(index, program.weight_bits).difference > ours.difference / 2
    twin = jittered(program.original, program.weight_bits, 0)
    graphs = program.original, twin, program.integers
    found = [
        [task.scores(simulate(each, x)[index], y) for each in graphs]
        for x, y in pieces(data.limited(TWIN_SAMPLES).batches(), program.integers)
    ]
    exact, noisy, fixed = task.metric.score(np.hstack(found))
    return task.metric.gain(noisy, exact) > abs(exact - fixed) / 2


def _of_training(network: Graph, tuned: Graph) -> str:
    def is_replaced(ours: Population) -> bool:
        theirs = tuned.by_name.get(ours.name)
        if not isinstance(theirs, Population):
            return True
        lost_decays = np.ptp(ours.beta) > 0.01 and not np.ptp(theirs.beta)
        return bool(theirs.kind != ours.kind or lost_decays)

    if is_smaller(tuned, network):
        return (
            "Rounding explains little of this: it was lost in making the program fit. Fit the "
            "compiled program again, with a larger budget, with labels, or on more data."
        )
    again = "Fine-tune the compiled program again, with a smaller --learning-rate or on more data"
    if not (replaced := [repr(each.name) for each in network.populations if is_replaced(each)]):
        return f"Rounding explains little of this: it was lost in fine-tuning. {again}."
    return (
        f"Rounding explains little of this: fine-tuning replaced the neurons of "
        f"{first_few(replaced)}, and has not made up for that. {again}, or train your model with "
        "the neurons that the target has."
    )
