"""Lava-DL's HDF5 format, and beside it a JSON file with what that format cannot say."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, as_path, writing
from neurodeploy.ir import Array, Conv, Graph, State, compact
from neurodeploy.ir.widths import DECAY_ONE
from neurodeploy.targets.compiled import Compiled
from neurodeploy.targets.lava.session import LavaSession
from neurodeploy.targets.loihi.limits import MESSAGE_BITS, NEVER_RESET
from neurodeploy.targets.netx.chain import Layer, to_chain


class NetxSession(LavaSession):
    kind = "netx"

    def _prepare(self, watch: Sequence[str], folder: Path) -> tuple[Path, list[dict[str, Any]]]:
        described = _write(self.graph, watch, folder / "network.net", None)
        self.constant_inputs = described["input"]["constant_ones"]
        return folder / "network.net", described["outputs"]


def obstacles(graph: Graph) -> list[str]:
    try:
        to_chain(graph)
    except NeurodeployError as error:
        return [str(error)]
    return []


def write_netx(compiled: Compiled, path: PathLike) -> list[str]:
    graph, period = compiled.graph, compiled.settings.steps
    described = _write(graph, [output.source for output in graph.outputs], as_path(path), period)
    arguments = ", ".join(f"{key}={value}" for key, value in described["loader"].items())
    notes = [f"Load it with netx.hdf5.Network(path, {arguments}). {path}.json has the details."]
    if ones := described["input"]["constant_ones"]:
        notes.append(
            f"The first layer's bias needs {ones} more inputs after the real ones, always 1."
        )
    if described["clear_between_samples"]:
        notes.append(
            "netx does not clear recurrent spikes between samples; docs/targets.md shows how."
        )
    return notes


def _write(graph: Graph, watch: Sequence[str], path: Path, period: int | None) -> dict[str, Any]:
    layers, constants = to_chain(graph)
    index_of = {layer.name: index for index, layer in enumerate(layers)}
    scales = {output.source: output.scale for output in graph.outputs}

    def output(name: str) -> dict[str, Any]:
        node = graph.by_name[name]
        reads = node.variable if isinstance(node, State) else "spikes"
        index = index_of[node.source if isinstance(node, State) else name]
        return {
            "layer": index,
            "reads": reads,
            "shift": getattr(node, "shift", 0),
            "size": layers[index].size,
            "first": node.size,  # the rest are helpers
            "latency": index + 1 + isinstance(node, State),
            "scale": scales.get(name),
        }

    described = {
        "loader": {
            "input_message_bits": MESSAGE_BITS,
            "reset_interval": period or NEVER_RESET,
            "reset_offset": 1,
        },
        "input": {
            "shape": graph.input.shape,
            "scale": graph.input.scale,
            "constant_ones": constants,
        },
        "outputs": [output(name) for name in watch],
        "clear_between_samples": [
            i for i, layer in enumerate(layers) if layer.recurrent is not None
        ],
    }
    with writing(path) as partial, writing(f"{path}.json") as beside:
        beside.write_text(json.dumps(described, indent=2) + "\n")
        with h5py.File(partial, "w") as file:
            first = layers[0].synapses
            shape = first.window.image if isinstance(first, Conv) else (first.size_in,)
            entries, is_image = [{"type": "input", "shape": shape}], False
            for layer in layers:
                if is_image and not isinstance(layer.synapses, Conv):
                    entries.append({"type": "flatten", "shape": (layer.synapses.size_in,)})
                entries.append(_fields(layer))
                is_image = isinstance(layer.synapses, Conv)
            for index, entry in enumerate(entries):
                for key, value in entry.items():
                    file[f"layer/{index}/{key}"] = (
                        np.bytes_(value) if isinstance(value, str) else value
                    )
    return described


def _fields(layer: Layer) -> dict[str, Any]:
    synapses = layer.synapses
    shape = synapses.out_image if isinstance(synapses, Conv) else (layer.size,)

    def each(values: Array) -> Any:
        """Per-neuron values reach Lava as they are, so an image's are (width, height, channels)."""
        return int(values[0]) if not np.ptp(values) else values.reshape(shape).T.astype(np.int32)

    fields = {
        "type": "dense" if layer.recurrent is None else "dense_rec",
        "shape": shape,
        "weight": synapses.weight.astype(np.int32),
        "neuron/type": "CUBA",
        "neuron/iDecay": each(DECAY_ONE - layer.alpha),
        "neuron/vDecay": each(DECAY_ONE - layer.beta),
        "neuron/vThMant": each(layer.threshold),
        "neuron/refDelay": 1,
    }
    if layer.own_bias.any():
        by_channel = len(compact(layer.own_bias, shape)) <= shape[0]
        fields["bias"] = (
            layer.own_bias[:: layer.size // shape[0]] if by_channel else each(layer.own_bias)
        )
    if layer.recurrent is not None:
        fields["weight_rec"] = layer.recurrent.astype(np.int32)
    if isinstance(synapses, Conv):
        geometry = {key: getattr(synapses.window, key) for key in ("stride", "padding", "dilation")}
        fields |= {"type": "conv", "groups": synapses.groups, **geometry}
    return fields
