"""How the simulator's kernels and their helpers are compiled."""

import hashlib
from functools import partial
from types import FunctionType
from typing import Any

import numba

from neurodeploy.support.jit import jit

# Kernels allocate nothing, so they can do without reference counts, which cost an atomic
# operation each time an array is handed to a helper. They index across an array's rows on purpose,
# which a check of bounds would take for an error.
_OPTIONS: Any = {"error_model": "numpy", "_nrt": False, "boundscheck": False}
_OPTIONS["no_cfunc_wrapper"] = True  # Wrappers take about as long to compile as a small kernel.
kernel: Any = partial(jit, **_OPTIONS)
_INLINED: Any = {"forceinline": True, "no_cpython_wrapper": True}  # Only kernels call a helper.
helper: Any = numba.njit(**_INLINED, **_OPTIONS)
PRINTED: Any = None  # It stands for a helper that `specialized` will be given.


def variant(*settings: int) -> Any:
    """Compiles a kernel that a function makes. Its name gets the settings, to be its own.

    It may close over numbers alone: a helper would change its key in the cache with every process.
    """

    def compiled(made: Any) -> Any:
        assert all(isinstance(cell.cell_contents, int) for cell in made.__closure__)
        made.__qualname__ += "".join(f"_{int(each)}" for each in settings)
        return kernel(made)

    return compiled


def function(head: str, *lines: str) -> str:
    """Returns the source of a function, for `specialized`."""
    return "\n    ".join([f"def {head}:", *lines])


def specialized(template: Any, source: str) -> Any:
    """Returns a kernel in which some global names are the helpers and constants of `source`.

    All their names get a digest of the source, so their symbols and their cache are their own.
    """
    names, printed = dict(template.__globals__), dict[str, Any]()
    exec(source, names, printed)
    copy = FunctionType(template.__code__, names)
    for each in filter(callable, [copy, *printed.values()]):
        each.__qualname__ += f"_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    names |= {name: helper(each) if callable(each) else each for name, each in printed.items()}
    return kernel(copy)
