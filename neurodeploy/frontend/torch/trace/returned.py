"""What a module returns: the tensors in it, their names, and where their samples and steps lie."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from neurodeploy.frontend.torch.problems import Mixed, Unsupported
from neurodeploy.frontend.torch.trace.provenance import Ledger, shape_within
from neurodeploy.frontend.torch.trace.values import Frame, Value
from neurodeploy.ir import Array, Shape

Path = tuple[Any, ...]  # the indices and keys that lead to a tensor


@dataclass(frozen=True)
class OutputReader:
    """How to read one output, at any number of samples and steps."""

    path: Path
    axes: tuple[int | str, ...]  # of the flat tensor: "samples", "steps", or a fixed length
    shape: Shape
    position: int
    skip: int = 0  # 1 where the state at rest comes before the first step

    @property
    def name(self) -> str | None:
        named = any(isinstance(key, str) for key in self.path)
        return ".".join(map(str, self.path)) if named else None

    def arrange(self, flat: Array, samples: int) -> Array:
        """Returns (samples, steps, size), with one step if the tensor has no time axis."""
        lengths = [{"samples": samples, "steps": -1}.get(str(axis), axis) for axis in self.axes]
        order = [self.axes.index("samples"), self.axes.index("steps")]
        moved = np.moveaxis(flat.reshape(lengths), order, (0, 1))  # type: ignore[arg-type]
        return moved.reshape(*moved.shape[:2], -1)[:, self.skip :]

    def read(self, result: Any, samples: int) -> Array:
        for key in self.path:
            result = _items(result)[key]
        parts = [result] if isinstance(result, Tensor) else result
        return self.arrange(np.stack([each.float().numpy() for each in parts]), samples)


def leaves(
    result: Any, is_sequence: Callable[[list[Tensor]], bool], path: Path = ()
) -> Iterator[tuple[Path, list[Tensor]]]:
    """Yields each output. A list with one tensor for each step counts as one."""
    items = _items(result)
    if isinstance(result, Tensor):
        yield path, [result]
    elif isinstance(result, list | tuple) and is_sequence(list(result)):
        yield path, list(result)
    else:
        for key, item in items.items():
            yield from leaves(item, is_sequence, (*path, key))


def _items(result: Any) -> dict[Any, Any]:
    if isinstance(result, dict):
        return {str(key): item for key, item in result.items()}
    if dataclasses.is_dataclass(result):
        return {each.name: getattr(result, each.name) for each in dataclasses.fields(result)}
    if isinstance(result, list | tuple):
        return dict(zip(getattr(result, "_fields", range(len(result))), result, strict=True))
    return {}


def find(
    ledger: Ledger, path: Path, tensor: Tensor, steps: int, position: int
) -> tuple[OutputReader, Value]:
    """Returns how a traced tensor is arranged, and the Value of its last step."""
    numbers, samples = ledger.twin(tensor).numpy().ravel(), ledger.samples
    step, sample = ledger.locate(numbers)
    last = step.max()

    def end(of_sample: int, of_step: int) -> int:
        places = np.flatnonzero((sample == of_sample) & (step == of_step))
        if not len(places):
            raise Mixed
        return int(places[-1])

    strides, skip = {}, 0
    if samples > 1:
        strides["samples"] = end(samples - 1, last) - end(samples - 2, last), samples
    if steps > 1 and step[numbers >= 0].min() < last:
        skip = int(numbers.size == (steps + 1) * np.sum(step == last))
        strides["steps"] = end(samples - 1, last) - end(samples - 1, last - 1), steps + skip
        if (count := len(np.unique(step))) < steps and numbers.min() >= 0:
            raise Unsupported(
                f"only {count} of its {steps} steps are returned. Return them all, or their sum, "
                "mean or maximum"
            )
    axes: list[int | str] = []
    within = 1
    for name, (stride, length) in sorted(strides.items(), key=lambda item: item[1]):
        if stride < 1 or stride % within or numbers.size % (stride * length):
            raise Mixed
        axes, within = [name, stride // within, *axes], stride * length
    axes = [*(n for n in ("samples", "steps") if n not in strides), numbers.size // within, *axes]
    reading = OutputReader(path, tuple(axes), (), position)
    places = reading.arrange(np.arange(numbers.size), samples)
    labels = np.empty(numbers.size, int)
    labels[places] = np.arange(samples * places.shape[1]).reshape(samples, -1, 1)
    shape = shape_within(labels, tensor.shape, places.shape[2], samples)
    value = ledger.gather(Frame([], places[:, -1], 1, shape), numbers, tensor)
    return dataclasses.replace(reading, shape=shape, skip=skip), value
