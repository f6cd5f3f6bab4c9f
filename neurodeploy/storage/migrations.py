"""Bringing the manifest of an earlier format version up to today's."""

from collections.abc import Callable
from typing import Any

# The first takes a manifest from version 1 to version 2, and so on.
MIGRATIONS: tuple[Callable[[Any], Any], ...] = ()
FORMAT_VERSION = len(MIGRATIONS) + 1


def migrate(manifest: Any, version: int) -> Any:
    if version < 1:
        raise ValueError(f"there is no format version {version}")
    for step in MIGRATIONS[version - 1 :]:
        manifest = step(manifest)
    return manifest
