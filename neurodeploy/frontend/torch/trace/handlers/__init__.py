"""What each PyTorch function means. A handler returns the numbers of its result's elements.

It takes a TorchCall and then the function's own arguments, so that Python binds them by position
or by name. A row of the table is a function's name, without the underscores around it.
"""

from collections.abc import Callable

from neurodeploy.frontend.torch.trace.handlers import bounds, elementwise, layers, pools
from neurodeploy.frontend.torch.trace.handlers.torch_call import Numbers

HANDLERS: dict[str, Callable[..., Numbers]] = (
    bounds.ROWS | elementwise.ROWS | layers.ROWS | pools.ROWS
)
