"""A neuron's step, recorded once as a list of operations. Each back end has a table of them.

add, subtract, multiply    as in Python. One factor is a number or a parameter
shift(x, bits)             x / 2**bits, rounded down
leak(x, kept)              x times a decay
scale(x, gain)             x times a gain, rounded to the nearest
count(x, threshold, most)  how many times x holds the threshold, from 0 to `most`
weigh(x, synaptic)         x plus the summed input, in units of state
charge(x, synaptic)        the same, wrapped to the state's width
saturate(x)                x, held within the state's width
greater, where, least, greatest
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partialmethod
from typing import NamedTuple

from neurodeploy.neurons.arithmetic import Arithmetic

Operand = str | int  # the name of a state, a parameter, "synaptic" or a result; or a number


class Operation(NamedTuple):
    result: str
    name: str
    operands: tuple[Operand, ...]


@dataclass(frozen=True, eq=False)
class Step:
    operations: tuple[Operation, ...]
    spike: Operand  # the result of a comparison or a count, or 0 for neurons that never fire
    after: Mapping[str, Operand]  # each state at the end of the step

    @cached_property
    def reads(self) -> frozenset[Operand]:
        """Returns all that the step uses. A state that is not among these need not be kept."""
        operands = (each for operation in self.operations for each in operation.operands)
        return frozenset([*operands, *self.after.values()])

    @cached_property
    def margins(self) -> tuple[Operation, ...]:
        """Returns the comparisons that a gradient depends on. Each is known by its margin, the
        first operand less the second."""
        deciding = {self.spike}
        for result, name, operands in self.operations:
            if result in self.varying and name in ("where", "least", "greatest"):
                deciding.add(operands[0] if name == "where" else result)
        return tuple(each for each in self.operations if each.result in deciding)

    @cached_property
    def varying(self) -> frozenset[Operand]:
        """Returns the values that have a gradient. As in snnTorch, a choice passes none to its
        condition, so a reset passes none to its spike."""
        found: set[Operand] = {"synaptic", *self.after}
        for result, name, operands in self.operations:
            if found.intersection(operands[name == "where" :]):
                found.add(result)
        return frozenset(found)

    def source(self, result: Operand) -> Operation | None:
        """Returns the operation that gives a result."""
        return next((each for each in self.operations if each.result == result), None)

    def given(self, known: Mapping[str, Operand], inside: Collection[Operand] = ()) -> Step:
        """Returns the step without the work that some knowledge makes needless.

        `known` gives values or other names for operands; a factor that keeps all is 1. `inside`
        names the values that cannot overflow.
        """
        values: dict[Operand, Operand] = {**known}  # type: ignore[dict-item]
        operations = []
        for result, name, operands in self.operations:
            operands = tuple(values.get(each, each) for each in operands)
            is_idle = name == "saturate" and (result in inside or operands[0] in inside)
            same = operands[0] if is_idle else _folded(name, operands)
            if same is not None:
                values.setdefault(result, same)
            elif result not in values:
                name = "weigh" if name == "charge" and result in inside else name
                operations.append(Operation(result, name, operands))
        spike = values.get(self.spike, self.spike)
        after = {state: values.get(each, each) for state, each in self.after.items()}
        needed, kept = {spike, *after.values()}, []
        for operation in reversed(operations):
            if operation.result in needed:
                needed.update(operation.operands)
                kept.append(operation)
        return Step(tuple(reversed(kept)), spike, after)


def _folded(name: str, operands: tuple[Operand, ...]) -> Operand | None:
    """Returns the result of an operation that its numbers settle, or else None."""
    match name, *operands:
        case ("add" | "subtract", x, 0) | ("add", 0, x) | ("multiply" | "leak" | "scale", x, 1):
            return x
        case ("multiply" | "leak" | "scale", _, 0) | (
            "multiply" | "leak" | "scale" | "shift",
            0,
            _,
        ):
            return 0
        case "where", condition, yes, no if condition == 0 or yes == no:
            return no
    return None


@dataclass(frozen=True)
class Term:
    """A value within a step. Computing with it records the operation."""

    neuron: Neuron
    name: str

    def _apply(self, name: str, other: Term | int) -> Term:
        return self.neuron.apply(name, self, other)

    __add__, __sub__ = partialmethod(_apply, "add"), partialmethod(_apply, "subtract")
    __mul__, __rshift__ = partialmethod(_apply, "multiply"), partialmethod(_apply, "shift")
    __gt__ = partialmethod(_apply, "greater")

    def __bool__(self) -> bool:
        raise TypeError("A step is the same for every value. Choose with neuron.where.")


class Neuron:
    """What a kind writes its step with. Its states and its parameters are its attributes."""

    def __init__(self, arithmetic: Arithmetic | None) -> None:
        self.arithmetic, self.operations = arithmetic, list[Operation]()

    def __getattr__(self, name: str) -> Term:
        return Term(self, name)

    def apply(self, name: str, *operands: Term | int) -> Term:
        given = tuple(each.name if isinstance(each, Term) else each for each in operands)
        self.operations.append(Operation(f"t{len(self.operations)}", name, given))
        return Term(self, self.operations[-1].result)

    leak, saturate = partialmethod(apply, "leak"), partialmethod(apply, "saturate")
    least, greatest = partialmethod(apply, "least"), partialmethod(apply, "greatest")
    where, scale = partialmethod(apply, "where"), partialmethod(apply, "scale")
    count = partialmethod(apply, "count")

    def charge(self, x: Term) -> Term:
        """Adds the summed input to a current, which overflows as the arithmetic says."""
        if not self.arithmetic or self.arithmetic.wraps:
            return self.apply("charge", x, self.synaptic)
        # Any larger input saturates the current too, but its product could leave 32 bits.
        most = 2 * self.arithmetic.never // self.arithmetic.unit
        bounded = self.greatest(self.least(self.synaptic, most), -most)
        return self.saturate(self.apply("weigh", x, bounded))
