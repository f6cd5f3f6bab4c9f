"""The module that holds a pipeline for each kind of neuron, printed from the kind's step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from neurodeploy.ir import Array, Graph, Input, Node, Population, State, Sum
from neurodeploy.ir.ranges import Range, bounded_by, input_range
from neurodeploy.neurons.step import Operation, Step
from neurodeploy.targets.sources import indented, quoted
from neurodeploy.targets.verilog.pipeline import Pipeline, Value, Wire
from neurodeploy.targets.verilog.wiring import Pass, signed_bits

Fields = dict[str, int]  # the bits of each part of a word, from the lowest up


def parameters_of(node: Node) -> dict[str, Array]:
    return {"bias": getattr(node, "bias", np.zeros(1, np.int32)), **getattr(node, "parameters", {})}


def case(index: str, statements: list[str]) -> str:
    labels = [*range(len(statements) - 1), "default"]
    lines = (f"{label}: {each}" for label, each in zip(labels, statements, strict=True))
    return "\n".join([f"case ({index})", *indented(lines), "endcase"])


def summed(node: Node, signals: dict[str, Range]) -> Range:
    """Returns bounds on what a layer's projections give it, with its bias."""
    if isinstance(node, Sum | Population):
        return input_range(node.inputs, node.bias, signals)
    return Range(0, 0) if isinstance(node, Input | State) else signals[node.name]


class Circuit:
    """The one neuron that all layers of a kind pass through. Sums and maxima have no kind."""

    def __init__(self, graph: Graph, nodes: list[Node], signals: dict[str, Range]) -> None:
        assert graph.arithmetic
        self.nodes, first, own = nodes, nodes[0], [parameters_of(node) for node in nodes]
        values = {name: np.concatenate([each[name] for each in own]) for name in own[0]}
        ranges = [summed(node, signals) for node in nodes]
        synaptic = Range(min(each.low for each in ranges), max(each.high for each in ranges))
        step, bounds = Step((), "synaptic", {}), {"synaptic": synaptic}
        if isinstance(first, Population):
            step, bounds = bounded_by(replace(first, parameters=values), synaptic, graph.arithmetic)
        bias = Operation("synaptic", "add", ("sum", "bias"))
        step = replace(step, operations=(bias, *step.operations))
        self.step = step.given({} if values["bias"].any() else {"bias": 0})
        self.bits = {name: signed_bits(each.low, each.high) for name, each in bounds.items()}
        used = {name: each for name, each in values.items() if name in self.step.reads}
        self.constants = {k: int(v[0]) for k, v in used.items() if (v == v[0]).all()}
        varied = {name: each for name, each in used.items() if name not in self.constants}
        self.cell: Fields = {k: signed_bits(v.min(), v.max()) for k, v in varied.items()}
        self.carried = [name for name in step.after if name in step.reads]


class Circuits:
    """The circuits of a graph, and the signals that its layers take from them."""

    def __init__(self, graph: Graph, layers: Sequence[Pass], signals: dict[str, Range]) -> None:
        assert graph.arithmetic
        kinds: dict[object, list[Node]] = {}
        for layer in layers:
            if not isinstance(layer.node, Input | State):
                kinds.setdefault(getattr(layer.node, "kind", None), []).append(layer.node)
        self.circuits = [Circuit(graph, nodes, signals) for nodes in kinds.values()]
        self.circuit = {node.name: each for each in self.circuits for node in each.nodes}
        self.copied = [layer.node for layer in layers if isinstance(layer.node, State)]
        self.sum_bits = max((each.bits["synaptic"] for each in self.circuits), default=2)
        self.value_bits = max(signed_bits(*vars(signals[x.sends.name]).values()) for x in layers)
        self.state_bits = max([1, *(sum(self.states(each).values()) for each in self.circuits)])
        self.cell_bits = max([1, *(sum(each.cell.values()) for each in self.circuits)])
        self.signals = list(dict.fromkeys(map(self._signal, layers)))
        self.pipeline = Pipeline(graph.arithmetic)
        self._cases = list(self._printed())
        self.stages = max(2, *(stage for stage, _ in self._cases))

    def states(self, circuit: Circuit) -> Fields:
        """Returns the states that a later step or a later layer reads."""
        read = [each.variable for each in self.copied if self.circuit[each.source] is circuit]
        return {name: circuit.bits[name] for name in [*circuit.carried, *read]}

    def signal_of(self, layer: Pass) -> int:
        return self.signals.index(self._signal(layer))

    def _signal(self, layer: Pass) -> tuple[Circuit | None, bool, str, int]:
        """Returns the layer's circuit, whether it steps, and the state that it sends, shifted."""
        node, sent = layer.node, layer.sends
        circuit = self.circuit.get(node.source if isinstance(node, State) else node.name)
        variable, shift = (sent.variable, sent.shift) if isinstance(sent, State) else ("", 0)
        return circuit, node.name in self.circuit, variable, shift

    def _fields(self, word: str, fields: Fields, prefix: str) -> dict[str, Value]:
        found: dict[str, Value] = {}
        for (name, bits), end in zip(fields.items(), np.cumsum([*fields.values()]), strict=True):
            text = f"{word}[{end - 1}:{end - bits}]"
            text = f"at_rest ? {bits}'b0 : {text}" if word == "states_were" else text
            found[name] = self.pipeline.put(bits, text, 0, True, f"{prefix}_{name}")
        return found

    def _stepped(self, circuit: Circuit, prefix: str) -> dict[Any, Any]:
        """Prints a circuit, and returns all its values."""
        pipeline = self.pipeline
        names = ", ".join(quoted(node.name) for node in circuit.nodes[:3])
        more = f" and {len(circuit.nodes) - 3} more" * (len(circuit.nodes) > 3)
        kind = getattr(circuit.nodes[0], "kind", "Sums and maxima")
        pipeline.lines += ["", f"// {kind}: {names}{more}"]
        pipeline.label, total = f"{prefix}_sum", Wire("total", self.sum_bits, 1)
        values: dict[Any, Any] = dict(circuit.constants)
        values["sum"] = pipeline.of(circuit.bits["synaptic"], "{}", total, held=False)
        values.update(self._fields("parameters", circuit.cell, prefix).items())
        values.update(self._fields("states_were", self.states(circuit), prefix).items())
        for result, name, operands in circuit.step.operations:
            pipeline.lines.append(f"// {result} = {name}({', '.join(map(str, operands))})")
            pipeline.label, given = f"{prefix}_{result}", [values.get(x, x) for x in operands]
            values[result] = getattr(pipeline, name)(circuit.bits[result], *given)
        return values

    def _printed(self) -> Iterator[tuple[int, str]]:
        """Yields each signal's stage, and what is assigned there."""
        pipeline = self.pipeline
        stepped = {each: self._stepped(each, f"n{i}") for i, each in enumerate(self.circuits)}
        for index, (circuit, steps, variable, shift) in enumerate(self.signals):
            pipeline.lines += ["", f"// Signal {index}"]
            pipeline.label, kept = f"signal{index}", []
            if not circuit:
                value: Any = pipeline.put(self.value_bits, "frame_value", 0, True)
            else:
                values, step = stepped[circuit], circuit.step
                after = {name: values.get(each, each) for name, each in step.after.items()}
                value = values.get(step.spike, step.spike)
                if variable:
                    state = (after if steps else values)[variable]
                    value = pipeline.shift(32, pipeline.saturate(32, state), shift)
                kept = [(after[name], bits) for name, bits in self.states(circuit).items()] * steps
            spare = self.state_bits - sum(bits for _, bits in kept)
            parts = [(value, self.value_bits), *[(0, spare)] * bool(spare), *reversed(kept)]
            stage = max((x.stage for x, _ in parts if isinstance(x, Wire)), default=1)
            texts = (pipeline.text(x, stage, bits) for x, bits in parts)
            yield stage, ", ".join([f"valid[{stage}]", *texts])

    def parts(self) -> dict[str, str]:
        """Returns the parts of rtl/neurons.v."""
        names = [*self.pipeline.wires]
        rows = (", ".join(names[start : start + 6]) + "," for start in range(0, len(names), 6))
        return {
            "pipelines": "\n".join(self.pipeline.lines).strip(),
            "signals": case("signal", [f"chosen <= {{{text}}};" for _, text in self._cases]),
            "values": "\n".join(indented(rows)),
        }
