"""Times the simulator beside snnTorch, Sinabs, ONNX Runtime, OpenVINO and Lava on the same work.

python benchmarks/simulator.py [NAME ...] [--avx2] [--no-lava] [--details]
"""

import argparse
import logging
import os
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import rivals
import torch
from timing import hardware, print_header, print_row, side_by_side
from workloads import DATA, NEED_DATA, WORKLOADS, Workload

import neurodeploy as nd
from neurodeploy.ir import Array
from neurodeploy.sim.trace import encode
from neurodeploy.targets.lava.session import LavaSession

ON_LAVA = ("25344-500-250-2", "700-512-20", "nmnist-cnn")
OURS, FROM_FLOAT, TWO_THREADS = "neurodeploy", "from float32", "2 threads"
# Each library reads its own limit as it loads. ONNX Runtime has none, so it is left out.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+bmi,+bmi2,+popcnt,+lzcnt",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
}
COLUMNS = ("snnTorch", "embedding_bag", "Sinabs", "ONNX Runtime", "OpenVINO")
Key = tuple[str, str, int]  # the tool, its form and the batch size
Build = Callable[[Array], rivals.Run | None]


def contenders(work: Workload, program: nd.Program, avx2: bool) -> dict[tuple[str, str], Build]:
    """By tool and form. A tool's time is that of its fastest form."""

    def ours(x: Array, form: Callable[[torch.Tensor], object], threads: int = 1) -> rivals.Run:
        given = form(torch.from_numpy(x))
        return lambda: program.run(given, threads=threads).output

    found: dict[tuple[str, str], Build] = {
        (OURS, "bytes"): partial(ours, form=torch.Tensor.numpy),
        (FROM_FLOAT, ""): partial(ours, form=torch.Tensor.float),
        (TWO_THREADS, "bytes"): partial(ours, form=torch.Tensor.numpy, threads=2),
        ("snnTorch", "by layer"): partial(rivals.with_snntorch, work.model),
        ("snnTorch", "by step"): partial(rivals.with_snntorch_by_step, work.model),
        ("embedding_bag", ""): partial(rivals.with_embedding_bag, work.model),
        ("Sinabs", ""): partial(rivals.with_sinabs, work.model),
    }
    if np.count_nonzero(work.x) < work.x.size / 100:
        found[OURS, "sparse"] = partial(ours, form=torch.Tensor.to_sparse)
        found[TWO_THREADS, "sparse"] = partial(ours, form=torch.Tensor.to_sparse, threads=2)
    for form, int8 in ("float", False), ("int8", True):
        found["OpenVINO", form] = partial(rivals.with_openvino, program.original, int8=int8)
        if not avx2:
            found["ONNX Runtime", form] = partial(
                rivals.with_onnxruntime, program.original, int8=int8
            )
    if len(os.sched_getaffinity(0)) < 2:
        return {key: build for key, build in found.items() if key[0] != TWO_THREADS}
    return found


def distance(output: Array, expected: Array, last: bool) -> float:
    """Of spike counts, or of the accumulator's answer: relative, and 0 for the same work."""
    ours, theirs = (each.reshape(len(each), -1, expected[0, 0].size) for each in (output, expected))
    ours, theirs = (each[:, -1] if last else each.sum(axis=1) for each in (ours, theirs))
    return float(np.abs(ours - theirs).sum() / np.abs(theirs).sum())


def promising(runs: dict[Key, rivals.Run]) -> dict[Key, rivals.Run]:
    """Those that a first trial finds near the best of their tool."""
    trial = {key: t.seconds / key[2] for key, t in side_by_side(runs, 1, 0.02).items()}
    best = {tool: min(s for key, s in trial.items() if key[0] == tool) for tool, _, _ in trial}
    return {key: run for key, run in runs.items() if trial[key] < 1.4 * best[key[0]]}


def lava_seconds(program: nd.Program, x: Array) -> float:
    """For one sample, once Lava has started and its pipeline is full."""
    (output,), frames = program.integers.outputs, encode(program.integers.input, program.samples(x))
    session = LavaSession(program.integers, [output.source], x.shape[1])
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


def measure(name: str, options: argparse.Namespace) -> list[str]:
    """Prints its row, and returns the runs that are too far from the float model."""
    torch.manual_seed(0)
    work = WORKLOADS[name]()
    program = nd.compile(work.model, torch.zeros(2, 4, *work.x.shape[2:]), calibrate=work.x[:4])
    expected, runs, unequal = program.run(work.x, "float").output, {}, []
    if not np.array_equal(program.run(work.x[:1]).raw, program.run(work.x[:1], "reference").raw):
        raise SystemExit("The kernels and the reference differ.")
    for batch in work.batches:
        for (tool, form), build in contenders(work, program, options.avx2).items():
            if run := build(work.x[:batch]):
                off = distance(run(), expected[:batch], program.integers.answers_last)
                # Chaos moves some spikes, and rounding more of them. Another network moves most.
                if not off < (0.15 if tool in COLUMNS and form != "int8" else 0.4):
                    unequal.append(f"{name}, {tool} {form}, batch {batch}: {off:.0%}")
                runs[tool, form, batch] = run
    best: dict[str, float] = {}
    for (tool, form, batch), timing in side_by_side(promising(runs), turn_s=0.06).items():
        best[tool] = min(best.get(tool, np.inf), seconds := timing.seconds / batch)
        if options.details:
            print(f"{tool} {form}, batch {batch}: {seconds * 1e3:.3g} ms +/-{timing.spread:.0%}")
    if name in ON_LAVA and not options.no_lava:
        best["Lava"] = lava_seconds(program, work.x[:2])
    ours, fastest = best[OURS], min(best[tool] for tool in COLUMNS if tool in best)
    ratios = [f"{best[tool] / ours:,.1f}" if tool in best else "" for tool in (*COLUMNS, "Lava")]
    summary = fastest / ours, fastest / best[FROM_FLOAT], ours / best.get(TWO_THREADS, np.nan)
    print_row(name, f"{ours * 1e3:.2g}", *ratios, *(f"{each:.1f}" for each in summary))
    return unequal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = " ".join(WORKLOADS).replace("%", "%%")
    parser.add_argument("names", nargs="*", metavar="NAME", help=names)
    parser.add_argument("--avx2", action="store_true", help="hold every tool to AVX2")
    parser.add_argument("--no-lava", action="store_true")
    parser.add_argument("--details", action="store_true", help="print every form and batch size")
    options = parser.parse_args()
    if options.avx2 and not AVX2.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | AVX2)
    torch.set_num_threads(1)
    logging.getLogger("neurodeploy").setLevel(logging.ERROR)
    print(
        f"{hardware()}{', held to AVX2' * options.avx2}. Each tool's time over ours, on one thread."
    )
    summary = "The fastest", "The same, from float32", "Our gain from 2 threads"
    print_header("Network", "ms a sample", *COLUMNS, "Lava", *summary)
    unequal = []
    for name in options.names or WORKLOADS:
        if name in NEED_DATA and not DATA.is_dir():
            print_row(name, f"not run: it needs {DATA}")
        else:
            unequal += measure(name, options)
    if unequal:
        raise SystemExit("\n".join(["Too far from the float model to be the same work:", *unequal]))


if __name__ == "__main__":
    main()
