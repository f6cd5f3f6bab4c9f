"""Watches a module run: each PyTorch call through a function mode, and snnTorch's neurons whole."""

from __future__ import annotations

import inspect
import linecache
import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from neurodeploy.frontend.torch import libraries
from neurodeploy.frontend.torch.call.calling import RANDOM
from neurodeploy.frontend.torch.call.copies import on_cpu
from neurodeploy.frontend.torch.problems import (
    BRANCH,
    PRODUCT,
    Absent,
    Foreign,
    Place,
    Unsupported,
    unknown,
)
from neurodeploy.frontend.torch.trace import function_kinds as kinds
from neurodeploy.frontend.torch.trace import neurons
from neurodeploy.frontend.torch.trace.handlers import HANDLERS
from neurodeploy.frontend.torch.trace.handlers.bounds import ROUNDINGS
from neurodeploy.frontend.torch.trace.handlers.elementwise import (
    compare,
    is_binary,
    of_spikes,
    of_timer,
)
from neurodeploy.frontend.torch.trace.handlers.pools import on_host
from neurodeploy.frontend.torch.trace.handlers.torch_call import TorchCall
from neurodeploy.frontend.torch.trace.neurons import Neurons
from neurodeploy.frontend.torch.trace.provenance import CONSTANT, Ledger
from neurodeploy.frontend.torch.trace.recorder import Recorder
from neurodeploy.frontend.torch.trace.selections import Selections
from neurodeploy.frontend.torch.trace.thresholds import Thresholds, counts
from neurodeploy.frontend.torch.trace.values import Value, as_array
from neurodeploy.ir import Host
from neurodeploy.ir.outputs import FUNCTIONS

OWN = "neurodeploy.frontend.torch"
_SIGNED = torch.tensor([-1e30, -1e-30, 0, 1e-30, 1e30])
_SIGNS = {"add": 1, "iadd": 1, "radd": 1, "sub": -1, "isub": -1}


class Tracer(TorchFunctionMode):
    """Sees every call of a model. Its hooks stay on the model, which must be a private copy.

    `lies` gives lines at which a value that leaves PyTorch is replaced, to see if that matters.
    `hosted` gives the places of functions, such as tanh, that the host applies to an output.
    """

    def __init__(
        self, model: nn.Module, samples: int, lies: Mapping[str, float], hosted: Collection[Place]
    ) -> None:
        super().__init__()
        self.model, self.lies, self.hosted = model, lies, hosted
        self.functions: set[Place] = set()  # where it calls one that the host could apply
        self.ledger = Ledger(samples, lambda: self._place)
        self.populations: list[Neurons] = []
        self.thresholds = Thresholds(self.ledger, self.populations)
        self._recorder = Recorder(self.ledger, self.thresholds)
        self._selections = Selections(self.ledger, self._traced)
        self.branches: list[str] = []
        self.escapes: dict[str, Place] = {}  # by line
        self.draws: Counter[Place] = Counter()  # the calls for random numbers,
        self.drawn = 0  # and how many they gave
        self._place = self._root = Place(kind=type(model).__name__)
        self._entry = Place(line=_first_line(model), kind=self._root.kind)
        self._stack: list[Place] = []
        self._inside_neuron = False
        self._gates: set[Value] = set()  # failed comparisons, whose products are mere resets
        self._sums: dict[Value, list[tuple[Any, int]]] = {}  # the signed terms of failed sums
        self._half_step: tuple[Value, Tensor, Tensor] | None = None  # result, input, and _SIGNED's
        self._rounded: tuple[Value, Tensor, str] | None = None  # result, input, and function
        for name, module in list(model.named_modules()):
            library, forward = libraries.library_of(module), module.forward
            if fault := library.fault(module):
                forward = partial(self._refused_call, forward, Foreign(fault))
            elif kind := neurons.known_class(module):
                forward = partial(self._neuron_call, module, kind, forward)
            if not name.endswith("surrogate_function"):  # a part of its neuron
                place = Place(name, kind=type(module).__name__)
                module.forward = partial(self._module_call, forward, place)
            library.reveal(module)

    @property
    def random(self) -> Place | None:
        """Returns where random numbers are drawn most often."""
        return max(self.draws, key=self.draws.__getitem__, default=None)

    def call(self, *args: Any) -> Any:
        with libraries.scripts_as_python(), self:
            return self.model(*args)

    def locate(self) -> Place:
        """Returns the innermost module, and the innermost line of the model's own code."""
        frame: FrameType | None = sys._getframe(1)
        line = site = ""
        while frame and frame.f_code is not Tracer.call.__code__ and not line:
            package = package_of(frame)
            if package not in (OWN, "torch"):
                here = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                site, line = site or here, "" if package in libraries.PACKAGES else here
            frame = frame.f_back
        module = self._stack[-1] if self._stack else self._root
        self._place = Place(module.layer, line, module.kind, site)
        return self._place

    def leave(self) -> Place:
        """Returns the place for what concerns the whole model, once it has returned."""
        self._place = self._entry
        return self._place

    def _module_call(self, forward: Any, place: Place, /, *args: Any, **named: Any) -> Any:
        self._stack.append(place)
        inside = self._inside_neuron
        try:
            return forward(*args, **named)
        finally:
            self._inside_neuron = inside
            self._stack.pop()

    # PyTorch's functions.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = kwargs or {}
        if self._inside_neuron:
            return on_cpu(func, args, named)
        if wrappers := [each for each in types if not issubclass(each, Tensor)]:
            # Such as Brevitas' weights, which call the function again on their values.
            return self._traced(wrappers[0].__torch_function__, func, types, args, named)
        ledger = self.ledger
        tracked = [each for each in _tensors((args, named)) if each in ledger.twins]
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name == "__setitem__" and self._selections.write_back(*args):
            return None
        if name == "__setitem__" and getattr(args[1], "dtype", None) is torch.bool and tracked:
            values = torch.as_tensor(args[2]).unique()
            if len(values) <= 1 and not ledger.depends(args[2]):  # spikes[v > 1] = 1
                name, func = "masked_fill_", Tensor.masked_fill_
                args = (*args[:2], values.sum())
        kept = self._kept(name, args[0]) if tracked and args else None
        result = on_cpu(func, args, named)
        if name == "__set__" and func.__self__.__name__ == "data":  # v.data = v.data * decay
            ledger.twins[args[0]] = ledger.twin(args[1])
            return result
        if name in RANDOM:
            self.draws[self.locate()] += 1
            self.drawn += result.numel()
        if name.strip("_") in kinds.COMPARING and not any(map(ledger.depends, tracked)):
            self.thresholds.idle[self.locate()] += 1
        if not tracked or name in kinds.CREATING:
            return result
        if name in kinds.BRANCHING or name in kinds.ESCAPING:
            return self._escape(name, func, args, result)
        if name in ("__setitem__", "copy_") and not any(map(ledger.depends, _tensors(args[1:-1]))):
            self._assign(func, *args[: 3 if name == "__setitem__" else 2])
        elif results := _tensors(args[0] if name == "__setitem__" else result):
            self._selections.follow(name, func, args, named, result)
            args = args if kept is None else (kept, *args[1:])
            if not self._move(name, func, args, named, results):
                self._compute(name.strip("_"), func, args, named, results)
        return result

    def _traced(self, func: Any, *args: Any, **named: Any) -> Any:
        with self:
            return func(*args, **named)

    def _kept(self, name: str, operand: Any) -> Tensor | None:
        """Returns a copy of what an operation overwrites in place, if it is still needed."""
        if not (name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))):
            return None
        if not self.ledger.depends(operand):
            return operand.clone()
        is_step = name.strip("_") in kinds.COMPARING | kinds.HALF_STEPS
        return self._traced(Tensor.clone, operand) if is_step else None

    def _escape(self, name: str, func: Any, args: Any, result: Any) -> Any:
        place = self.locate()
        file, _, number = place.line.rpartition(":")
        if linecache.getline(file, int(number or 0)).lstrip().startswith(("assert", "print(")):
            return result
        if name in kinds.BRANCHING:
            self.branches.append(f"{place}: {BRANCH}")
            return result
        self.escapes.setdefault(place.line, place)
        if place.line not in self.lies:
            return result
        return func(torch.full(args[0].shape, self.lies[place.line]).to(args[0].dtype), *args[1:])

    def _assign(self, func: Any, target: Tensor, *rest: Any) -> None:
        self.ledger.twins[target] = twin = self.ledger.twin(target)
        func(twin, *rest[:-1], self.ledger.twin(torch.as_tensor(rest[-1])))

    def _move(self, name: str, func: Any, args: Any, named: Any, results: list[Tensor]) -> bool:
        """Follows a function that computes nothing. Returns False for any other."""
        ledger = self.ledger
        subject = _tensors(args[0] if args else next(iter(named.values())))
        if name in ("__getitem__", "index_select") and any(map(ledger.depends, _tensors(args[1:]))):
            return not ledger.depends(subject[0]) and len(subject[0].unique()) == 1
        if name in ("squeeze_", "unsqueeze_"):
            ledger.twins[results[0]] = ledger.twin(results[0]).view(results[0].shape)
            return True
        if name in kinds.REARRANGING:
            if any(each in ledger.twins for each in subject):
                moved = {id(each): ledger.twin(each) for each in subject}
                args, named = tree_map_only(Tensor, lambda t: moved.get(id(t), t), (args, named))
                for result, twin in zip(results, _tensors(func(*args, **named)), strict=True):
                    ledger.twins[result] = twin
            return True
        if name in kinds.COPYING and results[0].shape == subject[0].shape:
            if not results[0].is_floating_point() and results[0].dtype != subject[0].dtype:
                return False
            if subject[0] in ledger.twins and results[0] is not subject[0]:
                ledger.mark(results[0], ledger.held(subject[0]))
            return True
        if name in ("zero_", "fill_") and not any(map(ledger.depends, _tensors(args[1:]))):
            ledger.twin(results[0]).fill_(CONSTANT)
            return True
        return False

    def _compute(self, name: str, func: Any, args: Any, named: Any, results: list[Tensor]) -> None:
        ledger = self.ledger
        tracked = [each for each in _tensors((args, named)) if ledger.depends(each)]
        if not tracked:
            return
        self.locate()
        call, handler = TorchCall(ledger, self.thresholds, results[0]), HANDLERS.get(name)
        if name in ("max", "maximum") and len(args) == 2 and not ledger.depends(args[0]):
            args = args[::-1]
        if (completed := self._completed(call, name, func, args, named)) is not None:
            ledger.mark(results[0], completed)
            return
        if name in FUNCTIONS and not (args[1:] or named):
            self.functions.add(self._place)
            handler = partial(on_host, readout=Host(name)) if self._place in self.hosted else None  # type: ignore[arg-type]
        if ledger.has_failed(tracked):
            self._carry_on(name, handler is not None and name != "relu", args, tracked, results)
            return
        try:
            if name in kinds.POINTWISE and self._takes_spikes(args, named):
                numbers = of_spikes(call, lambda t: func(t, *args[1:], **named), args[0])
            elif name in (*kinds.COMPARING, "eq", "ne") and self._takes_timer(args, named):
                numbers = of_timer(call, lambda t: func(t, *args[1:], **named), args[0])
            elif handler is None or "out" in named:
                raise _unknown(name)
            else:
                numbers = handler(call, *args, **named)
            ledger.mark(results[0], numbers)
            if results[1:]:
                self.ledger.fail(results[1:], tracked, unknown("argmax"))
        except Unsupported as problem:
            self.ledger.fail(results, tracked, problem)
        is_half_step = _is_half_step(name, args, named)
        value = ledger.whole(results[0]) if is_half_step or name in ROUNDINGS else None
        if value and value.operation in ("problem", "clamp") and args and results[0] is not args[0]:
            if is_half_step:
                self._half_step = value, args[0], func(_SIGNED.clone(), *args[1:], **named)
            else:
                self._rounded = value, args[0], name

    def _completed(self, call: TorchCall, name: str, func: Any, args: Any, named: Any) -> Any:
        """Returns the spikes that this call and an earlier one give together, if they do."""
        if self._half_step and _is_half_step(name, args, named):
            half, excess, halfway = self._half_step
            step = func(halfway.clone(), *args[1:], **named).tolist()
            if self.ledger.whole(args[0]) is half and step == (_SIGNED > 0).tolist():
                return compare(call, excess)
        if self._rounded and args and name in ("clamp", "clip", "clamp_min", "relu"):
            rounded, membrane, rounding = self._rounded
            if self.ledger.whole(args[0]) is rounded:  # Whole bounds and a rounding commute.
                with self:
                    spikes = getattr(torch, rounding)(func(membrane.clone(), *args[1:], **named))
                return self.ledger.held(spikes)
        return None

    def _takes_spikes(self, args: Any, named: Any) -> bool:
        others = _tensors((args[1:], named))
        if not args or any(each.numel() > 1 or self.ledger.depends(each) for each in others):
            return False
        roots = [value.root for value in self.ledger.origins(args[:1])]
        return all(is_binary(root) or counts(root) for root in roots)

    def _takes_timer(self, args: Any, named: Any) -> bool:
        timer = self.ledger.whole(args[0]) if args else None
        is_constant = not any(map(self.ledger.depends, _tensors((args[1:], named))))
        return bool(timer and timer.owner and is_constant)

    def _carry_on(
        self, name: str, known: bool, args: Any, tracked: list[Tensor], results: list[Tensor]
    ) -> None:
        """Follows an operation on an unsupported result. It is reported only if itself at fault."""
        ledger, terms = self.ledger, None
        factors = args[: {"mul": 2, "div": 1, "truediv": 1}.get(name, 0)]
        if any(not ledger.depends(each) and not as_array(each).any() for each in factors):
            ledger.mark(results[0], np.full(results[0].shape, CONSTANT))
            return
        if name in _SIGNS and len(tracked) == len(args) == 2:
            terms = self._uncancelled(args[0], args[1], _SIGNS[name])
            if not terms:
                ledger.mark(results[0], np.full(results[0].shape, CONSTANT))
                return
            (numbers, sign), *others = terms
            if sign == 1 and not others and args[0].shape == args[1].shape:
                ledger.mark(results[0], numbers)
                return
        gated = name in kinds.COMPARING or not self._gates.isdisjoint(ledger.origins(tracked))
        problem: Unsupported | None = (
            None if known or (gated and name in kinds.POINTWISE) else _unknown(name)
        )
        if name in ("mul", "imul", "rmul", "matmul") and len(tracked) > 1 and not gated:
            # A signal times a function of itself is a reset, by spikes that we could not read.
            origins = ledger.origins(tracked)
            failed = [each for each in origins if each.operation == "problem"]
            if failed != origins and set(origins) - set(behind(failed)):
                problem = Unsupported(PRODUCT)
        value = self.ledger.fail(results, tracked, problem)
        if gated:
            self._gates.add(value)
        if terms and len(terms) <= 2:
            self._sums[value] = terms

    def _uncancelled(self, one: Tensor, other: Tensor, sign: int) -> list[tuple[Any, int]]:
        """Returns the terms of a sum that do not cancel, as in `spikes - soft.detach() + soft`."""
        found: dict[int, tuple[Any, int]] = {}
        for tensor, outer in (one, 1), (other, sign):
            whole = self.ledger.whole(tensor)
            own = [(whole or self.ledger.held(tensor), 1)]
            for numbers, inner in self._sums.get(whole, own) if whole else own:
                found[id(numbers)] = numbers, found.get(id(numbers), (0, 0))[1] + outer * inner
        return [term for term in found.values() if term[1]]

    # Neurons that are not traced from the inside.

    def _refused_call(self, forward: Any, fault: Foreign, /, *args: Any, **named: Any) -> Any:
        self._inside_neuron = True
        result = forward(*args, **named)
        self.locate()
        self.ledger.fail(_tensors(result), _tensors((args, named)), fault)
        return result

    def _neuron_call(
        self, module: Any, kind: type, forward: Any, /, *args: Any, **named: Any
    ) -> Any:
        names = neurons.STATES[kind]
        given = dict(zip(("input_", *names), args, strict=False)) | named
        states = {
            name: getattr(module, name) if given.get(name) is None else given[name]
            for name in names
        }
        current = given["input_"]
        if "spk" in states:  # the feedback is traced like any other layer
            fits = states["spk"].shape == current.shape
            current = current + module.recurrent(
                states["spk"] if fits else torch.zeros_like(current)
            )
        self._inside_neuron = True
        result = forward(*args, **named)
        self.locate()
        self._recorder.record(module, current, states, _tensors(result)[0])
        return result


def behind(values: Sequence[Value]) -> list[Value]:
    """Returns all that the values depend on, in the order in which it ran."""
    seen: set[Any] = set()
    waiting, found = list(values), []
    while waiting:
        value = waiting.pop()
        if value in seen:
            continue
        seen.add(value)
        found.append(value)
        waiting += value.args
        if isinstance(value.detail, Neurons) and value.detail not in seen:
            seen.add(value.detail)
            waiting += value.detail.inputs
    return sorted(found, key=lambda value: value.first)


def package_of(frame: FrameType) -> str:
    name = frame.f_globals.get("__name__", "")
    return OWN if name.startswith(OWN) else name.partition(".")[0]


def _first_line(model: nn.Module) -> str:
    forward = inspect.unwrap(type(model).forward)
    package = str(getattr(forward, "__module__", "")).partition(".")[0]
    if package in libraries.PACKAGES or not inspect.isfunction(forward):
        return ""
    return f"{forward.__code__.co_filename}:{forward.__code__.co_firstlineno}"


def _unknown(name: str) -> Foreign:
    is_known = name in HANDLERS or name in FUNCTIONS or name in kinds.POINTWISE
    return unknown(name, Foreign if is_known else Absent)


def _is_half_step(name: str, args: Any, named: Any) -> bool:
    others = _tensors((args[1:], named))
    is_known = name in kinds.HALF_STEPS or (name in ("max", "maximum") and others)
    return bool(args and is_known and not any(each.ndim for each in others))


def _tensors(tree: Any) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    items = (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list | tuple) else ()
    )
    return [tensor for item in items for tensor in _tensors(item)]
