"""Classes that have names, in folders, labels files and data sets alike."""

import re
from collections.abc import Iterable

from neurodeploy.errors import printable


class Numbering(str):
    """The remark on how names became numbers, with their count to hold against the model's."""

    classes: int


def is_number(name: str) -> bool:
    """Returns whether a name is a whole number. Pandas may have saved 3 as 3.0."""
    return bool(re.fullmatch(r"\d{1,18}(\.0+)?", name))


def numbered(names: Iterable[str], remarks: list[str]) -> dict[str, int]:
    """Numbers stay as they are named. Other names count up in sorted order, as in torchvision."""
    ordered = sorted(set(names))
    if all(map(is_number, ordered)):
        return {name: int(name.partition(".")[0]) for name in ordered}
    listed = ", ".join(f"{name[:40]} is {index}" for index, name in enumerate(ordered[:5]))
    more = f", and so on to {len(ordered) - 1}" if len(ordered) > 5 else ""
    remark = Numbering(f"The classes are numbered in sorted order: {printable(listed)}{more}.")
    remark.classes = len(ordered)
    remarks.append(remark)
    return {name: index for index, name in enumerate(ordered)}
