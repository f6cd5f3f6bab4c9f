"""The memory of a few samples, for one block of steps."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.sim.memory import buffer
from neurodeploy.sim.neuron_kernels import LANES, trace_bits
from neurodeploy.sim.packing import Packed
from neurodeploy.sim.signal_kernels import padded


class Traces(NamedTuple):
    """The values of a population's step that are recorded, each in a row of `values`."""

    names: list[str]
    bits: int
    values: Array


class Buffers:
    def __init__(
        self, packed: Packed, samples: int, steps: int, threads: int, for_gradients: bool
    ) -> None:
        graph = packed.graph
        self.samples, self.threads = samples, threads
        self.history = dict.fromkeys(graph.by_name, 0)  # the steps that are kept for delays
        for _, projection in graph.projections():
            self.history[projection.source] = max(
                self.history[projection.source], projection.longest
            )
        # Whatever its limit, the input is mostly small counts. So it is bytes until it needs more.
        types = packed.signal_types | {graph.input.name: np.uint8}
        self.signals = {
            node.name: buffer(
                (self.history[node.name] + steps, samples, padded(node.size)), types[node.name]
            )
            for node in graph.nodes
        }
        self.states, self.notes = {}, {}
        self.traces: dict[str, Traces] = {}
        notes_type = np.int64 if graph.arithmetic else np.float32
        self.all_notes = buffer((len(graph.populations), threads, 4 * LANES), notes_type)
        for node, notes in zip(graph.populations, self.all_notes, strict=True):
            step, frame = packed.steps[node.name], (samples, padded(node.size))
            self.states[node.name] = buffer((2, len(step.after), *frame), packed.sum_type)
            self.notes[node.name] = notes
            bits = {
                name: bit
                for name, bit in trace_bits(node.kind, step, graph.arithmetic).items()
                if (graph.is_read(node.name, name) if name in step.after else for_gradients)
            }
            values = buffer((len(bits), steps * prod(frame)), packed.sum_type)
            self.traces[node.name] = Traces(list(bits), sum(bits.values()), values)
        # Whether this block starts from `states`, whether a later one will need them, and whether
        # a state has saturated since the last rest.
        self.flags = np.zeros(3, bool)
        self._scratch: dict[tuple[Any, ...], Array] = {}

    def frames(self, name: str, start: int, stop: int) -> Array:
        """Returns a signal at these steps of the block, as (steps * samples, padded size)."""
        signal, offset = self.signals[name], self.history[name]
        return signal[offset + start : offset + stop].reshape(-1, signal.shape[2])

    def scratch(self, key: tuple[Any, ...], shape: tuple[int, ...], dtype: Any) -> Array:
        """Returns memory that all share who ask with the same key and about the same size."""
        size = int(prod(shape))
        slot = (key, np.dtype(dtype), max(size, 2**14).bit_length())
        if slot not in self._scratch:
            self._scratch[slot] = buffer((2 ** slot[2],), dtype)
        return self._scratch[slot][:size].reshape(shape)

    def currents(self, key: Any, shape: tuple[int, ...], dtype: Any) -> Array:
        """Returns zeros to add sums to. Whatever reads currents also clears them."""
        return self.scratch(("currents", key), shape, dtype)

    def clear_currents(self) -> None:
        for (key, *_), each in self._scratch.items():
            if key[0] == "currents":
                each.fill(0)
