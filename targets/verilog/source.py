"""The Verilog of a program: the modules in rtl/, with its settings, its tables and its neurons."""

import re
import textwrap
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from neurodeploy.targets.binner import Binner
from neurodeploy.targets.sources import SIGNATURE, filled, renamed
from neurodeploy.targets.verilog import tables
from neurodeploy.targets.verilog.plan import Plan
from neurodeploy.targets.verilog.tables import Row

RTL = Path(__file__).with_name("rtl")
ENGINE = ["inlet", "walker", "reader", "lanes", "writer", "counter", "outlet"]
LOAD_PORTS = """\
input wire load_valid,  // Each word of network_weights.hex is loaded in parts of 16 bits.
input wire [23:0] load_at,
input wire [7:0] load_bank,  // 0 for the lowest part
input wire [15:0] load_value,"""
LOADED = """\
network_loaded #(WORD, WORDS, W) weights (
    clk, load_valid, load_bank, load_at, load_value, weight_at, word
);"""
PRELOADED = """\
network_memory #(WORD, WORDS, W, "network_weights.hex") weights (
    clk, 1'b0, weight_at, {WORD{1'b0}}, 1'b1, weight_at, word
);"""
BINNED = """\
network_binner binner (
    clk, resets, acts, kind, payload, binned_done, binned_valid, in_ready, binned_index,
    binned_value, binned_last, stepping, binned_rest, mutes, stamps, end_us, dropped
);"""
UNBINNED = """\
assign {binned_valid, binned_last, binned_index, binned_value, binned_rest} = 0;
assign {mutes, stamps, end_us, dropped, binned_done} = {89'b0, acts && kind > LAST_BEAT};"""
LOADER = """\
wire [23:0] load_at = payload[23:0];
wire [7:0] load_bank = payload[31:24];
wire [15:0] load_value = payload[47:32];"""
UNLOADED = "wire unused = &{load_valid, payload};"


def engine_files(
    plan: Plan, lanes: int, loaded: bool = False, name: str = "network"
) -> dict[str, str]:
    """Returns the core and its memories, under their names. `loaded` weights come from a host."""
    sizes = dict(plan.widths, LANES=lanes, WORDS=plan.weights(lanes).depth)
    sizes["A"] = max(sizes["A"], lanes.bit_length())
    sizes["W"] = max(sizes["A"], (sizes["WORDS"] - 1).bit_length())
    top = filled(
        RTL / "network.v",
        name,
        settings=settings(sizes),
        ports=renamed(LOAD_PORTS, name) * loaded,
        weights=renamed(LOADED if loaded else PRELOADED, name),
    )
    parts = ["memory", *["loaded"] * loaded, *["ratio"] * bool(plan.tiles)]
    modules = [*_tables(plan, lanes, sizes, name), module("neurons", name, **plan.neurons.parts())]
    # Yosys also builds each module with its defaults, so those must go together.
    default = rf"(?<=parameter )({'|'.join(sizes)}) = \d+"
    modules = [
        re.sub(default, lambda found: f"{found[1]} = {int(sizes[found[1]])}", text)
        for text in [*(module(each, name) for each in ENGINE), *modules]
    ]
    modules = [top, *modules, *(module(each, name) for each in parts)]
    memories = {
        "weights": tables.weight_bits(plan, lanes),
        "parameters": tables.parameter_bits(plan),
    }
    return {
        f"{name}.v": joined(modules),
        **{f"{name}_{k}.hex": f"// {SIGNATURE}.\n{tables.as_hex(v)}" for k, v in memories.items()},
    }


def device_file(binner: Binner | None, loaded: bool, name: str, core: str) -> str:
    """Returns the wrapper: the serial port and, if the network takes raw events, their binner."""
    parts = [renamed(BINNED if binner else UNBINNED, name), renamed(LOADER, name) * loaded]
    modules = [
        module("device", name, binner=parts[0], loader=parts[1] or UNLOADED),
        module("serial", name),
    ]
    if binner:
        binning, times = binner.binning, binner.times
        sizes = dict(zip(("CHANNELS", "HEIGHT", "WIDTH"), binning.frame, strict=True))
        sizes["SENSOR_WIDTH"], sizes["SENSOR_HEIGHT"] = binning.sensor or (0, 0)
        sizes |= {"PERIOD": binner.sampling.steps, "READS_EACH_STEP": binner.read_every == 1}
        sizes |= binner.counting | ({"MOST_EVENTS": 0} if binning.binary else {})
        times["MAX_GAP_US"] = max(times.pop("USUAL_MAX_GAP_US"), times.pop("LEAST_MAX_GAP_US"))
        times["BIN_US"] = binner.bin_us
        wide = "".join(
            f"\nlocalparam [55:0] {k} = 56'd{min(v, 2**56 - 1)};" for k, v in times.items()
        )
        modules += [module("binner", name, settings=settings(sizes) + wide), module("frame", name)]
        modules += [] if f"module {name}_ratio" in core else [module("ratio", name)]
    return joined(modules, core)


def module(file: str, name: str, **parts: str) -> str:
    return filled(RTL / f"{file}.v", name, **parts)


def settings(values: dict[str, int]) -> str:
    return "\n".join(f"localparam {key} = {int(value)};" for key, value in values.items())


def joined(modules: Sequence[str], beside: str = "") -> str:
    """Returns one file, in which every instance names its parameters and its ports.

    The sources list them in order, or write `.*` for those of the same name, which Verilog-2005
    lacks. `beside` has further modules that are instanced.
    """
    text, heads = "\n".join(modules), {}
    for found in re.finditer(r"(?ms)^module (\w+) (.*?)^\);", re.sub("//.*", "", text + beside)):
        head = re.sub(r"\[.*?\]", "", found[2])
        ports = re.split(r"(?m)^\) \(", head)[-1]
        heads[found[1]] = re.findall(r"(\w+) =", head), re.findall(r"(\w+)\s*(?:,|\Z)", ports)

    def named(names: list[str], given: str, indent: str) -> str:
        values = names if given == ".*" else re.split(r",\s*(?![^{]*})", given.strip())
        pairs = ", ".join(
            f".{k}({v})".replace(" ", "\0") for k, v in zip(names, values, strict=False)
        )
        lines = textwrap.wrap(
            pairs, 96 - len(indent), break_long_words=False, break_on_hyphens=False
        )
        return (
            "(\n"
            + "".join(f"{indent}    {line}\n" for line in lines).replace("\0", " ")
            + f"{indent})"
        )

    def instance(found: re.Match[str]) -> str:
        indent, kind, given, label, wires = found.groups()
        parameters, ports = heads[kind]
        chosen = f" #{named(parameters, given, indent)}" if given else ""
        return f"{indent}{kind}{chosen} {label} {named(ports, wires, indent)};"

    pattern = rf"(?ms)^( +)({'|'.join(heads)})(?: #\((.*?)\))? (\w+) \((.*?)\);"
    return (
        f"// {SIGNATURE}.\n`default_nettype none\n/* verilator lint_off DECLFILENAME */\n\n"
        f"{re.sub(pattern, instance, text)}\n`default_nettype wire\n"
    )


def _tables(plan: Plan, lanes: int, sizes: dict[str, int], name: str) -> list[str]:
    taps = list(tables.taps(plan, lanes))
    layers = list(tables.layers(plan, lanes, [len(rows) for rows in taps]))
    a, w = sizes["A"], sizes["W"]

    def columns(*groups: tuple[int, str]) -> dict[str, int]:
        return {column: bits for bits, names in groups for column in names.split()}

    loops = columns(
        (a, "first_tap last_y last_x last_tile last_width"),
        (w, "first_word tile_words"),
        (1, "shares_weights"),
    )
    runs = columns(
        (a, "top bottom left right lists x_step y_step delay slot_mask events"),
        (w, "weights"),
        (2, "packing"),
        (sizes["DELAY"], "lateness"),
        (sizes["JOB"] - 2, "exponent"),
        (1, "diagonal is_first is_last live run_closes last_tap"),
    )
    writes = columns(
        (a, "last_channel last_pixel states cells events lists slot_mask results"),
        (sizes["SIGNAL"], "signal"),
        (1, "per_channel per_neuron updates maximum listed one_list shown"),
    )
    shifts = [f"wide {'<<<' if each > 0 else '>>>'} {abs(each)}" for each in plan.exponents]
    cases = "\n".join(f"{label}: shifted = {text};" for label, text in _labelled(shifts))
    return [
        _table(
            f"{name}_loops", "How the walker goes through each layer.", "layer", a, loops, layers
        ),
        _table(f"{name}_taps", "What each tap reads.", "tap", a, runs, [*chain(*taps)]),
        _table(f"{name}_layers", "Where the writer keeps each layer.", "layer", a, writes, layers),
        module("exponents", name, cases=cases),
    ]


def _labelled(cases: Sequence[str]) -> list[tuple[str, str]]:
    return list(zip([*map(str, range(len(cases) - 1)), "default"], cases, strict=True))


def _table(
    module: str, about: str, index: str, bits: int, columns: dict[str, int], rows: list[Row]
) -> str:
    """Returns a module that gives a row one cycle after its index."""
    rows, used = rows or [("", {})], max(len(rows) - 1, 1).bit_length()
    ports = ",\n".join(f"    output wire [{n - 1}:0] {column}" for column, n in columns.items())
    words = [
        ", ".join(f"{n}'d{row.get(k, 0) % 2**n}" for k, n in columns.items()) for _, row in rows
    ]
    cases = "".join(
        f"            {label}: row <= {{{word}}};  // {text}\n"
        for (label, word), (text, _) in zip(_labelled(words), rows, strict=True)
    )
    return (
        f"// {about}\nmodule {module} (\n    input wire clk,\n"
        f"    input wire [{bits - 1}:0] {index},\n{ports}\n);\n"
        f"    reg [{sum(columns.values()) - 1}:0] row;\n    wire unused = &{index};\n"
        f"    assign {{{', '.join(columns)}}} = row;\n    always @(posedge clk)\n"
        f"        case ({index}[{used - 1}:0])\n{cases}        endcase\nendmodule\n"
    )
