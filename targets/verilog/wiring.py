"""A graph as the engine's layers: every signal is an image, and every projection a kernel on it.

A dense layer is an image of one pixel, and a matrix is a kernel that covers its whole source.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from neurodeploy.ir.graph import Graph, Max, Node, Population, Projection, State, Sum
from neurodeploy.ir.synapses import Array, Conv, OneToOne, Shape, Sparse, Window


def signed_bits(low: float, high: float) -> int:
    """Returns the bits of a two's complement that holds these values. It is at least two."""
    return max(int(high), -int(low) - 1, 1).bit_length() + 1


@dataclass(frozen=True, eq=False)
class Kernel:
    """The synapses of a projection, between a source and a target that are both images."""

    projection: Projection
    window: Window
    target: Shape
    diagonal: bool = False  # Each channel feeds only itself.
    shared: bool = True  # All pixels have the same weights.

    @cached_property
    def bits(self) -> int:
        weight = self.projection.synapses.weight
        return signed_bits(weight.min(initial=0), weight.max(initial=0))

    @cached_property
    def delays(self) -> list[int]:
        return np.unique(self.projection.steps).tolist() or [self.projection.delay]

    @cached_property
    def places(self) -> list[tuple[tuple[int, int], list[int], list[range]]]:
        """Returns each place of the kernel that is not always on the padding, with its offset in
        the source, and the rows and columns of the target for which it meets the source."""
        window, found = self.window, []
        for y, x in np.ndindex(*window.kernel):
            offset = [k * window.dilation[i] - window.padding[i] for i, k in enumerate((y, x))]
            spans = []
            for i, first in enumerate(offset):
                step, end = window.stride[i], window.out[i]
                last = (window.image[1 + i] - 1 - first) // step if step else end
                spans.append(range(max(-(first // (step or 1)), 0), min(last + 1, end)))
            found += [((y, x), offset, spans)] if all(spans) else []
        return found

    def values(self) -> tuple[Array, Array]:
        """Returns the weights, and the rank of each one's delay among the `delays`.

        Both are (target pixels or 1, channels, y, x, source channels or 1).
        """
        synapses = self.projection.synapses
        if isinstance(synapses, Conv):
            weight = synapses.weight.transpose(0, 2, 3, 1)[None]
            return weight, np.zeros_like(weight)
        weights, rows, columns, steps = self.projection.listed()
        source = (1, 1, 1) if self.diagonal else self.window.image
        both = np.zeros((2, prod(self.target), prod(source)), np.int16)
        ranks = np.searchsorted(self.delays, steps)
        both[:, rows, 0 if self.diagonal else columns] = weights, ranks
        both = both.reshape(2, self.target[0], -1, *source).transpose(0, 2, 1, 4, 5, 3)
        weight, rank = both[:, :1] if self.shared else both
        return weight, rank


@dataclass(frozen=True, eq=False)
class Pass:
    """One pass of the engine, which computes `node` and sends the signal of `sends`."""

    node: Node
    sends: Node
    image: Shape
    listed_as: Shape  # the image that its readers see
    sums: tuple[tuple[Kernel, ...], ...]  # The kernels of one sum are floored together.

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for kernels in self.sums for kernel in kernels]

    @property
    def pixels(self) -> int:
        return prod(self.image[1:])

    @property
    def lists(self) -> int:
        return prod(self.listed_as[1:])


def layers_of(graph: Graph) -> tuple[list[Pass], Window | None]:
    """Returns the layers, and the tiles whose sums take the place of the input, if any."""
    is_shown = any(output.source == graph.input.name for output in graph.outputs)
    tiles = None if is_shown or len(graph.readers(graph.input.name)) > 1 else graph.input_tiles
    sends: dict[str, Node] = {graph.input.name: graph.nodes[1]} if tiles else {}
    for each in graph.populations:
        if not graph.is_heard(each.name):
            sends[each.name] = next(iter(graph.states(each.name)), each)
    spared = {each.name for name, each in sends.items() if each.name != name}

    # A signal that only matrices read is one list, whatever its image.
    images, in_place = _images(graph), {name for n in graph.nodes for name, _ in _windows(n)}
    in_place |= {p.source for _, p in graph.projections() if isinstance(p.synapses, OneToOne)}
    listed = {k: image if k in in_place else (prod(image), 1, 1) for k, image in images.items()}
    layers = []
    for node in (each for each in graph.nodes if each.name not in spared):
        sent = sends.get(node.name, node)
        image = (listed if node is graph.input else images)[sent.name]
        sums = (tuple(_kernels(each, listed[each.source], image)) for each in _fed(node, listed))
        layers.append(Pass(node, sent, image, listed[sent.name], tuple(filter(None, sums))))
    return layers, tiles


def _windows(node: Node) -> Iterator[tuple[str, Window]]:
    """Yields each source that a node reads through a window."""
    if isinstance(node, Max):
        yield node.source, node.window
    for each in getattr(node, "inputs", ()):
        if isinstance(each.synapses, Conv):
            yield each.source, each.synapses.window


def _images(graph: Graph) -> dict[str, Shape]:
    """Returns each signal's image: that which its windows give, or else that which others read."""
    given: dict[str, Shape] = {}
    wanted: dict[str, Shape] = {}
    for node in graph.nodes:
        for name, window in _windows(node):
            source = graph.by_name[name]
            wanted.setdefault(source.source if isinstance(source, State) else name, window.image)
            given.setdefault(node.name, (node.size // prod(window.out), *window.out))
    images: dict[str, Shape] = {}
    for node in graph.nodes:
        alike = [p.source for p in getattr(node, "inputs", ()) if isinstance(p.synapses, OneToOne)]
        alike += [node.source] if isinstance(node, State) else []
        choices = [given.get(node.name), *map(images.get, alike), wanted.get(node.name)]
        images[node.name] = next(filter(None, choices), (node.size, 1, 1))
    return images


def _fed(node: Node, images: dict[str, Shape]) -> Iterator[Projection]:
    """Yields a node's projections. A maximum has one for each place of its window."""
    if isinstance(node, Sum | Population):
        yield from sorted(node.inputs, key=lambda projection: projection.delay)
    elif isinstance(node, Max) and images[node.source] == (window := node.window).image:
        for place in np.ndindex(*window.kernel):
            padding = tuple(window.padding[i] - k * window.dilation[i] for i, k in enumerate(place))
            ones: Array = np.ones((window.image[0], 1, 1, 1), np.int8)
            shifted = replace(window, kernel=(1, 1), padding=padding)
            yield Projection(node.source, Conv(ones, shifted))
    elif isinstance(node, Max):
        ones, rows, size = np.ones(node.size, np.int8), np.arange(node.size), prod(window.image)
        for columns in window.places():
            yield Projection(node.source, Sparse(ones, rows, columns, size, node.size))


def _kernels(projection: Projection, source: Shape, target: Shape) -> Iterator[Kernel]:
    synapses = projection.synapses
    if isinstance(synapses, Conv):
        if (synapses.window.image, synapses.out_image) == (source, target):
            diagonal = synapses.groups == source[0] == target[0]
            conv = synapses if diagonal or synapses.groups == 1 else synapses.plain()
            kernel = Kernel(replace(projection, synapses=conv), conv.window, target, diagonal)
            yield from [kernel] if kernel.places else []
            return
        projection = replace(projection, synapses=(synapses := Sparse.of(synapses.matrix())))
    if isinstance(synapses, OneToOne) and source == target:
        both = np.array(np.broadcast_arrays(synapses.weight, projection.steps))
        both = both.reshape(2, target[0], -1)
        shared = bool((both == both[..., :1]).all())
        yield Kernel(projection, Window.over(source, (1, 1)), target, True, shared)
        return
    window = Window(source, source[1:], (0, 0), (0, 0), (1, 1), target[1:])
    for part in _once_each(projection) if isinstance(synapses, Sparse) else [projection]:
        yield Kernel(part, window, target, shared=prod(target[1:]) == 1)


def _once_each(projection: Projection) -> Iterator[Projection]:
    """Splits listed synapses, so that no part has two between the same neurons."""
    sizes = projection.synapses.size_in, projection.synapses.size_out
    weight, rows, columns, steps = projection.listed()
    left = np.arange(len(weight))
    while len(left):
        _, first = np.unique(rows[left].astype(np.int64) * sizes[0] + columns[left], True)
        taken, left = left[first], np.delete(left, first)
        synapses = Sparse(weight[taken], rows[taken], columns[taken], *sizes)
        yield replace(projection, synapses=synapses, delay=0, delays=steps[taken])
