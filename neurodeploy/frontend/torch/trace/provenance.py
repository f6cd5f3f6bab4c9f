"""Where each element of a tensor came from.

A Value is one layer's output at one step. Each of its elements, in each sample, has a number, and
every tensor that depends on the input has a twin that holds those numbers. Views, slices and
stacks are simply repeated on the twin. So a layer's input can be read back as Values, however
the model has arranged its time and batch axes. Most tensors are just one Value, and get their
twin only if they are rearranged.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from neurodeploy.frontend.torch.problems import Mixed, Place, Unsupported
from neurodeploy.frontend.torch.trace.values import (
    ELEMENTWISE,
    TIMELESS,
    Frame,
    Picks,
    Traced,
    Value,
    as_array,
)
from neurodeploy.ir import Array, Shape

CONSTANT = -1  # the number of an element that does not depend on the input
CACHED = 2**17  # numbers that are compared at once


@dataclass
class Ledger:
    samples: int
    place: Callable[[], Place]
    values: list[Value] = field(default_factory=list)
    latest: dict[int, Value] = field(default_factory=dict)  # by key

    def __post_init__(self) -> None:
        self.twins = WeakIdKeyDictionary()  # a tensor of numbers, or the Value that it would hold
        self._keys: dict[Any, int] = {}
        self._applied: dict[Any, Value] = {}
        self._table = np.zeros((256, 3), np.int64)  # first number, size, step
        self._next = 0
        self._has_problems = False

    def add(
        self,
        operation: Traced,
        args: Sequence[Value],
        detail: Any,
        shape: Shape,
        step: int | None = None,
        identity: Any = None,
    ) -> Value:
        """Adds a Value. `identity` stands in for its key's line, detail and inputs."""
        step = max((arg.step for arg in args), default=TIMELESS) if step is None else step
        value = Value(operation, tuple(args), detail, shape, step, self.place(), first=self._next)
        if operation in ELEMENTWISE:
            value.stateful = any(a.stateful or TIMELESS < a.step < step for a in args)
        if operation in (*ELEMENTWISE, "test") and len({arg.owner for arg in args}) == 1:
            value.owner = args[0].owner
        if operation in ("dense", "convolution"):  # snnTorch may apply one layer twice in a step
            same = value.place.layer, _digest(detail), value.args
            if self._applied.setdefault(same, value) is not value:
                return self._applied[same]
        if identity is None:
            identity = (value.place, _digest(detail), tuple(_as_input(a, step) for a in args))
            if earlier := self.latest.get(self._keys.get((operation, identity), -1)):
                if step == earlier.step == TIMELESS:
                    return earlier  # a static input's layers give the same at every step
                value.detail = earlier.detail  # keep one copy of weights that each step computes
        self._has_problems |= operation == "problem"
        self._file(value, identity)
        if len(self.values) == len(self._table):
            self._table = np.concatenate([self._table, self._table])
        self._table[len(self.values)] = value.first, value.size, step
        self.values.append(value)
        self._next += self.samples * value.size
        return value

    def relabel(self, value: Value, step: int, identity: Any) -> None:
        """Notes the step and the identity that a Value has turned out to have."""
        if self.latest.get(value.key) is value:
            del self.latest[value.key]
        value.step, value.stateful = step, True
        self._table[self._owners(np.array([value.first])), 2] = step
        self._file(value, identity)

    def _file(self, value: Value, identity: Any) -> None:
        value.key = self._keys.setdefault((value.operation, identity), len(self._keys))
        if value.step >= self.latest.get(value.key, value).step:
            self.latest[value.key] = value

    def lag(self, value: Value) -> int:
        """Returns how many steps before the last one a value was computed."""
        return 0 if value.step == TIMELESS else self.latest.get(value.key, value).step - value.step

    def scaled(self, value: Value, gain: Array, offset: Array | None = None) -> Value:
        if not (gain == 1).all():
            value = self.add("scale", [value], gain, value.shape)
        shifts = offset is not None and offset.any()
        return self.add("shift", [value], offset, value.shape) if shifts else value

    def numbers(self, value: Value) -> Array:
        span = np.arange(value.first, value.first + self.samples * value.size)
        return span.reshape(self.samples, -1)

    def twin(self, tensor: Tensor) -> Tensor:
        found = self.twins.get(tensor)
        if found is None:
            return torch.full_like(tensor, CONSTANT, dtype=torch.int64)
        if isinstance(found, Value):
            self.twins[tensor] = torch.empty_like(tensor, dtype=torch.int64)
            self.mark(tensor, found)
        return self.twins[tensor]

    def held(self, tensor: Tensor) -> Value | Array:
        """Returns the tensor's numbers, which `mark` takes to make another tensor the same."""
        found = self.twins.get(tensor)
        return found if isinstance(found, Value) else self.twin(tensor).numpy()

    def mark(self, tensor: Tensor, numbers: Value | Array) -> None:
        """Gives a tensor its numbers, in place if it has a twin, so that its views see them too.
        A new array of numbers may become that twin."""
        twin = self.twins.get(tensor)
        if not isinstance(twin, Tensor):
            if isinstance(numbers, Value):
                self.twins[tensor] = numbers
                return
            if numbers.flags.owndata and numbers.flags.c_contiguous and tensor.is_contiguous():
                self.twins[tensor] = torch.from_numpy(numbers).view(tensor.shape)
                return
            self.twins[tensor] = twin = torch.empty_like(tensor, dtype=torch.int64)
        if isinstance(numbers, Value) and numbers.operation == "problem":
            twin.fill_(numbers.first)
        else:
            numbers = self.numbers(numbers) if isinstance(numbers, Value) else numbers
            twin.copy_(torch.as_tensor(numbers).reshape(tensor.shape))

    def depends(self, tensor: Any) -> bool:
        """Returns whether a tensor depends on the input. A part of one that does, may not."""
        found = self.twins.get(tensor) if isinstance(tensor, Tensor) else None
        if isinstance(found, Tensor):
            numbers = found.numpy()
            return bool(numbers.size and (numbers.flat[0] >= 0 or numbers.max() >= 0))
        return found is not None

    def whole(self, tensor: Tensor) -> Value | None:
        """Returns the Value that the tensor is, if it is just one, in order."""
        found = self.twins.get(tensor)
        if not isinstance(found, Tensor):
            return found
        numbers = found.numpy()
        if not numbers.size or numbers.flat[0] < 0:
            return None
        value = self.values[self._owners(numbers.flat[:1])[0]]
        if value.operation == "problem":
            return value if (numbers == value.first).all() else None
        fits = numbers.size == self.samples * value.size and numbers.flat[0] == value.first
        return value if fits and (numbers.ravel() == self.numbers(value).ravel()).all() else None

    def is_same(self, one: Tensor, other: Tensor) -> bool:
        """Returns whether two tensors hold the same signals in the same places."""
        if one.shape != other.shape:
            return False
        if found := self.whole(one) or self.whole(other):
            return self.whole(one) is self.whole(other) is found
        return torch.equal(self.twin(one), self.twin(other)) and bool(self.twin(one).min() >= 0)

    def origins(self, tensors: Sequence[Tensor]) -> list[Value]:
        """Returns every Value that the tensors hold elements of."""
        found: set[Value] = set()
        for tensor in tensors:
            if value := self.whole(tensor):
                found.add(value)
            elif tensor in self.twins:
                numbers = self.twin(tensor).numpy().ravel()
                counts = np.bincount(self._owners(numbers[numbers >= 0]))
                found.update(self.values[index] for index in np.flatnonzero(counts))
        return sorted(found, key=lambda value: value.first)

    def fail(
        self, results: Sequence[Tensor], inputs: Sequence[Tensor], problem: Unsupported | None
    ) -> Value:
        """Marks results as unsupported. Tracing goes on, since they may reach no output."""
        detail = problem and problem.with_traceback(None)  # which would keep the operands alive
        value = self.add("problem", self.origins(inputs), detail, (1,), identity=len(self.values))
        for result in results:
            self.mark(result, value)
        return value

    def has_failed(self, tensors: Sequence[Tensor]) -> bool:
        """Returns whether any of the tensors holds the result of an unsupported operation."""
        return self._has_problems and any(v.operation == "problem" for v in self.origins(tensors))

    def along(self, tensor: Tensor, axis: int) -> tuple[Array, Array]:
        """Returns the latest step, and the last sample, in each slice along an axis."""
        numbers, length = self.twin(tensor).numpy().ravel(), tensor.shape[axis]
        if numbers.size and (size := self._whole_width([numbers], prod(tensor.shape[axis:]))):
            steps, samples = self.locate(numbers[::size])  # Each slice has a part of every Value.
            return np.full(length, steps.max()), np.full(length, samples.max())
        slices = self.twin(tensor).movedim(axis, 0).reshape(tensor.shape[axis], -1).numpy()
        steps, samples = self.locate(slices)
        return steps.max(axis=1), samples.max(axis=1)

    def map(
        self,
        tensors: Sequence[Tensor],
        width: int,
        compute: Callable[[Frame], Value],
        constants: Sequence[Array] = (),
    ) -> Value | Array:
        """Applies an operation to rows of `width` elements, step by step. Returns its numbers.

        The tensors, and the constants that `compute` picks from, all have one shape.
        """
        frames, copies = self.frames(tensors, width, constants)
        if len(frames) == 1 and np.array_equal(frames[0].rows.ravel(), np.arange(len(copies))):
            return compute(frames[0])
        firsts, widths = np.full(len(copies), CONSTANT), set()
        for frame in frames:
            value = compute(frame)
            widths.add(width := value.size // frame.rows.shape[1])
            firsts[frame.rows.ravel()] = value.first + width * np.arange(frame.rows.size)
            if len(widths) > 1:
                raise Mixed
        numbers = firsts[copies, None] + np.arange(width)
        numbers[firsts[copies] == CONSTANT] = CONSTANT
        return numbers

    def frames(
        self,
        tensors: Sequence[Tensor],
        width: int,
        constants: Sequence[Array] = (),
        one_step: bool = False,
    ) -> tuple[list[Frame], Array]:
        """Returns the tensors' frames in order of step; and for each row, the row that stands for
        it."""
        shape = np.broadcast_shapes(*(t.shape for t in tensors), *(c.shape for c in constants))
        values = [value for t in tensors if t.shape == shape and (value := self.whole(t))]
        if len(values) == len(tensors) and not values[0].size % width:
            each = np.arange(self.samples)
            return [Frame(values, each[:, None], values[0].size, self.frame_shape(shape))], each
        twins = [self.twin(tensor).expand(shape).numpy().ravel() for tensor in tensors]
        if not twins[0].size:
            raise Mixed
        whole = self._whole_width(twins, width)
        width = whole or width
        rows = [twin.reshape(-1, width) for twin in twins]
        # Where each row is one Value's own, its first element speaks for it.
        steps, samples = zip(
            *(self.locate(each[:, :1] if whole else each) for each in rows), strict=True
        )
        step, sample = np.hstack(steps).max(axis=1), np.hstack(samples)
        if not whole:
            known = np.maximum.reduce([each.ravel() for each in samples])
            filled = _spread_labels(known.reshape(shape)).reshape(-1, width)
            sample = np.hstack([np.where(each < 0, filled, each) for each in samples])
        # Rows of constants, such as the steps before a delayed signal arrives, stay constants.
        live = np.maximum.reduce([each.max(axis=1) for each in samples]) >= (-1 if one_step else 0)
        if (sample != sample[:, :1])[live].any() or (sample[live].min() < 0 and self.samples > 1):
            raise Mixed
        sample = np.maximum(sample[:, 0], 0)
        copies = np.arange(len(step))
        if step.max() == TIMELESS and not one_step:  # a static input, maybe repeated for each step
            fixed = [np.broadcast_to(each, shape).reshape(-1, width) for each in constants]
            copies = _first_equal_rows([*rows, *fixed, sample[:, None]])
        kept = np.flatnonzero((copies == np.arange(len(step))) & live)
        step = np.full_like(step, step.max()) if one_step else step
        order = kept[np.lexsort((sample[kept], step[kept]))]
        labels = (step + 1) * self.samples + sample
        frames = []
        for group in np.split(order, np.flatnonzero(np.diff(step[order])) + 1):
            if (
                np.bincount(sample[group], minlength=self.samples) * self.samples != len(group)
            ).any():
                raise Mixed
            frame = Frame([], group.reshape(self.samples, -1), width, ())
            frame.shape = shape_within(labels, shape, frame.rows.shape[1] * width, self.samples)
            frame.values = [
                (whole and self._value_in(twin[frame.rows * width]))
                or self.gather(frame, twin, tensor.expand(shape))
                for twin, tensor in zip(twins, tensors, strict=True)
            ]
            frames.append(frame)
        return frames, copies

    def frame_shape(self, shape: Shape) -> Shape:
        """Returns one sample's part of a tensor that is a single step."""
        if self.samples == 1:
            return shape[shape[:1] == (1,) and len(shape) > 1 :]
        size = prod(shape) // self.samples
        return next((shape[i:] for i in range(len(shape) + 1) if prod(shape[i:]) == size), (size,))

    def _owners(self, numbers: Array) -> Array:
        return np.searchsorted(self._table[: len(self.values), 0], numbers, "right") - 1

    def locate(self, numbers: Array) -> tuple[Array, Array]:
        """Returns each element's step and sample; -1 for a constant."""
        owners, constant = self._owners(numbers), numbers < 0
        sample = (numbers - self._table[owners, 0]) // np.maximum(self._table[owners, 1], 1)
        return np.where(constant, TIMELESS, self._table[owners, 2]), np.where(constant, -1, sample)

    def _whole_width(self, twins: list[Array], width: int) -> int | None:
        """Returns the size of the Values, if the tensors are whole Values in a row."""
        if twins[0][0] < 0:
            return None
        size = self.values[self._owners(twins[0][:1])[0]].size
        if size % width or twins[0].size % size:
            return None
        for twin in twins:
            rows = twin.reshape(-1, size)
            table = self._table[self._owners(rows[:, 0])]
            aligned = (
                (rows[:, 0] >= 0) & (table[:, 1] == size) & ((rows[:, 0] - table[:, 0]) % size == 0)
            )
            parts = np.array_split(rows, min(len(rows), rows.size // CACHED + 1))
            if not aligned.all() or any((np.diff(each) != 1).any() for each in parts):
                return None
        return size

    def _value_in(self, firsts: Array) -> Value | None:
        """Returns the Value whose samples begin with these numbers (samples, 1), if any."""
        value = self.values[self._owners(firsts[0])[0]]
        wanted = value.first + value.size * np.arange(self.samples)[:, None]
        return value if np.array_equal(firsts, wanted) else None

    def gather(self, frame: Frame, twin: Array, tensor: Tensor) -> Value:
        """Returns the Value of a tensor's frame: an old one, or a selection from old ones."""
        numbers = frame.pick(twin, slice(None))
        if numbers[0, 0] >= 0:
            value = self.values[self._owners(numbers[0, :1])[0]]
            if value.size == numbers.shape[1] and (numbers == self.numbers(value)).all():
                return value
        owners, tracked = self._owners(numbers[0]), numbers[0] >= 0
        strides = np.where(tracked, self._table[owners, 1], 0)
        if (numbers != numbers[0] + np.arange(self.samples)[:, None] * strides).any():
            raise Mixed
        args, picks = [], []
        for owner in np.unique(owners[tracked]):
            args.append(self.values[owner])
            targets = np.flatnonzero(owners == owner)
            picks.append((targets, numbers[0, targets] - args[-1].first))
        fixed = np.zeros(1) if tracked.all() else np.where(tracked, 0, frame.pick(as_array(tensor)))
        return self.add("gather", args, Picks(picks, fixed), frame.shape)


def _as_input(value: Value, step: int) -> Any:
    """Returns what a Value adds to its reader's key. A state's own key would hold its history."""
    if value.step == TIMELESS:
        return value.key
    if value.step < step and value.operation in ELEMENTWISE:
        return value.operation, value.place, _digest(value.detail), step - value.step
    return value.key, step - value.step


def _digest(detail: Any) -> Any:
    if isinstance(detail, torch.nn.Parameter):
        return id(detail)
    if isinstance(detail, Tensor | np.ndarray):
        values = detail.detach().float().numpy() if isinstance(detail, Tensor) else detail
        return values.shape, zlib.crc32(np.ascontiguousarray(values).data)
    return tuple(map(_digest, detail)) if isinstance(detail, tuple | list) else detail


def _spread_labels(labels: Array) -> Array:
    """Gives constants the label of their neighbours, along the axes on which no label changes."""
    for axis in reversed(range(labels.ndim)):
        if labels.min() >= 0:
            break
        highest = labels.max(axis, keepdims=True)
        if ((labels == highest) | (labels < 0)).all():
            labels = np.broadcast_to(highest, labels.shape)
    return labels


def _first_equal_rows(parts: Sequence[Array]) -> Array:
    rows = np.ascontiguousarray(np.hstack([part.astype(float) for part in parts]))
    keys = rows.view(np.dtype((np.void, rows.shape[1] * 8))).ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def shape_within(labels: Array, whole: Shape, size: int, samples: int) -> Shape:
    """Returns the axes of a tensor along which neither step nor sample changes. Each of the
    `labels` is that of as many of its elements in a row."""
    width = prod(whole) // labels.size
    shape = [
        length
        for axis, length in enumerate(whole)
        if np.ptp(labels.ravel()[np.arange(length) * prod(whole[axis + 1 :]) // width]) == 0
    ]
    if samples == 1 and shape[:1] == [1] and len(shape) > 1:
        del shape[0]
    while prod(shape) > size:  # copies of a static input
        del shape[0]
    return tuple(shape) if prod(shape) == size else (size,)
