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
_GAP, _PIXELS = r"[\s:=,;\"'(\[]*", r"([1-9]\d*)"
# Not the width of something else, as in "ball width: 32", nor a length, as in "width: 32 mm".
_SIDE = re.compile(
    r"(?:^|[#%,;/(\"]|(?<=\d)|sensor|image|camera|frame)[ \t_]*(width|height)"
    rf"{_GAP}{_PIXELS}(?:\.0*)?(?![\d.]| ?[cmun]?[ms]\b)",
    re.I | re.M,
)
_PAIRS = [
    re.compile(rf"geometry{_GAP}{_PIXELS}[\s,;x\u00d7]+{_PIXELS}", re.I),
    re.compile(rf"(?:resolution|sensor(?:[ _]?size)?){_GAP}{_PIXELS} ?[x\u00d7] ?{_PIXELS}", re.I),
]


def _words(name: str) -> list[str]:
    """Returns the words of a name, alike for "Time (ms)", "timeMs" and "timems"."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=\b[txy])(?=[A-Z])", " ", name)
    name = name.casefold().replace("\ufffd", "μ")  # Latin-1's micro sign
    name = re.sub(r"\b(t|ts|time|timestamp)([muμn]s|[mun]?secs?)\b", r"\1 \2", name)
    return re.findall(r"[^\W\d_]+", name)


def field_of(name: str) -> str | None:
    """Returns which of t, x, y and p a name means. A remark in brackets counts last."""
    for part in re.split(r"[(\[]", name)[0], name:
        words = set(_words(part))
        if found := [field for field, names in _FIELD_NAMES.items() if words & set(names)]:
            return found[0] if len(found) == 1 else None
    return None


def unit_of(name: str) -> str | None:
    words = set(_words(name))
    return next((unit for unit, names in _UNIT_NAMES.items() if words & set(names)), None)


def match_fields(names: Iterable[str]) -> dict[str, str] | None:
    """Returns the one name that means each of t, x, y and p. A cochlea has no y."""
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
    """Returns the width and height in a header, such as "geometry 320x240" or "width: 320, height:
    240"."""
    sides = {side.lower(): int(pixels) for side, pixels in _SIDE.findall(text)}
    if len(sides) == 2:
        return sides["width"], sides["height"]
    pair = next(filter(None, (each.search(text) for each in _PAIRS)), None)
    return (int(pair[1]), int(pair[2])) if pair else None
