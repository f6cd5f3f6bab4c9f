"""Lava-DL's HDF5 format, and beside it a JSON file with what that format cannot say."""

import io
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, as_path, check_ours, writing
from neurodeploy.ir import Array, Conv, Graph, State, compact
from neurodeploy.program import Program
from neurodeploy.targets.lava import export as lava
from neurodeploy.targets.lava import reading
from neurodeploy.targets.lava.session import LavaSession
from neurodeploy.targets.loihi import chip
from neurodeploy.targets.loihi.cores import count_cores
from neurodeploy.targets.loihi.limits import CONV_MESSAGE_BITS, MESSAGE_BITS, NEVER_RESET
from neurodeploy.targets.loihi.lowering import lower
from neurodeploy.targets.loihi.widths import DECAY_ONE, is_stock
from neurodeploy.targets.netx import loaded
from neurodeploy.targets.netx.chain import NetxLayer, to_chain


class NetxSession(LavaSession):
    kind = "netx"

    def _prepare(self, watch: Sequence[str], folder: Path) -> tuple[Path, list[dict[str, Any]]]:
        layers, self.constant_inputs = to_chain(self.graph)
        described = _describe(self.graph, watch, layers, self.constant_inputs, 0)
        _write(folder / "network.net", layers, described)
        return folder / "network.net", [  # reading a variable takes a step more
            each | {"latency": each["latency"] + (each["reads"] != "spikes")}
            for each in described["outputs"]
        ]


def obstacles(graph: Graph) -> list[str]:
    try:
        to_chain(graph)
    except NeurodeployError as error:
        return [str(error)]
    return []


def verdict(program: Program, sample_steps: int | None = None) -> chip.Standing:
    graph, stock = program.integers, is_stock(program.integers)
    lowered = lower(graph, [], reading.sample_steps(program, sample_steps))
    parts = loaded.parts_of(_exported(graph)[0], lowered.period or NEVER_RESET)
    count_cores(parts, program.weight_bits)
    for output in graph.outputs:
        node = graph.by_name[output.source]
        layer = node.source if isinstance(node, State) else node.name
        for part in parts:
            if part.layer == layer and part.process in chip.LIFS:
                part.read += (node.variable if isinstance(node, State) else "spikes",)
    found = chip.walk(parts, lowered.input_range, stock)
    if not found.obstacles or lava.verdict(program, sample_steps=sample_steps).obstacles:
        return found
    return replace(found, obstacles=[replace(o, remedy=chip.AS_LAVA) for o in found.obstacles])


def write_netx(program: Program, path: PathLike, sample_steps: int | None = None) -> list[str]:
    graph, (layers, constants) = program.integers, _exported(program.integers)
    lowered = lower(graph, [], reading.sample_steps(program, sample_steps))  # for Lava's period
    watch = [output.source for output in graph.outputs]
    described = _describe(graph, watch, layers, constants, lowered.period)
    described |= {"steps": lowered.steps, "history": [*map(str, program.history)]}
    for port, output in zip(described["outputs"], graph.outputs, strict=True):
        port["scale"] = reading.factor(output, lowered.steps)
    _write(as_path(path), layers, described)
    arguments = ", ".join(f"{key}={value}" for key, value in described["loader"].items())
    latencies = [each["latency"] for each in described["outputs"]]
    notes = [
        f"Load it with netx.hdf5.Network(path, {arguments}). {path}.json has the details.",
        *reading.notes(graph, lowered, latencies, f"{path}.json"),
    ]
    if ones := described["input"]["constant_ones"]:
        notes.append(
            f"The first layer's bias needs {ones} more inputs after the real ones, always 1."
        )
    for index in described["clear_between_samples"] if lowered.period else ():
        notes.append(
            "netx does not clear recurrent spikes between samples, so add: "
            f"Reset(interval={lowered.period}, offset={index})"
            f".connect_var(net.layers[{index}].synapse_rec.a_buff)"
        )
    return notes + verdict(program, sample_steps).lines()


def _exported(graph: Graph) -> tuple[list[NetxLayer], int]:
    """Returns the layers for a chip, which has no threshold that never fires."""
    layers, constants = to_chain(graph)
    for layer in layers:
        layer.threshold = np.minimum(layer.threshold, chip.VTH_MAX)
    return layers, constants


def _describe(
    graph: Graph, watch: Sequence[str], layers: list[NetxLayer], constants: int, period: int
) -> dict[str, Any]:
    index_of = {layer.name: index for index, layer in enumerate(layers)}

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
            "latency": index + 1,
        }

    convolves = isinstance(layers[0].synapses, Conv)
    return {
        "loader": {
            "input_message_bits": CONV_MESSAGE_BITS if convolves else MESSAGE_BITS,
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


def _write(path: Path, layers: list[NetxLayer], described: dict[str, Any]) -> None:
    first = layers[0].synapses
    shape = first.window.image if isinstance(first, Conv) else (first.size_in,)
    entries, is_image = [{"type": "input", "shape": shape}], False
    for layer in layers:
        if is_image and not isinstance(layer.synapses, Conv):
            entries.append({"type": "flatten", "shape": (layer.synapses.size_in,)})
        entries.append(_fields(layer))
        is_image = isinstance(layer.synapses, Conv)
    with h5py.File(buffer := io.BytesIO(), "w") as file:  # HDF5 crashes on a full disk
        for index, entry in enumerate(entries):
            for key, value in entry.items():
                file[f"layer/{index}/{key}"] = np.bytes_(value) if isinstance(value, str) else value
    check_ours([Path(f"{path}.json")], lambda file: json.loads(file.read_text())["loader"])
    with writing(path) as partial, writing(f"{path}.json") as beside:
        partial.write_bytes(buffer.getvalue())
        beside.write_text(json.dumps(described, indent=2) + "\n")


def _fields(layer: NetxLayer) -> dict[str, Any]:
    synapses = layer.synapses
    shape = synapses.out_image if isinstance(synapses, Conv) else (layer.size,)

    def each(values: Array) -> Any:
        """Returns per-neuron values in Lava's order, which is (width, height, channels)."""
        return int(values[0]) if not np.ptp(values) else values.reshape(shape).T.astype(np.int32)

    fields = {
        "type": "dense" if layer.recurrent is None else "dense_rec",
        "shape": shape,
        "weight": synapses.weight.astype(np.int32) * layer.unit,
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
        fields["weight_rec"] = layer.recurrent.astype(np.int32) * layer.unit
    if isinstance(synapses, Conv):
        geometry = {key: getattr(synapses.window, key) for key in ("stride", "padding", "dilation")}
        fields |= {"type": "conv", "groups": synapses.groups, **geometry}
    return fields
