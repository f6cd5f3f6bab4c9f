"""What Intel's public examples show of a Loihi 2, and a walk that holds a Lava graph to it.

It needs only NumPy, since each Lava folder gets a copy, which walks the graph that Lava has built.
docs/lava.md gives the source of every rule.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

LIFS = ("LIF", "LIFReset")
NEURONS = (*LIFS, "GradedVec")
CONNECTIONS = ("Dense", "Sparse", "DelayDense", "DelaySparse", "Conv")
INPUT = -1  # stands for the network's input among the indices of its parts

# The widths are the `precision` fields in lava.proc.
DECAY_MAX = 2**12 - 1
VTH_MAX = 2**17 - 1
SUM_MAX = 2**15 - 1  # into a LIF, and of a graded spike into a Conv
WEIGHT_MAX = 255
DELAY_MAX = 62  # netx's limit, within the 6 bits that lava.proc.sparse.models states
EXPONENTS = (0, -1)  # what netx gives 8-bit weights
FAN_IN = 12_000  # a core's words of synapse memory; each input takes at least one
# From lava/magma/compiler/subcompilers/constants.py. An adapter runs on an embedded core.
CHIP_CORES, EMBEDDED_CORES, COUNTERS = 120, 3, 900
READERS = EMBEDDED_CORES - 1  # one is left for the input's adapter

NAMED = 3  # layers in a line of the verdict
CLEAR = "uses only processes that Intel's examples run on Loihi 2"
SHOWN, INFERRED = "shown by Intel's sources", "inferred"
COMPILE = "Compile with --target loihi2-stock."
FINETUNE = (
    "Run: neurodeploy finetune NET.ndp DATA --target loihi2-stock --reset-to-zero -o stock.ndp"
)
AS_SPARSE = "Export with --format lava --convolutions sparse."
AS_STREAM = "Export a stream, with --format lava --sample-steps 0."
AS_SAMPLES = "Export samples, with --format lava --sample-steps N."
AS_LAVA = "Export with --format lava."
ON_ONE_CHIP = f"Give the layer fewer neurons or inputs, until it takes at most {CHIP_CORES} cores."


@dataclass
class Part:
    """One Lava process. An image's shape is Lava's: (width, height, channels)."""

    process: str
    layer: str  # of the program
    takes: tuple[int, ...]
    gives: tuple[int, ...]
    arguments: dict[str, Any]  # of Lava's constructor
    sources: list[int] = field(default_factory=list)  # the parts that feed it
    model: str | None = None  # a CPU model of ours, where Intel's will not do
    role: str = ""  # if it is not the layer itself
    variable: tuple[int, str] | None = None  # the part and variable that a Tap or a Reset acts on
    late: int | None = None  # the steps until a sample reaches it, if it restarts with each
    starts: Any = None  # its v before the first step, for each latency of the input adapter
    cores: int = 0  # that its neurons take, by our estimate
    read: tuple[str, ...] = ()  # "spikes" or a variable, for each output that it gives
    most_spikes: int = 1  # of a LIF in a step

    @property
    def is_binary(self) -> bool:
        return self.process in LIFS and self.most_spikes == 1


@dataclass(frozen=True)
class Obstacle:
    layer: str
    problem: str
    evidence: str
    remedy: str


@dataclass(frozen=True)
class Standing:
    obstacles: list[Obstacle]
    untried: dict[str, list[str]]  # the layers with each thing that no example has, or rules out
    conditions: dict[str, list[str]]  # and with each range that no bound proves

    @property
    def summary(self) -> str:
        count = len(self.obstacles)
        return (
            f"has {count} obstacle{'s' * (count > 1)} on the way to a Loihi 2" if count else CLEAR
        )

    def lines(self) -> list[str]:
        grouped: dict[str, dict[str, list[str]]] = {}
        for each in self.obstacles:
            problems = grouped.setdefault(each.remedy, {})
            problems.setdefault(f"{each.problem} ({each.evidence})", []).append(each.layer)
        lines = []
        for remedy, problems in grouped.items():
            lines += [*_listed("Obstacle", problems), f"Remedy: {remedy}"]
        if not lines:
            lines = _listed("Untried", self.untried) + _listed("Condition", self.conditions)
        return [f"The network {self.summary}.", *lines]


def _listed(kind: str, found: dict[str, list[str]]) -> list[str]:
    def few(layers: list[str]) -> str:
        names = ", ".join(map(repr, layers[:NAMED]))
        return names if len(layers) <= NAMED else f"{len(layers)} layers ({names}, ...)"

    return [f"{kind} in {few(layers)}: {text}." for text, layers in found.items()]


def walk(parts: list[Part], input_range: tuple[int, int], stock: bool) -> Standing:
    """Returns where the parts stand on the chip's way. A `stock` run counts sums past 16 bits."""
    bounds = _Bounds(parts, input_range)
    problems, untried, conditions = [], [], []
    for part in parts:
        sources = [parts[index] for index in part.sources if index != INPUT]
        found = [*_foreign(part, parts), *_wiring(part, sources)]
        if part.process in LIFS:
            found += _neurons(part)
            if (peak := bounds.peak(part)) > SUM_MAX and not stock:
                found.append(("its sum is checked against 32 bits, not 16", SHOWN, COMPILE))
            conditions += [(part.layer, text) for text in _unproved(part, peak)]
        elif part.process in CONNECTIONS:
            found += _weights(part)
        elif part.process == "GradedVec" and bounds.peak(part) > SUM_MAX:
            conditions.append((part.layer, "a relay's sum must fit 16 bits, which no run checks"))
        if sum(map(fan_in, sources)) > FAN_IN:
            remedy = AS_LAVA if len(sources) == 1 else "Make the layer smaller."
            found.append(("a neuron has more inputs than a core can take", INFERRED, remedy))
        # Lava's mapper keeps an adapter to one chip, unless it feeds a convolution.
        adapted = part.read or any(INPUT in s.sources and s.process != "Conv" for s in sources)
        if adapted and part.cores > CHIP_CORES:
            problem = f"an adapter reaches one chip, and the layer takes about {part.cores} cores"
            found.append((problem, SHOWN, ON_ONE_CHIP))
        problems += [(part.layer, *each) for each in found]
        doubts = [*_untried(part, sources), *(_crowded(part, parts) if adapted else ())]
        untried += [(part.layer, text) for text in doubts]
    # Fine-tuning compiles again too, so one command is enough.
    instead = {COMPILE: FINETUNE} if stock else {}
    if any(each[-1] == FINETUNE for each in problems):  # its neurons can also start a stream
        instead = {COMPILE: FINETUNE, AS_SAMPLES: FINETUNE}
    obstacles = [
        Obstacle(layer, problem, evidence, instead.get(remedy, remedy))
        for layer, problem, evidence, remedy in dict.fromkeys(problems)
    ]
    return Standing(obstacles, _by_text(untried), _by_text(conditions))


def _by_text(found: list[tuple[str, str]]) -> dict[str, list[str]]:
    layers: dict[str, list[str]] = {}
    for layer, text in dict.fromkeys(found):
        layers.setdefault(text, []).append(layer)
    return layers


def fan_in(part: Part) -> int:
    """Returns the most inputs that a connection gives one neuron. A Conv's come as whole images."""
    if part.process.endswith("Dense"):
        return part.takes[0]
    is_sparse = part.process.endswith("Sparse")
    return int(np.diff(part.arguments["weights"].indptr).max()) if is_sparse else 0


def holds_weights(weights: Any) -> bool:
    """Returns whether a connection holds these values as they are: 8 bits, and even if signs are
    mixed."""
    low, high = int(weights.min(initial=0)), int(weights.max(initial=0))
    if low < 0 < high:
        return low >= -WEIGHT_MAX - 1 and high <= WEIGHT_MAX and not (weights & 1).any()
    return max(-low, high) <= WEIGHT_MAX


def _foreign(part: Part, parts: list[Part]) -> Iterator[tuple[str, str, str]]:
    if part.process == "Reset":
        yield "the host clears its spikes in flight between samples", SHOWN, _unless_tuned(parts)
    elif part.process == "Tap":
        pools = any(each.process == "GradedReluVec" for each in parts)
        remedy = (
            FINETUNE if pools or _is_only_summed(part, parts) else "Let the next layer read spikes."
        )
        yield "a Python process passes its membrane on", SHOWN, remedy
    elif part.process == "GradedReluVec":
        yield "its maximum needs a programmable neuron", INFERRED, FINETUNE
    elif part.process not in NEURONS + CONNECTIONS:
        yield f"{part.process} runs only on the CPU", SHOWN, AS_LAVA
    elif part.model and part.process in LIFS:
        yield "the stock neuron lacks its step", SHOWN, FINETUNE
    elif part.model:
        yield "its weights or their sum need a Python model", SHOWN, COMPILE


def _is_only_summed(tap: Part, parts: list[Part]) -> bool:
    """Returns whether a membrane is only summed over time for an output, as a host can do."""

    def takers(sender: Part) -> list[Part]:
        return [each for each in parts if any(i >= 0 and parts[i] is sender for i in each.sources)]

    return all(
        fan_in(link) == 1 and each.read and not np.any(each.arguments.get("dv", 1))
        for link in takers(tap)
        for each in takers(link)
    )


def _unless_tuned(parts: list[Part]) -> str:
    """Returns a further remedy, since only a stock neuron can be silenced at a sample's end."""
    odd = any(
        each.model or np.max(each.arguments["dv"]) > DECAY_MAX
        for each in parts
        if each.process in LIFS
    )
    endless = any(np.log2(each.arguments.get("reset_interval", 1)) % 1 for each in parts)
    return FINETUNE if odd else AS_SAMPLES if endless else AS_STREAM


def _wiring(part: Part, sources: list[Part]) -> Iterator[tuple[str, str, str]]:
    def connects(each: Part) -> bool:
        return each.process in CONNECTIONS

    for source in sources:
        if connects(source) and connects(part):
            yield "a connection feeds another connection", INFERRED, AS_LAVA
        if source.process in NEURONS and part.process in NEURONS:
            yield "neurons feed neurons with no connection between", INFERRED, AS_LAVA
        if source.gives != part.takes and (len(part.takes) > 1 or source.process == "Conv"):
            yield "an image is reshaped on its way to or from neurons", INFERRED, AS_SPARSE
        if source.is_binary and part.arguments.get("num_message_bits"):
            yield "binary spikes are read as graded ones", INFERRED, AS_LAVA


def _neurons(part: Part) -> Iterator[tuple[str, str, str]]:
    du, dv, vth = (np.asarray(part.arguments[key]) for key in ("du", "dv", "vth"))
    if np.ptp(du) or np.ptp(dv):
        yield "its decays differ between neurons", SHOWN, FINETUNE
    if np.ptp(vth):
        yield "its thresholds differ between neurons", SHOWN, COMPILE
    if dv.max() > DECAY_MAX:  # how loihi2-stock states another reset rule
        yield "dv = 4096 does not fit 12 bits", SHOWN, FINETUNE
    if vth.max() > VTH_MAX:
        yield f"vth = {vth.max()} does not fit 17 bits", SHOWN, AS_LAVA
    if vth.min() < 0:
        yield "its threshold is negative", SHOWN, FINETUNE
    if np.log2(interval := part.arguments.get("reset_interval", 1)) % 1:
        yield f"reset_interval = {interval} is no power of two", SHOWN, AS_SAMPLES


def _weights(part: Part) -> Iterator[tuple[str, str, str]]:
    arguments = part.arguments
    weights = arguments["weight" if part.process == "Conv" else "weights"]
    values = weights.data if part.process.endswith("Sparse") else weights
    if not holds_weights(values):
        if values.min() < -WEIGHT_MAX - 1 or values.max() > WEIGHT_MAX:
            yield "its weights do not fit 8 bits", SHOWN, COMPILE
        else:
            yield "its weights have both signs, and some are odd", INFERRED, COMPILE
    if arguments.get("weight_exp", 0) not in ((0,) if part.process == "Conv" else EXPONENTS):
        yield "a weight exponent lies outside -1 to 0", INFERRED, COMPILE
    if part.process == "Conv" and max(arguments["groups"], *arguments["dilation"]) > 1:
        yield "a convolution has groups or dilation", INFERRED, AS_LAVA


def _unproved(part: Part, peak: float) -> Iterator[str]:
    if peak > SUM_MAX:
        yield "the summed input must fit 16 bits, and a run says so if it does not"
    given = part.arguments
    if np.max(given["vth"]) == VTH_MAX:

        def gain(decay: float) -> float:
            return min((DECAY_MAX + 1) / max(decay, 1e-9), given.get("reset_interval", np.inf))

        bias = np.max(np.abs(given["bias_mant"] * 2.0 ** given["bias_exp"])) / 64
        if (peak * gain(np.min(given["du"]) + 1) + bias) * gain(np.min(given["dv"])) > VTH_MAX:
            yield "the membrane must not fill its 24 bits, and a run fails if it does"


def _untried(part: Part, sources: list[Part]) -> Iterator[str]:
    convolutions = sum(source.process == "Conv" for source in sources)
    if convolutions > 1 or (convolutions and part.process == "GradedVec"):
        yield "no example joins convolutions, or relays one (--convolutions sparse avoids it)"
    if part.process == "Conv":
        kernel, given = part.arguments["weight"].shape[1:3], part.arguments
        if kernel not in ((1, 1), (3, 3)) or max(given["stride"]) > 2 or max(given["padding"]) > 1:
            yield "no example has this kernel, stride or padding (--convolutions sparse avoids it)"
        if part.takes[0] > 255:
            yield "Intel's compiler warns that images this wide may lose spikes"
    if part.process.startswith("Delay"):
        yield "Lava's sources give the chip delayed synapses, but no example runs them"
    if np.any(part.arguments.get("v", 0)):
        yield "no example starts a neuron from a v other than 0"
    if (interval := part.arguments.get("reset_interval", 16)) not in (16, 32):
        yield f"the examples reset every 16 or 32 steps, and none every {interval}"


def _crowded(part: Part, parts: list[Part]) -> Iterator[str]:
    """Yields what may keep the adapter of this input or output layer from finding room."""
    if sum(each.cores for each in parts) > CHIP_CORES:
        yield "the network takes several chips, and Lava refuses this layer if it falls across two"
    if "spikes" in part.read and (size := int(np.prod(part.gives))) > COUNTERS:
        yield f"its {size:,} spiking outputs outnumber the {COUNTERS} counters of an embedded core"
    if part.read and sum(len(each.read) for each in parts) > READERS:
        yield f"the adapters of the input and outputs outnumber the {EMBEDDED_CORES} embedded cores"


class _Bounds:
    """The lowest and highest value that each part can send."""

    def __init__(self, parts: list[Part], input_range: tuple[int, int]) -> None:
        self.parts = parts
        self.known = {INPUT: np.array(input_range, float)}

    def peak(self, part: Part) -> float:
        return float(np.abs(self._taken(part)).max())

    def _taken(self, part: Part) -> Any:
        for index in part.sources:
            if index not in self.known:
                self.known[index] = self._given(self.parts[index])
        return sum((self.known[index] for index in part.sources), np.zeros(2))

    def _given(self, part: Part) -> Any:
        if part.process in LIFS:
            return np.array([0.0, part.most_spikes])
        if part.process == "Tap":
            return np.array([-1.0, 1.0]) * 2**23
        low, high = self._taken(part)
        if (weights := part.arguments.get("weights", part.arguments.get("weight"))) is None:
            return np.array([low, high])
        rows = weights.reshape(len(weights), -1) if part.process == "Conv" else weights
        total, size = rows.sum(axis=1), abs(rows).sum(axis=1)
        up, down = (total + size) / 2, (total - size) / 2
        ends = (up * low + down * high).min(), (up * high + down * low).max()
        return np.array(ends) * 2.0 ** part.arguments.get("weight_exp", 0)
