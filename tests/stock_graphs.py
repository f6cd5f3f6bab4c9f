"""Seeded random Programs with the wiring of random_graphs and the neurons of loihi2-stock."""

from dataclasses import replace

import numpy as np
from random_graphs import pick, random_synapses, random_window

from neurodeploy.data.settings import Settings
from neurodeploy.ir import Graph, Input, Max, Output, Population, Projection, State, Sum
from neurodeploy.ir.ranges import signal_ranges
from neurodeploy.ir.verify import verify
from neurodeploy.neurons.lif import Integrator, Lif
from neurodeploy.program import Program
from neurodeploy.target import load_target
from neurodeploy.targets.loihi import stock
from neurodeploy.targets.loihi.limits import has_few_levels
from neurodeploy.targets.loihi.widths import STOCK


def as_program(graph, steps=None, target="loihi2-stock"):
    graph = replace(graph, arithmetic=load_target(target).arithmetic)
    verify(graph)
    return Program(graph, graph, graph, {}, load_target(target), 8, Settings(steps=steps))


def one(value):
    return np.array([value], np.int32)


def random_stock_program(seed, layers=5):
    rng = np.random.default_rng(seed)
    nodes = [Input("input", pick(rng, (2, 5, 6), (2, 6, 4), (9,)), limit=15)]
    for index in range(layers):
        name, source, last = f"layer{index}", nodes[-1], index == layers - 1
        kind = Population if last or not index else pick(rng, Population, Population, Sum, Max)
        poolable = has_few_levels(
            signal_ranges(Graph(tuple(nodes), (), arithmetic=STOCK))[source.name]
        )
        if kind is Max and len(source.shape) == 3 and poolable:
            window = random_window(rng, source.shape, pooling=True)
            nodes.append(Max(name, (source.shape[0], *window.out), source.name, window))
            continue
        peak, inputs, shape = 1 if kind is Sum else pick(rng, 9, 127), [], None
        for each in [source] + [pick(rng, *nodes) for _ in range(pick(rng, 0, 1))]:
            synapses, shape = random_synapses(rng, each, shape, peak, 2)
            inputs.append(Projection(each.name, synapses, pick(rng, 0, 0, 0, 1, 2)))
        if kind is Sum:
            nodes.append(Sum(name, shape, tuple(inputs)))
            continue
        alpha = pick(rng, 0, 0, 2000)
        beta = one(pick(rng, 4096, 3686, 2048, 2048 * bool(alpha)))
        kind = Integrator() if last and rng.random() < 0.5 else Lif()
        bias = rng.integers(-peak, peak, pick(rng, 1, shape[0])) * bool(alpha)
        drive = 64 * rng.integers(-1, pick(rng, 2, 2 if alpha else 2 * peak), shape[0])
        parameters = {
            "alpha": one(alpha),
            "beta": beta,
            "drive": drive,
            "threshold": one(64 * peak),
        }
        node = Population(name, shape, tuple(inputs), kind, parameters, bias)
        if node.threshold is not None and rng.random() < 0.4:
            loop = Projection(name, random_synapses(rng, node, shape, 9, 2)[0], pick(rng, 1, 1, 2))
            node = replace(node, inputs=(*inputs, loop))
        nodes.append(node)
    if nodes[-1].threshold is None:
        nodes.append(State("membrane", nodes[-1].shape, nodes[-1].name))
    output = Output(nodes[-1].name, nodes[-1].shape, answer=pick(rng, "each", "last"))
    graph, _ = stock.restate(Graph(tuple(nodes), (output,), arithmetic=STOCK), {})
    return as_program(graph, pick(rng, 4, 7, 16))
