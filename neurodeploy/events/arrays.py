"""The one form that events take here, and the way into it from other arrays."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError, check_choice
from neurodeploy.events.names import MICROSECONDS, match_fields, unit_of
from neurodeploy.ir import Array

EVENT = np.dtype([("t", "<i8"), ("x", "<i4"), ("y", "<i4"), ("p", "i1")])
MAX_COORDINATE = 2**16 - 1
MAX_TIME_US = 2**62
MAX_LIKELY_US = 2**53  # 285 years, which no clock shows: such a time is in another unit
Size = tuple[int, int]  # width, height
Columns = Mapping[str, Array]  # t, x, p and mostly y, as a file stores them
Drop = Callable[[int, str], None]  # is told how many events a live source drops, and why


class Events(np.ndarray):
    """An array of EVENT that knows its sensor. So do its slices, copies and concatenations.

    Writing to x or y, as a crop or tonic's Downsample does, leaves the size in doubt until `sensor`
    is set again.
    """

    _sensor: Size | None = None
    in_doubt = False

    @property
    def sensor(self) -> Size | None:
        return self._sensor

    @sensor.setter
    def sensor(self, size: Size | str | None) -> None:
        self._sensor, self.in_doubt = parse_size(size, "sensor"), False

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, Events):
            self._sensor, self.in_doubt = source._sensor, source.in_doubt

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key] if isinstance(key, str) else super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        names = key if isinstance(key, list) else [key]
        if self._sensor and any(isinstance(name, str) and name in ("x", "y") for name in names[:4]):
            self.in_doubt = True
        super().__setitem__(key, value)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if type(result) is np.ndarray and result.dtype.names:  # np.concatenate and its kin
            given = [
                each for arg in args for each in (arg if type(arg) in (list, tuple) else [arg])
            ]
            sized = [each for each in given if isinstance(each, Events) and each.sensor] or [self]
            result = with_sensor(result, sized[0].sensor)
            result.in_doubt = any(each.in_doubt or each.sensor != result.sensor for each in sized)
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return with_sensor, (np.asarray(self), self._sensor, self.in_doubt)


def with_sensor(events: Array, sensor: Size | None, in_doubt: bool = False) -> Events:
    """Returns a view of the events that carries this size."""
    view = events.view(Events)
    view._sensor, view.in_doubt = sensor, in_doubt
    return view


def parse_size(size: Size | str | None, option: str) -> Size | None:
    if size is None:
        return None
    text = size if isinstance(size, str) else "x".join(map(str, np.ravel(size)[:2]))
    if not (found := re.fullmatch(r"\s*([1-9]\d*)\s*[x\u00d7,]\s*([1-9]\d*)\s*", text, re.I)):
        raise NeurodeployError(f"{option} is '{size}'. Give width and height, such as 640x480.")
    return int(found[1]), int(found[2])


@dataclass
class Recording:
    """Chunks of events in file order, to be read once; and the sensor, if the source states it."""

    chunks: Iterator[Array]
    sensor: Size | None = None

    def sized(self, sensor: Size | None) -> Recording:
        """Returns the recording with the size on every chunk. `sensor` overrides the source's."""
        sensor = sensor or self.sensor
        return Recording((with_sensor(chunk, sensor) for chunk in self.chunks), sensor)


@dataclass(frozen=True)
class ReadOptions:
    """What settles a file that is ambiguous. `reading.FORMATS` says which format takes which."""

    time_unit: str | None = None  # s, ms, us or ns
    columns: str | None = None  # such as "xypt", with - for a column to skip
    dataset: str | None = None  # which recording, of a file that holds several
    subpixel: bool = False  # round positions between pixels down
    chip: str | None = None  # of AEDAT 2
    jaer: bool = False  # AEDAT 2 as jAER shows it, not as it is stored
    sensor: Size | None = None  # overrides both the file's and the program's

    def __post_init__(self) -> None:
        object.__setattr__(self, "sensor", parse_size(self.sensor, "--sensor"))
        if self.time_unit is not None:
            check_choice(self.time_unit, "--time-unit", MICROSECONDS)
        named = "".join(sorted(self.order.replace("-", "")))
        if self.columns is not None and named not in ("ptxy", "ptx"):
            raise NeurodeployError(f"--columns is '{self.columns}'. Give an order such as x,y,p,t.")

    @property
    def public_options(self) -> dict[str, Any]:
        """Returns those that were given, as a file's history states them."""
        return {name: value for name, value in vars(self).items() if value}

    @property
    def order(self) -> str:
        return re.sub("[, ]", "", "".join(self.columns or "").lower())


def joined(t: Array, x: Array, y: Array | int, p: Array) -> Array:
    """Returns events from columns that cannot be wrong, such as the bits of a camera's words."""
    events = np.empty(len(t), EVENT)
    events["t"], events["x"], events["y"], events["p"] = t, x, y, p
    return events


@dataclass
class Packer:
    """Checks one recording's columns, chunk by chunk, and makes events of them.

    Without a `unit`, the first times other than zero show it: whole ones are microseconds, and
    fractional ones seconds. A bad event is refused, or with `drop` left out.
    """

    place: str
    unit: str | None = None
    subpixel: bool = False
    drop: Drop | None = None

    def __post_init__(self) -> None:
        self._stated = self.unit is not None
        self._off: int | None = None  # 0 or -1, whichever came first
        if self.unit not in (None, *MICROSECONDS):
            raise NeurodeployError(
                f"{self.place} has its times in {self.unit}. Convert them to s, ms, us or ns, or "
                "give the real unit with --time-unit."
            )

    def __call__(self, columns: Columns) -> Array:
        found = {key: np.asarray(values) for key, values in columns.items()}
        count = found["t"].size
        if any(each.dtype.kind not in "biuf" or each.shape != (count,) for each in found.values()):
            raise NeurodeployError(
                f"{self.place}: t, x, y and p must be numbers, and equally many."
            )
        self.unit = self.unit or self._likely_unit(found["t"])
        good = np.ones(count, bool)
        for key, bad, rule in self._faults(found):
            if bad.any() and (bad := bad & good).any():
                cause = f"{self.place}: an event has {key} = {found[key][bad.argmax()]}, {rule}"
                if not self.drop:
                    raise NeurodeployError(cause)
                self.drop(int(bad.sum()), cause)
                good &= ~bad
        if not good.all():
            found = {key: values[good] for key, values in found.items()}
        return joined(self._in_us(found["t"]), found["x"], found.get("y", 0), found["p"] > 0)

    def _likely_unit(self, t: Array) -> str | None:
        if not (t := t[np.isfinite(t) & (t != 0)]).size:
            return None
        fractional = t != np.rint(t) if t.dtype.kind == "f" else np.zeros(1)
        unit = "s" if fractional.mean() > (0.5 if self.drop else 0) else "us"
        if (least := np.abs(t).min().item()) * MICROSECONDS[unit] >= MAX_LIKELY_US:
            raise NeurodeployError(
                f"{self.place} names no unit of time, and {least} {unit} would be centuries. Give "
                "--time-unit, or name the column so: t_ns or t_ms."
            )
        return unit

    def _faults(self, found: Columns) -> Iterator[tuple[str, Array, str]]:
        """Yields each rule's column, the events that break the rule, and its words."""
        t, p = found["t"], found["p"]
        most = (MAX_TIME_US if self._stated else MAX_LIKELY_US) / MICROSECONDS[self.unit or "us"]
        yield (
            "t",
            ~(np.abs(t, dtype=float) < most),
            "which no clock shows. Check the timestamps and --time-unit.",
        )
        if t.dtype.kind == "f" and self.unit == "us" and not self._stated:
            rule = "like seconds, but the first times are whole, like microseconds."
            yield "t", t != np.rint(t), f"{rule} Give --time-unit, or name the column t_s."
        for key in sorted(found.keys() & {"x", "y"}):
            values, rule = found[key], f"but pixels run from 0 to {MAX_COORDINATE}."
            inside = (values >= 0) & (values <= MAX_COORDINATE)
            yield key, ~inside, f"{rule} Check the column order."
            if values.dtype.kind == "f" and not self.subpixel:
                rule = "between pixels. Read the file with --subpixel, which rounds down."
                yield key, values != np.rint(values), rule
        if p.dtype.kind != "b":
            off = (p == 0) | (p == -1)
            yield "p", ~off & (p != 1), "but polarity is 0/1 or -1/1. Check the column order."
            if off.any():
                self._off = int(p[off.argmax()]) if self._off is None else self._off
                rule = f"and an earlier one {self._off}. Keep two polarities: 0/1 or -1/1."
                yield "p", off & (p != self._off), rule

    def _in_us(self, t: Array) -> Array:
        scale = MICROSECONDS[self.unit or "us"]
        if t.dtype.kind == "f":
            t = t.astype(float)
            return t // 1000 if scale < 1 else np.rint(t * scale)
        t = t if t.dtype == np.uint64 else t.astype(np.int64, copy=False)
        return t // 1000 if scale < 1 else t * int(scale)


def columns_of(array: Array, place: str) -> tuple[Columns, str | None]:
    """Returns a structured array's columns in any order and type, and the unit that it names."""
    fields = match_fields(array.dtype.names or ())
    if fields is None:
        raise NeurodeployError(
            f"{place} must be a structured array with the fields t, x, y and p, as "
            f"nd.read_events gives; this one has the type {array.dtype}."
        )
    return {key: array[name] for key, name in fields.items()}, unit_of(fields["t"])


def as_events(given: Any, place: str = "The events", packer: Packer | None = None) -> Array:
    """Returns a structured array, such as tonic's, as events. A recording has one `packer`."""
    array = np.asanyarray(given)
    if array.dtype == EVENT and array.ndim == 1:
        return array
    columns, unit = columns_of(np.atleast_1d(array), place)
    events = (Packer(place, unit) if unit or not packer else packer)(columns)
    return (
        with_sensor(events, array.sensor, array.in_doubt) if isinstance(array, Events) else events
    )
