"""A folder with the core, its wrapper, a self-test, a host's script, and a board's files."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from neurodeploy.data.sampling import Sampling
from neurodeploy.errors import refuse_all
from neurodeploy.files import SIGNATURE, PathLike, as_path
from neurodeploy.ir import Graph
from neurodeploy.program import Program
from neurodeploy.sim.engine import Engine
from neurodeploy.target import load_target
from neurodeploy.targets.binner import Binner
from neurodeploy.targets.inputs import feeding_notes, lively_input
from neurodeploy.targets.sources import check_name, history_lines, renamed, write_all
from neurodeploy.targets.verilog import costs
from neurodeploy.targets.verilog.bench import RESET, beats
from neurodeploy.targets.verilog.plan import Floorplan
from neurodeploy.targets.verilog.source import RTL, design
from neurodeploy.targets.verilog.target import WORDS, Fpga

FOLDER = Path(__file__).with_name("folder")
ANY_PART = "ecp5-85f"  # for a program whose target is no FPGA
PINS = {"icebreaker": "pcf", "ulx3s": "lpf"}
SHARE = 0.05  # of active inputs and neurons, for which the cycles are given


def write_folder(
    program: Program, path: PathLike, name: str = "network", sample_steps: int | None = None
) -> list[str]:
    taken = {"top", *PINS, *(RTL / "keywords.txt").read_text("ascii").split()}
    check_name(name, "Verilog", taken.__contains__)
    graph, folder = program.integers, as_path(path)
    sampling, plan = Sampling.of(graph, program.settings, sample_steps), Floorplan(graph)
    if binner := Binner.of(graph, program.settings.binning, sampling):
        sampling.check_known()
    part = program.target if isinstance(program.target, Fpga) else load_target(ANY_PART)
    assert isinstance(part, Fpga)
    excess, (lanes, needs) = list(part.excess(plan, binner)), part.fit(plan, binner)
    refuse_all(excess if part is program.target else [])

    loaded = bool(part.single_port_rams)
    files = design(plan, lanes, loaded, binner, name)
    files[f"{name}.v"] += "".join(f"// {line}\n" for line in history_lines(program))
    files[f"{name}_beats.txt"], files[f"{name}_steps.txt"] = _selftest(graph)
    factors = [np.broadcast_to(o.factor, graph.by_name[o.source].size) for o in graph.outputs]
    facts = {
        "about": SIGNATURE,
        "banks_to_load": -(-plan.weights(lanes).width // 16) * loaded,
        "takes_events": bool(binner),
        "bin_us": binner.bin_us if binner else 1,
        "sensor": binner and binner.binning.sensor,
        "factors": np.concatenate(factors).tolist(),
    }
    files[f"{name}.json"] = json.dumps(facts) + "\n"
    clocks = " ".join(map(str, part.clocks))
    for file in "host.py", "Makefile", f"{part.kit}.v", f"{part.kit}.{PINS[part.kit]}":
        text = (FOLDER / file).read_text("ascii").replace("@kit@", part.kit)
        files[file] = renamed(text.replace("@clocks@", clocks), name)
    write_all(folder, files)

    quiet, usual, full = (costs.cycles(plan, lanes, each) for each in (0, SHARE, 1))
    used = ", ".join(f"{n:,} of {part.limits[kind]:,} {WORDS[kind]}" for kind, n in needs.items())
    notes = [
        f"A step takes about {usual:,} cycles ({usual / part.clock_mhz:,.1f} us at "
        f"{part.clock_mhz} MHz) if {SHARE:.0%} of the inputs and neurons spike, {quiet:,} if none "
        f"do, and {full:,} if all do. It reads {lanes} weights a cycle.",
        f"Its memory is {costs.memory_in_words(plan, lanes, binner)}.",
        *(excess or [f"On {part.name} it takes about {used}."]),
    ]
    for index, output in enumerate(graph.outputs):
        notes.append(f"Output {index}: multiply {output.explained(f'the factors in {name}.json')}")
    if len(graph.outputs) > 1:
        notes.append("It sends only output 0, unless its parameter ALL_OUTPUTS is 1.")
    if graph.input.scale:
        notes.append(f"Feed in_value with round(x * {graph.input.scale:g}).")
    notes += feeding_notes(program.settings)
    if binner:
        notes.append(str(replace(sampling, read_once=binner.read_every > 1)))
    elif sampling.steps:
        notes.append(f"Raise rst before each sample of {sampling.steps} steps.")
    if loaded:
        notes.append("The weights must be loaded after each power-up, which host.py does.")
    return [*notes, f"In {folder}, make test checks it, and make bitstream builds it."]


def _selftest(graph: Graph) -> tuple[str, str]:
    """Returns the bench's beats, and the lines that it must write. Each begins with a remark."""
    x, signals, _ = lively_input(graph, Engine(graph))
    given = "".join(RESET + "".join(map(beats, sample)) for sample in x)
    rows = np.concatenate(signals, axis=2).reshape(x.shape[0] * x.shape[1], -1).tolist()
    lines = "".join("".join(f"{value} " for value in row) + "\n" for row in rows)
    return f"# {SIGNATURE}.\n{given}", f"# {SIGNATURE}.\n{lines}"
