"""A run for training on one of PyTorch's devices, and the way back through it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from neurodeploy.finetuning.backward import Backward, Gradients
from neurodeploy.finetuning.neuron_gradients import gradient_function
from neurodeploy.ir import Array, Graph, Node, Population, Projection
from neurodeploy.sim.neuron_kernels import trace_bits
from neurodeploy.targets.torch.machine import Resident, TorchMachine


class DeviceBackward(Backward):
    """Its tensors lie on the device, with each frame in PyTorch's order."""

    def __init__(self, graph: Graph, x: Array, device: torch.device) -> None:
        self.graph, self.device = graph, device
        self.samples, self.steps = x.shape[:2]
        self.channels, self.reached = dict.fromkeys(graph.by_name, 1), {}
        self.loaded = Resident(graph, device)
        machine = TorchMachine(self.loaded, self.samples, for_gradients=True)
        self.outputs = machine.run(x, [output.source for output in graph.outputs])
        self.kept = machine.kept or []

    def spikes(self, name: str) -> int:
        return int(self._signal(name).sum())

    def run(
        self, of_outputs: Sequence[Tensor], trained: set[Projection], prices: dict[str, float]
    ) -> Gradients:
        with self.device:
            weights, biases = super().run(
                [each.to(self.device) for each in of_outputs], trained, prices
            )
        return {k: v.cpu() for k, v in weights.items()}, {k: v.cpu() for k, v in biases.items()}

    def _signal(self, name: Any) -> Tensor:
        return torch.cat([now[name] for now in self.kept]).float()[:, None]

    def _room(self, name: str, values: Tensor) -> Tensor:
        room = torch.zeros(
            self.samples * self.steps, self.graph.by_name[name].size, dtype=torch.float32
        )
        room[: len(values), : values.shape[1]] = values
        return room

    _to_maxima = Backward._to_maxima_in_floats

    def _for_events(self, projection: Projection, node: Node, gradient: Tensor) -> None:
        """A device takes every product sooner."""

    def _through_neurons(self, node: Population, of_spikes: Tensor) -> Callable[[int, int], None]:
        step, arithmetic = self.loaded.steps[node.name], self.graph.arithmetic
        assert arithmetic
        bits = {
            name: bit
            for name, bit in trace_bits(node.kind, step, arithmetic).items()
            if name not in step.after or self.graph.is_read(node.name, name)
        }
        read = [self._taken(node, name) for name in bits if name in step.after]
        margins = [self._signal((node.name, name)) for name in bits if name not in step.after]
        constants = self.loaded.constants[node.name].values()
        rows = [each.expand(self.samples, node.size) for each in constants]
        arguments = (
            torch.stack(rows[: 1 + len(node.parameters)]).float().flatten(1),
            torch.stack([each.flatten() for each in (*read, *margins)] or [of_spikes.flatten()]),
            of_spikes.new_zeros(len(step.after), self.samples * node.size),
        )
        back = gradient_function(node.kind, step, arithmetic, sum(bits.values()))
        return partial(_back_in_time, back, *arguments, of_spikes)


def _back_in_time(
    back: Callable[..., None],
    parameters: Tensor,
    traces: Tensor,
    carried: Tensor,
    gradient: Tensor,
    start: int,
    stop: int,
) -> None:
    """One vector is a whole step. The first rows of `traces` are the gradients of the states."""
    lanes = carried.shape[1]
    for step in reversed(range(start, stop)):
        back(parameters, traces, traces, carried, gradient, (0, step * lanes, 0, lanes), lanes)
