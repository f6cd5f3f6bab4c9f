"""The kinds of cost that a budget can limit, with their units and their words."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

from neurodeploy.errors import NeurodeployError
from neurodeploy.support.wording import listed
from neurodeploy.target import Costs, Target

BYTES = {"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "kib": 2**10, "mib": 2**20}
PICOJOULES = {"": 1, "pj": 1, "nj": 1e3, "uj": 1e6, "\u03bcj": 1e6, "mj": 1e9, "j": 1e12}


@dataclass(frozen=True)
class Resource:
    option: str  # its name in --budget
    units: Mapping[str, float]
    example: str
    words: str  # for an amount
    target: str = ""  # one that has it, if not all do


RESOURCES = {
    "flash": Resource("flash", BYTES, "32kB, 512KiB or 1MB", "{:,.0f} bytes of flash"),
    "ram": Resource("ram", BYTES, "32kB, 512KiB or 1MB", "{:,.0f} bytes of RAM"),
    "cores": Resource("cores", {"": 1}, "12", "{:,.0f} cores", "loihi2"),
    "block_rams": Resource("block_rams", {"": 1}, "20", "{:,.0f} block RAMs", "ecp5-85f"),
    "spram": Resource("spram", BYTES, "64KiB", "{:,.0f} bytes of single-port RAM", "ice40-up5k"),
    "multipliers": Resource("multipliers", {"": 1}, "4", "{:,.0f} multipliers", "ecp5-85f"),
    "cells": Resource("cells", {"": 1}, "4000", "{:,.0f} logic cells", "ecp5-85f"),
    "neurons": Resource("neurons", {"": 1}, "100", "{:,.0f} hidden neurons", "xylo-audio3"),
    "synapses": Resource("synapses", {"": 1}, "2000", "{:,.0f} hidden synapses", "xylo-audio3"),
    "fan_out": Resource("fan_out", {"": 1}, "32", "a fan-out of {:,.0f}", "xylo-audio3"),
    "reached": Resource("reached", {"": 1}, "64", "{:,.0f} first-layer neurons", "xylo-audio3"),
    "read": Resource("read", {"": 1}, "64", "{:,.0f} last-layer neurons", "xylo-audio3"),
    "energy_pj": Resource("energy", PICOJOULES, "300nJ, 5uJ or 2mJ", "{:,.0f} pJ a sample"),
    "paper_pj": Resource(
        "paper", PICOJOULES, "300nJ, 5uJ or 2mJ", "{:,.0f} pJ a sample by the paper's model"
    ),
}


def amount(text: str, kind: str, option: str) -> float:
    resource = RESOURCES[kind]
    found = re.fullmatch(r"(\d+\.?\d*(?:e[-+]?\d+)?) *(\w*)", text.strip().casefold())
    if not found or found[2] not in resource.units:
        raise NeurodeployError(f"{option} is '{text}'. Give an amount such as {resource.example}.")
    return float(found[1]) * resource.units[found[2]]


def parse_budget(pairs: Mapping[str, str]) -> Costs:
    """Returns the command line's budget as `finetune` takes it."""
    kinds = {each.option: kind for kind, each in RESOURCES.items()}
    budget = {}
    for name, text in pairs.items():
        if not (kind := (kinds | {each: each for each in RESOURCES}).get(name.casefold())):
            raise NeurodeployError(f"--budget names '{name}'. It takes {listed([*kinds])}.")
        budget[kind] = amount(text, kind, f"--budget {name}")
    return budget


def limits_of(target: Target, budget: Mapping[str, float] | None) -> Costs:
    """Returns the target's limits, with the budget where that is less."""
    limits = dict(target.limits)
    if not isinstance(budget, Mapping | None):
        raise NeurodeployError(f"The budget is {budget!r}. Write it as {{'flash': 32_000}}.")
    for kind, most in (budget or {}).items():
        if kind not in RESOURCES:
            raise NeurodeployError(f"The budget names {kind!r}. It takes {listed([*RESOURCES])}.")
        if not isinstance(most, Real) or isinstance(most, bool) or not float(most) > 0:
            raise NeurodeployError(f"The budget for {kind} is {most!r}. Give a positive number.")
        if (other := RESOURCES[kind].target) and kind not in limits:
            raise NeurodeployError(f"{target.name} has no {kind} to budget. Add --target {other}.")
        limits[kind] = min(float(most), limits.get(kind, float("inf")))
    return limits


def in_words(costs: Costs) -> str:
    words = {kind: each.words for kind, each in RESOURCES.items()}
    found = (words.get(kind, "a " + kind + " of {:.3g}").format(costs[kind]) for kind in costs)
    return listed([re.sub("^(1 .*)s$", r"\1", each) for each in found])


def over(costs: Costs, limits: Costs) -> Costs:
    return {kind: cost for kind, cost in costs.items() if cost > limits[kind]}
