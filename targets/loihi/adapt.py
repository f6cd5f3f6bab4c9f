"""Changing a model so that Loihi's stock processes can hold it. This costs accuracy, so only
`finetune` does it, and it says what it changed."""

from dataclasses import replace

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Max,
    Node,
    OneToOne,
    Population,
    State,
    compact,
    compose,
    spread,
)
from neurodeploy.neurons.lif import COMPARATOR, Integrator
from neurodeploy.passes.changes import COPY, UNPOOLED
from neurodeploy.support.wording import listed
from neurodeploy.targets.loihi.stock import STOCK_LIF, is_stock_kind

LONGEST_MEMORY = 64  # steps; time constants beyond it count as alike


def replace_resets(network: Graph, names: list[str], notes: list[str]) -> Graph:
    """Gives the named populations Loihi's own rule, an immediate reset to zero.

    A membrane that is cleared as it fires reads zero just where it was largest. So one that is
    read moves to a copy that never fires, whose weights are then trained apart.
    """
    for node in [each for each in network.populations if each.name in names]:
        plain = node.having(beta=node.beta.clip(0, 1))  # Other kinds take any gain.
        name, never = node.name, replace(plain, kind=Integrator())
        nodes = [replace(plain, kind=STOCK_LIF).having(v_reset=np.zeros(1, np.float32))]
        does = "resets to zero at once"
        if network.is_read(name, "v") and network.is_heard(name):
            # Projections are told apart by identity.
            nodes += [replace(never, name=name + COPY, inputs=tuple(map(replace, node.inputs)))]
            notes.append(f"The membrane of '{name}' is now read from a copy that never fires.")
        elif network.is_read(name, "v"):
            nodes, does = [never], "never fires"
        notes.append(f"'{name}' now {does}, where your model's {node.kind.peculiarity}.")
        changed = list[Node]()
        for each in network.nodes:
            if isinstance(each, State) and (each.source, each.variable) == (name, "v"):
                each = replace(each, source=nodes[-1].name)
            changed += nodes if each is node else [each]
        network = replace(network, nodes=tuple(changed))
    return network


def reset_to_zero(network: Graph, notes: list[str]) -> Graph:
    """Does the same for every population that has another rule, unless it has no effect."""
    names = [
        node.name
        for node in network.populations
        if not is_stock_kind(node) and (node.kind != COMPARATOR or network.is_heard(node.name))
    ]
    return replace_resets(network, names, notes)


def share_parameters(network: Graph, groups: int, notes: list[str]) -> Graph:
    """Gives each population one threshold that is not negative, and one pair of decays. A hidden
    layer between dense ones gets up to so many `groups` of them, which the export keeps apart."""

    def shared(node: Population) -> Population:
        own = _like_decays(node, groups if _can_split(network, node) else 1)
        for name in "alpha", "beta":
            values = spread(getattr(node, name), node.size)
            means = (np.bincount(own, values) / np.bincount(own)).astype(np.float32)
            if len(np.unique(values)) > len(np.unique(means)):
                node = node.having(**{name: compact(means[own], node.shape)})
                each = listed([f"{mean:.4g}" for mean in np.sort(means)])
                has = (
                    f"{len(means)} groups, by {name}" if len(means) > 1 else f"one {name}, the mean"
                )
                notes.append(f"'{node.name}' now has {has}: {each}.")
        if node.threshold is None or (not np.ptp(node.threshold) and node.threshold[0] >= 0):
            return node
        level = np.abs(node.threshold).mean(keepdims=True)
        notes.append(f"'{node.name}' now has one threshold: {level[0]:.4g}.")
        convolved = any(isinstance(each.synapses, Conv) for each in node.inputs)
        read = network.states(node.name)
        if read or node.threshold.min() <= 0 or (convolved and len(node.threshold) > node.shape[0]):
            return node.having(threshold=level)
        gain = spread(level / node.threshold, node.size)  # which changes no spike
        inputs = [
            replace(each, synapses=compose.compose(OneToOne(gain), each.synapses) or each.synapses)
            for each in node.inputs
        ]
        bias, drive = (
            compact(spread(each, node.size) * gain, node.shape) for each in (node.bias, node.drive)
        )
        return replace(node, inputs=tuple(inputs), bias=bias).having(threshold=level, drive=drive)

    return network.map_populations(shared)


def _can_split(network: Graph, node: Population) -> bool:
    around = [p for n, p in network.projections() if node.name in (n.name, p.source)]
    read = all(isinstance(each, Population) for each in network.readers(node.name))
    is_shown = any(output.source == node.name for output in network.outputs)
    return read and not is_shown and all(isinstance(each.synapses, Dense) for each in around)


def _like_decays(node: Population, count: int) -> Array:
    """Returns each neuron's group, by k-means on the logarithms of its time constants."""
    from scipy.cluster.vq import kmeans, vq

    decays = np.stack([spread(each, node.size) for each in (node.alpha, node.beta)], axis=1)
    times = np.log((1 - decays.astype(float)).clip(0) + 1 / LONGEST_MEMORY)
    distinct = np.unique(times, axis=0)
    distinct = distinct[distinct.sum(axis=1).argsort()]
    firsts = distinct[np.unique((np.arange(count) * 2 + 1) * len(distinct) // (2 * count))]
    return np.unique(vq(times, kmeans(times, firsts)[0])[0], return_inverse=True)[1]


def pool_after_neurons(network: Graph, notes: list[str]) -> Graph:
    """Moves a maximum of currents from before the neurons to after them."""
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
    """Returns the new nodes by name. The maximum takes the neurons' name, so readers stay."""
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
        *neurons.parameters.values(),
    ]
    needed = {output.source for output in network.outputs} & {currents.name, state.name, pool.name}
    if (
        needed
        or len(neurons.inputs) > 1
        or link.longest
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


def refitted(node: Population, share: float, alpha: float) -> tuple[Population, list[str]]:
    """Returns the population with a share of its threshold, and its input spread over the next
    steps by a current that decays by `alpha`. Its notes say so.

    Both give back what a reset to zero throws away: the part of the membrane above the threshold.
    """
    assert node.threshold is not None
    notes = []
    if share != 1:
        node = node.having(threshold=node.threshold * np.float32(share))
        notes.append(f"'{node.name}' now has {share:g} times its threshold.")
    if not alpha:
        return node, notes
    notes.append(f"'{node.name}' now smooths its input, with a current whose alpha is {alpha:g}.")
    gain, bias = np.float32(1 - alpha), spread(node.bias, node.size) + spread(node.drive, node.size)
    inputs = tuple(each.with_weight(each.synapses.weight * gain) for each in node.inputs)
    node = node.having(alpha=np.full(1, alpha, np.float32), drive=np.zeros(1, np.float32))
    return replace(node, inputs=inputs, bias=compact(bias * gain, node.shape)), notes
