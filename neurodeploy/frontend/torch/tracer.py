"""Watches a module run: every PyTorch call through a function mode, and every neuron as a whole."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Sequence
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
import snntorch as snn
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from neurodeploy.frontend.torch import functions, neurons, operations
from neurodeploy.frontend.torch.neurons import Neurons
from neurodeploy.frontend.torch.operations import Operations
from neurodeploy.frontend.torch.provenance import (
    Frame,
    Ledger,
    Mixed,
    Place,
    Unsupported,
    Value,
    as_array,
)

_LIBRARIES = tuple(
    os.path.dirname(file) + os.sep for file in (torch.__file__, snn.__file__, __file__)
)


class WrongLayout(Exception):
    """The run makes no sense if the input's time and batch axes are where they were assumed."""


class Tracer(TorchFunctionMode):
    """Its hooks stay on the model, which must therefore be a private copy."""

    def __init__(self, model: nn.Module, samples: int) -> None:
        super().__init__()
        self.model = model
        self.ledger = Ledger(samples, lambda: self._place)
        self.populations: list[Neurons] = []
        self.escapes: list[str] = []
        self.step_limit: int | None = None  # of a model that is called once for each step
        self._place = self._root = Place(kind=type(model).__name__)
        self._stack: list[Place] = []
        self._inside_neuron = False
        for name, module in model.named_modules():
            is_neuron = isinstance(module, snn.SpikingNeuron)
            wrapper = self._neuron_call if is_neuron else self._module_call
            place = Place(name, kind=type(module).__name__)
            module.forward = partial(wrapper, module, module.forward, place)

    def call(self, x: Tensor) -> Any:
        with self, torch.no_grad():
            return self.model(x)

    def locate(self) -> Place:
        """The innermost module, and the innermost line of the model's own code."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_filename.startswith(_LIBRARIES):
            frame = None if frame.f_code is Tracer.call.__code__ else frame.f_back
        module = self._stack[-1] if self._stack else self._root
        line = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
        self._place = Place(module.layer, line, module.kind)
        return self._place

    def _module_call(
        self, module: nn.Module, forward: Any, place: Place, /, *args: Any, **named: Any
    ) -> Any:
        self._stack.append(place)
        try:
            return forward(*args, **named)
        finally:
            self._stack.pop()

    # PyTorch's functions.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = kwargs or {}
        if self._inside_neuron:
            return func(*args, **named)
        twins = self.ledger.twins
        tracked = [each for each in _tensors((args, named)) if each in twins]
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        # An operation in place overwrites a constant operand, whose values are still needed.
        overwrites = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        kept = args[0].clone() if tracked and overwrites and args[0] not in twins else None
        result = func(*args, **named)
        if not tracked or name in functions.CREATING:
            return result
        if name in functions.ESCAPING:
            self._escape()
        elif name in ("__setitem__", "copy_") and not any(t in twins for t in _tensors(args[1:-1])):
            self._assign(func, *args[: 3 if name == "__setitem__" else 2])
        elif results := _tensors(args[0] if name == "__setitem__" else result):
            self._follow(
                name, func, args if kept is None else (kept, *args[1:]), named, tracked, results
            )
        return result

    def _escape(self) -> None:
        place = self.locate()
        file, _, number = place.line.rpartition(":")
        if not linecache.getline(file, int(number or 0)).lstrip().startswith(("assert", "print(")):
            self.escapes.append(
                f"{place}: takes a signal's value out of PyTorch, as a data-dependent branch does. "
                "A chip runs the same graph at every step: move this out of forward."
            )

    def _assign(self, func: Any, target: Tensor, *rest: Any) -> None:
        self.ledger.twins[target] = twin = self.ledger.twin(target)
        func(twin, *rest[:-1], self.ledger.twin(torch.as_tensor(rest[-1])))

    def _follow(
        self,
        name: str,
        func: Any,
        args: Any,
        named: Any,
        tracked: list[Tensor],
        results: list[Tensor],
    ) -> None:
        ledger = self.ledger
        subject = _tensors(args[0] if args else next(iter(named.values())))
        by_value = name in ("__getitem__", "index_select") and tracked[-1] is not subject[0]
        if name in functions.REARRANGING and not by_value:
            moved = {id(each): ledger.twin(each) for each in subject}
            twin_args, twin_named = tree_map_only(
                Tensor, lambda t: moved.get(id(t), t), (args, named)
            )
            if any(each in ledger.twins for each in subject):
                for result, twin in zip(
                    results, _tensors(func(*twin_args, **twin_named)), strict=True
                ):
                    ledger.twins[result] = twin
            return
        if name in functions.COPYING and results[0].is_floating_point():
            if subject[0] in ledger.twins and results[0] is not subject[0]:
                ledger.mark(results[0], ledger.twin(subject[0]).numpy())
            return
        self.locate()
        try:
            handler = Operations(ledger, results[0]).handler(name)
            if handler is None or len(results) > 1 or "out" in named:
                raise Unsupported(
                    f"calls {name.strip('_')}, which is not among the supported layers. Remove it, "
                    "use a spiking neuron in its place, or apply it outside the model"
                )
            if ledger.is_spoiled(tracked):
                products = name.strip("_") in ("mul", "imul", "rmul", "matmul") and len(tracked) > 1
                self._spoil(results, tracked, Unsupported(operations.PRODUCT) if products else None)
            else:
                ledger.mark(results[0], handler(*args, **named))
        except Unsupported as problem:
            self._spoil(results, tracked, problem)

    def _spoil(
        self, results: Sequence[Tensor], inputs: Sequence[Tensor], problem: Unsupported | None
    ) -> Value:
        """Tracing goes on, to find every problem. Only those that reach an output count."""
        causes = self.ledger.origins([each for each in inputs if each in self.ledger.twins])
        value = self.ledger.add("problem", causes, problem, (1,), identity=len(self.ledger.values))
        for result in results:
            self.ledger.mark(result, value.first)
        return value

    # Neurons.

    def _neuron_call(
        self, module: Any, forward: Any, place: Place, /, *args: Any, **named: Any
    ) -> Any:
        kind = neurons.known_class(module)
        self._stack.append(place)
        try:
            if kind is None:
                return self._unknown_neuron(forward, args, named)
            given = dict(zip(("input_", *neurons.STATES[kind]), args, strict=False)) | named
            states = {
                name: getattr(module, name) if given.get(name) is None else given[name]
                for name in neurons.STATES[kind]
            }
            current = given["input_"]
            if "spk" in states:  # the feedback is traced like any other layer
                spikes = (
                    states["spk"]
                    if states["spk"].shape == current.shape
                    else torch.zeros_like(current)
                )
                current = current + module.recurrent(spikes)
            self._inside_neuron = True
            result = forward(*args, **named)
            self.locate()
            self._record(module, current, states, _tensors(result)[0])
            return result
        finally:
            self._inside_neuron = False
            self._stack.pop()

    def _unknown_neuron(self, forward: Any, args: Any, named: Any) -> Any:
        self._inside_neuron = True
        result = forward(*args, **named)
        self.locate()
        supported = ", ".join(each.__name__ for each in neurons.STATES)
        problem = Unsupported(f"is a neuron that Loihi's cannot follow. Use one of {supported}")
        self._spoil(_tensors(result), _tensors((args, named)), problem)
        return result

    def _record(
        self, module: Any, current: Tensor, states: dict[str, Tensor], spikes: Tensor
    ) -> None:
        ledger = self.ledger
        outputs = {"spikes": spikes, "v": module.mem} | (
            {"u": module.syn} if "syn" in states else {}
        )
        try:
            if ledger.is_spoiled([current]):
                cause = self._spoil([], [current], None)
                if any(isinstance(each.detail, Mixed) for each in problems_behind([cause])):
                    raise Mixed
                self._spoil(
                    list(outputs.values()), [current, *states.values()], self._fault_of(module)
                )
                return
            frame = self._frame(current)
            population = self._continued(module, states, frame, current.shape)
        except Mixed:
            raise WrongLayout(f"{self._place}: its input {Mixed()}.") from None
        except Unsupported as problem:
            self._spoil(list(outputs.values()), [current, *states.values()], problem)
            return
        step = len(population.inputs)
        if frame.values[0].step > step:
            raise WrongLayout(
                f"{self._place}: is given a later step than its state has reached. Loop over the "
                "steps, and pass its state on or use init_hidden=True."
            )
        if self.step_limit is not None and step > self.step_limit:
            raise WrongLayout(
                f"{self._place}: is called twice in a step. Give each layer its own neuron."
            )
        population.inputs.append(frame.values[0])
        factor = frame.pick(np.broadcast_to(as_array(module.graded_spikes_factor), spikes.shape))
        for name, tensor in outputs.items():
            value = ledger.add(name, [], population, frame.shape, step, identity=population)
            seen = frame.pick(tensor.numpy(), slice(None))
            population.record[name].append(
                seen != 0 if name == "spikes" else seen.astype(np.float32)
            )
            if name == "spikes" and (factor != 1).any():
                value = ledger.add("scale", [value], factor, frame.shape)
            numbers = np.empty((tensor.numel() // frame.width, frame.width), np.int64)
            numbers[frame.rows] = ledger.numbers(value).reshape(*frame.rows.shape, -1)
            ledger.mark(tensor, numbers)
        if "syn_exc" in states:
            currents = Unsupported(
                "returns an Alpha neuron's currents. Return its spikes or membrane"
            )
            for tensor in module.syn_exc, module.syn_inh:
                self._spoil([tensor], [], currents)

    def _fault_of(self, module: Any) -> Unsupported | None:
        try:
            neurons.describe(module, lambda tensor: as_array(tensor).ravel())
        except Unsupported as problem:
            return problem
        return None

    def _frame(self, current: Tensor) -> Frame:
        """A constant input has no numbers to show its batch axis, which is taken as the first."""
        ledger = self.ledger
        if current in ledger.twins:
            return ledger.frames([current], 1, one_step=True)[0][0]
        if current.numel() % ledger.samples:
            raise Mixed
        shape = tuple(current.shape[current.shape[:1] == (ledger.samples,) :])
        frame = Frame(
            [], np.arange(ledger.samples)[:, None], current.numel() // ledger.samples, shape
        )
        frame.values = [ledger.add("gather", [], ([], frame.pick(as_array(current))), shape)]
        return frame

    def _continued(
        self, module: Any, states: dict[str, Tensor], frame: Frame, shape: Sequence[int]
    ) -> Neurons:
        """The population whose state this call carries on, or a new one if it starts at rest."""
        ledger, found = self.ledger, set[Any]()
        for name, variable in ("mem", "v"), ("syn", "u"):
            state = states.get(name)
            if state is None:
                continue
            if state.shape != tuple(shape) or (state not in ledger.twins and not state.any()):
                found.add(None)
                continue
            numbers = frame.pick(ledger.twin(state).numpy(), slice(None))
            origin = next(iter(ledger.origins([state])), None)
            unchanged = (
                origin is not None
                and origin.operation == variable
                and origin.detail.module is module
                and origin.step == len(origin.detail.inputs) - 1
                and np.array_equal(numbers, ledger.numbers(origin))
            )
            found.add(origin.detail if origin and unchanged else False)
        if False in found or len(found) > 1:
            raise Unsupported(
                "gets a state that is neither zero nor its own from the last step. Start from "
                "zeros, and pass the state on unchanged"
            )
        if (population := found.pop()) is None:

            def each(tensor: Tensor) -> Any:
                return frame.pick(np.broadcast_to(as_array(tensor), shape))

            population = Neurons(module, self._place, frame.shape, *neurons.describe(module, each))
            self.populations.append(population)
        return population


def problems_behind(values: Sequence[Value]) -> list[Value]:
    """Every unsupported operation that the values depend on, in the order in which they ran."""
    seen: set[Any] = set()
    waiting, found = list(values), []
    while waiting:
        value = waiting.pop()
        if value in seen:
            continue
        seen.add(value)
        waiting += value.args
        if isinstance(value.detail, Neurons) and value.detail not in seen:
            seen.add(value.detail)
            waiting += value.detail.inputs
        if isinstance(value.detail, Unsupported):
            found.append(value)
    return sorted(found, key=lambda value: value.first)


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
