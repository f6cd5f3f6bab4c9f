"""The four linear maps that connect layers.

Every signal is flat, in PyTorch's order, so a reshape is no operation at all. Each map has:

- `apply(x)`: the map on `x` of shape (frames, size_in).
- `matrix()`: the same map as a sparse (size_out, size_in) matrix.
- `totals(values)`: for values shaped like `weight`, their sum over each output's synapses.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# `serialization` knows an array by this type's origin, which NumPy's own alias hides since 2.5.
Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]
Shape = tuple[int, ...]
PATCH_VALUES = 2**22  # that a convolution's windows are copied to at once


@dataclass(frozen=True)
class Window:
    """A kernel sliding over (channels, height, width); all other fields are (y, x) pairs.

    Output `o` reads `o * stride - padding + k * dilation`. The padding after the image is
    whatever `out` needs, which also covers "same" with even kernels and PyTorch's ceil_mode.
    """

    image: Shape
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    out: Shape

    @classmethod
    def over(
        cls,
        image: Shape,
        kernel: Shape,
        stride: Shape = (1, 1),
        padding: Shape | str = (0, 0),
        dilation: Shape = (1, 1),
    ) -> Window:
        """Returns the window that PyTorch uses for these arguments."""
        reach = [(k - 1) * d for k, d in zip(kernel, dilation, strict=True)]
        if isinstance(padding, str):
            added = reach if padding == "same" else [0, 0]
        else:
            added = [2 * p for p in padding]
        out = tuple((image[1 + i] + added[i] - reach[i] - 1) // stride[i] + 1 for i in (0, 1))
        return cls(image, kernel, stride, (added[0] // 2, added[1] // 2), dilation, out)

    @classmethod
    def tiling(cls, image: Shape, kernel: Shape) -> Window:
        """Returns tiles that cover the whole image, where the last may be cut off."""
        out = tuple(-(-size // each) for size, each in zip(image[1:], kernel, strict=True))
        return cls(image, kernel, kernel, (0, 0), (1, 1), out)

    @property
    def span(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    @property
    def padding_after(self) -> Shape:
        """Returns the padding behind the image, which is negative where its end is never read."""
        return tuple(
            (self.out[i] - 1) * self.stride[i] + self.span[i] - self.image[1 + i] - self.padding[i]
            for i in (0, 1)
        )

    def taps(self, x: Array, fill: float = 0) -> Iterator[tuple[int, int, Array]]:
        """Yields each kernel position, with what it reads of `x`: (frames, channels, *out)."""
        edges = [(p, max(q, 0)) for p, q in zip(self.padding, self.padding_after, strict=True)]
        padded = np.pad(x.reshape(-1, *self.image), [(0, 0), (0, 0), *edges], constant_values=fill)
        for ky, kx in np.ndindex(*self.kernel):
            read = padded[:, :, ky * self.dilation[0] :, kx * self.dilation[1] :]
            read = read[:, :, :: self.stride[0], :: self.stride[1]]
            yield ky, kx, read[:, :, : self.out[0], : self.out[1]]

    def places(self) -> Array:
        """Returns the input that each (kernel position, output) reads. Padding repeats a real
        one."""
        reads = np.array(
            [read.ravel() for _, _, read in self.taps(np.arange(prod(self.image)), -1)]
        )
        return np.where(reads < 0, reads.max(axis=0), reads)


@dataclass(frozen=True, eq=False)
class Dense:
    """Synapses from every input to every output. `weight` is (out, in)."""

    weight: Array

    @property
    def size_in(self) -> int:
        return self.weight.shape[1]

    @property
    def size_out(self) -> int:
        return self.weight.shape[0]

    def apply(self, x: Array) -> Array:
        return x @ self.weight.T

    def matrix(self) -> csr_array:
        from scipy.sparse import csr_array

        return csr_array(self.weight)

    def totals(self, values: Array) -> Array:
        return values.sum(axis=1)


@dataclass(frozen=True, eq=False)
class Conv:
    """A convolution with zero padding. `weight` is (out channels, in channels per group, y, x)."""

    weight: Array
    window: Window

    @classmethod
    def sum_pool(cls, window: Window) -> Conv:
        return cls(np.ones((window.image[0], 1, *window.kernel)), window)

    @property
    def groups(self) -> int:
        return self.window.image[0] // self.weight.shape[1]

    @property
    def out_image(self) -> Shape:
        return (self.weight.shape[0], *self.window.out)

    @property
    def size_in(self) -> int:
        return prod(self.window.image)

    @property
    def size_out(self) -> int:
        return prod(self.out_image)

    def apply(self, x: Array) -> Array:
        window, groups, dtype = self.window, self.groups, np.result_type(x, self.weight)
        weight = self.weight.astype(dtype, copy=False).reshape(groups, -1, self.weight[0].size)
        total = np.empty((len(x), *weight.shape[:2], prod(window.out)), dtype)
        shape = (window.image[0], *window.kernel, *window.out)
        for start in range(0, len(x), count := max(PATCH_VALUES // prod(shape), 1)):
            patches = np.empty((len(frames := x[start : start + count]), *shape), dtype)
            for ky, kx, read in window.taps(frames):
                patches[:, :, ky, kx] = read
            columns = patches.reshape(len(frames), groups, weight.shape[2], -1)
            np.matmul(weight, columns, out=total[start : start + count])
        return total.reshape(len(x), self.size_out)

    def matrix(self) -> csr_array:
        channels, per_group = self.weight.shape[:2]
        targets = np.arange(self.size_out).reshape(channels, -1)
        first_source = np.arange(channels) // (channels // self.groups) * per_group
        parts = []
        for ky, kx, read in self.window.taps(np.arange(self.size_in), fill=-1):
            out, within = np.nonzero(self.weight[:, :, ky, kx])
            columns = read.reshape(self.window.image[0], -1)[first_source[out] + within]
            weight = np.broadcast_to(self.weight[out, within, ky, kx, None], columns.shape)
            inside = columns >= 0
            parts.append((weight[inside], targets[out][inside], columns[inside]))
        weight, rows, columns = (np.concatenate(part) for part in zip(*parts, strict=True))
        return Sparse(weight, rows, columns, self.size_in, self.size_out).matrix()

    def totals(self, values: Array) -> Array:
        """Outputs at the border are counted as if they had all their synapses."""
        return np.repeat(values.sum(axis=(1, 2, 3)), prod(self.window.out))

    def plain(self) -> Conv:
        """Returns the same map in one group, without dilation."""
        if self.groups == 1 and self.window.dilation == (1, 1):
            return self
        channels, per_group = self.weight.shape[:2]
        weight = np.zeros((channels, self.window.image[0], *self.window.span), self.weight.dtype)
        step_y, step_x = self.window.dilation
        for group, block in enumerate(np.split(self.weight, self.groups)):
            outs = slice(group * len(block), (group + 1) * len(block))
            weight[outs, group * per_group : (group + 1) * per_group, ::step_y, ::step_x] = block
        return Conv(weight, replace(self.window, kernel=self.window.span, dilation=(1, 1)))

    def symmetric(self) -> Conv:
        """Returns the same map with equal padding on both sides, for formats that have no other."""
        window = self.window
        if window == Window.over(
            window.image, window.kernel, window.stride, window.padding, window.dilation
        ):
            return self
        sides = list(zip(window.padding, window.padding_after, strict=True))
        padding = tuple(max(pair) for pair in sides)
        zeros = [(max(pair) - pair[0], max(pair) - pair[1]) for pair in sides]
        weight = np.pad(self.plain().weight, [(0, 0), (0, 0), *zeros])
        return Conv(weight, Window.over(window.image, weight.shape[2:], window.stride, padding))


@dataclass(frozen=True, eq=False)
class OneToOne:
    """Each output reads the input in its own place. `weight` is (size,)."""

    weight: Array

    @property
    def size_in(self) -> int:
        return len(self.weight)

    size_out = size_in

    def apply(self, x: Array) -> Array:
        return x * self.weight

    def matrix(self) -> csr_array:
        places = np.arange(self.size_in)
        return Sparse(self.weight, places, places, self.size_in, self.size_in).matrix()

    def totals(self, values: Array) -> Array:
        return values


@dataclass(frozen=True, eq=False)
class Sparse:
    """Any other wiring, listed synapse by synapse: input `columns[i]` to output `rows[i]`."""

    weight: Array
    rows: Array
    columns: Array
    size_in: int
    size_out: int

    @classmethod
    def of(cls, matrix: csr_array) -> Sparse:
        listed = matrix.tocoo()
        listed.eliminate_zeros()
        size_out, size_in = map(int, listed.shape)
        return cls(listed.data, listed.row, listed.col, size_in, size_out)

    def apply(self, x: Array) -> Array:
        return (self.matrix() @ x.T).T

    def matrix(self) -> csr_array:
        from scipy.sparse import csr_array

        return csr_array((self.weight, (self.rows, self.columns)), (self.size_out, self.size_in))

    def totals(self, values: Array) -> Array:
        return np.bincount(self.rows, values, self.size_out)


Synapses = Dense | Conv | OneToOne | Sparse
