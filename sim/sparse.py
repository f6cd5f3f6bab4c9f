"""Input as a list of its nonzero values, so that event data need never be dense."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from neurodeploy.ir import Array, Shape


def is_sparse(x: Any) -> bool:
    """Returns whether it is a sparse tensor of PyTorch's or a sparse array of SciPy's."""
    return "sparse" in str(getattr(x, "layout", "")) or hasattr(x, "tocoo")


@dataclass(frozen=True)
class SparseFrames:
    """Stands for an array (samples, steps, size), as far as the engine uses one."""

    spans: Array  # (samples, steps, 2): where each frame's values start and stop
    places: Array  # of each value, in its frame
    values: Array
    size: int

    @classmethod
    def of(cls, x: Any) -> SparseFrames:
        """Takes a sparse (samples, steps, ...). Values in the same place add up."""
        if hasattr(x, "tocoo"):
            (x := x.tocoo(copy=True)).sum_duplicates()
            indices, values = x.coords, x.data
        else:
            x = x.detach().cpu().to_sparse()
            x = (x.to_dense().to_sparse() if x.dense_dim() else x).coalesce()
            values = x.values().float() if "bfloat" in str(x.dtype) else x.values()
            indices, values = x.indices().numpy(), values.numpy()
        samples, steps, *frame = x.shape
        # Both libraries have sorted them. The kernel checks no bounds, and this does.
        frames = np.ravel_multi_index(tuple(indices[:2]), (samples, steps))
        places = np.ravel_multi_index(tuple(indices[2:]), frame)
        starts = frames.searchsorted(np.arange(samples * steps + 1))
        spans = np.stack([starts[:-1], starts[1:]], axis=1).reshape(samples, steps, 2)
        return cls(spans, places, values, prod(frame))

    @property
    def shape(self) -> Shape:
        return (*self.spans.shape[:2], self.size)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, part: Any) -> SparseFrames:
        return replace(self, spans=self.spans[part])

    def reshape(self, *flat: int) -> SparseFrames:
        return self

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        dense = np.zeros(self.shape, dtype or self.values.dtype)
        for frame in np.ndindex(*self.shape[:2]):
            part = slice(*self.spans[frame])
            dense[frame][self.places[part]] = self.values[part]
        return dense
