"""Times the simulator beside snnTorch, Sinabs, ONNX Runtime and Lava on the same work.

python benchmarks/simulator.py [NAME ...] [--no-lava]
"""

import argparse
import logging
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import rivals
import torch
from timing import hardware, memory_growth, print_header, print_row, side_by_side
from workloads import DATA, WORKLOADS, Workload

import neurodeploy as nd
from neurodeploy.ir import Array
from neurodeploy.sim.trace import encode
from neurodeploy.targets.lava.session import LavaSession

ON_LAVA = ("25344-500-250-2", "700-512-20", "nmnist-cnn")
OURS, TWO_THREADS = "neurodeploy", "neurodeploy, 2 threads"


def contenders(work: Workload, program: nd.Program) -> dict[str, Callable[..., rivals.Run | None]]:
    def ours(x: Array, threads: int) -> rivals.Run:
        return lambda: program.run(x, threads=threads).output

    onnx = partial(rivals.with_onnxruntime, program.network, threads=1)
    return {
        OURS: partial(ours, threads=1),
        TWO_THREADS: partial(ours, threads=2),
        "snnTorch": partial(rivals.with_snntorch, work.model),
        "snnTorch by step": partial(rivals.with_snntorch_by_step, work.model),
        "Sinabs": partial(rivals.with_sinabs, work.model),
        "ONNX Runtime float": partial(onnx, int8=False),
        "ONNX Runtime int8": partial(onnx, int8=True),
    }


def distance(output: Array, expected: Array, last: bool) -> float:
    """Of spike counts, or of the accumulator's answer: relative, and 0 for the same work."""
    ours, theirs = (each.reshape(len(each), -1, expected[0, 0].size) for each in (output, expected))
    ours, theirs = (each[:, -1] if last else each.sum(axis=1) for each in (ours, theirs))
    return float(np.abs(ours - theirs).sum() / np.abs(theirs).sum())


def lava_seconds(program: nd.Program, x: Array) -> float:
    """For one sample, once Lava has started and its pipeline is full."""
    (output,), frames = program.graph.outputs, encode(program.graph.input, program.samples(x))
    session = LavaSession(program.graph, [output.source], x.shape[1])
    try:
        found = session.feed(frames[0])[0]
        start = time.perf_counter()
        found = np.concatenate([found, session.feed(frames[1])[0]])
        seconds = time.perf_counter() - start
    finally:
        session.close()
    if not np.array_equal(found, program.run(x).raw.reshape(-1, found.shape[1])[: len(found)]):
        raise SystemExit("Lava and the simulator differ.")
    return seconds


def measure(name: str, with_lava: bool) -> list[str]:
    """Prints its rows, and returns the runs that are too far from the float model."""
    torch.manual_seed(0)
    work = WORKLOADS[name]()
    program = nd.compile(work.model, torch.zeros(2, 4, *work.x.shape[2:]), calibrate=work.x[:4])
    expected, runs, facts = program.run(work.x, "float").output, {}, {}
    unequal = []
    if not np.array_equal(program.run(work.x[:1]).raw, program.run(work.x[:1], "reference").raw):
        raise SystemExit("The kernels and the reference differ.")
    for batch in work.batches:
        for contender, build in contenders(work, program).items():
            with memory_growth() as peak_mb:
                run = build(work.x[:batch])
                output = run() if run else None
            if run and output is not None:
                off = distance(output, expected[:batch], program.graph.answers_last)
                # Chaos moves some spikes, and rounding more of them. Another network moves most.
                if not off < (0.4 if "int8" in contender or OURS in contender else 0.15):
                    unequal.append(f"{name}, {contender}, batch {batch}: {off:.0%}")
                runs[contender, batch], facts[contender, batch] = run, (peak_mb[0], off)
    timings = side_by_side(runs)
    each_s = {key: timing.seconds / key[1] for key, timing in timings.items()}
    ours_s = min(each_s[OURS, batch] for batch in work.batches)
    operations = nd.energy(program, work.x).synaptic_ops

    def report(contender: str, batch: int, seconds: float, ours_s: float, *rest: str) -> None:
        speed = (
            f"{seconds * 1e3:.3g}",
            f"{seconds / ours_s:.3g}",
            f"{operations / seconds / 1e9:.3g}",
        )
        print_row(name, contender, batch, *speed, *rest)

    for contender in dict.fromkeys(contender for contender, _ in runs):
        best = min(work.batches, key=lambda batch: each_s[contender, batch])
        for batch in sorted({best} | ({1} & set(work.batches))):
            peak, off = facts[contender, batch]
            rest = f"{timings[contender, batch].spread:.0%}", f"{peak:.0f}", f"{off:.1%}"
            against = each_s[OURS, batch] if batch != best or OURS in contender else ours_s
            report(contender, batch, each_s[contender, batch], against, *rest)
    if with_lava and name in ON_LAVA:
        report("Lava, all cores", 1, lava_seconds(program, work.x[:2]), ours_s, "-", "-", "same")
    return unequal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=" ".join(WORKLOADS).replace("%", "%%")
    )
    parser.add_argument("--no-lava", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("neurodeploy").setLevel(logging.ERROR)
    print(f"{hardware()}. One thread. 'ratio' is the time over neurodeploy's.")
    header = "network, contender, batch, ms a sample, ratio, G ops/s, spread, peak MB, off float"
    print_header(*header.split(", "))
    unequal = []
    for name in arguments.names or WORKLOADS:
        if name == "nmnist-cnn" and not DATA.is_dir():
            print_row(name, f"not run: it needs {DATA}")
        else:
            unequal += measure(name, not arguments.no_lava)
    if unequal:
        raise SystemExit("\n".join(["Too far from the float model to be the same work:", *unequal]))


if __name__ == "__main__":
    main()
