"""A few neurons of a layer, with input for them: enough to judge it, however large it is.

Each layer gets the float network's signals, or probes, so that none inherits an error. The
delays of single synapses are left out, since they change when an error comes, and not its size.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np

from neurodeploy.ir import Array, Conv, Dense, OneToOne, Population, Projection, State, Synapses
from neurodeploy.passes.quantizer.layer import Feed, FloatLayer
from neurodeploy.passes.quantizer.reach import DEFAULT_STEPS

MAX_STEPS = 2048
MAX_STATES = 2**18  # of all samples, steps and neurons
MAX_WEIGHTS = 2**20
CONV_PLACES = 4  # of the image, in a recorded excerpt
PROBE_NEURONS = 32
PROBE_INPUTS = 1024  # of one projection; its others stay silent
PROBE_VALUES = 2**22
STRENGTHS = 5  # of probes, from all of the active inputs at each step down to a rare event


@dataclass(frozen=True)
class Excerpt:
    neurons: Array
    # For each source and delay: the inputs that count, and their values (samples, steps, inputs).
    signals: dict[tuple[str, int], tuple[Array, Array]]
    within: Array  # (samples, steps): false after a sample's end
    kinds: Array  # of each sample. Each kind is judged alone, so that strong input hides nothing

    def signal(self, projection: Projection) -> Array:
        return self.signals[projection.source, projection.delay][1]

    def weights(self, projection: Projection) -> Array:
        """Returns a projection's weights as a matrix (neurons, inputs)."""
        columns, _ = self.signals[projection.source, projection.delay]
        synapses = projection.synapses
        if isinstance(synapses, Dense):
            return synapses.weight[np.ix_(self.neurons, columns)].astype(np.float32)
        rows, inputs, weight = _listed(synapses, self.neurons)
        kept = np.isin(inputs, columns)
        matrix = np.zeros((len(self.neurons), len(columns)), np.float32)
        np.add.at(matrix, (rows[kept], columns.searchsorted(inputs[kept])), weight[kept])
        return matrix

    def pick(self, values: Array, size: int) -> Array:
        """Returns a parameter of a layer of this size, for each neuron here."""
        return values[self.neurons // (size // len(values))]


def recorded(node: Population, signals: dict[str, Array], within: Array) -> Excerpt:
    """Returns a layer's excerpt, with the float network's signals (samples, steps, size)."""
    rng, steps = np.random.default_rng(0), within.shape[1]
    fan_in = sum(p.synapses.weight[0].size for p in node.inputs if len(p.synapses.weight))
    most = min(max(MAX_STATES // within.size, 16), max(MAX_WEIGHTS // max(fan_in, 1), 16), 256)
    neurons = _some_neurons(node, most, CONV_PLACES, rng)
    samples = max(MAX_STATES // (len(neurons) * steps), 1)
    some = slice(None, None, -(-len(within) // samples))
    found = {}
    for (source, delay), columns in _inputs(node, neurons, node.size * fan_in, rng).items():
        signal = signals[source][some]
        columns = np.intersect1d(columns, np.flatnonzero(signal.any(axis=(0, 1))))
        late = np.pad(signal[:, :, columns], [(0, 0), (min(delay, steps), 0), (0, 0)])
        found[source, delay] = columns, late[:, :steps]
    return Excerpt(neurons, found, within[some], np.zeros(len(within[some]), int))


def probed(layer: FloatLayer, steps: int | None, states: dict[str, Array]) -> Excerpt:
    """Returns a layer's excerpt, with random spikes of several strengths, the strongest first.

    Where some weights are outliers, as many kinds follow in which their inputs are silent.
    `states` has what each State gave under the probes of its own population.
    """
    node, rng = layer.node, np.random.default_rng(0)
    memory = sum(1 / max(1 - float(kept.max()), 1e-6) for kept in (node.alpha, node.beta))
    memory = DEFAULT_STEPS if node.kind.further_states else memory
    steps = int(min(steps or DEFAULT_STEPS, max(6 * memory, 32), MAX_STEPS // 2))
    neurons = _some_neurons(node, PROBE_NEURONS, 1, rng)
    inputs = _inputs(node, neurons, PROBE_INPUTS, rng)
    width, count = sum(map(len, inputs.values())) + 1, STRENGTHS * (1 + layer.has_outliers)
    each = min(MAX_STATES // len(neurons), PROBE_VALUES // width) // (count * steps)
    kinds = np.arange(count).repeat(np.clip(each, 2, max(256 // len(neurons), 8)))
    rates = np.geomspace(1, min(0.02, 0.5 / width), STRENGTHS)[kinds % STRENGTHS]
    excerpt = Excerpt(neurons, {}, np.ones((len(kinds), steps), bool), kinds)
    for feed in layer.feeds:
        key = feed.projection.source, feed.projection.delay
        if isinstance(feed.origin, State):
            signal = _repeated(states[feed.origin.name], kinds, steps, len(inputs[key]))
        else:
            signal = _spikes(rates, steps, len(inputs[key]), rng)
        excerpt.signals[key] = inputs[key], signal
    for feed in layer.feeds if layer.has_outliers else ():
        excerpt.signal(feed.projection)[kinds >= STRENGTHS] *= _is_ordinary(feed, excerpt)
    return excerpt


def _spikes(rates: Array, steps: int, inputs: int, rng: np.random.Generator) -> Array:
    """Returns spikes with a pattern that changes: half the inputs are active, then another half."""
    active = rng.random((len(rates), 2, inputs)) < 0.5
    chances = (active * rates[:, None, None]).astype(np.float32)[:, np.arange(steps) * 2 // steps]
    return (rng.random(chances.shape, np.float32) < chances).astype(np.float32)


def _repeated(states: Array, kinds: Array, steps: int, inputs: int) -> Array:
    """Returns other probes' states (kinds, samples, steps, neurons), repeated to fill these."""
    samples = states[kinds % STRENGTHS, np.arange(len(kinds)) % states.shape[1]]
    return samples.take(range(steps), 1, mode="wrap").take(range(inputs), 2, mode="wrap")


def _is_ordinary(feed: Feed, excerpt: Excerpt) -> Array:
    sizes = np.abs(excerpt.weights(feed.projection)) / np.float32(feed.source_scale)
    return sizes.max(axis=0) <= feed.ordinary_peak


def _some(values: Array, most: int, rng: np.random.Generator) -> Array:
    return values if len(values) <= most else np.sort(rng.choice(values, most, replace=False))


def _some_neurons(node: Population, most: int, places: int, rng: np.random.Generator) -> Array:
    """Returns a few neurons. In a convolution they lie at a few places, to share their inputs."""
    for synapses in (projection.synapses for projection in node.inputs):
        if isinstance(synapses, Conv):
            (height, width), area = synapses.window.out, prod(synapses.window.out)
            middle = height // 2 * width + width // 2
            where = np.unique((middle + np.arange(places) * area // places) % area)
            channels = _some(np.arange(len(synapses.weight)), most // len(where), rng)
            return (channels[:, None] * area + where).ravel()
    return _some(np.arange(node.size), most, rng)


def _inputs(
    node: Population, neurons: Array, most: int, rng: np.random.Generator
) -> dict[tuple[str, int], Array]:
    """Returns what these neurons read of each source, with at most so many inputs for a
    projection."""
    found: dict[tuple[str, int], Array] = {}
    for projection in node.inputs:
        synapses, key = projection.synapses, (projection.source, projection.delay)
        if isinstance(synapses, Dense):
            inputs = np.arange(synapses.size_in)
        else:
            inputs = np.unique(_listed(synapses, neurons)[1])
        found[key] = np.union1d(found.get(key, inputs[:0]), _some(inputs, most, rng))
    return found


def _listed(synapses: Synapses, neurons: Array) -> tuple[Array, Array, Array]:
    """Returns the synapses onto these neurons: each one's place in `neurons`, its input and its
    weight."""
    if isinstance(synapses, OneToOne):
        return np.arange(len(neurons)), neurons, synapses.weight[neurons]
    if not isinstance(synapses, Conv):
        part = synapses.matrix()[neurons].tocoo()
        return part.row, part.col, part.data
    window, weight = synapses.window, synapses.weight
    channel, *place = np.unravel_index(neurons[:, None], synapses.out_image)
    within, *tap = np.indices(weight.shape[1:]).reshape(3, 1, -1)
    y, x = (
        place[axis] * window.stride[axis] - window.padding[axis] + tap[axis] * window.dilation[axis]
        for axis in (0, 1)
    )
    source = channel // (len(weight) // synapses.groups) * weight.shape[1] + within
    inside = (y >= 0) & (y < window.image[1]) & (x >= 0) & (x < window.image[2])
    inputs = (source * window.image[1] + y) * window.image[2] + x
    weights = weight[channel[:, 0]].reshape(inside.shape)
    return np.nonzero(inside)[0], inputs[inside], weights[inside]
