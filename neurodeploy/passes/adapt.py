"""Changing a Network so that a stricter target can hold it. This costs accuracy, so only
`finetune` does it, and it says what it changed."""

import re
from dataclasses import replace

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import (
    Conv,
    Graph,
    Max,
    Node,
    OneToOne,
    Population,
    Reset,
    State,
    compact,
    compose,
    spread,
)

COPY, UNPOOLED = ".membrane", ".unpooled"  # what the names of new populations end in


def is_change(note: str) -> bool:
    """Returns whether a note is one of those that this module writes."""
    return bool(re.match(r"(The maximum |The membrane of )?'.*' (is )?now ", note))


def replace_resets(network: Graph, names: list[str], notes: list[str]) -> Graph:
    """Gives the named populations Loihi's own rule, an immediate reset to zero.

    A membrane that is cleared as it fires reads zero just where it was largest. So one that is
    read moves to a copy that never fires, whose weights are then trained apart.
    """
    for node in [each for each in network.populations if each.name in names]:
        name, never = node.name, replace(node, threshold=None, reset=Reset.NONE)
        nodes = [replace(node, reset=Reset.ZERO, v_reset=np.zeros(1, np.float32))]
        does = "resets to zero at once"
        if network.is_read(name, "v") and network.is_heard(name):
            # Projections are told apart by identity.
            nodes += [replace(never, name=name + COPY, inputs=tuple(map(replace, node.inputs)))]
            notes.append(f"The membrane of '{name}' is now read from a copy that never fires.")
        elif network.is_read(name, "v"):
            nodes, does = [never], "never fires"
        notes.append(f"'{name}' now {does}, in place of '{node.reset}'.")
        changed = list[Node]()
        for each in network.nodes:
            if isinstance(each, State) and (each.source, each.variable) == (name, "v"):
                each = replace(each, source=nodes[-1].name)
            changed += nodes if each is node else [each]
        network = replace(network, nodes=tuple(changed))
    return network


def reset_to_zero(network: Graph, notes: list[str]) -> Graph:
    """Does the same for every population that has another rule, unless it has no effect."""
    network = _back_from_u(network)
    names = [
        node.name
        for node in network.populations
        if node.threshold is not None
        and (node.reset is not Reset.ZERO or node.v_reset.any())
        and (node.reset is not Reset.NONE or network.is_heard(node.name))
    ]
    return replace_resets(network, names, notes)


def refitted(node: Population, share: float, alpha: float, notes: list[str]) -> Population:
    """Returns the population with a share of its threshold, and its input spread over the next
    steps by a current that decays by `alpha`.

    Both give back what a reset to zero throws away: the part of the membrane above the threshold.
    """
    assert node.threshold is not None
    if share != 1:
        node = replace(node, threshold=node.threshold * np.float32(share))
        notes.append(f"'{node.name}' now has {share:g} times its threshold.")
    if not alpha:
        return node
    notes.append(f"'{node.name}' now smooths its input, with a current whose alpha is {alpha:g}.")
    gain, bias = np.float32(1 - alpha), spread(node.bias, node.size) + spread(node.drive, node.size)
    return replace(
        node,
        inputs=tuple(each.with_weight(each.synapses.weight * gain) for each in node.inputs),
        alpha=np.full(1, alpha, np.float32),
        bias=compact(bias * gain, node.shape),
        drive=np.zeros(1, np.float32),
    )


def clip_weights(network: Graph, sizes: dict[str, float], notes: list[str]) -> Graph:
    """Limits the weights into each named population to its size."""

    def clipped(node: Node) -> Node:
        if not isinstance(node, Population) or not (size := sizes.get(node.name)):
            return node
        notes.append(f"'{node.name}' now has its largest weights clipped, to {size:.3g}.")
        inputs = (each.with_weight(each.synapses.weight.clip(-size, size)) for each in node.inputs)
        return replace(node, inputs=tuple(inputs))

    return replace(network, nodes=tuple(map(clipped, network.nodes)))


def _back_from_u(network: Graph) -> Graph:
    """A current that alone has memory becomes the membrane: loihi/stock.py, in reverse."""
    held = {node.name for node in network.populations if node.alpha.any() and not node.beta.any()}

    def moved(node: Node) -> Node:
        if isinstance(node, State) and node.source in held:
            return replace(node, variable="v")
        if not isinstance(node, Population) or node.name not in held:
            return node
        inputs = tuple(p for p in node.inputs if (p.source, p.label) != (node.name, "reset"))
        rule = Reset.NONE if inputs == node.inputs else Reset.SUBTRACT_DELAYED
        return replace(node, inputs=inputs, alpha=node.beta, beta=node.alpha, reset=rule)

    return replace(network, nodes=tuple(map(moved, network.nodes)))


def share_parameters(network: Graph, notes: list[str]) -> Graph:
    """One pair of decays and one threshold, which is not negative, for each population."""

    def shared(node: Population) -> Population:
        for name in "alpha", "beta":
            if np.ptp(values := getattr(node, name)):
                node = replace(node, **{name: values.mean(keepdims=True)})
                notes.append(f"'{node.name}' now has one {name}, the mean: {values.mean():.4g}.")
        if node.threshold is None or (not np.ptp(node.threshold) and node.threshold[0] >= 0):
            return node
        level = np.abs(node.threshold).mean(keepdims=True)
        notes.append(f"'{node.name}' now has one threshold: {level[0]:.4g}.")
        convolved = any(isinstance(each.synapses, Conv) for each in node.inputs)
        read = network.states(node.name)
        if read or node.threshold.min() <= 0 or (convolved and len(node.threshold) > node.shape[0]):
            return replace(node, threshold=level)
        gain = spread(level / node.threshold, node.size)  # which changes no spike
        inputs = [
            replace(each, synapses=compose.compose(OneToOne(gain), each.synapses) or each.synapses)
            for each in node.inputs
        ]
        bias, drive = (
            compact(spread(each, node.size) * gain, node.shape) for each in (node.bias, node.drive)
        )
        return replace(node, inputs=tuple(inputs), threshold=level, bias=bias, drive=drive)

    nodes = [shared(node) if isinstance(node, Population) else node for node in network.nodes]
    return replace(network, nodes=tuple(nodes))


def pool_after_neurons(network: Graph, notes: list[str]) -> Graph:
    """currents, maximum, neurons becomes currents, neurons, maximum."""
    for pool in [node for node in network.nodes if isinstance(node, Max)]:
        if moved := _moved(network, pool):
            nodes = (moved.get(node.name, node) for node in network.nodes)
            network = replace(network, nodes=tuple(node for node in nodes if node))
            notes.append(f"The maximum '{pool.name}' now comes after its neurons.")
        elif isinstance(network.origin(pool.name), State):
            raise NeurodeployError(
                f"The maximum '{pool.name}' cannot move behind its neurons: they must be all that "
                "reads it, with no other input, parameters shared by channel, and a membrane that "
                "is not read. Drop such a membrane with compile --outputs, or pool after the "
                "neurons in your model."
            )
    return network


def _moved(network: Graph, pool: Max) -> dict[str, Node | None] | None:
    """Replacements by name. The neurons' name passes to the maximum, so their readers stay."""
    state, readers = network.by_name[pool.source], network.readers(pool.name)
    if not isinstance(state, State) or len(readers) != 1:
        return None
    currents, (neurons,) = network.by_name[state.source], readers
    if not (isinstance(currents, Population) and isinstance(neurons, Population)):
        return None
    link, channels = neurons.inputs[0], pool.window.image[0]
    values = [
        compact(link.synapses.weight, (channels,)),
        neurons.bias,
        neurons.drive,
        neurons.alpha,
        neurons.beta,
    ]
    values += [] if neurons.threshold is None else [neurons.threshold, neurons.v_reset]
    needed = {output.source for output in network.outputs} & {currents.name, state.name, pool.name}
    if (
        needed
        or len(neurons.inputs) > 1
        or link.delay
        or not isinstance(link.synapses, OneToOne)
        or any(channels % len(each) for each in values)
        or (values[0] < 0).any()
        or currents.beta.any()
        or currents.alpha.any()
        or len(network.readers(state.name)) + len(network.readers(currents.name)) > 2
        or network.states(neurons.name)
    ):
        return None
    gain = OneToOne(spread(values[0], currents.size))
    inputs = [
        replace(p, synapses=compose.compose(gain, p.synapses) or p.synapses)
        for p in currents.inputs
    ]
    bias = spread(currents.bias, currents.size) * gain.weight + spread(neurons.bias, currents.size)
    name = neurons.name + UNPOOLED
    unpooled = replace(
        neurons,
        name=name,
        shape=currents.shape,
        inputs=tuple(inputs),
        bias=compact(bias, currents.shape),
    )
    return {
        currents.name: unpooled,
        state.name: None,
        pool.name: None,
        neurons.name: Max(neurons.name, neurons.shape, name, pool.window),
    }
