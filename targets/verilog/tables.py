"""What the engine runs on: its tables of layers and taps, and the words of its memories."""

from collections.abc import Iterator, Sequence

import numpy as np

from neurodeploy.files import SIGNATURE
from neurodeploy.ir import Array, Max, State
from neurodeploy.ir.graph import spread
from neurodeploy.targets.sources import indented, quoted
from neurodeploy.targets.verilog.neurons import case, parameters_of
from neurodeploy.targets.verilog.plan import Floorplan
from neurodeploy.targets.verilog.wiring import Kernel, Pass

Row = tuple[str, dict[str, int]]  # a comment, and the value of each column
OFFSETS = {"lists", "x_step", "y_step", "delay"}
NOTHING = {"delay": -1, "is_first": 1, "is_last": 1, "run_closes": 1}  # No step is so long ago.


def cases(plan: Floorplan, lanes: int, bits: int) -> dict[str, str]:
    """Returns the bodies of the modules in rtl/tables.v. An address has so many `bits`."""
    taps = list(_taps(plan, lanes))
    for _, row in (each for rows in taps for each in rows):  # An offset wraps, as its adder does.
        row |= {key: row[key] % 2**bits for key in row.keys() & OFFSETS}
    loops, layers = zip(*_layers(plan, lanes, [len(rows) for rows in taps]), strict=True)
    signs = [f"wide {'<<<' if each > 0 else '>>>'} {abs(each)}" for each in plan.exponents]
    exponents = case("exponent", [f"shifted <= {each};" for each in signs])
    return {
        "loops": _table("layer", loops),
        "layers": _table("layer", layers),
        "taps": _table("tap", [row for rows in taps for row in rows]),
        "exponents": f"always @(posedge clk) {exponents}",
    }


def _table(index: str, rows: Sequence[Row]) -> str:
    """Each row sets the columns that are not zero."""
    lines = ["/* @zeros */", f"case ({index}[{max(len(rows) - 1, 1).bit_length() - 1}:0])"]
    for number, (text, row) in enumerate(rows):
        given = " ".join(f"{column} <= {int(value)};" for column, value in row.items() if value)
        lines.append(f"    {number}: begin {given} end  // {text}")
    lines += ["    default: ;", "endcase"]
    body = "\n".join(indented(lines))
    return f"wire unused = &{index};\nalways @(posedge clk) begin\n{body}\nend"


def _taps(plan: Floorplan, lanes: int) -> Iterator[list[Row]]:
    """Yields each layer's rows of the table of taps."""
    for index, layer in enumerate(plan.layers):
        rows, weights = list[Row](), 0
        for kernels in layer.sums:
            job = {"exponent": plan.exponents.index(kernels[0].projection.exponent)}
            job |= {"is_first": kernels is layer.sums[0], "is_last": kernels is layer.sums[-1]}
            for kernel in kernels:
                text = f"{quoted(layer.node.name)} from {quoted(kernel.projection.source)}"
                for tap in _taps_of(plan, kernel, weights, plan.rows(kernel, lanes)):
                    rows.append((text, tap | job))
                weights += len(kernel.places) * plan.rows(kernel, lanes)
            rows[-1][1]["run_closes"] = 1
        rows = rows or [(quoted(layer.node.name), dict(NOTHING))]
        rows[0][1]["live"], rows[-1][1]["last_tap"] = plan.is_live(index), 1
        yield rows if index or plan.is_framed else []


def _taps_of(plan: Floorplan, kernel: Kernel, weights: int, rows: int) -> Iterator[dict[str, int]]:
    source, window = kernel.projection.source, kernel.window
    slots, width, (step_y, step_x) = plan.slots[source], window.image[2], window.stride
    for index, (_, (y, x), (lines, columns)) in enumerate(kernel.places):
        for rank, delay in enumerate(kernel.delays):
            yield {
                "top": lines[0],
                "bottom": lines[-1],
                "left": columns[0],
                "right": columns[-1],
                "lists": plan.lists[source] + (y * width + x) * slots,
                "x_step": step_x * slots,
                "y_step": (step_y * width - (window.out[1] - 1) * step_x) * slots,
                "delay": delay,
                "slot_mask": slots - 1,
                "events": plan.events[source] * (index == 0),
                "weights": weights + index * rows,
                "diagonal": kernel.diagonal,
                "packing": plan.packing(kernel),
                "lateness": rank,
            }


def _layers(plan: Floorplan, lanes: int, tap_counts: list[int]) -> Iterator[tuple[Row, Row]]:
    """Yields each layer's row for the walker, and its row for the writer."""
    start = 0
    for index, layer in enumerate(plan.layers):
        node, sent, (channels, height, width) = layer.node, layer.sends.name, layer.image
        tiles, words = plan.words(layer, lanes)
        loops = {
            "first_tap": sum(tap_counts[:index]),
            "last_y": height - 1,
            "last_x": width - 1,
            "last_tile": (channels - 1) // lanes * lanes,
            "last_width": (channels - 1) % lanes,
            "first_word": start,
            "tile_words": words,
            "shares_weights": all(kernel.shared for kernel in layer.kernels),
        }
        writes = {
            "last_channel": channels - 1,
            "last_pixel": layer.pixels - 1,
            "states": plan.states.get(node.source if isinstance(node, State) else node.name, 0),
            "cells": plan.cells[node.name],
            "events": plan.events.get(sent, 0),
            "lists": plan.lists.get(sent, 0),
            "slot_mask": plan.slots.get(sent, 1) - 1,
            "results": plan.results.get(sent, 0),
            "signal": plan.neurons.signal_of(layer),
            "per_channel": plan.cells_of(layer) > 1,
            "per_neuron": plan.cells_of(layer) > channels,
            "updates": node.name in plan.states,
            "maximum": isinstance(node, Max),
            "listed": sent in plan.slots,
            "one_list": layer.lists < layer.pixels,
            "shown": sent in plan.results,
        }
        yield (quoted(node.name), loops), (quoted(node.name), writes)
        start += tiles * words


def weight_bits(plan: Floorplan, lanes: int) -> Array:
    """Returns the memory of the weights as (words, bits), with each word's lowest bit first."""
    width = plan.weight_bits + plan.own_delay
    blocks = [_tiles(plan, layer, lanes) for layer in plan.layers if layer.kernels]
    words = np.concatenate(blocks) if blocks else np.zeros((1, lanes), np.int32)
    return _bits(words, width).reshape(len(words), -1)


def _tiles(plan: Floorplan, layer: Pass, lanes: int) -> Array:
    """Returns a layer's words, tile by tile, so that an event's channel is an offset."""
    channels, blocks = layer.image[0], []
    for kernel in layer.kernels:
        parts, (weight, rank) = 2 ** plan.packing(kernel), kernel.values()
        bits, rows = plan.weight_bits // parts, plan.rows(kernel, lanes)
        fields = weight.astype(np.int32) & 2**bits - 1 | rank.astype(np.int32) << plan.weight_bits
        ys, xs = np.transpose([place for place, _, _ in kernel.places])
        fields = fields[:, :, ys, xs]
        if kernel.diagonal:
            fields = fields * np.eye(lanes, dtype=np.int32)[np.arange(channels) % lanes, None]
            fields = fields[..., :channels]
        padding = (0, 0), (0, -channels % lanes), (0, 0), (0, rows * parts - fields.shape[3])
        fields = np.pad(fields, padding).reshape(-1, lanes, len(ys) * rows, parts)
        words = (fields << bits * np.arange(parts, dtype=np.int32)).sum(axis=3, dtype=np.int32)
        copies = plan.words(layer, lanes)[0] // len(words)
        blocks.append(np.tile(words.transpose(0, 2, 1), (copies, 1, 1)))
    return np.concatenate(blocks, axis=1).reshape(-1, lanes)


def parameter_bits(plan: Floorplan) -> Array:
    """Returns the memory of the neurons' parameters in the same way."""
    found = np.zeros((plan.widths["CELLS"], plan.widths["CELL"]), np.uint8)
    for layer in plan.layers:
        if count := plan.cells_of(layer):
            start, values = plan.cells[layer.node.name], parameters_of(layer.node)
            cell = plan.neurons.circuit[layer.node.name].cell
            words = np.hstack([_bits(spread(values[name], count), n) for name, n in cell.items()])
            found[start : start + count, : words.shape[1]] = words
    return found


def _bits(values: Array, count: int) -> Array:
    as_bytes = np.ascontiguousarray(values, "<i4")[..., None].view(np.uint8)
    return np.unpackbits(as_bytes, axis=-1, count=count, bitorder="little")


def as_hex(bits: Array) -> str:
    """Returns words as $readmemh takes them, one on a line."""
    words = np.packbits(bits, axis=1, bitorder="little")[:, ::-1]
    lines = words.tobytes().hex("\n", words.shape[1]).split()
    return f"// {SIGNATURE}.\n" + "".join(f"{line[-bits.shape[1] // 4 :]}\n" for line in lines)
