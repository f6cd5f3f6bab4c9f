"""A traced run as a network: the last step's computation, with earlier steps as delays.

Nothing here shows that the earlier steps did the same. `check` does.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.frontend import shaping
from neurodeploy.frontend.builder import SILENT, Builder, Signal, total
from neurodeploy.frontend.torch.problems import BOUND, OF_COUNTS, PRODUCT, TIMER, TWICE, TWO_TESTS
from neurodeploy.frontend.torch.read.equations import Equations, ReadNeuron
from neurodeploy.frontend.torch.trace.forms import Form, Held, Membrane
from neurodeploy.frontend.torch.trace.neurons import Described, Neurons
from neurodeploy.frontend.torch.trace.runs import Returned, Run
from neurodeploy.frontend.torch.trace.thresholds import Threshold
from neurodeploy.frontend.torch.trace.values import ELEMENTWISE, TIMELESS, Value, as_array
from neurodeploy.ir import Array, Conv, Graph, Host, Output, Shape, Sparse, Synapses, Window
from neurodeploy.neurons.lif import Lif, Reset

SUM, MEAN = Host("sum"), Host("mean")
ONE_FORM = (
    "needs a membrane from before its reset, which Loihi's neuron does not keep here. Use the "
    "membrane after the reset."
)


@dataclass(frozen=True)
class _Rolled:
    """A signal, and the readouts that the host applies to it afterwards."""

    signal: Signal
    host: tuple[Host, ...] = ()


def roll(run: Run, skips: bool = False) -> tuple[Graph, dict[str, int]]:
    """Returns the float graph, and each traced population's place among the run's.

    One run cannot tell the last steps from all but the first. With `skips`, they are the latter.
    """
    roller = _Roller(run, skips)
    outputs = [roller.output(index, each) for index, each in enumerate(run.outputs.values())]
    roller.populate()
    network = roller.builder.finish(outputs)
    if not network.readers("input") and all(output.source != "input" for output in outputs):
        raise NeurodeployError(
            f"{next(iter(run.outputs.values())).value.place}: the last step does not depend on the "
            "input. If one neuron module is called twice in a step, give each layer its own."
        )
    return network, {name: index for index, name in enumerate(roller.names.values())}


class _Roller:
    def __init__(self, run: Run, skips: bool) -> None:
        self.run, self.ledger, self.skips = run, run.tracer.ledger, skips
        self.equations = Equations(self.ledger, run.populations)
        self.builder = Builder(run.x.shape[2:] or (1,))
        self.names = {each: self.builder.unique(_name_of(each)) for each in run.populations}
        self.neurons: dict[Threshold, ReadNeuron] = {
            each: self.equations.neuron(each, self._late(each))
            for each in run.populations
            if isinstance(each, Threshold)
        }
        self.before_reset: dict[Threshold, bool] = {}  # how its membrane is read, if it is
        self.done: dict[int, _Rolled] = {}
        self.path: list[Value] = []

    def output(self, index: int, returned: Returned) -> Output:
        name, reading, rolled = f"output{index or ''}", returned.reading, self.read(returned.value)
        signal, host = rolled.signal.reshaped(reading.shape), rolled.host
        answer: Any = "each" if self.run.each_step(returned) else "last"
        if host[:1] == (MEAN,) and answer == "last":  # the chip sums, and the host divides
            signal, host, answer = self.builder.integrated(name, signal), host[1:], "mean"
        position = None if reading.position == index else reading.position
        output = self.builder.output(name, signal, answer)
        return replace(output, host=host, name=reading.name, position=position)

    def populate(self) -> None:
        """Adds the populations last, when it is known in which form each membrane is read."""
        signals = {neurons: self._input_of(neurons) for neurons in reversed(self.names)}
        for neurons, signal in signals.items():
            described: Any = self.neurons[neurons] if isinstance(neurons, Threshold) else neurons
            self.builder.population(self.names[neurons], signal, **described.parameters)

    def _late(self, neurons: Threshold) -> int:
        """Returns how many steps the neurons ran before the input reached them."""
        return min(neurons.idle, self.run.steps - len(neurons.inputs))

    def _input_of(self, neurons: Neurons) -> Signal:
        last, shape = neurons.inputs[-1], neurons.shape or (1,)
        if isinstance(neurons, Described):
            signal = self._on_chip(self.read(last), last).reshaped(shape)
            signal = self.builder.scaled(self.names[neurons], signal, neurons.gain)
            return self.builder.delayed(signal, neurons.delay)
        assert isinstance(neurons, Threshold)
        late = self._late(neurons)
        return self._on_chip(self._sum(self.neurons[neurons].input, last, late), last).reshaped(
            shape
        )

    def read(self, value: Value) -> _Rolled:
        """Returns a value as seen from the last step."""
        last = self.ledger.latest.get(value.key, value)
        if last.key not in self.done:
            is_running = self.equations.is_state(last)
            if (
                last.stateful
                and not is_running
                and any(
                    each.key == last.key or (each.place == last.place and each.step != last.step)
                    for each in self.path
                    if each.operation == last.operation == "add"
                )
            ):
                raise NeurodeployError(
                    f"{last.place}: keeps a state of its own from step to step. Only a running "
                    "sum (total = beta * total + value) or a neuron can hold one."
                )
            self.path.append(last)
            self.done[last.key] = self._build(last)
            self.path.pop()
        rolled = self.done[last.key]
        return replace(rolled, signal=self.builder.delayed(rolled.signal, self.ledger.lag(value)))

    def _build(self, value: Value) -> _Rolled:
        builder, shape = self.builder, value.shape or (1,)
        if value.operation == "input":
            return _Rolled(builder.input)
        if value.operation == "again":
            raise NeurodeployError(f"{value.place}: {TWICE}.")
        if held := self.equations.held.get(value.key):
            self._is_read(held, cleared=False, value=value)
            return _Rolled(self._state(held, shape).shifted(held.offset))
        if cause := {"clamp": BOUND, "fired": OF_COUNTS, "test": TIMER}.get(value.operation):
            raise NeurodeployError(f"{value.place}: {cause}.")
        if isinstance(value.detail, Neurons):
            name = self.names[value.detail]
            if value.operation == "spikes":
                return _Rolled(Signal.of(name, shape))
            return _Rolled(builder.state(name, shape, "u" if value.operation == "u" else "v"))
        if mean := self._mean(value):
            return mean
        if self.equations.is_state(value):
            return self._filtered(value)
        if value.operation in ELEMENTWISE:
            return self._sum(self.equations.expand(value, ends=self._is_whole), value)
        args = [self.read(arg) for arg in value.args]
        if value.operation == "readout":
            return self._read_out(args[0], value.detail, value)
        if value.operation == "maximum":
            args = [_Rolled(self._on_chip(args[0], value))]
        try:
            signal = self._apply(value, [arg.signal for arg in args]).reshaped(shape)
        except shaping.Mismatch as mismatch:
            raise NeurodeployError(f"{value.place}: {mismatch}.") from None
        has_bias = (
            value.operation in ("dense", "convolution", "taps") and value.detail.bias is not None
        )
        return _Rolled(signal, self._common_host(args, value, shifts=has_bias))

    # Sums over time, and the host's readouts.

    def _read_out(self, rolled: _Rolled, readout: Host, value: Value) -> _Rolled:
        if self.skips and readout.steps:
            readout = Host(readout.kind, skip=self.run.steps - readout.steps)
        if readout == SUM and not rolled.host:
            return _Rolled(self.builder.integrated("accumulator", rolled.signal))
        return _Rolled(rolled.signal, (*rolled.host, readout))

    def _filtered(self, state: Value) -> _Rolled:
        """Returns a state as an integrator. It is named first, since its own input may read it."""
        found, shape = self.equations.filter(state), state.shape or (1,)
        sums = (found.beta == 1).all()
        name = self.builder.unique("accumulator" if sums else state.place.layer or "integrator")
        self.done[state.key] = _Rolled(self.builder.state(name, shape))
        form, current = found.input, dict[str, Any](alpha=found.alpha)
        if found.alpha is None:
            form, current = self.equations.synaptic_current(found.input)
        rolled = self._sum(form, state)
        skip = _first_step(state) if sums and not self.ledger.lag(state) else 0
        if (rolled.host or skip) and sums and not current:
            return self._read_out(rolled, Host("sum", skip=skip), state)
        self.builder.population(
            name, self._on_chip(rolled, state), SILENT, beta=found.beta, **current
        )
        return self.done[state.key]

    def _summand(self, value: Value) -> Form | None:
        """Returns what a value is the sum of, over all steps, if it is one."""
        if value.operation == "readout" and value.detail == SUM:
            return self.equations.expand(value.args[0], ends=self._is_whole)
        if self.equations.is_state(value) and not self.ledger.lag(value):
            found = self.equations.filter(value)
            return found.input if (found.beta == 1).all() and found.alpha is None else None
        return None

    def _averaged(self, value: Value) -> Form | None:
        """Returns what a value is the mean of, if it is a sum over time divided by the steps."""
        steps = self.run.steps
        if value.operation == "scale" and np.allclose(value.detail * steps, 1, 1e-6):
            return self._summand(value.args[0])
        form = self._summand(value)
        if not form or form.under or self.run.call.layout.time is None or steps == 1:
            return None
        if all(np.allclose(gain * steps, 1, 1e-6) for gain in form.terms.values()):
            return Form(dict.fromkeys(form.terms, np.ones(1)))
        return None

    def _mean(self, value: Value) -> _Rolled | None:
        form = self._averaged(value)
        return self._read_out(self._sum(form, value), MEAN, value) if form else None

    def _is_whole(self, value: Value) -> bool:
        """Returns whether a value is read as one thing, and not multiplied out."""
        is_mean = value.operation == "scale" and self._averaged(value) is not None
        return is_mean or self.equations.is_state(value)

    def _on_chip(self, rolled: _Rolled, value: Value) -> Signal:
        if rolled.host:
            raise NeurodeployError(
                f"{value.place}: goes on from {rolled.host[-1]}, which the host takes after the "
                "chip has run. Make that the model's last operation."
            )
        return rolled.signal

    def _common_host(self, parts: list[_Rolled], value: Value, shifts: bool) -> tuple[Host, ...]:
        """Returns the host readouts that may follow a linear layer, such as a mean over time."""
        hosts = {part.host for part in parts}
        commuting = ("mean",) if shifts else ("mean", "sum")
        if len(hosts) == 1 and all(each.kind in commuting for each in parts[0].host):
            return parts[0].host
        for part in parts:
            self._on_chip(part, value)
        return ()

    # Equations.

    def _sum(self, form: Form, value: Value, late: int = 0) -> _Rolled:
        """Returns a form as a signal. `late` delays a static input, which has no steps."""
        builder, shape, name = self.builder, value.shape or (1,), value.place.layer or "scale"
        form = Form(dict(form.terms), dict(form.under), form.delay)
        membranes = {
            t for f in (form, *form.under.values()) for t in f.terms if isinstance(t, Membrane)
        }
        parts = [_Rolled(self._membrane(form, each, value)) for each in membranes]
        parts += [_Rolled(each) for each in self._cleared(form, value)]
        if any(each.terms for each in form.under.values()):
            raise self._product(value)
        constants, gains = [], []
        for term, gain in sorted(form.terms.items(), key=lambda item: getattr(item[0], "first", 0)):
            if isinstance(term, int):
                constants.append(builder.delayed(Signal(shape).shifted(gain), term))
            elif isinstance(term, Value):
                rolled = self.read(term)
                signal = builder.scaled(name, rolled.signal.reshaped(shape), gain)
                signal = builder.delayed(signal, late * (term.step == TIMELESS))
                parts.append(_Rolled(signal, rolled.host))
                gains.append(gain)
        signal = total([*(part.signal for part in parts), *constants] or [Signal(shape)])
        signal = builder.delayed(signal, form.delay)
        if len(parts) == len(gains) == 1 and parts[0].host:
            is_peak = all(each.kind == "max" for each in parts[0].host) and gains[0].min() > 0
            if is_peak or not (constants or (gains[0] != 1).any()):
                return _Rolled(signal, parts[0].host)
        return _Rolled(signal, self._common_host(parts, value, shifts=bool(constants)))

    def _state(self, held: Held, shape: Shape) -> Signal:
        state = self.builder.state(self.names[held.neurons], held.neurons.shape or (1,), held.state)
        return self.builder.scaled("scale", state.reshaped(shape), held.gain)

    def _cleared(self, form: Form, value: Value) -> Iterator[Signal]:
        """Takes out of the form each coupled neuron's membrane that a spike sets to zero."""
        for spikes, change in form.under.items():
            for term in [each for each in change.terms if isinstance(each, Value)]:
                held, gain = self.equations.held.get(term.key), form.terms.get(term, np.zeros(1))
                if held and held.state == "v" and np.allclose(change.terms[term], -gain):
                    self._is_read(held, cleared=True, value=value)
                    form.take(term), change.take(term)
                    form.add(0, gain * held.offset)
                    form.add(spikes, -gain * held.offset)
                    state = self._state(held._replace(gain=held.gain * gain), value.shape or (1,))
                    yield self.builder.delayed(state, self.ledger.lag(term))

    def _is_read(self, held: Held, cleared: bool, value: Value) -> None:
        """Notes how a coupled neuron's state is read. Its membrane shows in only one form."""
        parameters = self.neurons[held.neurons].parameters
        if held.state not in parameters["kind"].states or (
            held.state == "v" and self.before_reset.setdefault(held.neurons, not cleared) == cleared
        ):
            raise NeurodeployError(f"{value.place}: {ONE_FORM}")
        if cleared:
            terms = {*parameters["kind"].terms, "clears"}
            parameters["kind"] = replace(parameters["kind"], terms=tuple(sorted(terms)))

    def _product(self, value: Value) -> NeurodeployError:
        place = self.run.tracer.thresholds.two_tests
        return NeurodeployError(f"{place}: {TWO_TESTS}." if place else f"{value.place}: {PRODUCT}.")

    def _membrane(self, form: Form, membrane: Membrane, value: Value) -> Signal:
        """Takes a membrane out of the form, in terms of what its population keeps."""
        neurons, spikes = membrane.neurons, membrane.spikes
        neuron, shape = self.neurons[neurons], value.shape or (1,)
        change = form.under.pop(spikes, Form())
        gain, lost = form.take(membrane), -change.terms.get(membrane, np.zeros(1))
        level, parameters, rule = neuron.level, neuron.parameters, neuron.parameters["kind"].reset
        before = not lost.any()
        zeroes = rule in (Reset.ZERO, Reset.ZERO_DELAYED)
        if change.terms.keys() - {membrane} or not (before or (zeroes and np.allclose(lost, gain))):
            raise self._product(value)
        if zeroes and (
            self.before_reset.setdefault(neurons, before) != before
            or (before and parameters["v_reset"].any())
        ):
            raise NeurodeployError(f"{value.place}: {ONE_FORM}")
        form.add(0, -gain * level)
        if zeroes and before:
            parameters["kind"] = Lif(Reset.ZERO_DELAYED)
        elif zeroes:
            form.add(spikes, gain * (level - parameters["v_reset"]))
        elif rule in (Reset.SUBTRACT, Reset.SUBTRACT_GUARDED):
            form.add(spikes, gain * level)
        if rule is Reset.SUBTRACT_GUARDED:
            form.add(neurons.again[membrane.step - 1], -gain * level)
        state = self.builder.state(self.names[neurons], neurons.shape or (1,)).reshaped(shape)
        return self.builder.delayed(
            self.builder.scaled("scale", state, gain), self.ledger.lag(spikes)
        )

    # Layers.

    def _apply(self, value: Value, args: list[Signal]) -> Signal:
        builder, detail, shape = self.builder, value.detail, value.shape or (1,)
        name = value.place.layer or value.operation
        match value.operation:
            case "maximum":
                return builder.maximum(builder.unique(name), args[0], detail, shape)
            case "pool":
                if detail.kernel == (1, 1):  # padding, or a stride
                    return builder.linear(name, args[0], Conv.sum_pool(detail), shape)
                return builder.layer(name, args[0], Conv.sum_pool(detail), shape, operations=0)
            case "gather":
                picks, fixed = detail
                parts = [
                    builder.linear("", arg, _selection(arg.size, shape, *pick), shape, fold=True)
                    for arg, pick in zip(args, picks, strict=True)
                ]
                return total([*parts, Signal(shape).shifted(fixed)])
        weight = as_array(detail.weight)
        bias = np.zeros(1) if detail.bias is None else as_array(detail.bias)
        if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
            raise shaping.Mismatch(
                "has NaN or infinity among its weights. Check that training converged"
            )
        synapses: Synapses
        if value.operation == "taps":
            taps = shaping.taps(weight, args[0].size, *detail.geometry)
            return builder.taps(name, args[0], taps, shape).shifted(
                np.tile(bias, prod(shape) // len(bias))
            )
        if value.operation == "dense":
            synapses, _ = shaping.dense(weight, (args[0].size // weight.shape[1], weight.shape[1]))
            bias = np.tile(bias, prod(shape) // len(bias))
        else:
            synapses, _ = shaping.convolution(weight, *detail.geometry)
            bias = bias.repeat(prod(shape) // len(bias))
        return builder.layer(name, args[0], synapses, shape, operations=detail.work).shifted(bias)


def _first_step(total: Value) -> int:
    """Returns the step in which a running sum takes its first term."""
    sums = [each for each in total.ancestors(0) if each.place == total.place]
    return max(min(arg.step for each in sums for arg in each.args), 0)


def _name_of(neurons: Neurons) -> str:
    """Returns the module that computes the membrane. The comparison may have its own."""
    if isinstance(neurons, Threshold):
        place = neurons.inputs[-1].root.place if neurons.remembers else neurons.place
        return place.layer or f"{_layer_before(neurons.inputs[-1])}.neurons".lstrip(".")
    return neurons.place.layer or neurons.place.kind.lower()


def _layer_before(excess: Value) -> str:
    """Returns the first layer that feeds neurons which forward computes itself."""
    feeding = sorted(excess.ancestors(excess.step - 1), key=lambda v: (-v.step, v.first))
    layers = (v.place.layer for v in feeding if not isinstance(v.detail, Neurons))
    return next(filter(None, layers), "")


def _selection(size: int, shape: Shape, targets: Array, sources: Array) -> Synapses:
    """Returns a selection's synapses. One of whole channels is a 1x1 convolution."""
    plane = prod(shape[1:])
    if len(shape) in (2, 3) and plane > 1 and not (size % plane or len(targets) % plane):
        to, of = targets.reshape(-1, plane), sources.reshape(-1, plane)
        if all(
            (each == each[:, :1] // plane * plane + np.arange(plane)).all() for each in (to, of)
        ):
            weight = np.zeros((shape[0], size // plane, 1, 1))
            weight[to[:, 0] // plane, of[:, 0] // plane] = 1
            return Conv(weight, Window.over((size // plane, *(1, *shape[1:])[-2:]), (1, 1)))
    return Sparse(np.ones(len(targets)), targets, sources, size, prod(shape))
