"""The kinds of source that `compile` reads. A reader is imported only when it is needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from neurodeploy.data.usercode import is_reference, load_object
from neurodeploy.errors import NeurodeployError, check_count, taken_options

if TYPE_CHECKING:
    from neurodeploy.data.settings import Settings
    from neurodeploy.ir import Graph

SHIPPED_NAMES = ("regressor", "localizer", "pet-localizer")


@dataclass
class Source:
    """A model as a network, with what its front end learned."""

    network: Graph
    settings: Settings
    notes: list[str] = field(default_factory=list)
    likely_steps: int | None = None
    is_integer: bool = False  # already quantized for Loihi, and to be taken as it is
    name: str | None = None
    checked_steps: int | None = None  # the longest run in which the network equalled its module
    check: Callable[[int], int] | None = None  # at a further length; gives the new checked_steps
    multi_spike: tuple[str, ...] = ()  # layers that in the source may fire several times a step
    single_spike: Callable[[], Source] | None = None  # reads it for a target that fires only once
    layout: str | None = None  # what a module's forward was found to take, in words

    def checked_at(self, *lengths: int) -> Source:
        if self.check is None:
            return self
        return replace(self, checked_steps=max(map(self.check, sorted(set(lengths)))))


@dataclass(frozen=True)
class SourceKind:
    name: str
    recognises: Callable[[Any], bool]
    reader: str  # a function (model, **options) -> Source
    options: tuple[str, ...] = ()


def _ending(model: Any) -> str | None:
    return Path(model).suffix.lower() if isinstance(model, str | Path) else None


SOURCES = (  # the first that recognises a model reads it
    SourceKind(
        "a model from `train`",
        lambda model: (
            _ending(model) == ".safetensors" or (isinstance(model, str) and model in SHIPPED_NAMES)
        ),
        "neurodeploy.models.checkpoint:read_source",
    ),
    SourceKind(
        "a netx file (.net)",
        lambda model: _ending(model) == ".net",
        "neurodeploy.frontend.netx:read_source",
        ("input_shape", "lost"),
    ),
    SourceKind(
        "a NIR graph (.nir)",
        lambda model: _ending(model) is not None or type(model).__name__ == "NIRGraph",
        "neurodeploy.frontend.nir.importer:read_source",
        ("input_shape", "dt", "reset", "reset_delay", "exporter", "lost"),
    ),
    SourceKind(
        "a module (file.py:name)",
        lambda model: True,
        "neurodeploy.frontend.torch.source:read_module",
        ("example", "input_shape", "weights", "layout", "from_rest"),
    ),
)


def read_source(model: Any, example: Any = None, **options: Any) -> Source:
    import numpy as np

    name = Path(model).name if isinstance(model, str | Path) else type(model).__name__
    model = load_object(str(model)) if is_reference(model) else model
    if _ending(model) == ".ndp":
        raise NeurodeployError(f"{model} is no model source. It is compiled already.")
    if _ending(model) in (".pt", ".pth", ".ckpt"):
        raise NeurodeployError(f"{model} is no model source. Write: model.py:Net --weights {model}")
    if options.get("input_shape") is not None:
        options["input_shape"] = tuple(np.ravel(options["input_shape"]).tolist())
        for length in options["input_shape"]:
            check_count(length, "An axis of --input-shape")
    kind = next(each for each in SOURCES if each.recognises(model))
    read, given = resolve_name(kind.reader), taken_options(options, kind.options, kind.name)
    if "example" in kind.options:
        return replace(read(model, example, **given), name=name)
    source: Source = read(model, **given)
    shape, node = tuple(np.shape(example)), source.network.input
    if example is not None and all(prod(shape[axis:]) != node.size for axis in range(len(shape))):
        raise NeurodeployError(
            f"The example has shape {shape}, but this source's input is {node.shape}. Drop the "
            "example: only a module needs one."
        )
    return replace(source, name=name)
