"""Neurons and synapses of a program, in the terms of Lava's processes."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from neurodeploy.ir import Array, Conv, Dense, Population, Shape, Synapses, spread
from neurodeploy.ir.widths import fits_a_byte
from neurodeploy.neurons.kind import Unit
from neurodeploy.targets.loihi.chip import DECAY_MAX, DELAY_MAX, EXPONENTS, Part, holds_weights
from neurodeploy.targets.loihi.limits import MAX_GEOMETRY
from neurodeploy.targets.loihi.widths import DECAY_ONE, LOIHI, NEVER, STATE_MAX, STATE_UNIT

DOUBLED_MAX = 2**30  # of a sum, as Lava adds doubled weights in 32 bits


def lif(layer: str, shape: Shape, role: str, **arguments: Any) -> Part:
    """Returns neurons that, unless told otherwise, have no leak and fire on any input."""
    plain = {"shape": shape, "du": DECAY_MAX, "dv": 0, "vth": 0, "bias_mant": 0, "bias_exp": 0}
    process = "LIFReset" if "reset_interval" in arguments else "LIF"
    return Part(process, layer, shape, shape, plain | arguments, role=role)


def relay(layer: str, shape: Shape, role: str, process: str = "GradedVec") -> Part:
    """Returns neurons that pass their summed input on."""
    return Part(process, layer, shape, shape, {"shape": shape, "vth": 0}, role=role)


def in_lava_order(values: Array, shape: Shape) -> Any:
    """Returns one number, or one for each neuron."""
    if not np.ptp(values):
        return int(values[0])
    return spread(values, int(np.prod(shape))).reshape(shape[::-1]).T


def population(node: Population, shape: Shape, highest_vth: int) -> Part:
    threshold = np.array([NEVER]) if node.threshold is None else node.threshold
    exponent = LOIHI.drive_exponent(node.drive)
    fields = {
        "du": DECAY_ONE - 1 - node.alpha,  # Lava adds 1 to du
        "dv": DECAY_ONE - node.named(Unit.DECAY).get("beta", np.array([DECAY_ONE])),
        "vth": np.minimum(threshold // STATE_UNIT, highest_vth),
        "bias_mant": node.drive >> exponent,
        "bias_exp": exponent,
    }
    return lif(node.name, shape, "", **{k: in_lava_order(v, shape) for k, v in fields.items()})


def step(node: Population, shape: Shape) -> dict[str, Any]:
    """Returns what a CPU model needs to compute a step that the stock neuron lacks."""
    parameters = {name: in_lava_order(values, shape) for name, values in node.parameters.items()}
    return {"arithmetic": LOIHI, "parameters": parameters, **asdict(node.step(LOIHI))}


def matrix(layer: str, weights: Any, exponent: int, peak: float) -> Part:
    """Returns a Dense or, from a sparse matrix, a Sparse. `peak` bounds its sums."""
    is_dense = isinstance(weights, np.ndarray)
    gain, model = _gain(weights if is_dense else weights.data, exponent, peak), None
    if gain is None:
        gain, model = 0, "WideDenseModel" if is_dense else "WideSparseModel"
    arguments = {
        "weights": weights.astype(np.int32 if model else np.int16) * 2**gain,
        "weight_exp": exponent - gain,
    }
    takes, gives = (weights.shape[1],), (weights.shape[0],)
    return Part("Dense" if is_dense else "Sparse", layer, takes, gives, arguments, model=model)


def delayed(part: Part, synapses: Synapses, steps: Array | int, exponent: int) -> Part:
    """Returns a Dense or a Sparse with these delays, which broadcast against the synapses."""
    if not np.any(steps):
        return part
    process, longest = f"Delay{part.process}", int(np.max(steps))
    if isinstance(synapses, Conv):
        delays = (part.arguments["weights"] != 0) * longest
    else:
        delays = weights_of(replace(synapses, weight=np.broadcast_to(steps, synapses.weight.shape)))
    # Lava floors the sum of each delay by itself, where a program floors only their total.
    is_odd = part.model or (exponent < 0 and np.ptp(steps)) or longest > DELAY_MAX
    model = f"Wide{process}Model" if is_odd else None
    arguments = part.arguments | {"delays": delays, "max_delay": longest}
    return replace(part, process=process, arguments=arguments, model=model)


def _gain(values: Array, exponent: int, peak: float) -> int | None:
    """Returns the bits by which to shift the weights, so that Lava keeps all of theirs."""
    if peak >= DOUBLED_MAX:
        return None
    largest = max(-int(values.min(initial=0)), int(values.max(initial=0)))
    for gain in (exponent - wanted for wanted in EXPONENTS):
        if gain >= 0 and largest << gain <= 256 and holds_weights(values.astype(np.int16) << gain):
            return gain
    return 1 if fits_a_byte(values) else None


def weights_of(synapses: Synapses) -> Any:
    if isinstance(synapses, Dense):
        return synapses.weight
    return replace(synapses, weight=synapses.weight.astype(np.int32)).matrix()


def columns(weights: Any, start: int, stop: int) -> Any:
    """Returns a sparse matrix of the same shape that keeps only these columns. No port can be
    sliced."""
    from scipy.sparse import csr_array

    block = weights[:, start:stop]
    if isinstance(block, np.ndarray):  # far quicker than SciPy's search for what is not zero
        rows, width = block.shape
        places = np.tile(np.arange(width, dtype=np.int32), rows)
        block = csr_array((block.flatten(), places, np.arange(rows + 1, dtype=np.int32) * width))
        block.eliminate_zeros()
    return csr_array((block.data, block.indices + start, block.indptr), weights.shape)


def convolution(layer: str, conv: Conv, exponent: int, peak: float) -> Part:
    conv = conv.symmetric()
    window = conv.window
    geometry = window.kernel + window.stride + window.padding + window.dilation
    stock = exponent >= 0 and max(conv.groups, *geometry) <= MAX_GEOMETRY and peak <= STATE_MAX
    kernel = conv.weight.astype(np.int32).transpose(0, 3, 2, 1)[:, ::-1, ::-1]  # Lava flips it
    arguments = {
        "weight": kernel << max(exponent, 0),  # the stock model ignores weight_exp
        "weight_exp": min(exponent, 0),
        "input_shape": window.image[::-1],
        "groups": conv.groups,
        **{key: getattr(window, key)[::-1] for key in ("stride", "padding", "dilation")},
    }
    model = None if stock else "WideConvModel"
    return Part("Conv", layer, window.image[::-1], conv.out_image[::-1], arguments, model=model)
