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
    "has a reset that Loihi's neuron cannot follow. Set the membrane to a constant after a spike, "
    "or subtract a constant from it"
)
RANDOM = (
    "draws random numbers, so it differs from the captured network. Start from zeros, add no noise "
    "in eval mode, and leave rate coding to --coding rate."
)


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


class Mixed(Unsupported):
    def __init__(self) -> None:
        super().__init__("mixes samples or time steps. Keep the batch and time axes apart")


class Pooled(Mixed):
    """A sum over the batch, which is harmless as a statistic beside the output."""


class WrongLayout(Exception):
    """The run makes no sense if the input's time and batch axes are where they were assumed."""
