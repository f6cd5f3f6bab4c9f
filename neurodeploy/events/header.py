"""What the lines above a text file's first event say about its rows."""

import re
from dataclasses import dataclass, field

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import Size
from neurodeploy.events.delimited import cells, separator_of
from neurodeploy.events.names import field_of, match_fields, stated_size, unit_of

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


def names_in(line: str) -> list[str] | None:
    """The columns' names, if this line gives one each to t, x, y and p."""
    return next((names for names in _readings(line) if _fields(names)), None)


def _readings(line: str) -> list[list[str]]:
    """Ways to take a line as names. A remark in brackets stays with the name before it."""
    text = line.lstrip("#%/ ")
    glued = _REMARK.sub(lambda found: re.sub(r"[\s,;|:]", "\0", found[0]), text)
    parts = [glued.rpartition(":")[2], glued, text.rpartition(":")[2], text]
    return [[name.replace("\0", " ") for name in cells(each, separator_of(each))] for each in parts]


def _fields(names: list[str]) -> dict[str, int] | None:
    """Of four names, one may be unknown."""
    known = [field_of(name) for name in names]
    if len(names) == 4 and len(missing := set("txyp") - set(known)) == 1 and None in known:
        names = [
            name if key else next(iter(missing)) for name, key in zip(names, known, strict=True)
        ]
    fields = match_fields(names)
    return (fields and {key: names.index(name) for key, name in fields.items()}) or None


def read_header(lines: list[str], width: int, place: str, needs_names: bool) -> Header:
    """`width` is the number of cells in a row, or 0 if there is none."""
    header, units = Header(sensor=stated_size("\n".join(lines))), []
    for line in lines:
        readings = _readings(line)
        named = [(names, places) for names in readings if (places := _fields(names))]
        fitting = [each for each in named if max(each[1].values()) < width or not width]
        exact = [each for each in fitting if len(each[0]) == width]
        if fitting and (exact or len(header.names) != width):
            header.names, header.places = (exact or fitting)[0]
            marks = [
                i for i, name in enumerate(header.names[:width]) if name.startswith("special(")
            ]
            header.special = marks[0] if marks else header.special
            units.append(unit_of(header.names[header.places["t"]]))
            header.flipped |= "(flipped)" in header.names[header.places["p"]]
            sizes = [re.search(r"@(\d+)", header.names[header.places.get(key, 0)]) for key in "xy"]
            if sizes[0] and sizes[1]:
                header.sensor = int(sizes[0][1]), int(sizes[1][1])
        elif (
            needs_names and not header.places and any(_half_named(each, width) for each in readings)
        ):
            raise NeurodeployError(
                f"{place}: the header {line[:80]!r} does not name each of t, x, y and p once. "
                "Give the order with --columns, such as x,y,p,t."
            )
        elif size := re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", line.strip()):
            header.sensor = int(size[1]), int(size[2])
        elif header.places and len(readings[3]) > max(header.places.values()):  # a row of units
            units.append(unit_of(readings[3][header.places["t"]]) or _stated_unit(line))
        else:
            units.append(_stated_unit(line))
    stated = dict.fromkeys(filter(None, units))
    header.unit = " and in ".join(stated) or None  # two that disagree are asked about
    return header


def _half_named(names: list[str], width: int) -> bool:
    return len(names) == width and len({field_of(name) for name in names} - {None}) >= 2


def _stated_unit(line: str) -> str | None:
    """As in "times are in ms" or "unit: ms". "Total time (s): 12" is about something else."""
    for found in _UNIT.finditer(line):
        is_figure = re.fullmatch(r"\W+[\d.,]+\W*", line[found.end() :])
        if found[1].isalpha() and not is_figure and (unit := unit_of(found[1].lower())):
            return unit
    return None
