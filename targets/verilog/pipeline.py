"""The operations of a neuron's step as a pipeline, with at most one carry chain in a stage."""

from dataclasses import dataclass
from itertools import product

from neurodeploy.neurons.arithmetic import GAIN_BITS, MOST_SPIKES, Arithmetic
from neurodeploy.targets.verilog.wiring import signed_bits

LIMB = 15  # bits of a factor's lower parts, so that each is a signed number of 16 bits


@dataclass(frozen=True)
class Wire:
    """A signed value, in the stage of the pipeline in which it is known."""

    name: str
    bits: int
    stage: int


Value = Wire | int


def bits_of(x: Value) -> int:
    return x.bits if isinstance(x, Wire) else signed_bits(x, x)


class Pipeline:
    """Each operation takes the most bits that its result needs, and wraps to those."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic, self.multipliers, self.registers = arithmetic, 0, 0
        self.lines: list[str] = []
        self.wires: dict[str, Wire] = {}
        self.label = ""  # It begins the names of new wires.

    def put(self, bits: int, text: str, stage: int, held: bool, name: str = "") -> Wire:
        """Returns a new wire with this expression, or a register if it is `held`."""
        name = name or self.label
        names = (f"{name}_{number}" if number else name for number in range(len(self.wires) + 1))
        name = next(each for each in names if each not in self.wires)
        start = f"signed [{bits - 1}:0] {name}"
        assigned = f"reg {start}; always @(posedge clk) {name} <=" if held else f"wire {start} ="
        self.lines.append(f"{assigned} {text};")
        self.registers += bits * held
        self.wires[name] = Wire(name, bits, stage + held)
        return self.wires[name]

    def at(self, x: Wire, stage: int) -> Wire:
        """Returns a value as it is in a later stage, through as many registers as that takes."""
        if x.stage == stage:
            return x
        if (name := f"{x.name}_in{stage}") not in self.wires:
            self.put(x.bits, self.at(x, stage - 1).name, stage - 1, True, name)
        return self.wires[name]

    def text(self, x: Value, stage: int, bits: int) -> str:
        """Returns an expression for a value, extended or cut to so many bits."""
        if not isinstance(x, Wire):
            x = (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
            return f"{bits}'sd{x}" if x >= 0 else f"(-{bits}'sd{-x})"
        name = self.at(x, stage).name
        if bits > x.bits:
            return f"$signed({{{{{bits - x.bits}{{{name}[{x.bits - 1}]}}}}, {name}}})"
        return name if bits == x.bits else f"$signed({name}[{bits - 1}:0])"

    def of(
        self, bits: int, form: str, *operands: Value | tuple[Value, int], held: bool = True
    ) -> Wire:
        """Fills a form with operands, which have the result's bits unless they come with others."""
        sized = [each if isinstance(each, tuple) else (each, bits) for each in operands]
        stage = max((x.stage for x, _ in sized if isinstance(x, Wire)), default=1)
        return self.put(bits, form.format(*(self.text(x, stage, n) for x, n in sized)), stage, held)

    def wire(self, x: Value, bits: int = 0) -> Wire:
        if isinstance(x, Wire) and x.bits >= bits:
            return x
        return self.of(max(bits, bits_of(x)), "{}", x, held=False)

    def add(self, bits: int, x: Value, y: Value, sign: str = "+") -> Wire:
        return self.of(min(bits, max(bits_of(x), bits_of(y)) + 1), f"{{}} {sign} {{}}", x, y)

    def subtract(self, bits: int, x: Value, y: Value) -> Wire:
        return self.add(bits, x, y, "-")

    def shift(self, bits: int, x: Value, by: int) -> Wire:
        x = self.wire(x, by + 2)
        if (bits := min(bits, x.bits - by)) == x.bits:
            return x
        return self.put(bits, f"{x.name}[{by + bits - 1}:{by}]", x.stage, False)

    def raised(self, x: Value, by: int) -> Value:
        if not isinstance(x, Wire):
            return x << by
        return self.put(x.bits + by, f"{{{x.name}, {by}'b0}}", x.stage, False) if by else x

    def greater(self, bits: int, x: Value, y: Value) -> Wire:
        both = max(bits_of(x), bits_of(y))
        return self.of(2, "{{1'b0, {} > {}}}", (x, both), (y, both))

    def where(self, bits: int, condition: Value, yes: Value, no: Value) -> Wire:
        bits, test = min(bits, max(bits_of(yes), bits_of(no))), (condition, bits_of(condition))
        return self.of(bits, "{} != 0 ? {} : {}", test, yes, no, held=False)

    def least(self, bits: int, x: Value, y: Value) -> Wire:
        return self.where(bits, self.greater(2, x, y), y, x)

    def greatest(self, bits: int, x: Value, y: Value) -> Wire:
        return self.where(bits, self.greater(2, x, y), x, y)

    def multiply(self, bits: int, x: Value, y: Value, plus: Value = 0) -> Wire:
        """Multiplies in parts that a multiplier takes whole."""
        terms = [] if plus == 0 else [plus]
        for (up, one), (further, other) in product(self._limbs(x), self._limbs(y)):
            stage, name = max(one.stage, other.stage), f"{self.label}_part{self.multipliers}"
            ports = f"clk, {self.at(one, stage).name}, {self.at(other, stage).name}, {name}"
            self.wires[name] = part = Wire(name, one.bits + other.bits, stage + 1)
            self.lines.append(f"wire signed [{part.bits - 1}:0] {name};")
            self.lines.append(f"network_product #({one.bits}, {other.bits}) {name}_of ({ports});")
            terms.append(self.raised(part, up + further))
            self.multipliers, self.registers = self.multipliers + 1, self.registers + part.bits
        total = self.wire(terms[0])
        for term in terms[1:]:
            total = self.add(bits, total, term)
        return total

    def _limbs(self, value: Value) -> list[tuple[int, Wire]]:
        x = self.wire(value)
        starts = range(0, x.bits - 1, LIMB)
        parts = [f"{{1'b0, {x.name}[{start + LIMB - 1}:{start}]}}" for start in starts[:-1]]
        lower = [self.put(LIMB + 1, part, x.stage, False) for part in parts]
        return list(zip(starts, [*lower, self.shift(LIMB + 1, x, starts[-1])], strict=True))

    def leak(self, bits: int, x: Value, kept: Value) -> Wire:
        by, x = self.arithmetic.decay_bits, self.wire(x)
        sign = f"{{1'b0, {{{by}{{{x.name}[{x.bits - 1}]}}}}}}"
        to_zero = 0 if self.arithmetic.rounds_down else self.put(by + 1, sign, x.stage, False)
        return self.shift(bits, self.multiply(bits + by, x, kept, to_zero), by)

    def scale(self, bits: int, x: Value, gain: Value) -> Wire:
        product = self.multiply(bits + GAIN_BITS, x, gain, 2 ** (GAIN_BITS - 1))
        return self.shift(bits, product, GAIN_BITS)

    def count(self, bits: int, x: Value, threshold: Value, most: Value) -> Wire:
        """Divides in as many steps as the count has bits. A larger quotient sets them all."""
        divisor, rest = self.greatest(32, threshold, 1), x
        spikes: Value = 0
        for bit in reversed(range(min(bits, bits_of(MOST_SPIKES)) - 1)):
            less = self.subtract(64, rest, self.raised(divisor, bit))
            fits = self.put(2, f"{{1'b0, !{less.name}[{less.bits - 1}]}}", less.stage, False)
            rest = self.where(bits_of(x), fits, less, rest)
            spikes = self.of(bits, f"{{}} | {{}} <<< {bit}", spikes, fits, held=False)
        return self.least(bits, spikes, most)

    def weigh(self, bits: int, x: Value, synaptic: Value) -> Value:
        weighed = self.raised(synaptic, self.arithmetic.unit.bit_length() - 1)
        if x == 0:
            return self.of(min(bits, bits_of(weighed)), "{}", weighed, held=False)
        return self.add(bits, x, weighed)

    def charge(self, bits: int, x: Value, synaptic: Value) -> Wire:
        total, never = self.wire(self.weigh(32, x, synaptic), 0), self.arithmetic.never
        total, above, below = self._beyond(total)
        above += f" && {total.name} != {self.text(never, 0, total.bits)}"
        down, up, none = (self.text(each * never, 0, total.bits) for each in (-2, 2, 0))
        fold = f"{above} ? {down} : {below} ? {up} : {none}"
        return self.add(min(bits, total.bits), total, self.put(total.bits, fold, total.stage, True))

    def saturate(self, bits: int, x: Value) -> Wire:
        x, above, below = self._beyond(x)
        bits, most = self.arithmetic.state_bits, self.arithmetic.state_max
        high, low, same = (self.text(each, x.stage, bits) for each in (most, -most, x))
        return self.put(bits, f"{above} ? {high} : {below} ? {low} : {same}", x.stage, True)

    def _beyond(self, value: Value) -> tuple[Wire, str, str]:
        """Returns a wire, and tests of its bits for being above and below a state's range."""
        low = self.arithmetic.state_bits - 1
        x = self.wire(value, low + 2)
        sign, upper = f"{x.name}[{x.bits - 1}]", f"{x.name}[{x.bits - 2}:{low}]"
        return x, f"!{sign} && |{upper}", f"{sign} && (!(&{upper}) || {x.name}[{low - 1}:0] == 0)"
