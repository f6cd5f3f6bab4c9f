"""A layer's linear equations as arrays, and the change of units that suits fixed point."""

from dataclasses import dataclass

import numpy as np

from neurodeploy.ir import Array
from neurodeploy.neurons.coupled import VARIABLES

WEAKEST_READING = 0.25  # the least gain from a state to the membrane, where each feeds the other


@dataclass
class StateSpace:
    """The equations of each neuron, along the first axis. Its states are s, the membrane first.

    s      = (matrix + fired * change) @ s + constant + fired * jump + spikes * each + input * x
    excess = head @ s + level
    """

    matrix: Array
    change: Array
    constant: Array
    jump: Array
    each: Array
    head: Array
    level: Array

    def __post_init__(self) -> None:
        self.input, self.start = np.zeros_like(self.jump), self.constant  # s at the first step
        # A state is `gain * the model's own + offset`, and x is `input_gain * the model's own`.
        self.gain, self.offset = np.ones_like(self.jump), np.zeros_like(self.jump)
        self.input_gain = np.ones(1)

    def take_input(self, gains: Array) -> Array | None:
        """Splits the gains (neurons, states, terms) into one sum x, if they share one.

        Returns the weight of each term in x.
        """
        strongest = np.square(gains).sum(2).argmax(1)
        weights = gains[np.arange(len(gains)), strongest]
        self.input = _ratio(
            np.einsum("nst,nt->ns", gains, weights), np.square(weights).sum(1)[:, None]
        )
        is_shared = np.allclose(self.input[..., None] * weights[:, None], gains, 1e-6, 1e-12)
        return weights if is_shared else None

    def fit_start(self, excess: Array, last: Array, x: Array, late: int) -> None:
        """Finds the first step's states from a run under a constant x, which has given the excess
        (neurons, steps) and the last step's states."""
        given = self.constant + self.input * x[:, None]
        states, powers = [given], [np.broadcast_to(np.eye(given.shape[1]), self.matrix.shape)]
        for _ in range(late + excess.shape[1] - 1):
            states.append(_times(self.matrix, states[-1]) + given)
            powers.append(self.matrix @ powers[-1])
        expected = np.einsum("ns,tns->nt", self.head, states[late:]) + self.level[:, None]
        readings = np.einsum("ns,tnsj->ntj", self.head, powers[late:])
        inverse = np.linalg.pinv(np.concatenate([readings, powers[-1]], axis=1), 1e-9)
        moved = _times(inverse, np.hstack([excess - expected, last - states[-1]]))
        self.start = self.constant + _cleaned(moved, np.abs(excess).max(1, keepdims=True))

    def normalize(self, counts: bool) -> None:
        """Puts all states in the membrane's units, and lets the further ones start from zero."""
        self._scale(np.concatenate([self.head[:, :1], np.ones_like(self.head[:, 1:])], axis=1))
        readings = np.stack([-self.head, self.matrix[:, 0], self.change[:, 0]])
        read = np.take_along_axis(readings, np.abs(readings).argmax(0)[None], 0)[0]
        loop = np.sqrt(np.abs(read * self.matrix[:, :, 0]))
        wanted = np.where(loop.any(0), loop.clip(WEAKEST_READING, 1), 1)
        gain = np.where(read == 0, 1, read / wanted)
        gain[:, 0] = 1
        self._scale(gain)
        origin = self.start.copy()
        origin[:, 0] = -1 - self.level if counts else 0  # Spikes count in units of the threshold.
        self._move(origin)
        # The input takes the membrane's gain, unless another state would then get too much.
        largest = np.abs(self.input).max(1)
        gain = np.where(np.abs(self.input[:, 0]) * 1.9 > largest, self.input[:, 0], largest)
        self.input, self.input_gain = _ratio(self.input, gain[:, None]), gain

    def take_bias(self) -> Array:
        """Takes as much of the constant as a bias in x can give, and returns that bias."""
        bias = _ratio(self.start[:, 0], self.input[:, 0]) * (np.abs(self.input[:, 0]) == 1)
        self.start, self.constant = (
            s - bias[:, None] * self.input for s in (self.start, self.constant)
        )
        return bias

    @property
    def largest_gain(self) -> float:
        return max(float(np.abs(each).max()) for each in (self.matrix, self.change, self.head))

    def terms(self) -> dict[str, Array]:
        """Returns the arrays under the names of `coupled.TERMS`."""
        size = np.abs(self.level)[:, None] + np.abs(self.constant)
        start, rest = _cleaned(self.start, size), _cleaned(self.constant - self.start, size)
        vectors = {
            "input": self.input,
            "offset": start,
            "rest": rest,
            "jump": self.jump,
            "each": self.each,
        }
        found, names = dict[str, Array](), list(enumerate(VARIABLES[: self.head.shape[1]]))
        for row, s in names:
            found |= {f"{s}_{name}": vector[:, row] for name, vector in vectors.items()}
            found |= {f"{s}_from_{j}": self.matrix[:, row, k] for k, j in names}
            found |= {f"{s}_from_{j}_fired": self.change[:, row, k] for k, j in names}
            found |= {f"threshold_from_{s}": -self.head[:, row]} if row else {}
        return found

    def _scale(self, gain: Array) -> None:
        across = gain[:, :, None] / gain[:, None]
        self.matrix, self.change, self.head = (
            self.matrix * across,
            self.change * across,
            self.head / gain,
        )
        for name in "constant", "jump", "each", "input", "start", "gain", "offset":
            setattr(self, name, getattr(self, name) * gain)

    def _move(self, origin: Array) -> None:
        self.constant = self.constant + _times(self.matrix, origin) - origin
        self.jump = _cleaned(self.jump + _times(self.change, origin), np.abs(self.jump))
        self.level = self.level + (self.head * origin).sum(1)
        self.start, self.offset = self.start - origin, self.offset - origin


def _times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("nij,nj->ni", matrices, vectors)


def _ratio(one: Array, other: Array) -> Array:
    return one / np.where(other == 0, 1, other)


def _cleaned(values: Array, scale: Array) -> Array:
    """Returns the values without what is only the rounding of float32 constants."""
    return np.where(np.abs(values) <= 3e-7 * scale, 0, values)
