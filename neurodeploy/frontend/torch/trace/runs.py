"""One traced run of the user's module."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import snntorch as snn
import torch
from torch import Tensor, nn

from neurodeploy.errors import NeurodeployError
from neurodeploy.frontend.torch.call.calling import Call
from neurodeploy.frontend.torch.call.copies import kept_tensors, private_copy
from neurodeploy.frontend.torch.problems import (
    RANDOM,
    TWO_TESTS,
    Absent,
    Foreign,
    Mixed,
    Place,
    Pooled,
    Unreached,
    Unsupported,
    WrongLayout,
    unknown,
)
from neurodeploy.frontend.torch.trace import returned
from neurodeploy.frontend.torch.trace.neurons import Neurons
from neurodeploy.frontend.torch.trace.returned import OutputReader
from neurodeploy.frontend.torch.trace.thresholds import LATE, Threshold
from neurodeploy.frontend.torch.trace.tracer import Tracer, behind
from neurodeploy.frontend.torch.trace.values import TIMELESS, Value
from neurodeploy.ir import Array
from neurodeploy.ir.outputs import FUNCTIONS
from neurodeploy.support.wording import first_few


@dataclass
class Returned:
    """A tensor that the model returns."""

    reading: OutputReader
    value: Value  # at the last step
    seen: list[Array] = field(default_factory=list)  # (samples, steps, size), for each call


@dataclass
class Run:
    tracer: Tracer
    call: Call
    x: Array  # (samples, steps, *shape)
    outputs: dict[int, Returned] = field(default_factory=dict)  # by position
    dropped: dict[int, str] = field(default_factory=dict)  # why, by position
    statistics: list[Value] = field(default_factory=list)  # the outputs over the whole batch
    unreadable: list[Value] = field(default_factory=list)  # problems in the outputs' own form
    faults: list[Value] = field(default_factory=list)  # unsupported operations, in their order
    populations: list[Neurons] = field(default_factory=list)  # those that the outputs need
    remembers: bool = False  # whether any step depends on an earlier one
    states: frozenset[str] = frozenset()  # the module's tensors that the input has reached

    @property
    def steps(self) -> int:
        return self.x.shape[1]

    def each_step(self, output: Returned) -> bool:
        return self.call.layout.is_one_step or output.seen[0].shape[1] > 1

    def equals(self, other: "Run") -> bool:
        """Returns whether two runs computed the same, on the way to the same outputs."""

        def facts(run: Run) -> list[Any]:
            seen = [each.seen for each in run.outputs.values()]
            return seen + [each for n in run.populations for each in n.record.values()]

        ours, theirs = facts(self), facts(other)
        return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))

    @property
    def is_foreign(self) -> bool:
        """Returns whether it has a problem that would be one in any layout."""
        kinds = (Absent if index else Foreign for index in range(len(self.faults)))
        return any(map(isinstance, (each.detail for each in self.faults), kinds))

    @property
    def mixes(self) -> bool:
        return not self.is_foreign and any(isinstance(f.detail, Mixed) for f in self.faults)

    @property
    def problems(self) -> list[str]:
        """Returns the first problem of each line, since the others there mostly follow from it."""
        first: dict[tuple[str, str], Value] = {}
        draws = max(self.tracer.draws.values(), default=0)
        is_noisy = draws >= max(self.steps, 2) if self.call.from_rest else draws > 1 and self.faults
        has_random_state = self.mixes and self.tracer.random and not self.call.from_rest
        # Random numbers give each sample other constants, which looks like a mixing of samples.
        if has_random_state or is_noisy:
            return [f"{self.tracer.random}: {RANDOM}"]
        for fault in self.faults:
            if not (self.is_foreign and isinstance(fault.detail, Mixed)):
                first.setdefault((fault.place.layer, fault.place.line), fault)
        alike: dict[tuple[str, str], list[Place]] = {}
        for fault in first.values():
            alike.setdefault((fault.place.line, str(fault.detail)), []).append(fault.place)
        problems = []
        for (_, cause), (place, *others) in alike.items():
            also = f" The same goes for {first_few(repr(each.layer) for each in others)}."
            problems.append(f"{place}: {cause}.{also if others else ''}")
        return [*problems, *self.tracer.branches]


class WrongLength(WrongLayout):
    def __init__(self, message: str, steps: int) -> None:
        super().__init__(message)
        self.steps = steps


def run(model: nn.Module, call: Call, x: Array, lies: Mapping[str, float] | None = None) -> Run:
    """Traces x (samples, steps, *shape)."""
    traced = _run(model, call, x, lies or {}, set())
    # Only a whole run shows whether a function such as tanh is the last thing on an output.
    places = {fault.place for fault in traced.faults}
    if places and places <= traced.tracer.functions:
        hosted = _run(model, call, x, lies or {}, places)
        return hosted if hosted.mixes or not (hosted.faults or _goes_on(hosted)) else traced
    return traced


def _goes_on(traced: Run) -> bool:
    """Returns whether anything but a readout takes the result of a function."""
    needed = behind([each.value for each in traced.outputs.values()])
    taken = [arg for value in needed if value.operation != "readout" for arg in value.args]
    taken += [value for neurons in traced.populations for value in neurons.inputs]
    return any(each.operation == "readout" and each.detail.kind in FUNCTIONS for each in taken)


def _run(
    model: nn.Module, call: Call, x: Array, lies: Mapping[str, float], hosted: set[Place]
) -> Run:
    layout = call.layout
    with private_copy(model) as copied, torch.no_grad():
        tracer = Tracer(copied, len(x), lies, hosted)
        ledger, traced, ends = tracer.ledger, Run(tracer, call, x), list[Value]()

        def invoke(steps: list[int], tensor: Tensor, further: list[Any]) -> Any:
            labels = [TIMELESS] if layout.static else steps
            values = [ledger.add("input", [], None, x.shape[2:], t, identity=0) for t in labels]
            numbers = np.stack([ledger.numbers(value) for value in values], axis=1)
            ledger.mark(tensor, layout.arrange(numbers.reshape(len(x), -1, *x.shape[2:])))
            tracer.thresholds.step_limit = steps[0] if layout.is_one_step else None
            return tracer.call(*call.arguments(tensor, further))

        for result in call.each(copied, x, invoke):
            if layout.static:
                # Only a membrane that is charged more than once shows a loop over time.
                looped = (each for each in tracer.populations if len(each.inputs) > 1)
                traced.x = x[:, :1].repeat(next(map(tracer.thresholds.steps_of, looped), 1), axis=1)
            ends += _read(traced, result)
        traced.states = frozenset(name for name, t in kept_tensors(copied) if ledger.depends(t))
    for name, module in model.named_modules():
        if isinstance(module, snn.SpikingNeuron) and ledger.depends(getattr(module, "mem", None)):
            raise NeurodeployError(
                f"Layer '{name}' is run by a function that holds on to the original module, so a "
                "copy cannot run on its own. Put that code in a subclass, or use the module that "
                "the hook or the method is given."
            )
    _review(traced, ends)
    return traced


def _read(traced: Run, result: Any) -> list[Value]:
    """Notes what one call returned. Returns the Values that it holds."""
    ledger, ends = traced.tracer.ledger, list[Value]()
    steps = 1 if traced.call.layout.is_one_step else traced.steps

    def is_sequence(items: list[Any]) -> bool:
        if len(items) != steps or steps == 1 or not all(isinstance(t, Tensor) for t in items):
            return False
        last = [max((v.step for v in ledger.origins([t])), default=TIMELESS) for t in items[-2:]]
        return last[0] + 1 == last[1] and len({each.shape for each in items}) == 1

    traced.tracer.leave()
    for position, (path, parts) in enumerate(returned.leaves(result, is_sequence)):
        tensor = parts[0]
        if len(parts) > 1:
            tensor = torch.stack(parts)
            ledger.twins[tensor] = torch.stack([ledger.twin(each) for each in parts])
        origins = ledger.origins([tensor])
        if not origins:
            traced.dropped[position] = "does not depend on the input"
        elif ledger.has_failed([tensor]):
            if tensor.numel() < ledger.samples or _is_pooled(origins):
                traced.dropped[position] = "is taken over the whole batch"
                traced.statistics += origins
            else:
                ends += origins
        else:
            try:
                reading, value = returned.find(ledger, path, tensor, steps, position)
            except Unsupported as problem:
                fault = ledger.fail([], [tensor], problem)
                fault.place = origins[-1].place
                traced.unreadable.append(fault)
                ends += origins
                continue
            before = traced.outputs[position].seen if position in traced.outputs else []
            before.append(reading.read(result, ledger.samples))
            traced.outputs[position] = Returned(reading, value, before)
            traced.dropped.pop(position, None)
            ends += origins
    return ends


def _is_pooled(failed: list[Value]) -> bool:
    """Returns whether a sum over the batch is the last fault on the way to these."""
    while failed and failed[-1].detail is None:
        failed = [arg for arg in failed[-1].args if arg.operation == "problem"]
    return bool(failed) and isinstance(failed[-1].detail, Pooled)


def _review(traced: Run, ends: list[Value]) -> None:
    """Finds the problems that reach an output, and checks that every neuron ran every step."""
    layout, steps = traced.call.layout, traced.steps
    needed = behind(ends or traced.statistics)  # which are dropped only beside a real output
    on_states = {each.place for each in needed if each.operation == "clamp" and each.stateful}
    for value in needed:
        if value.operation == "clamp" and value.place not in on_states:
            value.detail = unknown(value.detail.function)
    traced.faults = [value for value in needed if isinstance(value.detail, Unsupported)]
    if traced.problems:
        return
    if not ends:
        raise Unreached(
            f"{traced.tracer.leave()}: forward returns no tensor that depends on its input. Return "
            "its spikes or membranes, from a small module around it if need be."
        )
    reached = {value.detail for value in needed if isinstance(value.detail, Neurons)}
    traced.populations = [each for each in traced.tracer.populations if each in reached]
    traced.remembers = any(
        value.step > arg.step >= 0 for value in needed for arg in value.args
    ) or any(getattr(each, "remembers", True) for each in traced.populations)
    for neurons in traced.populations:
        if neurons.inputs[0].step > 0:
            raise WrongLayout(f"{neurons.place}: {LATE}")
        count, most = len(neurons.inputs), traced.tracer.thresholds.steps_of(neurons)
        encodes = layout.static and isinstance(neurons, Threshold) and count == 1
        if not (count <= steps <= max(count, most) or encodes) or (layout.static and steps < 2):
            if place := traced.tracer.thresholds.two_tests:
                raise WrongLength(f"{place}: {TWO_TESTS}.", most)
            raise WrongLength(
                f"{neurons.place}: carries its state through {most} of {steps} steps. Call "
                "it once in every step, and pass its state on or use init_hidden=True.",
                most,
            )
    traced.faults = traced.unreadable
