"""CUBA networks in Lava-DL's HDF5 format, as SLAYER exports them. Their integers are kept."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from neurodeploy.data.settings import Settings
from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, reading
from neurodeploy.frontend import shaping
from neurodeploy.frontend.builder import Builder, Signal, total
from neurodeploy.frontend.hdf5 import Fields, as_text, read_tree
from neurodeploy.frontend.sources import Source
from neurodeploy.ir import Array, Conv, Dense, Graph, Input, Shape, Sparse, Synapses, spread
from neurodeploy.targets.loihi.stock import STOCK_LIF
from neurodeploy.targets.loihi.widths import DECAY_ONE, LOIHI, NEVER, STATE_UNIT

MAX_BIAS = LOIHI.drive_max >> LOIHI.drive_shift
_WEIGHTED = ("conv", "pool", "dense", "dense_rec")
_HOW_TO_READ = (
    "For the value that SLAYER's Affine gives, compile with --lost dynamics=false "
    "(lost={'dynamics': False}), or with its current_decay and voltage_decay; add its scale, if "
    "that is not 64."
)


@dataclass(frozen=True)
class _Readout:
    """SLAYER writes no neuron for an Affine block. By default it gets netx's, a running sum."""

    current_decay: float = 0.0
    voltage_decay: float = 1.0
    scale: float = 1.0

    @classmethod
    def of(cls, lost: Mapping[str, Any]) -> "_Readout":
        given = Fields("lost", "--lost", dict(lost))
        values = {key: float(given.array(key).flat[0]) for key in lost}
        dynamics, scale = values.pop("dynamics", 1), values.pop("scale", 64)  # SLAYER's default
        wanted = {"current_decay", "voltage_decay"} if dynamics else set()
        if values.keys() != wanted or scale <= 0:
            raise NeurodeployError(f"--lost gives {', '.join(lost)}. {_HOW_TO_READ}")
        return cls(values.get("current_decay", 1), values.get("voltage_decay", 1), scale)

    @property
    def neuron(self) -> dict[str, Any]:
        decays = {"iDecay": self.current_decay, "vDecay": self.voltage_decay}
        whole = {key: int(DECAY_ONE * each) for key, each in decays.items()}
        return {"type": "CUBA", "vThMant": NEVER // STATE_UNIT, **whole}


def read_source(
    path: PathLike, input_shape: Shape | None = None, lost: Mapping[str, Any] | None = None
) -> Source:
    notes: list[str] = []
    network = import_netx(path, input_shape, notes, _Readout.of(lost) if lost else None)
    return Source(network, Settings(), notes, is_integer=True)


def import_netx(
    path: PathLike, input_shape: Shape | None, notes: list[str], readout: _Readout | None = None
) -> Graph:
    """Reads a netx file as a float graph, in which 1 is one unit of weight."""
    with reading(path, "a netx file") as file:
        tree = read_tree(file, "layer")
        layers = [
            Fields(f"layer{index}", _text(tree[str(index)]["type"]), tree[str(index)])
            for index in range(len(tree))
        ]
        builder = Builder(input_shape or _input_shape(layers[0]))
        signal = builder.input
        bare = [each for each in layers if each.kind in _WEIGHTED and "neuron" not in each.fields]
        if readout and [each.name for each in bare] != [layers[-1].name]:
            raise NeurodeployError("Drop --lost: it is for a last layer without a neuron.")
        for layer in bare:
            layer.fields["neuron"] = (readout or _Readout()).neuron
            if not readout:
                notes.append(
                    f"'{layer.name}' has no neuron, so it gives the running sum of its input, in "
                    f"units of weight, as netx makes it. {_HOW_TO_READ}"
                )
        for layer in layers:
            try:
                signal = _layer(builder, layer, signal, notes)
            except shaping.Mismatch as mismatch:
                raise layer.error(
                    f"{mismatch}. Give the input's shape with --input-shape."
                ) from None
        signal = builder.scaled("output", signal, 1 / readout.scale if readout else 1)
        return builder.finish([builder.output("output", signal)])


def _text(value: Any) -> str:
    return str(as_text(np.ravel(value)[0]))


def _input_shape(first: Fields) -> Shape:
    if first.kind == "input":
        return tuple(int(each) for each in first.array("shape"))
    if first.kind.startswith("dense"):
        return (first.array("weight").size // int(prod(first.array("shape"))),)
    raise first.error("comes first, and the file states no input. Give --input-shape.")


def _layer(builder: Builder, layer: Fields, signal: Signal, notes: list[str]) -> Signal:
    name = layer.name
    if layer.kind == "flatten" or (layer.kind == "input" and "neuron" not in layer.fields):
        return signal
    if layer.kind == "input":  # driven through its bias, which may be negative
        builder.nodes["input"] = Input("input", builder.input.shape, scale=1.0)
        weight, bias = layer.array("weight", STATE_UNIT).item(), layer.array("bias", 0).item()
        notes.append(
            f"The input is '{name}''s bias in whole units: SLAYER gave it "
            f"{weight:g} * x + {bias:g}."
        )
        return _neurons(builder, layer, signal, np.zeros(1), through_bias=True)
    if layer.kind in ("conv", "pool"):
        geometry = [
            layer.integers(key, 2, least, least)
            for key, least in (("stride", 1), ("padding", 0), ("dilation", 1))
        ]
        weight, groups = layer.array("weight"), layer.integers("groups", 1, 1, 1)[0]
        weight = weight.reshape(weight.shape[:4])
        if layer.kind == "pool":
            weight, groups = weight.repeat(signal.shape[0], axis=0), signal.shape[0]
        conv: Conv
        conv, shape = shaping.convolution(np.trunc(weight), signal.shape, *geometry, groups)  # type: ignore[call-arg, arg-type]
        if layer.kind == "pool":  # SLAYER pads an odd size at its end
            shape = (shape[0], *layer.integers("shape", 3, 1)[1:])
            conv = replace(conv, window=replace(conv.window, out=shape[1:]))
        spikes = _neurons(
            builder,
            layer,
            builder.layer(name, signal, conv, shape, True, 0 if layer.kind == "pool" else None),
            layer.array("bias", 0),
        )
        return builder.delayed(spikes, spread(layer.array("delay", 0).ravel(), spikes.size))
    size = int(prod(layer.array("shape")))
    if layer.kind == "average":  # of equal groups of neurons
        window, _ = shaping.window((size, signal.size // size), (signal.size // size,), (1,), (0,))
        pooled = builder.layer(name, signal, Conv.sum_pool(window), (size,), operations=0)
        return builder.scaled(name, pooled, size / signal.size)
    if layer.kind not in ("dense", "dense_rec"):
        raise layer.error(
            "cannot be read. Export only conv, pool, flatten, dense and average layers."
        )
    feeds = [(signal, np.trunc(layer.array("weight")).reshape(size, -1))]
    if layer.kind == "dense_rec":
        feeds.append(
            (
                builder.delayed(Signal.of(name, (size,)), 1),
                np.trunc(layer.array("weight_rec")).reshape(size, -1),
            )
        )
    delays = np.trunc(layer.array("delay", 0))
    delays = delays.reshape(-1, 1) if delays.size == size else delays  # as netx reads it
    parts = []
    for source, weight in feeds:
        shaping.dense(weight, (source.size,))
        taps: dict[int, Synapses] = {
            int(delay): Sparse.of(Dense(weight * (delays == delay)).matrix())
            for delay in np.unique(delays)
        }
        if len(taps) > 1:
            parts.append(builder.taps(name, source, taps, (size,)))
        else:
            late = builder.delayed(source, int(delays.flat[0]))
            parts.append(builder.layer(name, late, Dense(weight), (size,), True))
    return _neurons(builder, layer, total(parts), layer.array("bias", 0))


def _neurons(
    builder: Builder, layer: Fields, signal: Signal, bias: Array, through_bias: bool = False
) -> Signal:
    neuron = Fields(layer.name, layer.kind, layer.fields["neuron"])
    if (kind := _text(neuron.fields.get("type"))) not in ("CUBA", "LOIHI"):
        raise layer.error(f"has {kind} neurons; only CUBA networks can be read.")
    if neuron.array("gradedSpike", 0).any() or neuron.array("refDelay", 1).max() > 1:
        raise layer.error(
            "has graded spikes or a refractory period, which Lava's LIF does not have."
        )
    if neuron.array("wgtExp", 0).any() or neuron.array("weight_exp", 0).any():
        raise layer.error("has a weight exponent, which netx ignores. Fold it into the weights.")
    if np.abs(bias).max() > MAX_BIAS:
        raise layer.error(f"has a bias beyond Loihi's 13 bits, which hold {MAX_BIAS}.")

    def each(values: Array) -> Array:  # an image's are stored as Lava holds them
        return np.trunc(values.T.ravel()).repeat(signal.size // values.size)

    alpha, beta = (1 - each(neuron.array(key)) / DECAY_ONE for key in ("iDecay", "vDecay"))
    if min(alpha.min(), beta.min()) < 0 or max(alpha.max(), beta.max()) > 1:
        raise NeurodeployError(f"Layer '{layer.name}' has a decay outside 0 to {DECAY_ONE}.")
    threshold = each(neuron.array("vThMant"))
    fires = threshold.min() < NEVER // STATE_UNIT
    parameters: dict[str, Any] = {"kind": STOCK_LIF, "threshold": threshold} if fires else {}
    builder.population(
        layer.name,
        signal,
        alpha=alpha * (not through_bias),
        beta=beta,
        drive=each(bias),
        **parameters,
    )
    return Signal.of(layer.name, signal.shape) if fires else builder.state(layer.name, signal.shape)
