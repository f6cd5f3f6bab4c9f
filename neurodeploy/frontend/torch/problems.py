"""What can go wrong in a capture, and where."""

from dataclasses import dataclass

BRANCH = (
    "takes a signal's value out of PyTorch and uses it, as a data-dependent branch does. A chip "
    "runs the same graph at every step: move this out of forward."
)
PRODUCT = "multiplies two signals, which no synapse does. Make one of them a constant"
TWICE = (
    "compares its membrane with the threshold again after the reset, and uses that in a way that "
    "Loihi's neuron cannot follow. Compare once in a step, and fire at most one spike"
)
TWO_TESTS = (
    "compares one membrane with two thresholds, or with both > and >=. Loihi's neuron has one "
    "comparison: reset the membrane with the spikes that it gives"
)
NO_RULE = (
    "changes its states by a rule that no neuron here follows. They may be coupled linearly, and a "
    "spike may scale them and add constants to them"
)
BOUND = (
    "holds a signal within a bound, and a neuron does that only to its membrane: either before "
    "the comparison, or as a floor after the reset. Move the bound there, or remove it"
)
ROUNDS = (
    "rounds a signal. To fire several spikes in a step, write "
    "(v / threshold).clamp(0, most).floor()"
)
TIMER = (
    "compares a count of its own spikes that is no refractory timer. A spike must start the timer, "
    "which then runs for a fixed number of steps and masks the input, the membrane or the spikes"
)
OF_COUNTS = "takes a function of several spikes. Use their number, or whether it is above zero"
OVERFLOWS = (
    "has a state that grows without bound, so the model's own numbers overflow. Keep its decays "
    "and its couplings within their stable range"
)
RANDOM = (
    "draws random numbers, so it differs from the captured network. If they are its initial state, "
    "give --from-rest (from_rest=True) to start from zeros. Add no noise in eval mode, and leave "
    "rate coding to --coding rate."
)
RECTIFIERS = "relu", "relu6", "hardtanh", "leaky_relu", "prelu", "elu", "gelu", "silu", "hardswish"


@dataclass(frozen=True)
class Place:
    layer: str = ""
    line: str = ""  # file:line, where the model's own code is on the stack
    kind: str = ""
    site: str = ""  # file:line of the call itself, which may be in a neuron library

    def __str__(self) -> str:
        layer = f"layer '{self.layer}' ({self.kind})" if self.layer else self.kind
        return f"{self.line}, in {layer}" if self.line else layer[:1].upper() + layer[1:]


class Unsupported(Exception):
    """An operation that cannot be deployed. Completes "This line ...", and gives the remedy."""


class Foreign(Unsupported):
    """An operation that is unsupported wherever the time and batch axes lie."""


class Absent(Foreign):
    """A function that is never supported, so that no earlier problem can be its cause."""


def unknown(function: str, kind: type[Foreign] = Foreign) -> Foreign:
    if function.rstrip("_") in RECTIFIERS:
        return kind(
            f"calls {function}, which is no spiking neuron. Put snn.Leaky(beta=1, threshold=T, "
            "init_hidden=True) in its place, with T near its largest activation, multiply its "
            "spikes by T, and run the model for several steps: see 'From a ReLU network' in "
            "docs/layers.md"
        )
    return kind(
        f"calls {function}, which is not among the supported layers. Remove it, use a spiking "
        "neuron in its place, or apply it outside the model"
    )


class Mixed(Unsupported):
    def __init__(self) -> None:
        super().__init__("mixes samples or time steps. Keep the batch and time axes apart")


class Pooled(Mixed):
    """A sum over the batch, which is harmless as a statistic beside the output."""


class WrongLayout(Exception):
    """The run makes no sense if the input's time and batch axes are where they were assumed."""


class Unreached(WrongLayout):
    """No output depends on the input, perhaps because a delay is longer than the run."""
