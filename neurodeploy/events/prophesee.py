"""Prophesee's DAT, and RAW in the encodings EVT 2.0, EVT 2.1 and EVT 3.0."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import EVENT, MAX_COORDINATE, ReadOptions, Recording, Size, joined
from neurodeploy.events.binary import CHUNK, records, text_header, unwrapper
from neurodeploy.events.names import stated_size
from neurodeploy.ir import Array
from neurodeploy.support.jit import jit

UNKNOWN = -1  # the clock, until its high part has come. Events before that have no time.
VGA, HD = (640, 480), (1280, 720)
# What a header may leave unsaid for each system_ID, by OpenEB's psee_raw_file_header.cpp.
SYSTEMS = {
    **dict.fromkeys((21, 23, 25, 28, 29, 33, 34, 35, 41, 151, 153, 161, 162), ("evt2", VGA)),
    **dict.fromkeys((26, 31, 39), ("evt2", HD)),
    **dict.fromkeys((30, 46, 48, 49, 50), ("evt3", HD)),
    40: ("evt3", VGA),
}
# Generation 4.2 is missing, since its sensors differ in size.
SENSORS = {r"gen3(\.?[01])?": VGA, r"gen4(\.?[01])?|imx6[34]6": HD, r"genx?320(mp)?": (320, 320)}


def _camera(header: str) -> tuple[str, Size | None]:
    """Returns the encoding and the sensor's size, as the header states or implies them."""
    fields = {key: value.strip() for key, value in re.findall(r"^% +(\w+)(.*)", header, re.M)}
    makers = {value for key, value in fields.items() if key.endswith("integrator_name")}
    number = fields.get("system_id", "") if makers <= {"prophesee"} else ""  # others have their own
    usual, size = SYSTEMS.get(int(number) if number.isdecimal() else 0, ("", None))
    generation = fields.get("sensor_generation", fields.get("generation", ""))
    names = fields.get("sensor_name", ""), f"gen{generation}", fields.get("plugin_name", "")
    named = (
        pixels
        for word in re.split("[_ ]", " ".join(names))
        for pattern, pixels in SENSORS.items()
        if re.fullmatch(pattern, word)
    )
    encoding = fields.get("format") or (f"evt{fields['evt']}" if "evt" in fields else usual)
    size = stated_size(header) or size or next(named, None)
    return encoding.split(";")[0].removesuffix(".0").replace(".", ""), size


def read_dat(path: Path, options: ReadOptions) -> Recording:
    header, start = text_header(path, b"% ")
    kind = np.fromfile(path, np.uint8, 2, offset=start).tolist()
    if not header or kind not in ([0, 8], [12, 8]) or re.search(r"version [01]\b", header):
        raise NeurodeployError(f"{path} is no Prophesee DAT file of version 2 with CD events.")

    def chunks() -> Iterator[Array]:
        unwrap = unwrapper()
        for chunk in records(path, start + 2, [("t", "<u4"), ("word", "<u4")]):
            word = chunk["word"]
            if (word >> 29).any():
                raise NeurodeployError(f"{path} has a polarity above 1. Copy the file again.")
            yield joined(unwrap(chunk["t"]), word & 0x3FFF, word >> 14 & 0x3FFF, word >> 28)

    return Recording(chunks(), _camera(header)[1])


def read_raw(path: Path, options: ReadOptions) -> Recording:
    header, start = text_header(path, b"% ")
    encoding, sensor = _camera(header)
    word: Any
    if encoding == "evt2":
        decode, word, most = _evt2, "<u4", 1
    elif encoding == "evt21":
        decode, word, most = _evt21, _evt21_word(path, header, start), 32
    elif encoding == "evt3":
        decode, word, most = _evt3, "<u2", 12
    else:
        raise NeurodeployError(
            f"{path} does not say in its header that it is EVT 2.0, 2.1 or 3.0, the RAW formats "
            "that are read. Convert it with Prophesee's metavision_file_to_dat."
        )

    def chunks() -> Iterator[Array]:
        state, room = np.array([UNKNOWN, 0, 0, 0, 0]), np.empty(0, np.uint8)
        for words in records(path, start, word):
            if len(room) < (size := most * len(words) * EVENT.itemsize):
                room = np.empty(size, np.uint8)
            count = decode(words, state, room.view(EVENT))
            yield room[: count * EVENT.itemsize].copy().view(EVENT)

    return Recording(chunks(), sensor)


def _evt21_word(path: Path, header: str, start: int) -> list[tuple[str, str]]:
    """Returns the two halves of a word, in the order that the header states or the clock shows."""
    orders = {"little": ("pixels", "head"), "legacy": ("head", "pixels")}
    if stated := re.search(r"endianness[ =]+(\w+)", header):
        order = stated[1]
    else:  # A word of the clock has the type 8 in its head, and no pixels.
        halves = np.fromfile(path, "<u4", 2 * CHUNK, offset=start)
        low, high = halves[: len(halves) // 2 * 2].reshape(-1, 2).T
        lead = np.sum((high >> 28 == 8) & (low == 0)) - np.sum((low >> 28 == 8) & (high == 0))
        order = "legacy" if lead < 0 else "little" if lead or not halves.any() else ""
    if order not in orders:
        raise NeurodeployError(
            f"{path} does not show the order of its EVT 2.1 words. Give its header the line "
            "'% endianness little', as for a GenX320, or '% endianness legacy', as for an IMX636."
        )
    return [(name, "<u4") for name in orders[order]]


@jit
def _unwrapped(high: Any, before: int, bits: int, least_fall: int) -> int:
    """Returns the clock with its wraps. It has wrapped if it falls by `least_fall` or more."""
    high += max(before, 0) >> bits << bits
    return high + (1 << bits) if before - high >= least_fall else high


@jit
def _evt2(words: Array, state: Array, events: Array) -> int:
    """Decodes EVT 2. A word's top 4 bits are 0 or 1 for OFF or ON, and 8 for the clock."""
    high, count = state[0], 0
    for index in range(len(words)):
        word = np.int64(words[index])
        kind = word >> 28
        if kind <= 1 and high != UNKNOWN:
            event = events[count]
            event["t"], event["p"] = high << 6 | word >> 22 & 63, kind
            event["x"], event["y"] = word >> 11 & 0x7FF, word & 0x7FF
            count += 1
        elif kind == 8:
            high = _unwrapped(word & 0xFFFFFFF, high, 28, 2**28 - 11)  # as in Prophesee's decoder
    state[0] = high
    return count


@jit
def _evt21(words: Array, state: Array, events: Array) -> int:
    """Decodes EVT 2.1. A word is one of EVT 2, with a bit for each of 32 pixels from its x on."""
    high, count = state[0], 0
    for index in range(len(words)):
        head, pixels = np.int64(words[index]["head"]), np.int64(words[index]["pixels"])
        kind, x = head >> 28, head >> 11 & 0x7FF
        if kind == 8:
            high = _unwrapped(head & 0xFFFFFFF, high, 28, 2**28 - 11)
        while pixels and kind <= 1 and high != UNKNOWN:
            event = events[count]
            event["t"], event["p"] = high << 6 | head >> 22 & 63, kind
            event["x"], event["y"] = x, head & 0x7FF
            count, x, pixels = count + int(pixels & 1), x + 1, pixels >> 1
    state[0] = high
    return count


@jit
def _evt3(words: Array, state: Array, events: Array) -> int:
    """Decodes EVT 3. Most words set a part of the state, which the next events share."""
    high, low, y, next_x, on = state[0], state[1], state[2], state[3], state[4]
    count = 0
    for index in range(len(words)):
        kind, value = np.int64(words[index] >> 12), np.int64(words[index] & 0xFFF)
        if kind == 8:  # converters skip the values of a silence, so the fall may be far less
            before, high = high, _unwrapped(value, high, 12, 2**11)
            low = low if high == before else 0  # a camera repeats the high part while it lasts
        elif high == UNKNOWN:
            continue
        elif kind == 2:  # one event
            event = events[count]
            event["t"], event["x"] = high << 12 | low, value & 0x7FF
            event["y"], event["p"] = y, value >> 11
            count += 1
        elif kind == 0:
            y = value & 0x7FF
        elif kind == 6:
            low = value
        elif kind == 3:
            next_x, on = value & 0x7FF, value >> 11
        elif kind == 4 or kind == 5:  # a bit for each of the next 12 or 8 pixels
            width = 12 if kind == 4 else 8
            for bit in range(width):
                event = events[count]
                event["t"], event["x"] = high << 12 | low, next_x + bit
                event["y"], event["p"] = y, on
                count += int(value >> bit & 1)
            next_x = min(next_x + width, MAX_COORDINATE - 12)
    state[0], state[1], state[2], state[3], state[4] = high, low, y, next_x, on
    return count
