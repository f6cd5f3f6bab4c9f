"""Neurons and weights as the NIR nodes that most readers take, and take rightly."""

import json
from dataclasses import dataclass, replace
from typing import Any

import nir
import numpy as np

from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    OneToOne,
    Population,
    Shape,
    Sparse,
    Synapses,
    Window,
    compact,
    spread,
)
from neurodeploy.neurons.lif import Integrator, Lif, Reset
from neurodeploy.targets.nir import OWN, SNNTORCH_DT_S

MAX_MATRIX = 2**24  # NIR has no sparse matrix, so larger ones go into metadata
MAX_PADDED = 2**22  # weights, where zeros are added only so that more readers take the node
LEAKLESS = 1e12  # tau / dt for the neurons of a leaky layer that do not leak
_SUBTRACTS = Lif(Reset.SUBTRACT), Lif(Reset.SUBTRACT_GUARDED)


@dataclass(frozen=True)
class NirNeurons:
    node: Any
    gain: float  # that the weights before it must add
    bias: Array  # for each neuron, before that gain


@dataclass(frozen=True)
class NirWeights:
    node: Any
    takes: Shape
    gives: Shape
    bias: Array | None = None  # if the node could not take it along


def step_length(populations: list[Population], dt_s: float | None) -> float:
    """Returns the dt that most readers take rightly. Any gives the same model."""
    if not any(node.alpha.any() for node in populations):
        decays = np.unique(np.concatenate([[1.0], *(node.beta.clip(0, 1) for node in populations)]))
        if len(decays) == 1:
            return 1.0  # then r is 1, which is all that the readers take of an IF
        beta = float(decays[0])
        subtract = all(node.kind in _SUBTRACTS for node in populations)
        if subtract and beta > 0 and all((node.beta == beta).all() for node in populations):
            # Only Sinabs' reader subtracts, and it decays by exp(-1 / tau).
            return (beta - 1) / float(np.log(beta))
    return dt_s or SNNTORCH_DT_S


def neurons(node: Population, dt_s: float, reads_u: bool, caveats: list[str]) -> NirNeurons:
    def each(values: Array | float, dtype: Any = float) -> Array:
        return spread(np.ravel(values).astype(dtype), node.size).reshape(node.shape)

    def steps(kept: Array) -> Array:
        return 1 / np.maximum(1 - kept.astype(float), 1 / LEAKLESS)

    if not isinstance(node.kind, Lif | Integrator):
        return _as_lif(node, dt_s, reads_u, caveats)
    bias, drive = (spread(values.astype(float), node.size) for values in (node.bias, node.drive))
    if not (node.alpha.any() or reads_u):
        bias, drive = bias + drive, 0 * drive
    r, fires, fields = steps(node.beta), node.threshold is not None, dict[str, Any]()
    if node.threshold is not None:
        fields["v_threshold"] = each(node.threshold, np.float32)
        fields["v_reset"] = each(node.parameters.get("v_reset", 0), np.float32)
        fields["metadata"] = {"reset": str(node.kind.reset)}
        caveats += _reset_caveats(node)
    if (node.beta == 1).all() and not (node.alpha.any() or drive.any()):
        return NirNeurons((nir.IF if fires else nir.I)(r=each(1 / dt_s), **fields), 1, bias)
    if drive.any():
        caveats.append(f"'{node.name}' starts from 0, where other readers start from its v_leak.")
    if dt_s != SNNTORCH_DT_S:
        caveats.append(f"A step is dt = {dt_s:g}, but snnTorch's reader takes it for 1e-4.")
    fields["v_leak"], tau = each(drive) * each(r), each(r * dt_s)
    if node.alpha.any():
        w_in = steps(node.alpha)
        fields |= {"r": each(r), "w_in": each(w_in), "tau_mem": tau, "tau_syn": each(w_in * dt_s)}
        return NirNeurons((nir.CubaLIF if fires else nir.CubaLI)(**fields), 1, bias)
    # Norse's reader ignores r, so the weights take its place. snnTorch's reader turns what is
    # left into one threshold for the layer. Sinabs', the one that subtracts, adds the input whole.
    moved = fires and len(r) == 1 and not reads_u and node.kind not in _SUBTRACTS
    if fires and len(r) > 1:
        caveats.append(f"'{node.name}' has several decays, so it needs r, which Norse ignores.")
    made = (nir.LIF if fires else nir.LI)(tau=tau, r=each(1 if moved else r), **fields)
    return NirNeurons(made, float(r[0]) if moved else 1, bias)


def _as_lif(node: Population, dt_s: float, reads_u: bool, caveats: list[str]) -> NirNeurons:
    """Returns a kind that NIR lacks as a LIF, with its true equations in the metadata."""
    usual = Integrator() if node.threshold is None else Lif()
    plain = replace(node, kind=usual).having(beta=node.beta.clip(0, 1))
    made = neurons(plain, dt_s, reads_u, caveats)
    own = {
        k: spread(v, node.size) for k, v in node.parameters.items() if k not in ("alpha", "drive")
    }
    described = {"kind": type(node.kind).__name__, "fields": json.dumps(vars(node.kind))}
    made.node.metadata[OWN] = {"neuron": described | {"parameters": own}}
    caveats.append(
        f"'{node.name}' {node.kind.peculiarity}, for which NIR has no node. They run a plain LIF."
    )
    return made


def _reset_caveats(node: Population) -> list[str]:
    assert node.threshold is not None
    if node.kind.reset is Reset.ZERO and node.parameters["v_reset"].any():
        return [f"'{node.name}' has a v_reset, which some readers take for zero."]
    to_zero = node.kind.reset is Reset.ZERO_DELAYED and (node.threshold >= 0).all()
    if (
        node.kind.reset is Reset.ZERO
        or to_zero
        or (node.kind.reset is Reset.NONE and not node.beta.any())
    ):
        return []
    return [
        f"'{node.name}' resets by the rule '{node.kind.reset}'. Sinabs' reader subtracts at once, "
        "and the others reset to zero."
    ]


def comparator(shape: Shape, level: float, dt_s: float) -> Any:
    """Returns a Threshold, as the LIF that keeps nothing."""
    ones = np.ones(shape)
    return nir.LIF(dt_s * ones, ones, 0 * ones, np.full(shape, level, np.float32))


def weights(synapses: Synapses, given: Shape, target: Shape, bias: Array | None) -> NirWeights:
    """Returns the node for synapses from the shape `given` into a layer of the shape `target`."""
    if isinstance(synapses, OneToOne):
        return _diagonal(synapses.weight, given, bias)
    if isinstance(synapses, Conv):
        return _convolution(synapses.symmetric(), target, bias)
    size_in, size_out = synapses.size_in, synapses.size_out
    if isinstance(synapses, Sparse) and size_in * size_out > MAX_MATRIX:
        own = {key: getattr(synapses, key) for key in ("weight", "rows", "columns")}
        listed = nir.Scale(np.ones(given), metadata={OWN: {**own, "shape": np.array(target)}})
        return NirWeights(listed, given, target, bias)
    weight = synapses.weight if isinstance(synapses, Dense) else synapses.matrix().toarray()
    node = nir.Affine(weight, np.zeros(size_out, np.float32) if bias is None else bias)
    node.metadata = {OWN: {"sparse": 1}} if isinstance(synapses, Sparse) else {}
    return NirWeights(node, (size_in,), (size_out,))


def _diagonal(gain: Array, shape: Shape, bias: Array | None) -> NirWeights:
    by_channel = len(shape) == 3 and len(compact(gain, shape)) <= shape[0]
    if not (by_channel or len(shape) == 1) or shape[0] ** 2 > MAX_PADDED:
        return NirWeights(nir.Scale(gain.reshape(shape)), shape, shape, bias)
    matrix = np.diag(gain[:: len(gain) // shape[0]])
    square = Conv(matrix[..., None, None], Window.over(shape, (1, 1))) if by_channel else None
    made = weights(square or Dense(matrix), shape, shape, bias)
    made.node.metadata = {OWN: {"diagonal": 1}}
    return made


def _convolution(conv: Conv, target: Shape, bias: Array | None) -> NirWeights:
    window, channels, groups = conv.window, len(conv.weight), conv.groups
    own_bias = np.zeros(channels, np.float32)
    if bias is not None and len(compact(bias, (channels,))) <= channels:
        own_bias, bias = bias[:: conv.size_out // channels], None
    along_x = window.image[1] == window.kernel[0] == window.out[0] == 1 and len(target) < 3
    pools = groups == channels == window.image[0] and window.dilation == (1, 1) and not along_x
    pools = pools and (conv.weight == 1).all() and not own_bias.any()
    fits = conv.weight.size * groups <= MAX_PADDED
    if pools and not (any(window.padding) and fits):  # the readers ignore a pool's padding
        geometry = map(np.array, (window.kernel, window.stride, window.padding))
        return NirWeights(nir.SumPool2d(*geometry), window.image, conv.out_image, bias)
    weight, metadata = conv.weight, {}
    if groups > 1 and fits:  # the readers, and NIR's own checks, get the channels of groups wrong
        weight = replace(conv, window=replace(window, dilation=(1, 1))).plain().weight
        groups, metadata = 1, {OWN: {"groups": groups}}
    if along_x:
        along = window.stride[1], window.padding[1], window.dilation[1]
        node = nir.Conv1d(window.image[2], weight[:, :, 0], *along, groups, own_bias)
        takes, gives = window.image[::2], conv.out_image[::2]
    else:
        both = window.stride, window.padding, window.dilation
        node = nir.Conv2d(window.image[1:], weight, *both, groups, own_bias)
        takes, gives = window.image, conv.out_image
    node.metadata = metadata
    return NirWeights(node, takes, gives, bias)
