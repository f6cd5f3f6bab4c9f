"""Gradients from a program's outputs back to its weights, through the buffers of one run.

Every tensor here is (steps * samples, padded size), as the simulator keeps it in memory.
"""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurodeploy.finetuning import event_gradients
from neurodeploy.finetuning.event_gradients import VECTOR
from neurodeploy.finetuning.neuron_gradients import gradient_kernel
from neurodeploy.ir import (
    Array,
    Conv,
    Dense,
    Graph,
    Max,
    Node,
    OneToOne,
    Population,
    Projection,
    Shape,
    State,
    Sum,
    Window,
)
from neurodeploy.sim.machine import Machine
from neurodeploy.sim.memory import buffer, in_memory_order, same_layout
from neurodeploy.sim.signal_kernels import padded

# The share of a layer's inputs below which one thread adds its gradient sooner event by event.
SPARSE = {Dense: 0.2, Conv: 0.45}
# A gradient that goes round a loop of spikes can grow at every step, until it is only noise. So
# only this share of it does, and never more than the layer's readers have sent in any one step.
THROUGH_LOOP = 0.3


Gradients = tuple[dict[Projection, Tensor], dict[str, Tensor]]


class Backward:
    """Takes a machine that has run."""

    def __init__(self, graph: Graph, machine: Machine) -> None:
        self.graph, self.machine, self.channels = graph, machine, machine.packed.channels
        self.samples, self.steps = machine.samples, machine.steps
        self.reached: dict[tuple[str, str], Tensor] = {}  # by node, and "signal" or a state
        self.in_hand: list[Tensor] = []  # the gradient that is being passed on
        self.outputs: list[Array] = []
        for output in graph.outputs:
            size = graph.by_name[output.source].size
            self.outputs.append(np.empty((self.samples, self.steps, size), np.float32))
            machine.read(output.source, self.outputs[-1])

    def spikes(self, name: str) -> int:
        return int(self._frames(name).sum())

    def run(
        self, of_outputs: Sequence[Tensor], trained: set[Projection], prices: dict[str, float]
    ) -> Gradients:
        """Returns the gradients of the trained weights, and of each population's bias by channel.
        `prices` is what each spike of a population adds to the loss."""
        for output, gradient in zip(self.graph.outputs, of_outputs, strict=True):
            self._reach(output.source, gradient.transpose(0, 1).flatten(0, 1))
        of_weights: dict[Projection, Tensor] = {}
        of_biases, earlier = {}, set(self.graph.by_name) - {self.graph.input.name}
        for node in reversed(self.graph.nodes[1:]):
            earlier.remove(node.name)  # what feeds back from a later node passes no gradient
            if not any(name == node.name for name, _ in self.reached):
                continue
            self.in_hand = [frames := self._taken(node)]
            if price := prices.get(node.name):
                frames += price
            if isinstance(node, Population):
                self._neurons(node, frames)
            gradient = self._by_channel(node.name, frames)
            if isinstance(node, State):
                self._reach(node.source, gradient / 2**node.shift, node.variable)
            elif isinstance(node, Max) and node.source in earlier:
                self._to_maxima(node, frames)
            elif isinstance(node, Sum | Population):
                by_neuron = self._by_channel(node.name, frames.sum(0, keepdim=True))
                of_biases[node.name] = by_neuron.reshape(node.shape[0], -1).sum(1)
                for projection in node.inputs:
                    for part in projection.by_delay():
                        late = gradient[part.delay * self.samples :]
                        if len(late) and projection in trained:
                            own = self._to_weights(part, node, frames[-len(late) :])
                            if part is not projection:
                                own *= torch.as_tensor(projection.steps == part.delay)
                                own += of_weights.get(projection, 0)
                            of_weights[projection] = own
                        if len(late) and projection.source in earlier:
                            self._reach(projection.source, _to_source(part)(late))
        return of_weights, of_biases

    def _by_channel(self, name: str, values: Tensor) -> Tensor:
        """Returns a view (frames, channels, places), which `reshape` turns into PyTorch's order."""
        values = values[:, : self.graph.by_name[name].size]
        return values.unflatten(1, (-1, self.channels[name])).transpose(1, 2)

    def _frames(self, name: str) -> Array:
        return self.machine.buffers.frames(name, 0, self.steps)

    def _signal(self, name: str) -> Tensor:
        return self._by_channel(name, torch.from_numpy(self._frames(name))).float()

    def _in_memory(self, name: str, values: Tensor) -> Tensor:
        by_channel = values.reshape(len(values), self.channels[name], -1)
        return by_channel.transpose(1, 2).flatten(1)

    def _reach(self, name: str, gradient: Tensor, variable: str = "signal") -> None:
        """Adds a gradient of the first frames, in PyTorch's order, to those that a node has."""
        gradient, key = self._in_memory(name, gradient), (name, variable)
        if key in self.reached:
            self.reached[key][: len(gradient), : gradient.shape[1]] += gradient
        else:
            self.reached[key] = self._room(name, gradient)

    def _taken(self, node: Node, variable: str = "signal") -> Tensor:
        found = self.reached.pop((node.name, variable), None)
        return self._room(node.name, torch.zeros(0, 0)) if found is None else found

    def _room(self, name: str, values: Tensor) -> Tensor:
        """Returns memory for a node's gradient, which begins with the values and is else zeros.

        Fresh memory would take longer to map than to fill, so the machine keeps it.
        """
        shape, (frames, size) = self._frames(name).shape, values.shape
        taken = [each.data_ptr() for each in (*self.reached.values(), *self.in_hand)]
        rooms = (self.machine.buffers.scratch(("gradient", k), shape, "f4") for k in count())
        room = torch.from_numpy(next(each for each in rooms if each.ctypes.data not in taken))
        room[:frames, :size], room[:frames, size:], room[frames:] = values, 0, 0
        return room

    def _to_maxima(self, node: Max, gradient: Tensor) -> None:
        source, channels = self.graph.by_name[node.source], node.window.image[0]
        if not same_layout(self.channels[source.name], channels, source.size):
            self._to_maxima_in_floats(node, gradient)
            return
        total = self.reached[source.name, "signal"] = self._taken(source)
        (taps,) = self.machine.packed.links[node.name][0].arrays
        signals = self._frames(source.name), taps, channels, self._frames(node.name)
        event_gradients.to_maxima(*signals, gradient.numpy(), total.numpy())

    def _to_maxima_in_floats(self, node: Max, gradient: Tensor) -> None:
        window, gradient = node.window, self._by_channel(node.name, gradient)
        padding, edges = _edges(window, [size / 2 for size in window.kernel])
        with torch.enable_grad():
            image = self._signal(node.source).reshape(-1, *window.image).requires_grad_()
            geometry = window.kernel, window.stride, padding, window.dilation
            pooled = functional.max_pool2d(_padded(image, edges, -np.inf), *geometry)
        found = torch.autograd.grad(pooled, image, gradient.reshape(pooled.shape))
        self._reach(node.source, found[0])

    def _through_neurons(self, node: Population, gradient: Tensor) -> Callable[[int, int], None]:
        """Returns a function that turns some steps of the gradient of their spikes into that of
        their synaptic input, from the last one back."""
        traces, step = self.machine.buffers.traces[node.name], self.machine.packed.steps[node.name]
        assert self.graph.arithmetic
        read = [self._taken(node, name).clone() for name in traces.names if name in step.after]
        back = gradient_kernel(node.kind, step, self.graph.arithmetic, traces.bits)
        arguments = (
            self.machine.packed.parameters[node.name],
            traces.values,
            torch.stack(read).numpy() if read else np.zeros((0, 0, 0), np.float32),
            buffer((len(step.after), self.samples, padded(node.size)), np.float32),
            gradient.numpy(),
        )
        return lambda start, stop: back(start, stop, *arguments)

    def _neurons(self, node: Population, gradient: Tensor) -> None:
        """Turns the gradient of their spikes into that of their synaptic input."""
        through_neurons = self._through_neurons(node, gradient)
        loops = [
            (p.delay, _to_source(p))
            for own in node.inputs
            if own.source == node.name
            for p in own.by_delay()
        ]
        if not loops:
            through_neurons(0, self.steps)
        by_step = gradient[:, : node.size].unflatten(0, (-1, self.samples))
        most = float(by_step.flatten(1).norm(dim=1).max()) if loops else 0
        for now in reversed(range(self.steps if loops else 0)):
            through_neurons(now, now + 1)
            for delay, to_source in loops:
                if now >= delay:
                    back = to_source(self._by_channel(node.name, by_step[now]))
                    share = min(THROUGH_LOOP, most / (float(back.norm()) or 1))
                    by_step[now - delay].add_(self._in_memory(node.name, back), alpha=share)

    def _to_weights(self, projection: Projection, node: Node, gradient: Tensor) -> Tensor:
        synapses, gain = projection.synapses, 2.0**projection.exponent
        if (found := self._for_events(projection, node, gradient)) is None:
            x = self._signal(projection.source)[: len(gradient)]
            gradient = self._by_channel(node.name, gradient)
            if isinstance(synapses, Conv):
                found = _through_convolution(synapses, x, gradient, None)
            else:
                found = (x.flatten(1).T @ gradient.flatten(1)).T
        return found.mul_(gain) if gain != 1 else found

    def _for_events(self, projection: Projection, node: Node, gradient: Tensor) -> Tensor | None:
        """Returns the weights' gradient if their input is sparse, which is then quicker."""
        synapses, frames = projection.synapses, self._frames(projection.source)[: len(gradient)]
        have, want = self.channels[projection.source], self.channels[node.name]
        sample = frames[:: max(len(frames) // 16, 1) | 1, : synapses.size_in]
        if (
            np.count_nonzero(sample) * torch.get_num_threads()
            > SPARSE[type(synapses)] * sample.size
        ):
            return None
        if isinstance(synapses, Conv):
            window, outputs = synapses.window, len(synapses.weight)
            if synapses.groups > 1 or (have, want) != (window.image[0], outputs):
                return None
            found = event_gradients.of_weights(frames, window, gradient.numpy(), outputs)
            return torch.from_numpy(found).permute(3, 0, 1, 2)
        window = Window.over((synapses.size_in, 1, 1), (1, 1))
        found = event_gradients.of_weights(frames, window, gradient.numpy(), node.size)[:, 0, 0]
        found = in_memory_order(found, node.size // want).T
        return torch.from_numpy(in_memory_order(found, synapses.size_in // have))


def _to_source(projection: Projection) -> Callable[[Tensor], Tensor]:
    """Returns the transposed map."""
    synapses = projection.synapses
    if isinstance(synapses, OneToOne) and (synapses.weight == 2.0**-projection.exponent).all():
        return lambda gradient: gradient
    weight = torch.as_tensor(synapses.weight.astype(np.float32)).mul_(2.0**projection.exponent)

    def transposed(gradient: Tensor) -> Tensor:
        if isinstance(synapses, Dense):
            return gradient.flatten(1) @ weight
        if isinstance(synapses, OneToOne):
            return gradient * weight.reshape(gradient.shape[1:])
        if isinstance(synapses, Conv):
            return _through_convolution(synapses, None, gradient, weight)
        terms = gradient.flatten(1)[:, torch.as_tensor(synapses.rows).long()] * weight
        found = terms.new_zeros(len(terms), synapses.size_in)
        return found.index_add_(1, torch.as_tensor(synapses.columns).long(), terms)

    return transposed


def _edges(window: Window, most: Sequence[float]) -> tuple[Shape, list[int]]:
    """Returns the padding that PyTorch's operator can take, or else the edges to pad first."""
    usual = Window.over(window.image, window.kernel, window.stride, window.padding, window.dilation)
    if usual == window and all(np.less_equal(window.padding, most)):
        return window.padding, [0] * 4
    (top, left), (bottom, right) = window.padding, window.padding_after
    return (0, 0), [left, right, top, bottom]


def _padded(x: Tensor, edges: list[int], fill: float = 0) -> Tensor:
    return functional.pad(x, edges, value=fill) if any(edges) else x


def _through_convolution(
    conv: Conv, x: Tensor | None, gradient: Tensor, weight: Tensor | None
) -> Tensor:
    """Returns the gradient of whichever is not given, the input or the weights."""
    window, gradient = conv.window, gradient.reshape(-1, *conv.out_image)
    (padding, edges), wanted = _edges(window, [np.inf] * 2), [x is None, weight is None, False]
    x, weight = (
        torch.empty(shape, dtype=gradient.dtype, memory_format=torch.channels_last)
        if each is None
        else each.reshape(shape)
        for each, shape in ((x, (len(gradient), *window.image)), (weight, conv.weight.shape))
    )
    geometry = window.stride, padding, window.dilation, False, (0, 0), conv.groups
    of_x, of_weight, _ = torch.ops.aten.convolution_backward(
        gradient, *in_safe_layout(_padded(x, edges), weight, window.stride), None, *geometry, wanted
    )
    return _padded(of_x, [-edge for edge in edges]) if wanted[0] else of_weight


def in_safe_layout(x: Tensor, weight: Tensor, stride: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Returns a convolution's input and weights in a layout whose gradient PyTorch can take.

    On AVX2, PyTorch 2.13 corrupts the heap in the weights' gradient of a 1x1 convolution with a
    stride, where the channels come last and are too few to fill a vector. Either tensor can choose
    that layout, and only a copy resets the strides of an axis of length 1.
    """
    if weight.shape[2:] != (1, 1) or max(stride) == 1 or weight.shape[1] >= VECTOR:
        return x, weight
    plain = torch.contiguous_format
    return x.clone(memory_format=plain), weight.clone(memory_format=plain)
