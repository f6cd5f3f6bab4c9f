"""A compiled network as one hierarchical Lava Process. It needs only lava-nc and NumPy.

    network = Network(steps=100)
    source = io.source.RingBuffer(data=network.frames(x))  # x is (samples, 100, inputs)
    source.s_out.connect(network.inp)
    network.out.connect(sink.a_in)                         # spikes
    reader.connect_var(network.outs[1])                    # a membrane or an accumulator
    source.run(RunSteps(len(x) * network.period + max(network.latencies)), run_config(network))

A new sample starts from rest every `period` steps, and the steps between two must carry no input.
Output k is `latencies[k]` steps late. Feeding and reading are yours to add; run.py shows both.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import custom
import numpy as np
from lava.magma.core.decorator import implements
from lava.magma.core.model.sub.model import AbstractSubProcessModel
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.run_configs import AbstractLoihiSimRunCfg, Loihi2SimCfg
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.conv.process import Conv
from lava.proc.dense.process import DelayDense, Dense
from lava.proc.graded.process import GradedReluVec, GradedVec
from lava.proc.io.reset import Reset
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.sparse.process import DelaySparse, Sparse
from scipy.sparse import csr_matrix

FOREVER = 2**31 - 1
MAX_DELAY = 2
PROCESSES = {
    each.__name__: each
    for each in (
        LIF,
        LIFReset,
        GradedVec,
        GradedReluVec,
        Dense,
        Sparse,
        DelayDense,
        DelaySparse,
        Conv,
    )
}


def load(path: str | Path) -> dict[str, Any]:
    """Loads JSON in which {"array": key} stands for an array of the same file."""

    def restore(item: dict[str, Any]) -> Any:
        if "sparse" in item:
            return csr_matrix(tuple(item["sparse"]), item["shape"])
        if "array" in item:
            return arrays[item["array"]]
        return {key: tuple(each) if type(each) is list else each for key, each in item.items()}

    with np.load(path) as file:
        arrays = {key: file[key].astype(np.int32) for key in file.files if key != "netlist"}
        return json.loads(str(file["netlist"]), object_hook=restore)


def connect(source: Any, target: Any) -> None:
    """Joins two ports, each flat in PyTorch's order or an image in Lava's."""
    if source.shape != target.shape and len(source.shape) > 1:
        source = source.transpose(tuple(range(len(source.shape)))[::-1]).flatten()
    if source.shape != target.shape:
        source = source.reshape(target.shape[::-1]).transpose(tuple(range(len(target.shape)))[::-1])
    source.connect(target)


def sending(process: Any) -> Any:
    return process.out_ports.members[0]


class Network(AbstractProcess):
    """An exported network as Lava processes.

    steps:  of a sample, or 0 for a stream that never restarts. By default, as it was exported.
    period: by default the first power of two that holds a sample and its padding.
    delay:  the steps by which the input arrives late, through a chip's adapter.
    flat:   whether ports are flat, in PyTorch's order. If not, an image keeps Lava's shape.
    """

    def __init__(
        self,
        *,
        steps: int | None = None,
        period: int | None = None,
        delay: int = 0,
        flat: bool = True,
        path: str | Path | None = None,
    ) -> None:
        super().__init__()
        self.facts = load(path or Path(__file__).with_name("network.npz"))
        netlists = self.facts.pop("netlists")
        self.steps = next(n for n in (steps, period, netlists[0]["steps"]) if n is not None)
        (netlist,) = (each for each in netlists if bool(each["steps"]) == bool(self.steps))
        least = self.steps + netlist["padding"]
        self.period = period or (least and 1 << (least - 1).bit_length())
        self.max_delay = min(
            len(p["starts"]) - 1 if p["starts"] else MAX_DELAY for p in netlist["parts"]
        )
        if not 0 <= least <= self.period or not 0 <= delay <= self.max_delay:
            raise ValueError(
                f"A sample of {self.steps} steps needs a period of at least {least}, and the delay "
                f"may be 0 to {self.max_delay}. Give steps=, and feed the network its frames(x)."
            )
        self.delay, self.input_range = delay, netlist["input_range"]
        self.models: dict[Any, type] = {self: NetworkModel}  # where Lava's own choice will not do
        self.parts: list[Any] = []
        for part in netlist["parts"]:
            self.parts.append(self._build(**part))

        def port(kind: type, shape: tuple[int, ...]) -> Any:
            return kind((int(np.prod(shape)),) if flat else shape)

        self.inp = port(InPort, netlist["input_shape"])
        for part, process in zip(netlist["parts"], self.parts, strict=True):
            for source in part["sources"]:
                sender = self.inp if source < 0 else sending(self.parts[source])
                connect(sender, process.in_ports.members[0])

        # Every signal that can be read: the outputs, and then the other layers.
        self.signals = [dict(each, latency=each["latency"] + delay) for each in netlist["signals"]]
        for index, signal in enumerate(self.signals):
            process, name = self.parts[signal["part"]], signal["variable"]
            signal["at"] = getattr(process, name) if name else sending(process)
            if not name and index < self.facts["outputs"]:
                signal["at"] = port(OutPort, sending(process).shape)
                connect(sending(process), signal["at"])
                setattr(self, f"out{index or ''}", signal["at"])  # Lava finds ports so
        outputs = self.signals[: self.facts["outputs"]]
        self.outs = [each["at"] for each in outputs]  # a port, or a variable to read
        self.latencies = [each["latency"] for each in outputs]

    def frames(self, x: np.ndarray) -> np.ndarray:
        """Returns integer samples (samples, steps, ...) back to back, with time last."""
        if self.steps and x.shape[1] != self.steps:
            raise ValueError(
                f"A sample has {x.shape[1]} steps, and the network takes {self.steps}."
            )
        x = x.reshape(*x.shape[:2], -1).astype(np.int32)
        padded = np.pad(x, [(0, 0), (0, self.period - self.steps), (0, 0)])
        return padded.reshape(-1, *self.inp.shape[::-1]).T

    def _build(
        self, process: str, layer: str, arguments: dict[str, Any], model: str | None, **part: Any
    ) -> Any:
        arguments, interval = dict(arguments), self.period or FOREVER
        late = (part["late"] or 0) + self.delay
        variable = part["variable"] and getattr(
            self.parts[part["variable"][0]], part["variable"][1]
        )
        if part["starts"]:
            arguments["v"] = part["starts"][self.delay]
        if part["late"] is not None:
            arguments |= {"reset_interval": interval, "reset_offset": (late + 1) % interval}
        if part["role"] == "timer":
            arguments |= {"vth": interval - 1, "v": arguments["bias_mant"] * (-late % interval)}
        if "delays" in arguments:  # Lava takes them only in Python's own width.
            arguments["delays"] = arguments["delays"].astype(int)
        step = arguments.pop("step", None)
        if process == "Reset":
            built = Reset(interval=interval, offset=late - 1)
            built.connect_var(variable)
        elif process == "Tap":
            built = custom.Tap(variable=variable, **arguments)
        else:
            built = PROCESSES[process](**arguments)
        if step:
            built.proc_params["step"] = step
        if model:
            self.models[built] = getattr(custom, model)
        built.layer = layer
        built.placed = {key: part[key] for key in ("cores", "read", "most_spikes")}
        return built


@implements(proc=Network, protocol=LoihiProtocol)
class NetworkModel(AbstractSubProcessModel):
    def __init__(self, proc: Network) -> None:
        for index, part in enumerate(proc.parts):
            setattr(self, f"part{index}", part)


def run_config(network: Any, config: type = Loihi2SimCfg, models: Any = None) -> Any:
    """Returns a configuration that names models by instance, so Lava runs no file beside this."""
    if sys.platform != "win32":  # each process takes a dozen descriptors
        import resource

        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (10240 if hard < 0 else min(hard, 65536), hard))
    # On a chip, a tag would choose the CPU's models.
    tag = "fixed_pt" if issubclass(config, AbstractLoihiSimRunCfg) else None
    return config(select_tag=tag, exception_proc_model_map={**network.models, **(models or {})})
