"""The host's end of the serial port. Written by neurodeploy.

    python host.py PORT                       runs the self-test on the board
    python host.py PORT EVENTS [WIDTH HEIGHT] prints the readouts for lines of "t_us,x,y,p"

It needs pyserial. A command is its kind and six bytes, and a reply is its kind and four.
"""

import json
import re
import struct
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

SYNC, RESET, LOAD, BEAT, LAST_BEAT, EPOCH, SENSOR, OFF, ON, UNTIL, FLUSH = range(1, 12)
VALUE, LAST_VALUE, TIME_LOW, TIME_HIGH, DONE = range(1, 6)
BAUD = 3_000_000
BLOCK = 70  # commands that the device can keep while it computes
FOLDER = Path(__file__).parent
Readout = tuple[int | None, list[int]]  # the end of its bin, if it has one, and the integers


def command(kind: int, payload: int = 0) -> bytes:
    return bytes([kind]) + payload.to_bytes(6, "little")


class Device:
    """A board behind `line`, which has `read` and `write`. It is loaded, and then at rest."""

    def __init__(self, line: Any) -> None:
        self.line, self.dropped, self.epoch = line, 0, 0
        self.facts = json.loads((FOLDER / "network.json").read_text())
        self.offset_us = 2**54 - 2**54 % self.facts["bin_us"]  # The device's times have no sign.
        list(self.ask([command(RESET), *self._weights(), command(RESET)]))

    def _weights(self) -> Iterator[bytes]:
        words = (FOLDER / "network_weights.hex").read_text().splitlines()[1:]
        for at, word in enumerate(words):
            for bank in range(self.facts["banks_to_load"]):
                yield command(LOAD, at | bank << 24 | (int(word, 16) >> 16 * bank & 0xFFFF) << 32)

    def ask(self, commands: Iterable[bytes]) -> Iterator[Readout]:
        """Sends commands in blocks, and yields the readouts that each gives."""
        commands, values, t_us = iter(commands), list[int](), None
        while block := b"".join(islice(commands, BLOCK)):
            self.line.write(block + command(SYNC))
            while True:
                if len(reply := self.line.read(5)) < 5:
                    raise OSError("The board does not answer. Check its port and its bitstream.")
                kind, value = struct.unpack("<Bi", reply)
                if kind == DONE:
                    break
                if kind in (TIME_LOW, TIME_HIGH):
                    t_us = value % 2**32 if t_us is None else t_us + (value << 32) - self.offset_us
                else:
                    values.append(value)
                if kind == LAST_VALUE:
                    yield t_us, values
                    values, t_us = [], None
            if value & 1:
                raise ValueError("An input's index or value was outside the network's range.")
            self.dropped = value % 2**32 >> 1

    def step(self, inputs: dict[int, int]) -> list[int]:
        """Returns the outputs for one step's integers, which are given by their flat index."""
        beats = [command(BEAT, i | (value & 0xFFFF) << 32) for i, value in inputs.items()]
        if not all(0 <= i < 2**24 and abs(value) < 2**15 for i, value in inputs.items()):
            raise ValueError("An input's index or value is outside the network's range.")
        ((_, outputs),) = self.ask([*beats, command(LAST_BEAT)])
        return outputs

    def reset(self) -> None:
        list(self.ask([command(RESET)]))
        self.epoch = 0

    def timed(self, kind: int, t_us: int, x: int = 0, y: int = 0) -> Iterator[bytes]:
        """Yields the commands of an event, or of UNTIL, which says that time has passed."""
        if abs(t_us) >= 2**53 or not (0 <= x < 2**16 and 0 <= y < 2**16):
            x, y, t_us = 2**16 - 1, 0, -self.offset_us  # No sensor has this pixel.
        epoch, low = divmod(t_us + self.offset_us, 2**16)
        if epoch != self.epoch:
            self.epoch = epoch
            yield command(EPOCH, epoch)
        yield command(kind, x | y << 16 | low << 32)

    def stream(self, events: Iterable[Iterable[int]], *sensor: int) -> Iterator[Readout]:
        """Yields the readouts for events (t_us, x, y, p), and those that their end gives."""
        if not self.facts["takes_events"]:
            raise ValueError("This network takes no raw events. Compile it with --bin.")
        size = sensor or self.facts["sensor"]
        if not size or not all(0 < each < 2**16 for each in size):
            raise ValueError("Give the sensor's width and height, each from 1 to 65535.")
        rows = (map(int, each) for each in events)
        kinds = {1: ON, 0: OFF, -1: OFF}
        timed = (self.timed(kinds.get(p, ON), t, x if p in kinds else -1, y) for t, x, y, p in rows)
        yield from self.ask([command(SENSOR, size[0] | size[1] << 16)])
        yield from self.ask(each for commands in timed for each in commands)
        yield from self.ask([command(FLUSH)])

    def selftest(self) -> bool:
        steps, inputs = (FOLDER / "network_steps.txt").read_text().splitlines()[1:], {}
        for line in (FOLDER / "network_beats.txt").read_text().splitlines()[1:]:
            kind, index, value = map(int, line.split())
            inputs[index] = value
            if kind == 2:
                self.reset()
            elif kind == 1:
                found = self.step(inputs)
                if found != [*map(int, steps.pop(0).split())][: len(found)]:
                    return False
            inputs = {} if kind else inputs
        return True


def read_events(path: str) -> Iterator[list[int]]:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            line = re.sub(r'[ "]*[,;\t][ "]*', ",", line).strip(' ",\n')
            if re.fullmatch(r"(-?\d+,){3}-?\d+", line):
                yield [*map(int, line.split(","))]
            elif line and not re.fullmatch(r"t\w*,x,y,p\w*", line, re.IGNORECASE):
                raise ValueError(f"Line {number} of {path} is not four integers t_us,x,y,p.")


def main(port: str, path: str = "", *sensor: str) -> None:
    import serial

    line = serial.serial_for_url(port, BAUD, timeout=0.5)
    line.write(bytes(7))  # An earlier run may have left half a command, and some replies.
    while line.read(4096):
        pass
    line.timeout = 60
    device = Device(line)
    if not path and not device.selftest():
        sys.exit("The board's outputs are not the simulator's.")
    for t_us, raw in device.stream(read_events(path), *map(int, sensor)) if path else ():
        print(t_us, *(f"{v * device.facts['factors'][i]:.7g}" for i, v in enumerate(raw)), sep=",")
    print(f"{device.dropped} events were dropped." if path else "Passed.", file=sys.stderr)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:]) if len(sys.argv) in (2, 3, 5) else sys.exit(__doc__)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
