"""Is the Network the user's model? Both run, and are compared layer by layer.

Each layer starts every step from the module's own spikes and state. So a tie with the threshold,
which float rounding may decide either way, cannot grow into a false alarm.
"""

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.frontend.torch.neurons import Neurons
from neurodeploy.frontend.torch.running import Run
from neurodeploy.ir import Array, Graph, Population
from neurodeploy.sim import reference

TOLERANCE = 2e-5  # of the largest value in the layer
REMEDY = (
    "The model does something there that changes from step to step or from run to run, or that "
    "PyTorch does not see. Make every step compute the same."
)


def check(network: Graph, run: Run, traced: dict[str, Neurons]) -> set[str]:
    """Refuse any difference. Returns the names of the populations that fired."""

    def follow(
        node: Population, step: int, synaptic: Array, u: Array, v: Array
    ) -> tuple[Array, Array, Array]:
        ours = reference.advance(node, reference.Real(), synaptic, u, v)
        if node.name not in traced:
            return ours
        record = traced[node.name].record
        spikes, theirs = record["spikes"][step], record["v"][step]
        slack = TOLERANCE * max(float(np.abs(each).max()) for each in (synaptic, ours[1], v, 1e-6))
        agree = np.zeros(theirs.shape, bool)
        for nudge in 0, slack, -slack:
            fired, _, membrane = (
                reference.advance(node, reference.Real(), synaptic + nudge, u, v) if nudge else ours
            )
            agree |= (np.abs(membrane - theirs) <= 2 * slack) & (
                (fired == spikes) | (node.threshold is None)
            )
            if agree.all():
                return (
                    spikes.astype(np.float32),
                    record["u"][step] if record["u"] else ours[1],
                    theirs,
                )
        place = np.unravel_index(agree.argmin(), agree.shape)
        raise NeurodeployError(
            f"{traced[node.name].place}: differs from the captured network at step {step}, neuron "
            f"{place[1]}: its membrane is {theirs[place]:.6g}, not {ours[2][place]:.6g}. {REMEDY}"
        )

    x = run.x.reshape(*run.x.shape[:2], -1)
    trace = reference.run(network, x, [output.source for output in network.outputs], follow)
    for index, (output, returned) in enumerate(zip(network.outputs, run.outputs, strict=True)):
        ours = output.in_model_units(trace.signals[index]).reshape(*x.shape[:2], -1)
        ours = ours if returned.each_step else ours[:, -1:]
        slack = 5 * TOLERANCE * max(float(np.abs(ours).max()), 1e-3)
        if ours.shape != returned.seen.shape or not np.abs(ours - returned.seen).max() <= slack:
            raise NeurodeployError(
                f"{returned.value.place}: output {index} differs from the captured network's. "
                f"{REMEDY}"
            )
    return {
        name for name, neurons in traced.items() if any(s.any() for s in neurons.record["spikes"])
    }
