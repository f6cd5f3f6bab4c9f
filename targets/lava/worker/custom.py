"""The few Lava processes and models that Intel's own cannot stand in for. They are CPU-only."""

from __future__ import annotations

from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyOutPort, PyRefPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import OutPort, RefPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.conv.models import PyConvModelFixed
from lava.proc.dense.models import PyDelayDenseModelBitAcc, PyDenseModelBitAcc
from lava.proc.io.reset import PyResetFixed
from lava.proc.lif.models import PyLifResetModelBitAcc
from lava.proc.sparse.models import PyDelaySparseModelBitAcc, PySparseModelBitAcc

STATE_MAX = 2**23 - 1


def cpu_model(process: type) -> Any:
    return lambda model: implements(proc=process, protocol=LoihiProtocol)(
        requires(CPU)(tag("fixed_pt")(model))
    )


class StepModel(PyLifResetModelBitAcc):
    """Intel's LIF, with the step of another kind of neuron, which is in its proc_params."""

    def __init__(self, proc_params: Any) -> None:
        import arithmetic

        if proc_params.get("reset_interval") is None:  # It is a plain LIF, which never restarts.
            proc_params["reset_interval"], proc_params["reset_offset"] = 2**62, 0
        super().__init__(proc_params)
        self.step, self.evaluate = proc_params["step"], arithmetic.evaluate
        self.table = arithmetic.Fixed(arithmetic.Arithmetic(**self.step["arithmetic"]))
        self.states = dict.fromkeys(self.step["after"], 0)

    def run_spk(self) -> None:
        # Other processes read and set u and v, so those live in Lava's variables.
        states = self.states | {"u": self.u, "v": self.v}
        if self.time_step % self.reset_interval == self.reset_offset:
            states = dict.fromkeys(states, 0)
        given = self.step["parameters"] | states | {"synaptic": self.a_in.recv().astype(np.int32)}
        values = self.evaluate(self.step["operations"], self.table, given)
        self.states = {name: values[result] for name, result in self.step["after"].items()}
        self.u[:], self.v[:] = self.states["u"], self.states["v"]
        self.s_out.send(values.get(self.step["spike"], np.zeros(self.v.shape, bool)))


class WideDenseModel(PyDenseModelBitAcc):
    """Intel's Dense, without clipping the weights to 8 bits."""

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.weights_set = True


class WideSparseModel(PySparseModelBitAcc):
    """Intel's Sparse, without clipping the weights to 8 bits."""

    def __init__(self, proc_params: Any) -> None:
        super().__init__(proc_params)
        self.weights_set = True


def _shift_the_total(model: Any) -> None:
    """Runs a step of delayed synapses, whose weights are not clipped and whose sum floors once."""
    exponent, due = model.proc_params.get("weight_exp", 0), model.a_buff[:, 0]
    model.a_out.send(due << exponent if exponent > 0 else due >> -exponent)
    spikes = model.s_in.recv()
    model.update_act(spikes if model.num_message_bits.item() else spikes.astype(bool))


class WideDelayDenseModel(PyDelayDenseModelBitAcc):
    run_spk = _shift_the_total


class WideDelaySparseModel(PyDelaySparseModelBitAcc):
    run_spk = _shift_the_total


class DelayedResetModel(PyResetFixed):
    """Empties delayed synapses of all but what is due next, which a sample's last step needs."""

    def run_post_mgmt(self) -> None:
        waiting = self.state.read()
        waiting[:, 1:] = 0
        self.state.write(waiting)
        self.state.wait()


class WideConvModel(PyConvModelFixed):
    """Intel's Conv with a 32-bit sum and geometry, and a `weight_exp` that is not ignored."""

    kernel_size = stride = padding = dilation = groups = LavaPyType(np.ndarray, np.int32)

    def clamp_precision(self, x: np.ndarray) -> np.ndarray:
        return x >> -self.weight_exp


class Tap(AbstractProcess):
    """Sends the value that a variable had at the end of the last step."""

    def __init__(self, *, variable: Any, shift: int = 0) -> None:
        super().__init__(shift=shift)
        self.state, self.s_out = RefPort(variable.shape), OutPort(variable.shape)
        self.state.connect_var(variable)


@cpu_model(Tap)
class TapModel(PyLoihiProcessModel):
    state = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    s_out = LavaPyType(PyOutPort.VEC_DENSE, np.int32)
    value: Any = 0

    def run_spk(self) -> None:
        self.s_out.send(np.zeros(self.s_out.shape, np.int32) + self.value)

    def post_guard(self) -> bool:
        return True

    def run_post_mgmt(self) -> None:
        self.value = np.clip(self.state.read(), -STATE_MAX, STATE_MAX) >> self.proc_params["shift"]
