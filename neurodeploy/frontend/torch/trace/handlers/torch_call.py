"""What a handler knows of the PyTorch call that it explains, and the tools that all share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from neurodeploy.frontend.torch.problems import PRODUCT, Mixed, Pooled, Unsupported
from neurodeploy.frontend.torch.trace.provenance import Ledger
from neurodeploy.frontend.torch.trace.thresholds import Thresholds
from neurodeploy.frontend.torch.trace.values import Frame, Value, as_array
from neurodeploy.ir import Array

Numbers = Value | Array  # They say which Value's element each element of a tensor is.


@dataclass
class TorchCall:
    """One call of a PyTorch function. It has already run, so its result is known."""

    ledger: Ledger
    thresholds: Thresholds
    result: Tensor

    def is_signal(self, value: Any) -> bool:
        return self.ledger.depends(value)

    def require_constant(self, *values: Any) -> None:
        if any(map(self.is_signal, values)):
            raise Unsupported(PRODUCT)

    def stand_in(self, numbers: Numbers, like: Tensor | None = None) -> Tensor:
        """Returns a tensor that stands for a handler's result, to give to another handler."""
        tensor = torch.zeros_like(self.result if like is None else like)
        self.ledger.mark(tensor, numbers)
        return tensor

    def picker(self, constant: Any) -> Callable[[Frame], Array]:
        """Returns a constant's values in a frame, which must be the same in every sample."""
        values = as_array(constant)
        if not np.isfinite(values).all():
            raise Unsupported("uses NaN or infinity. Check that training converged")
        if (values == values.flat[0]).all():
            return lambda frame: values.flat[:1]
        everywhere = np.broadcast_to(values, self.result.shape).copy()

        def pick(frame: Frame) -> Array:
            picked = frame.pick(everywhere, slice(None))
            if (picked != picked[0]).any():
                raise Mixed
            return picked[0].copy()

        return pick

    def map(self, tensors: list[Tensor], compute: Callable[[Frame], Value], *more: Any) -> Numbers:
        constants = [np.broadcast_to(as_array(each), self.result.shape) for each in more]
        return self.ledger.map(tensors, 1, compute, constants)

    def moved(
        self, input: Tensor, axis: int, to: int, handle: Callable[[Self, Tensor], Numbers]
    ) -> Numbers:
        """Handles the call with one axis of its input and of its result in another place."""
        ops = replace(self, result=self.result.movedim(axis, to))
        result = ops.stand_in(handle(ops, self.view(input, "movedim", axis, to)))
        return self.ledger.held(self.view(result, "movedim", to, axis))

    def view(self, tensor: Tensor, method: str, *args: Any) -> Tensor:
        view = getattr(tensor, method)(*args)
        self.ledger.twins[view] = getattr(self.ledger.twin(tensor), method)(*args)
        return view

    def is_time(self, input: Tensor, axis: int) -> bool:
        """Returns whether the step changes along an axis, and the sample does not."""
        if input.shape[axis] == 1 or self.ledger.whole(input):
            return False
        steps, samples = self.ledger.along(input, axis)
        return bool(np.ptp(steps[samples >= 0]) and not np.ptp(samples[samples >= 0]))

    def time_span(self, input: Tensor, axis: int) -> int | None:
        """Returns None unless the axis is time; then how many last steps it holds, or 0 for all."""
        if input.shape[axis] == 1 or (self.ledger.samples == 1 and self.ledger.whole(input)):
            return None
        steps, samples = self.ledger.along(input, axis)
        if np.ptp(samples[samples >= 0]):
            raise Pooled
        if not np.ptp(steps[samples >= 0]):
            return None
        if (np.diff(steps[steps >= 0]) != 1).any():
            raise Unsupported("uses only some of the steps. Use all, or the last ones, in order")
        return len(steps) if steps[0] > 0 else 0
