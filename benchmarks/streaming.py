"""Times binning beside tonic, and a stream on real recordings. One thread.

python benchmarks/streaming.py
"""

import logging
import time
from collections.abc import Iterator

import numpy as np
import tonic
import torch
from timing import hardware, memory_growth, print_header, print_row, side_by_side
from workloads import DATA, WORKLOADS

import neurodeploy as nd
from neurodeploy.events.binning import Binning
from neurodeploy.ir import Array
from neurodeploy.models.generators import bouncing_ball
from neurodeploy.streaming.pacing import Runner

BINNED = {  # the sensor, and the bin in microseconds
    "nmnist.bin": ((34, 34), 1000),
    "dvs128.aedat": ((128, 128), 10_000),
    "dvxplorer.aedat4": ((320, 240), 10_000),
    "gen3_evt2.raw": ((640, 480), 10_000),
}


def binning(name: str, sensor: tuple[int, int], bin_us: int) -> None:
    events = nd.read_events(DATA / "events" / name)
    events["t"] -= events["t"][0]
    ours = Binning((2, *sensor[::-1]), bin_us, sensor)
    theirs = tonic.transforms.ToFrame((*sensor, 2), time_window=bin_us, include_incomplete=True)
    if not np.array_equal(ours.frames(events)[0][:-1], theirs(events)[: ours.steps_of(events) - 1]):
        raise SystemExit(f"tonic bins {name} otherwise.")
    found = side_by_side({"ours": lambda: ours.frames(events), "tonic": lambda: theirs(events)})
    seconds = found["ours"].seconds
    print_row(name, f"{len(events) / seconds / 1e6:.0f}", f"{found['tonic'].seconds / seconds:.1f}")


def bin_by_bin(program: nd.Program, events: Array) -> Array:
    """Each step's seconds, from its events to its readout, as a live source would bring them."""
    stream, bins = program.stream(), np.maximum.accumulate(events["t"]) // 1000
    stream.warm_up()
    steps, seconds = np.arange(bins[0], bins[-1] + 1), []
    for step, chunk in zip(steps, np.split(events, bins.searchsorted(steps[1:])), strict=True):
        start = time.perf_counter()
        (_,) = stream.read(chunk, until_us=int(step + 1) * 1000)
        seconds.append(time.perf_counter() - start)
    return np.array(seconds)


def streaming(program: nd.Program, name: str) -> None:
    path, runner = DATA / "events" / "ball_dvxplorer" / name, Runner(program.stream())
    start = time.perf_counter()
    steps = sum(len(readouts.t_us) for readouts in runner.run(nd.iter_events(path)))
    speed = steps / 1000 / (time.perf_counter() - start)
    latencies = 1e3 * np.quantile(bin_by_bin(program, nd.read_events(path)), [0.5, 0.99])
    print_row(name, f"{speed:.0f}", *(f"{each:.3f}" for each in latencies))


def memory(program: nd.Program, seconds: int) -> None:
    second, _ = bouncing_ball(0, 1000)

    def chunks() -> Iterator[Array]:
        for _ in range(seconds):
            second["t"] += 10**6
            yield second

    with memory_growth() as peak_mb:
        for _ in Runner(program.stream()).run(chunks()):
            pass
    print_row(seconds, f"{peak_mb[0]:.1f}")


def main() -> None:
    logging.getLogger("neurodeploy").setLevel(logging.ERROR)
    torch.manual_seed(0)
    options = {"bin": "1ms", "sensor": "640x480", "frame": "176x144"}
    program = nd.compile(WORKLOADS["25344-500-250-2"]().model, torch.zeros(2, 4, 25344), **options)
    print(hardware())
    if DATA.is_dir():
        print_header("binning", "M events a second", "times tonic's ToFrame")
        for name, (sensor, bin_us) in BINNED.items():
            binning(name, sensor, bin_us)
        print_header("25344-500-250-2 on", "times real time", "p50 ms", "p99 ms")
        for path in sorted((DATA / "events" / "ball_dvxplorer").glob("*.h5")):
            if len(nd.read_events(path)):
                streaming(program, path.name)
    else:
        print(f"Binning and latency were not run: they need {DATA}.")
    print_header("seconds of stream", "growth in peak MB")
    for seconds in 10, 10, 600:  # the first also lays out the weights
        memory(program, seconds)


if __name__ == "__main__":
    main()
