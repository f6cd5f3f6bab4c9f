"""The flash and RAM that an export takes on a Cortex-M4, and whether they fit a board."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from neurodeploy.data.settings import Settings
from neurodeploy.ir import Graph
from neurodeploy.target import Target
from neurodeploy.targets.c.code_size import code_bytes
from neurodeploy.targets.c.source import CSource
from neurodeploy.targets.c.text import Member

STACK_BYTES = 1024  # more than any call needs
STREAM_BYTES = 76  # network_stream's own members


@dataclass(frozen=True)
class Footprint:
    flash: int
    state: int  # the bytes of a network_state
    ram: int  # those of a network_stream, which holds one, where the export takes raw events
    flash_by_layer: dict[str, int]
    ram_by_layer: dict[str, int]


def measure(source: CSource) -> Footprint:
    layers, first = source.plan.layers, source.graph.input.name
    flash = {n.node.name: sum(each.bytes for each in n.tables.constants) for n in layers}
    ram = Counter({layer.node.name: _bytes(layer.members) for layer in layers})
    widest = max(layers, key=lambda layer: layer.count).node.name
    for member in source.shared_members:
        ram[first if member.name.startswith("input") else widest] += member.bytes
    spikes, graded = source.queue_lengths
    total = state = _aligned(ram.total() + 4 * (2 + spikes + 2 * graded + 3), 4)
    if source.events:
        frame = _aligned(_bytes(source.events.members), 4)
        raw = 4 * source.graph.by_name[source.graph.outputs[0].source].size
        ram[first] += frame
        total = _aligned(STREAM_BYTES + raw + frame + state, 8)
    constants = sum(flash.values()) + sum(each.bytes for each in source.factors)
    return Footprint(constants + code_bytes(source), state, total, flash, ram)


def misfits(graph: Graph, settings: Settings, target: Target) -> Iterator[str]:
    """Yields each limit of the target's board that the export would pass."""
    if not (board := target.board):
        return
    size = measure(CSource.of(graph, settings))
    for what, needed, limit, layers, remedy in [
        ("flash", size.flash, board.flash_bytes, size.flash_by_layer, ", or lower --weight-bits"),
        ("RAM", size.ram + STACK_BYTES, board.ram_bytes, size.ram_by_layer, ""),
    ]:
        if needed > limit:
            largest = max(layers, key=layers.__getitem__)
            yield (
                f"The program needs {needed:,} bytes of {what}, and {target.name} has {limit:,}. "
                f"Layer '{largest}' takes the most, {layers[largest]:,}. Shrink it{remedy}."
            )


def describe(source: CSource) -> list[str]:
    size = measure(source)
    ram = f"RAM: {size.state:,} bytes for a {source.name}_state"
    if source.events:
        ram += f", or {size.ram:,} for a {source.name}_stream, which takes raw events"
    return [
        f"Flash: {size.flash:,} bytes on a Cortex-M4, with gcc -O2.",
        f"{ram}, and under {STACK_BYTES:,} of stack.",
    ]


def _bytes(members: list[Member]) -> int:
    return sum(member.bytes for member in members)


def _aligned(size: int, multiple: int) -> int:
    return size + -size % multiple
