"""The Verilog of a program: the modules in rtl/, with its settings, its tables and its neurons."""

from pathlib import Path

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import SIGNATURE
from neurodeploy.targets.binner import Binner
from neurodeploy.targets.sources import renamed, with_parts
from neurodeploy.targets.verilog import costs, tables
from neurodeploy.targets.verilog.linking import Linker
from neurodeploy.targets.verilog.plan import Floorplan

RTL = Path(__file__).with_name("rtl")
HEAD = f"// {SIGNATURE}.\n`default_nettype none\n/* verilator lint_off DECLFILENAME */\n\n"
FOOT = "`default_nettype wire\n"
MOST_BYTES, MOST_ADDRESS_BITS = 2**25, 24


def design(
    plan: Floorplan,
    lanes: int,
    loaded: bool = False,
    binner: Binner | None = None,
    name: str = "network",
) -> dict[str, str]:
    """Returns the core, its wrapper, its bench and its memories. A host fills `loaded` weights."""
    weights, bits = plan.weights(lanes), max(plan.widths["A"], lanes.bit_length())
    size = sum(memory.bytes for memory in costs.memories(plan, lanes, binner))
    if size > MOST_BYTES or max(bits, plan.graph.input.size.bit_length()) > MOST_ADDRESS_BITS:
        raise NeurodeployError(
            f"The Verilog would need {costs.memory_in_words(plan, lanes, binner)}, but takes at "
            "most 32 MiB, and 2^24 inputs or events. finetune --target ecp5-85f can shrink it."
        )
    settings = plan.widths | (_binning(binner) if binner else {}) | {"A": bits, "LANES": lanes}
    settings |= {"W": max(bits, (weights.depth - 1).bit_length()), "WORDS": weights.depth}
    settings |= {"WORD": weights.width, "LOADED": loaded, "BINNED": bool(binner)}
    settings |= {"OUTPUTS": settings["FIRST_VALUES"], "LAYERS": settings["FIRST_LAYERS"]}
    sources = "\n".join(each.read_text("ascii") for each in sorted(RTL.glob("*.v")))
    linker = Linker(sources, settings)
    parts = tables.cases(plan, lanes, bits) | plan.neurons.parts()
    linker.sources = {module: with_parts(text, parts) for module, text in linker.sources.items()}
    texts = {end: renamed(linker.file(f"network{end}"), name) for end in ("", "_device", "_bench")}
    files = {f"{name}{end}.v": HEAD + text + FOOT for end, text in texts.items()}
    files[f"{name}_weights.hex"] = tables.as_hex(tables.weight_bits(plan, lanes))
    return files | {f"{name}_parameters.hex": tables.as_hex(tables.parameter_bits(plan))}


def _binning(binner: Binner) -> dict[str, int]:
    binning, found = binner.binning, binner.counting | binner.times
    found |= zip(("CHANNELS", "ROWS", "COLUMNS"), binning.frame, strict=True)
    found["SENSOR_WIDTH"], found["SENSOR_HEIGHT"] = binning.sensor or (0, 0)
    found["MOST_EVENTS"] *= not binning.binary
    found["MAX_GAP_US"] = binner.sampling.longest_gap_us(binner.bin_us)
    found |= {"PERIOD": binner.sampling.steps, "READS_EACH_STEP": binner.read_every == 1}
    return found | {"BIN_US": binner.bin_us}
