"""A PyTorch module as a source."""

from typing import Any

from neurodeploy.data.settings import Settings
from neurodeploy.data.usercode import is_reference, load_object
from neurodeploy.files import PathLike
from neurodeploy.frontend.sources import Source
from neurodeploy.frontend.torch.capture import as_module, capture
from neurodeploy.frontend.torch.running import private_copy
from neurodeploy.frontend.torch.weights import load_weights
from neurodeploy.ir import Shape


def read_module(
    model: Any, example: Any, input_shape: Shape | None = None, weights: PathLike | None = None
) -> Source:
    captured = capture(load_module(model, weights), example, input_shape)
    settings = Settings(
        captured.steps if captured.fixed_steps else None, static=captured.layout.static
    )
    return Source(captured.network, settings, captured.notes, captured.steps)


def load_module(model: Any, weights: PathLike | None) -> Any:
    """A module, or `file.py:name`; given weights, a copy of it that holds them."""
    module = as_module(load_object(str(model)) if is_reference(model) else model)
    if weights:
        with private_copy(module) as module:
            load_weights(module, weights)
    return module
