"""NIR's neurons as Populations, which start from rest."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurodeploy.frontend.hdf5 import Fields
from neurodeploy.frontend.nir.libraries import LEAKY, LIBRARIES, SPIKING, membrane_tau
from neurodeploy.frontend.nir.questions import Settled, most_spikes
from neurodeploy.ir import Array, Shape
from neurodeploy.neurons.coupled import Coupled
from neurodeploy.neurons.kind import Equation, Kind
from neurodeploy.neurons.lif import COMPARATOR, Lif, Reset
from neurodeploy.targets.nir import OWN

NEURONS = ("I", "IF", "Threshold", *LEAKY)


@dataclass(frozen=True)
class Discretized:
    gain: Array | float  # on their input
    parameters: dict[str, Any]  # of the Population
    rest: Array = field(default_factory=lambda: np.zeros(1))  # the membrane that its 0 stands for


def per_neuron(node: Fields, key: str, values: Array, shape: Shape) -> Array:
    """Returns a parameter as one value, or one for each neuron."""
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


def discretize(
    node: Fields, shape: Shape, settled: Settled, recurrent: bool = False
) -> Discretized:
    lost = settled.lost(node)
    whole = Fields(node.name, node.kind, node.fields | lost)

    def get(key: str, default: float | None = None, infinite: bool = False) -> Array:
        values = per_neuron(node, key, whole.array(key, default, infinite), shape)
        return values[:1] if (values == values[0]).all() else values

    if node.kind == "Threshold":
        return Discretized(1.0, {"kind": COMPARATOR, "threshold": get("threshold")})
    step = settled.library.step(node, get, settled.dt_s)
    parameters: dict[str, Any] = {"beta": step.beta, "alpha": step.alpha, "drive": step.drive}
    # Norse's integrators start from where they reset to.
    rest = get("v_reset" if node.kind == "IF" and "v_reset" in lost else "v_leak", 0)
    if settled.is_own and rest.any():
        parameters["drive"], rest = rest * settled.dt_s / get(membrane_tau(node)), np.zeros(1)
    if node.kind in SPIKING:
        rule = _reset_rule(node, settled, recurrent)
        if rest.any() and rule not in (Reset.ZERO, Reset.NONE):
            raise node.error(
                f"has a v_leak other than 0 and resets by the rule '{rule}', which cannot be "
                "measured from that rest. Set v_leak to 0, and add it to the input as a bias."
            )
        threshold = np.minimum(get("v_threshold", infinite=True) - rest, np.finfo(np.float32).max)
        most = np.ones(1) if settled.options.single_spike else most_spikes(lost)
        most = per_neuron(node, "max_spikes_per_dt", most, shape)
        level = threshold
        if settled.library.fires_at_threshold and most.max() == 1:
            threshold = np.nextafter(threshold.astype(np.float32), np.float32(-np.inf))
        v_reset = get("v_reset", 0) - rest
        parameters |= {"threshold": threshold, "v_reset": v_reset, "kind": Lif(rule)}
        floor = None if lost.get("min_v_mem") is None else get("min_v_mem") - rest
        if most.max() > 1 or floor is not None:
            parameters |= _coupled(node, rule, parameters | {"threshold": level}, most, floor)
    if own := node.metadata.get(OWN, {}).get("neuron"):
        parameters |= _own_neuron(node, own, shape)
    return Discretized(step.gain, parameters, rest)


def _own_neuron(node: Fields, own: Any, shape: Shape) -> dict[str, Any]:
    """Returns the kind and the parameters that our own export has put into the metadata."""
    try:
        fields = json.loads(own["fields"]).items()
        kind = Kind.subclass(own["kind"])(
            **{k: tuple(v) if isinstance(v, list) else v for k, v in fields}
        )
        given = {k: np.asarray(v, float) for k, v in own["parameters"].items()}
        if odd := given.keys() ^ (kind.parameters.keys() - {"alpha", "drive"}):
            raise ValueError(f"it lacks or adds '{min(odd)}'")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise node.error(f"has damaged metadata ({error}). Export it again.") from None
    return {k: per_neuron(node, k, v, shape) for k, v in given.items()} | {"kind": kind}


def _coupled(
    node: Fields, rule: Reset, lif: dict[str, Any], most: Array, floor: Array | None
) -> dict[str, Any]:
    """Returns the kind and the further parameters of a LIF with several spikes or a floor."""
    beta, level, zeroes = np.ravel(lif["beta"]), lif["threshold"], rule is Reset.ZERO
    is_met = floor is not None and (floor > (lif["v_reset"] if zeroes else 0)).any()
    if is_met or level.min() <= 0 or rule not in (Reset.ZERO, Reset.SUBTRACT):
        raise node.error(
            "has several spikes or a floor. For those it needs a threshold above 0, a reset at "
            "once, and a floor that no reset goes below. Check --reset and --lost."
        )
    jump = beta * (lif["v_reset"] if zeroes else -level * (most.max() == 1))
    further = {} if floor is None else {"floor": floor}
    if most.max() > 1:
        further |= {"most": most, "v_each": -beta * level * (not zeroes)}
    match = Coupled.match(Equation(beta, level, beta * (not zeroes), jump, False, False, further))
    assert match
    return match.parameters | {"kind": match.kind}


def _reset_rule(node: Fields, settled: Settled, recurrent: bool) -> Reset:
    options = settled.options
    rule = options.said(node, "reset") or node.metadata.get("reset")
    rule = rule or settled.lost(node).get("reset", Reset.ZERO)
    if rule not in list(Reset):
        raise node.error(f"has the unknown reset rule '{rule}'. Give --reset zero or subtract.")
    if not options.said(node, "reset"):
        return Reset(rule)
    if rule == "subtract":
        if options.reset_delay:
            return Reset.SUBTRACT_DELAYED
        return (
            Reset.SUBTRACT_GUARDED if settled.library is LIBRARIES["snntorch"] else Reset.SUBTRACT
        )
    if not options.reset_delay:
        return Reset(rule)
    if node.array("v_reset", 0).any():
        raise node.error("has a v_reset, but a delayed reset goes to zero. Drop --reset-delay.")
    return Reset.ZERO_REFRACTORY if recurrent or node.kind == "CubaLIF" else Reset.ZERO_DELAYED
