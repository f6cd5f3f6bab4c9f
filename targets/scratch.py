"""Memory that signals share, since most are dead before a step ends."""

from collections.abc import Iterable


def first_fit(blocks: Iterable[tuple[int, range]]) -> list[range]:
    """Returns the lowest free places for blocks that each have a length and a life, in layers."""
    taken: list[tuple[range, range]] = []
    for length, life in blocks:
        start = 0
        for places, other in sorted(taken, key=lambda each: each[0].start):
            is_met = life.start < other.stop and other.start < life.stop
            if is_met and places.start < start + length:
                start = max(start, places.stop)
        taken.append((range(start, start + length), life))
    return [places for places, _ in taken]
