"""What each library means by the nodes that it writes, and which of them may have written a file.

Their files look alike and name no writer, but each steps its neurons differently and leaves other
things out. The equations are those of Norse 1.1, Sinabs 3.1 and Rockpool 3.1.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neurodeploy.frontend.hdf5 import Fields
from neurodeploy.frontend.nir.reader import NirGraph
from neurodeploy.ir import Array
from neurodeploy.targets.nir import SNNTORCH_DT_S

SPIKING = ("IF", "LIF", "CubaLIF")
LEAKY = ("LI", "LIF", "CubaLI", "CubaLIF")
NORSE_DT_S = 1e-3  # its default
SLACK = 1e-5  # relative; files hold float32
USUAL_STEPS = 1000  # a longer time constant than this speaks against a library's units
ASK = "ask"  # in place of a default, where a library's users choose either way
SEVERAL_SPIKES = {"spike_fn": "MultiSpike", "max_spikes_per_dt": 2**16}  # Sinabs', and Rockpool's

Get = Callable[..., Array]  # a field of the node, or a value that the file has lost


@dataclass(frozen=True)
class Recurrence:
    """The step u = alpha * u + gain * input, v = beta * v + u + drive, with v measured from
    rest."""

    gain: Array | float
    beta: Array | float = 1.0
    alpha: Array | float = 0.0
    drive: Array | float = 0.0


@dataclass(frozen=True)
class Exporter:
    title: str
    step: Callable[[Fields, Get, float], Recurrence]
    kinds: tuple[str, ...] | None = None  # all that its exporter writes
    suspect: Callable[[NirGraph, float | None], bool] = lambda graph, dt_s: False
    dt_s: Callable[[NirGraph], float | None] = lambda graph: None  # where its files settle it
    # For each kind of node, what the file leaves out, with the library's default or a function
    # of the graph and the step that gives it.
    lost: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    fires_at_threshold: bool = False  # at v >= threshold; NIR fires above it


def membrane_tau(node: Fields) -> str:
    return "tau_mem" if node.kind.startswith("Cuba") else "tau"


def _euler(node: Fields, get: Get, dt_s: float) -> Recurrence:
    """Returns NIR's own equations, stepped by forward Euler."""

    def share(tau_key: str, gain_key: str) -> tuple[Array, Array]:
        """Returns dt / tau and the gain. For beta = 1, snnTorch writes inf / inf."""
        tau, gain = np.broadcast_arrays(get(tau_key, infinite=True), get(gain_key, 1, True))
        if (np.isinf(gain) & np.isfinite(tau)).any():
            raise node.error(f"has an infinite '{gain_key}'. Export the model again.")
        with np.errstate(invalid="ignore"):
            gain = np.where(np.isinf(gain), 1, gain * dt_s / tau)
        # A gain that is 1 but for the file's float32 must not move a tie with the threshold.
        return _leak(node, tau_key, tau, dt_s), np.where(np.abs(gain - 1) < 5e-7, 1, gain)

    if node.kind not in LEAKY:
        return Recurrence(get("r") * dt_s)
    leak, gain = share(membrane_tau(node), "r")
    if not node.kind.startswith("Cuba"):
        return Recurrence(gain, 1 - leak)
    fading, w_in = share("tau_syn", "w_in")
    return Recurrence(gain * w_in, 1 - leak, 1 - fading)


def _snntorch(node: Fields, get: Get, dt_s: float) -> Recurrence:
    """Returns snnTorch's step. Its Synaptic adds the input whole, which early files cannot say."""
    step = _euler(node, get, dt_s)
    if not node.kind.startswith("Cuba") or "w_in" in node.fields:
        return step
    gain = step.gain * get("tau_syn") / dt_s
    return replace(step, gain=np.where(np.abs(gain - 1) < SLACK, 1, gain))


def _leak(node: Fields, key: str, tau: Array, dt_s: float) -> Array:
    """Returns what a step of forward Euler takes away."""
    if tau.min() < dt_s * (1 - SLACK):
        raise node.error(
            f"has {key} = {tau.min():g}; that is below dt = {dt_s:g}, so the decay would "
            "overshoot zero. Check --dt and --exporter."
        )
    return np.minimum(dt_s / tau, 1)


def _norse(node: Fields, get: Get, dt_s: float) -> Recurrence:
    """Returns Norse's step. It writes each time constant times the dt that `to_nir` is given."""

    def leak(key: str) -> Array:
        return _leak(node, key, get(key, infinite=True) / get("export_dt"), dt_s)

    if node.kind == "IF":
        return Recurrence(1.0)
    gain = leak(membrane_tau(node))
    return Recurrence(gain, 1 - gain, 1 - leak("tau_syn") if node.kind == "CubaLIF" else 0.0)


def _export_dt(graph: NirGraph, dt_s: float) -> float | str:
    """Returns the dt that `to_nir` was given, if the file leaves only one of the usual three.

    They are its default, the cells' own, and 1, which keeps the time constants in seconds.
    """
    keys = "tau", "tau_mem", "tau_syn"
    leaky = graph.of_kind(*LEAKY)
    shortest = min(node.array(key, np.inf, True).min() for node in leaky for key in keys)
    possible = {each for each in (NORSE_DT_S, dt_s, 1.0) if shortest >= each * dt_s * (1 - SLACK)}
    is_early = any("v_reset" not in node.fields for node in graph.of_kind(*SPIKING))
    if is_early and 1 in possible:  # The first exporter had no dt.
        return 1.0
    return ASK if len(possible) > 1 else min(possible, default=dt_s)


def _sinabs(node: Fields, get: Get, dt_s: float) -> Recurrence:
    """Returns Sinabs' step. Its time constants count steps."""
    beta = np.exp(-1 / get("tau", infinite=True)) if node.kind in LEAKY else np.ones(1)
    gain = np.where(get("norm_input", 0), 1 - beta, 1)
    tau_syn = get("tau_syn", 0)
    alpha = np.where(tau_syn > 0, np.exp(-1 / np.maximum(tau_syn, 1e-30)), 0)
    return Recurrence(gain * np.where(tau_syn > 0, alpha, 1), beta, alpha)


def _rockpool(node: Fields, get: Get, dt_s: float) -> Recurrence:
    """Returns Rockpool's step. Its synapses decay after they take their input."""
    beta = np.exp(-dt_s / get(membrane_tau(node)))
    if node.kind == "LI":
        return Recurrence(beta, beta)
    alpha = np.exp(-dt_s / get("tau_syn")) if node.kind == "CubaLIF" else None
    return (
        Recurrence(1.0, beta, drive=get("bias"))
        if alpha is None
        else Recurrence(alpha, beta, alpha, get("bias"))
    )


def _rockpool_bias(graph: NirGraph, dt_s: float) -> float | str:
    """Returns 0, unless the thresholds were trained. By default the bias is trained with them."""
    thresholds = np.unique(
        np.hstack([n.array("v_threshold").ravel() for n in graph.of_kind(*SPIKING)])
    )
    is_round = np.allclose(thresholds, [float(f"{each:.3g}") for each in thresholds], 1e-6, 0)
    return 0.0 if is_round else ASK


def _all(graph: NirGraph, key: str, value: float) -> bool:
    neurons = graph.of_kind("IF", *LEAKY)
    return all((node.array(key, value, infinite=True) == value).all() for node in neurons)


def _taus(graph: NirGraph) -> Array:
    taus = [node.array(membrane_tau(node), infinite=True).ravel() for node in graph.of_kind(*LEAKY)]
    return np.concatenate([np.zeros(0), *taus])


def _from_torch(graph: NirGraph) -> bool:
    """Returns whether it is in float32, as PyTorch writes it. A graph by hand is in float64."""
    neurons = graph.of_kind("IF", *LEAKY)
    return all(np.asarray(node.fields.get("r")).dtype == np.float32 for node in neurons)


def _like_norse(graph: NirGraph, dt_s: float | None) -> bool:
    """Returns whether tau is a number of steps times dt squared, as Norse writes it. Some users
    give that square as their dt."""
    taus, step = _taus(graph), dt_s if dt_s and dt_s > 1e-5 else NORSE_DT_S
    if not taus.size or not _all(graph, "r", 1) or not _all(graph, "w_in", 1):
        return False
    if _from_torch(graph) and graph.of_kind("CubaLIF"):  # Its current is not NIR's, at any dt.
        return True
    usual = taus.min() >= step**2 * (1 - SLACK) and taus.max() < USUAL_STEPS * step**2
    return bool(step != 1 and usual and (_from_torch(graph) or taus.min() < step))


def _like_sinabs(graph: NirGraph, dt_s: float | None) -> bool:
    in_steps = bool((_taus(graph) >= 0.5).all())
    return in_steps and _from_torch(graph) and _all(graph, "r", 1) and _all(graph, "v_leak", 0)


def _rockpool_dt(graph: NirGraph) -> float | None:
    """Returns dt. Rockpool writes r = exp(-x) / x with x = dt / tau, so x is W(1 / r)."""
    from scipy.special import lambertw

    found = [np.zeros(0)]
    for node in graph.of_kind(*LEAKY):
        tau, r = (node.array(key, infinite=True).ravel() for key in (membrane_tau(node), "r"))
        if r.min() <= 0 or not np.isfinite(tau).all() or len({1, tau.size, r.size}) > 2:
            return None
        found.append(tau * lambertw(1 / r).real)
    steps = np.concatenate(found)
    alike = steps.size and np.allclose(steps, steps[0], SLACK, 0)
    return float(f"{steps[0]:.5g}") if alike else None


def _like_rockpool(graph: NirGraph, dt_s: float | None) -> bool:
    """Returns whether r and tau imply the user's dt or a round one, as Rockpool's would."""
    if not _all(graph, "v_leak", 0) or not _all(graph, "w_in", 1):
        return False
    own = _rockpool_dt(graph)
    return own is not None and bool(np.isclose(own, dt_s or float(f"{own:.2g}"), 1e-4, 0))


def _like_snntorch(graph: NirGraph, dt_s: float | None) -> bool:
    """Returns whether r = tau / 1e-4 for every neuron, as snnTorch writes it."""

    def marked(node: Fields) -> bool:
        tau, r = (node.array(key, infinite=True).ravel() for key in (membrane_tau(node), "r"))
        return len({1, tau.size, r.size}) <= 2 and np.allclose(tau, r * SNNTORCH_DT_S, SLACK, 0)

    leaky = graph.of_kind(*LEAKY)
    return bool(leaky) and all(map(marked, leaky))


_NORSE_LOST = {"reset": "zero", "v_reset": 0.0, "export_dt": _export_dt}
_SINABS_LOST = {"reset": "subtract", "tau_syn": None, "spike_fn": "MultiSpike", "min_v_mem": None}
_ROCKPOOL_LOST = {
    "reset": "subtract",
    "bias": _rockpool_bias,
    "max_spikes_per_dt": 2**16,
    "has_rec": False,
}
LIBRARIES = {
    "nir": Exporter("NIR", _euler),
    "snntorch": Exporter(
        "snnTorch",
        _snntorch,
        suspect=_like_snntorch,
        dt_s=lambda graph: SNNTORCH_DT_S,
        lost={kind: {"reset": ASK} for kind in SPIKING},
    ),
    "norse": Exporter(
        "Norse",
        _norse,
        ("Affine", "Conv2d", "IF", "LI", "LIF", "CubaLIF"),
        _like_norse,
        lambda graph: None if graph.of_kind(*LEAKY) else 1.0,
        {
            "IF": {"reset": "zero", "v_reset": 0.0},
            "LI": {"export_dt": _export_dt},
            "LIF": _NORSE_LOST | {"reset": ASK},  # LIFBoxCell has both rules
            "CubaLIF": _NORSE_LOST,
        },
    ),
    "sinabs": Exporter(
        "Sinabs",
        _sinabs,
        ("Affine", "Conv1d", "Conv2d", "SumPool2d", "Flatten", "IF", "LI", "LIF"),
        _like_sinabs,
        lambda graph: 1.0,
        # Its LIF normalizes the input by default, and the LIF that its NIR reader builds does not.
        {
            "IF": _SINABS_LOST,
            "LI": {"norm_input": False},
            "LIF": _SINABS_LOST | {"norm_input": ASK},
        },
        fires_at_threshold=True,
    ),
    "rockpool": Exporter(
        "Rockpool",
        _rockpool,
        ("Affine", "Linear", "LI", "LIF", "CubaLIF"),
        _like_rockpool,
        _rockpool_dt,
        dict.fromkeys(("LIF", "CubaLIF"), _ROCKPOOL_LOST),
        fires_at_threshold=True,
    ),
}
