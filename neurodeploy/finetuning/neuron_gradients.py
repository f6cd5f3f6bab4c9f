"""The gradient of a kind's step, printed from the same operations as the step itself.

It passes straight through every rounding and overflow. As in snnTorch, a spike's surrogate is the
arctangent, as wide as the threshold.
"""

from collections.abc import Iterator
from functools import cache
from math import pi
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from neurodeploy.ir import Array
from neurodeploy.neurons.arithmetic import GAIN_BITS, Arithmetic
from neurodeploy.neurons.kind import Kind
from neurodeploy.neurons.step import Step
from neurodeploy.sim.jit import PRINTED, function, helper, specialized
from neurodeploy.sim.lanes import like, load, store, where  # noqa: F401
from neurodeploy.sim.neuron_kernels import LANES, trace_bits, variable

# What each operand gets of the result's gradient g. The margin m is that of the comparison.
PARTS = {
    "add": ("{g}", "{g}"),
    "subtract": ("{g}", "zero - {g}"),
    "multiply": ("{g} * {1}", "{g} * {0}"),
    "shift": ("{g} * 0.5**{last}",),
    "leak": ("{g} * {1} * 0.5**{a.decay_bits}",),
    "scale": (f"{{g}} * {{1}} * 0.5**{GAIN_BITS}",),
    "count": ("{g} * _surrogate(_outside({m}, n_threshold, {2}), n_threshold, {a.unit})",),
    "weigh": ("{g}", "{g} * {a.unit}"),
    "charge": ("{g}", "{g} * {a.unit}"),
    "saturate": ("{g}",),
    "where": ("", "where({m} > 0, {g}, zero)", "where({m} > 0, zero, {g})"),
    "least": ("where({m} > 0, zero, {g})", "where({m} > 0, {g}, zero)"),
    "greatest": ("where({m} > 0, {g}, zero)", "where({m} > 0, zero, {g})"),
    "greater": (
        "{g} * _surrogate({m}, n_threshold, {a.unit})",
        "zero - {g} * _surrogate({m}, n_threshold, {a.unit})",
    ),
}

_back = PRINTED  # `_printed` writes it for each kind.


@helper
def _surrogate(margin: Any, threshold: Any, unit: int) -> Any:
    width = where(threshold < 0, threshold * -1, threshold)
    width = where(width < unit, unit, width)
    return width / (width * width + margin * margin * pi**2)


@helper
def _outside(margin: Any, threshold: Any, most: Any) -> Any:
    # From the first spike to the last, the count rises by one for each threshold.
    last = (most - 1) * threshold
    return where(margin > last, margin - last, where(margin > 0, like(margin, 0), margin))


def _through_neurons(
    start: int,
    stop: int,
    parameters: Array,
    traces: Array,
    of_states: Array,
    carried: Array,
    gradient: Array,
) -> None:
    """Turns the `gradient` of the spikes into that of the synaptic input, from `stop` to `start`.

    `of_states` has the gradient of each state that is read, and `carried` that from the next step.
    """
    samples, size = carried.shape[1:]
    for frame in range(stop * samples - 1, start * samples - 1, -1):
        phase, own = 0, frame % samples * size
        for base in range(0, size, LANES):
            places = phase, frame * size + base, own + base, samples * size
            _back(parameters, traces, of_states, carried, gradient, places)
            phase = phase + LANES if phase + LANES < parameters.shape[1] else 0


@cache
def gradient_kernel(kind: Kind, step: Step, arithmetic: Arithmetic, traced: int) -> Any:
    head = "_back(parameters, traces, of_states, carried, gradient, places)"
    return specialized(_through_neurons, function(head, *_printed(kind, step, arithmetic, traced)))


@cache
def gradient_function(kind: Kind, step: Step, arithmetic: Arithmetic, traced: int) -> Any:
    """Returns the same lines for tensors on any device. It is given the length of a vector."""
    names: dict[str, Any] = {
        "pi": pi,
        "where": torch.where,
        "like": lambda model, x: x if isinstance(x, Tensor) else torch.full_like(model, x),
        "load": lambda array, at, count: array.view(-1)[at : at + count].clone(),
        "store": lambda array, at, x: array.view(-1)[at : at + len(x)].copy_(x),
    }
    names |= {x.__name__: FunctionType(x.py_func.__code__, names) for x in (_surrogate, _outside)}
    head = "_back(parameters, traces, of_states, carried, gradient, places, LANES)"
    exec(function(head, *_printed(kind, step, arithmetic, traced)), names)
    return names["_back"]


def _printed(kind: Kind, step: Step, arithmetic: Arithmetic, traced: int) -> Iterator[str]:
    yield "phase, at, own, stride = places"
    yield "of_spikes = load(gradient, at, LANES)"
    yield "zero = n_synaptic = like(of_spikes, 0)"
    for row, name in enumerate(kind.parameters, 1):
        yield f"n_{name} = like(zero, load(parameters, {row} * parameters.shape[1] + phase, LANES))"
    terms = {step.spike: ["of_spikes"]}  # The gradient of each value is the sum of its terms.
    shown = [name for name, bit in trace_bits(kind, step, arithmetic).items() if traced & bit]
    for row, name in enumerate(shown):
        place = f"{row} * traces.shape[1] + at, LANES"
        if name in step.after:
            terms.setdefault(step.after[name], []).append(f"load(of_states, {place})")
        else:
            yield f"m_{name} = like(zero, load(traces, {place}))"
    kept = {
        name: f"own + {row} * stride" for row, name in enumerate(step.after) if name in step.reads
    }
    for name, place in kept.items():
        terms.setdefault(step.after[name], []).append(f"load(carried, {place}, LANES)")
    for result, name, operands in reversed(step.operations):
        if result in terms and result in step.varying:
            yield f"g_{result} = {' + '.join(terms[result])}"
            margin = f"m_{operands[0] if name == 'where' else result}"
            fields = {"g": f"g_{result}", "m": margin, "last": operands[-1], "a": arithmetic}
            for operand, part in zip(operands, PARTS[name], strict=False):
                if part and operand in step.varying:
                    text = part.format(*map(variable, operands), **fields)
                    terms.setdefault(operand, []).append(f"({text})")
    for name, place in kept.items():
        yield f"store(carried, {place}, {' + '.join(terms.get(name, ['zero']))})"
    yield f"store(gradient, at, {' + '.join(terms.get('synaptic', ['zero']))})"
