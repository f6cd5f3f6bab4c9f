"""snnTorch's neurons as the parameters of a Population, quirks included."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import snntorch as snn
import torch
from torch import nn

from neurodeploy.frontend.torch.problems import Place, Unsupported
from neurodeploy.frontend.torch.trace.values import Value
from neurodeploy.ir import Array, Shape
from neurodeploy.neurons.lif import Lif, Reset

# The states that each neuron takes after its input, and returns after its spikes.
STATES = {
    snn.Leaky: ("mem",),
    snn.Lapicque: ("mem",),
    snn.Synaptic: ("syn", "mem"),
    snn.RLeaky: ("spk", "mem"),
    snn.RSynaptic: ("spk", "syn", "mem"),
    snn.Alpha: ("syn_exc", "syn_inh", "mem"),
}


@dataclass(eq=False)
class Neurons:
    """One chain of state, and what it did at each step."""

    place: Place
    shape: Shape
    inputs: list[Value] = field(default_factory=list, kw_only=True)
    record: dict[str, list[Array]] = field(default_factory=lambda: defaultdict(list), kw_only=True)


@dataclass(eq=False)
class Described(Neurons):
    """The neurons of an snnTorch module, whose parameters are read and whose step is not traced."""

    module: nn.Module
    parameters: dict[str, Any]
    gain: Array  # on its input
    delay: int
    remembers: bool = True  # False where the model gives it a state at rest in every step

    def forget(self) -> None:
        resets = {Reset.ZERO: Reset.ZERO, Reset.SUBTRACT_GUARDED: Reset.SUBTRACT}
        self.parameters |= {"alpha": np.zeros(1), "beta": np.zeros(1)}
        self.parameters["kind"] = Lif(resets.get(self.parameters["kind"].reset, Reset.NONE))
        self.remembers = False


def known_class(module: nn.Module) -> type | None:
    """Returns the snnTorch class whose step this module runs unchanged.

    Where a subclass or a patch replaces any part of the step, the neuron is traced like the user's
    own code.
    """
    kind = next((each for each in STATES if isinstance(module, each)), None)
    if kind is None:
        return None
    bases = [name for name in dir(kind) if name.startswith("_base_")]
    parts = (
        getattr(module, name) for name in ("forward", "state_function", "fire", "mem_reset", *bases)
    )
    homes = (getattr(part, "__globals__", {}).get("__name__", "") for part in parts)
    is_own = getattr(module.forward, "__func__", None) is kind.forward
    return kind if is_own and all(home.startswith("snntorch.") for home in homes) else None


def describe(module: Any, each: Callable[[Any], Array]) -> tuple[dict[str, Any], Array, int]:
    """Returns the parameters, and the input's gain and delay. `each` spreads a tensor."""
    kind = next(each for each in STATES if isinstance(module, each))
    if module.inhibition or module.state_quant:
        raise Unsupported(
            "uses inhibition or state_quant, which Loihi's neuron does not have. Turn it off; "
            "neurodeploy finetune trains through the real state arithmetic"
        )
    if module.spike_grad(torch.tensor([-1e-3, 0.0, 1e-3, 5.0])).tolist() != [0, 0, 1, 1]:
        raise Unsupported(
            "has a spike_grad that is not a step at v > threshold. Use snntorch.surrogate"
        )
    threshold = np.minimum(each(module.threshold), np.finfo(np.float32).max)
    parameters: dict[str, Any] = {"beta": each(module.beta.clamp(0, 1)), "threshold": threshold}
    parameters["kind"] = Lif(rule := _reset_rule(module, kind))
    gain, delay = np.ones(1), 0
    if hasattr(module, "alpha"):
        parameters["alpha"] = each(module.alpha.clamp(0, 1))
    if kind is snn.Lapicque:
        parameters["beta"] = each(1 - module.time_step / (module.R * module.C))
        gain = each(module.time_step / module.C)
        if parameters["beta"].min() < 0 or parameters["beta"].max() > 1:
            raise Unsupported(
                "has a time_step longer than R * C, so its decay overshoots. Shorten it"
            )
    if kind is snn.Alpha:
        if rule is not Reset.NONE:
            raise Unsupported(
                "is an Alpha neuron whose reset also changes its currents. Use Synaptic, or "
                "reset_mechanism='none'"
            )
        # The difference of two filters is the two in a row, one step later.
        alpha, beta = parameters["alpha"], parameters["beta"]
        gain, delay = (np.log(alpha) / np.log(beta / alpha) + 1) * (alpha - beta), 1
    if rule is Reset.ZERO and threshold.min() < 0:
        raise Unsupported(
            "has a negative threshold with an undelayed reset to zero, where snnTorch doubles the "
            "membrane. Keep the threshold at 0 or above"
        )
    if not all(np.isfinite(values).all() for values in (gain, threshold, parameters["beta"])):
        raise Unsupported("has NaN among its parameters. Check that training converged")
    return parameters, gain, delay


def _reset_rule(module: Any, kind: type | None) -> Reset:
    # The constructor's function stays in force, even if reset_mechanism is changed later.
    names = {"_base_sub": "subtract", "_base_zero": "zero", "_base_int": "none"}
    before = names.get(module.state_function.__name__)
    after = "none"
    if not getattr(module, "reset_delay", True) and kind is not snn.RSynaptic:  # it ignores this
        after = ("subtract", "zero", "none")[int(module.reset_mechanism_val)]
    rules = {
        ("none", "none"): Reset.NONE,
        ("subtract", "none"): Reset.SUBTRACT_DELAYED,
        ("subtract", "subtract"): Reset.SUBTRACT_GUARDED,
        ("zero", "none"): Reset.ZERO_DELAYED if kind is snn.Leaky else Reset.ZERO_REFRACTORY,
        ("zero", "zero"): Reset.ZERO,
    }
    if (before, after) not in rules:
        raise Unsupported(
            f"was built with reset_mechanism '{before}' but now holds '{after}', so snnTorch runs "
            "a mixture. Build it with the mechanism that it was trained with"
        )
    return rules[str(before), after]
