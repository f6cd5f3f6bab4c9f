"""What the engine and its wrapper take: memory, logic and cycles."""

from collections import Counter
from collections.abc import Iterator
from math import prod

from neurodeploy.support.wording import listed
from neurodeploy.targets.binner import Binner
from neurodeploy.targets.verilog.plan import Floorplan, Memory


def memories(plan: Floorplan, lanes: int, binner: Binner | None) -> Iterator[Memory]:
    """Yields every memory, the weights first."""
    n = plan.widths
    yield plan.weights(lanes)
    yield Memory("states", n["STATE"], plan.state_count)
    yield Memory("parameters", n["CELL"], plan.cell_count)
    yield Memory("events", n["CHANNEL"] + n["MAGNITUDE"] + 1, n["EVENTS"])
    yield Memory("events", 2 * n["A"], n["LISTS"])
    yield Memory("events", n["FRAME_VALUE"], n["FRAME"])
    yield Memory("events", n["RESULT"], n["ALL_VALUES"])
    yield Memory("buffers", n["SUM"], lanes * n["COMBINES"])
    yield Memory("buffers", n["A"], n["TAPS"] * n["IMAGES"])
    yield Memory("buffers", 8, 512)
    if binner:
        bits = (0 if binner.binning.binary else binner.counting["MOST_EVENTS"]) + 1
        group = max(32 >> (bits.bit_length() - 1).bit_length(), 2)
        yield Memory("events", bits.bit_length() * group, -(-n["INPUTS"] // group))


def memory_in_words(plan: Floorplan, lanes: int, binner: Binner | None) -> str:
    totals = Counter[str]()
    for memory in memories(plan, lanes, binner):
        totals[memory.what] += memory.bytes
    return listed([f"{count:,} bytes of {what}" for what, count in totals.items() if count])


def logic_cells(plan: Floorplan, lanes: int, binner: Binner | None) -> int:
    """Returns an estimate. Its factors are from Yosys and nextpnr, for the iCE40."""
    n = plan.widths
    lane = 2 * n["LANE"] + n["ADDEND"] + 3 * (n["WEIGHT"] + n["OWN_DELAY"])
    control = n["A"] * (45 + 20 * n["IMAGES"] + n["TAPS"] // 2 + len(plan.layers))
    wrapper = 400 + 2100 * bool(binner) + 400 * bool(plan.tiles)
    return lanes * lane + control + plan.neurons.pipeline.registers + wrapper


def cycles(plan: Floorplan, lanes: int, share: float) -> int:
    """Returns an estimate for a step in which this share of every signal is 1, and the rest 0."""
    inputs = share * plan.graph.input.size
    total = inputs * (45 if plan.tiles else 5 if plan.is_framed else 1)
    first = int(not plan.is_framed)
    for index, layer in enumerate(plan.layers[first : plan.widths["FIRST_LAYERS"]], first):
        channels, tiles = layer.image[0], -(-layer.image[0] // lanes)
        sums = [0.0] * (not layer.sums)
        for kernels in layer.sums:
            sums.append(0)
            for kernel in kernels:
                met = sum(prod(map(len, spans)) for _, _, spans in kernel.places) / layer.pixels
                run = max(share * kernel.window.image[0] + 1, 4)
                sums[-1] += len(kernel.delays) * (met * (run - 4) + 4 * len(kernel.places))
        total += layer.pixels * tiles * sum(max(each, channels / tiles, 4) for each in sums)
        # The first sum of a dense layer is made while its source is still being written.
        if plan.is_live(index):
            total -= max(sums[0], channels / tiles) - (channels / tiles if sums[0] > lanes else 0)
        total += plan.neurons.stages + 15
    return round(total)
