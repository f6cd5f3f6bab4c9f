"""The general neuron: a few linearly coupled states, and a spike that feeds back into them.

It covers adaptive thresholds and currents, two compartments and resonators, and it may have a
floor, a refractory time and several spikes in a step. For each state s of v, a, b and c:

    s      = s_next + s_input * (u + drive) + s_offset
    spike  = v > threshold + the sum over the other states j of threshold_from_j * j
    s_next = the sum over all states j of s_from_j * j, plus s_rest
             + where it fires: the sum of s_from_j_fired * j, plus s_jump
             + spikes * s_each

`v_from_v` is called beta. A layer has, and pays for, only the terms that are not zero in it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from neurodeploy.neurons.kind import Equation, Kind, Match, Unit
from neurodeploy.neurons.step import Neuron, Term
from neurodeploy.support.wording import listed

VARIABLES = ("v", "a", "b", "c")
TERMS = {
    **{f"{s}_from_{j}": Unit.GAIN for s in VARIABLES for j in VARIABLES if s + j != "vv"},
    **{f"{s}_from_{j}_fired": Unit.GAIN for s in VARIABLES for j in VARIABLES},
    **{f"{s}_input": Unit.GAIN for s in VARIABLES},
    **{f"threshold_from_{j}": Unit.GAIN for j in VARIABLES[1:]},
    **{f"{s}_{part}": Unit.STATE for s in VARIABLES for part in ("offset", "rest", "jump", "each")},
    "floor": Unit.STATE,  # v stays at or above it,
    "ceiling": Unit.STATE,  # and at or below this.
    "most": Unit.COUNT,  # It fires floor(v / threshold) spikes in a step, up to so many.
    "refractory": Unit.COUNT,  # For so many steps after a spike it is silent, deaf or held.
    "held": Unit.STATE,  # Meanwhile v has this value.
}
# While it is refractory, a "silent" neuron cannot fire, and a "deaf" one takes no input. With
# "clears", whoever reads v sees 0 in the step of a spike.
SWITCHES = ("silent", "deaf", "clears")
_MATTER_AT_ZERO = {"floor", "ceiling", "held", *(f"{s}_from_{s}" for s in VARIABLES)}


@dataclass(frozen=True)
class Coupled(Kind):
    terms: tuple[str, ...]  # those of TERMS and SWITCHES that it has

    def __post_init__(self) -> None:
        if unknown := set(self.terms) - {*TERMS, *SWITCHES}:  # They are printed as code.
            raise ValueError(f"a neuron has no term {min(unknown)[:40]!r}")
        if {"silent", "deaf", "held"} & set(self.terms) and "refractory" not in self.terms:
            raise ValueError("only a refractory neuron is silent, deaf or held")

    @property
    def further_states(self) -> tuple[str, ...]:
        return tuple(s for s in VARIABLES[1:] if f"{s}_from_{s}" in self.terms)

    @property
    def states(self) -> tuple[str, ...]:  # type: ignore[override]
        now, timer = ("v", *self.further_states), ("wait",) * ("refractory" in self.terms)
        return "u", *now, *(f"{s}_next" for s in now), *timer

    @property
    def parameters(self) -> dict[str, Unit]:
        own = {name: TERMS[name] for name in self.terms if name in TERMS}
        return super().parameters | {"beta": Unit.GAIN, "threshold": Unit.THRESHOLD} | own

    @property
    def reset(self) -> str:  # type: ignore[override]
        acts = any(each.endswith(("_fired", "_jump", "_each", "refractory")) for each in self.terms)
        return "coupled" if acts else Kind.reset

    @property
    def peculiarity(self) -> str:
        features = {
            "an adaptive threshold": any(each.startswith("threshold_") for each in self.terms),
            "a second state": any(each.startswith("v_from_a") for each in self.terms),
            "a bound on its membrane": {"floor", "ceiling"} & set(self.terms),
            "a refractory time": "refractory" in self.terms,
            "several spikes in a step": "most" in self.terms,
        }
        return f"has {listed([name for name, has in features.items() if has] or ['its own reset'])}"

    def growth(self, parameters: dict[str, Any]) -> Any:
        names, gains = ("v", *self.further_states), parameters | {"v_from_v": parameters["beta"]}
        none = np.zeros_like(parameters["beta"])
        matrices = np.array([[gains.get(f"{s}_from_{j}", none) for j in names] for s in names])
        return np.abs(np.linalg.eigvals(matrices.transpose(2, 0, 1))).max(axis=1)

    def step(self, neuron: Neuron) -> tuple[Term, dict[str, Term]]:
        has, where, names = self.terms.__contains__, neuron.where, ("v", *self.further_states)

        def term(name: str) -> Any:
            """Returns a parameter, or else 0, which leaves no operation in the step."""
            name = "beta" if name == "v_from_v" else name
            return getattr(neuron, name) if name in self.parameters else 0

        def mixed(name: str) -> Term:
            return reduce(add, (neuron.scale(now[j], term(name.format(j))) for j in names))

        u, waiting = neuron.charge(neuron.leak(neuron.u, neuron.alpha)), neuron.wait > 0
        given = where(waiting, 0, u + neuron.drive) if has("deaf") else u + neuron.drive
        now = {}
        for s in names:
            charge = neuron.scale(given, term(f"{s}_input")) + term(f"{s}_offset")
            now[s] = neuron.saturate(getattr(neuron, f"{s}_next") + charge)
        now["v"] = neuron.greatest(now["v"], neuron.floor) if has("floor") else now["v"]
        now["v"] = neuron.least(now["v"], neuron.ceiling) if has("ceiling") else now["v"]
        level = neuron.threshold + mixed("threshold_from_{}")
        compared = now["v"]
        if has("silent"):
            compared = where(waiting, 0 if has("most") else level, compared)
        spikes = neuron.count(compared, level, neuron.most) if has("most") else compared > level
        fired = spikes > 0 if has("most") else spikes
        now["v"] = where(waiting, neuron.held, now["v"]) if has("held") else now["v"]
        after = {"u": u, **now}
        for s in names:
            change = where(fired, mixed(f"{s}_from_{{}}_fired") + term(f"{s}_jump"), 0)
            change = change + spikes * term(f"{s}_each") if has("most") else change
            after[f"{s}_next"] = mixed(f"{s}_from_{{}}") + term(f"{s}_rest") + change
        after["v"] = where(fired, 0, now["v"]) if has("clears") else now["v"]
        after["wait"] = where(fired, term("refractory"), neuron.greatest(neuron.wait - 1, 0))
        return spikes, after

    @classmethod
    def match(cls, equation: Equation) -> Match | None:
        if equation.tests_again or equation.drops_input:
            return None
        reset = {"v_from_v_fired": equation.kept - equation.beta, "v_jump": equation.jump}
        terms = {"v_input": 1.0} | reset | dict(equation.further)
        used = {k: v for k, v in terms.items() if k in _MATTER_AT_ZERO or np.any(v)}
        return Match(cls(tuple(sorted(used))), {k: v for k, v in used.items() if k in TERMS})
