"""Keeps what takes long to make of a graph, for as long as that graph lives."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

Function = TypeVar("Function", bound=Callable[..., Any])


def cached_with_graph(function: Function) -> Function:
    """Caches a function of a graph. A result that held the graph itself would never be freed."""
    results: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()

    @wraps(function)
    def cached(graph: Any, *others: Any) -> Any:
        own = results.get(graph) or results.setdefault(graph, {})
        if others not in own:
            own[others] = function(graph, *others)
        return own[others]

    return cast(Function, cached)
