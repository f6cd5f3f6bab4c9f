"""Kernels that turn a buffer of currents into a signal, and clear it for its next use.

`currents` holds the neurons from `first` on. Parameters repeat along the frame, so that a
per-channel value needs no copy for each neuron.
"""

from typing import Any

from numba import types
from numba.extending import overload

from neurodeploy.ir import Array, Reset
from neurodeploy.ir.widths import (
    CHIP_SUM_MAX,
    DECAY_BITS,
    DECAY_ONE,
    STATE_MAX,
    STATE_SPAN,
    STATE_UNIT,
    WIDE_MAX,
)
from neurodeploy.sim.jit import INLINED, helper, kernel
from neurodeploy.sim.lanes import bits, count_bits, exceeds, like, load, store, where
from neurodeploy.sim.synapse_kernels import WORD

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


def _by_arithmetic(real: Any, fixed: Any) -> Any:
    """One function for kernels: `real` on a Network's floats, `fixed` on a Program's integers."""

    def function(*args: Any) -> Any: ...

    @overload(function, strict=False, jit_options=INLINED)
    def choose(*args: Any) -> Any:
        chosen = helper(real if isinstance(args[0].dtype, types.Float) else fixed)
        return lambda *args: chosen(*args)

    return function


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
    if exceeds(u, STATE_MAX) | exceeds(synaptic, CHIP_SUM_MAX):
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
    _note_extremes(v, notes, 2 * WORD)
    return v


def _clamp_fixed(v: Any, top: int, notes: Array) -> Any:
    if top != STATE_MAX:
        return _clip(v, top)
    if not exceeds(v, STATE_MAX):
        return v
    clamped = _clip(v, top)
    notes[2] += count_bits(bits(clamped != v))
    return clamped


@helper
def _note_extremes(x: Any, notes: Array, at: int) -> None:
    highest, lowest = load(notes, at, WORD), load(notes, at + WORD, WORD)
    store(notes, at, where(x > highest, x, highest))
    store(notes, at + WORD, where(x < lowest, x, lowest))


_leak = _by_arithmetic(lambda x, kept: x * kept, _leak_fixed)
_charge = _by_arithmetic(_charge_real, _charge_fixed)
_emit = _by_arithmetic(lambda u: u, lambda u: _clip(u, STATE_MAX))
_clamp = _by_arithmetic(_clamp_real, _clamp_fixed)
_saturations = _by_arithmetic(lambda notes: 0, lambda notes: notes[2])


@helper
def _membrane(
    v: Any, u: Any, parameters: Array, at: int, leaks: bool, rule: int, top: int, notes: Array
) -> Any:
    """Its next value within +/-top, and the spikes. Parameters are loaded where they are used."""
    period = parameters.shape[1]
    drive = load(parameters, 3 * period + at, WORD)
    threshold = load(parameters, 4 * period + at, WORD)
    w = (_leak(v, load(parameters, period + at, WORD)) if leaks else v) + u + drive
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
        v = where(fired, load(parameters, 5 * period + at, WORD), v)
    elif rule == SUBTRACT:
        v = _clamp(where(fired, v - threshold, v), top, notes)
    elif rule == SUBTRACT_GUARDED:
        v = where(fired, v - threshold, v)
        v = _clamp(where(was_above, v + threshold, v), top, notes)
    return v, fired


@kernel
def advance(
    currents: Array,
    first: int,
    parameters: Array,
    rule: int,
    state: Array,
    resume: Array,
    keep: Array,
    strayed: Array,
    spikes: Array,
    u_trace: Array,
    v_trace: Array,
    notes: Array,
) -> None:
    """Run neurons through frames ordered (step, sample).

    `state` is (3, samples, padded size). Its u and v are read only if `resume[0]`, and written only
    if `keep[0]`. The third is what saturation has taken from v: zeros, until `strayed[0]` is set.
    A trace without rows is not recorded. `notes` gets a Program's COUNTS, or the extremes of a
    Network's u and v.
    """
    period, samples, size = parameters.shape[1], state.shape[1], state.shape[2]
    steps, phase = len(currents) // samples, first % period
    for base in range(0, currents.shape[1], WORD):
        bias = load(parameters, 2 * period + phase, WORD)
        keeps_current = bits(load(parameters, phase, WORD) != 0) != 0
        leaks = bits(load(parameters, period + phase, WORD) != DECAY_ONE) != 0
        zero = like(bias, 0)
        for sample in range(samples):
            u_at = sample * size + first + base
            v_at, lost_at = u_at + samples * size, u_at + 2 * samples * size
            u = load(state, u_at, WORD) if resume[0] and keeps_current else zero
            v = load(state, v_at, WORD) if resume[0] else zero
            apart = strayed[0] and bits(load(state, lost_at, WORD) != 0) != 0
            for step in range(steps):
                frame = step * samples + sample
                at = frame * currents.shape[1] + base
                synaptic = load(currents, at, WORD) + bias
                store(currents, at, zero)
                u = _leak(u, load(parameters, phase, WORD)) if keeps_current else zero
                u = _charge(u, synaptic, notes)
                before, count = v, _saturations(notes)
                v, fired = _membrane(v, u, parameters, phase, leaks, rule, STATE_MAX, notes)
                if apart or _saturations(notes) != count:  # the same step, with room
                    wide = before + load(state, lost_at, WORD)
                    wide, due = _membrane(wide, u, parameters, phase, leaks, rule, WIDE_MAX, notes)
                    store(state, lost_at, wide - v)
                    can_fire = bits(load(parameters, 4 * period + phase, WORD) < STATE_MAX)
                    changed = (bits(due) ^ bits(fired)) & can_fire
                    notes[1] += count_bits(changed | bits(wide != v) if len(v_trace) else changed)
                    apart, strayed[0] = bits(wide != v) != 0, True
                at = frame * size + first + base
                store(spikes, at, fired)
                if len(u_trace):
                    store(u_trace, at, _emit(u))
                if len(v_trace):
                    store(v_trace, at, v)
            if keep[0]:
                store(state, v_at, v)
                if keeps_current:
                    store(state, u_at, u)
        phase = phase + WORD if phase + WORD < period else 0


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
