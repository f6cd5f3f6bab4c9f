"""A traced run as a Network: the last step's computation, with earlier steps as delays.

Nothing here shows that the earlier steps did the same. `check` does.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.frontend import shaping
from neurodeploy.frontend.builder import Builder, Signal, total
from neurodeploy.frontend.torch.neurons import Neurons
from neurodeploy.frontend.torch.provenance import TIMELESS, Value, as_array
from neurodeploy.frontend.torch.running import Run
from neurodeploy.ir import Array, Conv, Graph, Shape, Sparse, Synapses, Window


@dataclass(frozen=True)
class _Rolled:
    signal: Signal
    # Stands for the signal's mean over time. That commutes with every affine layer, so it is
    # taken last, at the output.
    averaged: bool = False


def roll(run: Run) -> tuple[Graph, dict[str, Neurons]]:
    """The Network, and the traced neurons behind its populations."""
    roller = _Roller(run)
    outputs = []
    for index, returned in enumerate(run.outputs):
        rolled = roller.read(returned.value)
        name = "output" if not index else f"output{index}"
        signal = rolled.signal.reshaped(returned.shape)
        if rolled.averaged:
            outputs.append(
                roller.builder.output(name, roller.builder.integrated(name, signal), "mean")
            )
        else:
            outputs.append(
                roller.builder.output(name, signal, "each" if returned.each_step else "last")
            )
    while roller.waiting:
        roller.populate(roller.waiting.pop())
    network = roller.builder.finish(outputs)
    if not network.readers("input") and all(output.source != "input" for output in outputs):
        raise NeurodeployError(
            f"{run.outputs[0].value.place}: the last step does not depend on the input. If one "
            "neuron module is called twice in a step, give each layer its own."
        )
    return network, {name: each for each, name in roller.names.items()}


class _Roller:
    def __init__(self, run: Run) -> None:
        self.latest, self.steps = run.tracer.ledger.latest, run.x.shape[1]
        self.builder = Builder(run.x.shape[2:] or (1,))
        self.names: dict[Neurons, str] = {}
        self.waiting: list[Neurons] = []
        self.done: dict[int, _Rolled] = {}
        self.path: list[Value] = []

    def populate(self, neurons: Neurons) -> None:
        signal = self._each_step(self.read(neurons.inputs[-1]), neurons.inputs[-1])
        signal = self.builder.scaled(
            self.names[neurons], signal.reshaped(neurons.shape or (1,)), neurons.gain
        )
        signal = self.builder.delayed(signal, neurons.delay)
        self.builder.population(self.names[neurons], signal, **neurons.parameters)

    def read(self, value: Value) -> _Rolled:
        """A value as seen from the last step."""
        last = self.latest[value.key]
        if last.key not in self.done:
            if any(
                each.place == last.place
                and each.operation == last.operation
                and each.step != last.step >= 0
                for each in self.path
                if last.operation == "add"
            ):
                raise NeurodeployError(
                    f"{last.place}: keeps a state of its own from step to step. Only a running "
                    "sum (total = beta * total + value) or a neuron can hold one."
                )
            self.path.append(last)
            self.done[last.key] = self._build(last)
            self.path.pop()
        rolled = self.done[last.key]
        delay = 0 if value.step == TIMELESS else last.step - value.step
        return _Rolled(self.builder.delayed(rolled.signal, delay), rolled.averaged)

    def _each_step(self, rolled: _Rolled, value: Value) -> Signal:
        if rolled.averaged:
            raise NeurodeployError(
                f"{value.place}: uses a mean over time, which is known only at the end, in more "
                "than a linear layer. Take the mean last."
            )
        return rolled.signal

    def _mean_of(self, value: Value) -> Value | None:
        """The value whose mean this is: a sum over time divided by the steps, in either order."""
        if not value.args:
            return None
        inner = value.args[0]
        by_kind = {each.operation: each for each in (value, inner)}
        if by_kind.keys() != {"integrate", "scale"}:
            return None
        is_mean = np.allclose(by_kind["scale"].detail * self.steps, 1, 1e-6)
        return inner.args[0] if is_mean and by_kind["integrate"].detail.min() == 1 else None

    def _build(self, value: Value) -> _Rolled:
        builder, shape = self.builder, value.shape or (1,)
        if value.operation == "input":
            return _Rolled(builder.input)
        if isinstance(value.detail, Neurons):
            if value.detail not in self.names:
                self.names[value.detail] = builder.unique(
                    value.place.layer or value.place.kind.lower()
                )
                self.waiting.append(value.detail)
            name = self.names[value.detail]
            if value.operation == "spikes":
                return _Rolled(Signal.of(name, shape))
            return _Rolled(builder.state(name, shape, "u" if value.operation == "u" else "v"))
        if inner := self._mean_of(value):
            return _Rolled(self._each_step(self.read(inner), value), averaged=True)
        args = [self.read(arg) for arg in value.args]
        averaged = bool(args) and all(arg.averaged for arg in args)
        if not averaged or value.operation in ("maximum", "integrate"):
            for arg in args:
                self._each_step(arg, value)
        try:
            return _Rolled(
                self._apply(value, [arg.signal for arg in args]).reshaped(shape), averaged
            )
        except shaping.Mismatch as mismatch:
            raise NeurodeployError(f"{value.place}: {mismatch}.") from None

    def _apply(self, value: Value, args: list[Signal]) -> Signal:
        builder, detail, shape = self.builder, value.detail, value.shape or (1,)
        name = value.place.layer or value.operation
        match value.operation:
            case "add":
                return total(args)
            case "scale":
                return builder.scaled(name, args[0], detail)
            case "shift":
                return args[0].shifted(detail)
            case "integrate":
                return builder.integrated("accumulator", args[0], detail)
            case "maximum":
                return builder.maximum(builder.unique(name), args[0], detail, shape)
            case "pool":
                return builder.linear(name, args[0], Conv.sum_pool(detail), shape)
            case "gather":
                picks, fixed = detail
                parts = [
                    builder.linear("", arg, _selection(arg.size, shape, *pick), shape, fold=True)
                    for arg, pick in zip(args, picks, strict=True)
                ]
                return total([*parts, Signal(shape).shifted(fixed)])
        weight = as_array(detail[0])
        bias = np.zeros(1) if detail[1] is None else as_array(detail[1])
        if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
            raise shaping.Mismatch(
                "has NaN or infinity among its weights. Check that training converged"
            )
        synapses: Synapses
        if value.operation == "dense":
            synapses, _ = shaping.dense(weight, (args[0].size // weight.shape[1], weight.shape[1]))
            bias = np.tile(bias, prod(shape) // len(bias))
        else:
            synapses, _ = shaping.convolution(weight, *detail[2])
            bias = bias.repeat(prod(shape) // len(bias))
        return builder.linear(name, args[0], synapses, shape).shifted(bias)


def _selection(size: int, shape: Shape, targets: Array, sources: Array) -> Synapses:
    """Whole channels moved about make a 1x1 convolution, which shares its weights."""
    plane = prod(shape[1:])
    if len(shape) in (2, 3) and plane > 1 and not (size % plane or len(targets) % plane):
        to, of = targets.reshape(-1, plane), sources.reshape(-1, plane)
        if all(
            (each == each[:, :1] // plane * plane + np.arange(plane)).all() for each in (to, of)
        ):
            weight = np.zeros((shape[0], size // plane, 1, 1))
            weight[to[:, 0] // plane, of[:, 0] // plane] = 1
            return Conv(weight, Window.over((size // plane, *(1, *shape[1:])[-2:]), (1, 1)))
    return Sparse(np.ones(len(targets)), targets, sources, size, prod(shape))
