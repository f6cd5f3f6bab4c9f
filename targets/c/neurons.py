"""A population's step as C, without what its parameters and its bounds make needless."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from neurodeploy.ir import Array, Graph, Population
from neurodeploy.ir.ranges import Range, bounded_step, without_input
from neurodeploy.neurons.arithmetic import GAIN_BITS, MOST_SPIKES
from neurodeploy.neurons.kind import Unit
from neurodeploy.neurons.step import Operand, Operation, Step
from neurodeploy.targets.c.text import RUNTIME, defines
from neurodeploy.targets.sources import filled, indented

TILE = 64  # The most neurons that are skipped together.
OPERATIONS = {
    "add": "nd_add({0}, {1})",
    "subtract": "nd_subtract({0}, {1})",
    "multiply": "nd_multiply({0}, {1})",
    "shift": "{0} >> {1}",
    "leak": "nd_leak({0}, {1}, 0)",
    "leak and add": "nd_leak({0}, {1}, {2})",
    "wide leak": "nd_leak_any({0}, {1})",
    "scale": "nd_times({0}, {1})",
    "count": "nd_spikes_in({0}, {1}, {2}, memory)",
    "weigh": "nd_weigh({0}, {1})",
    "charge": "nd_charge({0}, {1}, memory, {has_first:d})",
    "saturate": "nd_saturate({0}, memory)",
    "greater": "{0} > {1}",
    "where": "{0} ? {1} : {2}",
    "least": "{0} < {1} ? {0} : {1}",
    "greatest": "{0} > {1} ? {0} : {1}",
}


@dataclass(frozen=True)
class NeuronKernel:
    """The parts of runtime/population.c. Layers whose parts are the same share one kernel."""

    parameters: str
    memory: str
    step: str

    def code(self, name: str) -> str:
        return filled(RUNTIME / "population.c", "network", **vars(self)).replace("nd_kind", name)


def arithmetic_defines(graph: Graph, arrays: int) -> str:
    """`arrays` is the most that a layer keeps beside its sums and its mask."""
    assert graph.arithmetic
    return defines(
        ND_STATE_MAX=f"INT32_C({graph.arithmetic.state_max:#x})",
        ND_UNIT=graph.arithmetic.unit,
        ND_ROUNDS_DOWN=graph.arithmetic.rounds_down,
        ND_GAIN_BITS=GAIN_BITS,
        ND_MOST_SPIKES=MOST_SPIKES,
        ND_STATES=arrays,
        ND_TILE=TILE,
    )


class PrintedNeurons:
    """Has a population's `kernel`, the parameters of its `cells`, and the `widths` of its states.

    A width is in bytes. One state that is read, and that no later step needs, replaces the sums.
    """

    def __init__(self, graph: Graph, node: Population, signals: dict[str, Range]) -> None:
        assert graph.arithmetic
        step, self.bounds = bounded_step(node, signals, graph.arithmetic)
        self.idle = without_input(step, self.bounds, graph.arithmetic)
        self.state_max = graph.arithmetic.state_max
        self.used = {each for operation in step.operations for each in operation.operands}
        self.remembered = [name for name in step.after if name in step.reads]
        read = [each.variable for each in graph.states(node.name)]
        self.in_sums = next((name for name in read if name not in step.reads), None)
        self.widths = {
            name: 2 if self.bounds[name].peak < 2**15 else 4
            for name in step.after
            if name in step.reads or (name in read and name != self.in_sums)
        }
        # No state passes its limit, so no higher threshold is needed.
        stored = {k: np.minimum(v, graph.arithmetic.state_max) for k, v in node.parameters.items()}
        stored |= {
            k: v << 30 - graph.arithmetic.decay_bits for k, v in node.named(Unit.DECAY).items()
        }
        used = {name: values for name, values in stored.items() if name in step.reads}
        used = used or {"drive": node.drive}  # C has no empty struct.
        short = {name: values for name, values in node.named(Unit.GAIN).items() if name in used}
        self.cells: dict[str, Array] = {k: v for k, v in used.items() if k not in short} | short
        self.cell_bytes = 4 * (len(used) - len(short) // 2)
        types = {"int32_t": [name for name in used if name not in short], "int16_t": [*short]}
        members = (f"{kind} {', '.join(names)};" for kind, names in types.items() if names)
        self.counts = node.most_spikes > 1
        arrays = enumerate([*self.widths, *["spikes"] * self.counts])
        pointers = (f"void *const {name}_of = memory->states[{index}];" for index, name in arrays)
        # What the whole layer shares stays in a register.
        self.shared = [name for name in used if name in step.reads and np.ptp(used[name]) == 0]
        held = (f"const int32_t {name} = cell->{name};" for name in self.shared)
        parts = members, [*pointers, *held], self._lines(step)
        self.kernel = NeuronKernel(*("\n".join(lines) for lines in parts))

    def _lines(self, step: Step) -> Iterator[str]:
        """Yields the step. Most neurons neither fire nor saturate, and take a shorter path."""
        for name in self.remembered:
            yield f"const int32_t {name}_was = nd_load({name}_of, {self.widths[name]}, at);"
        step = self._with_leaks(step)
        tests = (x for x in step.operations if x.name == "greater" and x.result != step.spike)
        if was_above := next((x for x in tests if x.operands == ("v", "threshold")), None):
            yield f"if (ND_RARELY(v_was > {self._text('threshold')})) {{"
            yield from (*indented(self._to_the_end(step)), "} else {")
            yield from (*indented(self._by_outcome(step.given({was_above.result: 0}))), "}")
        else:
            yield from self._by_outcome(step)

    def _by_outcome(self, step: Step) -> Iterator[str]:
        spike = step.source(step.spike)
        if not spike or spike.operands[1:] != ("threshold",):
            yield from self._to_the_end(step)
            return
        limit = step.source(spike.operands[0])
        first = limit if limit and limit.name == "saturate" else spike
        start, membrane = step.operations.index(first), first.operands[0]
        rest = replace(step, operations=step.operations[start:])
        quiet = rest.given({spike.result: 0}, [membrane] if first is limit else [])
        test = f"{self._text(membrane)} > {self._text('threshold')}"
        if first is limit:
            sinks = self.idle[str(membrane)].low < -self.state_max
            test += f" || ({'is_fed && ' * (not sinks)}{self._text(membrane)} < -ND_STATE_MAX)"
        yield from self._computed(step.operations[:start])
        yield from (f"if (ND_RARELY({test})) {{", *indented(self._to_the_end(rest)))
        yield from ("} else {", *indented(self._to_the_end(quiet)), "}")

    def _with_leaks(self, step: Step) -> Step:
        """Returns the step with each leak in the quickest form that holds its operand."""
        operations = []
        for each in step.operations:
            leak = step.source(each.operands[0]) if each.name == "add" else each
            if leak and leak.name == "leak" and self.bounds[str(leak.operands[0])].peak >= 2**29:
                each = each._replace(name="wide leak") if each is leak else each
            elif leak and leak.name == "leak" and each is not leak:
                each = Operation(each.result, "leak and add", (*leak.operands, each.operands[1]))
            operations.append(each)
        return replace(step, operations=tuple(operations)).given({})

    def _to_the_end(self, step: Step) -> Iterator[str]:
        yield from self._computed(step.operations)
        for name, value in step.after.items():
            if name in self.widths:
                yield f"nd_store({name}_of, {self.widths[name]}, at, {self._text(value)});"
                if name in self.remembered:
                    yield f"changes = nd_compare(changes, {name}_was, {self._text(value)});"
            elif name == self.in_sums:
                yield f"*sum = (uint32_t){self._text(value)};"
            elif value not in self.used:  # The compiler would warn.
                yield f"(void){self._text(value)};"
        if self.counts:
            yield f"nd_store(spikes_of, 1, at, {step.spike});"
        if step.spike:
            yield from (f"if ({step.spike})", "    changes = 1, nd_mark(memory->spikes, at);")

    def _computed(self, operations: Iterable[Operation]) -> Iterator[str]:
        for result, name, operands in operations:
            text = OPERATIONS[name].format(*map(self._text, operands), has_first=operands[0] != 0)
            yield f"const int32_t {result} = {text};"

    def _text(self, operand: Operand) -> str:
        if operand in self.cells and operand not in self.shared:
            return f"cell->{operand}"
        if operand in self.widths:
            return f"{operand}_was"
        return str(operand)
