"""Keeps compiled functions on disk, for as long as nothing that went into them has changed.

Numba's own cache watches only a function's file, although the constants and helpers of other files
are compiled into it. It also overlooks Numba's switches, such as NUMBA_BOUNDSCHECK.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import writing

_IMPORT = re.compile(r"^from (neurodeploy[\w.]*) import (\([^)]*|.*)", re.M)
_NOT_ABOUT_CODE = re.compile("CACHE|THREAD|CUDA|GDB")


class KernelCache(FunctionCache):
    """The cache of one function. Numba chooses the folder, or raises RuntimeError."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path), function)


class _Files:
    """One file for each compiled function. With no index to share, processes cannot collide."""

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self.folder, self.name = folder, function.__qualname__
        self.module = function.__module__.rpartition(".")[2]
        self.edition = _digest(numba.__version__, _sources(function.__module__))

    def _path(self, key: Any) -> Path:
        switches = [
            (name, value)
            for name, value in sorted(vars(numba.config).items())
            if name.isupper() and not _NOT_ABOUT_CODE.search(name)
        ]
        entry = _digest(self.name, key, switches, sys.version_info[:2])
        return self.folder / f"{self.module}.{self.edition}.{entry}.nbc"

    def load(self, key: Any) -> Any:
        try:
            return pickle.loads(self._path(key).read_bytes())
        except OSError:
            return None

    def save(self, key: Any, compiled: Any) -> None:
        """Writes one function, and deletes those of the module's other editions."""
        with suppress(OSError, NeurodeployError):  # a full disk costs only the next run's time
            for path in self.folder.glob(f"{self.module}.*.nb[ci]"):
                if self.edition not in path.name:
                    path.unlink(missing_ok=True)
            with writing(self._path(key)) as partial:
                partial.write_bytes(dumps(compiled))


@cache
def _sources(module: str) -> str:
    """Returns a digest of a module's text, and of all that it imports from this package."""
    text = Path(str(sys.modules[module].__file__)).read_text("utf-8")
    imported = []
    for origin, names in _IMPORT.findall(text) if module != __name__ else ():
        imported += [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
    return _digest(text, [_sources(name) for name in imported if name in sys.modules])


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
