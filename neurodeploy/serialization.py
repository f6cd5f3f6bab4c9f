"""Dataclasses to and from plain JSON or TOML values, with their types checked on the way in."""

import dataclasses
import inspect
import types
import typing
from enum import Enum
from typing import Any

import numpy as np


def to_plain(value: Any, arrays: dict[str, np.ndarray] | None = None) -> Any:
    """Returns a value as plain data. Arrays become lists, or move to `arrays` and leave a key."""
    if dataclasses.is_dataclass(value):
        plain = {
            field.name: to_plain(getattr(value, field.name), arrays)
            for field in dataclasses.fields(value)
            if not field.name.startswith("_")
        }
        return plain if arrays is None else {"type": type(value).__name__, **plain}
    if isinstance(value, np.ndarray) and arrays is not None:
        arrays[key := str(len(arrays))] = np.ascontiguousarray(value)
        return key
    if isinstance(value, np.ndarray | np.generic):
        return to_plain(value.tolist())
    if isinstance(value, dict):
        return {key: to_plain(each, arrays) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(each, arrays) for each in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def from_plain(kind: Any, value: Any, arrays: dict[str, np.ndarray], place: str = "") -> Any:
    """Rebuilds a value of the type `kind`. Raises ValueError, naming the place, on a misfit."""
    if inspect.isabstract(kind) and isinstance(value, dict):  # It has a table of its subclasses.
        kind = kind.subclass(value.get("type"))
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        choices = [each for each in arguments if each is not type(None)]
        if value is None and len(choices) < len(arguments):
            return None
        if len(choices) > 1 and isinstance(value, dict):
            choices = [each for each in choices if each.__name__ == value.get("type")]
        if len(choices) == 1:
            return from_plain(choices[0], value, arrays, place)
    elif isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        every = typing.get_type_hints(kind)
        hints = {field.name: every[field.name] for field in dataclasses.fields(kind)}
        given = {key: each for key, each in value.items() if key != "type"}
        if unknown := given.keys() - hints.keys():
            raise ValueError(f"{place}{min(unknown)} is not one of {', '.join(hints)}")
        for field in dataclasses.fields(kind):
            required = field.default is field.default_factory is dataclasses.MISSING
            if required and field.name not in given:
                raise ValueError(f"{place}{field.name} is missing")
        return kind(
            **{k: from_plain(hints[k], v, arrays, f"{place}{k}.") for k, v in given.items()}
        )
    elif np.ndarray in (kind, origin) and isinstance(value, str) and value in arrays:
        return arrays[value]
    elif origin is tuple and isinstance(value, list):
        if arguments[-1] is ... or len(arguments) == len(value):
            return tuple(from_plain(arguments[0], each, arrays, place) for each in value)
    elif origin is dict and isinstance(value, dict):
        return {key: from_plain(arguments[1], each, arrays, place) for key, each in value.items()}
    elif origin is typing.Literal:
        if value in arguments:
            return value
    elif (
        (isinstance(kind, type) and issubclass(kind, Enum))
        or type(value) is kind
        or (kind is float and type(value) is int)
    ):
        return kind(value)
    raise ValueError(f"{place[:-1] or 'the content'} cannot be {str(value)[:60]!r}")
