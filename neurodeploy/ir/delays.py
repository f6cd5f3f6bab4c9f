"""Gives synapses their own delays, so that a weight is stored once and not once for each delay."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from neurodeploy.ir.graph import Projection
from neurodeploy.ir.synapses import Array, Conv, Dense, OneToOne, Sparse, Synapses

DENSE_SHARE = 0.25  # of all possible synapses, from which a matrix is smaller than a list


def with_delays(projection: Projection, steps: Array | int) -> Projection:
    """Returns the projection with these delays, which broadcast against its weights.

    They are stored as briefly as they can be: for the projection, each input or each output.
    """
    is_real, steps = projection.synapses.weight != 0, np.asarray(steps, np.int32)
    steps = np.broadcast_to(steps, is_real.shape)
    least = int(steps.min(initial=steps.max(initial=0), where=is_real))
    further = np.where(is_real, steps - least, 0)
    if not further.any():
        return replace(projection, delay=least, delays=None)
    for axis in range(2 if isinstance(projection.synapses, Dense) else 0):
        shared = further.max(axis, keepdims=True)
        if (shared * is_real == further).all():
            return replace(projection, delay=least, delays=shared.astype(np.int16))
    return replace(projection, delay=least, delays=further.astype(np.int16))


def packed(projections: Sequence[Projection]) -> tuple[Projection, ...]:
    """Returns the same sum, with those from one source joined where that at least halves them."""
    groups: dict[object, list[Projection]] = {}
    for each in projections:
        groups.setdefault(each if isinstance(each.synapses, Conv) else each.source, []).append(each)
    found = {group[0]: _joined(group) for group in groups.values()}
    inside = {each for group in groups.values() if found[group[0]] for each in group}
    return tuple(
        each for own in projections for each in found.get(own) or [own] * (own not in inside)
    )


def _joined(group: list[Projection]) -> list[Projection] | None:
    first = group[0].synapses
    filled = sum(np.count_nonzero(each.synapses.weight) for each in group)
    is_timed = len({each.delay for each in group}) > 1
    if not (is_timed and 0 < 2 * filled <= len(group) * first.size_in * first.size_out):
        return None
    parts = [each.listed() for each in group]
    weight, rows, columns, steps = (np.concatenate(each) for each in zip(*parts, strict=True))
    # Where two neurons are joined with several delays, each projection takes one of them.
    pairs = rows.astype(np.int64) * first.size_in + columns
    order = np.lexsort((-np.abs(weight), pairs))
    rank = np.arange(len(order)) - np.searchsorted(pairs[order], pairs[order])
    if 2 * (rank.max() + 1) > len(group):
        return None

    def layers() -> Iterator[Projection]:
        for own in (order[rank == each] for each in range(rank.max() + 1)):
            listed = Sparse(weight[own], rows[own], columns[own], first.size_in, first.size_out)
            synapses, delays = (_in_best_form(listed, each[own]) for each in (weight, steps))
            yield with_delays(replace(group[0], synapses=synapses), delays.weight)

    return list(layers())


def _in_best_form(listed: Sparse, values: Array) -> Synapses:
    """Returns the listed synapses with these values as their weights."""
    if listed.size_in == listed.size_out and (listed.rows == listed.columns).all():
        return OneToOne(np.bincount(listed.rows, values, listed.size_in))
    listed = replace(listed, weight=values)
    is_dense = len(values) >= DENSE_SHARE * listed.size_in * listed.size_out
    return Dense(listed.matrix().toarray()) if is_dense else listed
