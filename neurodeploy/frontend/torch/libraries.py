"""What is particular to a neuron library. Its equations are not: those are traced like any code.

None of the libraries is imported. A row applies to the modules whose classes come from its package.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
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


def _rest_snntorch(module: Any) -> None:
    for name in "mem", "syn", "syn_exc", "syn_inh", "spk", "reset":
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
    if _is(module, "SLSTM", "SConv2dLSTM", "LeakyParallel", "AssociativeLeaky", "DeltaLeaky"):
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


def _fires_once(module: Any) -> bool:
    return getattr(getattr(module, "spike_fn", None), "max_num_spikes_per_bin", None) == 1


def _reveal_sinabs(module: Any) -> None:
    class Once:
        required_states = ("v_mem",)
        apply = staticmethod(lambda v, threshold, _: (v >= threshold).float())

    if _fires_once(module):
        module.spike_fn = Once


def _fault_of_sinabs(module: Any) -> str | None:
    fire = getattr(module, "spike_fn", None)
    name = getattr(fire, "__name__", type(fire).__name__)
    has_floor = getattr(module, "min_v_mem", None) is not None
    if name in ("MultiSpike", "MaxSpike") and not _fires_once(module):
        return (
            f"fires several spikes in a step ({name}), and Loihi's neuron fires at most one. Train "
            f"with spike_fn=SingleSpike{' and min_v_mem=None' if has_floor else ''}"
        )
    if has_floor:
        return "holds its membrane above a floor, which Loihi's cannot. Train with min_v_mem=None"
    return None


LIBRARIES = (
    Library("snntorch", _rest_snntorch, _reveal_snntorch, _fault_of_snntorch),
    Library("spikingjelly", _rest_spikingjelly, _reveal_spikingjelly),
    Library("sinabs", _rest_sinabs, _reveal_sinabs, _fault_of_sinabs),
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
