"""The kernel that turns a buffer of currents into spikes, and clears it for its next use.

Its loops are written here, and each kind's step is printed into them. A step in integers is printed
twice. The quick form runs for as long as no value is near an overflow, and hands the rest to the
careful form, which counts the overflows.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.neurons.arithmetic import GAIN_BITS, MOST_SPIKES, WIDE_MAX, Arithmetic
from neurodeploy.neurons.kind import Kind, record
from neurodeploy.neurons.step import Operand, Step
from neurodeploy.sim.jit import PRINTED, function, helper, kernel, specialized
from neurodeploy.sim.lanes import (  # noqa: F401
    REGISTER_BYTES,
    as_type,
    bits,
    count_bits,
    excess,
    like,
    load,
    load_quarters,
    lowest_bit,
    store,
    store_quarters,
    where,
)

COUNTS = ("wraps", "changes", "saturations", "wide_sums")  # The notes of integers begin with these.
WRAPS, CHANGES, SATURATIONS, WIDE_SUMS = range(4)
LANES = max(REGISTER_BYTES, 32)  # neurons at once
RESUME, KEEP, STRAYED = range(3)  # the flags of `_advance`

REAL = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "greater": "{0} > {1}",
    "where": "where({0}, {1}, {2})",
    "least": "where({0} < {1}, {0}, {1})",
    "greatest": "where({0} > {1}, {0}, {1})",
    "shift": "{0} * 0.5**{last}",
    "leak": "{0} * {1}",
    "scale": "{0} * {1}",
    "count": "_count({0}, {1}, {2})",
    "charge": "_noted({0} + {1}, notes, 0)",
    "saturate": "_noted({0}, notes, 2 * LANES)",
}
QUICK = REAL | {
    "shift": "{0} >> {1}",
    "leak": "_leak({0}, {1}, {a.decay_bits}, {a.rounds_down})",
    "scale": "_scale({0}, {1})",
    "count": "_whole_count({0}, {1}, {2}, {a.state_bits} <= 24)",
    "weigh": "{0} + {1} * {a.unit}",
    "charge": "{0} + {1} * {a.unit}",
    "saturate": "{0}",
}
COUNTED = "{0} + _counted({1}, {a.sum_max}, notes) * {a.unit}"
CAREFUL = QUICK | {
    "weigh": COUNTED,
    "count": f"_saturate({QUICK['count']}, 0, {MOST_SPIKES}, notes)",
    "charge": f"_wrap({COUNTED}, {{1}}, {{a.state_max}}, notes)",
    "saturate": "_saturate({0}, {a.state_min}, {a.state_max}, notes)",
}
WIDE = QUICK | {
    "count": "_whole_count({0}, {1}, {2}, False)",
    "charge": "_fold({0} + {1} * {a.unit}, {a.state_max})",
    "saturate": f"_clip({{0}}, {-WIDE_MAX}, {WIDE_MAX})",
}


@helper
def _any(vector: Any) -> bool:
    return bits(vector != 0) != 0


@helper
def _leak(x: Any, kept: Any, shift: int, rounds_down: bool) -> Any:
    # The product needs over 32 bits. Each of two halves fits, which doubles a register's lanes.
    low = (1 << shift) - 1
    rest = (x & low) * kept if rounds_down else (x & low) * kept + ((x >> 31) & low)
    return (x >> shift) * kept + (rest >> shift)


@helper
def _scale(x: Any, gain: Any) -> Any:
    rest = (x & ((1 << GAIN_BITS) - 1)) * gain + (1 << (GAIN_BITS - 1))
    return (x >> GAIN_BITS) * gain + (rest >> GAIN_BITS)


@helper
def _count(x: Any, threshold: Any, most: Any) -> Any:
    # The lanes that pad a frame have no threshold.
    quotient = where(x > 0, x / threshold, like(x, 0))
    return like(x, as_type(where(quotient < most, quotient, most), np.int32(0)))


@helper
def _whole_count(x: Any, threshold: Any, most: Any, is_narrow: bool) -> Any:
    # Vectors cannot divide integers. In floats that hold x, no quotient rounds up to a whole one.
    threshold = where(threshold < 1, 1, threshold)
    if is_narrow:
        narrow = as_type(x, np.float32(0))
        return like(x, _count(narrow, threshold, like(narrow, most)))
    wide = as_type(x, np.float64(0))
    return like(x, _count(wide, threshold, like(wide, most)))


@helper
def _counted(synaptic: Any, most: int, notes: Array) -> Any:
    notes[WIDE_SUMS] += count_bits(bits((synaptic > most) | (synaptic < -most - 1)))
    return synaptic


@helper
def _fold(x: Any, most: int) -> Any:
    return where(x > most + 1, x - (2 * most + 2), where(x < -most, x + (2 * most + 2), x))


@helper
def _wrap(x: Any, synaptic: Any, most: int, notes: Array) -> Any:
    folded, huge = _fold(x, most), (synaptic > 2 * most + 1) | (synaptic < -2 * most - 1)
    notes[WRAPS] += count_bits(bits((folded != x) | huge))
    return folded


@helper
def _clip(x: Any, least: int, most: int) -> Any:
    return where(x < least, least, where(x > most, most, x))


@helper
def _saturate(x: Any, least: int, most: int, notes: Array) -> Any:
    clipped = _clip(x, least, most)
    notes[SATURATIONS] += count_bits(bits(clipped != x))
    return clipped


@helper
def _noted(x: Any, notes: Array, at: int) -> Any:
    highest, lowest = load(notes, at, LANES), load(notes, at + LANES, LANES)
    store(notes, at, where(x > highest, x, highest))
    store(notes, at + LANES, where(x < lowest, x, lowest))
    return x


# `_printed` writes these for each kind and form.
IS_QUICK = IS_CAREFUL = False
_constants = _resume = _keep = _step = _is_apart = _shadow = PRINTED


def _advance(
    currents: Array,
    first: int,
    few: int,
    parameters: Array,
    state: Array,
    flags: Array,
    opens: int,
    closes: int,
    spikes: Array,
    traces: Array,
    traced: int,
    trace_start: int,
    notes: Array,
    begins: Array,
) -> int:
    """Runs the neurons from `first` on through frames that are ordered (step, sample).

    `parameters` has the bias and then the kind's own, and repeats along the frame. `state` is (2,
    states, samples, padded size). Where the frames open a block, it is read only with the flag
    RESUME; where they close it, it is written only with KEEP. Its second half is what saturation
    has taken: zeros, until STRAYED is set. `traces` gets the values whose `trace_bits` are in
    `traced`. `notes` gets the COUNTS or, in floats, the extremes of the currents and of the other
    states.

    A vector's quarters are neighbours. In a layer of only a `few` neurons, which would leave most
    of them empty, they are the same neurons in four samples.

    The quick form notes in `begins` where each vector had to stop, and returns whether any did.
    """
    period, samples, size = parameters.shape[1], state.shape[2], state.shape[3]
    steps, width = len(currents) // samples, currents.shape[1]
    resume, keep, stopped = flags[RESUME] or not opens, flags[KEEP] or not closes, 0
    together, apiece, gap = (4, LANES // 4, size) if few else (1, LANES, LANES // 4)
    vector = -1
    for sample in range(0, samples, together):
        phase = first % period
        for base in range(0, few or width, apiece):
            bias, constants = _constants(parameters, phase, 0 if few else gap)
            phase, zero = phase + apiece if phase + apiece < period else 0, like(bias, 0)
            vector, own = vector + 1, (sample * size + first + base, samples * size, gap)
            step = begins[vector] if IS_CAREFUL else 0
            if IS_CAREFUL and step == steps:
                continue
            states = _resume(state, own, resume or step > 0, zero)
            apart = flags[STRAYED] and _is_apart(state, own)
            now, at = (step * samples + sample) * width + base, own[0] + step * samples * size
            last = 0 if IS_QUICK and apart else steps
            while step < last:
                synaptic, count = (
                    load_quarters(currents, now, gap, LANES) + bias,
                    notes[SATURATIONS],
                )
                shown = spikes, at, gap, traces, traced, trace_start
                after, fired, risky = _step(states, constants, synaptic, notes, shown)
                if risky:
                    break
                if IS_CAREFUL and (apart or notes[SATURATIONS] != count):
                    seen = states, after, fired, traced
                    notes[CHANGES] += _shadow(seen, constants, synaptic, state, own)
                    apart, flags[STRAYED] = _is_apart(state, own), True
                store_quarters(currents, now, gap, zero)
                states, step = after, step + 1
                now, at = now + samples * width, at + samples * size
            begins[vector], stopped = step, stopped | (step < steps)
            if keep or step < steps:
                _keep(state, own, states)
    return stopped


@kernel
def add_in_turn(
    x: Array,
    weights: Array,
    u: Array,
    flags: Array,
    opens: int,
    most: int,
    notes: Array,
    currents: Array,
) -> None:
    """Adds one step's spikes to the current `u`, which saturates after each. `currents` has the
    change of u so far. `weights` has a row for each of x's places."""
    width = currents.shape[1]
    for at in range(0, currents.size, LANES):
        sample, base = divmod(at, width)
        given = load(currents, at, LANES)
        before = load(u, at, LANES) if flags[RESUME] or not opens else like(given, 0)
        held = unbounded = before + given
        for first in range(0, x.shape[1], LANES):
            events = bits(load(x[sample], first, LANES) != 0)
            while events:
                place = first + lowest_bit(events)
                weighed = load(weights, place * width + base, LANES) * np.int32(x[sample, place])
                held, unbounded = _clip(held + weighed, -most - 1, most), unbounded + weighed
                events &= events - 1
        notes[WRAPS] += count_bits(bits(held != unbounded))
        store(currents, at, held - before)


@cache
def advance_kernel(kind: Kind, step: Step, arithmetic: Arithmetic | None, quick: bool) -> Any:
    source = "\n".join(_printed(kind, step, arithmetic, quick))
    return specialized(_advance, source)


def trace_bits(kind: Kind, step: Step, arithmetic: Arithmetic | None) -> dict[str, int]:
    """Returns a bit for each value that can be traced: the states, and then the margins.

    A value has the same bit in every form of a kind's step.
    """
    names = [*kind.states, *(each.result for each in record(kind, arithmetic).margins)]
    present = {*kind.states, *(each.result for each in step.margins)}
    return {name: 1 << place for place, name in enumerate(names) if name in present}


def variable(operand: Operand) -> str:
    """Returns an operand's text. The prefix keeps a kind's names apart from the kernel's."""
    return f"n_{operand}" if isinstance(operand, str) else f"like(n_synaptic, {operand})"


def _printed(kind: Kind, step: Step, arithmetic: Arithmetic | None, quick: bool) -> Iterator[str]:
    """Yields the source of the names that `_advance` lacks."""
    rows, names = list(enumerate(kind.states)), ", ".join(map(variable, kind.states))
    after = ", ".join(variable(each) for each in step.after.values())
    taking = f"{', '.join(map(variable, kind.parameters))} = constants"
    fired = variable(step.spike) if step.spike else "(n_synaptic != n_synaptic)"
    places = [f"state, own[0] + {row} * own[1], own[2]" for row in range(2 * len(rows))]
    lost = places[len(rows) :]

    def computed(table: dict[str, str]) -> Iterator[str]:
        for result, name, operands in step.operations:
            text = table[name].format(*map(variable, operands), last=operands[-1], a=arithmetic)
            yield f"{variable(result)} = {text}"

    yield f"IS_QUICK, IS_CAREFUL = {quick}, {bool(arithmetic) and not quick}"
    starts = (f"{row} * parameters.shape[1] + at" for row in range(len(kind.parameters) + 1))
    bias, *others = (f"load_quarters(parameters, {start}, gap, LANES)" for start in starts)
    yield function("_constants(parameters, at, gap)", f"return {bias}, ({', '.join(others)})")
    loads = (f"load_quarters({places[row]}, LANES) if resume else zero" for row, _ in rows)
    yield function("_resume(state, own, resume, zero)", f"return {', '.join(loads)}")
    stores = (f"store_quarters({places[k]}, states[{k}])" for k, s in rows if s in step.reads)
    yield function("_keep(state, own, states)", *stores, "return")
    tests = (f"_any(load_quarters({place}, LANES))" for place in lost)
    yield function("_is_apart(state, own)", f"return {' or '.join(tests)}")
    yield function(
        "_step(states, constants, n_synaptic, notes, shown)",
        f"{names} = states",
        taking,
        *computed(QUICK if quick else CAREFUL if arithmetic else REAL),
        f"if {_risk(step, arithmetic) if quick and arithmetic else False}:",
        f"    return states, {fired}, True",
        *_shown(kind, step, arithmetic),
        f"return ({after}), {fired}, False",
    )
    head = "_shadow(seen, constants, n_synaptic, state, own)"
    if quick or not arithmetic:
        yield function(head, "return 0")
        return
    can_fire = f"bits(n_threshold < {arithmetic.state_max})" if step.spike else 0
    yield function(
        head,
        "before, narrow, fired, traced = seen",
        *(f"{variable(name)} = before[{k}] + load_quarters({lost[k]}, LANES)" for k, name in rows),
        taking,
        *computed(WIDE),
        f"wide, changed = ({after}), bits({fired} != fired) & {can_fire}",
        *(f"store_quarters({lost[k]}, wide[{k}] - narrow[{k}])" for k, _ in rows),
        *(f"changed |= bits(wide[{k}] != narrow[{k}]) * (traced >> {k} & 1)" for k, _ in rows),
        "return count_bits(changed)",
    )


def _shown(kind: Kind, step: Step, arithmetic: Arithmetic | None) -> Iterator[str]:
    """Yields the lines that store the spikes and the traces."""
    cut = f"_clip({{}}, {arithmetic.state_min}, {arithmetic.state_max})" if arithmetic else "{}"
    values = {k: cut.format(variable(v)) for k, v in step.after.items()}
    values |= {each.result: " - ".join(map(variable, each.operands[:2])) for each in step.margins}
    yield "spikes, at, gap, traces, traced, start = shown"
    if step.spike:
        yield f"store_quarters(spikes, at, gap, {variable(step.spike)})"
    yield "if traced:"
    for name, bit in trace_bits(kind, step, arithmetic).items():
        yield f"    if traced & {bit}:"
        yield f"        store_quarters(traces, start + at, gap, {values[name]})"
        yield "        start += traces.shape[1]"


def _risk(step: Step, arithmetic: Arithmetic) -> str:
    """Returns the test of whether the careful form could count or change anything."""
    most, tests = arithmetic.state_max, []
    for result, name, operands in step.operations:
        if name in ("weigh", "charge"):
            quiet = min(arithmetic.sum_max, most // arithmetic.unit)
            tests.append(f"excess({variable(operands[1])}, {quiet})")
        if name == "saturate" or (name == "charge" and operands[0] != 0):
            tests.append(f"excess({variable(result)}, {most})")
        if name == "count":
            tests.append(f"excess({variable(result)}, {MOST_SPIKES})")
    return f"_any({' | '.join(tests)})"
