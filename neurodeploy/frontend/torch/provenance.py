"""Where each element of a tensor came from.

A Value is one layer's output at one step. Each of its elements, in each sample, has a number, and
every tensor that depends on the input has a twin that holds those numbers. Views, slices and
stacks are simply repeated on the twin. So a layer's input can be read back as Values, however
the model has arranged its time and batch axes.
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

from neurodeploy.ir import Array, Shape

CONSTANT = -1  # the number of an element that does not depend on the input
TIMELESS = -1  # the step of what depends on a static input alone


class Unsupported(Exception):
    """An operation that cannot be deployed. Completes "This line ...", and gives the remedy."""


class Mixed(Unsupported):
    def __init__(self) -> None:
        super().__init__("mixes samples or time steps. Keep the batch and time axes apart")


@dataclass(frozen=True)
class Place:
    layer: str = ""
    line: str = ""  # file:line, where the model's own code is on the stack
    kind: str = ""

    def __str__(self) -> str:
        layer = f"layer '{self.layer}' ({self.kind})" if self.layer else self.kind
        return f"{self.line}, in {layer}" if self.line else layer[:1].upper() + layer[1:]


@dataclass(eq=False)
class Value:
    operation: str
    args: tuple[Value, ...]
    detail: Any
    shape: Shape
    step: int
    place: Place
    key: int = 0  # the same for the same computation at another step
    first: int = 0  # the number of its first element

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass
class Frame:
    """The part of some tensors that belongs to one step."""

    values: list[Value]  # one for each tensor
    rows: Array  # (samples, rows of a sample): indices into the tensors' rows
    width: int  # of a row
    shape: Shape

    def pick(self, array: Array, sample: int | slice = 0) -> Array:
        """This frame's elements of an array that is shaped like the tensors."""
        picked = array.reshape(-1, self.width)[self.rows[sample]]
        return picked.reshape(*picked.shape[:-2], -1)


@dataclass
class Ledger:
    samples: int
    place: Callable[[], Place]
    values: list[Value] = field(default_factory=list)
    latest: dict[int, Value] = field(default_factory=dict)  # by key

    def __post_init__(self) -> None:
        self.twins = WeakIdKeyDictionary()
        self._keys: dict[Any, int] = {}
        self._table = np.zeros((256, 4), np.int64)  # first number, size, step, is a problem
        self._next = 0

    def add(
        self,
        operation: str,
        args: Sequence[Value],
        detail: Any,
        shape: Shape,
        step: int | None = None,
        identity: Any = None,
    ) -> Value:
        """`identity` stands in for the key's usual parts: the line, the detail and the inputs."""
        step = max((arg.step for arg in args), default=TIMELESS) if step is None else step
        value = Value(operation, tuple(args), detail, shape, step, self.place(), first=self._next)
        if identity is None:
            inputs = tuple((a.key, a.step == TIMELESS or step - a.step + 2) for a in args)
            identity = (value.place, _digest(detail), inputs)
        value.key = self._keys.setdefault((operation, identity), len(self._keys))
        if step >= self.latest.get(value.key, value).step:
            self.latest[value.key] = value
        if len(self.values) == len(self._table):
            self._table = np.concatenate([self._table, self._table])
        self._table[len(self.values)] = value.first, value.size, step, operation == "problem"
        self.values.append(value)
        self._next += self.samples * value.size
        return value

    def numbers(self, value: Value) -> Array:
        return value.first + np.arange(self.samples * value.size).reshape(self.samples, -1)

    def twin(self, tensor: Tensor) -> Tensor:
        found = self.twins.get(tensor)
        return torch.full_like(tensor, CONSTANT, dtype=torch.int64) if found is None else found

    def mark(self, tensor: Tensor, numbers: Array | int) -> None:
        """In place where the tensor has a twin already, so that its views see the change too."""
        if tensor not in self.twins:
            self.twins[tensor] = torch.empty_like(tensor, dtype=torch.int64)
        given = torch.as_tensor(numbers)
        self.twins[tensor].copy_(given.reshape(tensor.shape) if given.ndim else given)

    def origins(self, tensors: Sequence[Tensor]) -> list[Value]:
        """Every Value that the tensors hold elements of."""
        found: set[int] = set()
        for tensor in tensors:
            numbers = self.twin(tensor).numpy().ravel()
            found.update(np.flatnonzero(np.bincount(self._owners(numbers[numbers >= 0]))).tolist())
        return [self.values[index] for index in sorted(found)]

    def is_spoiled(self, tensors: Sequence[Tensor]) -> bool:
        """Whether any of them holds the result of an unsupported operation."""
        if not self._table[: len(self.values), 3].any():
            return False
        return any(value.operation == "problem" for value in self.origins(tensors))

    def last_steps(self, numbers: Tensor, axis: int) -> Array:
        """The latest step in each slice along an axis."""
        slices = numbers.movedim(axis, 0).reshape(numbers.shape[axis], -1).numpy()
        return self._locate(slices)[0].max(axis=1)

    def map(
        self,
        tensors: Sequence[Tensor],
        width: int,
        compute: Callable[[Frame], Value],
        constants: Sequence[Array] = (),
    ) -> Array:
        """Apply an operation on rows of `width` elements, step by step; give the result's numbers.

        The tensors, and the constants that `compute` picks from, all have one shape.
        """
        frames, copies = self.frames(tensors, width, constants)
        numbers = None
        for frame in frames:
            result = self.numbers(compute(frame)).reshape(*frame.rows.shape, -1)
            if numbers is None:
                numbers = np.empty((len(copies), result.shape[2]), np.int64)
            if numbers.shape[1] != result.shape[2]:
                raise Mixed
            numbers[frame.rows] = result
        assert numbers is not None
        return numbers[copies]

    def frames(
        self,
        tensors: Sequence[Tensor],
        width: int,
        constants: Sequence[Array] = (),
        one_step: bool = False,
    ) -> tuple[list[Frame], Array]:
        """The tensors' frames in order of step; and for each row, the row that stands for it."""
        shape = torch.broadcast_shapes(*(t.shape for t in tensors), *(c.shape for c in constants))
        twins = [self.twin(tensor).expand(shape).numpy().ravel() for tensor in tensors]
        if not twins[0].size:
            raise Mixed
        whole = self._whole_width(twins, width)
        width = whole or width
        rows = [twin.reshape(-1, width) for twin in twins]
        # Where each row is one Value's own, its first element speaks for it.
        steps, samples = zip(
            *(self._locate(each[:, :1] if whole else each) for each in rows), strict=True
        )
        step, sample = np.hstack(steps).max(axis=1), np.hstack(samples)
        if not whole:
            known = np.maximum.reduce([each.ravel() for each in samples])
            filled = _spread_labels(known.reshape(shape)).reshape(-1, width)
            sample = np.hstack([np.where(each < 0, filled, each) for each in samples])
        if (sample != sample[:, :1]).any() or (sample.min() < 0 and self.samples > 1):
            raise Mixed
        sample = np.maximum(sample[:, 0], 0)
        copies = np.arange(len(step))
        if step.max() == TIMELESS and not one_step:  # a static input, maybe repeated for each step
            fixed = [np.broadcast_to(each, shape).reshape(-1, width) for each in constants]
            copies = _first_equal_rows([*rows, *fixed, sample[:, None]])
        kept = np.flatnonzero(copies == np.arange(len(step)))
        step = np.full_like(step, step.max()) if one_step else step
        order = kept[np.lexsort((sample[kept], step[kept]))]
        labels = np.repeat((step + 1) * self.samples + sample, width).reshape(shape)
        frames = []
        for group in np.split(order, np.flatnonzero(np.diff(step[order])) + 1):
            if (
                np.bincount(sample[group], minlength=self.samples) * self.samples != len(group)
            ).any():
                raise Mixed
            frame = Frame([], group.reshape(self.samples, -1), width, ())
            frame.shape = _frame_shape(labels, frame.rows.shape[1] * width, self.samples)
            frame.values = [
                self._gather(frame, twin, tensor, shape)
                for twin, tensor in zip(twins, tensors, strict=True)
            ]
            frames.append(frame)
        return frames, copies

    def _owners(self, numbers: Array) -> Array:
        return np.searchsorted(self._table[: len(self.values), 0], numbers, "right") - 1

    def _locate(self, numbers: Array) -> tuple[Array, Array]:
        """Each element's step and sample; -1 for a constant."""
        owners, constant = self._owners(numbers), numbers < 0
        sample = (numbers - self._table[owners, 0]) // np.maximum(self._table[owners, 1], 1)
        return np.where(constant, TIMELESS, self._table[owners, 2]), np.where(constant, -1, sample)

    def _whole_width(self, twins: list[Array], width: int) -> int | None:
        """The size of the Values, if the tensors are just whole Values one after another."""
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
            if not aligned.all() or (np.diff(rows) != 1).any():
                return None
        return size

    def _gather(self, frame: Frame, twin: Array, tensor: Tensor, shape: Sequence[int]) -> Value:
        """The Value that a frame of one tensor is: an old one, or a selection from old ones."""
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
        fixed = np.where(tracked, 0, frame.pick(as_array(tensor.expand(tuple(shape)))))
        return self.add("gather", args, (picks, fixed), frame.shape)


def as_array(value: Any) -> Array:
    return (
        value.detach().double().numpy() if isinstance(value, Tensor) else np.asarray(value, float)
    )


def _digest(detail: Any) -> Any:
    if isinstance(detail, torch.nn.Parameter):
        return id(detail)
    if isinstance(detail, Tensor | np.ndarray):
        return zlib.crc32(
            np.ascontiguousarray(detail.detach() if isinstance(detail, Tensor) else detail).data
        )
    return tuple(map(_digest, detail)) if isinstance(detail, tuple | list) else detail


def _spread_labels(labels: Array) -> Array:
    """Give constants the label of their neighbours, along the axes on which no label changes."""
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


def _frame_shape(labels: Array, size: int, samples: int) -> Shape:
    """The axes along which neither step nor sample changes."""
    shape = [
        length
        for axis, length in enumerate(labels.shape)
        if np.ptp(labels[(0,) * axis + (slice(None),) + (0,) * (labels.ndim - axis - 1)]) == 0
    ]
    if samples == 1 and shape[:1] == [1] and len(shape) > 1:
        del shape[0]
    while prod(shape) > size:  # copies of a static input
        del shape[0]
    return tuple(shape) if prod(shape) == size else (size,)
