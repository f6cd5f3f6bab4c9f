"""Whether an integer layer is as near to the float one as its bits allow.

The yardstick is the float layer itself, with only the errors that no choice of scale can avoid:
its ordinary weights rounded to their width, and its decays to theirs.
"""

from dataclasses import dataclass, replace

import numpy as np

from neurodeploy.ir import Array, Population, Projection
from neurodeploy.ir.widths import BYTE_MAX
from neurodeploy.neurons.arithmetic import Fixed, Real
from neurodeploy.neurons.kind import FACTORS
from neurodeploy.passes.quantizer import outliers
from neurodeploy.passes.quantizer.excerpts import STRENGTHS, Excerpt
from neurodeploy.passes.quantizer.fitting import Fit
from neurodeploy.passes.quantizer.layer import Feed, FloatLayer
from neurodeploy.passes.quantizer.reach import Reach, is_unstable, measured_states
from neurodeploy.sim import reference

# An error may be so many times the yardstick's, plus a share of the output, plus a few spikes.
GOOD, TOLERABLE = (1.2, 0.005, 1), (3, 0.03, 4)
NOTABLE = 0.02  # an error that is worth a last resort, or else a note
NUDGE = 1 / 512  # of a threshold. Where a tie decides, floats fall on either side by chance
FAINT = 8  # a channel whose weights are so many times smaller deserves its own scale
LIVELY = 32  # spikes
Activity = dict[str, Array]  # "spikes" as counts (samples, 1, neurons); each state at every step


@dataclass(frozen=True, order=True)
class Score:
    """A layer's error, for the output and the kind of input on which it does worst."""

    excess: float  # its error, over what is GOOD
    tolerable: bool = True
    output: str = "spikes"
    error: float = 0.0  # relative
    explained: float = 0.0  # the yardstick's
    overflowed: int = 0  # strengths of probe that overflow without outliers, and so are not judged

    @property
    def is_notable(self) -> bool:
        return self.excess > 1 and (self.error > NOTABLE or not self.tolerable)


class Comparison:
    def __init__(self, layer: FloatLayer, excerpt: Excerpt, on_grid: bool, probes: bool) -> None:
        self.layer, self.excerpt, self.probes = layer, excerpt, probes
        self.exact, *rounded = self._float_runs(on_grid)
        judged = list(layer.read)
        if layer.is_heard and layer.node.threshold is not None:
            judged.append("spikes")
        self.explained = {
            output: np.max([self._error(run, output) for run in rounded], axis=0)
            for output in judged
        }
        states = (self.exact[each] for each in measured_states(layer.node))
        unstable = excerpt.pick(is_unstable(layer.node), layer.node.size)
        self.reach = Reach.of(*states, is_unstable=unstable)

    def score(self, fit: Fit) -> Score:
        scale = self.excerpt.pick(fit.scale, fit.node.size)
        found, fits = self._integer_run(fit, scale), self._fits(scale)
        scores, lively, overflowed = [Score(0.0)], set(), set()
        for output, explained in self.explained.items():
            measures = self._error(found, output), explained, np.abs(self.exact[output]).sum(axis=1)
            for kind in np.unique(self.excerpt.kinds):
                here = self.excerpt.kinds == kind
                if measures[2][here].sum() > (LIVELY if output == "spikes" else 0):
                    lively.add(kind)
                if fits[here].mean() < 0.5:
                    overflowed.add(kind)
                else:
                    scores.append(_score(output, *(m[here][fits[here]].sum() for m in measures)))
        if lively and lively <= overflowed:  # it is precise only where it does nothing
            return Score(np.inf, False)
        worst = max(scores, key=lambda score: (not score.tolerable, score.excess))
        ordinary = sum(kind > self.excerpt.kinds.max() - STRENGTHS for kind in overflowed)
        return replace(worst, excess=max(scores).excess, overflowed=ordinary)

    def _fits(self, scale: Array) -> Array:
        """Returns where the probes do not overflow. A run reports that, so it blurs no weak
        input."""
        reach = self.reach
        state = np.maximum(reach.u, reach.v if self.layer.needs_all_of_v else reach.swing)
        return (state * scale < 0.9 * self.layer.headroom) | (not self.probes)

    def _error(self, run: Activity, output: str) -> Array:
        return np.abs(run[output] - self.exact[output]).sum(axis=1)

    def _float_runs(self, on_grid: bool) -> list[Activity]:
        """Runs the layer itself, and three yardsticks: with weights rounded, and moved each way."""
        layer, node, excerpt = self.layer, self.layer.node, self.excerpt
        # Without exponents, the bias and the threshold are as coarse as the weights.
        units = (
            f.ordinary_peak * f.source_scale * self._signal_step(f) / f.top for f in layer.feeds
        )
        unit = 0 if layer.arithmetic.max_exponent else max(units, default=0)
        has_bias = node.bias.any() or node.drive.any()
        moves = np.array([[0], [0], [1], [-1]])
        bias = excerpt.pick(node.bias, node.size) + moves * has_bias * unit / 2
        currents = np.tile(bias.ravel().astype(np.float32), (*excerpt.within.shape, 1))
        for feed in layer.feeds:
            currents += self._float_sums(feed, BYTE_MAX if on_grid else min(feed.top, BYTE_MAX))
        parameters = {k: np.tile(v, (4, 1)) for k, v in self._parameters(node).items()}
        for name in node.named(*FACTORS):
            one = node.kind.parameters[name].one(layer.arithmetic)
            parameters[name][1:] = np.rint(parameters[name][1:] * one) / one
        if (threshold := parameters.get("threshold")) is not None:
            parameters["threshold"] = threshold - moves * (NUDGE * np.abs(threshold) + unit / 2)
        run = self._run({k: v.ravel() for k, v in parameters.items()}, Real(), currents)
        return [{k: np.split(each, 4, axis=2)[i] for k, each in run.items()} for i in range(4)]

    def _float_sums(self, feed: Feed, top: int) -> Array:
        weight, signal = self.excerpt.weights(feed.projection), self.excerpt.signal(feed.projection)
        step = self._weight_steps(feed, weight, top)
        signs = np.random.default_rng(0).choice([-1, 1], weight.shape)
        noise = signs * np.minimum(step / 12**0.5, np.abs(weight))  # as large as rounding's
        rounded = [np.rint(weight / step) * step, weight + noise, weight - noise]
        exact = _sums(signal, weight)
        if not feed.takes_counts:
            signal_step = self._signal_step(feed)
            signal = np.rint(signal / signal_step) * signal_step
        return np.dstack([exact, _sums(signal, np.concatenate(rounded, dtype=np.float32))])

    def _signal_step(self, feed: Feed) -> float:
        """Returns the size of the last bit of a signal's ordinary values."""
        if feed.takes_counts:
            return 1.0
        peak = outliers.ordinary_peak([self.excerpt.signal(feed.projection)]) or 1.0
        return peak / 2 ** (self.layer.arithmetic.input_bits - 1)

    def _weight_steps(self, feed: Feed, weight: Array, top: int) -> Array:
        """Returns the size of each weight's last bit. An outlier has as many bits as the rest."""
        peak = np.full((len(weight), 1), feed.ordinary_peak * feed.source_scale)
        if self.layer.may_scale_channels and top == BYTE_MAX:
            own = self.excerpt.pick(feed.peaks(self.layer.channels), self.layer.node.size)
            peak = np.minimum(peak, FAINT * feed.source_scale * own[:, None])
        return np.maximum(np.maximum(peak, np.abs(weight)), 1e-30) / top

    def _integer_run(self, fit: Fit, scale: Array) -> Activity:
        sums = np.tile(
            self.excerpt.pick(fit.node.bias, fit.node.size), (*self.excerpt.within.shape, 1)
        )
        for feed, projection in zip(fit.layer.feeds, fit.node.inputs, strict=True):
            sums = sums + self._integer_sums(feed, projection)
        run = self._run(
            self._parameters(fit.node), Fixed(self.layer.arithmetic), sums.astype(np.int32)
        )
        for variable, shift in self.layer.read.items():
            run[variable] = (run[variable] >> shift << shift) / (self.layer.arithmetic.unit * scale)
        return run

    def _integer_sums(self, feed: Feed, projection: Projection) -> Array:
        signal, weight = self.excerpt.signal(projection), self.excerpt.weights(projection)
        # Sums of anything but counts may pass the 24 bits of a float32.
        signal = np.rint(signal * (1 if feed.takes_counts else np.float64(feed.source_scale)))
        return np.floor(_sums(signal, weight) * 2.0**projection.exponent)

    def _parameters(self, node: Population) -> dict[str, Array]:
        return {k: self.excerpt.pick(v, node.size) for k, v in node.parameters.items()}

    @np.errstate(over="ignore", invalid="ignore")
    def _run(self, parameters: dict[str, Array], math: Real, synaptic: Array) -> Activity:
        node = replace(self.layer.node, shape=synaptic.shape[2:], parameters=parameters)
        run = reference.Interpreter(node, math).over_time(
            synaptic, ["spikes", *measured_states(node)]
        )
        run = {name: each * self.excerpt.within[:, :, None] for name, each in run.items()}
        return run | {"spikes": run["spikes"].sum(axis=1, keepdims=True)}


def _sums(signal: Array, weight: Array) -> Array:
    samples, steps, inputs = signal.shape
    return (signal.reshape(samples * steps, inputs) @ weight.T).reshape(samples, steps, -1)


def _score(output: str, error: float, explained: float, size: float) -> Score:
    good, tolerable = (
        times * explained + share * size + (spikes if output == "spikes" else 1e-30)
        for times, share, spikes in (GOOD, TOLERABLE)
    )
    whole = max(size, error, 1e-30)
    return Score(error / good, error <= tolerable, output, error / whole, explained / whole)
