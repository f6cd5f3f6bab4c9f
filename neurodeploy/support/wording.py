"""Lists that stay short in a message."""

from collections.abc import Iterable


def first_few(names: Iterable[str], most: int = 3) -> str:
    """Such as "a, b, c and 17 more"."""
    listed = list(names)
    return ", ".join(listed[:most]) + f" and {len(listed) - most:,} more" * (len(listed) > most)
