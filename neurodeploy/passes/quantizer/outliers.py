"""Telling the ordinary weights, or inputs, from the few that stand far above them."""

from collections.abc import Iterator, Sequence

import numpy as np

from neurodeploy.ir import Array

SPREAD = 6  # ordinary values reach up to so many times the 90th percentile
GAP = 32  # up to half of all values are outliers, if the rest are so many times smaller
MIN_LOSS = 4  # outliers that cost the rest less than two bits are left alone
BAND = 4  # the ratio of the largest to the smallest outlier that share an exponent
SAMPLED = 2**16
CHUNK = 2**22


def ordinary_peak(arrays: Sequence[Array]) -> float:
    """Returns the largest magnitude that is no outlier."""
    stride = sum(np.count_nonzero(each) for each in arrays) // SAMPLED + 1
    some = np.sort(np.concatenate([sizes[::stride] for sizes in _sizes(arrays)]))
    if not len(some):
        return 0.0
    upper = some[(len(some) - 1) // 2 : int(0.9 * (len(some) - 1)) + 1]
    below_gaps = upper[:-1][upper[1:] > GAP * upper[:-1]]
    bound = SPREAD * (below_gaps[0] if len(below_gaps) else upper[-1])
    largest = peak(arrays)
    if largest <= bound:
        return largest
    ordinary = max(float(sizes.max(initial=0, where=sizes <= bound)) for sizes in _sizes(arrays))
    return ordinary if largest > MIN_LOSS * ordinary else largest


def peak(arrays: Sequence[Array]) -> float:
    return max(max(float(each.max(initial=0)), -float(each.min(initial=0))) for each in arrays)


def bands(weight: Array, ordinary: float) -> Iterator[Array]:
    """Yields masks that divide the outliers into groups of like size."""
    sizes = np.abs(weight)
    left = sizes > ordinary
    while left.any():
        band = left & (sizes >= sizes[left].max() / BAND)
        left &= ~band
        yield band


def _sizes(arrays: Sequence[Array]) -> Iterator[Array]:
    """Yields the magnitudes that are not zero, a chunk at a time."""
    for values in arrays:
        for chunk in np.array_split(values, max(min(values.size // CHUNK, len(values)), 1)):
            yield np.abs(chunk[chunk != 0].astype(np.float32))
