"""Is the network the user's model? Both run, and are compared layer by layer.

Each layer starts every step from the module's own spikes and state. So a tie with the threshold,
which float rounding may decide either way, cannot grow into a false alarm.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.frontend.torch.problems import RANDOM, Place
from neurodeploy.frontend.torch.trace.runs import Run
from neurodeploy.frontend.torch.trace.values import Value
from neurodeploy.ir import Array, Graph
from neurodeploy.neurons.arithmetic import evaluate
from neurodeploy.sim import reference
from neurodeploy.sim.reference import Interpreter, States

TOLERANCE = 2e-5  # of the largest value in the layer
RUN_AWAY = 1e30  # a slack at which float32 is about to overflow, and so shows nothing
REMEDY = (
    "The model does something there that changes from step to step or with the batch, or that "
    "PyTorch does not see. Make every step and every sample compute the same."
)

Compared = tuple[Array, Array, Array, States]  # where they agree, both membranes, and their states


def check(network: Graph, order: Mapping[str, int], run: Run) -> set[str]:
    """Refuses any difference between the graph and the run. Returns the layers that fired.

    `order` gives each traced population's place among the run's.
    """
    if len(run.populations) != len(order) or len(run.outputs) != len(network.outputs):
        raise _differs(run, run.tracer.leave(), "runs other layers on another input")
    traced = {name: run.populations[index] for name, index in order.items()}

    def follow(
        layer: Interpreter, step: int, synaptic: Array, states: States
    ) -> tuple[Array, States]:
        node, (fired, ours) = layer.node, layer.advance(synaptic, states)
        # A neuron whose input arrives late is traced only from then on.
        if node.name not in traced or run.steps - step > len(traced[node.name].inputs):
            return fired, ours
        record = {
            key: all[step - run.steps] for key, all in traced[node.name].record.items() if all
        }
        spikes, scale = record["spikes"], [synaptic, ours["u"], np.array(1e-6)]
        if spikes.shape != fired.shape:
            raise _differs(run, traced[node.name].place, "changes its size with the input's")
        if "excess" in record and node.threshold is None:
            return fired, ours
        scale += [node.threshold] if "excess" in record and node.threshold is not None else []
        # A neuron that runs away must not loosen the check of the others.
        sizes = [states["v"], *(ours[name] for name in node.kind.further_states)]
        largest = max(float(np.abs(each).max()) for each in scale)
        slack = TOLERANCE * np.maximum(np.abs(sizes).max(axis=0), largest)
        compared = _by_excess if "excess" in record else _by_membrane
        agree, membrane, seen, theirs = compared(layer, synaptic, states, record, slack)
        if agree.all():
            return spikes.astype(np.float32), theirs
        _refuse_turns(run, traced[node.name].inputs)
        at = np.unravel_index(agree.argmin(), agree.shape)
        raise _differs(
            run,
            traced[node.name].place,
            f"differs from the captured network at step {step}, neuron {at[1]}: its membrane is "
            f"{seen[at]:.6g}, not {membrane[at]:.6g}",
        )

    found = outputs_of(network, run.x, follow)
    for index, (ours, returned) in enumerate(zip(found, run.outputs.values(), strict=True)):
        if differences(ours, np.hstack(returned.seen), run.each_step(returned)).any():
            raise _differs(
                run, returned.value.place, f"output {index} differs from the captured network's"
            )
    return {name for name, neurons in traced.items() if np.any(neurons.record["spikes"])}


@np.errstate(over="ignore", invalid="ignore")
def outputs_of(network: Graph, x: Array, follow: reference.Follow | None = None) -> Sequence[Array]:
    """Returns the graph's outputs, each as (samples, steps, size)."""
    x = x.reshape(*x.shape[:2], -1)
    trace = reference.run(network, x, [output.source for output in network.outputs], follow)
    pairs = zip(network.outputs, trace.signals, strict=True)
    return [output.in_model_units(signal).reshape(*x.shape[:2], -1) for output, signal in pairs]


def differences(ours: Array, theirs: Array, each_step: bool) -> Array:
    """Returns, for each step that the module returns, whether the two differ in it."""
    ours = ours[:, -theirs.shape[1] :] if each_step else ours[:, -1:]
    slack = 5 * TOLERANCE * max(float(np.abs(ours).max()), 1e-3)
    if ours.shape != theirs.shape:
        return np.ones(1, bool)
    return ~(np.abs(ours - theirs).max(axis=(0, 2)) <= slack)


def _by_excess(
    layer: Interpreter, synaptic: Array, states: States, record: States, slack: Array
) -> Compared:
    """Compares with traced arithmetic, of which only the excess over the threshold is known."""
    values, spikes = layer.values(synaptic, states), record["spikes"]
    membrane, seen, theirs = _after_spikes(layer, values, record["excess"], spikes)
    has_run_away = ~(slack + TOLERANCE * np.abs(seen) < RUN_AWAY)
    agree = (np.abs(membrane - seen) <= 2 * slack) | has_run_away
    if "wait" in states:  # A waiting neuron's membrane shows again when it wakes.
        (fired, ours), waits = layer.outcome(values), states["wait"] > 0
        agree = np.where(waits, fired == spikes, agree)
        theirs = {k: np.where(waits & agree, ours[k], v) for k, v in theirs.items()}
    return agree, membrane, seen, theirs


def _by_membrane(
    layer: Interpreter, synaptic: Array, states: States, record: States, slack: Array
) -> Compared:
    """Compares with snnTorch's own neurons, whose input may differ from ours by the slack."""
    _, ours = layer.advance(synaptic, states)
    theirs = ours | {name: record[name] for name in ours.keys() & record}
    agree = np.zeros(record["spikes"].shape, bool)
    for sign in 0, 1, -1:
        due, after = layer.advance(synaptic + sign * slack, states)
        is_near = np.abs(after["v"] - theirs["v"]) <= 2 * slack
        agree |= is_near & ((due == record["spikes"]) | (layer.node.threshold is None))
        if agree.all():
            break
    return agree, ours["v"], theirs["v"], theirs


def _after_spikes(
    layer: Interpreter, values: States, excess: Array, spikes: Array
) -> tuple[Array, Array, States]:
    """Returns our membrane, the module's own by its excess, and the states that that one leaves."""
    operations, spike = layer.step.operations, layer.step.source(layer.step.spike)
    assert spike
    membrane, level = str(spike.operands[0]), values.get(str(spike.operands[1]), 0)
    # A delayed reset compares it again, so rounding must not take it across the threshold.
    v = np.maximum(excess + level, values.get("floor", -np.inf))  # which it may apply later
    v = np.where(spikes, np.maximum(v, np.nextafter(level, np.inf)), np.minimum(v, level))
    given = values | {membrane: v, spike.result: spikes}
    after = evaluate(operations[operations.index(spike) + 1 :], layer.math, given)
    return values[membrane], v, layer.outcome(after)[1]


def _refuse_turns(run: Run, inputs: list[Value]) -> None:
    """Names the norms or the gains that take turns in feeding some neurons, if there are any."""
    reached = [each.ancestors(each.step - 1) for each in inputs[-3:]]
    steps = [now - before for before, now in pairwise(reached)]
    gains = [
        {(v.place, v.detail.tobytes()) for v in values if v.operation == "scale"}
        for values in steps
    ]
    if len(gains) == 2 and (new := gains[1] - gains[0]) and gains[0] - gains[1]:
        place = min((place for place, _ in new), key=str)
        raise _differs(run, place, "scales one step only, and each step has other gains or norms")


def _differs(run: Run, place: Place, how: str) -> NeurodeployError:
    random = run.tracer.random
    return NeurodeployError(f"{random}: {RANDOM}" if random else f"{place}: {how}. {REMEDY}")
