"""network.c: the runtime's files that a program needs, and its own part."""

import re
from functools import cached_property

import numpy as np

from neurodeploy.data.sampling import Sampling
from neurodeploy.data.settings import Settings
from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Conv, Dense, Graph
from neurodeploy.targets.c.events import CEvents
from neurodeploy.targets.c.layers import CPlan
from neurodeploy.targets.c.neurons import arithmetic_defines
from neurodeploy.targets.c.text import RUNTIME, Constant, Member, comment, defines, function
from neurodeploy.targets.sources import filled, renamed

# Each file of the runtime, in order, and the calls that need it.
FILES = {
    "basics.c": "clear",
    "signals.c": "copy_out",
    "sums.c": "shift_down merge add_bias emit",
    "matrix.c": "flush dense convolve",
    "windows.c": "depthwise max max_of_events max_of_spikes convolve raise_maxima",
    "convolution.c": "convolve",
    "wiring.c": "one_to_one sparse",
    "delays.c": "delay_line send_ahead",
    "neurons.c": "step_all step_tiles",
    "pooling.c": "raise_maxima",
}
SPIKE_ROWS = 256  # at most 257, which a 16-bit lane can sum
GRADED_ROWS = 32
MAX_BYTES = 2**28  # so that 32 bits can count any table's bits


class CSource:
    events: CEvents | None = None
    sampling, settings = Sampling(0), Settings()

    def __init__(self, graph: Graph, name: str = "network") -> None:
        self.graph, self.name, self.plan = graph, name, CPlan(graph)

    @classmethod
    def of(
        cls,
        graph: Graph,
        settings: Settings,
        name: str = "network",
        sample_steps: int | None = None,
    ) -> "CSource":
        source = cls(graph, name)
        source.settings, source.sampling = settings, Sampling.of(graph, settings, sample_steps)
        source.events = CEvents.of(graph, settings.binning, source.sampling, not source.plan.queued)
        return source

    @property
    def members(self) -> list[Member]:
        """Returns the state's members, the widest first, so that none needs padding."""
        own = [member for layer in self.plan.layers for member in layer.members]
        return sorted([*self.shared_members, *own], key=lambda member: -member.width)

    @cached_property
    def shared_members(self) -> list[Member]:
        """Returns the sums, with room for a matrix's last column, the scratch and the input."""
        layers, parts = self.plan.layers, [n.count for n in self.plan.layers if n.needs_part]
        members = [Member("uint32_t", "sums", (max(each.count for each in layers) + 3,))]
        members += [Member("uint32_t", "part", (max(parts) + 3,))] if parts else []
        members += self.plan.scratch
        return members + ([] if self.plan.queued else self.plan.input.members)

    @cached_property
    def queue_lengths(self) -> tuple[int, int]:
        """Returns the queues' lengths: no longer than a neuron has synapses of each kind."""
        spikes = graded = 1
        for _, projection in self.plan.graph.projections():
            if isinstance(projection.synapses, Dense | Conv):
                synapses = projection.synapses.weight[0].size + 1
                spikes = max(spikes, synapses + 32)  # see nd_gather
                if self.plan.signals[projection.source].width:
                    graded = max(graded, synapses)
        return min(spikes, SPIKE_ROWS), min(graded, GRADED_ROWS)

    @property
    def forms(self) -> set[str]:
        """Returns the ways in which its matrices are stored."""
        return {form for layer in self.plan.layers for form in layer.tables.forms}

    @cached_property
    def step(self) -> str:
        plan = self.plan
        signals = [signal for signal in plan.signals.values() if signal is not plan.input]
        lines = [line for signal in signals for line in signal.turn()]
        lines += [f"{layer.name}_advance(state);" for layer in plan.layers]
        lines += [] if plan.queued else [*plan.input.turn(), plan.input.clear()]
        lines += ["if (raw)", "    network_read(state, 0, raw);"]
        return function("void network_step(network_state *state, int32_t *raw)", lines)

    @cached_property
    def read(self) -> str:
        lines = ["network_state *state = (network_state *)(uintptr_t)source; /* only read */"]
        for index, output in enumerate(self.plan.graph.outputs):
            signal, order = self.plan.signals[output.source], self.plan.orders[output.source]
            lines += [
                f"if (output == {index}) {{",
                f"    const nd_signal signal = {signal.view()};",
                f"    nd_copy_out(&signal, {signal.size}, {order}, raw);",
                "}",
            ]
        head = "void network_read(const network_state *source, uint32_t output, int32_t *raw)"
        return function(head, lines)

    @cached_property
    def functions(self) -> str:
        """Returns all the generated code."""
        return "\n".join([*(layer.code for layer in self.plan.layers), self.step, self.read])

    def calls_any(self, kernels: str) -> bool:
        names = kernels.replace(" ", "|")
        return bool(re.search(rf"\bnd_({names})\(", self.functions))

    @property
    def factors(self) -> list[Constant]:
        """Returns the factors of the outputs whose channels differ in their units."""
        return [
            Constant("float", f"{self.name}_scales{index or ''}", np.array(output.factor), "")
            for index, output in enumerate(self.graph.outputs)
            if output.gains
        ]

    def code(self) -> str:
        self._check_size()
        plan = self.plan
        files = [file for file, calls in FILES.items() if self.calls_any(calls)]
        arithmetic = arithmetic_defines(self.graph, plan.most_arrays)
        forms = "PAIRS", "NIBBLES", "BYTES", "HIGH_BYTES", "LISTS"
        parts = [
            comment(
                "Written by neurodeploy; export again rather than edit. First comes the runtime, "
                "then each layer's tables and function, and last the interface."
            ),
            f'#include "{self.name}.h"',
            defines(**{f"ND_HAS_{form}": form in self.forms for form in forms}),
            *(filled(RUNTIME / file, self.name, arithmetic=arithmetic) for file in files),
            *(kernel.code(name) for kernel, name in plan.kernels.items()),
        ]
        for layer in plan.layers:
            parts.append(comment(f"---- {layer.title} ----"))
            parts += [*map(str, layer.tables.constants), renamed(layer.code, self.name)]
        if plan.queued:
            parts.append(defines(ND_INPUT_MATRIX=f"{plan.layers[0].name}_in0", **plan.input_tiles))
        else:
            parts.append(
                f"#define ND_INPUT_SIGNAL(state) {plan.input.view()}\n"
                f"#define ND_INPUT_CHANNELS {plan.orders[self.graph.input.name]}"
            )
        parts += [filled(RUNTIME / "input.c", self.name), comment("---- The step ----")]
        parts += [renamed(self.read, self.name), renamed(self.step, self.name)]
        parts += [*map(str, self.factors), self.events.code(self.name) if self.events else ""]
        return "\n\n".join(part.strip() for part in parts if part) + "\n"

    def _check_size(self) -> None:
        constants = sum(each.bytes for n in self.plan.layers for each in n.tables.constants)
        for what, size in ("constants", constants), ("state", sum(m.bytes for m in self.members)):
            if size > MAX_BYTES:
                raise NeurodeployError(
                    f"As C, this program has {size:,} bytes of {what}, and the limit is "
                    f"{MAX_BYTES:,}. Use neurodeploy finetune --budget to make it smaller."
                )
