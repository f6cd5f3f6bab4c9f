"""What is particular to a neuron library. Its equations are not: those are traced like any code.

None of the libraries is imported. A row applies to the modules whose classes come from its package.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn


def _nothing(module: Any) -> None:
    return None


@dataclass(frozen=True)
class Library:
    package: str
    rest: Callable[[Any], None] = _nothing  # clears what the last input left in a module
    reveal: Callable[[Any], None] = _nothing  # makes it compute with operations that we can trace
    fault: Callable[[Any], str | None] = _nothing  # why a chip cannot run it, and what would do
    to_torch: Callable[[Any], nn.Module] | None = None  # gives a whole model PyTorch's own methods


def _rest_snntorch(module: Any) -> None:
    for name in "mem", "syn", "syn_exc", "syn_inh", "spk", "reset", "_buffer":
        if isinstance(state := getattr(module, name, None), Tensor):
            setattr(module, name, torch.zeros_like(state))


def _reveal_snntorch(module: Any) -> None:
    def integrate(tau: Tensor, currents: Tensor) -> Tensor:
        beta, states = torch.exp(-1 / tau), [torch.zeros(())]
        for current in currents:
            states.append(beta * states[-1] + current)
        return torch.stack(states[1:])

    if _is(module, "StateLeaky"):  # it convolves over time with the decay
        module._base_state_function = partial(integrate, module.tau)


def _fault_of_snntorch(module: Any) -> str | None:
    if getattr(module, "kernel_truncation_steps", None):
        return "forgets its input after kernel_truncation_steps, which no neuron does. Drop it"
    if _is(module, "LeakyParallel"):
        return (
            "runs PyTorch's fused RNN, with a floor at zero and no reset. Write it as a Linear and "
            "v = (beta * v + x).relu(), or use Leaky"
        )
    if _is(module, "SLSTM", "SConv2dLSTM", "AssociativeLeaky", "DeltaLeaky"):
        return "is a neuron that Loihi's cannot follow. Use Leaky, Synaptic, RLeaky or RSynaptic"
    return None


def _rest_spikingjelly(module: Any) -> None:
    if _is(module, "MemoryModule", "BaseNode"):
        module.reset()


def _reveal_spikingjelly(module: Any) -> None:
    # With a surrogate that it does not know, a neuron runs plain PyTorch, not one fused operator.
    if isinstance(surrogate := getattr(module, "surrogate_function", None), nn.Module):
        surrogate.__class__ = type(type(surrogate).__name__, (type(surrogate),), {})


def _rest_sinabs(module: Any) -> None:
    if _is(module, "StatefulLayer"):
        module.reset_states()


def _spikes(v: Tensor, threshold: Tensor, most: Any) -> Tensor:
    """Returns the spikes of Sinabs and Rockpool: one for each threshold in the membrane."""
    if most is not None and (torch.as_tensor(most) == 1).all():
        return (v >= threshold).to(v.dtype)
    return (v / threshold).clamp(0, None if most is None else float(most)).floor()


def _reveal_sinabs(module: Any) -> None:
    fire = getattr(module, "spike_fn", None)
    if getattr(fire, "__name__", type(fire).__name__) in ("MultiSpike", "MaxSpike"):
        most = getattr(fire, "max_num_spikes_per_bin", None)
        module.spike_fn = SimpleNamespace(
            required_states=("v_mem",), apply=lambda v, threshold, _: _spikes(v, threshold, most)
        )


def _rest_rockpool(module: Any) -> None:
    if hasattr(module, "reset_state"):
        module.reset_state()


def _rockpool_as_torch(module: Any) -> nn.Module:
    return module if module._has_torch_api else module.to_torch()


def _reveal_rockpool(module: Any) -> None:
    fire = getattr(module, "spike_generation_fn", None)
    if getattr(getattr(fire, "__self__", fire), "__name__", "") in (
        "StepPWL",
        "PeriodicExponential",
    ):
        module.spike_generation_fn = lambda v, threshold, _, most: _spikes(v, threshold, most)


def _fault_of_slayer(module: Any) -> str | None:
    if _is(module, "AbstractInput", "AbstractDense", "AbstractConv", "AbstractRecurrent", "Neuron"):
        return (
            "is a SLAYER block, which computes in its own fixed point. Write the network with its "
            "export_hdf5, and compile that .net file"
        )
    return None


LIBRARIES = (
    Library("snntorch", _rest_snntorch, _reveal_snntorch, _fault_of_snntorch),
    Library("spikingjelly", _rest_spikingjelly, _reveal_spikingjelly),
    Library("sinabs", _rest_sinabs, _reveal_sinabs),
    Library("rockpool", _rest_rockpool, _reveal_rockpool, to_torch=_rockpool_as_torch),
    Library("lava", fault=_fault_of_slayer),
    Library("norse"),
    Library("brevitas"),
)
PACKAGES = {"torch", "numpy", *(library.package for library in LIBRARIES)}
_PLAIN = Library("")


def library_of(module: nn.Module) -> Library:
    packages = {each.__module__.partition(".")[0] for each in type(module).__mro__}
    return next((library for library in LIBRARIES if library.package in packages), _PLAIN)


def _is(module: nn.Module, *names: str) -> bool:
    return any(each.__name__ in names for each in type(module).__mro__)


@contextmanager
def scripts_as_python() -> Iterator[None]:
    """Runs the functions under `torch.jit.script` from their source, which a trace can see into."""
    scripted: Any = torch.jit.ScriptFunction.__call__

    def call(function: Any, *args: Any, **named: Any) -> Any:
        source = getattr(function, "_torchdynamo_inline", partial(scripted, function))
        return source(*args, **named)

    torch.jit.ScriptFunction.__call__ = call  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        torch.jit.ScriptFunction.__call__ = scripted  # type: ignore[method-assign]
