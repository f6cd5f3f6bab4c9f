"""What the quantizer learns from running the network on calibration data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from neurodeploy.data.long_frames import LongFrames, excerpted
from neurodeploy.ir import Array, Conv, Dense, Graph, Projection, State
from neurodeploy.passes.quantizer import excerpts, outliers, rounding
from neurodeploy.passes.quantizer.reach import RUN_AWAY, Reach, is_unstable, measured_states
from neurodeploy.sim.engine import Engine

PART_VALUES = 2**25  # recorded at once
RARE = 1e-3  # of the input's values


class Calibration:
    """Runs a float graph on `batches` (samples, steps, ...), each of its own length.

    All of a long recording shows how far the states reach. Excerpts of it show the rest.
    """

    def __init__(self, network: Graph, batches: Sequence[Array], threads: int = 1) -> None:
        self.long = [x for x in batches if isinstance(x, LongFrames)]
        batches = excerpted(batches)
        self.network, self.batches, self.threads = network, batches, threads
        self.engine = Engine(network)
        self.peak, self.ordinary_peak = outliers.peak(batches), outliers.ordinary_peak(batches)
        self.is_signed = any(x.min() < 0 for x in batches)
        self.is_whole = all(
            x.dtype.kind != "f" or (x == np.rint(x)).all() for x in self._parts(network.input.size)
        )
        self.reach, self.evidence = self._measure()

    @cached_property
    def has_outliers(self) -> bool:
        """Returns whether rare values stand far above the rest. Common ones are no outliers."""
        if self.ordinary_peak == self.peak:
            return False
        samples = [sample for x in self.batches for sample in x]
        odd = [np.count_nonzero(np.abs(x, dtype=float) > self.ordinary_peak) for x in samples]
        rare = sum(odd) <= max(RARE * sum(map(np.count_nonzero, samples)), 1)
        return bool(rare or np.count_nonzero(odd) <= len(samples) / 2)

    def ordinary(self, x: Array) -> Array:
        """Returns the input with its outliers cut down to the size of the rest."""
        if not self.has_outliers:
            return x
        low = -self.ordinary_peak if self.is_signed else 0
        return np.clip(x, *np.array([low, self.ordinary_peak]).astype(x.dtype))

    @cached_property
    def excerpts(self) -> dict[str, excerpts.Excerpt]:
        """Returns an excerpt of each population, without the outliers, which would hide errors."""
        network, samples = self.network, [sample for x in self.batches for sample in x]
        watch = list({p.source: 0 for node in network.populations for p in node.inputs})
        width = sum(network.by_name[name].size for name in {*watch, network.input.name})
        steps = min(max(map(len, samples)), excerpts.MAX_STEPS, max(PART_VALUES // width, 16))
        count = min(len(samples), max(PART_VALUES // 4 // (width * steps), 1))
        x = np.zeros((count, steps, *samples[0].shape[1:]), np.result_type(*self.batches))
        within = np.zeros((count, steps), bool)
        for place in range(count):
            sample = samples[place * len(samples) // count][:steps]
            x[place, : len(sample)], within[place, : len(sample)] = self.ordinary(sample), True
        signals = dict(zip(watch, self.engine.run(x, watch, self.threads).signals, strict=True))
        return {n.name: excerpts.recorded(n, signals, within) for n in network.populations}

    @cached_property
    def neuron_reach(self) -> dict[str, Reach]:
        """Returns each neuron's own reach, which is closer than `reach` but costs another run."""
        nodes = self.network.populations
        taps = [
            State(f"{n.name}\0{each}", n.shape, n.name, each)
            for n in nodes
            for each in measured_states(n)
        ]
        engine = Engine(replace(self.network, nodes=(*self.network.nodes, *taps)))
        found = {node.name: np.zeros((3, node.size)) for node in nodes}
        for part in self._parts(sum(tap.size for tap in taps)):
            states = iter(engine.run(part, [tap.name for tap in taps], self.threads).signals)
            for node in nodes:
                own = (next(states) for _ in measured_states(node))
                reach = Reach.of(*own, is_unstable=is_unstable(node))
                seen = np.max(list(vars(reach).values()), axis=1)
                found[node.name] = np.maximum(found[node.name], seen)
        return {name: Reach(*(values * self.beyond[name])) for name, values in found.items()}

    def _parts(self, width: int) -> Iterator[Array]:
        """Yields parts of the data that are small enough to record `width` values at each step."""
        for x in self.batches:
            yield from np.array_split(
                x, min(len(x), len(x) * x.shape[1] * width // PART_VALUES + 1)
            )

    def _measure(self) -> tuple[dict[str, Reach], dict[Projection, rounding.Evidence]]:
        windows = {
            projection: rounding.window_steps(node)
            for node in self.network.populations
            for projection in node.inputs
            if isinstance(projection.synapses, Dense | Conv)
        }
        watch = list(dict.fromkeys(projection.source for projection in windows))
        parts = list(self._parts(sum(self.network.by_name[name].size for name in watch)))
        rng, extremes = np.random.default_rng(0), dict[str, Array]()
        rows: dict[Projection, list[Array]] = {projection: [] for projection in windows}
        for part in parts:
            trace = self.engine.run(part, watch, self.threads, narrow=True)
            extremes = {
                k: np.fmin(np.maximum(v, extremes.get(k, 0)), RUN_AWAY)
                for k, v in trace.extremes.items()
            }
            for projection, window in windows.items():
                signal = _arriving(projection, trace.signals[watch.index(projection.source)])
                frames = rounding.summed(signal, window)
                count = -(-rounding.row_budget(projection) // len(parts))
                rows[projection].append(rounding.weight_inputs(projection, frames, count, rng))
        self.beyond = dict.fromkeys(extremes, 1.0)  # how much further all reaches than its excerpts
        for x in self.long:
            for name, found in self.engine.run(x, [], self.threads).extremes.items():
                before, extremes[name] = (
                    extremes[name],
                    np.fmin(np.maximum(found, extremes[name]), RUN_AWAY),
                )
                self.beyond[name] *= float(np.max(extremes[name] / (before + 1e-30), initial=1))
        lengths = np.array([len(sample) for x in self.batches for sample in x])
        evidence = {
            p: rounding.Evidence(
                np.concatenate(rows.pop(p)), lengths.sum() / np.ceil(lengths / w).sum()
            )
            for p, w in windows.items()
        }
        reach = {
            name: Reach(u_v[:1], u_v[1:].max(keepdims=True), u_v[1:].max(keepdims=True))
            for name, u_v in extremes.items()
        }
        return reach, evidence


def _arriving(projection: Projection, signal: Array) -> Array:
    """Returns a signal (samples, steps, size) as the weights meet it, if each input has a delay."""
    if not (split := projection.as_line()):
        return signal
    sent = np.arange(signal.shape[1])[:, None] - split[0].steps
    return np.take_along_axis(signal, sent.clip(0)[None], axis=1) * (sent >= 0)
