"""Keeping track of the user's own layers while the builder folds them into projections."""

from collections import Counter
from dataclasses import replace

import numpy as np

from neurodeploy.ir import Array, Graph, Projection, Synapses, UserLayer, compact
from neurodeploy.ir.counting import dense_operations, fan_out, sizes
from neurodeploy.support.wording import fresh_name


class LayerLog:
    def __init__(self) -> None:
        self._layers: dict[str, UserLayer] = {}
        self._holders: dict[str, list[str]] = {}
        self._merged: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._holders

    def reserve(self, name: str) -> str:
        """Returns a free name. A module that is called twice in a step is two layers."""
        chosen = fresh_name(name, self._holders)
        self._holders[chosen] = []
        return chosen

    def add(
        self,
        name: str,
        inputs: tuple[Projection, ...],
        bias: Array,
        synapses: Synapses,
        operations: int | None,
    ) -> None:
        operations = dense_operations(synapses) if operations is None else int(operations)
        bias = compact(bias.astype(np.float32), ())
        self._layers[name] = UserLayer(
            name, operations, (), inputs, bias, fan_out(synapses), sizes(synapses)
        )

    def add_taps(self, name: str, taps: list[Synapses]) -> None:
        """Notes a layer that reads several steps, which only its own projections can count."""
        self._layers[name] = UserLayer(name, sum(map(dense_operations, taps)), ())

    def hold(self, node: str, layers: dict[str, bool]) -> None:
        """Notes that these layers have become inputs of a node, each whole or merged."""
        for name, whole in layers.items():
            self._holders[name].append(node)
            if not whole:
                self._merged.add(name)

    def layers(self, network: Graph) -> tuple[UserLayer, ...]:
        """Returns the layers that the graph has kept. One that is a projection needs no copy."""
        labels = Counter(projection.label for _, projection in network.projections())
        kept = []
        for name, layer in self._layers.items():
            holders = tuple(each for each in self._holders[name] if each in network.by_name)
            if labels[name] == 1 and name not in self._merged:
                kept.append(UserLayer(name, layer.operations, holders))
            elif holders:
                kept.append(replace(layer, holders=holders))
        return tuple(kept)
