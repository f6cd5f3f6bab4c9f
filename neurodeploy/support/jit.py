"""Functions that Numba compiles: once per machine where a cache can be written, and announced."""

import gc
import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

import numba
from numba.core import event

from neurodeploy.support.kernel_cache import KernelCache
from neurodeploy.support.progress import progress

config: Any = numba.config
log = logging.getLogger(__name__)
_uncached: set[Callable[..., Any]] = set()


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles a function with numba.njit, with the cache and without the GIL."""
    compiled: Any = numba.njit(function, nogil=True, **options)
    try:
        compiled._cache = KernelCache(function)
    except RuntimeError:  # neither the installation nor the user's home can be written
        _uncached.add(function)
    return compiled


@cache
def _announce(cached: bool) -> None:
    if cached:
        log.info("Compiling kernels for this CPU; they are then cached.")
    else:
        log.warning(
            "Compiling kernels for this CPU, as every run will, since no folder for their cache "
            "can be written. Set NUMBA_CACHE_DIR to one that can."
        )


class _Compiling(event.Listener):
    """Announces our compilations, and keeps NUMBA_BOUNDSCHECK from overriding `boundscheck`."""

    def __init__(self) -> None:
        self.compiling: list[ExitStack] = []  # a stack, since Numba compiles under one lock

    def on_start(self, started: Any) -> None:
        wait, dispatcher = ExitStack(), started.data["dispatcher"]
        ours = str(dispatcher.py_func.__module__).startswith("neurodeploy.")
        if ours and not self.compiling:
            _announce(not _uncached)
            wait.enter_context(progress("Compiling kernels"))
            if gc.isenabled():  # The compiler's many small objects would keep the collector busy.
                gc.disable()
                wait.callback(gc.enable)
        if ours and dispatcher.targetoptions.get("boundscheck") is False:
            config.reload_config()  # or else the compiler would, and undo this
            wait.callback(setattr, config, "BOUNDSCHECK", config.BOUNDSCHECK)
            config.BOUNDSCHECK = None
        self.compiling.append(wait)

    def on_end(self, ended: Any) -> None:
        self.compiling.pop().close()


event.register("numba:compile", _Compiling())
