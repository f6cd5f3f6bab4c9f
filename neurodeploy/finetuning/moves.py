"""The ways to make a float graph cheaper. Each keeps a `share` of something, if it can."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Protocol

import numpy as np

from neurodeploy.data.batches import Batch
from neurodeploy.finetuning import channels
from neurodeploy.ir import Array, Conv, Dense, Graph, Population, Projection, Shape, Sum, Window
from neurodeploy.passes.quantizer.rounding import round_balanced
from neurodeploy.passes.weight_bits import layer_name
from neurodeploy.sim.session import Simulator
from neurodeploy.support.wording import count_of, shape_text

LEAK = 0.7  # of the membrane that spikes are taken to meet
CLIPS = np.geomspace(0.15, 1, 8, dtype=np.float32)  # of the largest weight, to fill the range
POOLED = "input (coarser)"


@dataclass(frozen=True, eq=False)
class Model:
    """A float graph on its way down, and some input that shows what its layers do."""

    graph: Graph
    bits: int  # of the weights that state none
    frame: Shape | None  # where the input is binned events
    samples: list[Batch]

    def signals(self, names: list[str]) -> Iterator[list[Array]]:
        for x, _ in self.samples if names else ():
            yield Simulator.run(self.graph, x, names).signals

    def swapped(self, old: Projection, new: Projection) -> Graph:
        return self.graph.map_projections(lambda each: new if each is old else each)


class Move(Protocol):
    @property
    def key(self) -> tuple[str, str]:
        """Returns its layer and its kind, which stay the same while the graph shrinks."""

    def apply(self, share: float) -> Graph | None: ...

    def state(self) -> str:
        """Returns what its layer has now, in words."""


def moves(model: Model) -> dict[tuple[str, str], Move]:
    found: list[Move] = [Narrow(model, group) for group in channels.groups(model.graph)]
    names: list[str] = []
    for node in model.graph.populations:
        for each in node.inputs:
            if isinstance(each.synapses, Dense | Conv):
                names.append(name := layer_name(node, each))
                name += f" ({names.count(name)})" * (names.count(name) > 1)
                found += [Shorten(model, name, each), Prune(model, name, each)]
    if model.frame:
        found.append(Coarsen(model, model.frame))
    return {move.key: move for move in found}


@dataclass(frozen=True, eq=False)
class Narrow:
    """Removes neurons or channels."""

    model: Model
    group: channels.Group

    @property
    def key(self) -> tuple[str, str]:
        return self.group.name, "neurons"

    def apply(self, share: float) -> Graph:
        count = int(np.clip(round(share * self.group.channels), 1, self.group.channels - 1))
        return channels.narrowed(self.model.graph, self.group, count, self._moments)

    def state(self) -> str:
        is_image = self.model.graph.by_name[self.group.name].size > self.group.channels
        return count_of(self.group.channels, "channel" if is_image else "neuron")

    @cached_property
    def _moments(self) -> dict[str, Array]:
        """Returns the channels' products as the next layer feels them, summed with a leak."""
        count = self.group.channels
        names = sorted({each.source for _, each in channels.readers(self.model.graph, self.group)})
        found = {name: np.zeros((count, count)) for name in names}
        for signals in self.model.signals(names):
            for name, signal in zip(names, signals, strict=True):
                felt = signal.astype(np.float32).reshape(*signal.shape[:2], count, -1)
                for step in range(1, felt.shape[1]):
                    felt[:, step] += LEAK * felt[:, step - 1]
                rows = felt.transpose(0, 1, 3, 2).reshape(-1, count)
                found[name] += rows.T @ rows
        return found


@dataclass(frozen=True, eq=False)
class Shorten:
    """Halves the bits of a layer's weights, which the quantizer then rounds."""

    model: Model
    name: str
    projection: Projection

    @property
    def key(self) -> tuple[str, str]:
        return self.name, "bits"

    @property
    def bits(self) -> int:
        return min(self.projection.bits or self.model.bits, self.model.bits)

    @property
    def fewer(self) -> int:
        return 2 ** ((self.bits - 1).bit_length() - 1)

    def apply(self, share: float) -> Graph | None:
        shorter = replace(self.projection, bits=self.fewer)
        return self.model.swapped(self.projection, shorter) if self.bits > 2 else None

    def rounded(self) -> Graph:
        """Returns the graph with about the error that the quantizer will leave."""
        weight, top = self.projection.synapses.weight, 2 ** (self.fewer - 1)
        rows = weight.reshape(len(weight), -1)
        steps = (np.abs(rows).max(axis=1, keepdims=True) + 1e-30) / (top - 1) * CLIPS
        errors = [
            np.square(np.rint(rows / step).clip(-top, top - 1) * step - rows).sum(axis=1)
            for step in steps.T[:, :, None]
        ]
        step = np.take_along_axis(steps, np.argmin(errors, axis=0)[:, None], axis=1)
        found = round_balanced((rows / step).clip(-top, top - 1)) * step
        rounded = self.projection.with_weight(found.astype(np.float32).reshape(weight.shape))
        return self.model.swapped(self.projection, rounded)

    def state(self) -> str:
        return f"{self.bits}-bit weights"


@dataclass(frozen=True, eq=False)
class Prune:
    """Sets the weights that carry least to zero."""

    model: Model
    name: str
    projection: Projection

    @property
    def key(self) -> tuple[str, str]:
        return self.name, "weights"

    def apply(self, share: float) -> Graph | None:
        weight = self.projection.synapses.weight
        if (present := np.count_nonzero(weight)) < 2:
            return None
        count = int(np.clip(round(share * present), 1, present - 1))
        kept = np.zeros(weight.size, np.float32)
        places = np.argpartition(self._carried, -count, axis=None)[-count:]
        kept[places] = weight.flat[places]
        pruned = replace(self.projection.with_weight(kept.reshape(weight.shape)), pruned=True)
        return self.model.swapped(self.projection, pruned)

    def state(self) -> str:
        return count_of(int(np.count_nonzero(self.projection.synapses.weight)), "nonzero weight")

    @cached_property
    def _carried(self) -> Array:
        """Weighs each weight by its input. One that these samples leave silent still counts."""
        synapses, source = self.projection.synapses, self.projection.source
        weight = np.abs(synapses.weight)
        if not isinstance(synapses, Dense):
            return weight
        squares = [
            np.einsum("ijk,ijk->k", each, each, dtype=np.float32, casting="unsafe")
            for (each,) in self.model.signals([source])
        ]
        sizes = np.sqrt(np.sum(squares, axis=0))
        return weight * (sizes + (sizes.mean() or 1))


@dataclass(frozen=True, eq=False)
class Coarsen:
    """Sums the events of neighbouring pixels, where only dense layers read them.

    The program still takes the frame that it was compiled for, so no caller has to change.
    """

    model: Model
    whole: Shape
    key = "input", "frame"

    @property
    def frame(self) -> Shape:
        pooled = self.model.graph.by_name.get(POOLED)
        return pooled.shape if pooled else self.whole

    def apply(self, share: float) -> Graph | None:
        graph, (channels, *size) = self.model.graph, self.frame
        source = POOLED if POOLED in graph.by_name else graph.input.name
        read = [(node, p) for node, p in graph.projections() if p.source == source]
        is_plain = len(graph.readers(source)) == len({node.name for node, _ in read}) and all(
            isinstance(node, Population) and isinstance(p.synapses, Dense) and p.delays is None
            for node, p in read
        )
        if not is_plain or prod(size) == 1 or any(o.source == source for o in graph.outputs):
            return None
        before = self._kernel(graph)
        kernel = tuple(min(2 * k, n) for k, n in zip(before, self.whole[1:], strict=True))
        pool = Conv.sum_pool(Window.tiling(self.whole, kernel))
        mean = Conv.sum_pool(Window.tiling(self.frame, (min(2, size[0]), min(2, size[1]))))
        members = mean.apply(np.ones((1, prod(self.frame))))

        def coarser(each: Projection) -> Projection:
            if each.source != source:
                return each
            weight = (mean.apply(each.synapses.weight) / members).astype(np.float32)
            return replace(each, source=POOLED, synapses=Dense(weight))

        node = Sum(POOLED, (channels, *pool.window.out), (Projection(graph.input.name, pool),))
        rest = [each for each in graph.map_projections(coarser).nodes[1:] if each.name != POOLED]
        return replace(graph, nodes=(graph.input, node, *rest), layers=None)

    def state(self) -> str:
        return f"a frame of {shape_text(self.frame)}"

    def _kernel(self, graph: Graph) -> Shape:
        pools = [p.synapses for node, p in graph.projections() if node.name == POOLED]
        return next((each.window.kernel for each in pools if isinstance(each, Conv)), (1, 1))
