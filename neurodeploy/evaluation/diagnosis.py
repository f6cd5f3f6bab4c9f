"""Where quantization's error arises. Each layer is fed the float model's inputs, so that no error
is blamed on the layers that merely inherit it; then each cause is applied on its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurodeploy.data.batches import join_steps
from neurodeploy.ir import Array, Conv, Dense, Graph, Population, Projection, spread
from neurodeploy.neurons.arithmetic import Arithmetic, Fixed, Real
from neurodeploy.neurons.kind import FACTORS, Unit
from neurodeploy.passes.dequantize import in_floats, weight_step
from neurodeploy.passes.quantize import signal_scale
from neurodeploy.passes.quantizer import outliers
from neurodeploy.program import Program
from neurodeploy.sim import reference
from neurodeploy.sim.session import Simulator
from neurodeploy.support.progress import track

CAUSES = ("weight rounding", "clipping", "decay rounding", "bias", "saturation", "state rounding")


@dataclass(frozen=True)
class LayerError:
    name: str
    weights: list[str]  # the user's names for the layers that feed it
    float_rate: float | None  # spikes for each neuron and step
    fixed_rate: float | None
    spike_agreement: float | None  # spikes in both, of those in either
    error: float  # relative: of each neuron's spike count, or of its membrane if that is read
    shares: dict[str, float]  # of the causes, each applied alone
    cause: str | None
    remedy: str | None


class _Limited(Real):
    """Floats with only a target's limits. `unit` is the smallest step of its states."""

    def __init__(self, limits: Arithmetic, unit: Array) -> None:
        self.top, self.wraps = (limits.state_max * unit).astype(np.float32), limits.wraps

    def charge(self, x: Array, synaptic: Array) -> Array:  # type: ignore[override]
        x = x + synaptic
        return (
            x - 2 * self.top * np.sign(x) * (np.abs(x) > self.top)
            if self.wraps
            else self.saturate(x)
        )

    def saturate(self, x: Array) -> Array:
        return np.clip(x, -self.top, self.top)


def remedy(cause: str, program: Program) -> str:
    """Returns the remedies for a cause that this program has not yet tried."""
    if cause == "decay rounding":
        one = program.target.arithmetic.decay_one
        return f"Use a decay that is a multiple of 1/{one}, or a longer time step."
    fresh = not (program.calibrated or program.is_tuned)
    if cause in ("saturation", "state rounding"):
        how = "compile with --calibrate on" if fresh else "compile again with"
        return f"For a scale that suits the state, {how} input as strong and long as this."
    widest = program.weight_bits == program.target.weight_bits
    steps = {
        "compile with --calibrate": fresh and cause != "bias",
        "raise --weight-bits": not widest,
        f"use --target {program.target.finer}": cause == "bias" and program.target.finer,
        "use the wider weights of --target cpu": widest and program.weight_bits < 16,
        "fine-tune on more data": program.is_tuned,
        "run neurodeploy finetune": not program.is_tuned,
    }
    text = ", or ".join(step for step, is_open in steps.items() if is_open)
    return f"{text[0].upper()}{text[1:]}."


def diagnose(program: Program, batches: Sequence[Array]) -> list[LayerError]:
    """Returns each layer's error and its causes, on batches of shape (samples, steps, ...)."""
    x = join_steps(batches)
    is_real = join_steps([np.ones((*each.shape[:2], 1), bool) for each in batches])
    network = program.floats
    watch = list(dict.fromkeys(projection.source for _, projection in network.projections()))
    signals = dict(zip(watch, Simulator.run(network, x, watch).signals, strict=True))
    layers = track(network.populations, "Tracing the error in layer")
    return [_Layer(program, network, node, signals, is_real).report() for node in layers]


class _Layer:
    def __init__(
        self,
        program: Program,
        network: Graph,
        node: Population,
        signals: dict[str, Array],
        is_real: Array,  # (samples, steps, 1): false where a short sample was padded
    ) -> None:
        self.program, self.network, self.node = program, network, node
        self.signals, self.is_real, self.size = signals, is_real, is_real.shape[:2]
        fixed, self.arithmetic = (
            program.target.written(program.integers).by_name[node.name],
            program.target.arithmetic,
        )
        assert isinstance(fixed, Population)
        self.fixed = fixed
        self.unit = 1 / (self.arithmetic.unit * spread(program.scales[node.name], node.size))
        states = network.states(node.name)
        self.judged = "spikes" if network.is_heard(node.name) or not states else states[0].variable

    def report(self) -> LayerError:
        node, real = self.node, Real()
        back = in_floats(self.fixed, self.program.integers, self.program.scales)
        assert isinstance(back, Population)
        rounding, clipping = self._weight_errors(back)
        synaptic = self._synaptic(node, real)
        exact = self._run(node, real, synaptic)
        sums = self._synaptic(self.fixed, Fixed(self.arithmetic))
        found = self._run(self.fixed, Fixed(self.arithmetic), sums)
        found = {key: each if key == "spikes" else each * self.unit for key, each in found.items()}
        error = self._distance(found, exact)
        causes = dict.fromkeys(CAUSES, 0.0)
        if error:
            shifted = synaptic + spread(back.bias, node.size) - spread(node.bias, node.size)
            levels = back.named(Unit.DRIVE, Unit.THRESHOLD, Unit.STATE)
            rounded, clipped = self._synaptic(rounding, real), self._synaptic(clipping, real)
            # Where the weights make up for the flooring of their sums, only the two together count.
            floored = sums * (self.arithmetic.unit * self.unit) - shifted - clipped
            rounded = min(
                (rounded, floored),
                key=lambda errors: self._distance(self._run(node, real, synaptic + errors), exact),
            )
            alone = {
                "weight rounding": (node, real, synaptic + rounded),
                "clipping": (node, real, synaptic + clipped),
                "decay rounding": (node.having(**back.named(*FACTORS)), real, synaptic),
                "bias": (node.having(**levels), real, shifted),
                "saturation": (node, _Limited(self.arithmetic, self.unit), synaptic),
            }
            causes |= {
                cause: self._distance(self._run(*run), exact) for cause, run in alone.items()
            }
            causes["state rounding"] = self._distance(
                found,
                self._run(back, _Limited(self.arithmetic, self.unit), shifted + rounded + clipped),
            )
        total = sum(causes.values())
        cause = max(causes, key=causes.__getitem__) if total else None
        ours, theirs = found["spikes"], exact["spikes"]
        fires, either = node.threshold is not None, float(np.maximum(ours, theirs).sum())
        return LayerError(
            node.name,
            [projection.label for projection in node.inputs if projection.label],
            float(theirs.mean(where=self.is_real)) if fires else None,
            float(ours.mean(where=self.is_real)) if fires else None,
            float(np.minimum(ours, theirs).sum()) / either if either else None,
            error,
            {key: each / total if total else 0.0 for key, each in causes.items()},
            cause,
            cause and self._outlier(cause) + remedy(cause, self.program),
        )

    def _weight_errors(self, back: Population) -> tuple[Population, Population]:
        """Returns two layers, whose weights are the errors of rounding and of clipping."""
        rounding, clipping = list[Projection](), list[Projection]()
        for wanted, integer, got in zip(
            self.node.inputs, self.fixed.inputs, back.inputs, strict=True
        ):
            top = 2 ** ((integer.bits or self.program.weight_bits) - 1)
            step = weight_step(self.node, integer, self.program.integers, self.program.scales)
            weight, kept = wanted.synapses.weight, got.synapses.weight
            inside = np.clip(
                weight, np.minimum(-(top + 0.5) * step, kept), np.maximum((top - 0.5) * step, kept)
            )
            for errors, error in (rounding, kept - inside), (clipping, inside - weight):
                if error.any():
                    errors.append(wanted.with_weight(error))
        bare = replace(self.node, bias=np.zeros(1))
        return replace(bare, inputs=tuple(rounding)), replace(bare, inputs=tuple(clipping))

    def _outlier(self, cause: str) -> str:
        for projection in self.node.inputs if cause in ("weight rounding", "clipping") else ():
            weights = [projection.synapses.weight]
            largest, usual = outliers.peak(weights), outliers.ordinary_peak(weights)
            if isinstance(projection.synapses, Dense | Conv) and largest > usual:
                return (
                    f"An outlier weight of {largest:.3g} takes the range from the rest, which are "
                    f"below {usual:.3g}. "
                )
        return ""

    def _synaptic(self, node: Population, math: Real) -> Array:
        def read(name: str, delay: int) -> Array:
            signal = np.pad(self.signals[name], [(0, 0), (delay, 0), (0, 0)])[:, : self.size[1]]
            if isinstance(math, Fixed):
                signal = np.rint(
                    signal * signal_scale(self.network.by_name[name], self.program.scales)
                )
            return signal.reshape(-1, signal.shape[2])

        total = reference.synaptic_input(node, math, read)
        return np.broadcast_to(total, (self.size[0] * self.size[1], node.size)).reshape(
            *self.size, -1
        )

    def _run(self, node: Population, math: Real, synaptic: Array) -> dict[str, Array]:
        run = reference.Interpreter(node, math).over_time(synaptic, ["spikes", self.judged])
        return {key: each * self.is_real for key, each in run.items()}

    def _distance(self, one: dict[str, Array], other: dict[str, Array]) -> float:
        ours, theirs = one[self.judged], other[self.judged]
        if self.judged == "spikes":  # a spike that comes a step late is hardly an error
            ours, theirs = ours.sum(axis=1), theirs.sum(axis=1)
        return float(
            np.abs(ours - theirs).sum() / max(np.abs(ours).sum(), np.abs(theirs).sum(), 1e-30)
        )
