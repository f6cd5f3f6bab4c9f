"""Classes that have names, in folders, labels files and data sets alike."""

import re
from collections.abc import Iterable

from neurodeploy.errors import printable


def is_number(name: str) -> bool:
    """Also 3.0, as pandas saves a column that once had a gap."""
    return bool(re.fullmatch(r"\d{1,18}(\.0+)?", name))


def numbered(names: Iterable[str], remarks: list[str]) -> dict[str, int]:
    """Numbers stay as they are named. Other names count up in sorted order, as in torchvision."""
    ordered = sorted(set(names))
    if all(map(is_number, ordered)):
        return {name: int(name.partition(".")[0]) for name in ordered}
    listed = ", ".join(f"{name[:40]} is {index}" for index, name in enumerate(ordered[:5]))
    more = f", and so on to {len(ordered) - 1}" if len(ordered) > 5 else ""
    remarks.append(f"The classes are numbered in sorted order: {printable(listed)}{more}.")
    return {name: index for index, name in enumerate(ordered)}
