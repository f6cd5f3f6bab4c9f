"""Splitting neurons by their decays, since a stock LIF process has one pair for all of its own."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.targets.loihi.chip import LIFS, Part

MOST_GROUPS = 4  # into which the Lava export splits a layer, since each takes cores of its own


def split_by_decays(parts: list[Part], read: Collection[int]) -> list[int]:
    """Gives each group its own process, in layers that have few and only matrices around them.

    Returns the places of those layers, which their first groups keep. The parts that the host reads
    or clears stay whole.
    """
    split: list[int] = []
    if any(part.variable for part in parts):
        return split
    for index, part in enumerate(parts[:]):
        if part.process not in LIFS or part.model or index in read or len(part.gives) > 1:
            continue
        groups = _decay_groups(part)
        around = [
            each for i, each in enumerate(parts) if i in part.sources or index in each.sources
        ]
        if 0 < groups.max() < MOST_GROUPS and all(
            each.process.endswith("Dense") for each in around
        ):
            _split(parts, index, [np.flatnonzero(groups == each) for each in np.unique(groups)])
            split.append(index)
    return split


def _decay_groups(part: Part) -> Array:
    """Returns a number for each of a LIF's neurons, which is the same where their decays are."""
    du, dv = (np.broadcast_to(part.arguments[key], part.gives).ravel() for key in ("du", "dv"))
    return np.unique(du * 2**16 + dv, return_inverse=True)[1]


def _split(parts: list[Part], index: int, groups: list[Array]) -> None:
    def placed(first: int, pieces: list[Part]) -> list[int]:
        parts[first] = pieces[0]
        parts.extend(pieces[1:])
        return [first, *range(len(parts) - len(pieces) + 1, len(parts))]

    whole = parts[index]
    feeding = [placed(i, [_rows(parts[i], each) for each in groups]) for i in whole.sources]
    pieces = [_neurons(whole, own, [each[i] for each in feeding]) for i, own in enumerate(groups)]
    senders = placed(index, pieces)
    for first in [i for i, each in enumerate(parts) if index in each.sources]:
        pairs = zip(groups, senders, strict=True)
        _, *added = placed(first, [_columns(parts[first], own, sender) for own, sender in pairs])
        for each in parts:
            each.sources = each.sources + added * (first in each.sources)


def _neurons(part: Part, own: Array, sources: list[int]) -> Part:
    def taken(values: Any) -> Any:
        if not isinstance(values, np.ndarray):
            return values
        return values[own] if np.ptp(values[own]) else int(values[own[0]])

    shape = (len(own),)
    arguments = {key: taken(each) for key, each in part.arguments.items()} | {"shape": shape}
    starts = part.starts and [*map(taken, part.starts)]
    return replace(
        part, takes=shape, gives=shape, arguments=arguments, sources=sources, starts=starts
    )


def _rows(part: Part, own: Array) -> Part:
    return replace(part, gives=(len(own),), arguments=_matrices(part, own, 0))


def _columns(part: Part, own: Array, sender: int) -> Part:
    return replace(part, takes=(len(own),), arguments=_matrices(part, own, 1), sources=[sender])


def _matrices(part: Part, own: Array, axis: int) -> dict[str, Any]:
    given = part.arguments
    return given | {key: given[key].take(own, axis) for key in given.keys() & {"weights", "delays"}}
