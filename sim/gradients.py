"""A Program that can be trained.

Its forward pass is the simulator itself, so what is trained is exactly what is deployed. PyTorch
only retraces each step, from the simulator's own values, to give gradients: a surrogate for the
spike, and a straight pass through every rounding.
"""

from dataclasses import replace
from math import pi
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Input,
    Max,
    Node,
    OneToOne,
    Population,
    Projection,
    State,
    Window,
    spread,
)
from neurodeploy.ir.verify import verify
from neurodeploy.ir.widths import BYTE_MAX, DECAY_ONE, STATE_UNIT, nearest_drive
from neurodeploy.sim import reference
from neurodeploy.sim.engine import Engine


def _as(exact: Tensor, sketch: Tensor) -> Tensor:
    """The value of one, with the gradient of the other."""
    return exact + (sketch - sketch.detach())


class _Retracing(reference.Real):
    """The reference's step on tensors, held to the simulator's `u` and `spikes` of that step."""

    where = staticmethod(torch.where)
    spikes: Tensor
    u: Tensor

    def __init__(self) -> None:
        self.parameters: dict[int, Tensor] = {}

    def parameter(self, values: Array, size: int) -> Any:
        if id(values) not in self.parameters:
            self.parameters[id(values)] = torch.from_numpy(super().parameter(values, size))
        return self.parameters[id(values)]

    def number(self, truth: Any) -> Any:
        return truth.float()

    def leak(self, x: Any, kept: Any) -> Any:
        return x * (kept / DECAY_ONE)

    def charge(self, name: str, u: Any, synaptic: Any) -> Any:
        return _as(self.u, u + STATE_UNIT * synaptic)

    def fires(self, v: Any, threshold: Any) -> Any:
        """As in snnTorch, a reset passes no gradient to its spike."""
        fired, width = self.spikes > 0, threshold.abs().clamp(min=STATE_UNIT)
        self.spikes = _as(self.spikes, torch.atan(pi * (v - threshold) / width) / pi)
        return fired


class Trainable(nn.Module):
    """Trains dense and convolution weights, and offsets to the biases, all in units of weight."""

    def __init__(
        self, graph: Graph, top: int, bias_step: int, remainders: dict[Projection, Array]
    ) -> None:
        """`remainders` is what rounding left of each weight: those near a boundary move first."""
        super().__init__()
        self.start, self.top, self.bias_step = graph, top, bias_step
        self.weights: dict[Projection, nn.Parameter] = {}
        self.offsets: dict[str, nn.Parameter] = {}
        for node in graph.populations:
            for projection in node.inputs:
                if isinstance(projection.synapses, Dense | Conv):
                    latent = projection.synapses.weight + np.clip(
                        remainders.get(projection, 0), -0.45, 0.45
                    )
                    self.weights[projection] = nn.Parameter(
                        torch.tensor(latent, dtype=torch.float32)
                    )
            if node.bias.any() or node.drive.any():  # a layer without a bias keeps none
                self.offsets[node.name] = nn.Parameter(torch.zeros(node.shape[0]))
        self.all = nn.ParameterList([*self.weights.values(), *self.offsets.values()])

    def graph(self) -> Graph:
        """The Program as it stands."""
        graph = replace(self.start, nodes=tuple(map(self._rounded, self.start.nodes)))
        verify(graph)
        return graph

    def forward(self, x: Array, threads: int = 1) -> list[Tensor]:
        """The integer outputs for x (samples, steps, size)."""
        graph = self.graph()
        taps = {
            (node.name, variable): State(f"{node.name}/{variable}", node.shape, node.name, variable)
            for node in graph.populations
            for variable in ("u", "v")
        }
        probed = replace(graph, nodes=(*graph.nodes, *taps.values()))
        names = list(probed.by_name)
        signals = Engine(probed).run(x, names, threads).signals
        exact = {
            name: torch.from_numpy(signal).float()
            for name, signal in zip(names, signals, strict=True)
        }
        known = dict(exact)  # what feeds back from a later node passes no gradient
        for first, node in zip(self.start.nodes, graph.nodes, strict=True):
            if isinstance(node, Input):
                continue
            if isinstance(node, State):
                sketch = known[f"{node.source}/{node.variable}"] / 2**node.shift
            elif isinstance(node, Max):
                sketch = _maximum(known[node.source], node.window)
            else:
                pairs = list(zip(first.inputs, node.inputs, strict=True))  # type: ignore[union-attr]
                sketch = torch.zeros_like(exact[node.name]) + torch.from_numpy(
                    spread(node.bias, node.size)
                )
                for key, projection in pairs:
                    if projection.source != node.name:
                        late = functional.pad(known[projection.source], (0, 0, projection.delay, 0))
                        sketch = sketch + self._weighted(key, projection, late[:, : x.shape[1]])
                if isinstance(node, Population):
                    known |= self._retrace(
                        node, sketch, [p for p in pairs if p[1].source == node.name], exact
                    )
                    continue
            known[node.name] = _as(exact[node.name], sketch)
        return [known[output.source] for output in graph.outputs]

    def _rounded(self, node: Node) -> Node:
        if not isinstance(node, Population):
            return node
        inputs = list(node.inputs)
        for index, projection in enumerate(inputs):
            if projection in self.weights:
                latent = self.weights[projection].data.clamp_(-self.top - 1.49, self.top + 0.49)
                weight = (
                    latent.round().numpy().astype(np.int8 if self.top <= BYTE_MAX else np.int16)
                )
                inputs[index] = projection.with_weight(weight)
        node = replace(node, inputs=tuple(inputs))
        if node.name not in self.offsets:
            return node
        offset = self.offsets[node.name].detach().numpy()

        def moved(values: Array, unit: int) -> Array:
            size = max(len(values), len(offset))
            return spread(values, size) + unit * spread(offset, size)

        if node.alpha.any():
            return replace(node, bias=np.rint(moved(node.bias, 1)).astype(np.int32))
        return replace(node, drive=nearest_drive(moved(node.drive, STATE_UNIT), self.bias_step))

    def _weighted(self, key: Projection, projection: Projection, x: Tensor) -> Tensor:
        synapses = projection.synapses
        weight = torch.from_numpy(synapses.weight.astype(np.float32))
        weight = (
            _as(weight, self.weights[key]) if key in self.weights else weight
        ) * 2.0**projection.exponent
        if isinstance(synapses, Dense):
            return x @ weight.T
        if isinstance(synapses, OneToOne):
            return x * weight
        if isinstance(synapses, Conv):
            window = synapses.window
            out = functional.conv2d(
                _padded(x, window, 0),
                weight,
                None,
                window.stride,
                0,
                window.dilation,
                synapses.groups,
            )
            return out.reshape(*x.shape[:-1], -1)
        terms = x[..., torch.from_numpy(synapses.columns).long()] * weight
        return x.new_zeros(*x.shape[:-1], synapses.size_out).index_add(
            -1, torch.from_numpy(synapses.rows).long(), terms
        )

    def _retrace(
        self,
        node: Population,
        synaptic: Tensor,
        loops: list[tuple[Projection, Projection]],
        exact: dict[str, Tensor],
    ) -> dict[str, Tensor]:
        if (offset := self.offsets.get(node.name)) is not None:
            synaptic = synaptic + (offset - offset.detach()).repeat_interleave(
                node.size // len(offset)
            )
        math: Any = _Retracing()
        names = (node.name, f"{node.name}/u", f"{node.name}/v")
        u: Any = torch.zeros_like(synaptic[:, 0])
        v = u
        steps: list[tuple[Tensor, Tensor, Tensor]] = []
        recorded = (exact[name].unbind(1) for name in names)
        for now, math.spikes, math.u, exact_v in zip(synaptic.unbind(1), *recorded, strict=True):
            for key, loop in loops:
                if len(steps) >= loop.delay and key in self.weights:
                    now = now + self._weighted(key, loop, steps[-loop.delay][0])
            _, u, sketch = reference.advance(node, math, now, u, v)
            v = _as(exact_v, torch.as_tensor(sketch))
            steps.append((math.spikes, u, v))
        return {
            name: torch.stack(values, 1)
            for name, values in zip(names, zip(*steps, strict=True), strict=True)
        }


def _padded(x: Tensor, window: Window, fill: float) -> Tensor:
    (top, left), (bottom, right) = window.padding, window.padding_after
    return functional.pad(x.reshape(-1, *window.image), (left, right, top, bottom), value=fill)


def _maximum(x: Tensor, window: Window) -> Tensor:
    pooled = functional.max_pool2d(
        _padded(x, window, -np.inf), window.kernel, window.stride, 0, window.dilation
    )
    return pooled.reshape(*x.shape[:-1], -1)
