"""The memory of a few samples, for one block of steps."""

from math import prod
from typing import Any

import numpy as np

from neurodeploy.ir import Array, State
from neurodeploy.sim.memory import buffer
from neurodeploy.sim.neuron_kernels import LANES
from neurodeploy.sim.packing import Packed
from neurodeploy.sim.signal_kernels import padded


class Buffers:
    def __init__(
        self, packed: Packed, samples: int, steps: int, threads: int, for_gradients: bool
    ) -> None:
        graph = packed.graph
        self.samples, self.threads = samples, threads
        self.history = dict.fromkeys(graph.by_name, 0)  # the steps that are kept for delays
        for _, projection in graph.projections():
            self.history[projection.source] = max(self.history[projection.source], projection.delay)
        self.signals = {
            node.name: buffer(
                (self.history[node.name] + steps, samples, padded(node.size)),
                packed.signal_types[node.name],
            )
            for node in graph.nodes
        }
        self.states, self.notes, self.traces = {}, {}, {}
        notes_type = np.int64 if graph.is_fixed_point else np.float32
        self.all_notes = buffer((len(graph.populations), threads, 4 * LANES), notes_type)
        for node, notes in zip(graph.populations, self.all_notes, strict=True):
            self.states[node.name] = buffer((3, samples, padded(node.size)), packed.sum_type)
            self.notes[node.name] = notes
        traced: set[tuple[str, str]] = {
            (node.name, "w") for node in graph.populations if for_gradients
        }
        traced |= {(tap.source, tap.variable) for tap in graph.nodes if isinstance(tap, State)}
        for name, variable in traced:
            shape = (steps, samples, padded(graph.by_name[name].size))
            self.traces[name, variable] = buffer(shape, packed.sum_type)
        # Whether this block starts from `states`, whether a later one will need them, and whether
        # a membrane has saturated since the last rest.
        self.flags = np.zeros(3, bool)
        self._scratch: dict[tuple[Any, ...], Array] = {}

    def frames(self, name: str, start: int, stop: int) -> Array:
        """A signal at these steps of the block, as (steps * samples, padded size)."""
        signal, offset = self.signals[name], self.history[name]
        return signal[offset + start : offset + stop].reshape(-1, signal.shape[2])

    def room(self, key: tuple[Any, ...], shape: tuple[int, ...], dtype: Any) -> Array:
        """Scratch memory, shared by all who ask with the same key and about the same size."""
        size = int(prod(shape))
        slot = (key, np.dtype(dtype), max(size, 2**14).bit_length())
        if slot not in self._scratch:
            self._scratch[slot] = buffer((2 ** slot[2],), dtype)
        return self._scratch[slot][:size].reshape(shape)

    def currents(self, key: Any, shape: tuple[int, ...], dtype: Any) -> Array:
        """Zeros: whatever reads currents also clears them."""
        return self.room(("currents", key), shape, dtype)

    def clear_currents(self) -> None:
        for (key, *_), each in self._scratch.items():
            if key[0] == "currents":
                each.fill(0)
