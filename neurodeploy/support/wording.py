"""Small pieces of messages and names."""

from collections.abc import Container, Iterable, Sequence
from typing import Any


def first_few(names: Iterable[str], most: int = 3) -> str:
    """Returns a short list, such as "a, b, c and 17 more"."""
    listed = list(names)
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def listed(items: Sequence[str]) -> str:
    """Returns a whole list, such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def count_of(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 sample" or "1,200 samples"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def shape_text(shape: Iterable[int]) -> str:
    """Returns a shape as text, such as "2x34x34"."""
    return "x".join(map(str, shape))


def span(*arrays: Any) -> str:
    """Returns the arrays' least and greatest value, such as "-128 to 127"."""
    if not (given := [each for each in arrays if each is not None and each.size]):
        return "-"
    ends = min(each.min() for each in given), max(each.max() for each in given)
    return " to ".join(dict.fromkeys(f"{end:.1f}".removesuffix(".0") for end in ends))


def fresh_name(name: str, taken: Container[str]) -> str:
    """Returns the name itself, or else name_2, name_3 and so on."""
    chosen, count = name, 1
    while chosen in taken:
        count += 1
        chosen = f"{name}_{count}"
    return chosen
