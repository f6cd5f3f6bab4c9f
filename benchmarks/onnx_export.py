"""The ONNX export's size, and its time on ONNX Runtime beside the simulator's, on one thread.

python benchmarks/onnx_export.py [NAME ...]
"""

import logging
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from timing import hardware, print_header, print_row, side_by_side
from workloads import DATA, NEED_DATA, WORKLOADS

import neurodeploy as nd


def measure(name: str, path: Path) -> None:
    """Both get the same float32 array, which is what the file takes, at their best batch size."""
    torch.manual_seed(0)
    work = WORKLOADS[name]()
    program = nd.compile(work.model, torch.zeros(2, 4, *work.x.shape[2:]), calibrate=work.x[:4])
    program.export("onnx", path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, runs = onnxruntime.InferenceSession(path, options), {}
    for batch in work.batches:
        x = work.x[:batch].astype(np.float32)
        runs["sim", batch] = partial(program.run, x, threads=1)
        runs["onnx", batch] = partial(session.run, ["raw"], {"x": x})
        np.testing.assert_array_equal(runs["onnx", batch]()[0], runs["sim", batch]().raw)
    timings = side_by_side(runs)
    ours, theirs = (
        min(timings[tool, batch].seconds / batch for batch in work.batches)
        for tool in ("sim", "onnx")
    )
    weights = sum(each.synapses.weight.size for _, each in program.integers.projections())
    size = path.stat().st_size
    times = f"{ours * 1e3:.2g}", f"{theirs * 1e3:.2g}", f"{theirs / ours:.1f}"
    print_row(name, f"{weights:,}", f"{size:,}", f"{size / weights:.2f}", *times)


if __name__ == "__main__":
    torch.set_num_threads(1)
    logging.getLogger("neurodeploy").setLevel(logging.ERROR)
    print(f"{hardware()}, ONNX Runtime {onnxruntime.__version__}. Times are in ms a sample.")
    print_header("Network", "Weights", "Bytes", "For each", "Simulator", "ONNX", "Ratio")
    for chosen in sys.argv[1:] or WORKLOADS:
        if chosen in NEED_DATA and not DATA.is_dir():
            print_row(chosen, f"not run: it needs {DATA}")
            continue
        with tempfile.TemporaryDirectory() as place:
            measure(chosen, Path(place, "network.onnx"))
