"""Runs the network in this folder on its test vector, and compares every integer of every layer.

    pip install lava-nc==0.10.0 numpy==1.26.4    # in Python 3.10
    python run.py

With Intel's extension installed it runs on a Loihi 2, and otherwise on the CPU. The chip's branch
follows Intel's examples, and has run only against stand-ins for their adapters. It reads the
outputs first, and then the smaller layers, two in each further run.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chip
import host
import numpy as np
import walk
from lava.magma.core import run_configs
from lava.magma.core.run_conditions import RunSteps
from lava.proc.io.source import RingBuffer
from lava.utils.system import Loihi2
from network import MAX_DELAY, Network, run_config

LAGS = range(MAX_DELAY + 1)  # the messages by which an output adapter may be late


@dataclass
class Reading:
    """A signal that is read at the steps `offset`, `offset + interval` and so on, from 0."""

    signal: dict[str, Any]
    expected: np.ndarray  # (samples, steps, size)
    interval: int = 1
    offset: int = 0
    found: Any = None

    def differences(self, period: int, lag: int) -> np.ndarray:
        """Returns the places (sample, step, neuron) that differ, of the steps that were read."""
        samples, steps = np.indices(self.expected.shape[:2])
        since = self.signal["latency"] + samples * period + steps - self.offset
        message, between = np.divmod(since, self.interval)
        self.compared = int((between == 0).sum()) * self.signal["size"]
        values = self.found[np.maximum(message + lag, 0)]
        return np.argwhere((values != self.expected) & (between == 0)[..., None])


def plan_runs(network: Network, on_chip: bool, layers: bool) -> list[list[int]]:
    """Returns the signals that each run reads: the outputs, and then the layers, earliest first.

    A chip has room for a few readers, and none for more spikes than an embedded core can count.
    """
    signals, outputs = network.signals, network.facts["outputs"]
    rest = list(range(outputs, len(signals))) if layers else []
    rest.sort(key=lambda index: signals[index]["latency"])
    if not on_chip:
        return [[*range(outputs), *rest]]
    rest = [i for i in rest if signals[i]["variable"] or signals[i]["size"] <= chip.COUNTERS]
    return [
        indices[start : start + chip.READERS]
        for indices in (list(range(outputs)), rest)
        for start in range(0, len(indices), chip.READERS)
    ]


def plan_readings(network: Network, vector: Any, every: int, indices: list[int]) -> list[Reading]:
    """Plans to read a sample's answer after its last step, and a membrane `every` so many steps."""
    readings, outputs = [], network.facts["outputs"]
    for index in indices:
        signal = network.signals[index]
        reading = Reading(signal, vector[f"raw{index}"])
        if signal["variable"] and index < outputs and len(signal["at"].shape) == 1:
            once = network.steps and network.facts["read_once"][index]
            reading.interval = network.period if once else every
            last = network.steps if once else every
            reading.offset = (signal["latency"] + last - 1) % reading.interval
        readings.append(reading)
    return readings


def wire_for_cpu(network: Network, source: Any, readings: Any, files: Any, models: Any) -> None:
    source.s_out.connect(network.inp)
    for reading, file in zip(readings, files, strict=True):
        if reading.signal["variable"]:
            host.record(host.tap(reading.signal["at"], models, 0), models, file)
            reading.interval, reading.offset = 1, -1
        else:
            host.record(reading.signal["at"], models, file)


def wire_for_chip(
    network: Network, source: Any, readings: Any, files: Any, models: Any, eio: Any
) -> None:
    if len(network.inp.shape) > 1:
        adapter = eio.spike.PyToN3ConvAdapter(shape=network.inp.shape, num_message_bits=16)
    else:
        adapter = eio.spike.PyToNxAdapter(shape=network.inp.shape, num_message_bits=24)
    source.s_out.connect(adapter.inp)
    adapter.out.connect(network.inp)
    for reading, file in zip(readings, files, strict=True):
        at, interval, offset = reading.signal["at"], reading.interval, reading.offset
        if not reading.signal["variable"]:
            graded = type(network.parts[reading.signal["part"]]).__name__ == "GradedVec"
            adapter = eio.spike.NxToPyAdapter(shape=at.shape, num_message_bits=24 * graded)
            at.connect(adapter.inp)
            host.record(adapter.out, models, file)
            continue
        if len(at.shape) > 1:
            adapter = eio.state.ReadConv(shape=at.shape)
        else:
            adapter = eio.state.Read(shape=at.shape, interval=interval, offset=offset)
        adapter.connect_var(at)
        # Steps count from 1, and it sends a step after it reads. Asking too early would block.
        host.record(adapter.out, models, file, first=offset + 2 + MAX_DELAY, interval=interval)


def read(network: Network, x: Any, readings: list[Reading], config: type, eio: Any) -> None:
    """Runs the network once, and gives each reading what it `found`."""
    frames = network.frames(x)
    more = max(each.signal["latency"] for each in readings) + 1
    if eio:
        more += (MAX_DELAY + 1) * (max(each.interval for each in readings) + 1)
    source = RingBuffer(data=np.pad(frames, [(0, 0)] * (frames.ndim - 1) + [(0, more)]))
    models: dict[Any, type] = {}
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile()) for _ in readings]
        wiring = network, source, readings, [file.fileno() for file in files], models
        wire_for_chip(*wiring, eio) if eio else wire_for_cpu(*wiring)
        chosen = run_config(network, config, models)
        on_chip = issubclass(config, run_configs.AbstractLoihiHWRunCfg)
        verdict = walk.walk_to_chip(network, chosen) if on_chip else None
        # Our count of cores is an estimate, so Lava's mapper has the last word on it.
        if verdict and any(each.remedy != chip.ON_ONE_CHIP for each in verdict.obstacles):
            sys.exit("\n".join(verdict.lines()))
        try:
            source.run(
                RunSteps(frames.shape[-1] + more),
                chosen,
                compile_config=None if eio else {"pypy_channel_size": 4},  # or it takes gigabytes
            )
        finally:
            source.stop()
        for each, file in zip(readings, files, strict=True):
            file.seek(0)
            values = np.frombuffer(file.read(), np.int32).reshape(-1, each.signal["size"])
            signed = (values << 8) >> 8 if eio else values  # the adapters give 24 bits, unsigned
            each.found = signed >> each.signal["shift"]


def attempt(
    vector: Any, config: type, eio: Any, delay: int, every: int, runs: list[list[int]]
) -> tuple[Any, ...]:
    """Returns what `compare` finds in the runs, up to the first in which a layer differs."""
    steps, outputs = vector["x"].shape[1] if vector["samples"] else 0, int(vector["outputs"])
    readings: list[Reading] = []
    for indices in runs:
        network = Network(steps=steps, delay=delay, flat=eio is None)
        readings += (planned := plan_readings(network, vector, every, indices))
        read(network, vector["x"], planned, config, eio)
        lags, results = compare(readings, network.period, LAGS if eio else [0])
        if first_difference(results[outputs:]):
            break
    return lags, results


def compare(readings: list[Reading], period: int, tried: Any) -> tuple[dict[bool, int], list[Any]]:
    """Returns each kind of output adapter's latency, and each reading with its differences."""
    lags = {}
    for kind in {bool(each.signal["variable"]) for each in readings}:
        alike = [each for each in readings if bool(each.signal["variable"]) == kind]
        wrong = [sum(len(each.differences(period, lag)) for each in alike) for lag in tried]
        lags[kind] = wrong.index(min(wrong))
    return lags, [
        (each, each.differences(period, lags[bool(each.signal["variable"])])) for each in readings
    ]


def first_difference(results: list[Any]) -> tuple[int, Any, Any] | None:
    """Returns the earliest layer that differs; every later one may only follow it."""
    wrong = [(each.signal["latency"], each, places) for each, places in results if len(places)]
    return min(wrong, key=lambda each: each[0], default=None)


def check(config: type, eio: Any = None, every: int = 1, layers: bool = True) -> int:
    """Runs the test vector and returns the exit status. For a chip, `eio` is Lava's embedded_io."""
    vector = dict(np.load(Path(__file__).with_name("test_vector.npz")))
    network, attempts = Network(), []
    runs = plan_runs(network, bool(eio), layers)
    # The layers restart in step with the input only at its true latency.
    for delay in range(network.max_delay + 1 if eio else 1):
        lags, results = attempt(vector, config, eio, delay, every, runs)
        first = first_difference(results)
        wrong = sum(len(places) for _, places in results)
        attempts.append(
            ((delay - first[0], wrong) if first else (-np.inf, 0), delay, lags, results)
        )
        if not first:
            break
    _, delay, lags, results = min(attempts, key=lambda each: each[0])
    if eio:
        late = "".join(
            f", {'variables' if kind else 'spikes'} {lags[kind]}" for kind in sorted(lags)
        )
        print(f"The adapters' latency: input {delay}{late}. Build Network(delay={delay}).")
    outputs = int(vector["outputs"])
    for index, (each, places) in enumerate(results[:outputs]):
        count = f"{len(places)} of {each.compared}"
        print(f"Output {index}: {count} integers differ from the test vector.")
    if first := first_difference(results):
        sample, step, neuron = first[2][0]
        print(
            f"The first layer that differs is {first[1].signal['name']!r}, in sample {sample}, "
            f"step {step}, neuron {neuron}."
        )
    elif results[outputs:]:
        print(f"The other {len(results) - outputs} layers are identical too.")
    if layers and (unread := len(network.signals) - sum(map(len, runs))):
        print(f"Layers of over {chip.COUNTERS} neurons were not read: {unread} of them.")
    return int(bool(first))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    choices = ["Loihi1SimCfg", "Loihi2SimCfg", "Loihi2HwCfg"]
    parser.add_argument("--config", choices=choices, help="by default the chip, if there is one")
    parser.add_argument("--every", type=int, default=1, help="steps between reads of a membrane")
    parser.add_argument("--outputs-only", action="store_true", help="read no other layer")
    arguments = parser.parse_args()
    if arguments.every < 1:
        parser.error("--every must be at least 1")
    if sys.platform == "win32":  # the recorders inherit their files
        parser.error("this check needs Linux or macOS. On Windows, use WSL")

    name, eio = arguments.config, None
    if name in (None, "Loihi2HwCfg"):
        if Loihi2.is_loihi2_available:
            from lava.proc import embedded_io

            name, eio = "Loihi2HwCfg", embedded_io
        elif name:
            print("Intel's Loihi extension for Lava is not installed, so no chip can be reached.")
            return 2
        else:
            name = "Loihi2SimCfg"
            print("Intel's Loihi extension for Lava is not installed, so this runs on the CPU.")
    if not eio:
        network = Network()
        verdict = walk.walk(
            network.parts, network.models, network.input_range, network.facts["stock"]
        )
        print("\n".join(verdict.lines()), flush=True)
    return check(getattr(run_configs, name), eio, arguments.every, not arguments.outputs_only)


if __name__ == "__main__":
    sys.exit(main())
