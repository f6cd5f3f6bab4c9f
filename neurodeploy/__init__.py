"""Take a trained spiking network to a device, and show that it still works."""

import importlib
from typing import TYPE_CHECKING, Any

from neurodeploy.errors import NeurodeployError, Overflow
from neurodeploy.support.progress import progress as _progress
from neurodeploy.version import __version__

if TYPE_CHECKING:
    from neurodeploy.compiler import compile, to_nir
    from neurodeploy.evaluation.energy import energy
    from neurodeploy.evaluation.validation import validate
    from neurodeploy.events.reading import iter_events, read_events
    from neurodeploy.finetuning import finetune
    from neurodeploy.program import Program, Result, load

# Imported on first use, so that `--help` and a simulation load only what they need.
_HOMES = {
    "compiler": ("compile", "to_nir"),
    "events.reading": ("iter_events", "read_events"),
    "finetuning": ("finetune",),
    "evaluation.energy": ("energy",),
    "program": ("Program", "Result", "load"),
    "evaluation.validation": ("validate",),
}
__all__ = ["NeurodeployError", "Overflow", *(name for names in _HOMES.values() for name in names)]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            with _progress("Importing"):
                return getattr(importlib.import_module(f"neurodeploy.{module}"), name)
    raise AttributeError(f"module 'neurodeploy' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
