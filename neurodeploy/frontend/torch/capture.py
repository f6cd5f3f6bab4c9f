"""From a module and an example of its input to a NIR graph that is proven to be that module."""

import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from neurodeploy.errors import NeurodeployError, refuse_all
from neurodeploy.frontend.nir.exporter import export_nir
from neurodeploy.frontend.nir.importer import import_nir
from neurodeploy.frontend.nir.neurons import Timing
from neurodeploy.frontend.nir.reader import from_object
from neurodeploy.frontend.torch import running
from neurodeploy.frontend.torch.check import REMEDY, check
from neurodeploy.frontend.torch.running import Layout, Run, WrongLength
from neurodeploy.frontend.torch.to_network import roll
from neurodeploy.frontend.torch.tracer import WrongLayout
from neurodeploy.ir import Array, Graph, Shape
from neurodeploy.ir.verify import check_size

# A layout with a time axis goes first: without one, slicing by step could pass for wiring.
LAYOUTS = (
    Layout(0, 1),
    Layout(1, 0),
    Layout(None, 0),
    Layout(-1, 0),
    Layout(None, 0, static=True),
    Layout(0, None),
    Layout(None, None),
    Layout(None, None, static=True),
)
ONE_STEP_CALLS = 12
MAX_TRACED_STEPS = 64  # where the model takes any number; the check still runs the example's
GAINS = (3.0, 20.0, -20.0, 500.0)  # of the probes after the first, until every layer has fired


@dataclass(frozen=True)
class Captured:
    graph: Any  # nir.NIRGraph
    caveats: list[str]
    network: Graph
    layout: Layout
    steps: int | None  # in the example
    fixed_steps: bool  # whether the model runs that many, whatever it is given
    notes: list[str]


@dataclass(frozen=True)
class _Attempt:
    layout: Layout
    shape: Shape
    samples: int
    steps: int
    example_steps: int | None = None  # if it is not `steps`
    guessed: bool = False  # there is no example


def capture(model: Any, example: Any = None, input_shape: Shape | None = None) -> Captured:
    """Give an example of what forward takes, or the shape of one step of one sample."""
    model, rng = as_module(model), np.random.default_rng(0)
    attempt, first, cleared = _first_run(model, list(_attempts(example, input_shape)), rng)
    rolled, traced = roll(first)
    graph, caveats = export_nir(rolled)
    network = import_nir(from_object(graph), Timing(), None, [])
    fired = check(network, first, traced)

    layout, steps = attempt.layout, first.x.shape[1]
    order = {name: first.tracer.populations.index(each) for name, each in traced.items()}
    spiking = [n.name for n in network.populations if n.threshold is not None and n.name in traced]
    count = len(first.tracer.populations)
    del first, traced, rolled
    for gain in GAINS:
        x = gain * _probe(rng, attempt, attempt.example_steps or attempt.steps)
        try:
            again = running.run(model, layout, x, cleared)
        except Exception as error:
            raise NeurodeployError(
                f"The model fails on a second input: {_describe(error)}"
            ) from error
        refuse_all(again.problems)
        if (len(again.tracer.populations), len(again.outputs)) != (count, len(network.outputs)):
            raise NeurodeployError(
                f"{type(model).__name__} runs other layers on another input. {REMEDY}"
            )
        fired |= check(
            network, again, {name: again.tracer.populations[i] for name, i in order.items()}
        )
        if fired.issuperset(spiking):
            break
    notes = [
        f"'{name}' fired on none of the probe inputs, so its reset and the weights behind it were "
        "not compared with the module's."
        for name in spiking
        if name not in fired
    ]
    fixed = layout.static or (layout.time is not None and attempt.example_steps in (None, steps))
    known = steps if fixed else None if attempt.guessed else attempt.example_steps
    return Captured(graph, caveats, network, layout, known, fixed, notes)


def module_runner(model: Any, input_shape: Shape) -> Callable[[Array], Array]:
    """A function from x (samples, steps, *input_shape) to the module's own first output."""
    model, rng = as_module(model), np.random.default_rng(0)
    attempt, first, cleared = _first_run(model, list(_attempts(None, input_shape)), rng)

    def run(x: Array) -> Array:
        size, parts = len(first.x), []  # a model may have its batch size built in
        for start in range(0, len(x), size):
            batch = x.take(range(start, start + size), axis=0, mode="clip").astype(np.float32)
            try:
                parts.append(running.run(model, attempt.layout, batch, cleared).outputs[0].seen)
            except Exception as error:
                raise NeurodeployError(
                    f"The module fails on the data: {_describe(error)}"
                ) from error
        return np.concatenate(parts)[: len(x)]

    return run


def as_module(model: Any) -> nn.Module:
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise NeurodeployError(
            f"The model is a {type(model).__name__}. Give a plain torch.nn.Module, a nir.NIRGraph, "
            "or the path of a .nir or .net file."
        )
    return model


def _attempts(example: Any, input_shape: Shape | None) -> Iterator[_Attempt]:
    """Small inputs first; then the example's own sizes, which a model may have built in."""
    if isinstance(example, tuple | list) and len(example) == 1:
        (example,) = example
    if example is None and input_shape:
        check_size("input", input_shape)
        for layout in LAYOUTS[:5]:
            for samples in 2, 1:
                steps = ONE_STEP_CALLS if layout.time is None else 7
                yield _Attempt(
                    layout, input_shape, samples, steps, None if layout.time is None else 6, True
                )
        return
    if not isinstance(example, torch.Tensor | np.ndarray) or not min(example.shape, default=0):
        raise NeurodeployError(
            "A module needs an example: one tensor that its forward takes, as in "
            "nd.compile(model, example). On the command line, give --input-shape."
        )
    for layout in LAYOUTS:
        axes = (layout.time is not None) + (layout.batch is not None)
        # Without an axis of time or batch, the example must be a vector or an image.
        if example.ndim <= axes or (not axes and example.ndim not in (1, 3)):
            continue
        shape = layout.frame_shape(tuple(example.shape))
        own = 1 if layout.batch is None else example.shape[layout.batch]
        for samples in dict.fromkeys([1 if layout.batch is None else 2, own]):
            if layout.time is None:
                yield _Attempt(layout, shape, samples, ONE_STEP_CALLS)
                continue
            # Another length than the example's tells a division by T from one by a constant.
            steps = example.shape[layout.time]
            yield _Attempt(
                layout,
                shape,
                samples,
                max(min(steps, MAX_TRACED_STEPS), 4) + 1 + (steps == MAX_TRACED_STEPS + 1),
                max(steps, 2),
            )
            if steps > 1:
                yield _Attempt(layout, shape, samples, steps)


def _first_run(
    model: nn.Module, attempts: list[_Attempt], rng: np.random.Generator
) -> tuple[_Attempt, Run, frozenset[str]]:
    """The first attempt under which the run makes sense."""
    failures: list[tuple[int, str]] = []
    troubled = []
    while attempts:
        attempt = attempts.pop(0)
        x = _probe(rng, attempt, attempt.steps)
        try:
            cleared = running.stale_state(model, attempt.layout, x)
            found = running.run(model, attempt.layout, x, cleared)
        except WrongLayout as wrong:
            failures.append(
                (2 + isinstance(wrong, WrongLength) + attempt.layout.is_one_step, str(wrong))
            )
            if (
                isinstance(wrong, WrongLength)
                and attempt.layout.time is not None
                and 1 < wrong.steps < attempt.steps
            ):
                attempts.insert(
                    0, _Attempt(attempt.layout, attempt.shape, attempt.samples, wrong.steps)
                )
        except IndexError as error:  # a loop of fixed length, and no example to show it
            failures.append((0, _describe(error)))
            if attempt.layout.time is not None and attempt.guessed and attempt.steps < 1000:
                attempts.insert(0, replace(attempt, steps=attempt.steps * 4))
        except Exception as error:  # the user's code may raise anything on a wrongly arranged input
            failures.append((int(attempt.layout.is_one_step), _describe(error)))
        else:
            if not found.problems:
                return attempt, found, cleared
            troubled.append(found.problems)
    refuse_all(
        min(troubled, key=lambda problems: sum("mixes" in each for each in problems), default=[])
    )
    rank, reason = max(failures, key=lambda failure: failure[0])
    if rank < 2:
        reason = (
            f"The model does not run on an input of this shape: {reason} Check the example or "
            "--input-shape."
        )
    raise NeurodeployError(reason)


def _probe(rng: np.random.Generator, attempt: _Attempt, steps: int) -> Array:
    size = (attempt.samples, 1 if attempt.layout.static else steps, *attempt.shape)
    return (0.5 + rng.random(size, np.float32)) * (rng.random(size, np.float32) < 0.6)


def _describe(error: Exception) -> str:
    ours = ("/torch/", "/snntorch/", "/neurodeploy/frontend/", "/numpy/")
    frames = [
        f
        for f in traceback.extract_tb(error.__traceback__)
        if not any(p in f.filename for p in ours)
    ]
    where = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
    return f"{where}{type(error).__name__}: {str(error).rstrip('.')}."
