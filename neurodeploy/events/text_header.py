"""What the lines above a text file's first event say about its rows."""

import re
from dataclasses import dataclass, field

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import Size
from neurodeploy.events.delimited import cells, is_comment, separator_of
from neurodeploy.events.names import field_of, match_fields, stated_size, unit_of

MAX_LINE = 2**12  # characters, in which names are looked for
_REMARK = re.compile(r"[\s,]*[(\[][^()\[\]]*[)\]]")  # such as " (0=off, 1=on)"
_UNIT = re.compile(r"(?:\b(?:t|ts|time\w*)|^\W*units?)\b(?:\W|units?\b|are\b|i[sn]\b)+(\w+)", re.I)


@dataclass
class Header:
    names: list[str] = field(default_factory=list)
    places: dict[str, int] = field(default_factory=dict)  # of t, x, y and p
    unit: str | None = None
    sensor: Size | None = None
    special: int | None = None  # the column in which jAER marks a trigger, which is no event
    flipped: bool = False  # jAER has stored ON as OFF, and OFF as ON


def names_columns(line: str) -> bool:
    return not is_comment(line) and any(map(_fields, _readings(line)))


def _readings(line: str) -> list[list[str]]:
    """Returns the ways to take a line as names. A remark stays with the name before it."""
    text = line[:MAX_LINE].lstrip("#%/ ")
    glued = _REMARK.sub(lambda found: re.sub(r"[\s,;|:]", "\0", found[0]), text)
    parts = [glued.rpartition(":")[2], glued, text.rpartition(":")[2], text]
    return [[name.replace("\0", " ") for name in cells(each, separator_of(each))] for each in parts]


def _fields(names: list[str]) -> dict[str, int]:
    """Returns the places of t, x, y and p, or nothing. Of four names, one may be unknown."""
    known = [field_of(name) for name in names]
    if len(names) == 4 and len(missing := set("txyp") - set(known)) == 1 and None in known:
        names = [
            name if key else next(iter(missing)) for name, key in zip(names, known, strict=True)
        ]
    return {key: names.index(name) for key, name in (match_fields(names) or {}).items()}


def read_header(lines: list[str], width: int, place: str, needs_names: bool) -> Header:
    """Reads the lines above the rows. `width` is the number of cells in a row, or 0."""
    header, units, unclear = Header(sensor=stated_size("\n".join(lines))), [], None
    for line in lines:
        readings = _readings(line)
        names = _best_names(line, readings, width)
        if names and (not header.places or len(names) == width or len(header.names) != width):
            _take_names(header, names)
            units.append(unit_of(names[header.places["t"]]))
        elif size := re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", line.strip()):
            header.sensor = int(size[1]), int(size[2])
        elif header.places and len(readings[-1]) == len(header.names):  # a row of units
            units.append(unit_of(readings[-1][header.places["t"]]) or _stated_unit(line))
        else:
            units.append(_stated_unit(line))
            tries = names_columns(line) or any(_half_named(each, width) for each in readings)
            unclear = line if tries else unclear
    if unclear and needs_names and not header.places:
        raise NeurodeployError(
            f"{place}: the header {unclear[:80]!r} does not name the columns t, x, y and p once. "
            "Give the order with --columns, such as x,y,p,t."
        )
    stated = dict.fromkeys(filter(None, units))
    header.unit = " and in ".join(stated) or None  # two that disagree are asked about
    return header


def _best_names(line: str, readings: list[list[str]], width: int) -> list[str] | None:
    """Returns one name for each cell, if a reading gives that. A comment may have words first."""
    named, is_prose = [names for names in readings if _fields(names)], is_comment(line)
    tails = [names[-width:] for names in named if is_prose and match_fields(names[-width:])]
    if exact := [names for names in named + tails if len(names) == width]:
        return exact[0]
    # Between spaces, a name of two words would shift those after it.
    may_shift = width and (is_prose or separator_of(line) is None)
    for names in named:
        places = _fields(names).values()
        if not may_shift or len(places) == max(places) + 1 <= width:
            return names
    return None


def _take_names(header: Header, names: list[str]) -> None:
    """Notes the names in the header. jAER gives them twice, with its marks only in the first."""
    header.names, header.places = names, _fields(names)
    header.flipped |= "(flipped)" in names[header.places["p"]]
    marks = (place for place, name in enumerate(names) if name.startswith("special("))
    header.special = next(marks, header.special)
    sizes = [re.search(r"@(\d+)", names[header.places.get(key, 0)]) for key in "xy"]
    if sizes[0] and sizes[1]:
        header.sensor = int(sizes[0][1]), int(sizes[1][1])


def _half_named(names: list[str], width: int) -> bool:
    return len(names) == width and len({field_of(name) for name in names} - {None}) >= 2


def _stated_unit(line: str) -> str | None:
    """Returns the unit in "times are in ms" or "unit: ms", but not in "Total time (s): 12"."""
    for found in _UNIT.finditer(line):
        is_figure = re.fullmatch(r"\W+[\d.,]+\W*", line[found.end() :])
        if found[1].isalpha() and not is_figure and (unit := unit_of(found[1].lower())):
            return unit
    return None
