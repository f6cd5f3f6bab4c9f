"""Kernels that turn a buffer of currents into a signal, and clear it for its next use.

`currents` holds the neurons from `first` on. Parameters repeat along the frame, so that a
per-channel value needs no copy for each neuron.
"""

from typing import Any

from numba import types
from numba.extending import overload

from neurodeploy.ir import Array, Reset
from neurodeploy.ir.widths import DECAY_BITS, DECAY_ONE, STATE_MAX, STATE_SPAN, STATE_UNIT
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
    if exceeds(u, STATE_MAX) | exceeds(synaptic, STATE_MAX):
        above, below = u > STATE_MAX + 1, u < -STATE_MAX
        huge = (synaptic > STATE_SPAN - 1) | (synaptic < 1 - STATE_SPAN)
        notes[0] += count_bits(bits(above | below | huge))
        u = where(above, u - STATE_SPAN, where(below, u + STATE_SPAN, u))
    return u


@helper
def _to_24_bits(x: Any) -> Any:
    x = where(x > STATE_MAX, STATE_MAX, x)
    return where(x < -STATE_MAX, -STATE_MAX, x)


def _clamp_real(v: Any, notes: Array) -> Any:
    _note_extremes(v, notes, 2 * WORD)
    return v


def _clamp_fixed(v: Any, notes: Array) -> Any:
    if not exceeds(v, STATE_MAX):
        return v
    clamped = _to_24_bits(v)
    notes[1] += count_bits(bits(clamped != v))
    return clamped


@helper
def _note_extremes(x: Any, notes: Array, at: int) -> None:
    highest, lowest = load(notes, at, WORD), load(notes, at + WORD, WORD)
    store(notes, at, where(x > highest, x, highest))
    store(notes, at + WORD, where(x < lowest, x, lowest))


_leak = _by_arithmetic(lambda x, kept: x * kept, _leak_fixed)
_charge = _by_arithmetic(_charge_real, _charge_fixed)
_emit = _by_arithmetic(lambda u: u, lambda u: _to_24_bits(u))
_clamp = _by_arithmetic(_clamp_real, _clamp_fixed)


@kernel
def advance(
    currents: Array,
    first: int,
    parameters: Array,
    rule: int,
    state: Array,
    resume: Array,
    keep: Array,
    spikes: Array,
    u_trace: Array,
    v_trace: Array,
    notes: Array,
) -> None:
    """Run neurons through frames ordered (step, sample).

    `state` is (u and v, samples, padded size). It is read only if `resume[0]`, and written only if
    `keep[0]`. A trace without rows is not recorded. `notes` gets a Program's counts of wraps and
    saturations, or the extremes of a Network's u and v.
    """
    period, samples, size = parameters.shape[1], state.shape[1], state.shape[2]
    steps, phase = len(currents) // samples, first % period
    for base in range(0, currents.shape[1], WORD):
        # Decays are loaded where they are used, which leaves their registers to the rest.
        alpha, beta, v_reset = phase, period + phase, 5 * period + phase
        bias = load(parameters, 2 * period + phase, WORD)
        drive = load(parameters, 3 * period + phase, WORD)
        threshold = load(parameters, 4 * period + phase, WORD)
        phase = phase + WORD if phase + WORD < period else 0
        keeps_current = bits(load(parameters, alpha, WORD) != 0) != 0
        leaks = bits(load(parameters, beta, WORD) != DECAY_ONE) != 0
        zero = like(bias, 0)
        for sample in range(samples):
            u_at = sample * size + first + base
            v_at = u_at + samples * size
            u = load(state, u_at, WORD) if resume[0] and keeps_current else zero
            v = load(state, v_at, WORD) if resume[0] else zero
            for step in range(steps):
                frame = step * samples + sample
                at = frame * currents.shape[1] + base
                synaptic = load(currents, at, WORD) + bias
                store(currents, at, zero)
                u = _leak(u, load(parameters, alpha, WORD)) if keeps_current else zero
                u = _charge(u, synaptic, notes)
                w = (_leak(v, load(parameters, beta, WORD)) if leaks else v) + u + drive
                was_above = v > threshold
                if rule == ZERO_DELAYED:
                    w = where(was_above, u + drive, w)
                elif rule == ZERO_REFRACTORY:
                    w = where(was_above, 0, w)
                elif rule >= SUBTRACT_DELAYED:
                    w = where(was_above, w - threshold, w)
                v = _clamp(w, notes)
                fired = v > threshold
                if rule == ZERO:
                    v = where(fired, load(parameters, v_reset, WORD), v)
                elif rule == SUBTRACT:
                    v = _clamp(where(fired, v - threshold, v), notes)
                elif rule == SUBTRACT_GUARDED:
                    v = where(fired, v - threshold, v)
                    v = _clamp(where(was_above, v + threshold, v), notes)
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
