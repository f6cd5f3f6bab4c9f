"""The user's module runs as a private copy on the CPU, even if its forward names a GPU."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import snntorch as snn
import torch
from torch import Tensor, nn
from torch.ao.quantization import FakeQuantizeBase
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from neurodeploy.frontend.torch.libraries import library_of

_instances = threading.RLock()
_MODULE_FIELDS = frozenset(vars(nn.Module())) - {"_buffers"}


def on_cpu(func: Callable[..., Any], args: Any, named: dict[str, Any]) -> Any:
    if func is Tensor.cuda:
        return args[0]
    if func is Tensor.to:
        args = ["cpu" if isinstance(each, str | torch.device) else each for each in args]
    return func(*args, **(named | {"device": "cpu"} if "device" in named else named))


class OnCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return on_cpu(func, args, kwargs or {})


def kept_tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for prefix, module in model.named_modules():
        if isinstance(module, FakeQuantizeBase) or "Observer" in type(module).__name__:
            continue
        fields = {key: each for key, each in vars(module).items() if key not in _MODULE_FIELDS}
        for key, held in (fields.pop("_buffers") | fields).items():
            for index, leaf in enumerate(tree_leaves(held)):
                if isinstance(leaf, Tensor) and not leaf.is_sparse:
                    name = f"{prefix}.{key}".lstrip(".")
                    yield f"{name}[{index}]" if index else name, leaf


@contextmanager
def private_copy(model: nn.Module) -> Iterator[nn.Module]:
    """Yields a copy of the model at rest, in eval mode and on the CPU."""
    # Modules are copied field by field: a __deepcopy__ of their own may rebuild or lose things.
    modules = [
        each for _, each in model.named_modules() if not isinstance(each, torch.jit.ScriptModule)
    ]
    memo: dict[int, Any] = {id(module): object.__new__(type(module)) for module in modules}
    for tensor in tree_leaves([vars(module) for module in modules]):
        # deepcopy refuses what autograd has made, and `cpu` moves only parameters and buffers.
        is_plain = isinstance(tensor, Tensor) and not isinstance(tensor, nn.Parameter)
        if is_plain and not (tensor.is_leaf and tensor.is_cpu):
            memo[id(tensor)] = tensor.detach().to("cpu", copy=True)
    with _instances, torch.random.fork_rng([]):
        for module in modules:
            vars(memo[id(module)]).update(copy.deepcopy(vars(module), memo))
        copied = memo[id(model)]
        copied.cpu().eval()
        for _, module in copied.named_modules():
            with torch.no_grad():
                library_of(module).rest(module)
            if isinstance(module, FakeQuantizeBase) and _has_observed(module):
                module.disable_observer()  # even in eval mode, it would move its grid at each call
        # snnTorch's reset goes through one global list, which holds the original's neurons.
        theirs = snn.SpikingNeuron.instances
        snn.SpikingNeuron.instances = [
            m for _, m in copied.named_modules() if isinstance(m, snn.SpikingNeuron)
        ]
        try:
            yield copied
        finally:
            snn.SpikingNeuron.instances = theirs


def _has_observed(quantizer: Any) -> bool:
    lowest = getattr(quantizer.activation_post_process, "min_val", torch.zeros(0))
    return bool(lowest.numel() and lowest.isfinite().all())
