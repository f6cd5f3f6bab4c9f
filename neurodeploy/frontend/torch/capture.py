"""From a module and an example of its input to a network that is shown to be that module."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from neurodeploy.errors import NeurodeployError, refuse_all
from neurodeploy.frontend.torch.call.calling import compared_numbers, run_plainly
from neurodeploy.frontend.torch.call.copies import private_copy
from neurodeploy.frontend.torch.check import check, differences, outputs_of
from neurodeploy.frontend.torch.layouts import built_in, describe, first_run
from neurodeploy.frontend.torch.libraries import library_of
from neurodeploy.frontend.torch.problems import BRANCH, RANDOM, WrongLayout
from neurodeploy.frontend.torch.read.to_graph import roll
from neurodeploy.frontend.torch.trace import runs
from neurodeploy.frontend.torch.trace.neurons import Described
from neurodeploy.frontend.torch.trace.runs import Run, WrongLength
from neurodeploy.ir import Array, Host, Shape
from neurodeploy.support.wording import first_few

GAINS = (3.0, 20.0, -20.0, 500.0)  # of the probes after the first, until every layer has fired
LIES = (0.0, 1.0, 1e9, -1e9)  # told to a line that takes values out of PyTorch
# Whatever lengths are known, a model is checked over LONG_STEPS, or as many as NEURON_STEPS allows.
FEWEST_STEPS, LONG_STEPS, NEURON_STEPS = 32, 320, 6_000_000
NAMED_STEPS = 10_000  # the most, where its code compares something with so large a number
TRACED_VALUES = 20_000  # in a trace that nothing asks for


class Refused(Exception):
    """The module's own code raises on an input of some size."""


class Capture:
    """A module as a checked graph. It takes an example for forward, or one step's shape."""

    def __init__(
        self,
        model: Any,
        example: Any = None,
        input_shape: Shape | None = None,
        layout: str | None = None,
        from_rest: bool = False,
    ) -> None:
        self.model, self._rng = as_module(model), np.random.default_rng(0)
        self.attempt, self._first = first_run(
            self.model, example, input_shape, self._rng, layout, from_rest
        )
        self.checked_steps = self._first.steps
        self._check_escapes()
        self._check_draws()
        self._adopt(self._first)
        self._check_lengths()
        self._check_batches()
        for gain in GAINS:
            if self._silent():
                self._compare(gain * self._probe(self.attempt.samples, self.attempt.steps))

    @property
    def fixed_steps(self) -> int | None:
        """Returns the number of steps that the model runs, whatever it is given."""
        return self._first.steps if self.attempt.fixed or self.is_static else None

    @property
    def is_static(self) -> bool:
        return self.attempt.call.layout.static

    def check_length(self, steps: int) -> int:
        """Refuses if the model is another at this length. Gives the longest that was checked."""
        is_covered = steps <= self.checked_steps
        if self.fixed_steps or (is_covered and (self.attempt.call.layout.is_one_step or steps < 2)):
            return self.checked_steps
        try:
            # A module with its own loop knows its length, so a longer run does not speak for it.
            if not is_covered or self._doubted_steps(self._probe(self.attempt.samples, steps)):
                self._check_steps(steps, steps)
        except Refused as refused:
            raise NeurodeployError(f"The model fails on {steps} steps: {refused}") from None
        except WrongLength as wrong:
            raise NeurodeployError(str(wrong)) from None
        return self.checked_steps

    @property
    def notes(self) -> list[str]:
        call, shape = self.attempt.call, self.network.input.shape
        notes = []
        if silent := self._silent():
            notes.append(
                f"{first_few(map(repr, silent))} fired on none of the probe inputs, so the reset "
                "and the weights that follow were not compared with the module's."
            )
        described = [each for each in self._first.populations if isinstance(each, Described)]
        if forgetful := [each.place.layer for each in described if not each.remembers]:
            notes.append(
                f"The module starts {first_few(map(repr, forgetful))} from rest at every step, and "
                "so does the program. If that was not meant, pass the membrane on or use "
                "init_hidden=True."
            )
        notes += [
            f"Output {position} of forward {why}, so the program leaves it out."
            for position, why in self._first.dropped.items()
        ]
        notes += [
            f"Output {position} of forward has one step more than the input: the program leaves "
            "out the first, which is its state at rest."
            for position, output in self._first.outputs.items()
            if output.reading.skip
        ]
        if call.layout.batch is None and len(shape) > 1:
            steps = "" if call.layout.time is None else "steps of "
            notes.append(f"The example was read as one sample, with no batch axis: {steps}{shape}.")
        if call.from_rest and (random := self._first.tracer.random):
            notes.append(
                f"{replace(random, line=Path(random.line).name)}: its random state starts from "
                "zeros instead."
            )
        if call.cleared:
            notes.append(
                f"Each sample starts from rest, not from what the module's last input left in "
                f"{first_few(sorted(call.cleared))}."
            )
        return notes

    def _silent(self) -> list[str]:
        spiking = [each.name for each in self.network.populations if each.threshold is not None]
        return [name for name in spiking if name in self._order and name not in self._fired]

    def _probe(self, samples: int, steps: int) -> Array:
        return self.attempt.probe(self._rng, samples, steps)

    def _check_batches(self) -> None:
        """Checks that another batch size changes nothing, if the model takes one."""
        attempt = self.attempt
        if attempt.call.layout.batch is None:
            return
        for samples in {3, attempt.example_samples or 5} - {attempt.samples}:
            if samples <= 3 or samples * self._first.steps <= self._affordable_steps:
                with suppress(Refused):
                    self._check(samples, attempt.steps, attempt.steps)

    @property
    def _affordable_steps(self) -> int:
        """Returns how many steps of one sample a check may take that nothing has asked for."""
        weights = sum(each.numel() for each in self.model.parameters())
        return NEURON_STEPS // (sum(node.size for node in self.network.nodes) + weights // 200)

    def _check_lengths(self) -> None:
        if self.fixed_steps:
            return
        own = self.attempt.example_steps or 0
        least = own if own > 1 else FEWEST_STEPS
        longest = max(least, min(LONG_STEPS, self._affordable_steps))
        most = min(NAMED_STEPS, self._affordable_steps)
        named = [n + FEWEST_STEPS for n in compared_numbers(self.model) if n <= most]
        for steps in sorted({own, max([longest, *named])} - {0, 1, self._first.steps}):
            try:
                self._check_steps(steps, least, may_recapture=True)
            except Refused as refused:
                if steps == own:
                    raise NeurodeployError(f"The model fails on its example: {refused}") from None
            except WrongLength as wrong:
                if wrong.steps not in (own, self._first.steps):
                    raise NeurodeployError(
                        f"{wrong} It uses only the first {wrong.steps}: give an example of that "
                        "length."
                    ) from None
                self.attempt = replace(self.attempt, steps=wrong.steps, fixed=True)
                self._adopt(self._trace(self._probe(self.attempt.samples, wrong.steps)))
                self.checked_steps = wrong.steps
                return

    def _check_steps(self, steps: int, least: int, may_recapture: bool = False) -> None:
        samples = self.attempt.samples
        if 8 * steps > self._affordable_steps and samples > 1:  # one sample is quicker, if it runs
            with suppress(Refused, NeurodeployError):
                return self._check(1, steps, least)
        return self._check(samples, steps, least, may_recapture)

    def _check(self, samples: int, steps: int, least: int, may_recapture: bool = False) -> None:
        """Compares the outputs, and a trace if they differ, since a float tie may be the cause.

        Deep networks meet such ties soon, and trace slowly. So a trace may end after `least` steps,
        once it is past the first difference.
        """
        x = self._probe(samples, steps)
        x *= np.resize(np.array([3, 1, 20], np.float32), samples).reshape(-1, *[1] * (x.ndim - 1))
        if (doubted := self._doubted_steps(x)) is not None:
            affordable = TRACED_VALUES * self._first.steps // len(self._first.tracer.ledger.values)
            steps = min(steps, max(least, doubted, affordable))
            self._compare(x[:, :steps], may_recapture)
        self.checked_steps = max(self.checked_steps, self._first.steps if self.is_static else steps)

    def _doubted_steps(self, x: Array) -> int | None:
        """Returns the steps before the outputs first differ, or 0 if silence shows nothing."""
        first, found = self._first, _outputs(self.model, self._first, x)
        if found is None:
            return x.shape[1]
        x = x.repeat(first.steps, axis=1) if self.is_static else x
        for ours, theirs, returned in zip(
            outputs_of(self.network, x), found, first.outputs.values(), strict=True
        ):
            each_step = first.each_step(returned)
            if theirs.shape[1] != (x.shape[1] if each_step else 1):
                return x.shape[1]
            if (wrong := differences(ours, theirs, each_step)).any():
                return x.shape[1] - len(wrong) + int(wrong.argmax()) + 1
        return None if any(np.ptp(each, axis=(0, 1)).any() for each in found) else 0

    def _compare(self, x: Array, may_recapture: bool = False) -> None:
        run = self._trace(x)
        try:
            self._fired |= check(self.network, self._order, run)
        except NeurodeployError as difference:
            if not may_recapture:
                raise
            # A window or a delay that is longer than the first run shows only now.
            shorter = self._first
            try:
                self._adopt(run, skips=_readouts(run) == _readouts(shorter))
                check(self.network, self._order, shorter)
            except NeurodeployError:
                raise difference from None

    def _adopt(self, run: Run, skips: bool = False) -> None:
        self._first, (self.network, self._order) = run, roll(run, skips)
        self._fired = check(self.network, self._order, run)

    def _trace(self, x: Array, lies: dict[str, float] | None = None) -> Run:
        try:
            run = runs.run(self.model, self.attempt.call, x, lies)
            refuse_all(run.problems)
        except WrongLength:
            raise
        except (WrongLayout, NeurodeployError) as problem:
            # Layers that are told the batch size mix the samples of any other, and do not raise.
            if len(x) != self.attempt.samples == built_in(self.model, "batch_size"):
                raise Refused(problem) from None
            raise NeurodeployError(str(problem)) from None
        except Exception as error:
            raise Refused(describe(error)) from error
        return run

    def _check_draws(self) -> None:
        """Checks that what `from_rest` replaces is a state. Noise would grow with the run."""
        first = self._first
        if first.call.from_rest and first.tracer.drawn and not self.fixed_steps:
            with suppress(Refused, WrongLength):
                longer = self._trace(self._probe(len(first.x), first.steps + 1))
                if longer.tracer.drawn != first.tracer.drawn:
                    raise NeurodeployError(f"{first.tracer.random}: {RANDOM}")

    def _check_escapes(self) -> None:
        """Checks that the model is the same, whatever a value is that leaves PyTorch."""
        first = self._first
        for line, place in first.tracer.escapes.items():
            for lie in LIES:
                try:
                    is_same = self._trace(first.x, {line: lie}).equals(first)
                except Refused:
                    continue  # an assertion, or a logged ratio that divides by it
                except (NeurodeployError, WrongLength):
                    is_same = False
                if not is_same:
                    raise NeurodeployError(f"{place}: {BRANCH}")


def _readouts(run: Run) -> list[tuple[Host, ...]]:
    """Returns each output's readouts, supposing that they leave out a fixed number of steps."""
    return [output.host for output in roll(run, skips=True)[0].outputs]


def _outputs(model: nn.Module, like: Run, x: Array) -> list[Array] | None:
    """Returns the module's own outputs, each as (samples, steps, size), if they are arranged as
    before."""

    def keep(result: Any) -> list[Array] | None:
        try:
            return [each.reading.read(result, len(x)) for each in like.outputs.values()]
        except (ValueError, KeyError, TypeError, AttributeError):
            return None

    try:
        calls = run_plainly(model, like.call, x, keep)
    except Exception as error:
        raise Refused(describe(error)) from error
    if any(each is None for each in calls):
        return None
    return [np.hstack(parts) for parts in zip(*calls, strict=True)]


def module_outputs(model: Any, input_shape: Shape) -> Callable[[Array], dict[str, Array]]:
    """Returns a function from x (samples, steps, ...) to all that the module itself returns.

    Each output is (samples, steps, ...), with one step where the module answers once. They go by
    the names that `compile` gives them.
    """
    module = as_module(model)
    attempt, first = first_run(module, None, input_shape, np.random.default_rng(0))
    readings = [each.reading for each in first.outputs.values()]

    def run(x: Array) -> dict[str, Array]:
        x = x.reshape(*x.shape[:2], *input_shape).astype(np.float32)
        try:
            found = _in_batches(module, first, x, len(x))
        except NeurodeployError:  # it may have its batch size built in
            found = _in_batches(module, first, x, attempt.samples)
        return {
            reading.name or f"output{index or ''}": each.reshape(*each.shape[:2], *reading.shape)
            for index, (reading, each) in enumerate(zip(readings, found, strict=True))
        }

    return run


def _in_batches(model: nn.Module, like: Run, x: Array, size: int) -> list[Array]:
    parts = []
    for start in range(0, len(x), size):
        try:
            found = _outputs(model, like, x.take(range(start, start + size), axis=0, mode="clip"))
        except Refused as refused:
            raise NeurodeployError(f"The module fails on the data: {refused}") from None
        if found is None:
            raise NeurodeployError("The module's outputs change their form with the data's size.")
        parts.append(found)
    return [np.concatenate(each)[: len(x)] for each in zip(*parts, strict=True)]


def as_module(model: Any) -> nn.Module:
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise NeurodeployError(
            f"The model is a {type(model).__name__}. Give a plain torch.nn.Module, a nir.NIRGraph, "
            "or the path of a .nir or .net file."
        )
    if to_torch := library_of(model).to_torch:
        with private_copy(model) as copied:
            return to_torch(copied)
    return model
