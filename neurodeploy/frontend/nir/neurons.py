"""NIR's continuous-time neurons as discrete ones: forward Euler, from a state of zero."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError, refuse_all
from neurodeploy.frontend.hdf5 import Fields
from neurodeploy.frontend.nir.reader import NirGraph
from neurodeploy.ir import Array, Reset, Shape

SPIKING = ("IF", "LIF", "CubaLIF")
LEAKY = ("LI", "LIF", "CubaLI", "CubaLIF")
NEURONS = ("I", "IF", "Threshold", *LEAKY)
SNNTORCH_DT_S = 1e-4  # fixed in its exporter
_SLACK = 1e-5  # relative; files hold float32


@dataclass(frozen=True)
class Timing:
    """What the user said about the things that NIR leaves out."""

    dt_s: float | None = None
    reset: str | None = None
    reset_delay: bool = False

    def __post_init__(self) -> None:
        if self.dt_s is not None and not (isinstance(self.dt_s, Real) and 0 < self.dt_s < np.inf):
            raise NeurodeployError(f"--dt is {self.dt_s}. Give a step in seconds, such as 1e-4.")
        if self.reset not in (None, "zero", "subtract"):
            raise NeurodeployError(f"--reset is '{self.reset}'. Choose zero or subtract.")
        if self.reset_delay and not self.reset:
            raise NeurodeployError("--reset-delay needs a rule. Add --reset zero or subtract.")


def has_snntorch_mark(graph: NirGraph) -> bool:
    """snnTorch's exporter writes r = tau / 1e-4 for every neuron."""

    def marked(node: Fields) -> bool:
        tau, r = node.array(_membrane_tau(node), infinite=True), node.array("r", infinite=True)
        if tau.size != r.size and 1 not in (tau.size, r.size):
            return False
        return np.allclose(tau.ravel(), r.ravel() * SNNTORCH_DT_S, _SLACK, 0)

    leaky = graph.of_kind(*LEAKY)
    return bool(leaky) and all(map(marked, leaky))


def settle_timing(graph: NirGraph, timing: Timing, notes: list[str]) -> float:
    """The length of a step, once it is clear that nothing else is left to guess."""
    marked = has_snntorch_mark(graph)
    timed = graph.of_kind("I", "IF", "Delay", *LEAKY)
    integrators = graph.of_kind("I", "IF")
    stated = [each["dt"] for each in (graph.metadata, *(n.metadata for n in timed)) if "dt" in each]
    own: float | None = None
    if stated:
        values = np.unique(Fields("metadata", "dt", {"dt": np.hstack(stated)}).array("dt"))
        own = float(values[0]) if len(values) == 1 and values[0] > 0 else None
    elif marked:
        own = SNNTORCH_DT_S
    elif not graph.of_kind(*LEAKY) and (integrators or not timed):
        own = 1.0 if all((node.array("r") == 1).all() for node in integrators) else None
    dt_s = timing.dt_s or own
    if timed and own and timing.dt_s and not np.isclose(own, timing.dt_s, _SLACK, 0):
        notes.append(f"The graph implies dt = {own:g}, but it runs with the given {dt_s:g}.")

    problems = [problem for node in graph.of_kind(*LEAKY) for problem in _unphysical(node, dt_s)]
    if dt_s is None:
        problems.append(
            f"Node '{timed[0].name}' ({timed[0].kind}) depends on the length of a step, which the "
            "file does not settle. Give the one used in training with --dt SECONDS (dt=...)."
        )
    unknown = [node for node in graph.of_kind(*SPIKING) if "reset" not in node.metadata]
    if marked and unknown and not timing.reset:
        problems.append(
            f"Node '{unknown[0].name}' ({unknown[0].kind}) comes from snnTorch's exporter, which "
            "drops the reset rule and its timing. Give --reset subtract or --reset zero "
            "(reset=...), and add --reset-delay (reset_delay=True) unless the model set "
            "reset_delay=False. snnTorch's default is --reset subtract --reset-delay."
        )
    refuse_all(problems)
    assert dt_s is not None
    return dt_s


def _membrane_tau(node: Fields) -> str:
    return "tau_mem" if node.kind.startswith("Cuba") else "tau"


def _unphysical(node: Fields, dt_s: float | None) -> list[str]:
    problems = []
    for key in ("tau_syn", "tau_mem") if node.kind.startswith("Cuba") else ("tau",):
        least = node.array(key, infinite=True).min()
        if least <= 0:
            cause = "a time constant must be positive. Clamp it in the model, and export again."
        elif dt_s and least < dt_s * (1 - _SLACK):
            cause = f"that is below dt = {dt_s:g}, so the decay would overshoot zero. Check --dt."
        else:
            continue
        problems.append(str(node.error(f"has {key} = {least:g}; {cause}")))
    return problems


def per_neuron(node: Fields, key: str, values: Array, shape: Shape) -> Array:
    """A parameter as one value, or one for each neuron."""
    if values.size in (1, np.prod(shape)):
        return values.ravel()
    while values.ndim > len(shape) and len(values) == 1:
        values = values[0]
    if values.ndim == len(shape) and all(
        n in (1, m) for n, m in zip(values.shape, shape, strict=True)
    ):
        return np.broadcast_to(values, shape).ravel()
    raise node.error(
        f"has a '{key}' of shape {values.shape}, but its input has shape {shape}. If the graph's "
        "input holds a time or batch axis, give the shape of one step with --input-shape."
    )


def discretize(node: Fields, shape: Shape, dt_s: float) -> tuple[Array, dict[str, Any]]:
    """The gain on a neuron's input, and its parameters as a Population has them."""

    def get(key: str, default: float | None = None, infinite: bool = False) -> Array:
        values = per_neuron(node, key, node.array(key, default, infinite), shape)
        return values[:1] if (values == values[0]).all() else values

    def share(tau_key: str, gain_key: str) -> tuple[Array, Array]:
        """dt / tau, and the gain that goes with it. snnTorch writes inf / inf for beta = 1."""
        tau, gain = np.broadcast_arrays(get(tau_key, infinite=True), get(gain_key, 1, True))
        if (np.isinf(gain) & np.isfinite(tau)).any():
            raise node.error(f"has an infinite '{gain_key}'. Export the model again.")
        with np.errstate(invalid="ignore"):
            gain = np.where(np.isinf(gain), 1, gain * dt_s / tau)
        # A gain that is 1 but for the file's float32 must not move a tie with the threshold.
        return np.minimum(dt_s / tau, 1), np.where(np.abs(gain - 1) < 5e-7, 1, gain)

    if node.kind == "Threshold":
        return np.ones(1), {"beta": 0.0, "threshold": get("threshold")}
    parameters: dict[str, Any] = {"beta": 1.0}
    if node.kind in LEAKY:
        lost, gain = share(_membrane_tau(node), "r")
        parameters = {"beta": 1 - lost, "drive": lost * get("v_leak", 0)}
    else:
        gain = get("r") * dt_s
    if node.kind.startswith("Cuba"):
        lost, w_in = share("tau_syn", "w_in")
        gain, parameters["alpha"] = gain * w_in, 1 - lost
    if node.kind in SPIKING:
        threshold = get("v_threshold", infinite=True)
        parameters["threshold"] = np.minimum(threshold, np.finfo(np.float32).max)
        parameters["v_reset"] = get("v_reset", 0)
    return gain, parameters


def reset_rule(node: Fields, timing: Timing, marked: bool, recurrent: bool) -> Reset:
    if not timing.reset:
        stated = node.metadata.get("reset", Reset.ZERO)
        if stated not in list(Reset):
            raise node.error(f"names the unknown reset rule '{stated}'. Give --reset.")
        return Reset(stated)
    if timing.reset == "subtract":
        if timing.reset_delay:
            return Reset.SUBTRACT_DELAYED
        return Reset.SUBTRACT_GUARDED if marked else Reset.SUBTRACT
    if not timing.reset_delay:
        return Reset.ZERO
    if node.array("v_reset", 0).any():
        raise node.error("has a v_reset, but a delayed reset goes to zero. Drop --reset-delay.")
    return Reset.ZERO_REFRACTORY if recurrent or node.kind == "CubaLIF" else Reset.ZERO_DELAYED
