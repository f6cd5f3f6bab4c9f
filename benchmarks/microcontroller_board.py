"""Building an exported folder into firmware, and running it on QEMU's Cortex-M4."""

import re
import subprocess
from pathlib import Path

import numpy as np

from neurodeploy.ir import Array

FIRMWARE = Path(__file__).with_name("microcontroller_firmware")
GCC = ["arm-none-eabi-gcc", "-std=c99", "-O2", "-mcpu=cortex-m4", "-mthumb"]
SECTIONS = "-Wl,--section-start=.vectors=0,--section-start=.rodata=0x21000000"
BOARD = ["--specs=rdimon.specs", SECTIONS]
QEMU = "qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -semihosting"
ROW = np.dtype([("t", "<i8"), ("x", "<i4"), ("y", "<i4"), ("p", "<i4"), ("padding", "<i4")])


def call(folder: Path, *command: object) -> str:
    done = subprocess.run(
        list(map(str, command)), cwd=folder, capture_output=True, text=True, timeout=900
    )
    if done.returncode:
        raise RuntimeError(
            f"{command[0]} exited with {done.returncode}: {done.stdout}{done.stderr}"
        )
    return done.stdout


def run_firmware(folder: Path, main: str, *flags: str) -> None:
    network = [] if "-DDENSE" in flags else ["network.c"]  # the rival includes it
    files = [FIRMWARE / main, "selftest/mps2.c", *network]
    call(folder, *GCC, *BOARD, *flags, "-I.", *files, "-o", "firmware.elf")
    call(folder, *QEMU.split(), "-icount", "shift=7", "-kernel", "firmware.elf")


def run_frames(folder: Path, x: Array, *flags: str) -> tuple[Array, Array]:
    """For x (steps, ...), each step's integers and instructions."""
    x.astype("<i2").tofile(folder / "input.bin")
    run_firmware(folder, "frames.c", *flags)
    rows = np.fromfile(folder / "output.bin", "<i4").reshape(len(x), -1)
    return rows[:, 1:], rows[:, 0]


def run_recording(
    folder: Path, events: Array, sensor: tuple[int, int], *flags: str
) -> tuple[Array, Array, list[int]]:
    write_recording(folder, events, sensor)
    run_firmware(folder, "recording.c", *flags)
    return read_readouts(folder)


def write_recording(folder: Path, events: Array, sensor: tuple[int, int]) -> None:
    rows = np.zeros(1 + len(events), ROW)
    rows["x"][0], rows["y"][0] = sensor
    for key in "txyp":
        rows[key][1:] = events[key]
    rows.tofile(folder / "input.bin")


def read_readouts(folder: Path) -> tuple[Array, Array, list[int]]:
    """Their times and integers, and the counts of late events, dropped ones and restarts."""
    (size,) = re.findall(r"#define NETWORK_OUTPUTS (\d+)", (folder / "network.h").read_text())
    rows = np.fromfile(folder / "output.bin", [("t_us", "<i8"), ("raw", "<i4", (int(size),))])
    return rows["t_us"], rows["raw"], np.fromfile(folder / "counts.bin", "<u4").tolist()


def linked_sizes(folder: Path) -> tuple[int, int]:
    """The flash and RAM of the network and its state, linked alone and without any library."""
    kind = "stream" if "network_stream" in (folder / "network.h").read_text() else "state"
    (folder / "memory.c").write_text(f'#include "network.h"\nnetwork_{kind} memory;\n')
    call(
        folder, *GCC, "-nostdlib", "-Wl,-enetwork_step", "network.c", "memory.c", "-o", "alone.elf"
    )
    text, data, bss = map(int, call(folder, "arm-none-eabi-size", "alone.elf").split()[6:9])
    return text + data, data + bss
