"""Arithmetic on the neurons that a mask selects, as in `v[fired] -= threshold`.

How many they are depends on the input, so a selection cannot be traced itself. A whole tensor
stands in for it, and goes through the same arithmetic. Writing it back is then a `where`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from neurodeploy.frontend.torch.trace.provenance import Ledger

ARITHMETIC = {"add", "sub", "mul", "div", "truediv", "radd", "rsub", "rmul", "neg"}
ARITHMETIC |= {"iadd", "isub", "imul", "idiv", "itruediv"}  # in place


class Selections:
    """Follows selections by a mask. `traced(function, *args)` calls as if the model had."""

    def __init__(self, ledger: Ledger, traced: Callable[..., Any]) -> None:
        self.ledger, self.traced = ledger, traced
        self._wholes = WeakIdKeyDictionary()  # for each selection, its mask and its stand-in

    def follow(self, name: str, func: Any, args: Any, named: Any, result: Any) -> None:
        """Notes a selection that a call has made, or has computed from others."""
        if name == "__getitem__" and self._is_mask(args[1], args[0]):
            self._wholes[result] = args[1], self.traced(Tensor.clone, args[0])
            return
        masks = [self._wholes[each][0] for each in args if self._is_selection(each)]
        if not masks:
            return
        wholes = [self._whole(each, masks[0]) for each in args]
        if name.strip("_") in ARITHMETIC and all(each is not None for each in wholes):
            self._wholes[result] = masks[0], self.traced(func, *wholes, **named)
        elif result is args[0]:  # changed in place, in a way that its stand-in was not
            self._wholes.pop(result, None)

    def write_back(self, target: Tensor, mask: Any, values: Any) -> bool:
        """Does `target[mask] = values` if the values are that selection's, and returns whether."""
        if not (self._is_selection(values) and self._is_mask(mask, target)):
            return False
        if (whole := self._whole(values, mask)) is None:
            return False
        self.traced(Tensor.copy_, target, self.traced(torch.where, mask, whole, target))
        return True

    def _is_mask(self, mask: Any, tensor: Tensor) -> bool:
        is_bool = isinstance(mask, Tensor) and mask.dtype is torch.bool
        return is_bool and mask.shape == tensor.shape and self.ledger.depends(mask)

    def _is_selection(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value in self._wholes

    def _whole(self, value: Any, mask: Tensor) -> Any:
        """Returns what stands for an operand at every neuron, if it is a number or that mask's
        choice."""
        if self._is_selection(value):
            own, whole = self._wholes[value]
            is_same = self.ledger.whole(own) is self.ledger.whole(mask) and torch.equal(own, mask)
            return whole if is_same else None
        is_number = not isinstance(value, Tensor) or value.numel() == 1
        return value if is_number and not self.ledger.depends(value) else None
