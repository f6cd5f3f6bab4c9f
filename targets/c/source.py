"""network.h and network.c: the runtime's files that a program needs, and its own part."""

import re
from functools import cached_property
from math import prod

from neurodeploy.ir import Conv, Dense, Graph, Output
from neurodeploy.targets.c.layers import Plan
from neurodeploy.targets.c.text import RUNTIME, Member, comment, filled, function, quoted, renamed

# Each file of the runtime, in order, and the calls that need it.
FILES = {
    "basics.c": "clear",
    "signals.c": "copy_out",
    "sums.c": "shift_down merge add_bias emit",
    "matrix.c": "flush dense convolve",
    "windows.c": "depthwise max max_of_events convolve",
    "convolution.c": "convolve",
    "wiring.c": "one_to_one sparse",
    "neurons.c": "neurons",
}
SPIKE_ROWS = 128  # at most 257, which a 16-bit lane can sum
GRADED_ROWS = 32


class Source:
    def __init__(self, graph: Graph, name: str = "network") -> None:
        self.graph, self.name, self.plan = graph, name, Plan(graph)

    @cached_property
    def shared_members(self) -> list[Member]:
        """The sums, with room for a matrix's last column, and the input."""
        layers, parts = self.plan.layers, [n.count for n in self.plan.layers if n.needs_part]
        members = [Member("uint32_t", "sums", (max(each.count for each in layers) + 3,))]
        members += [Member("uint32_t", "part", (max(parts) + 3,))] if parts else []
        return members + ([] if self.plan.queued else self.plan.input.members)

    @cached_property
    def queue_lengths(self) -> tuple[int, int]:
        """No longer than a neuron has synapses of each kind."""
        spikes = graded = 1
        for _, projection in self.plan.graph.projections():
            if isinstance(projection.synapses, Dense | Conv):
                synapses = projection.synapses.weight[0].size + 1
                spikes = max(spikes, synapses)
                if self.plan.signals[projection.source].width:
                    graded = max(graded, synapses)
        return min(spikes, SPIKE_ROWS), min(graded, GRADED_ROWS)

    @property
    def matrix_bits(self) -> set[int]:
        return {bits for layer in self.plan.layers for bits in layer.tables.matrix_bits}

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
    def calls(self) -> list[str]:
        """Every call of the runtime in the generated code."""
        code = [*(layer.code for layer in self.plan.layers), self.step, self.read]
        return re.findall(r"\bnd_(\w+)\(", "\n".join(code))

    def header(self) -> str:
        spikes, graded = self.queue_lengths
        members = [*self.shared_members, *(m for layer in self.plan.layers for m in layer.members)]
        return filled(
            RUNTIME / "interface.h",
            self.name,
            sizes="\n".join(self._sizes()),
            queue=f"uint32_t spike_rows[{spikes}];\n"
            f"struct {{\n    uint32_t row, value;\n}} graded_rows[{graded}];",
            state="\n".join(map(str, sorted(members, key=lambda each: -each.width))),
            events="",
        )

    def code(self) -> str:
        plan, bits = self.plan, self.matrix_bits
        used = {re.sub(r"_u\d_v\d", "", call) for call in self.calls}
        files = [file for file, calls in FILES.items() if used & set(calls.split())]
        widths = {"NIBBLES": {4}, "BYTES": {8, 16}, "HIGH_BYTES": {16}}
        kernels = sorted(set(re.findall(r"neurons_u(\d)_v(\d)", " ".join(self.calls))))
        parts = [
            comment(
                "Written by neurodeploy; export again rather than edit. First comes the runtime, "
                "then each layer's tables and function, and last the interface."
            ),
            f'#include "{self.name}.h"',
            "\n".join(f"#define ND_HAS_{k} {int(bool(bits & v))}" for k, v in widths.items()),
            *(filled(RUNTIME / file, self.name) for file in files),
            "\n".join(f"ND_NEURONS({u}, {v})" for u, v in kernels),
        ]
        for layer in plan.layers:
            parts.append(comment(f"---- {layer.title} ----"))
            parts += [*map(str, layer.tables.constants), renamed(layer.code, self.name)]
        if plan.queued:
            parts.append(f"#define ND_INPUT_MATRIX {plan.layers[0].name}_in0")
        else:
            parts.append(
                f"#define ND_INPUT_SIGNAL {plan.input.view()}\n"
                f"#define ND_INPUT_CHANNELS {plan.orders[self.graph.input.name]}"
            )
        parts += [filled(RUNTIME / "input.c", self.name), comment("---- The step ----")]
        parts += [renamed(self.read, self.name), renamed(self.step, self.name)]
        return "\n\n".join(part.strip() for part in parts if part) + "\n"

    def _sizes(self) -> list[str]:
        node, macro, bounds = self.graph.input, self.name.upper(), self.plan.input.bounds
        values = f"x * {macro}_INPUT_SCALE, rounded half to even" if node.scale else "whole counts"
        lines = [
            comment(f"The input has the shape {node.shape}. Its values are {values}."),
            f"#define {macro}_INPUTS {node.size}",
            f"#define {macro}_INPUT_MIN ({int(bounds.low)})",
            f"#define {macro}_INPUT_MAX {int(bounds.high)}",
            f"#define {macro}_INPUT_SCALE {_float(node.scale or 1)}",
            "",
            f"#define {macro}_OUTPUT_COUNT {len(self.graph.outputs)}",
        ]
        for index, output in enumerate(self.graph.outputs):
            name, number = self.graph.output_names[index], str(index or "")
            lines += [
                "",
                comment(f"Output {index}, {quoted(name)}, {output.shape}. {meaning(output)}"),
                f"#define {macro}_OUTPUTS{number} {prod(output.shape)}",
                f"#define {macro}_SCALE{number} {_float(output.scale)}",
            ]
        return lines


def meaning(output: Output) -> str:
    """How the integers become the model's answer."""
    text = f"Multiply it by {output.scale:.9g} for the model's units"
    text += ", and divide by the steps since the reset." if output.answer == "mean" else "."
    if output.host:
        text += f" It is left to you to apply {', then '.join(map(str, output.host))}."
    return text + " The model's answer is that of a sample's last step." * (output.answer != "each")


def _float(value: float) -> str:
    return f"({value:#.9g}f)"
