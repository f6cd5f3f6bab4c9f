"""Follows snnTorch's neurons from call to call, by their inputs and states alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from neurodeploy.frontend.torch.problems import Mixed, Unsupported, WrongLayout
from neurodeploy.frontend.torch.trace import neurons
from neurodeploy.frontend.torch.trace.neurons import Described
from neurodeploy.frontend.torch.trace.provenance import Ledger
from neurodeploy.frontend.torch.trace.thresholds import LATE, Thresholds
from neurodeploy.frontend.torch.trace.values import Frame, Picks, Traced, as_array

_PARAMETERS = "threshold", "alpha", "beta", "R", "C", "graded_spikes_factor"


@dataclass
class Recorder:
    ledger: Ledger
    thresholds: Thresholds

    def record(
        self, module: Any, current: Tensor, states: dict[str, Tensor], spikes: Tensor
    ) -> None:
        ledger = self.ledger
        outputs: dict[Traced, Tensor] = {"spikes": spikes, "v": module.mem}
        if "syn" in states:
            outputs["u"] = module.syn
        try:
            if ledger.has_failed([current]):
                ledger.fail(
                    list(outputs.values()), [current, *states.values()], self._fault_of(module)
                )
                return
            if any(ledger.depends(getattr(module, name, None)) for name in _PARAMETERS):
                raise Unsupported(
                    "has a threshold or a decay that depends on the input. Keep it constant"
                )
            frame = self._frame(current)
            population = self._continued(module, states, frame, current.shape)
        except Mixed:
            raise WrongLayout(f"{ledger.place()}: its input {Mixed()}.") from None
        except Unsupported as problem:
            ledger.fail(list(outputs.values()), [current, *states.values()], problem)
            return
        step = len(population.inputs)
        if frame.values[0].step > step:
            earlier = [
                n for n in self.thresholds.populations[:-1] if getattr(n, "module", None) is module
            ]
            if not step and earlier and len(earlier[-1].inputs) == frame.values[0].step > 1:
                raise WrongLayout(
                    f"{ledger.place()}: is reset at step {frame.values[0].step}, but a chip "
                    "carries its state through a whole sample. Reset it only before the first step."
                )
            raise WrongLayout(f"{ledger.place()}: {LATE}")
        self.thresholds.check_limit(step)
        population.inputs.append(frame.values[0])
        factor = as_array(module.graded_spikes_factor)
        factor = frame.pick(np.broadcast_to(factor, spikes.shape)) if factor.ndim else factor[None]
        for name, tensor in outputs.items():
            value = ledger.add(name, [], population, frame.shape, step, identity=population)
            seen = frame.pick(tensor.numpy(), slice(None))
            population.record[name].append(
                seen != 0 if name == "spikes" else seen.astype(np.float32)
            )
            value = ledger.scaled(value, factor) if name == "spikes" else value
            if (np.diff(frame.rows.ravel()) == 1).all():
                ledger.mark(tensor, value)
                continue
            numbers = np.empty((tensor.numel() // frame.width, frame.width), np.int64)
            numbers[frame.rows] = ledger.numbers(value).reshape(*frame.rows.shape, -1)
            ledger.mark(tensor, numbers)
        if "syn_exc" in states:
            currents = Unsupported(
                "returns an Alpha neuron's currents. Return its spikes or membrane"
            )
            for tensor in module.syn_exc, module.syn_inh:
                ledger.fail([tensor], [], currents)

    def _fault_of(self, module: Any) -> Unsupported | None:
        try:
            neurons.describe(module, lambda tensor: as_array(tensor).ravel())
        except Unsupported as problem:
            return problem
        return None

    def _frame(self, current: Tensor) -> Frame:
        """Returns the input's frame. A constant shows no batch axis, so that is the first."""
        ledger = self.ledger
        if ledger.depends(current):
            return ledger.frames([current], 1, one_step=True)[0][0]
        if current.numel() % ledger.samples:
            raise Mixed
        shape = tuple(current.shape[current.shape[:1] == (ledger.samples,) :])
        frame = Frame(
            [], np.arange(ledger.samples)[:, None], current.numel() // ledger.samples, shape
        )
        frame.values = [ledger.add("gather", [], Picks([], frame.pick(as_array(current))), shape)]
        return frame

    def _forgetful(self, module: Any, frame: Frame) -> Described | None:
        """Returns the population that started from rest at every step so far, as it does now."""
        step = frame.values[0].step
        for each in self.thresholds.populations:
            if isinstance(each, Described) and each.module is module and len(each.inputs) == step:
                if step == 1:
                    each.forget()
                return None if each.remembers else each
        return None

    def _continued(
        self, module: Any, states: dict[str, Tensor], frame: Frame, shape: Sequence[int]
    ) -> Described:
        """Returns the population whose state this call carries on, or a new one at rest."""
        ledger, found = self.ledger, set[Any]()
        for name, variable in ("mem", "v"), ("syn", "u"):
            state = states.get(name)
            if state is None:
                continue
            if state.shape != tuple(shape) or not (ledger.depends(state) or state.any()):
                found.add(None)
                continue
            origin = next(iter(ledger.origins([state])), None)
            unchanged = (
                origin is not None
                and origin.operation == variable
                and origin.detail.module is module
                and origin.step == len(origin.detail.inputs) - 1
                and (
                    ledger.whole(state) is origin
                    or np.array_equal(
                        frame.pick(ledger.twin(state).numpy(), slice(None)), ledger.numbers(origin)
                    )
                )
            )
            found.add(origin.detail if origin and unchanged else False)
        if False in found or len(found) > 1:
            raise Unsupported(
                "gets a state that is neither zero nor its own from the last step. Start from "
                "zeros, and pass the state on unchanged"
            )
        if (population := found.pop() or self._forgetful(module, frame)) is None:

            def each(tensor: Tensor) -> Any:
                return frame.pick(np.broadcast_to(as_array(tensor), shape))

            population = Described(
                ledger.place(), frame.shape, module, *neurons.describe(module, each)
            )
            self.thresholds.populations.append(population)
        return population
