"""What the names in a file say: which column is which, the unit of time, the sensor's size."""

import re
from collections.abc import Iterable

MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_UNIT_NAMES = {
    "s": ("s", "sec", "secs", "second", "seconds"),
    "ms": ("ms", "msec", "millis", "millisec", "millisecond", "milliseconds"),
    "us": ("us", "μs", "usec", "μsec", "micros", "microsec", "microsecond", "microseconds"),
    "ns": ("ns", "nsec", "nanos", "nanosec", "nanosecond", "nanoseconds"),
    # These two are recognised so that they are refused, and not taken for the default.
    "min": ("min", "mins", "minute", "minutes"),
    "ps": ("ps", "picosecond", "picoseconds"),
}
_FIELD_NAMES = {
    "t": ("t", "ts", "time", "times", "timestamp", "timestamps"),
    "x": ("x", "xs", "col", "column"),
    "y": ("y", "ys", "row"),
    "p": ("p", "ps", "pol", "polarity", "polarities", "on"),
}


def _words(name: str) -> list[str]:
    """Of "Time (ms)", "timeMs" and "timems" alike."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=\b[txy])(?=[A-Z])", " ", name)
    name = name.casefold().replace("\ufffd", "μ")  # Latin-1's micro sign
    name = re.sub(r"\b(t|ts|time|timestamp)([muμn]s|[mun]?secs?)\b", r"\1 \2", name)
    return re.findall(r"[^\W\d_]+", name)


def field_of(name: str) -> str | None:
    """Which of t, x, y and p a name means. A remark in brackets counts only as a last resort."""
    for part in re.split(r"[(\[]", name)[0], name:
        words = set(_words(part))
        if found := [field for field, names in _FIELD_NAMES.items() if words & set(names)]:
            return found[0] if len(found) == 1 else None
    return None


def unit_of(name: str) -> str | None:
    words = set(_words(name))
    return next((unit for unit, names in _UNIT_NAMES.items() if words & set(names)), None)


def match_fields(names: Iterable[str]) -> dict[str, str] | None:
    """For t, x, y and p, the one name that means it. A cochlea's events are t, x and p alone."""
    names = list(names)
    found = {}
    for field in "txp" if len(names) == 3 else "txyp":
        candidates = [name for name in names if field_of(name) == field]
        bare = [name for name in candidates if len(_words(name)) == 1]  # "x" wins over "x_offset"
        if len(bare or candidates) != 1:
            return None
        (found[field],) = bare or candidates
    return found


def stated_size(text: str) -> tuple[int, int] | None:
    """The width and height in a header, such as "geometry 320x240" or "width: 320, height: 240"."""
    gap, count = r"[\s:=,;\"'(\[]*", r"([1-9]\d*)(?:\.0*)?(?![\d.]| ?[mun]?[ms]\b)"
    key = r"(?:^|[#%,;/(\"]|sensor|image|camera|frame)[ \t_]*"
    width, height = (
        re.search(rf"{key}{side}{gap}{count}", text, re.I | re.M) for side in ("width", "height")
    )
    pair = (
        re.search(rf"geometry{gap}(\d+)[\s,;x\u00d7]+(\d+)", text, re.I)
        or re.search(
            rf"(?:resolution|sensor(?:[ _]?size)?){gap}(\d+) ?[x\u00d7] ?(\d+)", text, re.I
        )
        or re.search(rf"width{gap}(\d+)\W+height{gap}(\d+)", text, re.I)
    )
    size = (width[1], height[1]) if width and height else pair.groups() if pair else ("0", "0")
    return (int(size[0]), int(size[1])) if int(size[0]) and int(size[1]) else None
