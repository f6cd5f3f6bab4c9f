"""Finding how a module takes its input: each layout is tried, until a run makes sense."""

import copy
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from statistics import mode
from typing import Any

import numpy as np
import torch
from torch import nn

from neurodeploy.data.settings import same_shape
from neurodeploy.errors import NeurodeployError, check_choice, refuse_all
from neurodeploy.frontend.torch import libraries
from neurodeploy.frontend.torch.call.calling import (
    Call,
    Layout,
    further_parameters,
    run_plainly,
    study,
)
from neurodeploy.frontend.torch.call.copies import OnCpu, kept_tensors, private_copy
from neurodeploy.frontend.torch.problems import Unreached, WrongLayout
from neurodeploy.frontend.torch.trace import runs
from neurodeploy.frontend.torch.trace.runs import Run, WrongLength
from neurodeploy.frontend.torch.trace.tracer import OWN, package_of
from neurodeploy.ir import Array, Shape
from neurodeploy.ir.verify import check_size

# A layout with a time axis goes first: without one, slicing by step could pass for wiring.
LAYOUTS = (
    Layout(0, 1),
    Layout(1, 0),
    Layout(1, 0, merged=True),
    Layout(None, 0),
    Layout(-1, 0),
    Layout(None, 0, static=True),
    Layout(0, None),
    Layout(None, None),
    Layout(None, None, static=True),
)
TRACED_STEPS, TRACED_STEPS_OF_LARGE = 12, 6
LARGE = 2048  # values in one step of the input
MAX_GUESSED_STEPS = 4096
PAST_DELAYS = 160  # steps, for a model whose output a shorter run does not reach


@dataclass(frozen=True)
class Attempt:
    call: Call
    shape: Shape  # of one step of one sample
    samples: int
    steps: int
    example_samples: int | None = None
    example_steps: int | None = None
    fixed: bool = False  # no other number of steps has worked

    def probe(self, rng: np.random.Generator, samples: int, steps: int) -> Array:
        size = (samples, 1 if self.call.layout.static else steps, *self.shape)
        return (0.5 + rng.random(size, np.float32)) * (rng.random(size, np.float32) < 0.6)


def first_run(
    model: nn.Module,
    example: Any,
    input_shape: Shape | None,
    rng: np.random.Generator,
    layout: str | None = None,
    from_rest: bool = False,
) -> tuple[Attempt, Run]:
    """Returns the first way of calling the model that makes sense, with its traced run.

    It needs an example of what forward takes, or the shape of one step of one sample, or both.
    """
    search, attempts = _Search(model, rng), _attempts(model, example, input_shape)
    if layout is not None:
        check_choice(layout, "--layout", dict.fromkeys(each.name for each in LAYOUTS))
        attempts = [each for each in attempts if each.call.layout.name == layout]
    if not attempts:
        raise NeurodeployError("The example has too few axes for its layout. Give it a batch axis.")
    attempts = [replace(each, call=replace(each.call, from_rest=from_rest)) for each in attempts]
    for index, attempt in enumerate(attempts):
        if found := search.within(attempt):
            return (
                found if found[1].remembers else search.with_a_loop(attempts[index + 1 :]) or found
            )
    refuse_all(min(search.troubled, key=lambda run: run[0], default=(0, []))[1])
    rank, reason = max(search.failures, key=lambda failure: failure[0])
    if rank < 2:
        reason = (
            f"The model does not run on an input of this shape: {reason} Check the example or "
            "--input-shape."
        )
    raise NeurodeployError(reason)


def _attempts(model: nn.Module, example: Any, input_shape: Shape | None) -> list[Attempt]:
    further: tuple[Any, ...] = ()
    given = _without_unused(model, example) if isinstance(example, tuple | list) else ()
    position = next((k for k, each in enumerate(given) if hasattr(each, "shape")), None)
    if position is not None:
        example, further = given[position], (*given[:position], *given[position + 1 :])
    if len(further) > len(further_parameters(model, position or 0)):
        raise NeurodeployError(
            f"The example holds {1 + len(further)} arguments, more than forward takes. Give only "
            "its input, without the labels."
        )
    if example is None and input_shape:
        check_size("input", input_shape)
        return [
            Attempt(Call(layout), input_shape, 2, _short(input_shape, None))
            for layout in LAYOUTS
            if layout.batch is not None and (not layout.merged or built_in(model, "num_timesteps"))
        ]
    if not isinstance(example, torch.Tensor | np.ndarray) or not min(example.shape, default=0):
        raise NeurodeployError(
            "A module needs an example: one tensor that its forward takes, as in "
            "nd.compile(model, example). On the command line, give --input-shape."
        )
    found = list(_readings(model, tuple(example.shape), further, position or 0))
    fitting = [each for each in found if not input_shape or same_shape(each.shape, input_shape)]
    if not fitting:
        raise NeurodeployError(
            f"--input-shape is {input_shape}, but the example has shape {tuple(example.shape)}, "
            "which holds no such step. Give one of the two."
        )
    return fitting


def _without_unused(model: nn.Module, arguments: Sequence[Any]) -> Sequence[Any]:
    """Returns the example with None for its first tensor, if forward reads only the others."""
    tensors = [k for k, each in enumerate(arguments) if isinstance(each, torch.Tensor)]
    if len(tensors) < 2:
        return arguments
    fewer = [None if k == tensors[0] else each for k, each in enumerate(arguments)]
    with suppress(Exception), private_copy(model) as copied, torch.no_grad(), OnCpu():
        with private_copy(model) as other:
            wanted = other(*copy.deepcopy(arguments))
        torch.testing.assert_close(copied(*copy.deepcopy(fewer)), wanted, rtol=0, atol=0)
        return fewer
    return arguments


def _readings(
    model: nn.Module, full: Shape, further: tuple[Any, ...], position: int
) -> Iterator[Attempt]:
    """Yields each way to read an example's shape."""
    for layout in LAYOUTS:
        lengths, axes = full, (layout.time is not None) + (layout.batch is not None)
        if layout.merged:
            length = built_in(model, "num_timesteps")
            samples = built_in(model, "batch_size") or full[0] // (length or 1)
            if not length or not 0 < samples <= full[0]:
                continue
            lengths = (samples, full[0] // samples, *full[1:])
        # Without an axis of time or batch, the example must be a vector or an image.
        if len(lengths) <= axes or (not axes and len(lengths) not in (1, 3)):
            continue
        shape = layout.frame_shape(lengths)
        own = 1 if layout.batch is None else lengths[layout.batch]
        steps = None if layout.time is None else lengths[layout.time]
        samples = 1 if layout.batch is None else 2
        yield Attempt(
            Call(layout, further, own, position=position),
            shape,
            samples,
            _short(shape, steps),
            own,
            steps,
        )


def _short(shape: Shape, example_steps: int | None) -> int:
    """Returns a short length, but not the example's, to tell a division by T from a constant."""
    steps = TRACED_STEPS if prod(shape) <= LARGE else TRACED_STEPS_OF_LARGE
    return steps + (steps == example_steps)


def built_in(model: nn.Module, name: str) -> int | None:
    """Returns a size that the model's layers hold. Sinabs writes -1 for the one that is free."""
    sizes = [size for each in model.modules() if type(size := getattr(each, name, None)) is int]
    return max(sizes) if sizes and (max(sizes) > 0 or name == "num_timesteps") else None


def _held_batch(model: nn.Module) -> list[int]:
    """Returns the batch size of the states that the model keeps, which may be its last input's."""
    saved = model.state_dict().keys()
    held = [len(t) for name, t in kept_tensors(model) if t.ndim > 1 and name not in saved]
    return [mode(held)] if held and mode(held) > 1 else []


class _Search:
    def __init__(self, model: nn.Module, rng: np.random.Generator) -> None:
        self.model, self.rng = model, rng
        self.failures: list[tuple[int, str]] = []  # the higher its rank, the more one explains
        self.troubled: list[tuple[int, list[str]]] = []
        self.mixing: set[tuple[int | None, bool]] = set()

    def within(self, attempt: Attempt) -> tuple[Attempt, Run] | None:
        """Tries a layout with two samples, and then with batch sizes that may be built in."""
        layout, declared = attempt.call.layout, built_in(self.model, "batch_size")
        sizes = [2, attempt.example_samples, declared, attempt.example_samples is None and 1]
        sizes += _held_batch(self.model)
        raises = True
        for samples in dict.fromkeys([1] if layout.batch is None else filter(None, sizes)):
            # One sample would hide a mixing of samples that two have shown.
            hides = samples == 1 and (layout.time, layout.static) in self.mixing
            if (raises and not hides) or samples == declared:
                found, raises = self._at_any_length(replace(attempt, samples=int(samples)))
                if found:
                    return found
        return None

    def with_a_loop(self, attempts: list[Attempt]) -> tuple[Attempt, Run] | None:
        """Looks for a loop over time, which an earlier reading may have taken for many layers."""
        for attempt in attempts:
            if not (attempt.call.layout.time == -1 or attempt.call.layout.static):
                continue
            with suppress(NeurodeployError):
                found = self.within(attempt)
                if found and found[1].remembers and found[1].populations:
                    return found
        return None

    def _at_any_length(self, attempt: Attempt) -> tuple[tuple[Attempt, Run] | None, bool]:
        """Tries a short run, then built-in lengths. Also returns whether the model only raised."""
        layout, lengths, tried = attempt.call.layout, [attempt.steps], set[int]()
        is_short = False
        if layout.time is not None:
            lengths += [attempt.example_steps or 0, built_in(self.model, "num_timesteps") or 0]
        while lengths:
            steps = lengths.pop(0)
            if steps in tried or steps < 2:
                continue
            sized = replace(attempt, steps=steps, fixed=bool(tried) and not is_short)
            tried.add(steps)
            try:
                found = self._try(sized)
                if found or not layout.merged:  # where a wrong length mixes the samples
                    return found, False
            except WrongLength as wrong:
                self.failures.append((3 + layout.is_one_step, str(wrong)))
                if layout.time is None:
                    return None, False
                lengths.insert(0, wrong.steps if wrong.steps < steps else 0)
            except WrongLayout as wrong:
                self.failures.append((2 + layout.is_one_step, str(wrong)))
                if isinstance(wrong, Unreached) and layout.time is not None:
                    is_short, lengths = True, [*lengths, PAST_DELAYS]
                elif not layout.merged:
                    return None, False
            except NeurodeployError:
                raise
            except Exception as error:  # the user's code may raise anything on a wrong layout
                self.failures.append((int(layout.is_one_step), describe(error)))
                guessing = layout.time is not None and attempt.example_samples is None
                if guessing and isinstance(error, IndexError) and steps < MAX_GUESSED_STEPS:
                    lengths.append(steps * 4)  # a loop of fixed length, and no example to show it
        return None, True

    def _try(self, attempt: Attempt, any_name: bool = False) -> tuple[Attempt, Run] | None:
        model, layout = self.model, attempt.call.layout
        x = attempt.probe(self.rng, attempt.samples, attempt.steps)
        call = study(model, attempt.call, x, any_name)
        try:
            run = runs.run(model, call, x)
        except WrongLength:
            raise
        except WrongLayout:
            run_plainly(model, call, x, lambda result: None)  # its own error would explain more
            raise
        if call.cleared - run.states and not run.problems:  # a weight that each call works out anew
            call = replace(call, cleared=call.cleared & run.states)
            run = runs.run(model, call, x)
        if run.is_foreign:
            refuse_all(run.problems)
        if run.problems:
            if run.mixes and self._takes_more(attempt, call):
                self.mixing.add((layout.time, layout.static))
            got_far = any(len(neurons.inputs) > 1 for neurons in run.tracer.populations)
            self.troubled.append((run.mixes + 2 * (not got_far), run.problems))
            return None
        if not run.remembers and run.steps > 1:
            optional = [p for p in further_parameters(model, call.position) if p.default is None]
            unsure = len(optional) > len(call.states) and not any_name
            if unsure and study(model, attempt.call, x, any_name=True).states != call.states:
                return self._try(attempt, any_name=True)
            if layout.time is not None and (run.states or call.states):
                return None  # its state goes from call to call, so that axis is not time
        return replace(attempt, call=call), run

    def _takes_more(self, attempt: Attempt, call: Call) -> bool:
        """Returns whether the supposed batch axis may have any length, as a real one does."""
        try:
            x = attempt.probe(self.rng, attempt.samples + 1, attempt.steps)
            run_plainly(self.model, call, x, lambda result: None)
        except Exception:
            return False
        return call.layout.batch is not None


def describe(error: Exception) -> str:
    """Returns an exception from the user's code, at the innermost line of it."""
    lines = [
        f"{frame.f_code.co_filename}:{line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if package_of(frame) not in (OWN, *libraries.PACKAGES)
    ]
    return f"{''.join(lines[-1:])}{type(error).__name__}: {str(error).rstrip('.')}."
