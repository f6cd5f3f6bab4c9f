"""Kernels that turn a buffer of currents into a signal, and clear it for its next use.

`currents` holds the neurons from `first` on. Parameters repeat along the frame, so that a
per-channel value needs no copy for each neuron.
"""

from functools import cache
from typing import Any

from numba import types
from numba.extending import overload

from neurodeploy.ir import Array, Population, Reset
from neurodeploy.ir.widths import (
    CHIP_SUM_MAX,
    DECAY_BITS,
    DECAY_ONE,
    STATE_MAX,
    STATE_SPAN,
    STATE_UNIT,
    WIDE_MAX,
)
from neurodeploy.sim.jit import INLINED, helper, kernel, variant
from neurodeploy.sim.lanes import REGISTER_BYTES, bits, count_bits, excess, like, load, store, where
from neurodeploy.sim.signal_kernels import WORD

RULES = (
    Reset.NONE,
    Reset.ZERO,
    Reset.ZERO_DELAYED,
    Reset.ZERO_REFRACTORY,
    Reset.SUBTRACT,
    Reset.SUBTRACT_DELAYED,
    Reset.SUBTRACT_GUARDED,
)
NONE, ZERO, ZERO_DELAYED, ZERO_REFRACTORY, SUBTRACT, SUBTRACT_DELAYED, SUBTRACT_GUARDED = range(7)
PARAMETERS = ("alpha", "beta", "bias", "drive", "threshold", "v_reset")
COUNTS = ("wraps", "changes", "saturations", "wide_sums")  # the start of a Program's notes
LANES = max(REGISTER_BYTES, 32)  # neurons at once
RESUME, KEEP, STRAYED = range(3)  # the flags of `advance`


def _by_arithmetic(real: Any, fixed: Any) -> Any:
    """One function for kernels: `real` on a Network's floats, `fixed` on a Program's integers."""

    def function(*args: Any) -> Any: ...

    @overload(function, strict=False, jit_options=INLINED)
    def choose(*args: Any) -> Any:
        chosen = helper(real if isinstance(args[0].dtype, types.Float) else fixed)
        return lambda *args: chosen(*args)

    return function


@helper
def _any(vector: Any) -> bool:
    return bits(vector != 0) != 0


def _leak_fixed(x: Any, kept: Any) -> Any:
    # x * kept needs 36 bits. In two halves it fits 32, which doubles the lanes in a register.
    low = DECAY_ONE - 1
    return (x >> DECAY_BITS) * kept + (((x & low) * kept + ((x >> 31) & low)) >> DECAY_BITS)


def _charge_real(u: Any, synaptic: Any, notes: Array) -> Any:
    u = u + synaptic
    _note_extremes(u, notes, 0)
    return u


def _charge_fixed(u: Any, synaptic: Any, notes: Array) -> Any:
    u = u + synaptic * STATE_UNIT
    if _any(excess(u, STATE_MAX) | excess(synaptic, CHIP_SUM_MAX)):
        notes[3] += count_bits(bits((synaptic > CHIP_SUM_MAX) | (synaptic < -CHIP_SUM_MAX - 1)))
        above, below = u > STATE_MAX + 1, u < -STATE_MAX
        huge = (synaptic > STATE_SPAN - 1) | (synaptic < 1 - STATE_SPAN)
        notes[0] += count_bits(bits(above | below | huge))
        u = where(above, u - STATE_SPAN, where(below, u + STATE_SPAN, u))
    return u


@helper
def _clip(x: Any, top: int) -> Any:
    x = where(x > top, top, x)
    return where(x < -top, -top, x)


def _clamp_real(v: Any, top: int, notes: Array) -> Any:
    _note_extremes(v, notes, 2 * LANES)
    return v


def _clamp_fixed(v: Any, top: int, notes: Array) -> Any:
    if top != STATE_MAX:
        return _clip(v, top) if top else v
    if not _any(excess(v, STATE_MAX)):
        return v
    clamped = _clip(v, top)
    notes[2] += count_bits(bits(clamped != v))
    return clamped


@helper
def _note_extremes(x: Any, notes: Array, at: int) -> None:
    highest, lowest = load(notes, at, LANES), load(notes, at + LANES, LANES)
    store(notes, at, where(x > highest, x, highest))
    store(notes, at + LANES, where(x < lowest, x, lowest))


_leak = _by_arithmetic(lambda x, kept: x * kept, _leak_fixed)
_charge = _by_arithmetic(_charge_real, _charge_fixed)
_emit = _by_arithmetic(lambda u: u, lambda u: _clip(u, STATE_MAX))
_clamp = _by_arithmetic(_clamp_real, _clamp_fixed)
_saturations = _by_arithmetic(lambda notes: 0, lambda notes: notes[2])


@helper
def _constants(parameters: Array, at: int) -> Any:
    """The PARAMETERS of the neurons from `at` on."""

    def row(index: int) -> Any:
        return load(parameters, index * parameters.shape[1] + at, LANES)

    return row(0), row(1), row(2), row(3), row(4), row(5)


@helper
def _membrane(
    v: Any, u: Any, constants: Any, leaks: bool, rule: int, top: int, notes: Array
) -> Any:
    """Its next value within +/-top, the spikes, and its value before any clamp or reset."""
    _, beta, _, drive, threshold, v_reset = constants
    w = (_leak(v, beta) if leaks else v) + (u + drive)
    was_above = v > threshold
    if rule == ZERO_DELAYED:
        w = where(was_above, u + drive, w)
    elif rule == ZERO_REFRACTORY:
        w = where(was_above, 0, w)
    elif rule >= SUBTRACT_DELAYED:
        w = where(was_above, w - threshold, w)
    v = _clamp(w, top, notes)
    fired = v > threshold
    if rule == ZERO:
        v = where(fired, v_reset, v)
    elif rule == SUBTRACT:
        v = _clamp(where(fired, v - threshold, v), top, notes)
    elif rule == SUBTRACT_GUARDED:
        v = where(fired, v - threshold, v)
        v = _clamp(where(was_above, v + threshold, v), top, notes)
    return v, fired, w


@kernel
def advance(
    currents: Array,
    first: int,
    parameters: Array,
    state: Array,
    flags: Array,
    opens: int,
    closes: int,
    spikes: Array,
    v_trace: Array,
    w_trace: Array,
    notes: Array,
    begins: Array,
    rule: int,
    u_trace: Array,
) -> None:
    """Run neurons through frames ordered (step, sample). `begins` has the step at which each vector
    of each sample starts; without it, all start at 0.

    `state` is (3, samples, padded size). Where the frames open a block, its u and v are read only
    with the flag RESUME; where they close it, they are written only with KEEP. The third is what
    saturation has taken from v: zeros, until STRAYED is set. A trace without rows is not recorded;
    w is the membrane that meets the threshold. `notes` gets a Program's COUNTS, or the extremes
    of a Network's u and v.
    """
    period, samples, size = parameters.shape[1], state.shape[1], state.shape[2]
    steps, phase = len(currents) // samples, first % period
    for base in range(0, currents.shape[1], LANES):
        constants = _constants(parameters, phase)
        alpha, beta, bias, _, threshold, _ = constants
        keeps_current, leaks, zero = _any(alpha), bits(beta != DECAY_ONE) != 0, like(bias, 0)
        for sample in range(samples):
            begin = begins[base // LANES * samples + sample] if len(begins) else 0
            if begin == steps:
                continue
            u_at = sample * size + first + base
            v_at, lost_at = u_at + samples * size, u_at + 2 * samples * size
            resume = begin or flags[RESUME] or not opens
            u = load(state, u_at, LANES) if resume and keeps_current else zero
            v = load(state, v_at, LANES) if resume else zero
            apart = flags[STRAYED] and _any(load(state, lost_at, LANES))
            for step in range(begin, steps):
                frame = step * samples + sample
                at = frame * currents.shape[1] + base
                synaptic = load(currents, at, LANES) + bias
                store(currents, at, zero)
                u = _charge(_leak(u, alpha) if keeps_current else zero, synaptic, notes)
                before, count = v, _saturations(notes)
                v, fired, w = _membrane(v, u, constants, leaks, rule, STATE_MAX, notes)
                if apart or _saturations(notes) != count:  # the same step, with room
                    wide = before + load(state, lost_at, LANES)
                    wide, due, _ = _membrane(wide, u, constants, leaks, rule, WIDE_MAX, notes)
                    store(state, lost_at, wide - v)
                    changed = (bits(due) ^ bits(fired)) & bits(threshold < STATE_MAX)
                    notes[1] += count_bits(changed | bits(wide != v) if len(v_trace) else changed)
                    apart, flags[STRAYED] = bits(wide != v) != 0, True
                at = frame * size + first + base
                store(spikes, at, fired)
                if len(u_trace):
                    store(u_trace, at, _emit(u))
                if len(v_trace):
                    store(v_trace, at, v)
                if len(w_trace):
                    store(w_trace, at, w)
            if flags[KEEP] or not closes:
                store(state, v_at, v)
                if keeps_current:
                    store(state, u_at, u)
        phase = phase + LANES if phase + LANES < period else 0


def can_hurry(node: Population) -> bool:
    """A threshold that is subtracted shares the room with the membrane, half and half."""
    if RULES.index(node.reset) < SUBTRACT or node.threshold is None:
        return True
    return bool(abs(node.threshold).max() <= STATE_MAX // 2)


@cache
def quick_kernel(rule: int, leaks: bool, keeps_current: bool) -> Any:
    """`advance` for a Program, for as long as nothing is near an overflow.

    It notes in `begins` where each vector had to stop, and returns whether any did.
    """
    top = STATE_MAX // 2 if rule >= SUBTRACT else STATE_MAX

    @variant(rule, leaks, keeps_current)
    def advance_quickly(
        currents: Array,
        first: int,
        parameters: Array,
        state: Array,
        flags: Array,
        opens: int,
        closes: int,
        spikes: Array,
        v_trace: Array,
        w_trace: Array,
        notes: Array,
        begins: Array,
    ) -> int:
        period, samples, size = parameters.shape[1], state.shape[1], state.shape[2]
        steps, width = len(currents) // samples, currents.shape[1]
        resume, keep, stopped = flags[RESUME] or not opens, flags[KEEP] or not closes, 0
        for sample in range(samples):
            phase = first % period
            for base in range(0, width, LANES):
                constants = _constants(parameters, phase)
                alpha, bias, zero = constants[0], constants[2], like(constants[2], 0)
                u_at = at = sample * size + first + base
                v_at, lost_at = u_at + samples * size, u_at + 2 * samples * size
                u = load(state, u_at, LANES) if resume and keeps_current else zero
                v = load(state, v_at, LANES) if resume else zero
                last = 0 if flags[STRAYED] and _any(load(state, lost_at, LANES)) else steps
                step, now = 0, sample * width + base
                while step < last:
                    synaptic = load(currents, now, LANES) + bias
                    next_u, risk = synaptic * STATE_UNIT, excess(synaptic, CHIP_SUM_MAX)
                    if keeps_current:
                        next_u = next_u + _leak(u, alpha)
                        risk = risk | excess(next_u, STATE_MAX)
                    next_v, fired, w = _membrane(v, next_u, constants, leaks, rule, 0, notes)
                    if _any(risk | excess(w, top)):
                        break
                    u, v = next_u, next_v
                    store(currents, now, zero)
                    store(spikes, at, fired)
                    if len(v_trace):
                        store(v_trace, at, v)
                    if len(w_trace):
                        store(w_trace, at, w)
                    step, now, at = step + 1, now + samples * width, at + samples * size
                begins[base // LANES * samples + sample] = step
                stopped |= step < steps
                if keep or step < steps:
                    store(state, v_at, v)
                    if keeps_current:
                        store(state, u_at, u)
                phase = phase + LANES if phase + LANES < period else 0
        return stopped

    return advance_quickly


@kernel
def settle(currents: Array, first: int, bias: Array, signal: Array) -> None:
    """A node without state: its signal is its currents plus its bias."""
    for frame in range(len(currents)):
        source, target = currents[frame], signal[frame]
        phase = first % len(bias)
        for base in range(0, len(source), WORD):
            total = load(source, base, WORD)
            store(target, first + base, total + load(bias, phase, WORD))
            store(source, base, like(total, 0))
            phase = phase + WORD if phase + WORD < len(bias) else 0
