"""Programs for Xylo, and the vendor's simulator fed from an exported file alone."""

from dataclasses import replace

import numpy as np
import pytest
from stock_graphs import as_program

from neurodeploy.ir import Dense, Graph, Input, Output, Population, Projection, State
from neurodeploy.targets.xylo.neuron import XYLO, XyloNeuron


def random_graph(seed):
    """One to three hidden layers, with loops, skips and feedback. A third of them saturate."""
    rng = np.random.default_rng(seed)
    is_wild, count = seed % 3 == 0, rng.integers(1, 4)
    names = ["input", *(f"hidden{k}" for k in range(count)), "out"]
    sizes = rng.integers(1, [17, *[80 if seed % 50 == 0 else 20] * count, 9])
    shifts = rng.integers(3 * is_wild, 8 if is_wild else 3, 3)
    nodes = [Input("input", (int(sizes[0]),), 15)]
    for place, (name, size) in list(enumerate(zip(names, sizes.tolist(), strict=True)))[1:]:
        is_out = name == "out"
        # A layer hears the one before it, and maybe itself and later ones, as the chip times them.
        sources = [place - 1, *(k for k in range(place, count + 1) if rng.random() < 0.5)]
        inputs = []
        for k in sources:
            weight = rng.integers(-128, 128, (size, sizes[k])) * (
                rng.random((size, sizes[k])) < 0.7
            )
            shift = int(shifts[2 if is_out else min(k, 1)])
            inputs.append(Projection(names[k], Dense(weight.astype(np.int8)), 1 + k - place, shift))
        dashes = {"alpha": rng.integers(16, size=size), "beta": rng.integers(16, size=size)}
        parameters = {
            key: 2**15 - (2**15 >> dash // rng.integers(1, 4)) for key, dash in dashes.items()
        }
        most = 32767 if is_wild and seed % 2 else 40
        parameters["drive"] = rng.integers(-most, most + 1, size) * (rng.random() < 0.6)
        parameters["threshold"] = rng.integers(1, 32768 if is_wild else 600, size)
        parameters["most"] = np.array([1 if is_out else 31])
        kind = XyloNeuron(not is_out or seed % 4 > 0, place - 1)
        parameters = {key: each.astype(np.int32) for key, each in parameters.items()}
        nodes.append(Population(name, (size,), tuple(inputs), kind, parameters))
    states = [State(f"{n.name}.{each}", n.shape, n.name, each) for n in nodes[1:] for each in "uv"]
    shown = [node for node in (*nodes[:0:-1], *states) if getattr(node, "threshold", 0) is not None]
    graph = Graph(
        (*nodes, *states), tuple(Output(each.name, each.shape) for each in shown), arithmetic=XYLO
    )
    x = rng.integers(16 if is_wild else 3, size=(2, 70 if seed % 10 == 0 else 12, sizes[0]))
    return graph, x * (rng.random(x.shape) < 0.4)


def random_program(seed):
    graph, x = random_graph(seed)
    target = ["xylo-audio3", "xylo-imu", "xylo-audio2"][seed // 3 % (2 if seed % 50 == 0 else 3)]
    scales = dict.fromkeys(graph.by_name, np.ones(1))
    return replace(as_program(graph, target=target), scales=scales), x


class VendorChip:
    """xylosim behind the methods of Rockpool's board. It shares no code with the back end."""

    def __init__(self, path, returns="Spikes_out"):
        v2 = pytest.importorskip("xylosim.v2")
        spec, self.returns, self.config = dict(np.load(path)), returns, None
        hidden, self.synapses = len(spec["weights_rec"]), []
        for weights in spec["weights_in"], spec["weights_rec"], spec["weights_out"][..., None]:
            self.synapses.append([[] for _ in weights])
            for source, target, current in np.argwhere(weights):
                synapse = v2.XyloSynapse(target, current, weights[source, target, current])
                self.synapses[-1][source].append(synapse)
        unread = [[] for _ in range(hidden - len(self.synapses[2]))]
        self.layer = v2.XyloLayer(
            *self.synapses[:2],
            unread + self.synapses[2],
            *(spec[key].tolist() for key in ("aliases", "threshold", "threshold_out")),
            True,
            *(spec[key].tolist() for key in ("bias_hidden", "bias_out")),
            *(int(spec[f"weight_shift_{each}"]) for each in ("in", "rec", "out")),
            *(spec[key].tolist() for key in ("dash_mem", "dash_mem_out")),
            np.stack([spec["dash_syn"], spec["dash_syn_2"]], axis=1).tolist(),
            spec["dash_syn_out"][:, None].tolist(),
            "",
        )

    def reset_state(self):
        self.layer.reset_all()

    def evolve(self, x, record):
        layer = self.layer
        records = {
            "Spikes_out": np.array(layer.evolve(x.tolist())),
            "Spikes": np.array(layer.rec_recurrent_spikes),
            "Isyn": np.array(layer.rec_i_syn).T,
            "Vmem": np.array(layer.rec_v_mem).T,
            "Isyn_out": np.array(layer.rec_i_syn_out).T,
            "Vmem_out": np.array(layer.rec_v_mem_out).T,
        }
        returned = records[self.returns]
        del records["Spikes_out"]  # Rockpool's recording lacks them.
        return returned, {}, records if record else {}
