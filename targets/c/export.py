"""A folder with network.h and network.c, a self-test, and what build systems need to find them."""

import re
from dataclasses import replace
from pathlib import Path

from neurodeploy.errors import refuse_all
from neurodeploy.files import PathLike, as_path
from neurodeploy.program import Program
from neurodeploy.targets.c import footprint
from neurodeploy.targets.c.example import example
from neurodeploy.targets.c.header import header, meaning
from neurodeploy.targets.c.selftest import selftest
from neurodeploy.targets.c.source import CSource
from neurodeploy.targets.c.text import comment
from neurodeploy.targets.inputs import feeding_notes
from neurodeploy.targets.sources import check_name, history_lines, is_ours, write_all

FOLDER = Path(__file__).with_name("folder")
# The runtime's and the layers' own prefixes, and headers that a network's would hide.
TAKEN = (
    r"nd(_.*)?|layer\d.*|selftest|std(arg|atomic|bool|def|int|io|lib)|strings?|assert|complex|"
    r"ctype|errno|features|fenv|float|inttypes|limits|locale|math|setjmp|signal|time|wchar"
)


def write_folder(
    program: Program, path: PathLike, name: str = "network", sample_steps: int | None = None
) -> list[str]:
    check_name(name, "C", re.compile(TAKEN).fullmatch)
    source, folder = (
        CSource.of(program.integers, program.settings, name, sample_steps),
        as_path(path),
    )
    if source.events:
        source.sampling.check_known()
    refuse_all(footprint.misfits(program.integers, program.settings, program.target))
    history = "".join(f"\n{comment(line)}" for line in history_lines(program)) + "\n"
    files = {
        f"{name}.h": header(source) + history,
        f"example/{name}_example.c": example(source),
        f"{name}.c": source.code() + history,
        f"selftest/{name}_test.c": selftest(source),
        **_build_files(folder, name),
    }
    write_all(folder, files)

    graph, notes = program.integers, footprint.describe(source)
    for index, output in enumerate(graph.outputs):
        notes.append(f"Output {index}: {meaning(output, name, index)}")
    if graph.input.scale:
        notes.append(f"Feed {name}_add with round(x * {graph.input.scale:g}).")
    notes += feeding_notes(program.settings)
    notes += _when_it_restarts(source)
    return [*notes, f"Check it in {folder} with make test, or make qemu for a Cortex-M4."]


def _when_it_restarts(source: CSource) -> list[str]:
    name, sampling, events = source.name, source.sampling, source.events
    notes = [str(replace(sampling, read_once=events.read_every > 1) if events else sampling)]
    if sampling.steps:
        notes[0] += f" If you call {name}_step yourself, call {name}_reset before each sample."
    if events:
        seconds = sampling.longest_gap_us(events.binning.bin_us or 1) / 1e6
        notes.append(
            f"{name}_event catches up on at most {seconds:g} s of silence, and starts from rest "
            "after a longer one. To change that, define ND_MAX_GAP_US."
        )
    return notes


def _build_files(folder: Path, name: str) -> dict[str, str]:
    """Returns the build files, which name every network in the folder, so several can share it."""
    beside = {each.stem for each in folder.glob("*.h") if is_ours(each)}
    names = sorted({name} | {each for each in beside if each.isidentifier() and each.isascii()})
    return {
        file.relative_to(FOLDER).as_posix(): file.read_text("ascii")
        .replace("@networks@", " ".join(names))
        .replace("@name@", name)
        for file in sorted(FOLDER.rglob("*"))
        if file.is_file()
    }
