"""Instructions, flash and RAM of the C export on an emulated Cortex-M4. No board is run.

    python benchmarks/microcontroller.py [dense] [convolution] [recordings]

QEMU counts instructions exactly, so the figures do not depend on the machine or its load.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import snntorch as snn
import torch
import workloads
from microcontroller_board import linked_sizes, run_frames, run_recording
from timing import print_header, print_row
from torch import nn

import neurodeploy as nd
from neurodeploy.ir import Array, Conv, Dense
from neurodeploy.targets.c import footprint
from neurodeploy.targets.c.source import CSource
from neurodeploy.targets.c.text import Constant, defines

DATA = Path(__file__).parents[2] / "shared" / "data"
SMLAD_LOOP = 21 / 16  # instructions for a weight in dense.c


def leaky() -> nn.Module:
    return snn.Leaky(0.9, init_hidden=True)


def random_frames(steps: int, shape: tuple[int, ...], density: float, most: int = 1) -> Array:
    rng = np.random.default_rng(0)
    return rng.integers(1, most + 1, (steps, *shape)) * (rng.random((steps, *shape)) < density)


def dense_program(weight_bits: int = 8) -> nd.Program:
    """700-128-20: snnTorch's default Leaky, and a linear output."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(700, 128), leaky(), nn.Linear(128, 20))
    with torch.no_grad():  # so that sparse input makes it fire too, and dense input not always
        model[0].weight -= model[0].weight.mean(dim=1, keepdim=True)
        model[0].bias += 0.12
    return nd.compile(model, torch.zeros(1, 700), weight_bits=weight_bits)


def rival_header(program: nd.Program) -> str:
    """What dense.c needs. A word holds four inputs of a neuron, in the order that SXTB16 wants."""
    plan = CSource(program.integers).plan
    first, second = plan.layers
    mask = plan.signals[first.node.name].mask()
    parts: list[object] = [defines(HIDDEN=first.node.size, FIRST_MASK=f"({mask})")]
    for name, layer in {"first": first, "second": second}.items():
        (projection,) = layer.node.inputs
        weight = projection.synapses.weight.astype(np.int8)
        quads = weight.reshape(len(weight) // 4, 4, -1, 4)[..., [0, 2, 1, 3]].transpose(0, 2, 1, 3)
        parts.append(Constant("uint32_t", f"{name}_weights", quads.ravel().view(np.uint32)))
        parts.append(f"#define {name.upper()}_GAIN {2 ** max(projection.exponent, 0)}")
        parts.append(f"#define {name.upper()}_ADVANCE {layer.name}_advance")
    return "\n".join(map(str, parts))


def mean_cost(program: nd.Program, folder: Path, x: Array, *flags: str) -> int:
    raw, costs = run_frames(folder, x, *flags)
    np.testing.assert_array_equal(raw, program.run(x[None]).raw[0].reshape(raw.shape))
    return round(costs.mean())


def firing(program: nd.Program, x: Array) -> str:
    names = [node.name for node in program.integers.populations if node.threshold is not None]
    return ", ".join(f"{each.mean():.0%}" for each in program.trace(x[None], names).signals)


def dense(folder: Path) -> None:
    program, small = dense_program(), dense_program(4)
    program.export("c", folder)
    small.export("c", folder / "4")
    (folder / "rival.h").write_text(rival_header(program))
    print_header("Input", "Firing", "Dense SMLAD", "Export", "With -Os", "Portable C", "4-bit")
    for density, most in (0.05, 1), (0.5, 1), (0.05, 4):
        x = random_frames(100, (700,), density, most)
        rival = mean_cost(program, folder, x, "-DDENSE")
        ours = [mean_cost(program, folder, x, flag) for flag in ("-O2", "-Os", "-DND_PORTABLE")]
        ours.append(mean_cost(small, folder / "4", x))
        title = f"{density:.0%}" + f", counts up to {most}" * (most > 1)
        cells = (f"{each:,} ({rival / each:.1f}x)" for each in ours)
        print_row(title, firing(program, x), f"{rival:,}", *cells)


def convolution_program(bias: bool, pools_first: bool = False) -> nd.Program:
    """2x32x32, 16 and 32 channels of 3x3, each with a max pool, and 10 outputs."""
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs, outputs, gain in (2, 16, 3), (16, 32, 2):
        conv, rest = nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias), [leaky(), nn.MaxPool2d(2)]
        conv.weight.data *= gain  # so that both layers fire
        layers += [conv, *rest[:: -1 if pools_first else 1]]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(2048, 10))
    return nd.compile(model, torch.zeros(1, 2, 32, 32), bin="10ms", sensor="640x480")


def convolution(folder: Path) -> None:
    programs = {"No biases": convolution_program(False), "Biases": convolution_program(True)}
    cases = [
        ("Biases", f"{density:.0%} at random", random_frames(16, (2, 32, 32), density))
        for density in (0.05, 0.5)
    ]
    if DATA.is_dir():
        programs["Biases, and pools before the neurons"] = convolution_program(True, True)
        ball = programs["Biases"].frames(nd.read_events(DATA / "events/ball_dvxplorer/events.h5"))
        cases += [(name, "a ball", ball.clip(0, 1)) for name in programs]
        trained = workloads.nmnist_cnn()
        programs["N-MNIST"] = nd.compile(
            trained.model, torch.zeros(2, 4, 2, 34, 34), calibrate=trained.x[:4]
        )
        cases.append(("N-MNIST", "a digit", trained.x[0]))
    print_header("Network", "Input", "Firing", "Export", "The dense loop's products alone")
    for name, title, x in cases:
        programs[name].export("c", folder)
        cost, floor = mean_cost(programs[name], folder, x), dense_floor(programs[name])
        print_row(
            name, title, firing(programs[name], x), f"{cost:,} ({floor / cost:.1f}x)", f"{floor:,}"
        )


def dense_floor(program: nd.Program) -> int:
    """Calculated, and without any neuron, pool or copy of a window."""
    wiring = [projection.synapses for _, projection in program.integers.projections()]
    products = sum(s.weight[0].size * s.size_out for s in wiring if isinstance(s, Conv | Dense))
    return round(products * SMLAD_LOOP)


def recordings(folder: Path) -> None:
    """From raw events to readouts, which must be those of the command `stream`."""
    print_header(
        *("Model", "Recording", "Events", "Steps", "Mean", "Worst", "Dense products"),
        *("Flash", "Reported", "RAM", "Reported"),
    )
    for name, path, sensor in [
        ("regressor", DATA / "events/ball_dvxplorer/events.h5", (640, 480)),
        ("localizer", DATA / "events/dvxplorer.aedat4", (320, 240)),
    ]:
        if not path.exists():
            print_row(name, f"{path.name} is absent")
            continue
        program, events = nd.compile(name), nd.read_events(path)
        program.save(folder / "net.ndp")
        program.export("c", folder)
        command = [sys.executable, "-m", "neurodeploy", "stream", folder / "net.ndp", path]
        command += ["--sensor", "x".join(map(str, sensor)), "-o", folder / "stream.csv"]
        subprocess.run(command, check=True, capture_output=True)
        rows = np.loadtxt(folder / "stream.csv", delimiter=",", skiprows=1, ndmin=2)
        t_us, raw, _ = run_recording(folder, events, sensor, "-DSTEP_COSTS")
        np.testing.assert_array_equal(t_us, rows[:, 0])
        values = program.integers.outputs[0].in_model_units(raw[None])[0]
        np.testing.assert_array_equal(values, rows[:, 1:].astype(np.float32))
        costs = np.fromfile(folder / "costs.bin", np.uint32)
        size, (flash, ram) = (
            footprint.measure(CSource.of(program.integers, program.settings)),
            linked_sizes(folder),
        )
        steps = len(raw) * program.sampling().read_every
        counts = [len(events), steps, round(costs.mean()), costs.max()]
        counts += [dense_floor(program), flash, size.flash, ram, size.ram]
        print_row(name, path.name, *(f"{each:,}" for each in counts))


if __name__ == "__main__":
    parts = {each.__name__: each for each in (dense, convolution, recordings)}
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as place:
            parts[chosen](Path(place))
