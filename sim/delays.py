"""The two methods that apply synapses with delays of their own. The input that came chooses."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurodeploy.ir import Array, Projection
from neurodeploy.sim import delay_kernels, event_kernels, signal_kernels
from neurodeploy.sim.delay_kernels import FRAMES_AT_ONCE
from neurodeploy.sim.geometry import Scratch
from neurodeploy.sim.memory import memory_places
from neurodeploy.sim.methods import MIN_BUDGET, SUM_MAX
from neurodeploy.sim.script import KernelCall, call
from neurodeploy.sim.signal_kernels import WORD, padded

SCATTER_CYCLES = 1.5  # for a synapse and an event
COURSE_CYCLES = 5  # for a synapse and FRAMES_AT_ONCE frames


@dataclass(eq=False)
class DelayedSynapses:
    """A list of synapses between frames in memory order, sorted by input and then by delay."""

    weights: Array
    inputs: Array
    targets: Array
    delays: Array  # beyond the projection's least
    longest: int
    gain: int
    peak: int  # a power of two, which leaves trained weights some room

    @classmethod
    def of(cls, projection: Projection, have: int, want: int, dtype: Any) -> "DelayedSynapses":
        """`have` and `want` are the channels of the source's layout and of the target's."""
        synapses, gain = projection.synapses, 2 ** max(projection.exponent, 0)
        weight, rows, columns, steps = projection.listed(zeros=True)
        inputs = memory_places(synapses.size_in, have)[columns]
        order = np.lexsort((steps, inputs))
        peak = 2 ** (int(np.abs(weight, dtype=float).max(initial=1)) - 1).bit_length()
        targets, delays = memory_places(synapses.size_out, want)[rows], steps - projection.delay
        listed = weight[order].astype(dtype), inputs[order], targets[order], delays[order]
        return cls(*listed, projection.longest - projection.delay, gain, peak)

    def renew(self, other: "DelayedSynapses") -> bool:
        """Takes other weights into the arrays that calls are bound to, and returns if they fit."""
        self.weights = other.weights
        self.scaled[...], self.narrow[...] = other.scaled, other.weights[self.by_target]
        return other.peak <= self.peak

    @cached_property
    def scaled(self) -> Array:
        return self.weights * self.gain

    @cached_property
    def by_target(self) -> Array:
        return np.argsort(self.targets, kind="stable")

    @cached_property
    def narrow(self) -> Array:
        return self.weights[self.by_target].astype(np.int16)

    def calls(self, x: Array, samples: int, currents: Array, scratch: Scratch) -> list[KernelCall]:
        """Returns the calls that add the sums. `x` begins `longest` steps before `currents`."""
        if currents.dtype.kind == "f" or len(currents) < FRAMES_AT_ONCE:  # Floats have one order.
            return [self.sent_ahead(x, samples, currents)]
        count, most = len(self.weights), SUM_MAX // self.peak // MIN_BUDGET
        along = count * COURSE_CYCLES * -(-len(currents) // FRAMES_AT_ONCE) + currents.size / 2
        each_event = SCATTER_CYCLES * count / (self.inputs.max(initial=0) + 1)
        offers = np.array([(-np.inf, np.inf, 0, each_event), (-most, most, along, 0)])
        index = scratch("index", (x.size // WORD + 1, 2), np.int64)
        found = scratch("found", (4,), np.int64)

        def chosen(method: int) -> list[KernelCall]:
            if method == 1:
                return [self.sent_ahead(x, samples, currents)]
            return self._along_time(x, samples, currents, scratch, found)

        return [KernelCall(event_kernels.scan, (x, 0, offers, index, found), chosen)]

    def sent_ahead(self, x: Array, samples: int, currents: Array) -> KernelCall:
        starts, places = self._ahead(x.shape[1], samples * currents.shape[1])
        return call(delay_kernels.send_ahead, x, samples, starts, places, self.scaled, currents)

    def _ahead(self, width: int, step: int) -> tuple[Array, Array]:
        """Returns the kernel's starts and places. A cycle asks for them at each of its steps."""
        known = vars(self).setdefault("known", {})
        if (width, step) not in known:
            keys = self.inputs.astype(np.int64) * (self.longest + 1) + self.delays
            starts = np.searchsorted(keys, np.arange(width * (self.longest + 1) + 1))
            known[width, step] = starts.astype(np.int32), self.delays * step + self.targets
        return known[width, step]

    def _along_time(
        self, x: Array, samples: int, currents: Array, scratch: Scratch, found: Array
    ) -> list[KernelCall]:
        order, width = self.by_target, currents.shape[1]
        starts = np.searchsorted(self.targets[order], np.arange(width + 1))
        places = self.inputs * len(x) + (self.longest - self.delays) * samples
        sums = scratch("along time", currents.shape, np.int32)
        buffers = (
            scratch("by input", (padded(x.size),), np.int16),
            scratch("by output", (width * FRAMES_AT_ONCE,), np.int32),
            sums.ravel(),
        )
        synapses = (
            starts,
            places[order].astype(np.int32),
            self.narrow,
            self.gain,
            SUM_MAX // self.peak,
        )
        return [
            call(delay_kernels.sum_along_time, x.ravel(), x.shape[1], *synapses, found, *buffers),
            call(signal_kernels.drain_kernel(True), sums, 0, currents),
        ]
