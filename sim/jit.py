"""How the simulator's kernels and their helpers are compiled."""

from functools import partial
from typing import Any

import numba

from neurodeploy.support.jit import jit

# Kernels allocate nothing, so they can do without reference counts, which cost an atomic
# operation each time an array is handed to a helper. They index across an array's rows on purpose,
# which a check of bounds would take for an error.
_OPTIONS: Any = {"error_model": "numpy", "_nrt": False, "boundscheck": False}
INLINED: Any = {"forceinline": True, **_OPTIONS}
kernel: Any = partial(jit, **_OPTIONS)
helper: Any = numba.njit(**INLINED)


def variant(*settings: int) -> Any:
    """For a kernel that a function makes. Its name gets the settings, so its symbol is its own.

    It may close over numbers alone: a helper would change its key in the cache with every process.
    """

    def compiled(function: Any) -> Any:
        assert all(isinstance(cell.cell_contents, int) for cell in function.__closure__)
        function.__qualname__ += "".join(f"_{int(each)}" for each in settings)
        return kernel(function)

    return compiled
