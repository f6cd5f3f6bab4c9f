"""How the user's module is called: the axes of its input, and the states that it hands on."""

import dis
import inspect
import re
import sys
import traceback
import zlib
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from neurodeploy.errors import NeurodeployError
from neurodeploy.frontend.torch.call.copies import OnCpu, kept_tensors, private_copy
from neurodeploy.frontend.torch.libraries import PACKAGES
from neurodeploy.ir import Array, Shape

_STATE_NAME = re.compile(r"state|mem|syn|hid|sp[i]?k|volt|cur|carry|^[hsuvzi]x?(_|\d|$)")
RANDOM = {"rand", "rand_like", "randn", "randn_like", "bernoulli", "uniform_", "normal_", "normal"}
_RESETS = ("reset", "reset_state", "reset_states", "reset_mem", "reset_hidden", "n_reset")


@dataclass(frozen=True)
class Layout:
    """Where the model's input has its time and batch axes."""

    time: int | None
    batch: int | None
    static: bool = False  # no time axis, because the model repeats the input itself
    merged: bool = False  # the two are one axis, as Sinabs' Squeeze layers take them

    def frame_shape(self, shape: Shape) -> Shape:
        taken = {axis % len(shape) for axis in (self.time, self.batch) if axis is not None}
        return tuple(length for axis, length in enumerate(shape) if axis not in taken)

    def arrange(self, x: Array) -> Array:
        """Returns x (samples, steps, ...) as one call takes it."""
        x = x[:, 0] if self.time is None else x
        x = x[0] if self.batch is None else x
        axes = [axis for axis in (self.batch, self.time) if axis is not None]
        x = np.moveaxis(x, range(len(axes)), axes).copy()
        return x.reshape(-1, *x.shape[2:]) if self.merged else x

    def describe(self, shape: Shape, steps: int) -> str:
        """Returns what one call takes, in words, given the shape of a step and the steps run."""
        axes = [str(length) for length in shape]
        named = {self.time: "steps", self.batch: "batch"}
        for axis in sorted(each for each in named if each is not None):
            axes.insert(axis if axis >= 0 else len(axes), named[axis])
        taken = f"({', '.join(axes)})".replace("batch, steps", "batch * steps", self.merged)
        if self.static:
            return f"{taken}, one input that it holds for {steps} steps"
        return f"{taken}, {'one step' if self.is_one_step else 'all steps'} in a call"

    @property
    def name(self) -> str:
        names = {0: "time-first", 1: "batch-first", -1: "time-last", None: "one-step"}
        return "static" if self.static else names[self.time]

    @property
    def is_one_step(self) -> bool:
        return self.time is None and not self.static


@dataclass(frozen=True)
class Call:
    layout: Layout
    further: tuple[Any, ...] = ()  # forward's other arguments, at the first call
    batch: int = 0  # of the tensors among them
    # For each that is a state: its name, and its index or key in what forward returns.
    states: dict[int, tuple[str, Any]] = field(default_factory=dict)
    cleared: frozenset[str] = frozenset()  # tensors on the module that an earlier input has left
    position: int = 0  # of the input among forward's arguments
    from_rest: bool = False  # whether zeros take the place of a random initial state

    def arguments(self, tensor: Tensor, further: list[Any]) -> list[Any]:
        return [*further[: self.position], tensor, *further[self.position :]]

    def each(
        self, model: nn.Module, x: Array, invoke: Callable[[list[int], Tensor, list[Any]], Any]
    ) -> Iterator[Any]:
        """Yields what each call on x (samples, steps, ...) returns, without the state that it hands
        on."""
        # Other random numbers on each input, so that none can pass for a constant.
        torch.default_generator.manual_seed(zlib.crc32(x[0, 0].tobytes()) + len(x))
        if self.cleared:
            self._clear(model)
        further, steps = self._at_rest(len(x)), list(range(1 if self.layout.static else x.shape[1]))
        dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
        for part in [[step] for step in steps] if self.layout.is_one_step else [steps]:
            tensor = torch.from_numpy(self.layout.arrange(x[:, part])).to(dtype)
            with _AtRest() if self.from_rest else nullcontext():
                result = invoke(part, tensor, further)
            for index, (_, key) in self.states.items():
                further[index] = result if key is None else result[key]
            yield self._without_state(result)

    def _clear(self, model: nn.Module) -> None:
        """Sets the module's states to zero, and calls any method of its own that resets them."""
        for name, tensor in kept_tensors(model):
            if name in self.cleared:
                tensor.detach().zero_()
        for owner in sorted({name.rpartition(".")[0] for name in self.cleared}):
            for method in (getattr(model.get_submodule(owner), name, None) for name in _RESETS):
                if inspect.ismethod(method) and not inspect.signature(method).parameters:
                    with OnCpu():
                        method()

    def _at_rest(self, samples: int) -> list[Any]:
        def zeros(state: Tensor) -> Tensor:
            shape = (samples, *state.shape[1:]) if state.shape[:1] == (self.batch,) else state.shape
            return torch.zeros(shape, dtype=state.dtype)

        return list(tree_map_only(Tensor, zeros, self.further))

    def _without_state(self, result: Any) -> Any:
        keys = {key for _, key in self.states.values()} - {None}
        if not keys:
            return result
        items = dict(result if isinstance(result, dict) else enumerate(result))
        if keys == items.keys():  # such as (spikes, membrane), both passed back in
            keys -= {next((k for name, k in self.states.values() if _is_spikes(name)), 0)}
        kept = {key: None if key in keys else item for key, item in items.items()}
        return kept if isinstance(result, dict) else tuple(kept.values())


class _AtRest(TorchFunctionMode):
    """Gives zeros in place of random numbers."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        return result.zero_() if func.__name__ in RANDOM else result


def _is_spikes(name: str) -> bool:
    return bool(re.search(r"spi?k|^[sz]$", name))


def run_plainly(model: nn.Module, call: Call, x: Array, keep: Callable[[Any], Any]) -> list[Any]:
    """Returns what `keep` makes of each call's result, with nothing traced."""
    with private_copy(model) as copied, torch.no_grad():

        def invoke(steps: list[int], tensor: Tensor, further: list[Any]) -> Any:
            with OnCpu():
                return copied(*call.arguments(tensor, further))

        return [keep(result) for result in call.each(copied, x, invoke)]


def compared_numbers(model: nn.Module) -> Iterator[int]:
    """Yields the whole numbers on those lines of the user's methods that hold a comparison or a %.

    A model that counts its steps may change at one of them.
    """
    for module in model.modules():
        own = [k for k in type(module).__mro__ if k.__module__.partition(".")[0] not in PACKAGES]
        methods = [each for k in own for name, each in vars(k).items() if name != "__init__"]
        for method in filter(inspect.isfunction, map(inspect.unwrap, methods)):
            code = [(op.positions and op.positions.lineno, op) for op in dis.Bytecode(method)]
            lines = {line for line, op in code if op.opname == "COMPARE_OP" or "%" in op.argrepr}
            names = ChainMap(vars(module), *map(dict, map(vars, own)), method.__globals__)
            for value in (op.argval for line, op in code if line in lines and "LOAD" in op.opname):
                if type(number := names.get(value) if isinstance(value, str) else value) is int:
                    yield number


def further_parameters(model: nn.Module, position: int) -> list[inspect.Parameter]:
    """Returns the parameters of forward beside the input, which is at this position."""
    parameters = list(inspect.signature(model.forward).parameters.values())
    del parameters[position : position + 1]
    return [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def study(model: nn.Module, call: Call, x: Array, any_name: bool = False) -> Call:
    """Calls the model once, to see which of its arguments and tensors hold a state.

    With `any_name`, every argument whose default is None counts as one.
    """
    parameters = further_parameters(model, call.position)
    further = [*call.further, *(each.default for each in parameters[len(call.further) :])]
    missing = [index for index, each in enumerate(further) if each is inspect.Parameter.empty]
    starts: list[Any] = [None, torch.zeros(())] if missing else [None]
    for start in starts:
        given = tuple(start if index in missing else each for index, each in enumerate(further))
        try:
            result, variables, stale = _first_call(model, replace(call, further=given), x)
            break
        except Exception:
            if start is starts[-1]:
                raise
    items = dict(result) if isinstance(result, dict) else {None: result}
    items = dict(enumerate(result)) if isinstance(result, tuple | list) else items
    states, unplaced = {}, []
    for index, (parameter, value) in enumerate(zip(parameters, given, strict=False)):
        name, needed = parameter.name, index in missing or _holds_tensors(value)
        keys = [k for k, item in items.items() if k == name or item is variables.get(name, items)]
        if (needed or value is None) and keys and _holds_tensors(items[keys[0]]):
            states[index] = name, keys[0]
        elif needed or (value is None and (any_name or _STATE_NAME.search(name))):
            unplaced.append((index, name, needed))
    free = [key for key in items if key not in [each for _, each in states.values()]]
    if unplaced and len(free) >= len(unplaced) and not isinstance(result, dict | Tensor):
        for (index, name, _), key in zip(unplaced, free[-len(unplaced) :], strict=True):
            states[index] = name, key
    elif inputs := [name for _, name, needed in unplaced if needed]:
        raise NeurodeployError(
            f"forward takes '{inputs[0]}' but does not return it, so it is no state, and a program "
            "has one input. Give it a default, or a plain value in the example: (x, value)."
        )
    return replace(call, further=given, states=states, cleared=stale)


def _first_call(
    model: nn.Module, call: Call, x: Array
) -> tuple[Any, dict[str, Any], frozenset[str]]:
    """Returns the result, forward's variables, and what an earlier input has left on `self`."""
    finder = _FrameFinder(getattr(inspect.unwrap(model.forward), "__code__", None))
    with private_copy(model) as copied, torch.no_grad():
        # A state at rest is the same everywhere, and is kept: it may be a resting potential.
        used = {name: t.clone() for name, t in kept_tensors(copied) if (t != t.flatten()[:1]).any()}
        if not used and not call.further:
            return None, {}, frozenset()
        with finder:
            result = next(
                call.each(copied, x, lambda _, tensor, more: copied(*call.arguments(tensor, more)))
            )
        stale = frozenset(
            name
            for name, tensor in kept_tensors(copied)
            if name in used and not torch.equal(tensor, used[name])
        )
    return result, dict(finder.frame.f_locals) if finder.frame else {}, stale


class _FrameFinder(OnCpu):
    """Holds on to the frame in which some code runs, so that its variables outlive it."""

    def __init__(self, code: Any) -> None:
        super().__init__()
        self.code = code
        self.frame: FrameType | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.frame:
            frames = [f for f, _ in traceback.walk_stack(sys._getframe()) if f.f_code is self.code]
            self.frame = frames[-1] if frames else None
        return super().__torch_function__(func, types, args, kwargs)


def _holds_tensors(value: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in tree_leaves(value))
