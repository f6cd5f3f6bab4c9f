"""Timing side by side, and peak memory. Linux only."""

import ctypes
import gc
import platform
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

Key = TypeVar("Key")


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median of the rounds
    spread: float  # their interquartile range, as a share of it


def side_by_side(
    calls: Mapping[Key, Callable[[], Any]], rounds: int = 7, turn_s: float = 0.1
) -> dict[Key, Timing]:
    """The calls take turns, so that a change in the machine's load reaches them all."""
    found: dict[Key, list[float]] = {key: [] for key in calls}
    for _ in range(rounds):
        for key, call in calls.items():
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < turn_s:
                call()
                count += 1
            found[key].append(elapsed / count)
    quartiles = {key: np.quantile(each, [0.25, 0.5, 0.75]) for key, each in found.items()}
    return {key: Timing(mid, (high - low) / mid) for key, (low, mid, high) in quartiles.items()}


@contextmanager
def memory_growth() -> Iterator[list[float]]:
    """Afterwards, the list holds how far the process's memory peaked above its start, in MB."""

    def status_mb(key: str) -> float:
        return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, found = status_mb("VmRSS"), list[float]()
    yield found
    found.append(status_mb("VmHWM") - before)


def hardware() -> str:
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features()
    vectors = next((name for name in ("avx512f", "avx2", "neon") if features.get(name)), "")
    return f"{platform.machine()} {llvm.get_host_cpu_name()} {vectors}"


def print_row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))
