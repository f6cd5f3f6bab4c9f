"""The flash and RAM that an export takes on a Cortex-M4, and whether they fit a board."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from neurodeploy.data.settings import Settings
from neurodeploy.ir import Graph
from neurodeploy.support.caching import cached_with_graph
from neurodeploy.target import Target
from neurodeploy.targets.c.code_size import code_bytes
from neurodeploy.targets.c.source import CSource
from neurodeploy.targets.c.text import Member

STACK_BYTES, DEBUG_STACK_BYTES = 1024, 2048  # more than any call needs, and the same at -O0
STREAM_BYTES = 80  # network_stream's own members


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


@cached_with_graph  # A sweep asks for each of its cells.
def needs(graph: Graph, settings: Settings) -> dict[str, tuple[int, dict[str, int]]]:
    """Returns the bytes of flash and of RAM that a board must have, and those of each layer."""
    size = measure(CSource.of(graph, settings))
    return {
        "flash": (size.flash, size.flash_by_layer),
        "ram": (size.ram + STACK_BYTES, size.ram_by_layer),
    }


def misfits(graph: Graph, settings: Settings, target: Target) -> Iterator[str]:
    """Yields each limit of the target's board that the export would pass."""
    for kind, (needed, layers) in needs(graph, settings).items():
        if needed > (limit := target.limits.get(kind, needed)):
            largest, what = max(layers, key=layers.__getitem__), kind.replace("ram", "RAM")
            yield (
                f"The program needs {needed:,} bytes of {what}, and {target.name} has {limit:,}. "
                f"Layer '{largest}' takes the most, {layers[largest]:,}."
            )


def describe(source: CSource) -> list[str]:
    size = measure(source)
    ram = f"RAM: {size.state:,} bytes for a {source.name}_state"
    if source.events:
        ram += f", or {size.ram:,} for a {source.name}_stream, which takes raw events"
    return [
        f"Flash: {size.flash:,} bytes on a Cortex-M4, with gcc -O2.",
        f"{ram}, and under {STACK_BYTES:,} of stack at -O2 or -Os ({DEBUG_STACK_BYTES:,} at -O0).",
    ]


def _bytes(members: list[Member]) -> int:
    return sum(member.bytes for member in members)


def _aligned(size: int, multiple: int) -> int:
    return size + -size % multiple
