"""CPU time and peak memory of `validate` and `finetune`, on some samples and on ten times as many.

python benchmarks/scaling.py [SAMPLES]
"""

import logging
import multiprocessing
import resource
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import snntorch as snn
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.events.arrays import EVENT

STEPS, SIDE, CLASSES = 50, 64, 4
SHAPE = (STEPS, 1, SIDE, SIDE)


class Spikes(torch.utils.data.Dataset):
    """2% ones, made when they are asked for."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        x = np.zeros(SHAPE, np.uint8)
        x.ravel()[np.random.default_rng(index).integers(x.size, size=x.size // 50)] = 1
        return x, index % CLASSES


def time_first(items: list) -> tuple[torch.Tensor, torch.Tensor]:
    x, y = torch.utils.data.default_collate(items)
    return x.transpose(0, 1), y


def write(folder: Path, count: int) -> None:
    """An .npz and class folders of recordings, with the same samples."""
    header = {"descr": "|u1", "fortran_order": False, "shape": (count, *SHAPE)}
    with zipfile.ZipFile(folder / f"{count}.npz", "w", zipfile.ZIP_DEFLATED, True, 1) as archive:
        with archive.open("y.npy", "w") as file:
            np.save(file, np.arange(count) % CLASSES)
        with archive.open("x.npy", "w", force_zip64=True) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for index in range(count):
                x, label = Spikes(count)[index]
                file.write(x.tobytes())
                events = np.ones(x.sum(), EVENT)
                step, _, events["y"], events["x"] = np.nonzero(x)
                events["t"] = 1000 * step
                (place := folder / str(count) / str(label)).mkdir(parents=True, exist_ok=True)
                np.save(place / f"{index}.npy", events)


def measure(folder: Path, job: str, form: str, count: int) -> tuple[float, float]:
    """Seconds, and the megabytes of this process at its largest."""
    program, started = nd.load(folder / "net.ndp"), time.process_time()
    data = {
        ".npz": folder / f"{count}.npz",
        "folder": folder / str(count),
        "DataLoader": torch.utils.data.DataLoader(Spikes(count), 32, collate_fn=time_first),
    }[form]
    nd.validate(program, data) if job == "validate" else nd.finetune(program, data, epochs=1)
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(count: int) -> None:
    logging.getLogger("neurodeploy").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Flatten(), nn.Linear(SIDE**2, CLASSES), snn.Leaky(0.9, init_hidden=True)
    )
    program = nd.compile(model, torch.zeros(1, *SHAPE[1:]), bin="1ms", sensor=(SIDE, SIDE))
    nd.validate(nd.finetune(program, Spikes(4), epochs=1), Spikes(4))  # loads all that is needed
    with tempfile.TemporaryDirectory() as name:
        program.save((folder := Path(name)) / "net.ndp")
        for each in count, 10 * count:
            write(folder, each)
        nd.energy(program, folder / str(count), limit=1)
        print(f"| | From | {count:,} samples | {10 * count:,} samples |\n|---|---|---|---|")
        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
            for job in "validate", "finetune":
                for form in ".npz", "folder", "DataLoader":
                    found = [
                        pool.apply(measure, (folder, job, form, n)) for n in (count, 10 * count)
                    ]
                    cells = " | ".join(f"{seconds:.1f} s, {mb:.0f} MB" for seconds, mb in found)
                    print(f"| `{job}` | {form} | {cells} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
