"""A program that can be trained.

Its forward pass is the simulator itself, so what is trained is exactly what is deployed. The way
back reads the simulator's own buffers: it takes a surrogate for the spike, and passes straight
through every rounding.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurodeploy.finetuning.backward import Backward
from neurodeploy.finetuning.device_backward import DeviceBackward
from neurodeploy.ir import Array, Conv, Dense, Graph, Population, Projection, spread
from neurodeploy.ir.verify import verify
from neurodeploy.ir.widths import BYTE_MAX
from neurodeploy.passes.quantizer.fitting import SLOW
from neurodeploy.sim.machine import Machine
from neurodeploy.sim.packing import Packed
from neurodeploy.sim.session import DEVICE


class Trainable(nn.Module):
    """Trains dense and convolution weights, and offsets to the biases, all in units of weight."""

    def __init__(
        self,
        graph: Graph,
        top: int,
        remainders: dict[Projection, Array],
        pruned: dict[Projection, Array] | None = None,
    ) -> None:
        """`remainders` is what rounding left of each weight: those near a boundary move first.
        `pruned` marks the weights that stay zero."""
        super().__init__()
        assert graph.arithmetic
        self.start, self.top, self.arithmetic = graph, top, graph.arithmetic
        self.pruned = {key: torch.from_numpy(mask) for key, mask in (pruned or {}).items()}
        self.weights: dict[Projection, nn.Parameter] = {}
        self.offsets: dict[str, nn.Parameter] = {}
        for node in graph.populations:
            for projection in node.inputs:
                if isinstance(projection.synapses, Dense | Conv):
                    left = np.clip(remainders.get(projection, 0), -0.45, 0.45)
                    latent = torch.tensor(projection.synapses.weight + left, dtype=torch.float32)
                    # It lies input by input, as the kernels and its gradient have it.
                    latent = latent.movedim(0, -1).contiguous().movedim(-1, 0)
                    self.weights[projection] = nn.Parameter(latent)
            # A layer without a bias keeps none, unless its device always has one.
            if node.bias.any() or node.drive.any() or self.arithmetic.adds_in_turn:
                self.offsets[node.name] = nn.Parameter(torch.zeros(node.shape[0]))
        self.all = nn.ParameterList([*self.weights.values(), *self.offsets.values()])
        self.spike_prices: dict[str, float] = {}  # what each spike of a layer adds to the loss
        self._machine: Machine | None = None
        self._ran: Backward | None = None

    def graph(self) -> Graph:
        """Returns the integer graph as it stands."""
        verify(graph := self._unverified())
        return graph

    def forward(self, x: Array, threads: int = 1) -> list[Tensor]:
        """Returns the integer outputs for x (samples, steps, ...). Call backward before the
        next."""
        graph, x = self._unverified(), np.asarray(x).reshape(*x.shape[:2], -1)
        self._ran = None  # A device may have no room for two runs.
        if device := DEVICE.get():
            self._ran = DeviceBackward(graph, x, device)
        else:
            self._ran = Backward(graph, self._simulated(graph, x, threads))
        return list(_Ran.apply(self, self._ran, *self.all))

    def spikes(self, name: str) -> int:
        """Returns how often a layer's neurons fired in the last run."""
        assert self._ran
        return self._ran.spikes(name)

    def _simulated(self, graph: Graph, x: Array, threads: int) -> Machine:
        machine, shape = self._machine, (len(x), x.shape[1], threads)
        if not machine or not machine.packed.renew(graph):
            machine = Machine(Packed(graph), *shape, for_gradients=True)
        elif (machine.samples, machine.steps, machine.threads) != shape:
            machine = Machine(machine.packed, *shape, for_gradients=True)
        self._machine = machine
        machine.reset()
        machine.run(x, last=True)
        return machine

    def _unverified(self) -> Graph:
        return self.start.map_populations(self._rounded)

    def _rounded(self, node: Population) -> Population:
        inputs = list(node.inputs)
        for index, projection in enumerate(inputs):
            if projection in self.weights:
                top = min(self.top, 2 ** (projection.bits - 1) - 1) if projection.bits else self.top
                latent = self.weights[projection].data.clamp_(-top - 1.49, top + 0.49)
                if projection in self.pruned:
                    latent.masked_fill_(self.pruned[projection], 0)
                weight = np.empty_like(latent.numpy(), "i1" if top <= BYTE_MAX else "i2")
                np.rint(latent.numpy(), out=weight, casting="unsafe")
                inputs[index] = projection.with_weight(weight)
        node = replace(node, inputs=tuple(inputs))
        if node.name not in self.offsets:
            return node
        offset = self.offsets[node.name].detach().numpy()

        def moved(values: Array, unit: float) -> Array:
            size = max(len(values), len(offset))
            return spread(values, size) + unit * spread(offset, size)

        unit: float = self.arithmetic.unit
        if self.arithmetic.adds_in_turn:  # The drive gives what a bias in the current would.
            alpha = min(node.alpha.mean() / self.arithmetic.decay_one, SLOW)
            unit *= 2 ** min((p.exponent for p in inputs), default=0) * alpha / (1 - alpha)
        elif node.alpha.any():
            return replace(node, bias=np.rint(moved(node.bias, 1)).astype(np.int32))
        drive = moved(node.drive, unit)
        return node.having(drive=self.arithmetic.nearest_drive(drive))


class _Ran(torch.autograd.Function):
    """The outputs of a machine that has run, as a function of the model's parameters."""

    @staticmethod
    def forward(context: Any, model: Trainable, ran: Backward, *_: Tensor) -> Any:
        context.ran = model, ran
        return tuple(torch.from_numpy(each).float() for each in ran.outputs)

    @staticmethod
    def backward(context: Any, *of_outputs: Tensor) -> Any:
        model, ran = context.ran
        pairs = zip(model.start.projections(), ran.graph.projections(), strict=True)
        trained = [now for (_, first), (_, now) in pairs if first in model.weights]
        of_weights, of_biases = ran.run(of_outputs, set(trained), model.spike_prices)
        return None, None, *map(of_weights.get, trained), *map(of_biases.get, model.offsets)
