"""A PyTorch module as a source."""

from typing import Any

from neurodeploy.data.settings import Settings
from neurodeploy.data.usercode import is_reference, load_object
from neurodeploy.files import PathLike
from neurodeploy.frontend.sources import Source
from neurodeploy.frontend.torch.call.copies import private_copy
from neurodeploy.frontend.torch.capture import Capture, as_module
from neurodeploy.frontend.torch.weights import load_weights
from neurodeploy.ir import Shape
from neurodeploy.support.progress import progress


@progress("Capturing the model")
def read_module(
    model: Any,
    example: Any,
    input_shape: Shape | None = None,
    weights: PathLike | None = None,
    layout: str | None = None,
    from_rest: bool = False,
) -> Source:
    module, notes = _loaded(model, weights)
    captured = Capture(module, example, input_shape, layout, from_rest)
    steps, is_static = captured.fixed_steps, captured.is_static
    attempt, time_first = captured.attempt, None
    found = attempt.call.layout
    if found.is_one_step or (found.time == 0 and found.batch):  # its user's data has time first
        time_first = attempt.example_steps or 0, attempt.example_samples or 0
    return Source(
        captured.network,
        Settings(steps, static=is_static, fixed_steps=steps is not None, time_first=time_first),
        [*notes, *captured.notes],
        steps or attempt.example_steps,
        checked_steps=captured.checked_steps,
        check=captured.check_length,
        layout=found.describe(attempt.shape, steps or 0),
    )


def load_module(model: Any, weights: PathLike | None) -> Any:
    """Returns a module or `file.py:name`. Given weights, it returns a copy that holds them."""
    return _loaded(model, weights)[0]


def _loaded(model: Any, weights: PathLike | None) -> tuple[Any, list[str]]:
    module = as_module(load_object(str(model)) if is_reference(model) else model)
    if not weights:
        return module, []
    with private_copy(module) as module:
        return module, load_weights(module, weights)
