"""The state of a few samples on a device, advanced step by step as the reference does it."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neurodeploy.ir import Array, Graph, Input, Max, Population, State, Sum, spread
from neurodeploy.neurons.arithmetic import MOST_SPIKES, evaluate
from neurodeploy.neurons.kind import Unit
from neurodeploy.sim import reference
from neurodeploy.sim.trace import Overflows, encode
from neurodeploy.targets.torch.operations import FixedTensors, RealTensors
from neurodeploy.targets.torch.synapses import product, sent

BLOCK_VALUES = 2**24  # of input, which go to the device at once
Values = dict[Any, Tensor]


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Switches off TF32, bfloat16 and autocast, which a user's training may have left on."""
    engines = torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None)
    own = {each: each.fp32_precision for each in engines if hasattr(each, "fp32_precision")}  # type: ignore[union-attr]
    before = "highest"
    with suppress(RuntimeError):  # PyTorch refuses to say once the engines' own are in use.
        before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    kind = device.type if torch.amp.is_autocast_available(device.type) else "cpu"
    try:
        with torch.autocast(kind, enabled=False):
            yield
    finally:
        torch.set_float32_matmul_precision(before)
        for engine, precision in own.items():
            engine.fp32_precision = precision  # type: ignore[union-attr]


class Resident:
    """A graph's weights and parameters on a device."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.graph, self.device, self.start = graph, device, reference.at_start(graph)
        self.dtype = self.table().dtype
        self.products = {
            each: [
                (part.delay, product(part.synapses, self.dtype, device)) for part in each.by_delay()
            ]
            for _, each in graph.projections()
        }
        self.places = {
            node.name: sent(node.window.places(), torch.long, device)
            for node in graph.nodes
            if isinstance(node, Max)
        }
        self.constants: dict[str, Values] = {}
        for node in graph.nodes:
            if isinstance(node, Sum | Population):
                own = {"bias": node.bias} | getattr(node, "parameters", {})
                self.constants[node.name] = {
                    name: self.tensor(values if len(values) == 1 else spread(values, node.size))
                    for name, values in own.items()
                }
        # As in the simulator, only the decays shape a step, so that training finds its margins.
        self.steps = {n.name: n.step(graph.arithmetic, [Unit.DECAY]) for n in graph.populations}
        self.operations = {name: [*self._with_tensors(name)] for name in self.steps}

    def table(self, is_wide: bool = False) -> RealTensors:
        arithmetic = self.graph.arithmetic
        return FixedTensors(arithmetic, is_wide) if arithmetic else RealTensors()

    def tensor(self, values: Array) -> Tensor:
        return sent(values, self.dtype, self.device)

    def _with_tensors(self, name: str) -> Iterator[tuple[str, str, tuple[Any, ...]]]:
        for result, operation, operands in self.steps[name].operations:
            numbers = [each for each in operands if isinstance(each, int) and operation != "shift"]
            self.constants[name] |= {str(each): self.tensor(np.array([each])) for each in numbers}
            yield result, operation, tuple(str(x) if x in numbers else x for x in operands)


class TorchMachine:
    """The layers in `shadowed` also run with room for their states, to count what saturation
    changes. `for_gradients` keeps each step's signals and margins."""

    def __init__(
        self,
        loaded: Resident,
        samples: int,
        shadowed: Collection[str] = (),
        for_gradients: bool = False,
    ) -> None:
        self.loaded, self.graph, self.samples = loaded, loaded.graph, samples
        self.shadowed, self.tables = shadowed, {name: loaded.table() for name in loaded.steps}
        self.kept: list[Values] | None = [] if for_gradients else None
        self.longest = max((each.longest for _, each in self.graph.projections()), default=0)
        zero = loaded.tensor(np.zeros(1, np.int32))
        self.zeros = {node.name: zero.expand(samples, node.size) for node in self.graph.nodes}
        self.reset()

    def reset(self) -> None:
        steps, start = self.loaded.steps, self.loaded.start
        self.states = {name: dict.fromkeys(steps[name].after, self.zeros[name]) for name in steps}
        past = [self.zeros] * self.longest
        if start:
            self.states = {name: self._repeated(each) for name, each in start.states.items()}
            past = [*map(self._repeated, start.past)]
        self.past = deque(past, maxlen=self.longest + 1)
        self.shadows = {name: self.states[name] for name in self.shadowed}

    def run(self, x: Array, watch: Sequence[str], place: tuple[int, int] = (0, 0)) -> list[Array]:
        """Advances by x (samples, steps, size), whose first sample and step are at `place`."""
        nodes, dtype = self.graph.by_name, np.int32 if self.graph.arithmetic else np.float32
        found = [np.empty((*x.shape[:2], nodes[name].size), dtype) for name in watch]
        width = self.samples * sum(nodes[name].size for name in (self.graph.input.name, *watch))
        with full_precision(self.loaded.device), torch.no_grad():
            for start in range(0, x.shape[1], block := max(BLOCK_VALUES // width, 1)):
                part = slice(start, start + block)
                given = encode(self.graph.input, x[:, part], place[0], place[1] + start)
                frames = self.loaded.tensor(given)
                signals = (self._step(frames[:, step]) for step in range(given.shape[1]))
                steps = [[now[name] for name in watch] for now in signals]
                for into, each in zip(found, zip(*steps, strict=True), strict=True):
                    into[:, part] = torch.stack(each, 1).cpu().numpy()
        return found

    def overflows(self) -> Overflows:
        overflows = Overflows()
        for name, table in self.tables.items():
            overflows.count(name, **{kind: int(each) for kind, each in table.counts.items()})
        return overflows

    def _repeated(self, values: dict[str, Array]) -> Values:
        return {key: self.loaded.tensor(x).expand(self.samples, -1) for key, x in values.items()}

    def _step(self, x: Tensor) -> Values:
        now: Values = {}
        self.past.append(now)
        for node in self.graph.nodes:
            match node:
                case Input():
                    now[node.name] = x
                case Sum():
                    now[node.name] = self._synaptic(node)
                case Max():
                    now[node.name] = now[node.source][:, self.loaded.places[node.name]].amax(1)
                case State():
                    table, state = self.loaded.table(), self.states[node.source][node.variable]
                    now[node.name] = table.shift(table.saturate(state), node.shift)
                case Population():
                    now[node.name] = self._fire(node, now)
        if self.kept is not None:
            self.kept.append(now)
        return now

    def _synaptic(self, node: Sum | Population) -> Tensor:
        total = self.zeros[node.name] + self.loaded.constants[node.name]["bias"]
        for each in node.inputs:
            signals = ((self.past[-1 - d][each.source], p) for d, p in self.loaded.products[each])
            part: Any = sum(multiply(x, self._peak(each.source, x)) for x, multiply in signals)
            if each.exponent:
                part = part << each.exponent if each.exponent > 0 else part >> -each.exponent
            total = total + part
        return total

    def _peak(self, source: str, x: Tensor) -> int:
        """Returns a bound on a signal's integers. That of spikes needs no wait for the device."""
        origin = self.graph.origin(source)
        if isinstance(origin, Population) or not self.graph.arithmetic:
            return min(getattr(origin, "most_spikes", 1), MOST_SPIKES)
        return int(x.abs().max())

    def _in_turn(self, node: Population, table: FixedTensors) -> Tensor:
        """Returns by how much the spikes change a current that saturates after each of them."""
        held = u = self.states[node.name]["u"]
        for each in node.inputs:
            x, weight = (
                self.past[-1 - each.delay][each.source],
                self.loaded.tensor(each.synapses.weight),
            )
            unbounded, weight = held, weight << each.exponent
            for place in x.any(0).nonzero().flatten().tolist():
                weighed = x[:, place, None] * weight[:, place]
                held, unbounded = (held + weighed).clamp(*table.ends), unbounded + weighed
            table.note("wraps", held != unbounded)
        return held - u

    def _fire(self, node: Population, now: Values) -> Tensor:
        name, table, step = node.name, self.tables[node.name], self.loaded.steps[node.name]
        is_in_turn = isinstance(table, FixedTensors) and table.arithmetic.adds_in_turn
        synaptic = self._in_turn(node, table) if is_in_turn else self._synaptic(node)  # type: ignore[arg-type]
        values, spikes, self.states[name] = self._evaluated(
            name, table, synaptic, self.states[name]
        )
        for result, _, operands in step.margins if self.kept is not None else ():
            margin = values[str(operands[0])] - values[str(operands[1])]
            now[name, result] = margin + self.zeros[name]
        if name in self.shadows and isinstance(table, FixedTensors):
            wide = self.loaded.table(is_wide=True)
            _, due, self.shadows[name] = self._evaluated(name, wide, synaptic, self.shadows[name])
            differ = due != spikes
            if node.threshold is not None:
                differ = differ & (values["threshold"] < table.arithmetic.state_max)
            for read in (each.variable for each in self.graph.states(name)):
                differ = differ | (self.shadows[name][read] != self.states[name][read])
            table.note("changes", differ)
        return spikes

    def _evaluated(
        self, name: str, table: RealTensors, synaptic: Tensor, states: Values
    ) -> tuple[Values, Tensor, Values]:
        """Returns all the values of a layer's step, its spikes, and its new states."""
        step, given = self.loaded.steps[name], self.loaded.constants[name] | states
        values = evaluate(self.loaded.operations[name], table, given | {"synaptic": synaptic})
        spikes = values[str(step.spike)] if step.spike else self.zeros[name]
        return values, spikes, {state: values[str(each)] for state, each in step.after.items()}
