"""Runs the notebook's cells: on N-MNIST where it is at hand, and else on generated files."""

import json
from pathlib import Path

import numpy as np
import pytest
from c_tools import need_compiler

ROOT = Path(__file__).parents[1]
NMNIST = ROOT.parent / "shared/data/labelled/nmnist/Train"


def generate(folder):
    """In N-MNIST's format. A digit is a band of three rows, among noise."""
    rng = np.random.default_rng(0)
    for index in range(800):
        digit, t = index % 10, np.sort(rng.integers(120_000, size=300))
        x, y, on = rng.integers((34, 34, 2), size=(300, 3)).T
        y[::2] = 3 * digit + y[::2] % 3
        records = np.stack([x, y, on << 7 | t >> 16, t >> 8 & 255, t & 255], axis=1)
        (folder / str(digit)).mkdir(parents=True, exist_ok=True)
        records.astype(np.uint8).tofile(folder / str(digit) / f"{index}.bin")


@pytest.mark.slow
def test_the_notebook_goes_from_events_to_a_pass_and_both_exports(tmp_path, monkeypatch):
    need_compiler()
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "data/NMNIST/Train").parent.mkdir(parents=True)
    folder.symlink_to(NMNIST) if NMNIST.is_dir() else generate(folder)
    notebook = json.loads((ROOT / "examples/events_to_deployment.ipynb").read_bytes())
    names = {"__name__": "__main__"}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["result"].passed and names["result"].fixed_score > 70, names["result"]
    assert Path("digits_c/network.c").exists() and Path("digits_lava/network.py").exists()
    assert names["fixed"].plot()._repr_png_().startswith(b"\x89PNG")
