"""Handlers for a bound on a membrane, and for the rounding that counts a neuron's spikes."""

from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from neurodeploy.frontend.torch.problems import ROUNDS, Foreign
from neurodeploy.frontend.torch.trace.handlers.torch_call import Numbers, TorchCall
from neurodeploy.frontend.torch.trace.values import Bounds, Frame, Value, as_array

UNBOUNDED = 2.0**16  # spikes in a step
ROUNDINGS = {"floor": 0.0, "trunc": 0.0, "round": 0.5}  # Each is floor(x + this), from 0 up.


def clamp(
    call: TorchCall, input: Tensor, min: Any = None, max: Any = None, function: str = "clamp"
) -> Numbers:
    """Handles a bound. Only later steps will show whether it is on a membrane."""
    call.require_constant(min, max)
    call.thresholds.unbounded.clear()
    low, high = (
        (lambda frame, far=far: np.full(1, far)) if each is None else call.picker(each)
        for each, far in ((min, -np.inf), (max, np.inf))
    )

    def compute(frame: Frame) -> Value:
        bounds = Bounds(low(frame), high(frame), function)
        value = call.ledger.add("clamp", frame.values, bounds, frame.shape)
        call.thresholds.unbounded[value] = frame.pick(as_array(input), slice(None))
        return value

    return call.map([input], compute)


def count(call: TorchCall, input: Tensor, *, added: float) -> Numbers:
    """Handles the rounding of a membrane that is bounded at zero, which gives several spikes."""

    def compute(frame: Frame) -> Value:
        bounded, gain, offset = frame.values[0].lineage()[-1]
        seen = call.thresholds.unbounded.get(bounded)
        if seen is None or gain.min() <= 0:
            raise Foreign(ROUNDS)
        low, high = (np.floor(each * gain + offset + added) for each in bounded.detail[:2])
        if low.any():
            raise Foreign(ROUNDS)
        excess = call.ledger.scaled(bounded.args[0], gain, offset + added - 1)
        observed = (seen * gain + offset + added - 1).astype(np.float32)
        spikes = call.thresholds.fire(excess, True, observed, frame.shape, high.clip(0, UNBOUNDED))
        spikes.detail.record["spikes"][-1] = frame.pick(as_array(call.result), slice(None))
        return spikes

    return call.map([input], compute)


ROWS: dict[str, Any] = {
    **{name: partial(count, added=added) for name, added in ROUNDINGS.items()},
    **dict.fromkeys(["clamp", "clip"], clamp),
    "clamp_min": lambda call, input, min: clamp(call, input, min),
    "clamp_max": lambda call, input, max: clamp(call, input, None, max),
    "relu": lambda call, input, inplace=False: clamp(call, input, 0.0, None, "relu"),
}
