"""One traced run of the user's module, which is itself left untouched."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import snntorch as snn
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from neurodeploy.frontend.torch import neurons
from neurodeploy.frontend.torch.provenance import TIMELESS, Mixed, Value
from neurodeploy.frontend.torch.tracer import Tracer, WrongLayout, problems_behind
from neurodeploy.ir import Array, Shape

_instances = threading.RLock()


@dataclass(frozen=True)
class Layout:
    """Where the model's input has its time and batch axes."""

    time: int | None
    batch: int | None
    static: bool = False  # no time axis, because the model repeats the input itself

    def frame_shape(self, shape: Shape) -> Shape:
        taken = {axis % len(shape) for axis in (self.time, self.batch) if axis is not None}
        return tuple(length for axis, length in enumerate(shape) if axis not in taken)

    def arrange(self, x: Array) -> Array:
        """From (samples, steps, ...) to what one call takes."""
        x = x[:, 0] if self.time is None else x
        x = x[0] if self.batch is None else x
        axes = [axis for axis in (self.batch, self.time) if axis is not None]
        return np.moveaxis(x, range(len(axes)), axes).copy()

    @property
    def is_one_step(self) -> bool:
        return self.time is None and not self.static


@dataclass
class Returned:
    """A tensor that the model returns."""

    value: Value  # at the last step
    shape: Shape
    seen: Array  # (samples, steps, size), with one step if only the last is returned
    each_step: bool


@dataclass
class Run:
    tracer: Tracer
    x: Array  # (samples, steps, *shape)
    outputs: list[Returned] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class WrongLength(WrongLayout):
    def __init__(self, message: str, steps: int) -> None:
        super().__init__(message)
        self.steps = steps


@contextmanager
def private_copy(model: nn.Module) -> Iterator[nn.Module]:
    """The model at rest, in eval mode and on the CPU. Its code cannot disturb the original."""
    memo: dict[int, Any] = {}
    for module in model.modules():
        for tensor in tree_leaves([vars(module), list(module._buffers.values())]):
            if isinstance(tensor, Tensor) and not tensor.is_leaf:  # deepcopy refuses these
                memo[id(tensor)] = tensor.detach().clone()
        for name in neurons.STATES.get(neurons.known_class(module), ()):
            state = getattr(module, name)
            memo[id(state)] = torch.zeros(state.shape, dtype=state.dtype)
    with _instances, torch.random.fork_rng([]):
        copied = copy.deepcopy(model, memo).cpu().eval()
        # snnTorch's reset goes through one global list, which holds the original's neurons.
        theirs = snn.SpikingNeuron.instances
        snn.SpikingNeuron.instances = [
            m for m in copied.modules() if isinstance(m, snn.SpikingNeuron)
        ]
        try:
            yield copied
        finally:
            snn.SpikingNeuron.instances = theirs


def as_tensor(model: nn.Module, array: Array) -> Tensor:
    """In the model's own floating-point type."""
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
    return torch.from_numpy(array).to(dtype)


def run(model: nn.Module, layout: Layout, x: Array, cleared: frozenset[str] = frozenset()) -> Run:
    """Trace x (samples, steps, *shape). The tensors named in `cleared` start as zeros."""
    x = x[:, :1] if layout.static else x
    with private_copy(model) as copied:
        clear(copied, cleared)
        tracer = Tracer(copied, len(x))
        ledger, calls = tracer.ledger, []
        for steps in (
            [[step] for step in range(x.shape[1])] if layout.is_one_step else [range(x.shape[1])]
        ):
            steps = [TIMELESS] if layout.static else list(steps)
            values = [
                ledger.add("input", [], None, x.shape[2:], step, identity=0) for step in steps
            ]
            numbers = np.stack([ledger.numbers(value) for value in values], axis=1)
            tensor = as_tensor(copied, layout.arrange(x[:, steps]))
            ledger.mark(tensor, layout.arrange(numbers.reshape(len(x), -1, *x.shape[2:])))
            tracer.step_limit = steps[0] if layout.is_one_step else None
            calls.append(_returned(tracer, tracer.call(tensor), layout.is_one_step))
    if layout.static:
        x = x[:, :1].repeat(
            max((len(each.inputs) for each in tracer.populations), default=1), axis=1
        )
    finished = Run(tracer, x)
    _collect(finished, calls, layout)
    return finished


def stale_state(model: nn.Module, layout: Layout, x: Array) -> frozenset[str]:
    """Tensors that forward replaces on `self`, in a model that has run: its last input's state."""
    if not any(
        getattr(module, "mem", torch.zeros(0)).numel()
        for module in model.modules()
        if neurons.known_class(module)
    ):
        return frozenset()
    with private_copy(model) as copied, torch.no_grad():
        before = {name: tensor.clone() for name, tensor in _kept_tensors(copied)}
        identities = dict(_kept_tensors(copied))
        copied(as_tensor(copied, layout.arrange(x)))
        return frozenset(
            name
            for name, tensor in _kept_tensors(copied)
            if name in before
            and (tensor is not identities[name] or not torch.equal(tensor, before[name]))
        )


def clear(model: nn.Module, names: frozenset[str]) -> None:
    for name, tensor in _kept_tensors(model):
        if name in names:
            tensor.detach().zero_()


def _kept_tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for prefix, module in model.named_modules():
        public = {key: each for key, each in vars(module).items() if key not in vars(nn.Module())}
        for key, held in (public | module._buffers).items():
            for index, leaf in enumerate(tree_leaves(held)):
                if isinstance(leaf, Tensor):
                    yield f"{prefix}.{key}.{index}", leaf


def _returned(tracer: Tracer, result: Any, one_step: bool) -> list[Returned | Value]:
    """What one call returned; a Value stands for a problem."""
    ledger, found = tracer.ledger, list[Returned | Value]()
    tracer.locate()
    for tensor in _output_tensors(tracer, result, one_step):
        if tensor not in ledger.twins:
            tracer.escapes.append(
                f"{tracer.locate()}: returns a tensor that does not depend on the input. Return "
                "only spikes, membranes or currents."
            )
        elif ledger.is_spoiled([tensor]):
            found += ledger.origins([tensor])
        else:
            try:
                frames, _ = ledger.frames([tensor], 1, one_step=one_step)
                if len({frame.rows.size for frame in frames}) > 1:
                    raise Mixed
            except Mixed:
                raise WrongLayout(f"{tracer.locate()}: its output {Mixed()}.") from None
            seen = np.stack([frame.pick(tensor.numpy(), slice(None)) for frame in frames], axis=1)
            last = frames[-1]
            found.append(Returned(last.values[0], last.shape, seen, one_step or len(frames) > 1))
    return found


def _output_tensors(tracer: Tracer, result: Any, one_step: bool) -> list[Tensor]:
    """A list with one tensor for each step counts as one output."""
    if isinstance(result, Tensor):
        return [result]
    items = list(result.values()) if isinstance(result, dict) else result
    if not isinstance(items, list | tuple):
        return []
    ledger = tracer.ledger
    if not one_step and len(items) > 1 and all(isinstance(each, Tensor) for each in items):
        steps = [max((v.step for v in ledger.origins([each])), default=TIMELESS) for each in items]
        if steps == list(range(len(items))) and len({each.shape for each in items}) == 1:
            stacked = torch.stack(list(items))
            ledger.twins[stacked] = torch.stack([ledger.twin(each) for each in items])
            return [stacked]
    return [tensor for each in items for tensor in _output_tensors(tracer, each, one_step)]


def _collect(finished: Run, calls: list[list[Returned | Value]], layout: Layout) -> None:
    tracer, steps = finished.tracer, finished.x.shape[1]
    ends = [each.value if isinstance(each, Returned) else each for call in calls for each in call]
    problems = problems_behind(ends)
    if not tracer.populations and any(isinstance(each.detail, Mixed) for each in problems):
        raise WrongLayout(f"{problems[0].place}: {problems[0].detail}.")
    finished.problems = [f"{each.place}: {each.detail}." for each in problems] + tracer.escapes
    if finished.problems:
        return
    for population in tracer.populations:
        if (count := len(population.inputs)) != steps or (layout.static and steps < 2):
            raise WrongLength(
                f"{population.place}: carries its state through {count} of {steps} steps. Call it "
                "once in every step, and pass its state on or use init_hidden=True.",
                count,
            )
    for index, last in enumerate(calls[-1]):
        assert isinstance(last, Returned)
        if layout.is_one_step:
            last.seen = np.hstack([call[index].seen for call in calls])  # type: ignore[union-attr]
        if last.seen.shape[1] != (steps if last.each_step else 1):
            finished.problems.append(
                f"{last.value.place}: only {last.seen.shape[1]} of its {steps} steps are returned. "
                "Return them all, and slice the result."
            )
        finished.outputs.append(last)
    if not finished.outputs:
        finished.problems.append(
            f"{tracer.locate()}: forward returns no tensor. Return its result."
        )
