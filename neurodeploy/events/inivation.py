"""AEDAT 2, 3.1 and 4: the files of iniVation's cameras, jAER and v2e."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurodeploy.errors import NeurodeployError, check_choice
from neurodeploy.events.arrays import Packer, ReadOptions, Recording, Size, columns_of, joined
from neurodeploy.events.binary import cut_off, records, text_header, unwrapper
from neurodeploy.ir import Array


@dataclass(frozen=True)
class Chip:
    """Where AEDAT 2's 32-bit address holds an event, as the chip's class in jAER has it."""

    called: str  # a pattern for its name in a header
    sensor: Size | None
    on_bit: int  # x follows it, and the bits below it are 0
    y_bit: int
    others: int = 1 << 31  # the bits that mark a trigger, or a sample of a frame or of the IMU


_DAVIS = 11, 22, 1 << 31 | 1 << 10
CHIPS = {
    "dvs128": Chip(r"dvs128(?!\d)|tmpdiff128", (128, 128), 0, 8, 1 << 31 | 1 << 15),
    "dvs640": Chip(r"dvs640(?!\d)", (640, 480), 0, 11),
    "dvs1280": Chip(r"dvs1280x720", (1280, 720), 0, 12),
    "davis240": Chip(r"davis240", (240, 180), *_DAVIS),
    "davis346": Chip(r"davis346", (346, 260), *_DAVIS),
    "davis640": Chip(r"davis640", (640, 480), *_DAVIS),
    "davis": Chip(r"davis", None, *_DAVIS),
}
_AEDAT2_RECORD = [("address", ">u4"), ("t", ">u4")]
# Type, source, event size, time offset, time overflow, capacity, number, and how many are valid.
_AEDAT3_PACKET = struct.Struct("<2h6i")
_POLARITY = 1  # the type of packet that holds events


def _chip_called(name: str) -> str | None:
    return next((key for key, chip in CHIPS.items() if re.search(chip.called, name)), None)


def _likely_chip(path: Path, header: str, start: int) -> str | None:
    """Returns the chip of a file that names none: one from v2e, or from jAER's first years."""
    address = next(records(path, start, _AEDAT2_RECORD), np.empty(0, _AEDAT2_RECORD))["address"]
    if "v2e" not in header:
        return None if (address >> 16).any() else "dvs128"
    if (address & 0x7FF).any():
        return "dvs640"
    return "davis" if (address >> 20).any() or not len(address) else None


def read_aedat2(path: Path, options: ReadOptions) -> Recording:
    header, start = text_header(path, b"#")
    named = [each.split(".")[-1] for each in re.findall(r"aechip:(.*)", header)]
    stated = _chip_called(named[0]) if named else None
    name = options.chip or (stated if named else _likely_chip(path, header, start))
    if name is None:
        raise NeurodeployError(
            f"{path} names no chip that settles how its addresses are laid out. Give --chip: "
            f"{', '.join(CHIPS)}."
        )
    check_choice(name, "--chip", CHIPS)
    if name == "davis" and stated and stated.startswith(name):
        name = stated
    chip = CHIPS[name]
    size = chip.sensor or options.sensor
    if options.jaer and not size:
        raise NeurodeployError(
            f"{path} states no sensor's size, which --jaer needs. Give --sensor WIDTHxHEIGHT."
        )

    def chunks() -> Iterator[Array]:
        unwrap = unwrapper()
        for chunk in records(path, start, _AEDAT2_RECORD):
            events = _decode(chunk["address"].astype(np.uint32), unwrap(chunk["t"]), name, path)
            if options.jaer and size:
                events["x"], events["y"] = size[0] - 1 - events["x"], size[1] - 1 - events["y"]
                events["p"] ^= name == "dvs128"
            yield events

    guessed = name == "dvs128" and not (named or options.chip)
    return Recording(chunks(), None if guessed else chip.sensor)


def _decode(address: Array, times: Array, name: str, path: Path) -> Array:
    chip = CHIPS[name]
    width, height = chip.sensor or (1024, 512)
    x, y = (address & (1 << chip.y_bit) - 1) >> chip.on_bit + 1, address >> chip.y_bit
    wanted = address & chip.others == 0
    misfit = wanted & ((x >= width) | (y >= height) | (address & (1 << chip.on_bit) - 1 != 0))
    misfit |= ~wanted & (address < 1 << 31) & (address >> 16 != 0)  # a trigger has no such bits
    if misfit.any():
        raise NeurodeployError(
            f"{path} holds the address {address[misfit.argmax()]:#x}, which a {name} cannot give. "
            f"Give the real chip with --chip: {', '.join(CHIPS)}."
        )
    return joined(times[wanted], x[wanted], y[wanted], address[wanted] >> chip.on_bit & 1)


def read_aedat3(path: Path, options: ReadOptions) -> Recording:
    """Reads AEDAT 3, as libcaer's `common.h` and `polarity.h` define it."""
    header, start = text_header(path, b"#")
    if "#!end-header" not in header:
        raise cut_off(path, start)
    chips = [_chip_called(each) for each in re.findall(r"^#source \d+:(.*)", header, re.M)]
    original = [_chip_called(each) for each in re.findall(r"^#-source \d+:(.*)", header, re.M)]
    sizes = {CHIPS[name].sensor for name in chips + original if name}

    def chunks() -> Iterator[Array]:
        sources = set()
        for source, overflow, data in _polarity_packets(path, start):
            sources.add(source)
            if len(sources) > 1:
                raise NeurodeployError(
                    f"{path} has events of several cameras. Export the one that you want with DV."
                )
            packet = np.frombuffer(data, [("word", "<u4"), ("t", "<i4")], len(data) // 8)
            packet = packet[packet["word"] & 1 == 1]  # the valid ones
            word, times = packet["word"], packet["t"].astype(np.int64) + (overflow << 31)
            yield joined(times, word >> 17, word >> 2 & 0x7FFF, word >> 1 & 1)

    return Recording(chunks(), sizes.pop() if len(sizes) == 1 else None)


def _polarity_packets(path: Path, start: int) -> Iterator[tuple[int, int, bytes]]:
    """Yields each packet's source, the high part of its clock, and its events."""
    length = path.stat().st_size
    with path.open("rb") as file:
        while start < length:
            file.seek(start)
            if len(head := file.read(_AEDAT3_PACKET.size)) < _AEDAT3_PACKET.size:
                raise cut_off(path, start)
            kind, source, size, _, overflow, capacity, number, _ = _AEDAT3_PACKET.unpack(head)
            sized = size == 8 if kind == _POLARITY else size > 0
            if kind < 0 or not sized or not 0 <= number <= capacity:
                raise NeurodeployError(
                    f"{path} has a damaged or compressed packet at byte {start:,}; all before it "
                    "is good. Copy the file again, or convert it in DV."
                )
            first = start + _AEDAT3_PACKET.size
            if kind == _POLARITY:
                yield source, overflow, file.read(min(number * size, length - first))
            if (start := first + capacity * size) > length:
                raise cut_off(path, length - (length - first) % size)


def read_aedat4(path: Path, options: ReadOptions) -> Recording:
    import aedat

    decoder = aedat.Decoder(path)
    streams = [each for each in decoder.id_to_stream().values() if each["type"] == "events"]
    if len(streams) != 1:
        raise NeurodeployError(
            f"{path} has {len(streams)} event streams. Export the one that you want with DV."
        )

    def chunks() -> Iterator[Array]:
        count, pack = 0, Packer(str(path), "us")
        try:
            for packet in decoder:
                if "events" in packet:
                    count += len(packet["events"])
                    yield pack(columns_of(packet["events"], str(path))[0])
        except RuntimeError as error:
            raise NeurodeployError(
                f"{path} is cut off or damaged after event {count:,} ({error}). Copy it again."
            ) from error

    return Recording(chunks(), (streams[0]["width"], streams[0]["height"]))
