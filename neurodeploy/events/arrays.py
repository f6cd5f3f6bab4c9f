"""The one form that events take here, and the way into it from other arrays."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array

EVENT = np.dtype([("t", "<i8"), ("x", "<i4"), ("y", "<i4"), ("p", "i1")])
MAX_COORDINATE = 2**16 - 1
MAX_TIME_US = 2**62
Size = tuple[int, int]  # width, height

MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_UNIT_NAMES = {
    "s": ("s", "sec", "secs", "second", "seconds"),
    "ms": ("ms", "msec", "millis", "millisecond", "milliseconds"),
    "us": ("us", "μs", "usec", "micros", "microsecond", "microseconds"),
    "ns": ("ns", "nsec", "nanos", "nanosecond", "nanoseconds"),
}
_FIELD_NAMES = {
    "t": ("t", "ts", "time", "times", "timestamp", "timestamps"),
    "x": ("x", "xs", "col", "column"),
    "y": ("y", "ys", "row"),
    "p": ("p", "ps", "pol", "polarity", "polarities", "on"),
}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.casefold().replace("\ufffd", "μ"))  # Latin-1's micro sign


def field_of(name: str) -> str | None:
    """Which of t, x, y and p a column name such as "Time (ms)" or "x@320" means."""
    words = _words(name)
    found = [field for field, names in _FIELD_NAMES.items() if set(words) & set(names)]
    return found[0] if len(found) == 1 else None


def unit_of(name: str) -> str | None:
    words = set(_words(name))
    return next((unit for unit, names in _UNIT_NAMES.items() if words & set(names)), None)


def match_fields(names: Iterable[str]) -> dict[str, str] | None:
    """For t, x, y and p, the one name that means it."""
    found: dict[str, list[str]] = {field: [] for field in "txyp"}
    for name in names:
        if field := field_of(name):
            found[field].append(name)
    for field, candidates in found.items():  # "x" wins over "x_offset"
        bare = [name for name in candidates if len(_words(name)) == 1]
        found[field] = bare or candidates
    return (
        {f: each[0] for f, each in found.items()}
        if all(len(c) == 1 for c in found.values())
        else None
    )


def pack(columns: Mapping[str, Array], unit: str | None = None, place: str = "The events") -> Array:
    """Events from columns t, x, y and p. Without a unit, fractional times are seconds."""
    t, x, y, p = (np.asarray(columns[field]) for field in "txyp")

    def refuse(bad: Array, name: str, values: Array, rule: str) -> None:
        if bad.any():
            raise NeurodeployError(
                f"{place}: an event has {name} = {values[bad.argmax()]}, but {rule}."
            )

    if any(each.dtype.kind not in "biuf" or each.shape != (len(t),) for each in (t, x, y, p)):
        raise NeurodeployError(f"{place}: t, x, y and p must be numbers, and equally many.")
    unit = unit or ("s" if _is_fractional(t) else "us")
    if t.dtype.kind == "f" or unit != "us":
        scaled = t.astype(float) * MICROSECONDS[unit]
        refuse(~(np.abs(scaled) < MAX_TIME_US), "t", t, "times are finite, and below 2**62 us")
        t = t // 1000 if t.dtype.kind != "f" and unit == "ns" else np.rint(scaled)
    elif t.dtype.itemsize == 8:
        refuse((t >= MAX_TIME_US) | (t <= -MAX_TIME_US), "t", t, "times are below 2**62 us")
    for name, values in ("x", x), ("y", y):
        bad = ~((values >= 0) & (values <= MAX_COORDINATE))
        bad |= values != np.rint(values) if values.dtype.kind == "f" else False
        refuse(
            bad,
            name,
            values,
            f"pixels are whole numbers from 0 to {MAX_COORDINATE}. Check the column order",
        )
    if p.dtype.kind != "b":
        refuse(
            (p != 0) & (p != 1) & (p != -1),
            "p",
            p,
            "polarity is 0/1 or -1/1. Check the column order",
        )
    events = np.empty(len(t), EVENT)
    events["t"], events["x"], events["y"], events["p"] = t, x, y, p > 0
    return events


def _is_fractional(times: Array) -> bool:
    return times.dtype.kind == "f" and bool((times != np.rint(times)).any())


def as_events(array: Any, unit: str | None = None, place: str = "The events") -> Array:
    """From a structured array, such as tonic's, whatever its field order and types."""
    array = np.asarray(array)
    if array.dtype == EVENT and array.ndim == 1 and not unit:
        return array
    fields = match_fields(array.dtype.names or ())
    if fields is None:
        raise NeurodeployError(
            f"{place} must be a structured array with the fields t, x, y and p, as "
            f"nd.read_events gives; this one has the type {array.dtype}."
        )
    return pack(
        {key: array[name] for key, name in fields.items()}, unit or unit_of(fields["t"]), place
    )


@dataclass
class Recording:
    """Chunks of events in file order, to be read once; and the sensor, if the source states it."""

    chunks: Iterator[Array]
    sensor: Size | None = None


@dataclass(frozen=True)
class ReadOptions:
    """What settles a file that is ambiguous."""

    time_unit: str | None = None  # s, ms, us or ns
    columns: str | None = None  # such as "xypt", with - for a column to skip
    dataset: str | None = None  # in an HDF5 or .npz file that holds several recordings
    chip: str | None = None  # for AEDAT 2: dvs128 or davis
    sensor: Size | None = None  # overrides both the file's and the program's

    def __post_init__(self) -> None:
        object.__setattr__(self, "sensor", parse_size(self.sensor, "--sensor"))
        if self.time_unit not in (None, *MICROSECONDS):
            raise NeurodeployError(f"--time-unit is '{self.time_unit}'. Choose s, ms, us or ns.")
        if self.columns is not None and sorted(self.order.replace("-", "")) != list("ptxy"):
            raise NeurodeployError(f"--columns is '{self.columns}'. Give an order such as x,y,p,t.")
        if self.chip not in (None, "dvs128", "davis"):
            raise NeurodeployError(f"--chip is '{self.chip}'. Choose dvs128 or davis.")

    @property
    def order(self) -> str:
        return re.sub("[, ]", "", (self.columns or "").lower())


def infer_order(table: Array, place: str) -> str:
    """Which usual order a table without names has: time rises, and polarity has two values."""

    def fits(order: str) -> bool:
        t, p = table[:, order.index("t")].astype(float), table[:, order.index("p")]
        rises = not len(t) or (np.maximum.accumulate(t) - t).max() <= np.ptp(t) / 4
        return bool(rises and np.isin(p, (-1, 0, 1)).all())

    orders = ("txyp", "xypt", "xytp", "tpxy") if table.shape[1] == 4 else ()
    if found := next(filter(fits, orders), None):
        return found
    raise NeurodeployError(
        f"{place}: its {table.shape[1]} columns have no names, and no usual order has a rising "
        "time and a polarity of 0/1 or -1/1. Give the order with --columns, such as x,y,p,t."
    )


def pack_chunks(
    chunks: Iterable[Mapping[str, Array]], unit: str | None, place: str
) -> Iterator[Array]:
    """`pack` for each chunk, in the unit that the first times other than zero show."""
    stated = unit
    for columns in chunks:
        times = np.asarray(columns["t"])
        if unit is None and times.dtype.kind in "iuf" and times.any():
            unit = "s" if _is_fractional(times) else "us"
        if not stated and unit == "us" and _is_fractional(times):
            raise NeurodeployError(
                f"{place}: its first times are whole, like microseconds, but later ones have "
                "fractions, like seconds. Give --time-unit."
            )
        yield pack(columns, unit, place)


def parse_size(size: Size | str | None, option: str) -> Size | None:
    if size is None:
        return None
    text = size if isinstance(size, str) else "x".join(map(str, np.ravel(size)[:2]))
    if not (found := re.fullmatch(r"\s*([1-9]\d*)\s*[x\u00d7,]\s*([1-9]\d*)\s*", text, re.I)):
        raise NeurodeployError(f"{option} is '{size}'. Give width and height, such as 640x480.")
    return int(found[1]), int(found[2])
