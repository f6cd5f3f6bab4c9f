"""A module that names a GPU in its forward runs on the CPU all the same, as its copy does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def on_cpu(func: Callable[..., Any], args: Any, named: dict[str, Any]) -> Any:
    if func is Tensor.cuda:
        return args[0]
    if func is Tensor.to:
        args = ["cpu" if isinstance(each, str | torch.device) else each for each in args]
    return func(*args, **(named | {"device": "cpu"} if "device" in named else named))


class OnCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return on_cpu(func, args, kwargs or {})
