"""Runs the network on a Xylo board, through Rockpool. Written by neurodeploy.

    python board.py                   compares the board with the simulator's integers
    python board.py IN.npy OUT.npz    runs counts (samples, steps, inputs), and saves each output

It needs Rockpool, and SynSense's samna.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parent
FACTS = json.loads((FOLDER / "network.json").read_text())
MODES = {"Spikes_out": "Spike", "Vmem_out": "Vmem", "Isyn_out": "Isyn"}
RECORDS = {each["record"] for each in FACTS["outputs"]}
# A board returns one of these by itself. For any more it must record everything, which is slow.
RETURNED = next((each for each in MODES if each in RECORDS), "Spikes_out")


def specification() -> dict[str, Any]:
    with np.load(FOLDER / "specification.npz") as file:
        spec = {key: value if value.ndim else int(value) for key, value in file.items()}
    return spec | {"aliases": None}  # There are none, and so their clock can stay off.


def load() -> Any:
    """Returns the first board with the right chip, configured with the network."""
    from rockpool.devices.xylo import find_xylo_hdks

    for board, module, part in zip(*find_xylo_hdks(), strict=True):
        if part == FACTS["part"]:
            config, is_valid, message = module.config_from_specification(**specification())
            if not is_valid:
                raise ValueError(f"SynSense's check refuses the network: {message}")
            return module.XyloSamna(board, config, dt=FACTS["dt"], output_mode=MODES[RETURNED])
    raise OSError(f"No board with the chip {FACTS['part']} was found. Check its USB cable.")


def run(chip: Any, counts: np.ndarray) -> list[np.ndarray]:
    """Returns each output's integers (steps, size) for one sample (steps, inputs), from rest."""
    inputs = len(specification()["weights_in"])
    if counts[0].size != inputs or not np.isin(counts, range(16)).all():
        raise ValueError(f"A step must have {inputs} whole counts, each from 0 to 15.")
    steps, latency = len(counts), max(each["latency"] for each in FACTS["outputs"])
    padded = np.pad(counts.reshape(steps, inputs).astype(int), [(0, latency), (0, 0)])
    chip.config = chip.config  # Rockpool's reset clears only an Audio 2.
    chip.reset_state()
    returned, _, records = chip.evolve(padded, record={RETURNED} != RECORDS)
    records = {**records, RETURNED: returned}
    return [
        np.asarray(records[each["record"]])[each["latency"] :][:steps, each["start"] : each["stop"]]
        for each in FACTS["outputs"]
    ]


def selftest(chip: Any) -> bool:
    """Runs two samples, so that it also fails if the board does not go back to rest."""
    found = zip(*(run(chip, np.array(x)) for x in FACTS["selftest"]["x"]), strict=True)
    return all(map(np.array_equal, found, FACTS["selftest"]["outputs"]))


def main(*paths: str) -> None:
    if not selftest(chip := load()):
        sys.exit("The board's outputs are not the simulator's.")
    print("The board's outputs are the simulator's.")
    if paths:
        found = zip(*(run(chip, sample) for sample in np.load(paths[0])), strict=True)
        pairs = zip(found, FACTS["outputs"], strict=True)
        np.savez(paths[1], *(np.array(raw) * each["factor"] for raw, each in pairs))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:]) if len(sys.argv) in (1, 3) else sys.exit(__doc__)
    except (OSError, ValueError, ImportError) as error:
        sys.exit(str(error))
